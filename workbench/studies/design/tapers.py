"""One fabric at several ratios, priced by its capacity, for the oversubscription report."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.edits import set_oversubscription
from workbench.fabric.fat_tree import fat_tree
from workbench.fabric.schemas import SCALE_UP, UNLIMITED_GBPS
from workbench.formats.catalog import Catalog
from workbench.notices import Notice, assumption
from workbench.studies.design.bill import priced_parts
from workbench.studies.design.trials import Option, Trials
from workbench.units import format_ratio


@dataclass(frozen=True, eq=False)
class Taper(Option):
    fabric: Fabric

    def build(self) -> Fabric:
        return self.fabric


class TaperTrials(Trials[Taper]):
    """Its designs come with the lowest ratio first, and a slowdown is against that one."""

    @property
    def top_speed(self) -> float:
        return self.scores[self.anchor].speed

    def _best(self) -> Taper:
        if self.goal.max_slowdown is None:
            return super()._best()
        tapers = sorted(self.found, key=lambda taper: taper.oversubscription)
        # Only ratios up to the first that is too slow count: a lucky hash beyond it proves nothing.
        return list(takewhile(lambda taper: not self.standing(taper)[0], tapers))[-1]


def tapers(fabric: Fabric, ratios: list[float], tier: str | None, catalog: Catalog) -> tuple[list[Taper], Notice]:
    """The fabric at each ratio, and how it was priced. Its links then have rates that no cable is made for."""
    per_gbps, notice = _per_gbps(fabric, catalog)
    built = []
    for ratio in ratios:
        resized = set_oversubscription(fabric, ratio, tier)
        cost, watts = _capacities_gbps(resized) @ per_gbps
        built.append(Taper(format_ratio(ratio), float(cost), float(watts), ratio, resized))
    return built, notice


def _cables(fabric: Fabric) -> pl.DataFrame:
    at_host = (fabric.nodes["level"].to_numpy()[fabric.link_ends] == 0).any(axis=1)
    is_cable = ~pl.col("internal") & (pl.col("tier") != SCALE_UP) & (pl.col("capacity_gbps") < UNLIMITED_GBPS)
    return fabric.links.with_columns(at_host=at_host).filter(is_cable)


def _capacities_gbps(fabric: Fabric) -> np.ndarray:
    """Of the hosts' cables, and of those between switches."""
    return np.array([_cables(fabric).filter(at_host=side)["capacity_gbps"].sum() for side in (True, False)])


def _per_gbps(fabric: Fabric, catalog: Catalog) -> tuple[np.ndarray, Notice]:
    """(2, 2): the price and watts of a Gb/s at the hosts and between switches, from the bills of two small trees."""
    host_gbps = np.median(_cables(fabric).filter("at_host", pl.col("capacity_gbps") > 0)["capacity_gbps"])
    is_ethernet = fabric.network in ("roce", "adaptive-ethernet")
    fastest_nic_gbps = max(nic.gbps for nic in catalog.nics)
    switch, gbps = min(
        ((switch, gbps) for switch in catalog.switches for gbps in switch.ports),
        key=lambda fit: (
            fit[1] > fastest_nic_gbps,
            (fit[0].network == "infiniband") == is_ethernet,
            abs(np.log(fit[1] / host_gbps)),
            fit[0].price / fit[0].ports[fit[1]],
        ),
    )
    ports = switch.ports[gbps]
    trees = [fat_tree(4 * (ports // 2), ports, gbps, 1, ratio, hosts_per_leaf=ports // 2) for ratio in (1, 2)]
    bills = [priced_parts(tree, catalog, switch.name).select("price", "watts").sum().row(0) for tree in trees]
    per_gbps = np.linalg.solve([_capacities_gbps(tree) for tree in trees], bills)
    at_hosts, between = per_gbps[:, 0] * gbps
    text = (
        f"The fabric is priced by its capacity, as a tree of {switch.name} switches is: {catalog.currency} "
        f"{at_hosts:,.0f} for each {gbps:g} Gb/s to a host, with its NIC and leaf, and {between:,.0f} for each between "
        "switches. Each endpoint counts as a GPU."
    )
    return per_gbps, assumption("priced-by-capacity", text, "wb.choose_fabric prices whole switches and cables.")

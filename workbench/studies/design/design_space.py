"""The designs that `optimize` chooses among: a count of cables for each group of a fabric's links.

A switch's cables are dealt in turn over the links that it has now, so 6 cables to 4 spines are 2, 2, 1 and 1, and
2 cables leave two spines out. Priced by a catalog, the parallel links to one switch are filled before the next, since
a switch that is left out is not bought. As trunks, each of its links instead gets the same count and stays one link.
"""

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError, choose
from workbench.fabric.completion import positions
from workbench.fabric.core import Fabric
from workbench.fabric.placement import islands
from workbench.fabric.ports import port_use, ports_taken
from workbench.formats.catalog import Catalog
from workbench.limits import check_limit
from workbench.studies.design.costs import CostModel, whole_cables

_GROUPS = {"tier": ["tier"], "switch": ["tier", "lower_device"], "link": ["tier", "lower_device", "upper_device"]}
# Hashing can make capacity beyond 1:1 worth having.
HEADROOM = 2
Counts = np.ndarray | tuple[int, ...]


class DesignSpace:
    """Arrays named `group`, `slot` or `..._of_link` have an entry per sized link; the rest have one per group."""

    def __init__(
        self,
        costs: CostModel,
        per: str,
        trunks: bool,
        min_cables: int,
        max_cables: int | None,
        switch_ports: int | None = None,
    ) -> None:
        per = choose(per, _GROUPS, "per")
        dealer = _GROUPS["link" if per == "link" else "switch"]
        self.costs, fabric, links = costs, costs.fabric, costs.links
        deal = ["upper_order", "nth"] if isinstance(costs.prices, Catalog) else ["nth", "upper_order"]
        links = links.with_columns(
            group=pl.col("row").min().over(_GROUPS[per]).rank("dense") - 1,
            nth=pl.int_range(pl.len()).over(_GROUPS["link"]),
            # Every switch starts its deal at the same upper switch, so that even a single cable each connects them.
            upper_order=pl.col("row").min().over("upper_device"),
        )
        links = links.sort(deal).with_columns(
            slot=pl.int_range(pl.len()).over(dealer) * (not trunks),
            slots=pl.lit(1) if trunks else pl.len().over(dealer),
            given=pl.col("cables") if trunks else pl.col("cables").sum().over(dealer),
        )
        self.fabric, self.trunks, self.links = fabric, trunks, links.sort("row")
        self.rows, self.group, self.slot, self.slots_of_link = (
            self.links[name].to_numpy().astype(np.int64) for name in ("row", "group", "slot", "slots")
        )
        self.price_of_link = self.links["cable_price"].to_numpy()
        if not self.price_of_link.all():
            raise WorkbenchError("With free ports and cables there is nothing to save. Give a price above 0.")
        self.gbps_per_count_of_link = self.links["cable_gbps"].to_numpy() / self.slots_of_link
        self.price = np.bincount(self.group, self.price_of_link / self.slots_of_link)

        ratio = pl.col("worst_oversubscription").fill_null(1).clip(lower_bound=1)
        growth = fabric.summary().select("tier", growth=ratio.cum_prod() * HEADROOM)
        groups = (
            self.links.join(growth, on="tier")
            .with_columns(most=whole_cables(pl.col("given").max().over("tier") * pl.col("growth")))
            .group_by("group")
            .agg(pl.max("slots", "most"), tier=pl.col("tier").first())
            .sort("group")
        )
        self.even_step = groups["slots"].to_numpy().astype(np.int64)
        self.tier = groups["tier"].rank("dense").to_numpy().astype(np.int64) - 1
        least = whole_number(min_cables, "min_cables")
        most = groups["most"].to_numpy() if max_cables is None else whole_number(max_cables, "max_cables", least=least)
        check_limit("links", (np.maximum(most, float(least)) * self.price).sum() / self.price_of_link.min(), "A design")
        self.least = np.full(groups.height, least)
        self.most = np.maximum(most, self.least)

        oriented, devices = fabric.oriented_links(), fabric.nodes["device"].unique()
        self._lower, self._upper = (positions(oriented[end], devices) for end in ("lower_device", "upper_device"))
        self._external = ~oriented["internal"].to_numpy()
        self._live = oriented["capacity_gbps"].to_numpy() > 0
        self._rising = (oriented["lower_level"] < oriented["upper_level"]).to_numpy() & self._live
        self._endpoint_parts = self._parts(self._live)
        self.ports = _Ports(fabric, self.links, switch_ports)
        if full := self.ports.first_overfull(self.cables(self.least)):
            raise WorkbenchError(
                f"{full!r} has too few ports for even the fewest cables. Give more switch_ports, or lower min_cables."
            )

    def capacity_gbps(self, counts: np.ndarray) -> np.ndarray:
        """The given fabric's capacities with fractional counts shared evenly: the design as gradients see it."""
        gbps = self.fabric.links["capacity_gbps"].to_numpy().copy()
        gbps[self.rows] = counts[self.group] * self.gbps_per_count_of_link
        return gbps

    def by_group(self, per_link: np.ndarray) -> np.ndarray:
        """A gradient by capacity as a gradient by count."""
        return np.bincount(self.group, per_link[self.rows] * self.gbps_per_count_of_link)

    def cables(self, counts: Counts) -> np.ndarray:
        """Whole cables on each sized link. A switch that is left with nothing below it gets no uplinks."""
        cables, rising = self._dealt(counts), self._rising
        while True:
            emptied = np.setdiff1d(self._upper[rising], self._upper[rising & self._kept(cables)])
            idle = np.isin(self._lower[self.rows], emptied) & rising[self.rows] & (cables > 0)
            if not idle.any():
                return cables
            cables = np.where(idle, 0, cables)

    def cost(self, counts: Counts) -> float:
        return self.costs.of(self.cables(counts), lambda: self.build(counts))

    def fits(self, counts: Counts) -> bool:
        """Whether every switch has the ports for its cables."""
        return self.ports.first_overfull(self.cables(counts)) is None

    def is_uniform(self, counts: Counts) -> bool:
        return len(set(zip(self.tier, counts, strict=True))) == self.tier.max() + 1

    def connects(self, counts: Counts) -> bool:
        """Whether all endpoints that reach each other now still do, even those that the workload leaves idle."""
        return self._parts(self._kept(self.cables(counts))) == self._endpoint_parts

    def build(self, counts: Counts) -> Fabric:
        """The design as a fabric, without the switches that it leaves uncabled."""
        cables, links, nodes = self.cables(counts), self.fabric.links, self.fabric.nodes
        gbps, copies = links["capacity_gbps"].to_numpy().copy(), np.ones(links.height, np.int64)
        gbps[self.rows] = self.links["cable_gbps"].to_numpy() * (cables if self.trunks else 1)
        copies[self.rows] = cables > 0 if self.trunks else cables
        cabled_before, cabled = (
            nodes["device"][self.fabric.link_ends[self._external & kept].ravel()] for kept in (True, copies > 0)
        )
        gone = nodes["device"].is_in(cabled_before.implode()) & ~nodes["device"].is_in(cabled.implode())
        copies[gone.to_numpy()[self.fabric.link_ends[:, 0]]] = 0
        built = links.with_columns(capacity_gbps=gbps)[np.repeat(np.arange(links.height), copies)]
        # An added cable is named afresh, and its ports are still to be chosen.
        own = pl.when(pl.col("link").is_first_distinct()).then(pl.col("link", "source_port", "target_port"))
        return self.fabric.replace(nodes=nodes.filter(~gone), links=built.with_columns(own))

    def _dealt(self, counts: Counts) -> np.ndarray:
        return (np.take(counts, self.group) - self.slot + self.slots_of_link - 1) // self.slots_of_link

    def _kept(self, cables: np.ndarray) -> np.ndarray:
        kept = self._live.copy()
        kept[self.rows] = cables > 0
        return kept

    def _parts(self, kept: np.ndarray) -> int:
        return len(np.unique(islands(self.fabric, kept)[(self.fabric.nodes["kind"] == "endpoint").to_numpy()]))


class _Ports:
    """The ports that the other cables leave free for the sized `links`, on the switches whose count is known."""

    def __init__(self, fabric: Fabric, links: pl.DataFrame, switch_ports: int | None) -> None:
        switches = port_use(fabric, switch_ports).drop_nulls("ports").with_row_index("number")
        ends = pl.concat(
            links.with_row_index("position").select("position", "cable_gbps", "capacity_gbps", switch=end)
            for end in ("lower_device", "upper_device")
        ).join(switches, on="switch")
        ends = ends.with_columns(
            each=ports_taken(pl.col("cable_gbps"), pl.col("port_gbps")),
            now=ports_taken(pl.col("capacity_gbps"), pl.col("port_gbps")),
        )
        self.are_known, self._names = not ends.is_empty(), switches["switch"]
        self._link, self._switch, self._each = (ends[name].to_numpy() for name in ("position", "number", "each"))
        sized = np.bincount(self._switch, ends["now"].to_numpy(), switches.height)
        self._free = (switches["ports"] - switches["ports_used"]).to_numpy() + sized

    def first_overfull(self, cables: np.ndarray) -> str | None:
        over = np.bincount(self._switch, cables[self._link] * self._each, len(self._free)) > self._free
        return self._names[int(over.argmax())] if over.any() else None

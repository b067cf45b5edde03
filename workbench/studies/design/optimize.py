"""The cheapest fabric within a slowdown limit, or the fastest within a budget."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.display import progress_bar, summary_html
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.edits import Names
from workbench.formats.catalog import Catalog, CatalogLike, as_catalog
from workbench.routing.modes import Routing
from workbench.routing.routers import router_for
from workbench.simulation.model import FlowModel
from workbench.simulation.result import Result
from workbench.simulation.settings import settings_of
from workbench.simulation.simulate import simulate
from workbench.studies.design.bill import bill_of_materials, catalog_warnings
from workbench.studies.design.design_space import DesignSpace
from workbench.studies.design.mix import Mix, Weighted, mix_table, weighted
from workbench.studies.design.prices import EXAMPLE_PRICES, Prices, fabric_cost
from workbench.studies.design.relaxation import relax
from workbench.studies.design.rounding import Search, Tried
from workbench.studies.design.sweep import seed_values
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.units import format_seconds
from workbench.wording import counted
from workbench.workload.background import Background

CABLES = Schema(
    "design.cables",
    "a switch's uplinks in one tier",
    Column("tier", pl.String, "the links' tier"),
    Column("switch", pl.String, "the device at their lower end"),
    Column("cables", pl.Int64, "cables to buy"),
    Column("upper_switches", pl.Int64, "devices that they go to"),
    Column("capacity_gbps", pl.Float64, "their total rate"),
    Column("given_gbps", pl.Float64, "the total rate in the given fabric"),
    Column("cost", pl.Float64, "the price of the cables and their ports; with a catalog, a share of each switch"),
)

FRONTIER = Schema(
    "design.frontier",
    "a simulated design that no cheaper one of its series matches",
    Column("series", pl.String, "best (of all tried), uniform (all switches of a tier alike), chosen or given", True),
    Column("cost", pl.Float64, "the price of the sized tiers; with a catalog, of the whole fabric", required=True),
    Column("jct_s", pl.Float64, "the mean job time of the mix", required=True),
    Column("slowdown", pl.Float64, "that time over the given fabric's"),
    Column("cables", pl.Int64, "cables in the sized tiers"),
    Column("prices", pl.String, "the name of the prices used"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """What `optimize` recommends. Every time in it comes from an exact simulation of whole cables.

    Attributes:
        fabric: The design; simulate it, plot it, or pass it to `write_fabric`.
        cost, given_cost: The price of the sized tiers, in the design and in the fabric that was given. With a catalog,
            the sum of each one's `bill_of_materials`.
        jct_s, given_jct_s: The weighted mean job time on each.
        cables: What to buy for each switch.
        workloads: Each workload's own time and slowdown.
        frontier: Cost against time among the designs tried, for `plot_frontier`.
        warnings: What the costs and times assume.

    >>> wb.optimize(wb.clos(8, 4), wb.all_to_all(8, "1GB"), "spray", max_slowdown=1.5, per="tier")
    <Design: 4 cables for 8,800 at made-up example prices (50% of the given fabric's cost); ...>
    """

    fabric: Fabric
    cost: float
    jct_s: float
    given_cost: float
    given_jct_s: float
    cables: pl.DataFrame
    workloads: pl.DataFrame
    frontier: pl.DataFrame
    warnings: list[str]

    @property
    def slowdown(self) -> float:
        """The design's job time over the given fabric's."""
        return self.jct_s / self.given_jct_s

    def _facts(self) -> str:
        cables = counted(int(self.cables["cables"].sum()), "cable")
        return (
            f"{cables} for {self.cost:,.0f} at {self.frontier['prices'][0]} "
            f"({self.cost / self.given_cost:.0%} of the given fabric's cost); "
            f"{format_seconds(self.jct_s)}, a slowdown of {self.slowdown:.3f}"
        )

    def __repr__(self) -> str:
        return f"<Design: {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html("Design", self._facts(), self.cables, self.warnings)


def optimize(
    fabric: Fabric,
    workload: Mix,
    routing: Routing = "ecmp",
    transport: Transport | str | None = None,
    seed: int = 0,
    *,
    max_slowdown: float | None = None,
    budget: float | None = None,
    prices: Prices = EXAMPLE_PRICES,
    catalog: CatalogLike = None,
    switch_ports: int | None = None,
    tier: Names | None = None,
    per: str = "switch",
    trunks: bool = False,
    min_cables: int = 1,
    max_cables: int | None = None,
    seeds: int | Iterable[int] = 1,
    simulations: int = 100,
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    progress: bool = True,
) -> Design:
    """The cheapest cabling within `max_slowdown`, or the fastest within `budget`, in whole cables.

    Gradients of the job time share out the capacity. The shares are rounded to cables, and a local search by exact
    simulation finishes the design. It is the best found, which is not a proof that none is better.

    Args:
        fabric: The switches, and which may be cabled to which.
        workload: One, or a mix as `{workload: weight}`, whose weighted mean job time counts.
        max_slowdown: The most time allowed, over the time on `fabric`: 1.05 allows 5% more.
        budget: The most that the sized tiers may cost; with a catalog, the whole fabric.
        prices: The default prices are made up, as an example.
        catalog: A catalog or its path, in place of `prices`; `wb.read_catalog()` is the bundled one. A design then
            costs its whole bill of materials, and keeps within the ports of the models that `fabric` needs.
        switch_ports: The ports of every switch, which no design exceeds. By default, those that the fabric states,
            as one from `fat_tree` does.
        tier: The tiers of links to size. By default, all between switches.
        per: What gets a count of cables of its own: each `"tier"` (one for all its switches), `"switch"` or `"link"`.
        trunks: Keep each link as one link, with the same whole number of cables in all of a switch's. Such a trunk is
            taken to balance its cables perfectly. ONEx can express only designs of this kind.
        min_cables, max_cables: Bounds on each count; with trunks, on each link's. The most is about twice 1:1.
        seeds: How many hash seeds to average over, so that the design does not rest on one lucky hash.
        simulations: How many designs the local search may simulate.
        routing, transport, seed, background, device, precision, tolerance, kernel, progress: As in `simulate`.

    Returns:
        The design, with its `fabric`, `cost`, `jct_s` and `frontier`.

    >>> fabric, job = wb.fat_tree(128, gpus_per_host=1), wb.sequence(wb.compute(1), wb.all_to_all(128, "1GB"))
    >>> design = wb.optimize(fabric, job, "adaptive", max_slowdown=1.05, catalog=wb.read_catalog(), per="tier")
    >>> design.cost < design.given_cost, wb.lint_fabric(design.fabric).is_empty()
    (True, True)
    """
    if (max_slowdown is None) == (budget is None):
        raise WorkbenchError("Give either max_slowdown (1.05 allows 5% more time) or budget.")
    goal = number(max_slowdown, "max_slowdown", positive=True) if budget is None else number(budget, "budget")
    if not isinstance(routing, str | Mapping):
        raise WorkbenchError(
            "Forwarding tables fit only the cabling that they were made for. Use 'adaptive' or 'ecmp'."
        )
    if catalog is not None and prices is not EXAMPLE_PRICES:
        raise WorkbenchError("Give prices or a catalog, not both.")
    settings = settings_of(routing, transport, seed, tolerance, background, device, precision, kernel)
    simulations, mix = whole_number(simulations, "simulations", least=0), weighted(workload)
    hash_seeds = seed_values(seeds, seed)[: None if router_for(routing).hashes else 1]
    cases = [
        (job, replace(settings, seed=number), weight / len(hash_seeds)) for job, weight in mix for number in hash_seeds
    ]
    weights = np.array([weight for *_, weight in cases])
    priced_by = prices if catalog is None else as_catalog(catalog)
    space = DesignSpace(fabric, priced_by, tier, per, trunks, min_cables, max_cables, switch_ports)
    if budget is not None and goal < space.cost(space.least):
        least = space.cost(space.least)
        raise WorkbenchError(f"A budget of {goal:,g} is too small: the fewest cables cost {least:,.0f}. Raise it.")

    def results(design: Fabric) -> list[Result]:
        return [simulate(design, job, **each.keywords, progress=False) for job, each, _ in cases]

    def time_s(design: Fabric) -> float:
        bar.update()
        try:
            return float(weights @ [result.jct_s for result in results(design)])
        except WorkbenchError:  # The given fabric ran, so this design has lost a pinned path or starves a flow.
            return np.inf

    given = results(fabric)
    given_s = float(weights @ [result.jct_s for result in given])
    if not given_s:
        raise WorkbenchError("The workload takes no time, so there is nothing to size. Give it some traffic.")
    search = Search(space, time_s, *((None, goal * given_s) if budget is None else (goal, None)))
    with progress_bar(None, "optimize", "design", show=progress) as bar:
        uniform = np.bincount(space.tier, space.most)[space.tier] / np.bincount(space.tier)[space.tier]
        shapes = [uniform]
        if len(uniform) > 1:
            models = [(FlowModel(fabric, job, **each.exact().keywords), weight) for job, each, weight in cases]
            # Gradients see only the price of cables, and not what a catalog adds for hosts and whole switches.
            spare = None if budget is None else goal - space.cost(space.least) + space.least @ space.price
            most = spare if space.tariff else search.budget
            shapes.append(relax(space, models, _by_load(space, given, weights), most, search.limit_s))
        search.run(shapes, simulations)
    best = search.best
    if not search.meets_goal(best):
        raise _unmet(search, given_s)
    return _design(search, priced_by, mix, given, results(space.build(best.counts)), router_for(routing).hashes)


def _by_load(space: DesignSpace, results: list[Result], weights: np.ndarray) -> np.ndarray:
    """Counts in proportion to each group's busiest link, which is the optimum when one phase of traffic decides."""
    carried = weights @ [
        result.links.select(pl.max_horizontal("forward_bytes", "reverse_bytes")).to_series() for result in results
    ]
    need = np.zeros(len(space.price))
    np.maximum.at(need, space.group, carried[space.rows] / space.gbps_per_count_of_link)
    return np.maximum(need / (need.max() or 1), 1e-3)


def _unmet(search: Search, given_s: float) -> WorkbenchError:
    if search.budget is not None or search.best.time_s == np.inf:
        return WorkbenchError("No design was found that connects the fabric and runs the workload. Allow more cables.")
    return WorkbenchError(
        f"No design was found within that slowdown: the fastest has {search.best.time_s / given_s:.4g}. "
        "max_slowdown is a ratio, so 1.05 allows 5% more time. Raise it or max_cables, or size more tiers."
    )


def _design(
    search: Search, prices: Prices | Catalog, mix: Weighted, given: list[Result], chosen: list[Result], hashes: bool
) -> Design:
    space, best = search.space, search.best
    given_s, chosen_s = (np.reshape([r.jct_s for r in runs], (len(mix), -1)).mean(axis=1) for runs in (given, chosen))
    weights = np.array([weight for _, weight in mix])
    bought = pl.col("bought")
    cables = (
        space.links.with_columns(bought=space.cables(best.counts))
        .group_by("tier", switch="lower_device", maintain_order=True)
        .agg(
            cables=bought.sum(),
            upper_switches=pl.col("upper_device").filter(bought > 0).n_unique(),
            capacity_gbps=(bought * pl.col("cable_gbps")).sum(),
            given_gbps=pl.sum("capacity_gbps"),
            cost=(bought * pl.col("cable_price")).sum(),
        )
    )
    given_cost, given_cables = _given(space, prices)
    given_jct_s = float(weights @ given_s)
    tried = list(search.tried.values())
    series = {"best": tried, "uniform": [design for design in tried if space.is_uniform(design.counts)]}
    rows = [
        {"series": name, "cost": design.cost, "jct_s": design.time_s, "cables": space.cables(design.counts).sum()}
        for name, designs in {**series, "chosen": [best]}.items()
        for design in _unbeaten(designs)
    ]
    rows.append({"series": "given", "cost": given_cost, "jct_s": given_jct_s, "cables": given_cables})
    warnings = [*(warning for result in chosen for warning in result.warnings), *_cost_warnings(space, prices)]
    if space.trunks:
        warnings.append("The cables of a trunk are taken to share its traffic evenly.")
    if hashes and len(chosen) == len(mix):
        warnings.append("The design is fitted to one hash seed, and others may be slower. Average over more: seeds=8.")
    return Design(
        chosen[0].fabric,
        best.cost,
        best.time_s,
        given_cost,
        given_jct_s,
        CABLES.arrange(cables),
        mix_table(mix, chosen_s, given_s),
        FRONTIER.from_rows(rows).with_columns(slowdown=pl.col("jct_s") / given_jct_s, prices=pl.lit(prices.name)),
        list(dict.fromkeys(warnings)),
    )


def _given(space: DesignSpace, prices: Prices | Catalog) -> tuple[float, int]:
    """The given fabric's cost, and its cables in the sized tiers."""
    if isinstance(prices, Catalog):
        return float(bill_of_materials(space.fabric, prices)["price"].sum()), round(space.links["cables"].sum())
    tiers = fabric_cost(space.fabric, prices, tier=space.links["tier"].unique())
    return float(tiers["cost"].sum()), int(tiers["cables"].sum())


def _cost_warnings(space: DesignSpace, prices: Prices | Catalog) -> list[str]:
    if isinstance(prices, Catalog):
        return catalog_warnings(prices)
    warnings = []
    if prices is EXAMPLE_PRICES:
        warnings.append("Costs use made-up example prices. Pass your own as prices=wb.Prices(port=..., cable=...).")
    unlimited = "" if space.ports.are_known else ", and no switch is taken to run out of ports"
    return [*warnings, f"Only ports and cables of the sized tiers are priced{unlimited}."]


def _unbeaten(designs: list[Tried]) -> list[Tried]:
    kept: list[Tried] = []
    for design in sorted(designs, key=lambda design: (design.cost, design.time_s)):
        if design.time_s < (kept[-1].time_s * (1 - 1e-9) if kept else np.inf):
            kept.append(design)
    return kept

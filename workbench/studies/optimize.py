"""The cheapest fabric within a slowdown limit, or the fastest within a budget."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from workbench.display import progress_bar, summary_html
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.edits import Names
from workbench.routing.modes import Routing
from workbench.simulation.model import FlowModel
from workbench.simulation.result import Result
from workbench.simulation.simulate import simulate
from workbench.studies.design_space import DesignSpace
from workbench.studies.prices import EXAMPLE_PRICES, Prices, fabric_cost
from workbench.studies.relaxation import relax
from workbench.studies.rounding import Search, Tried
from workbench.studies.sweep import seed_values
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.units import counted, format_seconds, number, whole_number
from workbench.workload.background import Background
from workbench.workload.compose import check_workload
from workbench.workload.types import Workload

CABLES = Schema(
    "design.cables",
    "a switch's uplinks in one tier",
    Column("tier", pl.String, "the links' tier"),
    Column("switch", pl.String, "the device at their lower end"),
    Column("cables", pl.Int64, "cables to buy"),
    Column("upper_switches", pl.Int64, "devices that they go to"),
    Column("capacity_gbps", pl.Float64, "their total rate"),
    Column("given_gbps", pl.Float64, "the total rate in the given fabric"),
    Column("cost", pl.Float64, "the price of the cables and their ports"),
)

MIX = Schema(
    "design.workloads",
    "a workload of the mix",
    Column("workload", pl.String, "its name, or else what it does"),
    Column("weight", pl.Float64, "its share of the runs"),
    Column("jct_s", pl.Float64, "its job time on the design, averaged over the seeds"),
    Column("given_jct_s", pl.Float64, "the same on the given fabric"),
    Column("slowdown", pl.Float64, "the first over the second"),
)

FRONTIER = Schema(
    "design.frontier",
    "a simulated design that no cheaper one of its series matches",
    Column("series", pl.String, "best (of all tried), uniform (all switches of a tier alike), chosen or given", True),
    Column("cost", pl.Float64, "the price of the sized tiers", required=True),
    Column("jct_s", pl.Float64, "the mean job time of the mix", required=True),
    Column("slowdown", pl.Float64, "that time over the given fabric's"),
    Column("cables", pl.Int64, "cables in the sized tiers"),
    Column("prices", pl.String, "the name of the prices used"),
)

Mix = Workload | Mapping[Workload, float] | Iterable[tuple[Workload, float]]


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """What `optimize` recommends. Every time in it comes from an exact simulation of whole cables.

    Attributes:
        fabric: The design; simulate it, plot it, or pass it to `write_fabric`.
        cost, given_cost: The price of the sized tiers, in the design and in the fabric that was given.
        jct_s, given_jct_s: The weighted mean job time on each.
        cables: What to buy for each switch.
        workloads: Each workload's own time and slowdown.
        frontier: Cost against time among the designs tried, for `plot_frontier`.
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
    tier: Names | None = None,
    per: str = "switch",
    trunks: bool = False,
    min_cables: int = 1,
    max_cables: int | None = None,
    seeds: int | Iterable[int] = 1,
    simulations: int = 100,
    background: Background | None = None,
    progress: bool = True,
) -> Design:
    """The cheapest cabling within `max_slowdown`, or the fastest within `budget`, in whole cables.

    Gradients of the job time share out the capacity. The shares are rounded to cables, and a local search by exact
    simulation finishes the design. It is the best found, which is not a proof that none is better.

    Args:
        fabric: The switches, and which may be cabled to which.
        workload: One, or a mix as `{workload: weight}`, whose weighted mean job time counts.
        max_slowdown: The most time allowed, over the time on `fabric`: 1.05 allows 5% more.
        budget: The most that the sized tiers may cost.
        prices: The default prices are made up, as an example.
        tier: The tiers of links to size. By default, all between switches.
        per: What gets a count of cables of its own: each `"tier"` (one for all its switches), `"switch"` or `"link"`.
        trunks: Keep each link as one link, with the same whole number of cables in all of a switch's. Such a trunk is
            taken to balance its cables perfectly. ONEx can express only designs of this kind.
        min_cables, max_cables: Bounds on each count; with trunks, on each link's. The most is about twice 1:1.
        seeds: How many hash seeds to average over, so that the design does not rest on one lucky hash.
        simulations: How many designs the local search may simulate.
    """
    if (max_slowdown is None) == (budget is None):
        raise WorkbenchError("Give either max_slowdown (1.05 allows 5% more time) or budget.")
    goal = number(max_slowdown, "max_slowdown", positive=True) if budget is None else number(budget, "budget")
    if not isinstance(routing, str | Mapping):
        raise WorkbenchError("Forwarding tables fit only the cabling that they were made for. Use 'ecmp' or 'spray'.")
    simulations, mix = whole_number(simulations, "simulations", least=0), _weighted(workload)
    hash_seeds = seed_values(seeds, seed)[: 1 if routing == "spray" else None]
    cases = [(job, number, weight / len(hash_seeds)) for job, weight in mix for number in hash_seeds]
    weights = np.array([weight for *_, weight in cases])
    space = DesignSpace(fabric, prices, tier, per, trunks, min_cables, max_cables)
    if budget is not None and goal < space.cost(space.least):
        least = space.cost(space.least)
        raise WorkbenchError(f"A budget of {goal:,g} is too small: the fewest cables cost {least:,.0f}. Raise it.")

    def results(design: Fabric) -> list[Result]:
        options: dict[str, Any] = {"background": background, "progress": False}
        return [simulate(design, job, routing, transport, number, **options) for job, number, _ in cases]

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
            models = [
                (FlowModel(fabric, job, routing, transport, number, background=background), weight)
                for job, number, weight in cases
            ]
            shapes.append(relax(space, models, _by_load(space, given, weights), search.budget, search.limit_s))
        search.run(shapes, simulations)
    best = search.best
    if not search.meets_goal(best):
        raise _unmet(search, given_s)
    return _design(search, prices, mix, given, results(space.build(best.counts)))


def _weighted(mix: Mix) -> list[tuple[Workload, float]]:
    """Workloads with weights that add up to 1."""
    entries = mix.items() if isinstance(mix, Mapping) else mix if isinstance(mix, list | tuple) else [mix]
    pairs: list[Any] = [
        entry if isinstance(entry, list | tuple) and len(entry) == 2 else (entry, 1) for entry in entries
    ]
    if not pairs:
        raise WorkbenchError("The mix is empty. Give a workload, or several as {workload: weight}.")
    for job, _ in pairs:
        check_workload(job)
    total = sum(number(weight, "A workload's weight", positive=True) for _, weight in pairs)
    return [(job, weight / total) for job, weight in pairs]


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
    search: Search, prices: Prices, mix: list[tuple[Workload, float]], given: list[Result], chosen: list[Result]
) -> Design:
    space, best = search.space, search.best
    given_s, chosen_s = (np.reshape([r.jct_s for r in runs], (len(mix), -1)).mean(axis=1) for runs in (given, chosen))
    weights = np.array([weight for _, weight in mix])
    workloads = pl.DataFrame(
        {"workload": [job.name or job.describe() for job, _ in mix], "weight": weights, "jct_s": chosen_s}
    ).with_columns(given_jct_s=given_s)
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
    before = fabric_cost(space.fabric, prices, tier=cables["tier"].unique())
    given_cost, given_jct_s = float(before["cost"].sum()), float(weights @ given_s)
    tried = list(search.tried.values())
    series = {"best": tried, "uniform": [design for design in tried if space.is_uniform(design.counts)]}
    rows = [
        {"series": name, "cost": design.cost, "jct_s": design.time_s, "cables": space.cables(design.counts).sum()}
        for name, designs in {**series, "chosen": [best]}.items()
        for design in _unbeaten(designs)
    ]
    rows.append({"series": "given", "cost": given_cost, "jct_s": given_jct_s, "cables": before["cables"].sum()})
    warnings = [warning for result in chosen for warning in result.warnings]
    if prices is EXAMPLE_PRICES:
        warnings.append("Costs use made-up example prices. Pass your own as prices=wb.Prices(port=..., cable=...).")
    warnings.append("Only ports and cables of the sized tiers are priced, and no switch is taken to run out of ports.")
    if space.trunks:
        warnings.append("The cables of a trunk are taken to share its traffic evenly.")
    if chosen[0].routing != "spray" and len(chosen) == len(mix):
        warnings.append("The design is fitted to one hash seed, and others may be slower. Average over more: seeds=8.")
    return Design(
        chosen[0].fabric,
        best.cost,
        best.time_s,
        given_cost,
        given_jct_s,
        CABLES.arrange(cables),
        MIX.arrange(workloads.with_columns(slowdown=(pl.col("jct_s") / pl.col("given_jct_s")).fill_nan(None))),
        FRONTIER.from_rows(rows).with_columns(slowdown=pl.col("jct_s") / given_jct_s, prices=pl.lit(prices.name)),
        list(dict.fromkeys(warnings)),
    )


def _unbeaten(designs: list[Tried]) -> list[Tried]:
    kept: list[Tried] = []
    for design in sorted(designs, key=lambda design: (design.cost, design.time_s)):
        if design.time_s < (kept[-1].time_s * (1 - 1e-9) if kept else np.inf):
            kept.append(design)
    return kept

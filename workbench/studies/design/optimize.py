"""The cheapest fabric within a slowdown limit, or the fastest within a budget."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.display import progress_bar, summary_html
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.edits import Names
from workbench.formats.catalog import CatalogLike, as_catalog
from workbench.notices import Noted, Notice, assumption, merged, warning
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import SEEDS, Runner
from workbench.simulation.job import Job, as_job
from workbench.simulation.model import FlowModel
from workbench.simulation.numerics import numerics_of
from workbench.studies.design.costs import EXAMPLE_PRICES, CostModel, Prices, checked_prices
from workbench.studies.design.design_space import DesignSpace
from workbench.studies.design.goal import Goal, with_frontier
from workbench.studies.design.mix import Mix, Timed, carried_bytes, mix_table, timed, weighted
from workbench.studies.design.price_table import PriceTable
from workbench.studies.design.relaxation import relax
from workbench.studies.design.rounding import Rounding
from workbench.studies.design.sweep import seed_values
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.units import format_seconds
from workbench.wording import counted
from workbench.workload.background import Background

# Each seed's routes are compiled for the gradients, which only give the local search its start.
GRADIENT_SEEDS = 2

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
    Column("jct_s", pl.Float64, "the job time; for a mix, as design.jct_s", required=True),
    Column("slowdown", pl.Float64, "that time over the given fabric's"),
    Column("cables", pl.Int64, "cables in the sized tiers"),
    Column("prices", pl.String, "the name of the prices used"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Design(Noted):
    """What `optimize` recommends. Every time in it comes from an exact simulation of whole cables.

    Attributes:
        fabric: The design; simulate it, plot it, or pass it to `write_fabric`.
        cost, given_cost: The price of the sized tiers, in the design and in the fabric that was given. With a catalog,
            the sum of each one's `bill_of_materials`.
        jct_s, given_jct_s: The job time on each, averaged over the seeds. For a mix, the weighted mean on the given
            fabric, and that times `slowdown`.
        slowdown: The design's job time over the given fabric's; for a mix, the weighted mean of each workload's.
        jct_range_s: The least and the most that `jct_s` is under any one seed.
        cables: What to buy for each switch.
        workloads: Each workload's own time and slowdown.
        frontier: Cost against time among the designs tried, for `plot_frontier`.
        assumptions, warnings, notices: What the costs and times assume, what is doubtful, and both together.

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
    slowdown: float
    jct_range_s: tuple[float, float]
    notices: tuple[Notice, ...]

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
        return summary_html("Design", self._facts(), self.cables, self.notices)


def optimize(
    fabric: Fabric | Job,
    workload: Mix | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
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
    seeds: int | Iterable[int] = SEEDS,
    simulations: int = 100,
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    executor: Any = None,
    progress: bool = True,
) -> Design:
    """The cheapest cabling within `max_slowdown`, or the fastest within `budget`, in whole cables.

    Gradients of the job time share out the capacity. The shares are rounded to cables, and a local search by exact
    simulation finishes the design. It is the best found, which is not a proof that none is better.

    Args:
        fabric: The switches, and which may be cabled to which. Or a `wb.Job`.
        workload: One, or a mix as `{workload: weight}`, by share of GPU time. Their mean slowdown counts.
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
        seeds: How many hash seeds to average over under a hashed routing, so that no design rests on a lucky hash.
        simulations: How many designs the local search may simulate.
        executor: As in `sweep`. It runs the workloads and seeds of each design side by side.
        routing, transport, seed, background, device, precision, tolerance, kernel, progress: As in `simulate`.

    Returns:
        The design, with its `fabric`, `cost`, `jct_s` and `frontier`.

    >>> fabric, job = wb.fat_tree(128, gpus_per_host=1), wb.sequence(wb.compute(1), wb.all_to_all(128, "1GB"))
    >>> design = wb.optimize(fabric, job, max_slowdown=1.05, catalog=wb.read_catalog(), per="tier")
    >>> design.cost < design.given_cost, wb.lint_fabric(design.fabric).is_empty()
    (True, True)
    """
    if (max_slowdown is None) == (budget is None):
        raise WorkbenchError("Give either max_slowdown (1.05 allows 5% more time) or budget.")
    if budget is None:
        goal = Goal(max_slowdown=number(max_slowdown, "max_slowdown", positive=True))
    else:
        goal = Goal(budget=number(budget, "budget"))
    if catalog is not None and prices is not EXAMPLE_PRICES:
        raise WorkbenchError("Give prices or a catalog, not both.")
    simulations = whole_number(simulations, "simulations", least=0)
    shares = [(None, 1.0)] if workload is None else weighted(workload)
    jobs = [as_job(fabric, each, routing, transport, seed, background) for each, _ in shares]
    weights = np.array([weight for _, weight in shares])
    if not isinstance(jobs[0].routing, str | Mapping):
        raise WorkbenchError(
            "Forwarding tables fit only the cabling that they were made for. Use 'adaptive' or 'ecmp'."
        )
    hash_seeds = seed_values(seeds, jobs[0].seed)[: None if jobs[0].is_hashed else 1]
    runner = Runner(numerics_of(tolerance, device, precision, kernel), executor, progress=False)
    costs = CostModel(jobs[0].fabric, checked_prices(prices) if catalog is None else as_catalog(catalog), tier)
    space = DesignSpace(costs, per, trunks, min_cables, max_cables, switch_ports)
    least = space.cost(space.least)
    if goal.budget is not None and goal.budget < least:
        raise WorkbenchError(f"A budget of {budget:,g} is too small: the fewest cables cost {least:,.0f}. Raise it.")

    given = timed(jobs, jobs[0].fabric, hash_seeds, runner, carried_bytes)
    if not given.times_s.all():
        raise WorkbenchError("The workload takes no time, so there is nothing to size. Give it some traffic.")
    per_s = weights / given.times_s  # What a second of each workload adds to the slowdown.

    def slowdown(design: Fabric) -> float:
        bar.update()
        try:
            return float(per_s @ timed(jobs, design, hash_seeds, runner).times_s)
        except WorkbenchError:  # The given fabric ran, so this design has lost a pinned path or starves a flow.
            return np.inf

    search = Rounding(space, slowdown, goal)
    with progress_bar(None, "optimize", "design", show=progress) as bar:
        shapes = [np.bincount(space.tier, space.most)[space.tier] / np.bincount(space.tier)[space.tier]]
        if len(space.most) > 1:
            first_seeds = hash_seeds[:GRADIENT_SEEDS]
            models = [
                (FlowModel(job.replace(seed=each), **runner.numerics.exact().keywords), weight / len(first_seeds))
                for job, weight in zip(jobs, per_s, strict=True)
                for each in first_seeds
            ]
            # Gradients see only the price of cables, and not what a catalog adds for hosts and whole switches.
            for_cables = None if goal.budget is None else goal.budget - least + space.least @ space.price
            shapes.append(_by_load(space, given, per_s))
            # The descent may thin a link until background load fills it. Its start is then rounded instead.
            with nullcontext() if jobs[0].background is None else suppress(WorkbenchError):
                shapes[-1] = relax(space, models, shapes[-1], for_cables, goal.max_slowdown)
        search.round(shapes, simulations)
    if search.standing(search.leader)[0]:
        raise _goal_missed(goal, search.scores[search.leader])
    built = space.build(search.leader.counts)
    return _design(search, built, jobs, weights, given.times_s, timed(jobs, built, hash_seeds, runner))


def _by_load(space: DesignSpace, given: Timed, weights: np.ndarray) -> np.ndarray:
    """Counts in proportion to each group's busiest link, which is the optimum when one phase of traffic decides."""
    carried = weights @ given.measured
    need = np.zeros(len(space.price))
    np.maximum.at(need, space.group, carried[space.rows] / space.gbps_per_count_of_link)
    return np.maximum(need / (need.max() or 1), 1e-3)


def _goal_missed(goal: Goal, slowdown: float) -> WorkbenchError:
    if goal.budget is not None or slowdown == np.inf:
        return WorkbenchError("No design was found that connects the fabric and runs the workload. Allow more cables.")
    return WorkbenchError(
        f"No design was found within that slowdown: the fastest has {slowdown:.4g}. "
        "max_slowdown is a ratio, so 1.05 allows 5% more time. Raise it or max_cables, or size more tiers."
    )


def _design(
    search: Rounding, built: Fabric, jobs: list[Job], weights: np.ndarray, given_s: np.ndarray, chosen: Timed
) -> Design:
    space, best = search.space, search.leader
    given_jct_s = float(weights @ given_s)
    by_seed_s = (weights / given_s * given_jct_s) @ [[run.jct_s for run in runs] for runs in chosen.outcomes]
    names = [job.workload.name or job.workload.describe() for job in jobs]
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
    return Design(
        fabric=built,
        cost=best.cost,
        jct_s=float(by_seed_s.mean()),
        given_cost=space.costs.given,
        given_jct_s=given_jct_s,
        cables=PriceTable(CABLES.arrange(cables)),
        workloads=mix_table(names, weights, chosen.times_s, given_s),
        frontier=PriceTable(_frontier(search).with_columns(jct_s=pl.col("slowdown") * given_jct_s)),
        slowdown=search.scores[best],
        jct_range_s=(float(by_seed_s.min()), float(by_seed_s.max())),
        notices=merged(chosen.notices, space.costs.notices, _notices(space, jobs[0].is_hashed and len(by_seed_s) == 1)),
    )


def _frontier(search: Rounding) -> pl.DataFrame:
    space, costs = search.space, search.space.costs
    tried = FRONTIER.from_rows(
        {"series": "best", "cost": cost, "slowdown": slowdown, "cables": space.cables(counts).sum()}
        for (counts, cost), slowdown in search.scores.items()
    )
    is_uniform = pl.Series([space.is_uniform(each.counts) for each in search.scores])
    uniform = tried.filter(is_uniform).with_columns(series=pl.lit("uniform"))
    chosen = tried[list(search.scores).index(search.leader)].with_columns(series=pl.lit("chosen"))
    given = {"series": "given", "cost": costs.given, "slowdown": 1, "cables": costs.by_tier()["cables"].sum()}
    unbeaten = (with_frontier(table).filter("on_frontier").drop("on_frontier") for table in (tried, uniform))
    return pl.concat([*unbeaten, chosen, FRONTIER.from_rows([given])]).with_columns(prices=pl.lit(costs.prices.name))


def _notices(space: DesignSpace, has_one_hash: bool) -> Iterable[Notice]:
    if not space.ports.are_known:
        yield warning("unlimited-ports", "No switch is taken to run out of ports.", "Give switch_ports=.")
    if space.trunks:
        yield assumption("even-trunks", "The cables of a trunk are taken to share its traffic evenly.")
    if has_one_hash:
        yield warning("one-seed", "The design is fitted to one hash seed, and others may be slower.", "Give seeds=8.")

"""What failed links and switches cost a workload once traffic is rerouted."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.fabric.edits import Names, as_names, fail_links, fail_switch
from workbench.files import PathLike
from workbench.limits import check_limit
from workbench.notices import Notice, raise_warnings
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import SEEDS, Runner, evaluate
from workbench.simulation.job import Job, as_job
from workbench.simulation.numerics import numerics_of
from workbench.simulation.runs import Outcome
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.types import Workload

FAILURES = Schema(
    "wb.failure_impact()",
    "a single failure or a random trial, worst first",
    Column("failed", pl.String, "the names of what failed, joined by '; '", required=True),
    Column("kind", pl.String, "link or switch; mixed if a trial drew both"),
    Column("tier", pl.String, "the tier of what failed; mixed if a trial drew from several"),
    Column("failures", pl.Int64, "how many failed together"),
    Column("trial", pl.Int64, "the number of a random trial; null for a single failure"),
    Column("slowdown", pl.Float64, "job time over the intact fabric's; infinite if partitioned"),
    Column("jct_s", pl.Float64, "job completion time after rerouting, as a mean of seeds; infinite if partitioned"),
    Column("min_s", pl.Float64, "that of the luckiest hash seed"),
    Column("max_s", pl.Float64, "that of the unluckiest"),
    Column("partitioned", pl.Boolean, "whether some of the traffic has no route left"),
    Column(
        "loses_nic", pl.Boolean, "whether a GPU lost its last cable, and is assumed to go on through its neighbours"
    ),
    Column("error", pl.String, "what could not be routed, or why there is no time"),
    Column("link", pl.String, "the link, if one failed alone; for plot_fabric's link_values"),
)
_TIMES = ("jct_s", "min_s", "max_s")


def failure_impact(
    fabric: Fabric | Job,
    workload: Workload | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    *,
    kind: str = "both",
    tier: Names | None = None,
    failures: int | Iterable[int] | None = None,
    trials: int = 20,
    seeds: int = SEEDS,
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    executor: Any = None,
    folder: PathLike | None = None,
    progress: bool = True,
) -> pl.DataFrame:
    """Every single link or switch failure ranked by slowdown after rerouting, or random trials of several at once.

    A failure that leaves some traffic without a route is a row with `partitioned` set, and ranks first.

    Args:
        seed: The first hash seed, which also draws the trials.
        kind: What may fail: `"link"`, `"switch"` or `"both"`. Links inside a device fail only if `tier` names them.
        tier: Only links and switches of these tiers, such as `["leaf-spine", "spine"]`.
        failures: Fail this many at once, or each of these counts, in `trials` random draws.
        trials: The number of those draws for each count.
        seeds: Under a hashed routing, how many seeds each time is the mean of.
        executor, folder: As in `sweep`.
        fabric, workload, routing, transport, background, device, precision, tolerance, kernel, progress: As in
            `simulate`.

    Returns:
        A row per failure or trial, the worst first, with its `slowdown`.

    >>> fabric = wb.clos(hosts=8, hosts_per_leaf=4, spines=2, oversubscription=4, latency_us=0)
    >>> wb.failure_impact(fabric, wb.all_to_all(8, "1GB"), "spray", tier="spine")["slowdown"].round(6).to_list()
    [2.0, 2.0]
    """
    job = as_job(fabric, workload, routing, transport, seed, background)
    runner = Runner(numerics_of(tolerance, device, precision, kernel), executor, folder, progress)
    seeds = whole_number(seeds, "seeds")
    (intact,) = evaluate([job], replace(runner, executor=None), seeds=seeds)
    if not intact.jct_s:
        raise WorkbenchError("The workload takes no time, so nothing can slow it. Give it some traffic.")
    parts = _parts(job.fabric, choose(kind, ("link", "switch", "both"), "kind of failure"), tier)
    drawn = (
        parts.with_row_index("case").with_columns(trial=None)
        if failures is None
        else _trials(parts, failures, trials, job.seed)
    )
    name, is_link = pl.col("name"), pl.col("kind") == "link"
    cases = drawn.group_by("case", maintain_order=True).agg(
        *(
            pl.when(pl.col(column).n_unique() > 1).then(pl.lit("mixed")).otherwise(pl.first(column)).alias(column)
            for column in ("kind", "tier")
        ),
        pl.first("trial"),
        failed=name.str.join("; "),
        failures=pl.len(),
        link=pl.when(pl.len() == 1).then(name.filter(is_link).first()),
        links=name.filter(is_link),
        switches=name.filter(~is_link),
    )
    damaged = [partial(_damaged, job, links, switches) for links, switches in cases["links", "switches"].iter_rows()]
    outcomes = evaluate(damaged, runner, seeds=seeds, label="Failures")
    raise_warnings([*intact.notices, *_once_for_all(outcomes, intact)])
    times_s = pl.DataFrame(list(map(_times_s, outcomes)), dict.fromkeys(_TIMES, pl.Float64), orient="row")
    table = cases.drop("case", "links", "switches").with_columns(
        *times_s,
        partitioned=pl.Series([outcome.is_unreachable for outcome in outcomes]),
        loses_nic=pl.Series([any(each.code == "lost-nic" for each in outcome.notices) for outcome in outcomes]),
        error=pl.Series([outcome.error for outcome in outcomes], dtype=pl.String),
    )
    ranked = table.with_columns(slowdown=pl.col("jct_s") / intact.jct_s)
    # Rounded, so that failures which differ only by rounding keep the fabric's order.
    return FAILURES.arrange(ranked.sort(pl.col("slowdown").round(9), descending=True, maintain_order=True))


def _damaged(job: Job, links: list[str], switches: list[str]) -> Job:
    fabric = fail_switch(job.fabric, switches) if switches else job.fabric
    return job.replace(fabric=fail_links(fabric, links) if links else fabric)


def _times_s(outcome: Outcome) -> tuple[float | None, ...]:
    if outcome.failure is None:
        return outcome.jct_s, *outcome.range_s
    return (np.inf if outcome.is_unreachable else None,) * len(_TIMES)


def _once_for_all(outcomes: list[Outcome], intact: Outcome) -> list[Notice]:
    """One warning of each kind that failures brought about. Lost NICs have a column instead."""
    known = {notice.code for notice in intact.warnings} | {"lost-nic"}
    return list(
        {each.code: each for outcome in outcomes for each in outcome.warnings if each.code not in known}.values()
    )


def _parts(fabric: Fabric, kind: str, tier: Names | None) -> pl.DataFrame:
    """The name, kind and tier of everything that may fail."""
    links = fabric.links.filter(pl.col("capacity_gbps") > 0, ~pl.col("internal") | (tier is not None))
    switches = fabric.nodes.filter(pl.col("host").is_null()).unique("device", keep="first", maintain_order=True)
    kinds = {
        "link": links.select(name="link", kind=pl.lit("link"), tier="tier"),
        "switch": switches.select(name="device", kind=pl.lit("switch"), tier="tier"),
    }
    parts = pl.concat(kinds.values()) if kind == "both" else kinds[kind]
    if tier is not None:
        known = parts["tier"].unique(maintain_order=True)
        parts = parts.filter(pl.col("tier").is_in([choose(name, known, "tier") for name in as_names(tier, "tier")]))
    if parts.is_empty():
        raise WorkbenchError(f"{fabric.name} has nothing of that kind to fail. Widen kind= or tier=.")
    return parts


def _trials(parts: pl.DataFrame, failures: int | Iterable[int], trials: int, seed: int) -> pl.DataFrame:
    """A row of `parts` for each failure of each trial. A count's draws do not depend on the other counts."""
    trials = whole_number(trials, "trials")
    draws: list[pl.DataFrame] = []
    counts = failures if isinstance(failures, Iterable) else [failures]
    for count in (whole_number(count, "failures") for count in counts):
        if count > parts.height:
            raise WorkbenchError(
                f"failures is {count:,}, but only {parts.height:,} can fail. Lower it, or widen kind= or tier=."
            )
        check_limit("table_rows", (len(draws) + 1) * trials * count, "The number of failures to draw")
        random = np.random.default_rng([seed, count])
        rows = np.concatenate([np.sort(random.choice(parts.height, count, replace=False)) for _ in range(trials)])
        trial = np.arange(trials).repeat(count)
        draws.append(parts[rows].with_columns(trial=trial, case=trial + len(draws) * trials))
    if not draws:
        raise WorkbenchError("failures is empty. Give a count of failures, or leave it out for every single failure.")
    return pl.concat(draws)

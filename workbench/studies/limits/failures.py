"""What failed links and switches cost a workload once traffic is rerouted."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.collectives.stage import table_ends
from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.fabric.edits import Names, as_names, fail_links, fail_switch
from workbench.files import PathLike
from workbench.limits import check_limit
from workbench.notices import Notice, raise_warnings
from workbench.routing.modes import RouteTable, Routing
from workbench.routing.topology import topology_of
from workbench.simulation.alike import places
from workbench.simulation.evaluate import SEEDS, Runner, evaluate
from workbench.simulation.job import Job, as_job
from workbench.simulation.numerics import numerics_of
from workbench.simulation.runs import Outcome
from workbench.simulation.simulate import simulate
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
    Column("partitioned", pl.Boolean, "whether some of the job's traffic has no route left"),
    Column(
        "loses_nic", pl.Boolean, "whether a GPU lost its last cable, and is assumed to go on through its neighbours"
    ),
    Column("error", pl.String, "what could not be routed, or why there is no time"),
    Column("link", pl.String, "the link, if one failed alone; for plot_fabric's link_values"),
    Column("like", pl.String, "the failure in the same place whose run stands for this one; null if it was simulated"),
)
_TIMES = ("jct_s", "min_s", "max_s")
# Up to this many single failures are each simulated.
MOST_EACH = 128
# Which of a kind are tried, from its first to its last. A failure can change a collective's algorithm to one that
# treats ranks unlike, and in a tree the two ends mirror one another.
PROBED_AT = 0, 0.3, 0.55, 1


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

    A failure that leaves some traffic without a route is a row with `partitioned` set, and ranks first. A background
    stream whose ends it cuts apart just stops. Among many single failures, those in the same place, such as the uplinks
    of one leaf, share a run: see the `like` column.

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
    kinds = _kinds(job, parts, runner) if failures is None and len(damaged) > MOST_EACH else np.arange(len(damaged))
    stand_in, outcomes = _outcomes(job, damaged, kinds, runner, seeds)
    raise_warnings([*intact.notices, *_once_for_all(outcomes, intact)])
    times_s = pl.DataFrame(list(map(_times_s, outcomes)), dict.fromkeys(_TIMES, pl.Float64), orient="row")
    table = cases.drop("case", "links", "switches").with_columns(
        *times_s,
        partitioned=pl.Series([outcome.is_unreachable for outcome in outcomes]),
        loses_nic=pl.Series([any(each.code == "lost-nic" for each in outcome.notices) for outcome in outcomes]),
        error=pl.Series([outcome.error for outcome in outcomes], dtype=pl.String),
        like=pl.when(pl.int_range(pl.len()) != stand_in).then(cases["failed"][stand_in]),
    )
    ranked = table.with_columns(
        slowdown=pl.col("jct_s") / intact.jct_s,
        error=pl.coalesce(pl.format("As when {} fails: {}", "like", "error"), "error"),
    )
    # Rounded, so that failures which differ only by rounding keep the fabric's order.
    return FAILURES.arrange(ranked.sort(pl.col("slowdown").round(9), descending=True, maintain_order=True))


def _damaged(job: Job, links: list[str], switches: list[str], *, without_luck: bool = False) -> Job:
    fabric = fail_switch(job.fabric, switches) if switches else job.fabric
    fabric = fail_links(fabric, links) if links else fabric
    job = _without_luck(job) if without_luck else job
    return job.replace(fabric=fabric, background=_surviving(job.background, fabric))


def _surviving(background: Background | None, fabric: Fabric) -> Background | None:
    """A stream that is cut off ends where it starts. So it loads no link, and the others keep their rows and hashes."""
    if background is None or background.table.is_empty():
        return background
    goes_on = pl.Series(topology_of(fabric).connects(*table_ends(fabric, [background.table])[0]))
    table = background.table.with_columns(
        target=pl.when(goes_on).then("target").otherwise("source"), path=pl.when(goes_on).then("path")
    )
    return replace(background, table=table)


def _without_luck(job: Job) -> Job:
    """Hashed runs of two failures in the same place differ by luck alone, which spraying takes out."""
    return job.replace(routing="spray") if job.is_hashed else job


def _kinds(job: Job, parts: pl.DataFrame, runner: Runner) -> np.ndarray:
    """Equal for parts in the same place. Given routes and background load need not follow the fabric's symmetry."""
    is_even = job.background is None and not isinstance(job.routing, RouteTable)
    found = places(simulate(_without_luck(job), **runner.numerics.keywords, progress=False)) if is_even else None
    if found is None:
        return np.arange(parts.height)
    links = job.fabric.links.select(name="link", kind=pl.lit("link"), place=found.links)
    nodes = job.fabric.nodes.select(name="device", kind=pl.lit("switch"), place=found.nodes)
    named = pl.concat([links, nodes.group_by("name", "kind").agg(pl.sum("place"))])
    return parts.join(named, on=["name", "kind"], how="left", maintain_order="left")["place"].to_numpy()


def _outcomes(
    job: Job, damaged: list[partial[Job]], kinds: np.ndarray, runner: Runner, seeds: int
) -> tuple[np.ndarray, list[Outcome]]:
    """For each case, the one that is run for it, and its outcome. A kind whose probes differ is run whole."""
    _, first, kind, count = np.unique(kinds, return_index=True, return_inverse=True, return_counts=True)
    places_in_kind = np.rint(np.outer(count - 1, PROBED_AT)).astype(np.int64)
    of_kinds = np.argsort(kind, kind="stable")[(count.cumsum() - count)[:, None] + places_in_kind]
    tried = np.unique(of_kinds[count > 1])
    probes = [partial(damaged[case], without_luck=True) for case in tried]
    probed = dict(zip(tried, evaluate(probes, runner, label="Kinds of failure"), strict=True))
    agrees = np.array([all(one == own[0] or _agree(probed[one], probed[own[0]]) for one in own) for own in of_kinds])
    stand_in, known = np.where(agrees[kind], first[kind], np.arange(len(kinds))), {} if job.is_hashed else probed
    left = np.setdiff1d(stand_in, list(known))
    outcomes = evaluate([damaged[case] for case in left], runner, seeds=seeds, label="Failures")
    known |= dict(zip(left, outcomes, strict=True))
    return stand_in, [known[case] for case in stand_in]


def _agree(one: Outcome, other: Outcome) -> bool:
    if one.failure or other.failure:
        return one.is_unreachable and other.is_unreachable
    return math.isclose(one.jct_s, other.jct_s, rel_tol=1e-6)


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

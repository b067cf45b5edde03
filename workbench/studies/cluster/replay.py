"""Simulates the jobs that ran together on the hosts where the scheduler put them."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from workbench.display import progress_bar, summary_html
from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.grouping import group_devices
from workbench.fabric.ranks import host_endpoints, match_hosts
from workbench.routing.modes import Routing
from workbench.scheduler.history import Moment, SchedulerHistory, as_time, check_history, time_literal
from workbench.scheduler.schemas import APPLICATION, QUEUE, RUN, USER
from workbench.simulation.result import Result
from workbench.simulation.settings import settings_of
from workbench.simulation.simulate import simulate
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.wording import counted
from workbench.workload.compose import check_workload, parallel
from workbench.workload.types import Workload

WorkloadFor = Callable[[dict[str, Any], list[str]], Workload | None]

JOBS = Schema(
    "replay.jobs",
    "a simulated application, the most slowed first",
    APPLICATION,
    QUEUE,
    USER,
    Column("hosts", pl.List(pl.String), "the fabric's hosts that it ran on"),
    Column("ranks", pl.Int64, "endpoints that it was given"),
    Column("racks", pl.Int64, "racks that its hosts are in"),
    Column("together_s", pl.Float64, "its time with all the others running"),
    Column("alone_s", pl.Float64, "its time on the same hosts with nothing else running"),
    Column("compact_s", pl.Float64, "its time alone on hosts that fill as few racks as possible"),
    Column("slowdown_vs_alone", pl.Float64, "together_s over alone_s: what its neighbours cost it"),
    Column("slowdown_vs_compact", pl.Float64, "together_s over compact_s: what neighbours and placement cost it"),
    Column("shared_links", pl.Int64, "links that it shares with another application"),
)
SHARED_LINKS = Schema(
    "replay.shared_links",
    "a link that two or more applications use, in either direction; the busiest first",
    Column("link", pl.String, "its name"),
    Column("tier", pl.String, "its tier"),
    Column("applications", pl.List(pl.String), "the applications that use it"),
    Column("utilization", pl.Float64, "its busier direction's mean load over the whole replay, from 0 to 1"),
)
UNMATCHED_NODES = Schema(
    "replay.unmatched_nodes",
    "a scheduler node that is not a host of the fabric",
    Column("node", pl.String, "the scheduler's name for it"),
    Column("applications", pl.List(pl.String), "the applications that were simulated without it"),
)

_ASSUMED = (
    "The history does not say what jobs sent, on which of a host's GPUs, or in which rank order. Each job's workload "
    "starts at once and runs once, with ranks in the fabric's order."
)


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """What `replay` found.

    Attributes:
        time: The moment that was replayed.
        jobs: Each job's time together, alone, and alone on compact hosts; the most slowed first.
        shared_links: The links that several jobs use.
        unmatched_nodes: The scheduler's nodes that are not hosts of the fabric.
        result: The simulation of all jobs together.
        warnings: What was assumed or left out.

    >>> history = wb.read_sacct("data/operations/after/sacct.txt")
    >>> fabric = wb.fill_hosts(wb.read_fabric("data/operations/after/ibnetdiscover.txt"), "dgx-a100")
    >>> wb.replay(history, fabric, lambda job, ranks: wb.all_reduce(ranks, "1GB"), routing="spray").jobs.height
    4
    """

    time: datetime | None
    jobs: pl.DataFrame
    shared_links: pl.DataFrame
    unmatched_nodes: pl.DataFrame
    result: Result
    warnings: list[str]

    def _facts(self) -> str:
        when = f" at {self.time:%Y-%m-%d %H:%M} UTC" if self.time else ""
        shared = counted(self.shared_links.height, "shared link")
        unmatched = counted(self.unmatched_nodes.height, "unmatched node")
        return f"{counted(self.jobs.height, 'job')}{when}, {shared}, {unmatched}"

    def __repr__(self) -> str:
        return f"<Replay of {self._facts()}>"

    def _repr_html_(self) -> str:
        shown = self.jobs.select("application", "ranks", "racks", "together_s", "^slowdown.*$", "shared_links")
        return summary_html("Replay", self._facts(), shown, self.warnings)


def replay(
    history: SchedulerHistory,
    fabric: Fabric,
    workload_for: WorkloadFor,
    *,
    at: Moment | None = None,
    hosts: Mapping[str, str] | None = None,
    routing: Routing = "ecmp",
    transport: Transport | str | None = None,
    seed: int = 0,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    progress: bool = True,
) -> Replay:
    """Simulate the applications that ran at one moment: together, each alone, and each on compact hosts.

    Args:
        history: From `read_sacct` or `read_yunikorn`.
        fabric: The cluster that it scheduled.
        workload_for: Takes an application's row, as a dict, and its ranks, as endpoint names: one for each GPU that
            it held, or one for each host if it held none. Returns its workload, or None to leave it out.
        at: The moment; by default, the first at which the most allocations ran.
        hosts: The fabric's host for each scheduler node whose name differs by more than letter case or a domain.
        routing, transport, seed, device, precision, tolerance, kernel, progress: As for `simulate`.

    Returns:
        A `Replay`, whose `.jobs` has what neighbours and placement cost each job.

    >>> history = wb.read_sacct("data/operations/after/sacct.txt")
    >>> fabric = wb.fill_hosts(wb.read_fabric("data/operations/after/ibnetdiscover.txt"), "dgx-a100")
    >>> replayed = wb.replay(history, fabric, lambda job, ranks: wb.all_to_all(ranks, "1GB"), routing="spray")
    >>> replayed.jobs.filter(application="4700").select("ranks", "racks").row(0)
    (64, 2)
    """
    check_history(history)
    check_fabric(fabric, "the second argument")
    if not callable(workload_for):
        raise WorkbenchError("replay takes a history, a fabric, and a function of (application, ranks).")
    settings = settings_of(routing, transport, seed, tolerance, None, device, precision, kernel)
    time, running = _running(history, at)
    endpoints = host_endpoints(fabric)
    matched = _match(running["node"].unique().to_list(), endpoints, hosts or {})
    running = running.with_columns(host=pl.col("node").replace_strict(matched, default=None, return_dtype=pl.String))
    unmatched = running.filter(pl.col("host").is_null()).group_by("node")
    unmatched_nodes = unmatched.agg(applications=pl.col("application").unique().sort()).sort("node")
    if not matched:
        raise WorkbenchError(
            f"None of the nodes {some(unmatched_nodes['node'])} is a host of {fabric.name}, which has "
            f"{some(endpoints)}. Pass hosts={{node: host}}."
        )

    jobs, left_out = _jobs(history, running.drop_nulls("host"), endpoints, workload_for)

    def run(workload: Workload, progress: bool) -> Result:
        return simulate(fabric, workload, **settings.keywords, progress=progress)

    together = run(parallel(*(job["workload"].named(job["application"]) for job in jobs)), progress=progress)
    racks = _hosts_by_rack(fabric, endpoints)
    with progress_bar(len(jobs), "replay", "job", show=progress) as bar:
        for job in jobs:
            compact = workload_for(dict(job["row"]), _compact_ranks(job["counts"], racks, endpoints))
            job["alone_s"] = run(job["workload"], progress=False).jct_s
            job["compact_s"] = run(compact, progress=False).jct_s  # type: ignore[arg-type]
            job["racks"] = len({racks[host] for host in job["hosts"]})
            bar.update()

    warnings = [_ASSUMED, *together.warnings]
    if unmatched_nodes.height:
        warnings.insert(0, f"The fabric has no host for {some(unmatched_nodes['node'])}. See .unmatched_nodes.")
    if left_out:
        warnings.append(f"workload_for left out {counted(len(left_out), 'application')}: {some(left_out)}.")
    return Replay(time, *_tables(jobs, together), UNMATCHED_NODES.arrange(unmatched_nodes), together, warnings)


def _running(history: SchedulerHistory, at: Moment | None) -> tuple[datetime | None, pl.DataFrame]:
    """The moment, and the allocations that ran then. One whose start or end is unknown has no bound on that side."""
    allocations = history.allocations.filter(~pl.col("placeholder")).drop_nulls(["node", "application"])
    start = pl.max_horizontal("start_time", time_literal(history.start))
    # What a single poll saw has no length, but did run at that poll.
    spans = allocations.with_columns(
        start_time=start,
        end_time=pl.col("end_time") + pl.duration(nanoseconds=(pl.col("end_time") == start).cast(pl.Int64)),
    )
    if at is None:
        edges = [spans.select(time="end_time", step=-1).drop_nulls(), spans.select(time="start_time", step=1)]
        busiest = pl.col("time").get(pl.col("step").cum_sum().arg_max())
        moment = (
            pl.concat(edges).sort("time", "step").select(busiest) if spans.height else spans.select(time="end_time")
        )
    else:
        moment = pl.select(time=time_literal(as_time(at)))
    running = spans.join(moment, how="cross").filter(
        (pl.col("start_time") <= pl.col("time")).fill_null(True),
        (pl.col("end_time") > pl.col("time")).fill_null(True),
        (pl.col("time") < time_literal(history.end)).fill_null(True),
    )
    if running.is_empty():
        period = (
            f" It covers {history.start:%Y-%m-%d %H:%M} to {history.end:%Y-%m-%d %H:%M} UTC." if history.end else ""
        )
        raise WorkbenchError(
            f"{history.name} shows no allocation on a named node{f' at {at}' if at else ''}.{period} "
            "Choose a time at which jobs ran, and a history that has their nodes."
        )
    return running["time"][0], running


def _match(nodes: list[str], endpoints: dict[str, list[str]], given: Mapping[str, str]) -> dict[str, str]:
    if unknown := [host for host in given.values() if host not in endpoints]:
        raise WorkbenchError(f"hosts names {some(unknown)}, but the fabric's hosts are {some(endpoints)}.")
    named = match_hosts([node for node in nodes if node not in given], endpoints)
    return named | {node: given[node] for node in nodes if node in given}


def _jobs(
    history: SchedulerHistory, running: pl.DataFrame, endpoints: dict[str, list[str]], workload_for: WorkloadFor
) -> tuple[list[dict[str, Any]], list[str]]:
    """Each application with its ranks and workload, and the names of those that `workload_for` left out."""
    host_order = pl.col("host").cast(pl.Enum(list(endpoints)))
    shares = running.group_by(*RUN, "host").agg(pl.sum("gpus")).sort(host_order)
    placed = shares.group_by(RUN).agg(hosts="host", host_gpus="gpus").sort(*reversed(RUN))
    rows = placed.join(history.applications.unique(RUN), on=RUN, how="left", nulls_equal=True, maintain_order="left")
    jobs, left_out, taken = [], [], Counter[str]()
    for row in rows.iter_rows(named=True):
        ranks, counts = [], []
        for host, gpus in zip(row["hosts"], row.pop("host_gpus"), strict=True):
            # Jobs that share a host get different endpoints, as far as it has them.
            here = endpoints[host]
            counts.append(min(len(here), max(1, math.ceil(gpus))))
            ranks += [here[(taken[host] + offset) % len(here)] for offset in range(counts[-1])]
            taken[host] += math.ceil(gpus)
        if (workload := workload_for(dict(row), ranks)) is None:
            left_out.append(row["application"])
        else:
            check_workload(workload)
            jobs.append(row | {"row": row, "ranks": sum(counts), "counts": counts, "workload": workload})
    if not jobs:
        raise WorkbenchError(f"workload_for returned None for all of {some(left_out)}. Return a workload for some.")
    return jobs, left_out


def _hosts_by_rack(fabric: Fabric, endpoints: dict[str, list[str]]) -> dict[str, tuple]:
    """Each host's pod and rack, with the largest pods and racks first."""
    hosts = group_devices(fabric).filter(pl.col("device").is_in(list(endpoints))).with_row_index("position")
    keys = []
    for group in (["pod"], ["pod", "rack"]):
        keys += [-pl.len().over(group).cast(pl.Int64), pl.min("position").over(group)]
    return {
        host: (pod, rack) for host, pod, rack in hosts.sort(*keys, "position").select("device", "pod", "rack").rows()
    }


def _compact_ranks(counts: list[int], racks: dict[str, tuple], endpoints: dict[str, list[str]]) -> list[str]:
    """As many endpoints on each host as the job had, on the first hosts that have that many."""
    free, chosen = list(racks), {}
    for index in sorted(range(len(counts)), key=lambda index: -counts[index]):
        chosen[index] = next(host for host in free if len(endpoints[host]) >= counts[index])
        free.remove(chosen[index])
    return [rank for index, count in enumerate(counts) for rank in endpoints[chosen[index]][:count]]


def _tables(jobs: list[dict[str, Any]], together: Result) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`Replay.jobs` and `Replay.shared_links`."""
    table = JOBS.from_rows(jobs).drop("together_s", "shared_links").with_row_index("job")
    job_of_step = np.repeat(table["job"].to_numpy(), [job["workload"].step_count for job in jobs])
    steps = pl.DataFrame({"step": np.arange(len(job_of_step)), "job": job_of_step})
    finished = together.steps.join(steps, on="step").group_by("job").agg(together_s=pl.max("finish_s"))
    uses = together.step_links.join(steps, on="step").select("job", "link").unique()
    shared = uses.filter(pl.len().over("link") > 1).join(table.select("job", "application"), on="job")
    together_s = pl.col("together_s").fill_null(0.0)
    table = (
        table.join(finished, on="job", how="left")
        .join(shared.group_by("job").len("shared_links"), on="job", how="left")
        .with_columns(
            together_s,
            pl.col("shared_links").fill_null(0),
            slowdown_vs_alone=(together_s / pl.col("alone_s")).fill_nan(1.0),
            slowdown_vs_compact=(together_s / pl.col("compact_s")).fill_nan(1.0),
        )
        .sort("slowdown_vs_compact", "job", descending=[True, False])
    )
    links = shared.group_by("link").agg(applications=pl.col("application").sort()).join(together.links, on="link")
    links = links.select(list(SHARED_LINKS.dtypes)).sort("utilization", "link", descending=[True, False])
    return JOBS.arrange(table.drop("job")), links

"""`wb.replay`: the jobs of a history on the hosts where the scheduler put them, at one moment or over a period."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from workbench.display import summary_html
from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.notices import Noted, Notice, assumption, warning
from workbench.routing.modes import Routing
from workbench.scheduler.history import Moment, SchedulerHistory, check_history
from workbench.scheduler.schemas import APPLICATION, QUEUE, USER
from workbench.simulation.evaluate import Runner
from workbench.simulation.numerics import numerics_of
from workbench.simulation.repeating import member_bytes
from workbench.simulation.result import Result
from workbench.simulation.simulate import simulate
from workbench.studies.cluster.failures import FailureRates
from workbench.studies.cluster.goodput import ClusterStudy, Goodput, Visit
from workbench.studies.cluster.host_tree import host_tree
from workbench.studies.cluster.models import Models
from workbench.studies.cluster.moments import links_used, moment_job
from workbench.studies.cluster.occupancy import Period, moment_span, period_span, time_of
from workbench.studies.cluster.schedule import placed
from workbench.studies.cluster.senders import Step, WorkloadFor
from workbench.studies.cluster.stream import JobStream
from workbench.tables import UTC_TIME, Column, Schema
from workbench.transport import Transport
from workbench.wording import counted, percent
from workbench.workload.compose import compute
from workbench.workload.training.gpus import Gpu

JOBS = Schema(
    "replay.jobs",
    "a simulated application, the most slowed first; over a period, with its means over the moments that met it",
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
    Column("reference_s", pl.Float64, "its time alone and compact with no limit between switches, for a goodput of 1"),
    Column("placement_slowdown", pl.Float64, "alone_s over reference_s: what its place in this fabric costs it"),
    Column("slowdown", pl.Float64, "together_s over reference_s, which is placement_slowdown times slowdown_vs_alone"),
    Column("goodput", pl.Float64, "its speed over the reference's, with failures"),
    Column("model", pl.String, "what it was taken to run"),
    Column("moments", pl.Int64, "the moments that met it"),
)
SHARED_LINKS = Schema(
    "replay.shared_links",
    "a link that two or more applications use at replay.time, in either direction; the busiest first",
    Column("link", pl.String, "its name"),
    Column("tier", pl.String, "its tier"),
    Column("applications", pl.List(pl.String), "the applications that use it"),
    Column("utilization", pl.Float64, "its busier direction's mean load in replay.result, from 0 to 1"),
)
COSTLY_LINKS = Schema(
    "replay.links",
    "a link that costs goodput, the dearest first; a job's loss is split among the busiest links that it uses",
    Column("link", pl.String, "its name"),
    Column("tier", pl.String, "its tier"),
    Column("lost_goodput", pl.Float64, "its part of the losses to placement and neighbours"),
)
MOMENTS = Schema(
    "replay.moments",
    "a moment that was simulated, in order of time",
    Column("time", UTC_TIME, "when"),
    Column("weight", pl.Float64, "the share of the GPU time that it stands for"),
    Column("jobs", pl.Int64, "the jobs that ran"),
    Column("gpus", pl.Float64, "the GPUs that they held"),
    Column("goodput", pl.Float64, "their speed over the reference's, weighted by GPUs"),
    Column("placement_loss", pl.Float64, "what they would lose each alone"),
    Column("neighbours_loss", pl.Float64, "what they lose to one another"),
    Column("failures_loss", pl.Float64, "what they lose to restarts, checkpoints and parts that are down"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Replay(Noted):
    """What `replay` found.

    Attributes:
        goodput: The running jobs' speed, weighted by GPU time. At 1, each is as fast as alone on compact hosts with no
            limit between switches, and nothing fails.
        goodput_range: Where the goodput of every moment would lie, at 99% confidence.
        losses: What `"placement"`, `"neighbours"` and `"failures"` each take from a goodput of 1.
        jobs: Each job's times and slowdowns; the most slowed first.
        moments: Goodput over time.
        links: The links that cost most.
        time: The moment that was replayed; for a period, the worst one that was met.
        shared_links: The links that several jobs use then.
        result: The simulation of those jobs, started together and run once.
        unmatched_nodes: The scheduler's nodes that are not hosts of the fabric.
        notices, assumptions, warnings: What was assumed, and what was left out.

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
    notices: tuple[Notice, ...]
    goodput: float
    goodput_range: tuple[float, float]
    losses: dict[str, float]
    moments: pl.DataFrame
    links: pl.DataFrame

    def _facts(self) -> str:
        low, high = (f"{each:.3f}" for each in self.goodput_range)
        goodput = f"goodput {self.goodput:.3f}" + (f" ({low} to {high})" if low != high else "")
        when = f" at {self.time:%Y-%m-%d %H:%M} UTC" if self.time else ""
        if self.moments["time"].n_unique() > 1:
            when = f" at {counted(self.moments.height, 'moment')}"
        losses = ", ".join(f"{name} {percent(max(loss, 0))}" for name, loss in self.losses.items())
        return f"{counted(self.jobs.height, 'job')}{when}: {goodput}; lost to {losses}"

    def __repr__(self) -> str:
        return f"<Replay of {self._facts()}>"

    def _repr_html_(self) -> str:
        shown = self.jobs.select("application", "model", "ranks", "racks", "together_s", "^.*slowdown(_vs_alone)?$")
        return summary_html("Replay", self._facts(), shown, self.notices)


def replay(
    history: SchedulerHistory,
    fabric: Fabric,
    workload_for: WorkloadFor | None = None,
    *,
    at: Moment | None = None,
    period: Period | None = None,
    models: Models | None = None,
    gpu: Gpu | str | None = None,
    failures: bool | FailureRates = True,
    within: float = 0.01,
    moments: int | str | None = None,
    hosts: Mapping[str, str] | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int = 0,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    executor: Any = None,
    progress: bool = True,
) -> Replay:
    """What a history's jobs lose on a fabric to their placement, their neighbours and failures.

    Over a period, moments are sampled by GPU time, and the jobs of each repeat their steps as in `wb.steady_state`.
    Slowdowns do not feed back into the queue.

    Args:
        history: From `wb.schedule`, `read_sacct` or `read_yunikorn`. A `job_stream` is first placed by the tree rule.
        fabric: The cluster that it scheduled.
        workload_for: Takes an application's row, as a dict, and its ranks, as endpoint names: one for each GPU that
            it held, or one for each host if it held none. Returns its workload, or None if it sends nothing. Without
            a period, these workloads start together and run once.
        at: One moment; by default, the first at which the most allocations ran.
        period: `"all"` or `(start, end)`, in place of one moment.
        models: What jobs train if there is no `workload_for`, as shares of the GPU time: `{"dense": 0.5, "moe": 0.5}`
            by default. A key may also be a `wb.ModelShape`, or a function from a number of GPUs to a workload.
        gpu: What they train on; by default the fabric's GPU, or else the H100.
        failures: A `wb.FailureRates`, True for the usual ones, or False for none.
        within: Moments are added until goodput is known to plus or minus this much, up to 512 of them.
        moments: How many to take instead, rounded up to a power of two, or `"all"`.
        hosts: The fabric's host for each scheduler node whose name differs by more than letter case or a domain.
        seed: Seeds the moments, each job's model, the failures and the hash.
        routing, transport, device, precision, tolerance, kernel, progress: As for `simulate`.
        executor: A `concurrent.futures` executor or a Dask client, for the moments.

    Returns:
        A `Replay`, with the `goodput`, its range, and tables of `jobs`, `moments` and `links`.

    >>> fabric = wb.fat_tree(32, hosts_per_leaf=8, oversubscription=8)
    >>> history = wb.schedule(wb.job_stream(32, days=3), fabric)
    >>> days = wb.replay(history, fabric, period="all", moments=8)
    >>> round(days.goodput + sum(days.losses.values()), 6), days.moments.height
    (1.0, 8)
    """
    check_history(history)
    check_fabric(fabric, "the second argument")
    if at is not None and period is not None:
        raise WorkbenchError("Give at for one moment or period for many, not both.")
    numerics, once = numerics_of(tolerance, device, precision, kernel), period is None and workload_for is not None
    if isinstance(history, JobStream):
        history = placed(history, host_tree(fabric), "tree", progress=progress)
    if period is not None and history.end is None and history.allocations.height:
        raise WorkbenchError(f"{history.name} has no times, so it has no period. Leave period out.")
    study = ClusterStudy(
        history,
        fabric,
        placement=None,
        models=models,
        workload_for=workload_for,
        gpu=gpu,
        failures=failures,
        routing=routing,
        transport=transport,
        seed=seed,
        runner=Runner(numerics, executor, progress=progress),
        span=moment_span(history, at) if period is None else period_span(period),
        hosts=hosts,
        once=once,
        with_links=True,
    )
    (found,) = study.goodputs([fabric], moments=1 if once else moments, within=None if once or moments else within)
    if found.failure:
        raise found.failure
    if study.left_out and not any(visit.steps for visit in found.visits):
        raise WorkbenchError(
            f"workload_for returned None for all of {some(study.left_out)}. Return a workload for some."
        )
    worst = found.visits[int(np.argmin(np.where([bool(visit.steps) for visit in found.visits], found.samples, np.inf)))]
    job = moment_job(found.track.settings, worst.steps or {"nothing": Step(compute(0))}, worst.seed)
    result = simulate(job, **numerics.keywords, progress=progress)
    jobs = _jobs(study, found)
    return Replay(
        time_of(worst.time_ns),
        jobs,
        _shared_links(result, worst),
        found.track.setting.occupancy.unmatched_nodes,
        result,
        (*found.notices, *_left_out(study, found, jobs.height)),
        found.mean,
        found.range,
        found.losses,
        _moments(found),
        _costly_links(found),
    )


def _left_out(study: ClusterStudy, found: Goodput, listed: int) -> list[Notice]:
    notices, every = [], found.track.setting.occupancy.jobs.height
    if listed + len(study.left_out) < every:
        text = (
            f"The table of jobs has {listed:,} of {every:,}: those that a moment met, and that send over the network."
        )
        notices.append(assumption("jobs-met", f"{text} The others count in the goodput all the same."))
    if names := study.left_out:
        text = f"workload_for left out {counted(len(names), 'application')}: {some(names)}. They count as not slowed."
        notices.append(warning("left-out-jobs", text))
    return notices


def _jobs(study: ClusterStudy, found: Goodput) -> pl.DataFrame:
    occupancy = found.track.setting.occupancy
    first_rows = np.cumsum([0, *(len(visit.tenants) for visit in found.visits)])
    met = [(visit, first) for visit, first in zip(found.visits, first_rows, strict=False) if visit.found]
    if not met:
        return JOBS.empty()
    tenants = [visit.tenants[place] for visit, _ in met for place in visit.simulated]
    shapes = [shape for visit, _ in met for shape in visit.shapes]
    compact_s = study.packed_s(found.track.settings.replace(seed=found.visits[0].seed), shapes)
    rows = found.rows[np.concatenate([first + np.array(visit.simulated) for visit, first in met])].with_columns(
        hosts=pl.Series([[occupancy.tree.names[host] for host in tenant.hosts] for tenant in tenants]),
        ranks=pl.Series([len(tenant.ranks) for tenant in tenants]),
        racks=pl.Series([len(set(occupancy.tree.rack[tenant.hosts])) for tenant in tenants]),
        compact_s=pl.Series([compact_s[shape] for shape in shapes]),
        shared_links=np.concatenate([visit.found.shared_links for visit, _ in met]),  # type: ignore[union-attr]
    )
    means = pl.col("together_s", "alone_s", "compact_s", "reference_s", "goodput")
    table = rows.group_by("job", maintain_order=True).agg(
        pl.first("hosts", "ranks", "racks", "kind"),
        (means * pl.col("share")).sum() / pl.sum("share"),
        pl.max("shared_links"),
        moments=pl.len(),
    )
    slowdowns = {
        "slowdown_vs_alone": pl.col("together_s") / pl.col("alone_s"),
        "slowdown_vs_compact": pl.col("together_s") / pl.col("compact_s"),
        "placement_slowdown": pl.col("alone_s") / pl.col("reference_s"),
        "slowdown": pl.col("together_s") / pl.col("reference_s"),
    }
    table = table.hstack(occupancy.jobs.select("application", "queue", "user")[table["job"]]).with_columns(
        **{name: each.fill_nan(1.0) for name, each in slowdowns.items()},
        model=pl.Series(found.kind_names)[table["kind"]],
    )
    return JOBS.arrange(table.sort(-pl.col("slowdown").round(9), "job").drop("job", "kind"))


def _moments(found: Goodput) -> pl.DataFrame:
    alone, together, goodput = (
        pl.col(name).dot("share") / pl.sum("share") for name in ("alone", "together", "goodput")
    )
    table = found.rows.group_by("moment", maintain_order=True).agg(
        weight=pl.sum("share"),
        jobs=pl.len(),
        gpus=pl.sum("weight"),
        goodput=goodput,
        placement_loss=1 - alone,
        neighbours_loss=alone - together,
        failures_loss=together - goodput,
    )
    times = pl.Series([visit.time_ns or None for visit in found.visits], dtype=pl.Int64)
    return MOMENTS.arrange(table.with_columns(time=times).drop("moment")).sort("time", maintain_order=True)


def _costly_links(found: Goodput) -> pl.DataFrame:
    links = found.track.settings.fabric.links.select("link", "tier")
    lost = np.zeros(links.height)
    for visit, rows in zip(found.visits, found.rows.partition_by("moment"), strict=True):
        if visit.found:
            lost += (rows["share"] * (1 - rows["together"])).to_numpy()[visit.simulated].clip(0) @ visit.found.blame
    table = links.with_columns(lost_goodput=lost).filter(pl.col("lost_goodput") > 1e-12)
    return COSTLY_LINKS.arrange(table.sort(-pl.col("lost_goodput").round_sig_figs(9), maintain_order=True))


def _shared_links(result: Result, visit: Visit) -> pl.DataFrame:
    uses = links_used(member_bytes(result)).tocoo()
    table = pl.DataFrame({"row": uses.col, "applications": pl.Series(list(visit.steps), dtype=pl.String)[uses.row]})
    shared = table.filter(pl.len().over("row") > 1).group_by("row").agg(pl.col("applications").sort())
    links = result.links[shared["row"]].with_columns(shared["applications"])
    return links.select(list(SHARED_LINKS.dtypes)).sort("utilization", "link", descending=[True, False])

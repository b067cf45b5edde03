"""The report of what a history's jobs lose on a fabric."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.networks import NETWORKS
from workbench.files import PathLike
from workbench.formats.format import FABRIC, HISTORY, JOB_TABLE
from workbench.formats.job_table import as_submissions
from workbench.formats.validation import checked
from workbench.plots.cluster import plot_placement
from workbench.plots.replay import plot_replay
from workbench.reports.common import fabric_size
from workbench.reports.design.work import CLUSTER_KEYS
from workbench.reports.page.report import Report
from workbench.reports.recipe import Recipe, Slot
from workbench.routing.modes import Routing, routing_name
from workbench.scheduler.history import SchedulerHistory
from workbench.studies.cluster.comparison import mean_wait_s
from workbench.studies.cluster.failures import FailureRates
from workbench.studies.cluster.models import Models
from workbench.studies.cluster.occupancy import Period, period_span
from workbench.studies.cluster.replay import Replay, replay
from workbench.studies.cluster.schedule import Jobs, schedule
from workbench.studies.read_job import as_fabric
from workbench.transport import Transport
from workbench.wording import counted, duration, listed, longer, moment_text

# A loss to the network below this is not worth a change of scheduler.
_NOTICEABLE_LOSS = 0.01
_CAUSES = {"placement": "to their places in the fabric", "neighbours": "to one another", "failures": "to failures"}


def report_replay(
    history: Jobs,
    fabric: Fabric | PathLike,
    *,
    period: Period = "all",
    placement: str | None = None,
    models: Models | None = None,
    gpu: str | None = None,
    failures: bool | FailureRates = True,
    moments: int | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int = 0,
    timezone: str | None = None,
    network: str | None = None,
) -> Report:
    """A report of a cluster's goodput: what its jobs lose and to what, and what block placement would win back.

    Args:
        history: Whatever `wb.schedule` takes.
        fabric: The cluster, or its file.
        placement: A rule of `wb.schedule`, by which the jobs are placed anew. By default they keep their own nodes,
            and get those of the tree rule if they have none.
        period, models, gpu, failures, moments, routing, transport, seed: As for `wb.replay`.
        timezone: The zone in which `sacct` ran.
        network: As for `read_fabric`.

    Returns:
        A `Report`, whose first finding gives the goodput and its losses.

    >>> jobs = {"submit_s": [0, 0], "hosts": [3, 3], "duration_s": 3600}
    >>> wb.report_replay(jobs, wb.fat_tree(8), failures=False, moments=2).headlines["Goodput"][0]
    '100.0%'
    """
    given, cluster = as_submissions(history, timezone), as_fabric(fabric, network=network)
    if placement is None and not given.allocations["node"].count():
        placement = "tree"
    ran = given if placement is None else schedule(given, cluster, placement, seed=seed)
    replayed = partial(
        replay,
        fabric=cluster,
        period=period,
        models=models,
        gpu=gpu,
        failures=failures,
        moments=moments,
        routing=routing,
        transport=transport,
        seed=seed,
    )
    found = replayed(ran)

    jobs = f"History: {given.name}. It has {counted(given.applications.height, 'job')}"
    how = "on the nodes that they had" if placement is None else f"placed by the {placement} rule"
    report = Report(f"Goodput of {cluster.name}", f"{fabric_size(cluster)}. {jobs}, {how}.")
    report.add_input(history, "history").add_input(fabric, "fabric").add_assumptions(found.notices)
    report.add_settings(
        period=period if isinstance(period, str) else " to ".join(str(each or "any time") for each in period),
        placement=placement,
        network=NETWORKS[cluster.network].words,
        routing=None if routing is None else routing_name(routing),
        transport=transport,
        moments=found.moments.height,
        seed=seed,
    )
    _add_goodput(report, found)
    if found.losses["placement"] + found.losses["neighbours"] >= _NOTICEABLE_LOSS:
        _find_losers(report, found)
        _add_rules(report, given, cluster, replayed, {placement: (ran, found)})
    report.add_finding("The history does not say what the jobs sent: these figures are for assumed training steps.")
    _add_details(report, found, ran, cluster)
    return report


def _share(share: float) -> str:
    return f"{max(share, 0):.1%}"


def _add_goodput(report: Report, found: Replay) -> None:
    span = " to ".join(map(_share, found.goodput_range))
    largest_first = sorted(found.losses.items(), key=lambda pair: -pair[1])
    losses = [f"{_share(loss)} {_CAUSES[cause]}" for cause, loss in largest_first if loss >= 0.0005]
    report.add_finding(
        f"The jobs run at {_share(found.goodput)} of their best speed."
        + (f" They lose {listed(losses)}." if losses else ""),
        lead=True,
    )
    report.add_headline("Goodput", _share(found.goodput), span)
    report.add_headline("Lost to placement", _share(found.losses["placement"]), "each job alone")
    report.add_headline("Lost to neighbours", _share(found.losses["neighbours"]), "on shared links")
    if found.losses["failures"]:
        report.add_headline("Lost to failures", _share(found.losses["failures"]), "at assumed rates")
    report.add_term(
        "Goodput",
        "The running jobs' speed, weighted by GPU time. At 100%, each is as fast as alone on compact hosts with no "
        "limit between switches, and nothing fails. Idle GPUs and waiting jobs do not count.",
    )
    report.add_section("Goodput over time")
    report.add_figure(plot_replay(found), "Each sampled moment has a mark for each kind of loss.")


def _find_losers(report: Report, found: Replay) -> None:
    job = found.jobs.row(0, named=True)
    report.add_finding(
        f"Of the {counted(found.jobs.height, 'job')} met at the sampled moments, job {job['application']} is slowed "
        f"most: on {counted(len(job['hosts']), 'host')} in {counted(job['racks'], 'rack')}, its step takes "
        f"{longer(job['reference_s'], job['together_s'])}."
    )
    if found.links.height:
        tiers = found.links.group_by("tier").agg(pl.sum("lost_goodput"), pl.len()).sort("lost_goodput", "tier")
        tier, lost, count = tiers.row(-1)
        report.add_finding(f"The network's largest loss, {_share(lost)}, is on {counted(count, f'{tier} link')}.")


def _add_rules(
    report: Report,
    given: SchedulerHistory,
    fabric: Fabric,
    replayed: Callable[[SchedulerHistory], Replay],
    known: dict[str | None, tuple[SchedulerHistory, Replay]],
) -> None:
    """Both rules are scheduled here, since a real queue's waits also come from priorities and quotas."""
    rows: list[dict[str, Any]] = []
    for rule in ("tree", "block"):
        history = known[rule][0] if rule in known else schedule(given, fabric, rule)
        found = known[rule][1] if rule in known else replayed(history)
        low, high = found.goodput_range
        waits = {"mean_wait_s": mean_wait_s(history), "goodput_low": low, "goodput_high": high}
        rows.append({"placement": rule, "goodput": found.goodput, "shown": _share(found.goodput)} | waits)
        report.add_assumptions(history.notices)
    tree, block = rows
    report.add_finding(
        f"Scheduled by Slurm's block rule, the jobs would have a goodput of {block['shown']} and wait "
        f"{duration(block['mean_wait_s'])} on average, against {tree['shown']} and {duration(tree['mean_wait_s'])} by "
        "its tree rule."
    )
    columns = {"placement": "rule", "shown": "goodput", "mean_wait_s": "mean wait, by GPU time"}
    report.add_section("Placement rules").add_table(rows, "Tree and block placement", columns=columns)


def _add_details(report: Report, found: Replay, history: SchedulerHistory, fabric: Fabric) -> None:
    report.add_section("The worst moment")
    when = f"{moment_text(found.time)} UTC had" if found.time else "It has"
    report.add_figure(plot_placement(history, fabric, found.time), f"{when} the lowest goodput of the sampled moments.")
    report.add_section("Jobs and links")
    columns = {"application": "job", "model": "assumed model", "ranks": "GPUs", "racks": "racks", "together_s": "step"}
    columns |= {"placement_slowdown": "slowdown by placement", "neighbours_slowdown": "by neighbours"}
    jobs = found.jobs.rename({"slowdown_vs_alone": "neighbours_slowdown"})  # The page shows such names as changes.
    report.add_table(jobs, "Jobs, the most slowed first", rows=10, columns=columns)
    if found.links.height:
        links = found.links.with_columns(shown=pl.format("{}%", (100 * pl.col("lost_goodput")).round(3)))
        columns = {"link": "link", "tier": "tier", "shown": "goodput lost"}
        report.add_table(links, "Links, the dearest first", rows=10, columns=columns)


RECIPE = Recipe(
    "replay",
    report_replay,
    (Slot("history", (HISTORY, JOB_TABLE)), Slot("fabric", (FABRIC,))),
    "a scheduler history or a table of jobs, and a fabric",
    keys={"period": Annotated[Any, checked(period_span)], "gpu": str}
    | {name: CLUSTER_KEYS[name] for name in ("placement", "models", "failures", "moments")},
)

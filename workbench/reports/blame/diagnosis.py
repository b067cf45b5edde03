"""The report of why a job got slower."""

import math
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import pydantic

from workbench.fabric.host_lists import compress_hosts
from workbench.files import PathLike
from workbench.formats.format import FOLDER, HISTORY
from workbench.formats.validation import Number
from workbench.plots.diagnosis import plot_diagnosis
from workbench.plots.fabric import plot_fabric
from workbench.reports.common import explain_routings, fabric_size, record_given
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.reports.routings import EXPLAINED
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import SEEDS
from workbench.simulation.job import Job
from workbench.studies.blame.attribution import range_in_words
from workbench.studies.blame.diagnose import diagnose
from workbench.studies.blame.diagnosis import FROM_CAUSES, Diagnosis
from workbench.studies.read_job import WorkloadChoice
from workbench.transport import Transport
from workbench.wording import change, counted, percent, routing_words, spoken
from workbench.workload.types import Workload

_CAUSES_TOLD = 5


def report_diagnosis(
    before: Any,
    after: Any,
    workload: WorkloadChoice | Job | Callable[[list[str]], Workload] = None,
    *,
    job: str | int | tuple[str | int, str | int] | None = None,
    hosts: Any = None,
    server: str | PathLike | None = None,
    slowdown: float | None = None,
    counter_seconds: float | None = None,
    timezone: str | None = None,
    network: str | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    seeds: int = SEEDS,
    executor: Any = None,
) -> Report:
    """A report of why a job got slower: the causes, their evidence, what to do, and what would tell more.

    Args:
        before, after: What was saved while the job ran well, and what is saved now, as for `diagnose`.
        workload, job, hosts, server, slowdown, counter_seconds, timezone: As for `diagnose`.
        network, routing, transport, seed, seeds, executor: As for `diagnose`.

    Returns:
        A `Report`, whose first finding gives the slowdown and its main cause.

    >>> wb.report_diagnosis("data/operations/before", "data/operations/after").headlines["Job time"][0]
    '+57%'
    """
    options: dict[str, Any] = {"server": server, "counter_seconds": counter_seconds, "timezone": timezone, "seed": seed}
    found = diagnose(
        before,
        after,
        workload,
        job=job,
        hosts=hosts,
        slowdown=slowdown,
        network=network,
        routing=routing,
        transport=transport,
        seeds=seeds,
        executor=executor,
        **options,
    )
    step = spoken(found.description)
    where = f"Job {found.job}" if found.job else "A job"
    where += f" on {counted(len(found.hosts), 'host')}" if found.is_placed else " on unknown hosts"
    where += f", in a fabric of {fabric_size(found.fabric)}" if found.fabric else ""
    report = Report("Why the job got slower", f"{where}. Workload: {step}.")
    _add_findings(report, found)
    _add_causes(report, found)
    _add_counters(report, found)
    if found.ruled_out.height:
        columns = {"kind": "finding", "subject": "where", "reason": "why it is not to blame"}
        report.add_section("What was ruled out").add_table(found.ruled_out, "Ruled out", rows=10, columns=columns)
    report.add_section("What would tell more")
    for file, would_show, command in found.missing.rows():
        report.add_text(f"{_capital(file)} would show {would_show}.").add_text(command, code=True)

    for side, role, source in found.sources:
        report.add_input(source, f"{side}: {role}")
    record_given(report, workload, transport)
    explain_routings(report, [found.routing] if found.routing in EXPLAINED else [])
    report.add_settings(workload=step, hosts=compress_hosts(found.hosts) if found.is_placed else None, **options)
    report.add_settings(
        routing=found.routing, transport=found.transport, seeds=found.seeds if found.seeds > 1 else None
    )
    return report.add_assumptions(notice for notice in found.notices if notice not in report.findings)


def _add_findings(report: Report, found: Diagnosis) -> None:
    luck = range_in_words(found.simulated_range, found.seeds)
    simulated = change(found.before_s, found.after_s) if math.isfinite(found.after_s) else "cannot run"
    if found.slowdown is not None:
        report.add_headline("Job time", change(1, found.slowdown), "measured")
    elif found.is_placed and len(found.hosts) == len(found.earlier_hosts):
        report.add_headline("Job time", simulated, "; ".join(filter(None, ["in the model, not measured", luck])))
    report.add_headline("Causes", f"{found.causes.height:,}", f"{found.ruled_out.height:,} more ruled out")
    if found.slowdown is not None and found.causes["share"].count():
        report.add_headline("In the model", simulated, "; ".join(filter(None, ["with the causes found", luck])))
    # Where the model finds more than was measured, none is left over, but that does not show that all is explained.
    if found.unexplained:
        report.add_headline("Unexplained", percent(found.unexplained), f"with {routing_words(found.routing)}")
    report.add_finding(found.main_finding, lead=True)
    for cause in found.causes.head(_CAUSES_TOLD).iter_rows(named=True):
        weight = "not simulated" if cause["share"] is None else f"{percent(cause['share'])} of the slowdown"
        doubt = cause["doubt"] if cause["confidence"] == "possible" else ""
        opening = f"{_capital(cause['kind'])}, {'only possible' if doubt else weight}: {cause['subject']}."
        report.add_finding(" ".join(filter(None, [opening, doubt, cause["action"]])))
        explain_routings(report, [mode for mode in EXPLAINED if routing_words(mode) in doubt])
    # A cause's doubt and its action are in its own finding.
    remainder = " ".join(sentence for sentence in found.remainder if sentence.code != FROM_CAUSES)
    overshoot = [notice for notice in found.notices if notice.code == "more-than-measured"]
    for finding in filter(None, [*overshoot, remainder]):
        report.add_finding(finding)


def _add_causes(report: Report, found: Diagnosis) -> None:
    if found.causes.is_empty():
        return
    report.add_section("Causes and their evidence")
    if found.causes["share"].count():
        report.add_figure(plot_diagnosis(found), f"Shares are simulated with {routing_words(found.routing)}.")
    table = found.causes.rename({"share": "slowdown_share"}).with_columns(pl.col("links", "devices").list.join(", "))
    columns = {"kind": "cause", "subject": "where", "slowdown_share": "share", "confidence": "confidence"}
    report.add_table(table, "Causes", columns=columns | {"evidence": "evidence", "doubt": "doubt"})
    links = found.causes.select(link="links", cause="kind").explode("link", empty_as_null=False)
    if found.fabric and links.height:
        # A host's cables are listed for the host, so the cause with fewer links is the one to show.
        own = links.sort(pl.len().over("cause"), maintain_order=True).unique("link", keep="first", maintain_order=True)
        figure = plot_fabric(found.fabric, color="cause", link_values=own, title="Where the causes are")
        report.add_figure(figure, "Each line stands for all the cables between its two boxes.")


def _add_counters(report: Report, found: Diagnosis) -> None:
    health = found.link_health
    if health is None or found.fabric is None:
        return
    faulty = health.filter(~pl.col("status").is_in(["ok", "unread"]))
    read = health.filter(pl.col("status") != "unread").height
    report.add_section("What the counters show")
    report.add_text(f"They cover {read:,} of {counted(health.height, 'link')}, and show faults on {faulty.height:,}.")
    if health["utilization"].count():
        figure = plot_fabric(found.fabric, color="utilization", link_values=health, title="Measured load, of all jobs")
        report.add_figure(figure, "The mean between two readings. A line shows the busiest of its cables.")
    if faulty.height:
        counts = ["flaps", "errors", "discards"]
        worst = faulty.with_columns(pl.col(counts).cast(pl.Int64)).sort(counts, descending=True, nulls_last=True)
        columns = {"source": "from", "target": "to", "status": "status", "flaps": "times down"}
        report.add_table(worst, "Faulty links", rows=10, columns=columns | {"errors": "errors", "discards": "discards"})


def _capital(text: str) -> str:
    return text if text.startswith("nccl") else text[0].upper() + text[1:]


@wraps(report_diagnosis)
def _from_folders(first: Path, second: Path | None = None, history: Any = None, **options: Any) -> Report:
    """One folder is of now, unless it holds the folders `before` and `after`."""
    sides = [first / "before", first / "after"] if second is None else [first, second]
    before, after = sides if all(side.is_dir() for side in sides) else (None, first)
    return report_diagnosis(before, [after, history], **options)


_Name = Annotated[str, pydantic.BeforeValidator(lambda name: str(name) if type(name) is int else name)]
KEYS = {
    "job": _Name | Annotated[list[_Name], pydantic.Field(min_length=2, max_length=2)],
    "hosts": str | dict[str, str],
    "server": str,
    "slowdown": Number,
    "counter_seconds": Number,
}
RECIPE = Recipe(
    "diagnosis",
    _from_folders,
    (
        Slot("first", (FOLDER,)),
        Slot("second", (FOLDER,), needed=False),
        Slot("history", (HISTORY,), needed=False),
        WORKLOAD_SLOT,
    ),
    "two folders of cabling, counters, nccl-tests logs and the like, the earlier first",
    keys=KEYS,
)

"""`wb.diagnose`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from workbench.checks import number
from workbench.display import summary_html
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.files import PathLike
from workbench.routing.modes import Routing, routing_name
from workbench.simulation.settings import settings_of
from workbench.studies.blame.attribution import attribute, doubt_adaptive_routing
from workbench.studies.blame.cable_causes import changed_cables, unhealthy_cables
from workbench.studies.blame.case import Case, open_case
from workbench.studies.blame.evidence import gather
from workbench.studies.blame.host_causes import lost_sharp, new_placement, slow_members
from workbench.studies.blame.link_health import with_prediction
from workbench.studies.blame.missing import missing_evidence
from workbench.studies.blame.neighbour_causes import noisy_neighbours
from workbench.studies.blame.readings import compared_readings
from workbench.studies.blame.scenario import Cause
from workbench.studies.read_job import WorkloadChoice
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.wording import change, counted, longer, percent
from workbench.workload.types import Workload

CAUSES = Schema(
    "diagnosis.causes",
    "a cause of the slowdown; the weightiest first",
    Column("rank", pl.Int64, "its place, from 1"),
    Column("kind", pl.String, "slow cable, flapping cable, slow host, placement, noisy neighbour and so on"),
    Column("subject", pl.String, "the cable, host, switch or job concerned"),
    Column("share", pl.Float64, "its part of the slowdown, from 0 to 1; null if it cannot be simulated"),
    Column("alone_slowdown", pl.Float64, "the simulated job time with only this cause, over the time without it"),
    Column("confidence", pl.String, "strong; likely if its cost or its subject is in doubt; possible if supposed"),
    Column("evidence", pl.String, "what the files show"),
    Column("doubt", pl.String, "for a cause that is only possible, why"),
    Column("action", pl.String, "what to do about it"),
    Column("links", pl.List(pl.String), "the links concerned, in diagnosis.fabric"),
    Column("devices", pl.List(pl.String), "the hosts and switches concerned"),
)
RULED_OUT = Schema(
    "diagnosis.ruled_out",
    "a fault or change that the files show, and that is not to blame",
    Column("kind", pl.String, "as for a cause"),
    Column("subject", pl.String, "the cable, host, switch or job concerned"),
    Column("reason", pl.String, "why it is not to blame"),
)
NOISE = 0.02
"""Runs of one job differ by this much, so a smaller slowdown is none, and a cause that costs less is none."""
WORTH_EXPLAINING = 0.2
_STAND_IN_DOUBT = "One all-reduce would not suffer from it, but the real workload may."
_UNMEASURED_LOSS = 0.1  # Where no slowdown was measured, a cause that cannot be simulated ranks as if it cost this.


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Why a job got slower.

    Attributes:
        causes, ruled_out, missing: What is to blame, what is not, and the files that would tell more.
        slowdown: The measured time after over the time before; None if it is not known.
        unexplained: The share of that slowdown which no simulated cause accounts for; None if there is none to share.
        before_s, after_s: The workload's simulated time before, and with every cause that can be simulated.
        routing: The name of the routing that was simulated.
        workload, description: The workload, on the job's present hosts; and a few words on it.
        job, hosts: The job as the scheduler knows it, if it does; and the hosts that it now runs on.
        fabric, link_health: The latest cabling and its counters' rates beside the simulated job's, if they were given.
        sources: The side, the role and the file or object of each input.
        warnings: What was assumed or skipped.

    >>> found = wb.diagnose("data/operations/before", "data/operations/after")
    >>> found.causes.select("kind", "subject").row(0)
    ('noisy neighbour', 'job 4703 (shuffle)')
    """

    causes: pl.DataFrame
    ruled_out: pl.DataFrame
    missing: pl.DataFrame
    slowdown: float | None
    unexplained: float | None
    before_s: float
    after_s: float
    routing: str
    workload: Workload
    description: str
    job: str | None
    hosts: list[str]
    fabric: Fabric | None
    link_health: pl.DataFrame | None
    sources: list[tuple[str, str, Any]]
    warnings: list[str]

    @property
    def verdict(self) -> str:
        """The finding, in a few sentences."""
        return " ".join(filter(None, [self.main_finding, self.remainder]))

    @property
    def main_finding(self) -> str:
        """How much slower the job is, and the first cause."""
        if self.slowdown is not None:
            opening = f"The job takes {longer(1, self.slowdown)}"
        else:
            opening = f"In the model the job takes {longer(self.before_s, self.after_s)}"
        if self.slowdown is not None and self.slowdown < 1 + NOISE:
            return f"{opening}, which is no slowdown to explain."
        if self.causes.is_empty():
            return f"{opening}, and nothing in these files is to blame."
        kind, subject, share, confidence = self.causes.select("kind", "subject", "share", "confidence").row(0)
        if self.causes["alone_slowdown"][0] == math.inf:
            return f"In the model the job cannot run, because of {_with_article(kind)}: {subject}."
        if share is None:
            how_sure = "A possible" if confidence == "possible" else "The likeliest"
            return f"{opening}. {how_sure} cause is {_with_article(kind)}: {subject}."
        role = "The main cause" if share >= 0.5 else "The largest cause found"
        return f"{opening}. {role}, with {percent(share)} of that, is {_with_article(kind)}: {subject}."

    @property
    def remainder(self) -> str:
        """What is unexplained, and which file would settle it; empty if little is."""
        file, would_show = self.missing.select("file", "would_show").row(0)
        ask = f"Next, get {file}. That would show {would_show}."
        if self.unexplained is None:
            return ask if self.slowdown is None and self.causes.is_empty() else ""
        if self.unexplained < WORTH_EXPLAINING:
            return ""
        if self.causes.is_empty():
            return ask
        part = "the slowdown" if self.causes["share"].count() == 0 else f"the other {percent(self.unexplained)}"
        untimed = self.causes.filter(pl.col("share").is_null(), pl.col("confidence") != "possible")
        if untimed.height:
            return (
                f"What the {untimed['kind'][0]} costs cannot be simulated. To see whether it explains {part}, "
                "put it right and run the job again."
            )
        if doubt := self.causes["doubt"][0]:
            return f"{doubt} {ask}"
        return f"Nothing here is shown to explain {part}. {ask}"

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.verdict}>"

    def _repr_html_(self) -> str:
        shown = self.causes.select("rank", "kind", "subject", "share", "confidence", "evidence")
        facts = f"{self.verdict} Routing: {self.routing}. {counted(self.ruled_out.height, 'finding')} ruled out."
        return summary_html("Diagnosis", facts, shown, self.warnings)


def diagnose(
    before: Any,
    after: Any,
    workload: WorkloadChoice | Callable[[list[str]], Workload] = None,
    *,
    job: str | int | tuple[str | int, str | int] | None = None,
    hosts: Any = None,
    server: str | PathLike | None = None,
    slowdown: float | None = None,
    counter_seconds: float | None = None,
    timezone: str | None = None,
    routing: Routing = "adaptive",
    transport: Transport | str | None = None,
    seed: int = 0,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    progress: bool = True,
) -> Diagnosis:
    """Why a job got slower: ranked causes with their evidence and their share, from whatever files there are.

    Args:
        before: What was saved while the job ran well: a folder, a file, what a reader returned, or a list of those.
            Cabling, forwarding tables, port counters, nccl-tests logs, scheduler history, SHARP jobs and NCCL's
            topology XML are known by their content. None if nothing was saved.
        after: The same from now.
        workload: One step of the job, with its compute: a workload, which is moved to the hosts that the job ran on; a
            function from ranks to a workload; or, as for `read_job`, a training file, a trace, or a dict that chooses a
            collective. By default, one all-reduce.
        job: The job's ID or name in the scheduler's history, or a pair for before and after. By default the one on the
            workload's hosts, or else the one that ran on both sides and lost the most host time.
        hosts: Where it ran, if there is no history: a host list, or a dict with `"before"` and `"after"`.
        server: What the hosts are, as for `fill_hosts`. By default it is guessed from their NICs.
        slowdown: The measured time after over the time before: 1.3 for 30% slower. By default, that of the two runs
            in the history, if both completed.
        counter_seconds: The time from the counters of before to those of after, if they carry none.
        timezone: The zone of sacct's times.
        routing: As for `simulate`, but adaptive by default. Forwarding tables among the files take its place.
        transport, seed, device, precision, tolerance, kernel: As for `simulate`.
        progress: Whether a diagnosis that lasts shows a progress bar.

    Returns:
        A `Diagnosis`, with `.verdict`, `.causes`, `.ruled_out`, `.unexplained` and `.missing`.

    >>> found = wb.diagnose("data/operations/before", "data/operations/after")
    >>> sorted(found.causes["kind"])
    ['flapping cable', 'noisy neighbour', 'slow host']
    """
    if slowdown is not None and not 0.5 < number(slowdown, "slowdown") < 1e6:
        raise WorkbenchError(
            f"slowdown is the time after over the time before, not {slowdown}. For 30% slower, give 1.3."
        )
    settings = settings_of(routing, transport, seed, tolerance, None, device, precision, kernel)
    notes: list[str] = []
    case = open_case(
        gather(before, "before", timezone, notes),
        gather(after, "after", timezone, notes),
        workload,
        job=job,
        hosts=hosts,
        server=server,
        counter_seconds=None if counter_seconds is None else number(counter_seconds, "counter_seconds", positive=True),
        settings=settings,
        notes=notes,
    )
    readings = compared_readings(case)
    causes = changed_cables(case)
    causes += unhealthy_cables(case, readings, causes)
    causes += slow_members(case, causes)
    placement = new_placement(case)
    neighbours, old_traffic = noisy_neighbours(case, readings, placement)
    causes += [*filter(None, [placement]), *neighbours, *lost_sharp(case)]
    before_s, after_s = attribute(case, causes, old_traffic, progress=progress)
    doubt_adaptive_routing(case, causes, NOISE)
    slowdown = _measured_slowdown(case) if slowdown is None else float(slowdown)
    table, unexplained = _ranked(case, _blamed(case, causes, slowdown), slowdown)

    health = readings.events
    if health is not None:
        health = with_prediction(
            case.cabling.links.select("link").join(health, on="link", maintain_order="left"), case.sound_run
        )
    sides = {"before": case.before, "after": case.after}
    return Diagnosis(
        causes=table,
        ruled_out=pl.DataFrame(case.noticed, RULED_OUT.dtypes, orient="row"),
        missing=missing_evidence(case, readings),
        slowdown=slowdown,
        unexplained=unexplained,
        before_s=before_s,
        after_s=after_s,
        routing=" and ".join(dict.fromkeys(map(routing_name, case.model.routings))),
        workload=case.after.workload,
        description=case.after.description,
        job=case.after.run.label if case.after.run else None,
        hosts=case.after.hosts,
        fabric=case.cabling if case.has_cabling else None,
        link_health=health,
        sources=[(name, *source) for name, side in sides.items() for source in side.evidence.sources],
        warnings=list(dict.fromkeys([*notes, *case.sound_run.warnings])),
    )


def _measured_slowdown(case: Case) -> float | None:
    first, last = case.before.run, case.after.run
    if not (first and last and first.run_s and last.run_s):
        return None
    case.notes.append(
        f"The slowdown is that of the run times of {first.label} and {last.label}, which assumes that they did the "
        "same work. If not, give slowdown=."
    )
    return last.run_s / first.run_s


def _blamed(case: Case, causes: list[Cause], slowdown: float | None) -> list[Cause]:
    """The others go to what was ruled out."""
    simulated = sum(cause.loss or 0.0 for cause in causes)
    is_explained = slowdown is not None and simulated >= (1 - WORTH_EXPLAINING) * (slowdown - 1)
    blamed = []
    for cause in causes:
        cost = cause.loss if cause.loss is not None else (cause.alone_slowdown or math.inf) - 1
        doubt = cause.doubt or (None if case.has_workload else _STAND_IN_DOUBT)
        if cost < NOISE and doubt and slowdown is not None and not is_explained:
            cause.confidence, cause.doubt, cause.loss, cost = "possible", doubt, None, math.inf
        else:
            cause.doubt = (
                "No counters show that it happened during the run." if cause.confidence == "possible" else None
            )
        if slowdown is not None and slowdown < 1 + NOISE:
            reason = "The job is no slower."
        elif cost < NOISE:
            reason = f"In the model it costs the job {percent(cost) if cost > 5e-4 else 'nothing'}."
        else:
            blamed.append(cause)
            continue
        case.noticed.append((cause.kind, cause.subject, " ".join([*cause.evidence, reason])))
    return blamed


def _ranked(case: Case, causes: list[Cause], slowdown: float | None) -> tuple[pl.DataFrame, float | None]:
    """`CAUSES`, and the unexplained share. A cause that cannot be simulated ranks by what the others leave."""
    simulated = sum(cause.loss or 0.0 for cause in causes)
    extra = simulated if slowdown is None else max(simulated, slowdown - 1)
    if slowdown is not None and simulated > (1 + WORTH_EXPLAINING) * (slowdown - 1) > 0:
        case.notes.append(
            f"The causes found would cost {change(1, 1 + simulated)} in the model, more than was measured, so their "
            "shares are scaled down. The workload may have too little compute, or the causes came and went."
        )
    left = _UNMEASURED_LOSS if slowdown is None else extra - simulated

    def weight(cause: Cause) -> tuple[bool, float]:
        if cause.alone_slowdown == math.inf:
            return True, math.inf
        return cause.confidence != "possible", left if cause.loss is None else cause.loss

    rows = [
        vars(cause)
        | {
            "rank": rank,
            "share": None if cause.loss is None else cause.loss / extra,
            "evidence": " ".join(cause.evidence),
        }
        for rank, cause in enumerate(sorted(causes, key=weight, reverse=True), 1)
    ]
    is_slower = slowdown is not None and slowdown >= 1 + NOISE
    table = CAUSES.from_rows({name: row[name] for name in CAUSES.dtypes} for row in rows)
    return table, left / extra if is_slower else None


def _with_article(kind: str) -> str:
    if kind in ("placement", "software"):
        return f"the {kind}"
    return kind if kind.endswith("s") or kind == "SHARP" else f"a {kind}"

"""`wb.diagnose`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.notices import assumption, merged, warning
from workbench.routing.modes import Routing, routing_name
from workbench.simulation.evaluate import SEEDS, Runner
from workbench.simulation.job import Job
from workbench.simulation.numerics import numerics_of
from workbench.studies.blame.attribution import slowdown_range
from workbench.studies.blame.cable_causes import changed_cables, unhealthy_cables
from workbench.studies.blame.case import Case, open_case
from workbench.studies.blame.cause import Cause
from workbench.studies.blame.diagnosis import CAUSES, RULED_OUT, WORTH_EXPLAINING, Diagnosis
from workbench.studies.blame.evidence import gather
from workbench.studies.blame.host_causes import lost_sharp, new_placement, new_size, slow_members
from workbench.studies.blame.job_runs import NOISE
from workbench.studies.blame.link_health import with_prediction
from workbench.studies.blame.missing import missing_evidence
from workbench.studies.blame.neighbour_causes import noisy_neighbours
from workbench.studies.blame.readings import compared_readings
from workbench.studies.blame.weighing import weigh
from workbench.studies.read_job import WorkloadChoice
from workbench.transport import Transport
from workbench.wording import change
from workbench.workload.types import Workload

_UNMEASURED_LOSS = 0.1  # Where no slowdown was measured, a cause that cannot be simulated ranks as if it cost this.


def diagnose(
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
            topology XML are known by their content. None if nothing was saved. A `wb.Job` gives the cabling and the
            workload at once.
        after: The same from now.
        workload: One step of the job, with its compute: a workload, which is moved to the hosts that the job ran on; a
            function from ranks to a workload; or, as for `read_job`, a training file, a trace, or a dict that chooses a
            collective. A `wb.Job` also brings its network, routing and transport. By default, one all-reduce.
        job: The job's ID or name in the scheduler's history, or a pair for before and after. By default the one on the
            given hosts, or else the one that ran on both sides and lost the most host time.
        hosts: Where it ran, if there is no history: a host list, or a dict with `"before"` and `"after"`.
        server: What the hosts are, as for `fill_hosts`. By default it is guessed from their NICs.
        slowdown: The measured time after over the time before: 1.3 for 30% slower. By default, that of the two runs
            in the history, if both completed.
        counter_seconds: The time from the counters of before to those of after, if they carry none.
        timezone: The zone of sacct's times.
        network: What the fabric is, as for `read_fabric`, if its files do not tell.
        routing: As for `simulate`. By default, the forwarding tables among the files, or else the fabric's.
        seeds: Under a hashed routing, how many seeds each time is the mean of, counting from `seed`.
        executor: As in `sweep`.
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
    if counter_seconds is not None:
        counter_seconds = number(counter_seconds, "counter_seconds", positive=True)
    if isinstance(job, Job):
        raise WorkbenchError("job= is the job's ID or name in the scheduler's history. Give a wb.Job as the workload.")
    if isinstance(before, Job):
        workload = before.replace(workload=workload) if isinstance(workload, Workload) else workload or before
    notes: list[str] = []
    earlier = gather(before, "before", timezone, notes)
    later = gather(after, "after", timezone, notes, earlier.fabric)
    if network is not None:
        earlier, later = (
            replace(day, fabric=day.fabric and day.fabric.replace(network=network)) for day in (earlier, later)
        )
        if isinstance(workload, Job):
            workload = workload.replace(fabric=workload.fabric.replace(network=network))
    case = open_case(
        earlier,
        later,
        workload,
        job=job,
        hosts=hosts,
        server=server,
        is_slower=slowdown is not None and slowdown >= 1 + NOISE,
        settings={"routing": routing, "transport": transport, "seed": seed},
        runner=Runner(numerics_of(tolerance, device, precision, kernel), executor, progress=progress),
        seeds=whole_number(seeds, "seeds"),
        notes=notes,
    )
    simulated = case.sound_run.job
    readings = compared_readings(case, counter_seconds)
    suspects = changed_cables(case)
    suspects += unhealthy_cables(case, readings, suspects)
    suspects += slow_members(case, suspects)
    placement = new_placement(case)
    neighbours, old_traffic = noisy_neighbours(case, readings, placement)
    suspects += [*new_size(case), *filter(None, [placement]), *neighbours, *lost_sharp(case)]
    times = weigh(case, suspects, old_traffic)
    slowdown = _measured_slowdown(case) if slowdown is None else float(slowdown)
    if slowdown is not None and slowdown < 1 + NOISE:
        for cause in suspects:
            cause.alibi = cause.alibi or "The job is no slower."
    causes, whole, unexplained = _ranked(case, [cause for cause in suspects if not cause.alibi], slowdown)

    health = readings.events
    if health is not None:
        health = case.cabling.links.select("link").join(health.drop("is_recent"), on="link", maintain_order="left")
        health = with_prediction(health, case.sound_run)
    routings = [case.after.model.job.routing, *(effect.routing for effect in case.changes if effect.routing)]
    sides = {"before": case.before, "after": case.after}
    return Diagnosis(
        causes=CAUSES.from_rows(_row(rank, cause, whole) for rank, cause in enumerate(causes, 1)),
        ruled_out=pl.DataFrame(
            [(it.kind, it.subject, " ".join([*it.evidence, it.alibi])) for it in suspects if it.alibi],
            RULED_OUT.dtypes,
            orient="row",
        ),
        missing=missing_evidence(case, readings, causes),
        slowdown=slowdown,
        unexplained=unexplained,
        before_s=float(times.before_s.mean()),
        after_s=float(times.after_s.mean()),
        simulated_range=slowdown_range(*times),
        seeds=len(times.before_s),
        routing=" and ".join(dict.fromkeys(map(routing_name, routings))),
        transport=simulated.transport_name,
        workload=simulated.workload,
        description=simulated.description,
        job=case.after.run.label if case.after.run else None,
        hosts=case.after.hosts,
        earlier_hosts=case.before.hosts,
        is_placed=case.is_placed,
        fabric=case.cabling if case.has_cabling else None,
        link_health=health,
        sources=[(name, *source) for name, side in sides.items() for source in side.evidence.sources],
        notices=merged(notes),
    )


def _measured_slowdown(case: Case) -> float | None:
    first, last, _ = case.runs
    if first and last and case.runs.slowdown:
        text = (
            f"The slowdown is that of the run times of {first.label} and {last.label}, which assumes that they did "
            "the same work."
        )
        case.notes.append(assumption("same-work", text, "If not, give slowdown=."))
    return case.runs.slowdown


def _ranked(case: Case, causes: list[Cause], slowdown: float | None) -> tuple[list[Cause], float, float | None]:
    """The causes in order, the extra time that their shares are of, and the unexplained share of that."""
    simulated = sum(cause.loss or 0.0 for cause in causes)
    whole = simulated if slowdown is None else max(simulated, slowdown - 1)
    if slowdown is not None and simulated > (1 + WORTH_EXPLAINING) * (slowdown - 1) > 0:
        text = (
            f"The causes found would cost {change(1, 1 + simulated)} in the model, which is more than was measured. "
            "So their shares only compare them with each other, and more may be at fault."
        )
        hint = "The workload may have too little compute, or the causes came and went."
        case.notes.append((warning if case.has_workload else assumption)("more-than-measured", text, hint))
    left = _UNMEASURED_LOSS if slowdown is None else whole - simulated

    def weight(cause: Cause) -> tuple[float, ...]:
        """A cause that cannot be simulated ranks by what the others leave."""
        cost = None if cause.alone_slowdown is None else cause.alone_slowdown - 1
        if cause.confidence == "possible":
            return 0, (cost or 0) >= NOISE, cause.blind_spot is not None, left if cost is None else cost
        if cause.kind == "job size":
            return 1, min(len(case.before.hosts) / len(case.after.hosts), slowdown or math.inf) - 1
        return 1, cause.loss if cause.loss is not None else left if cost is None else math.inf

    is_slower = slowdown is not None and slowdown >= 1 + NOISE
    ranked = sorted(causes, key=weight, reverse=True)
    # What is left over may be the model's error, so it puts no cause ahead of one that is shown.
    is_by_remainder = ranked and ranked[0].alone_slowdown is None and ranked[0].kind != "job size"
    if is_by_remainder and (strong := [cause for cause in ranked if cause.confidence == "strong"]):
        ranked.sort(key=lambda cause: cause is not strong[0])
    return ranked, whole, left / whole if is_slower else None


def _row(rank: int, cause: Cause, whole: float) -> dict[str, Any]:
    share = cause.loss / whole if cause.loss is not None and whole else None
    row = vars(cause) | {"rank": rank, "share": share, "evidence": " ".join(cause.evidence)}
    return {name: row[name] for name in CAUSES.dtypes}

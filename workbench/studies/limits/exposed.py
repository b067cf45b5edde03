"""How much of a job's communication its compute does not hide."""

import numpy as np
import polars as pl

from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.studies.limits.training_timeline import Iteration, as_result, job_runs
from workbench.tables import Column, Schema
from workbench.workload.training.step import TrainingStep
from workbench.workload.training.wiring import GATHER, REDUCE
from workbench.workload.types import Workload

BUBBLE = "pipeline bubble"
EXPOSED = Schema(
    "wb.exposed_communication()",
    "the steps of one name, such as a dimension of a training step",
    Column("dimension", pl.String, "the steps' name", required=True),
    Column("is_compute", pl.Boolean, "whether they compute rather than communicate", required=True),
    Column("busy_s", pl.Float64, "the time in which any of them runs"),
    Column("exposed_s", pl.Float64, "the part of that in which nothing in an earlier row runs", required=True),
    Column("share", pl.Float64, "the exposed time over the job time"),
)
_SPAN = ("step", "name", "kind", "start_s", "finish_s")


def exposed_communication(result: Result | Job) -> pl.DataFrame:
    """The job time split among compute and each dimension's communication that no compute hides.

    Steps are grouped by name. An instant counts once: for compute if any runs, or else for the name that comes first
    in the workload. In a training step some stage nearly always computes, so only the stage that holds the step up at
    that instant is looked at. Compute there beyond the mean of all stages is the `pipeline bubble`. Of training
    steps, services and traces side by side, only the one that ends last is looked at.

    Args:
        result: From `wb.simulate`. Or a `wb.Job` to run, whose warnings are then raised as `wb.WorkbenchWarning`.

    Returns:
        A row for each name, with compute first.

    >>> job = wb.parallel(wb.compute(1), wb.broadcast(2, "150GB", name="copy"))
    >>> table = wb.exposed_communication(wb.simulate(wb.clos(2, latency_us=0), job))
    >>> table.select("dimension", pl.col("exposed_s").round(6)).rows()
    [('compute', 1.0), ('copy', 2.0)]
    """
    result = as_result(result)
    steps = result.steps.select(_SPAN)
    runs = [(job, rows) for _, job, each in job_runs(result, Workload) for rows in each]
    in_jobs = pl.concat([steps["step"].clear(), *(rows["step"] for _, rows in runs)]).unique()
    chains, bubbles_s = _one_at_a_time(runs)
    counted = pl.concat([steps.filter(~pl.col("step").is_in(in_jobs.implode())), *chains])
    instants = np.unique(steps.select("start_s", "finish_s").to_numpy())
    spans_s, taken, rows = np.diff(instants), np.zeros(len(instants[1:]), bool), []
    is_compute = pl.col("kind") == "compute"
    for (name, computes), part in steps.sort(~is_compute, "step").group_by("name", is_compute, maintain_order=True):
        holds_up = _covered(instants, counted.filter(pl.col("name").eq_missing(name), is_compute == computes))
        busy_s, exposed_s = spans_s @ _covered(instants, part), spans_s @ (holds_up > taken)
        taken |= holds_up
        bubble_s = min(exposed_s, bubbles_s) if (name, computes) == ("compute", True) else 0
        rows.append((name, computes, busy_s, exposed_s - bubble_s, 0.0))
        if bubble_s:
            rows.append((BUBBLE, True, bubble_s, bubble_s, 0.0))
    table = pl.DataFrame(rows, EXPOSED.dtypes, orient="row")
    return table.with_columns(share=pl.col("exposed_s") / result.jct_s) if result.jct_s else table


def _covered(instants: np.ndarray, spans: pl.DataFrame) -> np.ndarray:
    """For the time after each instant but the last, whether it lies in any of the spans."""
    opened, closed = (np.searchsorted(np.sort(spans[end]), instants[:-1], "right") for end in ("start_s", "finish_s"))
    return opened > closed


def _one_at_a_time(runs: list[tuple[Workload, pl.DataFrame]]) -> tuple[list[pl.DataFrame], float]:
    """What holds each run of a whole job up, for as long as none that ends later runs; and the bubbles in that time."""
    chains, bubbles_s, until_s = [], 0.0, np.inf
    for job, rows in sorted(runs, key=lambda run: -run[1]["finish_s"].to_numpy().max()):
        iteration = Iteration("", job, rows) if isinstance(job, TrainingStep) else None
        chain = _holding_up(iteration) if iteration else rows.select(_SPAN)
        start_s, finish_s = chain["start_s"].to_numpy().min(), chain["finish_s"].to_numpy().max()
        if start_s < min(until_s, finish_s):
            chains.append(chain.with_columns(pl.col("start_s", "finish_s").clip(upper_bound=until_s)))
            if iteration:
                bubbles_s += _bubble_s(iteration, chain) * min(1, (until_s - start_s) / (finish_s - start_s))
            until_s = start_s
    return chains, bubbles_s


def _holding_up(iteration: Iteration) -> pl.DataFrame:
    """The steps on the longest chain of waits, and the compute that runs beside its traffic between data ranks."""
    step, times = iteration.step, iteration.part_times()
    finish_s = times["finish_s"].to_numpy()
    last_awaited = {later: earlier for earlier, later in step.edges[np.argsort(finish_s[step.edges[:, 0]])].tolist()}
    chain = [int(np.argmax(finish_s))]
    while chain[-1] in last_awaited:
        chain.append(last_awaited[chain[-1]])
    labels = step.labels.unique("part", keep="first", maintain_order=True).select("stage", "phase", "timeline")
    steps = iteration.steps.hstack(labels[iteration.steps["part"]])
    spans = [steps.filter(pl.col("part").is_in(chain))]
    for (stage,), between_data_ranks in spans[0].filter(pl.col("phase").is_in([GATHER, REDUCE])).group_by("stage"):
        beside = steps.filter(stage=stage, timeline=0, kind="compute", name="compute")
        instants = np.unique(pl.concat([between_data_ranks, beside]).select("start_s", "finish_s").to_numpy())
        both = _covered(instants, between_data_ranks) & _covered(instants, beside)
        shared = pl.DataFrame({"start_s": instants[:-1][both], "finish_s": instants[1:][both]})
        spans.append(beside.head(1).drop("start_s", "finish_s").join(shared, how="cross"))
    return pl.concat(each.select(_SPAN) for each in spans)


def _bubble_s(iteration: Iteration, chain: pl.DataFrame) -> float:
    stages = iteration.step.job.pipeline
    if stages == 1:
        return 0.0
    seconds = (pl.col("finish_s") - pl.col("start_s")).filter(name="compute").sum()
    mean_s = iteration.steps.select(seconds).item() / stages / iteration.step.labels["timeline"].n_unique()
    return max(0.0, chain.select(seconds).item() - mean_s)

"""When each stage of a simulated training step did what, and what the step achieved."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.notices import raise_warnings
from workbench.routing.modes import routing_name
from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.simulation.simulate import simulate
from workbench.tables import Column, Schema
from workbench.workload.training.step import TrainingStep
from workbench.workload.types import Repeat, Workload

Wanted = TypeVar("Wanted", bound=Workload)

_JOB = Column("job", pl.String, "the training step's name, numbered if several share it")
TIMELINE = Schema(
    "wb.pipeline_timeline()",
    "one pass, send or collective between data ranks, for each stage that takes part",
    _JOB,
    Column("stage", pl.Int64, "the pipeline stage, from 0"),
    Column("phase", pl.String, "forward, backward, send, gather weights, reduce gradients, optimizer and so on"),
    Column("chunk", pl.Int64, "the chunk of the model, from its input"),
    Column("microbatch", pl.Int64, "the microbatch; the forward one where two passes run together"),
    Column("timeline", pl.Int64, "0, but for replicas that keep other times than the slowest one does"),
    Column("start_s", pl.Float64, "when it started"),
    Column("finish_s", pl.Float64, "when it ended"),
    Column("part", pl.String, "its key in the step's graph"),
)
SUMMARY = Schema(
    "wb.training_summary()",
    "one training job",
    _JOB,
    Column("gpus", pl.Int64, "its GPUs"),
    Column("step_s", pl.Float64, "the time of one step; the mean if it repeats"),
    Column("tokens_per_s", pl.Float64, "the tokens of the whole batch over that time"),
    Column(
        "tflops_per_gpu", pl.Float64, "model operations a second in 10^12, with causal attention and no recomputation"
    ),
    Column("flop_utilization", pl.Float64, "that over the GPU's dense BF16 peak, also for an FP8 job"),
    Column("memory_gb", pl.Float64, "what the fullest GPU needs"),
    Column("fits", pl.Boolean, "whether the GPU has that much"),
    Column("routing", pl.String, "the routing of the run"),
)


class Iteration(NamedTuple):
    """One run of a training step. `steps` has its rows of `result.steps`, with the position of each one's `part`."""

    job: str
    step: TrainingStep
    steps: pl.DataFrame

    def part_times(self) -> pl.DataFrame:
        """A row for each part of the graph, in its order."""
        return self.steps.group_by("part").agg(pl.min("start_s"), pl.max("finish_s")).sort("part")


def training_summary(result: Result | Job) -> pl.DataFrame:
    """The step time, tokens a second, model FLOP utilisation (MFU) and memory of each training job in a result.

    Args:
        result: From `wb.simulate`, of a training step or of any workload that holds some. Or a `wb.Job` to run, whose
            warnings are then raised as `wb.WorkbenchWarning`.

    Returns:
        A row for each job.

    >>> step = wb.training_step(wb.ModelShape(8, 1024, 4096, 2048), gpu="H100", gpu_tflops=494.5)
    >>> round(wb.training_summary(wb.simulate(wb.clos(2), step))["flop_utilization"].item(), 6)
    0.5
    """
    result = as_result(result)
    times_s: dict[str, list[float]] = {}
    steps = {}
    for job, step, rows in _required(result):
        times_s.setdefault(job, []).append(rows.select(pl.max("finish_s") - pl.min("start_s")).item())
        steps[job] = step
    summary = []
    for job, step in steps.items():
        step_s, gpu, memory_gb = np.mean(times_s[job]), step.job.hardware, max(step.memory["total_gb"])
        tflops = step.model_flops / step.gpus / step_s / 1e12
        rates = (step.tokens / step_s, tflops, tflops / gpu.bf16_tflops)
        summary.append(
            (job, step.gpus, step_s, *rates, memory_gb, memory_gb <= gpu.memory_gb, routing_name(result.routing))
        )
    return pl.DataFrame(summary, SUMMARY.dtypes, orient="row")


def pipeline_timeline(result: Result | Job) -> pl.DataFrame:
    """What each pipeline stage did, and when. `wb.plot_pipeline` draws it.

    Args:
        result: A result or a `wb.Job`, as for `wb.training_summary`.

    Returns:
        A row for each stage and part, in order of start. A pass includes its tensor, context and expert traffic.

    >>> step = wb.training_step(wb.ModelShape(8, 1024, 4096, 2048), pipeline=2, microbatches=2)
    >>> timeline = wb.pipeline_timeline(wb.simulate(wb.clos(2), step))
    >>> timeline.filter(pl.col("phase") != "send", stage=1)["phase"].to_list()
    ['forward', 'backward', 'forward', 'backward']
    """
    tables = []
    for iteration in _required(as_result(result)):
        times = iteration.part_times().with_columns(part=pl.Series(iteration.step.keys), job=pl.lit(iteration.job))
        tables.append(iteration.step.labels.join(times, on="part", maintain_order="left"))
    return TIMELINE.arrange(pl.concat(tables).sort("start_s", maintain_order=True))


def as_result(source: Result | Job) -> Result:
    """A result has its warnings at hand. Those of a job that is run here would be lost, so they are raised."""
    if isinstance(source, Result):
        return source
    if not isinstance(source, Job):
        raise WorkbenchError(f"Expected a result or a wb.Job, not {type(source).__name__}. Run wb.simulate first.")
    result = simulate(source)
    raise_warnings(result.notices)
    return result


def iterations(result: Result) -> list[Iteration]:
    """Every run of every training step in a result."""
    jobs = [(name or "training step", step, runs) for name, step, runs in job_runs(result, TrainingStep)]
    names, found = [name for name, *_ in jobs], []
    for number, (name, step, runs) in enumerate(jobs):
        job = f"{name} {names[: number + 1].count(name)}" if names.count(name) > 1 else name
        found += [Iteration(job, step, rows) for rows in runs]
    return found


def job_runs(result: Result, kind: type[Wanted]) -> Iterator[tuple[str | None, Wanted, list[pl.DataFrame]]]:
    """Each whole job of this kind with its name, and for each of its runs the rows as in `Iteration`."""
    as_run = result._expanded.graph.parts.objects[-1]  # With the timelines that replicas were given.
    for name, job, first_step, runs in _whole_jobs(as_run, as_run.name, first_step=0, runs=1):
        if not isinstance(job, kind):
            continue
        ends = first_step + np.cumsum([part.step_count for part in job.parts])
        rows = result.steps.filter(pl.col("step").is_between(first_step, first_step + job.step_count, closed="left"))
        rows = rows.with_columns(
            part=np.searchsorted(ends, rows["step"].to_numpy(), "right"),
            run=pl.col("iteration") * runs // pl.len().over("step"),
        )
        yield name, job, rows.partition_by("run")


def _required(result: Result) -> list[Iteration]:
    if found := iterations(result):
        return found
    raise WorkbenchError(
        "The result holds no training step. Simulate one from wb.training_step or wb.read_training_step."
    )


def _whole_jobs(
    node: Workload, name: str | None, first_step: int, runs: int
) -> Iterator[tuple[str | None, Workload, int, int]]:
    if node._job_gpus:
        yield name, node, first_step, runs
        return
    runs *= node.times if isinstance(node, Repeat) else 1
    for part, part_name in zip(node.parts, node.part_names, strict=True):
        yield from _whole_jobs(part, part_name, first_step, runs)
        first_step += part.step_count

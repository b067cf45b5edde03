"""`wb.steady_state`: what jobs that run for ever cost one another."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.display import summary_html
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.notices import Noted, Notice, assumption, merged
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import SEEDS, Runner, evaluate
from workbench.simulation.job import Job, as_job
from workbench.simulation.repeating import repeated
from workbench.studies.cluster.relocation import endpoints_used
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.wording import counted
from workbench.workload.background import Background
from workbench.workload.compose import parallel
from workbench.workload.graph import graph
from workbench.workload.types import Parallel, Workload

STEADY_JOBS = Schema(
    "steady_state.jobs",
    "a job, in the order given",
    Column("job", pl.String, "its name"),
    Column("ranks", pl.Int64, "the endpoints that it uses, which are its weight in the goodput; at least 1"),
    Column("alone_s", pl.Float64, "one step with nothing else running"),
    Column("together_s", pl.Float64, "its mean step while all jobs repeat"),
    Column("slowdown", pl.Float64, "together_s over alone_s"),
    Column("group", pl.Int64, "jobs with one number share links that can fill, directly or through others"),
)
REPEATING = assumption(
    "steady-state",
    "Each job repeats its step without a pause, from a random offset. Jobs with equal steps keep their offsets, so "
    "what they cost one another depends on that draw.",
)


@dataclass(frozen=True, eq=False, repr=False)
class SteadyState(Noted):
    """What `steady_state` found.

    Attributes:
        goodput: The jobs' speed together over their speed alone, weighted by their ranks.
        goodput_range: The least and the greatest over the hash seeds.
        jobs: Each job's step alone and together.
        notices, assumptions, warnings: What is true of every such answer, and what is doubtful in this input.

    >>> wb.steady_state(wb.clos(4), {"a": wb.all_reduce([0, 1], "1GB"), "b": wb.all_reduce([2, 3], "1GB")}).goodput
    1.0
    """

    goodput: float
    goodput_range: tuple[float, float]
    jobs: pl.DataFrame
    notices: tuple[Notice, ...]

    def _facts(self) -> str:
        least, most = (f"{each:.3f}" for each in self.goodput_range)
        luck = f" ({least} to {most} by hash seed)" if least != most else ""
        return f"{counted(self.jobs.height, 'job')}, goodput {self.goodput:.3f}{luck}"

    def __repr__(self) -> str:
        return f"<SteadyState of {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html("Steady state", self._facts(), self.jobs, self.notices)


def steady_state(
    fabric: Fabric | Job,
    jobs: Mapping[str, Workload] | Workload | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    *,
    background: Background | None = None,
    steps: int | None = None,
    seeds: int = SEEDS,
    executor: Any = None,
    progress: bool = True,
) -> SteadyState:
    """Run jobs that each repeat one step for ever, and measure what they cost one another once settled.

    Jobs that share no link that can fill are solved apart, and once.

    Args:
        fabric: A fabric, or a `wb.Job` whose workload is a `wb.parallel` of the steps.
        jobs: Each job's step by its name, or a `wb.parallel` of them. Training steps that name no ranks get GPUs of
            their own.
        routing, transport, background: As in `wb.Job`.
        seed: Seeds the hash, and the offsets at which the jobs start.
        steps: How many steps of every job are measured, at least. By default 12 to 600, by what they cost.
        seeds: How many seeds the answer is the mean of, if routes are hashed.
        executor: A `concurrent.futures` executor or a Dask client, for those seeds.
        progress: Whether a run that lasts shows a progress bar.

    Returns:
        The `goodput`, and a table of `jobs` with each one's `slowdown`.

    >>> fabric = wb.clos(8, 4, spines=1, oversubscription=4, latency_us=0)
    >>> steps = {name: wb.all_reduce(ranks, "1GB") for name, ranks in {"a": [0, 4], "b": [1, 5], "c": [2, 3]}.items()}
    >>> wb.steady_state(fabric, steps).jobs["slowdown"].round(2).to_list()
    [2.0, 2.0, 1.0]
    """
    if isinstance(jobs, Mapping):
        given = graph(jobs)
        jobs = parallel(*(step.named(name) for name, step in zip(given.keys, given.members, strict=True)))
    job = as_job(fabric, jobs, routing, transport, seed, background)
    members = job.workload.parts if isinstance(job.workload, Parallel) else (job.workload,)
    named = {step.name or f"job {number}": step for number, step in enumerate(members)}
    if not members or len(named) < len(members):
        raise WorkbenchError('Give one or more jobs with different names, as in {"a": step_a, "b": step_b}.')
    job = job.replace(workload=graph(named))
    measure = partial(repeated, passes=None if steps is None else whole_number(steps, "steps"))
    drawn = range(job.seed, job.seed + whole_number(seeds, "seeds"))[: None if job.is_hashed else 1]
    runner = Runner(executor=executor, progress=progress)
    outcomes = evaluate([job.replace(seed=each) for each in drawn], runner, measure=measure, label="Steady state")
    runs = [outcome.checked().measured[0] for outcome in outcomes]
    alone_s, together_s = np.array([run.alone_s for run in runs]), np.array([run.together_s for run in runs])
    ranks = [max(1, len(endpoints_used(job.fabric, step))) for step in members]
    goodputs = np.average(ratio(alone_s, together_s), axis=1, weights=ranks)
    table = {"job": list(named), "ranks": ranks, "alone_s": alone_s.mean(0), "together_s": together_s.mean(0)}
    table |= {"slowdown": ratio(together_s.mean(0), alone_s.mean(0)), "group": runs[0].group}
    return SteadyState(
        float(goodputs.mean()),
        (float(goodputs.min()), float(goodputs.max())),
        STEADY_JOBS.arrange(pl.DataFrame(table)),
        merged([REPEATING], outcomes[0].notices),
    )


def ratio(above_s: np.ndarray, below_s: np.ndarray) -> np.ndarray:
    """1 for a job that takes no time, or was not simulated."""
    return np.divide(above_s, below_s, out=np.ones(above_s.shape), where=below_s > 0)

"""Several workloads that share a fabric, each with its share of the GPU time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.files import PathLike
from workbench.notices import Notice, merged
from workbench.scheduler.history import SchedulerHistory
from workbench.simulation.evaluate import Runner, evaluate
from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.simulation.runs import Outcome
from workbench.tables import Column, Schema
from workbench.workload.compose import check_workload
from workbench.workload.types import Workload

MIX = Schema(
    "design.workloads, choice.workloads",
    "a workload of the mix",
    Column("workload", pl.String, "its name, or else what it does"),
    Column("weight", pl.Float64, "its share of the GPU time"),
    Column("jct_s", pl.Float64, "its job time on the design, averaged over the seeds"),
    Column("given_jct_s", pl.Float64, "the same on the given fabric; for a choice, on the fastest candidate"),
    Column("slowdown", pl.Float64, "the first over the second"),
)

Mix = Workload | Mapping[Workload, float] | Iterable[tuple[Workload, float]]
Work = SchedulerHistory | pl.DataFrame | PathLike | Mix
"""What a cluster runs: a stream or a history, a table of jobs or its file, or a mix."""


def is_mix(work: Any) -> bool:
    """Whether it is one workload or several, and no stream, history, table or file."""
    first = next(iter(work), None) if isinstance(work, Mapping | list | tuple) else work
    return isinstance(first[0] if isinstance(first, list | tuple) and first else first, Workload)


def weighted(mix: Mix) -> list[tuple[Workload, float]]:
    """Workloads with weights that add up to 1."""
    entries = mix.items() if isinstance(mix, Mapping) else mix if isinstance(mix, list | tuple) else [mix]
    pairs: list[Any] = [
        entry if isinstance(entry, list | tuple) and len(entry) == 2 else (entry, 1) for entry in entries
    ]
    if not pairs:
        raise WorkbenchError("The mix is empty. Give a workload, or several as {workload: weight}.")
    for job, _ in pairs:
        check_workload(job)
    total = sum(number(weight, "A workload's weight", positive=True) for _, weight in pairs)
    return [(job, weight / total) for job, weight in pairs]


@dataclass(frozen=True)
class Timed:
    """An outcome for each workload of a mix and each seed."""

    outcomes: list[list[Outcome]]

    @property
    def times_s(self) -> np.ndarray:
        """(workloads,): the mean over the seeds. A workload that could not run raises its error here."""
        return np.array([fmean(run.jct_s for run in runs) for runs in self.outcomes])

    @property
    def measured(self) -> np.ndarray:
        """(workloads, ...): the mean over the seeds."""
        return np.array([np.mean([run.checked().measured[0] for run in runs], axis=0) for runs in self.outcomes])

    @property
    def is_unreachable(self) -> bool:
        return any(run.is_unreachable for runs in self.outcomes for run in runs)

    @property
    def notices(self) -> tuple[Notice, ...]:
        return merged(*(runs[0].notices for runs in self.outcomes))


def timed(
    jobs: list[Job], fabric: Fabric, seeds: Sequence[int], runner: Runner, measure: Callable | None = None
) -> Timed:
    """The jobs on another fabric, each by itself. Only hashed routes run under more than the first seed."""
    moved = [job.replace(fabric=fabric) for job in jobs]
    seeds = seeds if moved[0].is_hashed else seeds[:1]
    runs = evaluate([job.replace(seed=seed) for job in moved for seed in seeds], runner, measure=measure)
    return Timed([runs[first : first + len(seeds)] for first in range(0, len(runs), len(seeds))])


def carried_bytes(result: Result) -> np.ndarray:
    """By each link, in its busier direction."""
    return result.links.select(pl.max_horizontal("forward_bytes", "reverse_bytes")).to_series().to_numpy()


def mix_table(names: Iterable[str], weights: ArrayLike, times_s: ArrayLike, given_s: ArrayLike) -> pl.DataFrame:
    table = pl.DataFrame({"workload": list(names), "weight": weights, "jct_s": times_s, "given_jct_s": given_s})
    return MIX.arrange(table.with_columns(slowdown=(pl.col("jct_s") / pl.col("given_jct_s")).fill_nan(None)))

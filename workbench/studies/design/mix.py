"""Several workloads that share a fabric, each with its share of the GPU time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.notices import Notice, merged
from workbench.simulation.evaluate import Runner, evaluate
from workbench.simulation.job import Job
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
Weighted = list[tuple[Workload, float]]


def weighted(mix: Mix) -> Weighted:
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


def mix_table(mix: Weighted, times_s: np.ndarray, given_s: np.ndarray) -> pl.DataFrame:
    table = pl.DataFrame(
        {
            "workload": [job.name or job.describe() for job, _ in mix],
            "weight": [weight for _, weight in mix],
            "jct_s": times_s,
            "given_jct_s": given_s,
        }
    )
    return MIX.arrange(table.with_columns(slowdown=(pl.col("jct_s") / pl.col("given_jct_s")).fill_nan(None)))

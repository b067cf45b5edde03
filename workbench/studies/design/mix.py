"""Several workloads that share a fabric, each with its share of the runs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.tables import Column, Schema
from workbench.workload.compose import check_workload
from workbench.workload.types import Workload

MIX = Schema(
    "design.workloads, choice.workloads",
    "a workload of the mix",
    Column("workload", pl.String, "its name, or else what it does"),
    Column("weight", pl.Float64, "its share of the runs"),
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

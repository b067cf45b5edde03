"""How much of a job's communication its compute does not hide."""

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.simulation.result import Result
from workbench.tables import Column, Schema

EXPOSED = Schema(
    "wb.exposed_communication()",
    "the steps of one name, such as a dimension of a training step",
    Column("dimension", pl.String, "the steps' name", required=True),
    Column("is_compute", pl.Boolean, "whether they compute rather than communicate", required=True),
    Column("busy_s", pl.Float64, "the time in which any of them runs"),
    Column("exposed_s", pl.Float64, "the part of that in which nothing in an earlier row runs", required=True),
    Column("share", pl.Float64, "the exposed time over the job time"),
)


def exposed_communication(result: Result) -> pl.DataFrame:
    """The job time split among compute and each dimension's communication that no compute hides.

    Steps are grouped by name. An instant counts once: for compute if any runs, or else for the name that comes first
    in the workload. In a training step, gradient reduction is thus exposed only where nothing else holds the GPUs up.
    """
    if not isinstance(result, Result):
        raise WorkbenchError(f"Expected a result, not {type(result).__name__}. Run wb.simulate first.")
    steps = result.steps.with_columns(is_compute=pl.col("kind") == "compute").sort(~pl.col("is_compute"), "step")
    instants = np.unique(steps.select("start_s", "finish_s").to_numpy())
    spans_s, taken, rows = np.diff(instants), np.zeros(len(instants[1:]), bool), []
    for (name, is_compute), part in steps.group_by("name", "is_compute", maintain_order=True):
        opened, closed = (
            np.searchsorted(np.sort(part[end]), instants[:-1], "right") for end in ("start_s", "finish_s")
        )
        busy = opened > closed
        exposed_s, taken = spans_s @ (busy > taken), busy | taken
        share = exposed_s / result.jct_s if result.jct_s else 0.0
        rows.append((name, is_compute, spans_s @ busy, exposed_s, share))
    return pl.DataFrame(rows, EXPOSED.dtypes, orient="row")

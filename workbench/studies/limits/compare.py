"""Named results side by side, step by step."""

from collections.abc import Mapping

import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.simulation.result import Result
from workbench.tables import Column, Schema

WHOLE_JOB = "whole job"

COMPARISON = Schema(
    "wb.compare()",
    "a step of one result; the whole job comes first",
    Column("step", pl.String, "the step's group and its name or kind, numbered if that repeats", required=True),
    Column("result", pl.String, "the name that the result was given", required=True),
    Column("time_s", pl.Float64, "the step's time over all its runs; null if this result has no such step"),
    Column("change_s", pl.Float64, "that time less the baseline's"),
    Column("slowdown", pl.Float64, "that time over the baseline's"),
    Column("runs", pl.Int64, "how often the step ran"),
    Column("algorithm", pl.String, "the collective algorithm that ran"),
    Column("busbw_gbytes_per_s", pl.Float64, "bus bandwidth, as nccl-tests counts it"),
)


def compare(results: Mapping[str, Result], *, baseline: str | None = None) -> pl.DataFrame:
    """The job time and each step's time in several named results, against the first or the named `baseline`.

    Steps are matched by group and name, and unnamed ones by kind and order, so the workloads need not be the same.

    Args:
        results: Results of `wb.simulate`, by name.
        baseline: The name of the one that the others are measured against; the first by default.

    Returns:
        A row per step and result, with `time_s`, `change_s` and `slowdown`. The whole job comes first.

    >>> job = wb.all_to_all(8, "8GB")
    >>> runs = {f"{n}:1": wb.simulate(wb.clos(8, 4, oversubscription=n, latency_us=0), job, "spray") for n in (2, 4)}
    >>> wb.compare(runs).filter(step="whole job")["slowdown"].round(3).to_list()
    [1.0, 2.0]
    """
    if not isinstance(results, Mapping) or not results or not all(isinstance(r, Result) for r in results.values()):
        raise WorkbenchError('Give results of wb.simulate by name, as in wb.compare({"before": a, "after": b}).')
    names = [str(name) for name in results]
    if len(set(names)) < len(names):
        raise WorkbenchError("Two results have names that read the same. Rename one.")
    baseline = names[0] if baseline is None else str(baseline)
    baseline = baseline if baseline in names else choose(baseline, names, "baseline")
    times = pl.concat([_step_times(name, result) for name, result in zip(names, results.values(), strict=True)])
    every = times.select("step").unique(maintain_order=True)
    table = every.join(pl.DataFrame({"result": names}), how="cross", maintain_order="left_right").join(
        times, on=["step", "result"], how="left", maintain_order="left"
    )
    time = pl.col("time_s")
    base = time.filter(pl.col("result") == baseline).first().over("step")
    return COMPARISON.arrange(table.with_columns(change_s=time - base, slowdown=pl.when(base > 0).then(time / base)))


def step_labels(step_totals: pl.DataFrame) -> pl.Series:
    """A unique, readable name for each step."""
    label = pl.concat_str("group", pl.coalesce("name", "kind"), separator=" / ", ignore_nulls=True)
    labels = pl.concat([pl.DataFrame({"label": [WHOLE_JOB]}), step_totals.select(label=label)])
    while labels["label"].is_duplicated().any():
        nth = pl.col("label").cum_count().over("label")
        labels = labels.select(label=pl.when(nth > 1).then(pl.format("{} #{}", "label", nth)).otherwise("label"))
    return labels["label"][1:]


def _step_times(name: str, result: Result) -> pl.DataFrame:
    totals = result.step_totals
    steps = totals.select("runs", "algorithm", "busbw_gbytes_per_s", step=step_labels(totals), time_s="total_s")
    job = pl.DataFrame({"step": [WHOLE_JOB], "time_s": [float(result.jct_s)], "runs": [1]})
    return pl.concat([job, steps], how="diagonal_relaxed").with_columns(result=pl.lit(name))

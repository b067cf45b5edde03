"""Where a run's time goes: step by step, or for a training step or a trace, by what compute does not hide."""

import numpy as np
import polars as pl

from workbench.display import format_cell
from workbench.plots.results import plot_timeline
from workbench.plots.studies import plot_bottlenecks
from workbench.plots.training import plot_exposed_communication, plot_pipeline
from workbench.reports.limits.upgrades import Reruns
from workbench.reports.page.report import Report
from workbench.simulation.evaluate import evaluate
from workbench.simulation.result import Result
from workbench.studies.limits.exposed import exposed_communication
from workbench.studies.limits.training_timeline import training_summary
from workbench.wording import NOTICEABLE, listed, percent, spoken
from workbench.workload.training.step import TrainingStep

# A timeline needs every run of every step.
_MOST_RUNS_DRAWN, _MOST_RUNS_SUMMED = 100_000, 1_000_000
_MOST_NAMES_DRAWN = 12


def own_times(result: Result, reruns: Reruns) -> tuple[np.ndarray, pl.DataFrame | None]:
    """The job time under each hash seed, and their mean split by the name of the steps.

    There is a split only if no one step tells much: they share names, or compute hides some.
    """
    steps = result.step_totals
    hides = (steps["kind"] == "compute").any() and steps["total_s"].sum() > result.jct_s * (1 + NOTICEABLE)
    is_split = (hides or steps["name"].is_duplicated().any()) and steps["runs"].sum() <= _MOST_RUNS_SUMMED
    if not result.job.is_hashed:
        return np.array([result.jct_s]), exposed_communication(result) if is_split else None
    if not is_split:
        return reruns.times_s(), None
    (outcome,) = evaluate([reruns.job], reruns.runner, seeds=reruns.seeds, measure=exposed_communication)
    by_name = pl.concat(outcome.checked().measured).group_by("dimension", "is_compute", maintain_order=True)
    means = by_name.agg(pl.sum("busy_s", "exposed_s") / len(outcome.times_s))
    return np.array(outcome.times_s), means.with_columns(share=pl.col("exposed_s") / (outcome.jct_s or 1))


def find_exposed(report: Report, exposed: pl.DataFrame) -> None:
    traffic = exposed.filter(~pl.col("is_compute")).sort("share", descending=True, maintain_order=True)
    share = float(traffic["share"].sum())
    report.add_headline("Waiting for the network", percent(share), "of the time, with no compute to hide it")
    parts = traffic.filter(pl.col("share") >= NOTICEABLE).select("dimension", "share").rows()
    if parts:
        names = listed(f"{spoken(name)} ({percent(part)})" for name, part in parts)
        report.add_finding(f"The job waits for the network for {percent(share)} of its time, in this traffic: {names}.")


def find_training(report: Report, result: Result, jct_s: float) -> None:
    """Call it after the decision, which a job that cannot run must not stand without."""
    if not isinstance(result.workload, TrainingStep):
        return
    job = training_summary(result).row(0, named=True)
    luck = result.jct_s / jct_s  # Of this result's hash seed, against the mean that the report gives.
    peak = f"{percent(job['flop_utilization'] * luck)} of the GPUs' peak arithmetic (MFU)"
    report.add_headline("Tokens a second", f"{job['tokens_per_s'] * luck:,.0f}", peak)
    if not job["fits"]:
        gpu = result.workload.job.hardware
        report.add_finding(
            f"As written, this job cannot run: it needs {job['memory_gb']:,.0f} GB on one GPU, and the {gpu.name} has "
            f"{gpu.memory_gb:,.0f} GB. It is timed as if it fitted. {report.lead}",
            lead=True,
        )


def add_exposed(report: Report, result: Result, exposed: pl.DataFrame) -> None:
    report.add_section("Where the time goes")
    if exposed.height <= _MOST_NAMES_DRAWN:
        report.add_figure(plot_exposed_communication(exposed, title="Compute, and the traffic that it does not hide"))
    if isinstance(result.workload, TrainingStep):
        report.add_figure(
            plot_pipeline(result, title="What each pipeline stage does"),
            "Gaps are the pipeline's bubble and its waits for the network.",
        )
    else:
        _add_timeline(report, result)
    columns = {"dimension": "steps, costliest first", "busy_s": "run for", "exposed_s": "not hidden"}
    table = exposed.sort("exposed_s", descending=True, maintain_order=True).rename({"share": "time_share"})
    report.add_table(table, "Steps", columns=columns | {"time_share": "share of the job"})


def _add_timeline(report: Report, result: Result) -> None:
    steps = result.step_totals
    if steps.height > 1 and steps["runs"].sum() <= _MOST_RUNS_DRAWN:
        report.add_figure(plot_timeline(result, title="When each step runs"))


def find_longest_step(report: Report, result: Result) -> None:
    steps = result.step_totals
    traffic = steps.filter(pl.col("kind") != "compute", pl.col("total_s") > 0)
    step = traffic.sort("total_s", descending=True, maintain_order=True).row(0, named=True)
    if busbw := step["busbw_gbytes_per_s"]:
        report.add_headline("Bus bandwidth", f"{format_cell(busbw)} GB/s", spoken(step["name"]))
    if steps.height > 1:
        share = percent(step["total_s"] / result.jct_s)
        longest = traffic.filter(pl.col("total_s") >= step["total_s"] * (1 - NOTICEABLE))["name"]
        names = listed(map(spoken, longest.unique(maintain_order=True)))
        subject = f"step, {names}, runs" if len(longest) == 1 else f"steps, {names}, each run"
        report.add_finding(f"The longest network {subject} for {share} of the job's time.")


def add_steps(report: Report, result: Result, limits: pl.DataFrame | None) -> None:
    steps = result.step_totals
    report.add_section("Where the time goes")
    _add_timeline(report, result)
    if steps.height > 1 and limits is not None:
        report.add_figure(plot_bottlenecks(limits), "The coloured part of a bar would go if that tier were unlimited.")
    columns = ("name", "algorithm", "ranks", "bytes", "runs", "mean_s", "total_s", "busbw_gbytes_per_s")
    table = steps.select(*columns, limited_by=pl.lit(None, pl.String) if limits is None else limits["tier"])
    headers = ("step, longest first", "algorithm", "ranks", "size", "runs", "each", "in all", "bus bandwidth")
    report.add_table(
        table.sort("total_s", descending=True, maintain_order=True),
        "Steps",
        columns=dict(zip(columns, headers, strict=True)) | {"limited_by": "tightest tier"},
    )

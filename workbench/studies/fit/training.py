"""`wb.calibrate_training`: a few physical parameters for each cluster, fitted to measured training runs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.display import progress_bar, summary_html
from workbench.errors import WorkbenchError, choose, some
from workbench.formats.training_runs import checked_runs
from workbench.notices import Noted, Notice, assumption, merged, warning
from workbench.simulation.evaluate import Runner, evaluate
from workbench.studies.fit.training_fit import MISFIT, ClusterFit, ClusterRuns
from workbench.studies.fit.training_runs import BLANKS, SOFTWARE, MeasuredRun
from workbench.tables import Column, Schema, TableLike
from workbench.transport import Transport
from workbench.wording import counted
from workbench.workload.training.gpus import Gpu

PARAMETERS = Schema(
    "training_fit.parameters",
    "one cluster; a parameter on which none of its runs depends is null",
    Column("cluster", pl.String, "the runs' own cluster column, or their GPU and its scale-up rate"),
    Column("runs", pl.Int64, "its runs in the fit"),
    Column("software", pl.String, "plain, fused, overlapped or fully overlapped: the kind that explains the runs best"),
    Column("matrix_efficiency", pl.Float64, "the share of the BF16 peak that matrix products reach"),
    Column("fp8_efficiency", pl.Float64, "the same for FP8"),
    Column("memory_efficiency", pl.Float64, "the share of the memory's rate that other kernels reach"),
    Column("launch_us", pl.Float64, "the least time of one layer's forward pass"),
    Column("scale_up_efficiency", pl.Float64, "the share of the scale-up rate that collectives reach"),
    Column("nic_efficiency", pl.Float64, "the same for NICs"),
    Column("startup_us", pl.Float64, "the time added to each collective"),
    Column("unstated_nic_gbps", pl.Float64, "what a NIC reaches in the runs that give no rate for it"),
)
_TEXTS = pl.List(pl.String)
_PREDICTED = pl.Schema({"predicted_s": pl.Float64(), "error": pl.Float64(), "warnings": _TEXTS, "assumptions": _TEXTS})


class TrainingFit(Noted):
    """What `wb.calibrate_training` returns.

    Attributes:
        parameters: A row for each cluster.
        assumptions: Blanks that were filled, and parameters that the runs say nothing about.
        warnings: Runs that were left out or that the fit misses, and clusters that mix sources.

    >>> runs = wb.read_training_runs("data/training/runs.csv")
    >>> fit = wb.calibrate_training(runs[::2])
    >>> fit.predict(runs[1])["error"].abs().max() < 0.05, fit.cross_validate().height
    (True, 5)
    >>> step = wb.training_step(wb.ModelShape(8, 1024, 4096, 2048), data=4, **fit.keywords())
    >>> result = wb.simulate(wb.clos(4), step, transport=fit.transport())
    >>> round(fit.gpu().matrix_efficiency, 1)
    0.6
    """

    def __init__(self, measured: pl.DataFrame, clusters: dict[str, ClusterRuns], notices: Sequence[Notice]) -> None:
        self._measured = measured
        self._clusters = clusters
        self._fits = {name: cluster.fit(np.arange(len(cluster.runs))) for name, cluster in clusters.items()}
        self.parameters = PARAMETERS.from_rows(
            {"cluster": name, "runs": len(clusters[name].runs), "software": fit.software}
            | fit.parameters._asdict()
            | dict.fromkeys(fit.unseen)
            for name, fit in self._fits.items()
        )
        self.notices = merged(notices, *(_doubts(name, clusters[name], fit) for name, fit in self._fits.items()))

    def predict(self, runs: TableLike, *, executor: Any = None, progress: bool = True) -> pl.DataFrame:
        """Simulate each run's whole training step on the flow model, with its cluster's parameters.

        Args:
            runs: As from `wb.read_training_runs`. They need no `step_s` or `tflops_per_gpu`.
            executor: Where the simulations run, as for `wb.sweep`.
            progress: Whether to show a progress bar if it lasts.

        Returns:
            The runs with `predicted_s`, `error` (that over `step_s`, less 1) and each one's `warnings` and
            `assumptions`.
        """
        table = checked_runs(runs)
        rows = _runs_of(table)
        names = [self._cluster_for(run) for run in rows]
        borrowed = [
            [] if name == run.cluster else [warning("borrowed-fit", f"The fit for {name} stands in for {run.cluster}.")]
            for run, name in zip(rows, names, strict=True)
        ]
        runner = Runner(executor=executor, progress=progress)
        return _predicted(table, rows, [self._fits[name] for name in names], borrowed, runner)

    def cross_validate(self, folds: int = 5, *, executor: Any = None, progress: bool = True) -> pl.DataFrame:
        """Predict each measured run from a fit that did not see it.

        Args:
            folds: Each cluster's runs are dealt in turn into this many sets, and each set is left out of one fit.
            executor: Where the simulations run, as for `wb.sweep`.
            progress: Whether to show a progress bar if it lasts.

        Returns:
            The measured runs, with the columns that `predict` adds.
        """
        folds = whole_number(folds, "folds", least=2)
        fits: dict[int, ClusterFit] = {}
        for name, cluster in self._clusters.items():
            if len(cluster.runs) < 2:
                raise WorkbenchError(f"{name} has a single run, so none can be left out. Measure another, or drop it.")
            fold = np.arange(len(cluster.runs)) % folds
            without = {each: cluster.fit(np.flatnonzero(fold != each)) for each in np.unique(fold)}
            fits |= {run.number: without[each] for run, each in zip(cluster.runs, fold, strict=True)}
        rows = sorted((run for cluster in self._clusters.values() for run in cluster.runs), key=lambda run: run.number)
        runner = Runner(executor=executor, progress=progress)
        return _predicted(self._measured, rows, [fits[run.number] for run in rows], [[] for _ in rows], runner)

    def gpu(self, cluster: str | None = None) -> Gpu:
        """A cluster's GPU with its fitted efficiencies.

        Args:
            cluster: A name in `parameters`. It may be left out if there is only one.

        Returns:
            A `wb.Gpu`, for `wb.training_step(gpu=)`.
        """
        name = self._named(cluster)
        return self._fits[name].parameters.applied_to(self._clusters[name].runs[0].gpu)

    def transport(self, cluster: str | None = None) -> Transport:
        """A cluster's fitted link efficiencies and start-up time.

        Args:
            cluster: A name in `parameters`. It may be left out if there is only one.

        Returns:
            A `wb.Transport`, for `wb.simulate(transport=)`.
        """
        return self._fits[self._named(cluster)].parameters.transport()

    def keywords(self, cluster: str | None = None) -> dict:
        """A cluster's fitted GPU and kind of software.

        Args:
            cluster: A name in `parameters`. It may be left out if there is only one.

        Returns:
            Keywords for `wb.training_step(model, **fit.keywords())`.
        """
        return {"gpu": self.gpu(cluster), **SOFTWARE[self._fits[self._named(cluster)].software]}

    def _named(self, cluster: str | None) -> str:
        if cluster is None and len(self._fits) > 1:
            raise WorkbenchError(f"The fit has several clusters. Name one of {some(self._fits, 12)}.")
        return next(iter(self._fits)) if cluster is None else choose(cluster, self._fits, "cluster")

    def _cluster_for(self, run: MeasuredRun) -> str:
        """Its own; or the largest with the same chip; or the only one."""
        if run.cluster in self._fits:
            return run.cluster
        alike = [name for name, cluster in self._clusters.items() if cluster.runs[0].gpu.name == run.gpu.name]
        if not alike and len(self._fits) > 1:
            raise WorkbenchError(
                f"Run {run.name} is on {run.cluster}, which the fit did not see. Give it a cluster column with one of "
                f"{some(self._fits, 12)}."
            )
        return max(alike or self._fits, key=lambda name: len(self._clusters[name].runs))

    def _facts(self) -> str:
        return f"{counted(self._measured.height, 'run')} on {counted(len(self._fits), 'cluster')}"

    def __repr__(self) -> str:
        return f"<TrainingFit: {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html("Training fit", self._facts(), self.parameters, self.notices)


def calibrate_training(runs: TableLike, *, progress: bool = True) -> TrainingFit:
    """Fit each cluster's efficiencies and latencies to its measured step times. No parameter belongs to a model or run.

    A cluster is the runs with the same `gpu` and `scale_up_gbps`. Where their software differs, tell them apart with a
    `cluster` column of your own. Judge a fit by `cross_validate()`, not by the runs that it saw.

    Args:
        runs: As from `wb.read_training_runs`. Those without a `step_s` are left out.
        progress: Whether to show a progress bar if it lasts.

    Returns:
        A `wb.TrainingFit`, with `parameters`, `predict(runs)` and `cross_validate()`.

    >>> runs = wb.read_training_runs("data/training/runs.csv")
    >>> fit = wb.calibrate_training(runs[::2])
    >>> fit.parameters.select("software", pl.col("matrix_efficiency").round(1)).row(0)
    ('overlapped', 0.6)
    """
    table = checked_runs(runs)
    measured = table.filter(pl.col("step_s").is_not_null())
    if measured.is_empty():
        raise WorkbenchError("No run has a step_s to fit. Give the measured time of a step, in seconds.")
    rows = [run for run in _runs_of(table) if run.row["step_s"] is not None]
    clusters: dict[str, ClusterRuns] = {}
    with progress_bar(len(rows), "Preparing", " runs", show=progress) as bar:
        for run in rows:
            clusters.setdefault(run.cluster, ClusterRuns()).add(run)
            bar.update()
    return TrainingFit(measured, clusters, list(_of_table(measured, table.height - measured.height)))


def _of_table(measured: pl.DataFrame, left_out: int) -> Iterator[Notice]:
    yield assumption("no-topology", "The runs give no topology, so each is taken to have a network that never blocks.")
    if left_out:
        text = f"Left out of the fit for want of a step_s: {counted(left_out, 'run')}."
        yield warning("unmeasured-runs", text, "Give their step_s, or give them to predict() instead.")
    for name, assumed in BLANKS.items():
        if blanks := measured[name].null_count():
            yield assumption("blank-cells", f"{name} is blank in {counted(blanks, 'run')}, and taken as {assumed}.")


def _doubts(name: str, cluster: ClusterRuns, fit: ClusterFit) -> Iterator[Notice]:
    if len(sources := {run.row["source_url"] for run in cluster.runs} - {None}) > 1:
        hint = "If those differ in machines or software, tell them apart with a cluster column."
        yield warning("mixed-sources", f"The runs of {name} come from {len(sources)} sources.", hint)
    if misfits := cluster.misfits(fit):
        text = f"The fit misses {counted(len(misfits), 'run')} of {name} by over {MISFIT:.0%}: {some(misfits)}."
        yield warning("misfit", text, "Check their rows, or give them a cluster of their own.")
    if fit.unseen:
        text = f"No run of {name} depends on {', '.join(fit.unseen)}, so usual values are kept."
        yield assumption("unseen-parameters", text)


def _runs_of(table: pl.DataFrame) -> list[MeasuredRun]:
    return [MeasuredRun(row, number) for number, row in enumerate(table.iter_rows(named=True))]


def _predicted(
    table: pl.DataFrame,
    runs: Sequence[MeasuredRun],
    fits: Sequence[ClusterFit],
    notes: Sequence[list[Notice]],
    runner: Runner,
) -> pl.DataFrame:
    jobs = [partial(run.job, fit.software, fit.parameters) for run, fit in zip(runs, fits, strict=True)]
    rows = []
    for run, own, outcome in zip(runs, notes, evaluate(jobs, runner, label="Predicting"), strict=True):
        blanks = [f"{name} is blank, and taken as {value}." for name, value in BLANKS.items() if run.row[name] is None]
        texts = ([*own, *outcome.warnings], [*blanks, *outcome.assumptions])
        rows.append((outcome.jct_s, None, *(list(map(str, each)) for each in texts)))
    added = pl.DataFrame(rows, _PREDICTED, orient="row")
    return table.with_columns(added).with_columns(error=pl.col("predicted_s") / pl.col("step_s") - 1)

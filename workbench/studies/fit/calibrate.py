"""`wb.calibrate`: a transport fitted to measured collectives."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from workbench.display import progress_bar, summary_html
from workbench.errors import ValidationError, WorkbenchError, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.formats.nccl import collective_named
from workbench.notices import Noted, Notice, assumption, merged, warning
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import SEEDS, Runner, evaluate
from workbench.simulation.job import Job
from workbench.simulation.numerics import numerics_of
from workbench.studies.fit.calibrate_fit import FITTED, Predictor, steps_of
from workbench.tables import Column, Schema, TableLike, as_polars, row_faults
from workbench.transport import Transport
from workbench.units import S_PER_US, format_bytes
from workbench.wording import counted
from workbench.workload.collectives import ALGORITHMS
from workbench.workload.compose import sequence
from workbench.workload.types import Collective

LARGE_BYTES = 2**30
DEGRADED_BELOW = 0.6

_GIVEN = (
    Column("run", pl.String, "the sweep that the row belongs to"),
    Column("collective", pl.String, "all_reduce, all_gather, reduce_scatter, all_to_all or broadcast", required=True),
    Column("ranks", pl.Int64, "the number of ranks, on the fabric's first endpoints", required=True),
    Column("size_bytes", pl.Float64, "the whole buffer, as nccl-tests counts it", required=True),
    Column("time_us", pl.Float64, "the measured time", required=True),
    Column("algorithm", pl.String, "the algorithm that was forced; null if NCCL chose"),
)
RUNS = Schema("wb.calibrate(runs)", "one measured collective", *_GIVEN)
PREDICTIONS = Schema(
    "calibration.runs",
    "one measured collective and its predictions",
    *_GIVEN,
    Column("predicted_algorithm", pl.String, "the algorithm that the fitted transport runs"),
    Column("predicted_us", pl.Float64, "the time under the fitted transport"),
    Column("error", pl.Float64, "predicted over measured time, less 1"),
    Column("held_out_us", pl.Float64, "the time under a fit that saw no row with this number of ranks"),
    Column("held_out_error", pl.Float64, "that time over the measured one, less 1"),
    Column("hardware_share", pl.Float64, "what its sweep reaches of what the hardware allows; null if sizes are small"),
    Column("degraded", pl.Boolean, f"whether that share is below {DEGRADED_BELOW}"),
    Column("fitted", pl.Boolean, "whether the row took part in the fit"),
)
ERRORS = Schema(
    "calibration.errors",
    "one scale, then all together",
    Column("ranks", pl.Int64, "the scale; null for all"),
    Column("rows", pl.Int64, "its rows in the fit"),
    Column("fit_error", pl.Float64, "their median absolute error under the fit to all scales"),
    Column("held_out_error", pl.Float64, "the same when their scale is left out of the fit"),
    Column("held_out_large_error", pl.Float64, "that figure for sizes from 1 GiB up"),
)


@dataclass(frozen=True, repr=False)
class Calibration(Transport, Noted):
    """A transport from `wb.calibrate`, with the evidence for it.

    Attributes:
        name, payload_bytes, header_bytes, window_bytes, initial_window_bytes, startup_us, step_us: As in `Transport`.
        scale_up_step_us, nic_efficiency, scale_up_efficiency, congestion_loss, tree_efficiency: The same.
        nvls_efficiency, sharp_efficiency, step_overlap, chunk_us, full_chunk_bytes, queue_pairs, nvls, sharp: The same.
        channels, buffer_bytes, simple_step_us, low_latency_efficiency, post_us: The same.
        runs: Each measurement beside its prediction.
        warnings: Runs that look degraded, and rows that were left out.
        assumptions: Fields that the runs say nothing about, and what the model assumed of the fabric.
        notices: Those two lists together.

    >>> runs = dict(collective="all_reduce", algorithm="ring", ranks=4, size_bytes=[1e9, 2e9], time_us=[4e4, 8e4])
    >>> fit = wb.calibrate(wb.clos(4, 4, 0), runs, transport="ideal")
    >>> fit.runs["time_us"].to_list()
    [40000.0, 80000.0]
    """

    runs: pl.DataFrame = field(default_factory=PREDICTIONS.empty, compare=False)
    notices: tuple[Notice, ...] = field(default=(), compare=False)

    @property
    def errors(self) -> pl.DataFrame:
        """Median errors for each scale, in the fit and left out of it. The last row is for all scales."""
        held_out = pl.col("held_out_error").abs()
        figures = {
            "rows": pl.len(),
            "fit_error": pl.col("error").abs().median(),
            "held_out_error": held_out.median(),
            "held_out_large_error": held_out.filter(pl.col("size_bytes") >= LARGE_BYTES).median(),
        }
        runs = self.runs.filter("fitted")
        parts = runs.group_by("ranks").agg(**figures).sort("ranks"), runs.select(**figures)
        return pl.concat(map(ERRORS.arrange, parts))

    def _facts(self) -> str:
        return ", ".join(f"{name}={getattr(self, name):.3g}" for name in FITTED)

    def __repr__(self) -> str:
        return f"<Calibration: {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html("Calibration", self._facts(), self.errors, self.notices)


def calibrate(
    fabric: Fabric,
    runs: TableLike,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int = 0,
    *,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    progress: bool = True,
) -> Calibration:
    """A transport fitted to measured collectives.

    Each number of ranks is also left out in turn and predicted by a fit to the others; `.errors` has those figures.
    Sweeps far below what the fabric allows are flagged in `.warnings`, and left out unless there are no others.

    Args:
        runs: A table of `collective`, `ranks`, `size_bytes` and `time_us`, as from `wb.read_nccl_tests`. Rows without
            an `algorithm` are predicted with `"auto"`.
        transport: Where the fit starts. It also gives the fields that are not fitted, such as headers and `nvls`.
            By default that of `fabric.network`, or `"roce"` on an ideal fabric.
        routing: By default that of `fabric.network`, but an ideal fabric sprays.
        fabric, seed, device, precision, tolerance, kernel, progress: As in `simulate`. The fit needs exact slopes, so
            a tolerance saves it nothing.

    Returns:
        A transport to pass to `simulate`, with its evidence as `.runs`, `.errors` and `.warnings`.

    >>> runs = dict(collective="all_reduce", algorithm="ring", ranks=4, size_bytes=[1e9, 2e9], time_us=[4e4, 8e4])
    >>> fit = wb.calibrate(wb.clos(4, 4, 0), runs, transport="ideal")
    >>> round(fit.nic_efficiency, 2)
    0.75
    """
    table, notices = _usable(runs, fabric)
    if fabric.network == "ideal":
        routing = "spray" if routing is None else routing
        transport = "roce" if transport is None else transport
    steps = steps_of(table)
    job = Job(fabric, sequence(*steps), routing, transport, seed)
    runner = Runner(numerics_of(tolerance, device, precision, kernel).exact(), progress=False)
    table = _with_hardware_share(table, job, runner)
    notices += _degradations(table)
    fitted = ~table["degraded"].to_numpy() | table["degraded"].all()
    ranks, scales = table["ranks"].to_numpy(), table.filter(fitted)["ranks"].unique().sort().to_list()
    folds = scales if len(scales) > 1 else []

    predictor, measured_us = Predictor(job, steps, runner.numerics), table["time_us"].to_numpy()
    held_out_us = np.full(table.height, np.nan)
    with progress_bar(1 + len(folds), "Calibrating", " fits", show=progress) as bar:
        found = predictor.fit(fitted, measured_us)
        for scale in folds:
            bar.update()
            unaware = replace(job.transport, **predictor.fit(fitted & (ranks != scale), measured_us).values)
            own = [step for step in steps if step.group_size == scale]
            held_out_us[ranks == scale] = _simulated(job, own, unaware, runner)[0]["time_us"]
    if not folds:
        text = "All fitted runs have one number of ranks, so nothing shows how the fit holds at other scales."
        notices.append(warning("one-scale", text, "Measure on one host, and on more hosts."))
    if found.unseen:
        text = f"The runs say nothing about {', '.join(found.unseen)}: the values of {job.transport.name!r} are kept."
        notices.append(assumption("unfitted-fields", text))

    best = replace(job.transport, **found.values, name=f"calibrated {job.transport.name}")
    predicted, of_runs = _simulated(job, steps, best, runner)
    table = table.with_columns(
        predicted_algorithm=predicted["algorithm"],
        predicted_us=predicted["time_us"],
        held_out_us=pl.Series(held_out_us).fill_nan(None),
        fitted=fitted,
    ).with_columns(
        error=pl.col("predicted_us") / pl.col("time_us") - 1,
        held_out_error=pl.col("held_out_us") / pl.col("time_us") - 1,
    )
    return Calibration(**vars(best), runs=PREDICTIONS.arrange(table), notices=merged(notices, of_runs))


def _simulated(
    job: Job, steps: list[Collective], transport: Transport, runner: Runner
) -> tuple[pl.DataFrame, tuple[Notice, ...]]:
    """Each step's `algorithm` and its `time_us`, which under a hash is the mean of several seeds."""
    job = job.replace(workload=sequence(*steps), transport=transport)
    outcome = evaluate([job], runner, seeds=SEEDS, measure=lambda result: result.steps)[0].checked()
    time_s = np.mean([each["duration_s"] for each in outcome.measured], axis=0)
    return outcome.measured[0].select("algorithm", time_us=time_s / S_PER_US), outcome.notices


def _usable(runs: TableLike, fabric: Fabric) -> tuple[pl.DataFrame, list[Notice]]:
    """The rows that the model can run, and a warning for each kind that it cannot."""
    check_fabric(fabric, "the first argument")
    table = RUNS.accept(as_polars(runs, RUNS.name))
    faults = []
    for column in ("size_bytes", "time_us"):
        bad = ~pl.col(column).is_finite() | (pl.col(column) < 0)
        faults += row_faults(table, bad, column, "{} is out of range", "Give a finite number of at least 0.")
    most = len(fabric.endpoints)
    fix = f"Give 1 to {most:,}, the endpoints of {fabric.name}, or build a larger fabric."
    if faults := faults + row_faults(table, ~pl.col("ranks").is_between(1, most), "ranks", "{} is out of range", fix):
        raise ValidationError(RUNS.name, faults)
    names = {word: collective_named(word) for word in table["collective"].unique()}
    table = table.with_columns(pl.col("collective").replace(names), pl.col("algorithm").replace("", None))

    reasons = {
        "of a collective that is not modelled": ~pl.col("collective").is_in(list(ALGORITHMS)),
        "with one rank, no bytes or no time": (pl.col("ranks") == 1) | (pl.col("size_bytes") * pl.col("time_us") == 0),
    }
    if "wrong" in table.columns and table["wrong"].dtype.is_numeric():
        reasons["that failed their data check"] = pl.col("wrong").fill_null(0) > 0
    warnings = []
    for reason, is_unusable in reasons.items():
        if (dropped := table.filter(is_unusable)).height:
            text = f"Left out {counted(dropped.height, 'row')} {reason}: {some(dropped['collective'].unique().sort())}."
            warnings.append(warning("runs-left-out", text))
            table = table.filter(~is_unusable)
    if table.is_empty():
        raise WorkbenchError(" ".join(["There are no runs to calibrate with.", *warnings]))
    if "hosts" in table.columns and table["hosts"].dtype.is_numeric():
        hosts = fabric.nodes.filter(kind="endpoint")["host"]
        for ranks, stated in table.select("ranks", "hosts").drop_nulls().unique(maintain_order=True).rows():
            if stated != (built := hosts.head(ranks).n_unique()):
                text = (
                    f"{counted(ranks, 'rank')} ran on {counted(stated, 'host')}, "
                    f"but the fabric's first {ranks:,} endpoints are on {built:,}."
                )
                warnings.append(warning("other-hosts", text, "Check gpus_per_host."))
    return table, warnings


def _with_hardware_share(table: pl.DataFrame, job: Job, runner: Runner) -> pl.DataFrame:
    """A sweep is judged by its best row among those that are large enough for bandwidth to set their time.

    The yardstick has its NICs at their full rate. Where NCCL chose, it is the ring: it can always fall back on that.
    """
    has_ring = pl.col("collective").is_in([kind for kind, names in ALGORITHMS.items() if "ring" in names])
    yardsticks = table.with_columns(pl.col("algorithm").fill_null(pl.when(has_ring).then(pl.lit("ring"))))
    steps = steps_of(pl.concat([yardsticks, yardsticks.with_columns(size_bytes=0.0)]))
    times_us = _simulated(job, steps, replace(job.transport, nic_efficiency=1.0), runner)[0]["time_us"]
    bound_us, empty_us = times_us.to_numpy().reshape(2, -1)
    share = pl.Series(np.where(empty_us < 0.1 * bound_us, bound_us, np.nan)).fill_nan(None) / table["time_us"]
    table = table.with_columns(hardware_share=share)
    table = table.with_columns(pl.col("hardware_share").max().over("run", "collective", "ranks", "algorithm"))
    return table.with_columns(degraded=(pl.col("hardware_share") < DEGRADED_BELOW).fill_null(False))


def _degradations(table: pl.DataFrame) -> list[Notice]:
    fate = "The fit describes this fault, as no run is sound." if table["degraded"].all() else "It is not fitted."
    sweeps = table.filter("degraded").group_by("run", "collective", "ranks", "algorithm", maintain_order=True)
    return [
        warning(
            "degraded-run",
            f"Degraded: {f'{run}, ' if run else ''}{collective} on {ranks:,} ranks, reaches only {share:.0%} of what "
            f"the hardware allows, up to {format_bytes(size)}. Check its NICs and PCIe, and the fabric's rates. {fate}",
        )
        for run, collective, ranks, _, share, size in sweeps.agg(pl.max("hardware_share", "size_bytes")).rows()
    ]

"""Measured against predicted times."""

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.plots.style import COLORS, GRID, Figure, new_figure, plain
from workbench.studies.fit.calibrate import Calibration
from workbench.units import S_PER_US

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "star")
_BAND_PERCENT = 20


def plot_calibration(calibration: Calibration, *, title: str | None = None) -> Figure:
    """Measured times as points and predictions as lines, with the error of each point beside them.

    Where there are several scales, each is predicted by the fit that left it out. Crosses mark degraded runs.

    Args:
        calibration: What `calibrate` returns.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> fabric = wb.clos(8, gpus_per_host=8, nics_per_host=8, scale_up_gbps=3600, rail_optimized=True)
    >>> calibration = wb.calibrate(fabric, wb.read_nccl_tests("data/nccl/all_reduce.log"))
    >>> wb.plot_calibration(calibration, title="Fit").layout.title.text
    'Fit'
    """
    if not isinstance(calibration, Calibration):
        raise WorkbenchError(f"Expected what wb.calibrate returns, not {type(calibration).__name__}.")
    runs = calibration.runs.with_columns(shown_us=pl.coalesce("held_out_us", "predicted_us")).sort(
        "ranks", "size_bytes"
    )
    runs = runs.with_columns(percent=100 * (pl.col("shown_us") / pl.col("time_us") - 1))
    how = "on scales left out of the fit" if runs["held_out_us"].is_not_null().any() else "on the fitted runs"
    median = np.median(runs.filter("fitted")["percent"].abs())
    figure = new_figure(plain(title or f"Median error {median:.1f}% {how}"), height=460)
    figure.set_subplots(cols=2, horizontal_spacing=0.13)
    is_mixed = runs["collective"].n_unique() > 1
    series = runs.group_by("collective", "algorithm", "ranks", "fitted", maintain_order=True)
    for number, ((collective, algorithm, ranks, fitted), part) in enumerate(series):
        words = [collective if is_mixed else None, algorithm, f"{ranks:,} ranks", None if fitted else "degraded"]
        label, color = plain(", ".join(filter(None, words))), COLORS[number % len(COLORS)]
        symbol = _SYMBOLS[number // len(COLORS) % len(_SYMBOLS)] if fitted else "x"
        shared = {"x": part["size_bytes"], "name": label, "legendgroup": label, "text": part["predicted_algorithm"]}
        points = {"mode": "markers", "marker": {"color": color, "size": 6, "symbol": symbol}, **shared}
        size = "%{x:.3s}B: "
        figure.add_scatter(y=part["time_us"] * S_PER_US, hovertemplate=size + "%{y:.3s}s measured", **points)
        figure.add_scatter(
            y=part["shown_us"] * S_PER_US,
            mode="lines",
            visible=fitted,
            line={"color": color, "width": 1.5},
            showlegend=False,
            hovertemplate=size + "%{y:.3s}s predicted, by %{text}",
            **shared,
        )
        error_hover = size + "%{y:+.1f}%"
        figure.add_scatter(y=part["percent"], showlegend=False, hovertemplate=error_hover, row=1, col=2, **points)
    figure.add_hrect(-_BAND_PERCENT, _BAND_PERCENT, fillcolor=GRID, line_width=0, layer="below", row=1, col=2)
    figure.update_xaxes(type="log", title="buffer size", tickformat="~s", ticksuffix="B", dtick=3)
    time_axis = {"type": "log", "tickformat": "~s", "ticksuffix": "s", "dtick": 1}
    figure.update_yaxes(title="time: measured (points), predicted (lines)", col=1, **time_axis)
    figure.update_yaxes(title=f"error of the prediction (band: {_BAND_PERCENT}%)", ticksuffix="%", col=2)
    return figure

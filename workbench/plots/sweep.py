"""The picture of a sweep."""

import numpy as np
import polars as pl
from plotly.colors import hex_to_rgb

from workbench.checks import number
from workbench.errors import choose
from workbench.plots.style import COLORS, DASHES, Figure, column_title, new_figure, plain, time_unit
from workbench.studies.design.sweep import SEED_SUMMARY, summarize_seeds
from workbench.tables import TableLike
from workbench.wording import counted

LOG_FROM_RATIO = 50
MOST_TICKS = 12


def plot_sweep(
    table: TableLike,
    x: str | None = None,
    *,
    title: str | None = None,
    limit_s: float | None = None,
    choice: tuple[float, float] | None = None,
) -> Figure:
    """Job time against one parameter of a sweep: the mean over the seeds, in a band from the best seed to the worst.

    Args:
        table: What `sweep` returns.
        x: The parameter; by default the first that varies. Each combination of the others is a line of its own.
        title: In place of the figure's own.
        limit_s: The longest acceptable job time, to draw as a dashed line.
        choice: A value of `x` and its job time in seconds, to mark with a star.

    Returns:
        A plotly figure.

    >>> runs = wb.sweep(lambda size: (wb.clos(8, 4), wb.all_to_all(8, size)), {"size": [1e9, 2e9]})
    >>> [trace.name for trace in wb.plot_sweep(runs, limit_s=0.03).data]
    ['job time', 'limit']
    """
    points = summarize_seeds(table)
    parameters = [name for name in points.columns if name not in SEED_SUMMARY.dtypes]
    if not parameters:
        points, parameters = points.with_columns(point=pl.lit("all")), ["point"]
    varied = [name for name in parameters if points[name].n_unique() > 1]
    own = [name for name in varied if name not in ("routing", "transport")]
    x = (own or varied or parameters)[0] if x is None else choose(x, parameters, "parameter")
    others = [name for name in varied if name != x]
    if chosen := [name for name in others if name in own]:  # A routing that only follows from these names no line.
        others = chosen if points.n_unique(chosen) == points.n_unique(others) else others
    numeric = points[x].dtype.is_numeric() and not points[x].has_nulls()
    values = points[x].unique(maintain_order=True)
    points = points.with_columns(_place=pl.col(x) if numeric else pl.Series([values.index_of(v) for v in points[x]]))

    unit, per_s = time_unit(points["max_s"].fill_null(0).to_numpy().max(initial=0))
    figure = new_figure(plain(title) if title else _title(points, x), column_title(x), f"job time ({unit})")
    lines = points.partition_by(others) if others else [points]
    for index, line in enumerate(lines):
        line, color = line.sort("_place"), COLORS[index % len(COLORS)]
        name = ", ".join(_series_label(other, line[other][0]) for other in others) or "job time"
        place, mean, low, high = (line[name].to_numpy() for name in ("_place", "mean_s", "min_s", "max_s"))
        style: dict[str, object] = {"name": name, "legendgroup": name, "marker_color": color}
        if numeric:
            _add_band(figure, place, low * per_s, high * per_s, name, color)
            style |= {"mode": "lines+markers" if line.height <= 40 else "lines"}
            style |= {"line": {"color": color, "dash": DASHES[index // len(COLORS) % len(DASHES)]}}
        else:
            place = place + (index - (len(lines) - 1) / 2) * min(0.12, 0.7 / len(lines))
            whiskers = {"array": (high - mean) * per_s, "arrayminus": (mean - low) * per_s}
            style |= {"mode": "markers", "marker_size": 10, "error_y": whiskers | {"visible": bool((high > low).any())}}
        figure.add_scatter(
            x=place,
            y=mean * per_s,
            customdata=np.column_stack([low, high]) * per_s,
            hovertext=[plain(value) for value in line[x]],
            hovertemplate=f"%{{hovertext}}: %{{y:.4g}} {unit} (%{{customdata[0]:.4g}} to %{{customdata[1]:.4g}})",
            **style,
        )
    if limit_s is not None:
        ends = [points["_place"].min(), points["_place"].max()]
        dashed = {"color": COLORS[5], "dash": "dash", "width": 1.5}
        limit = [number(limit_s, "limit_s") * per_s] * 2
        figure.add_scatter(x=ends, y=limit, mode="lines", line=dashed, name="limit", hoverinfo="y+name")
    if choice is not None:
        value, chosen_s = choice
        star = {"color": COLORS[2], "size": 18, "symbol": "star"}
        at = value if numeric else values.index_of(value)
        figure.add_scatter(
            x=[at], y=[number(chosen_s, "The time in choice") * per_s], mode="markers", marker=star, name="choice"
        )
    if numeric:
        figure.update_xaxes(type=_scale(values), tickvals=values.to_list() if len(values) <= MOST_TICKS else None)
        figure.update_xaxes(tickformat=".3~s" if values.to_numpy().max(initial=0) >= 1000 else ".3~g")
    else:
        figure.update_xaxes(tickvals=list(range(len(values))), ticktext=[plain(value) for value in values])
        figure.update_xaxes(range=[-0.5, len(values) - 0.5], showgrid=False)
    # From zero, a band of a few percent would vanish; without it, rounding noise would look like a trend.
    flat = points.select(pl.max("max_s") < 1.001 * pl.min("min_s")).item()
    y_axis = {"type": _scale(points["mean_s"]), "rangemode": "tozero" if flat else "normal"}
    return figure.update_layout(yaxis=y_axis, showlegend=bool(others) or limit_s is not None or choice is not None)


def _title(points: pl.DataFrame, x: str) -> str:
    notes = []
    if (points["seeds"] > 1).any():
        notes.append(f"mean and range of {points['seeds'].max()!s} seeds")
    if errors := int(points["errors"].sum()):
        notes.append(f"{counted(errors, 'run')} failed")
    return f"Job time by {column_title(x)}" + (f" ({'; '.join(notes)})" if notes else "")


def _add_band(figure: Figure, x: np.ndarray, low: np.ndarray, high: np.ndarray, group: str, color: str) -> None:
    known = np.isfinite(low)
    if (high > low).any():
        figure.add_scatter(
            x=np.append(x[known], x[known][::-1]),
            y=np.append(high[known], low[known][::-1]),
            mode="none",
            fill="toself",
            fillcolor="rgba({},{},{},0.2)".format(*hex_to_rgb(color)),
            legendgroup=group,
            showlegend=False,
            hoverinfo="skip",
        )


def _series_label(name: str, value: object) -> str:
    shown = f"{value:g}" if isinstance(value, float) else plain(value)
    return shown if isinstance(value, str) else f"{column_title(name)} {shown}"


def _scale(values: pl.Series) -> str:
    known = values.drop_nulls().to_numpy()
    return "log" if len(known) and 0 < known.min() * LOG_FROM_RATIO < known.max() else "linear"

"""Figures of two periods, clusters or queue configs side by side."""

import polars as pl

from workbench.plots.rows import shown_of
from workbench.plots.scheduler_parts import (
    LEGEND_ABOVE,
    ROWS_DRAWN,
    accept,
    blank,
    duration_unit,
    lower_bound_marks,
    queue_columns,
    rows_height,
    with_label,
)
from workbench.plots.style import COLORS, GRID, Figure, new_figure, plain
from workbench.scheduler.comparison import CONFIG_COMPARISON, HISTORY_COMPARISON
from workbench.tables import TableLike

_PANELS = {
    "applications": "applications",
    "gpu_hours": "GPU-hours",
    "median_wait_s": "median wait",
    "p95_wait_s": "p95 wait",
}
_CHANGE_COLORS = {"added": "rgba(0,158,115,0.15)", "removed": "rgba(213,94,0,0.15)", "changed": "rgba(0,114,178,0.12)"}
_CHANGES_DRAWN = 60


def plot_history_comparison(
    table: TableLike, labels: tuple[str, str] = ("before", "after"), *, title: str | None = None
) -> Figure:
    """Load and waits of two periods or clusters.

    Args:
        table: From `wb.compare_histories`.
        labels: The names of its two sides.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> table = wb.compare_histories(week.filter(end="2025-03-06"), week.filter(start="2025-03-06"))
    >>> wb.plot_history_comparison(table, ("early", "late")).layout.title.text
    'early against late'
    """
    figures = accept(table, HISTORY_COMPARISON)
    figures = with_label(figures, HISTORY_COMPARISON.unknown_columns(figures))
    load = (pl.col("before") + pl.col("after")).filter(pl.col("figure") == "applications").sum()
    groups = figures.group_by("label").agg(load=load).sort("load", "label", descending=True)
    shown = groups.head(ROWS_DRAWN).select("label").sort("label")
    title = plain(title or " against ".join(map(str, labels))) + shown_of(shown.height, groups.height, "busiest")
    height = 230 + 2 * max(90, 34 * shown.height)
    figure = new_figure(title, height=height)
    if shown.is_empty():
        return blank(figure, "Neither history holds an application.")
    panels = dict(_PANELS)
    if not figures.filter(figure="gpu_hours").select(pl.sum("before") + pl.sum("after")).item():
        panels = {key.replace("gpu", "vcore"): name.replace("GPU", "core") for key, name in panels.items()}
    figure.set_subplots(2, 2, shared_yaxes=True, horizontal_spacing=0.08, vertical_spacing=75 / (height - 130))
    for number, (name, axis) in enumerate(panels.items()):
        panel = {"row": 1 + number // 2, "col": 1 + number % 2}
        rows, scale = shown.join(figures.filter(figure=name), on="label", how="left").sort("label"), 1.0
        if name.endswith("_s"):
            unit, scale = duration_unit(pl.concat([rows["before"], rows["after"]]).max())
            axis += f"<br>({unit})"
        for side, label, color in zip(("before", "after"), labels, COLORS, strict=False):
            style = {"name": plain(label), "legendgroup": side, "showlegend": number == 0, "marker_color": color}
            style |= lower_bound_marks(rows[f"{side}_is_lower_bound"])
            figure.add_bar(x=rows[side] / scale, y=rows["label"], orientation="h", **panel, **style)
        figure.update_xaxes(
            title=axis, rangemode="tozero", nticks=3, tickangle=0, minexponent=2, exponentformat="SI", **panel
        )
    return figure.update_yaxes(autorange="reversed", type="category").update_layout(legend=LEGEND_ABOVE, margin_t=80)


def plot_queue_config_comparison(
    table: TableLike, labels: tuple[str, str] = ("before", "after"), *, title: str | None = None
) -> Figure:
    """The settings that differ between two queue configs, coloured by the kind of change.

    Args:
        table: From `wb.compare_queue_configs`.
        labels: The names of its two sides.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> changes = wb.compare_queue_configs(wb.read_yunikorn("data/scheduler/week"))
    >>> "root.research" in wb.plot_queue_config_comparison(changes).data[0].cells.values[0]
    True
    """
    changes = accept(table, CONFIG_COMPARISON)
    shown = with_label(changes.head(_CHANGES_DRAWN), queue_columns(changes))
    title = plain(title or "Queue config changes") + shown_of(shown.height, changes.height, "first")
    figure = new_figure(title, height=rows_height(shown.height, 30))
    if shown.is_empty():
        return blank(figure, "The two configs have the same settings.")
    cells = [[plain(cell or "") for cell in shown[name]] for name in ("setting", "change", "before", "after")]
    colors = [_CHANGE_COLORS.get(change, GRID) for change in shown["change"]]
    style = {"align": "left", "line_color": GRID, "height": 28}
    return figure.add_table(
        header={"values": ["queue", "setting", "change", *map(plain, labels)], "fill_color": GRID, **style},
        cells={"values": [shown["label"].to_list(), *cells], "fill_color": [colors], **style},
        columnwidth=[3, 3, 1.3, 3, 3],
    )

"""Figures of what applications waited for and used."""

from itertools import cycle

import polars as pl

from workbench.plots.rows import shown_of
from workbench.plots.scheduler_parts import (
    LEGEND_ABOVE,
    ROWS_DRAWN,
    accept,
    accept_pair,
    blank,
    broken_at_gaps,
    category_axis,
    duration_unit,
    group_columns,
    lower_bound_marks,
    rows_height,
    shared_range,
    shared_span,
    with_label,
)
from workbench.plots.style import COLORS, GRID, Figure, new_figure, plain
from workbench.scheduler.applications import GPU_HOURS, TIMELINE
from workbench.scheduler.pending import PENDING_REASONS
from workbench.scheduler.schemas import GAPS, TABLES
from workbench.scheduler.waits import WAIT_TIMES
from workbench.tables import TableLike

_PHASE_COLORS = {"waiting": COLORS[1], "running": COLORS[0], "unknown": COLORS[6]}
_APPLICATIONS_DRAWN = 2000
_APPLICATIONS_NAMED = 40


def plot_wait_times(table: TableLike, *, beside: TableLike = None, title: str | None = None) -> Figure:
    """Median and 95th-percentile wait and run times.

    Args:
        table: From `wb.wait_times`.
        beside: Another such table, whose figure will stand beside this one. Given each other's table, the two get the
            same rows, units, ranges and colours.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.plot_wait_times(wb.wait_times(week)).layout.title.text
    'Wait and run time'
    """
    waits = accept_pair(table, beside, WAIT_TIMES)
    waits = with_label(waits, group_columns(waits, WAIT_TIMES))
    groups = waits.sort("p95_wait_s", "label", descending=[True, False], nulls_last=True)["label"]
    groups = groups.unique(maintain_order=True)
    labels = groups.head(ROWS_DRAWN).to_list()
    waits = waits.filter(pl.col("label").is_in(labels))
    shown = waits.filter("own").sort("p95_wait_s", descending=True, nulls_last=True)
    title = plain(title or "Wait and run time") + shown_of(len(labels), len(groups), "longest waits:")
    figure = new_figure(title, height=rows_height(len(labels), 36))
    if not shown["p95_wait_s"].count():
        return blank(figure, "No application with a known start was submitted in this period.")
    figure.set_subplots(cols=2, shared_yaxes=True, horizontal_spacing=0.05)
    for column, kind in enumerate(("wait", "run"), 1):
        longest_s = waits[f"p95_{kind}_s"].max()
        unit, scale = duration_unit(longest_s)
        for statistic, name, color in (("median", "median", COLORS[0]), ("p95", "95th percentile", COLORS[4])):
            figure.add_bar(
                x=shown[f"{statistic}_{kind}_s"] / scale,
                y=shown["label"],
                customdata=shown["applications"],
                hovertemplate=f"%{{y}}: %{{x:.3g}} {unit}<br>%{{customdata}} applications",
                **(lower_bound_marks(shown[f"{statistic}_is_lower_bound"]) if kind == "wait" else {}),
                orientation="h",
                name=name,
                legendgroup=name,
                showlegend=column == 1,
                marker_color=color,
                row=1,
                col=column,
            )
        figure.update_xaxes(title=f"{kind} ({unit})", range=shared_range(waits, longest_s, scale), col=column)
    figure.update_xaxes(rangemode="tozero", nticks=4, tickangle=0).update_yaxes(category_axis(labels))
    return figure.update_layout(legend=LEGEND_ABOVE, margin_t=80)


def plot_gpu_hours(table: TableLike, *, beside: TableLike = None, title: str | None = None) -> Figure:
    """GPU-hours: a bar for each group, or stacked over time. Core-hours if no GPU was held.

    Args:
        table: From `wb.gpu_hours`.
        beside: Another such table, whose figure will stand beside this one. Given each other's table, the two get the
            same rows, units, ranges and colours.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.plot_gpu_hours(wb.gpu_hours(week)).layout.xaxis.title.text
    'GPU-hours'
    """
    both = accept_pair(table, beside, GPU_HOURS)
    both = with_label(both, group_columns(both, GPU_HOURS))
    hours = both.filter("own")
    column, unit = ("gpu_hours", "GPU-hours") if both["gpu_hours"].sum() else ("vcore_hours", "Core-hours")
    totals = both.group_by("label").agg(pl.sum(column)).sort(column, "label", descending=True)
    if not hours[column].sum():
        return blank(new_figure(plain(title or "GPU-hours")), "Nothing is known to have run in this period.")
    if hours["time"].n_unique() == 1:
        labels = totals["label"].head(ROWS_DRAWN).to_list()
        shown = hours.filter(pl.col("label").is_in(labels)).group_by("label").agg(pl.sum(column))
        shown = shown.sort(column, "label", descending=True)
        figure = new_figure(
            plain(title or unit) + shown_of(len(labels), totals.height, "largest"),
            unit,
            height=rows_height(len(labels)),
        )
        figure.add_bar(x=shown[column], y=shown["label"], orientation="h", texttemplate="%{x:,.4~r}", name=unit)
        figure.update_traces(textangle=0, cliponaxis=False).update_xaxes(range=shared_range(both, both[column].max()))
        return figure.update_yaxes(category_axis(labels))
    named = totals["label"].to_list()[: len(COLORS) - 1]
    hours = hours.with_columns(
        label=pl.when(pl.col("label").is_in(named)).then("label").otherwise(pl.lit("all others"))
    )
    figure = new_figure(plain(title or f"{unit} over time"), "start of interval (UTC)", unit)
    for label in dict.fromkeys([*named, *hours["label"].unique()]):
        series = hours.filter(label=label).group_by("time").agg(pl.sum(column)).sort("time")
        figure.add_bar(x=series["time"], y=series[column], name=label)
    tallest = both.group_by("own", "time").agg(pl.sum(column))[column].max()
    return figure.update_layout(barmode="stack", showlegend=True, yaxis_range=shared_range(both, tallest))


def plot_application_timeline(table: TableLike, *, beside: TableLike = None, title: str | None = None) -> Figure:
    """A line for each application: waiting, then running.

    Args:
        table: From `wb.application_timeline`.
        beside: Another such table, whose figure will stand beside this one. Given each other's table, the two get the
            same rows, units, ranges and colours.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.plot_application_timeline(wb.application_timeline(week)).layout.title.text
    'Applications'
    """
    both = accept_pair(table, beside, TIMELINE)
    phases = with_label(both.filter("own"), ["application", "queue", "user", "state"])
    phases = phases.with_columns(row=pl.struct("submit_time", "application").rank("dense").cast(pl.Int64))
    total = phases["row"].n_unique()
    phases = phases.filter(pl.col("row") > total - _APPLICATIONS_DRAWN)
    rows = phases["row"].n_unique()
    counts = both.group_by("own").agg(rows=pl.struct("submit_time", "application").n_unique())["rows"]
    most_rows = min(max(counts, default=0), _APPLICATIONS_DRAWN)
    height = min(rows_height(most_rows, 18), 720)
    figure = new_figure(plain(title or "Applications") + shown_of(rows, total, "latest"), "time (UTC)", height=height)
    if not rows:
        return blank(figure, "No application was waiting or running in this period.")
    for phase, color in _PHASE_COLORS.items():
        if (spans := phases.filter(phase=phase)).height:
            figure.add_bar(
                base=spans["start_time"].dt.epoch("ms"),
                x=(spans["end_time"] - spans["start_time"]).dt.total_milliseconds(),
                y=spans["row"],
                hovertext=spans["label"],
                hovertemplate="%{hovertext}",
                orientation="h",
                name=phase,
                marker={"color": color, "line": {"color": color, "width": 0.5}},
            )
    if most_rows <= _APPLICATIONS_NAMED:
        names = phases.unique("row", maintain_order=True)
        figure.update_yaxes(tickvals=names["row"], ticktext=[plain(name) for name in names["application"]])
    else:
        figure.update_yaxes(title="applications, in order of submission")
    figure.update_yaxes(range=[total - rows + most_rows + 0.5, total - rows + 0.5], showgrid=False)
    figure.update_xaxes(range=shared_span(both, "start_time", "end_time"))
    return figure.update_layout(barmode="overlay", xaxis_type="date", legend=LEGEND_ABOVE, margin_t=80, showlegend=True)


def plot_pending_reasons(table: TableLike, *, beside: TableLike = None, title: str | None = None) -> Figure:
    """How many applications each obstacle held up, by queue.

    Args:
        table: From `wb.pending_reasons`.
        beside: Another such table, whose figure will stand beside this one. Given each other's table, the two get the
            same rows, units, ranges and colours.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.plot_pending_reasons(wb.pending_reasons(week)).layout.xaxis.title.text
    'applications'
    """
    both = with_label(accept_pair(table, beside, PENDING_REASONS), ["queue"])
    order = both.group_by("reason").len().sort("len", "reason", descending=True)["reason"]
    figure = new_figure(
        plain(title or "Why applications were pending"), "applications", height=rows_height(len(order), 36)
    )
    if not both["own"].any():
        return blank(figure, "No application was seen pending.")
    counts = both.filter("own").group_by("label", "reason").len().sort("label", "reason")
    colors = dict(zip(both["label"].unique().sort(), cycle(COLORS), strict=False))
    for (label,), queue in counts.group_by("label", maintain_order=True):
        reasons = list(map(plain, queue["reason"]))
        figure.add_bar(x=queue["len"], y=reasons, orientation="h", name=label, marker_color=colors[label])
    figure.update_xaxes(range=shared_range(both, both.group_by("own", "reason").len()["len"].max()))
    figure.update_yaxes(category_axis(list(map(plain, order))))
    return figure.update_layout(barmode="stack", showlegend=True)


def plot_running_counts(table: TableLike, gaps: TableLike = None, *, title: str | None = None) -> Figure:
    """Running applications and containers over time, as the scheduler counted them.

    Args:
        table: A history's `history` table.
        gaps: Its `gaps` table, to mark restarts and the times that were not recorded.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> [line.name for line in wb.plot_running_counts(week.history, week.gaps).data]
    ['applications', 'containers']
    """
    counts = broken_at_gaps(accept(table, TABLES["history"]))
    figure = new_figure(plain(title or "Running applications and containers"), "time (UTC)", "running", height=340)
    if counts.is_empty():
        return blank(figure, "This history holds none of the scheduler's counts.")
    for name in ("applications", "containers"):
        figure.add_scatter(x=counts["time"], y=counts[name], name=name, line={"shape": "hv", "width": 1.5})
    marks = GAPS.empty() if gaps is None else accept(gaps, GAPS)
    for kind, start, end in marks.select("kind", "start_time", "end_time").head(ROWS_DRAWN).rows():
        place = {"x0": start or end, "x1": end, "y0": 0, "y1": 1, "yref": "paper"}
        named = {"name": plain(kind) if kind == "restart" else f"gap in {plain(kind)}", "legendgroup": plain(kind)}
        named["showlegend"] = all(shape.name != named["name"] for shape in figure.layout.shapes)  # type: ignore[assignment]
        if kind == "restart":
            figure.add_shape(type="line", line={"color": COLORS[5], "dash": "dot"}, **place | {"x0": end}, **named)
        else:
            figure.add_shape(type="rect", fillcolor=GRID, line_width=0, layer="below", **place, **named)
    return figure.update_layout(yaxis_rangemode="tozero")

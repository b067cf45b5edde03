"""Figures of what applications waited for and used."""

from itertools import cycle

import polars as pl

from workbench.plots.scheduler_parts import (
    LEGEND_ABOVE,
    ROWS_DRAWN,
    accept,
    blank,
    broken_at_gaps,
    duration_unit,
    rows_height,
    shown_of,
    with_label,
)
from workbench.plots.style import COLORS, GRID, Figure, new_figure, plain
from workbench.scheduler.applications import GPU_HOURS, TIMELINE, WAIT_TIMES
from workbench.scheduler.pending import PENDING_REASONS
from workbench.scheduler.schemas import GAPS, TABLES
from workbench.tables import TableLike

_PHASE_COLORS = {"waiting": COLORS[1], "running": COLORS[0], "unknown": COLORS[6]}
_APPLICATIONS_DRAWN = 2000
_APPLICATIONS_NAMED = 40


def plot_wait_times(table: TableLike) -> Figure:
    """Median and 95th-percentile wait and run times, from `wait_times`."""
    waits = accept(table, WAIT_TIMES)
    waits = with_label(waits, WAIT_TIMES.unknown_columns(waits)).sort("p95_wait_s", descending=True, nulls_last=True)
    shown = waits.head(ROWS_DRAWN)
    title = "Wait and run time" + shown_of(shown.height, waits.height, "longest waits:")
    figure = new_figure(title, height=rows_height(shown.height, 36))
    if not shown["started"].sum():
        return blank(figure, "No application with a known start was submitted in this period.")
    figure.set_subplots(cols=2, shared_yaxes=True, horizontal_spacing=0.05)
    for column, kind in enumerate(("wait", "run"), 1):
        unit, scale = duration_unit(shown[f"p95_{kind}_s"].max())
        for statistic, name, color in (("median", "median", COLORS[0]), ("p95", "95th percentile", COLORS[4])):
            figure.add_bar(
                x=shown[f"{statistic}_{kind}_s"] / scale,
                y=shown["label"],
                customdata=shown["applications"],
                hovertemplate=f"%{{y}}: %{{x:.3g}} {unit}<br>%{{customdata}} applications",
                orientation="h",
                name=name,
                legendgroup=name,
                showlegend=column == 1,
                marker_color=color,
                row=1,
                col=column,
            )
        figure.update_xaxes(title=f"{kind} ({unit})", rangemode="tozero", col=column)
    return figure.update_yaxes(autorange="reversed", type="category").update_layout(legend=LEGEND_ABOVE)


def plot_gpu_hours(table: TableLike) -> Figure:
    """GPU-hours from `gpu_hours`: a bar for each group, or stacked over time. Core-hours if no GPU was held."""
    hours = accept(table, GPU_HOURS)
    hours = with_label(hours, GPU_HOURS.unknown_columns(hours))
    column, unit = ("gpu_hours", "GPU-hours") if hours["gpu_hours"].sum() else ("vcore_hours", "Core-hours")
    totals = hours.group_by("label").agg(pl.sum(column)).sort(column, "label", descending=True)
    if not totals[column].sum():
        return blank(new_figure("GPU-hours"), "Nothing is known to have run in this period.")
    if hours["time"].n_unique() == 1:
        shown = totals.head(ROWS_DRAWN)
        title = unit + shown_of(shown.height, totals.height, "largest")
        figure = new_figure(title, unit, height=rows_height(shown.height))
        figure.add_bar(x=shown[column], y=shown["label"], orientation="h", texttemplate="%{x:,.4~r}", name=unit)
        return figure.update_yaxes(autorange="reversed", type="category")
    named = totals["label"].to_list()[: len(COLORS) - 1]
    hours = hours.with_columns(
        label=pl.when(pl.col("label").is_in(named)).then("label").otherwise(pl.lit("all others"))
    )
    figure = new_figure(f"{unit} over time", "start of interval (UTC)", unit)
    for label in dict.fromkeys([*named, *hours["label"].unique()]):
        series = hours.filter(label=label).group_by("time").agg(pl.sum(column)).sort("time")
        figure.add_bar(x=series["time"], y=series[column], name=label)
    return figure.update_layout(barmode="stack", showlegend=True)


def plot_application_timeline(table: TableLike) -> Figure:
    """A line for each application, from `application_timeline`: waiting, then running."""
    phases = with_label(accept(table, TIMELINE), ["application", "queue", "user", "state"])
    phases = phases.with_columns(row=pl.struct("submit_time", "application").rank("dense").cast(pl.Int64))
    total = phases["row"].n_unique()
    phases = phases.filter(pl.col("row") > total - _APPLICATIONS_DRAWN)
    rows = phases["row"].n_unique()
    height = min(rows_height(rows, 18), 720)
    figure = new_figure("Applications" + shown_of(rows, total, "latest"), "time (UTC)", height=height)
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
    if rows <= _APPLICATIONS_NAMED:
        names = phases.unique("row")
        figure.update_yaxes(tickvals=names["row"], ticktext=[plain(name) for name in names["application"]])
    else:
        figure.update_yaxes(title="applications, in order of submission")
    figure.update_yaxes(autorange="reversed", showgrid=False)
    return figure.update_layout(barmode="overlay", xaxis_type="date", legend=LEGEND_ABOVE, showlegend=True)


def plot_pending_reasons(table: TableLike) -> Figure:
    """How many applications each obstacle held up, by queue, from `pending_reasons`."""
    reasons = with_label(accept(table, PENDING_REASONS), ["queue"])
    order = reasons.group_by("reason").len().sort("len", "reason", descending=True)["reason"]
    figure = new_figure("Why applications were pending", "applications", height=rows_height(len(order), 36))
    if reasons.is_empty():
        return blank(figure, "No application was seen pending.")
    counts = reasons.group_by("label", "reason").len().sort("label")
    for ((label,), queue), color in zip(counts.group_by("label", maintain_order=True), cycle(COLORS), strict=False):
        figure.add_bar(
            x=queue["len"], y=list(map(plain, queue["reason"])), orientation="h", name=label, marker_color=color
        )
    figure.update_yaxes(autorange="reversed", categoryorder="array", categoryarray=list(map(plain, order)))
    return figure.update_layout(barmode="stack", showlegend=True)


def plot_running_counts(table: TableLike, gaps: TableLike = None) -> Figure:
    """Running applications and containers from `history.history`, with `history.gaps` marked."""
    counts = broken_at_gaps(accept(table, TABLES["history"]))
    figure = new_figure("Running applications and containers", "time (UTC)", "running", height=340)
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

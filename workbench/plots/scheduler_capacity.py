"""Figures of how full queues and nodes were."""

import numpy as np
import polars as pl

from workbench.fabric.grouping import natural_order
from workbench.plots.rows import shown_of
from workbench.plots.scheduler_parts import (
    LEGEND_ABOVE,
    ROWS_DRAWN,
    accept_pair,
    blank,
    broken_at_gaps,
    queue_columns,
    resource_unit,
    rows_height,
    shared_range,
    shared_span,
    with_label,
)
from workbench.plots.style import COLORS, SEQUENTIAL, Figure, new_figure, plain
from workbench.scheduler.capacity import NODE_USE, QUEUE_TREE, QUEUE_USE, STRANDED_GPUS
from workbench.tables import TableLike

_QUEUE_COLORS = {"used": COLORS[0], "pending": COLORS[1], "guaranteed": COLORS[2], "maximum": COLORS[5]}
_CAUSE_COLORS = {"vcores": COLORS[0], "memory": COLORS[1], "unschedulable": COLORS[6]}
_QUEUE_PANELS = 8
_TREE_ROWS = 100
_HEAT_COLUMNS = 400


def plot_queue_use(table: TableLike, *, beside: TableLike = None, title: str | None = None) -> Figure:
    """Use, demand, guarantee and maximum over time, with a panel for each of the busiest leaves.

    Args:
        table: From `wb.queue_use`.
        beside: Another such table, whose figure will stand beside this one. Given each other's table, the two get the
            same rows, units, ranges and colours.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.plot_queue_use(wb.queue_use(week)).layout.yaxis.title.text
    'GPUs'
    """
    use = accept_pair(table, beside, QUEUE_USE)
    use = with_label(use.filter("is_leaf") if use["is_leaf"].any() else use, queue_columns(use))
    busiest = use.group_by("label").agg(pl.mean("used")).sort("used", "label", descending=True)["label"]
    labels, (unit, scale) = sorted(busiest.head(_QUEUE_PANELS)), resource_unit(use)
    title = plain(title or "Queue use") + shown_of(len(labels), len(busiest), "busiest")
    figure = new_figure(title, height=rows_height(len(labels), 130))
    if not use["own"].any():
        return blank(figure, "No queue was polled in this period.")
    figure.set_subplots(len(labels), shared_xaxes=True, subplot_titles=labels, vertical_spacing=0.3 / len(labels))
    for row, label in enumerate(labels, 1):
        series = broken_at_gaps(use.filter("own", label=label))
        highest = use.filter(label=label).select(pl.max_horizontal(*_QUEUE_COLORS).max()).item()
        figure.update_yaxes(range=shared_range(use, highest, scale), row=row)
        for name, color in _QUEUE_COLORS.items():
            figure.add_scatter(
                x=series["time"] if series["time"].count() else ["no time given"],
                y=series[name] / scale,
                name=name,
                legendgroup=name,
                showlegend=row == 1,
                mode="lines" if series.height > 1 else "markers",
                line={
                    "color": color,
                    "shape": "hv",
                    "width": 1.4,
                    "dash": None if name in ("used", "pending") else "dash",
                },
                row=row,
                col=1,
            )
    figure.update_annotations(font_size=13).update_yaxes(title=unit, rangemode="tozero")
    figure.update_xaxes(range=shared_span(use)).update_xaxes(title="time (UTC)", row=len(labels))
    return figure.update_layout(margin_t=70)


def plot_queue_tree(table: TableLike, *, beside: TableLike = None, title: str | None = None) -> Figure:
    """The hierarchy of queues, with each one's use against its guarantee and maximum.

    Args:
        table: From `wb.queue_tree`.
        beside: Another such table, whose figure will stand beside this one. Given each other's table, the two get the
            same rows, units, ranges and colours.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.plot_queue_tree(wb.queue_tree(week)).layout.xaxis.title.text
    'GPUs'
    """
    both = accept_pair(table, beside, QUEUE_TREE)
    whole = both.filter("own")
    tree, (unit, scale) = with_label(whole.head(_TREE_ROWS), queue_columns(whole)), resource_unit(whole)
    title = plain(title or "Queues") + shown_of(tree.height, whole.height, "first")
    figure = new_figure(title, unit, height=rows_height(tree.height))
    if tree.is_empty():
        return blank(figure, "This history holds no queues.")
    rows = {"y": list(range(tree.height)), "hovertext": tree["label"], "hovertemplate": "%{hovertext}: %{x:,.4~r}"}
    for name in ("used", "pending"):
        figure.add_bar(x=tree[name] / scale, orientation="h", name=name, marker_color=_QUEUE_COLORS[name], **rows)
    for name, symbol in (("guaranteed", "diamond"), ("maximum", "line-ns-open")):
        marker = {"color": _QUEUE_COLORS[name], "symbol": symbol, "size": 10 + 8 * (name == "maximum")}
        figure.add_scatter(
            x=tree[name] / scale,
            mode="markers",
            name=name,
            marker=marker,
            marker_line_width=2 * (name == "maximum"),
            **rows,
        )
    # Tick labels are right-aligned, so a fixed-width font and padding keep the indentation.
    names = [
        "  " * (depth - 1) + "└ " + queue.rpartition(".")[2] if depth else f"{queue} ({partition or 'partition'})"
        for depth, queue, partition in tree.select("depth", "queue", "partition").rows()
    ]
    padded = [plain(name.ljust(max(map(len, names)))).replace(" ", "\u00a0") for name in names]
    figure.update_yaxes(tickvals=rows["y"], ticktext=padded, tickfont_family="monospace", autorange="reversed")
    widest = both.select(pl.max_horizontal(pl.col("used") + pl.col("pending"), "guaranteed", "maximum").max()).item()
    figure.update_xaxes(rangemode="tozero", range=shared_range(both, widest, scale))
    return figure.update_layout(barmode="stack", legend=LEGEND_ABOVE, margin_t=80, yaxis_showgrid=False)


def plot_node_use(table: TableLike, *, beside: TableLike = None, title: str | None = None) -> Figure:
    """A heat map of nodes over time. Stretches without polls are left blank.

    Args:
        table: From `wb.node_use`.
        beside: Another such table, whose figure will stand beside this one. Given each other's table, the two get the
            same rows, units, ranges and colours.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.plot_node_use(wb.node_use(week)).layout.title.text
    'Node use: GPUs'
    """
    both = accept_pair(table, beside, NODE_USE).drop_nulls("utilization")
    use = both.filter("own")
    nodes = both.select("node").unique().sort(natural_order("node"), "node").with_row_index("row")
    title = plain(title) if title else f"Node use: {resource_unit(use)[0].removesuffix(' (GB)')}".removesuffix(": ")
    figure = new_figure(title, height=min(rows_height(nodes.height, 14), 800))
    if use.is_empty():
        return blank(figure, "No node with this resource was polled in this period.")
    time_ms = use["time"].dt.epoch("ms").fill_null(strategy="min").fill_null(0).to_numpy()
    polls_ms = np.unique(time_ms)
    step_ms = max(np.ptp(polls_ms) / _HEAT_COLUMNS, np.median(np.diff(polls_ms))) if len(polls_ms) > 1 else 1
    cells = use.with_columns(column=np.rint((time_ms - polls_ms[0]) / step_ms).astype(int)).join(nodes, on="node")
    row, column, share = cells.group_by("row", "column").agg(pl.mean("utilization")).get_columns()
    percent = np.full((nodes.height, column.to_numpy().max() + 1), np.nan, np.float32)
    percent[row.to_numpy(), column.to_numpy()] = share.to_numpy() * 100
    figure.add_heatmap(
        z=percent,
        x=polls_ms[0] + step_ms * np.arange(percent.shape[1]),
        y=[plain(node) for node in nodes["node"]],
        zmin=0,
        zmax=100,
        colorscale=SEQUENTIAL,
        colorbar={"title": "used", "ticksuffix": "%", "thickness": 12},
        hovertemplate="%{y}: %{z:.0f}%<extra></extra>",
        hoverongaps=False,
    )
    figure.update_xaxes(
        type="date", title="time (UTC)", showgrid=False, visible=len(polls_ms) > 1, range=shared_span(both)
    )
    return figure.update_yaxes(type="category", autorange="reversed", showgrid=False)


def plot_stranded_gpus(table: TableLike, *, beside: TableLike = None, title: str | None = None) -> Figure:
    """Stranded GPUs by cause: over time, or by node if there is one poll.

    Args:
        table: From `wb.stranded_gpus`.
        beside: Another such table, whose figure will stand beside this one. Given each other's table, the two get the
            same rows, units, ranges and colours.
        title: In place of the figure's own.

    Returns:
        The figure.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.plot_stranded_gpus(wb.stranded_gpus(week)).layout.title.text
    'Stranded GPUs'
    """
    both = accept_pair(table, beside, STRANDED_GPUS)
    nodes = both.filter("own")
    figure = new_figure(plain(title or "Stranded GPUs"), y_title="free GPUs that<br>no pod could use", height=340)
    if not nodes["stranded_gpus"].sum():
        return blank(figure, "No GPU was stranded." if nodes.height else "No node with GPUs was polled in this period.")
    for cause, color in _CAUSE_COLORS.items():
        if nodes["time"].n_unique() == 1:
            worst = nodes.filter(cause=cause).sort("stranded_gpus", "node", descending=True).head(ROWS_DRAWN)
            figure.add_bar(x=list(map(plain, worst["node"])), y=worst["stranded_gpus"], name=cause, marker_color=color)
            figure.update_xaxes(type="category")
        else:
            stranded = pl.col("stranded_gpus").filter(pl.col("cause") == cause).sum()
            series = broken_at_gaps(nodes.drop_nulls("time").group_by("time").agg(stranded))
            line = {"color": color, "shape": "hv", "width": 1.5}
            figure.add_scatter(x=series["time"], y=series["stranded_gpus"], name=cause, line=line, mode="lines")
            figure.update_xaxes(title="time (UTC)", range=shared_span(both))
    marks = ["own", "time", "cause"] if nodes["time"].n_unique() > 1 else ["own", "time", "node"]
    figure.update_yaxes(
        range=shared_range(both, both.group_by(marks).agg(pl.sum("stranded_gpus"))["stranded_gpus"].max())
    )
    return figure.update_layout(legend=LEGEND_ABOVE, margin_t=80, barmode="stack")

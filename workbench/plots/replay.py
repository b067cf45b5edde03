"""The figures of a replay."""

from workbench.plots.rows import shown_of
from workbench.plots.scheduler_parts import LEGEND_ABOVE, ROWS_DRAWN, accept, rows_height, with_label
from workbench.plots.style import COLORS, GRID, REFERENCE_LINE, Figure, new_figure, plain
from workbench.studies.cluster.replay import JOBS, Replay
from workbench.tables import TableLike


def plot_replay(replay: Replay | TableLike, *, title: str | None = None) -> Figure:
    """For one moment, each job's slowdown; for a period, goodput over time.

    Args:
        replay: What `replay` returns; or its `jobs`, for their slowdowns in either case.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> week, fabric = wb.read_yunikorn("data/scheduler/week"), wb.clos(32, 8, gpus_per_host=8, scale_up_gbps=3600)
    >>> replay = wb.replay(week, fabric, lambda _, ranks: wb.all_reduce(ranks, "1GB"), at="2025-03-04 15:00")
    >>> wb.plot_replay(replay, title="Tuesday").layout.title.text
    'Tuesday'
    """
    if isinstance(replay, Replay) and replay.moments["time"].n_unique() > 1:
        return _over_time(replay, title)
    jobs = accept(replay.jobs if isinstance(replay, Replay) else replay, JOBS)
    shown = with_label(jobs.head(ROWS_DRAWN), ["application"])
    title = plain(title or "Slowdown of jobs that ran together") + shown_of(shown.height, jobs.height, "first")
    figure = new_figure(title, "time as a multiple of the baseline", height=rows_height(shown.height, 40))
    baselines = {"slowdown_vs_alone": "against alone", "slowdown_vs_compact": "against alone and compact"}
    for (column, name), color in zip(baselines.items(), COLORS, strict=False):
        figure.add_bar(
            x=shown[column],
            y=shown["label"],
            customdata=shown.select("ranks", "racks", "shared_links").rows(),
            hovertemplate="%{y}: ranks %{customdata[0]}, racks %{customdata[1]}, shared links %{customdata[2]}",
            texttemplate="%{x:.2f}",
            orientation="h",
            name=name,
            marker_color=color,
        )
    figure.add_vline(1, line=REFERENCE_LINE)
    return figure.update_yaxes(autorange="reversed", type="category").update_layout(legend=LEGEND_ABOVE, margin_t=80)


def _over_time(replay: Replay, title: str | None) -> Figure:
    """Moments are sampled far apart, so no line joins them."""
    low, high = replay.goodput_range
    own_title = f"Goodput is {replay.goodput:.1%} ({low:.1%} to {high:.1%})"
    figure = new_figure(plain(title or own_title), "sampled moments (UTC)", "goodput")
    goodput, failures, neighbours = (replay.moments[name] for name in ("goodput", "failures_loss", "neighbours_loss"))
    levels = {"each job alone": goodput + failures + neighbours, "together": goodput + failures}
    if replay.losses["failures"]:
        levels["with failures"] = goodput
    for (name, level), color, symbol in zip(
        levels.items(), COLORS, ("circle-open", "circle", "x-thin-open"), strict=False
    ):
        marker = {"color": color, "symbol": symbol, "size": 7}
        figure.add_scatter(x=replay.moments["time"], y=level, mode="markers", name=name, marker=marker)
    figure.add_hrect(low, high, fillcolor=GRID, line_width=0, layer="below")
    figure.add_hline(replay.goodput, line=REFERENCE_LINE)
    return figure.update_layout(legend=LEGEND_ABOVE, margin_t=80, yaxis_tickformat=".1~%")

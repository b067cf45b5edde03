"""The scheduler browser's questions: each one's analysis, plot and headline."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from workbench.display import format_cell
from workbench.plots import scheduler_applications as application_plots
from workbench.plots import scheduler_capacity as capacity_plots
from workbench.plots.replay import plot_replay
from workbench.plots.scheduler_comparison import plot_history_comparison
from workbench.plots.style import Figure, plain
from workbench.scheduler import applications, capacity
from workbench.scheduler.comparison import compare_histories
from workbench.scheduler.history import SchedulerHistory
from workbench.scheduler.pending import pending_reasons
from workbench.scheduler.waits import wait_times
from workbench.studies.cluster.replay import Replay, replay
from workbench.widgets.answers.headline import Headline


class Question(NamedTuple):
    """An analysis and its plot.

    Attributes:
        facts: The headline, from the rows that are listed.
        keys: The columns that name a mark in the plot; None is the chosen grouping.
        filters: Those that have a meaning for it. Polls of queues and nodes name no user.
        needs: The tables of a history, of which one must have rows if the question is to have an answer.
        has_bars: Whether a chosen mark's bars stand out; if not, it is drawn alone.
    """

    ask: Callable[..., Any]
    plot: Callable[..., Figure]
    facts: Mapping[str, pl.Expr]
    keys: list[str] | None = None
    filters: tuple[str, ...] = ("queue", "user")
    needs: tuple[str, ...] = ("applications",)
    has_bars: bool = True

    def suits(self, history: SchedulerHistory) -> bool:
        return any(getattr(history, table).height for table in self.needs)


def _total(amounts: pl.Expr) -> pl.Expr:
    """Null, and not 0, if no row's amount is known."""
    return pl.when((amounts.count() > 0) | (amounts.len() == 0)).then(amounts.sum())


def _compared(figure: str) -> pl.Expr:
    """The two periods' totals in a table of `compare_histories`."""
    return pl.concat_list(_total(pl.col(side).filter(pl.col("figure") == figure)) for side in ("before", "after"))


_APPLICATIONS = pl.struct("application", "submit_time").n_unique()
# The tasks of an array job may share a name and a time, so each run counts.
_RAN = pl.col("phase") == "running"
_IN_TIMELINE = (_RAN | ~_RAN.any().over("application", "submit_time")).sum()
_IN_LEAVES = pl.col("is_leaf") | ~pl.col("is_leaf").any()
COMPARISON, STRANDED = "two periods: load and waits", "stranded GPUs"
QUESTIONS = {
    "wait and run times": Question(
        wait_times,
        application_plots.plot_wait_times,
        {
            "applications submitted": pl.sum("applications"),
            "started": pl.sum("started"),
            "still waiting": pl.sum("waiting"),
            "longest of those so far (h)": pl.max("oldest_waiting_s").fill_null(0) / 3600,
        },
    ),
    "GPU-hours": Question(
        applications.gpu_hours,
        application_plots.plot_gpu_hours,
        {"GPU-hours": _total(pl.col("gpu_hours")), "core-hours": _total(pl.col("vcore_hours"))},
    ),
    COMPARISON: Question(
        compare_histories,
        plot_history_comparison,
        {"applications submitted": _compared("applications"), "GPU-hours": _compared("gpu_hours")},
    ),
    "application timeline": Question(
        applications.application_timeline,
        application_plots.plot_application_timeline,
        {"applications that waited or ran": _IN_TIMELINE, "users": pl.col("user").drop_nulls().n_unique()},
        ["application", "queue", "user", "state"],
    ),
    "why applications waited": Question(
        pending_reasons,
        application_plots.plot_pending_reasons,
        {"applications seen waiting": _APPLICATIONS, "reasons": pl.n_unique("reason")},
        ["reason"],
    ),
    "queue use": Question(
        capacity.queue_use,
        capacity_plots.plot_queue_use,
        {"queues": pl.struct("partition", "queue").n_unique(), "polls": pl.col("time").drop_nulls().n_unique()},
        ["queue"],
        filters=("queue",),
        needs=("queues",),
        has_bars=False,
    ),
    "queue tree": Question(
        capacity.queue_tree,
        capacity_plots.plot_queue_tree,
        {
            "queues": pl.len(),
            "used at the last poll": pl.col("used").filter(_IN_LEAVES).sum(),
            "pending": pl.col("pending").filter(_IN_LEAVES).sum(),
        },
        ["queue"],
        filters=("queue",),
        needs=("queues", "queue_configs"),
    ),
    "node use": Question(
        capacity.node_use,
        capacity_plots.plot_node_use,
        {"nodes": pl.n_unique("node"), "mean use (%)": 100 * pl.mean("utilization")},
        ["node"],
        filters=(),
        needs=("nodes",),
        has_bars=False,
    ),
    STRANDED: Question(
        capacity.stranded_gpus,
        capacity_plots.plot_stranded_gpus,
        {
            "nodes that stranded a GPU": pl.n_unique("node"),
            "most GPUs stranded at once": pl.sum("stranded_gpus").over("time").max().fill_null(0),
        },
        ["node"],
        filters=(),
        needs=("nodes",),
        has_bars=False,
    ),
}
# Offered only with a fabric. Every job is a neighbour of the others, so none can be filtered out.
GOODPUT = "goodput on the fabric"
WITH_GOODPUT = {**QUESTIONS, GOODPUT: Question(replay, plot_replay, {}, ["application"], (), ("allocations",))}


def replay_headline(replays: Sequence[Replay]) -> Headline:
    """The goodput of one period, or of one against another."""
    facts = {
        "goodput": [f"{each.goodput:.1%}" for each in replays],
        "its range": ["{:.1%} to {:.1%}".format(*each.goodput_range) for each in replays],
    }
    for cause in replays[0].losses:
        facts[f"lost to {cause}"] = [f"{max(each.losses[cause], 0):.1%}" for each in replays]
    return Headline({label: " against ".join(values) for label, values in facts.items()})


def scheduler_headline(question: str, tables: Sequence[pl.DataFrame]) -> Headline:
    """A question's figures for one period, or for one against another."""
    facts = {}
    for label, fact in QUESTIONS[question].facts.items():
        values = [
            table.select(fact.cast(pl.List(pl.Float64) if question == COMPARISON else pl.Float64)) for table in tables
        ]
        numbers = values[0].row(0)[0] if question == COMPARISON else [value.item() for value in values]
        facts[label] = " against ".join(format_cell(number) or "unknown" for number in numbers)
    return Headline(facts)


def stranding(table: pl.DataFrame) -> pl.DataFrame:
    """The polls at which a node stranded GPUs, the most first."""
    return table.filter(pl.col("stranded_gpus") > 0).sort("stranded_gpus", descending=True, maintain_order=True)


def rows_with(table: pl.DataFrame, cells: Mapping[str, Any]) -> pl.DataFrame:
    return table.filter(pl.col(column).eq_missing(pl.lit(cell, pl.String)) for column, cell in cells.items())


def by_period(tables: Sequence[pl.DataFrame], periods: Sequence[str]) -> pl.DataFrame:
    labelled = (
        table.select(pl.lit(period).alias("period"), pl.all()) for table, period in zip(tables, periods, strict=True)
    )
    return pl.concat(labelled)


def annotated(figure: Figure, *, subtitle: str | None = None, bars: str | None = None) -> Figure:
    """A copy of a figure with a subtitle, in which only the bars with the label `bars` are not faded."""
    figure = Figure(figure)
    if subtitle is not None:
        figure.update_layout(title_subtitle_text=plain(subtitle), margin_t=(figure.layout.margin.t or 50) + 25)
    if bars is not None:
        for bar in figure.select_traces({"type": "bar"}):
            labels = np.asarray(bar.y if bar.hovertext is None else bar.hovertext)
            bar.selectedpoints = np.flatnonzero(labels == bars).tolist()
    return figure

"""The scheduler browser."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import ipywidgets as ui
import numpy as np
import polars as pl

from workbench.plots import scheduler_applications as application_plots
from workbench.plots import scheduler_capacity as capacity_plots
from workbench.plots.scheduler_comparison import plot_history_comparison
from workbench.plots.scheduler_parts import queue_columns, with_label
from workbench.plots.style import Figure
from workbench.scheduler import applications, capacity
from workbench.scheduler.comparison import compare_histories
from workbench.scheduler.history import SchedulerHistory, check_history
from workbench.scheduler.pending import pending_reasons
from workbench.widgets.panel import Panel, arguments_text, call, facts_html, reveal, row, split
from workbench.widgets.parts import Canvas, Click, Table


class Question(NamedTuple):
    """An analysis and its plot. `keys` are the columns that name a mark in the plot; None is the chosen grouping."""

    ask: Callable[..., pl.DataFrame]
    plot: Callable[..., Figure]
    keys: list[str] | None = None


COMPARISON = "two periods: load and waits"
QUESTIONS = {
    "wait and run times": Question(applications.wait_times, application_plots.plot_wait_times),
    "GPU-hours": Question(applications.gpu_hours, application_plots.plot_gpu_hours),
    COMPARISON: Question(compare_histories, plot_history_comparison),
    "application timeline": Question(
        applications.application_timeline,
        application_plots.plot_application_timeline,
        ["application", "queue", "user", "state"],
    ),
    "why applications waited": Question(pending_reasons, application_plots.plot_pending_reasons, ["reason"]),
    "queue use": Question(capacity.queue_use, capacity_plots.plot_queue_use, ["queue"]),
    "queue tree": Question(capacity.queue_tree, capacity_plots.plot_queue_tree, ["queue"]),
    "node use": Question(capacity.node_use, capacity_plots.plot_node_use, ["node"]),
    "stranded GPUs": Question(capacity.stranded_gpus, capacity_plots.plot_stranded_gpus, ["cause"]),
}
MOST_STOPS = 200
STEPS = [timedelta(minutes=minutes) for minutes in (1, 10, 60, 360, 1440, 10080, 43200, 525600)]


class SchedulerBrowser(Panel):
    """A widget that asks questions of a scheduler history, by period, queue and user, or of two periods side by side.

    A click on the figure narrows the table to that mark, and a click on a row picks it out in the figure.

    Attributes:
        history: The part of the history that the filters leave.
        table: The table that is listed.
        question, by, queue, user, period, compare, other_period: The controls.
    """

    def __init__(self, history: SchedulerHistory) -> None:
        super().__init__()
        check_history(history)
        self.history = self._whole = history
        self.table = pl.DataFrame()
        self._labels: list[str] = []
        self._narrowed = False
        self._plot: Callable[..., Figure]

        def choice(description: str, options: list) -> ui.Dropdown:
            return ui.Dropdown(description=description, options=options, index=0, layout={"width": "auto"})

        def names(column: str) -> list[tuple[str, str | None]]:
            cells = pl.concat(table[column] for table in (history.applications, history.queues) if column in table)
            return [("all", None), *((name, name) for name in cells.drop_nulls().unique().sort())]

        self.question, self.by = choice("Show", list(QUESTIONS)), choice("by", ["queue", "user"])
        self.queue, self.user = choice("Queue", names("queue")), choice("User", names("user"))
        stops = _stops(history.start, history.end)
        self.period, self.other_period = (
            ui.SelectionRangeSlider(
                description=description, options=stops, index=(0, len(stops) - 1), continuous_update=False
            ).add_class("wb-period")
            for description in ("Period (UTC)", "Against")
        )
        self.compare = ui.Checkbox(description="Compare two periods", indent=False, layout={"width": "auto"})
        reveal(self.period, len(stops) > 2)
        reveal(self.compare, len(stops) > 2)
        self._watch(self.by, self.queue, self.user, self.period, self.other_period, then=self._answer)
        self._watch(
            self.question, then=lambda: self._comparing(self.compare.value or self.question.value == COMPARISON)
        )
        self._watch(self.compare, then=self._compare_toggled)
        self._facts, self._table = ui.HTML(), Table(partial(self._change, self._row_clicked))
        self._canvases = [Canvas(partial(self._change, self._clicked)) for _ in range(2)]
        self._clear = self._button("Clear the selection", lambda: self._labels.clear())
        self._arrange(
            [row(self.question, self.by, self.queue, self.user, self.compare), self.period, self.other_period],
            [self._facts, split(*self._canvases), row(self._clear), self._table],
        )
        self._change(self._answer)

    @property
    def figure(self) -> Figure | None:
        """The figure on show; of two, the first."""
        return self._canvases[0].figure

    def _compare_toggled(self) -> None:
        if self.compare.value and QUESTIONS[self.question.value].keys is None:
            self.question.value = COMPARISON
        elif self.question.value == COMPARISON:
            self.question.index = 0
        self._comparing(self.compare.value)

    def _comparing(self, compare: bool) -> None:
        """Two periods that are the same start as its two halves."""
        self.compare.value = compare
        first, last = self.period.index
        if compare and self.other_period.index == (first, last) and last - first > 1:
            middle = (first + last) // 2
            self.period.index, self.other_period.index = (first, middle), (middle, last)
        self._answer()

    def _answer(self) -> None:
        question, compared = QUESTIONS[self.question.value], self.question.value == COMPARISON
        reveal(self.other_period, self.compare.value)
        reveal(self.by, question.keys is None)
        sliders = [self.period, self.other_period][: 1 + self.compare.value]
        names, titles = ["part", "other"][: len(sliders)], [" to ".join(slider.label) for slider in sliders]
        chosen = {"queue": self.queue.value, "user": self.user.value}
        filters = [dict(zip(("start", "end"), slider.value, strict=True)) | chosen for slider in sliders]
        parts = [self._whole.filter(**arguments) for arguments in filters]
        by = {"by": self.by.value} if question.keys is None else {}
        lines = ["# history: as given to the browser"]
        lines += [
            f"{name} = history.filter({arguments_text(**given)})" for name, given in zip(names, filters, strict=True)
        ]
        ask, plot = question.ask.__name__, question.plot.__name__
        if compared:
            self._tables, self._plot = [question.ask(*parts, **by)], partial(question.plot, labels=tuple(titles))
            lines += [f"table = {call(ask, *names, **by)}", f"figure = {call(plot, 'table', labels=tuple(titles))}"]
        else:
            self._tables, self._plot = [question.ask(part, **by) for part in parts], question.plot
            for name, prefix in zip(names, ("", "other_"), strict=False):
                lines += [f"{prefix}table = {call(ask, name, **by)}", f"{prefix}figure = wb.{plot}({prefix}table)"]
        self.history, self._titles, self._labels = parts[0], titles, []
        counts: dict[str, list[Any]] = {
            "applications": [part.applications.height for part in parts],
            "users": [part.applications["user"].drop_nulls().n_unique() for part in parts],
            "GPU-hours": [applications.gpu_hours(part)["gpu_hours"].sum() for part in parts],
        }
        self._facts.value = facts_html({name: " against ".join(f"{n:,.0f}" for n in ns) for name, ns in counts.items()})
        self._explain(lines, self._whole.warnings)

    def _label(self, table: pl.DataFrame) -> pl.Series:
        """Each row's mark, as the figures spell it."""
        keys = QUESTIONS[self.question.value].keys or [self.by.value]
        keys = queue_columns(table) if keys == ["queue"] and "is_leaf" in table else keys
        return with_label(table.select(keys), keys)["label"]

    def _clicked(self, click: Click) -> None:
        known = pl.concat(self._label(table) for table in self._tables)
        self._labels, self._narrowed = [label for label in click.labels if label in known][:1], True

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        self._labels, self._narrowed = self._label(pl.DataFrame([cells])).to_list(), False

    def _refresh(self) -> None:
        tables, side_by_side = self._tables, len(self._tables) > 1
        for canvas, table, title in zip(self._canvases, [*tables, None], [*self._titles, ""], strict=False):
            figure = None if table is None else self._figure(table)
            canvas.show(
                figure.update_layout(title_subtitle_text=title, margin_t=95) if figure and side_by_side else figure
            )
        if side_by_side:
            tables = [
                table.select(pl.lit(t).alias("period"), pl.all()) for table, t in zip(tables, self._titles, strict=True)
            ]
        self.table = pl.concat(tables)
        picked = self._label(self.table).is_in(self._labels)
        if self._labels and self._narrowed:
            self.table, picked = self.table.filter(picked), picked.filter(picked)
        self._table.show(self.table, "Rows", picked)
        reveal(self._clear, self._labels)

    def _figure(self, table: pl.DataFrame) -> Figure:
        """With a mark picked, other bars fade; a figure without such bars shows that mark alone."""
        figure = self._plot(table)
        if self.question.value == COMPARISON:
            figure.update_layout(title_text="Load and waits")  # The legend names the periods.
        if not self._labels:
            return figure
        bars = list(figure.select_traces({"type": "bar"}))
        hits = [
            np.flatnonzero(np.asarray(bar.y if bar.hovertext is None else bar.hovertext) == self._labels[0])
            for bar in bars
        ]
        if not any(map(len, hits)):
            return self._plot(table.filter(self._label(table).is_in(self._labels)))
        for bar, points in zip(bars, hits, strict=True):
            bar.selectedpoints = points.tolist()
        return figure


def _stops(start: datetime | None, end: datetime | None) -> list[tuple[str, str | None]]:
    """Round times that span the history, as labels and as values for `filter`."""
    if start is None or end is None:
        return [("start", None), ("end", None)]
    step = next((step for step in STEPS if (end - start) / step <= MOST_STOPS), STEPS[-1])
    first = start - (start - datetime.fromtimestamp(0, UTC)) % step
    times = [first + step * number for number in range(-((first - end) // step) + 1)]
    label = "%b %d %H:%M" if step < timedelta(days=1) else "%Y-%m-%d"
    return [(f"{time:{label}}", f"{time:%Y-%m-%d %H:%M}") for time in times]

"""The scheduler browser."""

from datetime import UTC, datetime, timedelta
from typing import Any

import ipywidgets as ui
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.files import PathLike
from workbench.formats.histories import read_history
from workbench.plots.cluster import plot_placement
from workbench.plots.scheduler_parts import queue_columns, with_label
from workbench.scheduler.history import SchedulerHistory, check_history
from workbench.widgets.answers import scheduler as answers
from workbench.widgets.answers.scheduler import COMPARISON, GOODPUT, QUESTIONS, STRANDED, WITH_GOODPUT
from workbench.widgets.controls import Choice
from workbench.widgets.inputs import fabric_and_job, given_or_read
from workbench.widgets.panel import Description, Panel, reveal, row, split
from workbench.widgets.parts import Click
from workbench.widgets.terms import Term, call

MOST_STOPS = 200
STEPS = [timedelta(minutes=minutes) for minutes in (1, 10, 60, 360, 1440, 10080, 43200, 525600)]
# Columns that are listed only where some row has one.
_IF_ANY = ("_is_lower_bound", "held")
_REPLAYED = (
    *("period", "application", "queue", "user", "model", "ranks", "racks"),
    *("slowdown", "placement_slowdown", "slowdown_vs_alone", "goodput"),
)
_UNFILTERED = {
    ("queue",): "Polls of queues name no user, so this view is of all users.",
    (): "This view is of the whole cluster: it has no meaning for one queue or user.",
}


class SchedulerBrowser(Panel):
    """A widget that asks questions of a scheduler history, by period, queue and user, or of two periods side by side.

    A click on the figure narrows the table to that mark, and a click on a row picks it out in the figure.

    Args:
        history: A history, or the path of a recording, of a YuniKorn file or of Slurm's accounting.
        fabric: The cluster that it scheduled, or its path. The period on show can then be replayed, as by `wb.replay`.

    Attributes:
        history: The part of the history that the filters leave.
        table: The table that is listed.
        question, by, queue, user, period, compare, other_period: The controls.

    >>> browser = wb.SchedulerBrowser("data/scheduler/week")
    >>> browser.queue.value = "root.research"
    >>> browser.table["queue"].to_list()
    ['root.research']
    """

    def __init__(self, history: SchedulerHistory | PathLike, fabric: Fabric | PathLike | None = None) -> None:
        super().__init__(canvases=2)
        self._whole = given_or_read(self._memo, "history", history, read_history)
        self.history = whole = self._memo.value(self._whole)
        check_history(whole)
        self._fabric = None if fabric is None else fabric_and_job(self._memo, fabric)[0]
        self._answers: list[Term] = []
        self._unsplit: tuple[tuple[int, int], tuple[int, int]] | None = None
        self._unpick()

        def names(column: str) -> list[tuple[str, str | None]]:
            cells = pl.concat(table[column] for table in (whole.applications, whole.queues) if column in table)
            return [("all", None), *((name, name) for name in cells.drop_nulls().unique().sort())]

        self.question = Choice("Show", QUESTIONS if fabric is None else WITH_GOODPUT)
        self.by = Choice("by", ["queue", "user"])
        self.question.index = next((n for n, question in enumerate(QUESTIONS.values()) if question.suits(whole)), 0)
        self.queue, self.user = Choice("Queue", names("queue")), Choice("User", names("user"))
        stops = _stops(whole.start, whole.end)
        self._all_time = (0, len(stops) - 1)
        self.period, self.other_period = (
            ui.SelectionRangeSlider(
                description=description, options=stops, index=self._all_time, continuous_update=False
            ).add_class("wb-period")
            for description in ("Period (UTC)", "Against")
        )
        self.compare = ui.Checkbox(description="Compare two periods", indent=False, layout={"width": "auto"})
        reveal(self.period, len(stops) > 2)
        reveal(self.compare, len(stops) > 2)
        self._watch(self.by, self.queue, self.user, self.period, self.other_period, then=self._unpick)
        self._watch(self.question, then=self._question_chosen)
        self._watch(self.compare, then=self._compare_toggled)
        self._unfiltered, self._unselect = ui.HTML(), self._button("Clear the selection", self._unpick)
        choices = row(self.question, self.by, self.queue, self.user, self.compare)
        self._arrange(
            [choices, self._unfiltered, self.period, self.other_period],
            [self._facts, split(*self._canvases), row(self._unselect), self._table],
        )
        self._change()

    def _unpick(self) -> None:
        self._picked: dict[str, str | None] = {}
        self._row: dict[str, Any] | None = None

    def _question_chosen(self) -> None:
        self._unpick()
        if self.question.value == COMPARISON and not self.compare.value:
            self.compare.value = True
            self._split_period()

    def _compare_toggled(self) -> None:
        self._unpick()
        if self.compare.value:
            self._split_period()
            if WITH_GOODPUT[self.question.value].keys is None:
                self.question.value = COMPARISON
            return
        if self.question.value == COMPARISON:
            self.question.index = 0
        if self._unsplit is not None:
            whole, half = self._unsplit
            if self.period.index == half:
                self.period.index = whole
            self.other_period.index, self._unsplit = self._all_time, None

    def _split_period(self) -> None:
        """Unless a second period was set, the comparison starts with the two halves of the first."""
        first, last = self.period.index
        if self.other_period.index in (self._all_time, self.period.index) and last - first > 1:
            middle = (first + last) // 2
            self._unsplit = (first, last), (first, middle)
            self.period.index, self.other_period.index = (first, middle), (middle, last)

    def _keys(self) -> list[str]:
        """The columns by which the figures label a mark."""
        keys, table = WITH_GOODPUT[self.question.value].keys or [self.by.value], self._all_rows()
        return queue_columns(table) if keys == ["queue"] and "is_leaf" in table else keys

    def _all_rows(self) -> pl.DataFrame:
        return pl.concat(map(self._memo.value, self._answers))

    def _clicked(self, click: Click) -> None:
        self._unpick()
        for keys in [self._keys(), ["cause"]] if self.question.value == STRANDED else [self._keys()]:
            marks = with_label(self._all_rows().select(keys).unique(), keys)
            hits = marks.filter(pl.col("label").is_in(list(click.labels))).drop("label")
            if hits.height and not self._picked:
                self._picked = hits.row(0, named=True)

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        self._picked, self._row = {key: cells[key] for key in self._keys()}, cells

    def _describe(self) -> Description:
        name = self.question.value
        question = WITH_GOODPUT[name]
        if not question.suits(self._memo.value(self._whole)):
            raise WorkbenchError(
                f"This history has no record of {question.needs[0]}, so it cannot show {name}. Slurm's accounting "
                "holds only applications; a recording of YuniKorn also holds queues and nodes."
            )
        sliders = [self.period, self.other_period] if self.compare.value else [self.period]
        periods = [" to ".join(slider.label) for slider in sliders]
        filters = {control: getattr(self, control).value for control in question.filters}
        parts = [
            self._whole.call("filter", start=start, end=end, **filters).named("part")
            for start, end in (slider.value for slider in sliders)
        ]
        self.history = self._memo.value(parts[0])
        if name == GOODPUT:
            return self._replayed([slider.value for slider in sliders], periods)
        by = self.by.value if question.keys is None else None
        inputs = [parts] if name == COMPARISON else [[part] for part in parts]
        self._answers = [call(question.ask, *histories, by=by).named("answer") for histories in inputs]

        listed = [call(answers.stranding, table) for table in self._answers] if name == STRANDED else self._answers
        caption = "Polls at which a node stranded GPUs" if name == STRANDED else "Rows"
        if self._picked and self._row is None:
            listed = [call(answers.rows_with, table, self._picked) for table in listed]
            caption += f" of {self._picked_words()}"
        listed = [table if table.name else table.named("rows") for table in listed]
        table = listed[0] if len(listed) == 1 else call(answers.by_period, listed, periods)
        headline = call(answers.scheduler_headline, name, listed)
        figures = self._figures(periods)
        rows = self._memo.value(table)
        columns = [column.name for column in rows if not (column.name.endswith(_IF_ANY) and not column.sum())]
        shown = columns if len(columns) < rows.width else ()
        return Description(headline, figures, table, caption, shown, self._row, self.history.notices)

    def _replayed(self, spans: list[tuple], periods: list[str]) -> Description:
        question = WITH_GOODPUT[GOODPUT]
        replays = [call(question.ask, self._whole, self._fabric, period=span).named("replayed") for span in spans]
        self._answers = [each.get("jobs").named("jobs") for each in replays]
        figures = [call(question.plot, each) for each in replays]
        table = call(answers.by_period, self._answers, periods)
        if len(replays) == 1:
            worst = replays[0].get("time")
            figures, table = [*figures, call(plot_placement, self._whole, self._fabric, worst)], self._answers[0]
        columns = [name for name in _REPLAYED if name in self._memo.value(table).columns]
        notices = [notice for each in replays for notice in self._memo.value(each).notices]
        headline = call(answers.replay_headline, replays)
        return Description(headline, figures, table, "Jobs, the most slowed first", columns, self._row, notices)

    def _inputs(self) -> list[Term | None]:
        return [self._whole, self._fabric]

    def _picked_words(self) -> str:
        return ", ".join(cell or "(unknown)" for cell in self._picked.values())

    def _figures(self, periods: list[str]) -> list[Term]:
        """A chosen mark's bars stand out; a figure without such bars shows that mark alone."""
        question, tables, bars, only = WITH_GOODPUT[self.question.value], self._answers, None, ""
        if self._picked and question.has_bars:
            keys = list(self._picked)
            bars = with_label(pl.DataFrame([self._picked], dict.fromkeys(keys, pl.String)), keys)["label"][0]
        elif self._picked and "cause" not in self._picked:
            tables = [call(answers.rows_with, table, self._picked).named("chosen") for table in tables]
            only = f"Only {self._picked_words()}"
        if self.question.value == COMPARISON:
            figure = call(question.plot, tables[0], labels=periods, title="Load and waits")  # The legend has the dates.
            return [call(answers.annotated, figure, bars=bars) if bars else figure]
        if len(tables) == 1:
            figure = call(question.plot, tables[0])
            return [call(answers.annotated, figure, subtitle=only or None, bars=bars) if bars or only else figure]
        return [
            call(
                answers.annotated,
                call(question.plot, own, beside=other),
                subtitle=f"{period}. {only}".removesuffix(". "),
                bars=bars,
            )
            for own, other, period in zip(tables, tables[::-1], periods, strict=True)
        ]

    def _show_controls(self, described: bool) -> None:
        question = WITH_GOODPUT[self.question.value]
        reveal(self.other_period, self.compare.value and self._all_time[1] > 1)
        reveal(self.by, question.keys is None)
        for name in ("queue", "user"):
            control = getattr(self, name)
            control.disabled = name not in question.filters
            reveal(control, not control.disabled)
        self._unfiltered.value = f'<span class="wb-note">{_UNFILTERED.get(question.filters, "")}</span>'
        reveal(self._unfiltered, question.filters in _UNFILTERED)
        reveal(self._unselect, self._picked and self.question.value != GOODPUT)


def _stops(start: datetime | None, end: datetime | None) -> list[tuple[str, str | None]]:
    """Round times that span the history, as labels and as values for `filter`."""
    if start is None or end is None:
        return [("start", None), ("end", None)]
    step = next((step for step in STEPS if (end - start) / step <= MOST_STOPS), STEPS[-1])
    first = start - (start - datetime.fromtimestamp(0, UTC)) % step
    times = [first + step * number for number in range(-((first - end) // step) + 1)]
    label = "%b %d %H:%M" if step < timedelta(days=1) else "%Y-%m-%d"
    return [(f"{time:{label}}", f"{time:%Y-%m-%d %H:%M}") for time in times]

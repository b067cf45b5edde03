"""Works a widget with the messages that its browser parts would send."""

import contextlib
import io
import json
from datetime import UTC, datetime
from typing import NamedTuple
from unittest import mock

import ipywidgets as ui
import polars as pl
from polars.testing import assert_frame_equal

from workbench.widgets.parts import ROWS_SENT, Canvas, Table, cell_text


def parts(widget, kind):
    if isinstance(widget, kind):
        yield widget
    for child in getattr(widget, "children", ()):
        yield from parts(child, kind)


def press(widget, label):
    next(button for button in parts(widget, ui.Button) if button.description == label).click()


def click(widget, trace, point, labels=()):
    next(parts(widget, Canvas))._handle_custom_msg({"trace": trace, "point": point, "labels": labels}, [])


def click_box(widget, label):
    texts = next(widget.figure.select_traces({"name": "boxes"})).hovertext
    click(widget, "boxes", next(n for n, text in enumerate(texts) if text.startswith(f"<b>{label}</b>")))


def click_line(widget, words):
    texts = next(widget.figure.select_traces({"name": "links"})).hovertext
    click(widget, "links", next(n for n, text in enumerate(texts) if words in text))


def listed(widget):
    return next(parts(widget, Table))


def click_row(widget, row):
    listed(widget)._handle_custom_msg({"row": row}, [])


def enter(control, text):
    control._handle_custom_msg({"entered": text}, [])


def completions(control, typed):
    with mock.patch.object(control, "send") as send:
        control._handle_custom_msg({"typed": typed}, [])
    return [name for name, _ in send.call_args.args[0]["offers"]]


def upload(explorer, name, content):
    file = {"name": name, "type": "", "size": len(content), "content": memoryview(content)}
    explorer.upload.value = (file | {"last_modified": datetime.now(UTC)},)


class Pasted(NamedTuple):
    printed: str
    figures: list
    table: pl.DataFrame

    @property
    def cells(self):
        rows = self.table.head(ROWS_SENT).to_dicts()
        return [[cell_text(column, cell) for column, cell in row.items()] for row in rows]


def pasted(code):
    """What code prints and displays among variables of the user's, which it must neither use nor change."""
    names = ["wb", "pl", "fabric", "workload", "history", "result", "table", "figure", "jobs", "before", "display"]
    mine = dict.fromkeys(names, "the user's own")
    namespace, shown = dict(mine), []
    with mock.patch("IPython.display.display", lambda *things: shown.extend(things)):  # noqa: SIM117
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, namespace)
    assert {name: value for name, value in namespace.items() if not name.startswith("_")} == mine
    table = shown.pop() if isinstance(shown[-1], pl.DataFrame) else pl.DataFrame()
    return Pasted(printed.getvalue().strip(), shown, table)


def assert_agrees(widget):
    """The widget's code gives its headline, figures and table; or else the widget shows none of them."""
    figures = [json.loads(canvas.spec) for canvas in parts(widget, Canvas) if canvas.layout.display != "none"]
    if not widget.code:
        assert (widget.headline, figures, listed(widget).content["rows"]) == ({}, [], [])
        return
    run = pasted(widget.code)
    assert run.printed == str(widget.headline)
    assert [json.loads(figure.to_json()) for figure in run.figures] == figures
    assert run.cells == listed(widget).content["rows"]
    assert_frame_equal(run.table, widget.table.select(run.table.columns))

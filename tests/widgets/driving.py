"""Works a widget with the messages that its browser parts would send."""

import json

import ipywidgets as ui

from workbench.widgets.parts import Canvas, Table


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


def rerun(widget, **given):
    """The variables that the widget's code leaves."""
    exec(widget.code, given)
    return given


def same_figure(one, other):
    return json.loads(one.to_json())["data"] == json.loads(other.to_json())["data"]

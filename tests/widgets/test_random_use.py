"""Seeded random use of each widget, without a browser. test_random_use_in_lab.py does the same in one."""

import random

import ipywidgets as ui
import pytest

from tests.widgets.driving import assert_agrees, click, enter, listed
from tests.widgets.subjects import SUBJECTS, assert_consistent, texts_for
from workbench.widgets.controls import Entry, NameList
from workbench.widgets.parts import Canvas, Table

ACTIONS = 30


def usable(widget):
    if widget.layout.display == "none" or getattr(widget, "disabled", False):
        return
    if not isinstance(widget, ui.Box | ui.HTML):
        yield widget
    for child in getattr(widget, "children", ()):
        yield from usable(child)


def use(widget, part, chance):
    match part:
        case Canvas() if chance.random() < 0.15:
            part.width = chance.randrange(150, 1400)
        case Canvas():
            traces = [trace for trace in part.figure.data if trace.hoverinfo != "skip" and trace.y is not None]
            for trace in chance.sample(traces, min(len(traces), 1)):
                point = chance.randrange(len(trace.y) + 1)
                texts = [trace.y[point % len(trace.y)], trace.name] if len(trace.y) else []
                click(widget, trace.name, point, [text for text in texts if isinstance(text, str)])
        case Table() if part.content["header"] and chance.random() < 0.3:
            part._handle_custom_msg({"column": chance.randrange(len(part.content["header"]))}, [])
        case Table():
            part._handle_custom_msg({"row": chance.randrange(len(part.content["rows"]) + 1)}, [])
        case NameList() if part.value and chance.random() < 0.7:
            part._handle_custom_msg({"removed": part.value[-1]}, [])
        case Entry() | NameList():
            enter(part, chance.choice(texts_for(widget, part.description)))
        case ui.Button():
            part.click()
        case ui.Checkbox():
            part.value = not part.value
        case ui.FloatSlider():
            part.value = chance.uniform(part.min, part.max)
        case ui.SelectionRangeSlider():
            part.index = sorted(chance.choices(range(len(part.options)), k=2))
        case ui.Dropdown() | ui.SelectionSlider() | ui.ToggleButtons():
            part.index = chance.randrange(len(part.options))


@pytest.mark.slow
@pytest.mark.parametrize("subject", SUBJECTS)
def test_every_part_agrees_after_each_action(subject):
    widget, chance, codes = SUBJECTS[subject](), random.Random(0), set()
    for _ in range(ACTIONS):
        parts = [part for part in usable(widget) if getattr(part, "description", "") != "Open" or chance.random() < 0.3]
        parts += [listed(widget), *(part for part in parts if isinstance(part, Canvas))]
        if getattr(widget, "failed_links", None) and widget.error:
            parts += [widget.failed_links] * len(parts)
        use(widget, chance.choice(parts), chance)
        assert_consistent(widget)
        if widget.code not in codes or not widget.code:
            assert_agrees(widget)
        codes.add(widget.code)
    assert len(codes) > 5

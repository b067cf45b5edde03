"""Seeded random use of each widget with mouse and keyboard. What the page then shows is what its own code gives."""

import json
import random

import pytest

from tests.widgets.lab import notebook_in_lab
from tests.widgets.subjects import SUBJECTS

ON_PAGE = """panel => {
    const texts = (parent) => [...parent.children].map((child) => child.textContent);
    const shown = (selector) => [...panel.querySelectorAll(selector)].filter((part) => part.checkVisibility());
    const numbers = (values) => values?.bdata ?? values ?? null;
    const trace = ({ name, x, y }) => [name ?? null, numbers(x), numbers(y)];
    return {
        code: shown("pre")[0]?.textContent ?? "",
        error: shown(".wb-error")[0]?.textContent ?? "",
        headline: shown(".wb-facts > div").map((fact) => texts(fact).join(": ")),
        cells: shown("tbody tr").map(texts),
        traces: shown(".wb-plot").map(({ data }) => data.map(trace)),
        choices: shown("select").map((select) => select.selectedOptions[0]?.textContent ?? ""),
    };
}"""
PARTS = (
    "select, .noUi-base, .widget-button:enabled, .widget-toggle-button, .wb-entry input, .wb-chip button, "
    ".widget-checkbox:not(:has([title='Show the code'])) input, .wb-table, .wb-plot"
)


def pasted_view(widget, code):
    """Runs in the kernel, and prints what `code` gives in the form of `ON_PAGE`."""
    from tests.widgets.driving import pasted
    from tests.widgets.subjects import assert_consistent

    def numbers(values):
        return values["bdata"] if isinstance(values, dict) else values

    assert_consistent(widget)
    view = {"code": widget.code, "error": widget.error, "headline": [], "cells": [], "traces": []}
    if code:
        run = pasted(code)
        figures = [json.loads(figure.to_json())["data"] for figure in run.figures]
        traces = [[[one.get("name"), numbers(one.get("x")), numbers(one.get("y"))] for one in data] for data in figures]
        view |= {"headline": run.printed.splitlines(), "cells": run.cells, "traces": traces}
    print(json.dumps(view))


def use(notebook, panel, chance):
    parts = panel.locator(PARTS).filter(visible=True).all()
    parts += panel.locator(".wb-plot, .wb-table, .wb-chip button").filter(visible=True).all() * 2
    part = chance.choice(parts)
    tag, classes = part.evaluate("part => [part.localName, part.className]")
    part.scroll_into_view_if_needed()
    bounds = part.bounding_box()
    anywhere = {"x": bounds["width"] * chance.uniform(0.05, 0.95), "y": bounds["height"] * chance.uniform(0.2, 0.8)}
    if tag == "select":
        part.select_option(index=chance.randrange(part.locator("option").count()))
    elif label := part.get_attribute("aria-label"):
        texts = json.loads(notebook.run(f"print(json.dumps(subjects.texts_for(widget, {label!r})))"))
        part.fill(chance.choice(texts))
        part.press("Enter")
    elif "wb-table" in classes:
        chance.choice(part.locator("th, tbody tr").all()[:25]).click()
    elif "wb-plot" in classes or "noUi-base" in classes:
        clicks = chance.choice([1, 1, 2])
        notebook.page.mouse.click(bounds["x"] + anywhere["x"], bounds["y"] + anywhere["y"], click_count=clicks)
    else:
        part.click()


def use_at_random(notebook, subject, actions):
    panel = notebook.show(
        "import json\nfrom tests.widgets import subjects, test_random_use_in_lab as check\n"
        f"widget = subjects.{subject}()\nwidget"
    )
    panel.get_by_text("Show the code").click()
    chance, codes = random.Random(subject), set()
    for _ in range(actions):
        use(notebook, panel, chance)
        notebook.settle(panel)
        if chance.random() < 0.1:
            notebook.resize(chance.choice([700, 1000, 1300]))
            notebook.settle(panel)
        on_page = panel.evaluate(ON_PAGE)
        assert "" not in on_page.pop("choices")
        assert on_page == json.loads(notebook.run(f"check.pasted_view(widget, {on_page['code']!r})"))
        codes.add(on_page["code"])
    assert len(codes) > actions / 8
    assert notebook.problems == []


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with notebook_in_lab(tmp_path_factory.mktemp("lab")) as notebook:
        yield notebook


@pytest.mark.slow
@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_page_agrees_with_its_code_after_each_action(notebook, subject):
    use_at_random(notebook, subject, 15)

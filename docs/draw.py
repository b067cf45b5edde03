"""Draws the manual's pictures from the examples above them. It needs Chromium.

Usage: python -m docs.draw [PAGE.md ...]     All pages by default.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import plotly.graph_objects as go

import workbench as wb
from docs.worked import ROOT, pages, run
from tests.browser import browser_page
from tests.widgets.lab import notebook_in_lab
from workbench.cli.lab import copy_examples

WIDTH_PX, REPORT_HEIGHT_PX = 900, 820


def pictures(chosen: list[Path]) -> Iterator[tuple[Path, object, str]]:
    """Each picture's path, what it shows, and its page's code so far."""
    for page in chosen:
        code = ""
        for block, _, shown in run(page):
            code += block.code
            if block.picture:
                yield page.parent / block.picture, shown, code


def draw(chosen: list[Path], folder: Path) -> None:
    found = list(pictures(chosen))
    panels = [(path, code) for path, shown, code in found if not isinstance(shown, go.Figure | wb.Report)]
    with browser_page(WIDTH_PX, REPORT_HEIGHT_PX) as (tab, _):
        for path, shown, _code in found:
            tab.goto("about:blank")  # A report's content security policy would outlast it.
            if isinstance(shown, go.Figure):
                tab.set_content(shown.to_html(default_height=shown.layout.height or 450))
                tab.locator(".main-svg").first.screenshot(path=path)
            elif isinstance(shown, wb.Report):
                tab.set_content(shown.to_html())
                tab.wait_for_selector("main[aria-busy=false]")
                tab.screenshot(path=path)
    if panels:
        with notebook_in_lab(folder) as notebook:
            for path, code in panels:
                notebook.show(code).screenshot(path=path)


if __name__ == "__main__":
    named = [Path(name).resolve() for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        copy_examples(ROOT, Path(scratch))
        draw(named or pages(), Path(scratch))

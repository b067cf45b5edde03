"""Every shipped notebook in a real JupyterLab: each figure is there to see, and stays."""

import nbformat
import pytest

from docs.executed import keep
from tests.support import ROOT
from tests.test_notebooks import SHORTENED, read
from tests.widgets.lab import notebook_in_lab
from workbench.cli.lab import copy_examples

NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))
OUTPUTS = """() => jupyterapp.shell.currentWidget.context.model.toJSON().cells.map((cell) => ({
    errors: (cell.outputs ?? []).filter((output) => output.output_type === "error").map((output) => output.evalue),
    figures: (cell.outputs ?? []).filter((output) => output.data?.["application/vnd.plotly.v1+json"]).length,
    widgets: (cell.outputs ?? []).filter((output) => /run this cell in Jup/.test(output.data?.["text/plain"])).length,
}))"""
# A figure is seen if it is drawn at the full size of its holder, and the holder is neither flat nor too wide.
SEEN = """([number, figures, widgets, fitted]) => {
    const cell = jupyterapp.shell.currentWidget.content.widgets[number].node;
    const seen = (holder) => {
        const drawn = holder.querySelector(".main-svg")?.getBoundingClientRect();
        const { width, height, right } = holder.getBoundingClientRect();
        return drawn && drawn.height >= 150 && height >= drawn.height - 1
            && (!fitted || Math.abs(width - drawn.width) < 3) && width > 200 && right <= innerWidth
            && holder.querySelector(".main-svg text");
    };
    const count = (selector, holds) => [...cell.querySelectorAll(selector)].filter(holds).length;
    const whole = (panel) => {
        const plots = [...panel.querySelectorAll(".wb-plot")].filter((plot) => plot.checkVisibility());
        return plots.length && plots.every(seen) && !panel.querySelector(".wb-error")?.checkVisibility();
    };
    return count(".jp-RenderedPlotly", seen) === figures && count(".wb-panel", whole) === widgets;
}"""


def see_every_figure(notebook, cells, fitted=True):
    """Scroll through the notebook as a reader does."""
    for number, cell in enumerate(cells):
        if cell["figures"] or cell["widgets"]:
            notebook.page.evaluate("number => jupyterapp.shell.currentWidget.content.scrollToItem(number)", number)
            notebook.page.wait_for_function(SEEN, arg=[number, cell["figures"], cell["widgets"], fitted])


def read_through(notebook, name, refits_out_of_sight=True):
    path = f"notebooks/{name}"
    notebook.resize(1200)
    notebook.open(path)
    try:
        notebook.command("notebook:run-all-cells")
        cells = notebook.page.evaluate(OUTPUTS)
        assert [error for cell in cells for error in cell["errors"]] == []
        assert any(cell["figures"] or cell["widgets"] for cell in cells)
        see_every_figure(notebook, cells)
        notebook.open("a.ipynb")
        notebook.open(path)
        see_every_figure(notebook, cells)
        notebook.resize(800)
        see_every_figure(notebook, cells, fitted=refits_out_of_sight)
        notebook.open("a.ipynb")
        notebook.resize(1100)  # While its tab is hidden.
        notebook.open(path)
        see_every_figure(notebook, cells)
        assert notebook.problems == []
        return notebook.page.evaluate("jupyterapp.shell.currentWidget.context.model.toString()")
    finally:
        notebook.close(path)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    copy_examples(ROOT, folder)
    for name, settings in SHORTENED.items():
        nbformat.write(read(name, **settings), folder / "notebooks" / name)
    with notebook_in_lab(folder, height=900) as notebook:
        yield notebook


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_figures_stay_through_a_tab_switch_and_a_resize(notebook, name):
    executed = read_through(notebook, name)
    if name not in SHORTENED:
        keep(name, executed)  # The site shows this run, so that it need not make its own.

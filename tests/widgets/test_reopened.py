"""A page that has drawn no figure yet, and a notebook that is opened again."""

import nbformat
import pytest
from playwright.sync_api import expect

from tests.widgets.lab import PATIENCE_S, notebook_in_lab

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.mark.slow
def test_a_figure_is_drawn_while_later_cells_run_and_a_reopened_notebook_says_what_to_run(tmp_path):
    with notebook_in_lab(tmp_path) as notebook:
        page, release = notebook.page, tmp_path / "release"
        cells = [
            "import workbench as wb\nwb.FabricExplorer(wb.clos(8, 4))",
            f"import os, time\nwhile not os.path.exists({str(release)!r}): time.sleep(0.05)",
        ]
        saved = nbformat.read(tmp_path / "a.ipynb", 4)
        saved.cells = list(map(nbformat.v4.new_code_cell, cells))
        nbformat.write(saved, tmp_path / "b.ipynb")
        notebook.open("b.ipynb")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(page.locator(".bartext", has_text="leaf1")).to_be_visible()
        expect(page.locator(".wb-plot").first).to_have_css("opacity", "1")
        expect(page.locator(".wb-stand-in")).to_be_hidden()
        release.touch()
        notebook.settle(page.locator(".wb-panel"))
        notebook.command("docmanager:save")
        notebook.close("b.ipynb")
        notebook.open("b.ipynb")
        expect(page.get_by_text("model not found")).to_have_count(1)
        expect(page.get_by_text("model not found")).to_be_hidden()
        expect(page.get_by_text("To use the FabricExplorer panel, run the notebook")).to_be_visible()

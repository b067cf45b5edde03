"""A real JupyterLab on loopback, and a notebook in it that Chromium drives."""

import json
import sys
from contextlib import contextmanager

import nbformat

from tests.browser import browser_page
from tests.cli.served import served
from tests.support import ROOT

PATIENCE_S = 120


@contextmanager
def lab_server(folder):
    """Yield the address of a new notebook in `folder`, served with settings of its own."""
    config = folder / "config"
    (config / "labconfig").mkdir(parents=True)
    no_news = {"disabledExtensions": {"@jupyterlab/apputils-extension:announcements": True}}
    (config / "labconfig" / "page_config.json").write_text(json.dumps(no_news))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel), folder / "a.ipynb")
    command = [
        *(sys.executable, "-m", "jupyterlab", "--allow-root", "--expose-app-in-browser"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with served(command, folder, JUPYTER_CONFIG_DIR=str(config), PYTHONPATH=str(ROOT)) as lab:
        token = lab.headers["Authorization"].removeprefix("token ")
        yield str(lab.base_url.join(f"/lab/tree/a.ipynb?token={token}"))


class Notebook:
    def __init__(self, page, problems):
        self.page, self.problems = page, problems

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, more]) => { await jupyterapp.commands.execute(name, more) }", [name, arguments]
        )

    def show(self, code):
        """Run `code` in the only cell, and return the widget that it displays."""
        self.page.evaluate(
            "code => jupyterapp.shell.currentWidget.content.widgets[0].model.sharedModel.setSource(code)",
            f"import workbench as wb\n{code}",
        )
        self.command("notebook:run-all-cells")
        failure = self.page.locator("[data-mime-type='application/vnd.jupyter.stderr']", has_text="Traceback")
        assert not failure.count(), failure.inner_text()
        panel = self.page.locator(".wb-panel")
        panel.wait_for()
        return panel

    def click_box(self, panel, label):
        """Click the box of a fabric's picture that bears `label`. plotly finds a click by where the pointer hovers."""
        box = panel.locator(".bars .point", has_text=label).locator("path").first
        box.scroll_into_view_if_needed()
        bounds = box.bounding_box()
        self.page.mouse.move(bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2, steps=3)
        panel.locator(".hovertext", has_text=label).wait_for()
        self.page.mouse.down()
        self.page.mouse.up()


@contextmanager
def notebook_in_lab(folder, width=1200, height=1300):
    with browser_page(width, height) as (page, problems), lab_server(folder) as address:
        page.set_default_timeout(PATIENCE_S * 1000)
        page.goto(address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")
        problems.clear()  # JupyterLab's own start is not under test.
        yield Notebook(page, problems)

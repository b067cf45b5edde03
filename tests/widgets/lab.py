"""A real JupyterLab on loopback, and a notebook in it that a browser drives."""

import json
import sys
from contextlib import contextmanager

import nbformat

from tests.browser import browser_page
from tests.cli.served import served
from tests.support import ROOT

PATIENCE_S = 60
SETTLED = """panel => !panel.matches('.wb-busy, :has(.wb-waiting, [aria-busy=true])')
    && [...panel.querySelectorAll('.wb-plot')].every(
        plot => !plot.offsetWidth || plot._fullLayout?.width === plot.parentElement.offsetWidth)"""
IN_KERNEL = """async code => {
    const future = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code });
    let printed = "";
    future.onIOPub = ({ content }) => { if (content.name === "stdout") printed += content.text };
    const { content } = await future.done;
    if (content.status !== "ok") throw Error(content.traceback.join("\\n"));
    return printed;
}"""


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

    def open(self, path):
        self.command("docmanager:open", path=path)
        self.page.wait_for_function(
            """path => {
                const tab = window.jupyterapp?.shell.currentWidget;
                return tab?.context?.path === path && tab.sessionContext.session?.kernel?.status === 'idle';
            }""",
            arg=path,
        )

    def close(self, path):
        """Close the tab in front, unsaved, and stop its kernel."""
        self.page.evaluate(
            """async path => {
                const tab = jupyterapp.shell.currentWidget;
                await jupyterapp.serviceManager.sessions.stopIfNeeded(path);
                tab.dispose();
            }""",
            path,
        )
        self.open("a.ipynb")
        self.problems.clear()

    def run(self, code):
        """Run `code` in the kernel, outside any cell, and return what it prints."""
        return self.page.evaluate(IN_KERNEL, code)

    def run_cell(self, code):
        """Run `code` in the only cell, and return its output."""
        self.page.evaluate(
            "code => jupyterapp.shell.currentWidget.content.widgets[0].model.sharedModel.setSource(code)", code
        )
        self.command("notebook:run-all-cells")
        failure = self.page.locator("[data-mime-type='application/vnd.jupyter.stderr']", has_text="Traceback")
        assert not failure.count(), failure.inner_text()
        return self.page.locator(".jp-OutputArea:visible").first

    def show(self, code):
        """Run `code` in the only cell, and return the widget that it displays."""
        panel = self.run_cell(f"import workbench as wb\n{code}").locator(".wb-panel")
        panel.locator(".wb-status").wait_for(state="attached")
        self.settle(panel)
        return panel

    def settle(self, panel):
        """Wait until a widget says that it has answered, and has drawn the answer."""
        self.page.wait_for_function(SETTLED, arg=panel.element_handle())

    def resize(self, width):
        self.page.set_viewport_size({"width": width, "height": self.page.viewport_size["height"]})
        self.page.wait_for_function(
            "width => Math.abs(jupyterapp.shell.node.querySelector('#jp-main-content-panel').offsetWidth - width) < 2",
            arg=width,
        )

    def box_bounds(self, panel, label):
        """Where the first box of a fabric's picture that bears `label` is on the screen."""
        box = panel.locator(".bars .point", has_text=label).locator("path").first
        box.scroll_into_view_if_needed()
        return box.bounding_box()

    def click_box(self, panel, label, clicks=1):
        bounds = self.box_bounds(panel, label)
        x, y = bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2
        self.page.mouse.click(x, y, click_count=clicks)
        self.settle(panel)


@contextmanager
def notebook_in_lab(folder, width=1200, height=1300, browser="chromium"):
    with browser_page(width, height, browser) as (page, problems), lab_server(folder) as address:
        page.set_default_timeout(PATIENCE_S * 1000)
        page.goto(address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")
        problems.clear()  # JupyterLab's own start is not under test.
        yield Notebook(page, problems)

"""A real JupyterLab on loopback, and a notebook in it that Chromium drives."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import nbformat

from tests.browser import browser_page
from tests.support import ROOT

PATIENCE_S = 120


@contextmanager
def lab_server(folder):
    """Yield the address of a new notebook in `folder`, served with settings of its own."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    config = folder / "config"
    (config / "labconfig").mkdir(parents=True)
    no_news = {"disabledExtensions": {"@jupyterlab/apputils-extension:announcements": True}}
    (config / "labconfig" / "page_config.json").write_text(json.dumps(no_news))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel), folder / "a.ipynb")
    token = secrets.token_hex()
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"),
        *("--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0", f"--ServerApp.root_dir={folder}"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(config),
        "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
        "PYTHONPATH": str(ROOT),
    }
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while not _answers(f"http://127.0.0.1:{port}/api"):
            assert server.poll() is None, (folder / "server.log").read_text()
            assert time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.3)
        yield f"http://127.0.0.1:{port}/lab/tree/a.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE_S)


def _answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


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

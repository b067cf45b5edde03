"""The widgets in a real JupyterLab, in Chromium, with the network blocked."""

import pytest
from playwright.sync_api import expect

from tests.plots.fabrics import HOSTILE
from tests.widgets.lab import PATIENCE_S, notebook_in_lab

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with notebook_in_lab(tmp_path_factory.mktemp("lab")) as notebook:
        yield notebook


@pytest.fixture
def notebook(lab):
    yield lab
    assert lab.problems == []


def test_moving_a_slider_changes_the_job_time(notebook):
    panel = notebook.show("wb.WhatIf(wb.clos(16, 4, 2, latency_us=0), routing='spray')")
    # 15/16 GiB through a host's 400 Gb/s, and then 4 x 12/16 GiB through a leaf's 200 Gb/s.
    expect(panel.locator(".wb-facts")).to_contain_text("job time20.13 mslimiting tierhost-leaf")
    slider = panel.locator(".widget-hslider", has_text="Oversubscription")
    slider.locator(".noUi-handle").drag_to(slider.locator(".widget-readout"))
    expect(panel.locator(".wb-facts")).to_contain_text("job time128.8 mslimiting tierleaf-spine")
    expect(panel.locator(".modebar-btn[data-title*='Download']")).to_have_count(2)
    assert panel.locator(".modebar-btn[data-title*='Share']").count() == 0
    panel.get_by_text("Show the code").click()
    expect(panel.locator("pre")).to_contain_text("wb.set_oversubscription(changed, 8)")


def test_clicking_a_switch_shows_its_details(notebook):
    panel = notebook.show("wb.FabricExplorer(wb.clos(16, 4, 2))")
    notebook.click_box(panel, "leaf2")
    expect(panel.locator(".wb-facts")).to_contain_text("leafleaf2podpod0rackrack2links6their capacity3.2 Tb/s")
    expect(panel.locator("tbody tr")).to_have_count(6)
    panel.get_by_role("cell", name="leaf2--spine1").click()
    expect(panel.locator(".wb-selected")).to_contain_text("leaf2--spine1")


def test_uploading_a_bad_file_shows_the_message(notebook):
    panel = notebook.show("wb.FabricExplorer()")
    with notebook.page.expect_file_chooser() as chooser:
        panel.get_by_role("button", name="Upload").click()
    chooser.value.set_files({"name": "cluster.json", "mimeType": "text/plain", "buffer": b'{"fabric":\n {"choice": }'})
    expect(panel.get_by_role("alert")).to_contain_text("cluster.json, line 2")


def test_long_work_shows_that_it_is_running(notebook):
    panel = notebook.show(
        "import time\nexplorer = wb.FabricExplorer(wb.clos(4, 2))\nexplorer._refresh = lambda: time.sleep(3)\nexplorer"
    )
    panel.get_by_role("button", name="Whole fabric").click()
    expect(notebook.page.locator(".wb-busy")).to_have_count(1)
    expect(notebook.page.locator(".wb-busy")).to_have_count(0)


@pytest.mark.parametrize("widget", ["explorer", "what_if", "diff_viewer", "sharp_browser", "scheduler_browser"])
def test_hostile_names_stay_text(notebook, widget):
    panel = notebook.show(f"from tests.widgets import hostile\nhostile.{widget}()")
    panel.locator(".gtitle").first.wait_for()
    expect(panel.locator(".wb-table")).to_contain_text(HOSTILE[0])
    panel.locator("tbody tr").first.click()
    panel.get_by_text("Show the code").click()
    expect(panel.locator("pre")).to_be_visible()
    assert panel.locator("script, img").count() == 0


def test_figures_take_the_ink_of_a_dark_theme(notebook):
    title = notebook.show("wb.FabricExplorer(wb.clos(4, 2))").locator(".gtitle")
    expect(title).to_have_css("fill", "rgb(0, 0, 0)")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(title).to_have_css("fill", "rgb(255, 255, 255)")

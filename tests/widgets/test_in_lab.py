"""The widgets in a real JupyterLab, in Chromium, with the network blocked."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.plots.fabrics import HOSTILE
from tests.support import ROOT, sample
from tests.widgets.lab import PATIENCE_S, notebook_in_lab

pytestmark = pytest.mark.slow
expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with notebook_in_lab(tmp_path_factory.mktemp("lab")) as notebook:
        yield notebook


@pytest.fixture
def notebook(lab):
    lab.problems.clear()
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
    expect(panel.locator("pre")).to_contain_text("changed = wb.set_oversubscription(fabric, 8.0)")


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


def test_a_file_of_over_10_mb_is_uploaded_and_so_is_the_next(notebook):
    panel = notebook.show("wb.FabricExplorer()")
    config = (ROOT / "data/small.onex.yaml").read_bytes()
    for name, content in [("large.yaml", config + b"# a comment of some length\n" * 450_000), ("small.yaml", config)]:
        panel.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
        expect(panel.get_by_label("Open", exact=True)).to_have_value(f"uploads/{name}")
        expect(panel.locator(".wb-facts")).to_contain_text("hosts16")
        assert notebook.run(f"import os; print(os.path.getsize('uploads/{name}'))") == f"{len(content)}\n"


def test_a_line_answers_anywhere_along_it(notebook):
    panel = notebook.show("wb.FabricExplorer(wb.clos(4, 2, 1))")
    for along, host, leaf in [(0.1, 0, 0), (0.5, 3, 1), (0.9, 1, 0)]:
        start, end = (notebook.box_bounds(panel, label) for label in (f"host{host}", f"leaf{leaf}"))
        x = (1 - along) * (start["x"] + start["width"] / 2) + along * (end["x"] + end["width"] / 2)
        y = (1 - along) * start["y"] + along * (end["y"] + end["height"])
        notebook.page.mouse.move(x, y)
        expect(panel.locator(".wb-tip:visible")).to_contain_text(f"host{host} to leaf{leaf}")
        notebook.page.mouse.click(x, y)
        expect(panel.locator("tbody tr")).to_have_text([re.compile(f"^host{host}--leaf{leaf}")])
        notebook.settle(panel)


def test_a_double_click_opens_a_group_and_selects_nothing(notebook):
    panel = notebook.show("explorer = wb.FabricExplorer(wb.clos(128, 16, 2))\nexplorer")
    notebook.click_box(panel, "rack3", clicks=2)
    assert notebook.run("print(explorer.focus, explorer.selected)") == "['rack3'] []\n"


def test_links_are_listed_completed_and_entered(notebook):
    panel = notebook.show("wb.WhatIf(wb.clos(16, 4, 4))")
    box = panel.get_by_label("Failed links")
    box.click()
    expect(panel.locator(".wb-completions [role=option]")).to_have_count(32)
    box.fill("spine2")
    expect(panel.locator(".wb-completions [role=option]")).to_have_count(4)
    box.press("ArrowDown")
    box.press("Enter")
    box.fill("LEAF1--SPINE2")
    box.press("Enter")
    expect(panel.locator(".wb-chip")).to_contain_text(["leaf0--spine2", "leaf1--spine2"])
    panel.get_by_title("Remove leaf0--spine2").click()
    expect(panel.locator(".wb-chip")).to_have_count(1)


def test_pasted_code_shows_the_view_and_leaves_variables_alone(notebook):
    panel = notebook.show("fabric = result = 'mine'\nwb.WhatIf(wb.clos(16, 4, 2, latency_us=0), routing='spray')")
    panel.get_by_text("Show the code").click()
    output = notebook.run_cell(panel.locator("pre").inner_text())
    expect(output).to_contain_text("job time: 20.13 ms")
    expect(output.locator(".gtitle")).to_have_count(2)
    assert notebook.run("print(fabric, result)") == "mine mine\n"


def test_the_old_answer_is_dimmed_while_the_kernel_is_busy(notebook, tmp_path):
    panel = notebook.show("wb.WhatIf(wb.clos(16, 4, 2))")
    release = tmp_path / "release"
    busy = f"import os, time\nwhile not os.path.exists({str(release)!r}): time.sleep(0.05)"
    notebook.page.evaluate(
        "code => void jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code })", busy
    )
    facts, before = panel.locator(".wb-facts"), panel.locator(".wb-facts").inner_text()
    panel.locator(".widget-hslider", has_text="Link speed").locator(".noUi-handle").press("ArrowLeft")
    expect(panel.locator(".wb-waiting")).to_have_count(1)
    expect(facts).to_have_css("opacity", "0.3")
    assert facts.inner_text() == before
    release.touch()
    notebook.settle(panel)
    expect(facts).to_have_css("opacity", "1")
    assert facts.inner_text() != before


def test_a_long_run_shows_progress_and_can_be_replaced_or_stopped(notebook):
    panel = notebook.show(
        """import time
from workbench.display import progress_bar
panel = wb.WhatIf(wb.clos(16, 4, 2, latency_us=0), routing='spray')
def describe(quick=panel._describe, is_slow=lambda: panel.link_gbps.value == 200):
    with progress_bar(4, "Thinking", "run") as bar:
        bar.update()
        for _ in range(10_000 * is_slow()):
            time.sleep(0.01), bar.update(0)
    return quick()
panel._describe = describe
panel"""
    )
    handle = panel.locator(".widget-hslider", has_text="Link speed").locator(".noUi-handle")
    handle.press("ArrowLeft")
    expect(panel.get_by_role("status")).to_contain_text("Thinking: 25%")
    handle.press("ArrowLeft")
    expect(panel.locator(".wb-facts")).to_contain_text("job time80.53 ms")  # 15/16 GiB at 100 Gb/s.
    notebook.settle(panel)
    handle.press("ArrowRight")
    panel.get_by_role("button", name="Stop").click()
    expect(panel.get_by_role("alert")).to_contain_text("Stopped")
    notebook.settle(panel)


HIDDEN_TEXT = """panel => {
    const edge = panel.getBoundingClientRect();
    const shown = [...panel.querySelectorAll("td, th, button, select, .widget-readout, .wb-facts b, svg text")]
        .filter((part) => part.checkVisibility() && part.textContent);
    const cut = (part) => {
        const { left, right, width } = part.getBoundingClientRect();
        const overflows = part instanceof HTMLElement && part.scrollWidth > part.clientWidth + 1 && part.clientWidth;
        return overflows || (width && (left < edge.left || right > edge.right));
    };
    return shown.filter(cut).map((part) => part.textContent);
}"""
BLANK_LABELS = """panel => [...panel.querySelectorAll(".bartext")]
    .filter((label) => label.getBoundingClientRect().width < 5).map((label) => label.textContent)"""


@pytest.mark.parametrize("subject", ["explorer", "what_if", "diff_viewer", "sharp_browser", "scheduler_browser"])
def test_nothing_is_cut_off_in_a_narrow_window(notebook, subject):
    panel = notebook.show(f"from tests.widgets import subjects\nwidget = subjects.{subject}()\nwidget")
    notebook.run("hasattr(widget, 'pin') and widget.pin()\nif hasattr(widget, 'compare'): widget.compare.value = True")
    for width in (750, 430, 1200):
        notebook.resize(width)
        notebook.settle(panel)
        assert panel.evaluate(HIDDEN_TEXT) == []
        if subject not in ("what_if", "scheduler_browser"):
            assert panel.evaluate(BLANK_LABELS) == []


@pytest.mark.parametrize("shown", ["wb.FabricExplorer", "wb.plot_fabric"])
def test_every_box_of_selene_has_its_label_beside_the_file_browser(notebook, shown):
    path = sample("infiniband/ibnetdiscover/selene-compute.txt.gz")
    notebook.resize(1000)
    notebook.page.evaluate("jupyterapp.shell.expandLeft()")
    output = notebook.run_cell(f"import workbench as wb\n{shown}(wb.read_fabric({json.dumps(str(path))}))")
    legible = (
        "output => [...output.querySelectorAll('.bartext')].filter(text => text.getBoundingClientRect().width > 7)"
    )
    try:
        notebook.page.wait_for_function(f"output => ({legible})(output).length === 79", arg=output.element_handle())
    finally:
        notebook.page.evaluate("jupyterapp.shell.collapseLeft()")
        notebook.resize(1200)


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


def test_a_widget_says_that_its_kernel_has_restarted(notebook):
    panel = notebook.show("wb.WhatIf(wb.clos(4, 2))")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(panel.get_by_role("status")).to_contain_text("Run the cell again")
    expect(panel.locator(".wb-facts")).to_have_css("opacity", "0.3")
    notebook.problems.clear()  # JupyterLab logs the lost connection.

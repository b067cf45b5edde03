from datetime import UTC, datetime

import polars as pl
import pytest

import workbench as wb
from tests.support import ROOT
from tests.widgets.driving import click, click_box, click_line, click_row, press, rerun, same_figure

RAILS = wb.clos(256, 4, 2, gpus_per_host=2, nics_per_host=2, rail_optimized=True, leaves_per_pod=16)
SMALL = wb.clos(8, 4, 2, latency_us=0)


def upload(explorer, name, content):
    file = {"name": name, "type": "", "size": len(content), "content": memoryview(content)}
    explorer.upload.value = (file | {"last_modified": datetime.now(UTC)},)


def test_clicks_drill_from_pods_to_the_inside_of_a_host_and_the_trail_leads_back():
    explorer = wb.FabricExplorer(RAILS)
    for label, focus in [("pod3", "pod3"), ("host100", "pod3"), ("host100", "host100")]:
        click_box(explorer, label)
        assert explorer.focus == [focus]
    assert {"gpu0", "gpu1", "scale_up"} <= {text.removeprefix("host100.") for text in explorer.figure.data[-1].text}
    assert same_figure(rerun(explorer, fabric=RAILS)["figure"], explorer.figure)
    press(explorer, "rack25")
    assert explorer.focus == ["rack25"]
    press(explorer, "Whole fabric")
    click(explorer, "annotations", 5)
    assert (explorer.focus, explorer.error) == (["pod5"], "")


def test_a_click_lists_the_links_of_a_switch_or_of_a_line():
    explorer = wb.FabricExplorer(SMALL)
    click_box(explorer, "spine1")
    assert explorer.table["link"].to_list() == ["leaf0--spine1", "leaf1--spine1"]
    click_row(explorer, 1)
    assert explorer.selected == ["leaf1", "spine1"]
    click_line(explorer, "host2 to leaf0")
    assert explorer.table["link"].to_list() == ["host2--leaf0"]


def test_search_opens_the_rack_of_one_hit_and_lists_many():
    explorer = wb.FabricExplorer(RAILS)
    explorer.search.value = "HOST77.gpu1"
    assert (explorer.selected, explorer.focus) == (["host77"], ["rack19"])
    explorer.search.value = "ost25"
    assert explorer.table["device"].to_list() == ["host25", *(f"host25{digit}" for digit in range(6))]
    explorer.search.value = "pod2"
    assert explorer.focus == ["pod2"]
    explorer.search.value = "laef7"
    assert "Did you mean 'leaf7'?" in explorer.error


def test_paths_between_two_endpoints():
    explorer = wb.FabricExplorer(SMALL)
    for host, button in [("host0", "Path from here"), ("host7", "Path to here")]:
        click_box(explorer, host)
        press(explorer, button)
    assert explorer.table["share"].to_list() == [1, 1, 0.5, 0.5, 0.5, 0.5]
    explorer.routing.value = "ecmp"
    assert explorer.table["share"].to_list() == [1] * 4
    assert rerun(explorer, fabric=SMALL)["link_values"].height == 4
    explorer.target.value = "nobody"
    assert "no node 'nobody'" in explorer.error
    explorer.target.value = ""
    assert (explorer.color.value, explorer.error) == ("tier", "")


def test_scrubbing_and_sensitivity_follow_the_run():
    second_s = {"source": ["host0"], "target": ["host7"], "bytes": ["50GB"]}
    result = wb.simulate(SMALL, wb.sequence(wb.compute(1), wb.flows(second_s, name="copy")))
    explorer = wb.FabricExplorer(SMALL, result)
    assert explorer.table["utilization"][0] == pytest.approx(0.5)
    for time_s, utilization in [(0.5, 0), (1.5, 1)]:
        explorer.time.value = time_s
        assert explorer.table["utilization"][0] == pytest.approx(utilization)
    assert explorer.figure.layout.title.text == "At 1.5 s: copy"
    assert same_figure(rerun(explorer, fabric=SMALL, result=result)["figure"], explorer.figure)
    explorer.color.value = "sensitivity"
    assert rerun(explorer, fabric=SMALL, result=result)["link_values"]["elasticity"].sum() == pytest.approx(-0.5)
    assert explorer.table["elasticity"].sum() == pytest.approx(-0.5)
    assert "another fabric" in wb.FabricExplorer(RAILS, result).error


def test_a_bad_upload_leaves_the_open_fabric_and_a_good_one_can_be_run():
    explorer = wb.FabricExplorer(SMALL)
    upload(explorer, "../notes.yaml", b"shopping: [milk]")
    assert explorer.error.startswith("notes.yaml does not describe a fabric")
    assert explorer.fabric is SMALL
    config = ROOT / "data/small.onex.yaml"
    upload(explorer, "mine.yaml", config.read_bytes())
    press(explorer, "Run its workload")
    assert (explorer.error, explorer.color.value) == ("", "utilization")
    assert explorer.result.jct_s == wb.run_config(config).jct_s
    assert "wb.read_fabric('mine.yaml')" in explorer.code


def test_an_empty_explorer_opens_a_path():
    explorer = wb.FabricExplorer()
    explorer.go_to("pod0")
    assert explorer.error == "Open a fabric first."
    explorer.path.value = "missing.yaml"
    assert "Cannot read missing.yaml" in explorer.error
    explorer.path.value = str(ROOT / "data/small.infra.yaml")
    assert same_figure(rerun(explorer)["figure"], explorer.figure)


def test_colouring_by_diff_and_by_sharp_tree():
    folder = ROOT / "data/infiniband"
    before, after = (wb.read_fabric(folder / f"{side}.ibnetdiscover.txt") for side in ("before", "after"))
    given = {"diff": wb.diff_fabrics(before, after), "sharp": wb.read_sharp_jobs(folder / "sharp-jobs.json")}
    explorer = wb.FabricExplorer(before, **given)
    for color, column in [("diff", "change"), ("SHARP trees", "job")]:
        explorer.color.value = color
        assert same_figure(rerun(explorer, fabric=before, **given)["figure"], explorer.figure)
        assert explorer.table.select(pl.col(column).first().is_not_null()).item()
        click_row(explorer, 0)
        assert explorer.error == ""

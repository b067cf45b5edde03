import polars as pl
import pytest

import workbench as wb
from tests.support import ROOT
from tests.widgets.driving import (
    assert_agrees,
    click,
    click_box,
    click_line,
    click_row,
    completions,
    enter,
    listed,
    parts,
    press,
    upload,
)
from workbench.widgets.parts import Canvas

RAILS = wb.clos(256, 4, 2, gpus_per_host=2, nics_per_host=2, rail_optimized=True, leaves_per_pod=16)
SMALL = wb.clos(8, 4, 2, latency_us=0)


def test_clicks_drill_from_pods_to_the_inside_of_a_host_and_the_trail_leads_back():
    explorer = wb.FabricExplorer(RAILS)
    for label, focus in [("pod3", "pod3"), ("host100", "pod3"), ("host100", "host100")]:
        click_box(explorer, label)
        assert explorer.focus == [focus]
    assert {"gpu0", "gpu1", "scale_up"} <= {text.removeprefix("host100.") for text in explorer.figure.data[-1].text}
    assert_agrees(explorer)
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
    assert explorer.table["share"].to_list() == [1, 0.5, 0.5, 0.5, 0.5, 1]
    explorer.routing.value = "ecmp"
    assert explorer.table["share"].to_list() == [1] * 4
    assert explorer.table["source"].to_list()[1:] == explorer.table["target"].to_list()[:-1]
    assert_agrees(explorer)
    explorer.target.value = "nobody"
    assert "no node 'nobody'" in explorer.error
    assert (explorer.figure.layout.title.text, explorer.table.height) == (SMALL.name, 12)
    enter(explorer.target, "HOST7")
    press(explorer, "Whole fabric")
    assert (explorer.source.value, explorer.table.height) == ("", 12)
    assert (explorer.color.value, explorer.error) == ("tier", "")


def test_a_path_gives_its_bottleneck_and_no_made_up_rate():
    narrow = wb.scale_links(SMALL, 1 / 8, links="leaf0--spine1")
    explorer = wb.FabricExplorer(narrow.with_capacity([1e9, *narrow.links["capacity_gbps"][1:]]))
    explorer.source.value, explorer.target.value = "host0", "host7"
    share = explorer.table.filter(link="leaf0--spine1")["share"][0]
    assert explorer.headline["bottleneck"] == f"{min(100 / share, 400):.0f} Gb/s"
    assert "unlimited" in listed(explorer).content["rows"][0]


def test_a_node_is_found_by_every_name_that_its_file_gives_it():
    explorer = wb.FabricExplorer(ROOT / "data/infiniband/before.ibnetdiscover.txt")
    nodes = explorer.fabric.nodes
    switch, hca = (nodes.filter(kind=kind).row(0, named=True) for kind in ("switch", "endpoint"))
    assert switch["description"] != switch["node"]
    for spelling in (switch["node"].upper(), f'"{switch["description"]}"', f"S-{switch['guid'][2:]}"):
        enter(explorer.search, spelling)
        assert explorer.selected == [switch["node"]]
        explorer.source.value, explorer.target.value = hca["host"].upper(), spelling
        assert (explorer.error, explorer.selected) == ("", [hca["node"], switch["node"]])


def test_enter_repeats_a_search_and_reads_an_edited_file_again(tmp_path):
    path = wb.write_fabric(SMALL, tmp_path / "mine.yaml", "infra")
    explorer = wb.FabricExplorer()
    assert completions(explorer.path, f"{tmp_path}/MI") == [str(path)]
    enter(explorer.path, str(path))
    wb.write_fabric(wb.clos(12, 4, 2), path, "infra")
    enter(explorer.path, str(path))
    assert explorer.headline["hosts"] == "12"
    for _ in range(2):
        enter(explorer.search, "rack2")
        assert explorer.focus == ["rack2"]
        explorer.go_to("rack0")


def test_a_click_on_a_picture_that_has_been_replaced_is_dropped():
    explorer = wb.FabricExplorer(RAILS)
    canvas = next(parts(explorer, Canvas))
    for message in [{"trace": "boxes", "point": 0, "scene": canvas.scene}] * 2:
        canvas._handle_custom_msg(message, [])
    assert (explorer.focus, explorer.selected) == (["pod0"], [])


def test_links_are_coloured_by_any_column_of_a_table_or_its_file(tmp_path):
    health = SMALL.links.select("link").with_columns(flaps=pl.Series([None, 0, 7, *[0] * 9]), status=pl.lit("ok"))
    health[2, "status"] = "flapping"
    for given in (health, wb.write_table(health, tmp_path / "health.csv")):
        explorer = wb.FabricExplorer(SMALL, link_values=given)
        assert explorer.table.select("link", "status").row(0) == (health["link"][2], "flapping")
        explorer.color.value = "flaps"
        assert explorer.table["flaps"].to_list() == [7, *[0] * 10, None]
        click_line(explorer, "flaps: no data")
        assert explorer.table["link"].to_list() == [health["link"][0]]
        assert_agrees(explorer)


def test_code_from_another_kernel_says_what_to_do():
    with pytest.raises(wb.WorkbenchError, match="Put your own object"):
        wb.widget_input("fabric-00000000")


def test_scrubbing_and_sensitivity_follow_the_run():
    second_s = {"source": ["host0"], "target": ["host7"], "bytes": ["50GB"]}
    result = wb.simulate(SMALL, wb.sequence(wb.compute(1), wb.flows(second_s, name="copy")))
    explorer = wb.FabricExplorer(SMALL, result)
    assert explorer.table["utilization"][0] == pytest.approx(0.5)
    for time_s, utilization in [(0.5, 0), (1.5, 1)]:
        explorer.time.value = time_s
        assert explorer.table["utilization"][0] == pytest.approx(utilization)
    assert explorer.figure.layout.title.text == "At 1.5 s: copy"
    assert_agrees(explorer)
    explorer.color.value = "sensitivity"
    assert_agrees(explorer)
    assert explorer.table["elasticity"].sum() == pytest.approx(-0.5)
    assert "another fabric" in wb.FabricExplorer(RAILS, result).error


def test_a_bad_upload_leaves_the_open_fabric_and_a_good_one_can_be_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explorer = wb.FabricExplorer(SMALL)
    upload(explorer, "../notes.yaml", b"shopping: [milk]")
    assert explorer.error.startswith("notes.yaml does not describe a fabric")
    assert explorer.fabric is SMALL
    assert list(tmp_path.iterdir()) == []
    config = ROOT / "data/small.onex.yaml"
    upload(explorer, "mine.yaml", config.read_bytes())
    press(explorer, "Run its workload")
    assert (explorer.error, explorer.color.value) == ("", "utilization")
    assert explorer.result.jct_s == wb.run_config(config).jct_s
    assert_agrees(explorer)
    upload(explorer, "mine.yaml", (ROOT / "data/small.infra.yaml").read_bytes())
    assert explorer.path.value == "uploads/mine-2.yaml"
    assert (tmp_path / "uploads/mine.yaml").read_bytes() == config.read_bytes()
    wb.set_limits(file_bytes=10)
    upload(explorer, "large.yaml", config.read_bytes())
    assert explorer.error.startswith("large.yaml is too large")


def test_an_empty_explorer_opens_a_path():
    explorer = wb.FabricExplorer()
    explorer.go_to("pod0")
    assert explorer.error == "Open a fabric first."
    explorer.path.value = "missing.yaml"
    assert "Cannot read missing.yaml" in explorer.error
    explorer.path.value = str(ROOT / "data/small.infra.yaml")
    assert_agrees(explorer)


def test_colouring_by_diff_and_by_sharp_tree():
    folder = ROOT / "data/infiniband"
    before, after = (folder / f"{side}.ibnetdiscover.txt" for side in ("before", "after"))
    explorer = wb.FabricExplorer(before, diff=after, sharp=folder / "sharp-jobs.json")
    for color, column in [("diff", "change"), ("SHARP trees", "job")]:
        explorer.color.value = color
        assert_agrees(explorer)
        assert explorer.table.select(pl.col(column).first().is_not_null()).item()
        click_row(explorer, 0)
        assert explorer.error == ""


def test_every_column_of_link_health_colours_the_picture():
    folder = ROOT / "data/operations/after"
    fabric = wb.read_fabric(folder / "ibnetdiscover.txt")
    run = wb.simulate(fabric, wb.all_reduce(8, "1GB"))
    health = wb.link_health(fabric, folder / "counters-1.csv", folder / "counters-2.csv", predicted=run)
    explorer = wb.FabricExplorer(fabric, link_values=health)
    for column in health.drop("link", "source", "target", "tier", "capacity_gbps").columns:
        explorer.color.value = column
        assert (explorer.error, explorer.table.columns[1]) == ("", column)
    explorer.color.value = "flaps"
    assert explorer.table["link"][0] == health.filter(status="flapping")["link"].item()


def test_measured_load_stands_beside_predicted_load_on_one_scale():
    run = wb.simulate(SMALL, wb.flows({"source": ["host0"], "target": ["host1"], "bytes": ["1GB"]}))
    measured = {"link": ["host1--leaf0", "host5--leaf1"], "utilization": [0.9, 0.4]}
    explorer = wb.FabricExplorer(SMALL, run, link_values=measured)
    explorer.color.value = "measured beside predicted"
    assert listed(explorer).content["rows"][0][:3] == ["host5--leaf1", "40.0%", "0.0%"]
    assert listed(explorer).content["rows"][1][:3] == ["host1--leaf0", "90.0%", "100.0%"]
    left, right = parts(explorer, Canvas)
    lines = [next(canvas.figure.select_traces({"name": "links"})) for canvas in (left, right)]
    assert [(line.marker.cmin, line.marker.cmax) for line in lines] == [(0, 1), (0, 1)]
    point = next(n for n, text in enumerate(lines[1].hovertext) if "host5 to leaf1" in text)
    right._handle_custom_msg({"trace": "links", "point": point}, [])
    assert explorer.table["link"].to_list() == ["host5--leaf1"]
    assert_agrees(explorer)


def test_link_values_are_read_as_a_spreadsheet_saves_them(tmp_path):
    saved = tmp_path / "load.csv"
    saved.write_bytes(b"Load on Tuesday;\r\n\r\nLink;Utilization\r\nhost1--leaf0;0,25\r\n;\r\nhost5--leaf1;0,5\r\n")
    explorer = wb.FabricExplorer(SMALL, link_values=saved)
    assert explorer.table.select("link", "utilization").rows()[:2] == [("host5--leaf1", 0.5), ("host1--leaf0", 0.25)]
    saved.write_text("link; load\nhost0--leaf0; 0.5\nhost1--leaf0; 1\nhost2--leaf0; #DIV/0!\n")
    assert "load holds '#DIV/0!' among numbers" in wb.FabricExplorer(SMALL, link_values=saved).error


def test_a_path_crosses_switches_whose_ports_are_nodes():
    explorer = wb.FabricExplorer(ROOT / "data/rails-256.infra.yaml")
    explorer.source.value, explorer.target.value = "host.0.gpu.0", "host.31.gpu.7"
    assert (explorer.headline["links"], explorer.table["target"][-1]) == ("36", "host.31.gpu.7")
    assert explorer.table.group_by("hop").agg(pl.sum("share"))["share"].to_list() == pytest.approx(
        [1] * int(explorer.headline["hops"])
    )


def test_cables_and_hosts_are_found_by_the_names_that_reports_print():
    explorer = wb.FabricExplorer(ROOT / "data/operations/after/ibnetdiscover.txt")
    cable = explorer.fabric.links.filter(pl.col("source").eq("gpu31 mlx5_6") | pl.col("target").eq("gpu31 mlx5_6"))
    for name in ("leaf3-6 port 8 to gpu31 mlx5_6", "GPU31 mlx5_6 port 1 to leaf3-6 port 8", "leaf3-6 port 8"):
        enter(explorer.search, name)
        assert (explorer.error, explorer._link) == ("", cable.filter(~pl.col("internal"))["link"].item())
    enter(explorer.search, "gpu[00-03,08-11]")
    assert explorer.headline["matches"] == "8"
    enter(explorer.search, "leaf3-6 port 8 to gpu00 mlx5_0")
    assert "No name, GUID or cable" in explorer.error

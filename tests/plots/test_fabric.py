import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.plots.fabrics import torus
from tests.support import sample
from workbench.plots.fabric_boxes import HIGHLIGHT_FILL, SMALLEST_FONT_PX
from workbench.plots.fabric_view import MOST_IN_ROW, fabric_view

SMALL = wb.clos(8, 4, 2)


def trace(figure, name):
    return next(figure.select_traces({"name": name}))


def assert_tidy(view):
    """Every device in focus is in one box, and no two boxes overlap."""
    boxes = view.boxes.sort("row", "x")
    gaps = (pl.col("x") - pl.col("width") / 2 - (pl.col("x") + pl.col("width") / 2).shift()).over("row")
    assert boxes.select((gaps > 0).all()).item()
    assert boxes["x"].is_between(0, 1).all()
    assert boxes["units"].explode(empty_as_null=False).is_unique().all()
    in_focus = view.fabric.nodes.select(pl.coalesce("host", "device").is_in(view.devices["device"].implode()))
    assert (view.box_of_node[in_focus.to_series().to_numpy()] >= 0).all()


def test_tiers_stand_in_rows_with_each_leaf_over_its_hosts():
    figure = wb.plot_fabric(SMALL)
    boxes = trace(figure, "boxes")
    x, base = (dict(zip(boxes.text, values, strict=True)) for values in (boxes.x, boxes.base))
    assert base["host0"] == base["host7"] < base["leaf0"] == base["leaf1"] < base["spine0"]
    assert x["leaf1"] == pytest.approx(np.mean([x[f"host{number}"] for number in range(4, 8)]))
    assert len(trace(figure, "links").x) == 8 + 2 * 2


def test_parallel_cables_are_one_line_with_their_largest_value():
    doubled = SMALL.replace(links=pl.concat([SMALL.links, SMALL.links.tail(1)]).drop("link"))
    values = {"link": ["leaf1--spine1", "leaf1--spine1#2"], "elasticity": [-0.75, 0.25]}
    hovers = trace(wb.plot_fabric(doubled, link_values=values), "links").hovertext
    assert len(hovers) == 12
    assert "<b>leaf1 to spine1</b><br>2 links, 1.6 Tb/s<br>elasticity: -0.75 (the largest)" in hovers


def test_texts_and_down_links_get_lines_of_their_own():
    changes = {"link": ["host0--leaf0", "host1--leaf0"], "change": ["added", "changed"]}
    figure = wb.plot_fabric(wb.fail_links(SMALL, "leaf0--spine0"), link_values=changes)
    assert [line.name for line in figure.data if line.showlegend] == ["added", "changed", "down"]


@pytest.mark.parametrize("options", [{}, {"leaves_per_pod": 32}])
def test_16384_endpoints_fit_in_a_few_boxes(options):
    view = fabric_view(wb.clos(16384, 32, 16, **options))
    assert_tidy(view)
    assert view.boxes.group_by("row").len()["len"].max() <= MOST_IN_ROW
    assert view.boxes.filter(kind="host")["units"].list.len().sum() == 16384


def test_a_highlighted_host_marks_the_rack_that_hides_it():
    boxes = trace(wb.plot_fabric(wb.clos(128, 16), highlight=["host37"]), "boxes")
    (marked,) = np.flatnonzero(np.array(boxes.marker.color) == HIGHLIGHT_FILL)
    assert boxes.text[marked].startswith("rack2")


def test_a_host_opens_to_its_parts_under_its_rails():
    fabric = wb.clos(4, 2, 1, gpus_per_host=4, nics_per_host=2, rail_optimized=True)
    rows = fabric_view(fabric, "host3").boxes.sort("row", "x").group_by("row", maintain_order=True)
    assert rows.agg(pl.col("units").list.first())["units"].to_list() == [
        ["host3.scale_up"],
        [f"host3.gpu{number}" for number in range(4)],
        ["host3.nic0", "host3.nic1"],
        ["leaf2", "leaf3"],
    ]


@pytest.mark.parametrize(
    ("sizes", "columns", "rows"), [((3, 5), 5, 3), ((4, 4, 4), 16, 4), ((16, 16, 16), 16, 16), ((30,), 6, 5)]
)
def test_a_torus_is_a_grid_of_its_own_dimensions(sizes, columns, rows):
    view = fabric_view(torus(*sizes))
    assert_tidy(view)
    assert (view.boxes["x"].n_unique(), view.boxes["row"].n_unique()) == (columns, rows)


@given(st.data())
def test_any_graph_draws_tidily_at_any_focus(data):
    count = data.draw(st.integers(1, 14))

    def column(values):
        return data.draw(st.lists(st.sampled_from(values), min_size=count, max_size=count))

    names = [f"n{number}" for number in range(count)]
    nodes = {
        "node": names,
        "kind": column(["endpoint", "endpoint", "switch", "component"]),
        "device": column([None, None, None, "a", "b"]),
        "pod": column([None, "p", "q"]),
        "rack": column([None, "r", "s"]),
    }
    links = {"source": column(names), "target": column(names), "capacity_gbps": column([0, 100, 1e9])}
    fabric, focus = wb.Fabric(nodes, links), data.draw(st.sampled_from([None, *names]))
    assert_tidy(fabric_view(fabric, focus))
    assert trace(wb.plot_fabric(fabric, focus=focus, color="capacity_gbps"), "boxes").text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"focus": "rack9"}, "no pod, rack or device 'rack9'"),
        ({"highlight": ["hots1"]}, "Did you mean 'host1'"),
        ({"color": "teir"}, "Did you mean 'tier'"),
        ({"link_values": {"cable": ["x"]}}, "needs a column 'link'"),
        ({"link_values": {"link": ["x"], "load": [1]}}, "no link 'x'"),
        ({"link_values": {"link": ["host0--leaf0"], "a": [1], "b": [2]}}, "Say which column"),
        ({"result": SMALL}, "Expected the result of wb.simulate"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.plot_fabric(SMALL, **options)


def test_selene_is_drawn_by_rack_and_pod():
    view = fabric_view(wb.read_fabric(sample("infiniband/ibnetdiscover/selene-compute.txt.gz")))
    assert_tidy(view)
    assert view.boxes.filter(kind="switch")["units"].list.len().sum() == 666
    assert view.boxes.group_by("row").len()["len"].max() <= MOST_IN_ROW


def test_a_text_keeps_its_colour_in_every_focus():
    whole, spine = (wb.plot_fabric(SMALL, color="tier", focus=focus) for focus in (None, "spine0"))
    assert trace(whole, "leaf-spine").line.color == trace(spine, "leaf-spine").line.color


@pytest.mark.parametrize(
    ("options", "names"),
    [({"planes": 2}, ["plane0", "plane1"]), ({"rails": "only"}, ["rail0", "rail1", "rail2", "rail3"]), ({}, [])],
)
def test_separate_networks_stand_side_by_side(options, names):
    fabric = wb.fat_tree(32, 16, gpus_per_host=4, **options)
    view = fabric_view(fabric)
    assert_tidy(view)
    assert [name.text for name in wb.plot_fabric(fabric).layout.annotations] == names
    spans = view.boxes.filter(kind="switch").group_by("pod").agg(left=pl.min("x"), right=pl.max("x")).sort("left")
    assert (spans["left"][1:] > spans["right"][:-1]).all()
    for name in names:
        assert fabric_view(fabric, name).devices.height * len(names) == fabric.nodes.filter(kind="switch").height


def test_storage_and_the_switches_inside_racks_are_not_counted_as_hosts():
    figure = wb.plot_fabric(wb.fat_tree(36, gpus_per_host=4, hosts_per_domain=18, storage=5))
    assert figure.layout.yaxis.ticktext[:2] == ("<b>scale-up</b><br>2", "<b>host</b><br>36<br><b>storage</b><br>5")


@pytest.mark.parametrize(
    "build",
    [
        lambda: wb.fat_tree(1024, storage=40),
        lambda: wb.fat_tree(256, 128, 200, planes=4),
        lambda: wb.fat_tree(256, rails="only"),
        lambda: wb.fat_tree(288, gpus_per_host=4, hosts_per_domain=18),
        lambda: wb.dragonfly(33, 8, 4, 4, storage=33),
        lambda: wb.dragonfly(5, 4, 4, 2, spines_per_group=4),
    ],
)
def test_every_topology_leaves_room_for_its_labels(build):
    fabric = build()
    for width_px in (400, 1000):
        view = fabric_view(fabric, width_px=width_px)
        assert_tidy(view)
        assert view.boxes["width"].min() * view.plot_px >= SMALLEST_FONT_PX

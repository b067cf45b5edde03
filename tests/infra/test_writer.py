import networkx as nx
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.infra.test_samples import COUNTS
from tests.support import sample
from workbench.formats.documents import format_yaml, parse_yaml
from workbench.formats.infra.reader import parse_infra
from workbench.formats.infra.writer import infra_document


def shape(fabric):
    """A graph with everything that a simulation depends on, and no names."""
    graph = nx.Graph()
    rank = {name: position for position, name in enumerate(fabric.endpoints)}
    for node, kind, device, host in fabric.nodes.select("node", "kind", "device", "host").rows():
        graph.add_node(node, label=(kind, rank.get(node)))
        graph.add_node(("device", device), label=("device", host is None))
        graph.add_edge(node, ("device", device))
    for link in fabric.links.iter_rows(named=True):
        graph.add_node(
            ("link", link["link"]), label=(link["capacity_gbps"], link["latency_us"], link["tier"] == "scale-up")
        )
        graph.add_edges_from((("link", link["link"]), link[end]) for end in ("source", "target"))
    return nx.weisfeiler_lehman_graph_hash(graph, node_attr="label", iterations=6)


@pytest.mark.parametrize("name", COUNTS)
def test_samples_read_back_the_same(name, tmp_path):
    fabric = wb.read_fabric(sample(f"infra/{name}"))
    assert shape(wb.read_fabric(wb.write_fabric(fabric, tmp_path / "copy.json", "infra"))) == shape(fabric)


@pytest.mark.parametrize("file_name", ["a.json", "a.yaml", "a.YML.gz"])
def test_a_clos_reads_back_with_shared_templates(file_name, tmp_path):
    fabric = wb.clos(8, 2, 2, 2, gpus_per_host=4, nics_per_host=2, scale_up_gbps=900, leaves_per_pod=2, latency_us=0.35)
    back = wb.read_fabric(wb.write_fabric(fabric, tmp_path / file_name, format="infra"))
    assert shape(back) == shape(fabric)
    assert back.summary().equals(fabric.summary())
    assert back.endpoints[5] == "host.1.gpu.1"
    document = infra_document(fabric)
    assert {name: entry["count"] for name, entry in document["deviceInstances"].items()} == {
        "host": 8, "leaf": 4, "spine": 4, "core": 4
    }  # fmt: skip
    assert list(document["inventory"]["devices"]) == ["host", "leaf", "spine", "core"]


@st.composite
def fabrics(draw):
    """Hosts with odd names and several nodes, and switches, joined at random."""
    names = st.one_of(st.text(min_size=1, max_size=6), st.sampled_from(["host1", "host2", "a.b", "1e3", "no", "007"]))
    boxes = draw(st.lists(names, min_size=2, max_size=5, unique=True))
    hosts = draw(st.integers(1, len(boxes)))
    nodes = [{"node": f"switch {box}", "kind": "switch"} for box in boxes[hosts:]]
    for number, host in enumerate(boxes[:hosts]):
        kinds = ["endpoint", *draw(st.lists(st.sampled_from(["endpoint", "component"]), max_size=3))]
        nodes += [
            {"node": f"{host}/{draw(names)}{number}{part}", "kind": kind, "host": host}
            for part, kind in enumerate(kinds)
        ]
    pairs = st.lists(st.sampled_from([node["node"] for node in nodes]), min_size=2, max_size=2, unique=True)
    link = st.tuples(pairs, st.sampled_from([0, 1, 400, 1e9]), st.floats(0, 1e6))
    links = [
        {"source": source, "target": target, "capacity_gbps": gbps, "latency_us": latency_us}
        for (source, target), gbps, latency_us in draw(st.lists(link, max_size=8))
    ]
    return wb.Fabric(nodes, links)


@given(fabrics())
def test_write_then_read_is_the_identity(fabric):
    back = parse_infra(parse_yaml(format_yaml(infra_document(fabric)), "copy"), "copy")
    assert shape(back) == shape(fabric)


def test_what_the_format_cannot_express_is_refused_and_the_old_file_stays(tmp_path):
    fabric = wb.clos(4, 2, spines=3, gpus_per_host=2, scale_up_gbps=900, sharp=True)
    nodes = fabric.nodes.sort(pl.col("node").str.slice(-1), maintain_order=True).with_columns(
        uplink_mode=pl.lit("spray")
    )
    path = tmp_path / "old.json"
    path.write_text("old")
    with pytest.raises(wb.ValidationError) as caught:
        wb.write_fabric(fabric.replace(nodes=nodes), path, "infra")
    problems = [fault.problem for fault in caught.value.faults]
    for problem, words in zip(problems, ["whole number", "ranks of a host", "SHARP", "load balancing"], strict=True):
        assert words in problem
    assert "'leaf0--spine0'" in caught.value.faults[0].place
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("nodes", "links", "words"),
    [
        ([("a", "endpoint", None, None)], [("a", "a")], "cannot end where it starts"),
        ([("a", "component", None, "h")], [], "would read back as a switch"),
        ([("a", "switch", "s", None), ("b", "switch", "s", None)], [], "would read back with a crossbar"),
    ],
)
def test_shapes_that_would_change_are_refused(nodes, links, words):
    fabric = wb.Fabric(
        pl.DataFrame(nodes, schema=["node", "kind", "device", "host"], orient="row"),
        [{"source": source, "target": target, "capacity_gbps": 1} for source, target in links],
    )
    with pytest.raises(wb.ValidationError, match=words):
        infra_document(fabric)

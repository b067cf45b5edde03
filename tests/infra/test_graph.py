import pytest

import workbench as wb
from tests.infra.documents import cables, device, edge, faults, graph, read, warned


def annotated(**annotations):
    return {"infrastructure": graph(), "annotations": annotations}


def ranks(*names_and_ranks):
    return annotated(
        nodes=[{"name": name, "attributes": [{"attribute": "rank", "value": rank}]} for name, rank in names_and_ranks]
    )


@pytest.mark.parametrize(
    ("index", "hosts"),
    [("", [0, 1, 2, 3]), ("[1:3]", [1, 2]), ("[::2]", [0, 2]), ("[-1]", [3]), ("[::-1]", [3, 2, 1, 0]), (".2", [2])],
)
def test_slices_are_pythons(index, hosts):
    fabric = read(graph(edge(f"host{index} nic[0]", "leaf port[0]", scheme="many2many")))
    assert cables(fabric) == [(f"host.{host}.nic.0", "leaf.0.port.0") for host in hosts]


def test_an_end_lists_instances_first():
    assert cables(read(graph()))[:3] == [
        ("host.0.nic.0", "leaf.0.port.0"),
        ("host.0.nic.1", "leaf.0.port.1"),
        ("host.1.nic.0", "leaf.0.port.2"),
    ]


def test_a_set_crossed_with_itself_has_one_link_per_pair():
    fabric = read(graph(edge("host nic[0]", "host nic[0]", scheme="many2many")))
    assert len(cables(fabric)) == 4 * 3 // 2
    assert not warned(fabric, "same pairs")


def test_a_ring_closes():
    fabric = read(graph(edge("host nic[0]", "host nic[0]", scheme="ring")))
    assert cables(fabric) == [(f"host.{host}.nic.0", f"host.{(host + 1) % 4}.nic.0") for host in range(4)]


@pytest.mark.parametrize(
    ("edges", "count", "warning"),
    [
        ([edge("host nic", "leaf port[0:3]")], 3, "edges[0] joins 8 ends to 3"),
        ([edge("host nic", "leaf port[0:9]")], 8, "edges[0] slices 'port' past its count of 8"),
        ([edge("host nic", "leaf port"), edge("leaf port", "host nic")], 8, "same pairs as edges[0]"),
        ([edge("host nic", "host nic")], 0, "edges[0] joins each end to itself"),
    ],
)
def test_what_is_cut_short_is_said(edges, count, warning):
    fabric = read(graph(*edges))
    assert len(cables(fabric)) == count
    assert warned(fabric, warning)


@pytest.mark.parametrize(
    ("physical", "gbps", "latency_us"),
    [
        ({"bandwidth": {"gigabytes_per_second": 12.5}, "latency": {"ms": 0.002}}, 100, 2),
        ({"bandwidth": {"gigatransfers_per_second": 2.5}, "latency": {"choice": "ns", "ns": 500}}, 40, 0.5),
        ({"bandwidth": {"choice": "gigatransfers_per_second"}, "latency": {"choice": "ns"}}, 100, 0),
    ],
)
def test_units(physical, gbps, latency_us):
    document = graph()
    document["links"][0]["physical"] = physical
    assert set(read(document).links.filter(internal=False).select("capacity_gbps", "latency_us").rows()) == {
        (gbps, latency_us)
    }


def test_nested_devices_are_part_of_their_host():
    document = graph(edge("host card[0].port[1]", "leaf port[0:4]"))
    bus = {"ep1": {"component": "xpu"}, "ep2": {"device": "card[0:2]", "component": "chip"}, "link": "pcie"}
    document["devices"][0] = device("server", [bus], xpu=("npu", 2), card=("device", 2))
    document["devices"].append(
        device("card", [edge("chip", "port", "serdes", "many2many")], chip=("cpu", 1), port=("port", 2))
    )
    fabric = read(document)
    assert cables(fabric)[3] == ("host.3.card.0.port.1", "leaf.0.port.3")
    assert fabric.nodes.filter(host="host.3").height == 2 + 2 * 3
    assert ("host.3.xpu.1", "host.3.card.1.chip.0") in fabric.links.select("source", "target").rows()


def test_a_rack_of_nothing_but_devices_holds_separate_hosts_and_switches():
    document = graph()
    rack = device("rack", [edge("server.nic", "switch.port", "dac")], server=("device", 4), switch=("device", 1))
    document |= {"instances": [{"name": "rack", "device": "rack", "count": 2}], "edges": []}
    document["devices"].append(rack)
    fabric = read(document)
    assert fabric.nodes["host"].drop_nulls().n_unique() == 8
    assert fabric.nodes.filter(kind="switch")["device"].to_list() == ["rack.0.switch.0", "rack.1.switch.0"]


def test_all_faults_come_at_once():
    document = graph(
        edge("host[4] nic", "leaf port"),
        edge("host nci", "leaf port", link="eht"),
        edge("host[0:2 nic", "leaf port[::0]"),
        edge("host[2:1] nic", "leaf port.lane"),
        edge("host nic", "leaf port", scheme="one2many"),
    )
    document["devices"][1]["components"] += [
        {"name": "fan", "count": 1},
        {"name": "switch", "count": 1, "choice": "device"},
        {"name": "a.b", "count": True, "choice": "cpu"},
    ]
    document["links"] += [{"name": "eth"}, {"name": "x", "physical": {"latency": {"choice": "us", "ns": 1}}}]
    document["instances"][0]["descripton"] = "servers"
    expected = [
        "devices[1].components[2]: has no choice",
        "devices[1].components[3].name: 'switch' contains itself",
        "components[4]: 'a.b' cannot be a name",
        "components[4].count: should be a number",
        "links[1].name: 'eth' is used twice",
        "links[2].physical.latency: chooses us but gives ns",
        "instances[0].descripton: unknown key 'descripton'. Did you mean 'description'?",
        "edges[0]: there is no host.4",
        "edges[1]: unknown component 'nci'. Did you mean 'nic'?",
        "edges[1]: unknown link 'eht'. Did you mean 'eth'?",
        "edges[2].ep1: cannot read 'host[0:2'",
        "edges[2].ep2: cannot read 'port[::0]'",
        "edges[3]: the slice of 'host' selects nothing",
        "edges[3]: 'port' is no device",
        "edges[4].scheme: 'one2many' is not a choice",
    ]
    found = faults(document)
    assert len(found) == len(expected)
    for fault, words in zip(found, expected, strict=True):
        assert words in fault


def test_ranks_order_the_endpoints():
    fabric = read(ranks(("host.3.xpu.1", "0"), ("host[1]xpu[0]", "5"), ("host[2].xpu[0]", 1)))
    assert fabric.endpoints[:4] == ["host.3.xpu.1", "host.2.xpu.0", "host.1.xpu.0", "host.0.xpu.0"]
    assert warned(fabric, "Only 3 of 8 endpoints have a rank")
    assert warned(fabric, "The ranks have gaps")
    assert cables(fabric) == cables(read(graph()))


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (ranks(("host.0.xpu.0", "first")), "the rank 'first' is not a whole number"),
        (ranks(("host[0]", "0")), "gives rank 0 to 2 endpoints"),
        (ranks(("host.0.xpu.0", "0"), ("host.0.xpu.1", "0")), "rank 0 is given twice"),
        (ranks(("host.0.xpu.0", "0"), ("host.0.xpu.0", "1")), "has rank 0 already"),
        (ranks(("hots.0.xpu.0", "0")), "annotations.nodes[0].name: unknown instance 'hots'"),
        (annotated(links=[{"name": "eht"}]), "Did you mean 'eth'?"),
        (annotated(edges=[{"ep1": "host[0]", "ep2": "host[1]"}]), "no edge joins"),
        (annotated(nodse=[]), "Did you mean 'nodes'?"),
    ],
)
def test_bad_annotations(document, words):
    (fault,) = faults(document)
    assert words in fault


def test_other_annotations_become_columns():
    def note(value):
        return {"attributes": [{"attribute": "owner", "value": value}]}

    fabric = read(
        annotated(
            nodes=[{"name": "host[0:2]", **note("ml")}],
            links=[{"name": "eth", **note("network")}],
            edges=[{"ep1": "leaf", "ep2": "host[3]", **note("lab")}],
            graph=[{"attribute": "name", "value": "Zürich"}],
        )
    )
    assert fabric.name == "Zürich"
    assert fabric.nodes["annotation_owner"].count() == 2 * 4
    assert fabric.links.filter(internal=False)["annotation_owner"].to_list() == ["network"] * 6 + ["lab"] * 2
    assert warned(fabric, "'annotation_owner'")


@pytest.mark.parametrize(("limit", "value"), [("nodes", 4 * 4 + 9), ("links", 4 * 2 + 8 + 8)])
def test_limits_are_exact_and_adjustable(limit, value):
    wb.set_limits(**{limit: value})
    assert len(read(graph()).endpoints) == 8
    wb.set_limits(**{limit: value - 1})
    with pytest.raises(wb.LimitError, match=f"{limit} limit"):
        read(graph())

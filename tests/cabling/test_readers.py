"""One small fabric in every format, and the faults that each can have."""

import json

import networkx as nx
import pandas as pd
import polars as pl
import pytest

import workbench as wb

CABLES = [
    ("gpu1", "eth1", "leaf1", "swp1"),
    ("gpu2", "eth1", "leaf2", "swp1"),
    ("leaf1", "swp49", "spine1", "swp1"),
    ("leaf1", "swp50", "spine1", "swp2"),
    ("leaf2", "swp49", "spine1", "swp3"),
]
HEADER = "A Device,A Port,Z Device,Z Port"
CSV = "\n".join([HEADER, *map(",".join, CABLES)])
TABLE = pl.DataFrame(CABLES, HEADER.split(","), orient="row")
LINKS = [
    ("gpu1 eth1--leaf1[swp1]", "host-leaf"),
    ("gpu2 eth1--leaf2[swp1]", "host-leaf"),
    ("leaf1[swp49]--spine1[swp1]", "leaf-spine"),
    ("leaf1[swp50]--spine1[swp2]", "leaf-spine"),
    ("leaf2[swp49]--spine1[swp3]", "leaf-spine"),
]


def read(folder, text, name="cabling", **options):
    (folder / name).write_text(text, encoding="utf-8")
    return wb.read_fabric(folder / name, **options)


def links(fabric):
    return fabric.links.select("link", "tier").rows()


def codes(fabric):
    return [notice.code for notice in fabric.warnings]


def end(device, port, kind="interface"):
    return {"object_type": f"dcim.{kind}", "object": {"name": port, "device": {"name": device}}}


def netbox(cables, **page):
    results = [{"id": n, "a_terminations": a, "b_terminations": b} for n, (a, b) in enumerate(cables, 1)]
    return json.dumps({"count": len(results), "results": results, **page})


NETBOX = [([end(a, p)], [end(b, q)]) for a, p, b, q in CABLES]
TEXTS = {
    "csv": CSV,
    "both ends": CSV + "".join(f"\n{b},{q},{a},{p}" for a, p, b, q in CABLES),
    "semicolons under a title": "Hall 2\n\n" + CSV.replace(",", " ; ").replace("\n", "\n;;;\n"),
    "tabs": CSV.replace(",", "\t").replace("A Device", "a device"),
    "netbox": netbox(NETBOX),
    "dot": "graph G {\n" + "".join(f'"{a}":"{p}" -- "{b}":"{q}"\n' for a, p, b, q in CABLES) + "}",
    "containerlab": "topology:\n  nodes: {gpu1: , gpu2: , leaf1: , leaf2: , spine1: }\n  links:\n"
    + "".join(f'  - endpoints: ["{a}:{p}", "{b}:{q}"]\n' for a, p, b, q in CABLES),
    "graphml": '<graphml><graph edgedefault="undirected">'
    + "".join(f'<edge source="{a}" sourceport="{p}" target="{b}" targetport="{q}"/>' for a, p, b, q in CABLES)
    + "</graph></graphml>",
}


@pytest.mark.parametrize("form", TEXTS)
def test_every_text_gives_the_same_fabric(form, tmp_path):
    fabric = read(tmp_path, TEXTS[form], link_gbps=200)
    assert (links(fabric), fabric.warnings, fabric.network) == (LINKS, [], "roce")
    assert set(fabric.links["capacity_gbps"]) == {200}


def test_dot_with_subgraphs_defaults_and_comments(tmp_path):
    text = """# A plan.
    strict graph "plan" {
        rankdir=LR; node [function=host]; gpu1 [label=<<b>#1</b>>]
        NODE [function=leaf]
        edge [speed="100G"]  // gpu1 -- gone
        subgraph rack { edge [speed="400G" /* ] */]; gpu1:eth1:n -- "leaf" + "1":"swp1" }
        { leaf1 -- leaf2 [speed="50G"] } -- spine1 [url="http://a.example/#b"][headport=swp9]
    }"""
    assert sorted(read(tmp_path, text).links.select("link", "capacity_gbps").rows(), key=str) == [
        ("gpu1 eth1--leaf1[swp1]", 400),
        ("leaf1--leaf2", 50),
        ("leaf1--spine1[swp9]", 100),
        ("leaf2--spine1[swp9]", 100),
    ]


@pytest.mark.parametrize("form", ["dot", "graphml", "node-link"])
def test_the_network_asked_for_picks_the_cables_of_a_graph_file(form, tmp_path):
    edges = [("gpu1", "leaf1", "ib"), ("gpu2", "leaf1", "ib"), ("gpu3", "leaf2", "ethernet")]
    graph = nx.MultiGraph([(a, b, {"protocol": protocol}) for a, b, protocol in edges])
    text = {
        "dot": "graph G {" + "; ".join("{} -- {} [protocol={}]".format(*edge) for edge in edges) + "}",
        "graphml": "\n".join(nx.generate_graphml(graph)),
        "node-link": json.dumps(nx.node_link_data(graph, edges="edges")),
    }[form]
    assert read(tmp_path, text, network="roce").endpoints == ["gpu3"]
    assert read(tmp_path, text).endpoints == ["gpu1", "gpu2"]


def test_so_does_every_table_and_graph(tmp_path):
    graph = nx.MultiDiGraph([(a, b, {"source_port": p, "target_port": q}) for a, p, b, q in CABLES])
    TABLE.write_excel(tmp_path / "plan.xlsx", position="C4")
    tables = [TABLE, TABLE.lazy(), TABLE.to_arrow(), pd.DataFrame(TABLE.to_dict(as_series=False)), TABLE.to_dicts()]
    for source in (*tables, graph, tmp_path / "plan.xlsx", wb.read_fabric(TABLE).links):
        assert links(wb.read_fabric(source)) == LINKS


def test_lldp_views_are_joined_whatever_the_domain(tmp_path):
    both = [*CABLES, *((b, q, a, p) for a, p, b, q in CABLES)]
    for switch in ("leaf1", "leaf2", "spine1"):
        heard = [
            {"port": p, "neighborDevice": b + ".example" * (b[0] != "g"), "neighborPort": q}
            for a, p, b, q in both
            if a == switch and (a, p) != ("spine1", "swp2")
        ]
        (tmp_path / f"{switch}.lldp.json").write_text(json.dumps({"lldpNeighbors": heard}))
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\0\xff")
    fabric = wb.read_fabric(tmp_path)
    assert (links(fabric), codes(fabric)) == (LINKS, ["one-sided-cable", "skipped-files"])
    assert wb.lint_fabric(fabric).filter(check="one_sided").select("node", "interface").rows() == [("leaf1", "swp50")]


def test_two_views_of_a_fabric_are_not_mixed(tmp_path):
    for name in ("csv", "dot"):
        (tmp_path / name).write_text(TEXTS[name])
    with pytest.raises(wb.WorkbenchError, match="different views"):
        wb.read_fabric(tmp_path)


def test_unknown_columns_are_listed_and_the_mapping_shown_works(tmp_path):
    text = CSV.replace(HEADER, "Von,Buchse,Nach,Dose")
    columns = {"source": "Von", "source_port": "Buchse", "target": "Nach", "target_port": "Dose"}
    with pytest.raises(wb.WorkbenchError, match="Its columns are 'Von', 'Buchse', 'Nach', 'Dose'") as raised:
        read(tmp_path, text)
    assert f"columns={columns}" in str(raised.value)
    assert links(read(tmp_path, text, columns=columns)) == LINKS


@pytest.mark.parametrize(
    ("heading", "cell", "gbps"),
    [
        ("Speed", "400G", 400),
        ("Speed", "25 GbE", 25),
        ("Speed", "2xNDR", 200),
        ("Speed", "100000", 100),
        ("Rate (Gb/s)", '"2,5"', 2.5),
        ("Rate (Gb/s)", '"1,600"', 1600),
        ("Rate (Gb/s)", "1.600", 1600),
        ("Rate (Gb/s)", '"2,500"', 2.5),
        ("Rate (Gb/s)", "400.000", 400),
        ("Rate (Mb/s)", "100.000", 100),
        ("speed_mbps", "800", 0.8),
    ],
)
def test_rates(heading, cell, gbps, tmp_path):
    fabric = read(tmp_path, f"{HEADER},{heading}\ngpu1,eth1,leaf1,swp1,{cell}")
    assert (fabric.links["capacity_gbps"].to_list(), fabric.warnings) == ([gbps], [])


def test_lengths_and_those_that_could_be_thousands():
    fabric = wb.read_fabric(
        TABLE.with_columns(length=pl.Series(["0,5m", "10 ft", "1 200", "1.200", "1,200"])), link_gbps=1
    )
    assert fabric.links["length_m"].to_list() == [0.5, pytest.approx(3.048), 1200, None, None]
    assert codes(fabric) == ["unread-number"]


def test_a_missing_rate_is_the_usual_one_and_is_said():
    fabric = wb.read_fabric(TABLE.with_columns(speed=pl.Series(["100G", "100G", "200G", None, "100G"])))
    assert fabric.links["capacity_gbps"].to_list() == [100, 100, 200, 100, 100]
    assert codes(fabric) == ["missing-rate"]
    assert "leaf1[swp50]" in fabric.warnings[0]


def test_a_management_network_is_no_short_cut_and_no_fault(tmp_path):
    extra = "".join(f"\n{name},{port},sw9,{n}" for n, (name, port) in enumerate([("gpu1", "bmc"), ("gpu2", "bmc")]))
    fabric = read(tmp_path, CSV + extra + "\nleaf1,eth0,sw9,7", link_gbps=100, network="ideal")
    assert fabric.endpoints == ["gpu1 eth1", "gpu2 eth1"]
    assert fabric.summary().filter(tier="management").select("links", "links_down").row(0) == (3, 0)
    assert wb.lint_fabric(fabric)["check"].to_list() == ["few_uplinks"]
    assert wb.cable_list(fabric.replace(network="roce")).height == len(CABLES)
    flow = wb.flows({"source": ["gpu1 eth1"], "target": ["gpu2 eth1"], "bytes": [1e9]})
    assert wb.simulate(fabric, flow).links.filter(pl.col("bytes") > 0).height == 4


def test_tiers_that_the_shape_leaves_open_do_not_depend_on_the_order():
    cables = [{"from": a, "to": b, "speed": "1G"} for a, b in [("sw1", "sw2"), ("sw2", "sw1")]]
    assert len({tuple(wb.read_fabric([cable]).nodes["node"]) for cable in cables * 4}) == 1


def test_guessed_roles_are_said_and_can_be_given():
    table = {"from": ["ant", "bee", "cat"], "to": ["hub"] * 3, "speed": ["1G"] * 3}
    assert (wb.read_fabric(table).endpoints, codes(wb.read_fabric(table))) == (["ant", "bee", "cat"], ["guessed-kinds"])
    told = wb.read_fabric(table, devices={"c*": "spine", "hub": "leaf", "*": "host"})
    assert (told.endpoints, told.warnings) == (["ant", "bee"], [])


def test_netbox_is_followed_through_a_trunk_between_panels(tmp_path):
    """Position 1 is front port a on one panel and y on the other."""
    cables = [([end(f"gpu{n}", "eth1")], [end("pp1", port, "frontport")]) for n, port in ((1, "a"), (2, "b"))]
    cables += [([end("leaf1", f"swp{n}")], [end("pp2", port, "frontport")]) for n, port in ((1, "x"), (2, "y"))]
    cables.append(([end("pp1", "r", "rearport")], [end("pp2", "r", "rearport")]))
    fronts = [
        {"name": port, "device": {"name": panel}, "rear_port": {"name": "r"}, "rear_port_position": position}
        for panel, port, position in [("pp1", "a", 1), ("pp1", "b", 2), ("pp2", "y", 1), ("pp2", "x", 2)]
    ]
    ports = [{"name": "eth1", "device": {"name": "gpu1"}, "mgmt_only": False, "speed": 25_000_000}]
    for name, text in {"cables": netbox(cables), "fronts": json.dumps(fronts), "ports": json.dumps(ports)}.items():
        (tmp_path / f"{name}.json").write_text(text)
    assert wb.read_fabric(tmp_path).links.select("link", "rate").rows() == [
        ("gpu1 eth1--leaf1[swp2]", "25 Gb/s"),
        ("gpu2 eth1--leaf1[swp1]", None),
    ]


def test_a_breakout_and_a_missing_page_of_netbox(tmp_path):
    breakout = ([end("leaf1", "swp1")], [end("gpu1", "eth1"), end("gpu2", "eth1")])
    fabric = read(tmp_path, netbox([breakout], count=70), link_gbps=100)
    assert (fabric.links["target_interface"].to_list(), codes(fabric)) == (["swp1:1", "swp1:2"], ["partial-list"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CSV.replace("swp50", "2026-01-02"), {}, "line 5: the port '2026-01-02' is a date"),
        (CSV + '\n"gpu3,eth1', {}, "line 7.*quotes"),
        ("target,source.kind,source.host,target.host,speed\na,switch,b,c,1", {}, "no column 'source'"),
        (HEADER, {}, "no network cables"),
        (CSV, {"devices": {"gpx*": "host"}}, "names no cabled device"),
        (CSV, {"link_gpbs": 1}, "Did you mean 'link_gbps'"),
        (TEXTS["dot"][:-9], {}, "not valid dot"),
        ("graph G {\n/* a\nb */ leaf-01 -- spine1 }", {}, "line 3: not valid dot, at .*leaf-01"),
        ("graph G { a -- b }\ngraph H { c -- d }", {}, "holds 2 graphs"),
        ("graph G " + "{" * 200 + "}" * 200, {}, "more than 3 deep"),
        (TEXTS["graphml"][:-9], {}, "not valid XML"),
        (TEXTS["netbox"][:-9], {}, "not valid JSON"),
        (TEXTS["containerlab"].replace("gpu2:eth1", "gpu3:eth1"), {}, "line 5: 'gpu3' is no node"),
    ],
    ids=range(13),
)
def test_faults_are_named(text, options, message, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=message):
        read(tmp_path, text, **options)


@pytest.mark.parametrize(
    "source", [None, 7, [], [1, 2], {}, nx.Graph(), pl.DataFrame()], ids=lambda given: type(given).__name__
)
def test_what_holds_no_cabling_is_refused(source):
    with pytest.raises(wb.WorkbenchError):
        wb.read_fabric(source)


@pytest.mark.parametrize(
    ("text", "link", "network"),
    [
        (
            "A-Rack,A-U,A-Node Name,A-Type,A-Port,Z-Rack,Z-RU,Z-Node Name,Z-Type,Z-Port\n"
            "r,1,x,Host,rail5,r,9,y,Switch,swp1s0",
            "x rail5--y[swp1s0]",
            "roce",
        ),
        ("Rack,U,Name,HCA/Port,Rack,U,Name,Port\nr,1,x,1,r,9,leaf,1/3", "x mlx5_0--leaf[1/3]", "infiniband"),
        ("Protocol,z-port,Z-Node,A-Node,A-Port\nib,3,leaf,x,mlx5_1", "x mlx5_1--leaf[3]", "infiniband"),
    ],
    ids=["ethernet", "infiniband", "1.7"],
)
def test_nvidias_point_to_point_sheets(text, link, network, tmp_path):
    fabric = read(tmp_path, text, link_gbps=400)
    assert (links(fabric), fabric.network, fabric.warnings) == ([(link, "host-leaf")], network, [])

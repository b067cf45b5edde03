import runpy
from collections import Counter

import polars as pl
import pytest

import workbench as wb
from tests.infiniband.cases import (
    DATA,
    cabled,
    discovered,
    guid,
    hca,
    sample_fabric,
    saved,
    switch,
    synthetic,
    ufm_resources,
)
from tests.support import ROOT, sample

# From the samples' SOURCES.md: switches, HCAs, aggregation nodes, hosts, unnamed HCAs, switch-switch and switch-HCA
# cables, and rates. There the rates also count aggregation nodes' links, which are taken off here.
COUNTS = {
    "selene-compute.txt.gz": (666, 3675, 666, 469, 0, 8511, 3675, {"4xHDR": 12852 - 666}),
    "selene-storage.txt": (160, 1247, 0, 628, 1, 2039, 1247, {"4xHDR": 2966, "4xEDR": 320}),
    "dgx-ndr.txt": (40, 542, 40, 121, 72, 532, 542, {"4xNDR": 1114 - 40}),
    "ufm-lab-2021.txt": (2, 12, 1, 5, 0, 3, 12, {"4xFDR": 12, "4xEDR": 2, "4xFDR10": 1}),
    "ufm-lab-2016.txt": (2, 6, 0, 5, 0, 4, 6, {"4xEDR": 4, "4xFDR": 3, "4xQDR": 2, "4xSDR": 1}),
    "voltaire-2007.txt": (2, 4, 0, 0, 4, 2, 5, {"4xSDR": 5, "1xSDR": 2}),
    "one-switch-2009.txt": (1, 2, 0, 2, 0, 0, 2, {"4xSDR": 2}),
}
FAT_TREE = ["ibnetdiscover.txt", "ibnetdiscover-p.txt", "iblinkinfo.txt", "iblinkinfo-l.txt", "subnet.lst", "net"]


@pytest.mark.parametrize("name", COUNTS)
def test_real_fabrics_give_their_published_counts(name):
    fabric = sample_fabric(f"ibnetdiscover/{name}")
    hcas = fabric.nodes.filter(kind="endpoint")
    named = hcas.filter(pl.col("node") != pl.col("guid"))
    to_hosts = fabric.links["source"].is_in(hcas["node"].implode()).sum()
    assert (
        fabric.nodes.filter(kind="switch").height,
        hcas.height,
        fabric.nodes["sharp"].sum(),
        named["host"].n_unique(),
        hcas.height - named.height,
        fabric.links.height - to_hosts,
        to_hosts,
        Counter(fabric.links["rate"]),
    ) == COUNTS[name]


def test_port_list_excerpts():
    edr, split = (sample_fabric(f"ibnetdiscover/ports-{name}.txt") for name in ("edr", "hdr-split"))
    assert (edr.links.height, edr.links["one_sided"].sum()) == (4, 1)
    # Of its three one-ended links, two lead to an aggregation node.
    assert split.links.select("source", "target", "target_port").rows() == [
        ("worker20 mlx5_3", "5FB0405-leaf-IB01", 79)
    ]
    assert split.nodes.filter("sharp")["node"].to_list() == ["5FB0405-leaf-IB01", "5FB0406-spine-IB03"]


@pytest.mark.parametrize("form", FAT_TREE)
def test_every_format_gives_the_same_fat_tree(form):
    fabric, reference = (sample_fabric(f"ibsim/fattree128.{name}") for name in (form, FAT_TREE[0]))
    assert Counter(fabric.nodes["tier"]) == {"host": 128, "leaf": 8, "spine": 4}
    assert fabric.endpoints == [f"node{n:03} mlx5_0" for n in range(128)]
    assert fabric.links["capacity_gbps"].to_list() == [100] * 256
    assert fabric.links["link"].equals(reference.links["link"])
    assert wb.diff_fabrics(reference, fabric).is_empty()
    assert wb.lint_fabric(fabric).is_empty()


@pytest.mark.parametrize("name", ["selene-compute.txt.gz", "selene-storage.txt"])
def test_inferred_tiers_agree_with_the_operators_switch_names(name):
    switches = sample_fabric(f"ibnetdiscover/{name}").nodes.filter(kind="switch")
    named = switches["node"].str.extract("(LG|SPINE|CORE)").replace({"LG": "leaf", "SPINE": "spine", "CORE": "core"})
    assert switches["tier"].to_list() == named.to_list()


def test_a_management_server_on_a_spine_does_not_make_it_a_leaf():
    uplinks = [(switch(leaf), 30 + n, switch(9), 2 * leaf + n) for leaf in (1, 2) for n in (1, 2)]
    hosts = [(switch(1 + n // 2), 1 + n, hca(n), 1) for n in range(4)]
    fabric = cabled(*uplinks, *hosts, (switch(9), 20, hca(9, "ufm mlx5_0"), 1))
    assert fabric.nodes.filter(kind="switch")["tier"].to_list() == ["leaf", "leaf", "spine"]


@pytest.mark.parametrize(
    ("rate", "gbps"),
    [("4xSDR", 8), ("4xDDR", 16), ("4xQDR", 32), ("4xFDR10", 40), ("4xFDR", 54.55), ("12xEDR", 300), ("2xHDR", 100),
     ("4xNDR", 400), ("4xXDR", 800)],
)  # fmt: skip
def test_rate_is_width_times_lane_data_rate(rate, gbps):
    assert cabled((switch(1), 1, hca(1), 1, rate)).links["capacity_gbps"][0] == pytest.approx(gbps, abs=0.005)


def test_an_unknown_speed_takes_the_commonest_rate_with_a_warning():
    fabric = cabled((switch(1), 1, hca(1), 1, "4x???"), (switch(1), 2, hca(2), 1, "4xEDR"))
    assert fabric.links.select("capacity_gbps", "rate_assumed").rows() == [(100, True), (100, False)]
    assert any("assumed 100 Gb/s" in warning for warning in fabric.warnings)


def test_names_are_unique_and_hcas_are_grouped_and_ranked_by_host():
    names = [
        "n10 mlx5_0",
        " n2  mlx5_1 ",
        "n2 mlx5_0",
        "twin HCA-1",
        "twin HCA-1",
        "",
        "Zu\u0308rich-節 HCA-1",
        "s1 HCA-1",
    ]
    fabric = cabled(*((switch(1), 1 + n, hca(n, name), 1) for n, name in enumerate(names)))
    twins = [f"twin HCA-1 ({guid(hca(n)[1])})" for n in (3, 4)]
    nameless = guid(hca(5)[1])
    assert fabric.endpoints == ["Zürich-節 HCA-1", "n2 mlx5_0", "n2 mlx5_1", "n10 mlx5_0", "s1 HCA-1", *twins, nameless]
    assert fabric.nodes["host"].to_list() == ["Zürich-節", "n2", "n2", "n10", "s1", "twin", "twin", nameless, None]


def test_sharp_generation_follows_the_aggregation_port():
    for name, generation in (("selene-compute.txt.gz", "Quantum"), ("dgx-ndr.txt", "Quantum-2")):
        assert set(sample_fabric(f"ibnetdiscover/{name}").nodes.filter("sharp")["generation"]) == {generation}


def test_iblinkinfo_of_switches_only_with_an_inactive_port(tmp_path):
    text = """Switch: 0x00000000000000aa MF0;edge:MQM8700/U1:
      2  1[  ] ==( 4X  53.125 Gbps Active/  LinkUp)==>  5  1[  ] "a mlx5_0" ( )
      2  2[  ] ==( 4X  10.0 Gbps (FDR10) Active/  LinkUp)==>  6  1[  ] "b mlx5_0" ( )
      2  3[  ] ==( 4X  53.125 Gbps Initialize/  LinkUp)==>  7  1[  ] "c mlx5_0" ( )
      2  4[  ] ==(           Down/ Polling)==>        [  ] "" ( )
    """
    fabric = wb.read_fabric(saved(tmp_path, text))
    assert fabric.links.select("source", "target", "capacity_gbps").rows() == [
        ("a mlx5_0", "edge", 200), ("b mlx5_0", "edge", 40), ("c mlx5_0", "edge", 0)
    ]  # fmt: skip


def test_iblinkinfo_with_a_lid_used_twice_is_refused(tmp_path):
    text = (
        sample("infiniband/ibsim/fattree128.iblinkinfo.txt")
        .read_text()
        .replace("    132    1[  ] ==(", " 140 1[  ] ==(")
    )
    with pytest.raises(wb.WorkbenchError, match="several nodes have LID 140"):
        wb.read_fabric(saved(tmp_path, text))


def test_ufm_links_take_speeds_from_ports_and_kinds_from_systems(tmp_path):
    files = {name: saved(tmp_path, records, name) for name, records in ufm_resources(synthetic("after")).items()}
    for extra in ({"systems": files["systems"]}, {}):
        fabric = wb.read_fabric(files["links"], ports=files["ports"], **extra)
        columns = ["link", "capacity_gbps", "tier"]
        assert fabric.links[columns].equals(synthetic("after").links[columns])
        assert any("Pass systems=" in notice.hint for notice in fabric.assumptions) == (not extra)


def test_one_page_of_ufm_links_alone_assumes_the_rate(tmp_path):
    page = saved(tmp_path, {"total_resources": 63, "data": ufm_resources(synthetic("after"))["links"]})
    assert wb.read_fabric(page, link_gbps=50).links["capacity_gbps"].to_list() == [50] * 63


@pytest.mark.parametrize(("speed", "gbps"), [("800", 800), ("25.0 Gbps", 100), ("ndr", 400), (100, 7)])
def test_ufm_speed_spellings(tmp_path, speed, gbps):
    resources = ufm_resources(cabled((switch(1), 5, hca(1), 1)))
    ports = saved(tmp_path, [port | {"active_speed": speed} for port in resources["ports"]], "ports")
    assert (
        wb.read_fabric(saved(tmp_path, resources["links"]), ports=ports, link_gbps=7).links["capacity_gbps"][0] == gbps
    )


def test_a_bad_ufm_link_is_named_with_its_line(tmp_path):
    link = {"source_guid": "a1", "source_port": "one", "destination_guid": "b1", "destination_port": "1"}
    with pytest.raises(wb.WorkbenchError, match=r"line 4, \[0\].source_port: 'one' is not a port number"):
        wb.read_fabric(saved(tmp_path, [link]))


def test_a_wrapped_line_is_an_error_that_names_it(tmp_path):
    text = discovered((switch(1), 1, hca(1), 1)).replace('mlx5_0" lid', '\nmlx5_0" lid')
    with pytest.raises(wb.WorkbenchError, match="line 2: cannot read"):
        wb.read_fabric(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"link_gbps": 0}, "above 0"), ({"latency": 1}, "Did you mean 'latency_us'"), ({"ports": "x"}, "UFM's links")],
)
def test_bad_options(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        cabled((switch(1), 1, hca(1), 1), **options)


def test_guids_of_nodes_ports_and_aggregation_nodes_all_locate():
    table = {"guid": ["2c903003421b0", "0x0002C903003421B2", "0x1", None]}
    located = wb.locate_guids(table, sample_fabric("ibnetdiscover/ufm-lab-2016.txt"))
    assert located["host"].to_list() == ["r-ufm111", "r-ufm111", None, None]
    engine = wb.locate_guids({"guid": ["b8599f0300fc6dec"]}, sample_fabric("ibnetdiscover/ufm-lab-2021.txt"))
    assert engine["node"].to_list() == ["r-ufm-sw95"]


def test_the_synthetic_files_are_what_their_script_writes(tmp_path):
    runpy.run_path(str(ROOT / "data" / "generate" / "infiniband.py"))["write"](tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        path.name: path.read_text() for path in DATA.iterdir()
    }

import tarfile

import numpy as np
import polars as pl
import pytest

import workbench as wb
from tests.infiniband.cases import cabled, hca, saved, switch
from tests.operations.cases import FAULTS, fault, warned
from tests.support import sample
from workbench.formats.registry import role_of


def counts(fabric):
    return fabric.nodes.filter(kind="switch").height, len(fabric.endpoints), fabric.links.height


def tiers(fabric):
    return dict(fabric.nodes.filter(kind="switch")["tier"].value_counts().rows())


def test_a_terminal_log_that_lost_its_tabs():
    assert counts(wb.read_fabric(FAULTS / "tabs-lost.ibnetdiscover")) == (1, 1, 1)


@pytest.mark.parametrize(
    ("name", "cables", "node", "port"),
    [("port-not-available.iblinkinfo", 9, "leaf0", 20), ("live-port-no-peer.net_dump", 1, "birch-leaf", 2)],
)
def test_a_live_port_without_a_peer(name, cables, node, port):
    fabric = wb.read_fabric(FAULTS / name)
    assert fabric.links.height == cables
    assert wb.lint_fabric(fabric).filter(check="no_peer").select("node", "port").rows() == [(node, port)]


def test_net_dump_turns_panel_labels_into_port_numbers(tmp_path):
    row = '{} : {} : ACT : LINK UP : 5 : 4x : 50 : RS : NO-RTR : 0x{:016x} : {} : 9 : "MF0;{}:MQM8700/U1"\n'
    text = '"MF0;a:MQM8700/U1", Mellanox, 0x10, LID 1\n' + row.format("1/16/1", 31, 0x20, "1/2/2", "b")
    text += '"MF0;b:MQM8700/U1", Mellanox, 0x20, LID 2\n' + row.format("1/2/2", 4, 0x10, "1/16/1", "a")
    text += "1/3/1 : 5 : DOWN : POLL : N/A : N/A : N/A : N/A : N/A : : : :\n"
    fabric = wb.read_fabric(saved(tmp_path, text))
    assert fabric.links.select("link", "capacity_gbps", "one_sided").rows() == [("a[31]--b[4]", 200, False)]
    assert fabric.nodes["peerless_ports"].is_null().all()


def test_a_router_is_no_endpoint():
    assert wb.read_fabric(FAULTS / "router.iblinkinfo").nodes.filter(node="rt0").select("tier", "host").rows() == [
        ("router", None)
    ]


@pytest.mark.parametrize(
    ("remark", "possible"),
    [(" Could be 4X", "4xNDR"), (" Could be 212.5 Gbps", "2xXDR"), ("Could be 4X Could be 212.5 Gbps", "4xXDR")],
)
def test_what_a_link_could_be(tmp_path, remark, possible):
    fabric = wb.read_fabric(saved(tmp_path, fault("could-be-4x.iblinkinfo").replace(" Could be 4X", remark)))
    assert fabric.links["possible_rate"].to_list() == [possible, possible, None]


def test_links_that_could_be_faster_are_slow_even_as_the_majority():
    findings = wb.lint_fabric(wb.read_fabric(FAULTS / "could-be-4x.iblinkinfo"))
    assert findings.select("check", "node", "lost_share").rows() == [
        ("slow_link", f"elm0{n} mlx5_0", 0.5) for n in (1, 2)
    ]


def test_a_speed_that_every_link_could_have_is_no_fault():
    fabric = wb.read_fabric(sample("infiniband/ibsim/fattree128.iblinkinfo.txt"))
    assert wb.lint_fabric(fabric).is_empty()
    assert any("support a higher speed" in notice for notice in fabric.assumptions)


def test_an_edge_switch_without_hosts_under_directors_is_a_leaf():
    fabric = wb.read_fabric(FAULTS / "hostless-edge.txt")
    assert fabric.nodes.filter(node="edge3-hosts-off")["tier"].to_list() == ["leaf"]
    assert tiers(fabric) == {"leaf": 3, "spine": 4, "core": 2}


def test_a_list_without_speeds():
    assert wb.read_fabric(FAULTS / "no-speed.lst").links["rate_assumed"].to_list() == [True, True]


def test_one_page_of_links():
    assert warned(wb.read_fabric(FAULTS / "one-page-of-links.json"), "495 of 500 links are missing")


def two_tiers(leaves, spines, hosted):
    """`hosted` lists the switch of each HCA. Spines are numbered after the leaves."""
    trunks = [(switch(leaf), 21 + n, switch(leaves + n), 1 + leaf) for leaf in range(leaves) for n in range(spines)]
    return [*trunks, *((switch(at), 50 + n % 200, hca(n), 1) for n, at in enumerate(hosted))]


@pytest.mark.parametrize("on_leaves", [0, 1, 15, 40])
@pytest.mark.parametrize("on_spines", [0, 1, 2])
def test_no_added_hca_changes_the_tiers_of_a_nearly_empty_fabric(on_leaves, on_spines):
    fabric = cabled(*two_tiers(40, 20, [*range(on_leaves), *range(40, 40 + on_spines)])[1:])
    assert tiers(fabric) == {"leaf": 40, "spine": 20}
    assert warned(fabric, "sure of the tiers") == (on_leaves < 15)


def test_few_leaves_under_many_spines():
    assert tiers(cabled(*two_tiers(4, 16, range(4)))) == {"leaf": 4, "spine": 16}


@pytest.mark.parametrize("hcas_per_leaf", [1, 4])
@pytest.mark.parametrize("management", [[], [100], [200], [100, 200]])
def test_three_tiers_with_servers_on_a_spine_and_a_core(hcas_per_leaf, management):
    pairs = [(pod, low, high) for pod in range(4) for low in range(4) for high in range(4)]
    cables = [
        (switch(4 * pod + leaf), 11 + spine, switch(100 + 4 * pod + spine), 1 + leaf) for pod, leaf, spine in pairs
    ]
    cables += [(switch(100 + 4 * pod + at), 11 + core, switch(200 + 4 * at + core), 1 + pod) for pod, at, core in pairs]
    hosted = [leaf for leaf in range(16) if leaf % 4 < 3] * hcas_per_leaf + management
    cables += [(switch(at), 30 + n, hca(n), 1) for n, at in enumerate(hosted)]
    assert tiers(cabled(*cables)) == {"leaf": 16, "spine": 16, "core": 16}


def test_a_folder_of_ibroute_files(tmp_path):
    with tarfile.open(sample("operations/ibroute-folder/plafrim.txz")) as archive:
        archive.extractall(tmp_path, [one for one in archive if "ib-raw" in one.name], filter="data")
    raw = tmp_path / "plafrim" / "ib-raw"
    fabric, tables = wb.read_fabric(next(raw.glob("ib-subnet*"))), wb.read_forwarding(next(raw.glob("ibroutes*")))
    assert counts(fabric) == (9, 125, 201)
    assert (tables.entries["switch_guid"].n_unique(), tables.entries.height) == (9, 1206)
    assert warned(wb.read_forwarding(raw), "Skipped ib-subnet")
    pair, _ = tables.walk(fabric, np.arange(124), np.arange(1, 125))
    assert len(set(pair)) == 124


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dear all,\nhere: are: the\n\tcables", "format is unknown. The formats read here are: .*ONEx.*ibnetdiscover"),
        ("name,port\nleaf0,1\n", "Its columns are 'name', 'port'"),
        ('{"type": "tree", "partitions": ["east"]}', "top-level keys are 'type', 'partitions'"),
        ("START_NODES\nNodeDesc,NumPorts\nEND_NODES\n", "ibdiagnet2's db_csv, which is not read"),
        ("Port=1 Lid=0x0001 GUID=0x0002c90300200000 Device=1\nlink_down_counter=0x0\n", "ibdiagnet2's pm"),
        ("CA 'mlx5_0'\n\tCA type: MT4123\n", "ibstat, which is not read"),
        (fault("pending-array.txt"), "sacct: read it with wb.read_sacct"),
        (fault("all_reduce.json"), "wb.read_nccl_tests"),
        (fault("completed.json"), "wb.read_yunikorn"),
    ],
    ids=range(9),
)
def test_other_files_are_named(tmp_path, text, message):
    with pytest.raises(wb.WorkbenchError, match=message) as raised:
        wb.read_fabric(saved(tmp_path, text))
    assert "not valid YAML" not in str(raised.value)


def test_detection_looks_past_a_long_preamble(tmp_path):
    preamble = "ibwarn: [1] mad_rpc: recv failed: Connection timed out\n" * 10_000
    assert counts(wb.read_fabric(saved(tmp_path, preamble + fault("tabs-lost.ibnetdiscover")))) == (1, 1, 1)


@pytest.mark.parametrize(
    ("pattern", "role"),
    [
        ("infiniband/ibnetdiscover/*", "fabric"),
        ("infiniband/ibsim/*.dump", "forwarding tables"),
        ("infiniband/ufm-guide/sharp-job*", "SHARP jobs"),
        ("infiniband/ufm-guide/diff-report*", "topology diff"),
        ("nccl/*.log", "nccl-tests"),
        ("yunikorn/bundles/*", "scheduler history"),
        ("yunikorn/configs/*", "scheduler history"),
        ("operations/sacct-json/*.json", "scheduler history"),
        ("operations/perfquery/*.out", "counters"),
        ("operations/ufm-telemetry/*.json", "counters"),
        ("operations/nccl-topo-xml/*.xml", "host topology"),
    ],
)
def test_each_samples_role_is_told_from_its_content(pattern, role):
    assert {role_of(path) for path in sample("").glob(pattern)} == {role}


def test_slurms_samples():
    jupiter = wb.read_fabric(sample("operations/slurm-topology/jupiter_topo.txt"))
    assert (tiers(jupiter), len(jupiter.endpoints)) == ({"leaf": 368, "spine": 25, "core": 1}, 5884)
    assert counts(wb.read_fabric(sample("operations/slurm-topology/expected.slinky-oci-sim-tree.conf")))[:2] == (19, 96)
    blocks = wb.read_fabric(sample("operations/slurm-topology/expected.slinky-dra-block.conf"))
    assert (blocks.nodes["rack"].drop_nulls().n_unique(), len(blocks.endpoints)) == (12, 96)


TREE = "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[5-6]\nSwitchName=s1 Switches=a,b\nSwitchName=s2 Switches=a,b\n"


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        "$ cat topology.conf\n" + TREE.replace("SwitchName=", "switchname = ").replace("a,b", "a, b LinkSpeed=9 # top"),
        TREE.replace("n[1-4]", "n[1-2],\\\nn[3-4]"),
        TREE.replace("Switches=", "Level=1 LinkSpeed=1 Nodes=n[1-6] Switches="),
        "- topology: t\n  tree:\n    switches:\n"
        "    - {switch: a, nodes: 'n[1-4]'}\n    - {switch: b, nodes: 'n[5-6]'}\n"
        "    - {switch: s1, children: 'a,b'}\n    - {switch: s2, children: 'a,b'}\n",
    ],
    ids=range(5),
)
def test_slurms_rates_are_stated_assumptions(tmp_path, text):
    fabric = wb.read_fabric(saved(tmp_path, text), link_gbps=100, nics_per_host=2, oversubscription="2:1")
    uplinks = fabric.links.filter(tier="leaf-spine").select("link", "capacity_gbps")
    assert dict(uplinks.rows()) == {"a--s1": 200, "a--s2": 200, "b--s1": 100, "b--s2": 100}
    assert len(fabric.endpoints) == 12
    assert any("assumed 2 NICs of 100 Gb/s a host, 2:1" in notice for notice in fabric.assumptions)


def test_scontrols_blocks(tmp_path):
    text = "BlockName=b1 BlockIndex=0 Nodes=n[1-2] BlockSize=2\nBlockName=b2 BlockIndex=1 Nodes=n[3-4] BlockSize=2\n"
    fabric = wb.read_fabric(saved(tmp_path, text + "AggregatedBlock=b[1-2] BlockIndex=2 Nodes=n[1-4] BlockSize=4\n"))
    assert wb.group_devices(fabric).filter(pl.col("is_host"))["rack"].to_list() == ["b1", "b1", "b2", "b2"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("s2 Switches=a,b", "s2 Switches=a,c", "line 4: 'c' has no line"),
        ("Nodes=n[5-6]", "Switches=s1", "lie below themselves"),
        ("n[5-6]", "n[5-6", "line 2: .* not a host list"),
        ("n[5-6]", "n5 n6", "line 2: cannot read 'n6'"),
        ("b Nodes", "b Node", "line 2: unknown key 'node'"),
        ("SwitchName=b", "SwitchName=a", "defined twice"),
    ],
)
def test_faults_in_slurms_topology(tmp_path, old, new, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.read_fabric(saved(tmp_path, TREE.replace(old, new)))

"""Slurm's topology, written and read."""

import getpass
import os
import socket
import subprocess
import time

import polars as pl
import pytest
import yaml

import workbench as wb
from tests.support import ROOT, program
from workbench.fabric.host_lists import expand_hosts


def lines(fabric, folder, format=None):
    return wb.write_fabric(fabric, folder / "topology.conf", format).read_text().splitlines()[1:]


def hosts_by_leaf(fabric):
    cables = fabric.oriented_links().filter(lower_level=0, upper_level=1)
    return {frozenset(hosts) for hosts in cables.group_by("upper_device").agg("lower_device")["lower_device"]}


def test_three_tiers_become_one_tree(tmp_path):
    assert lines(wb.clos(8, 2, 2, 2, leaves_per_pod=2), tmp_path) == [
        *(f"SwitchName=leaf{n} Nodes=host[{2 * n}-{2 * n + 1}]" for n in range(4)),
        "SwitchName=spine0_group Switches=leaf[0-1]",
        "SwitchName=spine2_group Switches=leaf[2-3]",
        "SwitchName=core0_group Switches=spine0_group,spine2_group",
    ]


def test_rails_are_one_leaf_despite_swapped_cables_and_a_management_network(tmp_path):
    assert lines(wb.read_fabric(ROOT / "data/ethernet/lldp", details=ROOT / "data/ethernet/plan.csv"), tmp_path) == [
        "SwitchName=leaf00_group Nodes=gpu[00-07]",
        "SwitchName=leaf08_group Nodes=gpu[08-15]",
        "SwitchName=spine0_group Switches=leaf00_group,leaf08_group",
    ]


@pytest.mark.parametrize("name", ["topology.conf", "topology.yaml"])
@pytest.mark.parametrize(
    "fabric",
    [
        wb.fat_tree(24, 8, gpus_per_host=2, network="roce"),
        wb.fat_tree(12, 8, gpus_per_host=2, planes=2, storage=2),
        wb.dragonfly(3, 2, 2),
    ],
    ids=["three tiers", "planes", "dragonfly"],
)
def test_it_reads_back_with_the_same_neighbours_and_network(fabric, name, tmp_path):
    back = wb.read_fabric(wb.write_fabric(fabric, tmp_path / name))
    computing = set(fabric.nodes.filter(kind="endpoint")["host"])
    assert hosts_by_leaf(back) == {hosts & computing for hosts in hosts_by_leaf(fabric)} - {frozenset()}
    assert (back.network, back.warnings) == (fabric.network, [])


def test_scale_up_domains_are_blocks(tmp_path):
    fabric = wb.fat_tree(8, gpus_per_host=4, hosts_per_domain=2)
    blocks = [f"BlockName=block{n} Nodes=host[{2 * n}-{2 * n + 1}]" for n in range(4)]
    assert lines(fabric, tmp_path, "slurm-blocks") == [*blocks, "BlockSizes=2,4,8"]
    tree, block = yaml.safe_load(wb.write_fabric(fabric, tmp_path / "topology.yaml").read_text())
    assert (next(iter(tree)), tree["cluster_default"], block["cluster_default"]) == ("topology", True, False)
    assert block["block"]["block_sizes"] == [2, 4, 8]


def named(hosts, switches):
    nodes = {"node": [*hosts, *switches], "kind": ["endpoint"] * len(hosts) + ["switch"] * len(switches)}
    links = {"source": [*hosts, *switches[:-1]], "target": [*switches[:-1], *switches[-1:] * len(hosts)]}
    return wb.Fabric(nodes, pl.DataFrame(links).with_columns(capacity_gbps=1))


AWKWARD = named(["n1a", "n2a"], ["a b\nNodes=x", "a b#Nodes=x", "s" * 99])


def test_no_name_breaks_a_line(tmp_path):
    assert lines(AWKWARD, tmp_path) == [
        "SwitchName=a_b_Nodes_x Nodes=n1a",
        "SwitchName=a_b_Nodes_x_2 Nodes=n2a",
        f"SwitchName={'s' * 48} Switches=a_b_Nodes_x_2,a_b_Nodes_x",
    ]
    with pytest.raises(wb.WorkbenchError, match="cannot name the hosts 'n1,n2'"):
        lines(named(["n1,n2"], ["leaf", "top"]), tmp_path)


@pytest.mark.parametrize(
    ("plugin", "body"),
    [("ring", "rings: [{ring: r, nodes: 'n[1-4]'}]"), ("torus3d", "toruses: [{name: t, nodes: 'n[01-27]'}]")],
)
def test_a_plugin_without_switches_is_refused_by_name(plugin, body, tmp_path):
    (tmp_path / "topology.yaml").write_text(f"- topology: t\n  cluster_default: true\n  {plugin}:\n    {body}\n")
    with pytest.raises(wb.WorkbenchError, match=f"Slurm's {plugin} plugin"):
        wb.read_fabric(tmp_path / "topology.yaml")


def shown_by_slurm(folder, hosts):
    """`scontrol show topology` of a controller on the loopback, whose nodes are all in the future, so never called."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = [
        f"ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={port}\nSlurmUser={getpass.getuser()}",
        "AuthType=auth/none\nCredType=cred/none\nCommunicationParameters=NoCtldInAddrAny\nMailProg=/bin/true",
        f"StateSaveLocation={folder}\nSlurmctldPidFile={folder}/pid\nTopologyPlugin=topology/tree",
        *(f"NodeName={host} NodeAddr=127.0.0.1 Port={port} State=FUTURE" for host in hosts),
        "PartitionName=all Nodes=ALL\n",
    ]
    (folder / "slurm.conf").write_text("\n".join(settings))
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    with (folder / "log").open("w") as log:
        controller = subprocess.Popen([program("slurmctld"), "-Di"], env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 30
        while "Running as primary" not in (folder / "log").read_text() and time.monotonic() < deadline:
            assert controller.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        command = [program("scontrol"), "show", "topology"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=60).stdout
    finally:
        controller.kill()
        controller.wait()


@pytest.mark.parametrize("fabric", [wb.fat_tree(24, 8, gpus_per_host=2), AWKWARD], ids=["rails", "awkward"])
def test_slurm_itself_accepts_it(fabric, tmp_path):
    hosts, written = set(fabric.nodes["host"].drop_nulls()), lines(fabric, tmp_path)
    shown = [dict(pair.split("=") for pair in line.split()) for line in shown_by_slurm(tmp_path, hosts).splitlines()]
    assert len(shown) == len(written)
    assert {frozenset(expand_hosts(one["Nodes"])) for one in shown if one["Level"] == "0"} == hosts_by_leaf(fabric)
    assert set(expand_hosts(shown[-1]["Nodes"])) == hosts
    log = (tmp_path / "log").read_text().lower().splitlines()
    assert [line for line in log if "switch" in line and ("error" in line or "warning" in line)] == []

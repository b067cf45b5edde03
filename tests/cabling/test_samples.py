"""The counts are those of the samples' SOURCES.md."""

from collections import Counter

import polars as pl
import pytest

import workbench as wb
from tests.support import sample

# Cables, devices, and of those the hosts; None where the source does not say.
COUNTS = {
    "cable-list/avd-twodc-5stage.csv": (63, 26, 1),
    "cable-list/cabling_plan.csv": (12, 6, 0),
    "cable-list/tenstorrent-4x32.csv": (48, 4, 4),
    "cable-list/ndt.csv": (400, 29, 0),
    "cable-list/hpe-shcd.xlsx": (100, 38, None),
    "sonic-mgmt/sonic_lab_links.csv": (77, 12, None),
    "sonic-mgmt/sonic_snappi-sonic_links.csv": (8, 3, None),
    "netbox/dgx-cables.csv": (24, 10, 4),
    "netbox/panels-cables.csv": (5, 2, 0),
    "netbox/table-export.csv": (254, 110, None),
    "netbox/v4-cables.json": (3, 2, 0),
    "lldp/cumulus-json0": (14, 8, 0),
    "lldp/eos-fabric": (18, 9, 0),
    "lldp/lldpctl-switch.json": (33, 4, None),
    "lldp/lldpctl-one-port.json": (1, 2, None),
    "lldp/lldpctl-host.json": (3, 4, 1),
    "lldp/eos.json": (2, 2, None),
    "lldp/eos-detail.json": (41, 22, 20),
    "lldp/eos-eapi.json": (4, 2, None),
    "lldp/sonic-table.txt": (3, 4, None),
    "containerlab/sym-irb.yaml": (26, 12, 4),
    "containerlab/dual-dc.yaml": (56, 25, 8),
    "containerlab/link-types.clab.yml": (3, 2, 2),
    "dot/reference_topology.dot": (59, 16, 5),
    "dot/2switch_1server.dot": (4, 3, 1),
    "dot/ptm-sample.dot": (4, 2, 0),
    "dot/air-rails.json": (128, 18, 8),
    "graphml/topozoo-garr.graphml": (89, 61, None),
    "graphml/small_internet.graphml": (18, 15, 0),
}


def read(name, **options):
    return wb.read_fabric(sample(f"ethernet/{name}"), **options)


@pytest.mark.parametrize("name", COUNTS)
def test_counts(name):
    fabric, (cables, devices, hosts) = read(name), COUNTS[name]
    assert (fabric.links.height, fabric.nodes["device"].n_unique()) == (cables, devices)
    assert hosts in (None, fabric.nodes["host"].drop_nulls().n_unique())
    assert fabric.network == ("infiniband" if "ndt" in name else "roce")


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("cable-list/ndt.csv", "capacity_gbps", {200: 400}),
        ("sonic-mgmt/sonic_lab_links.csv", "capacity_gbps", {40: 34, 10: 43}),
        ("sonic-mgmt/sonic_lab_links.csv", "internal", {True: 17}),
        ("sonic-mgmt/sonic_snappi-sonic_links.csv", "capacity_gbps", {100: 8}),
        ("cable-list/tenstorrent-4x32.csv", "length_m", {0.5: 32, 1: 8, 2.5: 8}),
        ("graphml/topozoo-garr.graphml", "rate", {"1 Gb/s": 35, "2.5 Gb/s": 20, "10 Gb/s": 7, None: 12}),
        ("dot/reference_topology.dot", "tier", {"management": 15, "internal": 12}),
        ("dot/air-rails.json", "tier", {"host-leaf": 64, "leaf-spine": 64}),
        ("lldp/eos-eapi.json", "tier", {"management": 1}),
        ("lldp/cumulus-json0", "one_sided", {False: 14}),
    ],
)
def test_the_cables_own_facts(name, column, expected):
    assert Counter(read(name).links[column]).items() >= expected.items()


@pytest.mark.parametrize(("name", "ports"), [("cable-list/ndt.csv", 40), ("netbox/table-export.csv", 24)])
def test_lint_finds_the_ports_that_are_used_twice(name, ports):
    assert wb.lint_fabric(read(name)).filter(check="port_used_twice").n_unique(["node", "interface"]) == ports


@pytest.mark.parametrize(
    ("cables", "devices", "switches"),
    [
        ("sonic-mgmt/sonic_lab_links.csv", "sonic-mgmt/sonic_lab_devices.csv", 9),
        ("sonic-mgmt/sonic_snappi-sonic_links.csv", "sonic-mgmt/sonic_snappi-sonic_devices.csv", 2),
        ("netbox/dgx-cables.csv", "netbox/dgx-devices.csv", 6),
    ],
)
def test_a_list_of_devices_gives_the_roles(cables, devices, switches):
    cables, devices = sample(f"ethernet/{cables}"), sample(f"ethernet/{devices}")
    for fabric in (wb.read_fabric(cables, devices=devices), wb.read_fabric([devices, cables])):
        assert fabric.nodes.filter(pl.col("host").is_null()).height == switches
    with pytest.raises(wb.WorkbenchError, match="lists devices, not cables"):
        wb.read_fabric(devices)


def test_a_list_with_no_network_cable_says_what_it_has():
    with pytest.raises(wb.WorkbenchError, match=r"no network cables.*3 cables of power, consoles"):
        read("netbox/v2-cables.json")

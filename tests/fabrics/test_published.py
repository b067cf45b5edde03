"""The builders against published switch and cable counts."""

import polars as pl
import pytest

import workbench as wb
from tests.support import sample


def published(pattern):
    rows = pl.read_csv(sample("designs/published.csv")).filter(pl.col("design").str.contains(pattern))
    assert rows.height
    return rows.rows(named=True)


def counts(fabric):
    switches, cables = fabric.nodes.filter(kind="switch"), fabric.links.filter(~pl.col("internal"))
    at_hosts = cables.filter(tier="host-leaf").height
    tiers = {name: switches.filter(tier=tier).height for name, tier in TIERS.items()}
    return {**tiers, "switches": switches.height, "host_cables": at_hosts, "switch_cables": cables.height - at_hosts}


TIERS = {"leaves": "leaf", "spines": "spine", "cores": "core"}


def check(row, fabric, **corrected):
    expected = {name: row[name] for name in counts(fabric) if row[name] is not None} | corrected
    assert {name: counts(fabric)[name] for name in expected} == expected, row["design"]
    assert wb.lint_fabric(fabric).is_empty()


def built(row, **options):
    return wb.fat_tree(row["hosts"], row["switch_ports"], row["port_gbps"], row["gpus_per_host"], **options)


def test_superpods_of_eight_gpu_hosts():
    for row in published("DGX (A100|B200) SuperPOD|XDR|^Rail-optimised"):
        check(row, built(row))


def test_h100_superpods_without_the_four_cables_of_their_fabric_managers():
    for row in published("H100"):
        check(row, built(row), host_cables=row["host_cables"] - 4)


def test_nvl72_superpods():
    for row in published("GB200"):
        check(row, built(row, hosts_per_domain=18))


def test_two_plane_superpods_whose_tables_count_cables_in_pairs():
    for row in published("two-plane"):
        check(row, built(row, planes=2), host_cables=2 * row["host_cables"], switch_cables=2 * row["switch_cables"])


def test_rail_only_and_deepseeks_planes():
    for row in published("^Rail-only|MPFT"):
        check(row, built(row, rails="only"))


def test_dual_tor():
    for row in published("HPN-style"):
        check(row, built(row, planes=2, uplink_gbps=400))


@pytest.mark.parametrize(("gpus", "rails"), [(1, "optimized"), (8, "optimized")])
def test_plain_fat_trees(gpus, rails):
    for row in published("DeepSeek FT|one zone|three-tier 1600"):
        check(row, wb.fat_tree(row["endpoints"] // gpus, row["switch_ports"], row["port_gbps"], gpus, rails=rails))


@pytest.mark.parametrize(
    ("design", "shape", "options"),
    [
        ("^Dragonfly 1024", (33, 8, 4, 4), {"switch_ports": 15}),
        ("^Dragonfly 16384", (129, 16, 8, 8), {"switch_ports": 31}),
        ("DeepSeek Dragonfly", (511, 32, 16, 16), {"switch_ports": 64}),
    ],
)
@pytest.mark.slow
def test_dragonflies(design, shape, options):
    (row,) = published(design)
    check(row, wb.dragonfly(*shape, **options))


def test_frontier_with_four_cables_between_groups():
    (row,) = published("Frontier")
    fabric = wb.dragonfly(74, 32, 4, 16, gpus_per_host=4, link_gbps=200, links_per_pair=4, hosts=row["hosts"])
    check(row, fabric, host_cables=row["endpoints"], switch_cables=36_704 + 10_804)


def test_a_leonardo_group():
    (row,) = published("Leonardo")
    fabric = wb.dragonfly(1, 18, 10, 22, spines_per_group=18, gpus_per_host=4, link_gbps=100, uplink_gbps=200)
    check(row, fabric, host_cables=720, switch_cables=324)
    assert fabric.summary().filter(tier="local")["oversubscription"].item() == pytest.approx(1.11, abs=0.005)

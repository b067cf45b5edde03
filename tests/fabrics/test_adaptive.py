"""Adaptive routing against closed forms. One unit of time is what a flow takes alone on a whole cable."""

import numpy as np
import polars as pl
import pytest

import workbench as wb

UNIT_BYTES = 400e9 / 8


def shift(fabric, by, senders=None):
    hosts = fabric.endpoints
    pairs = list(zip(hosts, np.roll(hosts, -by), strict=True))[:senders]
    return wb.flows([{"source": source, "target": str(target), "bytes": UNIT_BYTES} for source, target in pairs])


def units(fabric, workload, routing="adaptive"):
    return wb.simulate(fabric, workload, routing, "ideal").jct_s


def slowed(fabric, links, factor):
    return wb.scale_links(fabric, factor, links=links) if factor else wb.fail_links(fabric, links)


@pytest.mark.parametrize("factor", [1, 0.5, 0.1, 0])
@pytest.mark.parametrize("links", [["leaf0--spine0"], ["leaf1--spine0"], ["leaf0--spine0", "leaf1--spine0"]])
def test_a_slow_cable_at_either_end_costs_only_the_capacity_that_it_lacks(links, factor):
    fabric = slowed(wb.clos(32, 8, latency_us=0), links, factor)
    assert units(fabric, shift(fabric, 8, senders=8)) == pytest.approx(8 / (7 + factor))


def test_a_fast_cable_draws_no_more_than_the_far_end_takes():
    fabric = slowed(wb.clos(32, 8, latency_us=0), "leaf0--spine0", 4)
    assert units(fabric, shift(fabric, 8)) == pytest.approx(1)


@pytest.mark.parametrize("factor", [0.5, 0])
@pytest.mark.parametrize(
    ("link", "cables"), [("leaf0--spine0", 4), ("spine0--core0", 16), ("spine4--core0", 16), ("leaf4--spine4", 4)]
)
def test_faults_at_every_hop_of_three_tiers(link, cables, factor):
    fabric = slowed(wb.clos(32, 4, leaves_per_pod=4, latency_us=0), link, factor)
    senders = 4 if cables == 4 else 16
    assert units(fabric, shift(fabric, 16, senders)) == pytest.approx(cables / (cables - 1 + factor))


def test_uneven_bundles_are_filled_evenly():
    fabric = wb.fat_tree(64, 16, gpus_per_host=1, oversubscription=3, hosts_per_leaf=8, latency_us=0)
    assert sorted(fabric.links.filter(source="leaf0").group_by("target").len()["len"]) == [1, 2]
    assert units(fabric, shift(fabric, 8)) == pytest.approx(8 / 3)


def test_planes_are_used_in_proportion_to_their_cables():
    fabric = slowed(wb.fat_tree(16, 8, gpus_per_host=1, planes=2, latency_us=0), "host0--leaf0", 0.5)
    assert units(fabric, shift(fabric, 8, senders=1)) == pytest.approx(1 / 1.5)


@pytest.mark.parametrize(
    "options", [{"hosts": 24}, {"hosts": 12, "rails": "only"}, {"hosts": 12, "rails": "only", "hosts_per_domain": 2}]
)
def test_on_a_sound_tree_it_is_the_even_spray(options):
    fabric = wb.fat_tree(switch_ports=8, gpus_per_host=2, **options)
    job = wb.all_to_all(len(fabric.endpoints), "10MB")
    assert units(fabric, job) == pytest.approx(units(fabric, job, "spray"))


@pytest.mark.parametrize("spines", [0, 4])
def test_a_dragonfly_takes_detours_when_every_group_sends_to_the_next(spines):
    fabric = wb.dragonfly(9, 4, 2, 2, spines_per_group=spines, latency_us=0)
    job = shift(fabric, 8)
    # A group's 8 flows have one direct cable. Its 7 others carry two hops each, so (1 + 7 / 2) cables are the most.
    assert 8 / 4.5 <= units(fabric, job) <= 1.2 * 8 / 4.5
    assert units(fabric, job, "spray") >= 4


def test_detours_avoid_a_slow_cable():
    fabric = wb.dragonfly(9, 4, 2, 2, latency_us=0)
    job = shift(fabric, 8)
    damaged = slowed(fabric, fabric.links.filter(tier="global")["link"][3], 0.25)
    assert units(damaged, job) <= 1.15 * units(fabric, job)


def test_a_dragonfly_keeps_to_shortest_paths_while_they_have_room():
    fabric = wb.dragonfly(9, 4, 2, 2)
    assert wb.paths(fabric, "host0", "host70", "adaptive").height <= wb.paths(fabric, "host0", "host70").height
    result = wb.simulate(fabric, wb.all_to_all(72, "72MB"), "adaptive")
    assert result.jct_s <= wb.simulate(fabric, wb.all_to_all(72, "72MB"), "spray").jct_s * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_every_byte_that_enters_a_switch_leaves_it(seed):
    random = np.random.default_rng(seed)
    fabric = wb.dragonfly(5, 4, 4, 2) if seed % 2 else wb.fat_tree(40, 8, gpus_per_host=1, planes=2)
    between = ~fabric.links["tier"].str.starts_with("host").to_numpy()
    factor = np.where(between, random.choice([0, 0.3, 1, 2], len(between), p=[0.04, 0.2, 0.66, 0.1]), 1)
    fabric = fabric.with_capacity(fabric.links["capacity_gbps"].to_numpy() * factor)
    links = wb.simulate(fabric, shift(fabric, 16), "adaptive").links
    net = links.select(pl.col("forward_bytes") - pl.col("reverse_bytes")).to_series().to_numpy() / UNIT_BYTES
    source, target = fabric.link_ends.T
    gained = np.bincount(target, net, fabric.nodes.height) - np.bincount(source, net, fabric.nodes.height)
    assert np.abs(gained).max() < 1e-9
    assert links.filter(factor == 0)["forward_bytes"].sum() == 0


def test_flows_reach_storage_from_every_rail():
    fabric = wb.fat_tree(12, 8, gpus_per_host=2, rails="only", storage=1, latency_us=0)
    writes = wb.flows({"source": fabric.endpoints, "target": ["storage0"] * 24, "bytes": [UNIT_BYTES] * 24})
    assert units(fabric, writes) == units(fabric, writes, "ecmp") == pytest.approx(12)

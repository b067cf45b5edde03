"""Adaptive routes follow the capacities, so no study may keep one point's routes for another."""

import numpy as np
import polars as pl
import pytest

import workbench as wb

TREE = wb.clos(32, 8, oversubscription=2, latency_us=0)
DRAGONFLY = wb.dragonfly(5, 4, 2, 1, latency_us=0)


def shift(fabric, senders=None, size_bytes=1e9):
    hosts = fabric.endpoints
    pairs = list(zip(hosts, hosts[8:] + hosts[:8], strict=True))[:senders]
    return wb.flows([{"source": source, "target": target, "bytes": size_bytes} for source, target in pairs])


def time_s(fabric, job):
    return wb.simulate(fabric, job, "adaptive").jct_s


def slope(fabric, job, factor, **which):
    return np.log(time_s(wb.scale_links(fabric, factor, **which), job) / time_s(fabric, job)) / np.log(factor)


@pytest.mark.parametrize("fabric", [TREE, DRAGONFLY], ids=["tree", "dragonfly"])
def test_a_sweep_equals_separate_runs(fabric):
    link = fabric.links["link"][-1]

    def scenario(factor, size_bytes):
        return wb.scale_links(fabric, factor, links=link), shift(fabric, size_bytes=size_bytes)

    runs = wb.sweep(scenario, {"factor": [1, 0.5, 0.1, 2], "size_bytes": [1e6, 1e9]}, "adaptive")
    separate = [time_s(*scenario(*point)) for point in runs.select("factor", "size_bytes").rows()]
    assert runs["jct_s"].to_list() == pytest.approx(separate, rel=1e-12)
    assert len(set(np.round(separate, 12))) > 4


def test_a_sweep_of_one_cables_rate_follows_the_closed_form():
    factors = np.array([1, 0.75, 0.5, 0.25])
    runs = wb.sweep(
        lambda factor: (wb.scale_links(TREE, factor, links="leaf0--spine0"), shift(TREE)),
        {"factor": factors.tolist()},
        "adaptive",
    )
    assert runs["jct_s"].to_numpy() == pytest.approx(8 * 8e9 / ((3 + factors) * 400e9))


def test_a_flow_model_reroutes_for_each_row_of_capacities():
    model = wb.FlowModel(TREE, shift(TREE), "adaptive")
    rows = model.capacity_gbps * np.random.default_rng(0).uniform(0.3, 1, (3, TREE.links.height))
    separate = [time_s(TREE.with_capacity(row), shift(TREE)) for row in rows]
    assert model.evaluate(rows) == pytest.approx(separate, rel=1e-12)


def test_a_slow_cable_has_only_its_share_of_the_leafs_elasticity():
    fabric, job = wb.scale_links(TREE, 0.5, links="leaf0--spine0"), shift(TREE, senders=8)
    links = wb.sensitivity(fabric, job, routing="adaptive")
    slow = links.filter(link="leaf0--spine0").row(0, named=True)
    assert (slow["elasticity"], slow["tied"]) == (pytest.approx(-0.5 / 3.5, abs=1e-5), False)
    assert links["elasticity"].sum() == pytest.approx(-1, abs=1e-5)
    assert links.filter(link="leaf0--spine1")["tied"].item()  # With the cable from that spine to leaf 1.


def test_each_links_elasticity_is_that_of_separate_runs():
    fabric = wb.clos(12, 4, 2, oversubscription=4, latency_us=0)
    fabric = fabric.with_capacity(fabric.links["capacity_gbps"] * np.random.default_rng(1).uniform(0.5, 1, 18))
    job = wb.all_to_all(12, "1GB")
    links = wb.sensitivity(fabric, job, routing="adaptive")
    separate = [slope(fabric, job, 1 + 1e-6, links=link) for link in links["link"]]
    assert not links["tied"].any()
    assert links["elasticity"].to_list() == pytest.approx(separate, abs=1e-4)
    assert links.filter(pl.col("elasticity").abs() > 0.01).height > 1


@pytest.mark.parametrize("fabric", [TREE, DRAGONFLY], ids=["tree", "dragonfly"])
def test_each_tiers_elasticity_is_that_of_separate_runs(fabric):
    fabric, job = wb.scale_links(fabric, 0.5, links=fabric.links["link"][-1]), shift(fabric)
    for tier in wb.sensitivity(fabric, job, by="tier", routing="adaptive").rows(named=True):
        up, down = (slope(fabric, job, np.exp(change), tier=tier["tier"]) for change in (1e-6, -1e-6))
        assert (tier["upgrade_elasticity"], tier["downgrade_elasticity"]) == pytest.approx((up, down), abs=1e-4)
        assert min(up, down) - 1e-4 <= tier["elasticity"] <= max(up, down) + 1e-4

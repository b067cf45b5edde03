"""Expected times are the closed forms of docs/collectives.md."""

import numpy as np
import polars as pl
import pytest

import workbench as wb

SIZE = 8e9
NIC, SCALE_UP = 50e9, 900e9  # Bytes a second.


def cluster(hosts=8, gpus=4, **changes):
    options = {"nics_per_host": gpus, "scale_up_gbps": 7200, "rail_optimized": True, "latency_us": 0, "sharp": True}
    return wb.clos(hosts, **{"hosts_per_leaf": 4, "gpus_per_host": gpus} | options | changes)


def run(fabric, step, transport=None, routing="spray"):
    return wb.simulate(fabric, step, routing, transport)


@pytest.mark.parametrize(
    ("algorithm", "hosts", "expected_s"),
    [
        ("ring", 8, 2 * 31 / 32 * SIZE / (4 * NIC)),
        ("ring", 1, 2 * 3 / 4 * SIZE / SCALE_UP),
        ("tree", 8, 2 * SIZE / (4 * NIC)),
        ("tree", 7, 2 * SIZE / (4 * NIC)),
        ("tree", 2, SIZE / (4 * NIC)),
        ("tree", 1, 2 * SIZE / SCALE_UP),
        ("hierarchical", 8, 2 * 3 / 4 * SIZE / SCALE_UP + 2 * 7 / 8 * SIZE / (4 * NIC)),
        ("nvls", 1, 5 / 4 * SIZE / SCALE_UP),
        ("nvls_tree", 8, 2 * SIZE / (4 * NIC)),
        ("sharp", 8, SIZE / (4 * NIC)),
    ],
)
def test_all_reduce_uses_every_nic(algorithm, hosts, expected_s):
    result = run(cluster(), wb.all_reduce(4 * hosts, SIZE, algorithm))
    step = result.steps.row(0, named=True)
    assert result.jct_s == pytest.approx(expected_s)
    assert step["algorithm"] == algorithm
    assert step["busbw_gbytes_per_s"] == pytest.approx(SIZE / expected_s / 1e9 * 2 * (1 - 1 / (4 * hosts)))


@pytest.mark.parametrize(
    ("algorithm", "buffers"), [("ring", 62 / 32), ("tree", 1.5), ("nvls_tree", 1.25), ("sharp", 1.5)]
)
def test_slow_scale_up_links_limit(algorithm, buffers):
    result = run(cluster(scale_up_gbps=80), wb.all_reduce(32, SIZE, algorithm))
    assert result.jct_s == pytest.approx(buffers * SIZE / 10e9)


@pytest.mark.parametrize(("gpus", "nics"), [(4, 2), (4, 1), (2, 8), (1, 2)])
def test_a_ring_fills_shared_and_several_nics_under_ecmp(gpus, nics):
    fabric = cluster(4, gpus, nics_per_host=nics, rail_optimized=False)
    result = run(fabric, wb.all_gather(4 * gpus, SIZE), routing="ecmp")
    assert result.jct_s == pytest.approx((1 - 1 / (4 * gpus)) * SIZE / (nics * NIC))


@pytest.mark.parametrize("hosts", range(2, 14))
def test_each_of_the_two_trees_spans_the_hosts(hosts):
    flows = run(cluster(hosts, 1), wb.all_reduce(hosts, SIZE, "tree")).flows
    assert flows.height == 2 * 2 * (hosts - 1)
    sent = flows.group_by("source").agg(pl.sum("bytes"))["bytes"]
    assert len(sent) == hosts
    assert SIZE <= sent.min() <= sent.max() <= 2 * SIZE


def test_latency_counts_steps():
    fabric = cluster(hosts_per_leaf=8, latency_us=1)
    transport = wb.Transport(startup_us=7, step_us=3, scale_up_step_us=0.5)
    ring_us = 7 + 2 * (8 * 5 + 23 * 2.5)  # Each of two laps has 8 steps between hosts, and 23 inside them.
    expected_us = {"ring": ring_us, "tree": 7 + 6 * 5 + 6 * 2.5, "nvls_tree": 7 + 6 * 5 + 5, "sharp": 7 + 2 * 4 + 5}
    for algorithm, time_us in expected_us.items():
        assert run(fabric, wb.all_reduce(32, 0, algorithm), transport).jct_s * 1e6 == pytest.approx(time_us)


@pytest.mark.parametrize("step", [wb.all_reduce(32, SIZE), wb.all_to_all(32, SIZE, "pxn"), wb.broadcast(32, SIZE)])
def test_traffic_stays_on_its_rail(step):
    links = run(cluster(hosts_per_leaf=8), step).links
    assert links.filter(tier="leaf-spine")["bytes"].sum() == 0
    assert run(cluster(hosts_per_leaf=8, spines=0), step).jct_s == pytest.approx(run(cluster(), step).jct_s)


def test_broadcast_gives_every_other_rank_the_buffer():
    result = run(cluster(), wb.broadcast(32, SIZE))
    assert result.jct_s == pytest.approx(SIZE / (4 * NIC))
    received = result.flows.group_by("target").agg(pl.sum("bytes"))
    assert received["bytes"].to_list() == pytest.approx([SIZE] * 31)


@pytest.mark.parametrize("ranks", [32, 10])
def test_pxn_moves_the_same_bytes_between_hosts_in_fewer_messages(ranks):
    def between_hosts(algorithm):
        flows = run(cluster(), wb.all_to_all(ranks, SIZE, algorithm)).flows
        flows = flows.with_columns(pl.col("source").str.head(5)).filter(
            pl.col("source") != pl.col("target").str.head(5)
        )
        return flows.height, flows.group_by("source", "target").agg(pl.sum("bytes")).sort("source", "target")

    (direct_count, direct), (pxn_count, pxn) = between_hosts("direct"), between_hosts("pxn")
    assert pxn_count == direct.height < direct_count
    assert pxn["bytes"].to_list() == pytest.approx(direct["bytes"].to_list())


def test_auto_picks_by_size_and_hardware():
    def picked(fabric, step, transport="roce"):
        return run(fabric, step, transport).steps["algorithm"][0]

    plain, nvls = cluster(sharp=False), wb.transport_preset("roce", nvls=True)
    assert picked(plain, wb.all_reduce(32, "1KiB", "auto")) == "tree"
    assert picked(plain, wb.all_reduce(32, SIZE, "auto")) == "ring"
    assert picked(cluster(), wb.all_reduce(32, SIZE, "auto")) == "sharp"
    assert picked(plain, wb.all_reduce(4, SIZE, "auto")) == "ring"
    assert picked(cluster(gpus=8, sharp=False), wb.all_reduce(8, SIZE, "auto"), nvls) == "nvls"
    assert picked(plain, wb.all_to_all(32, SIZE, "auto")) == "pxn"
    assert picked(plain, wb.all_to_all(4, SIZE, "auto")) == "direct"


def test_the_result_says_when_another_algorithm_ran():
    result = run(cluster(), wb.all_reduce(4, SIZE, "hierarchical"))
    assert result.steps["algorithm"][0] == "ring"
    assert any("'hierarchical' ran as 'ring'" in each for each in result.assumptions)


def test_nvls_needs_one_host_with_scale_up_links():
    with pytest.raises(wb.WorkbenchError, match="inside one host"):
        run(cluster(), wb.all_reduce(8, SIZE, "nvls"))
    with pytest.raises(wb.WorkbenchError, match="scale-up links"):
        run(cluster(gpus=1), wb.all_reduce(8, SIZE, "nvls_tree"))


def test_a_ring_keeps_its_order_and_says_what_that_costs():
    result = run(cluster(), wb.all_reduce([0, 4, 1, 5], SIZE, "ring"))
    assert result.flows["target"].to_list() == ["host1.gpu0", "host0.gpu1", "host1.gpu1", "host0.gpu0"]
    assert any("does not list together" in warning for warning in result.warnings)


def test_the_smallest_host_sets_the_channels():
    result = run(cluster(), wb.all_reduce(6, SIZE, "ring"))
    assert result.jct_s == pytest.approx(2 * 5 / 6 * SIZE / (2 * NIC))
    assert any("unequal" in warning for warning in result.warnings)


@pytest.mark.parametrize("algorithm", ["ring", "tree", "hierarchical", "sharp", "butterfly", "binary_tree"])
def test_groups_equal_collectives_side_by_side(algorithm):
    groups = [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 12, 13]]
    together = run(cluster(), wb.all_reduce(groups, SIZE, algorithm), "roce")
    apart = run(cluster(), wb.parallel(*(wb.all_reduce(group, SIZE, algorithm) for group in groups)), "roce")
    assert together.jct_s == pytest.approx(apart.jct_s)
    assert together.links["bytes"].to_list() == pytest.approx(apart.links["bytes"].to_list())
    assert together.steps["ranks"].to_list() == [4]


@pytest.mark.parametrize("algorithm", ["ring", "tree", "hierarchical", "nvls_tree", "sharp"])
def test_groups_may_lie_differently(algorithm):
    groups = [[0, 1, 2, 3], [4, 8, 12, 16], [20, 21, 24, 25], [28, 29, 30, 31]]
    assert run(cluster(), wb.all_reduce(groups, SIZE, algorithm)).jct_s >= SIZE / NIC


@pytest.mark.parametrize("groups", [[[0, 1], [2]], [[0, 1], [1, 2]], [[0, 1], 2], [[]], np.zeros((2, 2, 2), int)])
def test_bad_groups_are_refused(groups):
    with pytest.raises(wb.WorkbenchError):
        wb.all_reduce(groups, SIZE)

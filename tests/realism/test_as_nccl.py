"""What NCCL and the hardware do by default. Expected values follow from the rules in docs/collectives.md."""

import numpy as np
import polars as pl
import pytest

import workbench as wb

NIC = 50e9  # Bytes a second.
BUFFER = 4 * 2**20


def dgx(hosts, gpu="H100"):
    return wb.fat_tree(hosts, gpu=gpu)


def only_step(fabric, step, **settings):
    return wb.simulate(fabric, step, **settings).steps.row(0, named=True)


def far_apart(one_way_us):
    """Two leaves of 16 hosts, with nothing but one long link to delay them."""
    near = wb.clos(32, 16, 1, latency_us=0)
    return wb.Fabric(near.nodes, near.links.with_columns(latency_us=(pl.col("link") == "leaf0--spine0") * one_way_us))


@pytest.mark.parametrize(("gpus", "transport", "draws"), [(1, "roce", 4), (8, "roce", 2), (1, "ideal", 1)])
def test_each_channel_of_a_nic_is_hashed_by_itself(gpus, transport, draws):
    """With 256 spines, some seed sends each of a leaf's connections to a spine of its own."""
    fabric = wb.clos(2, 1, 256, gpus_per_host=gpus, nics_per_host=gpus, rail_optimized=True)
    used = []
    for seed in range(4):
        links = wb.simulate(fabric, wb.all_gather(2 * gpus, "1GB", "ring"), "ecmp", transport, seed).links
        used.append(links.filter(pl.col("forward_bytes") > 0, source="leaf0", tier="leaf-spine").height)
    assert max(used) == draws


@pytest.mark.parametrize(("gpu", "measured_gbytes_per_s"), [("H100", 482), ("B200", 841)])
def test_nvls_is_on_from_hopper_on(gpu, measured_gbytes_per_s):
    step = only_step(dgx(1, gpu), wb.all_reduce(8, "16GiB"))
    assert step["algorithm"] == "nvls"
    assert step["busbw_gbytes_per_s"] == pytest.approx(measured_gbytes_per_s, rel=0.03)


@pytest.mark.parametrize("gpu", ["A100", "MI300X"])
def test_other_gpus_have_no_nvls(gpu):
    assert only_step(dgx(1, gpu), wb.all_reduce(8, "16GiB"))["algorithm"] == "ring"


def test_a_transport_can_switch_nvls_off():
    transport = wb.transport_preset("infiniband", nvls=False)
    assert only_step(dgx(1), wb.all_reduce(8, "16GiB"), transport=transport)["algorithm"] == "ring"


def test_a_small_ring_lies_between_nccls_quickest_and_slowest_protocol():
    assert 625e-6 < only_step(dgx(64), wb.all_gather(512, "8KiB", "ring"))["duration_s"] < 2414e-6


def test_pat_serves_one_rank_a_host():
    """NCCL's tuner expects 8 + 4 log2 H + 2.8 N microseconds, and three quarters of the rate."""
    fabric, ranks = dgx(64), list(range(0, 512, 8))
    small = only_step(fabric, wb.all_gather(ranks, "8KiB"))
    assert small["algorithm"] == "pat"
    assert small["duration_s"] == pytest.approx(211e-6, rel=0.1)
    assert only_step(fabric, wb.reduce_scatter(ranks, "8GB"))["algorithm"] == "ring"
    large_s = only_step(fabric, wb.all_gather(ranks, 8e10, "pat"), transport="ideal")["duration_s"]
    assert large_s == pytest.approx(63 / 64 * 8e10 / (0.75 * NIC), rel=1e-4)
    with pytest.raises(wb.WorkbenchError, match="one rank a host"):
        wb.simulate(fabric, wb.all_gather(16, "8KiB", "pat"))


@pytest.mark.parametrize(("collective", "laps"), [(wb.all_reduce, 2), (wb.all_gather, 1)])
def test_a_ring_pays_a_long_link_twice_a_lap(collective, laps):
    assert wb.simulate(far_apart(5000.0), collective(32, 0, "ring")).jct_s == pytest.approx(laps * 2 * 5e-3)


@pytest.mark.parametrize("preset", ["roce", "infiniband"])
def test_slots_make_a_small_ring_wait_a_round_trip_for_each_eight_steps(preset):
    time_s = wb.simulate(far_apart(5000.0), wb.all_reduce(32, "1MB", "ring"), transport=preset).jct_s
    assert time_s == pytest.approx(62 / 8 * 10e-3, rel=0.05)


@pytest.mark.parametrize(("changes", "channels"), [({}, 4), ({"channels": 2}, 2), ({"queue_pairs": 4}, 4)])
def test_a_channel_carries_one_buffer_a_round_trip(changes, channels):
    transport = wb.transport_preset("infiniband", **changes)
    time_s = wb.simulate(far_apart(5000.0), wb.all_reduce(32, "1GB", "ring"), transport=transport).jct_s
    assert time_s == pytest.approx(62 / 32 * 1e9 / (channels * BUFFER / 10e-3), rel=0.01)


@pytest.mark.parametrize("gpus", [2, 4, 8])
def test_mi300xs_have_one_link_to_each_other(gpus):
    step = only_step(dgx(1, "MI300X"), wb.all_reduce(gpus, "100GB", "ring"), transport="ideal")
    assert step["busbw_gbytes_per_s"] == pytest.approx((gpus - 1) * 64, rel=1e-3)


@pytest.mark.parametrize("nvls", [None, True, False])
def test_each_group_picks_its_own_algorithm(nvls):
    fabric, transport = dgx(36), wb.transport_preset("infiniband", nvls=nvls)
    packed, spread = list(range(32)), list(range(32, 288, 8))

    def time_s(ranks):
        return wb.simulate(fabric, wb.all_reduce(ranks, "4MiB"), transport=transport).jct_s

    slower_s = max(time_s(packed), time_s(spread))
    assert [time_s([packed, spread]), time_s([spread, packed])] == pytest.approx([slower_s] * 2)


def test_only_a_preset_that_trims_packets_has_a_congestion_loss():
    losses = {name: wb.transport_preset(name).congestion_loss for name in ("roce", "infiniband", "tcp", "eqds")}
    assert [name for name, loss in losses.items() if loss] == ["eqds"]


@pytest.mark.parametrize(
    ("senders", "neighbours", "network", "is_warned"),
    [
        (8, [8, 17], "infiniband", True),
        (8, [8, 17], "roce", True),
        (8, [8, 17], "ideal", False),
        (3, [8, 17], "infiniband", False),
        (8, [8, 9], "infiniband", False),  # They stay under their leaf.
    ],
)
def test_an_incast_beside_other_traffic_warns_of_spreading(senders, neighbours, network, is_warned):
    incast = wb.gather([16, *np.arange(senders)], "64MiB")
    result = wb.simulate(wb.clos(32, network=network), wb.parallel(incast, wb.all_gather(neighbours, "16MiB")))
    assert ("congestion-spreading" in [each.code for each in result.warnings]) == is_warned

from dataclasses import replace
from math import comb

import numpy as np
import polars as pl
import pytest

import workbench as wb
from benchmarks import serving as benchmark
from tests.support import sample

V3 = {"tokens": 128, "hidden": 7168, "experts_per_token": 8}
RAILS = wb.fat_tree(8, network="ideal", latency_us=0)
NIC_BYTES_PER_S = 50e9


def sent(result, tier):
    return result.links.filter(tier=tier)["bytes"].sum()


@pytest.mark.parametrize(("value_bytes", "copy_bytes"), [(1, 7408), (2, 14336)])
def test_the_low_latency_kernel_sends_a_copy_for_each_expert_across_rails(value_bytes, copy_bytes):
    result = wb.simulate(RAILS, wb.expert_exchange(64, **V3, value_bytes=value_bytes), "spray")
    to_each = 128 * 8 * copy_bytes / 64
    assert result.jct_s == pytest.approx(56 * to_each / NIC_BYTES_PER_S)
    assert sent(result, "leaf-spine") == pytest.approx(2 * 64 * 49 * to_each)


@pytest.mark.parametrize(
    ("hosts", "options", "hosts_reached"),
    [
        (2, {}, 2 * (1 - 1 / 2**8)),
        (4, {}, 4 * (1 - (3 / 4) ** 8)),
        (8, {}, 4),
        (8, {"nodes_per_token": None, "experts": 256}, 8 * (1 - comb(224, 8) / comb(256, 8))),
    ],
)
def test_the_normal_kernel_sends_a_copy_for_each_host_along_its_rail(hosts, options, hosts_reached):
    result = wb.simulate(RAILS, wb.expert_exchange(8 * hosts, **V3, kernel="normal", **options))
    from_each = 128 * (7392 + 80) * hosts_reached * (1 - 1 / hosts)
    assert sent(result, "host-leaf") == pytest.approx(2 * 8 * hosts * from_each)
    assert sent(result, "leaf-spine") == 0


def test_hosts_hand_a_token_once_to_each_gpu_that_needs_it():
    step = wb.expert_exchange(16, **V3, value_bytes=2, kernel="normal")
    flows = wb.simulate(RAILS, step).flows.filter(target="host0.gpu3", source="host0.gpu0")
    assert flows["bytes"].sum() == pytest.approx(2 * 128 * 14336 * (1 - (15 / 16) ** 8))


def test_a_taper_slows_only_the_kernel_that_crosses_rails():
    def slowdown(kernel):
        step = wb.expert_exchange(128, **V3, kernel=kernel)
        full, tapered = (wb.fat_tree(32, 32, oversubscription=ratio, hosts_per_leaf=16) for ratio in (1, 4))
        return wb.simulate(tapered, step).jct_s / wb.simulate(full, step).jct_s

    assert slowdown("normal") == pytest.approx(1)
    assert slowdown("low-latency") > 2.5


@pytest.mark.parametrize("kernel", ["normal", "low-latency"])
@pytest.mark.parametrize("ranks", [[[0, 1], [8, 16]], [0, 1, 2, 8, 16, 17], [5], "host[0-1]"])
def test_any_ranks_will_do_on_a_real_network(kernel, ranks):
    step = wb.expert_exchange(ranks, **V3, kernel=kernel)
    real_s, ideal_s = (wb.simulate(RAILS, step, transport=name).jct_s for name in ("roce", "ideal"))
    assert real_s > ideal_s > 0 or (ranks == [5] and real_s == 0)


def test_training_sends_what_the_normal_kernel_does():
    model = wb.ModelShape(1, 7168, 2048, sequence=128, experts=256, experts_per_token=8)
    training = wb.training_step(model, data=32, expert=32, nodes_per_token=4, dispatch_bytes=1)
    fabric = wb.fat_tree(4)
    exchanges = wb.simulate(fabric, training).steps.filter(name="expert")
    alone = wb.simulate(fabric, wb.expert_exchange(32, **V3, kernel="normal", experts=256))
    assert exchanges["duration_s"][0] == pytest.approx(alone.jct_s)


@pytest.mark.parametrize("step", [wb.all_reduce(16, "1MB"), wb.expert_exchange(16, **V3, kernel="normal")])
def test_calls_in_one_transfer_take_as_long_as_a_loop(step):
    fabric, merged = wb.fat_tree(2), replace(step, size_bytes=50 * step.size_bytes, calls=50)
    assert wb.simulate(fabric, merged).jct_s == pytest.approx(wb.simulate(fabric, wb.repeat(step, 50)).jct_s)


@pytest.mark.parametrize("kernel", ["normal", "low-latency"])
def test_the_constants_describe_the_measurements(kernel):
    """They were fitted to these rows. The benchmark scores each rank count without it."""
    sample("serving/deepep.csv")
    rows = benchmark.exchange_rows(kernel)
    errors = [wb.simulate(*benchmark.exchange_of(row)).jct_s / benchmark.measured_s(row) - 1 for row in rows]
    assert np.median(np.abs(errors)) < 0.15


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kernel": "fast"}, "kernel"), ({"experts": 4}, "experts is only 4"), ({"tokens": -1}, "tokens")],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.expert_exchange(8, **V3 | options)


@pytest.mark.parametrize(("name", "tflops", "domain"), [("NVIDIA B300", 2250, 8), ("GB300 NVL72", 2500, 72)])
def test_the_b300_presets_build_hosts_that_reduce(name, tflops, domain):
    gpu = wb.gpu_preset(name)
    assert (gpu.bf16_tflops, gpu.gpus_per_domain, gpu.scale_up_gbps / 8) == (tflops, domain, 900)
    steps = wb.simulate(wb.fat_tree(1, gpu=gpu), wb.all_reduce(8, "1GB")).steps
    assert steps.select(pl.col("algorithm")).item() == "nvls"

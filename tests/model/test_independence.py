"""A transfer is affected only by what shares its links while it runs."""

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import workbench as wb
from tests.model.builders import flows_of, random_flows
from tests.support import ROOT
from workbench.transport import PRESETS

# Jobs use the first two leaves, and so the third is far off.
FABRIC = wb.clos(6, 2, 2, 3, gpus_per_host=2, nics_per_host=2, scale_up_gbps=1600)
NEAR = wb.clos(4, 2, 2, gpus_per_host=2, nics_per_host=2, scale_up_gbps=1600)
HOUR_S = 3600.0
both_kernels = pytest.mark.parametrize("kernel", ["array", "local"])


def random_step(rng):
    ranks, size = rng.permutation(8)[: rng.integers(2, 5)], rng.lognormal(16, 2)
    step = [
        wb.all_reduce(ranks, size, str(rng.choice(["ring", "tree", "butterfly", "auto"]))),
        wb.all_to_all(ranks, size),
        wb.flows(random_flows(NEAR, rng.integers(1000), 4).with_columns(start_s=rng.exponential(1e-3, 4))),
    ][rng.integers(3)]
    return step.using(str(rng.choice(list(PRESETS)))) if rng.random() < 0.3 else step


def random_job(rng):
    steps = [random_step(rng) for _ in range(5)]
    return wb.sequence(wb.parallel(wb.sequence(*steps[:2]), steps[2]), wb.repeat(steps[3], 2), steps[4])


@both_kernels
@pytest.mark.parametrize("transport", PRESETS)
def test_an_idle_late_or_far_off_step_changes_no_other_steps_time(transport, kernel):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        job, other, routing = random_job(rng), random_step(rng), ("ecmp", "spray")[seed % 2]
        alone_s = wb.simulate(FABRIC, job, routing, transport, kernel=kernel).step_totals["total_s"]
        besides = [
            wb.parallel(job, wb.compute(0)),
            wb.parallel(job, wb.all_to_all(range(8, 12), 1e9).using("tcp")),
            wb.parallel(job, wb.sequence(wb.compute(HOUR_S), other)),
            wb.graph({"job": job, "earlier": other, "pause": wb.compute(HOUR_S)}, {"job": ["pause"]}),
        ]
        for number, workload in enumerate(besides):
            found_s = wb.simulate(FABRIC, workload, routing, transport, kernel=kernel).step_totals["total_s"]
            np.testing.assert_allclose(found_s[:5], alone_s, rtol=1e-8, err_msg=f"seed {seed}, workload {number}")


@both_kernels
def test_flows_an_hour_apart_pay_no_congestion_loss_for_one_another(kernel):
    fabric, pairs = wb.clos(32, 16, 1, 16), " ".join(f"host{n}>host{n + 16}" for n in range(16))
    lossy = wb.transport_preset("roce", nic_efficiency=1, congestion_loss=0.1)
    apart = wb.simulate(fabric, flows_of(pairs, start_s=HOUR_S * np.arange(16)), transport=lossy, kernel=kernel)
    # The payload and its headers at 400 Gb/s, then four links of 1 us, the start-up and one step.
    assert apart.flows["fct_s"].to_list() == approx([0.02 * (1 + 82 / 4096) + 12e-6] * 16, rel=1e-9)
    together = wb.simulate(fabric, flows_of(pairs), transport=lossy, kernel=kernel)
    assert together.jct_s == approx(16 * 0.02 * (1 + 82 / 4096) / (1 - 0.1 * 15 / 16) + 12e-6)


@both_kernels
def test_each_step_keeps_its_own_transport_beside_others(kernel):
    step, slow = flows_of("host0>host1"), wb.Transport(nic_efficiency=0.5)
    for steps in ((step.using(slow), step), (step, step.using(slow))):
        for beside in (wb.compute(0), flows_of("host0>host1", 0)):
            workload = wb.parallel(wb.sequence(*steps), beside)
            assert wb.simulate(wb.clos(2, 2, 0, latency_us=0), workload, kernel=kernel).jct_s == approx(0.06)


@pytest.mark.parametrize(
    ("kernel", "precision", "offset_s", "error"),
    [("local", "float64", 1.8e9, 1e-9), ("array", "float64", 1.8e9, 1e-9), ("array", "float32", 100, 1e-4)],
)
def test_the_clocks_origin_changes_no_flows_time(kernel, precision, offset_s, error):
    # Start times that both clocks can hold exactly.
    start_s = np.random.default_rng(0).integers(0, 64, 50) / 2**16
    table = random_flows(FABRIC, 0, 50).with_columns(pl.col("bytes") / 30, start_s=start_s)
    late = wb.flows(table.with_columns(pl.col("start_s") + offset_s))
    found = wb.simulate(FABRIC, late, kernel=kernel, precision=precision)
    np.testing.assert_allclose(found.flows["fct_s"], wb.simulate(FABRIC, wb.flows(table)).flows["fct_s"], rtol=error)


@pytest.mark.parametrize("transport", PRESETS)
def test_a_failed_cable_does_not_speed_up_sharp(transport):
    fabric = wb.clos(4, 2, 2, 4, gpus_per_host=2, nics_per_host=2, rail_optimized=True, sharp=True)
    healthy_s, failed_s = (
        wb.simulate(each, wb.all_reduce(8, "1GB", "sharp"), "spray", transport).jct_s
        for each in (fabric, wb.fail_links(fabric, "host0.gpu0--leaf0"))
    )
    assert failed_s >= healthy_s * (1 - 1e-9)


def test_auto_uses_sharp_on_cabling_only_when_the_job_enables_it():
    fabric = wb.read_fabric(ROOT / "data/infiniband/before.ibnetdiscover.txt")
    job = wb.all_reduce(len(fabric.endpoints), "1GB", "auto")
    off, on = (
        wb.simulate(fabric, job, "spray", wb.transport_preset("infiniband", sharp=is_on)) for is_on in (False, True)
    )
    assert (off.steps["algorithm"][0], on.steps["algorithm"][0]) == ("ring", "sharp")
    assert "sharp-off" in [each.code for each in off.assumptions]


def test_auto_orders_rings_host_by_host():
    mixed = [0, 2, 4, 6, 1, 3, 5, 7]
    ordered_s = wb.simulate(NEAR, wb.all_gather(8, "1GB"), "spray").jct_s
    assert wb.simulate(NEAR, wb.all_gather(mixed, "1GB", "auto"), "spray").jct_s == approx(ordered_s)
    assert wb.simulate(NEAR, wb.all_gather(mixed, "1GB", "ring"), "spray").jct_s > 1.5 * ordered_s

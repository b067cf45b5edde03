"""Gradients of runs that are smooth, and of runs that are jagged on a minute scale."""

import jax
import numpy as np
import pytest

import workbench as wb

KERNELS = ("local", "array")


def jagged():
    """Loops that compete for uplinks. A minute shift of one barrier grows with each pass."""
    random, fabric = np.random.default_rng(0), wb.clos(16, 4, 2, oversubscription=4, latency_us=0)
    tables = (
        {"source": source, "target": (source + random.integers(4, 13, 3)) % 16, "bytes": random.uniform(1e8, 1e9, 3)}
        for source in random.permutation(16)[:15].reshape(5, 3)
    )
    loops = (wb.repeat(wb.sequence(wb.flows(table), wb.compute(random.uniform(0, 0.02))), 150) for table in tables)
    return wb.Job(fabric, wb.parallel(*loops))


def test_a_jagged_run_takes_the_critical_chain_and_comes_near_real_steps():
    job = jagged()
    times_s = [
        wb.simulate(job.replace(fabric=wb.scale_links(job.fabric, by, tier="leaf-spine"))).jct_s for by in (0.9, 1.1)
    ]
    real = np.log(times_s[1] / times_s[0]) / np.log(1.1 / 0.9)
    exact, sound = (wb.sensitivity(job, gradient=how).filter(tier="leaf-spine") for how in ("exact", "auto"))
    assert exact["elasticity"].abs().sum() > 1000
    assert (exact["method"][0], sound["method"][0]) == ("exact", "critical-chain")
    assert sound["elasticity"].sum() == pytest.approx(real, rel=0.2)
    model = wb.FlowModel(job)
    slope = jax.grad(lambda factor: model.jct_s(factor * model.capacity_gbps))(1.0)
    assert slope / model.jct_s() == pytest.approx(real, rel=0.2)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_critical_chain_charges_each_instant_to_the_link_that_holds_the_last_flow(kernel):
    """Two flows share host 0's link for 40 ms. The longer then takes 80 ms alone, at the 200 Gb/s of host 2's."""
    fabric = wb.scale_links(wb.clos(4, 4, 0, latency_us=0), 0.5, links="host2--leaf0")
    fabric = wb.scale_links(fabric, 0.75, links="host0--leaf0")
    flows = wb.flows({"source": [0, 0], "target": [1, 2], "bytes": [0.75e9, 2.75e9]})
    table = wb.sensitivity(fabric, flows, gradient="critical-chain", kernel=kernel)
    assert table["elasticity"].to_list() == pytest.approx([-1 / 3, 0, -2 / 3, 0])


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_second_derivative_is_refused(kernel):
    flows = wb.flows({"source": [0, 0], "target": [1, 2], "bytes": [1e9, 3e9]})
    model = wb.FlowModel(wb.clos(4, 4, 0, latency_us=0), flows, kernel=kernel)

    def time_s(factor):
        return model.jct_s(factor * model.capacity_gbps)

    assert jax.grad(time_s)(1.0) == pytest.approx(-0.08)
    for twice in (jax.hessian(time_s), jax.grad(jax.grad(time_s))):
        with pytest.raises(wb.WorkbenchError, match="no second derivatives"):
            twice(1.0)

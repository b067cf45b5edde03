"""`FlowModel` and `sensitivity`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import workbench as wb
from tests.model.builders import fabric_of, flows_of, random_fabric, random_flows


@pytest.fixture(scope="module")
def model():
    fabric, rng = random_fabric(3), np.random.default_rng(0)
    fabric = fabric.replace(links=fabric.links.with_columns(latency_us=rng.uniform(1, 50, fabric.links.height)))
    first, second = (wb.flows(random_flows(fabric, seed, 20)) for seed in (1, 2))
    overlap = wb.parallel(wb.sequence(wb.compute(1e-3), wb.all_reduce(6, 1e8), second), first)
    workload = wb.repeat(wb.sequence(overlap, wb.compute(2e-3), first), 3)
    return wb.FlowModel(fabric, workload, "spray", wb.Transport(header_bytes=50, window_bytes=4e6))


@pytest.mark.parametrize("answer", ["jct_s", "mean_fct_s"])
@pytest.mark.slow
def test_gradients_by_every_parameter_match_finite_differences(model, answer):
    function, rng = getattr(model, answer), np.random.default_rng(0)
    stated = {name: getattr(model, name) for name in ("capacity_gbps", "latency_us", "size_bytes", "compute_s")}
    with jax.enable_x64(True):
        gradient = jax.device_get(jax.grad(lambda values: function(**values))(stated))
    for name, values in stated.items():
        direction = rng.normal(size=len(values)) * values
        above, below = (function(**{name: values + step * direction}) for step in (1e-6, -1e-6))
        assert gradient[name] @ direction == approx((above - below) / 2e-6, rel=1e-5), name


@pytest.mark.slow
def test_a_callers_jit_grad_and_vmap_compose_in_32_bit_mode(model):
    capacity = jnp.asarray(model.capacity_gbps)
    time_s, gradient = model.value_and_gradient()
    assert time_s == approx(wb.simulate(model.fabric, model.workload, "spray", model.transport).jct_s, rel=1e-12)
    times, gradients = jax.jit(jax.vmap(jax.value_and_grad(model.jct_s)))(jnp.stack([capacity, 2 * capacity]))
    assert (times.dtype, gradients.dtype, jax.config.jax_enable_x64) == (jnp.float32, jnp.float32, False)
    assert times == approx([time_s, model.jct_s(2 * model.capacity_gbps)], rel=1e-5)
    np.testing.assert_allclose(gradients[0], gradient, rtol=1e-4, atol=1e-10)
    np.testing.assert_allclose(jax.grad(jax.jit(model.jct_s))(capacity), gradient, rtol=1e-4, atol=1e-10)


def test_a_batch_equals_separate_runs(model):
    capacities = model.capacity_gbps * np.random.default_rng(0).uniform(0.5, 2, (3, len(model.capacity_gbps)))
    np.testing.assert_allclose(
        model.evaluate(capacities, "steps"), [model.step_s(row) for row in capacities], rtol=1e-9
    )


@pytest.mark.parametrize("routing", ["ecmp", "spray"])
@pytest.mark.parametrize("of", ["jct", "mean_fct"])
def test_elasticities_sum_to_minus_one_despite_ties(routing, of):
    workload = wb.parallel(wb.all_to_all(8, 1e9), wb.sequence(wb.all_reduce(8, 1e8), wb.all_to_all(4, 1e9)))
    table = wb.sensitivity(wb.clos(8, 4, 2, 2, latency_us=0), workload, of, routing=routing)
    assert table["elasticity"].sum() == approx(-1, abs=1e-9)


def test_a_lone_bottleneck_takes_all_and_tied_links_share():
    lone = wb.sensitivity(fabric_of("a-S S-T:100 T-b"), flows_of("a>b"))
    assert (lone["elasticity"].to_list(), lone["tied"].any()) == (approx([0, -1, 0]), False)
    tapered = wb.sensitivity(wb.clos(12, 4, 3, 4, latency_us=0), wb.all_to_all(12, 1e9), routing="spray")
    assert tapered["elasticity"].to_list() == approx([0] * 12 + [-1 / 9] * 9)
    assert tapered["tied"].to_list() == [False] * 12 + [True] * 9


def test_a_tie_across_tiers_gains_nothing_from_one_upgrade():
    shift = flows_of("host0>host2 host1>host3 host2>host0 host3>host1")
    even = wb.sensitivity(wb.clos(4, 2, 2, 1, latency_us=0), shift, by="tier", routing="spray")
    assert even.select("tied", "upgrade_elasticity", "downgrade_elasticity").rows() == [(True, 0, -1)] * 2
    tapered = wb.sensitivity(wb.clos(4, 2, 2, 2, latency_us=0), shift, by="tier", routing="spray")
    assert tapered.drop("links", "method").rows() == [
        ("leaf-spine", approx(-1), False, -1, -1),
        ("host-leaf", 0, False, 0, 0),
    ]


def test_events_that_only_happen_to_coincide_keep_their_own_gradients():
    # a>b and c>d end together, but only a>b's end releases a flow that gets in the way of the longest one.
    fabric = fabric_of("a-S:100 b-S c-T:100 d-T e-U:900 f-U:900 g-U h-V i-V")
    late = wb.sequence(flows_of("a>b"), flows_of("e>g", 3e10))
    workload = wb.parallel(late, wb.sequence(flows_of("c>d"), flows_of("h>i")), flows_of("f>g", 1e10))
    model = wb.FlowModel(fabric, workload)
    gradient = model.value_and_gradient(of="mean_fct")[1]
    for link in (0, 2):
        nudge = 1e-4 * (np.arange(len(gradient)) == link)
        above, below = (model.mean_fct_s(model.capacity_gbps + sign * nudge) for sign in (1, -1))
        assert gradient[link] == approx((above - below) / 2e-4, rel=1e-5)


def test_bad_parameters_are_refused(model):
    with pytest.raises(wb.WorkbenchError, match="shape"):
        model.jct_s([1.0])
    with pytest.raises(wb.WorkbenchError, match="starved"):
        model.jct_s(0 * model.capacity_gbps)
    dark = 0 * model.capacity_gbps
    for call, given in [(model.jct_s, jnp.asarray(dark)), (model.value_and_gradient, dark), (model.evaluate, [dark])]:
        with pytest.raises(wb.WorkbenchError, match="starved"):
            call(given)
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'latency_us'"):
        model.jct_s(latency=model.latency_us)
    for bad in ("abc", jnp.asarray(model.capacity_gbps).at[0].set(jnp.nan)):
        with pytest.raises(wb.WorkbenchError, match="numbers"):
            model.jct_s(bad)


@pytest.mark.parametrize("bad", [0, -1, np.nan])
def test_a_bad_traced_capacity_passes_for_neither_a_time_nor_a_zero_gradient(bad):
    model = wb.FlowModel(fabric_of("a-S b-S c-S"), flows_of("a>c b>c"))
    time_s, gradient = jax.value_and_grad(model.jct_s)(jnp.array([400.0, 400.0, bad]))
    assert np.isnan(time_s)
    assert np.isnan(gradient).all()


def test_late_flows_show_no_false_tie():
    late = flows_of("host0>host2 host1>host2", [1e6, 2e6], start_s=[1e4, 1e4])
    tiers = wb.sensitivity(wb.clos(4, 4, 0, latency_us=0), late, "mean_fct", "tier")
    assert tiers.select("tied", "upgrade_elasticity").row(0) == (False, approx(-1, abs=1e-4))


def test_a_model_can_be_copied_to_another_process(model):
    assert pickle.loads(pickle.dumps(model)).jct_s() == model.jct_s()

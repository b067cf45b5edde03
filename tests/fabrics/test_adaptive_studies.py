"""Adaptive routes follow the capacities, so no study may keep one point's routes for another."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import workbench as wb
from benchmarks.routing import FABRICS, flows, random_rows
from workbench.simulation.evaluate import Runner, evaluate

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


def one_slow_cable(factor):
    return wb.scale_links(wb.clos(64, 16, 4, 2, latency_us=0), factor, links="leaf0--spine0")


def test_a_slow_cable_limits_an_all_to_all_by_its_part_of_the_leafs_capacity():
    links = wb.bottlenecks(one_slow_cable(0.5), wb.all_to_all(64, "1GB", "direct"), "adaptive", "ideal", by="link")
    assert links.filter(link="leaf0--spine0")["elasticity"].item() == pytest.approx(-400 / 2800)


def test_jit_vmap_and_grad_give_what_simulate_gives():
    model = wb.FlowModel(one_slow_cable(1), wb.all_to_all(64, "1GB", "direct"), "adaptive", "ideal")
    is_slow = (model.fabric.links["link"] == "leaf0--spine0").to_numpy()
    rows = jnp.array([model.capacity_gbps * np.where(is_slow, factor, 1) for factor in (0.25, 0, 1)])
    expected_s = 16 * 48 / 64 * 8 / np.array([2600, 2400, 3200])  # A leaf's gigabits over its uplinks.
    assert model.jct_s(rows[0]) == jax.jit(model.jct_s)(rows[0]) == pytest.approx(expected_s[0])
    assert np.array(jax.jit(jax.vmap(model.jct_s))(rows)) == pytest.approx(expected_s)
    time_s, slope = jax.jit(jax.value_and_grad(model.jct_s))(rows[0])
    assert time_s == pytest.approx(expected_s[0])
    assert np.array(slope[64:68]) == pytest.approx(-expected_s[0] / 2600, rel=1e-5)
    assert np.isnan(jax.jit(model.jct_s)(-rows[0]))
    assert np.isnan(jax.jit(model.jct_s)(0 * rows[0]))
    with pytest.raises(wb.RoutingError, match="no route"):
        model.jct_s(0 * rows[0])
    with pytest.raises(wb.WorkbenchError, match="second derivatives"):
        jax.hessian(lambda factor: model.jct_s(factor * rows[0]))(1.0)


@pytest.mark.parametrize("name", ["three tiers", "planes", "dragonfly"])
def test_gradients_with_moving_routes_equal_finite_differences(name):
    fabric, random = FABRICS[name](), np.random.default_rng(3)
    is_host = fabric.links["tier"].str.starts_with("host").to_numpy()
    gbps = fabric.links["capacity_gbps"].to_numpy() * random.uniform(0.3, 1, len(is_host)) * np.where(is_host, 1, 0.5)
    first, second = (flows(fabric, random_rows(fabric, random, is_even=False)[:12]) for _ in range(2))
    job = wb.parallel(first, wb.sequence(second.prioritized(int(name == "planes")), wb.all_reduce(16, "1GB", "ring")))
    model = wb.FlowModel(fabric, job, "adaptive", "ideal", gradient="exact")
    weights, at = random.random(len(model.fct_s())), (gbps, model.size_bytes)

    def objective(capacity_gbps, size_bytes):
        return model.fct_s(capacity_gbps, size_bytes=size_bytes) @ weights

    with jax.enable_x64(True):
        slopes = [np.array(each) for each in jax.grad(objective, (0, 1))(*at)]
    for nth in (0, 0, 1):
        step = [each * random.normal(0, 1e-7, len(each)) * (place == nth) for place, each in enumerate(at)]
        above, below = (objective(at[0] + sign * step[0], at[1] + sign * step[1]) for sign in (1, -1))
        assert slopes[nth] @ step[nth] == pytest.approx((above - below) / 2, rel=1e-3)


def test_gradients_follow_the_detours_that_latency_and_background_load_decide():
    random, fabric = np.random.default_rng(0), wb.dragonfly(5, 4, 2, 1)
    fabric = fabric.with_capacity(fabric.links["capacity_gbps"] * random.uniform(0.7, 1, fabric.links.height))
    load = wb.background([{"source": fabric.endpoints[1], "target": fabric.endpoints[20], "rate_gbps": 100}])
    job = flows(fabric, [(host, 8 + host, 3e5) for host in range(8)])
    model = wb.FlowModel(fabric, job, background=load, gradient="exact")

    def mean_s(factors):
        return model.mean_fct_s(model.capacity_gbps * factors[0], latency_us=model.latency_us * factors[1])

    with jax.enable_x64(True):
        slopes = np.array(jax.grad(mean_s)(np.ones(2)))
    steps = [(mean_s(1 + step) - mean_s(1 - step)) / 2e-7 for step in 1e-7 * np.eye(2)]
    assert slopes == pytest.approx(steps, rel=1e-3)


def test_a_model_routes_for_the_sizes_that_it_is_given():
    rows = [(host, 8 + host, 1e9) for host in range(8)] + [(host, 16 + host, 1e3) for host in range(8)]
    model = wb.FlowModel(DRAGONFLY, flows(DRAGONFLY, rows))
    swapped = flows(DRAGONFLY, [(*row[:2], other[2]) for row, other in zip(rows, rows[::-1], strict=True)])
    expected_s = wb.simulate(DRAGONFLY, swapped).flows["fct_s"].to_list()
    assert model.fct_s(size_bytes=model.size_bytes[::-1]) == pytest.approx(expected_s, rel=1e-9)
    assert jax.jit(lambda size: model.jct_s(size_bytes=size))(model.size_bytes[::-1]) == pytest.approx(max(expected_s))


def test_flows_keep_their_rows_when_other_capacities_make_steps_compete():
    fabric = wb.clos(8, 2, 2, latency_us=0)
    fabric = wb.fail_links(fabric, ["leaf1--spine0", "leaf2--spine1"])
    job = wb.parallel(wb.repeat(flows(fabric, [(0, 2, 1e9)]), 2), flows(fabric, [(1, 4, 5e9)]))
    repaired = wb.clos(8, 2, 2, latency_us=0).links["capacity_gbps"].to_numpy()
    assert wb.FlowModel(fabric, job, "adaptive").fct_s(repaired) == pytest.approx([0.02, 0.1, 0.02])


def programs_made(jobs, monkeypatch):
    from workbench.simulation import expanded

    made, program_of = [], expanded.program_of
    monkeypatch.setattr(expanded, "program_of", lambda *given: made.append(given) or program_of(*given))
    times_s = [outcome.jct_s for outcome in evaluate(jobs, Runner(progress=False))]
    count = len(made)
    assert times_s == pytest.approx([wb.simulate(job).jct_s for job in jobs], rel=1e-9)
    return count


def test_one_program_serves_all_sizes_and_rates_that_leave_the_shares_alone(monkeypatch):
    tree, sizes = wb.fat_tree(32, 8, gpus_per_host=1), (1e6, 1e9)
    tapers = [wb.scale_links(tree, factor, tier="leaf-spine") for factor in (1, 0.5)]
    assert programs_made([wb.Job(each, shift(tree, 8, size)) for each in tapers for size in sizes], monkeypatch) == 1
    damaged = [wb.scale_links(tree, factor, links="leaf0--spine0") for factor in (0.5, 0.25)]
    jobs = [wb.Job(each, wb.all_to_all(32, size, "direct")) for each in damaged for size in sizes]
    assert programs_made(jobs, monkeypatch) == 2


def test_a_result_with_detours_can_be_pickled():
    result = wb.simulate(DRAGONFLY, shift(DRAGONFLY))
    assert_frame_equal(pickle.loads(pickle.dumps(result)).links, result.links, rel_tol=1e-12)

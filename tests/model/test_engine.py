"""Both kernels on bare arrays, against the plain solver, finite differences and each other."""

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array

from tests.model.reference import end_times
from workbench.engine.array import driver as array_driver
from workbench.engine.array import levels
from workbench.engine.array.incidence import shape_for
from workbench.engine.array.solve import solve
from workbench.engine.array.structure import padded_quantities, padded_structure
from workbench.engine.local import driver as local_driver
from workbench.engine.problem import Backward, Order, Problem, Quantities, Times

both_kernels = pytest.mark.parametrize("kernel", ["array", "local"])


def random_problem(seed, flows=30, links=12, *, round_numbers=False, ordered=True, crowded=False, crossing=0.25):
    """A problem, its quantities, and the plain solver as a function of those."""
    rng = np.random.default_rng(seed)

    def values(count, low, high):
        return rng.integers(low, high, count) * 1.0 if round_numbers else rng.uniform(low, high, count)

    weights = (rng.random((flows, links)) < crossing) * rng.choice([1, 1, 0.5, 2], (flows, links))
    weights[0] = 1  # Wider than the array kernel's table of slots.
    given = Quantities(
        capacity=values(links, 1, 4),
        size=values(flows, 1, 5) * (rng.random(flows) < 0.9),
        rate_cap=np.where(rng.random(flows) < 0.3, values(flows, 1, 4) / 4, 50),
        delay=values(flows, 1, 9) * (rng.random(flows) < 0.3),
        latency=values(flows, 1, 3) * (rng.random(flows) < 0.5),
    )
    after = rng.integers(0, 4, flows) * (rng.random(flows) < 0.6) * ordered
    before = rng.integers(after + 1, 9)
    roles = rng.integers(0, 3, links).astype(np.int8)
    if crowded:
        given = given._replace(offer_cap=values(flows, 1, 4), loss=values(flows, 1, 4) / 10)
    waits_for = [np.flatnonzero(before == barrier) for barrier in range(9)]
    problem = Problem(csr_array(weights), np.arange(flows), roles, Order(after, before, 9) if ordered else None)
    return problem, given, lambda given: end_times(weights, given, waits_for, roles, after)


def ends(kernel, problem, given, **options):
    if kernel == "local":
        times, _ = local_driver.run(problem, given, **options)
    else:
        with jax.enable_x64(True):
            times, _ = array_driver.run(problem, given, np.float64, **options)
    return times.start + times.busy + given.latency


def gradient(kernel, problem, given, importance, most_spread=np.inf):
    """Of the sum of the times at which transfers drain, weighted by their importance."""
    how = Backward(np.zeros(()), np.array(most_spread))
    if kernel == "local":
        recorded = local_driver.record(problem, given)
        return local_driver.pull_back(problem, given, *recorded, Times(*[importance] * 2), how)[0]
    shape, count = shape_for(problem.weights), len(importance)
    structure = padded_structure(problem, given.delay, shape, np.float64)
    with jax.enable_x64(True):
        found = jax.grad(lambda padded: importance @ sum(solve(structure, padded, how))[:count])(
            padded_quantities(given, shape, np.float64)
        )
    return jax.device_get(found).at(slice(len(given.capacity)), slice(count))


@both_kernels
@pytest.mark.parametrize("crowded", [False, True])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("round_numbers", [False, True])
def test_times_match_the_plain_solver(kernel, round_numbers, ordered, crowded):
    for seed in range(15):
        problem, given, plain = random_problem(seed, round_numbers=round_numbers, ordered=ordered, crowded=crowded)
        np.testing.assert_allclose(ends(kernel, problem, given), plain(given), rtol=1e-9, err_msg=f"seed {seed}")


@both_kernels
def test_transfers_may_share_a_route(kernel):
    problem, given, _ = random_problem(0, ordered=False)
    route = np.random.default_rng(0).integers(0, 5, 30)
    shared = problem._replace(weights=problem.weights[:5], route=route)
    np.testing.assert_allclose(ends(kernel, shared, given), end_times(problem.weights.toarray()[route], given), 1e-9)


def test_filling_takes_over_when_newton_steps_run_out(monkeypatch):
    monkeypatch.setattr(levels, "MOST_NEWTON_STEPS", 1)
    run_slice = array_driver.run_slice.__wrapped__
    monkeypatch.setattr(array_driver, "run_slice", jax.jit(lambda *given: run_slice(*given)))
    for seed in range(6):
        problem, given, plain = random_problem(seed, round_numbers=seed % 2)
        np.testing.assert_allclose(ends("array", problem, given), plain(given), rtol=1e-9)


@both_kernels
@pytest.mark.parametrize("crowded", [False, True])
def test_slices_and_dropping_finished_transfers_keep_times_and_order(kernel, crowded, monkeypatch):
    monkeypatch.setattr(local_driver, "WORK_PER_SLICE", 1000)
    problem, given, plain = random_problem(1, flows=600, links=40, crossing=0.08, crowded=crowded)
    finished = []
    np.testing.assert_allclose(ends(kernel, problem, given, on_progress=finished.append), plain(given), rtol=1e-9)
    assert len(finished) > 1
    assert sum(finished) == 600


@both_kernels
def test_a_link_without_capacity_ends_the_run_instead_of_hanging(kernel):
    problem, given, _ = random_problem(0)
    given.capacity[0], given.size[0] = 0, 1
    assert ends(kernel, problem, given)[0] == np.inf


@pytest.mark.parametrize("crowded", [False, True])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_gradients_match_finite_differences_of_the_plain_solver_and_each_other(seed, ordered, crowded):
    problem, given, plain = random_problem(seed, ordered=ordered, crowded=crowded)
    rng = np.random.default_rng(seed)
    importance = rng.random(len(given.size))
    array, local = (gradient(kernel, problem, given, importance) for kernel in ("array", "local"))
    for name, values in given._asdict().items():
        if values is None:
            continue
        direction = rng.normal(size=len(values)) * values
        moved = (given._replace(**{name: values + step * direction}) for step in (1e-7, -1e-7))
        above, below = (importance @ (plain(each) - each.latency) for each in moved)
        assert getattr(local, name) @ direction == pytest.approx((above - below) / 2e-7, rel=1e-4, abs=1e-4), name
        # By a value of exactly 0, which ties with its neighbours', there are only one-sided derivatives.
        both = (getattr(each, name) * values for each in (array, local))
        np.testing.assert_allclose(*both, rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_critical_chain_shares_out_the_whole_time_and_both_kernels_agree_on_it(seed, ordered):
    problem, given, plain = random_problem(seed, ordered=ordered)
    importance = np.random.default_rng(seed).random(len(given.size))
    array, local = (gradient(kernel, problem, given, importance, most_spread=0.0) for kernel in ("array", "local"))
    for values, *both in zip(given[:5], array, local, strict=False):
        np.testing.assert_allclose(*(bar * values for bar in both), rtol=1e-9, atol=1e-9)
    of_rates = np.append(-given.capacity * local.capacity, -given.rate_cap * local.rate_cap)
    assert (of_rates >= 0).all()
    assert of_rates.sum() == pytest.approx(given.size @ local.size)
    whole = of_rates.sum() + given.delay @ local.delay + given.latency @ local.latency
    assert whole == pytest.approx(importance @ (plain(given) - given.latency))


@pytest.mark.filterwarnings("error")
def test_a_starved_transfer_never_ends_and_raises_no_numerical_warning():
    problem = Problem(csr_array(np.eye(2)), np.arange(2), np.zeros(2, np.int8), None)
    given = Quantities(np.array([0.0, 2.0]), np.ones(2), np.full(2, 10.0), np.zeros(2), np.zeros(2))
    assert ends("local", problem, given).tolist() == [np.inf, 0.5]


@pytest.mark.parametrize("is_hashed", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_the_short_cut_through_dense_traffic_changes_no_time(seed, is_hashed, monkeypatch):
    """All pairs of 4 leaves of 5 hosts. Links 0 to 39 are the hosts', and the rest join the leaves to 3 spines."""
    rng, (source, target) = np.random.default_rng(seed), np.nonzero(~np.eye(20, dtype=bool))
    weights, flow, crosses = np.zeros((380, 64)), np.arange(380), source // 5 != target // 5
    spine, share = (rng.integers(3, size=380), crosses) if is_hashed else (0, crosses / 3)
    weights[flow, source] = weights[flow, 20 + target] = 1
    weights[flow, 40 + source // 5 * 3 + spine] = weights[flow, 52 + target // 5 * 3 + spine] = share
    capacity = np.append(rng.uniform(8, 10, 40), rng.uniform(1, 2 + seed, 24))
    size = rng.integers(40, size=380) / 10 if seed == 0 else rng.lognormal(0, 0.7, 380)
    given = Quantities(capacity, size, rng.uniform(3, 20, 380), np.zeros(380), rng.random(380))
    taken, through, finished = [], local_driver._through, []
    monkeypatch.setattr(local_driver, "_through", lambda *given: taken.append(through(*given)) or taken[-1])
    monkeypatch.setattr(local_driver, "WORK_PER_SLICE", 2000)
    monkeypatch.setattr(local_driver, "WORK_PER_LOOK", 0)
    problem = Problem(csr_array(weights), flow, np.zeros(64, np.int8), None)
    np.testing.assert_allclose(
        ends("local", problem, given, on_progress=finished.append), end_times(weights, given), 1e-10
    )
    assert sum(taken) > 0
    assert sum(finished) == 380

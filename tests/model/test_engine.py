"""The engine on bare arrays, against the plain solver and finite differences."""

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array

from tests.model.reference import end_times
from workbench.engine import driver, levels
from workbench.engine.incidence import shape_for
from workbench.engine.problem import Order, Quantities, padded_quantities, padded_structure
from workbench.engine.solve import solve


def random_problem(seed, flows=30, links=12, *, round_numbers=False, ordered=True, crossing=0.25):
    rng = np.random.default_rng(seed)

    def values(count, low, high):
        return rng.integers(low, high, count) * 1.0 if round_numbers else rng.uniform(low, high, count)

    weights = (rng.random((flows, links)) < crossing) * rng.choice([1, 1, 0.5, 2], (flows, links))
    weights[0] = 1  # Wider than the table of slots.
    given = Quantities(
        capacity=values(links, 1, 4),
        size=values(flows, 1, 5) * (rng.random(flows) < 0.9),
        rate_cap=np.where(rng.random(flows) < 0.3, values(flows, 1, 4) / 4, 50),
        delay=values(flows, 1, 9) * (rng.random(flows) < 0.3),
        latency=values(flows, 1, 3) * (rng.random(flows) < 0.5),
    )
    after = rng.integers(0, 4, flows) * (rng.random(flows) < 0.6) * ordered
    before = rng.integers(after + 1, 9)
    waits_for = [np.flatnonzero(before == barrier) for barrier in after]
    return weights, Order(after, before, np.zeros(9)) if ordered else None, given, waits_for


def engine_ends(weights, order, given, **options):
    with jax.enable_x64(True):
        return driver.run(csr_array(weights), order, given, np.float64, **options)[1] + given.latency


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("round_numbers", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_times_match_the_plain_solver(seed, round_numbers, ordered):
    weights, order, given, waits_for = random_problem(seed, round_numbers=round_numbers, ordered=ordered)
    np.testing.assert_allclose(engine_ends(weights, order, given), end_times(weights, *given, waits_for), rtol=1e-9)


def test_filling_takes_over_when_newton_steps_run_out(monkeypatch):
    monkeypatch.setattr(levels, "MOST_NEWTON_STEPS", 1)
    monkeypatch.setattr(driver, "run_slice", jax.jit(lambda *given, run=driver.run_slice.__wrapped__: run(*given)))
    for seed in range(6):
        weights, order, given, waits_for = random_problem(seed, round_numbers=seed % 2)
        np.testing.assert_allclose(engine_ends(weights, order, given), end_times(weights, *given, waits_for), rtol=1e-9)


def test_dropping_finished_transfers_keeps_times_and_order():
    weights, order, given, waits_for = random_problem(1, flows=600, links=40, crossing=0.08)
    finished = []
    ends = engine_ends(weights, order, given, on_progress=finished.append)
    np.testing.assert_allclose(ends, end_times(weights, *given, waits_for), rtol=1e-8)
    assert len(finished) > 1
    assert sum(finished) == 600


def test_a_link_without_capacity_ends_the_run_instead_of_hanging():
    weights, order, given, _ = random_problem(0)
    given.capacity[0], given.size[0] = 0, 1
    assert engine_ends(weights, order, given)[0] == np.inf


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_gradients_match_finite_differences_of_the_plain_solver(seed, ordered):
    weights, order, given, waits_for = random_problem(seed, ordered=ordered)
    rng = np.random.default_rng(seed)
    importance = rng.random(len(weights))
    shape = shape_for(csr_array(weights))
    structure = padded_structure(csr_array(weights), order, shape, np.float64)

    def objective(padded):
        return importance @ (solve(structure, padded)[1] + padded.latency)[: len(weights)]

    with jax.enable_x64(True):
        gradient = jax.device_get(jax.grad(objective)(padded_quantities(given, shape, np.float64)))
    for name, values in given._asdict().items():
        direction = rng.normal(size=len(values)) * values
        above, below = (
            importance @ end_times(weights, *given._replace(**{name: values + step * direction}), waits_for)
            for step in (1e-7, -1e-7)
        )
        derivative = getattr(gradient, name)[: len(values)] @ direction
        assert derivative == pytest.approx((above - below) / 2e-7, rel=1e-4, abs=1e-4), name

"""Shares a budget among groups of links by gradient descent, as if cables came in fractions and routes were fixed."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
import optax

from workbench.simulation.model import FlowModel
from workbench.studies.design.design_space import DesignSpace

# Each round refits the budget to the time limit and then takes smaller steps than the last.
LEARNING_RATES = (0.1, 0.03, 0.01)
STEPS_PER_ROUND = 60
# A little under the least cost that meets the limit, so that some sized link is the bottleneck and has a gradient.
SQUEEZE = 0.98

_ADAM = optax.scale_by_adam()
_adam_update = jax.jit(_ADAM.update)


def relax(
    space: DesignSpace,
    models: Sequence[tuple[FlowModel, float]],
    shape: np.ndarray,
    budget: float | None,
    limit: float | None,
) -> np.ndarray:
    """Fractional counts with the least weighted time for the budget, or for about the least cost that meets the limit.

    `shape` is the first guess at their proportions. `limit` bounds the sum of each model's time by its weight.
    """

    def time_and_slope(counts: np.ndarray) -> tuple[float, np.ndarray]:
        gbps = space.capacity_gbps(counts)
        found = [(weight, *model.value_and_gradient(gbps, reroute=False)) for model, weight in models]
        slope = np.sum([weight * gradient for weight, _, gradient in found], axis=0)
        return sum(weight * time_s for weight, time_s, _ in found), space.by_group(slope)

    def at_cost(shape: np.ndarray, cost: float) -> np.ndarray:
        return _least_scaled(space, shape, lambda counts: counts @ space.price >= cost, halvings=40)

    def at_time(shape: np.ndarray, time_s: float) -> np.ndarray:
        return _least_scaled(space, shape, lambda counts: time_and_slope(counts)[0] <= time_s, halvings=12)

    for learning_rate in LEARNING_RATES:
        most = at_cost(shape, np.inf if budget is None else budget)
        enough_s = max(limit or 0, time_and_slope(most)[0] * (1 + 1e-9))
        counts = at_time(shape, enough_s)
        cost = SQUEEZE * counts @ space.price
        counts, best_s = at_cost(counts, cost), np.inf
        state = _ADAM.init(counts.astype(np.float32))
        for _ in range(STEPS_PER_ROUND):
            time_s, slope = time_and_slope(counts)
            if time_s < best_s:
                shape, best_s = counts, time_s
            gain = -slope * counts
            if not gain.sum() > 1e-9 * time_s:
                break
            # At the optimum, each group's share of the cost equals its share of the effect on time.
            imbalance = counts * space.price / cost - gain / gain.sum()
            step, state = _adam_update(imbalance.astype(np.float32), state)
            counts = at_cost(counts * np.exp(-learning_rate * np.asarray(step)), cost)
    return shape


def _least_scaled(
    space: DesignSpace, shape: np.ndarray, suffices: Callable[[np.ndarray], bool], halvings: int
) -> np.ndarray:
    """The smallest multiple of `shape` that suffices, held within the bounds on counts; the largest if none does."""
    low, high = (space.least / shape).min(), (space.most / shape).max()
    for _ in range(halvings):
        middle = np.sqrt(low * high)
        if suffices(np.clip(shape * middle, space.least, space.most)):
            high = middle
        else:
            low = middle
    return np.clip(shape * high, space.least, space.most)

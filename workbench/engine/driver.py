"""Runs the event loop from the host in slices, to drop finished transfers, report progress and notice Ctrl-C."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from workbench.engine.events import State, advance, first_state
from workbench.engine.incidence import Array, shape_for
from workbench.engine.levels import share
from workbench.engine.problem import Order, Quantities, Structure, padded_quantities, padded_structure, tie_margin

# Each halving compiles once, so it must be worth it: not for small arrays, nor for a handful of events.
SMALLEST_TO_HALVE = 512
EVENTS_BEFORE_HALVING = 24
# A slice ends after about this many events times entries: a fraction of a second.
WORK_PER_SLICE = 50_000_000


@jax.jit
def run_slice(
    structure: Structure, given: Quantities, state: State, tolerance: Array, events: Array, few_left: Array
) -> State:
    """Advance by `events`, or until at most `few_left` transfers are unfinished."""

    def goes_on(carry: tuple[State, Array]) -> Array:
        state, count = carry
        unfinished = (state.drained == jnp.inf).sum(dtype=jnp.int32)
        enough = jnp.where(count < EVENTS_BEFORE_HALVING, 0, few_left)
        return (state.now < jnp.inf) & (unfinished > enough) & (count < events)

    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        return advance(structure, given, carry[0], tolerance)[0], carry[1] + 1

    return jax.lax.while_loop(goes_on, step, (state, jnp.int32(0)))[0]


def run(
    weights: csr_array,
    order: Order | None,
    given: Quantities,
    dtype: Any,
    tolerance: float = 0.0,
    on_progress: Callable[[int], object] = lambda finished: None,
) -> tuple[np.ndarray, np.ndarray]:
    """When each transfer starts and when it has drained; infinite for one that is starved.

    `weights` is (transfers, links). `on_progress` hears how many more transfers have finished.
    """
    start, drained = np.full((2, weights.shape[0]), np.inf)
    remaining, now, level = given.size, 0.0, np.inf
    kept = np.arange(weights.shape[0])
    shape = shape_for(weights)
    while True:
        structure = padded_structure(weights, order, shape, dtype)
        padded = padded_quantities(given._replace(size=remaining), shape, dtype)
        state = first_state(structure, padded)
        state = state._replace(now=np.asarray(now, dtype), start=state.start.copy())
        state.start[: len(kept)], state.level[:] = start[kept], level
        structure, padded = jax.device_put((structure, padded))
        few_left = shape.transfers // 2 if shape.transfers >= SMALLEST_TO_HALVE else 0
        events = max(2, WORK_PER_SLICE // (shape.transfers * shape.slots + shape.spill))
        unfinished = len(kept)
        while True:
            limits = np.asarray(tolerance, dtype), np.int32(events), np.int32(few_left)
            state = jax.device_get(run_slice(structure, padded, state, *limits))
            left = np.isinf(state.drained[: len(kept)])
            on_progress(unfinished - left.sum())
            unfinished, now = left.sum(), float(state.now)
            if unfinished <= few_left or now == np.inf:
                break
        start[kept], drained[kept] = state.start[: len(kept)], state.drained[: len(kept)]
        if not unfinished or now == np.inf:
            return start, drained
        if order is not None:
            floor = order.floor.copy()
            np.maximum.at(floor, order.before[~left], (drained[kept] + given.latency)[~left])
            order = Order(order.after[left], order.before[left], floor)
        remaining, level = state.remaining[: len(kept)][left], state.level
        given = Quantities(given.capacity, *(values[left] for values in given[1:]))
        weights, kept, shape = weights[left], kept[left], shape._replace(transfers=few_left)


@jax.jit
def _share_among_all(structure: Structure, given: Quantities) -> Array:
    level = first_state(structure, given).level
    return share(structure.incidence, given, level, given.size > 0, tie_margin(level.dtype)).rate


def fair_rates(weights: csr_array, given: Quantities) -> np.ndarray:
    """The max-min rates while all transfers with a size are active. Needs 64-bit mode."""
    shape = shape_for(weights)
    rates = _share_among_all(
        padded_structure(weights, None, shape, np.float64), padded_quantities(given, shape, np.float64)
    )
    return np.asarray(rates)[: weights.shape[0]]

"""Runs the event loop from the host in slices, to drop finished transfers, report progress and notice Ctrl-C."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from workbench.engine.events import State, advance, first_state
from workbench.engine.incidence import Array, link_bucket, shape_for
from workbench.engine.levels import share
from workbench.engine.problem import Order, Quantities, Structure, padded_quantities, padded_structure, tie_margin

# Each smaller size compiles once, so it must be worth it: not for small arrays, nor for a handful of events.
SMALLEST_SIZE = 512
EVENTS_BEFORE_SHRINKING = 24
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
        enough = jnp.where(count < EVENTS_BEFORE_SHRINKING, 0, few_left)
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
    now, level = 0.0, np.full(weights.shape[1], np.inf)
    kept = np.arange(weights.shape[0])
    shape = shape_for(weights)
    while True:
        structure = padded_structure(weights, order, shape, dtype)
        padded = padded_quantities(given, shape, dtype)
        state = first_state(structure, padded)
        state = state._replace(now=np.asarray(now, dtype), start=state.start.copy())
        state.start[: len(kept)], state.level[: len(level)] = start[kept], level
        structure, padded = jax.device_put((structure, padded))
        few_left = _next_size(shape.transfers)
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
        given, kept = given._replace(size=state.remaining[: len(kept)]), kept[left]
        given = Quantities(given.capacity, *(values[left] for values in given[1:]))
        weights, given, shared = _shared_only(weights[left], given)
        level = state.level[shared]
        shape = shape._replace(transfers=few_left, links=link_bucket(len(shared)))


def _next_size(transfers: int) -> int:
    """Down through 4096, 3072, 2048, 1536, 1024 and 512, and then to none."""
    if transfers <= 2 * SMALLEST_SIZE:
        return SMALLEST_SIZE if transfers > SMALLEST_SIZE else 0
    return transfers * 2 // 3 if transfers % 3 == 0 else transfers * 3 // 4


def _shared_only(weights: csr_array, given: Quantities) -> tuple[csr_array, Quantities, np.ndarray]:
    """The problem on the links that several transfers still use, and those links. The others become rate caps."""
    is_shared = np.bincount(weights.indices, minlength=weights.shape[1]) > 1
    entries, rate_cap, shared = weights.tocoo(), given.rate_cap.copy(), np.flatnonzero(is_shared)
    own = ~is_shared[entries.col]
    np.minimum.at(rate_cap, entries.row[own], given.capacity[entries.col[own]] / entries.data[own])
    return weights[:, shared], given._replace(capacity=given.capacity[shared], rate_cap=rate_cap), shared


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

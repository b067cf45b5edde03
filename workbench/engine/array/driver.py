"""Runs the event loop from the host in slices, to drop finished transfers, report progress and notice Ctrl-C."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from workbench.engine.array.events import State, advance, first_state
from workbench.engine.array.incidence import Shape, bucket, link_bucket, pad, shape_for
from workbench.engine.array.structure import Structure, padded_quantities, padded_structure, row_per_transfer
from workbench.engine.problem import Array, Order, Problem, Quantities, Times

# Each smaller size compiles once, so it must be worth it: not for small arrays, nor for a handful of events.
SMALLEST_SIZE = 512
EVENTS_BEFORE_SHRINKING = 24
# A slice ends after about this many events times entries: a fraction of a second.
WORK_PER_SLICE = 50_000_000


@jax.jit
def run_slice(
    structure: Structure, given: Quantities, state: State, tolerance: Array, events: Array, few_left: Array
) -> tuple[State, Array]:
    """Advance by `events`, or until at most `few_left` transfers are unfinished. Also returns the events run."""

    def goes_on(carry: tuple[State, Array]) -> Array:
        state, count = carry
        unfinished = (state.busy == jnp.inf).sum(dtype=jnp.int32)
        enough = jnp.where(count < EVENTS_BEFORE_SHRINKING, 0, few_left)
        return (state.clock.coarse < jnp.inf) & (unfinished > enough) & (count < events)

    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        return advance(structure, given, carry[0], tolerance)[0], carry[1] + 1

    return jax.lax.while_loop(goes_on, step, (state, jnp.int32(0)))


def run(
    problem: Problem,
    given: Quantities,
    dtype: Any,
    tolerance: float = 0.0,
    on_progress: Callable[[int], object] = lambda _: None,
) -> tuple[Times, int]:
    """The times, and the number of events. `on_progress` hears how many more transfers have finished."""
    problem = row_per_transfer(problem)
    times, kept, events = Times(*np.full((2, len(problem.route)), np.inf)), problem.route, 0
    shape, state = shape_for(problem.weights), None
    while True:
        structure = padded_structure(problem, given.delay, shape, dtype)
        padded = padded_quantities(given, shape, dtype)
        state = first_state(structure, padded) if state is None else _padded_state(state, shape, dtype)
        structure, padded = jax.device_put((structure, padded))
        few_left, unfinished = _size_below(len(kept)), len(kept)
        per_slice = max(2, WORK_PER_SLICE // (shape.transfers * shape.slots + shape.spill))
        limits = np.asarray(tolerance, dtype), np.int32(per_slice), np.int32(few_left)
        while unfinished > few_left and state.clock.coarse < np.inf:
            state, count = jax.device_get(run_slice(structure, padded, state, *limits))
            left = np.flatnonzero(np.isinf(state.busy))
            on_progress(unfinished - len(left))
            unfinished, events = len(left), events + int(count)
        times.start[kept], times.busy[kept] = state.start[: len(kept)], state.busy[: len(kept)]
        if not unfinished or not state.clock.coarse < np.inf:
            return times, events
        problem, given, links = _only(problem, given, left)
        kept, shape = kept[left], shape._replace(transfers=few_left, links=link_bucket(len(links)))
        state = State(state.clock, state.opens, state.level[links], *(values[left] for values in state[3:]))


def _padded_state(state: State, shape: Shape, dtype: Any) -> State:
    of_transfers = (pad(values, shape.transfers, 0, dtype) for values in state[3:])
    return State(state.clock, state.opens, pad(state.level, shape.links, np.inf, dtype), *of_transfers)


def _size_below(transfers: int) -> int:
    """The next of ..., 4096, 3072, 2048, 1536, 1024 and 512, and then none."""
    if transfers <= 2 * SMALLEST_SIZE:
        return SMALLEST_SIZE if transfers > SMALLEST_SIZE else 0
    above = bucket(transfers)
    return above * 3 // 4 if transfers > above * 3 // 4 else above // 2


def _only(problem: Problem, given: Quantities, left: np.ndarray) -> tuple[Problem, Quantities, np.ndarray]:
    """The problem of the transfers that are left, on the links that several of them use, and those links.

    The other links become rate caps, unless crowding can change their capacity.
    """
    weights, given, order = problem.weights[left], given.at(slice(None), left), problem.order
    is_kept = np.bincount(weights.indices, minlength=weights.shape[1]) > (1 if given.loss is None else 0)
    entries, links = weights.tocoo(), np.flatnonzero(is_kept)
    own = ~is_kept[entries.col]
    np.minimum.at(given.rate_cap, entries.row[own], given.capacity[entries.col[own]] / entries.data[own])
    if order is not None:
        order = Order(order.after[left], order.before[left], order.barriers)
    smaller = Problem(weights[:, links], np.arange(len(left)), problem.roles[links], order)
    return smaller, given.at(links, slice(None)), links

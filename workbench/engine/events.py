"""Time jumps from one event to the next. An event is a start, or a departure that changes another transfer's rate."""

from typing import NamedTuple

import jax.numpy as jnp

from workbench.engine.filling import NO_LINK, refill
from workbench.engine.incidence import Array, combine_at, per_transfer, take
from workbench.engine.problem import Order, Quantities, Structure, tie_margin

# Departures within this many tolerances merge. Errors on the two sides of the window's centre mostly cancel.
WINDOW_PER_TOLERANCE = 3.0


class State(NamedTuple):
    """`start` and `drained` are infinite until they happen. Transfers at or above `thaw_level` need new rates."""

    now: Array
    thaw_level: Array
    remaining: Array
    start: Array
    drained: Array
    rate: Array
    bottleneck: Array


def first_state(structure: Structure, given: Quantities) -> State:
    """Works on numpy and JAX arrays alike."""
    xp, dtype = given.size.__array_namespace__(), given.size.dtype
    zero, never = xp.zeros((), dtype), xp.where(structure.real, xp.inf, 0).astype(dtype)
    return State(zero, zero, given.size, never, never, xp.zeros_like(never), xp.full(never.shape, NO_LINK, xp.int32))


def running(state: State) -> Array:
    """Whether transfers are left and can still move. With a starved one, `now` becomes infinite instead."""
    return (state.now < jnp.inf) & (state.drained == jnp.inf).any()


def barrier_times(order: Order, end: Array) -> Array:
    return combine_at("max", order.floor, order.before, end)


def advance(structure: Structure, given: Quantities, state: State, tolerance: Array) -> tuple[State, Array]:
    """The state after the next event, and which departures in it free capacity that another transfer can use."""
    incidence, order = structure.incidence, structure.order
    margin = tie_margin(state.rate.dtype)
    waiting = state.start == jnp.inf
    active = ~waiting & (state.drained == jnp.inf)
    # A departure leaves slower transfers as they were, so filling restarts from its rate.
    thawed = active & (state.rate >= state.thaw_level)
    rate, bottleneck = refill(incidence, given, state.rate, state.bottleneck, thawed, margin + tolerance)
    due = jnp.where(active, state.now + state.remaining / rate, jnp.inf)

    # A departure matters only if it crosses the bottleneck of a transfer that outlasts it.
    held = active & (bottleneck != NO_LINK)
    last_due = combine_at("max", jnp.zeros_like(given.capacity), jnp.maximum(bottleneck, 0), jnp.where(held, due, 0))
    matters = per_transfer("max", incidence, last_due) > due * (1 + margin)
    next_departure = jnp.where(matters, due, jnp.inf).min()

    release = given.delay
    if order is not None:
        release += take(barrier_times(order, jnp.minimum(state.drained, due) + given.latency), order.after)
    next_start = jnp.where(waiting, release, jnp.inf).min()

    window = WINDOW_PER_TOLERANCE * tolerance * jnp.where(active, due - state.start, jnp.inf).min()
    window = jnp.where((tolerance > 0) & (next_departure < jnp.inf), window, 0)
    horizon = jnp.minimum(next_departure + window, next_start)
    leaving = (due < jnp.inf) & (due <= horizon * (1 + margin))
    freeing = leaving & matters
    centre = (next_departure + jnp.where(freeing, due, 0).max()) / 2
    now = jnp.where(next_start <= horizon * (1 + margin), next_start, centre)
    arriving = waiting & (release < jnp.inf) & (release <= now * (1 + margin))
    empty = given.size == 0

    # An arrival can lower any rate.
    thaw_level = jnp.where(arriving & ~empty, 0, jnp.where(freeing, rate, jnp.inf)).min()
    staying = active & ~leaving
    following = State(
        now=now,
        thaw_level=thaw_level * (1 - 8 * margin - tolerance),
        remaining=jnp.where(staying, state.remaining - rate * (now - state.now), state.remaining),
        start=jnp.where(arriving, release, state.start),
        drained=jnp.where(leaving, due, jnp.where(arriving & empty, release, state.drained)),
        rate=jnp.where(staying, rate, 0),
        bottleneck=bottleneck,
    )
    return following, freeing

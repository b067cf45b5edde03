"""Time jumps from one event to the next. An event is a start, or a departure that changes another transfer's rate."""

from typing import NamedTuple

import jax.numpy as jnp

from workbench.engine.incidence import Array, combine_at, per_transfer, take
from workbench.engine.levels import share
from workbench.engine.problem import Order, Quantities, Structure, tie_margin

# Departures within this many tolerances merge. Errors on the two sides of the window's centre mostly cancel.
WINDOW_PER_TOLERANCE = 3.0
# And a link's load may be off by this many.
LOAD_PER_TOLERANCE = 0.5
CLOCK_ULPS = 2


class State(NamedTuple):
    """`start` and `drained` are infinite until they happen. `level` is per link, from the last event."""

    now: Array
    level: Array
    remaining: Array
    start: Array
    drained: Array


class Event(NamedTuple):
    """The rates up to an event, and which of its departures free capacity that another transfer can use."""

    rate: Array
    freeing: Array


def first_state(structure: Structure, given: Quantities) -> State:
    """Works on numpy and JAX arrays alike."""
    xp, dtype = given.size.__array_namespace__(), given.size.dtype
    never = xp.where(structure.real, xp.inf, 0).astype(dtype)
    return State(xp.zeros((), dtype), xp.full_like(given.capacity, xp.inf), given.size, never, never)


def running(state: State) -> Array:
    """Whether transfers are left and can still move. With a starved one, `now` becomes infinite instead."""
    return (state.now < jnp.inf) & (state.drained == jnp.inf).any()


def barrier_times(order: Order, end: Array) -> Array:
    return combine_at("max", order.floor, order.before, end)


def advance(structure: Structure, given: Quantities, state: State, tolerance: Array) -> tuple[State, Event]:
    """The state after the next event."""
    incidence, order = structure.incidence, structure.order
    margin = tie_margin(given.size.dtype)
    waiting = state.start == jnp.inf
    active = ~waiting & (state.drained == jnp.inf)
    level, rate, bottleneck, claim = share(
        incidence, given, state.level, active, margin + LOAD_PER_TOLERANCE * tolerance
    )
    due = jnp.where(active, state.now + state.remaining / rate, jnp.inf)

    # Times tie to within the margin of a transfer's own duration, not of the clock, which may be a Unix time.
    duration = jnp.where(active, due - state.start, 0)
    rounding = 1 + CLOCK_ULPS * jnp.finfo(due.dtype).eps
    slack = margin * jnp.where(duration < jnp.inf, duration, 0)

    # A departure matters only if it crosses the bottleneck of a transfer that outlasts it.
    last_due = combine_at("max", jnp.zeros_like(given.capacity), bottleneck, jnp.where(claim > 0, due, 0))
    matters = per_transfer("max", incidence, last_due) > due * rounding + slack
    next_departure = jnp.where(matters, due, jnp.inf).min()

    release = given.delay
    if order is not None:
        release += take(barrier_times(order, jnp.minimum(state.drained, due) + given.latency), order.after)
    next_start = jnp.where(waiting, release, jnp.inf).min()

    shortest = jnp.where(active, duration, jnp.inf).min()
    shortest = jnp.where(shortest < jnp.inf, shortest, 0)
    horizon = jnp.minimum(next_departure + WINDOW_PER_TOLERANCE * tolerance * shortest, next_start)
    leaving = (due < jnp.inf) & (due <= horizon * rounding + slack)
    freeing = leaving & matters
    centre = (next_departure + jnp.where(freeing, due, 0).max()) / 2
    now = jnp.where(next_start <= horizon * rounding + margin * shortest, next_start, centre)
    arriving = waiting & (release < jnp.inf) & (release <= now * rounding + margin * shortest)
    empty = given.size == 0
    staying = active & ~leaving
    following = State(
        now=now,
        level=level,
        remaining=jnp.where(staying, state.remaining - rate * (now - state.now), state.remaining),
        start=jnp.where(arriving, release, state.start),
        drained=jnp.where(leaving, due, jnp.where(arriving & empty, release, state.drained)),
    )
    return following, Event(rate, freeing)

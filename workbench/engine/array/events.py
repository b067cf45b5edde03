"""Time jumps from one event to the next. An event is a start, or a departure that changes another transfer's rate.

Within an event, times count from the last one. The clock and the barriers hold pairs from `two_sum`. So a transfer's
times are as exact late in a run, or on a Unix clock, as at its start.
"""

from typing import NamedTuple

import jax.numpy as jnp

from workbench.engine.array.crowding import with_usable_capacity
from workbench.engine.array.incidence import combine_at, per_link, per_transfer, take
from workbench.engine.array.levels import Sharing, share
from workbench.engine.array.structure import Structure
from workbench.engine.problem import LOAD_PER_TOLERANCE, Array, Quantities, tie_margin, two_sum

# Departures within this many tolerances merge. Errors on the two sides of the window's centre mostly cancel.
WINDOW_PER_TOLERANCE = 3.0
CLOCK_ULPS = 2


class Moment(NamedTuple):
    coarse: Array
    fine: Array

    def later(self, wait: Array) -> "Moment":
        total, rest = two_sum(self.coarse, wait)
        return Moment(*two_sum(total, rest + self.fine))

    def since(self, other: "Moment") -> Array:
        return (self.coarse - other.coarse) + (self.fine - other.fine)


class State(NamedTuple):
    clock: Moment  # It becomes infinite when no event is left.
    opens: Moment  # Per barrier: the latest end so far among the transfers that hold it up.
    level: Array  # Per link, from the last event. The rest are per transfer.
    remaining: Array
    age: Array
    start: Array  # Infinite until it is known, as is the next.
    busy: Array


class Event(NamedTuple):
    """The time and the rates up to an event, and which of its departures free capacity that another can use."""

    interval: Array
    rate: Array
    due: Array
    freeing: Array


def first_state(structure: Structure, given: Quantities) -> State:
    """Works on numpy and JAX arrays alike."""
    xp, dtype = given.size.__array_namespace__(), given.size.dtype
    never, zero = xp.where(structure.real, xp.inf, 0).astype(dtype), xp.zeros((), dtype)
    barriers = zero if structure.order is None else structure.order.zeros
    level, age = xp.full_like(given.capacity, xp.inf), xp.zeros_like(given.size)
    return State(Moment(zero, zero), Moment(barriers, barriers), level, given.size, age, never, never)


def running(state: State) -> Array:
    """Whether transfers are left and can still move."""
    return (state.clock.coarse < jnp.inf) & (state.busy == jnp.inf).any()


def advance(structure: Structure, given: Quantities, state: State, tolerance: Array) -> tuple[State, Event]:
    """The state after the next event."""
    margin, rounding = tie_margin(given.size.dtype), 1 + CLOCK_ULPS * jnp.finfo(given.size.dtype).eps
    waiting = state.start == jnp.inf
    started = ~waiting & (state.busy == jnp.inf)
    active = started & (given.size > 0)
    usable = with_usable_capacity(structure, given, active)
    sharing = share(structure.incidence, usable, state.level, active, margin + LOAD_PER_TOLERANCE * tolerance)
    due = jnp.where(active, state.remaining / sharing.rate, jnp.where(started, 0, jnp.inf))

    # Times tie to within the margin of a transfer's own duration.
    duration = jnp.where(due < jnp.inf, state.age + due, 0)
    shortest = jnp.where(active & (due < jnp.inf), duration, jnp.inf).min()
    shortest = jnp.where(shortest < jnp.inf, shortest, 0)
    matters = active & (_last_affected(structure, given, sharing, active, due) > due * rounding + margin * duration)
    next_departure = jnp.where(matters, due, jnp.inf).min()
    next_start = _next_start(structure, given, state, due)

    horizon = jnp.minimum(next_departure + WINDOW_PER_TOLERANCE * tolerance * shortest, next_start)
    leaving = (due < jnp.inf) & (due <= horizon * rounding + margin * duration)
    freeing = leaving & matters
    is_start = next_start <= horizon * rounding + margin * shortest
    interval = jnp.where(is_start, next_start, (next_departure + jnp.where(freeing, due, 0).max()) / 2)

    staying = active & ~leaving
    state = state._replace(
        clock=state.clock.later(interval),
        opens=_with_ends(structure, state, jnp.where(leaving, due + given.latency, -jnp.inf)),
        level=sharing.level,
        remaining=jnp.where(staying, state.remaining - sharing.rate * interval, state.remaining),
        age=jnp.where(staying, state.age + interval, state.age),
        busy=jnp.where(leaving, duration, state.busy),
    )
    state = _with_starts(structure, given, state, is_start, margin * shortest)
    return state, Event(interval, sharing.rate, due, freeing)


def _last_affected(structure: Structure, given: Quantities, sharing: Sharing, active: Array, due: Array) -> Array:
    """For each transfer, when the last one is due whose rate its departure could change."""
    if given.loss is None:
        claimed = jnp.where(sharing.claim > 0, due, 0)
        last_due = combine_at("max", jnp.zeros_like(given.capacity), sharing.bottleneck, claimed)
    else:  # Any neighbour's offer may change, and with it a capacity further on.
        last_due = -per_link("min", structure.incidence, jnp.where(active, -due, 0), len(given.capacity))
        last_due = jnp.where(
            per_link("add", structure.incidence, active.astype(due.dtype), len(last_due)) > 0, last_due, 0
        )
    return per_transfer("max", structure.incidence, last_due)


def _release(structure: Structure, given: Quantities, state: State) -> Moment:
    """When each transfer may start, as far as the transfers that have drained decide it."""
    if structure.order is None:
        return Moment(given.delay, structure.fine_delay)
    coarse, fine = (take(part, structure.order.after) for part in state.opens)
    return Moment(coarse, fine + structure.fine_delay).later(given.delay)


def _next_start(structure: Structure, given: Quantities, state: State, due: Array) -> Array:
    """The time until the next start, if rates stayed as they are."""
    wait = _release(structure, given, state).since(state.clock)
    if (order := structure.order) is not None:
        ends = jnp.where(state.busy == jnp.inf, due + given.latency, -jnp.inf)
        ahead = take(combine_at("max", order.zeros - jnp.inf, order.before, ends), order.after)
        wait = jnp.maximum(wait, ahead + given.delay)
    return jnp.maximum(jnp.where(state.start == jnp.inf, wait, jnp.inf).min(), 0)


def _with_ends(structure: Structure, state: State, ends: Array) -> Moment:
    if (order := structure.order) is None:
        return state.opens
    latest = combine_at("max", order.zeros - jnp.inf, order.before, ends)
    is_later = latest > state.opens.since(state.clock)
    return Moment(*(jnp.where(is_later, *both) for both in zip(state.clock.later(latest), state.opens, strict=True)))


def _with_starts(structure: Structure, given: Quantities, state: State, is_start: Array, slack: Array) -> State:
    ready, release = state.start == jnp.inf, _release(structure, given, state)
    if (order := structure.order) is not None:
        unfinished = (state.busy == jnp.inf).astype(order.zeros.dtype)
        ready &= take(combine_at("max", order.zeros, order.before, unfinished), order.after) == 0
    wait = jnp.where(ready, release.since(state.clock), jnp.inf)
    # A long jump misses its mark by rounding. Measured again from there, the rest is exact.
    missed = jnp.where(is_start & ready.any(), wait.min(), 0)
    arriving = ready & (wait - missed <= slack)
    return state._replace(clock=state.clock.later(missed), start=jnp.where(arriving, release.coarse, state.start))

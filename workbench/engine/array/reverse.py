"""Exact gradients: the events replayed backwards, in memory linear in the input.

Each transfer's size equals the integral of its rate. The multiplier of that equation, `worth`, is the derivative of the
objective by that size, and is known once every later event has been undone. While a transfer keeps one rate it gathers
`-worth * duration` as the cotangent of that rate. Only when an earlier event thaws it are its filling rounds undone,
which hands the cotangent to its bottlenecks and to the slower transfers on them. Names ending in `_bar` are cotangents.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from workbench.engine.array.crowding import with_usable_capacity
from workbench.engine.array.filling import filling_round
from workbench.engine.array.incidence import combine_at, per_link, per_transfer, take
from workbench.engine.array.structure import Structure
from workbench.engine.problem import (
    Array,
    Backward,
    Quantities,
    Times,
    by_time,
    ends_last,
    is_jagged,
    tie_margin,
    tie_weights,
)

NEVER = -1
# The forward run's rates differ from the replay's by some tie margins. Thawing too many transfers only costs time.
THAW_MARGINS = 1e4


class Tape(NamedTuple):
    """A forward run. Event e has two moves: 2e for its departures, then 2e + 1 for its arrivals."""

    times: Times
    came_at: Array
    left_at: Array
    freeing: Array
    last_interval: Array  # How long each transfer ran in the event that it left in.
    interval: Array  # The time before each event. The next is per event too.
    thaw_level: Array


class Filled(NamedTuple):
    """Rates, and how the filling reached them."""

    rate: Array
    frozen_in: Array  # The round, counted across all refills.
    capped: Array
    ties: Array  # The tie weights of the limits that froze it at once, and so share its cotangent.
    tight_in: Array  # Per link, as is the next.
    tight_weight: Array
    rounds: Array


class Undoing(NamedTuple):
    move: Array
    filled: Filled
    worth: Array
    rate_bar: Array
    start_bar: Array
    capacity_bar: Array
    rate_cap_bar: Array
    crowding_bar: tuple[Array, Array] | tuple[None, None]  # Of `offer_cap` and `loss`.


class _Way(NamedTuple):
    """Of one pass backwards."""

    skew: Array
    is_chain: Array


def _refill(structure: Structure, given: Quantities, filled: Filled, thawed: Array, way: _Way) -> Filled:
    incidence, dtype = structure.incidence, filled.rate.dtype

    def freeze(carry: tuple[Filled, Array]) -> tuple[Filled, Array]:
        old, unfrozen = carry
        now = filling_round(incidence, given, old.rate, unfrozen, tie_margin(dtype))
        tight = jnp.where(now.tight, tie_weights(given.capacity, way.skew), 0)
        ties = per_transfer("add", incidence, tight, weighted=False) + now.capped.astype(dtype)
        divisor = jnp.where(way.is_chain, given.capacity, now.unfrozen_weight)
        new = Filled(
            rate=jnp.where(now.freezing, now.offer, old.rate),
            frozen_in=jnp.where(now.freezing, old.rounds, old.frozen_in),
            capped=jnp.where(now.freezing, now.capped, old.capped),
            ties=jnp.where(now.freezing, ties, old.ties),
            tight_in=jnp.where(now.tight, old.rounds, old.tight_in),
            tight_weight=jnp.where(now.tight, divisor, old.tight_weight),
            rounds=old.rounds + 1,
        )
        return new, unfrozen & ~now.freezing

    start = filled._replace(rate=jnp.where(thawed, 0, filled.rate))
    return jax.lax.while_loop(lambda carry: carry[1].any(), freeze, (start, thawed))[0]


def _unfill(structure: Structure, filled: Filled, thawed: Array, rate_bar: Array, way: _Way) -> tuple[Array, Array]:
    """Undo the rounds that froze `thawed`, latest first. Returns the cotangents of all rates and of the capacities."""
    incidence, link_ties = structure.incidence, tie_weights(filled.tight_weight, way.skew)

    def latest(before: Array) -> Array:
        return jnp.where(thawed & (filled.frozen_in < before), filled.frozen_in, jnp.int32(NEVER)).max()

    def undo(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        this, rate_bar, capacity_bar = carry
        handed = jnp.where(thawed & (filled.frozen_in == this), rate_bar / filled.ties, 0)
        level_bar = link_ties * per_link("add", incidence, handed, len(capacity_bar), weighted=False)
        price = jnp.where(filled.tight_in == this, level_bar / filled.tight_weight, 0)
        pays = (filled.frozen_in < this) & (filled.rate > 0) & ~way.is_chain
        rate_bar -= jnp.where(pays, per_transfer("add", incidence, price), 0)
        return latest(this), rate_bar, capacity_bar + price

    start = (latest(filled.rounds), rate_bar, jnp.zeros_like(filled.tight_weight))
    return jax.lax.while_loop(lambda carry: carry[0] != NEVER, undo, start)[1:]


def _effect_on_others(
    structure: Structure,
    after: Filled,
    before: Filled,
    worth: Array,
    movers: Array,
    thawed: Array,
    arrival: Array,
    way: _Way,
) -> Array:
    """The derivative of the objective, through the others' rates, by the time at which each mover comes or goes.

    The total is exact. Movers that tie split it by the price of the capacity that each takes or frees.
    """
    total = jnp.where(thawed, worth * (after.rate - before.rate), 0).sum()
    count = movers.sum(dtype=worth.dtype)
    without = jax.tree.map(lambda earlier, later: jnp.where(arrival, earlier, later), before, after)
    _, price = _unfill(structure, without, thawed & (count > 1), worth, way)
    own = jnp.where(movers, (before.rate - after.rate) * per_transfer("add", structure.incidence, price), 0)
    return jnp.where(movers & ~way.is_chain, own + (total - own.sum()) / count, 0)


def _barrier_shares(structure: Structure, times: Times, latency: Array, skew: Array) -> Array:
    """Each transfer's part in opening the barrier that it holds up."""
    assert structure.order is not None
    before, zeros = structure.order.before, structure.order.zeros
    opens = take(combine_at("max", zeros, before, times.start + (times.busy + latency)), before)
    last = structure.real & ends_last(times, latency, opens)
    ties = jnp.where(last, tie_weights(latency, skew), 0)
    return jnp.where(last, ties / take(combine_at("add", zeros, before, ties), before), 0)


def _through_crowding(structure: Structure, given: Quantities, active: Array, usable_bar: Array) -> Quantities:
    """The cotangents of the quantities, from that of the capacity that was usable while the `active` transfers ran."""
    return jax.vjp(lambda given: with_usable_capacity(structure, given, active).capacity, given)[1](usable_bar)[0]


@jax.jit
def pull_back(
    structure: Structure, given: Quantities, how: Backward, tape: Tape, times_bar: Times
) -> tuple[Quantities, Backward]:
    """The cotangents of the inputs from those of the times. As a loop, the pass is compiled once for both ways."""

    def one_pass(carry: tuple[Quantities, Array, Array]) -> tuple[Quantities, Array, Array]:
        is_chain = carry[1]
        bars = _undone(structure, given, tape, times_bar, _Way(how.skew, is_chain))
        bars = jax.tree.map(lambda *both: jnp.where(is_chain, *both), by_time(given, bars, tape.times), bars)
        again = ~is_chain & is_jagged(given, bars, tape.times, times_bar, how.most_spread)
        return bars, is_chain | again, again

    start = jax.tree.map(jnp.zeros_like, given), how.most_spread == 0, jnp.bool_(True)
    bars, is_chain, _ = jax.lax.while_loop(lambda carry: carry[2], one_pass, start)
    counts = is_chain & ((times_bar.start != 0) | (times_bar.busy != 0)).any()
    return bars, Backward(jnp.zeros_like(how.skew), counts.astype(how.most_spread.dtype))


def _undone(structure: Structure, given: Quantities, tape: Tape, times_bar: Times, way: _Way) -> Quantities:
    order, dtype, sized = structure.order, given.size.dtype, given.size > 0
    barrier_share = None if order is None else _barrier_shares(structure, tape.times, given.latency, way.skew)

    def end_bar(start_bar: Array) -> Array:
        """What the transfers that wait hand back to the last one to end."""
        if order is None:
            return jnp.zeros_like(start_bar)
        return barrier_share * take(combine_at("add", order.zeros, order.after, start_bar), order.before)

    def move_before(move: Array) -> Array:
        moves = jnp.where(tape.left_at < move, jnp.maximum(tape.left_at, tape.came_at), tape.came_at)
        return jnp.where(moves < move, moves, jnp.int32(NEVER)).max()

    def of_event(values: Array, move: Array) -> Array:
        return jax.lax.dynamic_index_in_dim(values, jnp.maximum(move, 0) >> 1, keepdims=False)

    def undo(replay: Undoing) -> Undoing:
        move, after = replay.move, replay.filled
        arrival = (move & 1) == 1
        came, left = tape.came_at == move, tape.left_at == move
        staying = sized & (tape.came_at < move) & (tape.left_at > move)
        # The departures of an event with arrivals share its level of 0.
        thawed = staying & (after.rate >= of_event(tape.thaw_level, move) * (1 - THAW_MARGINS * tie_margin(dtype)))
        undone = thawed | (came & sized)
        rate_bar, capacity_bar = _unfill(structure, after, undone, replay.rate_bar, way)
        crowding_bar = replay.crowding_bar
        if given.loss is not None:
            through = _through_crowding(structure, given, undone, capacity_bar)
            capacity_bar = through.capacity
            crowding_bar = jax.tree.map(jnp.add, crowding_bar, (through.offer_cap, through.loss))
        usable = with_usable_capacity(structure, given, staying | left)
        before = _refill(structure, usable, after._replace(rate=jnp.where(came, 0, after.rate)), thawed | left, way)

        movers = (came & sized) | (left & tape.freeing)
        effect = _effect_on_others(structure, after, before, replay.worth, movers, thawed, arrival, way)
        finish_bar = times_bar.busy + end_bar(replay.start_bar)
        worth = jnp.where(left, (finish_bar + effect) / jnp.where(way.is_chain, 1, before.rate), replay.worth)
        delayed_bar = jnp.where(sized, worth * jnp.where(way.is_chain, 1, after.rate) + effect, finish_bar)

        earlier = move_before(move)
        interval = jnp.where(earlier >> 1 == move >> 1, 0, of_event(tape.interval, move))
        duration = jnp.where(left, tape.last_interval, interval)
        return Undoing(
            move=earlier,
            filled=before,
            worth=worth,
            rate_bar=jnp.where(undone, 0, rate_bar) - jnp.where(staying | left, worth * duration, 0),
            start_bar=replay.start_bar + jnp.where(came, delayed_bar, 0),
            capacity_bar=replay.capacity_bar + capacity_bar,
            rate_cap_bar=replay.rate_cap_bar + jnp.where(undone & after.capped, rate_bar / after.ties, 0),
            crowding_bar=crowding_bar,
        )

    zeros, link_zeros = jnp.zeros_like(given.size), jnp.zeros_like(given.capacity)
    never, link_never = jnp.full(zeros.shape, NEVER, jnp.int32), jnp.full(link_zeros.shape, NEVER, jnp.int32)
    start = Undoing(
        move=move_before(jnp.int32(2 * len(tape.interval))),
        filled=Filled(zeros, never, jnp.zeros_like(sized), zeros + 1, link_never, link_zeros + 1, jnp.int32(0)),
        worth=zeros,
        rate_bar=zeros,
        start_bar=times_bar.start - times_bar.busy,
        capacity_bar=link_zeros,
        rate_cap_bar=zeros,
        crowding_bar=(None, None) if given.loss is None else (zeros, zeros),
    )
    done = jax.lax.while_loop(lambda replay: replay.move != NEVER, undo, start)
    latency_bar = end_bar(done.start_bar)
    return Quantities(done.capacity_bar, done.worth, done.rate_cap_bar, done.start_bar, latency_bar, *done.crowding_bar)

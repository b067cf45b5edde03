"""Runs the kernel from the host in slices, to report progress and notice Ctrl-C."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.local.classes import Classes, advance_classes, classes_of
from workbench.engine.local.compiling import saying_so
from workbench.engine.local.events import Timeline, advance, new_timeline
from workbench.engine.local.network import Network, new_crowding, new_given, new_network, typed
from workbench.engine.local.prices import new_prices
from workbench.engine.local.reverse import BARS, Undoing, undo
from workbench.engine.problem import (
    EXACT,
    Backward,
    Order,
    Problem,
    Quantities,
    Times,
    by_time,
    ends_last,
    is_jagged,
    tie_weights,
)
from workbench.engine.segments import segment_max

# A slice ends after visiting about this many members of links: a fraction of a second.
WORK_PER_SLICE = 3_000_000
# The first event gives every transfer a rate, so its cost tells nothing of the next ones. Short slices come after it,
# as each is followed by a look for a short cut.
FIRST_WORKS = 1, 300_000, 300_000, 500_000, 1_000_000
# Looks for a short cut come ever further apart, and cost about so much work for each entry of the routes.
LOOKS_APART, WORK_PER_LOOK = 1.2, 30
# A short cut ends after the work of so many looks, as fewer classes may do by then.
LOOKS_PER_SHORT_CUT = 4


def run(
    problem: Problem, given: Quantities, tolerance: float = 0.0, on_progress: Callable[[int], object] = lambda _: None
) -> tuple[Times, int]:
    """The times, and the number of events. `on_progress` hears how many more transfers have finished."""
    if problem.order is not None or given.loss is not None or given.delay.any():
        *_, (_, line) = _slices(problem, given, tolerance, on_progress, logs=False)
        return Times(line.start, line.busy), int(line.clock["events"][0])
    left, busy, now, events = np.arange(len(given.size)), np.zeros(len(given.size)), 0.0, 0
    while len(left):
        stint = _with_a_short_cut(problem, given, tolerance, on_progress)
        busy[left], now, events = now + stint.finish, now + stint.time, events + stint.events
        left = left[stint.left]
        problem = problem._replace(route=problem.route[stint.left])
        given = given.at(slice(None), stint.left)._replace(size=stint.remaining)
    return Times(np.zeros(len(busy)), busy), events


class _Stint(NamedTuple):
    finish: np.ndarray  # Per transfer; infinite for those that are left or starved.
    events: int
    time: float = 0.0
    left: np.ndarray = np.zeros(0, np.int64)
    remaining: np.ndarray = np.zeros(0)


def _with_a_short_cut(
    problem: Problem, given: Quantities, tolerance: float, on_progress: Callable[[int], object]
) -> _Stint:
    """Transfers that all start at once: to their end, or to the end of the first short cut that pays."""
    next_look, events = 1.0, 0
    for count, (net, line) in enumerate(_slices(problem, given, tolerance, on_progress, logs=False)):
        earlier, events = events, int(line.clock["events"][0])
        now = float(net.status["now"][0])  # Infinite once only starved transfers are left.
        if count < next_look or not net.status["running"][0] or np.isinf(now):
            continue
        next_look = LOOKS_APART * count + problem.weights.nnz * WORK_PER_LOOK / WORK_PER_SLICE
        running = np.flatnonzero(np.isinf(line.busy))
        rate, since, remaining = (net.transfers[name][running] for name in ("rate", "since", "remaining"))
        size = np.maximum(remaining - rate * (now - since), 0)
        weights, work = problem.weights[problem.route[running]], net.status["work"][0] / max(events - earlier, 1)
        if found := classes_of(weights, given.capacity, size, given.rate_cap[running], rate, work):
            state, order = found
            if more := _through(state, LOOKS_PER_SHORT_CUT * WORK_PER_LOOK * weights.nnz, on_progress):
                groups, finish, running = state.classes, line.busy, running[order]
                finish[running] = now + state.transfers["finish"]
                is_left, sent = np.isinf(finish[running]), groups["sent"].repeat(np.diff(groups["end"], prepend=0))
                return _Stint(
                    finish, events + more, now + state.clock["now"][0], running[is_left], (size[order] - sent)[is_left]
                )
    return _Stint(line.busy, events)


def _through(state: Classes, most_work: float, on_progress: Callable[[int], object]) -> int:
    """Returns the number of events."""
    goes_on, clock = True, state.clock[0]
    with saying_so(advance_classes, "the kernel for dense traffic"):
        while goes_on and clock["work"] <= most_work:
            earlier = state.classes["next"].sum()
            goes_on = advance_classes(state, int(clock["work"]) + WORK_PER_SLICE)
            on_progress(int(state.classes["next"].sum() - earlier))
    return int(clock["events"])


def record(problem: Problem, given: Quantities) -> tuple[Times, np.ndarray]:
    """The exact times, and the log that `pull_back` needs."""
    *_, (_, line) = _slices(problem, given, 0.0, lambda _: None, logs=True)
    return Times(line.start, line.busy), line.log


def _slices(
    problem: Problem, quantities: Quantities, tolerance: float, on_progress: Callable[[int], object], *, logs: bool
) -> Iterator[tuple[Network, Timeline]]:
    """The state after each slice of a run."""
    net = new_network(problem, quantities.capacity, tolerance, is_forward=True)
    crowding, given = new_crowding(problem, quantities), new_given(problem, quantities)
    line = new_timeline(given, _barriers(problem), logs=logs)
    goes_on, reported, works = True, 0, iter(FIRST_WORKS)
    while goes_on:
        with saying_so(advance):
            goes_on = advance(net, crowding, given, line, min(next(works, WORK_PER_SLICE), WORK_PER_SLICE))
        finished = int(line.clock["finished"][0])
        on_progress(finished - reported)
        reported = finished
        yield net, line


def pull_back(
    problem: Problem,
    given: Quantities,
    times: Times,
    log: np.ndarray,
    times_bar: Times,
    how: Backward = EXACT,
    weight_bar: np.ndarray | None = None,
) -> tuple[Quantities, bool]:
    """The cotangents of the quantities, from those of the times; and whether they follow the critical chain.

    The cotangent of `problem.weights.data` is written to `weight_bar`.
    """
    weight_bar = np.zeros(0) if weight_bar is None else weight_bar
    if how.most_spread:
        exact = _undone(problem, given, times, log, times_bar, how.skew, weight_bar, is_chain=False)
        with np.errstate(over="ignore", invalid="ignore"):
            if not is_jagged(given, exact, times, times_bar, how.most_spread):
                return exact, False
    chain = _undone(problem, given, times, log, times_bar, how.skew, weight_bar, is_chain=True)
    return by_time(given, chain, times), True


def _undone(
    problem: Problem,
    quantities: Quantities,
    times: Times,
    log: np.ndarray,
    times_bar: Times,
    skew: float,
    weight_bar: np.ndarray,
    *,
    is_chain: bool,
) -> Quantities:
    net = new_network(problem, quantities.capacity, 0.0, is_forward=False)
    net.status["is_chain"] = is_chain
    crowding, given = new_crowding(problem, quantities), new_given(problem, quantities)
    weight_bar[:] = 0
    prices, bars = new_prices(len(net.links), len(net.transfers), skew, weight_bar), np.zeros(len(net.transfers), BARS)
    bars["start"], bars["drained"] = times_bar.start - times_bar.busy, times_bar.busy
    if problem.order is not None:
        bars["barrier_share"] = _barrier_shares(problem.order, times, given.latency, skew)
    # A starved run has no gradient, and its log cannot be undone.
    rows = np.count_nonzero(log["move"]) if np.isfinite(times.busy).all() else 0
    replay = Undoing(typed(log, log.dtype), np.array([rows]), bars, np.zeros(_barriers(problem)))
    with saying_so(undo, "the flow kernel's gradients"):
        while undo(net, crowding, given, prices, replay, WORK_PER_SLICE):
            pass
    found = Quantities(
        capacity=prices.links["capacity_bar"],
        size=prices.transfers["worth"],
        rate_cap=prices.transfers["rate_cap_bar"],
        delay=bars["start"],
        latency=bars["barrier_share"] * replay.barrier_bar[given.before],
    )
    return found if quantities.loss is None else found._replace(offer_cap=bars["offer_cap"], loss=bars["loss"])


def fair_rates(problem: Problem, quantities: Quantities) -> np.ndarray:
    """The max-min rates while all transfers with a size run."""
    problem = problem._replace(order=None)
    quantities = quantities._replace(delay=np.zeros(len(problem.route)))
    net = new_network(problem, quantities.capacity, 0.0, is_forward=True)
    given = new_given(problem, quantities)
    with saying_so(advance):
        advance(net, new_crowding(problem, quantities), given, new_timeline(given, 2, logs=False), 1)
    return np.where(given.size > 0, net.transfers["rate"], 0)


def compile_kernel() -> None:
    """Compile both directions now, unless they are on disk already, so that no later call has to."""
    problem = Problem(csr_array(np.ones((1, 1))), np.zeros(1, np.int32), np.zeros(1, np.int8), None)
    given = Quantities(*np.ones((5, 1)))
    times, log = record(problem, given)
    pull_back(problem, given, times, log, times)
    if found := classes_of(problem.weights, given.capacity, given.size, 2 * given.rate_cap, given.size, np.inf):
        _through(found[0], 0, lambda _: None)


def _barriers(problem: Problem) -> int:
    return 2 if problem.order is None else problem.order.barriers


def _barrier_shares(order: Order, times: Times, latency: np.ndarray, skew: float) -> np.ndarray:
    opens = segment_max(times.start + (times.busy + latency), order.before, order.barriers)
    ties = np.where(ends_last(times, latency, opens[order.before]), tie_weights(latency, skew), 0)
    return ties / np.maximum(np.bincount(order.before, ties)[order.before], 1e-300)

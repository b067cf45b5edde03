"""Runs the kernel from the host in slices, to report progress and notice Ctrl-C."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.local.compiling import saying_so
from workbench.engine.local.events import Timeline, advance, new_timeline
from workbench.engine.local.network import new_crowding, new_given, new_network, typed
from workbench.engine.local.prices import new_prices
from workbench.engine.local.reverse import BARS, Replay, undo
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


def run(
    problem: Problem, given: Quantities, tolerance: float = 0.0, on_progress: Callable[[int], object] = lambda _: None
) -> tuple[Times, int]:
    """The times, and the number of events. `on_progress` hears how many more transfers have finished."""
    line = _run(problem, given, tolerance, on_progress, logs=False)
    return Times(line.start, line.busy), int(line.clock["events"][0])


def record(problem: Problem, given: Quantities) -> tuple[Times, np.ndarray]:
    """The exact times, and the log that `pull_back` needs."""
    line = _run(problem, given, 0.0, lambda _: None, logs=True)
    return Times(line.start, line.busy), line.log


def _run(
    problem: Problem, quantities: Quantities, tolerance: float, on_progress: Callable[[int], object], *, logs: bool
) -> Timeline:
    net = new_network(problem, quantities.capacity, tolerance, is_forward=True)
    crowding, given = new_crowding(problem, quantities), new_given(problem, quantities)
    line = new_timeline(given, _barriers(problem), logs=logs)
    goes_on, reported = True, 0
    with saying_so(advance):
        while goes_on:
            goes_on = advance(net, crowding, given, line, WORK_PER_SLICE)
            finished = int(line.clock["finished"][0])
            on_progress(finished - reported)
            reported = finished
    return line


def pull_back(
    problem: Problem, given: Quantities, times: Times, log: np.ndarray, times_bar: Times, how: Backward = EXACT
) -> tuple[Quantities, bool]:
    """The cotangents of the quantities, from those of the times; and whether they follow the critical chain."""
    if how.most_spread:
        exact = _undone(problem, given, times, log, times_bar, how.skew, is_chain=False)
        with np.errstate(over="ignore", invalid="ignore"):
            if not is_jagged(given, exact, times, times_bar, how.most_spread):
                return exact, False
    return by_time(given, _undone(problem, given, times, log, times_bar, how.skew, is_chain=True), times), True


def _undone(
    problem: Problem,
    quantities: Quantities,
    times: Times,
    log: np.ndarray,
    times_bar: Times,
    skew: float,
    *,
    is_chain: bool,
) -> Quantities:
    net = new_network(problem, quantities.capacity, 0.0, is_forward=False)
    net.status["is_chain"] = is_chain
    crowding, given = new_crowding(problem, quantities), new_given(problem, quantities)
    prices, bars = new_prices(len(net.links), len(net.transfers), skew), np.zeros(len(net.transfers), BARS)
    bars["start"], bars["drained"] = times_bar.start - times_bar.busy, times_bar.busy
    if problem.order is not None:
        bars["barrier_share"] = _barrier_shares(problem.order, times, given.latency, skew)
    # A starved run has no gradient, and its log cannot be undone.
    rows = np.count_nonzero(log["move"]) if np.isfinite(times.busy).all() else 0
    replay = Replay(typed(log, log.dtype), np.array([rows]), bars, np.zeros(_barriers(problem)))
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


def _barriers(problem: Problem) -> int:
    return 2 if problem.order is None else problem.order.barriers


def _barrier_shares(order: Order, times: Times, latency: np.ndarray, skew: float) -> np.ndarray:
    opens = segment_max(times.start + (times.busy + latency), order.before, order.barriers)
    ties = np.where(ends_last(times, latency, opens[order.before]), tie_weights(latency, skew), 0)
    return ties / np.maximum(np.bincount(order.before, ties)[order.before], 1e-300)

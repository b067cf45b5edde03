"""The run forwards, from one start or finish to the next.

`status.now` counts from `clock.epoch`, which moves up whenever nothing runs, and times that lie ahead are pairs from
`two_sum`. So a transfer's times are as exact late in a run, or on a Unix clock, as at its start.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.engine import problem
from workbench.engine.local import heap, rates
from workbench.engine.local.compiling import inlined, of_this_source, stage
from workbench.engine.local.crowding import note_move, renew_offers
from workbench.engine.local.heap import Heap, new_heap
from workbench.engine.local.network import EPSILON, OWN_CAP, Crowding, Given, Network, record

two_sum = inlined(problem.two_sum)
TIE_MARGIN = problem.tie_margin(np.float64)

BARRIER = record(
    opens="f8",  # With `fine`, the latest end so far among the transfers that hold it up.
    fine="f8",
    holding="i4",
    next="i4",  # The rows `next` to `end` of `queue` still wait for it.
    end="i4",
)
CLOCK = record(epoch="f8", events="i8", finished="i8", logged="i8")
# Event e has two moves: 2e + 2 for its finishes, then 2e + 3 for its starts. Unused rows have move 0.
LOG = record(now="f8", move="i4", transfer="i4")


class Timeline(NamedTuple):
    clock: np.ndarray  # One row.
    barriers: np.ndarray
    queue: np.ndarray  # The transfers by barrier, and then by delay.
    pending: Heap  # Open barriers, by the next start behind each.
    starting: np.ndarray  # Room for the transfers that start in one event.
    start: np.ndarray  # Per transfer, as is the next.
    busy: np.ndarray
    log: np.ndarray  # Every start and finish, for a gradient; empty if none is wanted.


def new_timeline(given: Given, barriers: int, *, logs: bool) -> Timeline:
    count = len(given.size)
    queue = np.lexsort((given.delay, given.after)) if given.delay.any() else np.argsort(given.after, kind="stable")
    table, waiting = np.zeros(barriers, BARRIER), np.bincount(given.after, minlength=barriers)
    table["holding"], table["end"] = np.bincount(given.before, minlength=barriers), waiting.cumsum()
    table["next"] = table["end"] - waiting
    start, busy = np.full(count, np.inf), np.full(count, np.inf)
    starting, log = np.empty(count, np.int32), np.zeros(2 * count if logs else 0, LOG)
    return Timeline(np.zeros(1, CLOCK), table, queue.astype(np.int32), new_heap(barriers), starting, start, busy, log)


@of_this_source
def advance(source: str) -> Callable:
    def advance(net: Network, crowding: Crowding, given: Given, line: Timeline, work: int) -> bool:
        """Run events until about `work` is done. Returns whether any are left."""
        _ = source
        if not line.clock[0].events:
            for barrier in range(len(line.barriers)):
                if not line.barriers[barrier].holding:
                    _queue_next(given, line, barrier)
        net.status[0].work = 0
        while net.status[0].work < work:
            reach = _move_clock(net, line)
            if reach == np.inf:
                return False
            _finish_due(net, crowding, given, line, reach)
            _start_released(net, crowding, given, line, reach)
            rates.settle(net)
            line.clock[0].events += 1
            net.status[0].work += 8
        return True

    return advance


@inlined
def _move_clock(net: Network, line: Timeline) -> float:
    """Go to the next event. Returns the latest time that ties with it, which is infinite if there is no event."""
    status = net.status[0]
    if not status.running:
        while heap.size(net.due):
            heap.pop(net.due)
        if heap.size(line.pending):
            line.clock[0].epoch, status.now = line.pending.slots[1].key, line.pending.slots[1].fine
    release = _next_release(line)
    first = _next_to_finish(net)
    if first >= 0:
        due = net.due.slots[1].key
        slack = 2 * EPSILON * abs(due) + TIE_MARGIN * abs(due - net.transfers[first].began)
        if due <= release + slack:
            status.now = max(status.now, min(due, release))
            return due + slack
    status.now = max(status.now, release)
    return status.now + 2 * EPSILON * abs(status.now) if release < np.inf else np.inf


@inlined
def _next_release(line: Timeline) -> float:
    top = line.pending.slots[1]
    return (top.key - line.clock[0].epoch) + top.fine if heap.size(line.pending) else np.inf


@stage
def _next_to_finish(net: Network) -> int:
    """The transfer behind the first of `net.due`, or -1. Entries for transfers that changed hands are mended."""
    while heap.size(net.due):
        item = net.due.slots[1].number
        is_link = item < len(net.links)
        number = net.links[item].soonest if is_link else item - len(net.links)
        transfer = net.transfers[number]
        holds = transfer.is_running and transfer.holder == (item if is_link else OWN_CAP)
        if holds and rates.due_time(transfer) == net.due.slots[1].key:
            return number
        rates.schedule(net, item, _soonest_on(net, item) if is_link else np.inf)
    return -1


@inlined
def _soonest_on(net: Network, number: int) -> float:
    link, soonest = net.links[number], np.inf
    for member in net.members[link.first : link.first + link.count]:
        transfer = net.transfers[member.number]
        if transfer.is_running and transfer.holder == number and rates.due_time(transfer) < soonest:
            soonest, link.soonest = rates.due_time(transfer), member.number
    return soonest


@inlined
def _finish_due(net: Network, crowding: Crowding, given: Given, line: Timeline, reach: float) -> None:
    while heap.size(net.due) and net.due.slots[1].key <= reach:
        item = net.due.slots[1].number
        if item >= len(net.links):
            heap.pop(net.due)
            transfer = net.transfers[item - len(net.links)]
            if transfer.is_running and transfer.holder == OWN_CAP:
                _finish(net, crowding, given, line, item - len(net.links))
            continue
        link, soonest = net.links[item], np.inf
        for member in net.members[link.first : link.first + link.count]:
            transfer = net.transfers[member.number]
            if transfer.is_running and transfer.holder == item:
                due = rates.due_time(transfer)
                if due <= reach:
                    _finish(net, crowding, given, line, member.number)
                elif due < soonest:
                    soonest, link.soonest = due, member.number
        rates.schedule(net, item, soonest)


@stage
def _finish(net: Network, crowding: Crowding, given: Given, line: Timeline, number: int) -> None:
    due = rates.due_time(net.transfers[number])
    line.busy[number] = max(due - net.transfers[number].began, 0.0)
    rates.leave(net, number)
    if len(crowding.links):
        note_move(net, crowding, number)
    _log(net, line, number, 2)
    _end(given, line, number, line.clock[0].epoch, due)


@inlined
def _start_released(net: Network, crowding: Crowding, given: Given, line: Timeline, reach: float) -> None:
    count = 0
    while _next_release(line) <= reach:
        top = line.pending.slots[1]
        barrier, time, fine = top.number, top.key, top.fine
        number = line.queue[line.barriers[barrier].next]
        line.barriers[barrier].next += 1
        _queue_next(given, line, barrier)
        line.start[number] = time
        _log(net, line, number, 3)
        if given.size[number] > 0:
            rates.join(net, given, number)
            line.starting[count] = number
            count += 1
        else:
            line.busy[number] = 0.0
            _end(given, line, number, time, fine)
    if len(crowding.links):
        for number in line.starting[:count]:
            note_move(net, crowding, number)
        renew_offers(net, crowding)
    for number in line.starting[:count]:
        rates.launch(net, number)
    net.status[0].work += count


@inlined
def _end(given: Given, line: Timeline, number: int, time: float, fine: float) -> None:
    """A transfer has drained at this time. Its barrier opens after its latency, unless others hold it up."""
    barrier = line.barriers[given.before[number]]
    time, fine = _later(time, fine, given.latency[number])
    if (time - barrier.opens) + (fine - barrier.fine) > 0:
        barrier.opens, barrier.fine = time, fine
    barrier.holding -= 1
    line.clock[0].finished += 1
    if not barrier.holding:
        _queue_next(given, line, given.before[number])


@inlined
def _queue_next(given: Given, line: Timeline, number: int) -> None:
    barrier = line.barriers[number]
    if barrier.next == barrier.end:
        heap.remove(line.pending, number)
    else:
        time, fine = _later(barrier.opens, barrier.fine, given.delay[line.queue[barrier.next]])
        heap.put(line.pending, number, time, fine)


@inlined
def _later(time: float, fine: float, wait: float) -> tuple[float, float]:
    total, rest = two_sum(time, wait)
    return two_sum(total, rest + fine)


@inlined
def _log(net: Network, line: Timeline, number: int, move: int) -> None:
    if len(line.log):
        clock = line.clock[0]
        row = line.log[clock.logged]
        row.now, row.move, row.transfer = net.status[0].now, 2 * clock.events + move, number
        clock.logged += 1

"""Max-min fair rates, mended where a start or a finish has disturbed them.

Each transfer runs at the lowest level among its links, or at its cap. The rates are fair exactly when no link is
overloaded and every link with a level is full. A link that breaks this is dirty, and is given the level that fills it.
That changes some rates, which may make other links dirty. It ends, since the lowest level that is wrong stays right
once its link has been solved.
"""

import numpy as np

from workbench.engine.local import heap
from workbench.engine.local.compiling import inlined, stage
from workbench.engine.local.network import EPSILON, NOT_YET, OWN_CAP, Given, Network


@stage
def join(net: Network, given: Given, number: int) -> None:
    """Put a transfer on its links. `launch` gives it a rate, once all that start with it have joined."""
    status, transfer, route = net.status[0], net.transfers[number], given.route[number]
    transfer.first, transfer.end = given.first_entry[route], given.first_entry[route + 1]
    transfer.rate, transfer.remaining, transfer.since, transfer.began = 0.0, given.size[number], status.now, status.now
    transfer.cap, transfer.cap_holder, transfer.is_running = given.rate_cap[number], OWN_CAP, True
    status.running += 1
    for at in range(transfer.first, transfer.end):
        link = net.links[net.entries[at].number]
        if link.count > 2 * link.running + 2:
            sweep(net, link)
        member = net.members[link.first + link.count]
        member.number, member.weight = number, net.entries[at].weight
        link.count += 1
        link.running += 1
        link.weight += member.weight
        # No link lets it run this fast. Starting from there, and not from a huge cap, keeps the loads' digits.
        too_fast = 2 * link.capacity / member.weight
        if too_fast < transfer.cap:
            transfer.cap, transfer.cap_holder = too_fast, NOT_YET


@stage
def launch(net: Network, number: int) -> None:
    transfer = net.transfers[number]
    rate, holder = _offer_elsewhere(net, transfer, -1)
    _set_rate(net, number, rate)
    _hand_to(net, number, holder)


@stage
def leave(net: Network, number: int) -> None:
    transfer = net.transfers[number]
    transfer.is_running = False
    net.status[0].running -= 1
    for at in range(transfer.first, transfer.end):
        entry = net.entries[at]
        link = net.links[entry.number]
        link.running -= 1
        if link.running:
            link.load -= entry.weight * transfer.rate
            link.weight -= entry.weight
            check(net, entry.number)
        else:
            link.load, link.weight, link.level, link.count = 0.0, 0.0, np.inf, 0


@stage
def settle(net: Network) -> None:
    """Solve dirty links until there is none."""
    slack = net.status[0].slack
    while heap.size(net.dirty):
        number = heap.pop(net.dirty)
        if _is_wrong(net.links[number], slack):
            _solve(net, number)
            slack += EPSILON / 16  # So that links which tie cannot pass a rounding error around for ever.
        net.links[number].is_dirty = False


@inlined
def check(net: Network, number: int) -> None:
    """Mark a link dirty if its level no longer suits its load."""
    link = net.links[number]
    if not link.is_dirty and _is_wrong(link, net.status[0].slack):
        link.is_dirty = True
        heap.put(net.dirty, number, link.level if link.level < np.inf else link.capacity / link.weight, 0.0)


@inlined
def sweep(net: Network, link: np.record) -> None:
    """Drop the members that have left, and sum the weight anew: a higher class's takes all its digits along."""
    if link.count > link.running:
        members, kept, weight = net.members[link.first : link.first + link.count], 0, 0.0
        for member in members:
            is_running = net.transfers[member.number].is_running
            weight += member.weight * is_running
            members[kept] = member
            kept += is_running
        link.count, link.weight = link.running, weight


@inlined
def due_time(transfer: np.record) -> float:
    return transfer.since + transfer.remaining / transfer.rate


@inlined
def _is_wrong(link: np.record, slack: float) -> bool:
    excess, allowed = link.load - link.capacity, slack * link.capacity
    return (excess > allowed) | ((excess < -allowed) & (link.level < np.inf))


@inlined
def _solve(net: Network, number: int) -> None:
    link, now = net.links[number], net.status[0].now
    _gather_offers(net, number)
    level = link.level = _filling_level(net.offers[: link.count], link.capacity, link.level)
    load, least_remaining = 0.0, np.inf
    for offer in net.offers[: link.count]:
        transfer, rate = net.transfers[offer.transfer], min(offer.rate, level)
        load += offer.weight * rate
        if rate != transfer.rate:
            _set_rate(net, offer.transfer, rate)
        if offer.rate > level:
            transfer.holder = number
            remaining = transfer.remaining - rate * (now - transfer.since)
            if remaining < least_remaining:
                least_remaining, link.soonest = remaining, offer.transfer
        elif transfer.holder != offer.holder:
            _hand_to(net, offer.transfer, offer.holder)
    link.load = link.capacity if level < np.inf else load
    net.status[0].work += link.count
    if net.status[0].is_forward:
        schedule(net, number, due_time(net.transfers[link.soonest]) if least_remaining < np.inf else np.inf)


@inlined
def _gather_offers(net: Network, number: int) -> None:
    """For each member of a link, the rate that it could have if this link were not there."""
    link = net.links[number]
    sweep(net, link)
    is_rising = link.load < link.capacity
    for at, member in enumerate(net.members[link.first : link.first + link.count]):
        offer = net.offers[at]
        transfer = net.transfers[member.number]
        offer.transfer, offer.weight = member.number, member.weight
        if transfer.holder != number:
            offer.rate, offer.holder = transfer.rate, transfer.holder
        elif is_rising:
            offer.rate, offer.holder = _offer_elsewhere(net, transfer, number)
        else:
            offer.rate = np.inf  # Whatever it is, it lies above a level that falls.


@inlined
def _offer_elsewhere(net: Network, transfer: np.record, but_link: int) -> tuple[float, int]:
    rate, holder = transfer.cap, transfer.cap_holder
    for at in range(transfer.first, transfer.end):
        link = net.entries[at].number
        if (net.links[link].level < rate) & (link != but_link):
            rate, holder = net.links[link].level, link
    return rate, holder


@inlined
def _filling_level(offers: np.ndarray, capacity: float, guess: float) -> float:
    """The level at which the offers, cut off there, fill the capacity; infinite if they fit as they are.

    The load is concave in the level, so Newton's first step lands below the answer and the rest climb to it.
    """
    level, is_below = (guess, False) if guess < np.inf else (0.0, True)
    while True:
        slow_load, fast_weight, fastest_slow, slowest_fast = 0.0, 0.0, 0.0, np.inf
        for offer in offers:
            is_slow = offer.rate < level
            slow_load += offer.weight * offer.rate if is_slow else 0.0
            fast_weight += 0.0 if is_slow else offer.weight
            fastest_slow = max(fastest_slow, offer.rate if is_slow else 0.0)
            slowest_fast = min(slowest_fast, np.inf if is_slow else offer.rate)
        if fast_weight == 0 and (is_below or slow_load <= capacity):
            return np.inf
        stepped = max((capacity - slow_load) / fast_weight, 0.0)
        if is_below and stepped <= level:
            return level
        if fastest_slow <= stepped <= slowest_fast:
            return stepped
        level, is_below = stepped, True


@inlined
def _set_rate(net: Network, number: int, rate: float) -> None:
    status, transfer = net.status[0], net.transfers[number]
    if not status.is_forward and net.earlier_rate[number] < 0:
        net.earlier_rate[number], net.changed[status.changes] = transfer.rate, number
        status.changes += 1
    change = rate - transfer.rate
    transfer.remaining -= transfer.rate * (status.now - transfer.since)
    transfer.rate, transfer.since = rate, status.now
    for at in range(transfer.first, transfer.end):
        entry = net.entries[at]
        net.links[entry.number].load += entry.weight * change
        check(net, entry.number)


@inlined
def _hand_to(net: Network, number: int, holder: int) -> None:
    """The old holder may now be due too early. That is noticed, and mended, when its time comes."""
    transfer = net.transfers[number]
    transfer.holder = holder
    if not net.status[0].is_forward or holder == NOT_YET:
        return
    if holder == OWN_CAP:
        schedule(net, len(net.links) + number, due_time(transfer))
    elif due_time(transfer) < heap.key_of(net.due, holder):
        net.links[holder].soonest = number
        schedule(net, holder, due_time(transfer))


@inlined
def schedule(net: Network, item: int, time: float) -> None:
    if time < np.inf:
        heap.put(net.due, item, time, 0.0)
    else:
        heap.remove(net.due, item)

"""What capacity is worth at one instant of a run, mended as the run is undone.

A transfer's `worth` is the derivative of the objective by its size. A full link's `price` is the worth of one more unit
of its capacity for one unit of time: the transfers that it limits share that unit, and each of them pays for what it
then takes from faster ones on its other full links. So prices follow from the highest level down. A transfer that
several links limit at once splits its worth among them by their tie weights.

On the critical chain, a transfer's worth is that of its time, and it pays nothing for what it takes from others.
"""

from typing import NamedTuple

import numpy as np

from workbench.engine.local import heap
from workbench.engine.local.compiling import inlined, stage
from workbench.engine.local.heap import Heap, new_heap
from workbench.engine.local.network import Crowding, Given, Network, record
from workbench.engine.local.rates import sweep
from workbench.engine.problem import CROWDED_FROM, LOSSY, tie_weights

# Levels this close tie. The solver's own are right to about a tenth of it.
TIED = 1e-11

PRICED_LINK = record(
    price="f8",
    top="f8",  # The rate of its fastest members if it is full; else infinite.
    tie_weight="f8",
    handed="f8",  # The worth that the transfers which it limits hand to it,
    weight="f8",  # and their weight; or -1 if both must be summed anew.
    since="f8",  # The sums below reach back to this time. Each grows by its slope times the price.
    capacity_bar="f8",
    offered_bar="f8",
    lost_bar="f8",
    capacity_slope="f8",
    offered_slope="f8",
    lost_slope="f8",
    moved_in="i4",  # The last move that changed the rate of one of its members that stayed.
    is_listed="?",
)
PRICED_TRANSFER = record(
    rate="f8",  # A copy, so that pricing a link reads one record for each member.
    worth="f8",
    charge="f8",  # The weighted prices of the full links on which it is not among the fastest.
    ties="f8",  # The tie weights of all that limit it.
    since="f8",
    rate_cap_bar="f8",
    limit="i4",  # The one link that limits it, or -1.
    is_capped="?",
    is_listed="?",
)


class LinkPrices(NamedTuple):
    links: np.ndarray
    transfers: np.ndarray
    listed: np.ndarray  # How many rows are in use of the next two.
    listed_links: np.ndarray
    listed_transfers: np.ndarray
    stale: Heap  # Links whose price may be wrong, the highest level first.
    weight_bar: np.ndarray  # For each entry of the routes; empty if it is not wanted.


def new_prices(links: int, transfers: int, skew: float, weight_bar: np.ndarray) -> LinkPrices:
    table = np.zeros(links, PRICED_LINK)
    table["top"], table["tie_weight"], table["capacity_slope"] = np.inf, tie_weights(np.zeros(links), skew), 1.0
    lists = np.empty(links, np.int32), np.empty(transfers, np.int32)
    return LinkPrices(
        table, np.zeros(transfers, PRICED_TRANSFER), np.zeros(2, np.int64), *lists, new_heap(links), weight_bar
    )


@inlined
def list_link(prices: LinkPrices, number: int) -> None:
    if not prices.links[number].is_listed:
        prices.links[number].is_listed, prices.listed_links[prices.listed[0]] = True, number
        prices.listed[0] += 1


@inlined
def list_transfer(prices: LinkPrices, number: int) -> None:
    if not prices.transfers[number].is_listed:
        prices.transfers[number].is_listed, prices.listed_transfers[prices.listed[1]] = True, number
        prices.listed[1] += 1


@stage
def reprice(net: Network, crowding: Crowding, given: Given, prices: LinkPrices) -> None:
    """Mend the prices, given the links and transfers that a move has touched."""
    for number in prices.listed_links[: prices.listed[0]]:
        prices.links[number].is_listed = False
        _review_link(net, crowding, prices, number)
    for number in prices.listed_transfers[: prices.listed[1]]:
        prices.transfers[number].is_listed = False
        _review_transfer(net, given, prices, number)
    prices.listed[0] = prices.listed[1] = 0
    while heap.size(prices.stale):
        _price_link(net, prices, heap.pop(prices.stale))


@inlined
def bank_link(priced: np.record, now: float) -> None:
    """Add what a link has earned since its price last changed. More capacity lowers the objective."""
    if priced.price:
        earned = -priced.price * (priced.since - now)
        priced.capacity_bar += earned * priced.capacity_slope
        priced.offered_bar += earned * priced.offered_slope
        priced.lost_bar += earned * priced.lost_slope
    priced.since = now


@inlined
def bank_cap(priced: np.record, now: float) -> None:
    if priced.is_capped:
        priced.rate_cap_bar -= (priced.worth - priced.charge) / priced.ties * (priced.since - now)
    priced.since = now


@inlined
def _review_link(net: Network, crowding: Crowding, prices: LinkPrices, number: int) -> None:
    link, priced, top = net.links[number], prices.links[number], np.inf
    if link.running and link.load >= link.capacity * (1 - TIED):
        sweep(net, link)
        top = link.level
        if top == np.inf:  # It is full without holding anyone back, so it ties with what does.
            top = 0.0
            for member in net.members[link.first : link.first + link.count]:
                top = max(top, net.transfers[member.number].rate)
    if top == np.inf and priced.top == np.inf:
        return
    bank_link(priced, net.status[0].now)
    if top != priced.top:
        sweep(net, link)
        for member in net.members[link.first : link.first + link.count]:
            rate = net.transfers[member.number].rate
            if top == np.inf or (rate >= top * (1 - TIED)) != (rate >= priced.top * (1 - TIED)):
                list_transfer(prices, member.number)
    priced.top = top
    if top == np.inf:
        priced.price = 0.0
        return
    priced.weight = -1.0
    _mark(prices, number)
    if len(crowding.links) and crowding.links[number].role == LOSSY:
        _find_slopes(crowding.links[number], priced)


@inlined
def _find_slopes(crowd: np.record, priced: np.record) -> None:
    """The derivatives of `problem.usable`."""
    priced.capacity_slope, priced.offered_slope, priced.lost_slope = 1.0, 0.0, 0.0
    if crowd.offered > crowd.capacity * CROWDED_FROM:
        loss, admitted = crowd.lost / crowd.offered, crowd.capacity / crowd.offered
        priced.capacity_slope = 1 - loss * (1 - 2 * admitted)
        priced.offered_slope = loss * admitted * (1 - 2 * admitted)
        priced.lost_slope = -admitted * (1 - admitted)


@inlined
def _review_transfer(net: Network, given: Given, prices: LinkPrices, number: int) -> None:
    transfer, priced = net.transfers[number], prices.transfers[number]
    bank_cap(priced, net.status[0].now)
    priced.is_capped = transfer.is_running and transfer.rate >= given.rate_cap[number] * (1 - TIED)
    rate = transfer.rate if transfer.is_running else 0.0
    if len(prices.weight_bar) and rate != priced.rate:
        # More weight takes capacity in proportion to the rate. That integral over time is summed by parts.
        for at in range(transfer.first, transfer.end):
            crossed = prices.links[net.entries[at].number]
            bank_link(crossed, net.status[0].now)
            prices.weight_bar[at] += (rate - priced.rate) * crossed.capacity_bar
    priced.rate = rate
    if not transfer.is_running:
        return
    priced.ties, priced.charge, limits = 1.0 if priced.is_capped else 0.0, 0.0, 0
    for entry in net.entries[transfer.first : transfer.end]:
        link = prices.links[entry.number]
        if _limits(link, transfer):
            priced.ties, priced.limit, limits = priced.ties + link.tie_weight, entry.number, limits + 1
            link.weight = -1.0
            _mark(prices, entry.number)
        elif not net.status[0].is_chain:
            priced.charge += entry.weight * link.price
    if limits != 1:
        priced.limit = -1


@inlined
def _price_link(net: Network, prices: LinkPrices, number: int) -> None:
    link, priced, now = net.links[number], prices.links[number], net.status[0].now
    sweep(net, link)
    members = net.members[link.first : link.first + link.count]
    if priced.weight < 0:
        handed, weight = 0.0, 0.0
        for member in members:
            transfer = prices.transfers[member.number]
            is_limited = _limits(priced, transfer)
            handed += (transfer.worth - transfer.charge) / transfer.ties if is_limited else 0.0
            weight += member.weight if is_limited else 0.0
        priced.handed, priced.weight = handed, weight
    is_chain = net.status[0].is_chain
    price = priced.tie_weight * priced.handed / (link.capacity if is_chain else priced.weight) if priced.weight else 0.0
    change = price - priced.price
    net.status[0].work += link.count
    if abs(change) <= 1e-14 * abs(price):
        return
    bank_link(priced, now)
    priced.price = price
    if is_chain:
        return
    for member in members:
        if not _limits(priced, prices.transfers[member.number]):
            _charge(net, prices, member.number, member.weight * change)


@inlined
def _charge(net: Network, prices: LinkPrices, number: int, more: float) -> None:
    """A transfer pays more, and so hands less to what limits it."""
    priced = prices.transfers[number]
    if priced.is_capped:
        bank_cap(priced, net.status[0].now)
    priced.charge += more
    if priced.limit >= 0:
        prices.links[priced.limit].handed -= more / priced.ties
        _mark(prices, priced.limit)
        return
    for entry in net.entries[net.transfers[number].first : net.transfers[number].end]:
        if _limits(prices.links[entry.number], priced):
            prices.links[entry.number].handed -= more / priced.ties
            _mark(prices, entry.number)


@inlined
def _limits(link: np.record, transfer: np.record) -> bool:
    return transfer.rate >= link.top * (1 - TIED)


@inlined
def _mark(prices: LinkPrices, number: int) -> None:
    if not prices.stale.place[number]:
        heap.put(prices.stale, number, -prices.links[number].top, 0.0)

"""Exact gradients: the logged moves undone from the last to the first, with the same local mending as forwards.

Undoing a finish puts the transfer back, which shows what its finishing gave the others; that and the objective's own
stake in its finish give its worth. Between moves, each link earns its price. Names ending in `_bar` are cotangents.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.engine.local import rates
from workbench.engine.local.compiling import inlined, of_this_source, stage
from workbench.engine.local.crowding import is_first_visit, list_pacing_links, note_move, renew_offers
from workbench.engine.local.network import Crowding, Given, Network, record
from workbench.engine.local.prices import TIED, LinkPrices, bank_link, list_link, list_transfer, reprice
from workbench.engine.problem import LOSSY, PACING

BARS = record(
    start="f8",
    drained="f8",
    barrier_share="f8",  # Its part in opening the barrier that it holds up.
    effect="f8",  # The derivative, through the others' rates, by the time of the move that is being undone.
    offer_cap="f8",
    loss="f8",
    offered_seen="f8",  # Its links' `offered_bar` when its offer last changed, as the next is of `lost_bar`.
    lost_seen="f8",
)


class Undoing(NamedTuple):
    log: np.ndarray
    left: np.ndarray  # One number: the rows of the log that are still to undo.
    bars: np.ndarray  # Per transfer.
    barrier_bar: np.ndarray


@of_this_source
def undo(source: str) -> Callable:
    def undo(net: Network, crowding: Crowding, given: Given, prices: LinkPrices, replay: Undoing, work: int) -> bool:
        """Undo moves until about `work` is done. Returns whether any are left."""
        _ = source
        net.status[0].work = 0
        while replay.left[0] and net.status[0].work < work:
            end = replay.left[0]
            first = end - 1
            while first and replay.log[first - 1].move == replay.log[first].move:
                first -= 1
            _undo_move(net, crowding, given, prices, replay, replay.log[first:end])
            replay.left[0] = first
            net.status[0].work += 8
        return replay.left[0] > 0

    return undo


@inlined
def _undo_move(
    net: Network, crowding: Crowding, given: Given, prices: LinkPrices, replay: Undoing, rows: np.ndarray
) -> None:
    net.status[0].now, move = rows[0].now, rows[0].move
    are_starts = move % 2 == 1
    if len(crowding.links):
        _bank_offers(net, crowding, given, prices, replay, rows)
    _swap_movers(net, crowding, given, rows, are_starts)
    effect = _note_changes(net, given, prices, rows)
    # Movers that tie split the effect at the prices without them: those before starts, and those after finishes.
    if are_starts:
        reprice(net, crowding, given, prices)
    if not net.status[0].is_chain:
        _split_effect(net, given, prices, replay, rows, effect, are_starts)
    for at in range(len(rows) - 1, -1, -1):
        _undo_one(net, given, prices, replay, rows[at].transfer, are_starts)
    if not are_starts:
        reprice(net, crowding, given, prices)
        if len(crowding.links):
            for row in rows:
                _read_links(net, prices, replay.bars[row.transfer], row.transfer)


@inlined
def _swap_movers(net: Network, crowding: Crowding, given: Given, rows: np.ndarray, are_starts: bool) -> None:
    """Take the starters off their links, or put the finishers back, and mend the rates."""
    for row in rows:
        if not are_starts:
            rates.join(net, given, row.transfer)
        elif given.size[row.transfer] > 0:
            rates.leave(net, row.transfer)
    if len(crowding.links):
        for row in rows:
            if given.size[row.transfer] > 0:
                note_move(net, crowding, row.transfer)
        renew_offers(net, crowding)
    if not are_starts:
        for row in rows:
            rates.launch(net, row.transfer)
    rates.settle(net)


@inlined
def _note_changes(net: Network, given: Given, prices: LinkPrices, rows: np.ndarray) -> float:
    """List what must be priced anew. Returns the worth of the rate that the move gave to the transfers that stayed."""
    status, effect = net.status[0], 0.0
    for row in rows:
        if given.size[row.transfer] > 0:
            net.earlier_rate[row.transfer] = -1.0
            _list_with_links(net, prices, row.transfer, 0)
    for number in net.changed[: status.changes]:
        later, rate = net.earlier_rate[number], net.transfers[number].rate
        if later >= 0 and later != rate:
            effect += prices.transfers[number].worth * (later - rate)
            _list_with_links(net, prices, number, rows[0].move if abs(later - rate) > TIED * rate else 0)
        net.earlier_rate[number] = -1.0
    status.changes = 0
    return effect


@inlined
def _list_with_links(net: Network, prices: LinkPrices, number: int, move: int) -> None:
    list_transfer(prices, number)
    for entry in net.entries[net.transfers[number].first : net.transfers[number].end]:
        list_link(prices, entry.number)
        if move:
            prices.links[entry.number].moved_in = move


@inlined
def _split_effect(
    net: Network, given: Given, prices: LinkPrices, replay: Undoing, rows: np.ndarray, effect: float, are_starts: bool
) -> None:
    """Each mover gets the price of the capacity that it takes or frees. Those that moved a rate share the rest."""
    movers = sharers = 0
    for row in rows:
        if given.size[row.transfer] > 0:
            transfer, price = net.transfers[row.transfer], 0.0
            for entry in net.entries[transfer.first : transfer.end]:
                price += entry.weight * prices.links[entry.number].price
            own = replay.bars[row.transfer].effect = price * (-transfer.rate if are_starts else transfer.rate)
            effect -= own
            movers += 1
            sharers += _moved_a_rate(net, prices, row)
    for row in rows:
        if given.size[row.transfer] > 0 and (not sharers or _moved_a_rate(net, prices, row)):
            replay.bars[row.transfer].effect += effect / (sharers if sharers else movers)


@inlined
def _moved_a_rate(net: Network, prices: LinkPrices, row: np.record) -> bool:
    transfer, moved = net.transfers[row.transfer], False
    for entry in net.entries[transfer.first : transfer.end]:
        moved |= prices.links[entry.number].moved_in == row.move
    return moved


@inlined
def _undo_one(net: Network, given: Given, prices: LinkPrices, replay: Undoing, number: int, is_start: bool) -> None:
    bars, priced, rate = replay.bars[number], prices.transfers[number], net.transfers[number].rate
    if net.status[0].is_chain:
        rate = 1.0
    finish_bar = bars.drained + bars.barrier_share * replay.barrier_bar[given.before[number]]
    if not is_start:
        priced.worth = (finish_bar + bars.effect) / rate
        return
    bars.start += priced.worth * rate + bars.effect if given.size[number] > 0 else finish_bar
    replay.barrier_bar[given.after[number]] += bars.start


@stage
def _bank_offers(
    net: Network, crowding: Crowding, given: Given, prices: LinkPrices, replay: Undoing, rows: np.ndarray
) -> None:
    """Before a move changes offers, hand what they have earned to the caps and pacing links that set them."""
    for row in rows:
        if given.size[row.transfer] > 0:
            route = given.route[row.transfer]
            list_pacing_links(net, crowding, given.first_entry[route], given.first_entry[route + 1])
            if row.move % 2 == 1:
                _bank_offer(net, crowding, prices, replay.bars[row.transfer], row.transfer)
    status = net.status[0]
    status.renewals += 1
    for number in crowding.pacing[: status.pacing]:
        link = net.links[number]
        rates.sweep(net, link)
        for member in net.members[link.first : link.first + link.count]:
            if is_first_visit(net, crowding, member.number):
                _bank_offer(net, crowding, prices, replay.bars[member.number], member.number)


@stage
def _bank_offer(net: Network, crowding: Crowding, prices: LinkPrices, bars: np.record, number: int) -> None:
    offer, transfer = crowding.offer[number], net.transfers[number]
    offered_bar, lost_bar = _read_links(net, prices, bars, number)
    offer_bar = offered_bar + lost_bar * crowding.loss[number]
    bars.loss += lost_bar * offer
    ties = 0
    for entry in net.entries[transfer.first : transfer.end]:
        ties += _sets_offer(net, crowding, entry.number, offer)
        if crowding.links[entry.number].role == LOSSY:
            list_link(prices, entry.number)  # Its slopes are about to change.
    if offer >= crowding.offer_cap[number] * (1 - TIED):
        bars.offer_cap += offer_bar
        return
    for entry in net.entries[transfer.first : transfer.end]:
        if _sets_offer(net, crowding, entry.number, offer):
            prices.links[entry.number].capacity_bar += offer_bar / ties / net.links[entry.number].weight


@inlined
def _sets_offer(net: Network, crowding: Crowding, number: int, offer: float) -> bool:
    link = net.links[number]
    return crowding.links[number].role == PACING and link.capacity / link.weight <= offer * (1 + TIED)


@stage
def _read_links(net: Network, prices: LinkPrices, bars: np.record, number: int) -> tuple[float, float]:
    """How much the weighted `offered_bar` and `lost_bar` of a transfer's links have grown since the last reading."""
    offered, lost, transfer = 0.0, 0.0, net.transfers[number]
    for entry in net.entries[transfer.first : transfer.end]:
        link = prices.links[entry.number]
        bank_link(link, net.status[0].now)
        offered += entry.weight * link.offered_bar
        lost += entry.weight * link.lost_bar
    grown = offered - bars.offered_seen, lost - bars.lost_seen
    bars.offered_seen, bars.lost_seen = offered, lost
    return grown

"""`Balance.shares` backwards, round by round. JAX would take seconds to compile this anew for each set of routes.

A name ending in `_bar` is a cotangent, and one ending in `_log` is the cotangent of that value's logarithm.
"""

import numpy as np

from workbench.engine.problem import tie_margin
from workbench.engine.segments import segment_sum
from workbench.routing.balance import DWINDLED, MOMENTUM, MOST_PUSH, NO_TIME_S, POWERS, Balance, Conditions, powered
from workbench.units import BYTES_PER_S_PER_GBPS

ByLayer = list[np.ndarray]


def conditions_bar(balance: Balance, given: Conditions, shares_bar: ByLayer) -> Conditions:
    """The cotangents of the conditions, from those of the shares that they lead to."""
    back, first = _Backwards(balance, balance.seen(given)), balance.first_shares(given.gbps)
    hurried = list(balance.hurried(back.seen, first))
    levelled = list(balance.levelled(back.seen, first, hurried[-1][0]))

    shares_log = back.normalized(_times(shares_bar, levelled[-1]), levelled[-1])
    for shares in levelled[-2::-1]:
        shares_log = back.normalized(_plus(shares_log, back.round(shares, None, shares_log)), shares)

    first_log = steps_log = [np.zeros_like(each) for each in first]
    for at in reversed(range(len(POWERS))):
        (shares, _), (moved, pushes) = hurried[at : at + 2]
        moved_log = back.normalized(shares_log, moved)
        is_free = [now * push >= was * DWINDLED**2 for now, push, was in zip(shares, pushes, first, strict=True)]
        first_log = _plus(first_log, _times(moved_log, [~each for each in is_free]))
        shares_log = _times(moved_log, is_free)
        pushes_log = _plus(shares_log, [MOMENTUM * each for each in steps_log])
        steps_log = _times(pushes_log, [(push > 1 / MOST_PUSH) & (push < MOST_PUSH) for push in pushes])
        shares_log = _plus(shares_log, back.round(shares, POWERS[at], steps_log))
    back.first_shares(balance.widths(given.gbps), back.normalized(_plus(first_log, shares_log), first))

    trunks_bar = segment_sum(back.gbps_log / back.seen.gbps, balance.slot_trunk, given.gbps.size)
    roots_bar = back.sent_bar[balance.root_parts] * balance.roots.share
    sizes_bar = segment_sum(roots_bar, balance.roots.row, len(given.size_bytes))
    gbps_bar = trunks_bar[balance.trunk_by_queue(len(given.gbps))].reshape(given.gbps.shape)
    return Conditions(gbps_bar, sizes_bar, np.asarray(back.hop_bar))


class _Backwards:
    """Undoes the steps of a balance, and adds up the cotangents of what it has seen."""

    def __init__(self, balance: Balance, seen: Conditions) -> None:
        self._balance, self.seen = balance, seen
        self.gbps_log, self.sent_bar, self.hop_bar = np.zeros(len(seen.gbps)), np.zeros(len(seen.size_bytes)), 0.0

    def normalized(self, shares_log: ByLayer, shares: ByLayer) -> ByLayer:
        layers = zip(self._balance.layers, shares_log, shares, strict=True)
        return [log - share * segment_sum(log, layer.owner, layer.choices)[layer.owner] for layer, log, share in layers]

    def round(self, shares: ByLayer, power: float | None, steps_log: ByLayer) -> ByLayer:
        balance, slots = self._balance, self._balance.slots
        passing, costs, steps = balance.round(self.seen, shares, power)
        layers = list(zip(balance.layers, balance.own_parts, shares, strict=True))
        costs_log = np.zeros(len(costs))
        shares_log: ByLayer = []
        for (layer, own, share), step, step_log in zip(layers[::-1], steps[::-1], steps_log[::-1], strict=True):
            level_log = costs_log[own] + segment_sum(step_log, layer.owner, layer.choices)
            shares_log.insert(0, -level_log[layer.owner] * share * step)
            cost_log = -shares_log[0] - step_log
            if layer.toll is not None:
                per_hop = layer.toll * step / costs[own][layer.owner]
                self.hop_bar += cost_log @ per_hop
                cost_log *= 1 - per_hop * self.seen.hop_s
            of_parts = costs[layer.costed]
            _hand_down(costs_log, layer.costed, cost_log, of_parts / of_parts.max(axis=0), power)

        busy_bar, passing_bar = costs_log[slots] / costs[slots], np.zeros(len(costs))
        self.gbps_log -= busy_bar * (costs[slots] - NO_TIME_S)
        passing_bar[slots] = balance.slot_sees.T @ (busy_bar / (self.seen.gbps * BYTES_PER_S_PER_GBPS))
        for (layer, own, share), share_log in zip(layers, shares_log, strict=True):
            options_bar = passing_bar[layer.parts].sum(axis=0) * share
            share_log[:] += options_bar * passing[own][layer.owner]
            passing_bar[own] = segment_sum(options_bar, layer.owner, layer.choices)
        self.sent_bar += passing_bar
        return shares_log

    def first_shares(self, widths: np.ndarray, options_log: ByLayer) -> None:
        balance, widths_log = self._balance, np.zeros(len(widths))
        for layer, own, option_log in list(zip(balance.layers, balance.own_parts, options_log, strict=True))[::-1]:
            least = widths[layer.parts].min(axis=0)
            least_log = option_log + widths_log[own][layer.owner] * layer.normalized(layer.weight * least)
            _hand_down(widths_log, layer.parts, least_log, least / widths[layer.parts], None)
        self.gbps_log += widths_log[balance.slots]


def _hand_down(
    parts_log: np.ndarray, parts: np.ndarray, options_log: np.ndarray, ratios: np.ndarray, power: float | None
) -> None:
    """Through a norm of each option's parts. Without a power, the parts whose ratio is 1 share it."""
    weights = ratios >= 1 - tie_margin(ratios.dtype) if power is None else powered(ratios, power)
    np.add.at(parts_log, parts.ravel(), (weights * (options_log / weights.sum(axis=0))).ravel())


def _plus(first: ByLayer, second: ByLayer) -> ByLayer:
    return list(map(np.add, first, second))


def _times(first: ByLayer, second: ByLayer) -> ByLayer:
    return list(map(np.multiply, first, second))

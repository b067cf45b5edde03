"""A slow, plain solver to compare the kernels with: one bottleneck and one event at a time."""

import numpy as np

PACING, LOSSY = 1, 2


def max_min(weights, capacity, rate_cap, active):
    rate, unfrozen = np.zeros(len(weights)), active.copy()
    while unfrozen.any():
        weight = weights[unfrozen].sum(axis=0)
        share = np.divide(capacity - rate @ weights, weight, out=np.full(len(capacity), np.inf), where=weight > 0)
        level = min(share.min(initial=np.inf), rate_cap[unfrozen].min())
        freezing = unfrozen & ((rate_cap <= level) | (weights[:, share <= level] > 0).any(axis=1))
        rate[freezing], unfrozen = level, unfrozen & ~freezing
    return rate


def crowded_capacity(weights, roles, capacity, offer_cap, loss):
    """The rule of docs/transports.md, for the flows that run."""
    crowd, usable = weights.sum(axis=0), capacity.copy()
    pacing = (weights > 0) & (roles == PACING)
    offer = np.array([min([cap, *capacity[row] / crowd[row]]) for cap, row in zip(offer_cap, pacing, strict=True)])
    for link in np.flatnonzero(roles == LOSSY):
        offers = weights[:, link] * offer
        if offers.sum() > capacity[link]:
            usable[link] *= 1 - np.average(loss, weights=offers) * (1 - capacity[link] / offers.sum())
    return usable


def end_times(weights, given, waits_for=((),), roles=None, part=0):
    """`weights` is a dense (flows, links) matrix; `waits_for` lists the flows that each part waits for."""
    remaining, end, now = given.size.astype(float), np.full(len(given.size), np.inf), 0.0
    while np.isinf(end).any():
        start = given.delay + np.array([end[np.asarray(before, int)].max(initial=0) for before in waits_for])[part]
        on = np.flatnonzero((start <= now) & np.isinf(end))
        capacity, sized = given.capacity, on[given.size[on] > 0]
        if given.loss is not None:
            capacity = crowded_capacity(weights[sized], roles, capacity, given.offer_cap[sized], given.loss[sized])
        rate = max_min(weights[on], capacity, given.rate_cap[on], np.ones(len(on), bool))
        due = now + remaining[on] / rate
        later = min(due.min(initial=np.inf), start[start > now].min(initial=np.inf))
        remaining[on] -= rate * (later - now)
        end[on[due <= later]] = later + given.latency[on[due <= later]]
        now = later
    return end

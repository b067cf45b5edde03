"""A slow, plain solver to compare the engine with: one bottleneck and one event at a time."""

import numpy as np


def max_min(weights, capacity, rate_cap, active):
    rate, unfrozen = np.zeros(len(weights)), active.copy()
    while unfrozen.any():
        weight = weights[unfrozen].sum(axis=0)
        share = np.divide(capacity - rate @ weights, weight, out=np.full(len(capacity), np.inf), where=weight > 0)
        level = min(share.min(initial=np.inf), rate_cap[unfrozen].min())
        freezing = unfrozen & ((rate_cap <= level) | (weights[:, share <= level] > 0).any(axis=1))
        rate[freezing], unfrozen = level, unfrozen & ~freezing
    return rate


def end_times(weights, capacity, size, rate_cap, delay, latency, waits_for):
    """`weights` is a dense (flows, links) matrix; `waits_for` lists the flows that each flow waits for."""
    remaining, end, now = size.astype(float), np.full(len(size), np.inf), 0.0
    while np.isinf(end).any():
        start = np.array([max(end[before], default=0.0) for before in waits_for]) + delay
        active = (start <= now) & np.isinf(end)
        rate = max_min(weights, capacity, rate_cap, active)
        due = np.where(active, now + remaining / np.where(active, rate, 1), np.inf)
        later = min(due.min(), start[start > now].min(initial=np.inf))
        remaining -= rate * (later - now)
        end[due <= later] = later + latency[due <= later]
        now = later
    return end

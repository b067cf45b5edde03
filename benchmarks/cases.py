"""The cases that are timed beside SimGrid: two tiers, 2:1, 400 Gb/s, no latency, a hashed spine per flow."""

import numpy as np
import polars as pl

import workbench as wb


def _case(hosts, hosts_per_leaf, source, target, size_bytes):
    fabric = wb.clos(hosts, hosts_per_leaf, hosts_per_leaf // 2, oversubscription=2, latency_us=0)
    names = pl.Series(fabric.endpoints)
    sizes = np.broadcast_to(np.round(size_bytes), len(source)).astype(float)
    return fabric, pl.DataFrame({"source": names[source], "target": names[target], "bytes": sizes})


def _all_pairs(hosts):
    return np.nonzero(~np.eye(hosts, dtype=bool))


def all_to_all():
    return _case(128, 16, *_all_pairs(128), 1e7)


def permutation(size_bytes=1e9):
    order = np.random.default_rng(0).permutation(16_384)
    return _case(16_384, 32, order, np.roll(order, 1), size_bytes)


def uneven_permutation():
    return permutation(np.random.default_rng(0).lognormal(17, 1.5, 16_384))


def uneven_all_to_all():
    return _case(64, 16, *_all_pairs(64), np.random.default_rng(0).lognormal(16, 0.5, 64 * 63))


def random_pairs(count=2000):
    rng = np.random.default_rng(0)
    source, target = rng.choice(np.transpose(_all_pairs(1024)), count, replace=False).T
    return _case(1024, 32, source, target, rng.lognormal(17, 1.5, count))


def poisson_arrivals(count=10_000):
    """The same pairs and sizes, which arrive at 60% of the uplinks' capacity."""
    fabric, table = random_pairs(count)
    uplink_bytes_per_s = 1024 / 2 * 400e9 / 8
    gaps_s = np.random.default_rng(1).exponential(np.exp(17 + 1.5**2 / 2) / (0.6 * uplink_bytes_per_s), count)
    return fabric, table.with_columns(start_s=gaps_s.cumsum())


CASES = {
    "all-to-all": all_to_all,
    "permutation": permutation,
    "uneven all-to-all": uneven_all_to_all,
    "random pairs": random_pairs,
    "uneven permutation": uneven_permutation,
    "Poisson arrivals": poisson_arrivals,
}

"""The four cases that are timed beside SimGrid: two tiers, 2:1, 400 Gb/s, no latency, a hashed spine per flow."""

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


def permutation():
    order = np.random.default_rng(0).permutation(16_384)
    return _case(16_384, 32, order, np.roll(order, 1), 1e9)


def uneven_all_to_all():
    return _case(64, 16, *_all_pairs(64), np.random.default_rng(0).lognormal(16, 0.5, 64 * 63))


def random_pairs():
    rng = np.random.default_rng(0)
    source, target = rng.choice(np.transpose(_all_pairs(1024)), 2000, replace=False).T
    return _case(1024, 32, source, target, rng.lognormal(17, 1.5, 2000))


CASES = {
    "all-to-all": all_to_all,
    "permutation": permutation,
    "uneven all-to-all": uneven_all_to_all,
    "random pairs": random_pairs,
}

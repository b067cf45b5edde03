"""Small scenarios whose times are known in closed form."""

import os
from pathlib import Path

import workbench as wb

HOSTS, PER_LEAF, SIZE_BYTES = 8, 4, 8e8


def all_to_all(ratio=1, link_gbps=400, size=SIZE_BYTES):
    return wb.clos(HOSTS, PER_LEAF, 2, ratio, link_gbps, latency_us=0), wb.all_to_all(HOSTS, size)


def sprayed_s(ratio=1, link_gbps=400, size=SIZE_BYTES):
    """A host's link carries N - 1 shares, and its part of the uplinks `ratio` times the shares that leave the leaf."""
    return size / HOSTS * 8 / (link_gbps * 1e9) * max(HOSTS - 1, ratio * (HOSTS - PER_LEAF))


def dies_once(marker, ratio):
    """Ends its own worker process the first time that it meets a ratio of 3."""
    if ratio == 3 and not Path(marker).exists():
        Path(marker).touch()
        os._exit(1)
    return all_to_all(ratio)

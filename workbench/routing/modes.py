"""What `routing=` accepts."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np
import polars as pl

from workbench.errors import choose
from workbench.fabric.core import Fabric

MODES = ("ecmp", "ecmp_3_tuple", "spray")
ECMP, ECMP_3_TUPLE, SPRAY = range(len(MODES))


@runtime_checkable
class RouteTable(Protocol):
    """Routes that are given rather than computed, such as a subnet manager's forwarding tables."""

    @property
    def name(self) -> str: ...

    def walk(self, fabric: Fabric, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each link crossed, the position of the pair and the directed link."""


Routing = str | Mapping[str, str] | RouteTable


def routing_name(routing: Routing) -> str:
    """A short label for tables and figures."""
    if isinstance(routing, Mapping):
        return ", ".join(f"{tier}: {mode}" for tier, mode in routing.items())
    return routing if isinstance(routing, str) else routing.name


def node_modes(fabric: Fabric, routing: str | Mapping[str, str]) -> int | np.ndarray:
    """One mode for the whole fabric, or each node's (downlink, uplink) modes with shape (nodes, 2)."""
    nodes = fabric.nodes
    if isinstance(routing, Mapping):
        tiers = nodes["tier"].unique(maintain_order=True)
        by_tier = {
            choose(tier, tiers, "node tier"): choose(mode, MODES, "routing mode") for tier, mode in routing.items()
        }
        columns = [nodes["tier"].replace_strict(by_tier, default=None, return_dtype=pl.String)] * 2
    elif (mode := choose(routing, (*MODES, "configured"), "routing")) != "configured":
        return MODES.index(mode)
    else:
        columns = [nodes["downlink_mode"], nodes["uplink_mode"]]
    codes = {
        word: MODES.index(choose(word, MODES, "routing mode")) for word in pl.concat(columns).drop_nulls().unique()
    }
    return np.stack([column.replace_strict(codes, default=ECMP, return_dtype=pl.Int64) for column in columns], axis=1)


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble 64-bit words with SplitMix64's finaliser: plain integer steps, so the same on every machine."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def hash_sums(hashes: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """A hash of each group's members, whatever their order. `segment_sum` would round them to floats."""
    sums = np.zeros(groups, np.uint64)
    np.add.at(sums, group, hashes)
    return sums

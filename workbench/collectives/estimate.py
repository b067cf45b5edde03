"""The times by which `"auto"` chooses. Nothing is routed: like NCCL's tuner, this sees only each host's own links."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from workbench.collectives.call import Call
from workbench.collectives.hosts import machines_of
from workbench.collectives.stage import Stage
from workbench.routing.topology import NO_LINK
from workbench.transport import Transport
from workbench.transport.effects import Effects, Legs


class _Hops(NamedTuple):
    route: np.ndarray


class Estimate:
    """The transfers of a stage, each alone, as `RoutedTraffic` on the links by which their hops leave a GPU."""

    def __init__(self, call: Call, stage: Stage) -> None:
        self._stage = stage
        machines = machines_of(call.fabric)
        self._traits: dict[str, np.ndarray] = {}
        source, target, pinned = stage.source, stage.target, stage.pinned
        capacity_gbps, latency_us = (call.fabric.links[name].to_numpy() for name in ("capacity_gbps", "latency_us"))
        self.count = stage.transfers
        self.hops = _Hops(np.asarray(stage.transfer))
        self.hop_count = np.bincount(self.hops.route)
        self.pattern = np.zeros(self.count, np.int64)
        self.own_transports: list[Transport | None] = [None]
        self.sharp_weights = coo_array((self.count, 2 * len(capacity_gbps)))

        inside = machines.island[source] == machines.island[target]
        inside[pinned.row] = False
        self.hop_is_inside = inside
        self.leaves_host = np.bincount(self.hops.route, ~inside) > 0
        self._link = np.where(inside, machines.scale_up_link[source], machines.cable[source])
        self._ways = np.where(inside, machines.scale_up_links[source], machines.cables[source]).clip(1)
        # Hosts under different leaves are taken to be two tiers apart.
        between = np.where(machines.leaf[source] == machines.leaf[target], 2, 4)
        links = np.where(inside, 2 - machines.is_meshed[source], between)
        self._link[pinned.row] = pinned.item
        self._ways[pinned.row] = links[pinned.row] = 1
        hop_us = links * latency_us[self._link // 2] * (self._link != NO_LINK)
        self._effects = Effects(self, call.transport, capacity_gbps, hop_us, 0.0)

    def times_s(self, size_bytes: float) -> np.ndarray:
        return self._effects.alone_s(self.trait("size_bytes") * size_bytes, np.arange(self.count))

    def trait(self, name: str) -> np.ndarray:
        if name not in self._traits:
            self._traits[name] = np.full(self.count, getattr(self._stage, name), np.float64)
        return self._traits[name]

    @cached_property
    def legs(self) -> Legs:
        return Legs.of(np.asarray(self._stage.leg, np.int64), self.hops.route, self.hop_is_inside)

    @property
    def nic_weights(self) -> coo_array:
        return self._weights(~self.hop_is_inside)

    @property
    def scale_up_weights(self) -> coo_array:
        return self._weights(self.hop_is_inside)

    def _weights(self, wanted: np.ndarray) -> coo_array:
        hop = np.flatnonzero(wanted & (self._link != NO_LINK))
        entries = (self._stage.weight / self._ways)[hop], (self.hops.route[hop], self._link[hop])
        return coo_array(entries, shape=self.sharp_weights.shape).tocsr().tocoo()

"""Where the ranks of a collective lie: by group, by host, and by place within the host."""

from typing import Any, NamedTuple

import numpy as np

from workbench.collectives.stage import STRIPED, Stage
from workbench.fabric.core import Fabric
from workbench.routing.hops import expand
from workbench.routing.topology import topology_of


class Hops(NamedTuple):
    """`source` and `target` are positions in `Layout.rows`."""

    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray | float = 1.0

    def reversed(self) -> "Hops":
        return Hops(self.target, self.source, self.weight)


def _islands(fabric: Fabric) -> np.ndarray:
    """For each node, its scale-up domain, or else what other links inside its host join it to."""
    topology = topology_of(fabric)
    domain = topology.scale_up.island
    return np.where(np.bincount(domain)[domain] > 1, domain, topology.inner.island)


class Layout:
    """A host, here, is a run of a group's ranks that links inside one machine join. A channel is one NIC's share.

    Attributes:
        rows, group, host, place: Per rank: its row of `fabric.nodes`, and its place within its host.
        first_rank, width, host_group, host_place: Per host: `width` is its number of ranks.
        first_host, hosts, widest, channels: Per group. Channel c leaves every host at place c.
    """

    def __init__(self, ranks: np.ndarray, fabric: Fabric, *, keep_order: bool) -> None:
        """`ranks` has a row per group. Unless `keep_order`, ranks of one machine are brought together."""
        island = _islands(fabric)
        groups, self.count = ranks.shape
        self.group = np.repeat(np.arange(groups), self.count)
        self.rows = ranks.ravel()
        machine = self.group * len(island) + island[self.rows]
        if not keep_order:
            _, first_seen, of_rank = np.unique(machine, return_index=True, return_inverse=True)
            order = np.argsort(first_seen[of_rank], kind="stable")
            self.rows, machine = self.rows[order], machine[order]
        opens = np.diff(machine, prepend=-1) != 0
        self.host, self.first_rank = np.cumsum(opens) - 1, np.flatnonzero(opens)
        self.place = np.arange(len(self.rows)) - self.first_rank[self.host]
        self.width, self.host_group = np.bincount(self.host), self.group[self.first_rank]
        self.first_host, self.hosts = self.host[:: self.count], np.bincount(self.host_group)
        self.host_place = np.arange(len(self.width)) - self.first_host[self.host_group]
        self.widest = np.maximum.reduceat(self.width, self.first_host)
        self.channels = np.where(self.hosts > 1, np.minimum.reduceat(self.width, self.first_host), 1)

    @property
    def spans_hosts(self) -> bool:
        return bool(self.hosts.max() > 1)

    @property
    def has_scale_up(self) -> bool:
        return bool(self.width.max() > 1)

    def around_hosts(self, weight: np.ndarray | float) -> Hops:
        """From each rank to the next in its host, and from the last to the first. `weight` is per rank."""
        width = self.width[self.host]
        following = self.first_rank[self.host] + (self.place + 1) % width
        return Hops(np.arange(len(self.rows)), following, weight * (width > 1))

    def along_hosts(self) -> Hops:
        """A chain through each host for each channel, starting at that channel's place."""
        channels = self.channels[self.group]
        return self.around_hosts(channels - ((self.place + 1) % self.width[self.host] < channels))

    def between_hosts(self, other_place: np.ndarray) -> Hops:
        """On each channel, from every host to the host of its group at `other_place`; -1 is none."""
        host = np.flatnonzero((other_place >= 0) & (other_place != self.host_place))
        other = self.first_host[self.host_group[host]] + other_place[host]
        edge, channel = expand(np.zeros_like(host), self.channels[self.host_group[host]])
        return Hops(self.first_rank[host[edge]] + channel, self.first_rank[other[edge]] + channel)

    def to_next_host(self) -> Hops:
        return self.between_hosts((self.host_place + 1) % self.hosts[self.host_group])

    def reduce_in_hosts(self, parts: np.ndarray, *, nvls: bool) -> Hops:
        """The load of an all-reduce on each GPU's scale-up link, in `parts` of the buffer, as a hop to the next GPU."""
        share = 1 / self.width[self.host]
        return self.around_hosts((1 + share if nvls else 2 * (1 - share)) * parts[self.group])

    def pipeline(self, parts: list[Hops], size_bytes: np.ndarray | float, **traits: Any) -> Stage:
        """A transfer for each group that has hops, as they advance together. Sizes and traits are per group.

        The size is what one connection between hosts carries, so that the transfer competes for a link as one flow
        does. docs/collectives.md derives every weight.
        """
        source, target = np.concatenate([[part.source, part.target] for part in parts], axis=1)
        weight = np.concatenate([np.broadcast_to(part.weight, len(part.source)) for part in parts], dtype=np.float64)
        source, target, weight = source[weight > 0], target[weight > 0], weight[weight > 0]
        groups, transfer = np.unique(self.group[source], return_inverse=True)
        each = {name: v[groups] if np.ndim(v) else v for name, v in {"size_bytes": size_bytes, **traits}.items()}
        return Stage(self.rows[source], self.rows[target], transfer=transfer, weight=weight, port=STRIPED, **each)

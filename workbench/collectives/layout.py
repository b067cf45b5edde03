"""Where the ranks of a collective lie: by group, by host, and by place within the host."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.collectives.hosts import machines_of, nccl_channels
from workbench.collectives.stage import NO_LEG, STRIPED, PerItem, Stage
from workbench.fabric.core import Fabric
from workbench.routing.hops import expand


class Sends(NamedTuple):
    """Hops whose `source` and `target` are positions in `Layout.rows`. `Stage` explains the rest."""

    source: np.ndarray
    target: np.ndarray
    weight: PerItem = 1.0
    leg: PerItem = NO_LEG

    def reversed(self) -> "Sends":
        return self._replace(source=self.target, target=self.source)

    def taken(self, index: np.ndarray) -> "Sends":
        return Sends(*(values[index] for values in np.broadcast_arrays(*self)))


def joined(parts: list[Sends]) -> Sends:
    """Without the hops that carry nothing."""
    whole = Sends(*map(np.concatenate, zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)))
    return whole.taken(np.asarray(whole.weight) > 0)


class Layout:
    """A host, here, is a run of a group's ranks that links inside one machine join. A lane is one GPU's way out of it.

    Attributes:
        rows, group, host, place: Per rank: its row of `fabric.nodes`, and its place within its host.
        first_rank, width, host_group, host_place: Per host: `width` is its number of ranks.
        first_host, hosts, widest, lanes: Per group. Lane c leaves every host at place c.
    """

    def __init__(self, ranks: np.ndarray, fabric: Fabric, channels: int, *, keep_order: bool) -> None:
        """`ranks` has a row per group. Unless `keep_order`, ranks of one machine are brought together."""
        self._machines = machines_of(fabric)
        self._channels = channels
        island = self._machines.island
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
        self.lanes = np.where(self.hosts > 1, np.minimum.reduceat(self.width, self.first_host), 1)

    @property
    def spans_hosts(self) -> bool:
        return bool(self.hosts.max() > 1)

    @property
    def has_scale_up(self) -> bool:
        return bool(self.width.max() > 1)

    @cached_property
    def nics(self) -> tuple[np.ndarray, np.ndarray]:
        """Per group: by how many NICs its lanes leave a host, and their rate. One odd cable changes neither."""
        ranks = self.rows.reshape(-1, self.count)
        each, gbps = (np.median(values[ranks], axis=1) for values in (self._machines.nics, self._machines.nic_gbps))
        return np.ceil(np.round(each * self.lanes, 6)), gbps

    def around_hosts(self, weight: PerItem) -> Sends:
        """From each rank to the next in its host, and from the last to the first. `weight` is per rank."""
        width = self.width[self.host]
        following = self.first_rank[self.host] + (self.place + 1) % width
        return Sends(np.arange(len(self.rows)), following, weight * (width > 1))

    def along_hosts(self) -> Sends:
        """A chain through each host for each lane, starting at that lane's place."""
        lanes = self.lanes[self.group]
        return self.around_hosts(lanes - ((self.place + 1) % self.width[self.host] < lanes))

    def in_rank_order(self, inside: Sends, across: Sends) -> list[Sends]:
        """As the legs of a ring or chain, one for each rank. A host's last rank has the leg that leaves the host."""
        last_rank = self.first_rank + self.width - 1
        leaves = (inside.source == last_rank[self.host]) & (self.hosts[self.group] > 1)
        return [
            inside._replace(leg=np.where(leaves, NO_LEG, inside.source)),
            across._replace(leg=last_rank[self.host[across.source]]),
        ]

    def between_hosts(self, other_place: np.ndarray, leg: PerItem = NO_LEG) -> Sends:
        """On each lane, from every host to the host of its group at `other_place`; -1 is none. `leg` is per host."""
        host = np.flatnonzero((other_place >= 0) & (other_place != self.host_place))
        other = self.first_host[self.host_group[host]] + other_place[host]
        edge, lane = expand(np.zeros_like(host), self.lanes[self.host_group[host]])
        legs = np.broadcast_to(leg, len(other_place))[host[edge]]
        return Sends(self.first_rank[host[edge]] + lane, self.first_rank[other[edge]] + lane, leg=legs)

    def to_next_host(self) -> Sends:
        return self.between_hosts((self.host_place + 1) % self.hosts[self.host_group], leg=self.host_place)

    def reduce_in_hosts(self, parts: np.ndarray, *, nvls: np.ndarray | bool) -> Sends:
        """The load of an all-reduce on each GPU's scale-up link, in `parts` of the buffer, as a hop to the next GPU."""
        share = 1 / self.width[self.host]
        return self.around_hosts(np.where(nvls, 1 + share, 2 * (1 - share)) * parts[self.group])

    def over_meshes(self, hops: Sends) -> Sends:
        """Where GPUs have no switch, the channels take different ways, so a hop is spread over all its host's ranks."""
        host = self.host[hops.source]
        spreads = self._machines.is_meshed[self.rows[hops.source]] & (host == self.host[hops.target])
        if not spreads.any():
            return hops
        hop, target = expand(self.first_rank[host] * spreads, self.width[host] * spreads)
        spread = hops.taken(hop)
        weight = spread.weight * (target != spread.source) / (self.width[host[hop]] - 1)
        return joined([hops.taken(~spreads), spread._replace(target=target, weight=weight)])

    def pipeline(self, parts: list[Sends], size_bytes: PerItem, *, trees: int = 1, **traits: Any) -> Stage:
        """A ring, chain or tree on the channels that NCCL opens for it, which its `trees` divide among them."""
        nics, gbps = self.nics
        channels = (self._channels or nccl_channels(nics, gbps)) / trees
        ways = np.maximum(nics, self.lanes)
        connections = np.ceil(channels / ways)
        channels = connections * ways / self.lanes
        return self.stage(self.over_meshes(joined(parts)), size_bytes, connections, channels=channels, **traits)

    def stage(self, hops: Sends, size_bytes: PerItem, connections: PerItem, **traits: Any) -> Stage:
        """A transfer for each group that has hops, as they advance together. All but `hops` is per group.

        The size is what one lane carries between two hosts, so that the transfer competes for a link as one flow
        does. docs/collectives.md derives every weight.
        """
        group = self.group[hops.source]
        groups, transfer = np.unique(group, return_inverse=True)
        each = {name: v[groups] if np.ndim(v) else v for name, v in {"size_bytes": size_bytes, **traits}.items()}
        leaves_host = self.host[hops.source] != self.host[hops.target]
        return Stage(
            self.rows[hops.source],
            self.rows[hops.target],
            transfer=transfer,
            weight=hops.weight,
            port=STRIPED,
            leg=hops.leg,
            connections=np.where(leaves_host, np.broadcast_to(connections, len(self.hosts))[group], 1),
            **each,
        )

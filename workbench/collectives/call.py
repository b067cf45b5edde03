"""A collective's ranks on one fabric, which is all that an algorithm gets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.collectives.hosts import machines_of
from workbench.collectives.layout import Layout
from workbench.collectives.stage import PerItem, Stage, rank_rows
from workbench.fabric.core import Fabric
from workbench.fabric.ranks import rank_endpoints
from workbench.transport import Transport
from workbench.workload.collectives import members_of
from workbench.workload.types import Collective

PEER_CHANNELS = 2


@dataclass(frozen=True, eq=False)
class Call:
    """An algorithm turns this into stages, with sizes for a buffer of one byte.

    Attributes:
        ranks: Rows of `fabric.nodes`. Each group has a row here, which starts at its root.
    """

    step: Collective
    fabric: Fabric
    transport: Transport
    ranks: np.ndarray

    @property
    def count(self) -> int:
        """The ranks in one group."""
        return self.ranks.shape[1]

    @cached_property
    def layout(self) -> Layout:
        """A ring that is asked for follows the ranks as they are listed. NCCL's own rings go host by host."""
        return Layout(self.ranks, self.fabric, self.transport.channels, keep_order=self.step.algorithm == "ring")

    @cached_property
    def has_nvls(self) -> np.ndarray:
        """(groups,): whether its scale-up switches can reduce. A transport that says so, or says not, wins."""
        can = machines_of(self.fabric).nvls_share[self.ranks].all(axis=1)
        return can if self.transport.nvls is None else np.full(len(can), self.transport.nvls)

    @property
    def nvls_share(self) -> np.ndarray:
        """(groups,): its GPUs' factor on `nvls_efficiency`. A transport that loses nothing does so on any GPU."""
        share = machines_of(self.fabric).nvls_share[self.ranks].min(axis=1)
        return np.where((share > 0) & (self.transport.nvls_efficiency < 1), share, 1.0)

    def peer_connections(self, peers: PerItem) -> PerItem:
        """The connections to each peer of a rank that sends to this many. Its NIC carries at least two."""
        return np.ceil(min(self.transport.channels or PEER_CHANNELS, PEER_CHANNELS) / np.maximum(peers, 1))

    def sends(self, source: np.ndarray, target: np.ndarray, size_bytes: PerItem) -> Stage:
        """Flows between these places of every group. They are separate, unless the step runs in lockstep."""
        transfer = np.zeros(len(self.ranks) * len(source), np.int64) if self.step.lockstep else None
        each = self.peer_connections(max(np.bincount(source).max(), np.bincount(target).max()))
        ends = self.ranks[:, source].ravel(), self.ranks[:, target].ravel()
        return Stage(*ends, size_bytes, transfer, connections=each, channels=each)

    def of_groups(self, groups: np.ndarray) -> "Call":
        return self if len(groups) == len(self.ranks) else replace(self, ranks=self.ranks[groups])


def call_of(step: Collective, fabric: Fabric, transport: Transport) -> Call:
    members, root = step.ranks, step.root
    if rank_endpoints(fabric, members) is not members:  # Some are hosts. A root among those is its first endpoint.
        groups = (members.slice(first, step.group_size) for first in range(0, len(members), step.group_size))
        root = len(rank_endpoints(fabric, members[:root]))
        members, _ = members_of([rank_endpoints(fabric, group).to_list() for group in groups])
    rows = rank_rows(fabric, members).reshape(step.groups, -1)
    return Call(step, fabric, transport, np.roll(rows, -root, axis=1))

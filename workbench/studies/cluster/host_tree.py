"""A fabric as a scheduler sees it: hosts, under racks and pods."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.domains import scale_up_domains
from workbench.fabric.grouping import DEVICE_OF_NODE, group_devices
from workbench.fabric.lint import cut_off


@dataclass(frozen=True, eq=False)
class HostTree:
    """Hosts are numbered in the fabric's order, and each kind of group by its first host."""

    names: list[str]
    endpoints: np.ndarray  # Positions in `fabric.endpoints`, host after host.
    width: np.ndarray  # (hosts,), as are the rest: how many endpoints it has.
    domain: np.ndarray  # Its scale-up domain.
    rack: np.ndarray  # Hosts under the same leaves. With rails, that is a whole unit.
    pod: np.ndarray
    is_cut_off: np.ndarray  # Whether any of its endpoints has no live path to the rest.
    rack_names: list[str]

    @cached_property
    def key(self) -> tuple:
        """Equal for fabrics on which a scheduler does the same."""
        arrays = self.endpoints, self.width, self.domain, self.rack, self.pod, self.is_cut_off
        return *self.names, *(each.tobytes() for each in arrays)

    @cached_property
    def usual_width(self) -> int:
        """That of the hosts which hold the most endpoints between them."""
        return int(np.bincount(self.width, self.width * ~self.is_cut_off).argmax())

    @cached_property
    def in_order(self) -> np.ndarray:
        """The reachable hosts of the usual width, pod by pod and rack by rack."""
        order = np.lexsort((self.domain, self.rack, self.pod))
        return order[((self.width == self.usual_width) & ~self.is_cut_off)[order]]

    @cached_property
    def _first(self) -> np.ndarray:
        return self.width.cumsum() - self.width

    @cached_property
    def _largest_first(self) -> np.ndarray:
        sizes = [-np.bincount(group)[group] for group in (self.rack, self.pod)]
        return np.lexsort((self.domain, self.rack, sizes[0], self.pod, sizes[1], self.is_cut_off))

    def ranks(self, hosts: np.ndarray, counts: np.ndarray, skipped: np.ndarray | int = 0) -> np.ndarray:
        """So many endpoints of each host, after the first `skipped`, which others hold."""
        nth = np.arange(counts.sum()) - (counts.cumsum() - counts - skipped).repeat(counts)
        return self.endpoints[self._first[hosts].repeat(counts) + nth % self.width[hosts].repeat(counts)]

    def packed_ranks(self, counts: np.ndarray) -> np.ndarray:
        """So many endpoints on each of some hosts, which fill as few racks as possible."""
        hosts, free = np.zeros(len(counts), np.int64), self._largest_first
        for count in np.unique(counts)[::-1]:
            taken = np.flatnonzero(self.width[free] >= count)[: np.count_nonzero(counts == count)]
            hosts[counts == count], free = free[taken], np.delete(free, taken)
        return self.ranks(hosts, counts)


@lru_cache(maxsize=4)
def host_tree(fabric: Fabric) -> HostTree:
    endpoints = fabric.nodes.with_columns(DEVICE_OF_NODE, domain=scale_up_domains(fabric)).filter(kind="endpoint")
    if endpoints.is_empty():
        raise WorkbenchError(f"{fabric.name} has no hosts to run jobs on. Give a fabric with endpoints.")
    hosts = endpoints.with_row_index("position").group_by("device", maintain_order=True)
    is_cut_off = pl.col("node").is_in(cut_off(fabric)["node"].implode()).any()
    table = hosts.agg("position", pl.first("domain"), is_cut_off=is_cut_off)
    table = table.join(group_devices(fabric), on="device", how="left", maintain_order="left").with_row_index("row")
    domain, rack, pod = (
        table.select(pl.min("row").over(group).rank("dense") - 1).to_series().to_numpy().astype(np.int64)
        for group in (["domain"], ["pod", "rack"], ["pod"])
    )
    return HostTree(
        table["device"].to_list(),
        table["position"].explode(empty_as_null=False).to_numpy().astype(np.int64),
        table["position"].list.len().to_numpy().astype(np.int64),
        domain,
        rack,
        pod,
        # Where every host is on two separate networks, none is worse off than another.
        table["is_cut_off"].to_numpy() & (not table["is_cut_off"].all()),
        table["rack"].fill_null("no rack")[np.unique(rack, return_index=True)[1]].to_list(),
    )

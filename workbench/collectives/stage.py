"""A step as the model runs it: stages, one after another, of transfers that run together."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.routing.paths import pinned_entries
from workbench.routing.routes import Entries, joined

PerItem = np.ndarray | float
"""An array with a value for each hop or transfer, or one value for all."""

STRIPED = -1
"""The port of a hop that NCCL spreads over all of a GPU's NICs and scale-up links."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Transfers and their hops. A transfer has one rate, and each of its hops carries `weight` times its size.

    Attributes:
        source, target: Each hop's ends, as rows of `fabric.nodes`.
        size_bytes: Payload of each transfer.
        transfer: The transfer of each hop, numbered from 0; None if every hop is a transfer of its own.
        port: What tells connections between the same two nodes apart in the 5-tuple hash.
        pinned: Directed links of the hops that are not routed.
        steps: How many times a transfer pays the latency of its slowest hop, and the transport's step time.
        scale_up_steps: Further steps, over its slowest hop inside a host.
        switch_steps: Further steps from switch to switch, which cost a hop's latency alone.
        overlaps: Whether one step's latency can hide behind another's data, as in a ring.
        fills: Whether each step holds a chunk while the pipeline fills, as in a tree.
        merges: Whether GPUs merge the streams of several hosts.
        nvls, sharp: Whether scale-up switches, and the network's switches, reduce.
    """

    source: np.ndarray
    target: np.ndarray
    size_bytes: PerItem
    transfer: np.ndarray | None = None
    weight: PerItem = 1.0
    port: PerItem = 0
    pinned: Entries = field(default_factory=lambda: joined([]))
    steps: PerItem = 1.0
    delay_s: PerItem = 0.0
    rate_cap_gbps: PerItem = UNLIMITED_GBPS
    scale_up_steps: PerItem = 0.0
    switch_steps: PerItem = 0.0
    overlaps: bool = False
    fills: bool = False
    merges: np.ndarray | bool = False
    nvls: bool = False
    sharp: bool = False

    @cached_property
    def transfers(self) -> int:
        """At least 1: a stage without hops is one empty transfer, which still takes its place in the order."""
        return max(1, len(self.source) if self.transfer is None else int(self.transfer.max(initial=0)) + 1)


IDLE = Stage(np.zeros(0, np.int64), np.zeros(0, np.int64), 0.0, steps=0.0)


@dataclass(frozen=True, eq=False)
class Expansion:
    """What a step became on one fabric. `algorithm` is what runs, which `"auto"` only settles here."""

    stages: list[Stage]
    algorithm: str | None = None
    ranks: int | None = None  # In one group.
    warnings: tuple[str, ...] = ()


def table_ends(fabric: Fabric, tables: list[pl.DataFrame]) -> list[np.ndarray]:
    """For each table, the rows of `fabric.nodes` of its sources and of its targets.

    All names are looked up at once, since a look-up costs as much for one name as for thousands.
    """
    ends = [pl.concat([table["source"], table["target"]]) for table in tables]
    named = [each for each in ends if each.dtype == pl.String]
    rows = fabric.node_rows(pl.concat(named)) if named else np.zeros(0, np.int64)
    found = iter(np.split(rows, np.cumsum([len(each) for each in named], dtype=np.int64)))
    return [(next(found) if each.dtype == pl.String else rank_rows(fabric, each)).reshape(2, -1) for each in ends]


def table_stage(fabric: Fabric, table: pl.DataFrame, ends: np.ndarray, size_bytes: np.ndarray) -> Stage:
    """A transfer for each row of a table with `path` and ports, and its `table_ends`."""
    ports = np.arange(table.height)
    if table["source_port"].null_count() + table["target_port"].null_count() < 2 * table.height:
        port = pl.col("source_port").fill_null(pl.int_range(pl.len())) + pl.col("target_port").fill_null(0) * 2**32
        ports = table.select(port).to_series().to_numpy()
    return Stage(ends[0], ends[1], size_bytes, port=ports, pinned=pinned_entries(fabric, table))


def rank_rows(fabric: Fabric, ranks: pl.Series) -> np.ndarray:
    """The row of `fabric.nodes` for each rank."""
    is_endpoint = (fabric.nodes["kind"] == "endpoint").to_numpy()
    if ranks.dtype == pl.String:
        rows = fabric.node_rows(ranks)
        if not is_endpoint[rows].all():
            raise WorkbenchError(f"Ranks must be in fabric.endpoints; {some(ranks.filter(~is_endpoint[rows]))} is not.")
        return rows
    endpoints, positions = np.flatnonzero(is_endpoint), ranks.to_numpy()
    if positions.min() < 0 or positions.max() >= len(endpoints):
        raise WorkbenchError(
            f"The ranks run from {positions.min()} to {positions.max()}, but {fabric.name} has {len(endpoints):,} "
            "endpoints, counted from 0. Use fewer ranks or a larger fabric."
        )
    return endpoints[positions]

"""A step as the model runs it: stages, one after another, of transfers that run together."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.notices import Notice
from workbench.routing.paths import pinned_entries
from workbench.routing.routes import Entries, joined

PerItem = np.ndarray | float
"""An array with a value for each hop or transfer, or one value for all."""

STRIPED = -1
"""The port of a hop that NCCL spreads over all of a GPU's NICs and scale-up links."""
NO_LEG = -1
_OF_HOPS = ("source", "target", "weight", "port", "leg", "connections")


@dataclass(frozen=True, eq=False)
class Stage:
    """Transfers and their hops. A transfer has one rate, and each of its hops carries `weight` times its size.

    Attributes:
        source, target: Each hop's ends, as rows of `fabric.nodes`.
        size_bytes: Payload of each transfer.
        transfer: The transfer of each hop, numbered from 0; None if every hop is a transfer of its own.
        port: What tells connections between the same two nodes apart in the 5-tuple hash.
        pinned: Directed links of the hops that are not routed.
        connections: How many connections a hop has on each of its NICs. Each is hashed by itself.
        channels: How many of NCCL's buffers each of a transfer's hops has; 0 if it is no collective.
        steps: How many times a transfer pays a hop's latency and the transport's step time. Without `laps`, each is
            a step over its slowest hop.
        leg, laps: Hops with the same leg run side by side, and legs wait for one another. A transfer's steps go
            `laps` times over all its legs, but for any that they leave out, which are the quickest.
        posts: How often it pays the transport's `post_us` besides.
        scale_up_steps: Further steps, over its slowest hop inside a host.
        switch_steps: Further steps from switch to switch, which cost a hop's latency alone.
        overlaps: Whether one step's latency can hide behind another's data, as in a ring.
        is_ring: Whether each step takes slots of NCCL's buffers, under one of its protocols.
        fills: Whether each step holds a chunk while the pipeline fills, as in a tree.
        merges: Whether GPUs merge the streams of several hosts.
        nic_share: The share of its NICs' rate that the algorithm can reach.
        scale_up_share: The same of its scale-up links' rate.
        kernel_us: Time that a library other than NCCL adds to each call.
        unhidden_share: Of its time on NICs or on scale-up links, whichever is less, what is added to the other.
        nvls: 0 unless scale-up switches reduce; else a factor on the transport's `nvls_efficiency`.
        sharp: Whether the network's switches reduce.
    """

    source: np.ndarray
    target: np.ndarray
    size_bytes: PerItem
    transfer: np.ndarray | None = None
    weight: PerItem = 1.0
    port: PerItem = 0
    pinned: Entries = field(default_factory=lambda: joined([]))
    connections: PerItem = 1
    channels: PerItem = 0.0
    steps: PerItem = 1.0
    leg: PerItem = NO_LEG
    laps: PerItem = 0.0
    posts: PerItem = 0.0
    delay_s: PerItem = 0.0
    rate_cap_gbps: PerItem = UNLIMITED_GBPS
    scale_up_steps: PerItem = 0.0
    switch_steps: PerItem = 0.0
    overlaps: PerItem = False
    is_ring: PerItem = False
    fills: PerItem = False
    merges: PerItem = False
    nic_share: PerItem = 1.0
    scale_up_share: PerItem = 1.0
    kernel_us: PerItem = 0.0
    unhidden_share: PerItem = 0.0
    nvls: PerItem = 0.0
    sharp: PerItem = False

    @cached_property
    def transfers(self) -> int:
        """At least 1: a stage without hops is one empty transfer, which still takes its place in the order."""
        return max(1, len(self.source) if self.transfer is None else int(self.transfer.max(initial=0)) + 1)


IDLE = Stage(np.zeros(0, np.int64), np.zeros(0, np.int64), 0.0, steps=0.0)


def side_by_side(stages: list[Stage]) -> Stage:
    """One stage with the transfers of all."""
    if len(stages) == 1:
        return stages[0]
    hops, transfers = [len(stage.source) for stage in stages], [stage.transfers for stage in stages]
    columns = {}
    for name in (each.name for each in fields(Stage) if each.name not in ("transfer", "pinned")):
        lengths = zip(stages, hops if name in _OF_HOPS else transfers, strict=True)
        columns[name] = np.concatenate([np.broadcast_to(getattr(stage, name), length) for stage, length in lengths])
    numbers, pins = [], []
    for place, stage in enumerate(stages):
        numbers.append(sum(transfers[:place]) + (np.arange(hops[place]) if stage.transfer is None else stage.transfer))
        pins.append(stage.pinned._replace(row=stage.pinned.row + sum(hops[:place])))
    return Stage(**columns, transfer=np.concatenate(numbers), pinned=joined(pins))


@dataclass(frozen=True, eq=False)
class Expansion:
    """What a step became on one fabric. `algorithm` is what runs, which `"auto"` only settles here."""

    stages: list[Stage]
    algorithm: str | None = None
    ranks: int | None = None  # In one group.
    notices: tuple[Notice, ...] = ()


def table_ends(fabric: Fabric, tables: list[pl.DataFrame]) -> list[np.ndarray]:
    """For each table, the rows of `fabric.nodes` of its sources and of its targets.

    All names are looked up at once, since a look-up costs as much for one name as for thousands.
    """
    ends = [table[end] for table in tables for end in ("source", "target")]
    named = [each for each in ends if each.dtype == pl.String]
    rows = fabric.node_rows(pl.concat(named)) if named else np.zeros(0, np.int64)
    found = iter(np.split(rows, np.cumsum([len(each) for each in named], dtype=np.int64)))
    of_ends = [next(found) if each.dtype == pl.String else rank_rows(fabric, each) for each in ends]
    return [np.stack(of_ends[first : first + 2]) for first in range(0, len(ends), 2)]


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

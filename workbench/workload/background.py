"""Background traffic, and the queues that decide how much of a link it leaves to the job."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from workbench.checks import number
from workbench.errors import ValidationError, WorkbenchError, choose
from workbench.tables import Column, Schema, TableLike, row_faults
from workbench.workload.compose import accepted_with_ends, misspelt_columns

BACKGROUND = Schema(
    "wb.background(table)",
    "a stream that runs for the whole job and never backs off",
    Column("source", pl.String, "the endpoint or switch where it enters", required=True),
    Column("target", pl.String, "the endpoint or switch where it leaves", required=True),
    Column("rate_gbps", pl.Float64, "its rate on the wire while it sends", required=True),
    Column("duty", pl.Float64, "the share of the time in which it sends; 1 by default"),
    Column("queue", pl.Int64, "its QoS queue; 0 by default"),
    Column("path", pl.List(pl.String), "node names from source to target, to pin the route"),
    Column("source_port", pl.Int64, "the transport port in the 5-tuple hash; the row number by default"),
    Column("target_port", pl.Int64, "the other port in the 5-tuple hash"),
)

SCHEDULERS = ("fifo", "strict_priority", "weighted_round_robin")


@dataclass(frozen=True, eq=False)
class Background:
    """Constant load from outside the job, as `wb.background` makes it.

    Attributes:
        table: A row per stream, with its `source`, `target` and `rate_gbps`.
        scheduler: How links serve the queues.
        weights: Each queue's weight under weighted round robin.

    Example:
        >>> wb.background([{"source": "host0", "target": "host1", "rate_gbps": 100}]).scheduler
        'fifo'
    """

    table: pl.DataFrame
    scheduler: str
    weights: tuple[float, ...]


def background(table: TableLike, *, scheduler: str = "fifo", weights: Sequence[float] = ()) -> Background:
    """Constant load from other tenants, for `simulate(background=...)`.

    Args:
        table: A row per stream, with `source`, `target` and `rate_gbps`. Optional columns are `duty`, `queue`, `path`,
            `source_port` and `target_port`. The ends are names, or positions in `fabric.endpoints`.
        scheduler: How links serve the queues. Under `"fifo"`, and within one queue, the job gets what is left. Under
            `"strict_priority"` a higher queue number goes first. Under `"weighted_round_robin"` busy queues share a
            link by their weights.
        weights: For `"weighted_round_robin"`, one for each queue from 0.

    Returns:
        The load, which never backs off.

    >>> load = wb.background({"source": ["host0"], "target": ["host1"], "rate_gbps": [300]})
    >>> round(wb.simulate(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "2GB"), background=load).jct_s, 3)
    0.08
    """
    frame = accepted_with_ends(BACKGROUND, table)
    frame = frame.with_columns(pl.col("duty").fill_null(1.0), pl.col("queue").fill_null(0))
    scheduler = choose(scheduler, SCHEDULERS, "scheduler")
    if (scheduler == "weighted_round_robin") != bool(len(weights)):
        raise WorkbenchError("Give weights, one for each queue, with scheduler='weighted_round_robin' and only then.")
    rate, queue = pl.col("rate_gbps"), pl.col("queue")
    no_queue = (queue < 0) | (queue >= len(weights)) if len(weights) else queue < 0
    faults = [
        *misspelt_columns(BACKGROUND, frame, ("duty", "queue", "path")),
        *row_faults(frame, ~rate.is_finite() | (rate < 0), "rate_gbps", "{} is no rate", "Give 0 or more."),
        *row_faults(frame, ~pl.col("duty").is_between(0, 1), "duty", "{} is no share", "Give 0 to 1."),
        *row_faults(frame, no_queue, "queue", "{} is no queue", "Count queues from 0, and give each a weight."),
    ]
    if faults:
        raise ValidationError(BACKGROUND.name, faults)
    return Background(frame, scheduler, tuple(number(weight, "A queue's weight", positive=True) for weight in weights))

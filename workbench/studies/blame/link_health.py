"""`wb.link_health`: two readings of the port counters as rates per link."""

from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.guids import accept_with_guids
from workbench.files import is_path
from workbench.formats.counters.reader import read_counters
from workbench.formats.counters.table import PORT_COUNTERS
from workbench.notices import raise_warnings, warning
from workbench.simulation.result import Result
from workbench.studies.blame.port_changes import changes, first_and_last, latest, located
from workbench.tables import Column, Schema
from workbench.units import BYTES_PER_S_PER_GBPS
from workbench.wording import counted

LINK_HEALTH = Schema(
    "wb.link_health()",
    "a row of fabric.links, in the same order; a value that the counters do not give is null",
    Column("link", pl.String, "the link's name", required=True),
    Column("source", pl.String, "the node at one end"),
    Column("target", pl.String, "the node at the other end"),
    Column("tier", pl.String, "the link's tier"),
    Column("capacity_gbps", pl.Float64, "its rate in each direction"),
    Column("status", pl.String, "flapping, errors, discards, ok, or unread if its errors or downs were not read"),
    Column("seconds", pl.Float64, "the time between the readings"),
    Column("forward_bytes", pl.Float64, "data from source to target, with packet headers"),
    Column("reverse_bytes", pl.Float64, "the same from target to source"),
    Column("forward_gbps", pl.Float64, "the mean rate from source to target"),
    Column("reverse_gbps", pl.Float64, "the same from target to source"),
    Column("utilization", pl.Float64, "the busier direction's rate over the capacity"),
    Column("wait_ticks", pl.Float64, "the rise of PortXmitWait at the end that waited more"),
    Column("wait_per_s", pl.Float64, "the same for each second; a tick's length depends on the hardware"),
    Column("errors", pl.Float64, "symbol errors, damaged packets, integrity errors and recoveries, at both ends"),
    Column("errors_per_s", pl.Float64, "the same for each second"),
    Column("discards", pl.Float64, "packets that either end dropped instead of sending"),
    Column("flaps", pl.Float64, "times that the link went down, by the end that counted more"),
    Column("flaps_per_hour", pl.Float64, "the same for each hour"),
    Column("reset", pl.Boolean, "whether a counter was cleared in between, so that counts are lower bounds"),
    Column("saturated", pl.Boolean, "whether a counter is stuck at its highest value, with the same effect"),
    Column("predicted_utilization", pl.Float64, "with predicted=, the simulated job's utilization"),
    Column("excess_gbps", pl.Float64, "with predicted=, measured less predicted rate, in the direction with more"),
)
FLAPPING_DOWNS = 3  # A reboot takes a link down once or twice.
FEWEST_ERRORS = 100
ERRORS_PER_HOUR = 120  # A bit error rate of 1e-12 at 32 Gb/s, and the customary alarm at any rate.

_ERRORS = ["symbol_errors", "rcv_errors", "integrity_errors", "link_recoveries"]


def link_health(
    fabric: Fabric, before: Any, after: Any = None, *, seconds: float | None = None, predicted: Result | None = None
) -> pl.DataFrame:
    """Traffic, waiting, errors and flaps on each link, from two readings of the port counters.

    Pass the table to `plot_fabric` as `link_values`, to colour by any of its columns. What could not be used comes as
    a Python warning.

    Args:
        fabric: Cabling with GUIDs and port numbers, and for perfquery's counters with LIDs.
        before: The first reading: a table from `wb.read_counters`, or one or several paths.
        after: The second reading. Without it, the first and last times in `before` are taken; if it has only one,
            the counts are totals since the counters were cleared.
        seconds: The time between the readings, if they carry none. Without either, rates are null.
        predicted: A simulation on this fabric, to set its load beside the measured one.

    Returns:
        A row for each link. A link is `flapping` from 3 downs, and has `errors` or `discards` from 100 of them at 120
        or more an hour.

    >>> fabric = wb.read_fabric("data/operations/after/ibnetdiscover.txt")
    >>> health = wb.link_health(fabric, "data/operations/after/counters-1.csv", "data/operations/after/counters-2.csv")
    >>> health.filter(status="flapping")["flaps"].to_list()
    [18.0]
    """
    check_fabric(fabric)
    seconds = None if seconds is None else number(seconds, "seconds", positive=True)
    notes: list[str] = []
    health = health_table(fabric, _readings(before), None if after is None else _readings(after), seconds, notes)
    raise_warnings(notes)
    return health if predicted is None else with_prediction(health, predicted)


def health_table(
    fabric: Fabric, before: pl.DataFrame, after: pl.DataFrame | None, seconds: float | None, notes: list[str]
) -> pl.DataFrame:
    first: pl.DataFrame | None
    values = located(fabric, before, notes)
    if after is not None:
        first, last = latest(values), latest(located(fabric, after, notes))
    else:
        first, last = first_and_last(values)
        if last.is_empty():
            first, last = None, latest(values)
            text = "There is one reading, so the counts are totals since the counters were last cleared."
            notes.append(warning("one-reading", text))
    rises = changes(first, last, seconds)
    if first is not None and rises["seconds"].has_nulls():
        text = "The readings have no two times, so rates are null."
        notes.append(warning("untimed-readings", text, "Give the seconds between them."))
    health = _by_link(fabric, rises)
    for column, words in {"reset": "were cleared between the readings", "saturated": "are saturated"}.items():
        if count := int(health[column].sum()):
            text = f"Counters of {counted(count, 'link')} {words}: counts are lower bounds, and traffic is null."
            notes.append(warning(f"{column}-counters", text))
    if (impossible := health.filter(pl.col("utilization") > 1.05)).height:
        text = f"{counted(impossible.height, 'link')} would have run past full rate. Check the readings' times."
        notes.append(warning("impossible-rates", text))
    return health


def _readings(given: Any) -> pl.DataFrame:
    paths = given if isinstance(given, list | tuple) else [given]
    if paths and all(map(is_path, paths)):
        return read_counters(*paths)
    table = accept_with_guids(PORT_COUNTERS, given)
    if table.select(pl.coalesce("port", "ports_checked").count()).item() == 0:
        raise WorkbenchError("Expected port counters: a table from wb.read_counters, or the paths of files.")
    return table


def _by_link(fabric: Fabric, rises: pl.DataFrame) -> pl.DataFrame:
    rise, side = pl.col("rise"), pl.col("directed_link") % 2

    def of(*counters: str) -> pl.Expr:
        return pl.col("counter").is_in(counters) & rise.is_not_null()

    def total(value: pl.Expr, *counters: str) -> pl.Expr:
        return pl.when(value.filter(of(*counters)).count() > 0).then(value.filter(of(*counters)).sum())

    def sent(value: pl.Expr, from_side: int) -> pl.Expr:
        """By the sender's count, or else the receiver's."""
        own, peers = of("xmit_bytes") & (side == from_side), of("rcv_bytes") & (side != from_side)
        return pl.coalesce(value.filter(own).first(), value.filter(peers).first())

    per_s = rise / pl.col("seconds")
    links = rises.group_by(row=pl.col("directed_link") // 2).agg(
        pl.col("seconds").max(),
        pl.col("reset").any(),
        saturated=pl.col("stuck").any(),
        forward_bytes=sent(rise, 0),
        reverse_bytes=sent(rise, 1),
        forward_gbps=sent(per_s, 0) / BYTES_PER_S_PER_GBPS,
        reverse_gbps=sent(per_s, 1) / BYTES_PER_S_PER_GBPS,
        wait_ticks=rise.filter(of("xmit_wait_ticks")).max(),
        wait_per_s=per_s.filter(of("xmit_wait_ticks")).max(),
        errors=total(rise, *_ERRORS),
        errors_per_s=total(per_s, *_ERRORS),
        discards=total(rise, "xmit_discards"),
        flaps=rise.filter(of("link_downs")).max(),
        flaps_per_hour=per_s.filter(of("link_downs")).max() * 3600,
        downs_stuck=(pl.col("stuck") & (pl.col("counter") == "link_downs")).any(),
        errors_stuck=(pl.col("stuck") & pl.col("counter").is_in(_ERRORS)).any(),
    )

    def many(column: str) -> pl.Expr:
        is_frequent = (pl.col(column) / pl.col("seconds") * 3600 >= ERRORS_PER_HOUR).fill_null(True)
        return (pl.col(column) >= FEWEST_ERRORS) & is_frequent

    status = (
        pl.when((pl.col("flaps") >= FLAPPING_DOWNS) | (pl.col("downs_stuck") & pl.col("flaps").ne_missing(0)))
        .then(pl.lit("flapping"))
        .when(many("errors") | pl.col("errors_stuck"))
        .then(pl.lit("errors"))
        .when(many("discards"))
        .then(pl.lit("discards"))
        .when(pl.col("errors").is_not_null() & pl.col("flaps").is_not_null())
        .then(pl.lit("ok"))
        .otherwise(pl.lit("unread"))
    )
    capacity = pl.col("capacity_gbps")
    table = (
        fabric.links.select("link", "source", "target", "tier", capacity, row=pl.int_range(pl.len()))
        .join(links, on="row", how="left", maintain_order="left")
        .with_columns(
            status=status,
            utilization=pl.when(capacity > 0).then(pl.max_horizontal("forward_gbps", "reverse_gbps") / capacity),
        )
    )
    return LINK_HEALTH.arrange(table).select(*LINK_HEALTH.dtypes)


def with_prediction(health: pl.DataFrame, result: Result) -> pl.DataFrame:
    if not isinstance(result, Result):
        raise WorkbenchError(f"predicted takes the result of wb.simulate, not {type(result).__name__}.")
    loads = health.select("link").join(result.links, on="link", how="left", maintain_order="left")
    if loads["utilization"].is_null().all():
        raise WorkbenchError(f"predicted ran on {result.fabric.name}, which has other links. Simulate on this fabric.")
    gbps_per_byte = 1 / (result.jct_s or np.inf) / BYTES_PER_S_PER_GBPS
    excess = [pl.col(f"{way}_gbps") - loads[f"{way}_bytes"] * gbps_per_byte for way in ("forward", "reverse")]
    return health.with_columns(predicted_utilization=loads["utilization"], excess_gbps=pl.max_horizontal(excess))

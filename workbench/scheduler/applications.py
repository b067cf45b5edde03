"""What applications waited for and used."""

import re
from collections.abc import Sequence

import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.limits import check_limit
from workbench.scheduler.history import SchedulerHistory, check_history, seconds_between, time_literal
from workbench.scheduler.schemas import APPLICATION, FINISHED_STATES, QUEUE, SUBMIT_TIME, USER, WAITING_STATES
from workbench.tables import UTC_TIME, Column, Schema

By = str | Sequence[str]
GROUPINGS = ("queue", "user", "partition", "application")
_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}

GPU_HOURS = Schema(
    "wb.gpu_hours()",
    "a group of applications in one interval, after the `by` columns",
    Column("time", UTC_TIME, "the start of the interval, or of the whole period"),
    Column("gpu_hours", pl.Float64, "GPUs held, times hours; null if the source does not track GPUs"),
    Column("vcore_hours", pl.Float64, "cores held, times hours"),
    Column("node_hours", pl.Float64, "nodes used, times hours; a shared node counts for each application"),
)
TIMELINE = Schema(
    "wb.application_timeline()",
    "a phase of an application, within the period",
    APPLICATION,
    SUBMIT_TIME,
    QUEUE,
    USER,
    Column("phase", pl.String, "waiting, running, or unknown where the release does not say when it started"),
    Column("start_time", UTC_TIME, "when the phase began"),
    Column("end_time", UTC_TIME, "when it ended, or was last seen"),
    Column("state", pl.String, "the application's last known state"),
    Column("gpus", pl.Float64, "the most GPUs that it held"),
)


def gpu_hours(history: SchedulerHistory, by: By = "queue", every: str | None = None) -> pl.DataFrame:
    """Who held how many GPU-, core- and node-hours within a history's period.

    Allocations count from their start to their end. An application whose allocations were never seen counts with
    the scheduler's own GPU seconds, or else with its peak for as long as it ran.

    Args:
        history: From `read_yunikorn` or `read_sacct`.
        by: `"queue"`, `"user"`, or a list of both.
        every: The length of an interval, such as `"1d"` or `"6h"`. By default the whole period is one.

    Returns:
        A row per group and interval. `gpu_hours` is null where the source does not track GPUs.

    Example:
        >>> wb.gpu_hours(wb.read_yunikorn("data/scheduler/week"), every="1d")["time"].n_unique()
        7
    """
    check_history(history)
    keys = groupings(by)
    spans = within_period(_held(history), history).filter(pl.col("start_time") < pl.col("end_time"))
    spans = spans.with_columns(time=time_literal(history.start)) if every is None else _split(spans, every)
    hours = seconds_between("start_time", "end_time") / _SECONDS["h"]
    totals = {f"{unit}_hours": (pl.col(f"{unit}s") * hours).sum() for unit in ("gpu", "vcore", "node")}
    totals["gpu_hours"] = pl.when(pl.col("gpus").count() > 0).then(totals["gpu_hours"])
    table = spans.group_by(*keys, "time").agg(**totals)
    return GPU_HOURS.arrange(table).select(*keys, *GPU_HOURS.dtypes).sort(*keys, "time")


def application_timeline(history: SchedulerHistory) -> pl.DataFrame:
    """When each application waited and when it ran.

    Args:
        history: From `read_yunikorn` or `read_sacct`.

    Returns:
        A row per application and `phase`, with its `start_time` and `end_time` within the period.

    Example:
        >>> wb.application_timeline(wb.read_yunikorn("data/scheduler/week"))["phase"].unique().sort().to_list()
        ['running', 'unknown', 'waiting']
    """
    check_history(history)
    applications = history.applications.with_columns(end_time=known_end(history))
    started = pl.col("wait_s").is_not_null()
    never_ran = pl.col("state").is_in((*WAITING_STATES, "Rejected", "Cancelled"))
    before = applications.with_columns(
        phase=pl.when(started | never_ran).then(pl.lit("waiting")).otherwise(pl.lit("unknown")),
        start_time=pl.max_horizontal("submit_time", "eligible_time"),
        end_time=pl.coalesce("start_time", "end_time"),
    )
    running = applications.with_columns(phase=pl.lit("running"))
    phases = within_period(pl.concat([before, running]), history).filter(pl.col("start_time") <= pl.col("end_time"))
    return phases.select(list(TIMELINE.dtypes)).sort("submit_time", "application", "start_time", "end_time")


def groupings(by: By) -> list[str]:
    """The columns that `by` names; at least one."""
    names = by if isinstance(by, list | tuple) and by else [by]
    return list(dict.fromkeys(choose(name, GROUPINGS, "grouping") for name in names))


def known_end(history: SchedulerHistory) -> pl.Expr:
    """When an application ended, or the last moment at which it is known not to have."""
    unfinished = pl.when(~pl.col("state").is_in(FINISHED_STATES).fill_null(False))
    return pl.coalesce("end_time", unfinished.then(pl.coalesce("last_seen", time_literal(history.end))), "submit_time")


def within_period(spans: pl.DataFrame, history: SchedulerHistory) -> pl.DataFrame:
    """Spans cut to the period; one that is still open ends with it. Those outside it come out reversed."""
    return spans.drop_nulls("start_time").with_columns(
        start_time=pl.max_horizontal("start_time", time_literal(history.start)),
        end_time=pl.min_horizontal("end_time", time_literal(history.end)),
    )


def _held(history: SchedulerHistory) -> pl.DataFrame:
    """Spans of time, each with the `gpus`, `vcores` and `nodes` held throughout."""
    allocations = history.allocations.with_columns(
        end_time=pl.coalesce("end_time", "last_seen", time_literal(history.end))
    )
    nodes = allocations.group_by(*GROUPINGS, "submit_time", "node").agg(pl.min("start_time"), pl.max("end_time"))
    unseen = history.applications.filter(pl.col("allocations") == 0).with_columns(
        end_time=known_end(history),
        gpus=pl.coalesce(pl.when(pl.col("run_s") > 0).then(pl.col("gpu_seconds") / pl.col("run_s")), "gpus"),
    )
    spans = pl.concat([allocations, nodes.with_columns(nodes=pl.lit(1, pl.Int64)), unseen], how="diagonal")
    return spans.select(*GROUPINGS, "start_time", "end_time", "gpus", "vcores", "nodes")


def _split(spans: pl.DataFrame, every: str) -> pl.DataFrame:
    """A row for each interval that a span touches, cut to it."""
    match = re.fullmatch(r"([1-9][0-9]{0,3})([mhdw])", str(every))
    if not match:
        raise WorkbenchError(
            f"Cannot read every={every!r}. Write minutes, hours, days or weeks: '30m', '6h', '1d', '1w'."
        )
    total_s = spans.select(seconds_between("start_time", "end_time").sum()).item()
    check_limit("table_rows", spans.height + total_s / (int(match[1]) * _SECONDS[match[2]]), f"Splitting every {every}")
    return (
        spans.with_columns(
            time=pl.datetime_ranges(pl.col("start_time").dt.truncate(every), "end_time", every, closed="left")
        )
        .explode("time", empty_as_null=False)
        .with_columns(
            start_time=pl.max_horizontal("start_time", "time"),
            end_time=pl.min_horizontal("end_time", pl.col("time").dt.offset_by(every)),
        )
    )

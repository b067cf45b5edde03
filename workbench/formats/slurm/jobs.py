"""From the parsed fields of Slurm's jobs and steps to the tables of a history."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import polars as pl

from workbench.errors import some
from workbench.scheduler.completion import with_durations
from workbench.scheduler.schemas import RESOURCES, TABLES, Tables

Row = dict[str, Any]

_SIZES = (*RESOURCES, "other_resources")
_COPIED = ("name", "user", "groups", "partition", "state", "submit_time")
_TIMES = ("eligible_time", "start_time", "end_time", "finish_time", "last_seen")
_APPLICATION_COLUMNS = ("application", *_COPIED, *_TIMES, "allocations", "nodes", *_SIZES)
JOB_COLUMNS = {
    **{name: TABLES["applications"].dtypes[name] for name in _APPLICATION_COLUMNS},
    **{f"pending_{name}": TABLES["applications"].dtypes[name] for name in _SIZES},
    **dict.fromkeys(("step", "reason", "host_list", "host_names"), pl.String),
    "in_range": pl.Boolean,  # It is one of a range of array tasks.
}
_UNFINISHED = ("Pending", "Running", "Suspended", "Completing", "Configuring")


def job_row(fields: Row, zone: tzinfo) -> Row:
    """The `JOB_COLUMNS` of a job or a step."""
    state, start, finish = fields.get("state"), fields.get("start_time"), fields.get("end_time")
    host_list, hosts = fields.get("hosts", (None, []))
    # A pending job may show an expected start, and one cancelled in the queue shows its end as its start.
    if state == "Pending" or (state == "Cancelled" and start == finish and not hosts):
        start, hosts = None, []
    reached = None
    if start and "elapsed_s" in fields:
        elapsed = timedelta(seconds=fields["elapsed_s"])
        if finish and finish - start != elapsed:
            start, finish = _across_clock_change(start, finish, elapsed, zone)
        reached = start + elapsed
    is_over = state not in _UNFINISHED
    counted = {name: fields.get(name) for name in ("vcores", "gpus", "nodes")}
    stated = fields.get("held") or (fields.get("asked", {}) if start else {})
    size = counted | {name: amount for name, amount in stated.items() if amount is not None}
    application, _, step = fields["id"].partition(".") if "[" not in fields["id"] else (fields["id"], "", "")
    row = {name: fields.get(name) for name in (*_COPIED, "reason", "eligible_time")}
    if state == "Pending":
        row |= {f"pending_{name}": amount for name, amount in fields.get("asked", counted).items()}
    else:
        row |= size | {"nodes": len(hosts) or size["nodes"]}
    return row | {
        "application": application,
        "step": step or None,
        "start_time": start,
        # Elapsed leaves out the time for which a job was suspended.
        "end_time": (reached or finish) if is_over else None,
        "finish_time": (finish or reached) if is_over else None,
        "last_seen": None if is_over else reached,
        "allocations": len(hosts),
        "host_list": host_list,
        "host_names": ",".join(hosts),
    }


def _across_clock_change(start: datetime, end: datetime, elapsed: timedelta, zone: tzinfo) -> tuple[datetime, datetime]:
    """When summer time ends, an hour comes twice. Elapsed tells in which of the two a start or an end lies."""
    starts, ends = ([time, time.astimezone(zone).replace(fold=1).astimezone(UTC)] for time in (start, end))
    return next(((first, last) for first in starts for last in ends if last - first == elapsed), (start, end))


def job_tables(rows: pl.DataFrame, warnings: list[str]) -> Tables:
    jobs, steps = rows.filter(pl.col("step").is_null()), rows.drop_nulls("step")
    if (orphans := steps.join(jobs, on="application", how="anti")["application"].unique().sort()).len():
        if jobs.is_empty() and (steps["step"] == "0").all():
            warnings.append("Every job ID ends in .0, which names a step. If a spreadsheet added that, take it off.")
        warnings.append(f"Some steps have no line for their job, so they are only in job_steps: {some(orphans)}.")
    jobs, notes = with_durations(jobs.with_columns(queue="partition"))
    warnings += notes

    placed = jobs.filter(pl.col("allocations") > 0)
    if (placed["allocations"] > 1).any():
        warnings.append("sacct gives each job's total, so its resources were split evenly over its nodes.")
    shared = [name for name in TABLES["allocations"].dtypes if name in placed.columns]
    allocations = (
        placed.select(*shared, "allocations", node=pl.col("host_names").str.split(","))
        .explode("node", empty_as_null=False)
        .with_columns(
            pl.col(RESOURCES) / pl.col("allocations"),
            allocation=pl.format("{}@{}", "application", "node"),
            placeholder=False,
            other_resources=None,
        )
    )
    entered = {"submit_time": pl.lit("Pending"), "start_time": pl.lit("Running"), "end_time": pl.col("state")}
    changes = pl.concat(
        jobs.select("application", "submit_time", time=time, state=state) for time, state in entered.items()
    )
    waiting = jobs.filter(state="Pending").with_columns(
        message="reason", **{name: f"pending_{name}" for name in _SIZES}
    )
    tables = {
        "applications": jobs.sort("submit_time", maintain_order=True),
        "allocations": allocations,
        "state_changes": changes.drop_nulls("time").sort("time", maintain_order=True),
        "requests": waiting,
        "job_steps": steps,
    }
    return {name: TABLES[name].arrange(table).select(list(TABLES[name].dtypes)) for name, table in tables.items()}

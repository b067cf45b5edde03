"""Slurm's accounting, as `sacct -P` prints it.

    JobID|User|Partition|State|Submit|Start|End|NodeList|AllocTRES
    17|ana|gpu|COMPLETED|2025-03-04T09:00:00|2025-03-04T09:05:00|2025-03-04T11:05:00|n[01-02]|cpu=16,gres/gpu=8,node=2

It does not say how a job's resources were spread over its nodes, nor in which zone its times are.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timedelta, tzinfo
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.host_lists import expand_hosts
from workbench.files import PathLike, read_text
from workbench.formats.slurm_values import (
    is_unset,
    parse_amount,
    parse_duration_s,
    parse_time,
    parse_tres,
)
from workbench.limits import check_limit
from workbench.scheduler.completion import with_durations
from workbench.scheduler.history import SchedulerHistory
from workbench.scheduler.schemas import RESOURCES, TABLES, Tables

Row = dict[str, Any]

EXPORT = "sacct -P -o JobID,JobName,User,Account,Partition,State,Submit,Start,End,Elapsed,NodeList,AllocTRES,ReqTRES"
# Each field's headers in order of preference, without case or underscores. The last ones are from cleaned tables.
_HEADERS = {
    "id": ("jobid", "jobidraw"),
    "name": ("jobname", "name"),
    "user": ("user", "uid"),
    "groups": ("account",),
    "partition": ("partition",),
    "state": ("state",),
    "reason": ("reason",),
    "submit_time": ("submit", "submittime"),
    "start_time": ("start", "starttime"),
    "end_time": ("end", "endtime"),
    "elapsed_s": ("elapsedraw", "elapsed", "runtime"),
    "hosts": ("nodelist",),
    "held": ("alloctres",),
    "asked": ("reqtres",),
    "nodes": ("allocnodes", "nnodes", "nodesreq"),
    "vcores": ("alloccpus", "ncpus", "processorsreq"),
    "gpus": ("gpusreq",),
}
_HEADER_LINE = re.compile(r"^(?:.*[|,;\t])?[ \"]*job[_ ]?id(?:raw)?[ \"]*(?:[|,;\t].*)?$", re.IGNORECASE | re.MULTILINE)
_UNFINISHED = ("Pending", "Running", "Suspended", "Completing", "Configuring", "Resizing")


def read_sacct(*paths: PathLike, timezone: str | None = None) -> SchedulerHistory:
    """Read Slurm's `sacct -P` output into the same application and allocation tables as `read_yunikorn`.

    Exports may overlap; the last one that has a job wins. `timezone`, such as `"Europe/Zurich"`, is the zone in
    which sacct ran: without it, times are taken as UTC, with a warning.
    """
    if not paths:
        raise WorkbenchError(f"Give the path of a file written by: {EXPORT}")
    try:
        zone = ZoneInfo("UTC" if timezone is None else timezone)
    except (KeyError, ValueError, TypeError, OSError):
        raise WorkbenchError(f"Unknown timezone {timezone!r}. Give a name such as 'America/Denver'.") from None
    warnings: list[str] = []
    records: dict[tuple, Row] = {}
    for path in paths:
        # Cleaned tables give all tasks of an array one ID, so only another file can repeat a job.
        copies: Counter[tuple] = Counter()
        for row in _rows(read_text(path), str(path), zone, warnings):
            key = (row["id"], row.get("submit_time"))
            copies[key] += 1
            records[*key, copies[key]] = row
    tables = _tables(list(records.values()), warnings)
    if timezone is None and tables["state_changes"].height:
        warnings.append("Times that name no zone were taken as UTC. If sacct ran in another zone, pass timezone=.")
    return SchedulerHistory.from_tables(tables, Path(paths[0]).name, warnings)


def _rows(content: str, source: str, zone: tzinfo, warnings: list[str]) -> Iterator[Row]:
    """Each line's fields, parsed; those that are unset are left out."""
    if not (header_line := _HEADER_LINE.search(content)):
        raise WorkbenchError(f"{source}, line 1: found no header with JobID between separators. Export with: {EXPORT}")
    lines_above = content.count("\n", 0, header_line.start())
    if content[: header_line.start()].strip():
        warnings.append(f"{source}: the text above the header on line {lines_above + 1} was skipped.")
    separator = max("|,;\t", key=header_line[0].count)
    # sacct quotes nothing, so a quote in a job's name is just a character.
    quoting = csv.QUOTE_NONE if separator == "|" and '"' not in header_line[0] else csv.QUOTE_MINIMAL
    lines = csv.reader(io.StringIO(content[header_line.start() :]), delimiter=separator, quoting=quoting)  # type: ignore[arg-type]
    parsers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("submit_time", "start_time", "end_time"), lambda cell: parse_time(cell, zone)),
        **dict.fromkeys(("held", "asked"), parse_tres),
        **dict.fromkeys(("vcores", "gpus"), parse_amount),
        "nodes": lambda cell: round(parse_amount(cell)),
        "elapsed_s": parse_duration_s,
        "hosts": lambda cell: (cell, expand_hosts(cell)),
        "state": lambda cell: cell.split()[0].rstrip("+").title().replace("_", ""),
    }
    hosts = 0
    try:
        header = [cell.strip() for cell in next(lines)]
        positions = _positions(header, source, warnings)
        for raw in lines:
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells == header:
                continue
            if not len(header) - (not header[-1]) <= len(cells) <= len(header):
                raise ValueError(
                    f"there are {len(cells)} fields, but the header has {len(header)}. "
                    f"If a job's name holds {separator!r}, export with --delimiter and another of | ; or a tab"
                )
            row = {}
            for field, position in positions.items():
                if (cell := cells[position]) and (field in ("id", "name", "user") or not is_unset(cell)):
                    try:
                        row[field] = parsers.get(field, str)(cell)
                    except ValueError as error:
                        raise ValueError(f"{header[position]} {cell!r:.60} {error}. Export it again") from None
            if "id" not in row:
                raise ValueError("the job ID is empty. Fill it in, or remove the line")
            hosts += len(row["hosts"][1]) if "hosts" in row else 0
            check_limit("table_rows", hosts, f"The allocation table of {source}")
            yield row
    except (ValueError, csv.Error) as error:
        raise WorkbenchError(f"{source}, line {lines_above + lines.line_num}: {error}.") from None


def _positions(header: list[str], source: str, warnings: list[str]) -> dict[str, int]:
    folded = [re.sub(r"[_ ]", "", name.lower()) for name in header]
    known = {name for names in _HEADERS.values() for name in names}
    if unused := [name for name, key in zip(header, folded, strict=True) if name and key not in known]:
        warnings.append(f"{source}: the columns {some(unused, 12)} are not read.")
    present = {field: [folded.index(name) for name in names if name in folded] for field, names in _HEADERS.items()}
    if not present["submit_time"] or not present["start_time"]:
        warnings.append(f"{source} lacks Submit or Start, so waits are unknown. Export with: {EXPORT}")
    return {field: found[0] for field, found in present.items() if found}


def _tables(rows: list[Row], warnings: list[str]) -> Tables:
    jobs = [_job(row) for row in rows if "." not in row["id"]]
    steps = [
        _job(row) | dict(zip(("application", "step"), row["id"].split(".", 1), strict=True))
        for row in rows
        if "." in row["id"]
    ]
    if orphans := {step["application"] for step in steps} - {job["application"] for job in jobs}:
        warnings.append(
            f"Some steps have no line for their job, so they are only in job_steps: {some(sorted(orphans))}."
        )
    applications, notes = with_durations(TABLES["applications"].from_rows(jobs))
    warnings += notes

    host_names = pl.Series("node", [job["host_names"] for job in jobs], pl.List(pl.String))
    placed = applications.with_columns(host_names).filter(pl.col("allocations") > 0)
    if (placed["allocations"] > 1).any():
        warnings.append("sacct gives each job's total, so its resources were split evenly over its nodes.")
    allocations = placed.explode("node", empty_as_null=False).with_columns(
        pl.col(RESOURCES) / pl.col("allocations"),
        allocation=pl.format("{}@{}", "application", "node"),
        placeholder=False,
        other_resources=None,
    )
    entered = {"submit_time": pl.lit("Pending"), "start_time": pl.lit("Running"), "end_time": pl.col("state")}
    changes = pl.concat(applications.with_columns(time=time, state=state) for time, state in entered.items())
    reasons = (job | job["asked"] | {"message": job["reason"]} for job in jobs if job["state"] == "Pending")
    return {
        "applications": applications.sort("submit_time", maintain_order=True),
        "allocations": _only("allocations", allocations),
        "state_changes": _only("state_changes", changes.drop_nulls("time").sort("time", maintain_order=True)),
        "requests": TABLES["requests"].from_rows(reasons),
        "job_steps": TABLES["job_steps"].from_rows(steps),
    }


def _job(row: Row) -> Row:
    """The columns of a job or a step."""
    state, start, end = row.get("state"), row.get("start_time"), row.get("end_time")
    host_list, hosts = row.get("hosts", (None, []))
    # A pending job may show an expected start, and one cancelled in the queue shows its end as its start.
    if state == "Pending" or (state == "Cancelled" and start == end and not hosts):
        start, hosts = None, []
    reached = start + timedelta(seconds=row["elapsed_s"]) if start and "elapsed_s" in row else None
    end = None if state in _UNFINISHED else end or reached
    counted = {name: row.get(name) for name in ("vcores", "gpus", "nodes")}
    stated = row.get("held") or (row.get("asked", {}) if state != "Pending" and start else {})
    size = counted | {name: amount for name, amount in stated.items() if amount is not None}
    asked = row.get("asked", counted) if state == "Pending" else {}
    return {
        **{name: row.get(name) for name in ("name", "user", "groups", "partition", "state", "reason", "submit_time")},
        **({} if state == "Pending" else size),
        **{f"pending_{name}": amount for name, amount in asked.items()},
        "application": row["id"],
        "queue": row.get("partition"),
        "start_time": start,
        "end_time": end,
        "finish_time": end,
        "last_seen": None if end else reached,
        "allocations": len(hosts),
        "nodes": len(hosts) or (None if state == "Pending" else size["nodes"]),
        "host_list": host_list,
        "host_names": hosts,
        "asked": asked,
    }


def _only(name: str, table: pl.DataFrame) -> pl.DataFrame:
    return TABLES[name].arrange(table).select(list(TABLES[name].dtypes))

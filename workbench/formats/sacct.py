"""Slurm's accounting. It does not say how a job's resources were spread over its nodes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.host_lists import expand_hosts
from workbench.files import PathLike, read_text
from workbench.formats.format import HISTORY, Format
from workbench.formats.slurm import sacct_text, values
from workbench.formats.slurm.jobs import JOB_COLUMNS, Row, job_row, job_tables
from workbench.formats.slurm.sacct_json import json_records
from workbench.formats.slurm.sacct_text import EXPORT, HEADERS, Record, text_records
from workbench.limits import check_limit
from workbench.scheduler.history import SchedulerHistory
from workbench.wording import counted

_ROWS_HELD = 5_000  # Python's collector passes over every row that is held, so holding them all is worse than linear.
_JSON = re.compile(r'^[ \t]*\{\s*"', re.MULTILINE)


def read_sacct(
    *paths: PathLike, timezone: str | None = None, columns: str | Sequence[str] | None = None
) -> SchedulerHistory:
    """Read Slurm's accounting into the same application and allocation tables as `read_yunikorn`.

    Args:
        paths: The output of `sacct`: with `-P`, with `--json`, or in its fixed columns. Exports may overlap; the last
            one that has a job wins. Export with `-D`, or the earlier runs of requeued jobs are lost.
        timezone: The zone in which sacct ran, such as `"Europe/Zurich"`. Without it, times that name no zone are
            taken as UTC, with a warning.
        columns: For an export without a header, the fields that followed `-o`.

    Returns:
        The history. A range of array tasks is a row for each task.

    >>> wb.read_sacct("data/operations/before/sacct.txt", timezone="UTC").applications["name"][0]
    'pretrain'
    """
    if not paths:
        raise WorkbenchError(f"Give the path of a file written by: {EXPORT}")
    try:
        zone = ZoneInfo("UTC" if timezone is None else timezone)
    except (KeyError, ValueError, TypeError, OSError):
        raise WorkbenchError(f"Unknown timezone {timezone!r}. Give a name such as 'America/Denver'.") from None
    names = _column_names(columns)
    warnings: list[str] = []
    exports, has_local_times = [], False
    for number, path in enumerate(paths):
        text, source = read_text(path), str(path)
        is_json = _JSON.search(text) is not None
        records = json_records(text, source, warnings) if is_json else text_records(text, source, names, warnings)
        export = _with_gpus_known(_table(_rows(records, source, zone, warnings)), source, warnings)
        exports.append(export.with_columns(export=number))
        has_local_times |= not is_json
    tables = job_tables(_latest(pl.concat(exports), warnings), warnings)
    if timezone is None and has_local_times and tables["state_changes"].height:
        warnings.append("Times that name no zone were taken as UTC. If sacct ran in another zone, pass timezone=.")
    return SchedulerHistory.from_tables(tables, Path(paths[0]).name, warnings)


def _column_names(columns: Any) -> list[str] | None:
    names = re.split(r"[,|\s]+", columns.strip()) if isinstance(columns, str) else columns
    if names is not None and not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise WorkbenchError("Give columns as the text that followed sacct -o, such as 'JobID,User,State', or a list.")
    return None if names is None else list(names)


def _rows(records: Iterable[Record], source: str, zone: tzinfo, warnings: list[str]) -> Iterator[Row]:
    """A row of `JOB_COLUMNS` for each job, array task and step."""
    parsers: dict[str, Callable[[str], Any]] = {
        **{field: partial(values.parse_time, zone=zone) for field in HEADERS if field.endswith("_time")},
        **dict.fromkeys(("held", "asked"), values.parse_tres),
        **dict.fromkeys(("vcores", "gpus"), values.parse_amount),
        "nodes": lambda cell: round(values.parse_amount(cell)),
        "elapsed_s": values.parse_duration_s,
        "hosts": lambda cell: (cell, expand_hosts(cell)),
        "state": lambda cell: cell.split()[0].rstrip("+").title().replace("_", ""),
    }
    size = 0
    for place, record in records:
        fields = {}
        for field, cell in record.items():
            if cell.strip() and (field in ("id", "name", "user") or not values.is_unset(cell)):
                try:
                    fields[field] = parsers.get(field, str)(cell)
                except ValueError as error:
                    raise WorkbenchError(
                        f"{place}: {HEADERS[field][0]} {cell!r:.60} {error}. Export it again."
                    ) from None
        if "id" not in fields:
            raise WorkbenchError(f"{place}: the job ID is empty. Fill it in, or remove the line.")
        if re.fullmatch(r"(?i)(?:grand |sub)?total|sum", fields["id"]):
            warnings.append(f"{place}: skipped this row of totals.")
            continue
        row, tasks = job_row(fields, zone), values.array_tasks(fields["id"])
        size += max(row["allocations"], len(tasks) if tasks else 1)
        check_limit("table_rows", size, f"The allocation table of {source}")
        if tasks:
            yield from (row | {"application": task, "in_range": True} for task in tasks)
            continue
        if "_[" in fields["id"]:
            warnings.append(
                f"{place}: this list of array tasks is cut short, so it counts as one job. Set SLURM_BITSTR_LEN=0."
            )
        yield row


def _table(rows: Iterator[Row]) -> pl.DataFrame:
    parts = [pl.DataFrame(schema=JOB_COLUMNS)]
    while some_rows := list(islice(rows, _ROWS_HELD)):
        parts.append(pl.DataFrame({name: [row.get(name) for row in some_rows] for name in JOB_COLUMNS}, JOB_COLUMNS))
    return pl.concat(parts, rechunk=True)


def _with_gpus_known(export: pl.DataFrame, source: str, warnings: list[str]) -> pl.DataFrame:
    """A job that names no GPU has none only if the export shows that GPUs are tracked."""
    if export["gpus"].count() or export["pending_gpus"].count():
        is_pending = pl.col("state") == "Pending"
        return export.with_columns(
            pl.col("gpus").fill_null(pl.when(pl.col("start_time").is_not_null()).then(0.0)),
            pl.col("pending_gpus").fill_null(pl.when(is_pending).then(0.0)),
        )
    if export.height:
        warnings.append(
            f"{source} names no GPU, so GPU counts and GPU-hours are null. "
            "Export AllocTRES, and check that AccountingStorageTRES in slurm.conf has gres/gpu."
        )
    return export


def _latest(rows: pl.DataFrame, warnings: list[str]) -> pl.DataFrame:
    """Each job as the last export that has it gives it."""
    # Cleaned tables give all tasks of an array one ID, so only another file can repeat a job.
    job = ("application", "step", "submit_time")
    rows = rows.with_columns(copy=pl.int_range(pl.len()).over(*job, "export"))
    rows = rows.unique([*job, "copy"], keep="last", maintain_order=True)
    array = pl.col("application").str.extract(r"^([0-9]+)_")
    outdated = pl.col("in_range") & (pl.col("state") == "Pending") & (pl.col("export") < pl.max("export").over(array))
    rows = rows.with_columns(outdated=outdated.fill_null(False))
    listed_later = pl.col("application").is_in(rows.filter(~pl.col("outdated"))["application"].implode())
    if (gone := rows.filter("outdated", ~listed_later)["application"]).len():
        warnings.append(
            f"Left out {counted(len(gone), 'array task')} that once waited, and that a later export of the array "
            f"does not list: {some(gone, 3)}."
        )
    return rows.filter(~pl.col("outdated"))


FORMATS = (
    Format(
        "the output of sacct",
        HISTORY,
        rf'{sacct_text.MARK}|"(?:derived_exit_code|submission)"\s*:',
        read_sacct,
    ),
)

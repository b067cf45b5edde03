"""Slurm's accounting. It does not say how a job's resources were spread over its nodes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.files import PathLike, read_text
from workbench.formats.format import HISTORY, Format
from workbench.formats.slurm import sacct_text
from workbench.formats.slurm.jobs import job_rows, job_tables
from workbench.formats.slurm.sacct_json import json_fields
from workbench.formats.slurm.sacct_text import EXPORT, text_fields
from workbench.notices import Notice, assumption, warning
from workbench.scheduler.history import SchedulerHistory
from workbench.wording import counted


def read_sacct(
    *paths: PathLike, timezone: str | None = None, columns: str | Sequence[str] | None = None
) -> SchedulerHistory:
    """Read Slurm's accounting into the same application and allocation tables as `read_yunikorn`.

    Args:
        paths: The output of `sacct`: with `-P`, with `--json`, or in its fixed columns. Exports may overlap; the last
            one that has a job wins. Export with `-D`, or the earlier runs of requeued jobs are lost.
        timezone: The zone in which sacct ran, such as `"Europe/Zurich"`. Without it, times that name no zone are
            taken as UTC, which `assumptions` says.
        columns: For an export without a header, the fields that followed `-o`.

    Returns:
        The history. A range of array tasks is a row for each task.

    >>> wb.read_sacct("data/operations/before/sacct.txt", timezone="UTC").applications["name"][0]
    'pretrain'
    """
    if not paths:
        raise WorkbenchError(f"Give the path of a file written by: {EXPORT}")
    try:
        zone = ZoneInfo("UTC" if timezone is None else timezone).key
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(zone)
    except (KeyError, ValueError, TypeError, OSError, pl.exceptions.ComputeError):
        raise WorkbenchError(f"Unknown timezone {timezone!r}. Give a name such as 'America/Denver'.") from None
    names = _column_names(columns)
    notices: list[Notice] = []
    exports, has_local_times = [], False
    for number, path in enumerate(paths):
        text, source = read_text(path), str(path)
        is_json = "{" in text and pl.Series([text]).str.contains(r'(?m)^[ \t]*\{\s*"')[0]
        fields = json_fields(text, source, notices) if is_json else text_fields(text, source, names, notices)
        export = _with_gpus_known(job_rows(fields, zone, source, notices), source, notices)
        exports.append(export.with_columns(export=number))
        has_local_times |= not is_json
    tables = job_tables(_latest(pl.concat(exports, how="diagonal"), notices), notices)
    if timezone is None and has_local_times and tables["state_changes"].height:
        hint = "If sacct ran in another zone, pass timezone=."
        notices.append(assumption("utc-times", "Times that name no zone were taken as UTC.", hint))
    return SchedulerHistory.from_tables(tables, Path(paths[0]).name, notices)


def _column_names(columns: Any) -> list[str] | None:
    names = re.split(r"[,|\s]+", columns.strip()) if isinstance(columns, str) else columns
    if names is not None and not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise WorkbenchError("Give columns as the text that followed sacct -o, such as 'JobID,User,State', or a list.")
    return None if names is None else list(names)


def _with_gpus_known(export: pl.DataFrame, source: str, notices: list[Notice]) -> pl.DataFrame:
    """A job that names no GPU has none only if the export shows that GPUs are tracked."""
    if export["gpus"].count() or export["pending_gpus"].count():
        is_pending = pl.col("state") == "Pending"
        return export.with_columns(
            pl.col("gpus").fill_null(pl.when(pl.col("start_time").is_not_null()).then(0.0)),
            pl.col("pending_gpus").fill_null(pl.when(is_pending).then(0.0)),
        )
    if export.height:
        hint = "Export AllocTRES, and check that AccountingStorageTRES in slurm.conf has gres/gpu."
        notices.append(warning("no-gpus", f"{source} names no GPU, so GPU counts and GPU-hours are null.", hint))
    return export


def _latest(rows: pl.DataFrame, notices: list[Notice]) -> pl.DataFrame:
    """Each job as the last export that has it gives it."""
    if rows["export"].n_unique() < 2:
        return rows
    # Cleaned tables give all tasks of an array one ID, so only another file can repeat a job.
    job = ("application", "step", "submit_time")
    rows = rows.with_columns(copy=pl.int_range(pl.len()).over(*job, "export"))
    rows = rows.unique([*job, "copy"], keep="last", maintain_order=True)
    array = pl.col("application").str.extract(r"^([0-9]+)_")
    outdated = pl.col("in_range") & (pl.col("state") == "Pending") & (pl.col("export") < pl.max("export").over(array))
    rows = rows.with_columns(outdated=outdated.fill_null(False))
    listed_later = pl.col("application").is_in(rows.filter(~pl.col("outdated"))["application"].implode())
    if (gone := rows.filter("outdated", ~listed_later)["application"]).len():
        text = (
            f"Left out {counted(len(gone), 'array task')} that once waited, and that a later export of the array "
            f"does not list: {some(gone, 3)}."
        )
        notices.append(warning("vanished-tasks", text))
    return rows.filter(~pl.col("outdated"))


FORMATS = (
    Format(
        "the output of sacct",
        HISTORY,
        rf'{sacct_text.MARK}|"(?:derived_exit_code|submission)"\s*:',
        read_sacct,
    ),
)

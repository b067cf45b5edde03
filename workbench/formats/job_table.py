"""Jobs as a plain table or CSV file: when each was submitted, its size, and how long it ran."""

from datetime import UTC, datetime

import polars as pl

from workbench.errors import Fault, ValidationError, WorkbenchError, some
from workbench.files import PathLike, as_path, is_path, read_text
from workbench.formats.format import JOB_TABLE, Format
from workbench.formats.histories import read_history
from workbench.formats.registry import role_of
from workbench.formats.text_tables import numbers_or_times, plain_name, text_table
from workbench.scheduler.history import SchedulerHistory
from workbench.tables import UTC_TIME, Column, Schema, TableLike, as_polars, row_faults

SUBMISSIONS = Schema(
    "wb.schedule(table)",
    "a job; it needs a submit time, a size and a duration",
    Column("submit_s", pl.Float64, "when it was submitted, in seconds from the start or in Unix time"),
    Column("submit_time", UTC_TIME, "the same as a time, or as ISO 8601 text; UTC unless it names a zone"),
    Column("gpus", pl.Float64, "the GPUs that it asked for"),
    Column("hosts", pl.Int64, "the whole hosts that it asked for, if gpus is not given"),
    Column("duration_s", pl.Float64, "how long it ran, in seconds", required=True),
    Column("application", pl.String, "its ID; its row's number from 1 by default"),
    Column("queue", pl.String, "its queue"),
    Column("user", pl.String, "who submitted it"),
    Column("name", pl.String, "its name"),
)
ORIGIN = datetime(2025, 1, 1, tzinfo=UTC)
"""Where times begin that are given as seconds from the start."""

_OTHER_NAMES = {
    "submit_time": ("submit", "submission_time", "timestamp"),
    "gpus": ("gpu_num", "num_gpus", "num_gpu"),
    "hosts": ("nodes", "node_num"),
    "duration_s": ("duration", "run_s"),
    "application": ("job", "job_id"),
    "queue": ("virtual_cluster", "vc", "partition"),
}
_LEAST_UNIX_S = 1e9
_MOST_S = 4e9
_SPREADSHEET_DAYS = (36_526, 73_051)  # The years 2000 to 2100.
_SUBMIT, _DURATION = r"(?:submit|submission|timestamp)(?:[ _(]+(?:s|time))?", r"duration(?:[ _(]+s)?|run_s"
_NEXT_CELL = r'[) "]*[,;\t|](?:[^\n]*[,;\t|])?[ "]*'
# A line with cells for both, in either order; or with submit_s, so that a message can say what else it lacks.
_HEADER = (
    rf'(?:^|[,;\t|])[ "]*(?:{_SUBMIT}{_NEXT_CELL}(?:{_DURATION})|(?:{_DURATION}){_NEXT_CELL}{_SUBMIT}|submit_s)'
    r'[) "]*(?:[,;\t|]|\r?$)'
)
FORMATS = (Format("a table of jobs (submit_s, gpus, duration_s)", JOB_TABLE, _HEADER),)


def as_submissions(jobs: SchedulerHistory | TableLike | PathLike, timezone: str | None = None) -> SchedulerHistory:
    """A history as it is, or one that has only applications, with their `run_s`. `timezone` is that of sacct."""
    if isinstance(jobs, SchedulerHistory):
        return jobs
    if not is_path(jobs):
        return _history(as_polars(jobs, "The jobs, unless they are a history or a path,"), "the table")
    if role_of(jobs) != JOB_TABLE:
        return read_history(jobs, timezone=timezone)
    return _history(text_table(read_text(jobs), _HEADER, str(jobs)), as_path(jobs).name)


def after_origin(seconds: pl.Expr) -> pl.Expr:
    """To the microsecond."""
    return (((seconds * 1e6).round().cast(pl.Int64) + int(ORIGIN.timestamp()) * 10**6) * 1000).cast(UTC_TIME)


def _history(given: pl.DataFrame, source: str) -> SchedulerHistory:
    spelt = {plain_name(name): name for name in reversed(given.columns)}
    found = {
        name: next((spelt[each] for each in (name, *_OTHER_NAMES.get(name, ())) if each in spelt), None)
        for name in SUBMISSIONS.dtypes
    }
    for names in (("submit_s", "submit_time"), ("gpus", "hosts"), ("duration_s",)):
        if not any(found[name] for name in names):
            raise WorkbenchError(f"{source} needs a column {' or '.join(names)}. It has {some(given.columns, 12)}.")
    table = pl.DataFrame({name: _typed(given[own], name, source) for name, own in found.items() if own})
    if "submit_time" in table.columns and table["submit_time"].dtype.is_numeric():
        if table.height and table["submit_time"].is_between(*_SPREADSHEET_DAYS).all():
            raise WorkbenchError(
                f"{source}: submit_time has {table['submit_time'][0]}, which may be a spreadsheet's count of days. "
                "Format the column as dates, or name it submit_s if it holds seconds."
            )
        table = table.drop("submit_s", strict=False).rename({"submit_time": "submit_s"})
    try:
        table = SUBMISSIONS.accept(table)
    except ValidationError as error:
        raise ValidationError(source, error.faults) from None
    faults: list[Fault] = []
    for name in ("submit_s", "gpus", "hosts", "duration_s"):
        fix = "Give a number of at least 0" + (", in seconds." if name.endswith("_s") else ".")
        faults += row_faults(table, ~pl.col(name).is_between(0, _MOST_S), name, "{} is out of range", fix)
    for name, other in (("submit_s", "submit_time"), ("gpus", "hosts")):
        faults += row_faults(
            table,
            pl.col(name).is_null() & pl.col(other).is_null(),
            name if found[name] else other,
            "is empty",
            "Fill it in.",
        )
    if faults:
        raise ValidationError(source, faults)
    since_s = pl.col("submit_s") - (pl.min("submit_s") >= _LEAST_UNIX_S) * ORIGIN.timestamp()
    applications = table.select(
        "queue",
        "user",
        "name",
        "gpus",
        application=pl.coalesce("application", pl.int_range(1, pl.len() + 1).cast(pl.String)),
        submit_time=pl.coalesce("submit_time", after_origin(since_s)),
        nodes="hosts",
        run_s="duration_s",
        allocations=0,
    )
    return SchedulerHistory.from_tables({"applications": applications}, source)


def _typed(cells: pl.Series, name: str, source: str) -> pl.Series:
    if SUBMISSIONS.dtypes[name] == pl.String:
        return cells
    return numbers_or_times(cells.rename(name), source, may_be_time=name == "submit_time")

"""Jobs as a plain table or CSV file: when each was submitted, its size, and how long it ran."""

import csv
import io
import re
from datetime import UTC, datetime

import polars as pl

from workbench.errors import Fault, ValidationError, WorkbenchError, some
from workbench.files import PathLike, as_path, is_path, read_text
from workbench.formats.format import JOB_TABLE, Format
from workbench.formats.histories import read_history
from workbench.formats.registry import role_of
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
_SUBMIT, _DURATION = r"(?:submit|submission|timestamp)(?:[ _(]+(?:s|time))?", r"duration(?:[ _(]+s)?|run_s"
_NEXT_CELL = r'[) "]*[,;\t|](?:[^\n]*[,;\t|])?[ "]*'
# A line with cells for both, in either order; or with submit_s, so that a message can say what else it lacks.
_HEADER = (
    rf'(?:^|[,;\t|])[ "]*(?:{_SUBMIT}{_NEXT_CELL}(?:{_DURATION})|(?:{_DURATION}){_NEXT_CELL}{_SUBMIT}|submit_s)'
    r'[) "]*(?:[,;\t|]|\r?$)'
)
FORMATS = (Format("a table of jobs (submit_s, gpus, duration_s)", JOB_TABLE, _HEADER),)
_TIME_FORMATS = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d")


def as_submissions(jobs: SchedulerHistory | TableLike | PathLike, timezone: str | None = None) -> SchedulerHistory:
    """A history as it is, or one that has only applications, with their `run_s`. `timezone` is that of sacct."""
    if isinstance(jobs, SchedulerHistory):
        return jobs
    if not is_path(jobs):
        return _history(as_polars(jobs, "The jobs, unless they are a history or a path,"), "the table")
    if role_of(jobs) != JOB_TABLE:
        return read_history(jobs, timezone=timezone)
    return _history(_read_table(jobs), as_path(jobs).name)


def after_origin(seconds: pl.Expr) -> pl.Expr:
    """To the microsecond."""
    return (((seconds * 1e6).round().cast(pl.Int64) + int(ORIGIN.timestamp()) * 10**6) * 1000).cast(UTC_TIME)


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _read_table(path: PathLike) -> pl.DataFrame:
    lines = read_text(path).split("\n")
    first = pl.Series(lines).str.contains(f"(?i){_HEADER}").arg_max() or 0
    separator = max(",;\t|", key=lines[first].count)
    try:
        header, *rows = csv.reader(io.StringIO("\n".join(lines[first:])), delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise WorkbenchError(f"{path} is not a CSV file: {error}. Check its quotes.") from None
    kept = [at for at, name in enumerate(header) if name.strip()]
    cells = []
    for number, row in enumerate(rows, first + 2):
        if any(map(str.strip, row)) and row != header:
            if len(row) <= kept[-1] or any(map(str.strip, row[len(header) :])):
                raise WorkbenchError(f"{path}, line {number}: {len(row)} cells stand under {len(header)} column names.")
            cells.append([row[at].strip() or None for at in kept])
    if len({header[at] for at in kept}) < len(kept):
        raise WorkbenchError(f"{path}, line {first + 1}: the header names a column twice. Keep one of each.")
    return pl.DataFrame(cells, {header[at]: pl.String for at in kept}, orient="row")


def _history(given: pl.DataFrame, source: str) -> SchedulerHistory:
    spelt = {_plain_name(name): name for name in reversed(given.columns)}
    found = {
        name: next((spelt[each] for each in (name, *_OTHER_NAMES.get(name, ())) if each in spelt), None)
        for name in SUBMISSIONS.dtypes
    }
    for names in (("submit_s", "submit_time"), ("gpus", "hosts"), ("duration_s",)):
        if not any(found[name] for name in names):
            raise WorkbenchError(f"{source} needs a column {' or '.join(names)}. It has {some(given.columns, 12)}.")
    table = pl.DataFrame({name: _typed(given[own], name, source) for name, own in found.items() if own})
    if "submit_time" in table.columns and table["submit_time"].dtype.is_numeric():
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
        faults += row_faults(table, pl.col(name).is_null() & pl.col(other).is_null(), name, "is empty", "Fill it in.")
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
    """Text as numbers or times, where every cell is one. The schema names any that is not."""
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if cells.dtype != pl.String or SUBMISSIONS.dtypes[name] == pl.String:
        return cells
    text = cells.str.strip_chars()
    if grouped := text.filter(text.str.contains(r"^[1-9]\d{0,2},\d{3}$")).first():
        raise WorkbenchError(f"{source}: {name} has {grouped!r}, which may be in thousands. Write plain digits.")
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if numbers.count() == text.count():
        return numbers
    if name != "submit_time":
        return text
    plain = text.str.replace(r"^(\d{4})/(\d\d)/", "${1}-${2}-").str.replace("T", " ").str.replace(r" UTC$", "")
    read = [plain.str.to_datetime(each, time_unit="ns", time_zone="UTC", strict=False) for each in _TIME_FORMATS]
    times = pl.select(pl.coalesce(read)).to_series()
    if (unread := times.is_null() & text.is_not_null()).any():
        faults = row_faults(text.to_frame(name), unread, name, "{} is not a time", "Write it as 2025-03-04 14:30:00.")
        raise ValidationError(source, faults)
    return times

"""The `SchedulerHistory` type."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta

import polars as pl

from workbench.display import summary_html
from workbench.errors import WorkbenchError, suggest
from workbench.limits import check_limit
from workbench.notices import Noted, Notice, merged, warning
from workbench.scheduler.schemas import RUN, TABLES, Tables
from workbench.tables import UTC_TIME
from workbench.wording import counted

Moment = str | date | datetime
"""ISO 8601 text, a date or a datetime; UTC unless it names a zone."""
Names = str | Iterable[str]

_TIME_COLUMNS = {
    "applications": ("submit_time", "start_time", "end_time", "finish_time", "last_seen"),
    "allocations": ("start_time", "end_time"),
    **dict.fromkeys(("state_changes", "history", "events", "polls"), ("time",)),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SchedulerHistory(Noted):
    """What a scheduler did, as tables with the same columns and units for every source and version.

    A table that the source does not give is empty.

    Attributes:
        name: What messages and figures call it.
        start, end: The period that analyses cover, in UTC; None if nothing carries a time.
        notices: Its `assumptions` and `warnings` together.
        applications: A row per run of an application or Slurm job.
        state_changes, requests, job_steps: Each application's states, what it asked for, and a Slurm job's steps.
        allocations, foreign_allocations: What ran on which node, and pods that another scheduler placed.
        clusters, partitions, queues, nodes: Their capacity and use, at each poll.
        utilization, cluster_utilization, usage: Nodes in bands of use, totals, and what users and groups held.
        history: Counts of running applications and containers, by the minute.
        events, health_checks, metrics, stacks: The scheduler's own events and diagnostics.
        queue_configs, queue_limits, placement_rules: Its configuration.
        polls, gaps: When it was polled, and the stretches that were missed.

    Example:
        >>> week = wb.read_yunikorn("data/scheduler/week")
        >>> week.filter(start="2025-03-06", queue="root.research").applications["queue"].unique().to_list()
        ['root.research']
    """

    name: str
    start: datetime | None
    end: datetime | None
    notices: tuple[Notice, ...]
    applications: pl.DataFrame
    state_changes: pl.DataFrame
    allocations: pl.DataFrame
    foreign_allocations: pl.DataFrame
    requests: pl.DataFrame
    job_steps: pl.DataFrame
    clusters: pl.DataFrame
    partitions: pl.DataFrame
    queues: pl.DataFrame
    nodes: pl.DataFrame
    utilization: pl.DataFrame
    cluster_utilization: pl.DataFrame
    usage: pl.DataFrame
    history: pl.DataFrame
    events: pl.DataFrame
    health_checks: pl.DataFrame
    metrics: pl.DataFrame
    stacks: pl.DataFrame
    queue_configs: pl.DataFrame
    queue_limits: pl.DataFrame
    placement_rules: pl.DataFrame
    polls: pl.DataFrame
    gaps: pl.DataFrame

    @classmethod
    def from_tables(cls, tables: Tables, name: str, warnings: Iterable[str] = ()) -> "SchedulerHistory":
        """A history from tables of your own, whose period spans them.

        Args:
            tables: Polars tables by name, as in `tables`. Tables and columns that are left out are empty.
            name: What messages and figures call it.
            warnings: Remarks on their making, as text or `wb.Notice` objects.

        Returns:
            The history.

        Example:
            >>> jobs = wb.read_yunikorn("data/scheduler/week").applications.head(3)
            >>> wb.SchedulerHistory.from_tables({"applications": jobs}, "three jobs").applications.height
            3
        """
        full = {key: schema.arrange(tables.get(key, pl.DataFrame())) for key, schema in TABLES.items()}
        times = pl.concat(full[key][column] for key, columns in _TIME_COLUMNS.items() for column in columns)
        start, end = times.to_frame("time").select(start=pl.min("time"), end=pl.max("time")).row(0)
        # A datetime holds no nanoseconds, and a period leaves out its end.
        end = end and end + timedelta(microseconds=1)
        return cls(name=name, start=start, end=end, notices=merged(warnings), **full)

    @property
    def tables(self) -> Tables:
        """Every table, by name."""
        return {name: getattr(self, name) for name in TABLES}

    def filter(
        self,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        queue: Names | None = None,
        user: Names | None = None,
        partition: Names | None = None,
    ) -> "SchedulerHistory":
        """One period of the history, or the part of some queues, users or partitions.

        Applications and allocations that overlap the period are kept whole. Rows that carry no time are kept, and so
        are tables that have no such column: choosing a queue leaves `nodes` as it is.

        Args:
            start, end: From `start` up to but not including `end`: datetimes, or text such as `"2025-03-06 14:00"`.
                A time without a zone is UTC.
            queue: A queue or a list of them, with their children.
            user, partition: A name or a list of names.

        Returns:
            A new history.
        """
        tables = self.tables
        first, last = self.start, self.end
        warnings: list[Notice] = []
        if start is not None or end is not None:
            since, until = (None if moment is None else as_time(moment) for moment in (start, end))
            if since and until and since >= until:
                raise WorkbenchError(f"The period from {start} to {end} is empty. Give an end after the start.")
            tables = {name: table.filter(_overlaps(name, table, since, until)) for name, table in tables.items()}
            if first and last:
                first = max(first, since or first)
                last = max(first, min(last, until or last))
        for column, names in {"queue": queue, "user": user, "partition": partition}.items():
            if names is not None:
                chosen = self._chosen(column, [names] if isinstance(names, str) else list(names), warnings)
                tables |= {name: table.filter(chosen) for name, table in tables.items() if column in table.columns}
        for name, keys in {"state_changes": RUN, "requests": RUN, "job_steps": RUN[:1]}.items():
            kept = tables["applications"].select(keys)
            tables[name] = tables[name].join(kept, on=keys, how="semi", nulls_equal=True, maintain_order="left")
        return replace(self, start=first, end=last, notices=merged(self.notices, warnings), **tables)  # type: ignore[arg-type]

    def _names(self, column: str) -> set[str]:
        columns = (table[column] for table in self.tables.values() if column in table.columns)
        return {name for cells in columns for name in cells.drop_nulls().unique()}

    def _chosen(self, column: str, names: list[str], warnings: list[Notice]) -> pl.Expr:
        known = self._names(column)
        if column == "queue":
            known = {ancestor for name in known for ancestor in lineage(name)}
        for name in (name for name in names if name not in known):
            # One period or cluster may lack a name that another has, so only a near miss is an error.
            spelt = str(name).strip().casefold()
            near = sorted(other for other in known if spelt in (other.casefold(), other.removeprefix("root.")))
            missing = f"{self.name} has no {column} {name!r}. {suggest(near[0] if near else name, known)}"
            if near:
                raise WorkbenchError(missing)
            warnings.append(warning("unknown-name", missing))
        below = [pl.col(column).str.starts_with(f"{name}.") for name in names if column == "queue"]
        return pl.any_horizontal(pl.col(column).is_in([str(name) for name in names]), *below)

    def _facts(self) -> str:
        queues, nodes = len(self._names("queue")), len(self._names("node"))
        period = f", {self.start:%Y-%m-%d %H:%M} to {self.end:%Y-%m-%d %H:%M} UTC" if self.start else ""
        applications = counted(self.applications.height, "application")
        return f"{applications}, {counted(queues, 'queue')}, {counted(nodes, 'node')}{period}"

    def __repr__(self) -> str:
        return f"<SchedulerHistory {self.name!r}: {self._facts()}>"

    def _repr_html_(self) -> str:
        sizes = ", ".join(f"{name} ({table.height:,})" for name, table in self.tables.items() if table.height)
        return summary_html(self.name, f"{self._facts()}. Tables: {sizes or 'all empty'}.", None, self.notices)


def as_time(moment: Moment) -> datetime:
    """A `Moment` as a UTC datetime."""
    try:
        parsed = datetime.fromisoformat(moment.strip()) if isinstance(moment, str) else moment
        parsed = parsed if isinstance(parsed, datetime) else datetime.combine(parsed, time())
        if 1970 <= parsed.year < 2262:
            return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (TypeError, ValueError):
        pass
    raise WorkbenchError(f"Cannot read the time {moment!r}. Write it as '2025-03-04' or '2025-03-04 14:30' (UTC).")


def time_literal(moment: datetime | None) -> pl.Expr:
    return pl.lit(moment, dtype=UTC_TIME)


def seconds_between(start: str | pl.Expr, end: str | pl.Expr) -> pl.Expr:
    start, end = (pl.col(bound) if isinstance(bound, str) else bound for bound in (start, end))
    return (end - start).dt.total_nanoseconds() / 1e9


def lineage(queue: str) -> list[str]:
    """The paths of a queue and of every queue above it."""
    check_limit("nesting", queue.count("."), f"The depth of queue {queue:.60}")
    return [queue.rsplit(".", up)[0] for up in range(queue.count(".") + 1)]


def check_history(history: object) -> None:
    if not isinstance(history, SchedulerHistory):
        raise WorkbenchError(
            f"Expected a scheduler history, not {type(history).__name__}. Use wb.read_yunikorn or wb.read_sacct."
        )


def _overlaps(name: str, table: pl.DataFrame, since: datetime | None, until: datetime | None) -> pl.Expr:
    if name in ("state_changes", "job_steps"):  # These follow their applications.
        return pl.lit(True)
    if name == "applications":
        first, last = pl.coalesce("submit_time", "start_time"), pl.coalesce("end_time", "finish_time", "last_seen")
    else:
        pairs = [("time", "time"), ("start_time", "end_time"), ("first_seen", "last_seen")]
        first, last = map(pl.col, next(pair for pair in pairs if set(pair) <= set(table.columns)))
    return (first < time_literal(until)).fill_null(True) & (last >= time_literal(since)).fill_null(True)

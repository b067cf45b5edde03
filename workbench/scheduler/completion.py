"""Turns merged observations into a history: ties rows to their applications, and works out times."""

from collections.abc import Iterable
from datetime import UTC, datetime

import polars as pl

from workbench.notices import Notice, warning
from workbench.scheduler.events import allocations_in_events, applications_in_events, states_in_events
from workbench.scheduler.gaps import find_gaps
from workbench.scheduler.history import SchedulerHistory, seconds_between, time_literal
from workbench.scheduler.merging import merge
from workbench.scheduler.schemas import RESOURCES, RUN, TABLES, Tables
from workbench.wording import counted

_EARLIEST = time_literal(datetime(1970, 1, 1, tzinfo=UTC))
_LATEST = time_literal(datetime(2262, 1, 1, tzinfo=UTC))


def complete(observed: Tables, name: str, warnings: Iterable[str] = ()) -> SchedulerHistory:
    """The history that merged tables describe."""
    tables = {key: schema.empty() for key, schema in TABLES.items()} | _with_partitions(observed)
    tables |= _with_event_applications(tables)
    applications = tables["applications"]
    for key in ("state_changes", "requests"):
        tied = tie_to_applications(tables[key], applications, pl.col("submit_time"))
        tables[key] = tied.sort(tables[key].columns[:3])
    tables["allocations"] = _allocations(tables)
    nodes = pl.col("node").drop_nulls().n_unique().replace(0, None)
    counts = tables["allocations"].group_by(RUN).agg(allocations=pl.len(), nodes=nodes)
    counted = applications.drop("allocations", "nodes").join(counts, on=RUN, how="left", nulls_equal=True)
    counted = counted.with_columns(pl.col("allocations").fill_null(0))
    tables["applications"], notes = with_durations(counted.sort("submit_time", "partition", "application"))
    tables["applications"], restarted = _unknown_across_restarts(tables["applications"], tables["clusters"])
    notes += restarted
    tables["gaps"] = gaps = find_gaps(tables)
    if gaps.height:
        restarts = gaps.filter(kind="restart").height
        text = f"The history is not continuous (gaps: {gaps.height - restarts}, restarts: {restarts})."
        notes.append(warning("history-gaps", text, "See .gaps."))
    return SchedulerHistory.from_tables(tables, name, [*warnings, *notes])


def with_durations(applications: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """Applications with `wait_s` and `run_s`, and a warning if any times run backwards."""
    timed = applications.with_columns(
        held_s=seconds_between("submit_time", "eligible_time").clip(0),
        wait_s=seconds_between(pl.max_horizontal("submit_time", "eligible_time"), "start_time"),
        run_s=seconds_between("start_time", "end_time"),
    )
    durations = pl.col("wait_s", "run_s")
    backwards = timed.filter(pl.any_horizontal(durations < 0))["application"]
    text = f"Times run backwards in {counted(len(backwards), 'application')}, so their wait_s or run_s is null"
    warnings = [warning("times-backwards", f"{text}; the first is {backwards[0]!r}.")] if len(backwards) else []
    return timed.with_columns(pl.when(durations >= 0).then(durations)), warnings


def _unknown_across_restarts(applications: pl.DataFrame, clusters: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """From 1.7 a restarted scheduler dates an application back to its first pod, but stamps its start anew.

    So unless a poll saw it before the restart, nothing says whether it waited or ran until then.
    """
    restarts = clusters["start_time"].drop_nulls().unique().sort()
    if restarts.is_empty():
        return applications, []

    def restarts_before(column: str) -> pl.Expr:
        return pl.lit(restarts).search_sorted(pl.col(column), side="right")

    seen_earlier = pl.col("first_seen").is_not_null() & (restarts_before("first_seen") < restarts_before("start_time"))
    across = restarts_before("submit_time") < restarts_before("start_time")
    unknown = applications.select(pl.col("wait_s").is_not_null() & across & ~seen_earlier).to_series()
    if not unknown.any():
        return applications, []
    text = (
        f"The scheduler restarted under {counted(int(unknown.sum()), 'application')}, and stamped the start anew: "
        "the wait and the run time are unknown, and GPU-hours count from the restart."
    )
    known = applications.with_columns(pl.when(~unknown).then(pl.col("wait_s", "run_s")))
    return known, [warning("scheduler-restart", text)]


def tie_to_applications(
    table: pl.DataFrame, applications: pl.DataFrame, moment: pl.Expr, **columns: str
) -> pl.DataFrame:
    """Give each row the `submit_time`, and `columns`, of the application that had its ID at `moment`."""
    first_of_id = pl.col("submit_time").eq_missing(pl.col("submit_time").first().over("application"))
    owners = applications.sort("submit_time").select(
        *RUN, since=pl.when(first_of_id).then(_EARLIEST).otherwise("submit_time"), **columns
    )
    return (
        table.with_columns(since=moment.fill_null(_LATEST))
        .drop("submit_time", strict=False)
        .sort("since")
        .join_asof(owners.sort("since"), on="since", by="application", check_sortedness=False)
        .drop("since")
    )


def _with_partitions(tables: Tables) -> Tables:
    """Many responses do not name their partition. If the others name just one, it is that one."""
    columns = {name: table["partition"] for name, table in tables.items() if "partition" in table.columns}
    named = {partition for column in columns.values() for partition in column.drop_nulls().unique()}
    if len(named) != 1:
        return tables
    only = pl.lit(named.pop()).alias("partition")
    return tables | merge([{name: tables[name].with_columns(only) for name in columns if columns[name].has_nulls()}])


def _with_event_applications(tables: Tables) -> Tables:
    """Add the applications that only events tell of."""
    states = states_in_events(tables["events"])
    polled = tables["applications"].with_columns(
        since=pl.col("submit_time").fill_null(_EARLIEST), until=pl.col("finish_time").fill_null(_LATEST)
    )
    told = applications_in_events(tables["events"], states)
    told = tie_to_applications(
        told.rename({"submit_time": "told_time"}), polled, pl.col("last_change"), polled_since="since", until="until"
    )
    # Expiry comes days after the finish, and may be all that the events hold of an application.
    known = (pl.col("polled_since") <= pl.col("last_change")) & (
        pl.col("told_time").is_null() | (pl.col("told_time") <= pl.col("until"))
    )
    new = told.filter(~known.fill_null(False)).with_columns(submit_time="told_time")
    added = {"applications": new, "state_changes": states.join(new, on=("application", "run"), how="semi")}
    return {
        name: pl.concat([tables[name], TABLES[name].arrange(table).select(tables[name].columns)])
        for name, table in added.items()
    }


def _allocations(tables: Tables) -> pl.DataFrame:
    """Allocations with their owners and spans. Events give exact times; otherwise polls and the owner bound them."""
    shared = ("node", *RESOURCES, "other_resources")
    told = allocations_in_events(tables["events"])
    allocations = (
        tables["allocations"]
        .join(told, on=("application", "allocation"), how="full", coalesce=True)
        .with_columns(pl.coalesce(name, f"{name}_right") for name in shared)
    )
    moment = pl.coalesce("submit_time", "added", "first_seen", "removed", "allocation_time")
    owner = {f"owner_{name}": name for name in ("partition", "queue", "user", "start_time", "end_time")}
    polls = tables["polls"].filter(pl.col("error").is_null())
    around = polls.select("time", poll_before=pl.col("time").shift(), poll_after=pl.col("time").shift(-1))
    earliest = pl.max_horizontal("allocation_time", "owner_start_time", "poll_before")
    has_own_time = pl.coalesce("allocation_time", "owner_start_time").is_not_null()
    start = pl.coalesce("added", pl.min_horizontal(pl.when(has_own_time).then(earliest), "first_seen"))
    outlived = pl.col("poll_after").is_not_null() & (pl.col("owner_end_time") > pl.col("poll_after")).fill_null(True)
    return (
        tie_to_applications(allocations, tables["applications"], moment, **owner)
        .join(around.select("poll_before", first_seen="time"), on="first_seen", how="left")
        .join(around.select("poll_after", last_seen="time"), on="last_seen", how="left")
        .with_columns(
            *(pl.coalesce(f"owner_{name}", name).alias(name) for name in ("partition", "queue", "user")),
            pl.col("placeholder").fill_null(False),
            start_time=start,
            end_time=pl.coalesce("removed", pl.when(outlived).then("last_seen").otherwise("owner_end_time")),
        )
        .select(tables["allocations"].columns)
        .sort("submit_time", "application", "node", "allocation")
    )

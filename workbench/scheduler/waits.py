"""How long applications waited, counting those that have not started."""

import polars as pl

from workbench.scheduler.applications import By, groupings, known_end
from workbench.scheduler.history import SchedulerHistory, check_history, seconds_between, time_literal
from workbench.scheduler.pending import HELD
from workbench.scheduler.schemas import WAITING_STATES
from workbench.tables import Column, Schema

_FIGURES = {"mean": "mean", "median": "median", "p95": "95th percentile", "max": "longest"}
_QUANTILES = {"median": 0.5, "p95": 0.95}

WAIT_TIMES = Schema(
    "wb.wait_times()",
    "a group of applications, after the `by` columns",
    Column("applications", pl.Int64, "applications submitted in the period"),
    Column("started", pl.Int64, "of those, the ones whose wait is known"),
    Column("waiting", pl.Int64, "and the ones that still waited when last seen, which the wait figures count too"),
    *(
        Column(f"{figure}_{kind}_s", pl.Float64, f"the {words} {kind} time")
        for kind in ("wait", "run")
        for figure, words in _FIGURES.items()
    ),
    Column("held", pl.Int64, "of the waiting ones, those not yet eligible to run, whose wait has not begun"),
    Column("oldest_waiting_s", pl.Float64, "the longest wait so far among the other waiting ones"),
    *(
        Column(f"{figure}_is_lower_bound", pl.Boolean, f"whether the {words} wait rests on waits with no start")
        for figure, words in _FIGURES.items()
    ),
)


def wait_times(history: SchedulerHistory, by: By = "queue") -> pl.DataFrame:
    """How long the applications submitted in a history's period waited, and how long they ran.

    One that still waits, or was cancelled in the queue, waited at least as long as it was seen to. The wait figures
    count it so, by the Kaplan-Meier estimate. A figure past the longest wait that ended in a start is a lower bound.

    Args:
        history: From `read_yunikorn` or `read_sacct`.
        by: `"queue"`, `"user"`, or a list of both.

    Returns:
        A row per group, with its counts and the mean, median, 95th percentile and maximum, in seconds. Columns such
        as `p95_is_lower_bound` say which waits are only known to be at least that.

    Example:
        >>> waits = wb.wait_times(wb.read_yunikorn("data/scheduler/week"))
        >>> waits.sort("p95_wait_s")["queue"].last()
        'root.research'
    """
    check_history(history)
    keys, run_s, is_waiting = groupings(by), pl.col("run_s"), pl.col("state").is_in(WAITING_STATES)
    applications = _with_waits_so_far(history)
    counts = applications.group_by(keys).agg(
        *(run_s.quantile(share, "linear").alias(f"{name}_run_s") for name, share in _QUANTILES.items()),
        mean_run_s=run_s.mean(),
        max_run_s=run_s.max(),
        applications=pl.len(),
        started=pl.col("wait_s").count(),
        waiting=is_waiting.sum(),
        held=(is_waiting & pl.col("is_held")).sum(),
        oldest_waiting_s=pl.col("so_far_s").filter(is_waiting).max(),
    )
    # Where the source does not say when applications started, the few that wait would pass for all.
    can_tell = pl.col("wait_s").is_not_null().any() | pl.col("never_ran").all()
    waits = _estimated(_in_each_queue(applications, keys).filter(can_tell.over(keys)), keys)
    table = counts.join(waits, on=keys, how="left", nulls_equal=True)
    return WAIT_TIMES.arrange(table).select(*keys, *WAIT_TIMES.dtypes).sort(keys)


def _with_waits_so_far(history: SchedulerHistory) -> pl.DataFrame:
    """The period's applications, with `so_far_s` for those that were in the queue and have not started."""
    state, eligible = pl.col("state"), pl.col("eligible_time")
    has_no_start = pl.col("start_time").is_null() & (pl.col("allocations").fill_null(0) == 0)
    gave_up = state.is_in(["Cancelled", "Deadline"]) & has_no_start
    was_queued = (state.is_in(WAITING_STATES) & pl.col("wait_s").is_null()) | gave_up
    so_far_s = seconds_between(pl.max_horizontal("submit_time", eligible), known_end(history))
    # Slurm gives a job that is held, or behind a dependency, no time of eligibility.
    said_held = history.requests.filter(pl.col("message").str.contains(HELD))["application"].implode()
    is_held = (eligible.is_null() & ((eligible.count() > 0) | pl.col("application").is_in(said_held))) | (so_far_s < 0)
    return history.applications.with_columns(
        so_far_s=pl.when(was_queued & ~is_held).then(so_far_s),
        never_ran=(was_queued | (state == "Rejected")).fill_null(False),
        is_held=is_held,
    ).filter((pl.col("submit_time") >= time_literal(history.start)).fill_null(True))


def _in_each_queue(applications: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Slurm lists a job under `a,b` until it starts in one, so each would seem to have only the jobs that started."""
    key = next((key for key in keys if key in ("queue", "partition")), None)
    if key is None:
        return applications
    in_several = applications.filter(pl.col(key).str.contains(",", literal=True), "never_ran")
    copies = in_several.with_columns(pl.col(key).str.split(",")).explode(key, empty_as_null=False)
    return pl.concat([applications, copies])


def _estimated(applications: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Kaplan-Meier: a wait with no start passes its weight on to the longer waits of its group.

    Past the last start there is nothing to go by, so each wait there keeps its weight, at its length so far.
    """
    seconds, is_open = pl.col("seconds"), pl.col("is_open")
    waits = applications.select(*keys, seconds=pl.coalesce("wait_s", "so_far_s"), is_open=pl.col("wait_s").is_null())
    waits = waits.drop_nulls("seconds").sort("seconds", "is_open")
    keeps_weight = ~is_open | ((~is_open).cum_sum(reverse=True) == 0)
    survival = (1 - keeps_weight / seconds.cum_count(reverse=True)).cum_prod()
    waits = waits.with_columns(left=survival.over(keys))
    left = pl.col("left")

    def at(column: pl.Expr, rank: pl.Expr) -> pl.Expr:
        """Of the wait that would have this rank, from 0, if all were known."""
        return column.filter((1 - left) * pl.len() >= rank + 0.5).first()

    figures = {
        "mean_wait_s": (seconds * (left.shift(fill_value=1.0) - left)).sum(),
        "max_wait_s": seconds.last(),
        **dict.fromkeys(("mean_is_lower_bound", "max_is_lower_bound"), is_open.last()),
    }
    for name, share in _QUANTILES.items():
        rank = share * (pl.len() - 1)
        below, above = at(seconds, rank.floor()), at(seconds, rank.ceil())
        figures[f"{name}_wait_s"] = below + (above - below) * (rank - rank.floor())
        figures[f"{name}_is_lower_bound"] = at(is_open, rank.ceil())
    return waits.group_by(keys).agg(**figures)

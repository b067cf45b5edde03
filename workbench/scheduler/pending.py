"""Why applications wait."""

import polars as pl

from workbench.scheduler.applications import known_end
from workbench.scheduler.capacity import with_ancestors
from workbench.scheduler.completion import tie_to_applications
from workbench.scheduler.history import Moment, SchedulerHistory, as_time, check_history, seconds_between, time_literal
from workbench.scheduler.schemas import APPLICATION, QUEUE, RESOURCES, RUN, SUBMIT_TIME, USER, WAITING_STATES
from workbench.tables import Column, Schema

PENDING_REASONS = Schema(
    "wb.pending_reasons()",
    "an application and one reason for its wait",
    APPLICATION,
    SUBMIT_TIME,
    QUEUE,
    USER,
    Column("reason", pl.String, "the kind of obstacle; 'not recorded' if nothing shows one"),
    Column("evidence", pl.String, "scheduler if it said so; inferred if taken from the queue's limits at the time"),
    Column("message", pl.String, "the scheduler's last words on it, or the queue whose limit was reached"),
    Column("wait_s", pl.Float64, "the application's whole wait, or its wait so far"),
)

HELD = r"^(Dependency|JobHeld|BeginTime)"
# The first pattern that a message matches names its reason. Slurm's reasons are single words.
_REASONS = {
    "application limit": r"CANNOTRUN_QUEUE|max\w* ?(running )?app|(Max|Grp)Jobs",
    "user or group quota": r"CANNOTRUN_QUOTA|user.{0,12}quota|^(Assoc|QOS)",
    "queue quota": r"queue.{0,12}(quota|headroom)|headroom|^Partition.*Limit",
    "node constraints": r"affinity|taint|selector|predicate|volume|unschedulable|ReqNodeNotAvail|BadConstraints",
    "no room on nodes": r"insufficient|does not fit|too many pods|^Resources$",
    "preemption": r"preempt",
    "behind others": r"^Priority$",
    "held or dependent": HELD,
}


def pending_reasons(history: SchedulerHistory, at: Moment | None = None) -> pl.DataFrame:
    """Why applications were pending.

    Args:
        history: From `read_yunikorn` or `read_sacct`.
        at: A time, for only those that were waiting then. By default, all that were seen to wait in the period.

    Returns:
        A row per application and `reason`, with how long it waited as `wait_s`.

    Example:
        >>> wb.pending_reasons(wb.read_yunikorn("data/scheduler/week"))["reason"].mode().to_list()
        ['queue quota']
    """
    check_history(history)
    moment = time_literal(history.end if at is None else as_time(at))
    applications = history.applications.with_columns(waited_until=pl.coalesce("start_time", known_end(history)))
    requests, waiting = history.requests, pl.col("state").is_in(WAITING_STATES)
    said = _said(history)
    if at is not None:
        began = (pl.coalesce("request_time", "first_seen") <= moment).fill_null(True)
        requests = requests.filter(began, pl.col("last_seen") >= moment)
        said = said.filter((pl.col("time") <= moment).fill_null(True))
        can_tell = waiting | pl.col("start_time").is_not_null()
        waiting = can_tell & (pl.col("submit_time") <= moment) & (pl.col("waited_until") >= moment)
    asking = pl.concat([requests.select(RUN), *([said.select(RUN)] if at is None else [])]).unique()
    pending = (
        applications.join(asking.with_columns(asking=True), on=RUN, how="left", nulls_equal=True)
        .filter(waiting | pl.col("asking"))
        .with_columns(moment=pl.min_horizontal("waited_until", moment))
    )
    explained = pending.select(RUN).unique().join(said.drop("time"), on=RUN, nulls_equal=True)
    explained = explained.unique((*RUN, "reason"), keep="last", maintain_order=True)
    inferred = _inferred(history, pending.join(explained, on=RUN, how="anti", nulls_equal=True))
    reasons = pl.concat([explained, inferred], how="diagonal")
    waited_s = seconds_between("submit_time", "waited_until" if at is None else "moment")
    table = pending.drop("message").join(reasons, on=RUN, how="left", nulls_equal=True)
    table = table.with_columns(pl.col("reason").fill_null("not recorded"), wait_s=pl.when(waited_s >= 0).then(waited_s))
    return table.select(list(PENDING_REASONS.dtypes)).sort("submit_time", "application", "reason")


def _said(history: SchedulerHistory) -> pl.DataFrame:
    """The reasons in request logs and in events, oldest first."""
    events, blocked = history.events, pl.col("detail").str.starts_with("APP_CANNOTRUN")
    told = pl.concat(
        [
            events.filter(blocked).select("time", application="object", message="detail"),
            events.filter(type="request", change="none").select("time", application="reference", message="message"),
        ]
    )
    told = tie_to_applications(told, history.applications, pl.col("time"))
    logged = history.requests.select(*RUN, "message", time="first_seen")
    reason = pl.coalesce(
        *(
            pl.when(pl.col("message").str.contains(f"(?i){words}")).then(pl.lit(name))
            for name, words in _REASONS.items()
        ),
        pl.lit("other"),
    )
    said = pl.concat([logged, told], how="diagonal").drop_nulls("message").sort("time", "message")
    return said.with_columns(reason=reason, evidence=pl.lit("scheduler"))


def _inferred(history: SchedulerHistory, pending: pl.DataFrame) -> pl.DataFrame:
    """The limits that an application's queue, or one above it, had reached at the last poll of its wait."""
    smallest = history.requests.group_by(RUN).agg(pl.col(RESOURCES).min().name.prefix("asked_"))
    queues = history.queues.rename({"queue": "ancestor"}).with_columns(_ordinal("time")).sort("time")
    reached = (
        with_ancestors(pending.select(*RUN, "partition", "queue", _ordinal("moment")))
        .join(smallest, on=RUN, how="left", nulls_equal=True)
        .sort("moment")
        .join_asof(queues, left_on="moment", right_on="time", by=("partition", "ancestor"), check_sortedness=False)
    )
    used_up = []
    for name in RESOURCES:
        used, asked, limit = pl.col(name), pl.col(f"asked_{name}"), pl.col(f"max_{name}")
        used_up.append(pl.coalesce((asked > 0) & (used + asked > limit), (used >= limit) & (limit > 0)))
    reason = (
        pl.when(pl.col("running_applications") >= pl.col("max_applications"))
        .then(pl.lit("application limit"))
        .when(pl.any_horizontal(used_up))
        # The root's maximum is the size of the cluster.
        .then(pl.when(pl.col("parent").is_null()).then(pl.lit("no room on nodes")).otherwise(pl.lit("queue quota")))
    )
    found = reached.select(*RUN, reason=reason, evidence=pl.lit("inferred"), message="ancestor").drop_nulls("reason")
    return found.sort("message").unique((*RUN, "reason"), keep="last")


def _ordinal(column: str) -> pl.Expr:
    """Times in order, with a missing one first."""
    return pl.col(column).dt.epoch("ns").fill_null(0)

"""Two periods, clusters or queue configs side by side."""

from itertools import pairwise

import polars as pl

from workbench.errors import WorkbenchError
from workbench.scheduler.applications import By, gpu_hours, groupings
from workbench.scheduler.capacity import last_poll
from workbench.scheduler.history import SchedulerHistory, check_history
from workbench.scheduler.schemas import PARTITION, QUEUE
from workbench.scheduler.waits import wait_times
from workbench.scheduler.window import recorded_window
from workbench.tables import Column, Schema

_TOTALS = ("applications", "waiting", "gpu_hours", "vcore_hours", "mean_gpus")
_PLACE = ("partition", "queue")
_QUOTAS = pl.col("^(guaranteed|max)_.*$")
FIGURES = (*_TOTALS, "median_wait_s", "p95_wait_s", "median_run_s")
_BOUNDS = {"median_wait_s": "median_is_lower_bound", "p95_wait_s": "p95_is_lower_bound"}

HISTORY_COMPARISON = Schema(
    "wb.compare_histories()",
    "one figure of one group, after the `by` columns",
    Column("figure", pl.String, f"{', '.join(FIGURES)}; mean_gpus compares periods of different length"),
    Column("before", pl.Float64, "in the first history"),
    Column("after", pl.Float64, "in the second"),
    Column("difference", pl.Float64, "after minus before"),
    Column("ratio", pl.Float64, "after over before; null if before is 0"),
    Column("before_is_lower_bound", pl.Boolean, "whether it is a wait that is only known to be at least before"),
    Column("after_is_lower_bound", pl.Boolean, "the same for after"),
)
CONFIG_COMPARISON = Schema(
    "wb.compare_queue_configs()",
    "a setting that differs",
    PARTITION,
    QUEUE,
    Column(
        "setting", pl.String, "a column of queue_configs, a limit or a placement rule; 'queue' for the queue itself"
    ),
    Column("change", pl.String, "added, removed or changed"),
    Column("before", pl.String, "its first value"),
    Column("after", pl.String, "its second value"),
)


def compare_histories(before: SchedulerHistory, after: SchedulerHistory, by: By = "queue") -> pl.DataFrame:
    """Load, waits and GPU-hours of two periods or two clusters, by queue, user or both.

    Args:
        before, after: The histories, such as two parts of one from its `filter`.
        by: `"queue"`, `"user"`, `"partition"`, or a list of them.

    Returns:
        A row per group and figure, with its value before and after. Waits are as in `wait_times`.

    >>> week = wb.read_yunikorn("data/scheduler/week")
    >>> wb.compare_histories(week.filter(end="2025-03-06"), week.filter(start="2025-03-06")).columns[:6]
    ['queue', 'figure', 'before', 'after', 'difference', 'ratio']
    """
    keys = groupings(by)
    old, new = _figures(before, keys, "before"), _figures(after, keys, "after")
    zero = pl.when(pl.col("figure").is_in(_TOTALS)).then(0.0)
    return (
        old.join(new, on=[*keys, "figure"], how="full", coalesce=True, nulls_equal=True)
        .with_columns(pl.col("before", "after").fill_null(zero), pl.col("^.*_is_lower_bound$").fill_null(False))
        .with_columns(
            difference=pl.col("after") - pl.col("before"),
            ratio=pl.when(pl.col("before") > 0).then(pl.col("after") / pl.col("before")),
        )
        .select(*keys, *HISTORY_COMPARISON.dtypes)
        .sort(*keys, pl.col("figure").cast(pl.Enum(FIGURES)))
    )


def compare_queue_configs(before: SchedulerHistory, after: SchedulerHistory | None = None) -> pl.DataFrame:
    """Every queue setting that differs between two histories, or that changed within one, in the same units.

    Args:
        before: A history with queue configs or polled queues.
        after: Another, whose last config is compared with the last of `before`. Without it, each config in `before`
            is compared with the one before it, so a change that was later undone is found too.

    Returns:
        A row per setting. For one history, a first column `time` has the poll that first showed the change.

    >>> changes = wb.compare_queue_configs(wb.read_yunikorn("data/scheduler/week"))
    >>> changes.filter(queue="root.research", setting="max_gpus").select("before", "after").row(0)
    ('160', '80')
    """
    check_history(before)
    if after is None:
        return _changes_within(before)
    check_history(after)
    # Dumps before 1.4 hold no config, but their live queues show the quotas.
    configured = bool(before.queue_configs.height and after.queue_configs.height)
    first, second = (_settings(side, last_poll(_queues(side, configured)), configured) for side in (before, after))
    return _differences(first, second)


def _queues(history: SchedulerHistory, configured: bool) -> pl.DataFrame:
    queues = history.queue_configs if configured or history.queues.is_empty() else history.queues
    if queues.is_empty():
        raise WorkbenchError(f"{history.name} holds no queues to compare. Read a queue config or a state dump.")
    return queues


def _changes_within(history: SchedulerHistory) -> pl.DataFrame:
    configured = history.queue_configs["time"].drop_nulls().n_unique() > 1
    queues = _queues(history, configured).drop_nulls("time")
    tables = [queues.select("time", "partition", "queue", "is_leaf", "properties", _QUOTAS)]
    if configured:
        tables = [queues.drop("checksum"), history.queue_limits, history.placement_rules]
    # Nearly every poll repeats the last, so only those whose content is new are spelt out.
    hashes = pl.concat(table.select("time", content=table.drop("time").hash_rows() // 2**24) for table in tables)
    polls = hashes.join(queues, on="time", how="semi").group_by("time").agg(pl.sum("content")).sort("time")
    new = polls.filter(pl.col("content").ne_missing(pl.col("content").shift()))
    settings = [
        _settings(history, poll, configured)
        for poll in queues.join(new, on="time", how="semi").sort("time").partition_by("time")
    ]
    found = [CONFIG_COMPARISON.empty().select(new["time"].clear(), pl.all())]
    for nth, (earlier, later) in enumerate(pairwise(settings), 1):
        changes = _differences(earlier, later) if configured else _live_changes(earlier, later)
        found.append(new[nth].select("time").join(changes, how="cross", maintain_order="right"))
    return pl.concat(found)


def _live_changes(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Live queues come and go with their users, and the root's maximum follows the nodes. Neither is a setting."""
    lasting = old.join(new, on=_PLACE, how="semi", nulls_equal=True).filter(pl.col("queue") != "root")
    return _differences(lasting, new.join(lasting, on=_PLACE, how="semi", nulls_equal=True))


def _differences(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    keys = ("partition", "queue", "setting")
    change = (
        pl.when(pl.col("before").is_null())
        .then(pl.lit("added"))
        .when(pl.col("after").is_null())
        .then(pl.lit("removed"))
        .otherwise(pl.lit("changed"))
    )
    return (
        first.rename({"value": "before"})
        .join(second.rename({"value": "after"}), on=keys, how="full", coalesce=True, nulls_equal=True)
        .filter(pl.col("before").ne_missing(pl.col("after")))
        .select(*keys, change.alias("change"), "before", "after")
        .sort(keys)
    )


def _figures(history: SchedulerHistory, keys: list[str], side: str) -> pl.DataFrame:
    table, used = wait_times(history, keys), gpu_hours(history, keys)
    window = recorded_window(history)
    hours = (window.end - window.start).total_seconds() / 3600 if window.start and window.end else 0
    means = (used if window is history else gpu_hours(window, keys)).select(
        *keys, mean_gpus=pl.col("gpu_hours") / (hours or 1)
    )
    for other in (used, means):
        table = table.join(other, on=keys, how="full", coalesce=True, nulls_equal=True)
    return pl.concat(
        table.select(
            *keys,
            pl.lit(figure).alias("figure"),
            pl.col(figure).cast(pl.Float64).alias(side),
            (pl.col(_BOUNDS[figure]) if figure in _BOUNDS else pl.lit(False)).alias(f"{side}_is_lower_bound"),
        )
        for figure in FIGURES
    )


def _settings(history: SchedulerHistory, queues: pl.DataFrame, configured: bool) -> pl.DataFrame:
    """A row for each setting that has a value, in one poll of the queues."""

    def listed(table: pl.DataFrame) -> pl.DataFrame:
        spelt = table.with_columns(
            pl.col(pl.Float64).cast(pl.String).str.strip_suffix(".0"), pl.col(pl.Int64).cast(pl.String)
        )
        index = [column for column in (*_PLACE, "kind", "name") if column in table.columns]
        return spelt.unpivot(index=index, variable_name="setting").drop_nulls("value")

    kind = pl.when("is_leaf").then(pl.lit("leaf")).otherwise(pl.lit("parent"))
    settings = [
        queues.select(*_PLACE, setting=pl.lit("queue"), value=kind),
        listed(queues.select(*_PLACE, _QUOTAS, "properties")),
    ]
    if configured:
        current = pl.col("time").dt.epoch("ns").eq_missing(queues["time"].dt.epoch("ns")[0])
        limits = listed(history.queue_limits.filter(current).select(*_PLACE, "kind", "name", _QUOTAS))
        settings += [
            listed(queues.select(*_PLACE, "submit_acl", "admin_acl", "child_template", "partition_settings")),
            limits.select(*_PLACE, pl.format("{} of {} {}", "setting", "kind", "name").alias("setting"), "value"),
            history.placement_rules.filter(current).select(
                "partition",
                queue=pl.lit("root"),
                setting=pl.format("placement rule {}", "position"),
                value=pl.concat_str("rule", "settings", separator=" ", ignore_nulls=True),
            ),
        ]
    return pl.concat(settings)

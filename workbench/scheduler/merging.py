"""Merges overlapping observations. Merging a result again, with any of its parts, changes nothing."""

from collections.abc import Sequence

import polars as pl

from workbench.limits import check_limit
from workbench.scheduler.schemas import FINISHED_STATES, RESOURCES, TABLES, Tables

# Tables with a row per poll, and what identifies a row within one poll.
SNAPSHOT_KEYS = {
    "partitions": ("partition",),
    "queues": ("partition", "queue"),
    "nodes": ("node",),
    "utilization": ("partition", "resource", "bucket"),
    "cluster_utilization": ("partition", "resource"),
    "usage": ("kind", "name", "queue"),
    "health_checks": ("name", "description"),
    "metrics": ("metric", "labels"),
    "stacks": ("goroutine", "depth"),
    "queue_configs": ("partition", "queue"),
    "queue_limits": ("partition", "queue", "kind", "name"),
    "placement_rules": ("partition", "position"),
    "polls": (),
    "state_changes": ("application", "state"),
}
# Tables with a row per thing, however many polls saw it.
_LASTING_KEYS = {
    "allocations": ("application", "allocation", "node"),
    "foreign_allocations": ("allocation", "node"),
    "requests": ("application", "allocation", "message"),
    "clusters": ("start_time", "cluster", "partition"),
}
_EVENT_CONTENT = ("time", "type", "object", "change", "detail", "reference", "message")
_SEEN = {"first_seen": pl.col("first_seen").min(), "last_seen": pl.col("last_seen").max()}


def merge(parts: Sequence[Tables]) -> Tables:
    """One set of tables without duplicates. Where observations differ, the latest wins."""
    merged = {}
    for name in TABLES:
        if frames := [part[name] for part in parts if name in part and part[name].height]:
            check_limit("table_rows", sum(frame.height for frame in frames), f"The {name} table")
            merged[name] = _merged(name, pl.concat(frames)).select(frames[0].columns)
    return merged


def _merged(name: str, table: pl.DataFrame) -> pl.DataFrame:
    if name in SNAPSHOT_KEYS:
        keys = ("time", *SNAPSHOT_KEYS[name])
        return table.unique(keys, keep="last", maintain_order=True).sort(keys)
    if name in _LASTING_KEYS:
        keys = _LASTING_KEYS[name]
        # A node's view of an allocation lacks what its application's view adds.
        known = pl.exclude(*keys, *_SEEN).drop_nulls().last()
        return table.sort("last_seen", maintain_order=True).group_by(keys).agg(known, **_SEEN).sort(keys)
    if name == "history":
        return table.group_by("time").max().sort("time")
    return _events(table) if name == "events" else _applications(table)


def _events(table: pl.DataFrame) -> pl.DataFrame:
    """The stream does not number its events, so a copy without a number yields to one that has it."""
    unnumbered_copy = pl.col("event_id").is_null() & pl.col("event_id").is_not_null().any().over(_EVENT_CONTENT)
    return (
        table.filter(~unnumbered_copy)
        .sort("instance", maintain_order=True)
        .unique((*_EVENT_CONTENT, "event_id"), keep="last")
        .sort("time", "event_id", *_EVENT_CONTENT[1:])
    )


def _applications(table: pl.DataFrame) -> pl.DataFrame:
    """An ID is reused after its application ends, and from 1.7 a live application's submission time can fall.

    So an observation is of a new application only if it was submitted after all earlier ones were last known alive.
    """
    same_id = ("partition", "application")
    seen_alive = pl.when(~pl.col("state").is_in(FINISHED_STATES)).then("last_seen")
    alive_until = pl.coalesce("finish_time", pl.max_horizontal("end_time", seen_alive, "start_time", "submit_time"))
    follows_same_id = pl.all_horizontal(pl.col(key).eq_missing(pl.col(key).shift()) for key in same_id)
    overlaps = pl.col("submit_time") <= pl.col("alive_until").shift()
    same_submission = pl.col("submit_time").eq_missing(pl.col("submit_time").shift())
    combined = {
        **_SEEN,
        **{name: pl.col(name).min() for name in ("submit_time", "start_time")},
        **{name: pl.col(name).max() for name in (*RESOURCES, "gpu_seconds")},  # Completion clears the usage.
        **{name: pl.col(name).drop_nulls().last() for name in ("other_resources", "user", "groups")},
    }
    return (
        table.sort(*same_id, "submit_time", maintain_order=True)
        .with_columns(alive_until=alive_until)
        .with_columns(pl.col("alive_until").cum_max().over(same_id))
        .with_columns(run=(~(follows_same_id & (overlaps.fill_null(False) | same_submission))).cum_sum())
        .sort(pl.max_horizontal("last_seen", "finish_time", "end_time", "start_time"), maintain_order=True)
        .group_by("run")
        .agg(pl.exclude("run", *combined).last(), **combined)
        .sort("submit_time", *same_id)
    )

"""Finds restarts, and the stretches that a history does not cover."""

import polars as pl

from workbench.scheduler.history import seconds_between
from workbench.scheduler.schemas import GAPS, Tables

_HISTORY_PERIOD_S = 60
_LATE = 1.75  # Periods between two samples that mean at least one is missing.


def find_gaps(tables: Tables) -> pl.DataFrame:
    """The `gaps` table of merged tables."""
    events = tables["events"].drop_nulls("instance")
    found = {
        "restart": _restarts(tables["clusters"], events),
        "polls": _missed_polls(tables["polls"]),
        "history": _steps(tables["history"])
        .filter(pl.col("step_s") > _LATE * _HISTORY_PERIOD_S)
        .with_columns(detail=pl.lit("no counts")),
        "events": events.drop_nulls("event_id")
        .sort("instance", "event_id")
        .with_columns(
            start_time=pl.col("time").shift().over("instance"),
            end_time="time",
            lost=pl.col("event_id") - pl.col("event_id").shift(fill_value=-1).over("instance") - 1,
        )
        # What came before the first event of all is only the start of the history.
        .filter(pl.col("lost") > 0, pl.col("time") > pl.col("time").min())
        .with_columns(detail=pl.format("{} events were not fetched", "lost")),
    }
    frames = [table.select("start_time", "end_time", "detail", kind=pl.lit(kind)) for kind, table in found.items()]
    return GAPS.arrange(pl.concat(frames).sort("end_time", "kind"))


def _steps(samples: pl.DataFrame) -> pl.DataFrame:
    steps = samples.with_columns(start_time=pl.col("time").shift(), end_time="time")
    return steps.with_columns(step_s=seconds_between("start_time", "end_time"))


def _missed_polls(polls: pl.DataFrame) -> pl.DataFrame:
    succeeded = pl.col("error").is_null()
    usual_s = seconds_between(pl.col("time").shift(), "time").quantile(0.5, "lower")
    return (
        polls.with_columns(
            start_time=pl.when(succeeded).then("time").forward_fill().shift(),
            end_time="time",
            failure=pl.coalesce("error", pl.col("error").shift()),
            usual_s=usual_s,
        )
        .filter(succeeded | (pl.col("time") == pl.col("time").max()))
        .filter(pl.col("failure").is_not_null() | (seconds_between("start_time", "time") > _LATE * pl.col("usual_s")))
        .with_columns(detail=pl.col("failure").fill_null("no polls"))
    )


def _restarts(clusters: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """A new start time shows a restart, and so does a new event instance; one that both show is listed once."""

    def changes(lives: pl.DataFrame) -> pl.DataFrame:
        return lives.sort("born").select(start_time=pl.col("last").shift(), end_time="born").slice(1)

    by_clock = changes(clusters.drop_nulls("start_time").group_by(born="start_time").agg(last=pl.max("last_seen")))
    by_events = changes(events.group_by("instance").agg(born=pl.min("time"), last=pl.max("time")))
    unseen = by_events.join_asof(by_clock.select(known="end_time"), left_on="end_time", right_on="known").filter(
        (pl.col("known") < pl.col("start_time")).fill_null(True)
    )
    return pl.concat([by_clock, unseen.drop("known")]).with_columns(detail=pl.lit("the scheduler restarted"))

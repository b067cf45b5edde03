"""Applications and allocations as the events tell them, which includes those that came and went between polls."""

import polars as pl

from workbench.scheduler.schemas import ENDING_STATES, FINISHED_STATES, RESOURCES, RUNNING_STATES

_STATES = ("New", "Accepted", *RUNNING_STATES, "Completing", "Failing", "Resuming", "Completed", "Failed", "Expired")
_STATE_OF_DETAIL = {f"APP_{state.upper()}": state for state in _STATES} | {"APP_REJECT": "Rejected"}


def states_in_events(events: pl.DataFrame) -> pl.DataFrame:
    """State changes, with `run` counting the uses of each application ID."""
    added = (pl.col("change") == "add") & pl.col("detail").is_null()
    state = (
        pl.when(added).then(pl.lit("New")).otherwise(pl.col("detail").replace_strict(_STATE_OF_DETAIL, default=None))
    )
    is_new = pl.col("state") == "New"
    return (
        events.filter(type="app")
        .select("time", application="object", state=state.cast(pl.String))
        .drop_nulls()
        .filter(~(is_new & is_new.shift(fill_value=False).over("application")))
        .with_columns(run=is_new.cum_sum().over("application"))
        .with_columns(submit_time=pl.when(is_new).then("time").min().over("application", "run"))
    )


def applications_in_events(events: pl.DataFrame, states: pl.DataFrame) -> pl.DataFrame:
    """A row for each application in `states`, with the span of its changes as `first_change` and `last_change`."""
    time, state = pl.col("time"), pl.col("state")
    finish_time = time.filter(state.is_in(FINISHED_STATES)).min()
    queues = events.filter(detail="QUEUE_APP", change="add").select("time", application="reference", queue="object")
    return (
        states.group_by("application", "run")
        .agg(
            pl.col("submit_time").first(),
            state.last(),
            start_time=time.filter(state.is_in(RUNNING_STATES)).min(),
            end_time=pl.when(state.last().is_in(ENDING_STATES + FINISHED_STATES)).then(
                pl.coalesce(time.filter(state.is_in(ENDING_STATES)).max(), finish_time)
            ),
            finish_time=finish_time,
            first_change=time.min(),
            last_change=time.max(),
        )
        .sort("first_change")
        .join_asof(
            queues,
            left_on="first_change",
            right_on="time",
            by="application",
            strategy="nearest",
            check_sortedness=False,
        )
        .drop("time")
    )


def allocations_in_events(events: pl.DataFrame) -> pl.DataFrame:
    """Each allocation's node, size and exact times."""
    time, change = pl.col("time"), pl.col("change")
    nodes = events.filter(detail="NODE_ALLOC").group_by(allocation="reference").agg(node=pl.col("object").last())
    return (
        events.filter(pl.col("type") == "app", pl.col("detail").str.contains("^(APP_ALLOC$|ALLOC_)"))
        .group_by(application="object", allocation="reference")
        .agg(
            pl.col(*RESOURCES, "other_resources").first(),
            added=time.filter(change == "add").min(),
            removed=time.filter(change == "remove").max(),
        )
        .join(nodes, on="allocation", how="left")
    )

"""What polling a scheduler would have seen, from its applications and allocations."""

import numpy as np
import polars as pl

from workbench.scheduler.capacity import with_ancestors
from workbench.scheduler.history import SchedulerHistory
from workbench.scheduler.schemas import RUN, TABLES, Tables
from workbench.studies.cluster.host_tree import HostTree
from workbench.tables import UTC_TIME

POLLS = 200


def polled_tables(history: SchedulerHistory, tree: HostTree) -> Tables:
    jobs = history.applications.drop_nulls("start_time")
    first_ns, last_ns = jobs.select(pl.min("submit_time").cast(pl.Int64), pl.max("end_time").cast(pl.Int64)).row(0)
    times_ns = first_ns + (last_ns - first_ns) // POLLS // 1000 * 1000 * np.arange(POLLS)
    times = pl.DataFrame({"time": np.unique(times_ns)}).cast(UTC_TIME)

    def totals(spans: pl.DataFrame, keys: pl.DataFrame, start: str, end: str, amount: pl.Expr) -> pl.Series:
        """For each key and then each poll, the sum over the spans that are under way."""
        spans = spans.join(keys.with_row_index("key"), on=keys.columns)
        steps = np.zeros((keys.height, times.height + 1))
        for edge, sign in ((start, 1), (end, -1)):
            poll = times["time"].search_sorted(spans[edge]).to_numpy()
            np.add.at(steps, (spans["key"].to_numpy(), poll), sign * spans.with_columns(n=amount)["n"].to_numpy())
        return pl.Series(steps.cumsum(1)[:, :-1].ravel().round(6) + 0.0)

    running, gpus, one = ("start_time", "end_time"), pl.col("gpus"), pl.lit(1)
    hosts = np.sort(tree.in_order)
    names = pl.DataFrame({"node": pl.Series(tree.names)[hosts]})
    nodes = names.with_columns(rack=pl.Series(tree.rack_names)[tree.rack[hosts]]).join(times, how="cross")
    nodes = nodes.with_columns(
        host="node",
        schedulable=True,
        gpus=tree.usual_width,
        allocated_gpus=totals(history.allocations, names, *running, gpus),
        occupied_gpus=0,
    ).with_columns(available_gpus=gpus - pl.col("allocated_gpus"))

    in_queues = with_ancestors(jobs.with_columns(own="queue")).drop("queue").rename({"ancestor": "queue"})
    keys = in_queues.select("partition", "queue").unique().sort("partition", "queue")
    queues = keys.join(times, how="cross").with_columns(
        parent=pl.col("queue").str.extract(r"^(.*)\.[^.]*$"),
        is_leaf=pl.col("queue").is_in(jobs["queue"].unique().implode()),
        running_applications=totals(in_queues, keys, *running, one),
        gpus=totals(in_queues, keys, *running, gpus),
        pending_gpus=totals(in_queues, keys, "submit_time", "start_time", gpus),
    )

    whole = pl.DataFrame({"whole": [True]})
    applications, containers = (
        totals(table.with_columns(whole=True), whole, *running, one) for table in (jobs, history.allocations)
    )
    entered = {"submit_time": "Pending", "start_time": "Running", "end_time": "Completed"}
    changes = pl.concat(jobs.select(*RUN, time=time, state=pl.lit(state)) for time, state in entered.items())
    waits = jobs.filter(pl.col("wait_s") > 0).select(
        *RUN, "gpus", request_time="submit_time", first_seen="submit_time", last_seen="start_time"
    )
    tables = {
        "polls": times,
        "nodes": nodes.sort("time", maintain_order=True),
        "queues": queues.sort("time", maintain_order=True),
        "history": times.with_columns(applications=applications, containers=containers),
        "state_changes": changes.sort("time", maintain_order=True),
        "requests": waits.with_columns(message=pl.lit("Resources")),
    }
    return {name: TABLES[name].arrange(table) for name, table in tables.items()}

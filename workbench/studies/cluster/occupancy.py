"""Who held which GPUs of a fabric, and when."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.ranks import match_hosts
from workbench.notices import Notice, assumption, warning
from workbench.scheduler.history import Moment, SchedulerHistory, as_time, time_literal
from workbench.scheduler.schemas import RUN
from workbench.studies.cluster.host_tree import HostTree
from workbench.tables import UTC_TIME, Column, Schema
from workbench.wording import counted

Period = str | tuple[Moment | None, Moment | None]
Span = tuple[int, int]
"""From one time up to another, in nanoseconds."""

UNMATCHED_NODES = Schema(
    "replay.unmatched_nodes",
    "a scheduler node that is not a host of the fabric",
    Column("node", pl.String, "the scheduler's name for it"),
    Column("applications", pl.List(pl.String), "the applications that were simulated without it"),
)
ALWAYS: Span = (0, np.iinfo(np.int64).max - 1)


class Tenant(NamedTuple):
    """A job at one moment."""

    job: int  # Its row of `Occupancy.jobs`.
    hosts: np.ndarray
    counts: np.ndarray  # Its endpoints on each.
    ranks: np.ndarray  # Those, as positions in `fabric.endpoints`.
    weight: float

    def shuffled(self, seed: int) -> "Tenant":
        """With its ranks on its hosts in a random order, which is the same at every moment."""
        lots = np.random.default_rng([seed, 4, self.job]).random(len(self.hosts))
        return self._replace(ranks=self.ranks[np.argsort(lots.repeat(self.counts), kind="stable")])


@dataclass(frozen=True, eq=False)
class Occupancy:
    tree: HostTree
    jobs: pl.DataFrame  # The applications that held a host, in order of submission.
    held: pl.DataFrame  # job, host, gpus, weight, start and end of each allocation, cut to the span.
    unmatched_nodes: pl.DataFrame
    notices: tuple[Notice, ...]

    @cached_property
    def sizes(self) -> pl.DataFrame:
        """For each of `jobs`: its hosts, its racks, and its GPU time in any unit."""
        held = self.held.with_columns(rack=self.tree.rack[self.held["host"].to_numpy()])
        gpu_time = (pl.col("weight") * (pl.col("end") - pl.col("start"))).sum()
        return held.group_by("job").agg(hosts=pl.n_unique("host"), racks=pl.n_unique("rack"), time=gpu_time).sort("job")

    def tenants_at(self, time_ns: int) -> list[Tenant]:
        """Jobs that share a host get different endpoints, as far as it has them."""
        shares = self.held.filter(pl.col("start") <= time_ns, pl.col("end") > time_ns).group_by("job", "host")
        table = shares.agg(pl.sum("gpus").ceil().cast(pl.Int64), pl.sum("weight")).sort("job", "host")
        table = table.with_columns(skipped=(pl.col("gpus").cum_sum() - pl.col("gpus")).over("host"))
        job, host, gpus, weight, skipped = (column.to_numpy() for column in table)
        counts = np.clip(gpus, 1, self.tree.width[host])
        ranks, first_rank = self.tree.ranks(host, counts, skipped), np.append(0, counts.cumsum())
        edges = np.flatnonzero(np.diff(job, prepend=-1, append=-1))
        return [
            Tenant(int(job[a]), host[a:b], counts[a:b], ranks[first_rank[a] : first_rank[b]], weight[a:b].sum())
            for a, b in pairwise(edges)
        ]


def moment_span(history: SchedulerHistory, at: Moment | None) -> Span:
    """By default, the first moment at which the most allocations ran."""
    if at is not None:
        time_ns = _nanoseconds(at)
        return time_ns, time_ns + 1
    spans = _spans(history, ALWAYS)
    edges = pl.concat([spans.select(time="end", step=-1), spans.select(time="start", step=1)]).sort("time", "step")
    time_ns = edges["time"][edges["step"].cum_sum().arg_max() or 0] if edges.height else 0
    return time_ns, time_ns + 1


def period_span(period: Period) -> Span:
    if isinstance(period, str) and period.strip().casefold() == "all":
        return ALWAYS
    if not isinstance(period, tuple | list) or len(period) != 2:
        raise WorkbenchError(f'period is "all" or (start, end), as in ("2025-03-04", "2025-03-05"), not {period!r}.')
    start, end = (
        bound if moment is None else _nanoseconds(moment) for moment, bound in zip(period, ALWAYS, strict=True)
    )
    if start >= end:
        raise WorkbenchError(f"The period from {period[0]} to {period[1]} is empty. Give an end after the start.")
    return start, end


def time_of(time_ns: int) -> datetime | None:
    """None in a history that has no times."""
    return pl.Series([time_ns]).cast(UTC_TIME)[0] if time_ns else None


def occupancy_of(
    history: SchedulerHistory,
    tree: HostTree,
    span: Span = ALWAYS,
    hosts: Mapping[str, str] | None = None,
    *,
    needs_gpus: bool = False,
    needs_network: bool = False,
) -> Occupancy:
    """With `needs_gpus`, jobs without any are left out; if the history counts none at all, hosts are whole.

    With `needs_network`, jobs run without their hosts that are cut off.
    """
    spans = _spans(history, span)
    if spans.is_empty():
        when = "" if span == ALWAYS or not span[0] else f" at {time_of(span[0]):%Y-%m-%d %H:%M}"
        when = " in that period" if span != ALWAYS and span[1] > span[0] + 1 else when
        covers = (
            f" It covers {history.start:%Y-%m-%d %H:%M} to {history.end:%Y-%m-%d %H:%M} UTC." if history.end else ""
        )
        raise WorkbenchError(
            f"{history.name} shows no allocation on a named node{when}.{covers} Choose a time at which jobs ran, and a "
            "history that has their nodes. wb.schedule gives nodes to one that has none."
        )
    numbers = _host_numbers(spans["node"].unique().sort().to_list(), tree, hosts or {})
    spans = spans.with_columns(host=pl.col("node").replace_strict(numbers, default=None, return_dtype=pl.Int64))
    unmatched = spans.filter(pl.col("host").is_null()).group_by("node")
    unmatched_nodes = UNMATCHED_NODES.arrange(unmatched.agg(applications=pl.col("application").unique().sort()))
    unmatched_nodes, spans, notices = unmatched_nodes.sort("node"), spans.drop_nulls("host"), []
    if unmatched_nodes.height:
        names, jobs = some(unmatched_nodes["node"]), unmatched_nodes["applications"].explode(empty_as_null=False)
        text = f"The fabric has no host for {counted(unmatched_nodes.height, 'node')} ({names}), so"
        text += f" {counted(jobs.n_unique(), 'job')} ran without them, or not at all."
        notices.append(warning("unmatched-nodes", text, "See .unmatched_nodes, and pass hosts={node: host}."))
    if needs_network and (is_lost := tree.is_cut_off[spans["host"].to_numpy()]).any():
        lost, spans = spans.filter(is_lost), spans.filter(~is_lost)
        nodes = lost["node"].unique().sort()
        text = f"The fabric has no live path to {counted(len(nodes), 'host')} ({some(nodes)})"
        if spans.is_empty():
            raise WorkbenchError(f"{text}, and no job ran elsewhere. wb.lint_fabric lists the faults.")
        text += f", so {counted(lost['application'].n_unique(), 'job')} ran without them, or not at all."
        notices.append(warning("cut-off-hosts", text, "wb.lint_fabric lists the faults."))
    if needs_gpus and not spans["gpus"].sum():
        spans = spans.with_columns(gpus=tree.width[spans["host"].to_numpy()] * 1.0)
        notices.append(assumption("whole-hosts", "No job here is known to hold GPUs, so each is given whole hosts."))
    elif needs_gpus and len(idle := spans.filter(pl.sum("gpus").over(RUN) == 0)["application"].unique().sort()):
        notices.append(assumption("no-gpus", f"{counted(len(idle), 'job')} without GPUs are left out: {some(idle)}."))
    spans = spans.filter(pl.col("gpus") > 0) if needs_gpus else spans

    runs = spans.select(RUN).unique().sort(*reversed(RUN))
    held = spans.join(runs.with_row_index("job"), on=RUN, nulls_equal=True, maintain_order="left")
    weight = pl.when(pl.col("gpus") > 0).then("gpus").otherwise(1.0)
    held = held.select(pl.col("job").cast(pl.Int64), "host", "gpus", "start", "end", weight=weight)
    rows = runs.join(history.applications.unique(RUN), on=RUN, how="left", nulls_equal=True, maintain_order="left")
    return Occupancy(tree, rows, held, unmatched_nodes, tuple(notices))


def _nanoseconds(moment: Moment) -> int:
    return pl.select(time_literal(as_time(moment)).cast(pl.Int64)).item()


def _spans(history: SchedulerHistory, span: Span) -> pl.DataFrame:
    """An allocation whose start or end is unknown has no bound on that side."""

    def bounds(column: str, moment: datetime | None, limit: int) -> list[pl.Expr]:
        return [pl.col(column).cast(pl.Int64), time_literal(moment).cast(pl.Int64), pl.lit(limit, pl.Int64)]

    start = pl.max_horizontal(bounds("start_time", history.start, 0))
    end = pl.min_horizontal(bounds("end_time", history.end, ALWAYS[1]))
    allocations = history.allocations.filter(~pl.col("placeholder").fill_null(False))
    # What a single poll saw has no length, but did run at that poll.
    ends = {"start": start.clip(span[0]), "end": (end + (end == start)).clip(upper_bound=span[1])}
    spans = allocations.drop_nulls(["node", "application"]).select(*RUN, "node", pl.col("gpus").fill_null(0), **ends)
    return spans.filter(pl.col("start") < pl.col("end"))


def _host_numbers(nodes: list[str], tree: HostTree, given: Mapping[str, str]) -> dict[str, int]:
    numbers = {name: number for number, name in enumerate(tree.names)}
    if not isinstance(given, Mapping):
        raise WorkbenchError(
            f"hosts gives a host for each node, as in {{'n5': 'host5'}}, not a {type(given).__name__}."
        )
    if unknown := [host for host in given.values() if host not in numbers]:
        raise WorkbenchError(f"hosts names {some(unknown)}, but the fabric's hosts are {some(numbers)}.")
    named = match_hosts([node for node in nodes if node not in given], numbers)
    named |= {node: given[node] for node in nodes if node in given}
    if not named:
        raise WorkbenchError(
            f"None of the nodes {some(nodes)} is a host of the fabric, which has {some(numbers)}. Pass "
            "hosts={node: host}, or place the jobs on this fabric with wb.schedule (for a report, --schedule tree)."
        )
    return {node: numbers[host] for node, host in named.items()}

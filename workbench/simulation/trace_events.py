"""Writes a run in the trace-event format, which Perfetto and Chrome open."""

import heapq
from pathlib import Path

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.files import PathLike, write_text
from workbench.notices import raise_warnings, warning
from workbench.simulation.result import Result
from workbench.simulation.timing import flow_rows

MOST_FLOWS = 200_000
"""More make a file that is slow to open, at about 200 bytes each."""


def write_timeline(result: Result, path: PathLike, *, flows: bool | None = None) -> Path:
    """Write a run's steps and flows as a timeline for Perfetto (ui.perfetto.dev) or `chrome://tracing`.

    Each kind of step has a group of tracks, and so has each host for the flows that it sends. Whatever overlaps in
    time is on separate tracks.

    Args:
        result: From `wb.simulate`.
        path: Where to write the JSON; it is gzipped if this ends in `.gz`.
        flows: Whether to write each flow too. By default, if there are at most 200,000.

    Returns:
        The path.

    >>> wb.write_timeline(wb.simulate(wb.fat_tree(4), wb.all_reduce(32, "1GB")), "run.json").name
    'run.json'
    """
    if not isinstance(result, Result):
        raise WorkbenchError(f"Expected a result of wb.simulate as the first argument, not {type(result).__name__}.")
    if not isinstance(flows, bool | None):
        raise WorkbenchError(f"flows is True, False or None, not {flows!r:.40}.")
    count = int(flow_rows(result._program).sum())
    if flows is None and not (flows := count <= MOST_FLOWS):
        text = f"Wrote only the steps, and not the run's {count:,} flows."
        raise_warnings([warning("timeline-flows", text, "Pass flows=True for a large file, or flows=False.")])
    details = pl.struct("step", "iteration", "group", "algorithm", "ranks", "bytes", "busbw_gbytes_per_s")
    steps = result.steps.select(
        "name", "start_s", "finish_s", cat="kind", process="Steps: " + pl.col("kind"), args=details
    )
    parts = [steps, _flows(result)] if flows else [steps]
    lines, first_pid = [], 1
    for part in parts:
        events, processes = _events(part, first_pid)
        lines.append(events)
        first_pid += processes
    return write_text(path, '{"traceEvents": [\n' + ",\n".join(filter(None, lines)) + "\n]}\n")


def _flows(result: Result) -> pl.DataFrame:
    table, nodes = result.flows, result.fabric.nodes
    senders = result.fabric.node_rows(table["source"])
    return table.select(
        "name",
        "start_s",
        "finish_s",
        cat=pl.lit("flow"),
        process="Flows from " + nodes["host"].gather(senders),
        args=pl.struct("source", "target", "bytes", "step", "iteration"),
    )[np.argsort(senders, kind="stable")]


def _events(slices: pl.DataFrame, first_pid: int) -> tuple[str, int]:
    """A line of JSON for each slice and for each group's name, and the number of groups."""
    if not slices.select(pl.col("finish_s").is_finite().all()).item():
        raise WorkbenchError("The run never ends, so it has no timeline. See its warnings.")
    groups = slices.select(pl.col("process").unique(maintain_order=True))
    groups = groups.with_columns(pid=pl.int_range(pl.len()) + first_pid)
    # Whole nanoseconds, as Perfetto keeps them, so that slices that touch do not overlap.
    start_ns, finish_ns = ((pl.col(name) * 1e9).round().cast(pl.Int64) for name in ("start_s", "finish_s"))
    slices = slices.join(groups, on="process", maintain_order="left").with_columns(start=start_ns, finish=finish_ns)
    slices = slices.sort("pid", "start", "finish", maintain_order=True)
    slices = slices.with_columns(track=_tracks(slices))
    # A thread's id must be its own in the whole file.
    slices = slices.with_columns(tid=pl.struct("pid", "track").rank("dense").cast(pl.Int64) + (first_pid > 1) * 10**8)
    tracks = slices.unique("tid", keep="first", maintain_order=True)
    parts = [
        groups.select("pid", ph=pl.lit("M"), name=pl.lit("process_name"), args=pl.struct(name="process")),
        groups.select("pid", ph=pl.lit("M"), name=pl.lit("process_sort_index"), args=pl.struct(sort_index="pid")),
        tracks.select("pid", "tid", ph=pl.lit("M"), name=pl.lit("thread_name"), args=pl.struct(name="cat")),
        slices.select(
            "name",
            "cat",
            "pid",
            "tid",
            ph=pl.lit("X"),
            ts=pl.col("start") / 1000,
            dur=(pl.col("finish") - pl.col("start")) / 1000,
            args="args",
        ),
    ]
    return "".join(part.write_ndjson() for part in parts).rstrip("\n").replace("\n", ",\n"), groups.height


def _tracks(slices: pl.DataFrame) -> pl.Series:
    """For slices in order of start, the first track of its group that is free."""
    tracks, last_pid = [], None
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for pid, start, finish in slices.select("pid", "start", "finish").iter_rows():
        if pid != last_pid:
            busy, free, last_pid = [], [], pid
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        tracks.append(heapq.heappop(free) if free else len(busy))
        heapq.heappush(busy, (finish, tracks[-1]))
    return pl.Series(tracks, dtype=pl.Int64)

"""The job's run before and its run after, and what ran beside each, from the scheduler's history."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, suggest
from workbench.fabric.ranks import match_hosts
from workbench.scheduler.applications import known_end
from workbench.scheduler.history import SchedulerHistory
from workbench.scheduler.schemas import RUN


@dataclass(frozen=True)
class Run:
    """`hosts` have the fabric's names and order. `run_s` is known only for a run that completed."""

    application: str
    name: str
    hosts: list[str]
    start: datetime
    end: datetime
    run_s: float | None
    neighbours: list["Run"] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.application if self.name == self.application else f"{self.application} ({self.name})"


def find_runs(
    histories: tuple[SchedulerHistory | None, SchedulerHistory | None],
    job: Any,
    hosts: list[str],
    workload_hosts: Collection[str] | None,
    notes: list[str],
) -> tuple[Run | None, Run | None]:
    """One history may serve both sides. `job` is an ID or a name, or one for each side, or None to find it."""
    first, last = histories[0] or histories[1], histories[1] or histories[0]
    if first is None or last is None:
        if job is not None:
            raise WorkbenchError("job names a job in the scheduler's history, but none was given. Add sacct's output.")
        return None, None
    earlier = _runs(first, hosts, notes)
    later = earlier if last is first else _runs(last, hosts, notes)
    if isinstance(job, list | tuple):
        if len(job) != 2:
            raise WorkbenchError(f"job takes one ID or name, or a pair for before and after, not {len(job)}.")
        before, after = _named(earlier, job[0], first)[0 if last is first else -1], _named(later, job[1], last)[-1]
        return _with_neighbours(before, earlier), _with_neighbours(after, later)
    if job is None and (job := _likeliest_name(earlier, later, workload_hosts, notes)) is None:
        return None, None
    known = {name for run in later for name in (run.application, run.name)}
    if str(job) not in known:  # It may be the ID of the earlier run.
        job = _named(earlier, job, last)[-1].name
    after = _named(later, job, last)[-1]
    namesakes = [run for run in earlier if run.name == after.name and run.start < after.start]
    if not namesakes:
        notes.append(f"The history has no earlier run of {after.label}, so a change of placement cannot be seen.")
        return None, _with_neighbours(after, later)
    return _with_neighbours(namesakes[0 if last is first else -1], earlier), _with_neighbours(after, later)


def _runs(history: SchedulerHistory, hosts: list[str], notes: list[str]) -> list[Run]:
    """Every application that ran on the fabric's hosts, in order of start."""
    allocations = history.allocations.drop_nulls("node")
    matched, order = match_hosts(allocations["node"].unique(), set(hosts)), pl.Enum(hosts)
    if allocations.height and not matched:
        notes.append(f"No node of {history.name}, such as {allocations['node'][0]!r}, is a host of the fabric.")
    host = pl.col("node").replace_strict(matched, default=None, return_dtype=pl.String).cast(order)
    placed = (
        allocations.with_columns(host=host).drop_nulls("host").group_by(RUN).agg(hosts=pl.col("host").unique().sort())
    )
    table = history.applications.join(placed, on=RUN, nulls_equal=True).select(
        "application",
        pl.coalesce("name", "application"),
        "hosts",
        start=pl.coalesce("start_time", "submit_time"),
        end=known_end(history),
        run_s=pl.when(state="Completed").then("run_s"),
    )
    return [Run(*row) for row in table.drop_nulls(["start", "end"]).sort("start", "application").rows()]


def _named(runs: list[Run], job: Any, history: SchedulerHistory) -> list[Run]:
    if found := [run for run in runs if run.application == str(job)] or [run for run in runs if run.name == str(job)]:
        return found
    hint = suggest(job, {name for run in runs for name in (run.application, run.name)})
    raise WorkbenchError(f"{history.name} has no job {job!r} that ran on the fabric's hosts. {hint}")


def _likeliest_name(
    earlier: list[Run], later: list[Run], workload_hosts: Collection[str] | None, notes: list[str]
) -> str | None:
    """The job on just the workload's hosts; or else, of those that ran twice at one size, the one that lost most."""
    first_runs = {(run.name, len(run.hosts)): run for run in reversed(earlier)}
    fitting = [run for run in later if first_runs.get((run.name, len(run.hosts)), run).start < run.start]

    def host_seconds_lost(run: Run) -> float:
        first_s = first_runs.get((run.name, len(run.hosts)), run).run_s
        return len(run.hosts) * max(0.0, run.run_s - first_s) if run.run_s and first_s else 0.0

    if workload_hosts is not None:
        exact = [run for run in [*earlier, *later] if set(run.hosts) == set(workload_hosts)]
        names = {run.name for run in later}
        fitting = [run for run in exact if run.name in names] or [
            run for run in fitting if len(run.hosts) == len(workload_hosts)
        ]
    if not fitting:
        notes.append("No job in the scheduler's history could be told to be this one. Name it with job=.")
        return None
    chosen = max(reversed(fitting), key=lambda run: (host_seconds_lost(run), len(run.hosts)))
    notes.append(f"Took {chosen.name!r} for the job in the scheduler's history. Name another with job=.")
    return chosen.name


def _with_neighbours(run: Run, others: list[Run]) -> Run:
    """A neighbour ran for at least a tenth of the run."""
    least = (run.end - run.start) / 10
    beside = [
        other for other in others if other is not run and min(run.end, other.end) - max(run.start, other.start) >= least
    ]
    return Run(run.application, run.name, run.hosts, run.start, run.end, run.run_s, beside)

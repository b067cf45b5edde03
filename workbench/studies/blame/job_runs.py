"""The job's run before and its run after, and what ran beside each, from the scheduler's history."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from workbench.errors import WorkbenchError, suggest
from workbench.fabric.ranks import match_hosts
from workbench.notices import assumption, warning
from workbench.scheduler.applications import known_end
from workbench.scheduler.history import SchedulerHistory
from workbench.scheduler.schemas import RUN
from workbench.wording import listed

NOISE = 0.02
"""Runs of one job differ by this much, so a smaller slowdown is none, and a cause that costs less is none."""


@dataclass(frozen=True)
class JobRun:
    """`hosts` have the fabric's names and order. `run_s` is known only for a run that completed."""

    application: str
    name: str
    hosts: list[str]
    start: datetime
    end: datetime
    run_s: float | None
    neighbours: list["JobRun"] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.application if self.name == self.application else f"{self.application} ({self.name})"

    def overlap(self, start: datetime, end: datetime) -> timedelta:
        return min(self.end, end) - max(self.start, start)


class RunPair(NamedTuple):
    """Each run is None if it is not known. `candidates` names the jobs to choose from, if none could be chosen."""

    before: JobRun | None = None
    after: JobRun | None = None
    candidates: tuple[str, ...] = ()

    @property
    def slowdown(self) -> float | None:
        first, last = self.before, self.after
        return last.run_s / first.run_s if first and last and first.run_s and last.run_s else None


def find_runs(
    histories: tuple[SchedulerHistory | None, SchedulerHistory | None],
    job: Any,
    hosts: list[str],
    own_hosts: Collection[str] | None,
    *,
    is_slower: bool,
    notes: list[str],
) -> RunPair:
    """One history may serve both sides. `job` is an ID or a name, or one for each side, or None to find it.

    `own_hosts` are those that the user gave the job, and `is_slower` is whether the user said that it is.
    """
    first, last = histories[0] or histories[1], histories[1] or histories[0]
    if first is None or last is None:
        if job is not None:
            raise WorkbenchError("job names a job in the scheduler's history, but none was given. Add sacct's output.")
        return RunPair()
    earlier = _runs(first, hosts, notes)
    later = earlier if last is first else _runs(last, hosts, notes)
    namesakes = defaultdict[str, list[JobRun]](list)
    for run in earlier:
        namesakes[run.name].append(run)
    good_run = 0 if last is first else -1

    def with_earlier(after: JobRun) -> RunPair:
        runs = [run for run in namesakes[after.name] if run.start < after.start]
        return RunPair(runs[good_run] if runs else None, after)

    if isinstance(job, list | tuple):
        if len(job) != 2:
            raise WorkbenchError(f"job takes one ID or name, or a pair for before and after, not {len(job)}.")
        runs = RunPair(_named(earlier, job[0], first)[good_run], _named(later, job[1], last)[-1])
    elif job is None:
        latest = {run.name: run for run in later}
        runs = _likeliest([with_earlier(run) for run in latest.values()], own_hosts, is_slower, notes)
    else:
        if not any(str(job) in (run.application, run.name) for run in later):  # It may be the ID of the earlier run.
            job = _named(earlier, job, last)[-1].name
        runs = with_earlier(_named(later, job, last)[-1])
    if histories[1] is None and runs.before is None:  # One run, in what was saved before, says nothing of now.
        runs = runs._replace(before=runs.after, after=None)
    return runs._replace(before=_with_neighbours(runs.before, earlier), after=_with_neighbours(runs.after, later))


def _runs(history: SchedulerHistory, hosts: list[str], notes: list[str]) -> list[JobRun]:
    """Every application that ran on the fabric's hosts, in order of start."""
    allocations = history.allocations.drop_nulls("node")
    matched, order = match_hosts(allocations["node"].unique(), set(hosts)), pl.Enum(hosts)
    if allocations.height and not matched:
        text = f"No node of {history.name}, such as {allocations['node'][0]!r}, is a host of the fabric."
        notes.append(warning("unknown-hosts", text))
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
    return [JobRun(*row) for row in table.drop_nulls(["start", "end"]).sort("start", "application").rows()]


def _named(runs: list[JobRun], job: Any, history: SchedulerHistory) -> list[JobRun]:
    if found := [run for run in runs if run.application == str(job)] or [run for run in runs if run.name == str(job)]:
        return found
    hint = suggest(job, {name for run in runs for name in (run.application, run.name)})
    raise WorkbenchError(f"{history.name} has no job {job!r} that ran on the fabric's hosts. {hint}")


def _likeliest(jobs: list[RunPair], own_hosts: Collection[str] | None, is_slower: bool, notes: list[str]) -> RunPair:
    """The only job that fits; or else the one that lost most host time. Among others that fit, none is guessed."""

    def last(job: RunPair) -> JobRun:
        assert job.after is not None
        return job.after

    def ran_on(job: RunPair) -> list[set[str]]:
        return [set(run.hosts) for run in (job.before, job.after) if run]

    def host_seconds_lost(job: RunPair) -> tuple[bool, float]:
        """A job that was given fewer hosts is no puzzle, so it comes after those of one size."""
        is_one_size = len(set(map(len, ran_on(job)))) == 1
        return is_one_size, len(last(job).hosts) * (last(job).run_s or 0) * (1 - 1 / (job.slowdown or 1))

    if own_hosts is not None:
        of_its_size = [job for job in jobs if job.before and len(own_hosts) in map(len, ran_on(job))]
        jobs = [job for job in jobs if set(own_hosts) in ran_on(job)] or of_its_size
    jobs = sorted(jobs, key=lambda job: -len(last(job).hosts))
    repeated = [job for job in jobs if job.before] or jobs
    slower = sorted((job for job in jobs if (job.slowdown or 1) >= 1 + NOISE), key=host_seconds_lost, reverse=True)
    fitting = slower or [job for job in repeated if job.slowdown is None] or repeated
    if not fitting or (len(fitting) > 1 and not slower and (is_slower or fitting[0].slowdown is None)):
        return RunPair(candidates=tuple(last(job).name for job in fitting))
    text = f"Took {last(fitting[0]).name!r} for the job in the scheduler's history."
    if len(slower) > 1:
        text += f" Others got slower too: {listed(last(job).name for job in slower[1:])}."
    notes.append((warning if len(slower) > 1 else assumption)("chosen-job", text, "Name another with job=."))
    return fitting[0]


def _with_neighbours(run: JobRun | None, others: list[JobRun]) -> JobRun | None:
    """A neighbour ran for at least a tenth of the run."""
    if run is None:
        return None
    least = (run.end - run.start) / 10
    return replace(run, neighbours=[it for it in others if it is not run and it.overlap(run.start, run.end) >= least])

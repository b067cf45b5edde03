"""Solves a list of jobs in one process. Those that differ only in their numbers are routed once."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from workbench.compile.lower import Program
from workbench.compile.reuse import Recent
from workbench.errors import RoutingError, WorkbenchError
from workbench.notices import Noted, Notice, merged
from workbench.simulation.expanded import Expanded
from workbench.simulation.job import Job
from workbench.simulation.kept import KeptRun, run_name
from workbench.simulation.numerics import Numerics
from workbench.simulation.result import Result
from workbench.simulation.solve import solve
from workbench.simulation.timing import jct_s

JobSource = Job | Callable[[], Job]
Task = tuple[int, JobSource]

# How many programs are kept for later jobs, and how many entries their routes may have together.
MOST_PROGRAMS = 32
MOST_ENTRIES = 10_000_000


@dataclass(frozen=True)
class Outcome(Noted):
    """What became of one job. `times_s` and `measured` have an item for each seed that ran."""

    times_s: tuple[float, ...] = ()
    measured: tuple[Any, ...] = ()
    notices: tuple[Notice, ...] = ()
    settings: dict[str, Any] | None = None  # The job's routing, transport and seed; None if no job could be made.
    failure: BaseException | None = None
    new_runs: tuple[tuple[str, float], ...] = ()  # The names and times that are worth keeping in a folder.

    @property
    def jct_s(self) -> float:
        """The mean over the seeds. A job that failed raises its error here."""
        return fmean(self.checked().times_s)

    @property
    def range_s(self) -> tuple[float, float]:
        return min(self.checked().times_s), max(self.times_s)

    @property
    def error(self) -> str | None:
        """The failure as a table shows it."""
        if self.failure is None:
            return None
        is_ours = isinstance(self.failure, WorkbenchError)
        return str(self.failure) if is_ours else f"{type(self.failure).__name__}: {self.failure}"

    @property
    def is_unreachable(self) -> bool:
        return isinstance(self.failure, RoutingError)

    def checked(self) -> "Outcome":
        if self.failure is not None:
            raise self.failure
        return self


def kept_programs() -> Recent[Program]:
    return Recent(MOST_PROGRAMS, MOST_ENTRIES)


@dataclass(frozen=True)
class Solver:
    """All that a worker needs. `kept` holds the runs that need no simulation, and is None without a folder."""

    numerics: Numerics
    seeds: int
    measure: Callable[[Result], Any] | None
    kept: Mapping[str, KeptRun] | None
    limits: dict[str, int]
    programs: Recent[Program] = field(default_factory=kept_programs)

    def __reduce__(self) -> tuple:
        """Programs are large, and stay behind."""
        return Solver, (self.numerics, self.seeds, self.measure, self.kept, self.limits)

    def outcomes(self, tasks: list[Task]) -> Generator[tuple[int, Outcome], None, None]:
        last: Expanded | None = None
        outcome = Outcome()
        for index, source in tasks:
            settings = None
            try:
                job = source if isinstance(source, Job) else source()
                settings = {"routing": job.routing, "transport": job.transport, "seed": job.seed}
                if last is None or not last.serves(job):
                    last, outcome = Expanded.of(job), Outcome()
                if not (outcome.times_s and _run_alike(job, last.job)):
                    last = Expanded(job, last.graph)
                    outcome = self._outcome(last)
            except Exception as error:  # A source is the user's code, and any fault in it becomes an outcome.
                outcome = Outcome(failure=error)
            yield index, replace(outcome, settings=settings)

    def _outcome(self, first: Expanded) -> Outcome:
        job, times_s, measured, new_runs = first.job, [], [], []
        of_replicas: tuple[Notice, ...] = ()
        for seed in range(job.seed, job.seed + (self.seeds if job.is_hashed else 1)):
            expanded = first if seed == job.seed else Expanded(job.replace(seed=seed), first.graph)
            name = None if self.kept is None else self._name(expanded.key(), expanded)
            if self.kept and name and name in self.kept:
                times_s.append(self.kept[name].jct_s)
                continue
            expanded, program = expanded.compiled(self._program)
            of_replicas = of_replicas or expanded.of_replicas
            solution = solve(program, expanded.parameters, self.numerics)
            times_s.append(float(jct_s(program, solution.timing)))
            if self.measure is not None:
                measured.append(self.measure(Result(expanded, program, self.numerics, solution)))
            if name is not None:
                new_runs.append((name, times_s[-1]))
        notices = merged(first.notices, of_replicas, self.numerics.notices)
        return Outcome(tuple(times_s), tuple(measured), notices, new_runs=tuple(new_runs))

    def _program(self, expanded: Expanded) -> Program:
        return self.programs.get(expanded.key(), expanded.program, lambda made: made.entries)

    def _name(self, key: tuple, expanded: Expanded) -> str:
        # An exact answer does not depend on the kernel or the device.
        numerics = self.numerics
        accuracy = None if numerics.is_exact else (numerics.tolerance, numerics.precision, numerics.kernel)
        return run_name(key, expanded.parameters, accuracy)


def _run_alike(job: Job, other: Job) -> bool:
    """For two jobs with the same transfers."""
    has_same_routes = job.routing == other.routing and (job.seed == other.seed or not job.is_hashed)
    return has_same_routes and job.background is other.background and job.notices == other.notices

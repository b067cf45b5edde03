"""Solves a list of jobs in one process. Those that differ only in their numbers are routed once."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from statistics import fmean
from typing import Any, NamedTuple

from workbench.compile.lower import Program
from workbench.compile.reuse import Recent
from workbench.errors import RoutingError, WorkbenchError
from workbench.notices import Noted, Notice, merged
from workbench.simulation.expanded import Expanded
from workbench.simulation.job import Job
from workbench.simulation.kept import KeptRun, run_name
from workbench.simulation.numerics import Numerics
from workbench.simulation.result import Result
from workbench.simulation.solve import Solution, Solving, solve, solve_together
from workbench.simulation.timing import jct_s

JobSource = Job | Callable[[], Job]
Task = tuple[int, JobSource]

# How many programs are kept for later jobs, and how many entries their routes may have together.
MOST_PROGRAMS = 32
MOST_ENTRIES = 10_000_000
# A batch for an accelerator is solved once its routes have this many entries. Padding gives a small run the second.
ENTRIES_PER_BATCH = 8_000_000
LEAST_ENTRIES = 1024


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
        """Each job's outcome as soon as it is known: at once on the CPU, and when a batch is full on an accelerator."""
        batch, pending = _Batch(self.numerics), []
        last: Expanded | None = None
        for index, source in tasks:
            settings = None
            try:
                job = source if isinstance(source, Job) else source()
                settings = {"routing": job.routing, "transport": job.transport_name, "seed": job.seed}
                served = last if last and last.serves(job) else None
                if not (served and _run_alike(job, served.job)):
                    expanded = Expanded(job, served.graph) if served else Expanded.of(job)
                    last, finish_last = expanded, self._begin(expanded, batch)
                finish = finish_last
            except Exception as error:  # A source is the user's code, and any fault in it becomes an outcome.
                finish = partial(Outcome, failure=error)
            pending.append((index, settings, finish))
            if not 0 < batch.entries < ENTRIES_PER_BATCH or index == tasks[-1][0]:
                batch.solve()
                yield from ((index, replace(_outcome(finish), settings=said)) for index, said, finish in pending)
                pending = []

    def _begin(self, first: Expanded, batch: "_Batch") -> Callable[[], Outcome]:
        """Starts a job's runs. What comes back gives their outcome once the batch is solved."""
        job, runs = first.job, list[Callable[[], _Run]]()
        of_replicas: tuple[Notice, ...] = ()
        for seed in range(job.seed, job.seed + (self.seeds if job.is_hashed else 1)):
            expanded = first if seed == job.seed else Expanded(job.replace(seed=seed), first.graph)
            name = None if self.kept is None else self._name(expanded.key(), expanded)
            if self.kept and name and name in self.kept:
                runs.append(partial(_Run, self.kept[name].jct_s))
                continue
            expanded, program = expanded.compiled(self._program)
            of_replicas = of_replicas or expanded.of_replicas
            if self.numerics.engine(program).takes_batches:
                run = batch.add(Solving(program, expanded.parameters, self.numerics))
                runs.append(partial(self._run, expanded, program, name, run.solution))
            else:
                solved = self._run(expanded, program, name, partial(solve, program, expanded.parameters, self.numerics))
                runs.append(partial(_Run, *solved))
        return cache(partial(self._finish, runs, merged(first.notices, of_replicas, self.numerics.notices)))

    def _run(self, expanded: Expanded, program: Program, name: str | None, solved: Callable[[], Solution]) -> "_Run":
        solution = solved()
        measured = self.measure and self.measure(Result(expanded, program, self.numerics, solution))
        return _Run(float(jct_s(program, solution.timing)), measured, name)

    def _finish(self, started: list[Callable[[], "_Run"]], notices: tuple[Notice, ...]) -> Outcome:
        runs = [run() for run in started]
        measured = tuple(run.measured for run in runs) if self.measure else ()
        new_runs = tuple((run.name, run.time_s) for run in runs if run.name)
        return Outcome(tuple(run.time_s for run in runs), measured, notices, new_runs=new_runs)

    def _program(self, expanded: Expanded) -> Program:
        return self.programs.get(expanded.key(), expanded.program, lambda made: made.entries)

    def _name(self, key: tuple, expanded: Expanded) -> str:
        # An exact answer does not depend on the kernel or the device.
        numerics = self.numerics
        accuracy = None if numerics.is_exact else (numerics.tolerance, numerics.precision, numerics.kernel)
        return run_name(key, expanded.parameters, accuracy)


class _Run(NamedTuple):
    time_s: float
    measured: Any = None
    name: str | None = None  # If it is to be kept.


class _Batch:
    """The runs that wait for an accelerator."""

    def __init__(self, numerics: Numerics) -> None:
        self._tolerance, self._runs, self.entries = numerics.tolerance, list[Solving](), 0

    def add(self, run: Solving) -> Solving:
        self._runs.append(run)
        self.entries += max(run.program.entries, LEAST_ENTRIES)
        return run

    def solve(self) -> None:
        solve_together(self._runs, self._tolerance)
        self._runs, self.entries = [], 0


def _outcome(finish: Callable[[], Outcome]) -> Outcome:
    try:
        return finish()
    except Exception as error:  # A measure may be the user's code too.
        return Outcome(failure=error)


def _run_alike(job: Job, other: Job) -> bool:
    """For two jobs with the same transfers."""
    has_same_routes = job.routing == other.routing and (job.seed == other.seed or not job.is_hashed)
    return has_same_routes and job.background is other.background and job.notices == other.notices

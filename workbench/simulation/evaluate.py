"""The one loop that runs many jobs. Every study that reruns a simulation calls it."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.compile.lower import Program
from workbench.compile.reuse import Recent
from workbench.display import progress_bar
from workbench.files import PathLike
from workbench.limits import check_limit, set_limits
from workbench.notices import warning
from workbench.simulation.executors import on_executor
from workbench.simulation.kept import KeptRun, is_stale, keep, read_kept
from workbench.simulation.numerics import Numerics
from workbench.simulation.result import Result
from workbench.simulation.runs import JobSource, Outcome, Solver, kept_programs
from workbench.wording import counted

SEEDS = 8
"""How many hash seeds stand behind a verdict, unless its caller says."""


@dataclass(frozen=True)
class Runner:
    """Where and how a study's jobs run. Calls of `evaluate` with one runner share the routes that it has found."""

    numerics: Numerics = field(default_factory=Numerics)
    executor: Any = None
    folder: PathLike | None = None
    progress: bool = True
    programs: Recent[Program] = field(default_factory=kept_programs, repr=False, compare=False)


def evaluate(
    jobs: Iterable[JobSource],
    runner: Runner | None = None,
    *,
    seeds: int = 1,
    measure: Callable[[Result], Any] | None = None,
    label: str = "Simulating",
) -> list[Outcome]:
    """An outcome for each job, in order. One that fails has its error there, and the others still run.

    Jobs that differ only in rates, sizes or times are routed once, and neighbours with the very same fabric and
    workload are expanded once.

    Args:
        jobs: Jobs, or functions that make them. A function is called where its job runs, and not before.
        runner: The numerics, executor, folder and progress bar.
        seeds: How many seeds, from its own, a job with hashed routes runs under. Any other job runs once.
        measure: Takes from each run's `Result` what the caller needs beside its time. It runs on the worker, and
            such runs are not kept in a folder.
        label: What the progress bar says.
    """
    runner, tasks = runner or Runner(), list(enumerate(jobs))
    check_limit("table_rows", seeds, "The number of seeds")
    folder = runner.folder if measure is None else None
    kept = None if folder is None else read_kept(folder)
    solver = Solver(runner.numerics, seeds, measure, kept, set_limits(), runner.programs)
    outcomes: dict[int, Outcome] = {}
    with progress_bar(len(tasks), label, "run", show=runner.progress) as bar:
        solved = solver.outcomes(tasks) if runner.executor is None else on_executor(solver, tasks, runner.executor)
        with closing(solved):  # So that an interrupt stops the workers at once, whoever holds its traceback.
            for index, outcome in solved:
                outcomes[index] = outcome
                if folder is not None and outcome.new_runs:
                    said = list(map(str, outcome.notices))
                    keep(folder, {name: KeptRun(jct_s=jct_s, warnings=said) for name, jct_s in outcome.new_runs})
                bar.update()
    in_order = [outcomes[index] for index, _ in tasks]
    if not (stale := sum(map(is_stale, kept or ()))):
        return in_order
    notice = warning(
        "stale-runs",
        f"The folder has {counted(stale, 'run')} from an earlier version of the model, whose faults have been "
        "corrected since. Those files stay, but their times were not used: the points were simulated again.",
    )
    return [replace(each, notices=(*each.notices, notice)) if each.new_runs else each for each in in_order]

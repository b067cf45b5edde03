"""Simulates many runs of a scenario, here or on an executor, and keeps what has finished."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from typing import Any

from workbench.display import progress_bar
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.limits import set_limits
from workbench.studies.batches import Outcome, Run, Scenario, Solver, failed
from workbench.studies.checkpoints import KeptRun, keep, read_kept
from workbench.workload.background import Background

# Enough tasks to keep a small cluster busy, and few enough that each still has points to batch.
LEAST_TASKS = 32
MOST_RUNS_PER_TASK = 64


def run_all(
    scenario: Scenario,
    runs: list[Run],
    label: str,
    *,
    background: Background | None,
    executor: Any,
    folder: PathLike | None,
    progress: bool,
) -> list[Outcome]:
    """An outcome for each run, in the order of their indexes."""
    solver = Solver(scenario, background, None if folder is None else read_kept(folder), set_limits())
    outcomes: list[Outcome] = []
    with progress_bar(len(runs), label, "run", show=progress) as bar:
        for finished in solver.batches(runs) if executor is None else _remote(solver, runs, _as_executor(executor)):
            fresh = {
                new.fingerprint: KeptRun(jct_s=new.jct_s, warnings=list(new.warnings))
                for new in finished
                if new.fingerprint and new.jct_s is not None
            }
            if folder is not None and fresh:
                keep(folder, fresh)
            outcomes += finished
            bar.update(len(finished))
    return sorted(outcomes, key=lambda outcome: outcome.index)


def _as_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise WorkbenchError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
    context = executor._mp_context if isinstance(executor, ProcessPoolExecutor) else None
    if context and context.get_start_method() == "fork":
        raise WorkbenchError(
            "JAX and polars hang in forked processes. "
            'Make the pool with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
    return executor


def _remote(solver: Solver, runs: list[Run], executor: Executor) -> Iterator[list[Outcome]]:
    size = min(-(-len(runs) // LEAST_TASKS), MOST_RUNS_PER_TASK)
    tasks: dict[Future, list[Run]] = {}

    def submit(part: list[Run]) -> None:
        try:
            future = executor.submit(solver.task, part)
        except RuntimeError as error:  # A pool that broke or was shut down; what has finished still counts.
            future = Future()
            future.set_exception(error)
        tasks[future] = part

    try:
        for first in range(0, len(runs), size):
            submit(runs[first : first + size])
        while tasks:
            for future in wait(tasks, return_when=FIRST_COMPLETED).done:
                part = tasks.pop(future)
                if (error := future.exception()) is None:
                    yield future.result()
                elif len(part) == 1:
                    yield [failed(part[0].index, error)]
                else:
                    # One run that kills its workers must not take the rest of its task with it.
                    for run in part:
                        submit([run])
    finally:
        for future in tasks:
            future.cancel()

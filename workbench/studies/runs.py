"""Simulates many runs of a scenario, here or on an executor, and keeps what has finished."""

import warnings
from collections import deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from multiprocessing import get_start_method
from typing import Any

from workbench.display import progress_bar
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.limits import set_limits
from workbench.studies.checkpoints import KeptRun, is_stale, keep, read_kept
from workbench.studies.points import Outcome, Run, Scenario, Solver, failed
from workbench.wording import counted

# Enough to keep a small cluster busy.
TASKS_AT_ONCE = 128
# How long a task should take, and so how long a worker goes on after an interrupt.
TASK_S = 0.25


def run_all(
    scenario: Scenario,
    runs: list[Run],
    label: str,
    *,
    executor: Any,
    folder: PathLike | None,
    progress: bool,
) -> list[Outcome]:
    """An outcome for each run, in the order of their indexes."""
    kept = None if folder is None else read_kept(folder)
    solver = Solver(scenario, kept, set_limits())
    outcomes: list[Outcome] = []
    with progress_bar(len(runs), label, "run", show=progress) as bar:
        solved = solver.outcomes(runs) if executor is None else _remote(solver, runs, _as_executor(executor))
        with closing(solved):  # So that an interrupt stops the workers at once, whoever holds its traceback.
            for outcome in solved:
                outcomes.append(outcome)
                bar.update()
                if folder is not None and outcome.fingerprint and outcome.jct_s is not None:
                    keep(folder, {outcome.fingerprint: KeptRun(jct_s=outcome.jct_s, warnings=list(outcome.warnings))})
    if kept and (stale := sum(map(is_stale, kept))) and any(outcome.fingerprint for outcome in outcomes):
        note = (
            f"The folder has {counted(stale, 'run')} from an earlier version of the model, whose faults have been "
            "corrected since. Those files stay, but their times were not used: the points were simulated again."
        )
        warnings.warn(note, stacklevel=3)
        outcomes = [replace(each, warnings=(*each.warnings, note)) if each.fingerprint else each for each in outcomes]
    return sorted(outcomes, key=lambda outcome: outcome.index)


def _as_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise WorkbenchError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
    if isinstance(executor, ProcessPoolExecutor) and _forks(executor):
        raise WorkbenchError(
            "JAX and polars hang in forked processes. "
            'Make the pool with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
    return executor


def _forks(pool: ProcessPoolExecutor) -> bool:
    try:
        return pool.submit(_start_method).result() == "fork"
    except RuntimeError:  # A pool that is broken or shut down is reported when it is given the runs.
        return False


def _start_method() -> str | None:
    """Asked of a worker. Sent by itself, `get_start_method` would take this process's answer with it."""
    return get_start_method()


def _remote(solver: Solver, runs: list[Run], executor: Executor) -> Generator[Outcome, None, None]:
    """Work that a worker has taken cannot be called back. So tasks start as single runs, and grow only while quick."""
    tasks: dict[Future, list[Run]] = {}
    waiting, size = deque(runs), 1

    def submit(part: list[Run]) -> None:
        try:
            future = executor.submit(solver.task, part)
        except RuntimeError as error:  # A pool that broke or was shut down; what has finished still counts.
            future = Future()
            future.set_exception(error)
        tasks[future] = part

    try:
        while waiting or tasks:
            while waiting and len(tasks) < TASKS_AT_ONCE:
                submit([waiting.popleft() for _ in range(min(size, 1 + len(waiting) // TASKS_AT_ONCE))])
            for future in wait(tasks, return_when=FIRST_COMPLETED).done:
                part = tasks.pop(future)
                if (error := future.exception()) is None:
                    outcomes, task_s = future.result()
                    size = max(1, min(2 * size, int(TASK_S * len(part) / max(task_s, 1e-6))))
                    yield from outcomes
                elif len(part) == 1:
                    yield failed(part[0].index, error)
                else:
                    # One run that kills its workers must not take the rest of its task with it.
                    for run in part:
                        submit([run])
    finally:
        for future in tasks:
            future.cancel()

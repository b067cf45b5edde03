"""Spreads a list of jobs over a `concurrent.futures` executor or a Dask client."""

import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from multiprocessing import get_start_method
from typing import Any

import cloudpickle

from workbench.errors import WorkbenchError
from workbench.limits import set_limits
from workbench.simulation.runs import Outcome, Solver, Task

# Enough to keep a small cluster busy.
PARCELS_AT_ONCE = 128
# How long a parcel should take, and so how long a worker goes on after an interrupt.
PARCEL_S = 0.25


@dataclass(frozen=True)
class _Parcel:
    """Some jobs on their way to a worker."""

    solver: Solver
    tasks: list[Task]

    def __reduce__(self) -> tuple:
        # Plain pickle cannot send a lambda, or a function that was defined in a notebook.
        return _unpacked, (cloudpickle.dumps((self.solver, self.tasks)),)

    def solved(self) -> tuple[list[tuple[int, Outcome]], float]:
        """The outcomes, and the seconds that they took."""
        set_limits(**self.solver.limits)
        started_s = time.perf_counter()
        return list(self.solver.outcomes(self.tasks)), time.perf_counter() - started_s


def _unpacked(packed: bytes) -> _Parcel:
    return _Parcel(*cloudpickle.loads(packed))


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


def on_executor(solver: Solver, tasks: list[Task], executor: Any) -> Generator[tuple[int, Outcome], None, None]:
    """Work that a worker has taken cannot be called back. So parcels start as single jobs, and grow while quick."""
    pool = _as_executor(executor)
    parcels: dict[Future, list[Task]] = {}
    waiting = deque(tasks)
    size = 1

    def submit(part: list[Task]) -> None:
        try:
            future = pool.submit(_Parcel(solver, part).solved)
        except RuntimeError as error:  # A pool that broke or was shut down; what has finished still counts.
            future = Future()
            future.set_exception(error)
        parcels[future] = part

    try:
        while waiting or parcels:
            while waiting and len(parcels) < PARCELS_AT_ONCE:
                submit([waiting.popleft() for _ in range(min(size, 1 + len(waiting) // PARCELS_AT_ONCE))])
            for future in wait(parcels, return_when=FIRST_COMPLETED).done:
                part = parcels.pop(future)
                if (error := future.exception()) is None:
                    outcomes, parcel_s = future.result()
                    size = max(1, min(2 * size, int(PARCEL_S * len(part) / max(parcel_s, 1e-6))))
                    yield from outcomes
                elif len(part) == 1:
                    yield part[0][0], Outcome(failure=error)
                else:
                    # One job that kills its workers must not take the rest of its parcel with it.
                    for task in part:
                        submit([task])
    finally:
        for future in parcels:
            future.cancel()

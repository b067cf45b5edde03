"""Moves workloads whose ranks are positions, so that jobs side by side get GPUs of their own."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import gcd
from typing import Any, TypeVar

import numpy as np
import polars as pl

from workbench.workload.types import Checkpoint, Collective, Workload

USUAL_HOST_GPUS = 8
_ENDS = ["source", "target"]

Moved = TypeVar("Moved", bound=Workload)


def shifted(workload: Moved, offset: int) -> Moved:
    """The same traffic among the endpoints that lie `offset` positions further on."""
    moved: dict[int, Any] = {}  # Steps that share their ranks or table go on sharing it, and so their routes.

    positions = pl.selectors.by_name(_ENDS) & pl.selectors.integer()

    def shift(step: Any) -> Any:
        field = "ranks" if isinstance(step, Collective) else "table"
        ends = getattr(step, field)
        if id(ends) not in moved:
            moved[id(ends)] = ends + offset if field == "ranks" else ends.with_columns(positions + offset)
        return replace(step, **{field: moved[id(ends)]})

    return workload._with_traffic(shift) if offset else workload


def settled(workload: Moved) -> Moved:
    """With its jobs that name no ranks staying where they are, whatever runs beside them."""
    return _with_movable_jobs(workload, lambda job: replace(job, _movable_ranks=range(0)))


def apart(parts: tuple[Workload, ...]) -> tuple[Workload, ...]:
    """Each part's jobs that name no ranks, as a block, on endpoints that the other parts leave free."""
    blocks = [movable_positions(part) for part in parts]
    if not any(map(len, blocks)):
        return parts
    named = [_named_positions(part) for part in parts]
    listed, users = np.unique(np.concatenate(named), return_counts=True)
    taken, offsets = np.zeros(0, np.int64), [0] * len(parts)
    # Jobs of whole hosts go first, so that a smaller one does not make them straddle hosts.
    for nth in sorted(range(len(parts)), key=lambda nth: -gcd(len(blocks[nth]), USUAL_HOST_GPUS)):
        block = blocks[nth]
        if len(block) and np.isin(block, np.append(taken, listed[users > np.isin(listed, named[nth])])).any():
            busy = np.union1d(taken, np.append(-1, listed[listed >= 0]))
            first = busy[np.argmax(np.diff(busy, append=np.inf) > np.ptp(block) + 1)] + 1
            offsets[nth] = int(first - block[0])
        taken = np.append(taken, block + offsets[nth])
    placed = list(map(_with_jobs_moved, parts, offsets))
    # A checkpoint follows its step in its own part, or else in the first part that runs it.
    own = list(map(_starts_of_steps, placed))
    anywhere = dict(ChainMap(*own))
    return tuple(_with_checkpoints_moved(*each, anywhere) for each in zip(placed, offsets, own, strict=True))


def movable_positions(workload: Workload) -> np.ndarray:
    """Where its jobs that name no ranks now are, in order."""
    spans = {job._movable_ranks for job in workload._jobs}
    return np.unique(np.concatenate([np.zeros(0, np.int64), *(np.arange(span.start, span.stop) for span in spans)]))


def names_no_ranks(workload: Workload) -> bool:
    """Whether the ranks of all its traffic are left out, or given as a count."""
    return not any(step.is_placed for step in _outside_movable_jobs(workload))


def _outside_movable_jobs(workload: Workload) -> list[Any]:
    movable = {id(step) for job in workload._jobs if job._movable_ranks for step in job._traffic}
    return [step for step in workload._traffic if id(step) not in movable]


def _with_movable_jobs(workload: Moved, change: Callable[[Workload], Workload]) -> Moved:
    return workload._with_each(
        lambda part: bool(part._job_gpus) or not part._jobs, lambda part: change(part) if part._movable_ranks else part
    )


def _with_jobs_moved(part: Workload, offset: int) -> Workload:
    def move(job: Workload) -> Workload:
        span = job._movable_ranks
        return replace(shifted(job, offset), _movable_ranks=range(span.start + offset, span.stop + offset))

    return _with_movable_jobs(part, move) if offset else part


def _starts_of_steps(part: Workload) -> dict[int, list[int]]:
    """The first position of each training step that names no ranks, by the identity of its `job`."""
    starts: dict[int, list[int]] = {}
    for step in part._jobs:
        if step._movable_ranks and hasattr(step, "job"):
            starts.setdefault(id(step.job), []).append(step._movable_ranks.start)
    return starts


def _with_checkpoints_moved(
    part: Workload, offset: int, own: Mapping[int, list[int]], anywhere: Mapping[int, list[int]]
) -> Workload:
    moved = {}
    for step in part._traffic:
        if isinstance(step, Checkpoint) and not step.is_placed and id(step.follows) in anywhere:
            starts, now = own.get(id(step.follows)) or anywhere[id(step.follows)], step.table["source"][0]
            if distance := offset if now + offset in starts else starts[0] - now:
                moved[id(step)] = shifted(step, distance)
    return part._with_traffic(lambda step: moved.get(id(step), step)) if moved else part


def _named_positions(part: Workload) -> np.ndarray:
    """Those that its collectives and jobs list, each once."""
    steps = [step for step in _outside_movable_jobs(part) if isinstance(step, Collective)]
    ranks = {id(step.ranks): step.ranks for step in steps if step.is_placed and step.ranks.dtype.is_integer()}
    return np.unique(np.concatenate([np.zeros(0, np.int64), *ranks.values()]).astype(np.int64))

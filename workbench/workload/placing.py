"""Moves workloads whose ranks are positions, so that jobs side by side get GPUs of their own."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import polars as pl

from workbench.workload.types import Checkpoint, Collective, Workload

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


def placed_from(workload: Moved, first: int) -> Moved:
    """With its jobs that name no ranks on the endpoints from this position on, for good."""
    if workload._movable_gpus:
        return replace(shifted(workload, first), _movable_gpus=0)
    return workload._with_parts(lambda part: placed_from(part, first)) if workload._unplaced_gpus else workload


def apart(parts: tuple[Workload, ...]) -> tuple[Workload, ...]:
    """Each job that names no ranks on the first run of endpoints that the others' named ranks leave free."""
    if not any(part._unplaced_gpus for part in parts):
        return parts
    taken = np.unique(np.concatenate([[-1], *(_named_positions(part) for part in parts if not part._unplaced_gpus)]))
    placed, firsts = [], []
    for part in parts:
        first = 0
        if gpus := part._unplaced_gpus:
            first = int(taken[np.argmax(np.diff(taken, append=np.inf) > gpus)]) + 1
            taken = np.union1d(taken, np.arange(first, first + gpus))
            # One that stays where it was may still meet ranks that were given as a count or by name.
            part = placed_from(part, first) if first else part
        placed.append(part)
        firsts.append(first)
    if not any(isinstance(step, Checkpoint) for part in parts for step in part._traffic):
        return tuple(placed)
    # A checkpoint follows its step in its own part, or else in the first part that runs it.
    own = [dict.fromkeys(_unplaced_jobs(part), first) for part, first in zip(parts, firsts, strict=True)]
    return tuple(_with_checkpoints_moved(part, ChainMap(each, *own)) for part, each in zip(placed, own, strict=True))


def _unplaced_jobs(part: Workload) -> Iterator[int]:
    """The identity of the `job` of each training step that names no ranks."""
    if part._unplaced_gpus:
        yield from [id(part.job)] if hasattr(part, "job") else chain.from_iterable(map(_unplaced_jobs, part.parts))


def _with_checkpoints_moved(part: Workload, first_of_job: Mapping[int, int]) -> Workload:
    moved = {
        id(step): replace(shifted(step, first), follows=None)
        for step in part._traffic
        if isinstance(step, Checkpoint) and (first := first_of_job.get(id(step.follows)))
    }
    return part._with_traffic(lambda step: moved.get(id(step), step)) if moved else part


def _named_positions(part: Workload) -> np.ndarray:
    ranks = {id(step.ranks): step.ranks for step in part._traffic if isinstance(step, Collective) and step.is_placed}
    return np.concatenate([np.zeros(0, np.int64), *(each for each in ranks.values() if each.dtype.is_integer())])

"""Moves workloads whose ranks are positions, so that jobs side by side get GPUs of their own."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from workbench.workload.types import Collective, Workload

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


def apart(parts: tuple[Workload, ...]) -> tuple[Workload, ...]:
    """Each training step that names no ranks on the first run of endpoints that the others' named ranks leave free."""
    if not any(part._unplaced_gpus for part in parts):
        return parts
    taken = np.unique(np.concatenate([[-1], *(_named_positions(part) for part in parts if not part._unplaced_gpus)]))
    placed = []
    for part in parts:
        if gpus := part._unplaced_gpus:
            first = int(taken[np.argmax(np.diff(taken, append=np.inf) > gpus)]) + 1
            taken = np.union1d(taken, np.arange(first, first + gpus))
            # One that stays where it was may still meet ranks that were given as a count or by name.
            part = part._placed_from(first) if first else part
        placed.append(part)
    return tuple(placed)


def _named_positions(part: Workload) -> np.ndarray:
    ranks = {id(step.ranks): step.ranks for step in part._traffic if isinstance(step, Collective) and step.is_placed}
    return np.concatenate([np.zeros(0, np.int64), *(each for each in ranks.values() if each.dtype.is_integer())])

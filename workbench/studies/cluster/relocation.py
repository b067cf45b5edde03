"""Which endpoints a workload uses, and the same workload on others."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from workbench.fabric.completion import positions
from workbench.fabric.core import Fabric
from workbench.fabric.ranks import rank_endpoints
from workbench.workload.placing import movable_positions
from workbench.workload.types import Collective, Flows, Workload

_ENDS = ("source", "target")


def endpoints_used(fabric: Fabric, workload: Workload) -> np.ndarray:
    """Positions in `fabric.endpoints`, in order. Storage has none."""
    ends = [step.ranks for step in workload._traffic if isinstance(step, Collective)]
    ends += [step.table[end] for step in workload._traffic if isinstance(step, Flows) for end in _ENDS]
    ends = list({id(each): each for each in ends}.values())
    numbers = [each.to_numpy() for each in ends if each.dtype != pl.String]
    if names := [rank_endpoints(fabric, each).rename("") for each in ends if each.dtype == pl.String]:
        numbers.append(np.flatnonzero(pl.Series(fabric.endpoints).is_in(pl.concat(names).implode())))
    return np.unique(np.concatenate([movable_positions(workload), *numbers]))


def is_pinned(workload: Workload) -> bool:
    """Whether it names paths or SHARP trees, which hold only where it is."""
    return any(
        step.tree is not None if isinstance(step, Collective) else step.table["path"].count() > 0
        for step in workload._traffic
    )


def by_position(fabric: Fabric, workload: Workload) -> Workload:
    """With its collectives' ranks as positions in `fabric.endpoints`, which are much quicker to move than names."""

    def numbered(step: Any) -> Any:
        if not isinstance(step, Collective) or step.ranks.dtype != pl.String:
            return step
        return replace(step, ranks=pl.Series(positions(step.ranks, names), dtype=pl.Int64))

    names, used = pl.Series(fabric.endpoints), endpoints_used(fabric, workload)
    return relocated(fabric, workload, used, used)._with_traffic(numbered)


def relocated(fabric: Fabric, workload: Workload, old: np.ndarray, new: np.ndarray) -> Workload:
    """With each of the `old` positions in `fabric.endpoints`, which are in order, replaced by its `new` one."""
    moved: dict[int, Any] = {}  # Steps that share their ranks or table go on sharing it, and so their routes.

    def ends(cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return pl.Series(cells.name, new[np.searchsorted(old, cells.to_numpy())], pl.Int64)
        names = pl.Series(fabric.endpoints)
        return rank_endpoints(fabric, cells).replace(names[old], names[new])

    def move(step: Any) -> Any:
        if isinstance(step, Flows):
            if id(step.table) not in moved:
                moved[id(step.table)] = step.table.with_columns(ends(step.table[end]) for end in _ENDS)
            return replace(step, table=moved[id(step.table)], is_placed=True)
        if id(step.ranks) not in moved:
            moved[id(step.ranks)] = ends(step.ranks)
        root = step.root and len(rank_endpoints(fabric, step.ranks[: step.root]))
        return replace(step, ranks=moved[id(step.ranks)], root=root, is_placed=True)

    return workload._with_traffic(move)

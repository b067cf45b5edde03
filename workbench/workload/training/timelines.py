"""A training step in which data-parallel replicas keep their own time, and meet only for weights and gradients."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from workbench.workload.training.step import TrainingStep
from workbench.workload.training.traffic import ReplicaTraffic
from workbench.workload.training.wiring import GATHER, OPTIMIZER, REDUCE
from workbench.workload.types import Sequence, Workload


def with_timelines(step: TrainingStep, timeline_of_replica: np.ndarray) -> TrainingStep:
    """Replicas with the same number keep in step. The parts of timeline 0 keep their places, and the others follow."""
    count, timelines = len(step.members), int(timeline_of_replica.max()) + 1
    is_shared = pl.col("phase").is_in([GATHER, REDUCE, OPTIMIZER])
    own = np.flatnonzero(step.labels.unique("part", maintain_order=True).select(~is_shared).to_series())
    own_parts = Sequence(members=tuple(step.members[part] for part in own))
    members, keys, labels = list(step.members), list(step.keys), [step.labels]
    place = np.tile(np.arange(count), (timelines, 1))  # Of each timeline's parts, in the new graph.
    for timeline in range(timelines):
        parts = _of_replicas(own_parts, timeline_of_replica == timeline).parts
        if timeline == 0:
            for at, part in zip(own, parts, strict=True):
                members[at] = part
            continue
        suffix = f", timeline {timeline}"
        place[timeline, own] = len(members) + np.arange(len(own))
        members += parts
        keys += [step.keys[part] + suffix for part in own]
        renamed = step.labels.filter(~is_shared).with_columns(pl.col("part") + suffix)
        labels.append(renamed.with_columns(timeline=pl.lit(timeline, pl.Int64)))
    edges = np.unique((place[:, step.edges] @ [len(members), 1]).ravel())
    turn = np.append(step.turn, np.tile(step.turn[own], timelines - 1)).argsort(kind="stable").argsort()
    return replace(
        step,
        members=tuple(members),
        keys=tuple(keys),
        edges=np.stack(np.divmod(edges, len(members)), axis=1),
        turn=turn,
        labels=pl.concat(labels),
    )


def _of_replicas(workload: Workload, is_wanted: np.ndarray) -> Workload:
    """With the traffic of only some replicas."""
    ranks: dict[int, pl.Series] = {}  # Steps that share their ranks go on sharing them, and so their routes.

    def narrowed(step: Any) -> ReplicaTraffic:
        kept = is_wanted[step.replica]
        if id(step.ranks) not in ranks:
            ranks[id(step.ranks)] = step.ranks.filter(kept.repeat(step.group_size))
        return replace(step, ranks=ranks[id(step.ranks)], groups=int(kept.sum()), replica=step.replica[kept])

    return workload._with_traffic(narrowed)

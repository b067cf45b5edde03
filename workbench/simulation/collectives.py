"""Collectives as stages of transfers on one fabric."""

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.limits import check_limit
from workbench.simulation.stages import IDLE, Expansion, Stage
from workbench.transport import Transport
from workbench.workload.types import Collective


def rank_rows(fabric: Fabric, ranks: pl.Series) -> np.ndarray:
    """The row of `fabric.nodes` for each rank."""
    is_endpoint = (fabric.nodes["kind"] == "endpoint").to_numpy()
    if ranks.dtype == pl.String:
        rows = fabric.node_rows(ranks)
        if not is_endpoint[rows].all():
            raise WorkbenchError(f"Ranks must be in fabric.endpoints; {some(ranks.filter(~is_endpoint[rows]))} is not.")
        return rows
    endpoints, positions = np.flatnonzero(is_endpoint), ranks.to_numpy()
    if positions.min() < 0 or positions.max() >= len(endpoints):
        raise WorkbenchError(
            f"The ranks run from {positions.min()} to {positions.max()}, but {fabric.name} has {len(endpoints):,} "
            "endpoints, counted from 0. Use fewer ranks or a larger fabric."
        )
    return endpoints[positions]


def bus_factor(step: Collective) -> float:
    """Bus over algorithm bandwidth, as nccl-tests defines it."""
    others = (len(step.ranks) - 1) / len(step.ranks)
    return {"all_reduce": 2 * others, "broadcast": 1.0}.get(step.kind, others)


def expand_collective(step: Collective, fabric: Fabric, transport: Transport) -> Expansion:
    ranks = np.roll(rank_rows(fabric, step.ranks), -step.root)
    return Expansion(_stages(step, ranks) if len(ranks) > 1 else [IDLE], step.algorithm)


def _stages(step: Collective, ranks: np.ndarray) -> list[Stage]:
    count, size = len(ranks), step.size_bytes
    root, others = np.full(count - 1, ranks[0]), ranks[1:]
    parent = ranks[(np.arange(1, count) - 1) // 2]
    depth = np.log2(np.arange(2, count + 1)).astype(int)
    match step.kind, step.algorithm:
        case "broadcast", "ring":
            return [_pipeline(ranks[:-1], others, size, count - 1)]
        case "broadcast", "tree":
            return [_pipeline(parent, others, size, depth.max())]
        case "broadcast", "direct":
            return [Stage(root, others, size)]
        case "scatter", _:
            return [Stage(root, others, size / count)]
        case "gather", _:
            return [Stage(others, root, size / count)]
        case "all_to_all", _:
            check_limit("flows", count * (count - 1), f"An all-to-all of {count:,} ranks")
            source, offset = np.divmod(np.arange(count * (count - 1)), count - 1)
            return [Stage(ranks[source], ranks[offset + (offset >= source)], size / count)]
        case _, "ring":
            steps = (count - 1) * (2 if step.kind == "all_reduce" else 1)
            return [_pipeline(ranks, np.roll(ranks, -1), size * steps / count, steps)]
        case _, "tree":
            return [_pipeline(np.append(others, parent), np.append(parent, others), size, 2 * depth.max())]
        case _, "binary_tree":
            down = [Stage(parent[depth == level], others[depth == level], size) for level in np.unique(depth)]
            return [Stage(stage.target, stage.source, size) for stage in reversed(down)] + down
        case _, "butterfly":
            return _butterfly(ranks, size)
    raise WorkbenchError(f"{step.kind} has no algorithm {step.algorithm!r} on this fabric.")


def _pipeline(source: np.ndarray, target: np.ndarray, size_bytes: float, steps: float) -> Stage:
    """One transfer across all the hops, as they advance together."""
    return Stage(source, target, size_bytes, transfer=np.zeros(len(source), np.int64), steps=steps)


def _butterfly(ranks: np.ndarray, size_bytes: float) -> list[Stage]:
    """Pairwise exchanges of the whole buffer. Ranks past a power of two fold in before and out after."""
    rounds = len(ranks).bit_length() - 1
    core, surplus = ranks[: 1 << rounds], ranks[1 << rounds :]
    exchanges = [Stage(core, core[np.arange(len(core)) ^ (1 << bit)], size_bytes) for bit in range(rounds)]
    if not len(surplus):
        return exchanges
    partners = core[: len(surplus)]
    return [Stage(surplus, partners, size_bytes), *exchanges, Stage(partners, surplus, size_bytes)]

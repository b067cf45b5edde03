"""One binary tree over the ranks, which knows nothing of hosts."""

from dataclasses import replace

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.stage import Stage


def all_reduce(call: Call) -> list[Stage]:
    """The whole buffer from each child to its parent, level by level, and then back down."""
    child, parent, depth = _edges(call.count)
    levels = [(child[depth == level], parent[depth == level]) for level in np.unique(depth)]
    upward = [call.sends(children, parents, 1.0) for children, parents in reversed(levels)]
    return upward + [call.sends(parents, children, 1.0) for children, parents in levels]


def broadcast(call: Call) -> list[Stage]:
    """Pipelined, so all edges of a group's tree are one transfer."""
    child, parent, depth = _edges(call.count)
    transfer = np.repeat(np.arange(len(call.ranks)), len(child))
    traits = {"steps": depth.max(), "leg": np.tile(depth, len(call.ranks)), "laps": 1, "fills": True}
    return [replace(call.sends(parent, child, 1.0), transfer=transfer, **traits)]


def _edges(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each rank but the root, its parent, and its depth."""
    child = np.arange(1, count)
    return child, (child - 1) // 2, np.log2(child + 1).astype(int)

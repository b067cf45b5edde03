"""Collectives in which every message is a flow of its own."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.stage import IDLE, Stage
from workbench.errors import WorkbenchError
from workbench.limits import check_limit


def all_to_all(call: Call) -> list[Stage]:
    count = call.count
    check_limit("flows", call.ranks.size * (count - 1), f"An all-to-all of {count:,} ranks")
    source, offset = np.divmod(np.arange(count * (count - 1)), count - 1)
    return [call.sends(source, offset + (offset >= source), 1 / count)]


def all_to_all_v(call: Call) -> list[Stage]:
    """Unlike the other algorithms' sizes, these are in bytes."""
    sizes = call.step.sizes
    if sizes is None or len(sizes) != call.count:
        raise WorkbenchError(f"An all_to_all_v's ranks are {call.count:,} endpoints. Give sizes a row for each.")
    source, target = np.nonzero((sizes > 0) & ~np.eye(call.count, dtype=bool))
    return [call.sends(source, target, np.tile(sizes[source, target], len(call.ranks))) if len(source) else IDLE]


def broadcast(call: Call) -> list[Stage]:
    return [call.sends(*_from_root(call), 1.0)]


def scatter(call: Call) -> list[Stage]:
    return [call.sends(*_from_root(call), 1 / call.count)]


def gather(call: Call) -> list[Stage]:
    root, others = _from_root(call)
    return [call.sends(others, root, 1 / call.count)]


def _from_root(call: Call) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(call.count - 1, np.int64), np.arange(1, call.count)

"""Workloads whose parts wait for one another in any pattern."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

import numpy as np

from workbench.errors import WorkbenchError, suggest
from workbench.limits import check_limit
from workbench.workload.compose import checked_composite
from workbench.workload.types import Graph, Workload

KEYS_SHOWN = 12


def graph(
    parts: Mapping[str, Workload], after: Mapping[str, str | Iterable[str]] | None = None, *, name: str | None = None
) -> Graph:
    """Start each part when those that it waits for have finished. Parts that run at once compete for links.

    Args:
        parts: Any workloads. Their keys become their names. One workload may stand under many keys, and is then
            expanded and routed only once.
        after: For a part's key, the key or keys of the parts that it waits for. The rest start at once.
        name: The graph's name, which is the `group` of its steps in results.

    Returns:
        A workload, which ends when all its parts have.

    >>> parts = {"a": wb.compute(1), "b": wb.compute(2), "c": wb.compute(4)}
    >>> wb.simulate(wb.clos(2), wb.graph(parts, after={"c": ["a", "b"]})).jobs.rows()
    [('a', 0.0, 1.0), ('b', 0.0, 2.0), ('c', 2.0, 6.0)]
    """
    after = {} if after is None else after
    if not isinstance(parts, Mapping) or not isinstance(after, Mapping):
        raise WorkbenchError('Give the parts and their waits by name, as in wb.graph({"a": a, "b": b}, {"b": ["a"]}).')
    check_limit("steps", len(parts), "The workload")
    for key in parts:
        if not isinstance(key, str) or not key:
            raise WorkbenchError(f"A graph's keys become names, so they must be text, not {key!r}.")
    keys = tuple(parts)
    waits = _waits(keys, after)
    edges = np.array([(earlier, later) for later, each in enumerate(waits) for earlier in each], np.int64)
    members = tuple(parts.values())
    return checked_composite(
        Graph(members=members, keys=keys, edges=edges.reshape(-1, 2), turn=_turns(keys, waits), name=name)
    )


def _waits(keys: tuple[str, ...], after: Mapping[str, str | Iterable[str]]) -> list[list[int]]:
    """For each part, the positions of those that it waits for."""
    position = {key: number for number, key in enumerate(keys)}
    waits: list[list[int]] = [[] for _ in keys]
    for later, earlier in after.items():
        listed = [earlier] if isinstance(earlier, str) or not isinstance(earlier, Iterable) else list(earlier)
        for key in (later, *listed):
            if not isinstance(key, str) or key not in position:
                raise WorkbenchError(f"after[{later!r}] names {key!r}, which is not a part. {suggest(key, keys)}")
        waits[position[later]] = [position[key] for key in dict.fromkeys(listed)]
    return waits


def _turns(keys: tuple[str, ...], waits: list[list[int]]) -> np.ndarray:
    """Each part's place in an order that puts it after all that it waits for."""
    try:
        order = list(TopologicalSorter(dict(enumerate(waits))).static_order())
    except CycleError as error:
        cycle = [repr(keys[number]) for number in error.args[1][:0:-1]]
        shown = cycle if len(cycle) <= KEYS_SHOWN else [*cycle[:KEYS_SHOWN], f"{len(cycle) - KEYS_SHOWN:,} more"]
        raise WorkbenchError(
            f"The graph has a cycle: {cycle[0]} waits for {', which waits for '.join([*shown[1:], cycle[0]])}. "
            "Remove one of these waits."
        ) from None
    return np.argsort(np.array(order, np.int64))

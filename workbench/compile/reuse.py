"""When a program, or what was compiled from it, can serve again for other rates, latencies, sizes and compute times."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from workbench.collectives.stage import Stage
from workbench.compile.types import TransferGraph
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.routing.detours import has_flat_top
from workbench.routing.modes import Routing
from workbench.routing.routers import router_for
from workbench.routing.spreading import forced_trunks
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.types import Graph

Kept = TypeVar("Kept")


def program_key(
    fabric: Fabric,
    graph: TransferGraph,
    routing: Routing,
    transport: Transport,
    seed: int,
    background: Background | None,
) -> tuple:
    """All that decides a program. What is quick to compare and likely to differ comes first."""
    router, links = router_for(routing), fabric.links
    gbps, latency_us = links["capacity_gbps"].to_numpy(), links["latency_us"].to_numpy()
    stages = [stage for pattern in graph.patterns for stage in pattern.expansion.stages]
    split = _split_key(fabric, graph, stages, background) if router.adapts else None
    return (
        seed if router.hashes else None,
        routing,
        transport,
        (gbps > 0, gbps >= UNLIMITED_GBPS, latency_us > 0),
        split,
        (graph.parts[1:], graph.part_pattern, graph.loads.pattern, graph.loads.of_step, graph.loads.calls),
        [(len(pattern.expansion.stages), *pattern[1:]) for pattern in graph.patterns],
        [part.edges for part in graph.parts.objects if isinstance(part, Graph)],
        [[values for name, values in _fields(stage).items() if name != "size_bytes"] for stage in stages],
        links.drop("capacity_gbps", "latency_us"),
        fabric.nodes,
        background,
    )


def _split_key(fabric: Fabric, graph: TransferGraph, stages: list[Stage], background: Background | None) -> tuple:
    """What adaptive shares depend on, beside who sends to whom and which links are up."""
    gbps, latency_us = (fabric.links[name].to_numpy() for name in ("capacity_gbps", "latency_us"))
    sizes, scale = [stage.size_bytes for stage in stages], graph.loads.scale
    if has_flat_top(fabric):
        return gbps, latency_us, sizes, scale
    if background is None:
        pinned = np.concatenate([stage.pinned.item for stage in stages])
        ends = np.concatenate([each for stage in stages for each in (stage.source, stage.target)])
        if trunks := forced_trunks(fabric, gbps.repeat(2)[None], pinned, ends):
            return (trunks.of_link,)
    # Without detours only proportions count, so collectives that all grow alike keep their shares.
    is_scalable = not any(np.any(stage.delay_s) or np.any(stage.rate_cap_gbps < UNLIMITED_GBPS) for stage in stages)
    return gbps, sizes, scale / (scale.max() or 1) if is_scalable else scale


class Recent(Generic[Kept]):
    """The last few things made, by keys that hold arrays and tables. Comparing those is much quicker than hashing."""

    def __init__(self, most: int, most_size: int) -> None:
        self._most, self._most_size = most, most_size
        self._kept: list[tuple[Any, Kept, int]] = []
        self._lock = threading.Lock()

    def get(self, key: Any, make: Callable[[], Kept], size: Callable[[Kept], int]) -> Kept:
        """Older ones are dropped to keep the sum of the sizes in bounds, but the newest always stays."""
        found = next((entry for entry in self._kept if _same(entry[0], key)), None)
        if found is None:
            made = make()
            found = key, made, size(made)
        with self._lock:
            kept = [found, *(entry for entry in self._kept if entry is not found)][: self._most]
            while len(kept) > 1 and sum(entry[2] for entry in kept) > self._most_size:
                kept.pop()
            self._kept = kept
        return found[1]


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    if isinstance(first, pl.DataFrame):
        return first.equals(second)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if dataclasses.is_dataclass(first):
        return _same(list(_fields(first).values()), list(_fields(second).values()))
    return bool(first == second)


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}

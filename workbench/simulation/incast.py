"""Finds an incast whose back-pressure would hold up other traffic, which max-min sharing leaves free."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.collectives.stage import STRIPED, Stage
from workbench.compile.types import TransferGraph
from workbench.fabric.core import Fabric
from workbench.fabric.domains import scale_up_domains
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.routing.paths import route
from workbench.workload.training.step import TrainingStep
from workbench.workload.types import Collective, Flows, Graph, Parallel, Workload

# On Leonardo, seven senders of 2 MiB slowed a neighbour by up to a half, and three did nothing.
LEAST_SENDERS = 6
LEAST_BYTES = 2**22


class Incast(NamedTuple):
    receiver: int  # A row of `fabric.nodes`.
    senders: int


def spreading_incast(fabric: Fabric, graph: TransferGraph) -> Incast | None:
    """The first that shares a link between switches with traffic that runs beside it, to other receivers."""
    stages = {
        id(part): graph.patterns[n].expansion.stages
        for part, n in zip(graph.parts.objects, graph.part_pattern, strict=True)
    }
    for step, beside in _steps_that_could_converge(graph.parts.objects[-1]):
        stage = stages[id(step)][0]
        scale = step.size_bytes if isinstance(step, Collective) and step.sizes is None else 1.0
        if not (converges := _converging(fabric, stage, scale)).any():
            continue
        others = {id(each): each for part in beside for other in part._traffic for each in stages[id(other)]}
        source, target = np.concatenate([(each.source, each.target) for each in (stage, *others.values())], axis=1)
        is_victim = ~np.isin(target, stage.target[converges])
        if not is_victim.any():
            continue
        upstream = _switch_links(fabric, stage.source[converges], stage.target[converges])
        if (upstream & _switch_links(fabric, source[is_victim], target[is_victim])).any():
            receiver = np.bincount(stage.target[converges]).argmax()
            return Incast(int(receiver), len(np.unique(stage.source[converges & (stage.target == receiver)])))
    return None


def _steps_that_could_converge(whole: Workload) -> Iterator[tuple[Workload, tuple[Workload, ...]]]:
    """Each with the parts that run beside it. In a training step, the rest of an exchange paces its busiest rank."""
    pending: list[tuple[Workload, tuple[Workload, ...]]] = [(whole, ())]
    seen: set[tuple[int, int]] = set()
    while pending:
        part, beside = pending.pop()
        if (
            isinstance(part, TrainingStep)
            or (id(part), len(beside)) in seen
            or not any(map(_could_converge, part._traffic))
        ):
            continue
        seen.add((id(part), len(beside)))
        if not part.parts:
            yield part, beside
        together = part.parts if isinstance(part, Parallel) else ()
        if isinstance(part, Graph):
            together = tuple(part.parts[first] for first in np.setdiff1d(np.arange(len(part.parts)), part.edges[:, 1]))
        with_others, at_once = beside + together, set(map(id, together))
        pending += [(member, with_others if id(member) in at_once else beside) for member in part.parts]


def _could_converge(step: Workload) -> bool:
    if isinstance(step, Flows):
        return step.table.height >= LEAST_SENDERS
    return isinstance(step, Collective) and step.kind in ("gather", "all_to_all_v")


def _converging(fabric: Fabric, stage: Stage, scale: float) -> np.ndarray:
    """(hops,): whether it starts with enough others to offer its receiver several senders' whole rate."""
    hops = len(stage.source)
    size_bytes = np.broadcast_to(stage.size_bytes * scale, hops) * (stage.rate_cap_gbps >= UNLIMITED_GBPS)

    def overloads(sender: np.ndarray, receiver: np.ndarray, size_bytes: np.ndarray) -> np.ndarray:
        offered = size_bytes / np.maximum(np.bincount(sender, size_bytes)[sender], 1)
        is_overloaded = (np.bincount(receiver, offered) >= LEAST_SENDERS) & (
            np.bincount(receiver, size_bytes) >= LEAST_BYTES
        )
        return is_overloaded[receiver] & (size_bytes > 0)

    # Most traffic fails this first test, which sorts nothing.
    if not (found := overloads(stage.source, stage.target, size_bytes)).any():
        return found
    domain = scale_up_domains(fabric)
    moment = np.unique(np.broadcast_to(stage.delay_s, hops), return_inverse=True)[1] << 32
    sender, receiver = (np.unique(moment | end, return_inverse=True)[1] for end in (stage.source, stage.target))
    return overloads(sender, receiver, size_bytes * (domain[stage.source] != domain[stage.target]))


def _switch_links(fabric: Fabric, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """(directed links,): whether it joins two switches on a shortest path of any of these pairs."""
    loads = route(fabric, source, target, np.full(len(source), STRIPED), "spray", 0).link_loads(np.ones(len(source)))
    in_network = (fabric.nodes["kind"] == "switch").to_numpy()[fabric.link_ends].all(axis=1)
    return (loads > 0) & in_network.repeat(2)

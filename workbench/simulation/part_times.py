"""When the members of a graph ran, and how much of that was latency."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from workbench.compile.types import NONE
from workbench.engine.segments import segment_max, segment_min
from workbench.errors import WorkbenchError
from workbench.simulation.descriptions import node_names
from workbench.simulation.result import Result
from workbench.workload.types import Graph

Wanted = TypeVar("Wanted", bound=Graph)


class PartTimes(NamedTuple):
    start_s: np.ndarray  # (members,), as are the rest.
    finish_s: np.ndarray
    latency_s: np.ndarray  # Of its steps' transfers: the time that more bytes would not lengthen.


def part_times(result: Result, kind: type[Wanted]) -> Iterator[tuple[str | None, Wanted, PartTimes]]:
    """For each graph of this kind in a result, with its name there. None of them may hold a loop."""
    graph, folded = result._program.graph, result._program.folded
    tree, objects = graph.tree, graph.parts.objects
    found = {number: part for number, part in enumerate(objects) if isinstance(part, kind)}
    nodes = np.flatnonzero(np.isin(tree.part, list(found)))
    if not len(nodes):
        return
    if (tree.passes[nodes] != 1).any():
        raise WorkbenchError("Its times would differ from one pass of the loop to the next. Take it out of wb.repeat.")
    runs, names = result._timeline.runs(once=True), node_names(graph)
    of_tasks_s = segment_max(result._timing.quantities.latency, folded.instances.task, len(folded.tasks.node))
    latency_s = np.where(runs.task == NONE, 0, of_tasks_s[runs.task])
    for node in nodes.tolist():
        part, leaf = found[tree.part[node]], node
        while graph.parts.member_count[tree.part[leaf]]:
            leaf = tree.first_member[leaf]
        step, count = runs.step - np.argmax(tree.step_node == leaf), len(part.members)
        of_step = np.repeat(np.arange(count), [member.step_count for member in part.members])
        own = np.flatnonzero((step >= 0) & (step < len(of_step)))
        member, start_s = of_step[step[own]], runs.start_s[own]
        times = PartTimes(
            segment_min(start_s, member, count, np.inf),
            segment_max(start_s + runs.duration_s[own], member, count),
            np.bincount(member, latency_s[own], count),
        )
        yield names[node], part, times

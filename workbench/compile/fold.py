"""The third pass: cuts the workload into the phases that have to be solved. No answer changes by it.

A step that nothing can disturb is a lone phase, solved once for all steps with its load, however often they run. Sums
and maxima of those give the time of whatever holds only such steps. A graph, or a parallel whose members compete, is
a joint phase. It is unrolled into tasks between barriers, in which each undisturbed part is a single wait.
"""

from typing import NamedTuple

import numpy as np

from workbench.compile.rivalry import Rivalry, rivalry
from workbench.compile.route import Routed
from workbench.compile.types import GRAPH, NONE, SERIES, STEP, Folded, Instances, Phase, Tasks, TransferGraph, Transfers
from workbench.engine.problem import Order
from workbench.limits import check_limit
from workbench.routing.hops import expand as ranges
from workbench.workload.types import Graph

UNROLLED = "The workload, with the loops that compete with other traffic unrolled,"


class _Spans(NamedTuple):
    """Nodes between two barriers each. Phase p opens with barrier 2p and closes with 2p + 1; others come after."""

    node: np.ndarray
    phase: np.ndarray
    after: np.ndarray
    before: np.ndarray

    def at(self, index: np.ndarray | int) -> "_Spans":
        return _Spans(*(column[index] for column in self))


def transfers_of(graph: TransferGraph, routed: Routed) -> Transfers:
    first_route = routed.first_route[routed.first_stage]
    counts = np.diff(first_route)[graph.loads.pattern]
    check_limit("flows", counts.sum(), "The workload")
    load, route = ranges(first_route[graph.loads.pattern], counts)
    return Transfers(np.append(0, counts.cumsum()), route, graph.loads.calls[load])


def fold(graph: TransferGraph, routed: Routed, transfers: Transfers) -> Folded:
    tree, found = graph.tree, rivalry(graph, routed)
    joint, is_unrolled = _joint_nodes(graph, found)
    node_load = np.full(len(tree.part), NONE)
    node_load[tree.step_node] = graph.loads.of_step
    is_lone = (graph.part_pattern[tree.part] > 0) & ~is_unrolled & (tree.passes > 0)
    lone_loads, lone_phase = np.unique(node_load[is_lone], return_inverse=True)
    lone, count = len(lone_loads), len(lone_loads) + len(joint)
    node_phase = np.full(len(tree.part), NONE)
    node_phase[is_lone], node_phase[joint] = lone_phase, np.arange(lone, count)

    whole = _Spans(np.append(np.full(lone, NONE), joint), np.arange(count), *np.arange(2 * count).reshape(-1, 2).T)
    unrolled, barriers = _unroll(graph, is_unrolled, whole.at(np.arange(lone, count)), 2 * count)
    spans = _joined([whole.at(np.arange(lone)), unrolled.at(np.lexsort((unrolled.node, unrolled.phase)))])
    load = np.where((spans.node != NONE) & is_unrolled[spans.node], node_load[spans.node], NONE)
    load[:lone] = lone_loads
    tasks, instances, orders = _instances(graph, routed, transfers, spans, load, barriers)

    first = np.append(tasks.first_instance, len(instances.task))[np.searchsorted(spans.phase, np.arange(count + 1))]
    patterns = [*graph.loads.pattern[lone_loads].tolist(), *[NONE] * len(joint)]
    phases = [Phase(slice(*first[at : at + 2].tolist()), orders[at], patterns[at]) for at in range(count)]
    has_phase = node_phase != NONE
    runs = np.bincount(node_phase[has_phase], tree.passes[has_phase], count).astype(np.float64)
    return Folded(phases, lone, runs, node_phase, is_unrolled, tasks, instances)


def _joint_nodes(graph: TransferGraph, found: Rivalry) -> tuple[np.ndarray, np.ndarray]:
    """The outermost nodes whose members must be solved together, and for each node whether such a one unrolls it."""
    tree, parts = graph.tree, graph.parts
    is_joint = (found.is_joint & (parts.member_count > 0))[tree.part] & (tree.passes > 0)
    is_disturbed = (~found.is_undisturbed & ((parts.member_count > 0) | (parts.kind == STEP)))[tree.part]
    is_unrolled, is_outermost = is_joint.copy(), is_joint.copy()
    for level in tree.levels[1:]:
        inside = is_unrolled[tree.parent[level]]
        is_unrolled[level] |= inside & is_disturbed[level]
        is_outermost[level] &= ~inside
    return np.flatnonzero(is_outermost), is_unrolled


def _unroll(graph: TransferGraph, is_unrolled: np.ndarray, spans: _Spans, barriers: int) -> tuple[_Spans, int]:
    """Take nodes apart, a level at a time, until only steps and waits are left. Also returns the barriers in use."""
    tree, parts = graph.tree, graph.parts
    done, total = [spans.at(np.zeros(0, int))], 0
    while len(spans.node):
        part = tree.part[spans.node]
        kind = np.where((spans.node != NONE) & is_unrolled[spans.node], parts.kind[part], STEP)
        done.append(spans.at(kind == STEP))
        total += len(done[-1].node)
        is_plain = (kind != STEP) & (kind != GRAPH)
        plain, members = spans.at(is_plain), parts.member_count[part[is_plain]]
        check_limit("steps", total + (members * parts.times[part[is_plain]].astype(float)).sum(), UNROLLED)
        counts = members * parts.times[part[is_plain]]
        owner, nth, inner, barriers = _split(plain, counts, kind[is_plain] == SERIES, barriers)
        found = [inner._replace(node=tree.first_member[inner.node] + nth % members[owner])]
        for at in np.flatnonzero(kind == GRAPH).tolist():
            node = spans.node[at]
            inner, barriers = _graph_spans(parts.objects[part[at]], tree.first_member[node], spans.at(at), barriers)
            found.append(inner)
            check_limit("steps", total := total + len(inner.node) // 2, UNROLLED)
        spans = _joined(found)
    return _joined(done), barriers


def _split(
    spans: _Spans, counts: np.ndarray, in_series: np.ndarray, barriers: int
) -> tuple[np.ndarray, np.ndarray, _Spans, int]:
    """Each span as so many, with new barriers between those in series. Returns also each one's owner and place."""
    owner, nth = ranges(np.zeros_like(counts), counts)
    inner = spans.at(owner)
    following = np.flatnonzero(in_series[owner] & (nth > 0))
    inner.after[following] = inner.before[following - 1] = barriers + np.arange(len(following))
    return owner, nth, inner, barriers + len(following)


def _graph_spans(graph: object, first_member: int, span: _Spans, barriers: int) -> tuple[_Spans, int]:
    """A member holds up only one barrier. Where that cannot serve all its followers, empty waits pass the news on."""
    assert isinstance(graph, Graph)
    count, (earlier, later) = len(graph.members), graph.edges.T
    waits, followers = np.bincount(later, minlength=count), np.bincount(earlier, minlength=count)
    after = np.where(waits == 0, span.after, barriers + np.arange(count))
    before = np.where(followers == 0, span.before, barriers + count + np.arange(count))
    feeds = (followers[earlier] == 1) & (waits[later] > 1)
    before[earlier[feeds]] = after[later[feeds]]
    follows = waits[later] == 1
    after[later[follows]] = before[earlier[follows]]
    passed = ~feeds & ~follows
    node = np.append(first_member + np.arange(count), np.full(passed.sum(), NONE))
    ends = np.append(after, before[earlier[passed]]), np.append(before, after[later[passed]])
    return _Spans(node, np.full(len(node), span.phase), *ends), barriers + 2 * count


def _instances(
    graph: TransferGraph, routed: Routed, transfers: Transfers, spans: _Spans, load: np.ndarray, barriers: int
) -> tuple[Tasks, Instances, list[Order | None]]:
    """The tasks, the transfers of their stages, and the order among those in each phase."""
    is_wait = load == NONE
    pattern = np.zeros_like(load)
    pattern[~is_wait] = graph.loads.pattern[load[~is_wait]]
    first_stage = routed.first_stage[pattern]
    stage_counts = routed.first_stage[pattern + 1] - first_stage
    task, nth, stages, _ = _split(spans, stage_counts, np.ones(len(load), bool), barriers)
    stage = first_stage[task] + nth
    counts = np.diff(routed.first_route)[stage]
    check_limit("flows", counts.sum(), UNROLLED)
    within = routed.first_route[stage] - routed.first_route[first_stage[task]]
    _, transfer = ranges(np.where(is_wait[task], NONE, transfers.first[load[task]] + within), counts)
    per_task = np.bincount(task, counts, len(load)).astype(np.int64)
    tasks = Tasks(spans.node, spans.phase, is_wait, per_task.cumsum() - per_task, per_task)

    first = np.searchsorted(stages.phase, np.arange(spans.phase.max(initial=-1) + 2))
    orders = [_order(stages, counts, slice(*first[at : at + 2])) for at in range(len(first) - 1)]
    return tasks, Instances(transfer, task.repeat(counts)), orders


def _order(stages: _Spans, counts: np.ndarray, own: slice) -> Order | None:
    if own.stop - own.start == 1:
        return None
    used, numbers = np.unique([stages.after[own], stages.before[own]], return_inverse=True)
    if len(used) == 2:
        return None
    after, before = numbers.reshape(2, -1).astype(np.int32)
    return Order(after.repeat(counts[own]), before.repeat(counts[own]), len(used))


def _joined(parts: list[_Spans]) -> _Spans:
    return _Spans(*(np.concatenate(column) for column in zip(*parts, strict=True)))

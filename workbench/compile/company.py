"""Which stages send at the same time, as far as the workload's shape tells. Adaptive routes are chosen by that.

Each outermost parallel or graph is a scene with a notional time line, in which every stage takes one beat. Members
begin as soon as their waits allow, and each separate branch is stretched over its group's whole time. So steps side by
side have all of it, and steps that wait for one another never meet. Stages that have the same times form a crowd.

Heeding traffic that is not there costs a step more than overlooking traffic that is, and beats are only a guess. So
crowds meet only where that is certain: a stage that has all of a group's time meets everything in that group.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from workbench.compile.types import GRAPH, NONE, PARALLEL, SERIES, Loads, Parts, TransferGraph, Tree
from workbench.engine.segments import segment_max
from workbench.routing.hops import expand as ranges
from workbench.routing.modes import mix
from workbench.routing.routes import Entries, as_matrix, joined
from workbench.routing.topology import components
from workbench.workload.types import Graph


class _Spans(NamedTuple):
    """Each remote stage of each step. The scenes' time lines lie end to end."""

    stage: np.ndarray
    node: np.ndarray
    begin: np.ndarray
    end: np.ndarray


def apart_by_company(graph: TransferGraph, *, by_size: bool) -> TransferGraph:
    """The graph with a copy of a pattern for each other set of patterns that it is grouped with.

    `by_size` also keeps apart steps that differ only in their sizes.
    """
    (pattern, scale, load, calls), parts, tree = graph.loads, graph.parts, graph.tree
    kind = np.zeros(len(parts.objects), np.int64)
    kind[tree.part[tree.step_node]] = (load if by_size else pattern[load]) * (pattern[load] > 0)
    held, mark = [frozenset([each] if each else []) for each in kind.tolist()], kind.copy()
    for number in np.flatnonzero(parts.member_count).tolist():
        members = parts.members[parts.first_member[number] :][: parts.member_count[number]]
        held[number] = frozenset().union(*(held[member] for member in set(members.tolist())))
        mark[number] = hash(held[number]) if parts.kind[number] != SERIES and len(held[number]) > 1 else 0
    company = mark[tree.part]
    for level in tree.levels[1:]:
        company[level] += company[tree.parent[level]]
    company = np.unique(company[tree.step_node] * (pattern[load] > 0), return_inverse=True)[1]

    casts, cast = np.unique(pattern[load] * len(load) + company, return_inverse=True)
    origin = casts // len(load)
    is_copy = np.diff(origin, prepend=NONE) == 0
    if not is_copy.any():
        return graph
    of_step = np.where(is_copy, len(graph.patterns) + is_copy.cumsum() - 1, origin)[cast]
    _, first, new_load = np.unique(of_step * len(pattern) + load, return_index=True, return_inverse=True)
    patterns = [*graph.patterns, *(graph.patterns[number] for number in origin[is_copy])]
    loads = Loads(of_step[first], scale[load[first]], new_load, calls[load[first]])
    return graph._replace(patterns=patterns, loads=loads)


def origins(graph: TransferGraph) -> np.ndarray:
    """For each pattern, the one that `part_pattern` knows it by."""
    origin = np.arange(len(graph.patterns))
    origin[graph.loads.pattern[graph.loads.of_step]] = graph.part_pattern[graph.tree.part[graph.tree.step_node]]
    return origin


def crowds(graph: TransferGraph, first_stage: np.ndarray, is_remote: np.ndarray) -> tuple[np.ndarray, csr_array]:
    """Each stage's crowd, and for each two crowds the part of the second's time in which the first sends too.

    `is_remote` says which stages leave their hosts; the others take no beat. A crowd has one queue and one priority,
    and is blind to lower priorities, which cannot hold it back.
    """
    spans, node_span, scene = _spans(graph, first_stage, is_remote)
    stage, _, begin, end = spans
    hashed = mix(mix(begin.view(np.uint64)) + end.view(np.uint64))
    once = np.unique(hashed + mix(stage.astype(np.uint64)), return_index=True)[1]
    classes = np.array([(each.queue, each.priority) for each in graph.patterns]).repeat(np.diff(first_stage), axis=0)
    colour = mix(np.unique(classes, axis=0, return_inverse=True)[1].ravel().astype(np.uint64))
    np.add.at(colour, stage[once], hashed[once])
    _, first, crowd = np.unique(colour, return_index=True, return_inverse=True)

    met = _meetings(graph.tree, spans, crowd[stage], len(first), node_span, scene).tocoo()
    priority = classes[first, 1]
    counts = (met.row != met.col) & (priority[met.col] >= priority[met.row])
    others = as_matrix(Entries(met.row[counts], met.col[counts], met.data[counts]), len(first), len(first))
    return crowd, others + eye_array(len(first), format="csr")


def _spans(
    graph: TransferGraph, first_stage: np.ndarray, is_remote: np.ndarray
) -> tuple[_Spans, np.ndarray, np.ndarray]:
    """Also returns each node's own span, and its scene."""
    tree, parts = graph.tree, graph.parts
    remote, first_remote = np.flatnonzero(is_remote), np.append(0, is_remote.cumsum())[first_stage]
    beats = np.diff(first_remote)
    member_span = _member_spans(parts, beats[graph.part_pattern] * 1.0)
    scene, is_scene = np.arange(len(tree.part)), np.isin(parts.kind[tree.part], (PARALLEL, GRAPH))
    span = np.repeat([[0.0], [1.0]], len(scene), axis=1)
    for level in tree.levels[1:]:
        node = np.arange(level.start, level.stop)
        node = node[is_scene[scene[tree.parent[node]]]]
        parent = tree.parent[node]
        member = parts.first_member[tree.part[parent]] + node - tree.first_member[parent]
        scene[node], span[:, node] = scene[parent], _within(span[:, parent], member_span[:, member])

    pattern = graph.loads.pattern[graph.loads.of_step]
    counts = beats[pattern] * (tree.passes[tree.step_node] > 0)
    step, nth = ranges(np.zeros_like(counts), counts)
    node, pattern = tree.step_node[step], pattern[step]
    # Scenes with the same patterns share their routes, and so one line.
    line = np.full(len(scene), len(graph.patterns))
    np.minimum.at(line, scene[node], pattern)
    span += line[scene]
    begin, end = _within(span[:, node], np.stack([nth, nth + 1]) / beats[pattern])
    return _Spans(remote[first_remote[pattern] + nth], node, begin, end), span, scene


def _within(span: np.ndarray, parts: np.ndarray) -> np.ndarray:
    return span[0] * (1 - parts) + span[1] * parts


def _member_spans(parts: Parts, beats: np.ndarray) -> np.ndarray:
    """(2, members): where each begins and ends in its group's time, given the steps' beats. A loop is one long pass."""
    spans = np.zeros((2, len(parts.members)))
    for number in np.flatnonzero(parts.member_count).tolist():
        members = slice(parts.first_member[number], parts.first_member[number] + parts.member_count[number])
        own = beats[parts.members[members]]
        before, branch = np.zeros(len(own)), np.arange(len(own))
        if parts.kind[number] == SERIES:
            before, branch = own.cumsum() - own, np.zeros_like(branch)
        elif isinstance(part := parts.objects[number], Graph):
            before = _longest(part.edges[np.argsort(part.turn[part.edges[:, 0]])], own)
            branch = components(part.edges[:, 0], part.edges[:, 1], len(own))
        whole = segment_max(before + own, branch, len(own))[branch]
        spans[:, members] = np.stack([before, before + own]) / np.maximum(whole, 1)
        beats[number] = (before + own).max() * parts.times[number]
    return spans


def _longest(edges: np.ndarray, beats: np.ndarray) -> np.ndarray:
    """The most beats on a chain up to each member. All edges into a member come before those out of it."""
    before, own = [0.0] * len(beats), beats.tolist()
    for earlier, later in zip(*edges.T.tolist(), strict=True):
        before[later] = max(before[later], before[earlier] + own[earlier])
    return np.array(before)


def _meetings(
    tree: Tree, spans: _Spans, crowd: np.ndarray, count: int, node_span: np.ndarray, scene: np.ndarray
) -> csr_array:
    """(crowds, crowds): the part of the second's time in which the first is certain to send."""
    inside, run, node = [], np.arange(len(crowd)), spans.node
    while len(run := run[(is_member := scene[node] != node)]):
        node = tree.parent[node[is_member]]
        inside.append(Entries(run, node, np.ones(len(run))))
    run, group, _ = joined(inside)
    length, group_length = (spans.end - spans.begin)[run], np.diff(node_span, axis=0)[0][group]
    # A stage that fills several groups, one inside the other, counts for the outermost.
    fills = length >= group_length
    outermost = np.full(len(crowd), len(scene))
    np.minimum.at(outermost, run[fills], group[fills])
    fills &= group == outermost[run]
    runs = np.bincount(crowd, minlength=count)[crowd[run]]

    def by_group(values: np.ndarray) -> csr_array:
        matrix = as_matrix(Entries(crowd[run], group, values), count, len(scene))
        matrix.eliminate_zeros()
        return matrix.minimum(1)

    filling = by_group(fills * 1.0) @ by_group(1 / runs).T
    passing = by_group(length / np.where(group_length > 0, group_length, 1)) @ by_group(fills / runs).T
    return filling.maximum(passing).minimum(1)

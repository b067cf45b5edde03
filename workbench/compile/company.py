"""Which stages send at the same time, as far as the workload's shape tells. Adaptive routes are chosen by that.

Each outermost parallel or graph is a scene with a notional time line, in which every stage takes one beat. A member
of n beats, with b before it and a after it along the longest chains, has n of b + n + a equal parts of its group's
time. So steps side by side have all of it, and steps that wait for one another never meet. Stages that have the same
times form a crowd.
"""

import numpy as np
from scipy.sparse import csr_array, eye_array

from workbench.compile.types import GRAPH, NONE, PARALLEL, SERIES, Loads, Parts, TransferGraph
from workbench.routing.hops import expand as ranges
from workbench.routing.modes import mix
from workbench.routing.routes import Entries, as_matrix
from workbench.workload.types import Graph

# Long time lines are sampled, so that about this many pairs of a stage and an instant are looked at.
MOST_SAMPLES = 1_000_000
LEAST_OVERLAP = 0.01


def apart_by_company(graph: TransferGraph, *, by_size: bool) -> TransferGraph:
    """The graph with a copy of a pattern for each other set of patterns that it is grouped with.

    `by_size` also keeps apart steps that differ only in their sizes.
    """
    (pattern, scale, load), parts, tree = graph.loads, graph.parts, graph.tree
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
    return graph._replace(patterns=patterns, loads=Loads(of_step[first], scale[load[first]], new_load))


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
    stage, begin, end = _spans(graph, first_stage, is_remote)
    hashed = mix(mix(begin.view(np.uint64)) + end.view(np.uint64))
    once = np.unique(hashed + mix(stage.astype(np.uint64)), return_index=True)[1]
    classes = np.array([(each.queue, each.priority) for each in graph.patterns]).repeat(np.diff(first_stage), axis=0)
    colour = mix(np.unique(classes, axis=0, return_inverse=True)[1].ravel().astype(np.uint64))
    np.add.at(colour, stage[once], hashed[once])
    _, first, crowd = np.unique(colour, return_index=True, return_inverse=True)

    once = once[first[crowd[stage[once]]] == stage[once]]
    met = _overlaps(crowd[stage[once]], begin[once], end[once], len(first)).tocoo()
    priority = classes[first, 1]
    counts = (met.row != met.col) & (met.data >= LEAST_OVERLAP) & (priority[met.col] >= priority[met.row])
    others = as_matrix(Entries(met.row[counts], met.col[counts], met.data[counts]), len(first), len(first))
    return crowd, others + eye_array(len(first), format="csr")


def _spans(
    graph: TransferGraph, first_stage: np.ndarray, is_remote: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each remote stage of each step, and where it begins and ends. The scenes' time lines lie end to end."""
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
    begin, end = line[scene[node]] + _within(span[:, node], np.stack([nth, nth + 1]) / beats[pattern])
    return remote[first_remote[pattern] + nth], begin, end


def _within(span: np.ndarray, parts: np.ndarray) -> np.ndarray:
    return span[0] * (1 - parts) + span[1] * parts


def _member_spans(parts: Parts, beats: np.ndarray) -> np.ndarray:
    """(2, members): where each begins and ends in its group's time, given the steps' beats. A loop is one long pass."""
    spans = np.zeros((2, len(parts.members)))
    for number in np.flatnonzero(parts.member_count).tolist():
        members = slice(parts.first_member[number], parts.first_member[number] + parts.member_count[number])
        own = beats[parts.members[members]]
        before = after = np.zeros(len(own))
        if parts.kind[number] == SERIES:
            before, after = own.cumsum() - own, own.sum() - own.cumsum()
        elif isinstance(part := parts.objects[number], Graph):
            edges = part.edges[np.argsort(part.turn[part.edges[:, 0]])]
            before, after = _longest(edges, own), _longest(edges[::-1, ::-1], own)
        spans[:, members] = np.stack([before, before + own]) / np.maximum(before + own + after, 1)
        beats[number] = (before + own).max() * parts.times[number]
    return spans


def _longest(edges: np.ndarray, beats: np.ndarray) -> np.ndarray:
    """The most beats on a chain up to each member. All edges into a member come before those out of it."""
    before, own = [0.0] * len(beats), beats.tolist()
    for earlier, later in zip(*edges.T.tolist(), strict=True):
        before[later] = max(before[later], before[earlier] + own[earlier])
    return np.array(before)


def _overlaps(crowd: np.ndarray, begin: np.ndarray, end: np.ndarray, count: int) -> csr_array:
    marks = np.unique([begin, end])
    first, stop = np.searchsorted(marks, begin), np.searchsorted(marks, end)
    stride = 1 + int((stop - first).sum()) // MOST_SAMPLES
    first, stop, length = -(-first // stride), -(-stop // stride), np.diff(marks)[::stride]
    span, instant = ranges(first, stop - first)
    sends = as_matrix(Entries(crowd[span], instant, np.ones(len(span))), count, len(length))
    sends.data[:] = 1
    total = sends @ length
    return csr_array((csr_array(sends * length) @ sends.T) * (1 / np.where(total > 0, total, 1)))

"""The members of a graph without waits, each repeating for ever. One pass is compiled, and laid end to end."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array, vstack

from workbench.compile.types import NONE
from workbench.display import check_not_stopped
from workbench.engine.problem import LOSSY, Order, Problem, Quantities
from workbench.engine.segments import segment_max, segment_min
from workbench.limits import check_limit
from workbench.simulation.result import Result

OPENS, CLOSES = 0, 1  # The first two barriers of a phase.
# Unless told, a run has about this many transfers, and a number of the longest member's passes between these bounds.
USUAL_TRANSFERS = 500_000
LEAST_PASSES, MOST_PASSES = 12, 600
_ROUNDING = 1e-9


class Repeats(NamedTuple):
    """The time of one pass of each member."""

    once_s: np.ndarray  # When all start together, and run once.
    alone_s: np.ndarray
    together_s: np.ndarray  # The mean, when all repeat.
    group: np.ndarray  # Members with one number can slow one another.


def repeated(result: Result, passes: int | None = None) -> Repeats:
    """`result` is that of `wb.graph(members)`, and its seed also draws the offsets at which they start.

    At least `passes` whole passes of every member are measured. With 0, they run only once.
    """
    phase = _Phase(result)
    alone_s, together_s = phase.once_s.copy(), phase.once_s.copy()
    offsets = np.random.default_rng(result.seed).random(len(alone_s))
    sharing = np.flatnonzero(np.bincount(phase.group)[phase.group] > 1)
    if count := len(sharing):
        alone_s[sharing] = np.concatenate(phase.ends_s(sharing, np.ones(count), np.zeros(count), apart=True))
    if passes != 0:
        for number in np.unique(phase.group[sharing]):
            members = np.flatnonzero(phase.group == number)
            together_s[members] = _settled_s(phase, members, alone_s[members], offsets[members], passes)
    return Repeats(phase.once_s, alone_s, together_s, phase.group)


def member_bytes(result: Result) -> csr_array:
    """(members, directed links): the payload of one pass."""
    program, tree = result._program, result._program.graph.tree
    members, first = len(result.workload.parts), program.transfers.first
    of_steps = _member_of_nodes(result)[tree.step_node], program.graph.loads.of_step
    runs = csr_array((tree.passes[tree.step_node], of_steps), shape=(members, len(first) - 1))
    sizes = csr_array(
        (result._parameters.size_bytes, program.transfers.route, first), shape=(len(first) - 1, program.routed.count)
    )
    link_loads = program.routed.routes.link_loads
    return vstack([csr_array(link_loads(row.toarray().ravel())[None]) for row in runs @ sizes], format="csr")


def _settled_s(
    phase: "_Phase", members: np.ndarray, alone_s: np.ndarray, offsets: np.ndarray, passes: int | None
) -> np.ndarray:
    """Passes count from when all members are under way, until the first has none left."""
    longest_s = phase.once_s[members].max()
    if passes is None:
        per_longest = (longest_s / alone_s) @ np.bincount(phase.member)[members]
        passes = int(np.clip(USUAL_TRANSFERS / per_longest, LEAST_PASSES, MOST_PASSES))
    under_way_s, settling = alone_s.max(), passes // 8
    starts_s = under_way_s - offsets * alone_s
    while True:
        since_s = under_way_s + settling * longest_s
        counts = np.ceil((since_s + (passes + 1) * longest_s - starts_s) / alone_s)
        ends_s = phase.ends_s(members, counts, starts_s)
        until_s = min(ends[-1] for ends in ends_s)
        within = [ends[(ends >= since_s) & (ends <= until_s)] for ends in ends_s]
        if min(map(len, within)) > passes:
            return np.array([(ends[-1] - ends[0]) / (len(ends) - 1) for ends in within])
        longest_s *= 1.5


class _Phase:
    """The joint phase of the whole graph, without the links between switches that can never fill."""

    def __init__(self, result: Result) -> None:
        program, count = result._program, len(result.workload.parts)
        problem, links, own = program.pieces[program.folded.node_phase[0]]
        self._engine, self._tolerance = result._numerics.engine(program), result.tolerance
        given = result._timing.quantities.at(links, own)
        each = np.ones(len(problem.route), np.int32)
        self._order = order = problem.order or Order(OPENS * each, CLOSES * each, 2)

        node = program.folded.tasks.node[program.folded.instances.task[own]]
        self.member = _member_of_nodes(result)[node]
        of_barrier = np.zeros(order.barriers, np.int64)
        of_barrier[order.before[node != NONE]] = self.member[node != NONE]
        self.member[node == NONE] = of_barrier[order.after[node == NONE]]
        self.once_s = segment_max(result._timing.end_s[own], self.member, count)

        peaks = _peak_loads(problem, given, self.member, count)
        room = given.capacity * (1 - (0 if given.loss is None else given.loss.max()) * (problem.roles == LOSSY))
        meets = (peaks[:, peaks.sum(0) > room * (1 + _ROUNDING)] > 0).astype(np.int64)
        self.group = csgraph.connected_components(meets @ meets.T, directed=False)[1]
        kept = np.flatnonzero((problem.roles != LOSSY) | (peaks.sum(0) >= room * (1 - _ROUNDING)))
        self._problem = problem._replace(weights=problem.weights[:, kept], roles=problem.roles[kept])
        self._given = given.at(kept, slice(None))

    def ends_s(
        self, members: np.ndarray, counts: np.ndarray, starts_s: np.ndarray, *, apart: bool = False
    ) -> list[np.ndarray]:
        """When each pass of these members ends, with no others running. `apart` gives each its own copy of a link."""
        owns = [np.flatnonzero(self.member == member) for member in members]
        check_limit("flows", counts @ [len(own) for own in owns], "Repeating the shorter jobs beside the longest")
        columns, pass_ends, barriers = [], [], 0
        for own, count, start_s in zip(owns, counts.astype(np.int64), starts_s, strict=True):
            # The barrier that closes one pass opens the next.
            ends = np.stack([self._order.after[own], self._order.before[own]])
            used, number = np.unique(np.where(ends == CLOSES, self._order.barriers, ends), return_inverse=True)
            firsts = barriers + (len(used) - 1) * np.arange(count + 1)
            after, before = (number.reshape(2, 1, -1) + firsts[:-1, None]).reshape(2, -1)
            columns.append((np.tile(own, count), after, before, start_s * (after == barriers)))
            pass_ends.append(firsts[1:])
            barriers = firsts[-1] + 1
        transfers, after, before, waits_s = map(np.concatenate, zip(*columns, strict=True))
        weights, route, links = _used_part(self._problem, transfers, self.member[transfers] * apart)
        given = self._given.at(links, transfers)
        given = given._replace(delay=given.delay + waits_s)
        order = Order(after.astype(np.int32), before.astype(np.int32), int(barriers))
        problem = Problem(weights, route, self._problem.roles[links], order)
        times, _ = self._engine.run(problem, given, self._tolerance, lambda _: check_not_stopped())
        opens_s = segment_max(times.start + times.busy + given.latency, before, order.barriers)
        return [opens_s[each] for each in pass_ends]


def _used_part(problem: Problem, transfers: np.ndarray, copy: np.ndarray) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """The weights that these transfers need, their rows, and each column's link. Each `copy` has links of its own."""
    routes, links = problem.weights.shape
    rows, route = np.unique(copy * routes + problem.route[transfers], return_inverse=True)
    uses = problem.weights[rows % routes]
    keys = (rows // routes * links).repeat(np.diff(uses.indptr)) + uses.indices
    columns, column = np.unique(keys, return_inverse=True)
    return csr_array((uses.data, column, uses.indptr), shape=(len(rows), len(columns))), route, columns % links


def _member_of_nodes(result: Result) -> np.ndarray:
    tree = result._program.graph.tree
    member = np.arange(len(tree.part)) - 1
    for level in tree.levels[2:]:
        member[level] = member[tree.parent[level]]
    return member


def _peak_loads(problem: Problem, given: Quantities, member: np.ndarray, members: int) -> csr_array:
    """(members, links): no less than a member can ever put on a link.

    A route is never faster than its tightest link allows, and routes with the same tightest link share it.
    """
    routes, links = problem.weights.shape
    moves = given.size > 0
    keys, of_transfer = np.unique(member[moves] * routes + problem.route[moves], return_inverse=True)
    uses = coo_array(problem.weights[keys % routes])
    if not uses.nnz:
        return csr_array((members, links))
    allowed = given.capacity[uses.col] / uses.data
    fastest = segment_min(allowed, uses.row, len(keys), np.inf)
    tightest = np.full(len(keys), links)
    is_tightest = allowed <= fastest[uses.row] * (1 + _ROUNDING)
    np.minimum.at(tightest, uses.row[is_tightest], uses.col[is_tightest])
    capped = np.bincount(of_transfer, given.rate_cap[moves])
    tightest = np.where(capped < fastest, links + np.arange(len(keys)), tightest)
    owner = keys // routes
    _, sharing = np.unique(owner * (links + len(keys)) + tightest, return_inverse=True)
    _, first, cell = np.unique(sharing[uses.row] * links + uses.col, return_index=True, return_inverse=True)
    most = segment_max(uses.data * np.minimum(fastest, capped)[uses.row], cell, len(first))
    return csr_array((most, (owner[uses.row[first]], uses.col[first])), shape=(members, links))

"""The fourth pass: shrinks each phase's links to the few constraints that a kernel has to see.

Links that carry the same routes with the same weights become one constraint, as tight as the slowest of them; this
turns a sprayed tier into two constraints per leaf. A link that only one transfer uses becomes a cap on its rate.

Strict priority is the limit of weighted max-min sharing. So a higher class counts its rates in a unit that is larger by
more than a float can resolve: at any level it then pulls all of a link, and neither kernel has to know of classes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, get_index_dtype

from workbench.compile.route import Routed
from workbench.compile.types import NONE, Constrained, Folded, Limits, Transfers
from workbench.engine.problem import LOSSY, PACING, PLAIN, Problem
from workbench.limits import check_limit
from workbench.routing.hops import distinct
from workbench.routing.modes import mix
from workbench.routing.routes import Routes
from workbench.transport import Transport

PULL_PER_CLASS = 2.0**44


class _Constraints(NamedTuple):
    """Of one phase, or of all the lone phases with one pattern."""

    weights: csr_array  # (rows, constraints)
    roles: np.ndarray
    limits: Limits
    mixes_transports: bool = False


def constrain(
    routed: Routed, transfers: Transfers, folded: Folded, transport: Transport, queue_for: Callable[[set[int]], int]
) -> Constrained:
    """`queue_for` gives the one queue of steps that are solved together."""
    instance_route = np.append(transfers.route, 0)[folded.instances.transfer]  # A wait has the route without links.
    instance_row = np.empty(len(instance_route), np.int64)
    problems, slices, queues, limits, pulls = [], [], [], [], [np.ones(0)]
    known: dict[int, tuple[_Constraints, np.ndarray, slice, int]] = {}
    constraint_count = row_count = 0
    for phase in folded.phases:
        if phase.pattern == NONE or phase.pattern not in known:
            rows, row = distinct(instance_route[phase.instances])
            patterns = np.flatnonzero(np.bincount(routed.pattern[rows]))
            found = _constraints(routed, rows, np.bincount(row))
            if len({routed.own_transports[pattern] for pattern in patterns if pattern}) > 1:
                found = _with_efficiencies(found, routed, transport)
            pulls.append(_pull(routed, rows))
            if pulls[-1].max(initial=1) > 1:
                found = found._replace(weights=(diags_array(pulls[-1]) @ found.weights).tocsr())
            queue = queue_for({routed.patterns[pattern].queue for pattern in patterns if pattern})
            if queue not in queues:
                queues.append(queue)
            first_link = queues.index(queue) * len(routed.link_role)
            limits.append((_shifted(found.limits, first_link, constraint_count, row_count), found.mixes_transports))
            own = slice(constraint_count, constraint_count + len(found.roles))
            known[phase.pattern] = found, row, own, row_count
            constraint_count, row_count = own.stop, row_count + len(rows)
        found, row, own, first_row = known[phase.pattern]
        problems.append(Problem(found.weights, row.astype(np.int32), found.roles, phase.order))
        slices.append(own)
        instance_row[phase.instances] = first_row + row
    empty = Limits(*[np.zeros(0, np.int64)] * len(Limits._fields))
    joined = Limits(*map(np.concatenate, zip(empty, *(each for each, _ in limits), strict=True)))
    mixes = any(mixes for _, mixes in limits)
    return Constrained(problems, slices, instance_row, joined, np.concatenate(pulls), queues or [0], mixes)


def _pull(routed: Routed, rows: np.ndarray) -> np.ndarray:
    priority = np.array([pattern.priority for pattern in routed.patterns])
    if not priority.any():
        return np.ones(len(rows))
    return PULL_PER_CLASS ** np.unique(priority[routed.pattern[rows]], return_inverse=True)[1]


def _constraints(routed: Routed, rows: np.ndarray, copies: np.ndarray) -> _Constraints:
    """`copies` is how many of the phase's transfers take each of these routes."""
    routes, links = _compact(routed.routes, rows)
    # Two random projections of each link's column tell columns apart, short of a 64-bit collision.
    first, second = map(routes.link_loads, 1 + np.random.default_rng(0).random((2, len(rows))))
    signature = mix(first.view(np.uint64) + routed.link_role[links].astype(np.uint64)) ^ second.view(np.uint64)
    link = np.argsort(signature)
    is_new = np.ones(len(link), bool)
    is_new[1:] = np.diff(signature[link]) != 0
    group, roles = np.cumsum(is_new) - 1, routed.link_role[links[link[is_new]]]

    spread = _columns(routes.spread, link[is_new])
    check_limit("route_entries", np.diff(spread.indptr)[routes.uses.indices].sum(), "Spreading this traffic")
    weights = routes.uses @ spread
    row = np.repeat(np.arange(len(rows), dtype=np.int32), np.diff(weights.indptr))
    user, weight = np.zeros(len(roles), np.int64), np.zeros(len(roles))
    user[weights.indices], weight[weights.indices] = row, weights.data
    is_shared = (np.bincount(weights.indices, minlength=len(roles)) > 1) | (copies[user] > 1)
    # What a transfer offers changes while others share its NIC, and so does what its own links lose by that.
    is_paced = np.zeros(len(rows), bool)
    is_paced[row[(is_shared & (roles == PACING))[weights.indices]]] = True
    is_shared |= (roles == LOSSY) & is_paced[user]

    shared, kept = is_shared[group], np.flatnonzero(is_shared)
    limits = Limits(
        shared_link=links[link[shared]],
        shared_constraint=(np.cumsum(is_shared) - 1)[group[shared]],
        constraint_route=rows[user[kept]],
        private_link=links[link[~shared]],
        private_row=user[group[~shared]],
        private_weight=weight[group[~shared]],
        row_route=rows,
    )
    return _Constraints(weights if is_shared.all() else _columns(weights, kept), roles[kept], limits)


def _compact(routes: Routes, rows: np.ndarray) -> tuple[Routes, np.ndarray]:
    """Some routes over only the links that they use, and those links, so that no work is done for the others."""
    items, uses = _without_empty_columns(routes.uses[rows])
    links, spread = _without_empty_columns(routes.spread[items])
    return Routes(uses, spread), links


def _without_empty_columns(matrix: csr_array) -> tuple[np.ndarray, csr_array]:
    columns, indices = distinct(matrix.indices)
    narrow = (each.astype(get_index_dtype(maxval=matrix.nnz)) for each in (indices, matrix.indptr))
    return columns, csr_array((matrix.data, *narrow), shape=(matrix.shape[0], len(columns)))


def _columns(matrix: csr_array, columns: np.ndarray) -> csr_array:
    """`matrix[:, columns]` for distinct columns, several times as fast."""
    place = np.full(matrix.shape[1], NONE, matrix.indices.dtype)
    place[columns] = np.arange(len(columns))
    indices = place[matrix.indices]
    kept = indices != NONE
    indptr = np.cumsum(np.append(False, kept), dtype=indices.dtype)[matrix.indptr]
    return csr_array((matrix.data[kept], indices[kept], indptr), shape=(matrix.shape[0], len(columns)))


def _with_efficiencies(found: _Constraints, routed: Routed, transport: Transport) -> _Constraints:
    """A constraint's capacity is stated for one user's transport. A less efficient one takes more of it per byte."""
    transports = [own or transport for own in routed.own_transports]
    efficiency = np.ones((len(transports), 3))
    efficiency[:, PACING] = [each.nic_efficiency for each in transports]
    efficiency[:, PLAIN] = [each.scale_up_efficiency for each in transports]
    weights = found.weights.copy()
    user = routed.pattern[found.limits.row_route].repeat(np.diff(weights.indptr))
    stated_for, role = routed.pattern[found.limits.constraint_route][weights.indices], found.roles[weights.indices]
    weights.data *= efficiency[stated_for, role] / efficiency[user, role]
    has_own = np.array([own is not None for own in routed.own_transports])
    mixes = ((has_own[user] != has_own[stated_for]) & (role != LOSSY)).any()
    return found._replace(weights=weights, mixes_transports=bool(mixes))


def _shifted(limits: Limits, first_link: int, first_constraint: int, first_row: int) -> Limits:
    return limits._replace(
        shared_link=limits.shared_link + first_link,
        shared_constraint=limits.shared_constraint + first_constraint,
        private_link=limits.private_link + first_link,
        private_row=limits.private_row + first_row,
    )

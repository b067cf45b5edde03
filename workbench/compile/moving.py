"""The part of a gradient that comes from adaptive routes moving. Names ending in `_bar` are cotangents.

The kernel says what each weight of its problems is worth. Here that goes back through `constrain` and the routes to
the shares, and on to the conditions that they were chosen for.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.compile.lower import Program, available_gbps
from workbench.compile.route import hop_bytes, left_gbps
from workbench.compile.types import Parameters
from workbench.engine.problem import tie_margin, tie_weights
from workbench.engine.segments import segment_min
from workbench.routing.balance import Conditions
from workbench.routing.hops import expand as ranges
from workbench.routing.reverse import conditions_bar
from workbench.routing.routes import Entries, as_matrix, joined
from workbench.routing.spreading import Split, core_latency_s
from workbench.routing.topology import NO_LINK


class Worth(NamedTuple):
    """The cotangents of what a program takes from its routes."""

    shared: np.ndarray  # Of the weights of the kernel's problems, laid end to end.
    private: np.ndarray  # Of `Limits.private_weight`.
    hop_us: np.ndarray


def conditions_of(program: Program, given: Parameters) -> Conditions:
    """What the program's shares follow from, as a function that JAX can differentiate."""
    routed = program.routed
    gbps = left_gbps(program.background, routed.patterns, given.capacity_gbps)
    sent = hop_bytes(program.graph, routed.hops, given.size_bytes)
    return Conditions(gbps, sent, core_latency_s(routed.fabric, given.latency_us))


def moving_bar(program: Program, split: Split, given: Parameters, worth: Worth, skew: float) -> Conditions:
    """The cotangents of those conditions."""
    choices, hops, legs = split.balance.choices, program.routed.hops, split.legs
    spread = choices.trunks.spread(np.arange(choices.links))
    on_trunks, trunk_us = _route_bar(program, given, worth, skew) @ spread.T, spread @ given.latency_us.repeat(2)
    on_trunks.sum_duplicates()
    is_free = ~np.broadcast_to(split.is_fixed, len(hops.route))

    def crossing_bar(hop: np.ndarray, trunk: np.ndarray) -> np.ndarray:
        load_bar = hops.weight[hop] * _at(on_trunks, hops.route[hop], trunk)
        return is_free[hop] * (load_bar + worth.hop_us[hop] * trunk_us[trunk])

    bundles = choices.trunk_shares(split.first_choice, split.shares[:-1])
    leg, entry = ranges(bundles.indptr[legs.bundle], np.diff(bundles.indptr)[legs.bundle])
    entry_bar = crossing_bar(legs.pair[leg], bundles.indices[entry])
    leg_bar = np.bincount(leg, entry_bar * bundles.data[entry], len(legs.pair)) + sum(
        (link != NO_LINK) * crossing_bar(legs.pair, np.maximum(link, 0)) for link in legs.cables
    )
    bundles.data = np.bincount(entry, entry_bar * legs.share[leg], bundles.nnz)
    shares_bar = [*choices.shares_bar(split.first_choice, split.shares[:-1], bundles), leg_bar[legs.rivals]]
    return conditions_bar(split.balance, conditions_of(program, given), shares_bar)


def _route_bar(program: Program, given: Parameters, worth: Worth, skew: float) -> csr_array:
    """(routes, directed links). The links that tie for a constraint share its part, as they do its capacity's."""
    constrained, links = program.constrained, len(program.routed.link_role)
    limits, parts, first = constrained.limits, [], 0
    for problem, constraints, transfers in (piece for pieces in program.rounds for piece in pieces):
        entries = problem.weights.tocoo()
        row = entries.row + (constrained.instance_row[transfers.start] - problem.route[0])
        bar = worth.shared[first : (first := first + entries.nnz)] * constrained.row_pull[row]
        parts.append(Entries(limits.row_route[row], constraints.start + entries.col, bar))
    count, constraint = len(limits.constraint_route), limits.shared_constraint
    on_constraints = as_matrix(joined(parts), program.routed.count, count)
    on_constraints.eliminate_zeros()

    gbps = available_gbps(program, given.capacity_gbps)[limits.shared_link]
    is_tied = gbps <= segment_min(gbps, constraint, count, np.inf)[constraint] * (1 + tie_margin(gbps.dtype))
    ties = is_tied * tie_weights(gbps, skew)
    shared = Entries(constraint, limits.shared_link % links, ties / np.bincount(constraint, ties)[constraint])
    private = Entries(limits.row_route[limits.private_row], limits.private_link % links, worth.private)
    return on_constraints @ as_matrix(shared, count, links) + as_matrix(private, program.routed.count, links)


def _at(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[rows, columns] if len(rows) else np.zeros(0)

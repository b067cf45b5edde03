"""Folds interchangeable transfers, such as the data-parallel replicas of a sprayed job, into one of each kind.

Two routes are of a kind if they carry equal transfers over links of the same kinds, and two links are if they have one
capacity and carry routes of the same kinds. Max-min rates are unique, so all of a kind have the same rate at all times.
Kinds are found by colour refinement, with 64-bit hashes for colours. They depend on the quantities, so this comes after
`lower`; and a derivative by one link breaks the symmetry, so gradients go without it.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from workbench.engine.problem import Order, Problem, Quantities
from workbench.routing.modes import hash_sums, mix

# Smaller problems are solved about as soon as their symmetry is found.
LEAST_TRANSFERS = 20_000
MOST_ROUNDS = 32


class Kinds(NamedTuple):
    problem: Problem
    quantities: Quantities
    stand_in: np.ndarray | slice  # For each transfer of the whole problem, the one of this that has its times.


def one_of_each_kind(problem: Problem, given: Quantities) -> Kinds:
    """A problem with the same times. It is the given one, unless it would be at most half as large."""
    whole = Kinds(problem, given, slice(None))
    if len(problem.route) < LEAST_TRANSFERS:
        return whole
    own = colours(*given[1:], *(() if problem.order is None else problem.order[:2]))
    route_colour = hash_sums(own, problem.route, problem.weights.shape[0])
    refined = _refined(problem.weights, route_colour, colours(given.capacity, problem.roles))
    if refined is None:
        return whole
    route_colour, link_colour = refined
    _, routes, route_kind = np.unique(route_colour, return_index=True, return_inverse=True)
    _, links = np.unique(link_colour, return_index=True)

    # One link of each kind stays, and the one route of a kind that stays puts the load of its whole kind on it.
    members = route_kind.astype(np.int32), np.arange(len(route_kind), dtype=np.int32)
    weights = (csr_array((np.ones(len(route_kind)), members)) @ problem.weights)[:, links]
    kept = np.flatnonzero((routes[route_kind] == np.arange(len(route_kind)))[problem.route])
    order = problem.order and Order(problem.order.after[kept], problem.order.before[kept], problem.order.barriers)
    smaller = Problem(weights, route_kind[problem.route[kept]], problem.roles[links], order)

    own += route_colour[problem.route]
    kinds, first = np.unique(own[kept], return_index=True)
    return Kinds(smaller, given.at(links, kept), pl.Series(own).replace_strict(kinds, first).to_numpy())


def colours(*columns: np.ndarray | pl.Series | None) -> np.ndarray:
    """A hash of each row."""
    table = pl.DataFrame({str(at): column for at, column in enumerate(columns) if column is not None})
    return mix(table.hash_rows().to_numpy())


def _refined(weights: csr_array, routes: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Colours that no neighbour tells apart any further; None if the routes are of too many kinds."""
    hashed = csr_array((mix(weights.data.view(np.uint64)), weights.indices, weights.indptr), weights.shape)
    hashed.data |= np.uint64(1)
    counts = None
    for _ in range(MOST_ROUNDS):
        earlier, counts = counts, (pl.Series(routes).n_unique(), pl.Series(links).n_unique())
        if 2 * counts[0] > len(routes):
            return None
        if counts == earlier:
            return routes, links
        links = mix(links + hashed.T @ routes)
        routes = mix(routes + hashed @ links)
    return None

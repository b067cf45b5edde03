"""Keeps a step from being slower under adaptive routing than under spray.

Level loads do not always shorten a step of uneven flows: under max-min sharing, what small flows gain early on can be
what the largest one loses. A switch would give that flow another path, but here it keeps its one split. So where
transfers start together and the even split ends them sooner, they take that one.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import block_array, csgraph, hstack

from workbench.compile.lower import Program, lower
from workbench.compile.types import Parameters
from workbench.engine.problem import Piece, Problem, Quantities
from workbench.engine.segments import segment_max, segment_min

LEAST_GAIN = 0.005
# Finding out takes runs of its own, which larger sets of linked transfers go without.
MOST_TRANSFERS = 5_000


def quicker_sprayed(program: Program, sprayed: Callable[[], Program], given: Parameters) -> np.ndarray:
    """(routes,): whether it is among those. `sprayed` makes the program with the same phases and even splits."""
    is_quicker = np.zeros(program.routed.count, bool)
    phases = [at for at, piece in enumerate(program.pieces) if piece.problem.order is None]
    if not phases:
        return is_quicker
    ours, constrained = lower(program, given), program.constrained
    if not (phases := [at for at in phases if _is_uneven(*_of(program.pieces[at], ours))]):
        return is_quicker
    other = sprayed()
    theirs, route = lower(other, given), constrained.limits.row_route[constrained.instance_row]
    for at in phases:
        piece = program.pieces[at]
        is_quicker[route[piece.transfers]] |= _is_quicker(_of(piece, ours), _of(other.pieces[at], theirs))
    return is_quicker


def _of(piece: Piece, whole: Quantities) -> tuple[Problem, Quantities]:
    return piece.problem, whole.at(piece.links, piece.transfers)


def _is_uneven(problem: Problem, given: Quantities) -> bool:
    """Equal transfers that start together end when the busiest link is through, so they need no guard."""
    sized = given.size > 0
    return problem.needs_kernel and sized.any() and np.ptp(given.size[sized]) + np.ptp(given.delay[sized]) > 0


def _is_quicker(ours: tuple[Problem, Quantities], theirs: tuple[Problem, Quantities]) -> np.ndarray:
    """For each transfer, whether all that shared links join to it would end sooner under `theirs`."""
    from workbench.engine.local.driver import run

    weights = hstack([ours[0].weights, theirs[0].weights])
    count, group = csgraph.connected_components(block_array([[None, weights], [weights.T, None]]), directed=False)
    group = group[ours[0].route]
    is_open = np.bincount(group, minlength=count) <= MOST_TRANSFERS

    first_s = segment_min(ours[1].delay, group, count, np.inf)[group]
    ours, theirs = ((problem, given._replace(delay=given.delay - first_s)) for problem, given in (ours, theirs))

    def last_s(problem: Problem, given: Quantities) -> np.ndarray:
        times = run(problem, given._replace(size=given.size * is_open[group]))[0]
        return segment_max(times.start + times.busy, group, count)

    with np.errstate(divide="ignore", invalid="ignore"):  # Background traffic may leave a sprayed link nothing.
        least_s = segment_max(_least_s(*theirs), group, count) / (1 - LEAST_GAIN)
        is_open &= segment_max(_most_s(*ours), group, count) > least_s
    if is_open.any():
        our_s = last_s(*ours)
        if (is_open := is_open & (our_s > least_s)).any():
            is_open &= last_s(*theirs) < our_s * (1 - LEAST_GAIN)
    return is_open[group]


def _most_s(problem: Problem, given: Quantities) -> np.ndarray:
    """No transfer is ever slower than if each of its links were shared equally by all of that link's users."""
    return given.delay + given.size * np.maximum(_busiest_s(problem, given, given.size > 0), 1 / given.rate_cap)


def _least_s(problem: Problem, given: Quantities) -> np.ndarray:
    return np.maximum(_busiest_s(problem, given, given.size), given.delay + given.size / given.rate_cap)


def _busiest_s(problem: Problem, given: Quantities, size: np.ndarray) -> np.ndarray:
    """For each transfer, the longest time that one of its shared links needs for these sizes."""
    weights = problem.weights
    busy_s = np.bincount(problem.route, size, weights.shape[0]) @ weights / given.capacity
    row = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    return segment_max(busy_s[weights.indices], row, weights.shape[0])[problem.route]

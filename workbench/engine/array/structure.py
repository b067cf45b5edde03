"""A problem padded to one of a few shapes, so that compiled code is reused."""

from typing import Any, NamedTuple

import numpy as np

from workbench.engine.array.incidence import Incidence, Shape, bucket, lay_out, pad
from workbench.engine.problem import PLAIN, Array, Problem, Quantities


class Barriers(NamedTuple):
    after: Array  # Per transfer, as is the next.
    before: Array
    zeros: Array  # One for each barrier.


class Structure(NamedTuple):
    """What is not differentiated. `order` is None if no transfer waits for another."""

    incidence: Incidence
    order: Barriers | None
    roles: Array  # Per link.
    real: Array  # Per transfer, as is the next: false for padding.
    fine_delay: Array  # What float32 drops from a delay.


def padded_structure(problem: Problem, delay: np.ndarray, shape: Shape, dtype: Any) -> Structure:
    """`problem` has a route for each transfer, in order, as from `row_per_transfer`."""
    order = None
    if problem.order is not None:
        barriers = bucket(problem.order.barriers + 1)
        after = pad(problem.order.after, shape.transfers, 0, np.int32)
        before = pad(problem.order.before, shape.transfers, barriers - 1, np.int32)
        order = Barriers(after, before, np.zeros(barriers, dtype))
    return Structure(
        incidence=lay_out(problem.weights, shape, dtype),
        order=order,
        roles=pad(problem.roles, shape.links, PLAIN, np.int8),
        real=np.arange(shape.transfers) < len(problem.route),
        fine_delay=pad(delay - delay.astype(dtype), shape.transfers, 0, dtype),
    )


def row_per_transfer(problem: Problem) -> Problem:
    """This kernel passes over all transfers' links at once, so each needs its own copy of its route."""
    each = np.arange(len(problem.route))
    if problem.weights.shape[0] == len(each) and np.array_equal(problem.route, each):
        return problem
    return problem._replace(weights=problem.weights[problem.route], route=each)


def padded_quantities(quantities: Quantities, shape: Shape, dtype: Any) -> Quantities:
    others = (None if values is None else pad(values, shape.transfers, 0, dtype) for values in quantities[1:])
    return Quantities(pad(quantities.capacity, shape.links, 1, dtype), *others)

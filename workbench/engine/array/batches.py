"""Several problems as one differentiable step of a JAX function. Those of one padded shape run in one loop."""

from collections import defaultdict
from typing import Any, NamedTuple

import jax
import numpy as np

from workbench.engine.array.incidence import pad, shape_for
from workbench.engine.array.solve import solve_each
from workbench.engine.array.structure import Structure, padded_structure, row_per_transfer
from workbench.engine.problem import Array, Backward, Piece, Quantities, Times


class _Batch(NamedTuple):
    """Where in the quantities of all problems each padded link and transfer lies; -1 is padding."""

    structures: Structure
    links: np.ndarray
    transfers: np.ndarray


class ArraySolver:
    """`solve` is slow to compile, so it is kept apart from the other two, and shared by all problems of one shape."""

    def __init__(self, pieces: list[Piece], delay: np.ndarray, dtype: Any) -> None:
        self._dtype = dtype
        alike = defaultdict(list)
        for problem, links, transfers in pieces:
            problem = row_per_transfer(problem)
            shape = shape_for(problem.weights)
            structure = padded_structure(problem, delay[transfers], shape, dtype)
            places = (
                pad(np.arange(part.start, part.stop), length, -1, np.int32)
                for part, length in ((links, shape.links), (transfers, shape.transfers))
            )
            alike[shape, structure.order and len(structure.order.zeros)].append(_Batch(structure, *places))
        self._batches = [jax.tree.map(lambda *leaves: np.stack(leaves), *members) for members in alike.values()]

    def inputs(self, whole: Quantities) -> list[Quantities]:
        others = (None if values is None else pad(values, len(values) + 1, 0, self._dtype) for values in whole[1:])
        padded = Quantities(pad(whole.capacity, len(whole.capacity) + 1, 1, self._dtype), *others)
        return [padded.at(batch.links, batch.transfers) for batch in self._batches]

    def solve(self, inputs: list[Quantities], how: Backward) -> list[Times]:
        return [solve_each(batch.structures, given, how) for batch, given in zip(self._batches, inputs, strict=True)]

    def merged(self, whole: Times, solved: list[Times]) -> Times:
        for batch, times in zip(self._batches, solved, strict=True):
            real = np.flatnonzero(batch.transfers.ravel() >= 0)
            place = batch.transfers.ravel()[real]
            merged: list[Array] = [old.at[place].set(new.ravel()[real]) for old, new in zip(whole, times, strict=True)]
            whole = Times(*merged)
        return whole

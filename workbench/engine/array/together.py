"""Many problems from the host at once, as vmapped runs. This is how the array kernel fills an accelerator."""

from collections import defaultdict
from typing import Any

import jax
import numpy as np

from workbench.display import check_not_stopped
from workbench.engine.array.driver import run_slice
from workbench.engine.array.events import first_state
from workbench.engine.array.incidence import shape_for
from workbench.engine.array.structure import padded_quantities, padded_structure, row_per_transfer
from workbench.engine.problem import Problem, Quantities, Times

# The host looks up after this many events, to notice Ctrl-C.
EVENTS_PER_SLICE = 256

_run_slices = jax.jit(jax.vmap(run_slice, in_axes=(0, 0, 0, None, None, None)))


def run_together(cases: list[tuple[Problem, Quantities]], dtype: Any, tolerance: float) -> list[tuple[Times, int]]:
    """The times and the number of events of each case. Those of one padded shape share a run."""
    alike: dict[tuple, dict[int, Any]] = defaultdict(dict)
    for index, (problem, given) in enumerate(cases):
        problem = row_per_transfer(problem)
        shape = shape_for(problem.weights)
        structure = padded_structure(problem, given.delay, shape, dtype)
        padded = padded_quantities(given, shape, dtype)
        leaves, tree = jax.tree.flatten((structure, padded, first_state(structure, padded)))
        alike[tree, *(leaf.shape for leaf in leaves)][index] = leaves
    answers = {}
    for (tree, *_), members in alike.items():
        # The last case is repeated up to a power of two, so that few sizes are compiled.
        rows = list(members.values())
        rows += rows[-1:] * ((1 << (len(rows) - 1).bit_length()) - len(rows))
        start, busy, events = _run_to_the_end(
            jax.tree.unflatten(tree, map(np.stack, zip(*rows, strict=True))), tolerance
        )
        for row, index in enumerate(members):
            count = len(cases[index][0].route)
            answers[index] = Times(start[row, :count], busy[row, :count]), int(events[row])
    return [answers[index] for index in range(len(cases))]


def _run_to_the_end(stacked: tuple, tolerance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    structure, given, state = jax.device_put(stacked)
    limits = np.asarray(tolerance, given.size.dtype), np.int32(EVENTS_PER_SLICE), np.int32(0)
    events = np.zeros(len(given.size), int)
    while True:
        state, count = _run_slices(structure, given, state, *limits)
        events += np.asarray(count)
        if np.max(count) < EVENTS_PER_SLICE:
            return np.asarray(state.start, np.float64), np.asarray(state.busy, np.float64), events
        check_not_stopped()

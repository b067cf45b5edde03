"""The longest path through a graph whose steps take given times, cheap enough to be found thousands of times.

It differs from a simulation only where two steps share a link at the same time. So it may steer a search, but every
time that is reported comes from a simulation.
"""

import numba
import numpy as np

from workbench.engine.local.compiling import kept_on_disk
from workbench.workload.types import Graph, Parallel, Repeat, Workload


class LongestPath:
    """A graph over a list of terms. Each is the time of one of the `leaves`, or a multiple of a sum or maximum."""

    def __init__(self, graph: Graph) -> None:
        terms = _Terms()
        part_terms = np.array([terms.add(part) for part in graph.parts])
        earlier, later = graph.turn[graph.edges].T
        order = np.argsort(later)
        first_wait = np.searchsorted(later[order], np.arange(len(part_terms) + 1))
        self._graph = part_terms[np.argsort(graph.turn)], first_wait, earlier[order]
        self._terms = terms.arrays()
        self._leaf_terms = np.array(list(terms.leaves))
        self.leaves = list(terms.leaves.values())

    def time_s(self, leaves_s: np.ndarray) -> np.ndarray:
        """From (leaves, candidates). The candidates lie so close together that the last one's path serves for all."""
        terms_s = np.zeros((len(self._terms[0]), leaves_s.shape[1]))
        terms_s[self._leaf_terms] = leaves_s
        _fill_terms(terms_s, *self._terms)
        return _uses_on_longest_path(terms_s[:, -1].copy(), *self._graph) @ terms_s


class _Terms:
    """An object that is used many times is one term."""

    def __init__(self) -> None:
        self.leaves: dict[int, Workload] = {}
        self._term_of: dict[int, int] = {}
        self._rows: list[tuple[float, bool, list[int]]] = []

    def add(self, node: Workload) -> int:
        if id(node) not in self._term_of:
            operands = [self.add(part) for part in node.parts]
            self._term_of[id(node)] = len(self._rows)
            if not operands:
                self.leaves[len(self._rows)] = node
            self._rows.append((node.times if isinstance(node, Repeat) else 1, isinstance(node, Parallel), operands))
        return self._term_of[id(node)]

    def arrays(self) -> tuple[np.ndarray, ...]:
        factor, is_maximum, operands = zip(*self._rows, strict=True)
        flat = np.array([term for each in operands for term in each], np.int64)
        return np.array(factor, np.float64), np.array(is_maximum), np.cumsum([0, *map(len, operands)]), flat


@kept_on_disk
@numba.njit
def _fill_terms(
    terms_s: np.ndarray, factor: np.ndarray, is_maximum: np.ndarray, first: np.ndarray, operands: np.ndarray
) -> None:
    for term in range(len(factor)):
        for operand in operands[first[term] : first[term + 1]]:
            for candidate in range(terms_s.shape[1]):
                so_far, value = terms_s[term, candidate], factor[term] * terms_s[operand, candidate]
                terms_s[term, candidate] = max(so_far, value) if is_maximum[term] else so_far + value


@kept_on_disk
@numba.njit
def _uses_on_longest_path(
    terms_s: np.ndarray, part_terms: np.ndarray, first_wait: np.ndarray, waits: np.ndarray
) -> np.ndarray:
    """How often each term lies on it. Parts are numbered so that each comes after those that it waits for."""
    finish_s, last_awaited = np.empty(len(part_terms)), np.full(len(part_terms), -1)
    for part in range(len(part_terms)):
        start_s = 0.0
        for wait in range(first_wait[part], first_wait[part + 1]):
            if finish_s[waits[wait]] > start_s:
                start_s, last_awaited[part] = finish_s[waits[wait]], waits[wait]
        finish_s[part] = start_s + terms_s[part_terms[part]]
    uses, on_path = np.zeros(len(terms_s)), finish_s.argmax()
    while on_path >= 0:
        uses[part_terms[on_path]] += 1
        on_path = last_awaited[on_path]
    return uses

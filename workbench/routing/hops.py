"""Shortest-path next hops towards many targets at once."""

import threading

import numpy as np

from workbench.limits import check_limit

FAR = 30_000
_WORD_BITS = 64
_SPARSEST = 8
_FILLING = threading.Lock()
_CANDIDATES_PER_PASS = 32_768  # So that a pass stays in the processor's cache.


def expand(first: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the ranges `first[i] : first[i] + counts[i]` laid end to end: each element's i, and the element."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + np.repeat(first - (np.cumsum(counts) - counts), counts)


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, for whole numbers. Those that lie close together are not sorted."""
    if not len(values) or np.ptp(values) > _SPARSEST * len(values):
        return np.unique(values, return_inverse=True)
    least = values.min()
    offset = values - least
    present = np.flatnonzero(np.bincount(offset))
    place = np.empty(present[-1] + 1, values.dtype)
    place[present] = np.arange(len(present))
    return present + least, place[offset]


class HopGraph:
    """A directed graph whose every edge has a reverse, with hop counts to its targets.

    Each target has a column of the distance table. Targets that cannot reach each other may share one.
    """

    def __init__(
        self, tail: np.ndarray, head: np.ndarray, link: np.ndarray, targets: np.ndarray, columns: np.ndarray
    ) -> None:
        nodes = self._nodes = np.flatnonzero(np.bincount(np.concatenate([tail, targets])))
        self._row = np.full(nodes.max(initial=0) + 1, -1)
        self._row[nodes] = np.arange(len(nodes))
        by_tail = np.argsort(tail, kind="stable")
        self._head, self._link = self._row[head[by_tail]], link[by_tail]
        self._degree = np.bincount(self._row[tail], minlength=len(nodes))
        self._first_edge = np.cumsum(self._degree) - self._degree
        self._columns = int(columns.max(initial=0)) + 1
        check_limit("route_entries", len(nodes) * self._columns, "This fabric's table of distances")
        self._distance = self._search(self._row[targets], columns)
        # The forwarding table, filled as it is asked for: a range of `_choices` per node and column.
        self._first_choice, self._choice_count = np.zeros((2, self._distance.size), np.int32)
        self._choices = self._last_hops(self._row[tail[by_tail]], self._row[targets], columns)

    def _last_hops(self, tail: np.ndarray, targets: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Enter the edges that end at a target. That spares a spine a search of all its ports for each leaf."""
        column = np.full(len(self._degree), -1)
        column[targets] = columns
        edges = np.flatnonzero(column[self._head] >= 0)
        keys = tail[edges] * self._columns + column[self._head[edges]]
        by_key = np.argsort(keys, kind="stable")
        keys = keys[by_key]
        first = np.flatnonzero(np.diff(keys, prepend=-1))
        self._first_choice[keys[first]], self._choice_count[keys[first]] = first, np.diff(first, append=len(keys))
        return edges[by_key].astype(np.int32)

    def _search(self, targets: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Breadth-first from all targets, 64 to a machine word."""
        distance = np.full((len(self._degree), self._columns), FAR, np.int16)
        linked = self._degree > 0
        for low in range(0, self._columns, _WORD_BITS):
            block = distance[:, low : low + _WORD_BITS]
            seeds = (columns >= low) & (columns < low + _WORD_BITS)
            front = np.zeros(len(distance), "<u8")
            np.bitwise_or.at(front, targets[seeds], np.uint64(1) << (columns[seeds] - low).astype(np.uint64))
            seen, hops = front.copy(), 0
            while len(rows := np.flatnonzero(front)):
                bits = np.unpackbits(front[rows, None].view(np.uint8), axis=1, count=block.shape[1], bitorder="little")
                block[rows] = np.where(bits, hops, block[rows])
                reached = np.zeros_like(front)
                if linked.any():
                    reached[linked] = np.bitwise_or.reduceat(front[self._head], self._first_edge[linked])
                front, seen, hops = reached & ~seen, seen | reached, hops + 1
        return distance

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._degree), self._columns

    def rows(self, nodes: np.ndarray) -> np.ndarray:
        return self._row[nodes]

    def nodes(self, rows: np.ndarray) -> np.ndarray:
        return self._nodes[rows]

    def distance(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._distance.ravel()[rows * self._columns + columns].astype(np.int64)

    def choices(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first choice and the number of choices that lead one hop closer. No row may be at its target."""
        keys = rows * self._columns + columns
        with _FILLING:
            unknown = self._choice_count[keys] == 0
            if unknown.any():
                new = np.sort(keys[unknown])
                new = new[np.diff(new, prepend=-1) != 0]
                passes = self._degree[new // self._columns].sum() // _CANDIDATES_PER_PASS + 1
                found = [self._closer_edges(part) for part in np.array_split(new, passes)]
                counts = np.concatenate([count for count, _ in found])
                self._first_choice[new] = len(self._choices) + np.cumsum(counts) - counts
                self._choice_count[new] = counts
                self._choices = np.concatenate([self._choices, *(edges for _, edges in found)])
        return self._first_choice[keys], self._choice_count[keys]

    def _closer_edges(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = np.divmod(keys, self._columns)
        owner, edge = expand(self._first_edge[rows], self._degree[rows])
        table, degrees = self._distance.ravel(), self._degree[rows]
        closer = table[self._head[edge] * self._columns + columns.repeat(degrees)] < table[keys].repeat(degrees)
        return np.bincount(owner[closer], minlength=len(keys)), edge[closer].astype(np.int32)

    def follow(self, choice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The directed link of each choice, and the row that it leads to."""
        edge = self._choices[choice]
        return self._link[edge], self._head[edge]

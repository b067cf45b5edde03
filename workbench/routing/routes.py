"""Routes in factored form, so that a million sprayed flows between a few leaves stay small."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack

if TYPE_CHECKING:
    from workbench.routing.spreading import Split

LEAST_BYTES = 1e-9
"""Added to each demand, so that a pair which sends nothing still has a split."""


class Entries(NamedTuple):
    """Coordinates of a sparse matrix: `share` of `row`'s traffic crosses `item`."""

    row: np.ndarray
    item: np.ndarray
    share: np.ndarray


def joined(parts: Sequence[Entries]) -> Entries:
    empty = Entries(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    return Entries(*(np.concatenate(column) for column in zip(empty, *parts, strict=True)))


def as_matrix(entries: Entries, rows: int, items: int) -> csr_array:
    return csr_array((entries.share, (entries.row, entries.item)), shape=(rows, items))


class Demand(NamedTuple):
    """How much is sent, and beside what. A crowd is traffic that runs at one time."""

    size_bytes: np.ndarray  # (pairs,), as are the next two. Over all its runs.
    trips: np.ndarray  # How often it waits for its path's latency.
    crowd: np.ndarray
    sees: csr_array  # (crowds, crowds): the part of the second's bytes that pass while the first sends.
    queue: np.ndarray  # (crowds,): its row of `Pairs.gbps`.


def all_at_once(size_bytes: np.ndarray) -> Demand:
    zeros = np.zeros(len(size_bytes), np.int64)
    return Demand(size_bytes, zeros, zeros, eye_array(1, format="csr"), np.zeros(1, np.int64))


class Pairs(NamedTuple):
    """The traffic to route. Only adaptive routing reads the last two."""

    source: np.ndarray  # (pairs,), as are the next three. A row of `fabric.nodes`.
    target: np.ndarray
    port: np.ndarray  # What tells connections between the same nodes apart in a hash.
    is_free: np.ndarray  # Whether it needs a route.
    pinned: Entries  # The directed links of those that have theirs.
    gbps: np.ndarray  # (queues, directed links): what the background leaves.
    demand: Callable[[], Demand]


@dataclass(frozen=True, eq=False)
class Routes:
    """`uses` is (rows, items) and `spread` is (items, directed links); their product is each row's share of each link.

    The first items are the directed links themselves. Each of the rest is a trunk, or all the paths between two
    switches.
    """

    uses: csr_array
    spread: csr_array
    split: "Split | None" = None  # How adaptive routing came by them, if it had a choice.

    def link_loads(self, per_row: np.ndarray) -> np.ndarray:
        return (per_row @ self.uses) @ self.spread

    def path_sums(self, per_link: np.ndarray) -> np.ndarray:
        """The sum along each row's path; for a sprayed row, the mean over its paths."""
        return self.uses @ (self.spread @ per_link)

    def with_rows_of(self, other: "Routes", is_taken: np.ndarray) -> "Routes":
        uses = hstack([diags_array(~is_taken * 1.0) @ self.uses, diags_array(is_taken * 1.0) @ other.uses], "csr")
        split = self.split and replace(self.split, is_fixed=is_taken)
        return Routes(uses, vstack([self.spread, other.spread], format="csr"), split)

    def grouped(self, weight: np.ndarray, group: np.ndarray, groups: int) -> "Routes":
        """A row per group: the weighted sum of its rows."""
        if len(group) == groups and (weight == 1).all() and np.array_equal(group, np.arange(groups)):
            return self
        members = as_matrix(Entries(group, np.arange(len(group)), weight), groups, len(group))
        return Routes(members @ self.uses, self.spread)


def routes_of(uses: Sequence[Entries], rows: int, links: int, further: csr_array | None = None) -> Routes:
    """`further` has the directed links of the items that come after those links."""
    spread = eye_array(links, format="csr")
    if further is not None:
        spread = vstack([spread, further], format="csr")
    matrix = as_matrix(joined(uses), rows, spread.shape[0])
    matrix.eliminate_zeros()
    return Routes(matrix, spread)

"""Routes in factored form, so that a million sprayed flows between a few leaves stay small."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array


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


@dataclass(frozen=True, eq=False)
class Routes:
    """`uses` is (rows, items) and `spread` is (items, directed links); their product is each row's share of each link.

    The first items are the directed links themselves. Each of the rest is the spray between two switches.
    """

    uses: csr_array
    spread: csr_array

    def link_loads(self, per_row: np.ndarray) -> np.ndarray:
        return (per_row @ self.uses) @ self.spread

    def path_sums(self, per_link: np.ndarray) -> np.ndarray:
        """The sum along each row's path; for a sprayed row, the mean over its paths."""
        return self.uses @ (self.spread @ per_link)

    def grouped(self, weight: np.ndarray, group: np.ndarray, groups: int) -> "Routes":
        """A row per group: the weighted sum of its rows."""
        if len(group) == groups and (weight == 1).all() and np.array_equal(group, np.arange(groups)):
            return self
        members = as_matrix(Entries(group, np.arange(len(group)), weight), groups, len(group))
        return Routes(members @ self.uses, self.spread)

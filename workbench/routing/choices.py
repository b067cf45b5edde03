"""All the ways that traffic can take, as layers of choices.

A choice splits its traffic among options, and an option sends its share through each of its parts. A part is a link,
or a choice of an earlier layer. So a switch's option is a trunk and the next switch's choice, a detour is two switches'
choices, and a way through one plane is a choice with a host's cable at either end. Each crowd has its own choices.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.limits import check_limit
from workbench.routing.hops import distinct, expand
from workbench.routing.routes import Entries, as_matrix, joined
from workbench.routing.topology import NO_LINK
from workbench.routing.trunks import Trunks

NOTHING = 0
"""The part that stands for none. Choices count up from it, and links down."""


class Layer(NamedTuple):
    choices: int
    owner: np.ndarray  # (options,): its choice, counted within the layer.
    parts: np.ndarray  # (parts, options)
    weight: np.ndarray  # (options,): in proportion to its share if all links are alike.
    # Only detours have these two. One counts as no less busy than that link, and as later by so many hops' latency.
    floor: np.ndarray | None = None
    toll: np.ndarray | None = None

    def normalized(self, values: np.ndarray) -> np.ndarray:
        return values / np.bincount(self.owner, values, self.choices)[self.owner]


class Choices:
    def __init__(self, trunks: Trunks) -> None:
        self.trunks, self.links = trunks, len(trunks.of_link)
        self.layers: list[Layer] = []
        self.count = NOTHING + 1

    @property
    def are_forced(self) -> bool:
        return all(len(layer.owner) == layer.choices for layer in self.layers)

    def link(self, crowd: np.ndarray, link: np.ndarray) -> np.ndarray:
        """These trunks as parts."""
        return np.where(link == NO_LINK, NOTHING, ~(crowd * self.links + link))

    def add(self, layer: Layer) -> np.ndarray:
        """Returns the layer's choices as parts."""
        self.layers.append(layer)
        self.count += layer.choices
        return np.arange(self.count - layer.choices, self.count)

    def between(self, crowd: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Adds the shortest paths between switches, and returns each pair's first choice.

        As in a forwarding table, a switch has one choice for each target, wherever the traffic came from.
        """
        graph, column = self.trunks.core.towards(end)
        rows, columns = graph.shape
        distance = graph.distance(graph.rows(start), column[end])
        asked = (crowd * columns + column[end]) * rows + graph.rows(start)
        steps, reached, options = [], asked[:0], 0
        for hops in range(distance.max(initial=0), 0, -1):
            starting = np.flatnonzero(distance == hops)
            keys, place = distinct(np.concatenate([reached, asked[starting]]))
            towards, row = np.divmod(keys, rows)
            first, count = graph.choices(row, towards % columns)
            check_limit("route_entries", options := options + int(count.sum()), "Spreading this traffic")
            owner, choice = expand(first, count)
            trunk, row = graph.follow(choice)
            steps.append((len(keys), owner, self.link(towards[owner] // columns, trunk), trunk, starting, place))
            reached = towards[owner] * rows + row

        found, onward = np.full(len(start), NOTHING), np.full(len(reached), NOTHING)
        for choices, owner, link, trunk, starting, place in reversed(steps):
            added = self.add(Layer(choices, owner, np.stack([link, onward]), self.trunks.cables[trunk] * 1.0))
            onward, found[starting] = np.split(added[place], [len(place) - len(starting)])
        return found

    def trunk_shares(self, wanted: np.ndarray, shares: list[np.ndarray]) -> csr_array:
        """(wanted choices, trunks), given each option's share in the first layers."""
        entries, first = [], NOTHING + 1
        for layer, share in zip(self.layers, shares, strict=False):
            for part in layer.parts:
                used = (part != NOTHING) & (share > 0)
                item = np.where(part > 0, part, self.count + ~part % self.links)
                entries.append(Entries(first + layer.owner[used], item[used], share[used]))
            first += layer.choices
        step = as_matrix(joined(entries), self.count, self.count + self.links)
        onward, crossed = step[:, : self.count], step[:, self.count :]
        at = as_matrix(Entries(np.arange(len(wanted)), wanted, np.ones(len(wanted))), len(wanted), self.count)
        passing = at
        while (at := at @ onward).nnz:
            passing = passing + at
            check_limit("route_entries", np.diff(crossed.indptr)[passing.indices].sum(), "Spreading this traffic")
        return passing @ crossed

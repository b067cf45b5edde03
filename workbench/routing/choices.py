"""All the ways that traffic can take, as layers of choices.

A choice splits its traffic among options, and an option sends its share through each of its parts. A part is a link,
or a choice of an earlier layer. So a switch's option is a trunk and the next switch's choice, a detour is two switches'
choices, and a way through one plane is a choice with a host's cable at either end. Each crowd has its own choices.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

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

    @property
    def costed(self) -> np.ndarray:
        """The parts that set each option's cost."""
        return self.parts if self.floor is None else np.vstack([self.parts, self.floor])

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
        onward, crossed = self._steps(shares)
        passing = self._passing(wanted, onward)
        check_limit("route_entries", np.diff(crossed.indptr)[passing.indices].sum(), "Spreading this traffic")
        return passing @ crossed

    def shares_bar(self, wanted: np.ndarray, shares: list[np.ndarray], bar: csr_array) -> list[np.ndarray]:
        """The cotangents of those shares, from that of `trunk_shares`."""
        on_choices = (self._passing(wanted, self._steps(shares)[0]).T @ bar).tocsr()
        of_parts = vstack([self.trunk_shares(np.arange(self.count), shares), eye_array(self.links)], format="csr")
        found, first = [], NOTHING + 1
        for layer in self.layers[: len(shares)]:
            own = on_choices[first + layer.owner]
            found.append(np.sum([(own * of_parts[self._items(part)]).sum(axis=1) for part in layer.parts], axis=0))
            first += layer.choices
        return found

    def _items(self, parts: np.ndarray) -> np.ndarray:
        """The choices, and then the trunks whatever their crowd."""
        return np.where(parts >= NOTHING, parts, self.count + ~parts % self.links)

    def _steps(self, shares: list[np.ndarray]) -> tuple[csr_array, csr_array]:
        """What each choice hands straight to other choices, and to trunks."""
        entries, first = [], NOTHING + 1
        for layer, share in zip(self.layers, shares, strict=False):
            for part in layer.parts:
                used = (part != NOTHING) & (share > 0)
                entries.append(Entries(first + layer.owner[used], self._items(part[used]), share[used]))
            first += layer.choices
        step = as_matrix(joined(entries), self.count, self.count + self.links)
        return step[:, : self.count], step[:, self.count :]

    def _passing(self, wanted: np.ndarray, onward: csr_array) -> csr_array:
        """(wanted choices, choices): the share of the first's traffic that comes to the second."""
        passing = at = as_matrix(Entries(np.arange(len(wanted)), wanted, np.ones(len(wanted))), len(wanted), self.count)
        while (at := at @ onward).nnz:
            passing = passing + at
            check_limit("route_entries", passing.nnz, "Spreading this traffic")
        return passing

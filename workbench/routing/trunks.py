"""Trunks: the sets of core links that always carry equal shares, so that a route names each set once.

Switches with hosts stay apart. Any others are alike if they have equal links to switches that are alike, which colour
refinement finds. A sound tree shrinks to one path between any two leaves, and each fault adds about one more.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from workbench.routing.modes import mix
from workbench.routing.routes import Entries, as_matrix
from workbench.routing.topology import Core, Topology, components


class Trunks(NamedTuple):
    """A trunk has the number of its first directed link. Any link outside the core is a trunk by itself."""

    core: Core  # One switch of each kind, and the trunks between them.
    of_link: np.ndarray  # (directed links,), as is the next.
    cables: np.ndarray

    @property
    def is_tree(self) -> bool:
        """Whether any two switches have exactly one path of trunks between them."""
        tail, head, _ = self.core.edges
        switches, nodes = np.unique(tail), self.core.nodes
        is_joined = len(np.unique(components(tail, head, nodes)[switches])) <= 1
        return is_joined and int(np.count_nonzero(tail != head)) <= 2 * max(len(switches) - 1, 0)

    def spread(self, trunks: np.ndarray) -> csr_array:
        """A row for each of these trunks, with the share of each of its links."""
        row = np.full(len(self.of_link), -1)
        row[trunks] = np.arange(len(trunks))
        link = np.flatnonzero(row[self.of_link] >= 0)
        trunk = self.of_link[link]
        return as_matrix(Entries(row[trunk], link, 1 / self.cables[trunk]), len(trunks), len(row))


_LATEST: WeakKeyDictionary[Topology, tuple[np.ndarray, np.ndarray, Trunks]] = WeakKeyDictionary()


def trunks_of(topology: Topology, traits: np.ndarray, ends: np.ndarray) -> Trunks:
    """`traits` has rows of numbers in which a trunk's directed links agree. `ends` are switches that send."""
    is_apart = np.zeros(topology.core.nodes, bool)
    is_apart[topology.edge_switches] = is_apart[ends] = True
    latest = _LATEST.get(topology)
    if latest is None or not (np.array_equal(latest[0], traits) and np.array_equal(latest[1], is_apart)):
        latest = _LATEST[topology] = traits, is_apart, _trunks(topology.core, traits, is_apart)
    return latest[2]


def _trunks(core: Core, traits: np.ndarray, is_apart: np.ndarray) -> Trunks:
    tail, head, link = core.edges
    label = np.ones(len(link), np.uint64)  # With 0, two switches that see only each other would get one colour.
    for trait in traits.astype(np.float64).view(np.uint64):
        label = mix(mix(label + trait[link]) + trait[link ^ 1])
    switches = np.flatnonzero(np.bincount(tail))
    colour, count = np.zeros(core.nodes, np.uint64), 0
    colour[switches] = mix(((switches + 1) * is_apart[switches]).astype(np.uint64))
    while count < (count := pl.Series(colour[switches]).n_unique()):
        seen = mix(colour[head] + label)
        colour[switches] = mix(colour[switches])
        np.add.at(colour, tail, seen)

    stand_in, of_link = np.arange(core.nodes), np.arange(traits.shape[1])
    stand_in[switches] = switches[_first_alike(colour[switches])]
    of_link[link] = link[_first_alike(mix(colour[tail]) ^ mix(mix(colour[head]) + label))]
    first = of_link[link] == link
    fewer = Core(stand_in[tail[first]], stand_in[head[first]], link[first], core.nodes)
    return Trunks(fewer, of_link, np.bincount(of_link, minlength=len(of_link)))


def _first_alike(colours: np.ndarray) -> np.ndarray:
    _, first, kind = np.unique(colours, return_index=True, return_inverse=True)
    return first[kind]

"""Paths by way of a third switch, for fabrics such as dragonflies whose shortest paths are too few.

The switches that have hosts are cut into sets of neighbours in the table of nodes. Each pair of switches has one
option for its shortest paths, and others by way of a set: shortest paths to every switch of the set, and on from there.
Traffic moves among the options until the stage's busiest links are as idle as they can be, as it does under UGAL.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from workbench.fabric.core import Fabric
from workbench.limits import check_limit
from workbench.routing.hops import FAR
from workbench.routing.modes import mix
from workbench.routing.proportional import proportional_bundles
from workbench.routing.routes import Entries, as_matrix
from workbench.routing.topology import NO_LINK, Topology

MOST_SETS = 64
# A switch that talks to many others spreads its traffic widely with few options for each, and routes stay sparse.
OPTIONS_PER_SWITCH = 128
FEWEST_OPTIONS = 3
# A link's price is its load to these powers in turn. The last is high enough to stand for the maximum.
POWERS = (4, 8, 16, 32, 64, 128)
STEPS_PER_POWER = 16
LEAST_GAIN = 0.02
LEAST_SHARE = 1e-3


def has_flat_top(fabric: Fabric) -> bool:
    """Whether most switches of the top tier are cabled to others of it, as in a dragonfly and not in a tree."""
    level, outside = fabric.nodes["level"].to_numpy(), fabric.nodes["host"].is_null().to_numpy()
    top = outside & (level == level.max(initial=0))
    sideways = top[fabric.link_ends].all(axis=1) & ~fabric.links["internal"].to_numpy()
    device = fabric.nodes["device"]
    return 2 * device[fabric.link_ends[sideways].ravel()].n_unique() > device.filter(top).n_unique()


class Detours:
    """The detours among `ends`, which are sorted rows of `fabric.nodes`. `gbps` has each directed link's rate."""

    def __init__(self, topology: Topology, gbps: np.ndarray, ends: np.ndarray) -> None:
        self._topology, self._gbps, self._ends = topology, gbps, ends
        self._waypoints = np.unique(topology.exits.core_node[topology.exits.link != NO_LINK])
        self._sets = min(len(self._waypoints), MOST_SETS)
        self._per_gbps = np.divide(1, gbps, out=np.zeros_like(gbps), where=gbps > 0)

    @cached_property
    def _halves(self) -> tuple[csr_array, np.ndarray]:
        """A row per end and set for the way there, then as many for the way back; and which ways there exist."""
        ends, waypoints = self._ends, self._waypoints
        check_limit("route_entries", 8 * len(ends) * len(waypoints), "Finding detours for this traffic")
        graph, column = self._topology.core_towards(np.union1d(ends, waypoints))
        end, waypoint = np.divmod(np.arange(len(ends) * len(waypoints)), len(waypoints))
        start, towards = graph.rows(ends[end]), column[waypoints[waypoint]]
        reached = graph.distance(start, towards) < FAR
        half = (end * self._sets + waypoint * self._sets // len(waypoints))[reached]
        mean = Entries(half, np.arange(len(half)), 1 / np.bincount(half)[half])
        shares = proportional_bundles(graph, self._gbps, start[reached], towards[reached]).shares
        there = as_matrix(mean, len(ends) * self._sets, len(half)) @ shares
        back = csr_array((there.data.copy(), there.indices ^ 1, there.indptr), shape=there.shape)
        return vstack([there, back], format="csr"), np.bincount(half, minlength=there.shape[0]) > 0

    def _options(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """A row of sets for each pair to choose from, evenly spaced from a start that differs by pair."""
        count = min(max(OPTIONS_PER_SWITCH * len(np.unique(source)) // len(source), FEWEST_OPTIONS), self._sets)
        check_limit("route_entries", len(source) * count, "Weighing detours for this traffic")
        start = mix((source << 32 | target).astype(np.uint64)) % np.uint64(self._sets)
        return (start.astype(np.int64)[:, None] + np.arange(count) * self._sets // count) % self._sets

    def spread(
        self, source: np.ndarray, target: np.ndarray, demand: np.ndarray, shortest: csr_array, enough: float
    ) -> csr_array | None:
        """One stage's routes between switches, or None if their `shortest` are as good.

        Nothing is gained by bringing demand over capacity below `enough`, which the hosts' own links set.
        """
        busiest = ((demand @ shortest) * self._per_gbps).max(initial=0)
        if not self._sets or busiest * (1 - LEAST_GAIN) <= enough:
            return None
        (halves, exists), sets = self._halves, self._options(source, target)
        there = np.searchsorted(self._ends, source)[:, None] * self._sets + sets
        back = np.searchsorted(self._ends, target)[:, None] * self._sets + sets + halves.shape[0] // 2
        usable = exists[there]
        # Most stages touch few of the switches, so only their rows are multiplied at each step.
        rows, (there, back) = np.unique([there, back], return_inverse=True)
        halves = halves[rows]
        to_links, shortest_to_links = halves.T, shortest.T
        direct, detour = np.full(len(source), 0.5), 0.5 * usable / np.maximum(usable.sum(axis=1, keepdims=True), 1)

        def loads() -> np.ndarray:
            sent = (demand[:, None] * detour).ravel()
            by_half = sum(np.bincount(half.ravel(), sent, halves.shape[0]) for half in (there, back))
            return (shortest_to_links @ (demand * direct) + to_links @ by_half) * self._per_gbps

        for power in np.repeat(POWERS, STEPS_PER_POWER):
            load = loads()
            # The floor is the price of a link with room, so that the shorter of two free paths wins.
            price = np.maximum(load / load.max(), max(enough / load.max() / 2, 0.01)) ** (power - 1) * self._per_gbps
            half_price = halves @ price
            dearer = np.where(usable, half_price[there] + half_price[back], 1) / (shortest @ price)[:, None]
            detour = detour * dearer ** (-1 / power)
            total = direct + detour.sum(axis=1)
            direct, detour = direct / total, detour / total[:, None]
        detour = np.where(detour < LEAST_SHARE, 0, detour)
        direct = 1 - detour.sum(axis=1)
        if loads().max() > busiest * (1 - LEAST_GAIN):
            return None
        pair, nth = np.nonzero(detour)
        taken = Entries(np.tile(pair, 2), np.append(there[pair, nth], back[pair, nth]), np.tile(detour[pair, nth], 2))
        return csr_array(shortest * direct[:, None] + as_matrix(taken, len(source), halves.shape[0]) @ halves)

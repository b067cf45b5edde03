"""Paths by way of a third switch, for fabrics such as dragonflies whose shortest paths are too few."""

from typing import NamedTuple

import numpy as np

from workbench.fabric.core import Fabric
from workbench.limits import check_limit
from workbench.routing.choices import NOTHING, Choices, Layer
from workbench.routing.hops import FAR, distinct, expand
from workbench.routing.modes import mix

# A switch that talks to many others spreads its traffic widely with few detours for each, and routes stay sparse.
DETOURS_PER_SWITCH = 128
FEWEST_DETOURS, MOST_DETOURS = 3, 64
FIRST_DETOURED = 0.5
# A detour has to save twice its latency, as the flow that ends last may not be the one that it helps.
TOLL_PER_HOP = 2


class Crowded(NamedTuple):
    """The pairs of switches whose shortest paths are offered more than they can carry."""

    pair: np.ndarray  # Its position among all pairs of switches.
    floor: np.ndarray  # A host's link, as a part. Detours gain nothing once the shortest paths are as idle as that.
    trips: np.ndarray  # How often its traffic waits for its path's latency.


def has_flat_top(fabric: Fabric) -> bool:
    """Whether most switches of the top tier are cabled to others of it, as in a dragonfly and not in a tree."""
    level, outside = fabric.nodes["level"].to_numpy(), fabric.nodes["host"].is_null().to_numpy()
    top = outside & (level == level.max(initial=0))
    sideways = top[fabric.link_ends].all(axis=1) & ~fabric.links["internal"].to_numpy()
    device = fabric.nodes["device"]
    return 2 * device[fabric.link_ends[sideways].ravel()].n_unique() > device.filter(top).n_unique()


def with_detours(
    choices: Choices, crowd: np.ndarray, start: np.ndarray, end: np.ndarray, crowded: Crowded, waypoints: np.ndarray
) -> np.ndarray:
    """As `choices.between`, but crowded pairs first choose between their shortest paths and some of the `waypoints`."""
    pair, waypoint = _candidates(crowd[crowded.pair], start[crowded.pair], end[crowded.pair], waypoints)
    at = crowded.pair[pair]
    graph, column = choices.trunks.core.towards(np.concatenate([waypoints, end]))
    there, back, direct = (
        graph.distance(graph.rows(near), column[far])
        for near, far in ((start[at], waypoint), (waypoint, end[at]), (start[at], end[at]))
    )
    is_detour = (there < FAR) & (there + back > direct)
    pair, waypoint, at, extra_hops = (each[is_detour] for each in (pair, waypoint, at, there + back - direct))

    found = choices.between(
        np.concatenate([crowd, crowd[at], crowd[at]]),
        np.concatenate([start, start[at], waypoint]),
        np.concatenate([end, waypoint, end[at]]),
    )
    shortest, halves = found[: len(start)], found[len(start) :].reshape(2, -1)
    count = len(crowded.pair)
    nothing = np.full(count, NOTHING)
    layer = Layer(
        choices=count,
        owner=np.append(np.arange(count), pair),
        parts=np.hstack([[shortest[crowded.pair], nothing], halves]),
        weight=np.append(np.full(count, 1 - FIRST_DETOURED), FIRST_DETOURED / np.bincount(pair)[pair]),
        floor=np.append(nothing, crowded.floor[pair]),
        toll=np.append(np.zeros(count), TOLL_PER_HOP * extra_hops * crowded.trips[pair]),
    )
    shortest[crowded.pair] = choices.add(layer)
    return shortest


def _candidates(
    crowd: np.ndarray, start: np.ndarray, end: np.ndarray, waypoints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's position and waypoints, which are evenly spaced from a first one that differs by pair."""
    _, sender = distinct(crowd << 32 | start)
    count = np.clip(DETOURS_PER_SWITCH // np.bincount(sender)[sender], FEWEST_DETOURS, MOST_DETOURS)
    count = np.minimum(count, len(waypoints))
    check_limit("route_entries", count.sum(), "Finding detours for this traffic")
    pair, nth = expand(np.zeros_like(count), count)
    first = (mix((start << 32 | end).astype(np.uint64)) >> np.uint64(1)).astype(np.int64)[pair]
    return pair, waypoints[(first + nth * len(waypoints) // count[pair]) % max(len(waypoints), 1)]

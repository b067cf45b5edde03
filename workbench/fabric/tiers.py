"""How many switches a fat tree needs, and which is cabled to which. docs/fabrics.md states the rules.

All of it is about one network: a plane, or one rail of a rail-only plane. Each tier numbers its switches from 0.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.fabric.building import grid


class Bundles(NamedTuple):
    """`cables[i]` parallel cables join switch `lower[i]` to switch `upper[i]` of the tier above."""

    lower: np.ndarray
    upper: np.ndarray
    cables: np.ndarray


_NOTHING = np.zeros(0, np.int64)


class UpperTiers(NamedTuple):
    """What stands above the leaves. A spine's rail is -1 where it serves several."""

    leaf_pod: np.ndarray
    spine_pod: np.ndarray = _NOTHING
    spine_rail: np.ndarray = _NOTHING
    cores: int = 0
    leaf_spine: Bundles = Bundles(_NOTHING, _NOTHING, _NOTHING)
    spine_core: Bundles = Bundles(_NOTHING, _NOTHING, _NOTHING)


def uplinks_for(down: int, ratio: float, width: int = 1) -> int:
    """The fewest uplinks, each as fast as `width` downlinks, that keep a switch within the ratio."""
    return math.ceil(round(down / ratio / width, 9)) or 1


def most_downlinks(ports: int, ratio: float, width: int = 1) -> int:
    """The most downlinks that leave enough ports for their uplinks; 0 if there is room for none."""
    down = min(int(round(ports * ratio / (ratio + 1), 9)), ports - width)
    while down > 0 and down + uplinks_for(down, ratio, width) * width > ports:
        down -= 1
    return max(down, 0)


def switches_above(lower: int, uplinks: int, down_ports: int, *, equal: bool) -> int:
    """How many switches take all the uplinks of `lower` switches, each of which is cabled to every one of them.

    With `equal`, that is raised to a divisor of `uplinks`, so that all bundles are the same.
    """
    fewest = math.ceil(uplinks / (down_ports // lower))
    return next(count for count in range(fewest, uplinks + 1) if not equal or uplinks % count == 0)


def two_tiers(leaves: int, uplinks: int, ports: int, *, equal: bool) -> UpperTiers:
    """Every leaf cabled to every spine. `ports` counts cables between switches, here and below."""
    spines = switches_above(leaves, uplinks, ports, equal=equal)
    leaf, spine = grid(leaves, spines)
    return UpperTiers(
        leaf_pod=np.zeros(leaves, np.int64),
        spine_pod=np.zeros(spines, np.int64),
        spine_rail=np.full(spines, -1),
        leaf_spine=Bundles(leaf, spine, _dealt(uplinks, spines)[spine]),
    )


def three_tiers(
    leaf_rail: np.ndarray, uplinks: int, ports: int, core_ratio: float, units_per_pod: int | None, *, equal: bool
) -> UpperTiers:
    """A group of spines for each rail of each pod, and cores that join the groups.

    Args:
        leaf_rail: Each leaf's rail, unit by unit.
        units_per_pod: By default, the fewest pods that the ports allow, of about equal size.
    """
    down_ports = most_downlinks(ports, core_ratio)
    rails, leaves = int(leaf_rail.max()) + 1, len(leaf_rail)
    if leaves > down_ports * ports:
        raise WorkbenchError(
            f"Three tiers of these switches hold {down_ports * ports:,} leaves, and this fabric needs {leaves:,}. "
            "Give switches with more ports, more oversubscription, rails='only', or fewer hosts."
        )
    units = -(-leaves // rails)
    if units_per_pod is None:
        units_per_pod = -(-units // -(-units // down_ports))
    elif units_per_pod > down_ports:
        raise WorkbenchError(
            f"A spine reaches {down_ports} leaves at most, so units_per_pod cannot be {units_per_pod}."
        )
    leaf_pod = np.arange(leaves) // rails // units_per_pod
    leaf_group = leaf_pod * rails + leaf_rail
    group_pod, group_rail = np.divmod(np.arange(leaf_group.max() + 1), rails)
    if len(group_pod) > ports:
        # A core cannot reach that many groups, so spines serve several rails and fill all their ports.
        leaf_group = np.arange(leaves) // down_ports
        group_pod, group_rail = np.zeros(leaf_group.max() + 1, np.int64), np.full(leaf_group.max() + 1, -1)
        leaf_pod = np.zeros(leaves, np.int64)
    groups, fullest = len(group_pod), int(np.bincount(leaf_group).max())
    spines = switches_above(fullest, uplinks, down_ports, equal=equal)
    bundle = _dealt(uplinks, spines)
    leaf, place = grid(leaves, spines)

    # Spines with the larger bundle have more uplinks than the others, and so have cores of their own.
    cores, upward = 0, []
    for size in np.unique(bundle)[::-1]:
        places = np.flatnonzero(bundle == size)
        spine_uplinks = uplinks_for(fullest * int(size), core_ratio)
        found = _cores(groups, len(places), spine_uplinks, ports, equal=equal and core_ratio <= 1)
        group, nth = np.divmod(found.lower, len(places))
        upward.append(Bundles(group * spines + places[nth], found.upper + cores, found.cables))
        cores += int(found.upper.max()) + 1
    return UpperTiers(
        leaf_pod=leaf_pod,
        spine_pod=group_pod.repeat(spines),
        spine_rail=group_rail.repeat(spines),
        cores=cores,
        leaf_spine=Bundles(leaf, leaf_group[leaf] * spines + place, bundle[place]),
        spine_core=Bundles(*(np.concatenate(column) for column in zip(*upward, strict=True))),
    )


def _cores(groups: int, spines: int, uplinks: int, ports: int, *, equal: bool) -> Bundles:
    """Spine k of every group goes to core group k. Neighbouring spines share a core group where that saves cores."""
    sharing = [count for count in range(1, spines + 1) if spines % count == 0 and groups * count <= ports]
    cores_of = {count: switches_above(groups * count, uplinks, ports, equal=equal) for count in sharing}
    together = min(sharing, key=lambda count: spines // count * cores_of[count])
    cores = cores_of[together]
    spine, core = grid(groups * spines, cores)
    return Bundles(spine, spine % spines // together * cores + core, _dealt(uplinks, cores)[core])


def _dealt(cables: int, switches: int) -> np.ndarray:
    """The cables to each switch when they are dealt in turn."""
    return (cables - np.arange(switches) + switches - 1) // switches

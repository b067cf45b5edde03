"""NCCL's double binary tree over the hosts, with and without NVLS inside them."""

from typing import Any

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.layout import Hops, Layout
from workbench.collectives.stage import Stage


def tree(call: Call) -> list[Stage]:
    """Two binary trees over the hosts, each with half the buffer, and a chain up and down inside each host."""
    layout = call.layout
    inside = layout.along_hosts()
    inside = inside._replace(weight=2 * inside.weight)
    traits = {"scale_up_steps": 2 * (layout.widest - 1), "merges": layout.hosts > 2}
    return [_double_tree(layout, [inside, inside.reversed()], **traits)]


def nvls_tree(call: Call) -> list[Stage]:
    """Each host's scale-up switch reduces and multicasts; the two trees join the hosts, if there are several."""
    inside = call.layout.reduce_in_hosts(2 * call.layout.channels, nvls=True)
    return [_double_tree(call.layout, [inside], scale_up_steps=2, nvls=True)]


def _double_tree(layout: Layout, inside: list[Hops], **traits: Any) -> Stage:
    """The second tree is the first mirrored, or shifted if the count is odd, so that its leaves are the inner hosts."""
    place, hosts = layout.host_place, layout.hosts[layout.host_group]
    is_even = hosts % 2 == 0
    parent = _parent(np.where(is_even, hosts - 1 - place, (place - 1) % hosts), hosts)
    second = np.where(parent < 0, -1, np.where(is_even, hosts - 1 - parent, (parent + 1) % hosts))
    upward = [layout.between_hosts(parents) for parents in (_parent(place, hosts), second)]
    return layout.pipeline(
        [*inside, *upward, *(hops.reversed() for hops in upward)],
        0.5 / layout.channels,
        steps=2 * np.ceil(np.log2(layout.hosts)),
        fills=True,
        **traits,
    )


def _parent(place: np.ndarray, count: np.ndarray) -> np.ndarray:
    """In the tree whose leaves are the odd places and whose levels are the places' lowest set bits; -1 at the root."""
    bit = place & -place
    above = (place ^ bit) | (bit << 1)
    return np.where(place == 0, -1, np.where(above < count, above, place ^ bit))

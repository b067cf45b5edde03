"""NCCL's double binary tree over the hosts, with and without NVLS inside them."""

from typing import Any

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.layout import Layout, Sends
from workbench.collectives.stage import Stage


def tree(call: Call) -> list[Stage]:
    """Two binary trees over the hosts, each with half the buffer, and a chain up and down inside each host."""
    layout = call.layout
    inside = layout.along_hosts()
    inside = inside._replace(weight=2 * inside.weight)
    return [_double_tree(layout, [inside, inside.reversed()], scale_up_steps=2 * (layout.widest - 1))]


def nvls_tree(call: Call) -> list[Stage]:
    """Each host's scale-up switch reduces and multicasts; the two trees join the hosts, if there are several."""
    inside = call.layout.reduce_in_hosts(2 * call.layout.lanes, nvls=True)
    return [_double_tree(call.layout, [inside], scale_up_steps=2, nvls=call.nvls_share)]


def _double_tree(layout: Layout, inside: list[Sends], **traits: Any) -> Stage:
    """The second tree is the first mirrored, or shifted if the count is odd, so that its leaves are the inner hosts."""
    place, hosts = layout.host_place, layout.hosts[layout.host_group]
    is_even = hosts % 2 == 0
    second_place = np.where(is_even, hosts - 1 - place, (place - 1) % hosts)
    parent = _parent(second_place, hosts)
    second = np.where(parent < 0, -1, np.where(is_even, hosts - 1 - parent, (parent + 1) % hosts))
    upward = [
        layout.between_hosts(_parent(place, hosts), leg=place & -place),
        layout.between_hosts(second, leg=second_place & -second_place),
    ]
    return layout.pipeline(
        [*inside, *upward, *(hops.reversed() for hops in upward)],
        0.5 / layout.lanes,
        steps=2 * np.ceil(np.log2(layout.hosts)),
        laps=2,
        trees=2,
        fills=True,
        merges=layout.hosts > 2,
        **traits,
    )


def _parent(place: np.ndarray, count: np.ndarray) -> np.ndarray:
    """In the tree whose leaves are the odd places and whose levels are the places' lowest set bits; -1 at the root."""
    bit = place & -place
    above = (place ^ bit) | (bit << 1)
    return np.where(place == 0, -1, np.where(above < count, above, place ^ bit))

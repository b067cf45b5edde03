"""The kinds of network, and how each runs unless it is told otherwise."""

from typing import NamedTuple


class Network(NamedTuple):
    routing: str
    transport: str
    words: str


NETWORKS = {
    "infiniband": Network("adaptive", "infiniband", "InfiniBand"),
    "roce": Network("ecmp", "roce", "hashed Ethernet (RoCE)"),
    "adaptive-ethernet": Network("adaptive", "roce", "adaptive Ethernet"),
    "ideal": Network("ecmp", "ideal", "an ideal network"),
    # The switches of an ONEx config have their own modes, and its steps their own transports.
    "configured": Network("configured", "ideal", "the config's own network"),
}

"""The tables of a fabric."""

import polars as pl

from workbench.tables import Column, Schema

KINDS = ("endpoint", "switch", "component", "storage")
TERMINALS = ("endpoint", "storage")
"""The kinds of node that traffic starts and ends at. Only an endpoint can be a rank."""
SCALE_UP = "scale-up"
"""The tier of the accelerators' own links, such as NVLink."""
MANAGEMENT = "management"
"""The tier of a management network. Its cables have no capacity, since no job's traffic may take them."""
MANAGEMENT_LEVEL = -1
IS_DOWN = (pl.col("capacity_gbps") == 0) & (pl.col("tier") != MANAGEMENT)
"""Of a table of links, those that should carry traffic and cannot."""
UNLIMITED_GBPS = 1e9
"""The capacity of a link that never limits a flow. It is finite so that sums and gradients stay finite."""

NODES = Schema(
    "fabric.nodes",
    "an endpoint, a switch, or a component of either",
    Column("node", pl.String, "a unique name", required=True),
    Column(
        "kind", pl.String, "endpoint, switch, component, or storage (an endpoint that is never a rank)", required=True
    ),
    Column("device", pl.String, "the box that holds the node; its host, or else the node itself, by default"),
    Column("host", pl.String, "the host that holds the node; null outside hosts"),
    Column("tier", pl.String, "host, leaf, spine, core, or the source format's own word"),
    Column("level", pl.Int64, "height of the tier: 0 for hosts, 1 for the switches above them, and so on"),
    Column("pod", pl.String, "the pod, where the source states one"),
    Column("rack", pl.String, "the rack, where the source states one"),
    Column("guid", pl.String, "InfiniBand node GUID"),
    Column("sharp", pl.Boolean, "whether the switch can reduce in the network"),
    Column("uplink_mode", pl.String, "how a switch picks among uplinks when routing is 'configured'"),
    Column("downlink_mode", pl.String, "how a switch picks among other links when routing is 'configured'"),
)

BUILT_NODES = Schema(
    "fabric.nodes (fat_tree, dragonfly)",
    "a node, with these columns beside the usual ones",
    Column("gpu_model", pl.String, "an endpoint's GPU, which says whether its scale-up switch can reduce (NVLS)"),
    Column("ports", pl.Int64, "how many ports a switch has"),
    Column("port_gbps", pl.Float64, "the rate of one port; a faster cable takes several"),
    Column("plane", pl.Int64, "the plane of a fat tree that it is in"),
    Column("rail", pl.Int64, "its rail, if it serves only one"),
)

LINKS = Schema(
    "fabric.links",
    "a full-duplex cable, or a connection inside a device",
    Column("link", pl.String, "a unique name; 'source--target' by default, with '#2' and so on for parallel cables"),
    Column("source", pl.String, "the node at one end", required=True),
    Column("target", pl.String, "the node at the other end", required=True),
    Column("capacity_gbps", pl.Float64, "the rate in each direction; 0 if down, 1e9 if unlimited", required=True),
    Column("latency_us", pl.Float64, "one-way delay; 0 by default"),
    Column("tier", pl.String, "the tiers that it joins, lower first, such as leaf-spine"),
    Column("internal", pl.Boolean, "whether both ends are in one device"),
    Column("source_port", pl.Int64, "port number at the source, where known"),
    Column("target_port", pl.Int64, "port number at the target, where known"),
)

SUMMARY = Schema(
    "fabric.summary()",
    "a tier of links",
    Column("tier", pl.String, "the links' tier"),
    Column("links", pl.Int64, "number of links"),
    Column("links_down", pl.Int64, "of those, the ones that are down"),
    Column("lower_devices", pl.Int64, "devices at the lower ends"),
    Column("upper_devices", pl.Int64, "devices at the upper ends"),
    Column("capacity_gbps", pl.Float64, "total capacity in one direction, without unlimited links; null if all are"),
    Column("oversubscription", pl.Float64, "downlink over uplink capacity of all the lower switches together"),
    Column("worst_oversubscription", pl.Float64, "the same for the worst one of them that has a live uplink"),
)

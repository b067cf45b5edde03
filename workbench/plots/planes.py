"""Finds the separate networks of a multi-plane or rail-only fabric, which its picture sets side by side."""

from functools import lru_cache

import numpy as np
import polars as pl

from workbench.fabric.completion import positions
from workbench.fabric.components import connected_parts
from workbench.fabric.core import Fabric
from workbench.fabric.grouping import DEVICE_OF_NODE, group_devices


@lru_cache(maxsize=4)
def planes_of(fabric: Fabric) -> pl.Series:
    """For each row of `group_devices`, the name of its plane. It is null for hosts, and for all if there is one plane.

    A plane is a set of switches that are cabled to each other and to no other. Some host must reach every plane.
    """
    devices = group_devices(fabric)
    device_of_node = positions(fabric.nodes.select(DEVICE_OF_NODE).to_series(), devices["device"])
    ends = device_of_node[fabric.link_ends]
    is_switch = (~devices["is_host"] & (devices["level"] > 0)).to_numpy()
    trunks = ends[is_switch[ends].all(axis=1)]
    part = connected_parts(trunks, devices.height)
    number = pl.Series(np.where(is_switch, part, -1)).replace(-1, None).rank("dense") - 1
    count = number.drop_nulls().n_unique()
    near, far = np.concatenate([ends, ends[:, ::-1]]).T
    reached = pl.DataFrame({"host": near, "plane": number[far]}).filter(devices["is_host"][near]).drop_nulls()
    if not 1 < count < is_switch.sum() or count not in reached.unique().group_by("host").len()["len"]:
        return pl.Series("plane", [None] * devices.height, pl.String)
    stated = fabric.nodes.select(pl.col("^(plane|rail)$").drop_nulls().n_unique())
    word = next((column.name for column in stated if column[0] == count), "network")
    return (word + number.cast(pl.String)).alias("plane")

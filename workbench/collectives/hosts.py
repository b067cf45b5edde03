"""What NCCL learns of each GPU's own machine. It knows nothing of the network beyond the NICs."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.scale_up import LIKE_BY_SCALE_UP_GBPS, NVLS_SHARES, TREE_CHANNEL_GBYTES_PER_S
from workbench.fabric.schemas import SCALE_UP
from workbench.routing.topology import NO_LINK, directed_ends, topology_of

MOST_CHANNELS = 64
_CHANNEL_GBPS = 400  # The most that NCCL's search gives one channel.
_FAST_GBPS = 300  # Between the 200 Gb/s of a channel that is not doubled twice and the 400 of one that is.


class Machines(NamedTuple):
    """Each array has a value for each row of `fabric.nodes`."""

    host: np.ndarray  # A number for its host; a node without one has a number of its own.
    island: np.ndarray  # Its scale-up domain, or else what other links inside its host join it to.
    is_meshed: np.ndarray  # Whether its scale-up links go straight to other GPUs.
    scale_up_link: np.ndarray  # The first that leaves it, directed; or `NO_LINK`.
    scale_up_links: np.ndarray
    cable: np.ndarray  # Likewise, of the nearest that leave its host.
    cables: np.ndarray
    leaf: np.ndarray  # The node where that cable ends.
    nics: np.ndarray  # Below 1 where GPUs share a NIC.
    nic_gbps: np.ndarray
    nvls_share: np.ndarray  # As in `NVLS_SHARES`; 0 if its scale-up switch cannot reduce.
    tree_gbytes_per_s: np.ndarray  # Two columns, as in `TREE_CHANNEL_GBYTES_PER_S`.


_MACHINES: WeakKeyDictionary[Fabric, Machines] = WeakKeyDictionary()


def machines_of(fabric: Fabric) -> Machines:
    if fabric not in _MACHINES:
        _MACHINES[fabric] = _machines(fabric)
    return _MACHINES[fabric]


def nccl_channels(nics: np.ndarray, nic_gbps: np.ndarray) -> np.ndarray:
    """The channels of a ring or tree that leaves each host by these NICs. docs/collectives.md has the rule."""
    found = nics * np.maximum(np.round(nic_gbps / _CHANNEL_GBPS), 1)
    return np.minimum(found * np.where((nic_gbps >= _FAST_GBPS) & (found <= 4), 4, 2), MOST_CHANNELS)


def _machines(fabric: Fabric) -> Machines:
    topology, nodes = topology_of(fabric), fabric.nodes
    domain, exits = topology.scale_up.island, topology.exits
    is_endpoint = (nodes["kind"] == "endpoint").to_numpy()
    tail, head = directed_ends(fabric)
    gbps = fabric.links["capacity_gbps"].to_numpy().repeat(2)

    inner = np.flatnonzero((fabric.links["tier"] == SCALE_UP).to_numpy().repeat(2) & (gbps > 0))
    scale_up_link = np.full(nodes.height, NO_LINK)
    scale_up_link[tail[inner[::-1]]] = inner[::-1]
    is_meshed = np.bincount(tail[inner], is_endpoint[head[inner]], nodes.height) > 0

    gpus = np.flatnonzero(is_endpoint & (exits.nearest_count > 0))
    cable = np.full(nodes.height, NO_LINK)
    cable[gpus] = exits.link[exits.first[gpus]]
    gpus = np.flatnonzero(cable != NO_LINK)
    nics, nic_gbps, leaf = np.ones(nodes.height), np.zeros(nodes.height), np.arange(nodes.height)
    nics[gpus] = exits.nearest_count[gpus] / np.bincount(cable[gpus])[cable[gpus]]
    nic_gbps[gpus] = gbps[cable[gpus]]
    leaf[gpus] = exits.core_node[exits.first[gpus]]

    model = nodes.get_column("gpu_model", default=pl.repeat(None, nodes.height, eager=True))
    model = model.cast(pl.String).str.to_uppercase()
    share = model.replace_strict(NVLS_SHARES, default=0.0, return_dtype=pl.Float64).fill_null(0.0).to_numpy()
    host = pl.coalesce(pl.col("host").rank("dense"), -pl.int_range(pl.len()))
    return Machines(
        host=nodes.select(host).to_series().to_numpy(),
        island=np.where(np.bincount(domain)[domain] > 1, domain, topology.inner.island),
        is_meshed=is_meshed,
        scale_up_link=scale_up_link,
        scale_up_links=np.bincount(tail[inner], minlength=nodes.height),
        cable=cable,
        cables=exits.nearest_count,
        leaf=leaf,
        nics=nics,
        nic_gbps=nic_gbps,
        nvls_share=share * ~is_meshed,
        tree_gbytes_per_s=_tree_rates(model, np.bincount(tail[inner], gbps[inner], nodes.height)),
    )


def _tree_rates(model: pl.Series, scale_up_gbps: np.ndarray) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(TREE_CHANNEL_GBYTES_PER_S)}
    known = model.replace_strict(numbers, default=-1, return_dtype=pl.Int64).fill_null(-1).to_numpy()
    nearest = np.abs(scale_up_gbps[:, None] - list(LIKE_BY_SCALE_UP_GBPS)).argmin(axis=1)
    like = np.array([numbers[name] for name in LIKE_BY_SCALE_UP_GBPS.values()])[nearest]
    like = np.where(scale_up_gbps > 0, like, numbers["H100"])
    return np.array(list(TREE_CHANNEL_GBYTES_PER_S.values()))[np.where(known >= 0, known, like)]

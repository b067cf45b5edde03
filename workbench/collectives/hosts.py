"""What NCCL learns of each GPU's own machine. It knows nothing of the network beyond the NICs."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.scale_up import NVLS_SHARES
from workbench.fabric.schemas import SCALE_UP
from workbench.routing.topology import NO_LINK, topology_of

MOST_CHANNELS = 64
_CHANNEL_GBPS = 400  # The most that NCCL's search gives one channel.
_FAST_GBPS = 300  # Between the 200 Gb/s of a channel that is not doubled twice and the 400 of one that is.


class Machines(NamedTuple):
    """Each array has a value for each row of `fabric.nodes`."""

    island: np.ndarray  # Its scale-up domain, or else what other links inside its host join it to.
    is_meshed: np.ndarray  # Whether its scale-up links go straight to other GPUs.
    nics: np.ndarray  # Below 1 where GPUs share a NIC.
    nic_gbps: np.ndarray
    nvls_share: np.ndarray  # As in `NVLS_SHARES`; 0 if its scale-up switch cannot reduce.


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

    ends = fabric.link_ends[(fabric.links["tier"] == SCALE_UP).to_numpy()]
    is_meshed = np.zeros(nodes.height, bool)
    is_meshed[ends[is_endpoint[ends].all(axis=1)]] = True

    gpus = np.flatnonzero(is_endpoint & (exits.nearest_count > 0))
    gpus = gpus[exits.link[exits.first[gpus]] != NO_LINK]
    cable = exits.link[exits.first[gpus]] // 2
    nics, nic_gbps = np.ones(nodes.height), np.zeros(nodes.height)
    nics[gpus] = exits.nearest_count[gpus] / np.bincount(cable)[cable]
    nic_gbps[gpus] = fabric.links["capacity_gbps"].to_numpy()[cable]

    model = nodes.get_column("gpu_model", default=pl.repeat(None, nodes.height, eager=True)).cast(pl.String)
    share = model.str.to_uppercase().replace_strict(NVLS_SHARES, default=0.0, return_dtype=pl.Float64).fill_null(0.0)
    island = np.where(np.bincount(domain)[domain] > 1, domain, topology.inner.island)
    return Machines(island, is_meshed, nics, nic_gbps, share.to_numpy() * ~is_meshed)

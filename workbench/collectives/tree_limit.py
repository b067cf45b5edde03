"""The size from which NCCL gives up its tree for a ring. It goes by its own tables, whatever a cluster reaches."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.hosts import machines_of, nccl_channels

# NCCL's figures for the Simple protocol, which large buffers use.
_BASE_US, _RING_INSIDE_US, _TREE_INSIDE_US, _BETWEEN_US = 8.4, 3.4, 4.0, 14.0
_RING_PLATEAU = 1.4
_TREE_SHARE = 0.92
_GBYTES_PER_S_PER_GBPS = 48 / 400


def most_tree_bytes(call: Call) -> np.ndarray:
    """(groups,): infinite where it expects the tree to keep up, and for a transport without NCCL's channels."""
    layout, ranks, hosts = call.layout, call.count, call.layout.hosts
    nics, nic_gbps = layout.nics
    ring_us = _RING_PLATEAU * (_BASE_US + 2 * (ranks - hosts) * _RING_INSIDE_US + 2 * (hosts - 1) * _BETWEEN_US)
    tree_us = _BASE_US + 2 * (ranks / hosts - 1) * _TREE_INSIDE_US + 2 * np.floor(np.log2(hosts)) * _BETWEEN_US

    host_rate = np.maximum(nics * nic_gbps * _GBYTES_PER_S_PER_GBPS, 1e-9)
    on_two, on_more = machines_of(call.fabric).tree_gbytes_per_s[call.ranks].min(axis=1).T
    of_gpus = nccl_channels(nics, nic_gbps) / 2 * np.where(hosts == 2, on_two, on_more)
    tree_rate = np.minimum(_TREE_SHARE * host_rate * np.where(hosts == 2, 2, 1), of_gpus) / 2
    ring_rate = host_rate * ranks / (2 * (ranks - 1))
    lost_us_per_byte = (1 / tree_rate - 1 / ring_rate) / 1e3
    has_limit = (lost_us_per_byte > 0) & (hosts > 1) & (call.transport.channels != 1)
    return np.divide(ring_us - tree_us, lost_us_per_byte, out=np.full(len(hosts), np.inf), where=has_limit)

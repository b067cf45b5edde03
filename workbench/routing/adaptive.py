"""Adaptive routing: where switches that choose each packet's port by their queues settle."""

import numpy as np
from scipy.sparse import csr_array, vstack

from workbench.fabric.core import Fabric
from workbench.routing.detours import Detours, has_flat_top
from workbench.routing.modes import SPRAY
from workbench.routing.proportional import proportional_bundles
from workbench.routing.routes import Entries, joined
from workbench.routing.shortest import Chooser, Legs, shortest_legs, to_gateways, within_hosts
from workbench.routing.topology import NO_LINK, Exits, directed_ends, topology_of


def adaptive_routes(
    fabric: Fabric, source: np.ndarray, target: np.ndarray, stage: np.ndarray, demand: np.ndarray
) -> tuple[Entries, Entries, int]:
    """The items that each pair uses, the links of each item past the directed links, and the number of such items."""
    topology, gbps = topology_of(fabric), fabric.links["capacity_gbps"].to_numpy().repeat(2)
    evenly = Chooser(SPRAY, directed_ends(fabric)[0], topology.rising, np.zeros((2, 0), np.uint64), None)
    inside, remote = within_hosts(topology, evenly, source, target)
    core, core_column, legs = shortest_legs(fabric, topology, remote, source, target)
    first, last = topology.exits.core_node[legs.out], topology.exits.core_node[legs.into]
    keys, bundle = np.unique(first << 32 | last, return_inverse=True)
    first, last = keys >> 32, keys & 0xFFFFFFFF
    shares, reach_gbps = proportional_bundles(core, gbps, core.rows(first), core_column[last])
    share = _leg_shares(topology.exits, legs, gbps, reach_gbps[bundle])
    at_hosts = joined([*inside, *to_gateways(topology, evenly, legs, share, source, target)])

    crossing = np.flatnonzero(first[bundle] != last[bundle])
    pair, bundle, share = legs.pair[crossing], bundle[crossing], share[crossing]
    if len(pair) and has_flat_top(fabric):
        detours = Detours(topology, gbps, np.union1d(first, last))
        enough = _busiest_link(at_hosts, stage, demand, gbps)
        bundle, shares = _with_detours(detours, first, last, shares, bundle, stage[pair], demand[pair] * share, enough)
    links = shares.tocoo()
    bundles = Entries(links.row.astype(np.int64), links.col.astype(np.int64), links.data)
    return joined([at_hosts, Entries(pair, len(gbps) + bundle, share)]), bundles, shares.shape[0]


def _leg_shares(exits: Exits, legs: Legs, gbps: np.ndarray, reach_gbps: np.ndarray) -> np.ndarray:
    """How each pair splits among its NICs or planes: by their cables, and by how much is left of the fabric beyond."""
    opens = np.diff(legs.pair, prepend=-1) != 0
    if opens.all():
        return np.ones(len(legs.pair))
    owner, first = np.cumsum(opens) - 1, np.flatnonzero(opens)
    cable_gbps = np.where(exits.link == NO_LINK, gbps.max(), gbps[exits.link])
    cables = np.minimum(cable_gbps[legs.out], cable_gbps[legs.into])
    reach_gbps = np.minimum(reach_gbps, gbps.sum())
    beyond = np.maximum.reduceat(cables, first)[owner] * (reach_gbps / np.maximum.reduceat(reach_gbps, first)[owner])
    offer = np.minimum(cables, beyond)
    return offer / np.bincount(owner, offer)[owner]


def _busiest_link(uses: Entries, stage: np.ndarray, demand: np.ndarray, gbps: np.ndarray) -> dict[int, float]:
    """For each stage, the most demand over capacity on any of these links."""
    keys, entry = np.unique(stage[uses.row].astype(np.int64) << 32 | uses.item, return_inverse=True)
    load = np.bincount(entry, demand[uses.row] * uses.share) / gbps[keys & 0xFFFFFFFF]
    stages, first = np.unique(keys >> 32, return_index=True)
    return dict(zip(stages.tolist(), np.maximum.reduceat(load, first).tolist(), strict=True)) if len(keys) else {}


def _with_detours(
    detours: Detours,
    first: np.ndarray,
    last: np.ndarray,
    shortest: csr_array,
    bundle: np.ndarray,
    stage: np.ndarray,
    demand: np.ndarray,
    enough: dict[int, float],
) -> tuple[np.ndarray, csr_array]:
    """Each leg's bundle and all the bundles, once every stage that gains by detours has bundles of its own."""
    blocks, count, chosen = [shortest], shortest.shape[0], bundle.copy()
    block_start: dict[tuple[bytes, bytes, float], int | None] = {}
    by_stage = np.argsort(stage, kind="stable")
    for legs in np.split(by_stage, np.flatnonzero(np.diff(stage[by_stage])) + 1):
        used, position = np.unique(bundle[legs], return_inverse=True)
        wanted = np.bincount(position, demand[legs])
        if not wanted.any():
            continue
        # Only proportions count, so stages that differ in size alone share their routes.
        floor, wanted = enough.get(int(stage[legs[0]]), 0.0) / wanted.max(), wanted / wanted.max()
        key = (used.tobytes(), wanted.round(12).tobytes(), round(floor, 15))
        if key not in block_start:
            routes = detours.spread(first[used], last[used], wanted, shortest[used], floor)
            block_start[key] = None if routes is None else count
            if routes is not None:
                blocks.append(routes)
                count += len(used)
        if (start := block_start[key]) is not None:
            chosen[legs] = start + position
    return chosen, vstack(blocks, format="csr")

"""Tells leaves, spines and cores apart from the cabling alone."""

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array

LEAF_HCA_SHARE = 0.25
CORE_LEVEL = 3


def infer_levels(is_hca: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """0 for HCAs, 1 for leaves, and above that one more than the distance to a leaf. `ends` holds rows, by cable."""
    near, far = np.concatenate([ends, ends[:, ::-1]]).T
    between = ~is_hca[near] & ~is_hca[far] & (near != far)
    cables = coo_array((np.ones(between.sum()), (near[between], far[between])), shape=(len(is_hca),) * 2).tocsr()
    neighbours = (cables > 0).astype(np.int64)
    hcas = np.bincount(near[~is_hca[near] & is_hca[far]], minlength=len(is_hca))
    full_leaf = (hcas > 0) & (hcas >= LEAF_HCA_SHARE * (hcas + cables.sum(axis=1)))
    # Management servers are often cabled to spines: a few HCAs do not make a leaf of a switch that joins leaves.
    leaf = full_leaf | ((hcas > 0) & (neighbours @ full_leaf < 2))
    levels = _levels_above(leaf, neighbours)
    levels = _levels_above(leaf | _empty_leaves(levels, leaf, neighbours), neighbours)
    return np.where(is_hca, 0, _fold_idle_branches(levels, leaf, neighbours))


def _levels_above(leaf: np.ndarray, neighbours: csr_array) -> np.ndarray:
    hops = csgraph.dijkstra(neighbours, indices=np.flatnonzero(leaf), unweighted=True, min_only=True)
    return np.where(np.isinf(hops), 0, hops).astype(np.int64) + 1


def _empty_leaves(levels: np.ndarray, leaf: np.ndarray, neighbours: csr_array) -> np.ndarray:
    """Leaves whose hosts are all off lie as far from a leaf as cores do, but join only spines that a leaf joins."""
    empty = np.zeros(len(levels), bool)
    degree = neighbours.sum(axis=1)
    doubtful = np.flatnonzero((levels == CORE_LEVEL) & (degree > 1))
    if len(doubtful):
        most_shared = (neighbours[doubtful] @ neighbours[np.flatnonzero(leaf)].T).max(axis=1).toarray().ravel()
        empty[doubtful] = most_shared == degree[doubtful]
    return empty


def _fold_idle_branches(levels: np.ndarray, leaf: np.ndarray, neighbours: csr_array) -> np.ndarray:
    """A tree is half as tall as most leaves are apart. What lies further out is a pod whose hosts are all off."""
    if levels.max() <= CORE_LEVEL:
        return levels
    hops = csgraph.dijkstra(neighbours, indices=np.flatnonzero(leaf)[0], unweighted=True)[leaf]
    top = max(CORE_LEVEL, int(np.median(hops[np.isfinite(hops)])) // 2 + 1)
    return np.where(levels > top, np.maximum(2 * top - levels, 1), levels)

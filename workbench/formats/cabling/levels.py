"""Tells leaves, spines and cores apart from the shape of the cabling.

In a fat tree every cable between switches joins a spine to a leaf or a core, so the switches fall into two sides. HCAs
say which side has the leaves, and the leaves with hosts show what the empty ones look like. No one HCA decides.
"""

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csgraph, csr_array

from workbench.errors import some
from workbench.notices import Notice, warning
from workbench.wording import counted

LEAF_HCA_SHARE = 0.25
CORE_LEVEL = 3
_ALIKE = 0.75  # The share of its spines that a leaf has in common with the others of its pod, despite missing cables.
_STRAY_CABLES = 0.1  # With more cables than this inside the sides, the fabric is no tree.
_LARGER_SIDE_VOTES = 2.5  # Outvotes a pair of subnet managers on the spines.


def infer_levels(nodes: pl.DataFrame, ends: np.ndarray) -> tuple[np.ndarray, list[Notice]]:
    """A level for each node, and warnings where the cabling leaves a doubt.

    `nodes` has `node`, `kind`, `description`, and `is_leaf` where a role settles that. `ends` holds its rows, by cable.
    HCAs are at 0 and leaves at 1.
    """
    if nodes.is_empty():
        return np.zeros(0, np.int64), []
    known_leaf, known_upper = (nodes["is_leaf"].eq_missing(answer).to_numpy() for answer in (True, False))
    is_hca = (nodes["kind"] == "hca").to_numpy()
    near, far = np.concatenate([ends, ends[:, ::-1]]).T
    between = ~is_hca[near] & ~is_hca[far] & (near != far)
    cables = coo_array((np.ones(between.sum()), (near[between], far[between])), shape=(len(is_hca),) * 2).tocsr()
    neighbours = (cables > 0).astype(np.int64)
    hcas = np.bincount(near[~is_hca[near] & is_hca[far]], minlength=len(is_hca))
    full = (hcas > 0) & (hcas >= LEAF_HCA_SHARE * (hcas + cables.sum(axis=1)))
    leaf_side, unsure = _leaf_side(neighbours, hcas, full)

    # Management servers are often cabled to spines and cores: a few HCAs do not make a leaf of those.
    full &= leaf_side | (hcas > 1)
    joins_leaves = np.where(leaf_side, neighbours @ full, neighbours.sum(axis=1)) >= 2
    leaf = full | ((hcas > 0) & ~joins_leaves)
    leaf &= ~_cores_with_hcas(leaf, full, neighbours)
    leaf = (leaf | known_leaf) & ~known_upper
    if not leaf.any():
        leaf = leaf_side & ~is_hca & (~known_upper | known_upper[leaf_side & ~is_hca].all())
    levels = _levels_above(leaf, neighbours)
    empty = _empty_leaves(levels, leaf, neighbours) | _under_directors(nodes, levels, neighbours)
    levels = _fold_idle_branches(_levels_above(leaf | (empty & ~known_upper), neighbours), leaf, neighbours)

    warnings = []
    if (doubted := unsure & (levels == 1) & ~known_leaf).any():
        leaves = f"{counted(int(doubted.sum()), 'switch')} for leaves ({some(nodes['node'].filter(doubted).sort(), 3)})"
        text = f"Too few hosts to be sure of the tiers: took {leaves}."
        warnings.append(warning("unsure-tiers", text, "If that is wrong, set the nodes' level and tier."))
    return np.where(is_hca, 0, levels), warnings


def _leaf_side(neighbours: csr_array, hcas: np.ndarray, full: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each switch, whether it is on the side of the leaves, and whether that was a close call."""
    count, island = csgraph.connected_components(neighbours, directed=False)
    degree = neighbours.sum(axis=1)
    by_degree = np.argsort(-degree, kind="stable")
    roots = by_degree[np.unique(island[by_degree], return_index=True)[1]]
    side = csgraph.dijkstra(neighbours, indices=roots, unweighted=True, min_only=True).astype(np.int64) % 2

    def per_side(values: np.ndarray) -> np.ndarray:
        return np.bincount(2 * island + side, values, 2 * count).reshape(count, 2)

    switches, hosted, votes = per_side(np.ones(len(side))), per_side(hcas > 0), per_side(hcas)
    is_larger = (switches >= 1.5 * switches[:, ::-1]) & (hosted < switches)[:, ::-1]
    score = votes + _LARGER_SIDE_VOTES * is_larger + switches / len(side) / 2
    winner = score.argmax(axis=1)
    won = np.arange(2) == winner[:, None]
    agreed = is_larger[won] & (votes[won] >= 3 * np.maximum(votes[~won], 1))
    evident = (hosted[won] > switches[won] / 2) & (hosted[~won] <= switches[~won] / 2)
    sure = agreed | evident | (per_side(full)[won] > 0) | (switches[~won] == 0)
    inside = np.where(side, neighbours @ side, neighbours @ (1 - side))
    no_tree = per_side(inside).sum(axis=1) > _STRAY_CABLES * per_side(degree).sum(axis=1)
    return (side == winner[island]) | no_tree[island], ~(sure | no_tree)[island]


def _cores_with_hcas(leaf: np.ndarray, full: np.ndarray, neighbours: csr_array) -> np.ndarray:
    """A core joins spines that leaves join too, but of several pods: no one leaf shares most of them."""
    cores = np.zeros(len(leaf), bool)
    doubtful, others = np.flatnonzero(leaf & ~full), np.flatnonzero(full if full.any() else leaf)
    if len(doubtful):
        shared = (neighbours[doubtful] @ neighbours[others].T).toarray() * (doubtful[:, None] != others)
        # Where no leaf is full, each doubtful switch is one of the others, and must not count itself.
        leaves_below = neighbours @ np.isin(np.arange(len(leaf)), others)
        with_others = neighbours[doubtful] @ (leaves_below > (0 if full.any() else 1))
        degree = neighbours[doubtful].sum(axis=1)
        cores[doubtful] = (degree > 1) & (with_others > degree / 2) & (shared.max(axis=1) <= degree / 2)
    return cores if (leaf & ~cores).any() else np.zeros_like(cores)


def _levels_above(leaf: np.ndarray, neighbours: csr_array) -> np.ndarray:
    hops = csgraph.dijkstra(neighbours, indices=np.flatnonzero(leaf), unweighted=True, min_only=True)
    return np.where(np.isinf(hops), 0, hops).astype(np.int64) + 1


def _empty_leaves(levels: np.ndarray, leaf: np.ndarray, neighbours: csr_array) -> np.ndarray:
    """Leaves whose hosts are all off lie as far from a leaf as cores do, but join the spines that one leaf joins."""
    empty = np.zeros(len(levels), bool)
    degree = neighbours.sum(axis=1)
    doubtful = np.flatnonzero((levels == CORE_LEVEL) & (degree > 1))
    if len(doubtful):
        most_shared = (neighbours[doubtful] @ neighbours[np.flatnonzero(leaf)].T).max(axis=1).toarray().ravel()
        empty[doubtful] = most_shared >= _ALIKE * degree[doubtful]
    return empty


def _under_directors(nodes: pl.DataFrame, levels: np.ndarray, neighbours: csr_array) -> np.ndarray:
    """A director has its own top tier, so a switch that joins only the line cards of directors lies below them."""
    slot = nodes["description"].str.extract(r"(?i)/([LS])[0-9]+(?:/U[0-9]+)?$").str.to_uppercase().fill_null("")
    line_card = (slot == "L").to_numpy() & (neighbours @ (slot == "S").to_numpy() > 0)
    return (levels == CORE_LEVEL) & (slot == "").to_numpy() & (neighbours @ ~line_card == 0)


def _fold_idle_branches(levels: np.ndarray, leaf: np.ndarray, neighbours: csr_array) -> np.ndarray:
    """A tree is half as tall as most leaves are apart. What lies further out is a pod whose hosts are all off."""
    if levels.max() <= CORE_LEVEL:
        return levels
    hops = csgraph.dijkstra(neighbours, indices=np.flatnonzero(leaf)[0], unweighted=True)[leaf]
    top = max(CORE_LEVEL, int(np.median(hops[np.isfinite(hops)])) // 2 + 1)
    return np.where(levels > top, np.maximum(2 * top - levels, 1), levels)

"""Shrinks a phase's links to the few constraints that the engine has to see.

Links that carry the same transfers with the same weights become one constraint, as tight as the slowest of them; this
turns a sprayed tier into two constraints per leaf. A link that only one transfer uses becomes a cap on its rate.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.routing.modes import mix
from workbench.routing.routes import Routes


class Constraints(NamedTuple):
    weights: csr_array  # (transfers, constraints)
    shared_link: np.ndarray
    shared_constraint: np.ndarray
    private_link: np.ndarray
    private_transfer: np.ndarray
    private_weight: np.ndarray


def constraints_of(routes: Routes) -> Constraints:
    """`routes` has a row per transfer. Links are directed links."""
    transfers = routes.uses.shape[0]
    # Two random projections of each link's column tell columns apart, short of a 64-bit collision.
    first, second = map(routes.link_loads, 1 + np.random.default_rng(0).random((2, transfers)))
    link = np.flatnonzero(first)
    signature = mix(first[link].view(np.uint64)) ^ second[link].view(np.uint64)
    by_signature = np.argsort(signature)
    is_new = np.diff(signature[by_signature], prepend=signature[by_signature[:1]] + np.uint64(1)) != 0
    link, group = link[by_signature], np.cumsum(is_new) - 1

    weights = routes.uses @ routes.spread[:, link[is_new]]
    is_shared = np.bincount(weights.indices, minlength=weights.shape[1]) > 1
    user, weight = np.zeros(len(is_shared), np.int64), np.zeros(len(is_shared))
    user[weights.indices] = np.repeat(np.arange(transfers), np.diff(weights.indptr))
    weight[weights.indices] = weights.data
    shared = is_shared[group]
    return Constraints(
        weights if is_shared.all() else weights[:, np.flatnonzero(is_shared)],
        link[shared],
        (np.cumsum(is_shared) - 1)[group[shared]],
        link[~shared],
        user[group[~shared]],
        weight[group[~shared]],
    )

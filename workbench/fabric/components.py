"""The connected parts of a graph."""

import numpy as np
from scipy.sparse import coo_array, csgraph


def connected_parts(ends: np.ndarray, count: int) -> np.ndarray:
    """A number from 0 for each of `count` nodes, the same for those that edges join. `ends` has a row per edge."""
    graph = coo_array((np.ones(len(ends), bool), tuple(ends.T)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]

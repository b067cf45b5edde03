"""Reductions by group that run in numpy on numpy arrays, and are differentiable on JAX arrays.

JAX is imported only once a JAX array turns up, so a plain run never waits for it.
"""

import sys
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.problem import Array, tie_margin, tie_weights


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any value is a JAX array; else numpy."""
    jax = sys.modules.get("jax")
    is_jax = hasattr(jax, "numpy") and any(isinstance(value, jax.Array) for value in values)  # type: ignore[union-attr]
    return sys.modules["jax.numpy"] if is_jax else np


def segment_sum(values: Array, group: np.ndarray, groups: int) -> Array:
    if (xp := namespace(values)) is np:
        return np.bincount(group, values, groups).astype(np.float64, copy=False)
    return xp.zeros(groups, values.dtype).at[group].add(values)


def segment_min(values: Array, group: np.ndarray, groups: int, empty: float, skew: Array = 0.0) -> Array:
    """The least of `empty` and each group's values. Values that tie to within rounding share the gradient."""
    if (xp := namespace(values)) is np:
        plain = np.full(groups, empty)
        np.minimum.at(plain, group, values)
        return plain
    from jax.lax import stop_gradient

    fixed = stop_gradient(values)
    least = xp.full(groups, empty, values.dtype).at[group].min(fixed)
    tied = fixed <= least[group] + xp.abs(least[group]) * tie_margin(values.dtype)
    ties = xp.where(tied, tie_weights(values, skew), 0)
    total = segment_sum(ties, group, groups)
    change = segment_sum(ties * xp.where(tied, values - fixed, 0), group, groups)
    return least + change / xp.where(total > 0, total, 1)


def segment_max(values: Array, group: np.ndarray, groups: int, skew: Array = 0.0) -> Array:
    """The greatest of each group's values, which are not negative; 0 for an empty group."""
    return 0.0 - segment_min(-values, group, groups, 0.0, skew)


def product(matrix: csr_array, vector: Array) -> Array:
    if namespace(vector) is np:
        return matrix @ vector
    entries = matrix.tocoo()
    return segment_sum(vector[entries.col] * entries.data.astype(vector.dtype), entries.row, matrix.shape[0])


def replaced(values: Array, index: Any, new: Array) -> Array:
    """A copy of `values` with `new` at `index`."""
    if (xp := namespace(values, new)) is not np:
        return xp.asarray(values).at[index].set(new)
    values = values.copy()
    values[index] = new
    return values

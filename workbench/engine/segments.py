"""Reductions by group that run in numpy on numpy arrays, and are differentiable on JAX arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from workbench.engine.incidence import Array
from workbench.engine.problem import tie_margin, tie_weights


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any value is a JAX array, so that plain runs compile nothing; else numpy."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def segment_sum(values: Array, group: np.ndarray, groups: int) -> Array:
    if namespace(values) is np:
        return np.bincount(group, values, groups)
    return jax.ops.segment_sum(values, group, groups)


def segment_min(values: Array, group: np.ndarray, groups: int, empty: float, skew: Array = 0.0) -> Array:
    """The least of `empty` and each group's values. Values that tie to within rounding share the gradient."""
    if namespace(values) is np:
        plain = np.full(groups, empty)
        np.minimum.at(plain, group, values)
        return plain
    fixed = jax.lax.stop_gradient(values)
    least = jnp.full(groups, empty, values.dtype).at[group].min(fixed)
    tied = fixed <= least[group] + jnp.abs(least[group]) * tie_margin(values.dtype)
    ties = jnp.where(tied, tie_weights(values, skew), 0)
    total = segment_sum(ties, group, groups)
    change = segment_sum(ties * jnp.where(tied, values - fixed, 0), group, groups)
    return least + change / jnp.where(total > 0, total, 1)


def segment_max(values: Array, group: np.ndarray, groups: int, skew: Array = 0.0) -> Array:
    """The greatest of each group's values, which are not negative; 0 for an empty group."""
    return 0.0 - segment_min(-values, group, groups, 0.0, skew)


def product(matrix: csr_array, vector: Array) -> Array:
    if namespace(vector) is np:
        return matrix @ vector
    entries = matrix.tocoo()
    return segment_sum(vector[entries.col] * entries.data.astype(vector.dtype), entries.row, matrix.shape[0])

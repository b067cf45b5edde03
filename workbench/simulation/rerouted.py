"""An answer under adaptive routing as a JAX function.

Other capacities or sizes can change which links a route uses at all, and so the shape of every array after it. JAX
cannot trace that, so it calls back to the host in both directions, and the host routes as `simulate` does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from workbench.engine.local.callback import on_host
from workbench.engine.problem import Array
from workbench.errors import WorkbenchError
from workbench.simulation.traced import differentiated_once, in_one_dtype


def rerouted(shape: tuple[int, ...], value: Callable, pull_back: Callable, changes: dict[str, Any]) -> Array:
    """The answer in the caller's dtype. Under a transformation nothing can raise, so bad values give NaN there.

    `value(changes)` has this `shape`. It works on numpy arrays, as does `pull_back(changes, cotangent)`.
    """
    changes = in_one_dtype(changes)
    leaves, structure = jax.tree.flatten(changes)
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    shapes, ends = [leaf.shape for leaf in leaves], np.cumsum([leaf.size for leaf in leaves])

    def flat(call: Callable, size: int, values: np.ndarray, *bar: np.ndarray) -> np.ndarray:
        parts = np.split(values.astype(np.float64), ends[:-1])
        parts = [part.reshape(own)[()] for part, own in zip(parts, shapes, strict=True)]
        given = jax.tree.unflatten(structure, parts)
        try:
            if not (np.isfinite(values) & (values >= 0)).all():
                raise WorkbenchError("A model's parameters must be finite numbers of at least 0.")
            found = call(given, *(each.astype(np.float64).reshape(shape) for each in bar))
        except WorkbenchError:
            if not is_traced:
                raise
            return np.full(size, np.nan, values.dtype)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(found)]).astype(values.dtype)

    size = int(np.prod(shape))
    calls = partial(flat, value, size), partial(flat, pull_back, ends[-1])
    return _called(*calls, size, jnp.concatenate([leaf.ravel() for leaf in leaves])).reshape(shape)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _called(value: Callable, pull_back: Callable, size: int, values: Array) -> Array:
    return on_host(value, jax.ShapeDtypeStruct((size,), values.dtype), values)


def _forward(value: Callable, pull_back: Callable, size: int, values: Array) -> tuple[Array, Array]:
    values = differentiated_once(values)
    return _called(value, pull_back, size, values), values


def _backward(value: Callable, pull_back: Callable, size: int, values: Array, bar: Array) -> tuple[Array]:
    return (on_host(pull_back, jax.ShapeDtypeStruct(values.shape, values.dtype), values, bar),)


_called.defvjp(_forward, _backward)

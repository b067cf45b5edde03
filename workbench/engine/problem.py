"""The engine's input. Any consistent units will do; gigabits and seconds keep float32 values near 1."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from workbench.engine.incidence import Array, Incidence, Shape, bucket, lay_out, pad


class Quantities(NamedTuple):
    """The differentiable inputs. `capacity` is per link, the rest per transfer.

    A transfer starts `delay` after its barrier, drains `size` at no more than `rate_cap`, which must be finite, and
    ends `latency` after it has drained.
    """

    capacity: Array
    size: Array
    rate_cap: Array
    delay: Array
    latency: Array


class Order(NamedTuple):
    """Each transfer waits for the barrier `after` and holds up the barrier `before`.

    A barrier opens when the last transfer that holds it up has ended, but not before its `floor`.
    """

    after: Array
    before: Array
    floor: Array


class Structure(NamedTuple):
    """What is not differentiated. `real` is false for padding; `order` is None if no transfer waits for another.

    `skew` goes to `tie_weights`.
    """

    incidence: Incidence
    order: Order | None
    real: Array
    skew: Array


def padded_structure(weights: csr_array, order: Order | None, shape: Shape, dtype: Any) -> Structure:
    if order is not None:
        barriers = bucket(len(order.floor) + 1)
        order = Order(
            pad(order.after, shape.transfers, 0, np.int32),
            pad(order.before, shape.transfers, barriers - 1, np.int32),
            pad(order.floor, barriers, 0, dtype),
        )
    real = np.arange(shape.transfers) < weights.shape[0]
    return Structure(lay_out(weights, shape, dtype), order, real, np.zeros((), dtype))


def padded_quantities(quantities: Quantities, shape: Shape, dtype: Any) -> Quantities:
    capacity, *of_transfers = quantities
    return Quantities(pad(capacity, shape.links, 1, dtype), *(pad(v, shape.transfers, 0, dtype) for v in of_transfers))


def tie_margin(dtype: Any) -> float:
    """Values closer than this, relatively, differ only by rounding."""
    return 1e-12 if np.dtype(dtype) == np.float64 else 2e-6


def tie_weights(like: Array, skew: Array) -> Array:
    """The proportions in which things that tie share a gradient: even, or with a `skew` of 1, all different.

    A gradient that changes with the skew is therefore one that a tie decided.
    """
    return 1 + skew * jnp.sin(jnp.arange(1, len(like) + 1, dtype=like.dtype)) / 2

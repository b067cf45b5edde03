"""The capacity that lossy links have left while some transfers run. `problem.usable` has the rule."""

import jax
import jax.numpy as jnp

from workbench.engine.array.structure import Structure
from workbench.engine.problem import LOSSY, PACING, Array, Quantities, tie_margin, usable


def with_usable_capacity(structure: Structure, given: Quantities, active: Array) -> Quantities:
    """Differentiable by the capacities, offer caps and losses. Pacing links that tie share an offer's gradient."""
    if given.offer_cap is None or given.loss is None:
        return given
    incidence, margin = structure.incidence, 10 * tie_margin(given.size.dtype)
    slotted = jnp.broadcast_to(jnp.arange(len(active), dtype=jnp.int32), incidence.link.shape)
    transfer = jnp.concatenate([slotted.ravel(), incidence.spill_transfer.astype(jnp.int32)])
    link = jnp.concatenate([incidence.link.ravel(), incidence.spill_link]).astype(jnp.int32)
    weight = jnp.concatenate([incidence.weight.ravel(), incidence.spill_weight]) * active[transfer]

    def on_links(of_entries: Array) -> Array:
        return jax.ops.segment_sum(of_entries, link, len(given.capacity))

    def of_transfers(of_entries: Array) -> Array:
        return jax.ops.segment_sum(of_entries, transfer, len(active))

    crowd = on_links(weight)
    paces = ((structure.roles == PACING) & (crowd > 0))[link]
    share = (given.capacity / jnp.where(crowd > 0, crowd, 1))[link]
    fixed = jnp.where(paces, jax.lax.stop_gradient(share), jnp.inf)
    least = jax.ops.segment_min(fixed, transfer, len(active))
    tied = paces & (fixed <= least[transfer] * (1 + margin))
    paced = of_transfers(share * tied) / jnp.maximum(of_transfers(tied.astype(share.dtype)), 1)
    offer = jnp.where(least < given.offer_cap * (1 - margin), paced, given.offer_cap)
    left = usable(given.capacity, on_links(weight * offer[transfer]), on_links(weight * (offer * given.loss)[transfer]))
    return given._replace(capacity=jnp.where(structure.roles == LOSSY, left, given.capacity))

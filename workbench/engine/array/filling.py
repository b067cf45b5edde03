"""Max-min fair rates by progressive filling.

A link offers its unfrozen transfers an equal share of what the frozen ones leave. It is tight if none of them is
offered less elsewhere; every tight link freezes its transfers in the same round.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from workbench.engine.array.incidence import Incidence, per_link, per_transfer
from workbench.engine.problem import Array, Quantities, tie_margin


class Round(NamedTuple):
    offer: Array  # Per transfer: its rate if it freezes now.
    freezing: Array
    capped: Array  # Whether its own rate cap is what freezes it.
    tight: Array  # Per link, as are the rest.
    share: Array
    unfrozen_weight: Array


def filling_round(incidence: Incidence, given: Quantities, rate: Array, unfrozen: Array, margin: Array) -> Round:
    """One round. `rate` is 0 for unfrozen and idle transfers; offers within `margin` of each other count as equal."""
    links, dtype = len(given.capacity), rate.dtype
    weight = per_link("add", incidence, unfrozen.astype(dtype), links)
    left = given.capacity - per_link("add", incidence, rate, links)
    # Rounding must not leave a transfer with nothing. A link with no unfrozen transfer offers 1 / 0, infinity.
    share = jnp.where(weight > 0, jnp.maximum(left, given.capacity * tie_margin(dtype)), 1) / weight
    link_offer = per_transfer("min", incidence, share)
    offer = jnp.where(unfrozen, jnp.minimum(link_offer, given.rate_cap), jnp.inf)
    tight = (weight > 0) & (per_link("min", incidence, offer, links) >= share * (1 - margin))
    # Ending in a division keeps XLA from working this out again for every entry that gathers it.
    on_tight_link = per_transfer("min", incidence, 1 / tight.astype(jnp.float32)) == 1
    capped = link_offer >= given.rate_cap * (1 - margin)
    return Round(offer, unfrozen & (capped | on_tight_link), capped, tight, share, weight)


def filled_levels(incidence: Incidence, given: Quantities, active: Array, margin: Array) -> Array:
    """The share at which each link became tight; infinite if it never did."""

    def freeze(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        level, rate, unfrozen = carry
        now = filling_round(incidence, given, rate, unfrozen, margin)
        return (
            jnp.where(now.tight, now.share, level),
            jnp.where(now.freezing, now.offer, rate),
            unfrozen & ~now.freezing,
        )

    start = (jnp.full_like(given.capacity, jnp.inf), jnp.zeros_like(given.size), active)
    return jax.lax.while_loop(lambda carry: carry[2].any(), freeze, start)[0]

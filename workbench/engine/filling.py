"""Max-min fair rates by progressive filling.

A link offers its unfrozen transfers an equal share of what the frozen ones leave. It is tight if none of them is
offered less elsewhere; every tight link freezes its transfers in the same round.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from workbench.engine.incidence import Array, Incidence, per_link, per_transfer
from workbench.engine.problem import Quantities, tie_margin

NO_LINK = -1


class Round(NamedTuple):
    offer: Array  # Per transfer: its rate if it freezes now.
    freezing: Array
    capped: Array  # Whether its own rate cap is what freezes it.
    bottleneck: Array  # One of its tight links.
    tight: Array  # Per link.
    unfrozen_weight: Array


def filling_round(incidence: Incidence, given: Quantities, rate: Array, unfrozen: Array, margin: Array) -> Round:
    """One round. `rate` is 0 for unfrozen and idle transfers; offers within `margin` of each other count as equal."""
    links, dtype = len(given.capacity), rate.dtype
    weight = per_link("add", incidence, unfrozen.astype(dtype), links)
    left = given.capacity - per_link("add", incidence, rate, links)
    # Rounding must not leave a transfer with nothing.
    share = jnp.where(weight > 0, jnp.maximum(left, given.capacity * tie_margin(dtype)) / weight, jnp.inf)
    link_offer = per_transfer("min", incidence, share)
    offer = jnp.minimum(link_offer, given.rate_cap)
    lowest = per_link("min", incidence, jnp.where(unfrozen, offer, jnp.inf), links)
    tight = (weight > 0) & (lowest >= share * (1 - margin))
    bottleneck = per_transfer(
        "max", incidence, jnp.where(tight, jnp.arange(links, dtype=jnp.int32), jnp.int32(NO_LINK))
    )
    capped = link_offer >= given.rate_cap * (1 - margin)
    return Round(offer, unfrozen & (capped | (bottleneck != NO_LINK)), capped, bottleneck, tight, weight)


def refill(
    incidence: Incidence, given: Quantities, rate: Array, bottleneck: Array, thawed: Array, margin: Array
) -> tuple[Array, Array]:
    """New rates and bottlenecks for the `thawed` transfers; the others keep theirs."""

    def freeze(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rate, bottleneck, unfrozen = state
        now = filling_round(incidence, given, rate, unfrozen, margin)
        return (
            jnp.where(now.freezing, now.offer, rate),
            jnp.where(now.freezing, now.bottleneck, bottleneck),
            unfrozen & ~now.freezing,
        )

    start = (jnp.where(thawed, 0, rate), bottleneck, thawed)
    return jax.lax.while_loop(lambda state: state[2].any(), freeze, start)[:2]

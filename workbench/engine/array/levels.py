"""Max-min fair rates from the last event's, which is about twice as fast as filling again.

Give each link a level, infinite if it has room, and each transfer the lowest level on its route. The rates are max-min
fair exactly when no link is overloaded and every link that holds a transfer back is full. Newton steps on all levels at
once reach that in a few passes. Nothing guarantees it, so progressive filling takes over if they do not.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from workbench.engine.array.filling import filled_levels
from workbench.engine.array.incidence import Incidence, combine_at, lowest_link, per_link
from workbench.engine.problem import Array, Quantities

MOST_NEWTON_STEPS = 18


class Sharing(NamedTuple):
    level: Array  # Per link; the rest are per transfer.
    rate: Array
    bottleneck: Array
    claim: Array  # Its weight on its bottleneck; 0 if it is idle or at its own cap.


def sharing_at(incidence: Incidence, given: Quantities, level: Array, active: Array) -> Sharing:
    offer, bottleneck, weight = lowest_link(incidence, level)
    held = offer < given.rate_cap
    rate = jnp.where(active, jnp.where(held, offer, given.rate_cap), 0)
    return Sharing(level, rate, bottleneck, jnp.where(active & held, weight, 0))


def share(incidence: Incidence, given: Quantities, level: Array, active: Array, margin: Array) -> Sharing:
    """The fair sharing among the `active` transfers, starting from any levels. Loads are right to within `margin`."""
    capacity, links = given.capacity, len(given.capacity)

    def step(carry: tuple[Sharing, Array, Array]) -> tuple[Sharing, Array, Array]:
        now = sharing_at(incidence, given, carry[0].level, active)
        load = per_link("add", incidence, now.rate, links)
        claimed = combine_at("add", jnp.zeros_like(capacity), now.bottleneck, now.claim)
        spare, holding = capacity - load, claimed > 0
        fair = jnp.where(holding, jnp.abs(spare), -spare) <= margin * capacity
        newly_full = ~holding & ~fair
        fastest = _only_if(newly_full.any(), lambda _: -per_link("min", incidence, -now.rate, links), load)
        # Where the transfers that a link holds cannot give back enough, all its transfers are scaled to fit.
        stepped = now.level + spare / claimed
        stepped = jnp.where(holding & (stepped > 0), stepped, jnp.where(holding, now.level, fastest) * capacity / load)
        level = jnp.where(fair, jnp.where(holding, now.level, jnp.inf), stepped)
        return now._replace(level=level), fair.all(), carry[2] + 1

    unknown = Sharing(level, jnp.zeros_like(given.size), incidence.link[0], jnp.zeros_like(given.size))
    # With no level to start from, filling is the quicker way.
    steps = jnp.where((level < jnp.inf).any(), jnp.int32(MOST_NEWTON_STEPS), jnp.int32(0))
    start = unknown, ~active.any(), jnp.int32(0)
    found, fair, _ = jax.lax.while_loop(lambda carry: ~carry[1] & (carry[2] < steps), step, start)
    return _only_if(
        ~fair, lambda _: sharing_at(incidence, given, filled_levels(incidence, given, active, margin), active), found
    )


def _only_if(needed: Array, change: Callable[[Any], Any], value: Any) -> Any:
    """A loop of at most one pass. Under vmap, `lax.cond` would always run, on a copy of the incidence per scenario."""
    return jax.lax.while_loop(
        lambda carry: carry[0], lambda carry: (jnp.bool_(False), change(carry[1])), (needed, value)
    )[1]

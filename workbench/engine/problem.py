"""The one problem that both kernels solve. Any consistent units will do; gigabits and seconds suit float32."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

Array = Any
"""A numpy or JAX array."""

# A link's role where crowding costs capacity: it paces its senders, as a NIC does, or loses if they offer too much.
PLAIN, PACING, LOSSY = range(3)
# A link that is offered exactly its capacity, as in a 1:1 fabric, must not count as crowded through rounding.
CROWDED_FROM = 1 + 1e-6
# With a tolerance, a link's load may be off by this many of them.
LOAD_PER_TOLERANCE = 0.5
# The elasticity of a queue's waits at a load of 98%.
MOST_QUEUEING = 50


class Order(NamedTuple):
    """Each transfer waits for one barrier and holds up another. A barrier opens when all that hold it up have ended."""

    after: Array  # (transfers,)
    before: Array  # (transfers,)
    barriers: int


class Problem(NamedTuple):
    """What is not differentiated."""

    weights: csr_array  # (routes, links): the load that a rate of 1 puts on each link.
    route: np.ndarray  # (transfers,)
    roles: np.ndarray  # (links,)
    order: Order | None  # None if no transfer waits for another.

    @property
    def needs_kernel(self) -> bool:
        """Transfers that neither share a link nor wait for one another just run at their caps."""
        return self.order is not None or self.weights.shape[1] > 0


class Quantities(NamedTuple):
    """The differentiable inputs. `capacity` is per link, and the rest are per transfer.

    A transfer starts `delay` after its barrier, drains `size` at no more than `rate_cap`, which must be finite, and
    ends `latency` after it has drained. The last two are None unless crowding costs capacity: see `usable`.
    """

    capacity: Array
    size: Array
    rate_cap: Array
    delay: Array
    latency: Array
    offer_cap: Array | None = None
    loss: Array | None = None

    def at(self, links: Any, transfers: Any) -> "Quantities":
        return Quantities(self.capacity[links], *(None if each is None else each[transfers] for each in self[1:]))


class Piece(NamedTuple):
    """A problem, and where its links and transfers lie among the quantities of several."""

    problem: Problem
    links: slice
    transfers: slice


class Times(NamedTuple):
    """Per transfer. `busy` is kept apart from `start`, so that a short transfer late in a run keeps its digits."""

    start: Array
    busy: Array  # From its start until it has drained; infinite if it is starved.


class Backward(NamedTuple):
    """How a gradient is taken. The cotangent of `most_spread` counts the problems that took the critical chain.

    The exact gradient of a jagged run is noise. The critical chain is the path of transfers and waits that ends last:
    each instant of it is charged to whatever holds its transfer back then, and no transfer's effect on others counts.
    """

    skew: Array = 0.0  # For `tie_weights`.
    most_spread: Array = np.inf  # For `is_jagged`: infinite for the exact gradient, and 0 for the chain.


EXACT = Backward()


def by_time(given: Quantities, bars: Quantities, times: Times) -> Quantities:
    """Finishes a pass along the critical chain, which leaves each transfer's worth per unit of time, not of size."""
    xp = given.size.__array_namespace__()
    size, rate_cap = (xp.where(each > 0, each, 1) for each in (given.size, given.rate_cap))
    return bars._replace(size=bars.size * times.busy / size, rate_cap=bars.rate_cap / rate_cap)


def is_jagged(given: Quantities, bars: Quantities, times: Times, times_bar: Times, most_spread: Array) -> Array:
    """Whether an exact gradient's parts mostly cancel one another, so that it holds only for minute changes.

    Times are homogeneous of degree 1 in waits and inverse rates, so these parts add up to the objective. Only fixed
    start times can rightly make them more, as they do in a queue that is nearly full.
    """
    xp = given.size.__array_namespace__()
    parts = -given.capacity * bars.capacity, -given.rate_cap * bars.rate_cap, given.latency * bars.latency
    whole = sum(abs(xp.where(bar != 0, time, 0) * bar).sum() for time, bar in zip(times, times_bar, strict=True))
    net = xp.clip(abs(sum(part.sum() for part in parts)), whole, MOST_QUEUEING * whole)
    return ~(sum(abs(part).sum() for part in parts) <= most_spread * net) & (most_spread < np.inf) & (whole > 0)


def usable(capacity: Array, offered: Array, lost: Array) -> Array:
    """What is left of a lossy link's capacity. It works on numbers, and on numpy and JAX arrays.

    A running transfer offers its `offer_cap`, or its equal share of a pacing link if that is less. `offered` is the
    weighted sum of those offers on the link, and `lost` is the same with each multiplied by its transfer's `loss`.
    """
    is_crowded = offered > capacity * CROWDED_FROM
    excess = (offered - capacity) * is_crowded
    divisor = offered * is_crowded + (1.0 - is_crowded)
    return capacity * (1 - (lost / divisor) * (excess / divisor))


def tie_margin(dtype: Any) -> float:
    """Values closer than this, relatively, differ only by rounding."""
    return 1e-12 if np.dtype(dtype) == np.float64 else 2e-6


def tie_weights(like: Array, skew: Array) -> Array:
    """The proportions in which things that tie share a gradient: even, or with a `skew` of 1, all different.

    A gradient that changes with the skew is therefore one that a tie decided.
    """
    xp = like.__array_namespace__()
    return 1 + skew * xp.sin(xp.arange(1, len(like) + 1, dtype=like.dtype)) / 2


def ends_last(times: Times, latency: Array, opens: Array) -> Array:
    """Whether each transfer is among the last to end, given when the barrier that it holds up opens."""
    own = times.busy + latency
    rounding = tie_margin(own.dtype) * own + 64 * np.finfo(own.dtype).eps * opens
    return times.start + own >= opens - rounding


def two_sum(first: Array, second: Array) -> tuple[Array, Array]:
    """A sum, and what rounding took from it (Knuth). Both kernels keep the time of day as such a pair."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)

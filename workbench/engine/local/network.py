"""The kernel's state: who runs on which link, and at what rate. Runs forwards and backwards both use it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from workbench.engine.local.heap import Heap, new_heap
from workbench.engine.problem import LOAD_PER_TOLERANCE, Problem, Quantities

# A transfer's `holder` is the link that sets its rate, or one of these.
OWN_CAP, NOT_YET = -1, -2
EPSILON = float(np.finfo(np.float64).eps)
# A load within this share of the capacity fills the link.
ROUNDING = 1e-13


def record(**fields: str) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


# Row numbers are unsigned where they can be, which spares the inner loops numba's check for negative indices.
LINK = record(
    capacity="f8",
    load="f8",
    level="f8",  # The highest rate that it allows; infinite while it has room.
    weight="f8",  # The sum over its running members.
    first="i8",  # Its members are `count` rows of `members` from here. Those that have left are swept out later.
    count="u4",
    running="u4",
    soonest="u4",  # The first to finish among the transfers that it holds.
    is_dirty="?",
)
TRANSFER = record(
    rate="f8",
    remaining="f8",  # As of the time `since`.
    since="f8",
    cap="f8",
    began="f8",
    first="u4",  # Its links are the rows `first` to `end` of `entries`.
    end="u4",
    holder="i4",
    cap_holder="i1",  # Its holder while it runs at `cap`.
    is_running="?",
)
ENTRY = record(weight="f8", number="u4")
OFFER = record(rate="f8", weight="f8", holder="i4", transfer="u4")
CROWD = record(capacity="f8", offered="f8", lost="f8", role="i1", is_listed="?")
STATUS = record(
    now="f8",
    slack="f8",
    work="i8",  # Members visited in this slice.
    running="i8",
    changes="i8",  # The rows in use of `changed`, as the next is of `pacing`.
    pacing="i8",
    renewals="i8",  # How often the offers have been renewed.
    is_forward="?",
    is_chain="?",  # Backwards: whether only the critical chain counts.
)


class Network(NamedTuple):
    status: np.ndarray  # One row.
    links: np.ndarray
    transfers: np.ndarray  # A row is filled when its transfer joins.
    entries: np.ndarray  # Each route's links.
    members: np.ndarray  # Each link's transfers.
    offers: np.ndarray  # Room to work on one link's members.
    dirty: Heap  # Links whose level is wrong, the lowest first.
    due: Heap  # Forwards: when each link, and after those each transfer at its own cap, next sees a finish.
    changed: np.ndarray  # Backwards: the transfers whose rates have changed in this move,
    earlier_rate: np.ndarray  # and for each transfer its rate before that, or -1.


class Crowding(NamedTuple):
    """All of these are empty unless crowding costs capacity."""

    links: np.ndarray
    offer: np.ndarray  # Per transfer, as are the next three.
    offer_cap: np.ndarray
    loss: np.ndarray
    renewal: np.ndarray  # The last renewal that looked at it.
    pacing: np.ndarray  # The pacing links whose members have changed.


class Given(NamedTuple):
    first_entry: np.ndarray  # Per route; the rest are per transfer.
    route: np.ndarray
    size: np.ndarray
    rate_cap: np.ndarray
    delay: np.ndarray
    latency: np.ndarray
    after: np.ndarray
    before: np.ndarray


def new_network(problem: Problem, capacity: np.ndarray, tolerance: float, *, is_forward: bool) -> Network:
    weights, transfers, links = problem.weights, len(problem.route), problem.weights.shape[1]
    copies = np.bincount(problem.route, minlength=weights.shape[0])
    # Room for every transfer that will ever cross a link. Only the part in use is ever touched.
    room = np.bincount(weights.indices, copies.repeat(np.diff(weights.indptr)), links).astype(np.int64)
    network = Network(
        status=np.zeros(1, STATUS),
        links=np.zeros(links, LINK),
        transfers=np.empty(transfers, TRANSFER),
        entries=np.empty(weights.nnz, ENTRY),
        members=np.empty(room.sum(), ENTRY),
        offers=np.empty(room.max(initial=0), OFFER),
        dirty=new_heap(links),
        due=new_heap(links + transfers if is_forward else 0),
        changed=np.empty(0 if is_forward else transfers, np.int32),
        earlier_rate=np.full(0 if is_forward else transfers, -1.0),
    )
    network.status["slack"], network.status["is_forward"] = ROUNDING + LOAD_PER_TOLERANCE * tolerance, is_forward
    network.links["capacity"], network.links["level"], network.links["first"] = capacity, np.inf, room.cumsum() - room
    network.entries["number"], network.entries["weight"] = weights.indices, weights.data
    return network


def new_crowding(problem: Problem, given: Quantities) -> Crowding:
    if given.loss is None:
        none = np.zeros(0)
        return Crowding(np.zeros(0, CROWD), none, none, none, np.zeros(0, np.int64), np.zeros(0, np.int32))
    links = np.zeros(len(given.capacity), CROWD)
    links["capacity"], links["role"] = given.capacity, problem.roles
    offer, renewal = np.zeros(len(given.size)), np.zeros(len(given.size), np.int64)
    pacing = np.empty(len(links), np.int32)
    return Crowding(links, offer, typed(given.offer_cap), typed(given.loss), renewal, pacing)


def new_given(problem: Problem, given: Quantities) -> Given:
    """Without an order, all transfers wait for barrier 0 and hold up barrier 1."""
    count = len(problem.route)
    after, before = (np.zeros(count), np.ones(count)) if problem.order is None else problem.order[:2]
    return Given(
        typed(problem.weights.indptr, np.int32),
        typed(problem.route, np.int32),
        typed(given.size),
        typed(given.rate_cap),
        typed(given.delay),
        typed(given.latency),
        typed(after, np.int32),
        typed(before, np.int32),
    )


def typed(values: np.ndarray | None, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Numba would compile the whole kernel again for an array of another type or layout, or a read-only one."""
    return np.require(np.asarray(values), dtype, ["C_CONTIGUOUS", "WRITEABLE", "ALIGNED"])

"""When each job starts: conservative backfill, in order of submission.

Durations are known, so no job ends early and one pass is enough: each job takes the first room that the earlier ones
leave. Room is counted in whole hosts of pools. There is one pool, or under the block rule one for each base block. A
claim is some hosts for some time. Jobs smaller than a host share claims of one host.
"""

from typing import NamedTuple

import numba
import numpy as np

from workbench.engine.local.compiling import kept_on_disk
from workbench.studies.cluster.host_choice import plain_int

# Slurm's bf_max_job_test: a job is looked at only when fewer than this many wait ahead of it.
DEPTH = 500
NEVER = np.iinfo(np.int64).max
SLOTS, CLAIMS, ENTRIES, SHARED = range(4)


class Asked(NamedTuple):
    """Per job, in order. Times are whole numbers."""

    submit: np.ndarray
    duration: np.ndarray
    hosts: np.ndarray
    gpus: np.ndarray  # 0 unless it leaves part of its one host to others.
    shape: np.ndarray  # (jobs, 3): the pools in its block, in a block of the next size down, and how many of those.


class Plan(NamedTuple):
    counts: np.ndarray  # The rows in use, at SLOTS, CLAIMS, ENTRIES and SHARED.
    slot_time: np.ndarray  # From each time until the next, so many hosts are free in each pool and in all.
    slot_free: np.ndarray
    slot_total: np.ndarray
    latest: np.ndarray  # The latest starts so far.
    start: np.ndarray  # Per job, as is the next.
    claim: np.ndarray
    claim_start: np.ndarray
    claim_end: np.ndarray
    first_entry: np.ndarray  # (claims + 1,): its rows of `entries`, which hold a pool and a number of hosts.
    entries: np.ndarray
    shared: np.ndarray  # The claims of small jobs that have not ended,
    free_from: np.ndarray  # and when each of their GPUs is free, in order.


def new_plan(asked: Asked, pool_hosts: np.ndarray, gpus_per_host: int) -> Plan:
    jobs, pools, hosts = len(asked.submit), len(pool_hosts), int(pool_hosts.sum())
    slots = min(2 * jobs, hosts + 2 * DEPTH) + 4

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.int64)

    entries = int(np.minimum(asked.hosts, pools).sum())
    per_job = zeros(jobs), zeros(jobs), zeros(jobs), zeros(jobs), zeros(jobs + 1)
    profile = zeros(slots), zeros(slots, pools), zeros(slots)
    plan = Plan(
        zeros(4), *profile, zeros(DEPTH), *per_job, zeros(entries, 2), zeros(slots), zeros(slots, gpus_per_host)
    )
    plan.counts[SLOTS], plan.slot_free[0], plan.slot_total[0] = 1, pool_hosts, hosts
    return plan


@numba.njit
def _fill(free: np.ndarray, first: int, end: int, needed: int, taken: np.ndarray) -> int:
    """Take from the tightest of these that fits, else the emptiest. Returns how many were used."""
    used = 0
    while needed:
        best = -1
        for at in range(first, end):
            if taken[at] or not free[at]:
                continue
            if best < 0 or (needed <= free[at] < free[best] if free[best] >= needed else free[at] > free[best]):
                best = at
        taken[best] = min(needed, free[best])
        needed -= taken[best]
        used += 1
    return used


@numba.njit
def _fit(free: np.ndarray, needed: int, shape: np.ndarray, taken: np.ndarray) -> bool:
    """Whether the block rule finds room. If so, `taken` has the hosts of each pool."""
    span, part, most = shape[0], shape[1], shape[2]
    pools, best, best_total = len(free), -1, NEVER
    parts = np.zeros((2, (pools + part - 1) // part), np.int64)
    for pool in range(pools):
        parts[0, pool // part] += free[pool]
        taken[pool] = 0
    for first in range(0, pools, span):
        first_part, end_part, total = first // part, (min(first + span, pools) + part - 1) // part, 0
        for at in range(first_part, end_part):
            total += parts[0, at]
        if needed <= total <= best_total and _fill(parts[0], first_part, end_part, needed, parts[1]) <= most:
            best, best_total = first, total
    if best >= 0:
        allowed = free.copy()
        for pool in range(pools):
            allowed[pool] *= parts[1, pool // part] > 0
        _fill(allowed, best, min(best + span, pools), needed, taken)
    return best >= 0


@numba.njit
def _first_room(plan: Plan, asked: Asked, job: int, earliest: int, taken: np.ndarray) -> int:
    """The last slot is the empty cluster, which holds every job."""
    slots, needed, slot, free = plan.counts[SLOTS], asked.hosts[job], 0, taken.copy()
    while True:
        start, end = max(earliest, plan.slot_time[slot]), slot
        until = start + asked.duration[job]
        while end < slots and plan.slot_time[end] < until and plan.slot_total[end] >= needed:
            end += 1
        if end < slots and plan.slot_time[end] < until:
            slot = end + 1
            continue
        for pool in range(len(free)):
            free[pool] = plan.slot_free[slot, pool]
        for later in range(slot + 1, end):
            for pool in range(len(free)):
                free[pool] = min(free[pool], plan.slot_free[later, pool])
        if _fit(free, needed, asked.shape[job], taken):
            return start
        slot += 1


@numba.njit
def _copy_slot(plan: Plan, source: int, target: int) -> None:
    plan.slot_time[target], plan.slot_total[target] = plan.slot_time[source], plan.slot_total[source]
    for pool in range(plan.slot_free.shape[1]):
        plan.slot_free[target, pool] = plan.slot_free[source, pool]


@numba.njit
def _slot_from(plan: Plan, time: int) -> int:
    """The slot that begins at this time, made if need be."""
    slot = plan.counts[SLOTS] - 1
    while plan.slot_time[slot] > time:
        slot -= 1
    if plan.slot_time[slot] == time:
        return slot
    for at in range(plan.counts[SLOTS], slot, -1):
        _copy_slot(plan, at - 1, at)
    plan.counts[SLOTS] += 1
    plan.slot_time[slot + 1] = time
    return slot + 1


@numba.njit
def _drop_slots(plan: Plan, first: int, count: int) -> None:
    if count:
        plan.counts[SLOTS] -= count
        for at in range(first, plan.counts[SLOTS]):
            _copy_slot(plan, at + count, at)


@numba.njit
def _reserve(plan: Plan, claim: int, end: int) -> None:
    """Make a claim last until `end`."""
    first = _slot_from(plan, plan.claim_end[claim])
    for slot in range(first, _slot_from(plan, end)):
        for entry in range(plan.first_entry[claim], plan.first_entry[claim + 1]):
            plan.slot_free[slot, plan.entries[entry, 0]] -= plan.entries[entry, 1]
            plan.slot_total[slot] -= plan.entries[entry, 1]
    plan.claim_end[claim] = end
    is_repeat = first > 0
    for pool in range(plan.slot_free.shape[1]):
        is_repeat &= plan.slot_free[first, pool] == plan.slot_free[first - 1, pool]
    _drop_slots(plan, first, int(is_repeat))


@numba.njit
def _can_extend(plan: Plan, claim: int, end: int) -> bool:
    pool, slot = plan.entries[plan.first_entry[claim], 0], plan.counts[SLOTS] - 1
    while slot >= 0 and end > plan.claim_end[claim]:
        if plan.slot_time[slot] < end:
            if not plan.slot_free[slot, pool]:
                return False
            end = plan.slot_time[slot]
        slot -= 1
    return True


@numba.njit
def _shared_host(plan: Plan, asked: Asked, job: int, earliest: int, own_start: int) -> int:
    """The row of the shared host that takes a small job soonest, and then the fullest; -1 if a new one is sooner."""
    best, best_start, best_spare, row, width = -1, own_start, NEVER, 0, plan.free_from.shape[1]
    while row < plan.counts[SHARED]:
        claim = plan.shared[row]
        if plan.claim_end[claim] <= earliest:
            plan.counts[SHARED] -= 1
            plan.shared[row] = plan.shared[plan.counts[SHARED]]
            for gpu in range(width):
                plan.free_from[row, gpu] = plan.free_from[plan.counts[SHARED], gpu]
            continue
        start = max(earliest, plan.free_from[row, asked.gpus[job] - 1])
        if start <= best_start and start < plan.claim_end[claim]:
            spare = 0
            for gpu in range(width):
                spare += plan.free_from[row, gpu] <= start
            if (start < best_start or spare < best_spare) and _can_extend(plan, claim, start + asked.duration[job]):
                best, best_start, best_spare = row, start, spare
        row += 1
    return best


@numba.njit
def _hold_gpus(free_from: np.ndarray, gpus: int, until: int) -> None:
    for _ in range(gpus):
        at = 0
        while at + 1 < len(free_from) and free_from[at + 1] < until:
            free_from[at] = free_from[at + 1]
            at += 1
        free_from[at] = until


@numba.njit
def _new_claim(plan: Plan, start: int, taken: np.ndarray) -> int:
    claim = plan.counts[CLAIMS]
    for pool in range(len(taken)):
        if taken[pool]:
            plan.entries[plan.counts[ENTRIES], 0], plan.entries[plan.counts[ENTRIES], 1] = pool, taken[pool]
            plan.counts[ENTRIES] += 1
    plan.claim_start[claim], plan.claim_end[claim], plan.first_entry[claim + 1] = start, start, plan.counts[ENTRIES]
    plan.counts[CLAIMS] += 1
    return claim


@kept_on_disk
@numba.njit(nogil=True)
def plan_jobs(plan: Plan, asked: Asked, first: int, end: int) -> None:
    taken = np.zeros(plan.slot_free.shape[1], np.int64)
    for job in range(first, end):
        soonest = past = 0
        for at in range(DEPTH):
            soonest = at if plan.latest[at] < plan.latest[soonest] else soonest
        earliest, gpus = max(asked.submit[job], plan.latest[soonest]), asked.gpus[job]
        while past + 1 < plan.counts[SLOTS] and plan.slot_time[past + 1] <= earliest:
            past += 1
        _drop_slots(plan, plain_int(0), past)
        start = _first_room(plan, asked, job, earliest, taken)
        row = _shared_host(plan, asked, job, earliest, start) if gpus else -1
        if row >= 0:
            claim, start = plan.shared[row], max(earliest, plan.free_from[row, gpus - 1])
        else:
            claim, row = _new_claim(plan, start, taken), plan.counts[SHARED]
            plan.shared[row] = claim
            for gpu in range(plan.free_from.shape[1]):
                plan.free_from[row, gpu] = start
            plan.counts[SHARED] += gpus > 0
        _hold_gpus(plan.free_from[row], gpus, start + asked.duration[job])
        if start + asked.duration[job] > plan.claim_end[claim]:
            _reserve(plan, claim, start + asked.duration[job])
        plan.start[job], plan.claim[job], plan.latest[soonest] = start, claim, start

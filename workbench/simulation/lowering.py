"""From a plan and its parameters to the engine's quantities, and from the engine's times to the answers.

All of it runs in numpy on numpy arrays and is differentiable on JAX arrays.
The engine works in gigabits and seconds.
"""

from typing import NamedTuple

import numpy as np

from workbench.engine.incidence import Array
from workbench.engine.problem import Quantities
from workbench.engine.segments import namespace, product, segment_max, segment_min, segment_sum
from workbench.errors import WorkbenchError
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.simulation.effects import Effects
from workbench.simulation.plan import Plan
from workbench.transport import Transport
from workbench.units import BYTES_PER_S_PER_GBPS


class Parameters(NamedTuple):
    capacity_gbps: Array  # Per link, as is the next.
    latency_us: Array
    size_bytes: Array  # Per transfer.
    compute_s: Array  # Per step.
    transport: Transport


class Timing(NamedTuple):
    """Per instance, in seconds from the start of its phase."""

    start: Array
    drained: Array
    end: Array


def stated_parameters(plan: Plan) -> Parameters:
    links = plan.fabric.links
    return Parameters(
        links["capacity_gbps"].to_numpy(),
        links["latency_us"].to_numpy(),
        plan.transfers.size_bytes,
        np.array([getattr(step.leaf, "seconds", 0.0) for step in plan.steps]),
        plan.transport,
    )


def hop_latency_us(plan: Plan, latency_us: Array) -> Array:
    """One way, for each hop; for a sprayed hop, the mean over its paths."""
    return product(plan.hop_routes.uses, product(plan.hop_routes.spread, latency_us.repeat(2)))


def lane_gbps(plan: Plan, capacity_gbps: Array) -> Array:
    lanes = [plan.background.available_gbps(capacity_gbps.repeat(2), queue) for queue in plan.queues or [0]]
    return namespace(capacity_gbps).concatenate(lanes)


def lower(plan: Plan, given: Parameters, skew: Array = 0.0) -> Quantities:
    """The quantities of all phases, laid end to end."""
    transfers, limits, transfer = plan.transfers, plan.limits, plan.instances.transfer
    wire = Effects(plan, given.transport, given.size_bytes, given.capacity_gbps, hop_latency_us(plan, given.latency_us))
    gbps = lane_gbps(plan, given.capacity_gbps)
    shared_gbps, private_gbps = wire.usable_gbps(gbps[limits.shared_lane], gbps[limits.private_lane])
    private_gbps = private_gbps / limits.private_weight
    own_gbps = segment_min(private_gbps, limits.private_instance, len(transfer), UNLIMITED_GBPS, skew)
    return Quantities(
        capacity=segment_min(shared_gbps, limits.shared_constraint, plan.constraint_count, UNLIMITED_GBPS, skew),
        size=(wire.size_bytes * (transfers.hops > 0))[transfer] / BYTES_PER_S_PER_GBPS,
        rate_cap=namespace(own_gbps, wire.rate_cap_gbps).minimum(own_gbps, wire.rate_cap_gbps[transfer]),
        delay=transfers.delay_s[transfer],
        latency=(wire.latency_s() + given.compute_s[transfers.step])[transfer],
    )


def unhindered_s(quantities: Quantities) -> Array:
    """When each instance would have drained if it shared no link and waited for nothing."""
    xp = namespace(*quantities)
    return quantities.delay + quantities.size / xp.where(quantities.size > 0, quantities.rate_cap, 1)


def check_not_starved(plan: Plan, capacity_gbps: np.ndarray, quantities: Quantities) -> None:
    if quantities.capacity.all() and quantities.rate_cap.all():
        return
    links = 2 * len(capacity_gbps)
    lanes = np.concatenate([plan.limits.shared_lane, plan.limits.private_lane])
    for lane in lanes[lane_gbps(plan, capacity_gbps)[lanes] <= 0][:1]:
        crossing = plan.hop_routes.path_sums(np.arange(links) == lane % links)
        hop, row = np.flatnonzero(crossing)[0], int(lane % links // 2)
        source, target = plan.fabric.nodes["node"][[plan.hops.source[hop], plan.hops.target[hop]]]
        cause = "background traffic fills" if capacity_gbps[row] else "there is no capacity on"
        raise WorkbenchError(
            f"The flow from {source!r} to {target!r} is starved: {cause} the link {plan.fabric.links['link'][row]!r}. "
            "Leave it some capacity, or fail the link in the fabric so that routes avoid it."
        )


def phase_s(plan: Plan, timing: Timing, skew: Array = 0.0) -> Array:
    return segment_max(timing.end, plan.instances.phase, len(plan.problems), skew)


def jct_s(plan: Plan, timing: Timing, skew: Array = 0.0) -> Array:
    return (phase_s(plan, timing, skew) * plan.phase_runs).sum()


def mean_fct_s(plan: Plan, timing: Timing, skew: Array = 0.0) -> Array:
    """The mean over the rows of `result.flows`; 0 if there are none."""
    rows = plan.transfers.hops[plan.instances.transfer] * plan.phase_runs[plan.instances.phase]
    return ((timing.end - timing.start) * (rows / max(rows.sum(), 1))).sum()


def occurrence_span_s(plan: Plan, timing: Timing, skew: Array = 0.0) -> tuple[Array, Array]:
    """When each occurrence of a step begins and ends within its phase."""
    first = plan.occurrences.first_instance
    begin = timing.start[first] - plan.transfers.delay_s[plan.instances.transfer[first]]
    return begin, segment_max(timing.end, plan.instances.occurrence, len(first), skew)


def step_s(plan: Plan, timing: Timing, skew: Array = 0.0) -> Array:
    """The time in each step as written, over all its runs."""
    begin, end = occurrence_span_s(plan, timing, skew)
    return segment_sum((end - begin) * plan.phase_runs[plan.occurrences.phase], plan.occurrences.step, len(plan.steps))


ANSWERS = {"jct": jct_s, "mean_fct": mean_fct_s, "steps": step_s}

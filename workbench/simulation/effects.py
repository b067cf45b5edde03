"""What a transport does to each transfer and link. The same code runs in numpy for a run and in JAX for gradients.

An effect whose field is a plain number at its ideal value is skipped, so the ideal fluid costs nothing here.
"""

from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from workbench.engine.incidence import Array
from workbench.engine.segments import namespace, product, segment_max, segment_min
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.simulation.plan import Plan
from workbench.transport import PRESETS, Transport
from workbench.units import BYTES_PER_S_PER_GBPS, S_PER_US

_BYTES_PER_US_PER_GBPS = BYTES_PER_S_PER_GBPS * S_PER_US


class Effects:
    """A plan's transports applied to its parameters. Arrays are per transfer unless they say otherwise."""

    def __init__(
        self, plan: Plan, transport: Transport, payload_bytes: Array, capacity_gbps: Array, hop_latency_us: Array
    ) -> None:
        self._plan, self._transport, self._links = plan, transport, plan.host_links
        self._payload_bytes, self._directed_gbps, self._hop_us = payload_bytes, capacity_gbps.repeat(2), hop_latency_us
        self._xp = namespace(payload_bytes, capacity_gbps, hop_latency_us, *vars(transport).values())
        self._overhead = 1 + self._setting("header_bytes") / self._setting("payload_bytes")
        self.size_bytes = payload_bytes * self._overhead

    @cached_property
    def rate_cap_gbps(self) -> Array:
        xp, caps = self._xp, [self._plan.transfers.rate_cap_gbps]
        if self._is_on("window_bytes"):
            window_bytes = self._setting("window_bytes") * self._setting("queue_pairs") * self._overhead
            caps.append(self._quotient(window_bytes, self._rtt_us * _BYTES_PER_US_PER_GBPS, UNLIMITED_GBPS))
        for name, trait in {
            "tree_efficiency": "merges",
            "sharp_efficiency": "sharp",
            "nvls_efficiency": "nvls",
        }.items():
            if self._is_on(name) and np.any(applies := self._plan.trait(trait)):
                full_gbps = self._scale_up_gbps if trait == "nvls" else self._nic_gbps
                caps.append(xp.where(applies, self._setting(name) * full_gbps, UNLIMITED_GBPS))
        return reduce(xp.minimum, caps)

    def latency_s(self) -> Array:
        plan, xp, steps = self._plan, self._xp, self._plan.transfers.steps
        step_us = hop_us = self._slowest(self._hop_us)
        if np.any(sharp := plan.trait("sharp")):  # Its hops are single cables, which a hop inside a host may outlast.
            step_us = hop_us = xp.where(sharp, self._rtt_us / 2, hop_us)
        if self._is_on("step_us") or self._is_on("scale_up_step_us"):
            step_us = step_us + xp.where(self._links.leaves_host, *map(self._setting, ("step_us", "scale_up_step_us")))
        total_us = self._setting("startup_us") * (plan.transfers.hops > 0) + steps * step_us
        if np.any(switch_steps := plan.trait("switch_steps")):
            total_us += switch_steps * hop_us
        if np.any(scale_up_steps := plan.trait("scale_up_steps")):
            inside_us = self._slowest(self._hop_us * self._links.hop_is_inside)
            total_us += scale_up_steps * (inside_us + self._setting("scale_up_step_us"))
        if self._is_on("step_overlap") and np.any(overlaps := plan.trait("overlaps")):
            sending_us = self._quotient(self.size_bytes, self._alone_gbps * _BYTES_PER_US_PER_GBPS, 0)
            hidden_us = xp.minimum(step_us, sending_us / np.maximum(steps, 1)) * np.maximum(steps - 1, 0)
            total_us -= overlaps * self._setting("step_overlap") * hidden_us
        if self._is_on("chunk_us") and np.any(fills := plan.trait("fills")):
            # Written so that the gradient stays finite for an empty buffer.
            fullness = xp.clip(self._payload_bytes / self._setting("full_chunk_bytes"), 1e-30, 1)
            total_us += fills * self._links.leaves_host * steps * self._setting("chunk_us") * xp.sqrt(fullness)
        if self._is_on("initial_window_bytes"):
            total_us += self._slow_start_us()
        return total_us * S_PER_US

    def usable_gbps(self, shared_gbps: Array, private_gbps: Array) -> tuple[Array, Array]:
        """What the transport makes of the capacity behind each of the plan's shared and private limits."""
        if not any(map(self._is_on, ("nic_efficiency", "scale_up_efficiency", "congestion_loss"))):
            return shared_gbps, private_gbps
        plan, limits = self._plan, self._plan.limits
        shared_offer = private_offer = 0.0
        if self._is_on("congestion_loss"):
            # What each sender would offer if only its own and its receiver's NIC held it back.
            fair_gbps = self._tightest(self._links.nic_crowds) * self._of(plan.instances.transfer, "nic_efficiency")
            sending = (plan.transfers.hops > 0)[plan.instances.transfer]
            offer = self._xp.minimum(fair_gbps, self.rate_cap_gbps[plan.instances.transfer]) * sending
            offer = self._xp.where(offer < UNLIMITED_GBPS / 2, offer, 0)  # Senders without a NIC have no known rate.
            shared_offer = product(self._links.constraint_weights, offer)[limits.shared_constraint]
            private_offer = offer[limits.private_instance] * limits.private_weight
        weights = self._links.constraint_weights
        first_user = weights.indices[weights.indptr[limits.shared_constraint]]
        return (
            self._usable(shared_gbps, limits.shared_lane, first_user, shared_offer),
            self._usable(private_gbps, limits.private_lane, limits.private_instance, private_offer),
        )

    def _usable(self, gbps: Array, lane: np.ndarray, instance: np.ndarray, offered_gbps: Array) -> Array:
        xp, link, transfer = self._xp, lane % len(self._directed_gbps), self._plan.instances.transfer[instance]
        refused = 1 - self._quotient(gbps, xp.maximum(offered_gbps, gbps), 1)
        between_switches = 1 - self._of(transfer, "congestion_loss") * refused
        inside = xp.where(self._links.is_scale_up[link], self._of(transfer, "scale_up_efficiency"), between_switches)
        return gbps * xp.where(self._links.is_nic[link], self._of(transfer, "nic_efficiency"), inside)

    def _slow_start_us(self) -> Array:
        """The round trips that the window takes to grow, less the time that their bytes take at the full rate."""
        xp, first_bytes = self._xp, self._setting("initial_window_bytes") * self._setting("queue_pairs")
        pipe_bytes = self._alone_gbps * _BYTES_PER_US_PER_GBPS * self._rtt_us / self._overhead
        last_bytes = xp.maximum(xp.minimum(pipe_bytes, (self._payload_bytes + first_bytes) / 2), first_bytes)
        rounds = xp.log2(self._quotient(last_bytes, first_bytes, 1))
        lost_rounds = rounds - self._quotient(last_bytes - first_bytes, pipe_bytes, 0)
        return xp.where(first_bytes > 0, self._rtt_us * lost_rounds, 0)

    @cached_property
    def _rtt_us(self) -> Array:
        """0 inside a host, where no window applies."""
        return 2 * self._slowest(self._hop_us * ~self._links.hop_is_inside)

    @cached_property
    def _nic_gbps(self) -> Array:
        """The rate that a transfer's NICs allow it when it is alone, as the next is for its scale-up links."""
        return self._tightest(self._links.nic_weights) * self._setting("nic_efficiency")

    @cached_property
    def _scale_up_gbps(self) -> Array:
        return self._tightest(self._links.scale_up_weights) * self._setting("scale_up_efficiency")

    @cached_property
    def _alone_gbps(self) -> Array:
        return self._xp.minimum(self._xp.minimum(self._nic_gbps, self._scale_up_gbps), self.rate_cap_gbps)

    def _tightest(self, weights: coo_array) -> Array:
        rates_gbps = self._directed_gbps[weights.col] / weights.data
        return segment_min(rates_gbps, weights.row, weights.shape[0], UNLIMITED_GBPS)

    def _slowest(self, hop_us: Array) -> Array:
        return segment_max(hop_us, self._plan.hops.transfer, len(self._plan.transfers.step))

    def _quotient(self, above: Array, below: Array, otherwise: float) -> Array:
        """`otherwise` where either is 0, with no NaN in the gradient."""
        defined = (above > 0) & (below > 0)
        return self._xp.where(defined, above / self._xp.where(defined, below, 1), otherwise)

    def _is_on(self, name: str) -> bool:
        values = [getattr(self._transport, name), *(getattr(own, name) for own in self._plan.own_transports if own)]
        return any(namespace(value) is not np or value != getattr(PRESETS["ideal"], name) for value in values)

    def _setting(self, name: str) -> Array:
        return self._of(slice(None), name)

    def _of(self, transfers: Any, name: str) -> Array:
        """A field for each of these transfers, or one value if no step has a transport of its own."""
        default = getattr(self._transport, name)
        if not any(self._plan.own_transports):
            return default
        own = np.array([getattr(transport, name, np.nan) for transport in self._plan.own_transports], np.float64)
        own = own[self._plan.transfers.step[transfers]]
        return namespace(default).where(np.isnan(own), default, np.nan_to_num(own))

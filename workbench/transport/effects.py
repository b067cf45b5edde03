"""What a transport does to each transfer. The same code runs in numpy for a run and in JAX for gradients.

An effect whose field is a plain number at its ideal value is skipped, so the ideal fluid costs nothing here.
"""

from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np
from scipy.sparse import coo_array

from workbench.engine.problem import Array
from workbench.engine.segments import namespace, segment_max, segment_min
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.transport import PRESETS, Transport
from workbench.units import BYTES_PER_S_PER_GBPS, S_PER_US

_BYTES_PER_US_PER_GBPS = BYTES_PER_S_PER_GBPS * S_PER_US


class RoutedTraffic(Protocol):
    """What effects need to know of the routes. `compile.route.Routed` explains each."""

    @property
    def count(self) -> int: ...
    @property
    def hops(self) -> Any: ...
    @property
    def hop_count(self) -> np.ndarray: ...
    @property
    def pattern(self) -> np.ndarray: ...
    @property
    def own_transports(self) -> list[Transport | None]: ...
    @property
    def hop_is_inside(self) -> np.ndarray: ...
    @property
    def leaves_host(self) -> np.ndarray: ...
    @property
    def nic_weights(self) -> coo_array: ...
    @property
    def scale_up_weights(self) -> coo_array: ...
    @property
    def sharp_weights(self) -> coo_array: ...
    def trait(self, name: str) -> np.ndarray: ...


class Effects:
    """A run's transports applied to its routes. Arrays are per route, unless a method takes each transfer's `route`."""

    def __init__(
        self, routed: RoutedTraffic, transport: Transport, capacity_gbps: Array, hop_latency_us: Array, skew: Array
    ) -> None:
        self._routed, self._transport, self._skew = routed, transport, skew
        self._capacity_gbps, self._hop_us = capacity_gbps, hop_latency_us
        self._owns = {own for own in routed.own_transports if own is not None}
        self._numbers = capacity_gbps, hop_latency_us, *vars(transport).values()
        self._xp = namespace(*self._numbers)

    def is_on(self, name: str) -> bool:
        values = [getattr(each, name) for each in (self._transport, *self._owns)]
        return any(namespace(value) is not np or value != getattr(PRESETS["ideal"], name) for value in values)

    def setting(self, name: str, route: np.ndarray | slice = slice(None)) -> Array:
        """A field for each of these routes, or one value if no step has a transport of its own."""
        default = getattr(self._transport, name)
        if not self._owns:
            return default
        own = np.array([getattr(transport, name, np.nan) for transport in self._routed.own_transports], np.float64)
        own = own[self._routed.pattern[route]]
        return namespace(default).where(np.isnan(own), default, np.nan_to_num(own))

    def wire_bytes(self, payload_bytes: Array, route: np.ndarray) -> Array:
        return payload_bytes * self._overhead(route)

    @cached_property
    def rate_cap_gbps(self) -> Array:
        xp, caps = self._xp, [self._routed.trait("rate_cap_gbps")]
        if self.is_on("window_bytes"):
            window_bytes = self.setting("window_bytes") * self.setting("queue_pairs") * self._overhead()
            caps.append(_quotient(window_bytes, self._rtt_us * _BYTES_PER_US_PER_GBPS, UNLIMITED_GBPS))
        for name, trait in (("tree_efficiency", "merges"), ("sharp_efficiency", "sharp"), ("nvls_efficiency", "nvls")):
            if self.is_on(name) and (applies := self._routed.trait(trait) > 0).any():
                full_gbps = self._scale_up_gbps if trait == "nvls" else self._nic_gbps
                caps.append(xp.where(applies, self.setting(name) * full_gbps, UNLIMITED_GBPS))
        return reduce(xp.minimum, caps)

    @cached_property
    def offer_gbps(self) -> Array:
        """What a sender would put on the fabric if only its own and its receiver's NIC held it back."""
        offer = self._xp.minimum(self._nic_gbps, self.rate_cap_gbps)
        if self._routed.trait("sharp").any():  # A switch sends only what its parent has room for, so a tree fits.
            offer = self._xp.minimum(offer, self._tightest(self._routed.sharp_weights))
        return self._xp.where(offer < UNLIMITED_GBPS / 2, offer, 0)  # Senders without a NIC have no known rate.

    def latency_s(self, payload_bytes: Array, route: np.ndarray) -> Array:
        routed, xp = self._routed, namespace(payload_bytes, *self._numbers)
        total_us, steps = self._fixed_us()[route], routed.trait("steps")[route]
        if self.is_on("step_overlap") and routed.trait("overlaps").any():
            alone_bytes_per_us = self._alone_gbps[route] * _BYTES_PER_US_PER_GBPS
            sending_us = _quotient(self.wire_bytes(payload_bytes, route), alone_bytes_per_us, 0)
            hidden_us = xp.minimum(self._step_us[route], sending_us / np.maximum(steps, 1)) * np.maximum(steps - 1, 0)
            total_us = total_us - routed.trait("overlaps")[route] * self.setting("step_overlap", route) * hidden_us
        if self.is_on("chunk_us") and routed.trait("fills").any():
            # Written so that the gradient stays finite for an empty buffer.
            fullness = xp.clip(payload_bytes / self.setting("full_chunk_bytes", route), 1e-30, 1)
            levels = (routed.trait("fills") * routed.leaves_host)[route] * steps
            total_us = total_us + levels * self.setting("chunk_us", route) * xp.sqrt(fullness)
        if self.is_on("initial_window_bytes"):
            total_us = total_us + self._slow_start_us(payload_bytes, route)
        return total_us * S_PER_US

    def _fixed_us(self) -> Array:
        """The part of the latency that does not depend on the size."""
        routed = self._routed
        total_us = self.setting("startup_us") * (routed.hop_count > 0) + routed.trait("steps") * self._step_us
        if routed.trait("switch_steps").any():
            total_us = total_us + routed.trait("switch_steps") * self._slowest_hop_us
        if routed.trait("scale_up_steps").any():
            inside_us = self._slowest(self._hop_us * routed.hop_is_inside) + self.setting("scale_up_step_us")
            total_us = total_us + routed.trait("scale_up_steps") * inside_us
        return total_us

    @cached_property
    def _slowest_hop_us(self) -> Array:
        hop_us, is_sharp = self._slowest(self._hop_us), self._routed.trait("sharp") > 0
        # SHARP's hops are single cables, which a hop inside a host may outlast.
        return self._xp.where(is_sharp, self._rtt_us / 2, hop_us) if is_sharp.any() else hop_us

    @cached_property
    def _step_us(self) -> Array:
        if not (self.is_on("step_us") or self.is_on("scale_up_step_us")):
            return self._slowest_hop_us
        added_us = self._xp.where(self._routed.leaves_host, self.setting("step_us"), self.setting("scale_up_step_us"))
        return self._slowest_hop_us + added_us

    def _slow_start_us(self, payload_bytes: Array, route: np.ndarray) -> Array:
        """The round trips that the window takes to grow, less the time that their bytes take at the full rate."""
        xp, rtt_us = namespace(payload_bytes, *self._numbers), self._rtt_us[route]
        first_bytes = self.setting("initial_window_bytes", route) * self.setting("queue_pairs", route)
        pipe_bytes = self._alone_gbps[route] * _BYTES_PER_US_PER_GBPS * rtt_us / self._overhead(route)
        last_bytes = xp.maximum(xp.minimum(pipe_bytes, (payload_bytes + first_bytes) / 2), first_bytes)
        rounds = xp.log2(_quotient(last_bytes, first_bytes, 1))
        lost_rounds = rounds - _quotient(last_bytes - first_bytes, pipe_bytes, 0)
        return xp.where(first_bytes > 0, rtt_us * lost_rounds, 0)

    def _overhead(self, route: np.ndarray | slice = slice(None)) -> Array:
        return 1 + self.setting("header_bytes", route) / self.setting("payload_bytes", route)

    @cached_property
    def _rtt_us(self) -> Array:
        """0 inside a host, where no window applies."""
        return 2 * self._slowest(self._hop_us * ~self._routed.hop_is_inside)

    @cached_property
    def _nic_gbps(self) -> Array:
        """The rate that a transfer's NICs allow it when it is alone, as the next is for its scale-up links."""
        return self._tightest(self._routed.nic_weights) * self.setting("nic_efficiency")

    @cached_property
    def _scale_up_gbps(self) -> Array:
        return self._tightest(self._routed.scale_up_weights) * self.setting("scale_up_efficiency")

    @cached_property
    def _alone_gbps(self) -> Array:
        return self._xp.minimum(self._xp.minimum(self._nic_gbps, self._scale_up_gbps), self.rate_cap_gbps)

    def _tightest(self, weights: coo_array) -> Array:
        rates_gbps = self._capacity_gbps[weights.col // 2] / weights.data
        return segment_min(rates_gbps, weights.row, weights.shape[0], UNLIMITED_GBPS, self._skew)

    def _slowest(self, hop_us: Array) -> Array:
        return segment_max(hop_us, self._routed.hops.route, self._routed.count)


def _quotient(above: Array, below: Array, otherwise: float) -> Array:
    """`otherwise` where either is 0, with no NaN in the gradient."""
    xp, defined = namespace(above, below), (above > 0) & (below > 0)
    return xp.where(defined, above / xp.where(defined, below, 1), otherwise)

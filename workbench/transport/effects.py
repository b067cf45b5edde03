"""What a transport does to each transfer. The same code runs in numpy for a run and in JAX for gradients.

An effect whose field is a plain number at its ideal value is skipped, so the ideal fluid costs nothing here.
"""

from functools import cached_property, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.sparse import coo_array

from workbench.engine.problem import Array
from workbench.engine.segments import namespace, segment_max, segment_min, segment_sum
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.transport import PRESETS, Transport
from workbench.units import BYTES_PER_S_PER_GBPS, S_PER_US

_BYTES_PER_US_PER_GBPS = BYTES_PER_S_PER_GBPS * S_PER_US
_NO_LEG_US = 1e15
# The steps of a ring that a connection's eight slots hold: one slot each under LL and LL128, and four under Simple.
_LOW_LATENCY_STEPS, _SIMPLE_STEPS = 8, 2


class Legs(NamedTuple):
    """The hops that wait for one another, as `Stage.leg` numbers them."""

    hop: np.ndarray  # (hops with a leg,), as is the next.
    of_hop: np.ndarray
    route: np.ndarray  # (legs,), as is the next.
    leaves_host: np.ndarray

    @classmethod
    def of(cls, leg: np.ndarray, route: np.ndarray, is_inside: np.ndarray) -> "Legs":
        """From arrays by hop. A negative `leg` is none."""
        hop = np.flatnonzero(leg >= 0)
        keys, of_hop = np.unique(route[hop] << 32 | leg[hop], return_inverse=True)
        return cls(hop, of_hop, keys >> 32, np.bincount(of_hop, ~is_inside[hop], len(keys)) > 0)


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
    def legs(self) -> Legs: ...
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
        xp, trait = self._xp, self._routed.trait
        caps = [trait("rate_cap_gbps")]
        if self.is_on("window_bytes"):
            caps.append(self._window_gbps(self.setting("window_bytes") * self._queue_pairs()))
        if self.is_on("buffer_bytes") and trait("channels").any():
            caps.append(self._window_gbps(self.setting("buffer_bytes") * trait("channels")))
        merges, nvls = trait("merges") > 0, trait("nvls") > 0
        of_nics = ("tree_efficiency", merges & ~nvls), ("nvls_efficiency", merges & nvls)
        for name, applies in (*of_nics, ("sharp_efficiency", trait("sharp") > 0)):
            if self.is_on(name) and applies.any():
                caps.append(xp.where(applies, self.setting(name) * self._nic_gbps, UNLIMITED_GBPS))
        if self.is_on("nvls_efficiency") and nvls.any():
            kept = self.setting("nvls_efficiency") * trait("nvls")
            caps.append(xp.where(nvls, kept * self._scale_up_gbps, UNLIMITED_GBPS))
        if (is_held := trait("nic_share") < 1).any():
            caps.append(xp.where(is_held, trait("nic_share") * self._nic_gbps, UNLIMITED_GBPS))
        if (is_held := trait("scale_up_share") < 1).any():
            caps.append(xp.where(is_held, trait("scale_up_share") * self._scale_up_gbps, UNLIMITED_GBPS))
        return reduce(xp.minimum, caps)

    def _window_gbps(self, payload_bytes: Array) -> Array:
        return _quotient(payload_bytes * self._overhead(), self._rtt_us * _BYTES_PER_US_PER_GBPS, UNLIMITED_GBPS)

    def _queue_pairs(self, route: np.ndarray | slice = slice(None)) -> Array:
        return self.setting("queue_pairs", route) * np.maximum(self._routed.trait("channels")[route], 1)

    @cached_property
    def offer_gbps(self) -> Array:
        """What a sender would put on the fabric if only its own and its receiver's NIC held it back."""
        offer = self._xp.minimum(self._nic_gbps, self.rate_cap_gbps)
        if self._routed.trait("sharp").any():  # A switch sends only what its parent has room for, so a tree fits.
            offer = self._xp.minimum(offer, self._tightest(self._routed.sharp_weights))
        return self._xp.where(offer < UNLIMITED_GBPS / 2, offer, 0)  # Senders without a NIC have no known rate.

    def alone_s(self, payload_bytes: Array, route: np.ndarray) -> Array:
        """A transfer's time if only its own hosts' links hold it back."""
        return self.latency_s(payload_bytes, route) + self._sending_us(payload_bytes, route) * S_PER_US

    def latency_s(self, payload_bytes: Array, route: np.ndarray) -> Array:
        routed, xp = self._routed, namespace(payload_bytes, *self._numbers)
        total_us = self._fixed_us[route] + self._exposed_steps_us(payload_bytes, route)
        if self.is_on("chunk_us") and routed.trait("fills").any():
            # Written so that the gradient stays finite for an empty buffer.
            fullness = xp.clip(payload_bytes / self.setting("full_chunk_bytes", route), 1e-30, 1)
            levels = (routed.trait("fills") * routed.leaves_host * routed.trait("steps"))[route]
            total_us = total_us + levels * self.setting("chunk_us", route) * xp.sqrt(fullness)
        if self.is_on("initial_window_bytes"):
            total_us = total_us + self._slow_start_us(payload_bytes, route)
        if routed.trait("unhidden_share").any():
            quicker_gbps = xp.maximum(self._nic_gbps, self._scale_up_gbps * routed.trait("scale_up_share"))[route]
            leg_us = self.wire_bytes(payload_bytes, route) / (quicker_gbps * _BYTES_PER_US_PER_GBPS)
            total_us = total_us + routed.trait("unhidden_share")[route] * leg_us
        return total_us * S_PER_US

    def _sending_us(self, payload_bytes: Array, route: np.ndarray) -> Array:
        return _quotient(self.wire_bytes(payload_bytes, route), self._alone_gbps[route] * _BYTES_PER_US_PER_GBPS, 0)

    def _exposed_steps_us(self, payload_bytes: Array, route: np.ndarray) -> Array:
        """What its steps add to the sending of its bytes. A ring takes the quicker of NCCL's two kinds of protocol."""
        trait, xp = self._routed.trait, namespace(payload_bytes, *self._numbers)
        steps_us = self._steps_us[route]
        has_protocols = self.is_on("simple_step_us") or self.is_on("buffer_bytes")
        if not (trait("overlaps").any() and (has_protocols or self.is_on("step_overlap"))):
            return steps_us
        sending_us = self._sending_us(payload_bytes, route)
        all_but_one = trait("overlaps") * (1 - 1 / np.maximum(np.maximum(trait("steps"), trait("posts")), 1))
        overlap = self.setting("step_overlap", route) * all_but_one[route]
        plain_us = steps_us - overlap * xp.minimum(steps_us, sending_us)
        if not (has_protocols and trait("is_ring").any()):
            return plain_us
        round_trips_us = (trait("steps") * self._rtt_us * (self.setting("buffer_bytes") > 0))[route]

        simple_us = steps_us + self._steps_between_hosts[route] * self.setting("simple_step_us", route)
        simple_us = simple_us - overlap * xp.minimum(simple_us, sending_us)
        simple_us = xp.maximum(simple_us, round_trips_us / _SIMPLE_STEPS - sending_us)
        quick_us = steps_us + sending_us * (1 / self.setting("low_latency_efficiency", route) - 1)
        quick_us = xp.maximum(quick_us, round_trips_us / _LOW_LATENCY_STEPS - sending_us)
        return xp.where(trait("is_ring")[route] > 0, xp.minimum(simple_us, quick_us), plain_us)

    @cached_property
    def _steps_us(self) -> Array:
        """All its steps, one after another."""
        trait = self._routed.trait
        total_us = trait("steps") * self._step_us
        if trait("laps").any():
            total_us = self._xp.where(trait("laps") > 0, self._laps_us(), total_us)
        if self.is_on("post_us") and trait("posts").any():
            total_us = total_us + trait("posts") * self.setting("post_us")
        if self.is_on("post_us") and trait("is_ring").any():
            # Every step of a ring across hosts is a send on each NIC, so none is quicker than its posting.
            inside = (trait("steps") - self._steps_between_hosts) * trait("is_ring") * self._routed.leaves_host
            total_us = total_us + inside * self._xp.maximum(self.setting("post_us") - self._inside_step_us, 0)
        if self.is_on("simple_step_us") and trait("nvls").any():  # NVLS has no other protocol.
            steps = (trait("steps") + trait("scale_up_steps")) * (trait("nvls") > 0)
            total_us = total_us + steps * self.setting("simple_step_us")
        return total_us

    @cached_property
    def _steps_between_hosts(self) -> np.ndarray:
        return np.minimum(self._routed.trait("laps") * self._leg_count(leaves_host=True), self._routed.trait("steps"))

    @cached_property
    def _inside_step_us(self) -> Array:
        return self._slowest(self._hop_us * self._routed.hop_is_inside) + self.setting("scale_up_step_us")

    def _laps_us(self) -> Array:
        """The longest chain of steps: every leg on each lap, less the quickest for each step that the laps lack."""
        routed, legs, xp = self._routed, self._routed.legs, self._xp
        leg_us = segment_max(self._hop_us[legs.hop], legs.of_hop, len(legs.route))
        lap_us, quickest_us, count = segment_sum(leg_us, legs.route, routed.count), _NO_LEG_US, np.zeros(routed.count)
        for leaves_host, name in ((True, "step_us"), (False, "scale_up_step_us")):
            own, own_count = np.flatnonzero(legs.leaves_host == leaves_host), self._leg_count(leaves_host=leaves_host)
            least_us = segment_min(leg_us[own], legs.route[own], routed.count, _NO_LEG_US)
            quickest_us = xp.minimum(quickest_us, least_us + self.setting(name))
            lap_us = lap_us + own_count * self.setting(name)
            count += own_count
        left_out = (routed.trait("laps") * count - routed.trait("steps")) * (count > 0)
        return routed.trait("laps") * lap_us - left_out * quickest_us

    def _leg_count(self, *, leaves_host: bool) -> np.ndarray:
        legs = self._routed.legs
        return np.bincount(legs.route[legs.leaves_host == leaves_host], minlength=self._routed.count)

    @cached_property
    def _fixed_us(self) -> Array:
        """The latency that nothing hides, whatever the size."""
        routed = self._routed
        total_us = (self.setting("startup_us") + routed.trait("kernel_us")) * (routed.hop_count > 0)
        if routed.trait("switch_steps").any():
            total_us = total_us + routed.trait("switch_steps") * self._slowest_hop_us
        if routed.trait("scale_up_steps").any():
            total_us = total_us + routed.trait("scale_up_steps") * self._inside_step_us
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
        first_bytes = self.setting("initial_window_bytes", route) * self._queue_pairs(route)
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

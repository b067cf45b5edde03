"""The shares at which adaptive choices settle. It runs in numpy on numpy arrays, and is differentiable on JAX arrays.

A link's cost is the time that it needs for its load. An option's is a p-norm of its parts' costs. In each round, every
choice gives each option a share in proportion to its present share over its cost, and passes on the cost at which that
would level them. As p grows, the fixed point nears the split whose busiest links are as idle as can be. Every step
looks only at the links that a choice can use, so traffic elsewhere has no say.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.problem import Array
from workbench.engine.segments import namespace, product, segment_sum
from workbench.routing.choices import NOTHING, Choices, Layer
from workbench.routing.hops import distinct, expand
from workbench.routing.routes import Entries, as_matrix
from workbench.units import BYTES_PER_S_PER_GBPS

POWERS = np.geomspace(4, 256, 48)
# The part of its last step that a share takes again. It hurries traffic that is a small part of its links' load.
MOMENTUM = 0.7
# These take the maximum for a norm, so that the links which limit a choice come out exactly level.
LAST_ROUNDS = 8
# A flow is held to the level of every link that it uses at all. So an option that has dwindled to this part of its
# first share is dropped, and so is one with a negligible share.
DWINDLED, NEGLIGIBLE = 0.03, 1e-7
_NO_TIME_S, _NO_GBPS = 1e-30, 1e-9


class Conditions(NamedTuple):
    """The numbers that the shares depend on."""

    gbps: Array  # (queues, directed links): what the background leaves.
    size_bytes: Array  # (pairs,)
    hop_s: Array  # The mean latency of a link of the core.


@dataclass(frozen=True, eq=False)
class Balance:
    """A slot is a trunk as one crowd sees it. Parts are numbered anew here: nothing, the slots, then the choices."""

    choices: Choices
    roots: Entries  # The share of each pair's bytes that enters each part.
    sees: csr_array  # (crowds, crowds): the part of the second's bytes that pass while the first sends.
    queue: np.ndarray  # (crowds,)

    def shares(self, given: Conditions) -> list[Array]:
        """For each layer, each option's share of its choice."""
        gbps, sent = self._slot_gbps(given.gbps), self.entering(given.size_bytes)
        xp, first = namespace(gbps, sent, given.hop_s), self.first_shares(given.gbps)
        one_round = partial(self._round, gbps, sent, given.hop_s)

        def hurried(state: tuple[list, list], power: Array) -> tuple[list, list]:
            shares, pushes = state
            steps = one_round(shares, power)
            pushes = [xp.clip(step * push**MOMENTUM, 0.25, 4) for step, push in zip(steps, pushes, strict=True)]
            # No share vanishes yet, so that one which only pays at a higher power can grow back.
            moved = zip(shares, pushes, first, strict=True)
            return self._normalized([xp.maximum(now * push, was * DWINDLED**2) for now, push, was in moved]), pushes

        def plain(shares: list, _: Array) -> list:
            return self._normalized([now * step for now, step in zip(shares, one_round(shares, None), strict=True)])

        if xp is np and all(np.abs(step - 1).max(initial=0) < 1e-13 for step in one_round(first, POWERS[0])):
            return first
        shares, _ = _repeated(xp, hurried, (first, [xp.ones_like(each) for each in first]), POWERS)
        kept = zip(shares, first, strict=True)
        shares = self._normalized([now * (now > xp.maximum(was * DWINDLED, NEGLIGIBLE)) for now, was in kept])
        return _repeated(xp, plain, shares, np.arange(LAST_ROUNDS))

    def first_shares(self, gbps: Array) -> list[Array]:
        """By each option's cables, and the rate of the slowest cable on a typical path through it."""
        cable_gbps = self._slot_gbps(gbps) / self.choices.trunks.cables[self._slot_link]
        widths = self.narrowest(cable_gbps)
        return self._normalized([layer.weight * widths[layer.parts].min(axis=0) for layer in self.layers])

    def narrowest(self, of_slots: Array) -> Array:
        """For each part, the mean over its options of the least value among their parts."""
        xp = namespace(of_slots)
        values = xp.concatenate([xp.full(1, np.inf), of_slots])
        for layer in self.layers:
            weighted = layer.normalized(layer.weight) * values[layer.parts].min(axis=0)
            values = xp.concatenate([values, segment_sum(weighted, layer.owner, layer.choices)])
        return values

    def entering(self, of_pairs: Array) -> Array:
        count = len(self._slots) + self.choices.count
        return segment_sum(of_pairs[self.roots.row] * self.roots.share, self._root_parts, count)

    def passing(self, sent: Array, shares: list[Array]) -> Array:
        """For each part, all that enters it or is handed down to it."""
        end = len(sent)
        for layer, share in zip(self.layers[::-1], shares[::-1], strict=True):
            end -= layer.choices
            passed = sent[end : end + layer.choices][layer.owner] * share
            for part in layer.parts:
                sent = sent + segment_sum(passed, part, len(sent))
        return sent

    def busy_s(self, gbps: Array, size_bytes: Array, shares: list[Array]) -> Array:
        """For each slot, the time that it needs for all the bytes that its crowd meets there."""
        return self._busy_s(self._slot_gbps(gbps), self.entering(size_bytes), shares)

    def numbered(self, parts: np.ndarray) -> np.ndarray:
        """From the numbers that `Choices` gave them."""
        slot = 1 + np.searchsorted(self._slots, ~parts)
        return np.where(parts < NOTHING, slot, np.where(parts > NOTHING, parts + len(self._slots), NOTHING))

    def _busy_s(self, gbps: Array, sent: Array, shares: list[Array]) -> Array:
        own_bytes = self.passing(sent, shares)[1 : 1 + len(self._slots)]
        return product(self._slot_sees, own_bytes) / (gbps * BYTES_PER_S_PER_GBPS) + _NO_TIME_S

    def _round(self, gbps: Array, sent: Array, hop_s: Array, shares: list[Array], power: Array) -> list[Array]:
        """The factor on each share that would level its choice."""
        xp = namespace(gbps, sent, hop_s)
        costs, steps = xp.concatenate([xp.zeros(1), self._busy_s(gbps, sent, shares)]), []
        for layer, share in zip(self.layers, shares, strict=True):
            of_parts = costs[layer.parts if layer.floor is None else np.vstack([layer.parts, layer.floor])]
            cost = of_parts.max(axis=0)
            if power is not None:
                cost = cost * (xp.maximum(of_parts / cost, 0.1 ** (17 / power)) ** power).sum(axis=0) ** (1 / power)
            if layer.toll is not None:
                cost = cost + layer.toll * hop_s
            level = 1 / segment_sum(share / cost, layer.owner, layer.choices)
            costs = xp.concatenate([costs, level])
            steps.append(level[layer.owner] / cost)
        return steps

    def _normalized(self, values: list[Array]) -> list[Array]:
        pairs = zip(self.layers, values, strict=True)
        return [each / segment_sum(each, layer.owner, layer.choices)[layer.owner] for layer, each in pairs]

    def _slot_gbps(self, gbps: Array) -> Array:
        of_link, links = self.choices.trunks.of_link, self.choices.links
        trunk = (np.arange(len(gbps))[:, None] * links + of_link).ravel()
        whole = segment_sum(gbps.ravel(), trunk, gbps.size)
        return whole[self.queue[self._slots // links] * links + self._slot_link] + _NO_GBPS

    @cached_property
    def layers(self) -> list[Layer]:
        return [
            layer._replace(
                parts=self.numbered(layer.parts), floor=None if layer.floor is None else self.numbered(layer.floor)
            )
            for layer in self.choices.layers
        ]

    @cached_property
    def _slots(self) -> np.ndarray:
        parts = np.concatenate([self.roots.item, *(layer.parts.ravel() for layer in self.choices.layers)])
        return distinct(~parts[parts < NOTHING])[0]

    @cached_property
    def _slot_link(self) -> np.ndarray:
        return self._slots % self.choices.links

    @cached_property
    def _root_parts(self) -> np.ndarray:
        return self.numbered(self.roots.item)

    @cached_property
    def _slot_sees(self) -> csr_array:
        slots, links = self._slots, self.choices.links
        slot, entry = expand(self.sees.indptr[slots // links], np.diff(self.sees.indptr)[slots // links])
        wanted = self.sees.indices[entry].astype(np.int64) * links + self._slot_link[slot]
        other = np.minimum(np.searchsorted(slots, wanted), len(slots) - 1)
        found = slots[other] == wanted
        return as_matrix(Entries(slot[found], other[found], self.sees.data[entry[found]]), len(slots), len(slots))


def _repeated(xp: Any, step: Any, state: Any, values: np.ndarray) -> Any:
    if xp is not np:
        import jax

        return jax.lax.scan(jax.checkpoint(lambda state, value: (step(state, value), None)), state, values)[0]
    for value in values:
        state = step(state, value)
    return state

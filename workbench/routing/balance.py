"""The shares at which adaptive choices settle.

A link's cost is the time that it needs for its load. An option's is a p-norm of its parts' costs. In each round, every
choice gives each option a share in proportion to its present share over its cost, and passes on the cost at which that
would level them. As p grows, the fixed point nears the split whose busiest links are as idle as can be. Every step
looks only at the links that a choice can use, so traffic elsewhere has no say.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.problem import Array
from workbench.engine.segments import segment_sum
from workbench.routing.choices import NOTHING, Choices, Layer
from workbench.routing.hops import distinct, expand
from workbench.routing.routes import Entries, as_matrix
from workbench.units import BYTES_PER_S_PER_GBPS

POWERS = np.geomspace(4, 256, 48)
# The part of its last step that a share takes again. It hurries traffic that is a small part of its links' load.
MOMENTUM, MOST_PUSH = 0.7, 4
# These take the maximum for a norm, so that the links which limit a choice come out exactly level.
LAST_ROUNDS = 8
# A flow is held to the level of every link that it uses at all. So an option that has dwindled to this part of its
# first share is dropped, and so is one with a negligible share.
DWINDLED, NEGLIGIBLE = 0.03, 1e-7
NO_TIME_S, _NO_GBPS = 1e-30, 1e-9


class Conditions(NamedTuple):
    """The numbers that the shares depend on."""

    gbps: Array  # (queues, directed links): what the background leaves.
    size_bytes: Array  # (pairs,)
    hop_s: Array  # The mean latency of a link of the core.


class Round(NamedTuple):
    passing: np.ndarray  # (parts,): all the bytes that enter it or are handed down to it.
    costs: np.ndarray  # (parts,)
    steps: list[np.ndarray]  # The factor on each share that would level its choice.


@dataclass(frozen=True, eq=False)
class Balance:
    """A slot is a trunk as one crowd sees it. Parts are numbered anew here: nothing, the slots, then the choices."""

    choices: Choices
    roots: Entries  # The share of each pair's bytes that enters each part.
    sees: csr_array  # (crowds, crowds): the part of the second's bytes that pass while the first sends.
    queue: np.ndarray  # (crowds,)

    def shares(self, given: Conditions) -> list[np.ndarray]:
        """For each layer, each option's share of its choice."""
        seen, first = self.seen(given), self.first_shares(given.gbps)
        if all(np.abs(step - 1).max(initial=0) < 1e-13 for step in self.round(seen, first, POWERS[0]).steps):
            return first
        shares, _ = deque(self.hurried(seen, first), maxlen=1).pop()
        return deque(self.levelled(seen, first, shares), maxlen=1).pop()

    def hurried(self, seen: Conditions, first: list[np.ndarray]) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
        """The shares and the factors that led to them, at first and after each of `POWERS`."""
        shares, pushes = first, [np.ones_like(each) for each in first]
        yield shares, pushes
        for power in POWERS:
            steps = zip(self.round(seen, shares, power).steps, pushes, strict=True)
            pushes = [np.clip(step * push**MOMENTUM, 1 / MOST_PUSH, MOST_PUSH) for step, push in steps]
            # No share vanishes yet, so that one which only pays at a higher power can grow back.
            moved = zip(shares, pushes, first, strict=True)
            shares = self._normalized([np.maximum(now * push, was * DWINDLED**2) for now, push, was in moved])
            yield shares, pushes

    def levelled(
        self, seen: Conditions, first: list[np.ndarray], shares: list[np.ndarray]
    ) -> Iterator[list[np.ndarray]]:
        """The shares without those that have dwindled, and after each of the last rounds."""
        kept = zip(shares, first, strict=True)
        shares = self._normalized([now * (now > np.maximum(was * DWINDLED, NEGLIGIBLE)) for now, was in kept])
        yield shares
        for _ in range(LAST_ROUNDS):
            steps = self.round(seen, shares, None).steps
            shares = self._normalized([now * step for now, step in zip(shares, steps, strict=True)])
            yield shares

    def round(self, seen: Conditions, shares: list[np.ndarray], power: float | None) -> Round:
        passing, costs, steps = self._passing(seen.size_bytes, shares), np.zeros(len(seen.size_bytes)), []
        costs[self.slots] = self._busy_s(seen.gbps, passing)
        for layer, own, share in zip(self.layers, self.own_parts, shares, strict=True):
            of_parts = costs[layer.costed]
            cost = of_parts.max(axis=0)
            if power is not None:
                cost *= powered(of_parts / cost, power).sum(axis=0) ** (1 / power)
            if layer.toll is not None:
                cost += layer.toll * seen.hop_s
            costs[own] = level = 1 / segment_sum(share / cost, layer.owner, layer.choices)
            steps.append(level[layer.owner] / cost)
        return Round(passing, costs, steps)

    def seen(self, given: Conditions) -> Conditions:
        """With a rate for each slot, and the bytes that enter each part."""
        sent = segment_sum(
            given.size_bytes[self.roots.row] * self.roots.share, self.root_parts, self.own_parts[-1].stop
        )
        return Conditions(self._slot_gbps(given.gbps), sent, given.hop_s)

    def first_shares(self, gbps: np.ndarray) -> list[np.ndarray]:
        """By each option's cables, and the rate of the slowest cable on a typical path through it."""
        widths = self.widths(gbps)
        return self._normalized([layer.weight * widths[layer.parts].min(axis=0) for layer in self.layers])

    def widths(self, gbps: np.ndarray) -> np.ndarray:
        return self.narrowest(self._slot_gbps(gbps) / self.choices.trunks.cables[self._slot_link])

    def narrowest(self, of_slots: np.ndarray) -> np.ndarray:
        """For each part, the mean over its options of the least value among their parts."""
        values = np.full(self.own_parts[-1].stop, np.inf)
        values[self.slots] = of_slots
        for layer, own in zip(self.layers, self.own_parts, strict=True):
            weighted = layer.normalized(layer.weight) * values[layer.parts].min(axis=0)
            values[own] = segment_sum(weighted, layer.owner, layer.choices)
        return values

    def busy_s(self, given: Conditions, shares: list[np.ndarray]) -> np.ndarray:
        """For each slot, the time that it needs for all the bytes that its crowd meets there."""
        seen = self.seen(given)
        return self._busy_s(seen.gbps, self._passing(seen.size_bytes, shares))

    def numbered(self, parts: np.ndarray) -> np.ndarray:
        """From the numbers that `Choices` gave them."""
        slot = 1 + np.searchsorted(self._slots, ~parts)
        return np.where(parts < NOTHING, slot, np.where(parts > NOTHING, parts + len(self._slots), NOTHING))

    def _passing(self, sent: np.ndarray, shares: list[np.ndarray]) -> np.ndarray:
        sent = sent.copy()
        for layer, own, share in zip(self.layers[::-1], self.own_parts[::-1], shares[::-1], strict=True):
            passed = sent[own][layer.owner] * share
            for part in layer.parts:
                np.add.at(sent, part, passed)
        return sent

    def _busy_s(self, gbps: np.ndarray, passing: np.ndarray) -> np.ndarray:
        return self.slot_sees @ passing[self.slots] / (gbps * BYTES_PER_S_PER_GBPS) + NO_TIME_S

    def _normalized(self, values: list[np.ndarray]) -> list[np.ndarray]:
        return [layer.normalized(each) for layer, each in zip(self.layers, values, strict=True)]

    def _slot_gbps(self, gbps: np.ndarray) -> np.ndarray:
        return segment_sum(gbps.ravel(), self.trunk_by_queue(len(gbps)), gbps.size)[self.slot_trunk] + _NO_GBPS

    def trunk_by_queue(self, queues: int) -> np.ndarray:
        """For each queue and directed link, the place of its trunk among those."""
        return (np.arange(queues)[:, None] * self.choices.links + self.choices.trunks.of_link).ravel()

    @cached_property
    def slot_trunk(self) -> np.ndarray:
        """Each slot's trunk among those."""
        return self.queue[self._slots // self.choices.links] * self.choices.links + self._slot_link

    @property
    def slots(self) -> slice:
        """Their place among the parts."""
        return slice(1, 1 + len(self._slots))

    @cached_property
    def own_parts(self) -> list[slice]:
        """The place of each layer's choices among the parts."""
        ends = np.cumsum([self.slots.stop, *(layer.choices for layer in self.layers)]).tolist()
        return [slice(*each) for each in pairwise(ends)]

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
    def root_parts(self) -> np.ndarray:
        return self.numbered(self.roots.item)

    @cached_property
    def slot_sees(self) -> csr_array:
        slots, links = self._slots, self.choices.links
        slot, entry = expand(self.sees.indptr[slots // links], np.diff(self.sees.indptr)[slots // links])
        wanted = self.sees.indices[entry].astype(np.int64) * links + self._slot_link[slot]
        other = np.minimum(np.searchsorted(slots, wanted), len(slots) - 1)
        found = slots[other] == wanted
        return as_matrix(Entries(slot[found], other[found], self.sees.data[entry[found]]), len(slots), len(slots))


def powered(ratios: np.ndarray, power: float) -> np.ndarray:
    """Those that would count for nothing in a sum with 1 are kept from underflowing, which is slow."""
    return np.maximum(ratios, 0.1 ** (17 / power)) ** power

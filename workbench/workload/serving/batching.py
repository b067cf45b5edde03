"""Continuous batching on one decode instance. Time jumps from one change of the batch to the next."""

from bisect import bisect_right
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import ceil
from typing import NamedTuple

import numpy as np

from workbench.workload.serving.roofline import Roofline


class StepTraffic(NamedTuple):
    """What the network takes of a decode step. Each item holds from its `since_s` until the next one's."""

    since_s: list[float]
    latency_s: list[float]
    token_s: list[float]  # For each request in the batch.


@dataclass
class Spell:
    """The steps from when requests join the batch until others do."""

    joiners: list[int] = field(default_factory=list)
    steps: int = 0
    tokens: int = 0
    compute_s: float = 0.0
    holds_up_next: bool = True  # False if the next requests found room in its running batch.


class Decoded(NamedTuple):
    joined_s: np.ndarray  # (requests,), as are the next two.
    finish_s: np.ndarray
    network_s: np.ndarray  # What traffic added to the steps that it took part in.
    spells: list[Spell]


def decoded(
    roofline: Roofline, ready_s: np.ndarray, prompt: np.ndarray, steps: np.ndarray, traffic: StepTraffic
) -> Decoded:
    """Requests join in the order in which they are ready, between two steps, if there is room for their last token."""
    batch = _Batch(roofline, prompt, steps)
    joined_s, finish_s, network_s = np.zeros((3, len(ready_s)))
    waiting, ready = np.argsort(ready_s, kind="stable")[::-1].tolist(), ready_s.tolist()
    spells: list[Spell] = []
    now_s = all_network_s = 0.0
    lacked_room = False
    while waiting or batch.size:
        was_idle = not batch.size
        if was_idle:
            now_s = max(now_s, ready[waiting[-1]])
        joiners = []
        while waiting and ready[waiting[-1]] <= now_s and batch.has_room_for(waiting[-1]):
            request = waiting.pop()
            joined_s[request] = finish_s[request] = now_s
            if steps[request]:
                network_s[request] = -all_network_s
                batch.add(request)
                joiners.append(request)
        if joiners:
            if spells:
                spells[-1].holds_up_next = was_idle or lacked_room
            spells.append(Spell(joiners))
        if not batch.size:
            continue

        at = max(0, bisect_right(traffic.since_s, now_s) - 1)
        traffic_s = traffic.latency_s[at] + traffic.token_s[at] * batch.size
        count, lacked_room = batch.steps_to_next_finish, bool(waiting) and ready[waiting[-1]] <= now_s
        if waiting and not lacked_room:  # Steps grow slower, so the mean of more of them never overshoots.
            count = min(count, ceil((ready[waiting[-1]] - now_s) / batch.step_s(count, traffic_s)[1]))
        compute_s, step_s = batch.step_s(count, traffic_s)
        now_s += count * step_s
        all_network_s += count * (step_s - compute_s)
        spells[-1].steps += count
        spells[-1].tokens += count * batch.size
        spells[-1].compute_s += count * compute_s
        for request in batch.advance(count):
            finish_s[request] = now_s
            network_s[request] += all_network_s
    return Decoded(joined_s, finish_s, network_s, spells)


class _Batch:
    """The running requests. Bytes are those of one tensor rank, summed over the instance's replicas."""

    def __init__(self, roofline: Roofline, prompt: np.ndarray, steps: np.ndarray) -> None:
        self._roofline = roofline
        self._replicas = roofline.pool.replicas
        first_bytes, last_bytes = roofline.cache_bytes(prompt + 1), roofline.cache_bytes(prompt + steps + 1)
        self._steps = steps.tolist()
        self._first_bytes = first_bytes.tolist()
        self._last_bytes = last_bytes.tolist()
        self._growth_bytes = ((last_bytes - first_bytes) / np.maximum(steps, 1)).tolist()
        self._finishes: list[tuple[int, int]] = []
        self._step = 0
        self._read_bytes = self._more_bytes = self._reserved_bytes = 0.0
        self.size = 0

    def has_room_for(self, request: int) -> bool:
        fits = self._reserved_bytes + self._last_bytes[request] <= self._roofline.room_bytes * self._replicas
        return not self.size or (fits and self.size < self._roofline.pool.batch * self._replicas)

    def add(self, request: int) -> None:
        heappush(self._finishes, (self._step + self._steps[request], request))
        self._change(request, 1, self._first_bytes[request])

    @property
    def steps_to_next_finish(self) -> int:
        return self._finishes[0][0] - self._step

    def step_s(self, count: int, traffic_s: float) -> tuple[float, float]:
        """The mean of the next steps: their compute, and their whole time."""
        roofline = self._roofline
        read_bytes = (self._read_bytes + self._more_bytes * (count - 1) / 2) / min(self.size, self._replicas)
        compute_s = roofline.products_s(self.size) + read_bytes / roofline.memory_bytes_per_s
        return compute_s, max(compute_s, traffic_s) if roofline.pool.overlap else compute_s + traffic_s

    def advance(self, count: int) -> list[int]:
        """Returns the requests that these steps finish."""
        self._step += count
        self._read_bytes += count * self._more_bytes
        finished = []
        while self._finishes and self._finishes[0][0] == self._step:
            finished.append(request := heappop(self._finishes)[1])
            self._change(request, -1, self._last_bytes[request])
        return finished

    def _change(self, request: int, sign: int, read_bytes: float) -> None:
        self.size += sign
        self._read_bytes += sign * read_bytes
        self._more_bytes += sign * self._growth_bytes[request]
        self._reserved_bytes += sign * self._last_bytes[request]

"""Cuts a workload into phases that run alone, so that each is solved once however often it repeats.

Inside a phase, order is a network of barriers: a sequence puts a new one between its members, and the members of a
parallel share both of theirs. Only a loop that runs beside something else is unrolled.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from workbench.limits import check_limit
from workbench.simulation.stages import Expansion
from workbench.workload.types import Group, Parallel, Repeat, Workload


@dataclass(frozen=True, eq=False)
class Step:
    """A leaf of the workload. `group` is the name of its nearest named ancestor."""

    number: int
    leaf: Workload
    group: str | None
    expansion: Expansion


class Loop(NamedTuple):
    """`times` passes through `parts` in order; a sequence has one."""

    parts: list
    times: int


class Beside(NamedTuple):
    parts: list


class Slot(NamedTuple):
    """One stage of one occurrence of a step, between two barriers of its phase."""

    step: Step
    stage: int
    after: int
    before: int


@dataclass(eq=False)
class Phase:
    runs: int
    slots: list[Slot] = field(default_factory=list)
    barriers: int = 2  # The first opens the phase and the second closes it.


class Schedule:
    def __init__(self, workload: Workload, expand: Callable[[Workload], Expansion]) -> None:
        self.steps: list[Step] = []
        self.phases: list[Phase] = []
        self._expand = expand
        self._hops = 0
        tree = self._resolve(workload, None)
        self._check_unrolled(tree)
        self._timeline = self._cut(tree, 1)

    def _resolve(self, node: Workload, group: str | None) -> Step | Loop | Beside:
        if not isinstance(node, Group | Repeat):
            self.steps.append(Step(len(self.steps), node, group, self._expand(node)))
            self._hops += _size(self.steps[-1])[1]
            check_limit("flows", self._hops, "The workload")
            return self.steps[-1]
        parts = [self._resolve(part, node.name or group) for part in node.parts]
        if isinstance(node, Parallel) and len(parts) > 1:
            return Beside(parts)
        return Loop(parts, node.times if isinstance(node, Repeat) else 1)

    def _check_unrolled(self, tree: Step | Loop | Beside) -> None:
        stages, hops = _size(tree)
        what = "The workload, with the loops inside wb.parallel unrolled,"
        check_limit("steps", stages, what)
        check_limit("flows", hops, what)

    def _cut(self, node: Step | Loop | Beside, runs: int) -> Loop | int:
        """The node as loops over phase numbers."""
        if isinstance(node, Loop):
            check_limit("loop_runs", runs * node.times, "The number of passes through nested loops")
            return Loop([self._cut(part, runs * node.times) for part in node.parts if node.times], node.times)
        phase = Phase(runs)
        barriers = count(phase.barriers)
        phase.slots = list(_slots(node, 0, 1, barriers))
        phase.barriers = next(barriers)
        if not phase.slots:
            return Loop([], 0)
        self.phases.append(phase)
        return len(self.phases) - 1

    def phase_starts(self, phase_s: np.ndarray, *, once: bool) -> list[np.ndarray]:
        """When each run of each phase starts; with `once`, only the first."""
        found: list[np.ndarray] = []

        def visit(node: Loop | int, starts: np.ndarray) -> None:
            if not isinstance(node, Loop):
                found.append(starts)
            elif _has_phase(node):
                offsets = _offsets(node, phase_s)
                starts = (starts[:, None] + np.arange(1 if once else node.times) * offsets[-1]).ravel()
                for part, offset in zip(node.parts, offsets, strict=False):
                    visit(part, starts + offset)

        visit(self._timeline, np.zeros(1))
        return found

    def phase_at(self, phase_s: np.ndarray, time_s: float) -> tuple[int, float] | None:
        """The phase that runs at a time, and the time since it started."""
        node = self._timeline
        if not 0 <= time_s < _duration(node, phase_s):
            return None
        while isinstance(node, Loop):
            offsets = _offsets(node, phase_s)
            time_s %= offsets[-1]
            part = int(np.searchsorted(offsets, time_s, side="right")) - 1
            node, time_s = node.parts[part], time_s - offsets[part]
        return node, time_s


def _offsets(loop: Loop, phase_s: np.ndarray) -> np.ndarray:
    """When each part starts within one pass, and then when the pass ends."""
    return np.cumsum([0.0, *(_duration(part, phase_s) for part in loop.parts)])


def _duration(node: Loop | int, phase_s: np.ndarray) -> float:
    return node.times * _offsets(node, phase_s)[-1] if isinstance(node, Loop) else phase_s[node]


def _has_phase(node: Loop | int) -> bool:
    return not isinstance(node, Loop) or any(map(_has_phase, node.parts))


def _size(node: Step | Loop | Beside, *, beside: bool = False) -> tuple[int, int]:
    """The stages and hops that solving the node takes."""
    if isinstance(node, Step):
        return len(node.expansion.stages), sum(len(stage.source) for stage in node.expansion.stages)
    sizes = [_size(part, beside=beside or isinstance(node, Beside)) for part in node.parts]
    times = node.times if isinstance(node, Loop) and beside else 1
    return times * sum(size[0] for size in sizes), times * sum(size[1] for size in sizes)


def _slots(node: Step | Loop | Beside, after: int, before: int, barriers: Iterator[int]) -> Iterator[Slot]:
    if isinstance(node, Beside):
        for part in node.parts:
            yield from _slots(part, after, before, barriers)
        return
    if isinstance(node, Step):
        members: list = list(range(len(node.expansion.stages)))
    else:
        members = [part for part in node.parts if _size(part, beside=True)[0]]
        members *= node.times if members else 0
    between = pairwise([after, *(next(barriers) for _ in members[1:]), before])
    for member, ends in zip(members, between, strict=False):
        yield from [Slot(node, member, *ends)] if isinstance(node, Step) else _slots(member, *ends, barriers)

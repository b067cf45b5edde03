"""From fractional counts to whole cables. Each candidate is routed and simulated anew, since cables change routes."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np

from workbench.fabric.core import Fabric
from workbench.studies.design.design_space import DesignSpace
from workbench.studies.design.goal import Goal, rounded

# Up to this many groups, a move may change all of them at once.
FEW_GROUPS = 6
FRONTIER_POINTS = 8


class Tried(NamedTuple):
    counts: np.ndarray
    cost: float
    slowdown: float


class Rounding:
    """Remembers every design that it has simulated."""

    def __init__(self, space: DesignSpace, slowdown: Callable[[Fabric], float], goal: Goal) -> None:
        self.space = space
        self.goal = goal
        self.tried: dict[bytes, Tried] = {}
        self._slowdown = slowdown

    @property
    def best(self) -> Tried:
        return min(self.tried.values(), key=self._rank)

    def run(self, shapes: list[np.ndarray], simulations: int) -> None:
        """Round each shape, then improve on the best. The first is uniform, so no answer is worse than a taper."""
        if self.space.ports.are_known:  # No whole step of any shape need fit them.
            self.measure(self.space.least)
        for shape in shapes:
            # Whole rounds of cables, one to each upper switch, keep the traffic even.
            for step in (self.space.even_step, 1):
                self._round(shape, step)
                self._survey(shape, step)
            self._improve(shape, simulations // 4, whole_tiers=True)
        self._improve(shapes[-1], simulations, whole_tiers=False)

    def measure(self, counts: np.ndarray) -> Tried:
        key = self.space.cables(counts).tobytes()
        if key not in self.tried:
            slowdown = self._slowdown(self.space.build(counts)) if self.space.connects(counts) else np.inf
            self.tried[key] = Tried(counts, self.space.cost(counts), slowdown)
        return self.tried[key]

    def _round(self, shape: np.ndarray, step: np.ndarray | int) -> None:
        """Try designs that grow towards `shape` by `step` cables at a time, to find the first that meets the goal."""
        scales, design = self._ladder(shape, step)
        limit = self.goal.max_slowdown or 0.0
        if (budget := self.goal.budget) is not None:
            scales = scales[: bisect_right(scales, budget, key=lambda scale: self.space.cost(design(scale)))]
            # Money that buys no time is not spent.
            limit = self.measure(design(scales[-1])).slowdown if len(scales) else 0
        bisect_left(scales, True, key=lambda scale: rounded(self.measure(design(scale)).slowdown) <= rounded(limit))

    def _survey(self, shape: np.ndarray, step: np.ndarray | int) -> None:
        """Try a few designs of this shape, from the smallest to the largest, to fill in the frontier."""
        scales, design = self._ladder(shape, step)
        if not len(scales):
            return
        for position in np.unique(np.geomspace(1, len(scales), FRONTIER_POINTS).round().astype(int)):
            self.measure(design(scales[position - 1]))

    def _improve(self, shape: np.ndarray, simulations: int, *, whole_tiers: bool) -> None:
        """Move cables about the best design until no move helps or the simulations are spent."""
        stop, start = len(self.tried) + simulations, None
        best = self.best
        while best is not start:
            start = best
            for move in islice(self._moves(shape / best.counts, whole_tiers), 20 * simulations):
                if len(self.tried) >= stop:
                    return
                counts = np.clip(best.counts + move, self.space.least, self.space.most)
                if self._may_beat(best, counts) and self.space.fits(counts):
                    best = min(best, self.measure(counts), key=self._rank)

    def _rank(self, design: Tried) -> tuple[float, float, float]:
        return self.goal.rank(design.cost, design.slowdown)

    def _may_beat(self, best: Tried, counts: np.ndarray) -> bool:
        """By the price of the cables that change, which takes no bill."""
        cost = rounded(
            best.cost + (self.space.cables(counts) - self.space.cables(best.counts)) @ self.space.price_of_link
        )
        if self.goal.budget is not None:
            return cost <= self.goal.budget
        return cost < rounded(best.cost) or not self.goal.is_met(best.cost, best.slowdown)

    def _ladder(self, shape: np.ndarray, step: np.ndarray | int) -> tuple[np.ndarray, Callable[[float], np.ndarray]]:
        """The multiples of `shape` at which a group needs its next step, and the design that covers a multiple."""
        least, most = self.space.least, self.space.most
        step = np.broadcast_to(step, shape.shape)
        rungs = [np.arange(by, top + by, by) / share for share, by, top in zip(shape, step, most, strict=True)]

        def design(scale: float) -> np.ndarray:
            return np.clip(np.ceil(shape * scale / step - 1e-9).astype(np.int64) * step, least, most)

        scales = np.unique(np.concatenate(rungs))
        return scales[: bisect_left(scales, True, key=lambda scale: not self.space.fits(design(scale)))], design

    def _moves(self, pressure: np.ndarray, whole_tiers: bool) -> Iterator[np.ndarray]:
        """Changes of the counts, likeliest first: cables go from where they are least needed to where most."""
        tier, even_step = self.space.tier, self.space.even_step
        if whole_tiers:
            tiers = tier.max() + 1
            return chain((move[tier] for move in _nearby(tiers)), (move[tier] * even_step for move in _nearby(tiers)))
        order, groups = np.argsort(pressure), len(pressure)

        def one(group: int) -> np.ndarray:
            return (np.arange(groups) == group).astype(np.int64)

        singles = (move for low, high in zip(order, order[::-1], strict=True) for move in (-one(low), one(high)))
        swaps = (
            one(order[-1 - high]) - one(order[total - high]) for total in range(groups) for high in range(total + 1)
        )
        simple = (move * step for move in chain(singles, swaps) for step in (1, even_step))
        return chain(simple, _nearby(groups) if groups <= FEW_GROUPS else ())


def _nearby(size: int) -> Iterator[np.ndarray]:
    """Every small change of a few numbers, smallest first."""
    reach = 2 if size <= 4 else 1
    moves = islice(product(range(-reach, reach + 1), repeat=size), 3**FEW_GROUPS)
    return map(np.array, sorted(moves, key=lambda move: sum(change * change for change in move)))

"""From fractional counts to whole cables. Each candidate is routed and simulated anew, since cables change routes."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, islice, product
from operator import ge
from typing import NamedTuple

import numpy as np

from workbench.fabric.core import Fabric
from workbench.studies.design.design_space import DesignSpace
from workbench.studies.design.goal import Goal
from workbench.studies.design.search import Search

# Up to this many groups, a move may change all of them at once.
FEW_GROUPS = 6
FRONTIER_POINTS = 8


class Cabling(NamedTuple):
    counts: tuple[int, ...]
    cost: float


class Rounding(Search[Cabling, float]):
    """A design's score is its slowdown."""

    def __init__(self, space: DesignSpace, slowdown: Callable[[Fabric], float], goal: Goal) -> None:
        super().__init__(goal)
        self.space = space
        self._slowdown = slowdown
        self._priced = cache(lambda *counts: Cabling(counts, space.cost(counts)))

    def rank(self, design: Cabling, score: float) -> tuple:
        return self.goal.rank(design.cost, score)

    def bound(self, design: Cabling) -> float:
        fuller = (score for other, score in self.scores.items() if all(map(ge, other.counts, design.counts)))
        return max(fuller, default=0.0)

    def run(self, design: Cabling) -> None:
        if (design := self._priced(*design.counts)) not in self.scores:
            connects = self.space.connects(design.counts)
            self.scores[design] = self._slowdown(self.space.build(design.counts)) if connects else np.inf
            self.leader = min(self.scores, key=self.standing)

    def round(self, shapes: list[np.ndarray], simulations: int) -> None:
        """Round each shape, then improve on the best. The first is uniform, so no answer is worse than a taper."""
        self.run(self._priced(*self.space.least))  # No whole step of any shape need fit the ports.
        for shape in shapes:
            # Whole rounds of cables, one to each upper switch, keep the traffic even.
            for step in (self.space.even_step, 1):
                self._climb(shape, step)
            self._improve(shape, simulations // 4, whole_tiers=True)
        self._improve(shapes[-1], simulations, whole_tiers=False)

    def _climb(self, shape: np.ndarray, step: np.ndarray | int) -> None:
        """Search the multiples of `shape` at which a group needs `step` more cables."""
        least, most = self.space.least, self.space.most
        step = np.broadcast_to(step, shape.shape)
        rungs = [np.arange(by, top + by, by) / share for share, by, top in zip(shape, step, most, strict=True)]

        def counts(scale: float) -> np.ndarray:
            return np.clip(np.ceil(shape * scale / step - 1e-9).astype(np.int64) * step, least, most)

        scales = np.unique(np.concatenate(rungs)).tolist()
        scales = scales[: bisect_left(scales, True, key=lambda scale: not self.space.fits(counts(scale)))]
        for design in self.rivals(scales, lambda scale: self._priced(*counts(scale))):
            self.run(design)
        if scales:  # A few more, from the smallest to the largest, fill in the frontier.
            for position in np.geomspace(1, len(scales), FRONTIER_POINTS).round().astype(int):
                self.run(self._priced(*counts(scales[position - 1])))

    def _improve(self, shape: np.ndarray, simulations: int, *, whole_tiers: bool) -> None:
        """Move cables about the best design until no move helps or the simulations are spent."""
        space, stop, start = self.space, len(self.scores) + simulations, None
        while self.leader is not start:
            start = self.leader
            for move in islice(self._moves(shape / start.counts, whole_tiers), 20 * simulations):
                if len(self.scores) >= stop:
                    return
                best = self.leader
                counts = np.clip(best.counts + move, space.least, space.most)
                # By the price of the cables that change, which takes no bill.
                cost = best.cost + (space.cables(counts) - space.cables(best.counts)) @ space.price_of_link
                # No bound applies: an odd cable can unbalance the traffic, so that a design is faster without it.
                if self.could_win(design := Cabling(tuple(counts), cost), 0.0) and space.fits(counts):
                    self.run(design)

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

"""The search for the best of many designs, for `optimize` and `choose_fabric` alike.

Designs come in ladders, on which each rung is dearer and has more cables than the last. One is taken to be no faster
than a fuller one that has run, and is left out if even that speed would not beat the best so far.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from workbench.studies.design.goal import Goal

D = TypeVar("D")  # A design,
S = TypeVar("S")  # and what its simulation tells.


class Search(Generic[D, S]):
    """The designs that have run, and the `leader` among them."""

    leader: D

    def __init__(self, goal: Goal) -> None:
        self.goal = goal
        self.scores: dict[D, S] = {}

    def rank(self, design: D, score: S) -> tuple:
        """Where it would stand with that score. The least is best."""
        raise NotImplementedError

    def bound(self, design: D) -> S:
        """The best score that it could have, by those that have run."""
        raise NotImplementedError

    def standing(self, design: D) -> tuple:
        return self.rank(design, self.scores[design])

    def could_win(self, design: D, score: S) -> bool:
        return self.rank(design, score) < self.standing(self.leader)

    def rivals(self, ladder: Sequence, design_at: Callable[[Any], D] = lambda rung: rung) -> Iterator[D]:
        """The designs of a ladder to run, by bisection. What each one scores decides which comes next.

        A long ladder has only stand-ins for its designs, and `design_at` makes the few that are looked at.
        """
        if not ladder:
            return
        top = self.bound(design_at(ladder[-1]))
        if hopeful := bisect_left(ladder, True, key=lambda rung: not self.could_win(design_at(rung), top)):
            middle = (hopeful - 1) // 2
            design = design_at(ladder[middle])
            if design not in self.scores and self.could_win(design, self.bound(design)):
                yield design
            yield from self.rivals(ladder[middle + 1 : hopeful], design_at)
            yield from self.rivals(ladder[:middle], design_at)

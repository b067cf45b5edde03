"""The search that `optimize` and `choose_fabric` share, on made-up ladders whose best design can be enumerated."""

import numpy as np
import pytest

from workbench.studies.design.goal import Goal
from workbench.studies.design.search import Search

RUNGS = 1000


class Ladder(Search):
    """A design is its cost, and every dearer one is fuller."""

    def rank(self, design, score):
        return self.goal.rank(design, score)

    def bound(self, design):
        return max((score for other, score in self.scores.items() if other >= design), default=0.0)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("limit", ["max_slowdown", "budget", None])
def test_few_runs_find_the_design_that_trying_all_would(seed, limit):
    random, costs = np.random.default_rng(seed), range(1, RUNGS + 1)
    # In steps, so that many designs tie and the cheapest of them must win.
    slowdowns = dict(zip(costs, np.sort(random.choice(np.geomspace(1, 5000, 40), RUNGS))[::-1], strict=True))
    if limit == "max_slowdown":
        goal, best = Goal(max_slowdown=20), min(cost for cost in costs if slowdowns[cost] <= 20)
    elif limit == "budget":
        goal, best = Goal(budget=300), min(cost for cost in costs if slowdowns[cost] == slowdowns[300])
    else:
        goal, best = Goal(), min(costs, key=lambda cost: cost * slowdowns[cost])

    search = Ladder(goal)
    search.scores[1], search.leader = slowdowns[1], 1
    for design in search.rivals(costs):
        search.scores[design] = slowdowns[design]
        search.leader = min(search.scores, key=search.standing)
    assert search.leader == best
    assert len(search.scores) <= 3 * np.log2(RUNGS)

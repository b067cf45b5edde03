"""Branch and bound over layouts: a rough bound for all, a close one for those that pass it, then a simulation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from workbench.display import check_not_stopped, progress_bar
from workbench.errors import WorkbenchError
from workbench.simulation.evaluate import Runner, evaluate
from workbench.simulation.job import Job
from workbench.simulation.runs import Outcome
from workbench.studies.design.layout_bounds import Bounds
from workbench.studies.design.layout_space import Layout, Space
from workbench.workload.training.shape import ModelShape
from workbench.workload.training.step import training_step

ROUGH, CLOSE, SIMULATED, TOO_BIG, REFUSED, TWIN = range(6)
CLOSE_BOUNDS_PER_SIMULATION = 4
# Rounds have this many layouts with or without an executor, so that it never changes the answer.
LEAST_ROUND, MOST_ROUND = 2, 8
_TIE = 1e-9


class Search:
    """Only true bounds rule a layout out. What its relatives took decides which of the rest is looked at next.

    Attributes:
        state, bound_s, memory_gb: For each layout. Until it has been looked at, its memory is a bound too.
        outcomes: Of the simulations, by the layout's number.
    """

    def __init__(self, space: Space, bounds: Bounds, most_gb: float, slowest: Bounds | None) -> None:
        """`slowest` has the rates of an uneven fabric's weakest spots. It only changes the order of the search."""
        self.layouts = space.layouts()
        self._listed = set(self.layouts)
        self._space = space
        self._bounds = bounds
        self._most_gb = most_gb
        self.memory_gb = np.array([bounds.least_gb(layout) for layout in self.layouts])
        self.state = np.where(self.memory_gb <= most_gb, ROUGH, TOO_BIG)
        self._rough_s = np.full(len(self.layouts), np.nan)
        self._damage_s = np.zeros(len(self.layouts))  # What those spots may add to a bound.
        for number in np.flatnonzero(self.state == ROUGH):
            check_not_stopped()
            self._rough_s[number] = bounds.rough_s(self.layouts[number])
            if slowest:
                self._damage_s[number] = max(0, slowest.rough_s(self.layouts[number]) - self._rough_s[number])
        self.bound_s = self._rough_s.copy()
        self.outcomes: dict[int, Outcome] = {}
        self.refusals: list[BaseException] = []
        families: dict[tuple, int] = {}
        self._family = np.array([families.setdefault(_family_of(each), len(families)) for each in self.layouts])
        # By family, the least that a close bound was over a rough one, and a simulation over a close one with damage.
        self._growth = np.full((2, len(families)), np.nan)

    @property
    def best_s(self) -> float:
        return min((outcome.jct_s for outcome in self.outcomes.values()), default=np.inf)

    @property
    def is_open(self) -> np.ndarray:
        """For each layout, whether it might still be the quickest."""
        return (self.state <= CLOSE) & (self.bound_s < self.best_s * (1 - _TIE))

    def run(self, job: Job, ranks: Any, runner: Runner, seeds: int, simulations: int, *, progress: bool) -> None:
        source = partial(_job_of, job, self._space.model, self._space.common | {"ranks": ranks})
        size = int(np.clip(simulations // MOST_ROUND, LEAST_ROUND, MOST_ROUND))
        with progress_bar(simulations, "Choosing a layout", " layouts", show=progress) as bar:
            while (left := simulations - len(self.outcomes)) and (chosen := self._next_round(min(size, left))):
                jobs: list[Callable[[], Job]] = [partial(source, self.layouts[number]) for number in chosen]
                for number, outcome in zip(chosen, evaluate(jobs, runner, seeds=seeds), strict=True):
                    self._record(number, outcome)
                bar.update(len(chosen))

    def _next_round(self, size: int) -> list[int]:
        """Of different families, since the first of each tells how its relatives will do."""
        chosen: list[int] = []
        is_open, allowed = self.is_open, CLOSE_BOUNDS_PER_SIMULATION * size
        while len(chosen) < size:
            check_not_stopped()
            is_open &= self.state <= CLOSE
            is_ready = is_open & (self.state == CLOSE)
            among = np.flatnonzero(is_ready if allowed <= 0 and (is_ready.any() or chosen) else is_open)
            if not len(among):
                break
            number = int(among[self._expected_s(among).argmin()])
            if self.state[number] == CLOSE:
                chosen.append(number)
                is_open &= self._family != self._family[number]
            else:
                self._look_closer(number)
                allowed -= self.state[number] == CLOSE
                is_open[number] = self.is_open[number]
        return chosen

    def _expected_s(self, numbers: np.ndarray) -> np.ndarray:
        """A family of which nothing is known is expected to do as well as the best. Ties go to what is further on."""
        least = np.nan_to_num(np.fmin.reduce(self._growth, axis=1, keepdims=True), nan=1.0)
        to_close, to_simulated = np.where(np.isnan(self._growth), least, self._growth)[:, self._family[numbers]]
        close_s = self.bound_s[numbers] * np.where(self.state[numbers] == ROUGH, to_close + _TIE, 1)
        return (close_s + self._damage_s[numbers]) * to_simulated

    def _look_closer(self, number: int) -> None:
        layout = self.layouts[number]
        try:
            self.memory_gb[number] = self._bounds.memory_gb(layout)
            if self.memory_gb[number] > self._most_gb:
                self.state[number] = TOO_BIG
                return
            if self._has_plainer_twin(layout):
                self.state[number] = TWIN
                return
            step = training_step(self._space.model, **self._space.common, **layout._asdict())
        except WorkbenchError as error:  # It is past a limit on the size of a workload.
            self._refuse(number, error)
            return
        self.state[number] = CLOSE
        self.bound_s[number] = max(self._bounds.close_s(step), self._rough_s[number])
        self._learn(ROUGH, number, self.bound_s[number] / self._rough_s[number])

    def _has_plainer_twin(self, layout: Layout) -> bool:
        """In a pipeline, more sharding than zero=1 changes only the memory."""
        twin = layout._replace(zero=1)
        is_twin = layout.zero > 1 and layout.pipeline > 1 and twin in self._listed
        return is_twin and self._bounds.memory_gb(twin) <= self._most_gb

    def _record(self, number: int, outcome: Outcome) -> None:
        if isinstance(outcome.failure, WorkbenchError) and not outcome.is_unreachable:
            self._refuse(number, outcome.failure)
            return
        self._learn(CLOSE, number, outcome.jct_s / (self.bound_s[number] + self._damage_s[number]))
        self.state[number] = SIMULATED
        self.outcomes[number] = outcome

    def _refuse(self, number: int, error: BaseException) -> None:
        self.state[number] = REFUSED
        self.refusals.append(error)

    def _learn(self, state: int, number: int, growth: float) -> None:
        family = self._family[number]
        self._growth[state, family] = np.fmin(self._growth[state, family], growth)


def _family_of(layout: Layout) -> tuple:
    """Layouts of a family send between the same ranks, and as often."""
    shards_every_microbatch = layout.zero >= 2 and layout.pipeline == 1
    return *layout[:5], layout.order, layout.shard_group, shards_every_microbatch, layout.schedule == "dualpipe"


def _job_of(job: Job, model: ModelShape, common: dict[str, Any], layout: Layout) -> Job:
    return job.replace(workload=training_step(model, **common, **layout._asdict()))

"""The fewest suspects that explain the slow runs of nccl-tests, judged against the scatter of the others."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtrit

Suspect = tuple[str, str]
"""A kind and a name."""

FALSE_ALARM_CHANCE = 1e-3
"""That scatter alone makes any host, switch or run of a whole log look slow."""
_FAST_RUNS_ALLOWED = 0.1
# A few runs say little about their own scatter, so what nccl-tests usually shows counts as some runs more.
_USUAL_SCATTER = 0.02
_USUAL_SCATTER_RUNS = 4
_PASSES = 4


@dataclass
class RunFit:
    """One day's runs, split into those that suspects explain and the sound ones.

    Attributes:
        taken: The runs of each suspect.
        usual: The relative bandwidth of a sound run.
        scatter, freedom: The standard deviation of sound runs, and the degrees of freedom behind it.
    """

    relative: np.ndarray
    taken: dict[Suspect, set[int]]
    threshold: float
    usual: float = 1.0
    scatter: float = 0.0
    freedom: int = _USUAL_SCATTER_RUNS
    chosen: list[Suspect] = field(default_factory=list)

    @classmethod
    def of(
        cls, relative: np.ndarray, taken: dict[Suspect, set[int]], threshold: float, baseline: "RunFit | None" = None
    ) -> Self:
        """Slow runs would widen any scatter that they were part of, so suspects and scatter are found in turns."""
        fit = cls(relative, taken, threshold, baseline.usual if baseline else 1.0)
        fit._choose()
        for _ in range(_PASSES):
            sound = relative[fit._unexplained()]
            usual = float(np.median(sound)) if len(sound) else fit.usual
            deviations = np.abs(sound / usual - 1)
            # Lone slow runs are no scatter. Six median deviations are four standard ones.
            deviations = deviations[deviations <= max(threshold, 6 * np.median(deviations) if len(sound) else 0)]
            freedom = max(len(deviations) - 1, 0) + _USUAL_SCATTER_RUNS
            prior = (baseline.scatter if baseline else _USUAL_SCATTER) ** 2 * _USUAL_SCATTER_RUNS
            scatter = math.sqrt((deviations @ deviations + prior) / freedom)
            freedom = max(freedom, baseline.freedom) if baseline else freedom
            last, fit = fit, cls(relative, taken, threshold, baseline.usual if baseline else usual, scatter, freedom)
            fit._choose()
            if fit.chosen == last.chosen:
                break
        return fit

    @cached_property
    def loss(self) -> np.ndarray:
        """The share of the usual bandwidth that each run lost."""
        return 1 - self.relative / self.usual

    def level(self, runs: Collection[int]) -> float:
        return float(np.median(self.loss[list(runs)]))

    def least_shown(self, runs: float) -> float:
        """The mean loss of so many runs that scatter does not explain: Student's t, corrected for the many tests."""
        chance = FALSE_ALARM_CHANCE / (len(self.taken) + len(self.relative))
        return float(-stdtrit(self.freedom, chance)) * self.scatter / math.sqrt(runs)

    def findings(self) -> list[tuple[list[Suspect], set[int]]]:
        """Each chosen suspect with those that could stand in for it, and the runs that only it explains."""
        found = []
        chosen = sorted(self.chosen, key=lambda suspect: (-len(self.taken[suspect]), suspect))
        for own in map(self.runs_without_others, chosen):
            slow = {run for run in own if self.loss[run] >= self.threshold}
            found.append(([other for other in self._possible if slow <= self.taken[other]], own))
        return found

    def lone_slow_runs(self) -> list[int]:
        least = max(self.threshold, self.least_shown(1))
        return [run for run in self._unexplained() if self.loss[run] >= least]

    def runs_without_others(self, suspect: Suspect) -> set[int]:
        """Its runs that no other chosen suspect slows."""
        return self.taken.get(suspect, set()).difference(*(self.taken[it] for it in self.chosen if it != suspect))

    def has_worsened(self, runs: set[int], baseline: "RunFit", earlier_runs: set[int]) -> bool | None:
        """Whether these runs lost more than those did, or clearly not by the threshold; None if neither is shown."""
        worse = self.level(runs) - baseline.level(earlier_runs)
        error = math.hypot(self.scatter / math.sqrt(len(runs)), baseline.scatter / math.sqrt(len(earlier_runs)))
        if worse + 2 * error < self.threshold:
            return False
        return True if worse > max(self.threshold / 2, 3.5 * error) else None

    def _unexplained(self) -> list[int]:
        return sorted(set(range(len(self.relative))).difference(*(self.taken[suspect] for suspect in self.chosen)))

    def _margin(self, runs: set[int]) -> float:
        """Not negative if these runs are slow: by the threshold, and by more than scatter explains."""
        if not runs:
            return -math.inf
        mean = float(self.loss[list(runs)].mean())
        if mean < self.threshold / 2:
            return mean - self.threshold
        return min(self.level(runs) - self.threshold, mean - self.least_shown(len(runs)))

    @cached_property
    def _possible(self) -> list[Suspect]:
        """Those whose runs are slow, with next to none that is clearly faster than the rest and as fast as usual."""

        def fast_share(runs: set[int]) -> float:
            fast = min(max(self.threshold / 2, 2 * self.scatter), self.level(runs) - 3 * self.scatter)
            return float((self.loss[list(runs)] < fast).mean())

        slow = {suspect: runs for suspect, runs in self.taken.items() if self._margin(runs) >= 0}
        return [suspect for suspect, runs in slow.items() if fast_share(runs) <= _FAST_RUNS_ALLOWED]

    def _choose(self) -> None:
        """Takes whichever explains most of what is left, and then drops those that are slow only with others."""
        gain = self.loss - self.threshold / 2
        own = {suspect: np.array(sorted(self.taken[suspect])) for suspect in self._possible}
        while own and gain[own[best := max(own, key=lambda suspect: gain[own[suspect]].sum())]].sum() > 0:
            self.chosen.append(best)
            gain[own.pop(best)] = 0
        while self.chosen:
            uses = np.bincount([run for suspect in self.chosen for run in self.taken[suspect]])
            margins = [self._margin({run for run in self.taken[it] if uses[run] == 1}) for it in self.chosen]
            if min(margins) >= 0:
                return
            del self.chosen[int(np.argmin(margins))]

"""The search for one cluster's parameters."""

from typing import NamedTuple

import numpy as np

from workbench.simulation.evaluate import Runner, evaluate
from workbench.studies.fit.critical_path import CriticalPath, TimesAlone
from workbench.studies.fit.fitting import Unknown, best_fit
from workbench.studies.fit.training_runs import SOFTWARE, ClusterValues, MeasuredRun

_UNKNOWNS = ClusterValues(
    matrix_efficiency=Unknown(0.72, 0.02, 1.0, spread=0.25),
    fp8_efficiency=Unknown(0.6, 0.02, 1.0, spread=0.25),
    memory_efficiency=Unknown(0.7, 0.02, 1.0, spread=0.5),
    launch_us=Unknown(500.0, 1.0, 1e5, spread=1.5),
    scale_up_efficiency=Unknown(0.7, 0.02, 1.0, spread=0.4),
    nic_efficiency=Unknown(0.7, 0.005, 1.0, spread=0.7),
    startup_us=Unknown(30.0, 0.1, 1e5, spread=1.5),
    unstated_nic_gbps=Unknown(200.0, 0.1, 1e4, spread=2.0),
)
USUAL = ClusterValues(*(unknown.usual for unknown in _UNKNOWNS))
# A hidden transfer or a launch that keeps up has no slope, so the search also starts where each of them matters.
_STARTS: tuple[dict[str, float], ...] = ({}, {"launch_us": 3000.0}, {"nic_efficiency": 0.1, "unstated_nic_gbps": 20.0})
MISFIT = 0.15
_MOST_CORRECTIONS, _SETTLED = 4, 0.01


class ClusterFit(NamedTuple):
    """`unseen` names the parameters on which no run's time depends.

    `stretch` has each run's simulated time over its longest path, which is 1 where that was not checked.
    """

    software: str
    parameters: ClusterValues
    cost: float
    unseen: tuple[str, ...]
    stretch: np.ndarray


class ClusterRuns:
    """Measured runs, made ready once for fits to any of them."""

    def __init__(self) -> None:
        self.runs: list[MeasuredRun] = []
        self._paths: dict[str, list[CriticalPath]] = {software: [] for software in SOFTWARE}

    def add(self, run: MeasuredRun) -> None:
        self.runs.append(run)
        times_alone = TimesAlone(run, USUAL)
        for software, paths in self._paths.items():
            paths.append(CriticalPath(run, software, USUAL, times_alone))

    def fit(self, rows: np.ndarray) -> ClusterFit:
        """The best of all kinds of software, for the runs with these numbers."""
        plain = np.ones(len(self.runs))
        best = min((self._fit_of(software, rows, plain) for software in SOFTWARE), key=lambda fit: round(fit.cost, 3))
        # The longest path times each collective alone. Where that is far off, simulations correct it.
        crowded = [row for row in rows if self._paths[best.software][row].is_crowded]
        for _ in range(_MOST_CORRECTIONS if crowded else 0):
            jobs = [self.runs[row].job(best.software, best.parameters) for row in crowded]
            simulated_s = [outcome.jct_s for outcome in evaluate(jobs, Runner(progress=False))]
            stretch = plain.copy()
            stretch[crowded] = simulated_s / self._paths_s(best)[crowded]
            if np.allclose(stretch, best.stretch, rtol=_SETTLED):
                break
            best = self._fit_of(best.software, rows, stretch)
        return best

    def misfits(self, fit: ClusterFit) -> list[str]:
        """The names of the runs that a fit misses by more than `MISFIT`."""
        timed = zip(self.runs, self._paths_s(fit) * fit.stretch, strict=True)
        return [run.name for run, step_s in timed if abs(step_s / run.row["step_s"] - 1) > MISFIT]

    def _paths_s(self, fit: ClusterFit) -> np.ndarray:
        given = ClusterValues(*np.array(fit.parameters)[:, None])
        return np.concatenate([path.step_s(given) for path in self._paths[fit.software]])

    def _fit_of(self, software: str, rows: np.ndarray, stretch: np.ndarray) -> ClusterFit:
        def predict(points: np.ndarray) -> np.ndarray:
            given = ClusterValues(*points)
            return np.array([self._paths[software][row].step_s(given) * stretch[row] for row in rows])

        measured_s = np.array([self.runs[row].row["step_s"] for row in rows])
        found = best_fit(predict, measured_s, _UNKNOWNS._asdict(), _STARTS)
        return ClusterFit(software, ClusterValues(**found.values), found.cost, found.unseen, stretch)

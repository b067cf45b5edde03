"""The search for one cluster's parameters."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from workbench.studies.fit.critical_path import CriticalPath, TimesAlone
from workbench.studies.fit.training_runs import SOFTWARE, Parameters, Run

USUAL = Parameters(0.72, 0.6, 0.7, 500.0, 0.7, 0.7, 30.0, 200.0)
_LEAST = Parameters(0.02, 0.02, 0.02, 1.0, 0.02, 0.005, 0.1, 0.1)
_MOST = Parameters(1.0, 1.0, 1.0, 1e5, 1.0, 1.0, 1e5, 1e4)
# How far clusters differ, in natural logarithms. This holds a parameter near USUAL where the runs say little of it.
_SPREAD = Parameters(0.25, 0.25, 0.5, 1.5, 0.4, 0.7, 1.5, 2.0)
# A hidden transfer or a launch that keeps up has no slope, so the search also starts where each of them matters.
_STARTS = (USUAL, USUAL._replace(launch_us=3000.0), USUAL._replace(nic_efficiency=0.1, unstated_nic_gbps=20.0))
_NOISE = 0.02  # Errors beyond this count by their size and not its square, so that an odd run does not rule the fit.
_NUDGE = 1e-4
MISFIT = 0.15


class Fit(NamedTuple):
    """`unseen` names the parameters on which no run's time depends."""

    software: str
    parameters: Parameters
    cost: float
    unseen: tuple[str, ...]


class Cluster:
    """Measured runs, made ready once for fits to any of them."""

    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._paths: list[dict[str, CriticalPath]] = []

    def add(self, run: Run) -> None:
        self.runs.append(run)
        times_alone = TimesAlone(run, USUAL)
        self._paths.append({software: CriticalPath(run, software, USUAL, times_alone) for software in SOFTWARE})

    def fit(self, rows: np.ndarray) -> Fit:
        """The best of all kinds of software and all starts, for the runs with these numbers."""
        fits = (self._search(rows, software, start) for software in SOFTWARE for start in _STARTS)
        return min(fits, key=lambda fit: round(fit.cost, 3))

    def misfits(self, fit: Fit) -> list[str]:
        """The names of the runs that a fit misses by more than `MISFIT`."""
        given = Parameters(*np.array(fit.parameters)[:, None])
        return [
            run.name
            for run, paths in zip(self.runs, self._paths, strict=True)
            if abs(paths[fit.software].step_s(given).item() / run.row["step_s"] - 1) > MISFIT
        ]

    def _search(self, rows: np.ndarray, software: str, start: Parameters) -> Fit:
        paths = [self._paths[row][software] for row in rows]
        measured_s = np.array([self.runs[row].row["step_s"] for row in rows])

        @lru_cache(maxsize=1)
        def residuals_and_slopes(*point: float) -> tuple[np.ndarray, np.ndarray]:
            logs = np.array(point)[:, None] + _NUDGE * np.eye(len(point), len(point) + 1)
            given = Parameters(*np.exp(logs))
            errors = np.log(np.array([path.step_s(given) for path in paths]) / measured_s[:, None]) / _NOISE
            softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors)))
            values = np.concatenate([softened, (logs - np.log(USUAL)[:, None]) / np.array(_SPREAD)[:, None]])
            return values[:, -1], (values[:, :-1] - values[:, -1:]) / _NUDGE

        found = least_squares(
            lambda logs: residuals_and_slopes(*logs)[0],
            np.log(start),
            lambda logs: residuals_and_slopes(*logs)[1],
            bounds=(np.log(_LEAST), np.log(_MOST)),
            x_scale=np.array(_SPREAD),
            ftol=1e-4,
            max_nfev=40,
        )
        is_unseen = np.abs(found.jac[: len(rows)]).max(axis=0) < 1e-3
        unseen = tuple(name for name, flat in zip(Parameters._fields, is_unseen, strict=True) if flat)
        return Fit(software, Parameters(*np.exp(found.x).tolist()), found.cost, unseen)

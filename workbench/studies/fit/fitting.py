"""The one search for the values that make predicted times match measured ones."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

_NOISE = 0.02  # Errors beyond this count by their size and not its square, so that an odd run does not rule the fit.
_NUDGE = 1e-4
_NO_SLOPE = 1e-3


class Unknown(NamedTuple):
    """`spread` is how far clusters differ, in natural logarithms. It holds a value that the runs say little of."""

    usual: float
    least: float
    most: float
    spread: float


class BestFit(NamedTuple):
    """`unseen` names the unknowns on which no run's time depends."""

    values: dict[str, Any]
    cost: float
    unseen: tuple[str, ...]


def best_fit(
    predict: Callable[[np.ndarray], np.ndarray],
    measured: np.ndarray,
    unknowns: Mapping[str, Unknown],
    starts: Iterable[Mapping[str, float]] = ({},),
) -> BestFit:
    """The best of a Gauss-Newton descent from each start, on the logarithms of the values and of the times.

    Args:
        predict: From values with shape (unknowns, points) to times with shape (runs, points).
        measured: Each run's time.
        unknowns: What is fitted, in the order of the rows that `predict` takes.
        starts: Where each descent begins. A value that one leaves out is the usual one.
    """
    usual, least, most, spread = np.array(list(unknowns.values())).T
    usual_logs = np.log(np.clip(usual, least, most))

    @lru_cache(maxsize=1)
    def residuals_and_slopes(*point: float) -> tuple[np.ndarray, np.ndarray]:
        # Downwards, so that no efficiency passes 1.
        logs = np.array(point)[:, None] - _NUDGE * np.eye(len(point), len(point) + 1)
        errors = np.log(predict(np.exp(logs)) / measured[:, None]) / _NOISE
        softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors)))
        values = np.concatenate([softened, (logs - usual_logs[:, None]) / spread[:, None]])
        return values[:, -1], (values[:, -1:] - values[:, :-1]) / _NUDGE

    def descent(start: Mapping[str, float]) -> BestFit:
        begin = [start.get(name, unknown.usual) for name, unknown in unknowns.items()]
        found = least_squares(
            lambda logs: residuals_and_slopes(*logs)[0],
            np.log(np.clip(begin, least, most)),
            lambda logs: residuals_and_slopes(*logs)[1],
            bounds=(np.log(least), np.log(most)),
            x_scale=spread,
            ftol=1e-4,
            max_nfev=40,
        )
        is_unseen = np.abs(found.jac[: len(measured)]).max(axis=0) < _NO_SLOPE
        unseen = tuple(name for name, is_flat in zip(unknowns, is_unseen, strict=True) if is_flat)
        return BestFit(dict(zip(unknowns, np.exp(found.x).tolist(), strict=True)), found.cost, unseen)

    return min(map(descent, starts), key=lambda fit: round(fit.cost, 3))

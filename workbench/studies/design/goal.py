"""What makes one design better than another, for `optimize` and `choose_fabric` alike."""

import math
from dataclasses import dataclass

import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError

_DIGITS = 10  # Those beyond differ only by rounding.


@dataclass(frozen=True)
class Goal:
    """The cheapest design within `max_slowdown`, the fastest within `budget`, or else the least cost for its work."""

    max_slowdown: float | None = None
    budget: float | None = None

    def rank(self, cost: float, slowdown: float) -> tuple[float, float, float]:
        """The least is best: how far the goal is missed, then what is minimised, then what breaks a tie."""
        if slowdown == math.inf:
            return math.inf, math.inf, cost
        if self.budget is not None:
            return max(_rounded(cost) - self.budget, 0), _rounded(slowdown), _rounded(cost)
        if self.max_slowdown is not None:
            return max(_rounded(slowdown) - _rounded(self.max_slowdown), 0), _rounded(cost), _rounded(slowdown)
        return 0, _rounded(cost * slowdown), _rounded(cost)


def checked_slowdown(max_slowdown: float | None) -> float | None:
    if max_slowdown is not None and number(max_slowdown, "max_slowdown") < 1:
        raise WorkbenchError(f"max_slowdown is a factor of at least 1, not {max_slowdown}. For 5%, give 1.05.")
    return None if max_slowdown is None else float(max_slowdown)


def with_frontier(designs: pl.DataFrame) -> pl.DataFrame:
    """The cheapest first, with `on_frontier` for those that are faster than all that cost no more."""
    slowdown = pl.col("slowdown").round_sig_figs(_DIGITS)
    in_order = designs.sort(pl.col("cost").round(2), slowdown, maintain_order=True)
    return in_order.with_columns(on_frontier=slowdown < slowdown.cum_min().shift(fill_value=math.inf))


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS - 1}e}")

"""Checks of single arguments. Each returns the value in its plain type, or says what is wrong with it."""

import math
from numbers import Real
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError


def plain_number(value: Any) -> Any:
    """A numpy scalar as Python's own; polars would cut the floats in a list that starts with a numpy integer."""
    item = getattr(value, "item", None)  # Asked first, as `isinstance` is slow on each cell of a large table.
    return item() if item is not None and isinstance(value, Real) else value


def float_array(values: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise WorkbenchError(f"{what} must be one array of numbers, with rows of equal length.") from None


def number(value: Any, what: str, *, positive: bool = False) -> float:
    """`value` as a finite float that is at least zero, or above zero if `positive`."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not real or not 0 <= plain_number(value) < 1e300 or (positive and value == 0):
        raise WorkbenchError(
            f"{what} must be a finite number {'above' if positive else 'of at least'} 0, not {value!r}."
        )
    return float(value)


def whole_number(value: Any, what: str, *, least: int = 1) -> int:
    """`value` as an int of at least `least`."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not real or not least <= value < math.inf or value != int(value):
        raise WorkbenchError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def flag(value: object, what: str) -> bool:
    if value not in (True, False):
        raise WorkbenchError(f"{what} is True or False, not {value!r}.")
    return bool(value)

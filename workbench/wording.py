"""Numbers and names as the findings word them."""

from collections.abc import Iterable

from workbench.units import TIMES

NOTICEABLE = 0.005
"""A relative difference below this is called no difference."""
_NAMED = 3


def listed(names: Iterable[object]) -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    words = [str(name) for name in names]
    if len(words) > _NAMED + 1:
        words[_NAMED:] = [f"{len(words) - _NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def percent(share: float) -> str:
    """Whole percent, with a decimal near 0 and near 100."""
    return f"{share:.0%}" if 0.0995 <= abs(share) < 0.995 else f"{share:,.1%}".replace(".0%", "%")


def change(before: float, after: float) -> str:
    """`+12%`, `-3.5%`, or from twice as much, a factor."""
    if abs(after - before) <= NOTICEABLE * before:
        return "unchanged"
    if not before:
        return "up from 0"
    ratio = float(after / before)
    return f"{ratio:,.1f}{TIMES}" if ratio >= 2 else f"{'+' * (ratio > 1)}{percent(ratio - 1)}"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.3g}:1"

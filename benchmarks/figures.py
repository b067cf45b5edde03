"""What an area's `measure()` returns, and how that is printed."""

from collections.abc import Iterable

Figure = tuple[str, str, str, bool]
"""What was measured, its value, its target if it has one, and whether that is met."""


def print_figures(figures: Iterable[Figure]) -> None:
    print("| Figure | Measured | Target | Met |\n|---|---|---|---|")
    for figure, measured, target, met in figures:
        print(f"| {figure} | {measured} | {target} | {('yes' if met else 'NO') if target else ''} |", flush=True)

"""How long the kernel takes to answer a widget's control, and to build the first view of a large fabric.

A time runs from setting the control to having the new figures and tables serialised; it leaves out the browser's
painting. Each control visits its values on one panel to compile what they need, and is timed on a fresh one.
"""

from functools import partial

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import timed

CONTROL_TARGET_S = 0.3
FIRST_VIEW_TARGET_S = 2.0
MOVES = {
    "oversubscription": [2, 4, 8],
    "link_gbps": [200, 800],
    "routing": ["spray", "ecmp"],
    "size": ["64MiB", "4GiB"],
    "failed_links": [["leaf0--spine0"], ["leaf0--spine0", "leaf1--spine3"]],
    "collective": ["all_gather", "all_reduce"],
    "algorithm": ["tree"],
}


def _slowest_move_s(widget: object, moves: dict[str, list]) -> float:
    times = []
    for control, values in moves.items():
        for value in values:
            times.append(timed(partial(setattr, getattr(widget, control), "value", value))[0])
            if widget.error:
                raise RuntimeError(widget.error)
    return max(times)


def _what_if(fabric: wb.Fabric, collective: str, ranks: int) -> wb.WhatIf:
    panel = wb.WhatIf(fabric)
    panel.collective.value, panel.ranks.value = collective, ranks
    return panel


def measure() -> list[Figure]:
    fabric = wb.clos(1024, 32, 16)
    result = wb.simulate(fabric, wb.all_reduce(1024, "1GiB"))
    explorer_moves = {
        "color": ["tier", "utilization"],
        "time": [result.jct_s * 1e3 / 2],
        "search": ["host700"],
        "source": ["host0"],
        "target": ["host1023"],
    }
    cases = {
        "What-if panel, ring all-reduce on all": (lambda: _what_if(fabric, "all_reduce", 1024), MOVES),
        "What-if panel, all-to-all on 128": (lambda: _what_if(fabric, "all_to_all", 128), MOVES),
        "Explorer": (lambda: wb.FabricExplorer(fabric, result), explorer_moves),
    }
    times = []
    for name, (build, moves) in cases.items():
        _slowest_move_s(build(), moves)
        times.append((f"{name}: slowest control, 1,024 endpoints", _slowest_move_s(build(), moves), CONTROL_TARGET_S))
    large = wb.clos(2048, 32, gpus_per_host=8, nics_per_host=8, rail_optimized=True, leaves_per_pod=32)
    first_view_s, _ = timed(partial(wb.FabricExplorer, large))
    times.append(("Explorer: first view, 16,384 endpoints", first_view_s, FIRST_VIEW_TARGET_S))
    return [
        (name, f"{seconds * 1e3:.0f} ms", f"{target_s * 1e3:.0f} ms", seconds <= target_s)
        for name, seconds, target_s in times
    ]


if __name__ == "__main__":
    print_figures(measure())

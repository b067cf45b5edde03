"""Selene's compute fabric (666 switches, 3,675 HCAs): loading, drawing, and a ring all-reduce with its sensitivity."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import workbench as wb

Answer = TypeVar("Answer")

SAMPLES = Path(os.environ.get("WORKBENCH_SAMPLES", Path(__file__).parents[2] / "shared" / "samples"))
SELENE = SAMPLES / "infiniband" / "ibnetdiscover" / "selene-compute.txt.gz"
LOAD_TARGET_S, STUDY_TARGET_S, MOST_BOXES = 2, 20, 150


def timed(work: Callable[[], Answer]) -> tuple[Answer, float]:
    started_s = time.perf_counter()
    return work(), time.perf_counter() - started_s


def measure() -> list[tuple[str, str, str, bool]]:
    """First calls, so compilation counts. The libraries are imported before the clock starts."""
    read_fabric = wb.read_fabric
    fabric, load_s = timed(lambda: read_fabric(SELENE))
    figure, draw_s = timed(lambda: wb.plot_fabric(fabric))
    boxes = len(next(figure.select_traces({"name": "boxes"})).x)
    rows = [
        ("Selene: load", f"{load_s:.2f} s", f"at most {LOAD_TARGET_S} s", load_s <= LOAD_TARGET_S),
        ("Selene: draw", f"{boxes} boxes in {draw_s:.2f} s", f"at most {MOST_BOXES} boxes", boxes <= MOST_BOXES),
    ]
    ring = wb.all_reduce(fabric.endpoints, "1GiB")
    for routing in ("ecmp", "spray"):
        (_, table), study_s = timed(
            lambda routing=routing: (
                wb.simulate(fabric, ring, routing, progress=False),
                wb.sensitivity(fabric, ring, routing=routing),
            )
        )
        # Without latency, a time's elasticities over all capacities sum to -1.
        complete = table.height == fabric.links.height and abs(table["elasticity"].sum() + 1) < 1e-6
        figure_name = f"Selene: ring all-reduce over {len(fabric.endpoints):,} HCAs and per-link sensitivity, {routing}"
        rows.append(
            (figure_name, f"{study_s:.1f} s", f"at most {STUDY_TARGET_S} s", complete and study_s <= STUDY_TARGET_S)
        )
    return rows


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")

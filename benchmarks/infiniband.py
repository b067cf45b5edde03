"""Selene's compute fabric (666 switches, 3,675 HCAs): loading, drawing, and a ring all-reduce with its sensitivity."""

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import timed
from tests.support import SAMPLES

SELENE = SAMPLES / "infiniband" / "ibnetdiscover" / "selene-compute.txt.gz"
LOAD_TARGET_S, STUDY_TARGET_S, MOST_BOXES = 2, 20, 150


def measure() -> list[Figure]:
    """First calls, so compilation counts. The libraries are imported before the clock starts."""
    read_fabric = wb.read_fabric
    load_s, fabric = timed(lambda: read_fabric(SELENE))
    draw_s, figure = timed(lambda: wb.plot_fabric(fabric))
    boxes = len(next(figure.select_traces({"name": "boxes"})).x)
    rows = [
        ("Selene: load", f"{load_s:.2f} s", f"at most {LOAD_TARGET_S} s", load_s <= LOAD_TARGET_S),
        ("Selene: draw", f"{boxes} boxes in {draw_s:.2f} s", f"at most {MOST_BOXES} boxes", boxes <= MOST_BOXES),
    ]
    ring = wb.all_reduce(fabric.endpoints, "1GiB", "ring")
    for routing in ("ecmp", "adaptive"):
        study_s, (_, table) = timed(
            lambda routing=routing: (
                wb.simulate(fabric, ring, routing, "ideal", progress=False),
                wb.sensitivity(fabric, ring, routing=routing, transport="ideal"),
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
    print_figures(measure())

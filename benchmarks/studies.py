"""Sweeps against separate calls, and the optimiser against the best uniform taper."""

from collections.abc import Callable

import numpy as np

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import timed

POINTS = RANKS = 256
LEAVES, HOSTS_PER_LEAF, FLOWS = 104, 8, 2000


def measure() -> list[Figure]:
    return [*_sweeps(), *_optimize(), _scattered_experts(), _failures()]


def _failures() -> Figure:
    job = wb.Job(wb.fat_tree(160, 64), wb.all_reduce(1280, "1GB"))
    took_s, table = timed(lambda: wb.failure_impact(job, progress=False))
    measured = f"{took_s:.1f} s, with {table['like'].null_count()} of {table.height:,} simulated"
    return "Every single failure under an all-reduce on 1,280 GPUs", measured, "", True


def _sweeps() -> list[Figure]:
    def sprayed(ratio: float) -> tuple[wb.Fabric, wb.Workload]:
        return wb.clos(RANKS, 16, 8, ratio), wb.all_to_all(RANKS, "1GiB")

    def uneven(ratio: float) -> tuple[wb.Fabric, wb.Workload]:
        return wb.clos(20, 4, 2, ratio), wb.all_to_all_v(20, np.random.default_rng(0).lognormal(16, 1, (20, 20)))

    return [
        _sweep(f"Sweep of {POINTS} points of a {RANKS}-rank sprayed all-to-all", sprayed, POINTS, "spray"),
        _sweep("Sweep of 32 points of 380 uneven flows", uneven, 32, "ecmp"),
    ]


def _sweep(name: str, scenario: Callable, points: int, routing: str) -> Figure:
    ratios, repeats = np.linspace(1, 8, points), 1 + 128 // points
    wb.sweep(scenario, {"ratio": [1]})  # Loading is not timed.
    sweep_s, swept = timed(lambda: wb.sweep(scenario, {"ratio": ratios}, routing=routing, progress=False), repeats)
    separate_s, single_s = timed(lambda: [wb.simulate(*scenario(ratio), routing).jct_s for ratio in ratios], repeats)
    np.testing.assert_allclose(swept["jct_s"], single_s, rtol=1e-9)
    return name, f"{separate_s / sweep_s:.1f}x as fast as separate calls ({sweep_s:.2f} s)", "1x", separate_s > sweep_s


def _optimize() -> list[Figure]:
    """Synthetic traffic between random hosts, in two phases that each favour other leaves."""
    fabric = wb.clos(LEAVES * HOSTS_PER_LEAF, HOSTS_PER_LEAF, spines=2)
    hosts, random = np.array(fabric.endpoints), np.random.default_rng(0)

    def phase() -> wb.Workload:
        popularity = random.lognormal(0, 0.7, LEAVES).repeat(HOSTS_PER_LEAF)
        source, target = random.choice(hosts, (2, FLOWS // 2), p=popularity / popularity.sum())
        return wb.flows({"source": source[source != target], "target": target[source != target], "bytes": 1e8})

    workload = wb.sequence(phase(), phase())
    prices = wb.Prices(port=1, cable=1, cable_gbps=100)
    # The best uniform taper is the one that spends the whole budget; these 8 cables a leaf divide evenly.
    taper = wb.set_oversubscription(fabric, 4)
    budget, taper_s = (
        wb.fabric_cost(taper, prices)["cost"].sum(),
        wb.simulate(taper, workload, "spray", progress=False).jct_s,
    )
    took_s, design = timed(lambda: wb.optimize(fabric, workload, "spray", budget=budget, prices=prices, progress=False))
    return [
        (
            f"Job time of the optimised fabric ({LEAVES} free capacities) over the best uniform taper's, at equal cost",
            f"{design.jct_s / taper_s:.2f}, found in {took_s:.0f} s",
            "under 1",
            design.jct_s < taper_s and design.cost <= budget,
        )
    ]


def _scattered_experts() -> Figure:
    """Every ratio that the budget buys is tried, since more cables need not be faster."""

    def tree(ratio: float) -> wb.Fabric:
        return wb.fat_tree(64, 16, 400, 4, ratio, "none", hosts_per_leaf=2, gpu="H100")

    model = wb.ModelShape(8, 4096, 2048, sequence=4096, experts=32, experts_per_token=4)
    step = wb.training_step(model, gpu="H100", data=64, expert=16, pipeline=2, microbatches=4)
    step = step.placed(wb.place_ranks(tree(1), 128, "random"))
    prices = wb.Prices(port=1, cable=1)
    budget = wb.fabric_cost(tree(2), prices)["cost"].sum()
    taper_s = min(wb.simulate(tree(8 / uplinks), step, progress=False).jct_s for uplinks in (1, 2, 3, 4))
    took_s, design = timed(lambda: wb.optimize(tree(1), step, budget=budget, prices=prices, progress=False))
    ratio = wb.simulate(design.fabric, step, progress=False).jct_s / taper_s
    return (
        "The same for a mixture of experts scattered over half of 256 GPUs, on InfiniBand",
        f"{ratio:.2f}, found in {took_s:.0f} s",
        "under 1",
        ratio < 1 and design.cost <= budget,
    )


if __name__ == "__main__":
    print_figures(measure())

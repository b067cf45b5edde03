"""A batched sweep against separate calls, and the optimiser against the best uniform taper."""

import time

import numpy as np

import workbench as wb

POINTS = RANKS = 256
LEAVES, HOSTS_PER_LEAF, FLOWS = 104, 8, 2000


def measure() -> list[tuple[str, str, str, bool]]:
    return [*_sweep(), *_optimize()]


def _sweep() -> list[tuple[str, str, str, bool]]:
    def scenario(oversubscription: float) -> tuple[wb.Fabric, wb.Workload]:
        return wb.clos(RANKS, 16, 8, oversubscription), wb.all_to_all(RANKS, "1GiB")

    ratios = np.linspace(1, 8, POINTS)
    sweep, simulate = wb.sweep, wb.simulate  # Imports are not timed; compilation is, on both sides.
    started_s = time.perf_counter()
    swept_s = sweep(scenario, {"oversubscription": ratios}, routing="spray", progress=False)["jct_s"]
    sweep_s = time.perf_counter() - started_s
    single_s = [simulate(*scenario(ratio), routing="spray", progress=False).jct_s for ratio in ratios]
    separate_s = time.perf_counter() - started_s - sweep_s
    np.testing.assert_allclose(swept_s, single_s, rtol=1e-9)
    name = f"Sweep of {POINTS} capacity points, {RANKS}-rank sprayed all-to-all"
    return [
        (name, f"{sweep_s:.1f} s", "under 10 s", sweep_s < 10),
        (
            f"The same as {POINTS} separate calls",
            f"{separate_s / sweep_s:.1f} times as long",
            "longer",
            separate_s > sweep_s,
        ),
    ]


def _optimize() -> list[tuple[str, str, str, bool]]:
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
    started_s = time.perf_counter()
    design = wb.optimize(fabric, workload, "spray", budget=budget, prices=prices, progress=False)
    took_s = time.perf_counter() - started_s
    return [
        (
            f"Job time of the optimised fabric ({LEAVES} free capacities) over the best uniform taper's, at equal cost",
            f"{design.jct_s / taper_s:.2f}, found in {took_s:.0f} s",
            "under 1",
            design.jct_s < taper_s and design.cost <= budget,
        )
    ]


if __name__ == "__main__":
    for figure in measure():
        print(*figure, sep=" | ")

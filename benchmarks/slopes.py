"""Whether gradients say what real changes of capacity do, on training steps whose transfers compete."""

from itertools import product

import numpy as np
import polars as pl

import workbench as wb
from benchmarks.figures import print_figures

STEP = 0.1
HOSTS = 32
DENSE = wb.ModelShape(16, 8192, 28672, 4096, 32_000)
EXPERTS = wb.ModelShape(8, 7168, 2048, 4096, 32_000, experts=256, experts_per_token=8)
STEPS = {
    "dense": (DENSE, {"tensor": 8, "pipeline": 4, "data": 8, "microbatches": 8, "zero": 1}),
    "sharded": (DENSE, {"data": 128, "context": 2, "microbatches": 2, "zero": 3}),
    "experts": (EXPERTS, {"data": 64, "expert": 32, "pipeline": 4, "microbatches": 16, "schedule": "dualpipe"}),
    "wide experts": (EXPERTS, {"data": 128, "expert": 64, "pipeline": 2, "microbatches": 8}),
}


def cases(seed=0):
    for network, placement, kind in product(
        ("ideal", "roce", "infiniband", "adaptive-ethernet"), ("packed", "random"), STEPS
    ):
        fabric = wb.fat_tree(HOSTS, 16, oversubscription=3, network=network)
        ranks = wb.place_ranks(fabric, 8 * HOSTS, placement, seed=seed)
        shape, degrees = STEPS[kind]
        yield (
            f"{kind}, {placement}, {network}",
            wb.Job(fabric, wb.training_step(shape, ranks=ranks, **degrees), seed=seed),
        )


def elasticities(job, gradient="auto"):
    """For each tier: from the gradient, and from runs with the tier 10% faster and slower."""
    model, tier = wb.FlowModel(job, gradient=gradient), job.fabric.links["tier"]
    time_s, slopes = model.value_and_gradient()
    for name in tier.unique(maintain_order=True):
        own = (tier == name).to_numpy()
        faster_s, slower_s = (model.jct_s(model.capacity_gbps * (1 + step * own)) for step in (STEP, -STEP))
        real = np.log(faster_s / slower_s) / np.log((1 + STEP) / (1 - STEP))
        yield name, (slopes * model.capacity_gbps)[own].sum() / time_s, real


def measure():
    rows = [(name, *row) for name, job in cases(seed=1) for row in elasticities(job)]
    table = pl.DataFrame(rows, ["case", "tier", "gradient", "real"], orient="row")
    is_near = (pl.col("gradient") - pl.col("real")).abs() <= 0.03 + 0.2 * pl.col("real").abs()
    near = table.group_by("case").agg(near=is_near.all())["near"]
    yield (
        "steps with every tier within 0.03 + 20% of real steps",
        f"{near.sum()} of {len(near)}",
        "90%",
        near.mean() >= 0.9,
    )
    largest = table["gradient"].abs().max()
    yield "the largest elasticity from a gradient", f"{largest:.2f}", "2", largest <= 2


if __name__ == "__main__":
    print_figures(measure())

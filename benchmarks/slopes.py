"""Whether gradients say what real changes of capacity do, on training steps whose transfers compete."""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import workbench as wb
from benchmarks.figures import print_figures

STEP = 0.1
HOSTS = 32
NETWORKS, PLACEMENTS = ("ideal", "roce", "infiniband", "adaptive-ethernet"), ("packed", "random")
DEEPSEEK = Path(__file__).parents[1] / "data/training/deepseek-v3.yaml"
DENSE = wb.ModelShape(16, 8192, 28672, 4096, 32_000)
EXPERTS = wb.ModelShape(8, 7168, 2048, 4096, 32_000, experts=256, experts_per_token=8)
STEPS = {
    "dense": (DENSE, {"tensor": 8, "pipeline": 4, "data": 8, "microbatches": 8, "zero": 1}),
    "sharded": (DENSE, {"data": 128, "context": 2, "microbatches": 2, "zero": 3}),
    "experts": (EXPERTS, {"data": 64, "expert": 32, "pipeline": 4, "microbatches": 16, "schedule": "dualpipe"}),
    "wide experts": (EXPERTS, {"data": 128, "expert": 64, "pipeline": 2, "microbatches": 8}),
}


def cases(seed=0):
    """Each kind of step, placement and network. The taper, the NICs' rate and the microbatches are drawn."""
    random = np.random.default_rng(seed)
    for network, placement, kind in product(NETWORKS, PLACEMENTS, STEPS):
        taper, gbps, times = (int(random.choice(values)) for values in ((1, 3, 7), (200, 400), (1, 2)))
        fabric = wb.fat_tree(HOSTS, 16, link_gbps=gbps, oversubscription=taper, network=network)
        ranks = wb.place_ranks(fabric, 8 * HOSTS, placement, seed=seed)
        shape, degrees = STEPS[kind]
        step = wb.training_step(shape, ranks=ranks, **degrees | {"microbatches": times * degrees["microbatches"]})
        yield f"{kind}, {placement}, {network}, {taper}:1", wb.Job(fabric, step, seed=seed)
    for network, placement in product(NETWORKS[1:3], PLACEMENTS):
        fabric = wb.fat_tree(256, 64, gpu="H800", oversubscription=3, network=network)
        ranks = wb.place_ranks(fabric, 2048, placement, seed=seed)
        step = wb.read_training_step(DEEPSEEK, ranks=ranks, microbatches=32)
        yield f"DeepSeek-V3, {placement}, {network}, 3:1", wb.Job(fabric, step, seed=seed)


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
    for case, tier, gradient, real in table.filter(~is_near).rows():
        yield f"outside that: {case}, {tier}", f"{gradient:.2f} for {real:.2f}", "", False
    largest = table["gradient"].abs().max()
    yield "the largest elasticity from a gradient", f"{largest:.2f}", "2", largest <= 2


if __name__ == "__main__":
    print_figures(measure())

"""Batches on the array kernel, against the local kernel on one CPU core. Run it where there is a GPU."""

import sys
from functools import partial

import numpy as np

import workbench as wb
from benchmarks.cases import all_to_all, random_pairs
from benchmarks.figures import print_figures
from benchmarks.timing import timed

TARGET = 50
ROWS_ON_THE_CPU = 64


def _flows(case):
    return case[0], wb.flows(case[1])


def cases():
    yield "100 uneven flows", 16_384, _flows(random_pairs(100))
    yield (
        "ring and all-to-all side by side on 32 hosts",
        4096,
        (
            wb.clos(32, 8, 4, 2),
            wb.parallel(wb.all_reduce(range(32), "1GB", "ring"), wb.all_to_all(range(32), "1GB")),
        ),
    )
    yield "500 uneven flows", 4096, _flows(random_pairs(500))
    yield "all-to-all of 128 hosts", 256, _flows(all_to_all())


def measure(device="gpu"):
    yield from capacity_vectors(device)
    yield from seeds(device)


def seeds(device, count=1024):
    """Each seed is routed on the host, by either way."""
    for name, _, job in list(cases())[:3]:
        sweep = partial(wb.sweep, lambda: job, {}, seeds=count, progress=False)  # noqa: B023
        (local_s, expected), (array_s, found) = timed(sweep, 2), timed(partial(sweep, device=device), 2)
        ratio, error = local_s / array_s, (found["jct_s"] / expected["jct_s"] - 1).abs().max()
        measured = f"{ratio:.1f}x ({array_s / count * 1e6:.0f} µs each; error {error:.0e})"
        yield f"{count:,} seeds, {name}", measured, f"{TARGET}x", ratio >= TARGET


def capacity_vectors(device):
    for name, count, job in cases():
        local, array = wb.FlowModel(*job, kernel="local"), wb.FlowModel(*job, device=device)
        tiers = job[0].links["tier"].rank("dense").to_numpy()
        rows = local.capacity_gbps * np.random.default_rng(0).uniform(0.5, 1, (count, tiers.max() + 1))[:, tiers]
        local_s, expected_s = timed(lambda: local.evaluate(rows[:ROWS_ON_THE_CPU]), 2)  # noqa: B023
        array_s, found_s = timed(lambda: array.evaluate(rows), 2)  # noqa: B023
        ratio, error = (
            (local_s / ROWS_ON_THE_CPU) / (array_s / count),
            abs(found_s[:ROWS_ON_THE_CPU] / expected_s - 1).max(),
        )
        measured = f"{ratio:.1f}x ({array_s / count * 1e6:.0f} µs each; error {error:.0e})"
        yield f"{count:,} capacity vectors, {name}", measured, f"{TARGET}x", ratio >= TARGET


if __name__ == "__main__":
    print_figures(measure(*sys.argv[1:]))

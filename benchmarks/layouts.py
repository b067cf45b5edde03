"""`wb.choose_layout` against published layouts, and its speed. docs/layouts.md has these figures.

`python -m benchmarks.layouts [speed | FAMILY]...` prints a part.
"""

import sys
from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import in_new_process
from tests.support import ROOT, SAMPLES
from workbench.studies.fit.training_runs import ClusterValues, MeasuredRun

SOFTWARE = {
    "selene-2021": "plain",
    "selene-zero3": "plain",
    "selene-2022": "plain",
    "vtrain": "plain",
    "megascale": "overlapped",
    "megatron-h100": "overlapped",
    "llama3": "overlapped",
}
"""The families of GPT and Llama runs, and what their software could do. Both layouts of a job get the same."""
JOB = ("gpus", "layers", "hidden", "seq_len", "global_batch")
SHARED = ("gpu", "precision", "gradient_bytes", "scatter_gather", "fused_attention", "overlap")
MOST_S = 60

_LLAMA = f"""
model = wb.read_training_step({str(ROOT / "data/training/llama3-405b.yaml")!r}).job.model
wb.choose_layout(wb.ModelShape(4, 1024, 4096, 1024), wb.fat_tree(2), global_batch=16, simulations=2, progress=False)
"""


def saving(rows: pl.DataFrame) -> tuple[float, float]:
    """Of the quickest published layout's simulated step: what the search saves, and what it leaves unproved."""
    runs = [MeasuredRun(row, number) for number, row in enumerate(rows.rows(named=True))]
    run, software = runs[0], SOFTWARE[rows["family"][0]]
    # A step reads only the GPU's fields, which stay those of its preset.
    plain = ClusterValues(**{name: getattr(run.gpu, name, None) for name in ClusterValues._fields})
    fabric = wb.fat_tree(
        rows["gpus"][0] // 8, link_gbps=run.row["nic_gbps"] or 400, nics_per_host=run.row["nics_per_host"], gpu=run.gpu
    )
    steps = [each.step(software, plain) for each in runs]
    published_s = min(wb.simulate(fabric, step, progress=False).jct_s for step in steps)
    shared = {name: getattr(steps[0].job, name) for name in SHARED}
    choice = wb.choose_layout(
        steps[0].job.model, fabric, global_batch=run.row["global_batch"], progress=False, **shared
    )
    return 1 - choice.step_s / published_s, 1 - choice.bound_s / choice.step_s


def family_figure(family: str) -> Figure:
    runs = wb.read_training_runs(SAMPLES / "training/measured.csv")
    runs = runs.with_columns(family=pl.col("run_id").str.split("/").list.first()).filter(family=family)
    saved, unproved = np.array([saving(rows) for rows in runs.partition_by(JOB)]).T
    value = f"{saved.min():.1%} to {saved.max():.1%} quicker; within {unproved.max():.1%} of the bound"
    return f"{family}: {len(saved)} jobs, against the published layouts", value, "no slower", bool(saved.min() > -1e-9)


def speed_figures() -> Iterator[Figure]:
    """Each is a new process, which has compiled its kernels."""
    for network, target in (("infiniband", f"{MOST_S} s"), ("roce", "")):
        setup = f"{_LLAMA}fabric = wb.fat_tree(2048, network={network!r})"
        _, time_s, peak_bytes = in_new_process(
            setup, "wb.choose_layout(model, fabric, global_batch=2048, progress=False)"
        )
        value = f"{time_s:.0f} s, {peak_bytes / 1e9:.1f} GB"
        yield f"The layout of Llama 3 405B on 16,384 GPUs, {network}", value, target, not target or time_s <= MOST_S


def measure() -> Iterator[Figure]:
    yield from speed_figures()
    yield from map(family_figure, SOFTWARE)


if __name__ == "__main__":
    chosen = (speed_figures() if name == "speed" else [family_figure(name)] for name in sys.argv[1:])
    print_figures(chain.from_iterable(chosen) if sys.argv[1:] else measure())

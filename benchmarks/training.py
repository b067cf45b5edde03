"""Training steps against measured runs and traces, and their speed. docs/training-accuracy.md has the errors.

`python -m benchmarks.training [speed | accuracy | unfitted | traces | FAMILY]...` prints a part.
"""

import sys
from collections.abc import Iterator
from functools import cache
from itertools import chain, product

import polars as pl

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import ProcessCost, in_new_process
from tests.support import ROOT, SAMPLES

# The most that the mean error may be, and the median.
TARGETS = {
    "vtrain": (0.065, 0.04),
    "selene-2022": (0.022, 1),
    "selene-2021": (0.031, 1),
    "azure-fsdp": (0.081, 1),
    "selene-zero3": (0.085, 1),
    "megatron-h100": (0.059, 1),
    "dgxc-llama": (0.037, 1),
    "dgxc-gpt3": (0.023, 1),
    "dgxc-nemotron": (0.048, 1),
    "dgxc-grok": (0.029, 1),
    "mpt-h100-large": (0.029, 1),
    "mpt-h100": (0.03, 1),
    "mpt-a100-80gb": (0.055, 1),
    "mpt-a100-40gb": (0.039, 1),
    "megascale-baseline": (0.039, 1),
    "megascale": (0.062, 1),
    "torchtitan": (0.111, 1),
    "deepseek-v3": (0.15, 1),
}
LLAMA_GAIN = 2 * 400 / 430
SINGLE_HOST_EVERY = 24

_LLAMA = f"""
path = {str(ROOT / "data/training/llama3-405b.yaml")!r}
fabric = wb.fat_tree(3072, rails="none", scale_up_gbps=3600, core_oversubscription=7)
small = wb.read_training_step(path, data=2, pipeline=2, interleave=2, microbatches=2)
wb.simulate(fabric, small, "spray", "roce", progress=False)
def half(first):
    return wb.read_training_step(path, data=64, microbatches=32, ranks=range(first, first + 8192))
"""
_DEEPSEEK = f"""
path = {str(ROOT / "data/training/deepseek-v3.yaml")!r}
fabric = wb.fat_tree(256, oversubscription=3, gpu="H800", network="roce")
ranks = wb.place_ranks(fabric, 2048, "random")
wb.simulate(fabric, wb.read_training_step(path, data=64, pipeline=2, microbatches=4), progress=False)
"""


@cache
def measured() -> pl.DataFrame:
    runs = wb.read_training_runs(SAMPLES / "training/measured.csv")
    return runs.with_columns(family=pl.col("run_id").str.split("/").list.first())


@cache
def fit_of(family: str) -> wb.TrainingFit:
    return wb.calibrate_training(measured().filter(family=family), progress=False)


def _errors(label: str, predicted: pl.DataFrame, most: tuple[float, float]) -> Figure:
    errors = predicted["error"].abs()
    value = f"mean {errors.mean():.1%}, median {errors.median():.1%}, worst {errors.max():.1%}"
    target = f"mean {most[0]:.1%}" + (f", median {most[1]:.0%}" if most[1] < 1 else "")
    return label, value, target, errors.mean() <= most[0] and errors.median() <= most[1]


def family_figure(family: str) -> Figure:
    fit = fit_of(family)
    label = f"{family}: {fit.parameters['runs'].item()} runs, each left out ({fit.parameters['software'].item()})"
    return _errors(label, fit.cross_validate(progress=False), TARGETS[family])


def llama_figure() -> Figure:
    """These rows have no step time, so another H100 cluster's fit stands in."""
    runs = measured().filter(family="llama3", cp=1).sort("gpus")
    small_s, large_s = fit_of("dgxc-llama").predict(runs, progress=False)["predicted_s"]
    gain = small_s / large_s
    label = "Llama 3's gain from 8,192 to 16,384 GPUs, by the dgxc-llama fit"
    return label, f"{gain:.2f}x", f"{LLAMA_GAIN:.2f}x within 7%", abs(gain / LLAMA_GAIN - 1) <= 0.07


def unfitted_figures() -> Iterator[Figure]:
    """The two published jobs as their files describe them, with every default."""
    for name, published_tflops in (("llama3-405b", 400), ("deepseek-v3", 385)):
        step = wb.read_training_step(ROOT / f"data/training/{name}.yaml")
        job = wb.Job(wb.fat_tree(step.gpus // 8, gpu=step.job.gpu), step)
        tflops = wb.training_summary(job)["tflops_per_gpu"].item()
        is_met = abs(tflops / published_tflops - 1) <= 0.15
        yield f"{name} with no fit", f"{tflops:.0f} TFLOP/s a GPU", f"{published_tflops} within 15%", is_met


def borrowed_figure() -> Figure:
    """DeepSeek's two rows are nearly one run, so each predicts the other. Another cluster's fit is the harder test."""
    error = fit_of("dgxc-nemotron").predict(measured().filter(family="deepseek-v3")[0], progress=False)["error"].item()
    return "deepseek-v3, by the dgxc-nemotron fit", f"{error:+.1%}", "", True


def single_host_figure() -> Figure:
    runs = wb.read_training_runs(SAMPLES / "training/measured_single_host.csv")
    seen, unseen = runs[::SINGLE_HOST_EVERY], runs[SINGLE_HOST_EVERY // 2 :: SINGLE_HOST_EVERY]
    predicted = wb.calibrate_training(seen, progress=False).predict(unseen, progress=False)
    return _errors(
        f"vtrain on one host: {unseen.height} runs, from a fit to {seen.height} others", predicted, (0.102, 1)
    )


def trace_figures() -> Iterator[Figure]:
    """Neither trace says what joined its GPUs. One host with their generation's NVLink is assumed."""
    for name, scale_up_gbps in (("dlrm-8-ranks", 1200), ("ddp-rank0-of-2.json.gz", 2400)):
        trace = wb.read_trace(SAMPLES / "workload-traces/kineto" / name)
        host = wb.clos(1, 1, spines=0, gpus_per_host=8, nics_per_host=8, scale_up_gbps=scale_up_gbps)
        replayed_ms = 1e3 * wb.simulate(host, trace.workload(), transport="infiniband").jct_s
        recorded_ms = 1e3 * trace.steps.group_by("rank").agg(pl.sum("recorded_s")).sort("rank")["recorded_s"]
        recorded = ", ".join(f"{each:.1f}" for each in recorded_ms)
        yield f"Trace {name}", f"replayed in {replayed_ms:.1f} ms; recorded, by rank: {recorded} ms", "", True


def speed_figures() -> Iterator[Figure]:
    """Each is a new process, and includes building the step."""

    def cost(workload: str, routing: str) -> ProcessCost:
        return in_new_process(_LLAMA, f"wb.simulate(fabric, {workload}, {routing!r}, 'roce', progress=False)")

    for (routing, most_s), placement in product((("spray", 10), ("ecmp", 60)), ("packed", "random")):
        step = f"wb.read_training_step(path, ranks=wb.place_ranks(fabric, 16384, {placement!r}))"
        _, time_s, peak_bytes = cost(step, routing)
        value, is_met = f"{time_s:.1f} s, {peak_bytes / 1e9:.1f} GB", time_s <= most_s and peak_bytes <= 3e9
        yield f"Llama 3 405B on 16,384 of 24,576 GPUs, {placement}, {routing}", value, f"{most_s} s, 3 GB", is_met
    large = "wb.fat_tree(16384, 128), wb.read_training_step(path, data=1024)"
    _, time_s, peak_bytes = in_new_process(_LLAMA, f"wb.simulate({large}, progress=False)")
    value, is_met = f"{time_s:.1f} s, {peak_bytes / 1e9:.1f} GB", time_s <= 10 and peak_bytes <= 4e9
    yield "Llama 3 405B on 131,072 GPUs, with its fabric and every default", value, "10 s, 4 GB", is_met
    _, time_s, _ = in_new_process(_DEEPSEEK, "wb.simulate(fabric, wb.read_training_step(path, ranks=ranks))")
    yield "DeepSeek-V3 on shuffled hosts at 3:1, hashed", f"{time_s:.1f} s", "12 s", time_s <= 12
    one_s, two_s = (cost(jobs, "spray").code_s for jobs in ("half(0)", "wb.parallel(half(0), half(8192))"))
    value = f"{two_s / one_s:.1f}x ({two_s:.1f} s against {one_s:.1f} s)"
    yield "Two 8,192-GPU jobs side by side, against one", value, "3x", two_s <= 3 * one_s


def accuracy_figures() -> Iterator[Figure]:
    yield from map(family_figure, TARGETS)
    yield llama_figure()
    yield borrowed_figure()
    yield single_host_figure()
    yield from unfitted_figures()


def measure() -> Iterator[Figure]:
    yield from speed_figures()
    yield from accuracy_figures()
    yield from trace_figures()


if __name__ == "__main__":
    parts = {"all": measure, "speed": speed_figures, "accuracy": accuracy_figures, "traces": trace_figures}
    parts["unfitted"] = unfitted_figures
    chosen = (parts[name]() if name in parts else [family_figure(name)] for name in sys.argv[1:] or ["all"])
    print_figures(chain.from_iterable(chosen))

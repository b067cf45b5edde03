"""Time to schedule and to replay a month, and what a taper costs a cluster that about 40 jobs share."""

import sys
from collections.abc import Iterator

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.published_jobs import RECIPES
from benchmarks.timing import in_new_process, timed
from workbench.simulation.evaluate import Runner
from workbench.studies.cluster.goodput import ClusterStudy
from workbench.studies.cluster.models import models_of
from workbench.workload.training.gpus import gpu_preset

JOBS = 100_000
MANY_JOBS = {2: 0.04, 4: 0.08, 8: 0.16, 16: 0.25, 32: 0.27, 64: 0.2}
# A replay of a few jobs first, so that the kernels are loaded.
_MONTH = """
small = wb.fat_tree(8)
wb.replay(wb.job_stream(8, days=1), small, period="all", moments=1, progress=False)
fabric = wb.fat_tree({hosts}, 128, hosts_per_leaf=32, oversubscription={ratio}, network={network!r})
history = wb.schedule(wb.job_stream({hosts}), fabric, progress=False)
"""
_REPLAY = """
low, high = wb.replay(history, fabric, period="all", progress=False).goodput_range
assert high - low <= 0.02
"""


def cluster(ratio: float = 1, network: str = "infiniband") -> wb.Fabric:
    return wb.fat_tree(512, 128, hosts_per_leaf=32, oversubscription=ratio, network=network)


def scheduling() -> Iterator[Figure]:
    fabric, per_day = cluster(), wb.job_stream(512, days=100, sizes="research").applications.height / 100
    stream = wb.job_stream(512, days=1.01 * JOBS / per_day, sizes="research")
    wb.schedule(wb.job_stream(8, days=1), fabric)
    for rule in ("tree", "block", "consecutive", "random"):
        seconds, history = timed(lambda rule=rule: wb.schedule(stream, fabric, rule, progress=False))
        what = f"Schedule {history.applications.height:,} jobs on 512 hosts, {rule} rule"
        yield what, f"{seconds:.1f} s", "10 s", seconds <= 10


def month(hosts: int, most_s: float) -> Iterator[Figure]:
    for network, ratio in (("infiniband", 8), ("roce", 4)):
        cost = in_new_process(_MONTH.format(hosts=hosts, ratio=ratio, network=network), _REPLAY)
        what = f"Replay a month on {8 * hosts:,} GPUs to ±1%, {network} at {ratio}:1"
        measured = f"{cost.code_s:.0f} s, {cost.peak_bytes / 1e9:.1f} GB"
        yield what, measured, f"{most_s:g} s, 4 GB", cost.code_s <= most_s and cost.peak_bytes <= 4e9


def tapers() -> Iterator[Figure]:
    stream = wb.job_stream(512, sizes=MANY_JOBS)
    for network, rule, ratios in (
        ("adaptive-ethernet", "tree", (1, 2, 4, 8)),
        ("adaptive-ethernet", "consecutive", (4, 8)),
        ("adaptive-ethernet", "random", (8,)),
        ("roce", "tree", (1, 2, 4, 8)),
    ):
        fabrics = [cluster(ratio, network) for ratio in ratios]
        table = wb.compare_goodput(stream, fabrics, rule, failures=False, moments=8, progress=False)
        for ratio, row in zip(ratios, table.iter_rows(named=True), strict=True):
            measured = "{goodput:.3f} ({goodput_low:.3f} to {goodput_high:.3f})".format(**row)
            measured += f"; each alone {1 - row['placement_loss']:.3f}"
            yield f"Goodput at {ratio}:1, {network}, {rule} rule", measured, "", True


def traffic() -> Iterator[Figure]:
    """What the default models and the published recipes send between hosts, on 512 GPUs under one leaf."""
    fabric = wb.fat_tree(64, 128, network="adaptive-ethernet")
    steps = {model.name: model.step_for(512, 8) for model in models_of(None, gpu_preset("H100"))}
    for name, step in (steps | {name: recipe(512) for name, recipe in RECIPES.items()}).items():
        sent_bytes = wb.simulate(fabric, step, progress=False).links.filter(tier="host-leaf")["forward_bytes"].sum()
        yield f"Bytes between hosts for each MFLOP, {name}", f"{sent_bytes / step.model_flops * 1e6:.0f}", "", True


def causes() -> Iterator[Figure]:
    """One thing changes at a time."""
    fabrics = {
        "4,096 GPUs, 105 hosts to a leaf at 7:1": wb.fat_tree(
            512, 128, oversubscription=7, network="adaptive-ethernet"
        ),
        "1,024 GPUs, 49 at 7:1": wb.fat_tree(128, 64, oversubscription=7),
        "4,096 GPUs, 32 at 8:1": cluster(8, "adaptive-ethernet"),
    }
    cases: dict[str, tuple[dict, dict]] = {
        "the defaults": ({}, {}),
        "smaller jobs that always queue": ({"sizes": MANY_JOBS, "load": 1.2}, {}),
        "random placement": ({}, {"placement": "random"}),
        "hosts in a random order": ({}, {"shuffled": True}),
        "all wide-moe": ({}, {"models": "wide-moe"}),
        **{name: ({}, {"models": {recipe: 1}}) for name, recipe in RECIPES.items()},
    }
    for case, (stream, options) in cases.items():
        for name, fabric in fabrics.items():
            jobs = wb.job_stream(len(fabric.endpoints) // 8, **stream)
            study = ClusterStudy(jobs, fabric, failures=False, runner=Runner(progress=False), **options)
            (found,) = study.goodputs([fabric], moments=8 if case in RECIPES else 32)
            yield f"Goodput on {name}, {case}", f"{found.mean:.3f} ± {found.margin:.3f}", "", True


PARTS = {
    "scheduling": scheduling,
    "month": lambda: month(512, 30),
    "large": lambda: month(4096, 300),
    "tapers": tapers,
    "traffic": traffic,
    "causes": causes,
}


def measure(parts: list[str] | None = None) -> Iterator[Figure]:
    for name in parts or PARTS:
        yield from PARTS[name]()


if __name__ == "__main__":
    print_figures(measure(sys.argv[1:]))

"""The flow engine beside SimGrid, its gradients, its first answer and its scale."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import workbench as wb
from benchmarks import simgrid
from benchmarks.cases import CASES
from benchmarks.figures import print_figures
from benchmarks.timing import in_new_process, timed

TARGETS = {"all-to-all": (50, None), "permutation": (50, None), "uneven all-to-all": (2, 10), "random pairs": (5, 10)}
REPEATS = 5
RING_RANKS = (328, 3277, 32_768, 131_072)
PAIR_RANKS = (102, 324, 1024)
LOAD_LIBRARIES = "wb.simulate, wb.clos"


def beside_simgrid(name, peer, device):
    fabric, table = CASES[name]()
    workload, (exact_target, rough_target) = wb.flows(table), TARGETS[name]
    faster = min(("Lazy", "Full"), key=lambda optim: simgrid.run(peer, fabric, table, optim)[0])

    def simulate(on=fabric, tolerance=0.0):
        return wb.simulate(on, workload, tolerance=tolerance, device=device, progress=False)

    def errors(result):
        return np.abs(result.flows["finish_s"].to_numpy() / expected_s - 1)

    jax.clear_caches()
    first_s, _ = timed(simulate)
    # Taking turns, so that a machine whose speed drifts slows both alike.
    turns = [(simgrid.run(peer, fabric, table, faster), timed(simulate)) for _ in range(REPEATS)]
    (peer_s, expected_s), (second_s, result) = (min(runs, key=lambda run: run[0]) for runs in zip(*turns, strict=True))
    ratio, error = peer_s / second_s, errors(result).max()
    measured = f"{ratio:.1f}x ({second_s * 1e3:.0f} ms against {peer_s:.2f} s; error {error:.0e})"
    yield f"{name}, exact", measured, f"{exact_target}x", ratio >= exact_target and error < 1e-6
    if rough_target:
        rough_s, result = timed(lambda: simulate(tolerance=0.01), REPEATS + 1)
        ratio, error = peer_s / rough_s, np.quantile(errors(result), 0.99)
        measured = f"{ratio:.1f}x ({rough_s * 1e3:.0f} ms; 99% within {error:.2%})"
        yield f"{name}, tolerance 0.01", measured, f"{rough_target}x, 2%", ratio >= rough_target and error <= 0.02
    new_s, _ = timed(lambda: simulate(fabric.replace()), REPEATS)
    yield f"{name}, on a newly built fabric", f"{peer_s / new_s:.1f}x ({new_s * 1e3:.0f} ms)", "", True
    yield f"{name}, first call", f"{peer_s / first_s:.2f}x ({first_s:.1f} s)", "", True


def gradient_cost(name, device):
    fabric, table = CASES[name]()
    model = wb.FlowModel(fabric, wb.flows(table), device=device)
    with jax.enable_x64(True):
        names = ("capacity_gbps", "latency_us", "size_bytes", "compute_s")
        values = {name: jnp.asarray(getattr(model, name)) for name in names}

        def mean_fct_s(values):
            return model.mean_fct_s(**values)

        forward, gradient = jax.jit(mean_fct_s), jax.jit(jax.grad(mean_fct_s))
        forward_s, gradient_s = (
            timed(lambda f=f: jax.block_until_ready(f(values)), REPEATS)[0] for f in (forward, gradient)
        )
    ratio = gradient_s / forward_s
    return f"{name}, gradient", f"{ratio:.1f} forward runs ({gradient_s * 1e3:.0f} ms)", "10", ratio <= 10


def first_answer(device):
    small = f"wb.simulate(wb.clos(16, 4, 2, 2), wb.all_to_all(16, '1GB'), device={device!r}).jct_s"
    with tempfile.TemporaryDirectory() as folder:
        cached = f"wb.enable_compilation_cache({folder!r}); {small}"
        (import_s, cold_s, _), (_, warm_s, _) = (in_new_process(LOAD_LIBRARIES, cached) for _ in range(2))
    yield "import workbench", f"{import_s:.2f} s", "1 s", import_s < 1
    yield "small case, first call", f"{cold_s:.2f} s", "3 s", cold_s < 3
    yield "small case, first call with the persistent cache", f"{warm_s:.2f} s", "1 s", warm_s < 1


def scale(device):
    ring = "wb.simulate(wb.clos({0}, 32, 32, leaves_per_pod=32), wb.all_reduce({0}, '1GiB'), {1!r}, device={2!r}).jct_s"
    pairs = "wb.simulate(wb.clos({0}, 32, 16, 2), wb.all_to_all({0}, '1GiB'), 'spray', device={1!r}).jct_s"
    cases = [
        *((f"three-tier ring, {n:,} ranks", ring.format(n, "ecmp", device), 20 * (n == 32_768)) for n in RING_RANKS),
        ("three-tier ring, 32,768 ranks, sprayed", ring.format(32_768, "spray", device), 20),
        *(
            (f"sprayed all-to-all, {n * (n - 1):,} flows", pairs.format(n, device), 10 * (n == 1024))
            for n in PAIR_RANKS
        ),
    ]
    for figure, code, target_s in cases:
        _, seconds, peak_bytes = in_new_process(LOAD_LIBRARIES, code)
        peak_gb = peak_bytes / 1e9
        met = not target_s or (seconds <= target_s and peak_gb <= 4)
        yield figure, f"{seconds:.2f} s, {peak_gb:.2f} GB", f"{target_s} s, 4 GB" if target_s else "", met

    fabric, body = wb.clos(128, 16, 8, 2), wb.sequence(wb.compute(0.1), wb.all_to_all(128, "1GiB"))
    once_s, million_s = (
        timed(lambda n=n: wb.simulate(fabric, wb.repeat(body, n), device=device), REPEATS + 1)[0] for n in (1, 10**6)
    )
    yield "a million iterations over one", f"{million_s / once_s:.2f}x", "about 1x", million_s < 1.5 * once_s


def measure(device=None):
    with tempfile.TemporaryDirectory() as folder:
        peer = simgrid.build(Path(folder))
        rows = [row for name in CASES for row in beside_simgrid(name, peer, device)]
    return [*rows, *(gradient_cost(name, device) for name in CASES), *first_answer(device), *scale(device)]


if __name__ == "__main__":
    print_figures(measure())

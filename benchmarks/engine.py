"""The flow engine beside SimGrid, its two kernels, its gradients and its scale."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import workbench as wb
from benchmarks import simgrid
from benchmarks.cases import CASES
from benchmarks.figures import print_figures
from benchmarks.timing import in_new_process, timed
from workbench.engine.local.driver import compile_kernel

TARGET = 50
TURNS, REPEATS = 3, 5
RING_RANKS = (32_768, 131_072)
PAIR_RANKS = (324, 1024)
LOAD_LIBRARIES = "wb.simulate(wb.clos(8, 4), wb.all_to_all(8, 1))"


def beside_simgrid(name, peer, device):
    fabric, table = CASES[name]()
    workload, faster = wb.flows(table), simgrid.faster_setting(peer, fabric, table)

    def on_a_new_fabric():
        return timed(partial(wb.simulate, fabric.replace(), workload, device=device, progress=False))

    # Taking turns, so that a machine whose speed drifts slows both alike.
    peer_runs, own_runs = [], []
    for _ in range(TURNS):
        peer_runs.append(simgrid.run(peer, fabric, table, faster))
        own_runs += [on_a_new_fabric(), on_a_new_fabric()]
    (peer_s, expected_s), (own_s, result) = (min(runs, key=lambda run: run[0]) for runs in (peer_runs, own_runs))
    ratio, error = peer_s / own_s, np.abs(result.flows["finish_s"].to_numpy() / expected_s - 1).max()
    measured = f"{ratio:.0f}x ({own_s * 1e3:.0f} ms against {peer_s:.2f} s, {faster}; error {error:.0e})"
    yield f"{name}, beside SimGrid {simgrid.version()}", measured, f"{TARGET}x", ratio >= TARGET and error < 1e-9

    with tempfile.TemporaryDirectory() as folder:
        setup = (
            f"wb.enable_compilation_cache({folder!r}); from benchmarks.cases import CASES\n"
            f"fabric, table = CASES[{name!r}](); workload = wb.flows(table)"
        )
        call = f"wb.simulate(fabric, workload, device={device!r}, progress=False)"
        first_s = [in_new_process(setup, call).code_s for _ in range(2)][-1]
    yield f"{name}, first call", f"{peer_s / first_s:.1f}x ({first_s:.2f} s)", "1x", first_s < peer_s


def kernels(name, device):
    fabric, table = CASES[name]()
    simulate = partial(wb.simulate, fabric, wb.flows(table), progress=False)
    local_s, exact = timed(partial(simulate, kernel="local"), REPEATS)
    array_s, _ = timed(partial(simulate, kernel="array", device=device), 2)
    yield f"{name}, array kernel over local", f"{array_s / local_s:.1f}x ({array_s * 1e3:.0f} ms)", "", True
    for kernel, exact_s in (("local", local_s), ("array", array_s)) if name == "uneven all-to-all" else ():
        rough_s, rough = timed(partial(simulate, kernel=kernel, tolerance=0.01), REPEATS)
        error = (rough.flows["finish_s"] / exact.flows["finish_s"] - 1).abs().quantile(0.99)
        measured = f"{exact_s / rough_s:.1f}x as fast; 99% within {error:.2%}"
        yield f"{name}, {kernel} kernel, tolerance 0.01", measured, "2%", error <= 0.02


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
    return f"{name}, gradient", f"{ratio:.1f} forward runs ({gradient_s * 1e3:.0f} ms)", "5", ratio <= 5


def arrivals():
    setup = f"{LOAD_LIBRARIES}; from benchmarks.cases import poisson_arrivals; fabric, table = poisson_arrivals({{}})"
    few, many = (
        in_new_process(setup.format(count), "wb.simulate(fabric, wb.flows(table), progress=False)")
        for count in (10**5, 10**6)
    )
    ratio, peak_gb = many.code_s / few.code_s, many.peak_bytes / 1e9
    measured = f"{ratio:.1f}x ({many.code_s:.1f} s, {peak_gb:.2f} GB)"
    return "a million arrivals over 100,000", measured, "15x, 2 GB", ratio <= 15 and peak_gb <= 2


def dense():
    fabric = wb.clos(256, 16, 4, oversubscription=4)
    uneven = wb.all_to_all_v(256, np.random.default_rng(0).lognormal(16, 0.5, (256, 256)))
    took_s, _ = timed(lambda: wb.simulate(fabric.replace(), uneven, "spray", progress=False), 2)
    return "sprayed uneven all-to-all of 256 at 4:1", f"{took_s:.2f} s", "1 s", took_s < 1


def scale(device):
    tree = "wb.clos({0}, 32, 32, leaves_per_pod=32)"
    ring = "wb.simulate(" + tree + ", wb.all_reduce({0}, '1GiB', 'ring'), {1!r}, device={2!r})"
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
    compile_kernel()
    with tempfile.TemporaryDirectory() as folder:
        peer = simgrid.build(Path(folder))
        for name in CASES:
            yield from beside_simgrid(name, peer, device)
    for name in CASES:
        yield from kernels(name, device)
    yield from (gradient_cost(name, device) for name in CASES)
    yield arrivals()
    yield dense()
    yield from scale(device)


if __name__ == "__main__":
    print_figures(measure())

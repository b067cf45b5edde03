"""Compilation, devices and interruption."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import workbench as wb
from tests.model.builders import random_fabric, random_flows
from tests.support import ROOT
from workbench.engine.array import driver as array
from workbench.engine.choice import choose_engine
from workbench.engine.local import driver as local


def run_python(code, **environment):
    settings = "".join(f"os.environ[{name!r}] = {value!r}\n" for name, value in environment.items())
    done = subprocess.run(
        [sys.executable, "-c", f"import os\n{settings}{code}"], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_new_capacity_size_seed_or_failed_link_compiles_nothing(caplog):
    fabric = wb.clos(16, 4, 4, 2)
    down = fabric.links["capacity_gbps"].scatter(20, 0)
    simulate = partial(wb.simulate, kernel="array")
    jax.clear_caches()
    with jax.log_compiles():
        simulate(fabric, wb.all_to_all(16, 1e9))
        assert "run_slice" in caplog.text
        caplog.clear()
        simulate(wb.clos(16, 4, 4, 3), wb.all_to_all(16, 1e9))
        simulate(fabric, wb.all_to_all(16, 12345), seed=7, tolerance=0.01)
        assert simulate(fabric.with_capacity(down), wb.all_to_all(16, 1e9)).flows.height == 240
    assert not caplog.text


@pytest.mark.parametrize(("platform", "precision"), [("cuda", "float64"), ("cuda", "float32"), ("tpu", "float32")])
@pytest.mark.slow
def test_forward_and_gradient_programs_lower_for_accelerators(platform, precision):
    workload = wb.parallel(wb.all_to_all(8, 1e9), wb.repeat(wb.all_reduce(8, 1e8), 2))
    model = wb.FlowModel(wb.clos(8, 4, 2, 2), workload, precision=precision, kernel="array")
    for function in (model.jct_s, jax.grad(model.jct_s)):
        exported = jax.export.export(jax.jit(function), platforms=[platform])(jnp.asarray(model.capacity_gbps))
        program = exported.mlir_module()
        assert "stablehlo.while" in program
        assert "callback" not in program
        assert ("f64" in program) == (precision == "float64")


@pytest.mark.slow
def test_a_batch_is_sharded_over_forced_host_devices():
    code = """
import numpy as np, workbench as wb
model = wb.FlowModel(wb.clos(8, 4, 2, 4, latency_us=0), wb.all_to_all(8, 8e9), "spray", device="cpu", kernel="array")
print(*model.evaluate(model.capacity_gbps * np.arange(1, 7)[:, None]))
rows = {"capacity_gbps": np.tile(model.capacity_gbps, (8, 1))}
with model._traced(rows).engine.scope():
    print(len(model._batched("jct", rows)(rows).devices()))
"""
    *times_s, devices = map(float, run_python(code, XLA_FLAGS="--xla_force_host_platform_device_count=4"))
    assert devices == 4
    assert times_s == pytest.approx(16 * 8 / 400 / np.arange(1, 7))


def test_importing_the_package_loads_no_heavy_library():
    assert run_python("import sys, workbench; print(len({'jax', 'polars', 'plotly'} & set(sys.modules)))") == ["0"]


@pytest.mark.slow
def test_the_persistent_cache_is_filled(tmp_path):
    code = f"import workbench as wb; wb.enable_compilation_cache({str(tmp_path)!r})"
    code += "; wb.simulate(wb.clos(8, 4), wb.all_to_all(8, 1), kernel='array')"
    run_python(code, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
    assert list(tmp_path.glob("*run_slice*"))


@pytest.mark.parametrize(("kernel", "driver", "slicer"), [("array", array, "run_slice"), ("local", local, "advance")])
def test_an_interrupt_between_slices_leaves_the_engine_usable(monkeypatch, kernel, driver, slicer):
    fabric = random_fabric(0)
    workload = wb.flows(random_flows(fabric, 0))
    whole_s = wb.simulate(fabric, workload, kernel=kernel).jct_s
    monkeypatch.setattr(driver, "WORK_PER_SLICE", 1)
    run_slice, calls = getattr(driver, slicer), []

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run_slice(*arguments)

    interrupted_once.overloads = {"compiled": None}
    monkeypatch.setattr(driver, slicer, interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        wb.simulate(fabric, workload, kernel=kernel)
    assert not jax.config.jax_enable_x64
    assert wb.simulate(fabric, workload, kernel=kernel).jct_s == whole_s


def test_a_default_device_is_respected():
    code = """
import jax, workbench as wb
model = wb.FlowModel(wb.clos(8, 4), wb.all_to_all(8, 1e9), kernel="array")
with jax.default_device(jax.devices("cpu")[1]):
    print(*(device.id for device in model.jct_s(jax.numpy.asarray(model.capacity_gbps)).devices()))
"""
    assert run_python(code, XLA_FLAGS="--xla_force_host_platform_device_count=2") == ["1"]


@pytest.mark.parametrize(
    ("kernel", "transfers", "expected"),
    [("auto", 10**6, ("local", "cpu")), ("array", 10**4, ("array", "cpu")), ("array", 10**6, ("array", "gpu"))],
)
def test_a_gpu_is_chosen_only_for_runs_that_it_is_known_to_speed_up(monkeypatch, kernel, transfers, expected):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    engine = choose_engine(kernel, None, "float64", transfers)
    assert (engine.kernel, engine.device) == expected


def test_a_plain_run_does_not_wait_for_jax():
    assert run_python(
        "import sys, workbench as wb; wb.simulate(wb.clos(8, 4), wb.all_to_all(8, 1)); print('jax' in sys.modules)"
    ) == ["False"]


@pytest.mark.parametrize("kernel", ["array", "local"])
def test_a_repeated_sensitivity_compiles_nothing(caplog, kernel):
    wb.sensitivity(wb.clos(8, 4, 2, 2), wb.all_to_all(8, 1e9), kernel=kernel)
    with jax.log_compiles():
        for ratio in (2, 3):
            wb.sensitivity(wb.clos(8, 4, 2, ratio), wb.all_to_all(8, 1e9), kernel=kernel)
    assert not caplog.text

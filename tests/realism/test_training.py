"""Expected counts are those derived in docs/training.md."""

import polars as pl
import pytest

import workbench as wb
from tests.support import ROOT

SHAPE = {"layers": 4, "hidden": 1000, "mlp_hidden": 2000, "sequence": 500, "vocabulary": 3000}
DENSE, EXPERTS = wb.ModelShape(**SHAPE), wb.ModelShape(**SHAPE, experts=4, experts_per_token=2)
ACTIVATIONS = 500 * 1000 * 2
FORWARD_FLOPS = 500 * (4 * 2 * (4e6 + 6e6 + 500 * 1000) + 2 * 3e6)
RATE = 50e9
FABRIC = wb.clos(16, 16, latency_us=0)


def exposed(step):
    result = wb.simulate(FABRIC, step, "spray")
    table = wb.exposed_communication(result)
    assert table["exposed_s"].sum() == pytest.approx(result.jct_s)
    return dict(table.select("dimension", "exposed_s").rows())


def test_parameters_are_counted():
    assert DENSE.parameters == 4 * (4e6 + 6e6) + 6e6
    assert EXPERTS.parameters == 4 * (4e6 + 4 * 6e6) + 6e6


@pytest.mark.parametrize("microbatches", [1, 2, 5])
@pytest.mark.parametrize("overlap", [False, True])
def test_each_dimension_moves_its_bytes(microbatches, overlap):
    step = wb.training_step(EXPERTS, data=4, tensor=2, pipeline=2, expert=2, microbatches=microbatches, overlap=overlap)
    moved = dict(wb.simulate(FABRIC, step, "spray").flows.group_by("name").agg(pl.sum("bytes")).rows())
    passes = 16 * microbatches * 2  # GPUs, microbatches, layers per stage
    common, experts = (2 * 4e6 + 6e6 / 2) * 4 / 2, 2 * 2 * 6e6 * 4 / 2
    assert moved == pytest.approx(
        {
            "tensor": passes * 4 * ACTIVATIONS,
            "expert": passes * 4 * (ACTIVATIONS * 2 / 2) / 2,
            "pipeline": 2 * 4 * microbatches * ACTIVATIONS,
            "data": 16 * (1.5 * common + experts),
        }
    )


@pytest.mark.parametrize("microbatches", [1, 2, 8])
def test_a_pipeline_has_its_bubble(microbatches):
    times = exposed(wb.training_step(DENSE, pipeline=4, microbatches=microbatches, gpu_tflops=1))
    slot_s = 3 * FORWARD_FLOPS / 4 / 1e12
    sends = 2 * 3 + 2 * (microbatches - 1)
    assert times == pytest.approx(
        {"compute": microbatches * slot_s, "pipeline bubble": 3 * slot_s, "pipeline": sends * ACTIVATIONS / RATE}
    )


def test_slow_compute_hides_all_but_the_last_layers_gradients():
    reduce_s = 1.5 * DENSE.parameters * 4 / RATE
    assert exposed(wb.training_step(DENSE, data=4, gpu_tflops=1, overlap=False))["data"] == pytest.approx(reduce_s)
    assert exposed(wb.training_step(DENSE, data=4, gpu_tflops=1))["data"] == pytest.approx(reduce_s / 4)
    backward_s = 2 * FORWARD_FLOPS / 1e14
    assert exposed(wb.training_step(DENSE, data=4, gpu_tflops=100))["data"] == pytest.approx(reduce_s - backward_s)


def test_weight_gradients_hide_the_backward_tensor_traffic():
    assert exposed(wb.training_step(DENSE, tensor=2, gpu_tflops=1))["tensor"] == pytest.approx(8 * ACTIVATIONS / RATE)


def test_ranks_place_the_job():
    step = wb.training_step(DENSE, data=2, ranks=["host3", "host9"])
    assert set(wb.simulate(FABRIC, step).flows["source"]) == {"host3", "host9"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pipeline": 3}, "must divide the model's 4 layers"),
        ({"data": 2, "expert": 4}, "must divide data"),
        ({"data": 10**9}, "too large"),
        ({"data": 2, "ranks": 3}, "3 ranks"),
        ({"tensor": 0}, "tensor"),
        ({"gpu_tflops": 0}, "gpu_tflops"),
    ],
)
def test_bad_layouts_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.training_step(EXPERTS, **options)


@pytest.mark.parametrize(
    ("name", "changes", "dimensions"),
    [
        ("dense", {"data": 2, "tensor": 2}, {"tensor", "pipeline", "data"}),
        ("mixture-of-experts", {"data": 4, "expert": 2}, {"expert", "pipeline", "data"}),
    ],
)
def test_the_examples_run_and_plot(name, changes, dimensions):
    step = wb.read_training_step(ROOT / f"data/training/{name}.yaml", **changes, overlap=False)
    result = wb.simulate(FABRIC, step, "spray")
    figure = wb.plot_exposed_communication({"<i>": wb.exposed_communication(result)})
    assert {trace.name for trace in figure.data} == dimensions | {"compute", "pipeline bubble"}
    assert sum(trace.x[0] for trace in figure.data) == pytest.approx(result.jct_s)
    assert figure.layout.yaxis.ticktext == ("&lt;i&gt;",)


@pytest.mark.parametrize(("typed", "message"), [("tensr: 8", "'tensor'"), ("tensor:", "is empty")])
def test_a_faulty_file_names_the_line(tmp_path, typed, message):
    path = tmp_path / "job.yaml"
    path.write_text((ROOT / "data/training/dense.yaml").read_text().replace("tensor: 8", typed))
    with pytest.raises(wb.WorkbenchError, match=f"(?s)line 10.*{message}"):
        wb.read_training_step(path)

from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.training.cases import ACTIVATIONS, DENSE, EXPERTS, FABRIC, FREE, LAYER_FLOPS, OUTPUT_FLOPS, RATE, exposed

# With one token and one word, only the layers' matrices count: the two halves of a backward pass are equal.
EVEN = wb.ModelShape(layers=24, hidden=4000, mlp_hidden=8000, sequence=1, vocabulary=1)
EVEN_LAYER_S = 2 * 10 * 4000**2 / 1e9


def even_s(**options):
    return wb.simulate(FREE, wb.training_step(EVEN, gpu_tflops=1e-3, **options), "spray").jct_s


@pytest.mark.parametrize(
    ("stages", "microbatches", "interleave"),
    [(1, 1000, 1), (4, 1, 1), (4, 2, 1), (4, 9, 1), (4, 4, 2), (4, 8, 3), (2, 6, 6), (4, 10, 2)],
)
def test_the_bubble_is_p_minus_one_over_v(stages, microbatches, interleave):
    slots = microbatches + (stages - 1) / interleave
    time_s = even_s(pipeline=stages, microbatches=microbatches, interleave=interleave)
    assert time_s == pytest.approx(slots * 3 * 24 / stages * EVEN_LAYER_S, rel=1e-4)


@pytest.mark.parametrize(("stages", "microbatches"), [(2, 4), (4, 8), (6, 14), (8, 20)])
def test_dualpipe_has_its_published_bubble(stages, microbatches):
    forward, backward, weights = (share * 24 / stages * EVEN_LAYER_S for share in (1, 2, 1))
    bubble_s = (stages / 2 - 1) * ((forward + backward) + backward - 3 * weights)
    time_s = even_s(pipeline=stages, microbatches=microbatches, schedule="dualpipe")
    assert time_s == pytest.approx(microbatches * (forward + backward) + bubble_s, rel=1e-4)


def test_the_output_layer_makes_the_last_stage_the_slowest():
    times = exposed(wb.training_step(DENSE, pipeline=4, microbatches=8, gpu_tflops=1), FREE)
    layer_s, output_s = 3 * LAYER_FLOPS / 1e12, 3 * OUTPUT_FLOPS / 1e12
    assert sum(times.values()) == pytest.approx(3 * layer_s + 8 * (layer_s + output_s))
    assert times["compute"] == pytest.approx(8 * (layer_s + output_s / 4))
    assert times["pipeline bubble"] == pytest.approx(3 * layer_s + 8 * output_s * 3 / 4)


def test_one_microbatch_waits_for_every_send():
    assert exposed(wb.training_step(DENSE, pipeline=4))["pipeline"] == pytest.approx(6 * ACTIVATIONS / RATE)


def test_stages_may_be_uneven():
    llama = wb.training_step(replace(DENSE, layers=126), pipeline=16)
    assert llama.memory["layers"].to_list() == [7, *[8] * 14, 7]
    assert "uneven-pipeline" in [notice.code for notice in llama.assumptions]
    time_s = even_s(pipeline=2, microbatches=5, stage_layers=[4, 20])
    assert time_s == pytest.approx((4 + 5 * 20) * 3 * EVEN_LAYER_S, rel=1e-4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(stages=st.integers(2, 6), microbatches=st.integers(1, 20), interleave=st.integers(1, 4), overlap=st.booleans())
def test_every_microbatch_passes_every_chunk_in_order(stages, microbatches, interleave, overlap):
    step = wb.training_step(EVEN, pipeline=stages, microbatches=microbatches, interleave=interleave, overlap=overlap)
    passes = wb.pipeline_timeline(wb.simulate(FREE, step, "spray")).filter(pl.col("phase") != "send")
    chunks = list(range(stages * interleave))
    assert passes.group_by("microbatch").agg("chunk")["chunk"].to_list() == [chunks + chunks[::-1]] * microbatches
    assert passes.select((pl.col("start_s") - pl.col("finish_s").shift()).over("stage").min()).item() > -1e-12


@pytest.mark.parametrize(
    ("recompute", "extra"), [("none", 0), ("selective", 500 * 2 * 500 * 1000), ("full", LAYER_FLOPS)]
)
def test_recomputation_costs_time_but_is_not_useful_work(recompute, extra):
    result = wb.simulate(FREE, wb.training_step(DENSE, recompute=recompute, gpu_tflops=989))
    useful = 3 * (4 * LAYER_FLOPS + OUTPUT_FLOPS)
    summary = wb.training_summary(result).row(0, named=True)
    assert summary["tokens_per_s"] == pytest.approx(500 * 989e12 / (useful + 4 * extra))
    assert summary["flop_utilization"] == pytest.approx(useful / (useful + 4 * extra))


def test_slow_compute_hides_all_but_the_last_bucket():
    def data_s(**options):
        return exposed(wb.training_step(DENSE, data=4, gpu_tflops=1, **options))["data"]

    reduce_s = 1.5 * DENSE.parameters * 4 / RATE
    assert data_s(overlap=False) == data_s(bucket_size="1GB") == pytest.approx(reduce_s)
    assert data_s() == pytest.approx(reduce_s * (10 + 3) / 46)  # The first layer and the embedding.


def test_prefetching_hides_the_gathers():
    def data_s(prefetch):
        return exposed(wb.training_step(DENSE, data=4, zero=3, gradient_bytes=0, prefetch=prefetch, gpu_tflops=1))[
            "data"
        ]

    layer_s, table_s = (0.75 * weights * 2 / RATE for weights in (10e6, 3e6))
    assert data_s(0) == pytest.approx(8 * layer_s + 2 * table_s)
    assert data_s(1) == pytest.approx(table_s + layer_s)  # The embedding takes no time to hide the first layer behind.


def test_weight_gradients_hide_the_backward_tensor_traffic():
    assert exposed(wb.training_step(DENSE, tensor=2, gpu_tflops=1))["tensor"] == pytest.approx(8 * ACTIVATIONS / RATE)
    assert exposed(wb.training_step(DENSE, tensor=2, gpu_tflops=1, tensor_overlap=True))["tensor"] == pytest.approx(0)


@pytest.mark.parametrize("dense_layers", [0, 1, 2])
def test_dualpipe_hides_the_exchanges_of_paired_passes(dense_layers):
    def expert_s(schedule, microbatches):
        options = {"data": 4, "expert": 4, "pipeline": 2, "gpu_tflops": 10, "stage_layers": [2, 2]}
        model = replace(EXPERTS, vocabulary=1, dense_layers=dense_layers)
        return exposed(wb.training_step(model, schedule=schedule, microbatches=microbatches, **options))["expert"]

    microbatch_s = 2 * 4 * 0.75 * 2 * ACTIVATIONS / RATE
    assert expert_s("1f1b", 16) - expert_s("1f1b", 8) == pytest.approx(8 * microbatch_s)
    assert expert_s("dualpipe", 16) == pytest.approx(expert_s("dualpipe", 8))


def test_each_job_of_a_larger_workload_has_its_own_row():
    one = wb.training_step(DENSE, pipeline=2, microbatches=3, gpu_tflops=1)
    other = wb.training_step(DENSE, data=2, gpu_tflops=1, ranks=[8, 9])
    alone_s = [wb.simulate(FABRIC, step, "spray").jct_s for step in (one, other)]
    both = wb.simulate(FABRIC, wb.parallel(wb.sequence(wb.compute(1), wb.repeat(one, 3)), other), "spray")
    summary = wb.training_summary(both)
    assert summary["job"].to_list() == ["training step 1", "training step 2"]
    assert summary["step_s"].to_list() == pytest.approx(alone_s)
    assert wb.exposed_communication(both)["exposed_s"].sum() == pytest.approx(1 + 3 * alone_s[0])

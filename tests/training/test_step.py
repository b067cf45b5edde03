import pickle
import warnings
from dataclasses import replace

import pytest

import workbench as wb
from tests.support import ROOT
from tests.training.cases import ATTENTION, DENSE, EXPERTS, FABRIC, FREE, LAYER_FLOPS, MLP, OUTPUT_FLOPS, SHAPE, TABLE

DATA = ROOT / "data/training"


def test_parameters_are_counted():
    assert DENSE.parameters == 4 * (ATTENTION + MLP) + 2 * TABLE
    assert EXPERTS.parameters == 4 * (ATTENTION + 4 * MLP) + 2 * TABLE
    assert wb.ModelShape(**SHAPE, gated_mlp=False, tied_embeddings=True).parameters == 4 * (ATTENTION + 4e6) + TABLE
    mixed = replace(EXPERTS, dense_layers=1, dense_mlp_hidden=6000, shared_experts=1)
    assert mixed.parameters == 4 * ATTENTION + 3 * MLP + 3 * 5 * MLP + 2 * TABLE
    assert mixed.active_parameters == 4 * ATTENTION + 3 * MLP + 3 * 3 * MLP + 2 * TABLE


def test_the_published_jobs_have_their_published_sizes():
    llama, deepseek = (wb.read_training_step(DATA / name) for name in ("llama3-405b.yaml", "deepseek-v3.yaml"))
    assert (llama.gpus, llama.tokens, deepseek.gpus, deepseek.tokens) == (16_384, 2048 * 8192, 2048, 15_360 * 4096)
    assert (llama.job.model.parameters, deepseek.job.model.parameters) == pytest.approx((405e9, 671e9), rel=0.003)
    assert deepseek.job.model.active_parameters == pytest.approx(37e9, rel=0.02)
    # Its authors give 385 TFLOP/s a GPU, with causal attention, for a step of 19.926 s.
    assert deepseek.model_flops / 2048 / 19.926 == pytest.approx(385e12, rel=0.01)


def test_llama_3_gains_what_was_published_from_twice_the_gpus():
    fabric = wb.fat_tree(2048, 128, rails="none", scale_up_gbps=3600)
    small_s, large_s = (
        wb.simulate(fabric, wb.read_training_step(DATA / "llama3-405b.yaml", **layout), "spray", "roce").jct_s
        for layout in ({"data": 64, "microbatches": 32}, {"data": 128, "microbatches": 16})
    )
    assert small_s / large_s == pytest.approx(2 * 400 / 430, rel=0.07)


@pytest.mark.parametrize(("zero", "bytes_each"), [(0, 2 + 4 + 12), (1, 2 + 4 + 12 / 8)])
def test_state_takes_its_bytes_for_each_weight(zero, bytes_each):
    memory = wb.training_step(DENSE, data=8, tensor=2, zero=zero).memory.row(0, named=True)
    assert memory["total_gb"] - memory["activations_gb"] == pytest.approx(46e6 / 2 * bytes_each / 1e9)


def test_full_sharding_holds_a_shard_and_the_layers_in_use():
    memory = wb.training_step(DENSE, data=8, zero=3).memory
    expected = [2 * 2 * 10, 4 * (46 / 8 + 10), 12 * 46 / 8]
    assert [1e3 * gb for gb in memory["weights_gb", "gradients_gb", "optimizer_gb"].row(0)] == pytest.approx(expected)


@pytest.mark.parametrize("gradient_bytes", [2, 4])
def test_a_full_shard_takes_sixteen_bytes_a_weight(gradient_bytes):
    def state_gb(data):
        memory = wb.training_step(DENSE, data=data, zero=3, gradient_bytes=gradient_bytes).memory
        return (memory["total_gb"] - memory["activations_gb"]).item()

    assert state_gb(4) - state_gb(8) == pytest.approx(16 * 46e6 / 8 / 1e9)


@pytest.mark.parametrize(("microbatches", "whole_layers"), [(2, 1), (4, 3)])
def test_a_sharded_pipeline_frees_a_chunks_gradients_after_its_last_pass(microbatches, whole_layers):
    model = replace(DENSE, layers=6, vocabulary=1)
    step = wb.training_step(model, data=8, pipeline=2, interleave=3, microbatches=microbatches, zero=2)
    expected_gb = 4 * min(3, 3 / 8 + whole_layers) * (ATTENTION + MLP) / 1e9
    assert step.memory["gradients_gb"][1] == pytest.approx(expected_gb, rel=1e-3)


@pytest.mark.parametrize(("sequence_parallel", "bytes_each"), [(True, 34 / 8), (False, 10 + 24 / 8)])
def test_a_gpt_keeps_what_megatron_counts(sequence_parallel, bytes_each):
    gpt = wb.ModelShape(96, 12288, 49152, 2048, 51200, gated_mlp=False)
    options = {"tensor": 8, "pipeline": 8, "microbatches": 8, "recompute": "selective"}
    memory = wb.training_step(gpt, sequence_parallel=sequence_parallel, **options).memory
    assert memory["activations_gb"][0] == pytest.approx(12 * 8 * 2048 * 12288 * bytes_each / 1e9)


@pytest.mark.parametrize(("gpu", "mebibytes"), [("H100", 81_559), ("H200", 143_771), ("A100", 81_920)])
def test_a_gpu_has_the_memory_that_its_driver_reports(gpu, mebibytes):
    assert wb.gpu_preset(gpu).memory_gb == pytest.approx(mebibytes * 2**20 / 1e9, abs=0.05)


def test_early_stages_keep_more_microbatches():
    def kept_gb(**options):
        return wb.training_step(DENSE, pipeline=4, microbatches=8, **options).memory["activations_gb"].to_list()[:3]

    # Two norms' inputs and outputs; q, k, v and their result; gate, up and their product.
    layer_gb = 500 * 2 * (4 * 1000 + 4 * 1000 + 3 * 2000) / 1e9
    assert kept_gb() == pytest.approx([4 * layer_gb, 3 * layer_gb, 2 * layer_gb])
    assert kept_gb(recompute="full") == pytest.approx([count * 1e-3 + layer_gb for count in (4, 3, 2)])
    assert kept_gb(fused_attention=False, recompute="selective") == kept_gb() < kept_gb(fused_attention=False)


def test_a_job_that_cannot_fit_says_so_in_its_result():
    llama = wb.read_training_step(DATA / "llama3-405b.yaml")
    crammed = wb.simulate(FABRIC, wb.training_step(llama.job.model, tensor=8))
    (too_large,) = (warning for warning in crammed.warnings if warning.code == "out-of-memory")
    assert "the H100 has 85.5 GB" in too_large
    assert not wb.training_summary(crammed)["fits"].item()


@pytest.mark.parametrize(
    ("name", "published_tflops"),
    [("dense", None), ("mixture-of-experts", None), ("llama3-405b", 400), ("deepseek-v3", 385)],
)
def test_a_bundled_job_has_no_warning_and_is_near_its_published_speed(name, published_tflops):
    step = wb.read_training_step(DATA / f"{name}.yaml")
    result = wb.simulate(wb.fat_tree(step.gpus // 8, gpu=step.job.hardware), step)
    assert result.warnings == []
    assert {"lockstep", "least-memory"} <= {notice.code for notice in result.assumptions}
    if published_tflops:
        assert wb.training_summary(result)["tflops_per_gpu"].item() == pytest.approx(published_tflops, rel=0.15)


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ({"tensor": 2}, ["experts-unsplit"]),
        ({"tensor": 2, "sequence_parallel": True}, []),
        ({"pipeline": 2, "order": "tp-pp-dp"}, ["expert-order"]),
        ({"pipeline": 2, "context": 2, "order": "tp-cp-ep-pp-dp"}, []),
    ],
)
def test_a_layout_that_megatron_refuses_is_warned_of(options, codes):
    assert [each.code for each in wb.training_step(EXPERTS, data=2, expert=2, **options).warnings] == codes


@pytest.mark.parametrize("study", [wb.training_summary, wb.pipeline_timeline, wb.exposed_communication])
def test_a_study_takes_a_job_and_raises_its_warnings(study):
    job = wb.Job(FABRIC, wb.training_step(DENSE, pipeline=2, gpu=wb.gpu_preset("H100", memory_gb=0.1)))
    with pytest.warns(wb.WorkbenchWarning, match="does not fit"):
        table = study(job)
    with warnings.catch_warnings(action="error"):
        assert table.equals(study(wb.simulate(job)))


def test_a_named_gpu_sets_the_compute_time():
    gpu = wb.gpu_preset("NVIDIA H100 SXM", matrix_efficiency=0.5, fp8_efficiency=0.25, memory_gbytes_per_s=1e15)

    def time_s(**options):
        return wb.simulate(FREE, wb.training_step(DENSE, **{"gpu": gpu} | options)).jct_s

    scores_again = 4 * 500 * 500 * 1000  # A fused backward pass multiplies queries and keys once more.
    flops, in_fp8 = 3 * (4 * LAYER_FLOPS + OUTPUT_FLOPS) + scores_again, 3 * 4 * 500 * 2 * (ATTENTION + MLP)
    assert time_s() == pytest.approx(flops / 494.5e12)
    assert time_s(precision="fp8") == pytest.approx((flops - in_fp8) / 494.5e12 + in_fp8 / 494.75e12)
    assert time_s(gpu=replace(gpu, launch_us=1000)) == pytest.approx(4 * 3e-3 + 3 * OUTPUT_FLOPS / 494.5e12)


def test_fp8_pays_for_casting_what_its_products_take():
    gpu = wb.gpu_preset("H100", bf16_tflops=1e12, fp8_tflops=1e12, memory_gbytes_per_s=1000, memory_efficiency=1)
    bf16_s, fp8_s = (wb.simulate(FREE, wb.training_step(DENSE, gpu=gpu, precision=of)).jct_s for of in ("bf16", "fp8"))
    # For a token: the inputs of q-k-v, the projection, gate-up and down; and going back, their outputs' gradients.
    values = (1000 + 1000 + 1000 + 2000) + (3000 + 1000 + 4000 + 1000)
    assert fp8_s - bf16_s == pytest.approx(4 * 500 * values * 4 / 1e12)


def test_ranks_place_the_job():
    step = wb.training_step(DENSE, data=2, ranks=["host3", "host9"])
    assert set(wb.simulate(FABRIC, step).flows["source"]) == {"host3", "host9"}
    assert set(wb.simulate(FABRIC, pickle.loads(pickle.dumps(step)).placed([1, 2])).flows["source"]) == {
        "host1",
        "host2",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pipeline": 7}, "only 4 layers"),
        ({"data": 2, "expert": 4}, "must divide data"),
        ({"data": 10**9}, "too large"),
        ({"pipeline": 2, "microbatches": 10**9}, "too large"),
        ({"data": 2, "ranks": 3}, "3 ranks"),
        ({"tensor": 0}, "tensor"),
        ({"context": 3}, "must divide the sequence"),
        ({"gpu_tflops": 0}, "gpu_tflops"),
        ({"gpu": "H10"}, "Did you mean 'H100'"),
        ({"gpu": "A100", "precision": "fp8"}, "no FP8"),
        ({"zero": 4}, "0, 1, 2 or 3"),
        ({"data": 4, "shard_group": 2}, "something to shard"),
        ({"interleave": 2}, "needs a pipeline"),
        ({"pipeline": 2, "schedule": "dualpipe", "microbatches": 2}, "at least twice"),
        ({"pipeline": 2, "schedule": "1f1b", "interleave": 2}, "does not go with"),
        ({"pipeline": 2, "stage_layers": [1, 2]}, "shares 3 among 2"),
        ({"order": "tp-dp"}, "must name"),
        ({"expert_imbalance": 2}, "from 1 to expert"),
        ({"overlap": "no"}, "True or False"),
    ],
)
def test_bad_layouts_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.training_step(EXPERTS, **options)


@pytest.mark.parametrize(
    ("name", "changes", "dimensions"),
    [
        ("dense", {"data": 2, "tensor": 2}, {"tensor", "pipeline", "data", "embedding"}),
        ("mixture-of-experts", {"data": 4, "expert": 2}, {"expert", "pipeline", "data"}),
    ],
)
def test_the_examples_run_and_plot(name, changes, dimensions):
    step = wb.read_training_step(DATA / f"{name}.yaml", **changes, overlap=False)
    result = wb.simulate(FABRIC, step, "spray")
    figure = wb.plot_exposed_communication({"<i>": wb.exposed_communication(result)})
    assert {trace.name for trace in figure.data} == dimensions | {"compute", "pipeline bubble"}
    assert sum(trace.x[0] for trace in figure.data) == pytest.approx(result.jct_s)
    assert figure.layout.yaxis.ticktext == ("&lt;i&gt;",)
    timeline = wb.plot_pipeline(result, title="<b>")
    assert {bars.name: len(bars.x) for bars in timeline.data} == {
        "forward": 64,
        "backward": 64,
        "reduce gradients": 4,
    } | ({"gather weights": 4} if step.job.zero else {})
    assert timeline.layout.title.text == "&lt;b&gt;"


def test_a_result_without_a_training_step_has_no_timeline():
    with pytest.raises(wb.WorkbenchError, match="no training step"):
        wb.plot_pipeline(wb.simulate(FABRIC, wb.compute(1)))


def test_a_file_may_name_a_config_and_change_a_gpu(tmp_path):
    (tmp_path / "config.json").write_text((DATA / "config.json").read_text())
    path = tmp_path / "job.yaml"
    path.write_text("model: {config: config.json, layers: 2}\ngpu: {preset: b200, memory_gb: 192}\nbucket_size: 1GB")
    job = wb.read_training_step(path).job
    assert (job.model.layers, job.model.sequence, job.gpu.memory_gb, job.bucket_bytes) == (2, 8192, 192, 1e9)


@pytest.mark.parametrize(("typed", "message"), [("tensr: 8", "'tensor'"), ("tensor:", "is empty")])
def test_a_faulty_file_names_the_line(tmp_path, typed, message):
    path = tmp_path / "job.yaml"
    path.write_text((ROOT / "data/training/dense.yaml").read_text().replace("tensor: 8", typed))
    with pytest.raises(wb.WorkbenchError, match=f"(?s)line 10.*{message}"):
        wb.read_training_step(path)

import polars as pl
import pytest

import workbench as wb

MODEL = wb.ModelShape(4, 1024, 4096, 2048, vocabulary=1000)
PARAMETERS = 4 * 16 * 1024**2 + 2 * 1000 * 1024
FABRIC = wb.fat_tree(4, storage=3, network="ideal", latency_us=0)


@pytest.mark.parametrize(
    ("options", "each_bytes"),
    [({"data": 16}, 14), ({"data": 2, "tensor": 4, "pipeline": 2}, 14), ({"data": 16, "zero": 3}, 12), ({}, 14)],
)
def test_the_state_is_written_once_and_evenly(options, each_bytes):
    step = wb.training_step(MODEL, **options)
    flows = wb.simulate(FABRIC, wb.checkpoint(step, FABRIC.storage)).flows
    for end, count in (("source", step.gpus), ("target", 3)):
        shares = flows.group_by(end).agg(pl.sum("bytes"))["bytes"].to_list()
        assert shares == pytest.approx([each_bytes * PARAMETERS / count] * count)


@pytest.mark.parametrize("ranks", [range(16, 32), FABRIC.endpoints[16:]])
def test_it_is_written_from_the_steps_own_gpus_at_their_rate(ranks):
    step = wb.training_step(MODEL, data=16, ranks=ranks)
    result = wb.simulate(FABRIC, wb.checkpoint(step, FABRIC.storage, gpu_write_gbps=8))
    assert set(result.flows["source"]) == set(FABRIC.endpoints[16:])
    assert result.jct_s == pytest.approx(14 * PARAMETERS / 16 / 1e9)


def test_beside_the_next_steps_it_shares_their_links():
    step, fabric = wb.training_step(MODEL, data=16, gpu_tflops=1e5), wb.fat_tree(2, storage=8)
    result = wb.simulate(fabric, wb.checkpoint(step, fabric.storage, beside_steps=2))
    by_hand = wb.simulate(fabric, wb.parallel(wb.checkpoint(step, fabric.storage), wb.repeat(step, 2)))
    assert result.jobs["job"].to_list() == ["checkpoint", "training"]
    assert result.jobs["finish_s"][1] > 1.02 * 2 * wb.simulate(fabric, step).jct_s
    assert by_hand.jct_s == result.jct_s
    assert "shared-gpus" not in [each.code for each in (*result.warnings, *by_hand.warnings)]


@pytest.mark.parametrize(("storage", "message"), [([], "storage=8"), (3, "node names"), ("nas", "'nas'")])
def test_missing_storage_is_named(storage, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.simulate(FABRIC, wb.checkpoint(wb.training_step(MODEL, data=2), storage))


STEP = wb.training_step(MODEL, data=16)
WRITTEN = wb.checkpoint(STEP, FABRIC.storage)


@pytest.mark.parametrize(
    "own",
    [
        [STEP.named("renamed"), WRITTEN],
        [wb.sequence(STEP, WRITTEN)],
        [wb.checkpoint(STEP, FABRIC.storage, beside_steps=2)],
        [wb.sequence(wb.compute(0.001), WRITTEN), wb.repeat(STEP, 2)],
        [wb.parallel(STEP, WRITTEN)],
    ],
)
def test_it_moves_with_a_step_that_parallel_places(own):
    result = wb.simulate(FABRIC, wb.parallel(wb.training_step(MODEL, data=8), *own))
    assert set(result.flows.filter(pl.col("target").is_in(FABRIC.storage))["source"]) == set(FABRIC.endpoints[8:24])
    assert "shared-gpus" not in [each.code for each in result.warnings]


def test_two_copies_of_a_job_write_from_their_own_gpus():
    job = wb.checkpoint(STEP, FABRIC.storage, beside_steps=1)
    flows = wb.simulate(FABRIC, wb.parallel(job, job)).flows.filter(pl.col("target").is_in(FABRIC.storage))
    assert flows.group_by("source").agg(pl.sum("bytes"))["bytes"].to_list() == pytest.approx(
        [14 * PARAMETERS / 16] * 32
    )

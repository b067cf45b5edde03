import numpy as np
import polars as pl
import pytest

import workbench as wb

# Two leaves of four hosts, with one 100 Gb/s uplink each.
THIN = wb.clos(8, 4, spines=1, oversubscription=4, link_gbps=100, latency_us=0)


def send(source, target, seconds=1.0):
    return wb.flows([{"source": f"host{source}", "target": f"host{target}", "bytes": 12.5e9 * seconds}])


def test_jobs_that_always_send_split_their_link_whatever_their_steps():
    found = wb.steady_state(THIN, {"a": send(0, 4), "b": send(1, 5, 0.3), "c": send(2, 6, 7), "back": send(7, 3)})
    assert found.jobs["together_s"].to_list() == pytest.approx([3, 0.9, 21, 1])
    assert found.jobs["group"].to_list() == [0, 0, 0, 1]
    assert found.goodput == pytest.approx((3 / 3 + 1) / 4)
    assert not found.warnings


def test_only_the_sending_part_of_a_step_is_slowed():
    found = wb.steady_state(THIN, {"step": wb.sequence(wb.compute(3), send(0, 4)), "hog": send(1, 5, 0.1)})
    # The step sends for 2 s of every 5, and the hog has half of the link for that long.
    assert found.jobs["together_s"].to_list() == pytest.approx([5, 0.1 / (1 - 0.5 * 2 / 5)], rel=2e-3)


@pytest.mark.parametrize("groups", [2, 7])
def test_exchanges_that_straddle_two_leaves_share_the_uplinks_of_each_rail(groups):
    # Each of a group's 4 hosts under a leaf sends 4/7 of its rate to the other, and a leaf has 7 uplinks.
    fabric = wb.fat_tree(98, 64, oversubscription=7, latency_us=0)
    hosts = np.arange(4 * groups).reshape(groups, 4)
    ranks = 8 * np.hstack([hosts, hosts + 49]).repeat(8, axis=1) + np.arange(64) % 8
    found = wb.steady_state(fabric, wb.parallel(*(wb.all_to_all(each, "1GB") for each in ranks)), transport="ideal")
    assert found.goodput == pytest.approx(min(1, 7 / (groups * 4 * 4 / 7)))


def test_a_higher_class_is_not_slowed():
    first = wb.sequence(wb.compute(1), send(0, 4)).prioritized(1)
    found = wb.steady_state(THIN, {"first": first, "second": send(1, 5, 0.1)})
    assert found.jobs["slowdown"].to_list() == pytest.approx([1, 2], rel=0.01)


@pytest.mark.parametrize("seed", range(8))
def test_random_jobs_agree_with_a_long_unrolled_run(seed):
    rng = np.random.default_rng(seed)
    network = ("ideal", "infiniband", "roce", "adaptive-ethernet")[seed % 4]
    fabric = wb.clos(16, 4, spines=1 + seed // 4, oversubscription=4, link_gbps=100, network=network)
    steps = {}
    for number, ranks in enumerate(rng.permutation(16).reshape(4, 4).tolist()):
        collective = (wb.all_reduce, wb.all_to_all, wb.all_gather)[rng.integers(3)]
        steps[f"job{number}"] = [wb.compute(rng.uniform(0.05, 0.4)), collective(ranks, rng.uniform(0.5e9, 3e9))]
    found = wb.steady_state(fabric, {name: wb.sequence(*parts) for name, parts in steps.items()}, seeds=1).jobs

    counts = np.ceil(150 / found["alone_s"].to_numpy()).astype(int)
    runs = [wb.sequence(*parts * count) for parts, count in zip(steps.values(), counts, strict=True)]
    ends = np.split(
        wb.simulate(fabric, wb.parallel(*runs)).steps.sort("step")["finish_s"].to_numpy()[1::2], counts.cumsum()[:-1]
    )
    within = [each[(each > 15) & (each < 150)] for each in ends]
    assert found["together_s"].to_list() == pytest.approx([np.diff(each).mean() for each in within], rel=0.03)
    assert found["slowdown"].max() > 1.05


def test_hashed_routes_give_a_mean_and_its_range():
    fabric = wb.clos(8, 4, spines=2, oversubscription=2, link_gbps=100, latency_us=0)
    found = wb.steady_state(wb.Job(fabric, wb.parallel(send(0, 4), send(1, 5))), seeds=16)
    assert found.goodput_range == pytest.approx((0.5, 1))
    assert 0.5 < found.goodput < 1
    assert wb.steady_state(fabric, {"a": send(0, 4), "b": send(1, 5)}, "spray").goodput_range == pytest.approx((1, 1))


def test_training_steps_get_their_own_gpus_and_a_job_may_send_nothing():
    step = wb.training_step(wb.ModelShape(4, 1024, 4096, 1024), gpu="H100", data=16)
    found = wb.steady_state(wb.fat_tree(4), {"a": step, "b": step, "idle": wb.compute(1)})
    assert found.jobs["ranks"].to_list() == [16, 16, 1]
    assert found.jobs.select((pl.col("slowdown") - 1).abs().max()).item() < 1e-9


@pytest.mark.parametrize(
    ("jobs", "options", "message"),
    [({}, {}, "one or more"), ({"a": 3}, {}, "workload"), ({"a": send(0, 4)}, {"steps": 0}, "steps")],
)
def test_bad_input(jobs, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.steady_state(THIN, jobs, **options)

"""A serving workload is like any other. Its caches cross a tier of 4:1, all at once, so that the tier sets its time."""

import numpy as np
import polars as pl
import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot carry this load")

MODEL = wb.ModelShape(8, 2048, 8192, sequence=4096, vocabulary=32_000, heads=16)
QUICK = wb.gpu_preset("H100", bf16_tflops=1e9, memory_gbytes_per_s=1e9)
CACHES_BYTES = 4 * 2000 * 65_536


def tapered(ratio=4):
    return wb.clos(8, 4, spines=2, oversubscription=ratio, latency_us=0)


def served(first=0, count=4, gap_s=0.0):
    requests = {"arrival_s": gap_s * np.arange(count), "prompt_tokens": 2000, "output_tokens": 5}
    prefill, decode = ({"instances": count, "ranks": range(at, at + count)} for at in (first, first + 4))
    return wb.serving(MODEL, requests, gpu=QUICK, prefill=prefill, decode=decode)


def test_a_sweep_follows_the_taper():
    table = wb.sweep(lambda ratio: (tapered(ratio), served()), {"ratio": [2, 4]}, "spray")
    assert table["jct_s"].to_list() == pytest.approx([CACHES_BYTES / 100e9, CACHES_BYTES / 50e9], rel=1e-3)


def test_bottlenecks_name_the_tier():
    table = wb.bottlenecks(tapered(), served(), "spray")
    assert table.filter(pl.col("name").str.contains("cache transfer"))["tier"].to_list() == ["leaf-spine"] * 4


def test_a_lost_uplink_doubles_the_time():
    slowdowns = wb.failure_impact(tapered(), served(), routing="spray")["slowdown"]
    assert slowdowns.filter(slowdowns.is_finite()).max() == pytest.approx(2, rel=1e-3)


def test_two_services_halve_each_others_speed():
    shared = wb.steady_state(tapered(), {"a": served(0, 2), "b": served(2, 2)}, "spray", steps=12)
    assert shared.jobs["ranks"].to_list() == [4, 4]
    assert shared.goodput == pytest.approx(0.5, rel=0.01)


@pytest.mark.slow
def test_a_fabric_can_be_chosen_for_it_with_a_warning_that_latency_is_not_weighed():
    choice = wb.choose_fabric(served(gap_s=1e-6), hosts=2, progress=False)
    assert choice.candidates["jct_s"].min() > 2000 * 65_536 / 450e9
    assert [each.code for each in choice.warnings] == ["paced-requests"]


def test_the_run_report_gives_its_latencies():
    report = wb.report_run(wb.Job(tapered(), served(), "spray"))
    assert report.tables["serving"]["ttft_s"].to_list() == pytest.approx([CACHES_BYTES / 50e9] * 2, rel=1e-3)

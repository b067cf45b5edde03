"""Expected counts are those in the samples' SOURCES.md."""

import polars as pl
import pytest

import workbench as wb
from tests.support import sample

HOST = wb.clos(1, 1, spines=0, gpus_per_host=8, nics_per_host=8, scale_up_gbps=1200)
RING = wb.clos(8, 8, spines=0, latency_us=0)


def read(name, pattern=None, **options):
    path = sample(f"workload-traces/{name}")
    return wb.read_trace(*(sorted(path.glob(pattern)) if pattern else [path]), **options)


def totals(calls):
    return {kind: rest for kind, *rest in calls.group_by("kind").agg(pl.len(), pl.sum("size_bytes")).rows()}


def test_the_eight_rank_trace():
    trace = read("kineto/dlrm-8-ranks")
    for rank in range(8):
        assert totals(trace.calls.filter(rank=rank)) == {"all_to_all": [5, 64_448], "all_reduce": [3, 2_485_252]}
    assert (trace.calls.filter(rank=0)["transfer_s"] * 1e6).to_list() == pytest.approx([10, 8, 7, 7, 86, 10, 20, 69])
    steps_us = [14_455, 19_901, 13_017, 19_313, 17_979, 17_797, 13_091, 12_509]
    assert (trace.steps["recorded_s"] * 1e6).to_list() == pytest.approx(steps_us)
    # The ranks began up to 7.6 ms apart. Without that waiting, a step is as long as those of the last to begin.
    result = wb.simulate(HOST, trace.workload(), transport="infiniband")
    assert result.jct_s == pytest.approx(13e-3, rel=0.1)
    assert any("inferred" in notice for notice in result.assumptions)
    assert trace.warnings == []
    assert wb.simulate(wb.clos(8, 8, link_gbps=1), trace.workload()).jct_s > 2 * 7 / 8 * 2_485_252 * 8 / 1e9


def test_a_trace_with_group_metadata():
    trace = read("kineto/ddp-rank0-of-2.json.gz")
    assert totals(trace.calls) == {"all_reduce": [15, 306_684_384], "broadcast": [6, 638_712]}
    assert trace.calls["recorded_s"].sum() == pytest.approx(46_876.493e-6)
    assert set(trace.calls["group", "group_size"].rows()) == {("0", 2)}
    assert trace.calls["step"].value_counts()["count"].to_list() == [7, 7, 7]
    result = wb.simulate(HOST, trace.workload())
    assert result.jct_s == pytest.approx(0.222442 + 0.219727 + 0.224936, rel=0.03)
    assert [warning.code for warning in trace.warnings] == ["unrecorded-ranks"]
    # The optimizer waits for the gradients, so on a slow fabric the next step's compute cannot hide them.
    slow = wb.simulate(wb.clos(2, 2, spines=0, link_gbps=1), trace.workload())
    assert slow.jct_s > 306_684_384 * 8 / 1e9 + 3 * 0.09


@pytest.mark.parametrize(
    ("rank", "reduced", "exchanged"), [(0, 314_195_708, 850_250_752), (1, 284_846_792, 745_202_432)]
)
def test_one_rank_of_128(rank, reduced, exchanged):
    calls = read(f"kineto/sampled-2-of-128/rank{rank}.json.gz").calls
    assert totals(calls) == {
        "all_reduce": [4, reduced],
        "all_to_all": [4, exchanged],
        "all_gather": [2, 128 * 33_554_432],
    }


def test_extracts_that_do_not_line_up_are_an_error():
    with pytest.raises(wb.WorkbenchError, match=r"disagree on call \d+: it is all_reduce of .* rank 0 .* rank 1"):
        read("kineto/sampled-2-of-128")


def test_a_recorded_chakra_trace():
    with pytest.raises(wb.WorkbenchError, match="how many ranks"):
        read("chakra/recorded").workload()
    trace = read("chakra/recorded", ranks=8)
    assert totals(trace.calls) == {"all_reduce": [5, 102_228_128], "broadcast": [2, 212_904]}
    assert (trace.compute_s[0], trace.calls["recorded_s"].sum()) == pytest.approx((0.292828, 0.036715))
    result = wb.simulate(RING, trace.workload())
    assert result.jct_s == pytest.approx(0.292828, rel=0.01)
    assert any("No compute in the trace depends" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("kind", "mebibytes", "laps"), [("all_reduce", 1, 2), ("all_gather", 8, 1), ("all_to_all", 1, 1)]
)
def test_chakra_microbenchmarks(kind, mebibytes, laps):
    trace = read("chakra/microbenchmarks", f"{kind}.*")
    assert trace.calls["rank", "kind", "size_bytes"].rows() == [(rank, kind, mebibytes * 2**20) for rank in range(8)]
    assert wb.simulate(RING, trace.workload()).jct_s == pytest.approx(laps * 7 / 8 * mebibytes * 2**20 / 50e9)


def test_a_folder_of_several_traces_is_refused():
    with pytest.raises(wb.WorkbenchError, match="both rank 0"):
        read("chakra/microbenchmarks")


def test_a_ring_of_sends():
    trace = read("chakra/ring-send-recv")
    assert totals(trace.calls) == {"send": [8 * 14, 8 * 14 * 131_072], "recv": [8 * 14, 8 * 14 * 131_072]}
    result = wb.simulate(RING, trace.workload())
    assert result.flows["bytes"].sum() == 8 * 14 * 131_072
    assert result.jct_s >= 14 * 131_072 / 50e9 * (1 - 1e-9)


@pytest.mark.parametrize(
    ("pattern", "ranks", "compute_ns", "expected"),
    [
        ("micro*", None, 1_112_004, {"all_reduce": [2, 83_886_080]}),
        ("L7B*", 8, 322_662_512, {"all_gather": [12, 3_496_004], "reduce_scatter": [1, 1_889_785_610]}),
        (
            "G13B*",
            16,
            363_836_033,
            {"all_gather": [161, 6_604_062_720], "reduce_scatter": [161, 9_852_682_240]}
            | {"all_reduce": [11, 3_618_267_152], "broadcast": [1, 16_384]},
        ),
        (
            "workload_analytical*",
            None,
            4_542_795_477,
            {"all_gather": [1177 + 1, 101_256_462_336 + 19_327_352_832], "all_reduce": [32, 1_258_340_368]}
            | {"reduce_scatter": [793 + 1, 92_588_605_440 + 38_654_705_664]}
            | {"all_to_all": [768 + 768, 19_327_352_832 + 77_309_411_328]},
        ),
    ],
)
def test_simai_workloads(pattern, ranks, compute_ns, expected):
    trace = read("simai", pattern, ranks=ranks)
    assert totals(trace.calls) == expected
    assert trace.compute_s[0] * 1e9 == pytest.approx(compute_ns, rel=1e-12)
    fabric = wb.clos(trace.ranks // 8, 32, gpus_per_host=8, nics_per_host=8, scale_up_gbps=3600, rail_optimized=True)
    assert wb.simulate(fabric, trace.workload(), "spray").jct_s > compute_ns / 1e9


def test_simai_groups_and_blocking_calls():
    groups = dict(read("simai", "workload_analytical*").calls["group", "group_size"].rows())
    assert groups == {"tensor": 2, "expert": 16, "data": 384, "expert copies": 24}
    time_s = wb.simulate(RING, read("simai", "micro*").workload()).jct_s
    assert time_s == pytest.approx(1_112_004e-9 + 2 * 7 / 8 * 83_886_080 / 50e9)

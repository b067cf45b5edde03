"""`wb.simulate` against closed forms."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import workbench as wb
from tests.model.builders import BYTES_PER_S, fabric_of, flows_of, random_fabric, random_flows

STAR = wb.clos(8, 8, 0)
GB_S = 1e9 / BYTES_PER_S
HOP_S = 2e-6


@pytest.mark.parametrize(
    ("workload", "gigabytes", "steps"),
    [
        (wb.all_reduce(8, "1GB"), 2 * 7 / 8, 14),
        (wb.all_gather(8, "1GB"), 7 / 8, 7),
        (wb.reduce_scatter(8, "1GB"), 7 / 8, 7),
        (wb.all_reduce(8, "1GB", "butterfly"), 3, 3),
        (wb.all_reduce(6, "1GB", "butterfly"), 2 + 2, 4),
        (wb.all_reduce(7, "1GB", "binary_tree"), 2 * 2 * 2, 4),
        (wb.all_to_all(8, "1GB"), 7 / 8, 1),
        (wb.scatter(8, "1GB", root=3), 7 / 8, 1),
        (wb.gather(8, "1GB"), 7 / 8, 1),
        (wb.broadcast(8, "1GB"), 1, 7),
        (wb.broadcast(8, "1GB", "direct"), 7, 1),
        (wb.all_reduce(1, "1GB"), 0, 0),
    ],
    ids=repr,
)
def test_collectives_match_their_closed_forms(workload, gigabytes, steps):
    assert wb.simulate(STAR, workload).jct_s == approx(gigabytes * GB_S + steps * HOP_S, rel=1e-12)


@pytest.mark.parametrize("ratio", [1, 2, 4])
def test_a_sprayed_all_to_all_is_bound_by_the_uplinks(ratio):
    result = wb.simulate(wb.clos(16, 4, 3, ratio, latency_us=0), wb.all_to_all(16, 16e9), "spray")
    assert result.jct_s == approx(max(15, 12 * ratio) * GB_S)


def test_a_ring_takes_as_long_as_its_unrolled_steps_and_competes_as_one_flow():
    fabric = wb.clos(8, 2, 2, 4, latency_us=0)  # Separate steps would each wait for the longest hop.
    one_step = flows_of(" ".join(f"host{i}>host{(i + 1) % 8}" for i in range(8)), 1e9 / 8)
    ring = wb.all_reduce(8, 1e9)
    assert wb.simulate(fabric, ring, "spray").jct_s == approx(
        wb.simulate(fabric, wb.repeat(one_step, 14), "spray").jct_s
    )
    shared = wb.simulate(STAR, wb.parallel(ring, flows_of("host0>host5")))
    assert shared.steps["duration_s"].to_list() == approx([2.75 * GB_S + 14 * HOP_S, 2 * GB_S + HOP_S])


def test_arrivals_caps_and_row_order():
    table = pd.DataFrame(
        {
            "source": ["b", "a", "d"],
            "target": ["c", "c", "a"],
            "bytes": [1e9, 2e9, 1e9],
            "start_s": [GB_S / 2, 0, 0],
            "rate_cap_gbps": [None, None, 100],
            "job": ["x", "y", "z"],
        }
    )
    flows = wb.simulate(fabric_of("a-S b-S c-S d-S"), wb.flows(table)).flows.to_pandas()
    assert list(flows["job"]) == ["x", "y", "z"]
    assert list(flows["finish_s"] / GB_S) == approx([2.5, 3, 4])
    assert list(flows["fct_s"] / GB_S) == approx([2, 3, 4])


def test_nested_order_and_the_tables_of_loops():
    send = flows_of("a>b").named("send")
    inner = wb.parallel(wb.repeat(wb.sequence(wb.compute(GB_S), send), 2), wb.compute(GB_S), wb.sequence(), name="both")
    workload = wb.repeat(wb.sequence(inner, wb.repeat(send, 0), wb.compute(GB_S)), 3)
    result = wb.simulate(fabric_of("a-S S-b"), workload)
    assert result.jct_s == approx(15 * GB_S)
    assert (result.flows["start_s"] / GB_S).to_list() == approx([1, 3, 6, 8, 11, 13])
    assert result.steps.filter(name="send")["iteration"].to_list() == list(range(6))
    assert result.step_totals["runs"].to_list() == [6, 6, 3, 0, 3]
    assert result.step_totals["group"].to_list() == ["both", "both", "both", None, None]
    assert result.links["forward_bytes"].to_list() == approx([6e9, 6e9])
    assert result.links["utilization"].to_list() == approx([0.4, 0.4])
    assert result.step_links["bytes"].to_list() == approx([1e9, 1e9])
    assert [result.links_at(at * GB_S)["forward_gbps"][0] for at in (0.5, 6.5, 9.5, 99)] == approx([0, 400, 0, 0])


def test_a_billion_iterations_are_solved_once_and_say_when_a_table_is_too_large():
    result = wb.simulate(STAR, wb.repeat(wb.all_to_all(8, "1GB"), 10**9))
    assert result.jct_s == approx(1e9 * (7 / 8 * GB_S + HOP_S))
    assert result.flows_once.height == 56
    with pytest.raises(wb.LimitError, match="flows_once"):
        _ = result.flows
    assert wb.simulate(STAR, wb.parallel(result.workload, wb.compute(1))).jct_s == result.jct_s
    with pytest.raises(wb.LimitError, match="unrolled"):
        wb.simulate(STAR, wb.parallel(result.workload, wb.all_reduce(8, 1)))


def test_bandwidths_follow_nccl_tests():
    step = wb.simulate(wb.clos(8, 8, 0, latency_us=0), wb.all_reduce(8, "1GB")).steps.row(0, named=True)
    assert (step["algbw_gbytes_per_s"], step["busbw_gbytes_per_s"]) == approx((50 / 1.75, 50))


def test_empty_workloads_give_empty_tables_with_their_columns():
    for workload in (wb.sequence(), wb.parallel(wb.sequence(), wb.sequence()), wb.flows([]), wb.compute(0)):
        result = wb.simulate(STAR, workload)
        assert (result.jct_s, result.mean_fct_s, result.flows.height, result.step_links.height) == (0, 0, 0, 0)
        assert "fct_s" in result.flows.columns
        assert result.links["utilization"].to_list() == [0] * 8
        assert result.steps.height == result.step_totals.height


@pytest.mark.parametrize(
    ("stream", "options", "job_queue", "left_gbps"),
    [
        ({}, {}, 0, 100),
        ({"duty": [0.5]}, {}, 0, 250),
        ({"queue": [1]}, {"scheduler": "strict_priority"}, 0, 100),
        ({"queue": [1]}, {"scheduler": "strict_priority"}, 2, 400),
        ({"queue": [1]}, {"scheduler": "weighted_round_robin", "weights": [3, 1]}, 0, 300),
        ({"queue": [1]}, {"scheduler": "weighted_round_robin", "weights": [1, 9]}, 0, 100),
    ],
)
def test_background_load_leaves_what_the_scheduler_gives(stream, options, job_queue, left_gbps):
    load = wb.background({"source": ["S"], "target": ["b"], "rate_gbps": [300], **stream}, **options)
    result = wb.simulate(fabric_of("a-S S-b"), flows_of("a>b").using(queue=job_queue), background=load)
    assert result.jct_s == approx(8 / left_gbps)


def test_a_starved_flow_is_named():
    load = wb.background({"source": ["c"], "target": ["b"], "rate_gbps": [400]})
    with pytest.raises(
        wb.WorkbenchError, match=r"from 'a' to 'b' is starved: background traffic fills the link 'S--b'"
    ):
        wb.simulate(fabric_of("a-S S-b c-S"), flows_of("a>b"), background=load)


def test_headers_and_the_window():
    fabric = wb.clos(2, 2, 0, latency_us=50)
    headers = wb.Transport(payload_bytes=1000, header_bytes=100)
    assert wb.simulate(fabric, flows_of("host0>host1"), transport=headers).jct_s == approx(1.1 * GB_S + 100e-6)
    windowed = flows_of("host0>host1").using(wb.Transport(window_bytes=1e5))
    assert wb.simulate(fabric, windowed).jct_s == approx(1e9 / 1e5 * 200e-6 + 100e-6)


@pytest.mark.parametrize("scale", [1e-7, 1, 1e4])
def test_float32_stays_near_float64_from_bytes_to_terabytes(scale):
    fabric = random_fabric(0)
    flows = random_flows(fabric, 0).with_columns((pl.col("bytes") * scale).clip(8))
    mixed = flows.with_columns(bytes=np.geomspace(8, 1e12, flows.height))
    for workload in (wb.flows(flows), wb.parallel(wb.flows(mixed), wb.repeat(wb.flows(flows.head(5)), 3))):
        single, double = (wb.simulate(fabric, workload, "spray", precision=p).jct_s for p in ("float32", "float64"))
        assert single == approx(double, rel=1e-3)
        assert single != double


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.simulate(STAR, flows_of("host0>hots1")), "Did you mean 'host1'"),
        (lambda: wb.simulate(STAR, wb.all_reduce(9, 1)), "8 endpoints"),
        (lambda: wb.simulate(STAR, wb.compute(1), "sprey"), "Did you mean 'spray'"),
        (lambda: wb.simulate(STAR, wb.compute(1), tolerance=1), "fraction"),
        (lambda: wb.simulate(STAR, wb.compute(1), device="tpu"), "no tpu"),
        (lambda: wb.simulate(STAR, [wb.compute(1)]), "Expected a workload"),
        (lambda: flows_of("a>b", -1), "row 0, bytes"),
        (lambda: flows_of("a>b", start=[1]), "Did you mean 'start_s'"),
        (lambda: wb.all_reduce(["a", "a"], 1), "more than once"),
    ],
)
def test_bad_input_says_what_to_do(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call()


@pytest.mark.parametrize("epoch_s", [0, 1e5, 1.7e9])
def test_flow_times_do_not_depend_on_how_late_they_start(epoch_s):
    late = flows_of("a>c b>c", 5e7, start_s=[epoch_s, epoch_s + 5e-4])
    assert wb.simulate(fabric_of("a-S b-S c-S"), late).flows["fct_s"].to_list() == approx([1.5e-3] * 2, abs=1e-6)


def test_cells_keep_their_values_or_are_refused():
    assert flows_of("a>b a>b", start_s=[np.int64(0), 0.5]).table["start_s"].to_list() == [0, 0.5]
    assert wb.compute(np.float32(2)).seconds == 2
    timed = pd.DataFrame({"source": ["a"], "target": ["b"], "bytes": [1], "start_s": pd.to_timedelta([1], unit="s")})
    for table in (timed, timed.assign(start_s=True), timed.assign(start_s=1j), timed["bytes"]):
        with pytest.raises(wb.WorkbenchError):
            wb.flows(table)


def test_own_columns_that_clash_are_kept_apart_or_refused():
    assert wb.simulate(STAR, flows_of("host0>host1", step=[7])).flows.select("step", "step_given").row(0) == (0, 7)
    with pytest.raises(wb.WorkbenchError, match="own columns"):
        _ = wb.simulate(STAR, flows_of("host0>host1", step=[7], step_given=[8])).flows

import numpy as np
import polars as pl
import pytest

import workbench as wb
from benchmarks.serving import LLAMA3_70B, transfer_s
from tests.support import sample

AT_PEAK = wb.gpu_preset("H100", matrix_efficiency=1, memory_efficiency=1)
SMALL = wb.ModelShape(8, 2048, 8192, sequence=4096, vocabulary=32_000, heads=16, key_value_share=1 / 4)
LATENT = {"heads": 16, "head_width": 128, "key_value_rank": 512, "rope_width": 64}
EXPERTS = wb.ModelShape(4, 2048, 1024, sequence=4096, vocabulary=32_000, experts=32, experts_per_token=4, **LATENT)
IDEAL = wb.fat_tree(4, network="ideal", latency_us=0)
TAPERED = wb.fat_tree(8, hosts_per_leaf=4, oversubscription=4)
ignores_overload = pytest.mark.filterwarnings("ignore:.*cannot carry this load")


def requests(count=1, per_s=100.0, prompt=2000, output=20):
    return {"arrival_s": np.arange(count) / per_s, "prompt_tokens": prompt, "output_tokens": output}


def summary(fabric, workload, **options):
    return wb.serving_summary(wb.simulate(fabric, workload), **options)


def across(table, prefill=16, decode=16, model=SMALL):
    """Prefill under one set of TAPERED's leaves, and decode under the other."""
    pools = {
        "prefill": {"instances": prefill // 4, "tensor": 4, "ranks": range(prefill)},
        "decode": {"instances": decode // 4, "tensor": 4, "ranks": range(32, 32 + decode)},
    }
    return wb.serving(model, table, **pools)


def test_cache_sizes_are_the_published_ones():
    v3 = wb.ModelShape(61, 7168, 2048, 4096, **LATENT | {"heads": 128})
    windows = {"attention_window": 128, "windowed_layers": 18}
    oss = wb.ModelShape(36, 2880, 2880, 4096, heads=64, head_width=64, key_value_share=1 / 8, **windows)
    assert [each.kv_bytes_per_token() for each in (LLAMA3_70B, v3, oss)] == [327_680, 70_272, 36_864]
    assert v3.kv_bytes_per_token(value_bytes=1) == 35_136
    served = wb.serving(oss, requests(prompt=1000), prefill={}, decode={})
    assert wb.simulate(IDEAL, served).flows["bytes"].sum() == pytest.approx(36_864 * (1000 + 128))


def test_one_request_equals_the_closed_form():
    prompt, output, layers, hidden = 4096, 101, 80, 8192
    weights = layers * (2.25 * hidden**2 + 3 * hidden * 28672) + 128_256 * hidden
    flops, memory = 8 * 989e12, 8 * 3350e9
    sums_s = 2 * layers * hidden * 2 * (1 + 1 / 8) / 450e9  # For a token, with the switch reducing.
    prefill_s = (2 * weights * prompt + 2 * layers * prompt**2 * hidden) / flops + prompt * sums_s
    transfer_s = prompt * 327_680 / 8 / 50e9
    step_s = (2 * weights + (prompt + output / 2) * 327_680) / memory + sums_s

    table = {"arrival_s": [3], "prompt_tokens": [prompt], "output_tokens": [output]}
    result = wb.simulate(IDEAL, wb.serving(LLAMA3_70B, table, gpu=AT_PEAK, prefill={"tensor": 8}, decode={"tensor": 8}))
    row = wb.serving_summary(result).select("ttft_s", "ttft_network_s", "tpot_s", "tpot_network_s", "kv_transfer_s")
    expected = prefill_s + transfer_s, prompt * sums_s + transfer_s, step_s, sums_s, transfer_s
    assert row.row(0) == pytest.approx(expected, rel=1e-9)
    assert result.jct_s == pytest.approx(3 + prefill_s + transfer_s + 100 * step_s, rel=1e-9)
    assert result.warnings == []


@pytest.mark.parametrize(
    ("model", "prefill", "decode", "pairs", "share"),
    [
        (SMALL, 2, 4, [(0, 0), (0, 1), (1, 2), (1, 3)], 1 / 4),
        (SMALL, 4, 2, [(0, 0), (1, 0), (2, 1), (3, 1)], 1 / 4),
        (SMALL, 8, 2, [(0, 0), (2, 0), (4, 1), (6, 1)], 1 / 4),  # Two ranks hold each of the four heads.
        (SMALL, 1, 8, [(0, rank) for rank in range(8)], 1 / 4),
        (EXPERTS, 4, 2, [(0, 0), (2, 1)], 1),
    ],
)
def test_ranks_are_paired_by_their_heads(model, prefill, decode, pairs, share):
    pools = {"prefill": {"tensor": prefill}, "decode": {"tensor": decode, "ranks": range(8, 8 + decode)}}
    flows = wb.simulate(IDEAL, wb.serving(model, requests(), **pools)).flows.filter(name="cache transfer")
    assert flows["source", "target"].rows() == [(f"host0.gpu{one}", f"host1.gpu{other}") for one, other in pairs]
    assert flows["bytes"].to_list() == pytest.approx([share * 2000 * model.kv_bytes_per_token()] * len(pairs))


def test_cache_transfers_take_as_long_as_measured():
    for tokens, time_ms in pl.read_csv(sample("serving/kv-transfer.csv"))["tokens", "transfer_ms"].rows()[3::2]:
        assert transfer_s(tokens) == pytest.approx(time_ms / 1000, rel=0.15)


@ignores_overload
def test_batches_equal_those_of_a_loop_over_every_step():
    random = np.random.default_rng(0)
    prompt, output = random.integers(100, 3000, 40), random.integers(1, 60, 40)
    table = {"arrival_s": random.uniform(0, 0.3, 40), "prompt_tokens": prompt, "output_tokens": output}
    served = wb.serving(SMALL, table, gpu=AT_PEAK, prefill={"instances": 2}, decode={"batch": 3})
    rows = summary(IDEAL, served)
    ready_s = rows.select(pl.sum_horizontal("arrival_s", "queue_s", "prefill_s", "kv_transfer_s")).to_series()
    weights = 8 * (2.5 * 2048**2 + 3 * 2048 * 8192) + 32_000 * 2048
    waiting, made, now_s, finish_s = ready_s.arg_sort().to_list(), {}, 0.0, {}
    while waiting or made:
        now_s = now_s if made else max(now_s, ready_s[waiting[0]])
        while waiting and ready_s[waiting[0]] <= now_s and len(made) < 3:
            made[request := waiting.pop(0)] = 1
            if output[request] == 1:
                finish_s[request] = now_s
                del made[request]
        if made:
            now_s += (2 * weights + sum(prompt[each] + count for each, count in made.items()) * 16_384) / 3350e9
        finish_s |= {each: now_s for each, count in made.items() if count + 1 == output[each]}
        made = {each: count + 1 for each, count in made.items() if count + 1 < output[each]}
    assert rows["finish_s"].to_list() == pytest.approx([finish_s[each] for each in range(40)])
    assert rows["tpot_s"].is_null().to_list() == (output == 1).tolist()


@ignores_overload
def test_requests_queue_for_a_prefill_instance_in_order():
    rows = summary(IDEAL, wb.serving(SMALL, requests(6, per_s=1e9), prefill={"instances": 2}, decode={}))
    assert (rows["queue_s"] / rows["prefill_s"]).to_list() == pytest.approx([0, 0, 1, 1, 2, 2], abs=1e-5)


def test_memory_limits_a_batch():
    # Beside 1.24 GB of weights, 90% of 1.7 GB holds two caches of 131 MB.
    gpu, table = wb.gpu_preset("H100", memory_gb=1.7), requests(3, prompt=7000, output=1000)
    rows = summary(IDEAL, wb.serving(SMALL, table, gpu=gpu, prefill={}, decode={}))
    assert rows["decode_queue_s"][1] < rows["tpot_s"][0]
    assert rows["arrival_s"][2] + rows["ttft_s"][2] == pytest.approx(rows["finish_s"][0])


def test_decoding_costs_no_event_for_a_token():
    few, many = (wb.simulate(TAPERED, across(requests(output=count))) for count in (10, 100_000))
    assert few.stats.events == many.stats.events


def test_expert_bytes_follow_from_the_tokens():
    pools = {"prefill": {"expert": 16}, "decode": {"expert": 16}}
    flows = wb.simulate(IDEAL, wb.serving(EXPERTS, requests(5), precision="fp8", **pools)).flows
    copy_bytes = 2048 + 64 + 16 + 2 * 2048
    assert flows.filter(name="decode expert")["bytes"].sum() == pytest.approx(5 * 19 * 4 * 4 * copy_bytes * 15 / 16)
    across_hosts = pl.col("source").str.head(5) != pl.col("target").str.head(5)
    to_other_host = 1 - (16 * 15 * 14 * 13) / (32 * 31 * 30 * 29)
    expected = 5 * 2000 * 4 * to_other_host * (copy_bytes + 64)
    assert flows.filter(across_hosts, name="prefill expert")["bytes"].sum() == pytest.approx(expected)


def test_a_slow_network_makes_batches_larger_and_not_later():
    served = wb.serving(EXPERTS, requests(300, 300, 100, 50), prefill={"expert": 8}, decode={"expert": 16})
    quick, slow = (wb.simulate(wb.fat_tree(3, latency_us=each), served) for each in (1, 30))
    quick_rows, slow_rows = wb.serving_summary(quick), wb.serving_summary(slow)
    assert slow_rows["tpot_s"].median() > 2 * quick_rows["tpot_s"].median()
    assert slow_rows["decode_queue_s"].max() < 1.1 * slow_rows["tpot_s"].max()
    assert quick.jct_s == pytest.approx(quick_rows["finish_s"].max(), rel=0.01)


def test_overlap_hides_traffic():
    def network_s(overlap):
        pool = {"expert": 16, "overlap": overlap}
        rows = summary(IDEAL, wb.serving(EXPERTS, requests(), prefill=pool, decode=pool))
        return rows["tpot_network_s"].item(), (rows["ttft_network_s"] - rows["kv_transfer_s"]).item()

    assert network_s(True) == pytest.approx((0, 0), abs=1e-12)
    assert min(network_s(False)) > 0


@pytest.mark.parametrize(
    ("fabric", "prefill", "decode", "who"),
    [
        (IDEAL, {}, {"instances": 8}, "prefill instances"),
        (IDEAL, {"instances": 8}, {"batch": 1}, "decode instances"),
        (wb.fat_tree(2, link_gbps=25), {"instances": 8}, {}, "links"),
    ],
)
def test_a_load_that_cannot_be_carried_is_said_to_be_so(fabric, prefill, decode, who):
    result = wb.simulate(fabric, wb.serving(SMALL, requests(60, per_s=600), prefill=prefill, decode=decode))
    with pytest.warns(wb.WorkbenchWarning, match=f"{who}.* cannot carry") as caught:
        wb.serving_summary(result)
    assert [each.message.notice.code for each in caught] == ["overloaded"]
    assert any(who in each for each in result.warnings) == (who != "links")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("network", ["infiniband", "roce", "adaptive-ethernet", "ideal"])
def test_a_light_load_is_clean_on_every_network(network):
    fabric = wb.fat_tree(8, hosts_per_leaf=4, oversubscription=4, network=network)
    result = wb.simulate(fabric, across(requests(12)))
    rows = wb.serving_summary(result)
    parts_s = rows.select(pl.sum_horizontal("queue_s", "prefill_s", "kv_transfer_s", "decode_queue_s")).to_series()
    assert result.warnings == []
    assert rows["ttft_s"].to_list() == pytest.approx(parts_s.to_list())
    assert rows["kv_transfer_s"].min() >= 2000 * 16_384 / 4 / 50e9
    assert wb.serving_summary(result, (50, 99))["ttft_s"].to_list() == pytest.approx(np.percentile(parts_s, [50, 99]))
    figure = wb.plot_serving({"a": rows})
    assert figure.data[0].x[1] + figure.data[1].x[1] == pytest.approx(1000 * np.percentile(parts_s, 99))


def test_priority_shields_transfers_from_a_neighbour():
    served = across(requests(4))
    bulk = wb.flows({"source": range(16, 32), "target": range(48, 64), "bytes": 1e10})
    alone_s, shared_s, first_s = (
        summary(TAPERED, each)["kv_transfer_s"].mean()
        for each in (served, wb.parallel(bulk, served), wb.parallel(bulk, served.prioritized(1)))
    )
    assert shared_s > 1.4 * alone_s
    assert first_s == pytest.approx(alone_s)


def test_services_side_by_side_and_later_get_their_own_gpus_and_times():
    one, other = (wb.serving(SMALL, requests(2), prefill={"tensor": 4}, decode={"tensor": 4}, name=n) for n in "ab")
    result = wb.simulate(IDEAL, wb.sequence(wb.compute(5), wb.parallel(one, other)))
    rows, alone = wb.serving_summary(result), summary(IDEAL, one)
    assert (rows["job"].to_list(), rows["arrival_s"].to_list()) == (list("aabb"), pytest.approx([5, 5.01] * 2))
    assert rows["ttft_s"].to_list() == pytest.approx(alone["ttft_s"].to_list() * 2)
    assert (result.warnings, result.flows["source"].n_unique()) == ([], 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefill": {"tensor": 3}}, "must divide the model's 16 heads"),
        ({"prefill": {"tenser": 2}}, "tensor"),
        ({"decode": {"expert": 2}}, "has no experts"),
        ({"model": EXPERTS, "decode": {"expert": 12}}, '"redundant_experts": 4'),
        ({"model": LLAMA3_70B}, "does not fit in memory: a prefill GPU would hold 141"),
        ({"requests": requests(prompt=10**7)}, "cache of a request of 10,000,000 tokens"),
        ({"requests": requests(prompt=0)}, "prompt_tokens"),
        ({"requests": requests(0)}, "no rows"),
        ({"decode": {"instances": 100}}, "has 32 endpoints"),
        ({"decode": {"instances": 2, "ranks": [4]}}, "needs 2 GPUs"),
        ({"prefill": {"ranks": [4]}, "decode": {"ranks": [4]}}, "both list 4"),
        ({"prefill": 4}, "as a dict"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.simulate(
            IDEAL, wb.serving(**{"model": SMALL, "requests": requests(), "prefill": {}, "decode": {}} | options)
        )


def test_a_summary_needs_a_serving_workload():
    with pytest.raises(wb.WorkbenchError, match="no serving workload"):
        summary(IDEAL, wb.compute(1))


LONE = {"arrival_s": [0], "prompt_tokens": [1000], "output_tokens": [10]}


@pytest.mark.parametrize(("prefill", "decode"), [(2, 8), (1, 4), (8, 2)])
def test_default_ranks_keep_each_tensor_group_in_one_host(prefill, decode):
    served = wb.serving(SMALL, LONE, prefill={"tensor": prefill}, decode={"tensor": decode, "instances": 2})
    result = wb.simulate(wb.fat_tree(3), served)
    assert not result.warnings


def test_two_services_of_one_name_have_percentiles_of_their_own():
    short, long = (wb.serving(SMALL, LONE | {"prompt_tokens": [n]}, prefill={}, decode={}) for n in (1000, 50_000))
    fabric = wb.fat_tree(1)
    both = wb.serving_summary(wb.simulate(fabric, wb.parallel(short, long)), 50)
    alone_s = [wb.serving_summary(wb.simulate(fabric, each))["ttft_s"].item() for each in (short, long)]
    assert both["job"].to_list() == ["serving", "serving (2)"]
    assert both["ttft_s"].to_list() == pytest.approx(alone_s)


def test_a_path_in_place_of_requests_points_to_the_reader():
    with pytest.raises(wb.WorkbenchError, match=r"read_requests\('trace.csv'\)"):
        wb.serving(SMALL, "trace.csv", prefill={}, decode={})

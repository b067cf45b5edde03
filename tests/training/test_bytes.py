"""A ring of n ranks sends (n - 1) S in all for an all-gather or a reduce-scatter of S, and twice that to all-reduce."""

from dataclasses import replace
from math import comb

import polars as pl
import pytest

import workbench as wb
from tests.training.cases import (
    ACTIVATIONS,
    ATTENTION,
    DENSE,
    EXPERTS,
    FABRIC,
    MLP,
    RATE,
    SHAPE,
    TABLE,
    exposed,
    hosts,
    moved,
)

LAYERS, ALL = 4 * (ATTENTION + MLP), 4 * (ATTENTION + MLP) + 2 * TABLE


@pytest.mark.parametrize("microbatches", [1, 2, 5])
@pytest.mark.parametrize("overlap", [False, True])
def test_each_dimension_moves_its_bytes(microbatches, overlap):
    step = wb.training_step(EXPERTS, data=4, tensor=2, pipeline=2, expert=2, microbatches=microbatches, overlap=overlap)
    passes = 16 * microbatches * 2  # GPUs, microbatches, layers on a stage
    common, experts = (2 * ATTENTION + TABLE) * 4 / 2, 2 * 2 * MLP * 4 / 2
    assert moved(step) == pytest.approx(
        {
            "tensor": passes * 2 * (1 + 2) * ACTIVATIONS,
            "expert": passes * 4 * (ACTIVATIONS * 2 / 2) / 2,
            "pipeline": 2 * 8 * microbatches * ACTIVATIONS,
            "embedding": 16 * microbatches * ACTIVATIONS,
            "data": 16 * (1.5 * common + experts),
        }
    )


@pytest.mark.parametrize(
    ("options", "laps"),
    [
        ({}, 8),
        ({"tensor_overlap": True}, 8),
        ({"recompute": "selective"}, 8),
        ({"recompute": "full"}, 12),
        ({"sequence_parallel": True}, 10),
        ({"sequence_parallel": True, "recompute": "full", "overlap": False}, 14),
    ],
)
def test_tensor_traffic_of_a_layer(options, laps):
    assert moved(wb.training_step(DENSE, tensor=4, **options))["tensor"] == pytest.approx(4 * laps * 3 * ACTIVATIONS)


def test_eight_experts_for_a_token_make_tensor_traffic_four_and_a_half_times_larger():
    eight = replace(EXPERTS, experts=16, experts_per_token=8)
    dense, routed = (moved(wb.training_step(model, tensor=2))["tensor"] for model in (DENSE, eight))
    assert routed / dense == pytest.approx(4.5)


@pytest.mark.parametrize(
    ("options", "copies"),
    [({}, 4), ({"sequence_parallel": True}, 1), ({"scatter_gather": True}, 1 + 3), ({"interleave": 2}, 3 * 4)],
)
def test_pipeline_sends_are_sliced_only_on_request(options, copies):
    step = wb.training_step(DENSE, tensor=4, pipeline=2, microbatches=2, **options)
    assert moved(step)["pipeline"] == pytest.approx(2 * 2 * copies * ACTIVATIONS)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"zero": 0}, 2 * 7 * 4 * ALL),
        ({"zero": 0, "bucket_size": "1GB"}, 2 * 7 * 4 * ALL),
        ({"zero": 1}, 7 * (4 + 2) * ALL),
        ({"zero": 2}, 3 * 7 * (4 + 2) * ALL),
        ({"zero": 3}, 3 * 7 * ((4 + 2) * ALL + 2 * LAYERS)),
        ({"zero": 3, "prefetch": 0, "overlap": False}, 3 * 7 * ((4 + 2) * ALL + 2 * LAYERS)),
        # Two groups of four shard; then four pairs all-reduce a quarter each.
        ({"zero": 3, "shard_group": 4}, 3 * (2 * 3 * ((4 + 2) * ALL + 2 * LAYERS) + 4 * 2 * 4 * ALL / 4)),
        ({"zero": 1, "shard_group": 4}, 2 * 3 * (4 + 2) * ALL + 4 * 2 * 4 * ALL / 4),
    ],
)
def test_zero_stages(options, expected):
    assert moved(wb.training_step(DENSE, data=8, microbatches=3, **options)) == pytest.approx({"data": expected})


def test_context_ranks_pass_keys_and_values_and_share_gradients():
    step = wb.training_step(replace(DENSE, key_value_share=0.25), context=4)
    weights = 4 * (2.5e6 + MLP) + 2 * TABLE
    assert moved(step) == pytest.approx({"context": 4 * 3 * 3 * ACTIVATIONS / 2, "data": 2 * 3 * 4 * weights})


def test_a_tied_embedding_is_held_once_or_summed_between_the_ends():
    tied = replace(DENSE, tied_embeddings=True)
    assert moved(wb.training_step(tied, data=2))["data"] == pytest.approx(2 * 4 * (LAYERS + TABLE))
    assert moved(wb.training_step(tied, pipeline=4))["embedding"] == pytest.approx(2 * 4 * TABLE)


def test_dualpipe_sums_each_chunk_over_both_of_its_stages():
    assert moved(wb.training_step(DENSE, data=2, pipeline=2, schedule="dualpipe", microbatches=4)) == pytest.approx(
        {"data": 2 * 3 * 4 * ALL, "pipeline": 2 * 4 * 2 * ACTIVATIONS}
    )


@pytest.mark.parametrize(("overlap", "context"), [(True, 2), (True, 4), (False, 4)])
def test_each_round_of_attention_waits_for_the_send_before_it(overlap, context):
    def context_s(tflops):
        step = wb.training_step(DENSE, context=context, gpu_tflops=tflops, overlap=overlap, gradient_bytes=0)
        return exposed(step)["context"]

    sends_s = 4 * 3 * (context - 1) * 2 * ACTIVATIONS / context / RATE
    assert context_s(1e9) == pytest.approx(sends_s, rel=1e-4)
    assert context_s(0.1) == pytest.approx(0 if overlap else sends_s)


def test_a_context_ring_leaves_a_host_through_one_nic():
    model = wb.ModelShape(32, 4096, 11008, 32768)
    step = wb.training_step(model, gpu="H100", context=16, zero=1, microbatches=4, overlap=False)
    totals = wb.simulate(hosts(2), step, "spray", "ideal").step_totals
    key_bytes = 2048 * 2 * 4096 * 2
    assert totals.filter(name="context")["total_s"].sum() == pytest.approx(32 * 4 * 45 * key_bytes / RATE, rel=0.01)


@pytest.mark.parametrize("data", [4, 8])
def test_an_expert_group_takes_in_context_ranks(data):
    model = wb.ModelShape(2, 4096, 2048, 4096, experts=64, experts_per_token=8)
    step = wb.training_step(model, data=data, context=2, expert=8, overlap=False)
    exchanges_s = wb.simulate(hosts(2), step, "spray", "ideal").step_totals.filter(name="expert")["mean_s"]
    assert exchanges_s.to_list() == pytest.approx([2048 * 4096 * 2 * 8 * 7 / 8 / 450e9] * 4)


def test_experts_are_reduced_among_the_ranks_that_hold_them():
    step = wb.training_step(replace(EXPERTS, layers=1), data=2, context=2, expert=2, overlap=False)
    flows = wb.simulate(FABRIC, step, "spray").flows
    assert set(flows.filter(name="expert", source="host0")["target"]) == {"host1"}
    assert flows.filter(name="data", source="host0", target="host2")["bytes"].sum() == pytest.approx(2 * MLP * 4)


@pytest.mark.parametrize(
    ("options", "copies"),
    [
        ({}, 8),
        ({"nodes_per_token": 8}, 8 * (1 - comb(224, 8) / comb(256, 8))),
        ({"nodes_per_token": 4}, 4),
        ({"nodes_per_token": 4, "dispatch_bytes": 1}, 3 + 1 / 32 + 80 / SHAPE["hidden"]),
    ],
)
def test_a_token_goes_to_each_of_its_nodes_once(options, copies):
    model = wb.ModelShape(**SHAPE | {"layers": 2}, experts=256, experts_per_token=8, dense_layers=1, shared_experts=1)
    flows = wb.simulate(hosts(8), wb.training_step(model, data=64, expert=64, **options), "spray").flows
    host_of = [pl.col(end).str.split(".").list.first() for end in ("source", "target")]
    between_hosts = flows.filter(host_of[0] != host_of[1], name="expert")["bytes"].sum()
    assert between_hosts == pytest.approx(64 * 4 * copies * ACTIVATIONS * 7 / 8)


def test_inside_one_node_a_token_goes_to_each_of_its_gpus_once():
    # Of the six pairs of four experts, two lie on one of the two GPUs, and four on both.
    step = wb.training_step(EXPERTS, data=2, expert=2, nodes_per_token=1)
    assert moved(step, hosts(1))["expert"] == pytest.approx(2 * 4 * 4 * ACTIVATIONS * (2 + 4 * 2) / 6 / 2)


def test_the_busiest_gpu_gets_its_share_of_the_tokens():
    step = wb.training_step(EXPERTS, data=4, expert=4, expert_imbalance=2.5, combine_bytes=0)
    flows = wb.simulate(FABRIC, step, "spray").flows.filter(name="expert")
    sent = 4 * 2 * 2 * ACTIVATIONS  # By a GPU: layers, passes, experts for a token.
    received = dict(flows.group_by("target").agg(pl.sum("bytes")).rows())
    assert received == pytest.approx({f"host{n}": 3 * sent * load / 4 for n, load in enumerate([2.5, 0.5, 0.5, 0.5])})


@pytest.mark.parametrize(
    ("order", "peers"),
    [
        ("tp-dp-pp", {"tensor": "host1", "data": "host2", "pipeline": "host4"}),
        ("TP-PP-DP", {"tensor": "host1", "data": "host4", "pipeline": "host2"}),
        (["data", "pipeline", "tensor"], {"tensor": "host4", "data": "host1", "pipeline": "host2"}),
    ],
)
def test_the_order_decides_who_is_near(order, peers):
    flows = wb.simulate(FABRIC, wb.training_step(DENSE, data=2, tensor=2, pipeline=2, order=order)).flows
    assert set(flows.filter(pl.col("name") != "embedding", source="host0")["name", "target"].rows()) == set(
        peers.items()
    )

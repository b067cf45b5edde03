"""The search against brute force, and its bounds against simulations."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import polars as pl
import pytest

import workbench as wb
from workbench.studies.design.layout_bounds import Bounds
from workbench.studies.design.layout_space import Layout, Space
from workbench.studies.design.layout_traffic import LeastTimes

DENSE = wb.ModelShape(4, 2048, 8192, 1024, vocabulary=32_000, heads=16)
EXPERTS = wb.ModelShape(6, 1024, 2048, 2048, 8000, experts=8, experts_per_token=2, dense_layers=1, shared_experts=1)
MEMORY_GB = (85.5, 2.0)
PAIRS = wb.fat_tree(2, link_gbps=100, gpus_per_host=2)


def choose(model=DENSE, fabric=PAIRS, **settings):
    return wb.choose_layout(model, fabric, progress=False, **{"global_batch": 4} | settings)


def codes(notices):
    return [notice.code for notice in notices]


@pytest.fixture(scope="module")
def every_layout():
    """(memory, time) of each layout of four sequences on four GPUs that `training_step` takes."""
    found = []
    for tensor, pipeline, sequences, interleave, recompute, zero, split, order in product(
        (1, 2, 4), (1, 2, 4), (1, 2, 4), (1, 2, 3), ("none", "full"), range(4), (False, True), ("tp-dp-pp", "tp-pp-dp")
    ):
        data = 4 // (tensor * pipeline)
        if not data or data * sequences > 4:
            continue
        microbatches = 4 // (data * sequences)
        changes_nothing = (
            (zero and data == 1) or (split and tensor == 1) or (order == "tp-pp-dp" and 1 in (data, pipeline))
        )
        if changes_nothing or (interleave > 1 and not (1 < pipeline <= microbatches and pipeline * interleave <= 6)):
            continue
        degrees = {"tensor": tensor, "pipeline": pipeline, "data": data, "interleave": interleave, "order": order}
        others = {"recompute": recompute, "zero": zero, "sequence_parallel": split, "microbatches": microbatches}
        step = wb.training_step(DENSE, gpu="H100", microbatch_sequences=sequences, **degrees, **others)
        found.append((step.memory["total_gb"].max(), wb.simulate(PAIRS, step, progress=False).jct_s))
    return found


@pytest.mark.parametrize("memory_gb", MEMORY_GB)
def test_it_equals_brute_force(every_layout, memory_gb):
    choice = choose(gpu=wb.gpu_preset("H100", memory_gb=memory_gb), shard_group=[None])
    assert choice.step_s == pytest.approx(min(time_s for needed_gb, time_s in every_layout if needed_gb <= memory_gb))
    assert choice.bound_s == choice.step_s == pytest.approx(wb.simulate(choice.job).jct_s)
    assert choice.candidates["memory_gb"][0] == choice.step.memory["total_gb"].max()
    assert choice.candidates["memory_gb"].max() <= memory_gb
    assert choice.candidates.height < len(every_layout) / 3
    assert "search-stopped" not in codes(choice.notices)


def test_those_memory_sizes_change_the_answer(every_layout):
    quickest_s = [min(time_s for needed_gb, time_s in every_layout if needed_gb <= gb) for gb in MEMORY_GB]
    assert len(set(quickest_s)) == len(MEMORY_GB)


def damaged():
    fabric = wb.fat_tree(4, switch_ports=4, gpus_per_host=2, rails="none")
    fabric = wb.fail_links(fabric, fabric.links.filter(tier="leaf-spine")["link"][0])
    return wb.scale_links(fabric, 0.25, links=fabric.links.filter(tier="host-leaf")["link"][3])


@pytest.mark.parametrize(
    ("model", "fabric", "settings"),
    [
        (DENSE, wb.fat_tree(2, gpus_per_host=4, nics_per_host=2, network="roce"), {"fused_attention": False}),
        (DENSE, wb.fat_tree(4, gpus_per_host=2, sharp=True), {"overlap": False, "gpu_tflops": 900}),
        (DENSE, wb.clos(8), {"order": ["pp-dp-tp", "dp-tp-pp"], "tensor_overlap": True, "scatter_gather": True}),
        (DENSE, wb.fat_tree(2, gpus_per_host=6, gpu="MI300X"), {}),
        (DENSE, wb.clos(12, 3, 1, 16, gpus_per_host=1, latency_us=0), {}),
        (DENSE, wb.clos(8, 2, 1, 8, gpus_per_host=2, leaves_per_pod=2, core_oversubscription=4), {"overlap": False}),
        (EXPERTS, wb.clos(4, 2, 1, 16, gpus_per_host=2, nics_per_host=2), {"nodes_per_token": 4}),
        (EXPERTS, wb.clos(8, 2, 1, 16), {}),
        (EXPERTS, damaged(), {"schedule": "dualpipe"}),
        (EXPERTS, wb.fat_tree(2, gpus_per_host=4, rails="only"), {"nodes_per_token": 2, "precision": "fp8"}),
        (EXPERTS, wb.fat_tree(4, gpus_per_host=2, hosts_per_domain=2), {"expert_imbalance": 1.5}),
    ],
)
def test_no_bound_is_above_the_truth(model, fabric, settings):
    rows, job = fabric.node_rows(fabric.endpoints), wb.Job(fabric, wb.sequence())
    least = LeastTimes(job, rows)
    space = Space(model, len(rows), 24, least.domain_gpus, settings | {"gpu": "H100"})
    bounds, layouts = Bounds(space, least), space.layouts()
    for number in np.random.default_rng(0).choice(len(layouts), 8, replace=False):
        layout = layouts[number]
        step = wb.training_step(model, **space.common, **layout._asdict())
        time_s = wb.simulate(fabric, step, progress=False).jct_s
        assert 0 < bounds.rough_s(layout) <= time_s * (1 + 1e-9), layout
        assert bounds.close_s(step) <= time_s * (1 + 1e-9), layout
        assert bounds.least_gb(layout) <= step.memory["total_gb"].max() * (1 + 1e-9), layout


def test_the_bounds_see_a_taper():
    """A ring through two leaves takes 2 x 3/4 of the gradients out of each, of which any algorithm needs one copy."""
    choice = choose(fabric=wb.clos(4, 2, 1, 64), data=4, zero=0, recompute="none", microbatch_sequences=1)
    one_copy_s = 4 * DENSE.parameters / (2 * 50e9 / 64)
    assert choice.candidates["bound_s"][0] == pytest.approx(one_copy_s, rel=0.03)
    assert choice.step_s == pytest.approx(1.5 * one_copy_s, rel=0.03)


def test_a_tapered_tier_decides_the_rank_order():
    """With two hosts a leaf, only one of the orders keeps the gradients off the slow uplinks."""
    fabric = wb.clos(4, 2, 1, oversubscription=32, network="infiniband")
    fixed = {"tensor": 1, "pipeline": 2, "interleave": 1, "zero": 1, "recompute": "none", "microbatch_sequences": 1}
    assert choose(fabric=fabric, **fixed).settings["order"] == "tp-cp-ep-dp-pp"
    crosswise = ["host0", "host2", "host1", "host3"]
    choice = choose(fabric=fabric, ranks=crosswise, **fixed)
    assert choice.settings["order"] == "tp-cp-pp-dp"
    assert wb.simulate(fabric, choice.step).jct_s == pytest.approx(choice.step_s)


@pytest.mark.parametrize("network", ["infiniband", "roce", "adaptive-ethernet", "ideal"])
def test_a_time_is_the_mean_over_the_seeds_of_its_network(network):
    fabric = wb.fat_tree(4, switch_ports=4, link_gbps=25, gpus_per_host=1, network=network, gpu="A100")
    choice = choose(fabric=fabric, seeds=3, seed=5, simulations=2)
    times_s = [wb.simulate(fabric, choice.step, seed=seed).jct_s for seed in (5, 6, 7)]
    best = choice.candidates.row(0, named=True)
    assert [best["step_s"], best["min_step_s"], best["max_step_s"]] == pytest.approx(
        [np.mean(times_s), min(times_s), max(times_s)]
    )
    assert choice.step.job.gpu.name == "A100-80GB"


def test_experts_on_a_damaged_fabric_with_too_few_simulations():
    settings = {"global_batch": 8, "simulations": 3, "tensor": 1, "gpu": wb.gpu_preset("H100", memory_gb=3)}
    choice = choose(EXPERTS, damaged(), **settings)
    with ThreadPoolExecutor(2) as executor:
        assert choose(EXPERTS, damaged(), executor=executor, **settings).candidates.equals(choice.candidates)
    assert (choice.step.gpus, choice.step.tokens, choice.candidates.height) == (8, 8 * 2048, 3)
    assert "search-stopped" in codes(choice.notices)
    assert choice.bound_s == choice.ruled_out.filter(reason="untried")["bound_s"].min() < choice.step_s
    assert choice.ruled_out.filter(reason="memory")["memory_gb"].min() > 3
    assert pl.concat(table.select(Layout._fields) for table in (choice.candidates, choice.ruled_out)).is_unique().all()
    assert "simulated" in choice._repr_html_()


def test_a_full_gpu_is_warned_of_and_room_can_be_reserved():
    fixed = {"tensor": 1, "pipeline": 1, "recompute": "none", "microbatch_sequences": 1}
    needed_gb = wb.training_step(DENSE, gpu="H100", data=4, zero=1).memory["total_gb"].max()
    gpu = wb.gpu_preset("H100", memory_gb=1.01 * needed_gb)
    assert codes(choose(gpu=gpu, zero=1, **fixed).warnings) == ["tight-memory"]
    roomy = choose(gpu=gpu, reserve_gb=0.1 * needed_gb, **fixed)
    assert roomy.settings["zero"] > 1
    assert roomy.warnings == []


def test_ranks_may_be_a_count_or_hosts_and_the_fabric_a_job():
    job = wb.Job(wb.fat_tree(4, gpus_per_host=2), wb.compute(1), transport="tcp")
    first, last = (choose(fabric=job, ranks=ranks, simulations=1) for ranks in (4, ["host2", "host3"]))
    assert first.job.transport.name == "tcp"
    assert first.step_s == pytest.approx(last.step_s)
    assert set(wb.simulate(last.job).flows["source"].str.head(5)) == {"host2", "host3"}


def test_a_host_that_is_cut_off_is_named():
    fabric = wb.fail_links(wb.clos(4, 4, 0), "host3--leaf0")
    with pytest.raises(wb.WorkbenchError, match=r"(?s)host3.*give ranks="):
        choose(fabric=fabric)
    assert choose(fabric=fabric, ranks=2, simulations=1).step.gpus == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "llama"}, "Expected a wb.ModelShape"),
        ({"model": PAIRS, "fabric": DENSE}, "second argument"),
        ({"global_batch": 0}, "global_batch"),
        ({"global_batch": 3, "data": 2}, "must divide global_batch"),
        ({"tensor": 3}, "tensor, 3, must divide"),
        ({"tensor": 8}, "with tensor=8.*must equal the GPUs"),
        ({"tensor": []}, "lists no value"),
        ({"tensor": "many"}, "tensor"),
        ({"expert": 2}, "must divide the model's 1 experts"),
        ({"recompute": ["ful"]}, "Did you mean 'full'"),
        ({"tensr": 2}, "Did you mean 'tensor'"),
        ({"microbatches": 2}, "follows from global_batch"),
        ({"schedule": "dualpipe", "global_batch": 1}, "DualPipe needs"),
        ({"gpu": "H10"}, "Did you mean 'H100'"),
        ({"ranks": 5}, "only 4 endpoints"),
        ({"ranks": ["host0", "host9"]}, "host9"),
        ({"ranks": [0, 0]}, "once|twice"),
        ({"simulations": 0}, "simulations"),
        ({"reserve_gb": -1}, "reserve_gb"),
        ({"reserve_gb": 100}, "reserve_gb"),
        ({"model": wb.ModelShape(96, 12288, 49152, 2048)}, "None of .* fits in memory"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        choose(**settings)


def test_a_short_search_steers_round_a_slow_host():
    """Data groups would send gigabytes through its cables, and a pipeline sends only activations."""
    sound = wb.fat_tree(2, gpus_per_host=2)
    is_slow = pl.col("source").str.starts_with("host1") & (pl.col("tier") == "host-leaf")
    gbps = pl.when(is_slow).then(4.0).otherwise("capacity_gbps")
    fabric = wb.Fabric(sound.nodes, sound.links.with_columns(capacity_gbps=gbps), network="infiniband")
    by_hand = wb.training_step(DENSE, gpu="H100", data=2, pipeline=2, microbatches=16, zero=1)
    choice = choose(fabric=fabric, global_batch=32, simulations=2)
    assert choice.step_s <= wb.simulate(fabric, by_hand).jct_s

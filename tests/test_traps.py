"""Inputs that once gave a quiet wrong answer. Each now does what was meant, warns or is refused."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numba
import polars as pl
import pytest

import workbench as wb
from tests.support import ROOT

TREE = wb.fat_tree(8, 16)
SHAPE = wb.ModelShape(layers=8, hidden=8192, mlp_hidden=28672, sequence=4096)


def train(gpu="H100", **settings):
    return wb.training_step(SHAPE, **{"tensor": 8, "data": 2} | settings, gpu=gpu)


def codes(fabric, workload):
    return [warning.code for warning in wb.simulate(fabric, workload).warnings]


@pytest.mark.parametrize(
    "step",
    [
        lambda ranks: wb.all_reduce(ranks, "1GB"),
        lambda ranks: wb.all_to_all_v(ranks, [[1e6] * 32] * 32),
        lambda ranks: wb.expert_exchange(ranks, tokens=128, hidden=4096, experts_per_token=8),
        lambda ranks: wb.arrivals(ranks, 20, 1e3, "1MB"),
    ],
    ids=["all_reduce", "all_to_all_v", "expert_exchange", "arrivals"],
)
def test_collectives_side_by_side_that_share_gpus_warn_and_placed_ones_do_not(step):
    assert codes(TREE, wb.parallel(step(32), step(32))) == ["shared-gpus"]
    assert codes(TREE, wb.parallel(step(range(32)), step(range(32, 64)))) == []


def test_traces_side_by_side_get_gpus_of_their_own():
    trace = wb.read_trace(ROOT / "data/training/two-layers.simai.txt")
    alone_s = wb.simulate(TREE, trace.workload()).jct_s
    assert wb.simulate(TREE, wb.parallel(trace.workload(), trace.workload())).jct_s == pytest.approx(alone_s)
    on_the_first = trace.workload(range(trace.ranks))
    assert wb.simulate(TREE, wb.parallel(on_the_first, on_the_first)).jct_s > 1.05 * alone_s


def test_training_steps_side_by_side_get_gpus_of_their_own():
    both = wb.simulate(TREE, wb.parallel(train(), train()))
    assert (both.jct_s, both.warnings) == (pytest.approx(wb.simulate(TREE, train()).jct_s), [])
    with pytest.raises(wb.WorkbenchError, match="endpoints"):
        wb.simulate(wb.fat_tree(2), wb.parallel(train(), train()))


@pytest.mark.parametrize(
    "three",
    [
        lambda step: wb.parallel(step, wb.parallel(step, step)),
        lambda step: wb.parallel(wb.repeat(wb.parallel(step, step), 1), step),
        lambda step: wb.parallel(step, wb.parallel(step, step.placed(range(16, 32)))),
        lambda step: wb.parallel(wb.parallel(step.placed(range(16)), step), step),
    ],
)
def test_jobs_in_nested_parallels_get_gpus_of_their_own(three):
    result = wb.simulate(wb.fat_tree(6), three(train()))
    assert (result.jct_s, result.warnings) == (pytest.approx(wb.simulate(wb.fat_tree(6), train()).jct_s), [])


def test_a_small_job_does_not_make_its_neighbour_straddle_hosts():
    fabric, small, whole = wb.fat_tree(3), train(tensor=4, data=1), train().named("whole")
    result = wb.simulate(fabric, wb.parallel(small, whole))
    assert result.jobs.filter(job="whole")["finish_s"].item() == pytest.approx(wb.simulate(fabric, whole).jct_s)
    assert wb.steady_state(fabric, {"small": small, "whole": whole}).jobs["ranks"].to_list() == [4, 16]


def test_checkpoints_follow_their_steps_through_nested_parallels():
    fabric, (a, b, c) = wb.fat_tree(6, storage=1), (train() for _ in range(3))
    of_b, of_c = (wb.checkpoint(step, fabric.storage).named(name) for step, name in ((b, "of b"), (c, "of c")))
    late = wb.sequence(wb.compute(0.1), of_c)
    result = wb.simulate(fabric, wb.parallel(a, wb.parallel(b, c, of_b), late))
    sources = {name: set(result.flows.filter(name=name)["source"]) for name in ("of b", "of c")}
    assert sources == {"of b": set(fabric.endpoints[16:32]), "of c": set(fabric.endpoints[32:])}
    assert "shared-gpus" not in [each.code for each in result.warnings]
    assert "shared-gpus" in codes(fabric, wb.parallel(of_b, of_c))
    assert "shared-gpus" in codes(fabric, wb.parallel(of_b, c))


def service(**prefill):
    requests = {"arrival_s": [0], "prompt_tokens": 512, "output_tokens": 4}
    return wb.serving(SHAPE, requests, prefill={"tensor": 8} | prefill, decode={"tensor": 8})


@pytest.mark.parametrize(
    "parts",
    [
        lambda: (train(ranks=16), train(ranks=16)),
        lambda: [train(ranks=wb.place_ranks(TREE, 16)) for _ in range(2)],
        lambda: (train(), train(), train(ranks=TREE.endpoints[16:32])),
        lambda: (train(), train(), wb.arrivals(range(16, 32), 20, 1e3, "1MB")),
        lambda: (service(ranks=range(32, 40)), service(ranks=range(40, 48))),
    ],
)
def test_jobs_that_meet_on_gpus_warn_however_they_came_there(parts):
    assert codes(TREE, wb.parallel(*parts())) == ["shared-gpus"]


@pytest.mark.parametrize("step", [train(), train(ranks=range(16)), wb.all_reduce(16, "1GB")])
def test_parts_of_a_graph_share_gpus_unless_one_waits_for_the_other(step):
    parts = {"a": step, "pause": wb.compute(1e-6), "b": step}
    assert codes(TREE, wb.graph(parts, {"b": "pause"})) == ["shared-gpus"]
    assert codes(TREE, wb.graph(parts, {"b": "pause", "pause": "a"})) == []


def test_a_tensor_group_that_crosses_nics_warns():
    assert codes(wb.clos(16), train()) == ["split-tensor-group"]
    assert codes(wb.fat_tree(2), train()) == []


def test_a_step_of_another_gpu_warns_and_runs_at_the_fabrics_rates():
    assert codes(wb.fat_tree(2), train("H800")) == ["other-gpu"]
    own, other = (wb.simulate(wb.fat_tree(2, gpu=gpu), train("H800")) for gpu in ("H800", "H100"))
    assert (own.warnings, own.jct_s > other.jct_s) == ([], True)


@pytest.mark.parametrize("damaged", [wb.fail_switch(TREE, "leaf0"), wb.fail_links(TREE, "host0.gpu0--leaf0")])
def test_gpus_that_lost_their_nic_are_named(damaged):
    (warning,) = wb.simulate(damaged, wb.all_reduce(64, "1GB")).warnings
    assert (warning.code, "host0.gpu0" in warning) == ("lost-nic", True)


@pytest.mark.parametrize("step", [wb.all_reduce(16, "1GB"), wb.all_to_all(16, "1GB"), train(tensor=1, data=16, zero=1)])
def test_cabling_without_its_gpus_runs_on_the_servers_that_its_nics_suggest(step, tmp_path):
    cabling = wb.read_fabric(ROOT / "data/ethernet/plan.csv")
    filled_s = wb.simulate(wb.fill_hosts(cabling, "dgx-h100"), step).jct_s
    for fabric in (cabling, wb.read_fabric(wb.write_fabric(cabling, tmp_path / "again.csv"))):
        result = wb.simulate(fabric, step)
        assert (result.jct_s, result.warnings) == (pytest.approx(filled_s), [])
        assert "guessed-server" in [each.code for each in result.assumptions]
    assert wb.simulate(wb.fill_hosts(cabling, "dgx-h100", scale_up_gbps=0), step).jct_s > filled_s


def test_every_way_in_sends_a_ring_through_all_the_nics_of_bare_cabling():
    cabling = wb.read_fabric(ROOT / "data/operations/before/ibnetdiscover.txt")
    cabling = cabling.replace(links=cabling.links.with_columns(latency_us=0.0))
    job = wb.Job(cabling, wb.all_reduce(16, "8GB", "ring"), "spray", "ideal")
    expected_s = pytest.approx(2 * 15 / 16 * 8e9 / (8 * 25e9))
    assert wb.simulate(job).jct_s == expected_s
    assert wb.FlowModel(job).jct_s() == expected_s
    assert wb.steady_state(job).jobs["alone_s"].item() == expected_s
    impact = wb.cabling_impact(cabling, cabling, job, progress=False)
    assert (impact.before_s, impact.changes.height) == (expected_s, 0)
    assert len(wb.plot_fabric(cabling, wb.simulate(job)).data) > 1


def test_cabling_of_no_known_server_warns_where_ranks_share_a_host():
    cables = [(f"gpu{host}", f"eth{nic}", "leaf1", f"swp{3 * host + nic}") for host in range(2) for nic in range(3)]
    cabling = wb.read_fabric(pl.DataFrame(cables, ["A Device", "A Port", "Z Device", "Z Port"], orient="row"))
    assert "empty-hosts" in codes(cabling, wb.all_reduce(6, "1GB"))
    assert "empty-hosts" not in codes(cabling, wb.all_reduce([0, 3], "1GB"))
    assert codes(wb.fat_tree(2, scale_up_gbps=0), wb.all_reduce(16, "1GB")) == []


def test_flows_take_positions():
    one = wb.flows([{"source": 0, "target": 1, "bytes": 1e9}])
    assert wb.simulate(wb.clos(4, latency_us=0), one).jct_s == pytest.approx(0.02)


@pytest.mark.parametrize("study", [wb.sensitivity, wb.bottlenecks, wb.failure_impact])
def test_a_bare_table_raises_the_warnings_of_its_run(study):
    with pytest.warns(wb.WorkbenchWarning) as raised:
        study(wb.clos(4, 2), wb.parallel(wb.all_reduce(4, "1GB"), wb.all_reduce(4, "1GB")))
    assert [(each.message.notice.code, each.filename) for each in raised] == [("shared-gpus", __file__)]


def test_a_job_refuses_a_change_that_its_copies_would_forget():
    job = wb.Job(wb.clos(4, 4), wb.all_reduce(4, "1GB"))
    with pytest.raises(AttributeError, match=r"job\.replace\(routing="):
        job.routing = "spray"
    assert pickle.loads(pickle.dumps(job)).routing == "ecmp"


KEPT = """
import numba
from workbench.engine.local.compiling import kept_on_disk
@kept_on_disk
@numba.njit
def double(number):
    return 2 * number
print(double(21), double.stats.cache_hits.total())
"""


def test_a_cache_that_is_cut_short_or_cannot_be_written_costs_only_time(tmp_path):
    def run(**settings):
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | settings
        return subprocess.check_output([sys.executable, tmp_path / "kept.py"], env=environment, text=True).split()

    (tmp_path / "kept.py").write_text(KEPT)
    (tmp_path / "__pycache__").touch()  # A file where the folder would be, which stops even root.
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{os.devnull}/home")
    assert run(**nowhere) == ["42", "0"]
    folder = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(**folder) == ["42", "0"]
    for kind in ("nbc", "nbi"):
        (path,) = Path(tmp_path / "cache").rglob(f"*.{kind}")
        path.write_bytes(path.read_bytes()[:40])
        assert run(**folder) == ["42", "0"]
    path.write_bytes(pickle.dumps(numba.__version__) + b"cbuiltins\nAClassOfAnEarlierRelease\n.")
    assert run(**folder) == ["42", "0"]
    assert run(**folder) == ["42", "1"]


def whole_job(kind):
    if kind == "trace":
        return wb.read_trace(ROOT / "data/training/two-layers.simai.txt").workload()
    requests = {"arrival_s": [0.0], "prompt_tokens": 4096, "output_tokens": 20}
    return train() if kind == "training" else wb.serving(SHAPE, requests, prefill={"tensor": 8}, decode={"tensor": 8})


@pytest.mark.parametrize("kinds", [("training", "service"), ("training", "trace"), ("service", "trace")])
def test_a_job_on_other_gpus_hides_none_of_the_traffic_of_the_one_that_ends_last(kinds):
    def exposed_s(result):
        rows = wb.exposed_communication(result).select("dimension", "exposed_s").rows()
        return {name: seconds for name, seconds in rows if seconds > 1e-12}

    jobs = [whole_job(kind) for kind in kinds]
    longest = max((wb.simulate(TREE, job) for job in jobs), key=lambda result: result.jct_s)
    assert exposed_s(wb.simulate(TREE, wb.parallel(*jobs))) == pytest.approx(exposed_s(longest))


def test_a_failed_scale_up_link_splits_a_tensor_group():
    assert "split-tensor-group" not in codes(TREE, train())
    assert "split-tensor-group" in codes(wb.fail_links(TREE, "host0.gpu0--host0.scale_up"), train())


@pytest.mark.parametrize("workload", [{"size": "1MB"}, wb.all_reduce(8, "1MB")])
def test_another_workload_keeps_a_jobs_warnings_but_is_no_stand_in(workload):
    stand_in = wb.read_job(TREE)
    job = stand_in.replace(warnings=[*stand_in.notices, "The rates are a guess."])
    changed = wb.read_job(job, workload)
    assert list(changed.warnings) == ["The rates are a guess."]
    assert "stand-in-workload" in [notice.code for notice in job.notices]
    assert "stand-in-workload" not in [notice.code for notice in changed.notices]

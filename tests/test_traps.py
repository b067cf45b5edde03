"""Inputs that once gave a quiet wrong answer. Each now does what was meant, warns or is refused."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import workbench as wb
from tests.support import ROOT

TREE = wb.fat_tree(8, 16)
SHAPE = wb.ModelShape(layers=8, hidden=8192, mlp_hidden=28672, sequence=4096)


def train(gpu="H100"):
    return wb.training_step(SHAPE, tensor=8, data=2, gpu=gpu)


def codes(fabric, workload):
    return [warning.code for warning in wb.simulate(fabric, workload).warnings]


@pytest.mark.parametrize(
    "step",
    [
        lambda ranks: wb.all_reduce(ranks, "1GB"),
        lambda ranks: wb.all_to_all_v(ranks, [[1e6] * 32] * 32),
        lambda ranks: wb.expert_exchange(ranks, tokens=128, hidden=4096, experts_per_token=8),
    ],
    ids=["all_reduce", "all_to_all_v", "expert_exchange"],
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

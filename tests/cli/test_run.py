import json
import subprocess
import sys

import pytest

import workbench as wb
from tests.infra.documents import proto
from tests.support import ROOT, sample
from workbench.cli import main

SMALL = ROOT / "data" / "small.infra.yaml"


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command in this process, and give its exit status or message, its output and its warnings."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["workbench", "run", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def two_hosts(tmp_path):
    path = tmp_path / "two.json"
    path.write_text(json.dumps(proto()))
    return path


def test_a_file_with_no_workload_runs_an_all_reduce_and_says_so(run, two_hosts):
    status, out, warnings = run(two_hosts)
    assert status == 0
    assert "all_reduce (auto) of 1.074 GB on 2 ranks" in out
    assert "No workload was given" in warnings
    assert "Job time: 85.9 ms" in out  # 2^30 bytes at 100 Gb/s.
    assert "host.0.npu.0  host.1.npu.0  all_reduce  1.074 GB  85.9 ms" in out
    assert "host.0.nic.0--leaf.0.port.0  host-leaf  100 Gb/s  100.0%" in out
    assert "crossbar" in warnings


@pytest.mark.parametrize(
    ("options", "job_time"),
    [
        (["--collective", "All-To-All", "--size", "1GB"], "40 ms"),
        (["--size", "1GB", "--gbps-by-link", "eth=400"], "20 ms"),
        (["--collective", "broadcast", "--algorithm", "direct", "--size", "1GB", "--latency-us", "500"], "81 ms"),
    ],
)
def test_options_choose_the_traffic(run, two_hosts, options, job_time):
    assert f"Job time: {job_time}\n" in run(two_hosts, *options)[1]


def test_an_onex_config_runs_its_own_workload_with_the_options(run):
    path = ROOT / "data" / "small.onex.yaml"
    expected = wb.run_config(path, routing="ecmp", transport="tcp", seed=3)
    out = run(path, "--routing", "ecmp", "--transport", "tcp", "--seed", "3", "--top", "2")[1]
    time, unit = out.split("Job time: ")[1].split()[:2]
    assert float(time) * {"s": 1, "ms": 1e-3}[unit] == pytest.approx(expected.jct_s, rel=1e-3)
    assert [len(block.splitlines()) for block in out.split("\n\n")] == [3, 4, 4]
    assert (
        "all_gather (auto) of 1 MB on 4 ranks\n" in run(path, "--collective=all_gather", "--size=1MB", "--ranks=4")[1]
    )


def test_a_time_that_no_rated_link_sets_is_marked(run):
    assert "no link with a rate carries this traffic" in run(sample("infra/graph-dgx1.yaml"))[1]


def test_names_cannot_steer_the_terminal(run, tmp_path):
    path = tmp_path / "odd.json"
    path.write_text(json.dumps(proto()).replace("leaf", "le\\u001bcaf"))
    out = run(path)[1]
    assert "\x1b" not in out
    assert "le\\x1bcaf" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.yaml"], "Cannot read absent.yaml"),
        ([SMALL, "--collective", "all_redcue"], "Did you mean 'all_reduce'?"),
        ([SMALL, "--routing", "sprey"], "Did you mean 'spray'?"),
        ([SMALL, "--size", "big"], "Cannot read the size"),
        ([SMALL, "--ranks", "9"], "only 8 endpoints"),
        ([SMALL, "--gbps-by-link", "fast"], "Write a name and a rate"),
        ([ROOT / "data" / "small.onex.yaml", "--gbps-by-link", "a=1"], "is an ONEx config, which takes"),
    ],
)
def test_bad_input_is_a_message(run, arguments, message):
    assert message in run(*arguments)[0]


def test_the_command_fails_with_status_1(tmp_path):
    command = [sys.executable, "-m", "workbench", "run", tmp_path]
    failed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr == f"The folder {tmp_path} holds no files. Check the path.\n"

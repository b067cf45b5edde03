"""One file is one thing, and gives one time, by every way in."""

import shutil

import pytest

import workbench as wb
from tests.operations.cases import FAULTS
from tests.support import ROOT
from workbench.formats.registry import role_of

DATA = ROOT / "data"
ONEX = DATA / "small.onex.yaml"


@pytest.mark.parametrize(
    ("path", "role", "reader"),
    [
        (DATA / "training/dense.yaml", "training file", "read_training_step"),
        (DATA / "training/two-layers.simai.txt", "trace", "read_trace"),
        (FAULTS / "stray-bytes.json", "trace", "read_trace"),
        (FAULTS / "three-kernels.0.et", "trace", "read_trace"),
        (DATA / "oversubscription.study.yaml", "study", "make_report"),
        (ROOT / "workbench/formats/catalog.yaml", "catalog", "read_catalog"),
        (FAULTS / "long-delimiter.sacct", "scheduler history", "read_sacct"),
        (FAULTS / "cleared-1.perfquery", "counters", "read_counters"),
    ],
)
def test_the_wrong_reader_names_the_right_one(path, role, reader):
    assert role_of(path) == role
    with pytest.raises(wb.WorkbenchError, match=f"read it with wb.{reader}"):
        wb.read_fabric(path)


def test_folders(tmp_path):
    shutil.copy(FAULTS / "bar-in-name.sacct", tmp_path)
    shutil.copy(DATA / "oversubscription.study.yaml", tmp_path)
    assert role_of(tmp_path) == role_of(DATA / "scheduler/week") == "scheduler history"
    shutil.copy(FAULTS / "cleared-1.perfquery", tmp_path)
    assert role_of(tmp_path) == "folder of saved files"
    shutil.copy(FAULTS / "msccl-kernel.json", tmp_path)
    assert role_of(tmp_path) == "trace"


def test_a_config_gives_one_time():
    job = wb.read_job(ONEX)
    assert wb.simulate(job).jct_s == wb.simulate(wb.read_job(job)).jct_s == wb.run_config(ONEX).jct_s
    assert wb.make_report(job, seeds=1).headlines == wb.make_report(ONEX, seeds=1).headlines


@pytest.mark.parametrize(
    ("network", "routing", "transport"), [("roce", "ecmp", "roce"), ("infiniband", "adaptive", "infiniband")]
)
@pytest.mark.parametrize("path", [ONEX, DATA / "small.infra.yaml"])
def test_the_network_reaches_jobs_and_reports(path, network, routing, transport):
    for job in (wb.read_job(path, network=network), wb.read_job(wb.read_job(path), network=network)):
        assert (job.routing, job.transport.name) == (routing, transport)
    report = wb.make_report(path, network=network, seeds=1)
    assert report.settings["transport"] == transport
    assert f"network: {network}" in report.study

"""Failures in the same place share a run. Running each by itself gives the expected values."""

import numpy as np
import polars as pl
import pytest

import workbench as wb
from workbench.studies.limits import failures

TREE = wb.fat_tree(6, 4, gpus_per_host=2)
CLOS = wb.clos(12, 4, 2, oversubscription=2, network="infiniband")
JOBS = {
    "a ring": wb.Job(TREE, wb.all_reduce(12, "1GB", "ring")),
    "two jobs": wb.Job(CLOS, wb.parallel(wb.all_to_all(range(0, 12, 2), "1GB"), wb.all_to_all(range(1, 12, 2), "2GB"))),
    "a slow cable": wb.Job(wb.scale_links(CLOS, 0.5, links="leaf0--spine1"), wb.all_to_all(12, "1GB")),
}
pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")


def shared_and_each(job, monkeypatch, **options):
    each = wb.failure_impact(job, **options).sort("failed")
    monkeypatch.setattr(failures, "MOST_EACH", 0)
    return wb.failure_impact(job, **options).sort("failed"), each


@pytest.mark.parametrize("name", JOBS)
def test_shared_runs_give_what_separate_ones_do(name, monkeypatch):
    shared, each = shared_and_each(JOBS[name], monkeypatch)
    assert shared["like"].count() > shared.height / 3 > each["like"].count()
    assert shared["jct_s"].to_list() == pytest.approx(each["jct_s"].to_list(), rel=1e-6)


def test_a_kind_that_is_not_alike_after_all_is_run_whole(monkeypatch):
    monkeypatch.setattr(failures, "_kinds", lambda job, parts, runner: np.zeros(parts.height))
    shared, each = shared_and_each(JOBS["a slow cable"], monkeypatch, tier="leaf-spine")
    assert shared.equals(each)


def test_under_a_hash_one_of_each_kind_runs_with_every_seed(monkeypatch):
    job = wb.Job(CLOS, wb.all_to_all(12, "1GB"), routing="ecmp")
    shared, each = shared_and_each(job, monkeypatch, tier="leaf-spine", seeds=3)
    assert shared.filter(pl.col("like").is_null()).equals(each.head(1))
    assert shared["like"].drop_nulls().to_list() == [each["failed"][0]] * 5


def test_hosts_differ_where_a_lost_nic_brings_in_a_tree(monkeypatch):
    job = wb.Job(wb.fat_tree(4, 8, gpus_per_host=4), wb.all_reduce(16, "1GB"))
    shared, each = shared_and_each(job, monkeypatch, kind="link", tier="host-leaf")
    assert each["jct_s"].max() > 1.01 * each["jct_s"].min()
    assert shared["jct_s"].to_list() == pytest.approx(each["jct_s"].to_list(), rel=1e-6)


def test_a_shared_error_says_whose_it_is(monkeypatch):
    shared, each = shared_and_each(wb.Job(CLOS, wb.all_to_all(12, "1GB")), monkeypatch, tier="host-leaf")
    first = each.row(0, named=True)
    assert shared["error"].to_list() == [first["error"], *[f"As when {first['failed']} fails: {first['error']}"] * 11]


@pytest.mark.parametrize("routing", ["adaptive", "ecmp", "spray"])
def test_a_background_stream_that_is_cut_off_stops_and_the_job_goes_on(routing):
    fabric = wb.clos(6, 2, 1, oversubscription=2, latency_us=0)
    job = wb.flows([{"source": "host0", "target": "host2", "bytes": 5e9}])
    streams = [("host1", "host4", 200), ("host5", "host3", 100)]
    load = wb.background(pl.DataFrame(streams, ["source", "target", "rate_gbps"], orient="row"))
    table = wb.failure_impact(fabric, job, routing, background=load, seeds=1)
    time_s = dict(table["failed", "jct_s"].iter_rows())
    # 40 Gb, over what the streams leave of an uplink and a downlink of 400 Gb/s.
    expected_s = {"host4--leaf2": 40 / 300, "host5--leaf2": 40 / 200, "leaf2": 40 / 400, "spine0": np.inf}
    assert {name: time_s[name] for name in expected_s} == pytest.approx(expected_s)

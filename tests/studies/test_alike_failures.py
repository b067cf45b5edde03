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

"""Batches for an accelerator. The CPU stands in for it, and the local kernel gives the expected values."""

from functools import partial

import pytest

import workbench as wb
from workbench.engine.array import together
from workbench.engine.choice import Engine
from workbench.simulation.evaluate import Runner, evaluate
from workbench.simulation.numerics import Numerics


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, run_together = [], together.run_together
    monkeypatch.setattr(Engine, "takes_batches", property(lambda engine: engine.kernel == "array"))
    monkeypatch.setattr(together, "EVENTS_PER_SLICE", 5)
    monkeypatch.setattr(
        together, "run_together", lambda cases, *others: sizes.append(len(cases)) or run_together(cases, *others)
    )
    return sizes


def test_seeds_failures_and_capacities_run_as_one_batch_and_a_bad_job_fails_alone(batch_sizes):
    fabric = wb.clos(8, 4, 2, 2)
    chained = wb.sequence(wb.all_to_all(8, "1GB"), wb.compute(0.001), wb.all_to_all(4, "1GB"))
    job = wb.Job(fabric, wb.parallel(wb.arrivals(8, count=30, per_s=1e3, size="100MB"), chained))
    uplink, host_link = (fabric.links.filter(tier=tier)["link"][0] for tier in ("leaf-spine", "host-leaf"))
    jobs = [
        job,
        job.replace(fabric=wb.fail_links(fabric, [uplink])),
        job.replace(fabric=wb.fail_links(fabric, [host_link])),
        partial(wb.Job, fabric, "no workload"),
        job.replace(fabric=wb.clos(8, 4, 2, 4)),
    ]
    batched, local = (
        evaluate(jobs, Runner(Numerics(kernel=kernel)), seeds=3, measure=lambda run: run.flows["fct_s"].sum())
        for kernel in ("array", "local")
    )
    assert batch_sizes == [9]
    assert [outcome.error is None for outcome in batched] == [True, True, False, False, True]
    for found, expected in zip(batched, local, strict=True):
        assert found.times_s == pytest.approx(expected.times_s, rel=1e-9)
        assert found.measured == pytest.approx(expected.measured, rel=1e-9)

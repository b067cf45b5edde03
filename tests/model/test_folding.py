"""Folding removes work, and changes no time."""

import numpy as np
import pytest

import workbench as wb
from tests.model.test_independence import FABRIC, random_step
from workbench.compile import fold, symmetry
from workbench.compile.rivalry import Rivalry
from workbench.compile.types import GRAPH, PARALLEL


def random_graph(rng):
    inside_a_host = wb.repeat(wb.all_reduce([10, 11], 1e7), 3)
    choices = [random_step(rng), random_step(rng), random_step(rng), inside_a_host, wb.compute(1e-3)]
    choices.append(wb.parallel(*rng.choice(choices, 2)))
    after = {str(later): map(str, rng.integers(later, size=rng.integers(3))) for later in range(1, 12)}
    return wb.graph({str(number): rng.choice(choices) for number in range(12)}, after)


def test_steps_that_nothing_disturbs_take_as_long_as_when_all_is_unrolled(monkeypatch):
    def all_rivals(graph, _):
        return Rivalry(np.isin(graph.parts.kind, (GRAPH, PARALLEL)), np.zeros(len(graph.parts.kind), bool))

    workloads = [random_graph(np.random.default_rng(seed)) for seed in range(25)]
    folded = [wb.simulate(FABRIC, workload, transport="roce") for workload in workloads]
    monkeypatch.setattr(fold, "rivalry", all_rivals)
    whole = [wb.simulate(FABRIC, workload, transport="roce") for workload in workloads]
    for found, expected in zip(folded, whole, strict=True):
        np.testing.assert_allclose(found.jobs["finish_s"], expected.jobs["finish_s"], rtol=1e-9)
    assert sum(each.stats.solved_transfers for each in folded) < sum(each.stats.solved_transfers for each in whole)


@pytest.mark.parametrize("kernel", ["array", "local"])
@pytest.mark.parametrize("transport", ["ideal", "roce"])
@pytest.mark.parametrize("slow_link", [None, "leaf0--spine0", "host3--leaf0"])
def test_one_transfer_of_each_kind_gives_every_flow_its_time(monkeypatch, slow_link, transport, kernel):
    fabric = wb.clos(16, 4, 2, 3)
    fabric = wb.scale_links(fabric, 0.3, links=slow_link) if slow_link else fabric
    exchange, columns = wb.all_to_all(16, 1e9), np.arange(16).reshape(4, 4).T
    parts = {"a": exchange, "b": wb.all_to_all(columns, 3e8), "c": wb.compute(0.01), "d": exchange}
    workload = wb.graph(parts, {"d": ["b", "c"]})
    whole = wb.simulate(fabric, workload, "spray", transport)
    monkeypatch.setattr(symmetry, "LEAST_TRANSFERS", 0)
    folded = wb.simulate(fabric, workload, "spray", transport, kernel=kernel)
    assert folded.stats.solved_transfers < whole.stats.solved_transfers / 10
    for column in ("start_s", "fct_s"):
        np.testing.assert_allclose(folded.flows[column], whole.flows[column], rtol=1e-9)


def test_looking_for_symmetry_changes_no_time_where_there_is_little(monkeypatch):
    workloads = [random_graph(np.random.default_rng(seed)) for seed in range(10)]
    workloads += [wb.parallel(wb.all_to_all(12, 1e9), workload) for workload in workloads]
    expected = [wb.simulate(FABRIC, workload, "spray", "roce").step_totals["total_s"] for workload in workloads]
    monkeypatch.setattr(symmetry, "LEAST_TRANSFERS", 0)
    for workload, expected_s in zip(workloads, expected, strict=True):
        found = wb.simulate(FABRIC, workload, "spray", "roce")
        np.testing.assert_allclose(found.step_totals["total_s"], expected_s, rtol=1e-9)

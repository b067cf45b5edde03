"""Whole `simulate` calls on both kernels, against SimGrid and the plain solver."""

import numpy as np
import polars as pl
import pytest

import workbench as wb
from benchmarks import simgrid
from tests.model.builders import random_fabric, random_flows
from tests.model.reference import end_times
from tests.support import require
from workbench.engine.problem import Quantities

KERNELS = ("array", "local")


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    require(simgrid.is_installed(), "SimGrid")
    return simgrid.build(tmp_path_factory.mktemp("simgrid"))


def random_waits(rng, parts, reach):
    """Each part waits for up to two of the few before it."""
    pairs = {(later - rng.integers(1, reach), later) for later in range(parts) for _ in range(2)}
    return sorted((int(earlier), later) for earlier, later in pairs if earlier >= 0)


def graph_of(flows, waits):
    parts = {str(part): wb.flows(table.drop("part")) for (part,), table in flows.group_by("part", maintain_order=True)}
    return wb.graph(parts, {key: [str(earlier) for earlier, later in waits if str(later) == key] for key in parts})


def random_case(seed):
    rng, fabric = np.random.default_rng(seed), random_fabric(seed)
    start_s = rng.exponential(2e-3, 100) * (rng.random(100) < 0.7)
    flows = random_flows(fabric, seed, 100).with_columns(part=np.arange(100) // 10, start_s=start_s)
    return fabric, flows, random_waits(rng, 10, reach=5)


def plain_finish_s(fabric, flows, waits):
    part, none = flows["part"].to_numpy(), np.zeros(flows.height)
    bytes_per_s = fabric.links["capacity_gbps"].to_numpy().repeat(2) * 1e9 / 8
    given = Quantities(bytes_per_s, flows["bytes"].to_numpy(), none + 1e30, flows["start_s"].to_numpy(), none)
    earlier = ([earlier for earlier, later in waits if later == own] for own in range(part.max() + 1))
    waits_for = [np.flatnonzero(np.isin(part, each)) for each in earlier]
    return end_times(simgrid.routes(fabric, flows).toarray(), given, waits_for, part=part)


def check_all_agree(peer, fabric, flows, waits):
    expected_s = plain_finish_s(fabric, flows, waits)
    np.testing.assert_allclose(simgrid.run(peer, fabric, flows, waits=waits)[1], expected_s, rtol=1e-9)
    for kernel in KERNELS:
        result = wb.simulate(fabric, graph_of(flows, waits), kernel=kernel)
        assert (result.stats.kernel, result.stats.transfers) == (kernel, flows.height)
        found = result.flows.sort("step", maintain_order=True)
        np.testing.assert_allclose(found["finish_s"], expected_s, rtol=1e-9, err_msg=kernel)


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_with_arrivals(peer, seed):
    check_all_agree(peer, *random_case(seed))


@pytest.mark.slow
def test_a_graph_of_more_transfers_than_16_bits_can_number(peer):
    # Flows are of few kinds, so that there are few enough events for the plain solver and the array kernel.
    rng, fabric = np.random.default_rng(0), wb.clos(6, 2, 1, oversubscription=1.5, latency_us=0)
    kinds = pl.concat(random_flows(fabric, part, 3).with_columns(part=part) for part in range(60))
    kinds = kinds.with_columns(start_s=rng.exponential(0.2, kinds.height))
    flows = kinds[np.arange(kinds.height).repeat(rng.integers(300, 460, kinds.height))]
    assert flows.height > 65_536
    check_all_agree(peer, fabric, flows, random_waits(rng, 60, reach=4))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_kernels_gradients_agree_on_those_graphs(seed):
    fabric, flows, waits = random_case(seed)
    models = [wb.FlowModel(fabric, graph_of(flows, waits), kernel=kernel) for kernel in KERNELS]
    array, local = (model.value_and_gradient(of=("jct", "mean_fct")[seed % 2])[1] for model in models)
    assert array.any()
    np.testing.assert_allclose(local, array, atol=1e-9 * np.abs(array).max())


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_thousand_uneven_flows_match_simgrid_exactly_and_within_a_tolerance(peer, kernel):
    fabric = wb.clos(48, 8, 4, oversubscription=2, latency_us=0)
    flows = random_flows(fabric, 0, count=1000)
    expected_s = simgrid.run(peer, fabric, flows)[1]
    np.testing.assert_allclose(wb.simulate(fabric, wb.flows(flows), kernel=kernel).flows["finish_s"], expected_s, 1e-9)
    rough = wb.simulate(fabric, wb.flows(flows), tolerance=0.01, kernel=kernel)
    assert 1e-6 < np.quantile(np.abs(rough.flows["finish_s"].to_numpy() / expected_s - 1), 0.99) < 0.02
    assert any("approximate" in warning for warning in rough.assumptions)

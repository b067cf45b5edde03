import numpy as np
import pytest

import workbench as wb
from benchmarks import simgrid
from tests.model.builders import random_fabric, random_flows
from tests.support import require


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    require(simgrid.is_installed(), "SimGrid")
    return simgrid.build(tmp_path_factory.mktemp("simgrid"))


def test_finish_times_match_simgrid_on_random_fabrics(peer):
    for seed in range(12):
        fabric = random_fabric(seed)
        flows = random_flows(fabric, seed)
        finish_s = wb.simulate(fabric, wb.flows(flows)).flows["finish_s"]
        np.testing.assert_allclose(finish_s, simgrid.run(peer, fabric, flows)[1], rtol=1e-6)


def test_a_thousand_uneven_flows_match_simgrid_exactly_and_within_a_tolerance(peer):
    fabric = wb.clos(48, 8, 4, oversubscription=2, latency_us=0)
    flows = random_flows(fabric, 0, count=1000)
    expected_s = simgrid.run(peer, fabric, flows)[1]
    np.testing.assert_allclose(wb.simulate(fabric, wb.flows(flows)).flows["finish_s"], expected_s, rtol=1e-6)
    rough = wb.simulate(fabric, wb.flows(flows), tolerance=0.01)
    assert 1e-6 < np.quantile(np.abs(rough.flows["finish_s"].to_numpy() / expected_s - 1), 0.99) < 0.02
    assert any("approximate" in warning for warning in rough.warnings)

import numpy as np
import pytest

import workbench as wb

FABRIC = wb.clos(8, 4, 2, oversubscription=2, latency_us=0)
COPIES = wb.flows({"source": ["host0", "host2"], "target": ["host1", "host3"], "bytes": ["50MB", "150MB"]}, name="copy")


@pytest.fixture(scope="module")
def result():
    """Twice: 2 ms of compute, then flows of 1 ms and 3 ms."""
    return wb.simulate(FABRIC, wb.repeat(wb.sequence(wb.compute(0.002), COPIES), 2))


def test_the_timeline_has_a_bar_per_step_run(result):
    figure = wb.plot_timeline(result)
    compute, flows = figure.data
    assert (figure.layout.title.text, figure.layout.xaxis.title.text) == ("The job takes 10 ms", "time (ms)")
    np.testing.assert_allclose(
        [list(compute.base), compute.x, list(flows.base), flows.x], [[0, 5], [2, 2], [2, 7], [3, 3]]
    )


def test_a_long_timeline_says_what_it_leaves_out():
    figure = wb.plot_timeline(wb.simulate(FABRIC, wb.repeat(wb.compute(1), 5000)))
    assert "first 2,000 of 5,000 steps" in figure.layout.title.text


def test_flow_times_rise_to_all_flows(result):
    (curve,) = wb.plot_flow_times(result).data
    np.testing.assert_allclose([curve.x, curve.y], [[1, 1, 3], [0, 0.5, 1]])


def test_links_fall_from_busiest_to_idlest(result):
    hosts, uplinks = wb.plot_links(result).data
    np.testing.assert_allclose(hosts.y, [0.6, 0.6, 0.2, 0.2, 0, 0, 0, 0, 0])
    assert not uplinks.y.any()


@pytest.mark.parametrize("workload", [wb.compute(1), wb.repeat(COPIES, 0)])
@pytest.mark.parametrize("plot", ["plot_timeline", "plot_flow_times", "plot_links"])
def test_a_run_without_traffic_draws(plot, workload):
    assert getattr(wb, plot)(wb.simulate(FABRIC, workload)).layout.title.text


def test_sensitivity_bars_are_time_saved_and_ties_are_hatched():
    table = {"link": ["a", "b", "c"], "tier": ["t"] * 3, "elasticity": [-0.1, -0.6, -0.3], "tied": [False, False, True]}
    figure = wb.plot_sensitivity(table, top=2)
    assert figure.layout.yaxis.ticktext == ("b", "c")
    assert (list(figure.data[0].x), list(figure.data[0].marker.pattern.shape)) == ([0.6, 0.3], ["", "/"])


def test_tied_tiers_show_an_upgrade_and_a_downgrade_apart():
    ring = wb.all_reduce(["host0", "host1"], "1GB")
    table = wb.sensitivity(wb.clos(2, 1, 1, latency_us=0), ring, by="tier")
    upgrade, downgrade = wb.plot_sensitivity(table).data
    np.testing.assert_allclose([upgrade.x, downgrade.x], [[0, 0], [1, 1]], atol=1e-4)


@pytest.mark.parametrize("plot", ["plot_timeline", "plot_flow_times", "plot_links", "plot_sensitivity"])
def test_the_wrong_argument_is_named(plot):
    with pytest.raises(wb.WorkbenchError, match="Expected the"):
        getattr(wb, plot)(FABRIC.links)

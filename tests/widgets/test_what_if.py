import pytest

import workbench as wb
from tests.plots.fabrics import torus
from tests.widgets.driving import click_row, press, rerun

FABRIC = wb.clos(16, 4, 2, latency_us=0)
GIB = 2**30


def all_to_all_s(ratio, gbps=400):
    """A host sends 15/16 of the buffer, and a leaf's four hosts send 12/16 each over 4 / ratio links' worth."""
    return max(15 / 16, 12 / 16 * ratio) * GIB * 8 / (gbps * 1e9)


@pytest.fixture
def panel():
    return wb.WhatIf(FABRIC, routing="spray")


def test_time_curve_and_limit_follow_the_closed_form(panel):
    assert panel.jct_s == pytest.approx(all_to_all_s(1))
    panel.pin()
    panel.oversubscription.value, panel.link_gbps.value = 4, 200
    assert panel.jct_s == pytest.approx(all_to_all_s(4, 200))
    assert panel.curve["jct_s"].to_list() == pytest.approx([all_to_all_s(r, 200) for r in (1, 1.5, 2, 3, 4, 6, 8)])
    panel.size.value = "4GiB"
    assert panel.jct_s == pytest.approx(4 * all_to_all_s(4, 200))
    panel.pin()
    assert panel.pinned["limiting_tier"].to_list() == ["host-leaf", "leaf-spine"]
    assert [line.name for line in panel.figure.data[:3]] == ["now", "pin 1", "pin 2"]
    click_row(panel, 0)
    assert (panel.size.value, panel.jct_s) == ("1GiB", pytest.approx(all_to_all_s(1)))


def test_failed_links_slow_the_job_until_it_cannot_run(panel):
    panel.oversubscription.value = 2
    press(panel, "Fail the busiest uplink")
    assert panel.failed_links.value == ["leaf0--spine0"]
    assert panel.jct_s == pytest.approx(all_to_all_s(4))
    press(panel, "Fail the busiest uplink")
    assert "host0" in panel.error
    assert (panel.jct_s, panel.figure) == (None, None)
    with pytest.raises(wb.WorkbenchError, match="no result"):
        _ = panel.result
    panel.failed_links.value = ["leaf0--spin0"]
    assert "Did you mean 'leaf0--spine0'?" in panel.error
    panel.failed_links.value = []
    assert (panel.error, panel.jct_s) == ("", pytest.approx(all_to_all_s(2)))


def test_the_code_gives_the_same_time_for_every_collective():
    fabric = wb.clos(16, 4, 2)
    panel = wb.WhatIf(fabric, transport="roce", seed=3)
    panel.oversubscription.value, panel.link_gbps.value, panel.failed_links.value = 3, 800, ["leaf1--spine0"]
    panel.ranks.value, panel.placement.value = 8, "random"
    for collective in panel.collective.options:
        panel.collective.value = collective
        assert rerun(panel, fabric=fabric)["result"].jct_s == pytest.approx(panel.jct_s)
    panel.algorithm.value = "tree"
    panel.pin()
    assert rerun(panel, fabric=fabric)["result"].steps["algorithm"].to_list() == ["tree"]
    panel.collective.value = "all_to_all"
    click_row(panel, 0)
    assert (panel.collective.value, panel.algorithm.value) == ("broadcast", "tree")


def test_a_given_workload_routing_and_background_are_used():
    given = {
        "workload": wb.flows({"source": ["host0"], "target": ["host9"], "bytes": ["25GB"]}),
        "routing": {"leaf": "spray"},
        "background": wb.background({"source": ["host0"], "target": ["host1"], "rate_gbps": [300]}),
    }
    panel = wb.WhatIf(FABRIC, **given)
    assert [panel.jct_s, panel.result.jct_s, rerun(panel, fabric=FABRIC, **given)["result"].jct_s] == pytest.approx(
        [2] * 3
    )


def test_a_fabric_without_uplinks_gets_a_curve_over_link_speed():
    panel = wb.WhatIf(torus(3, 3), routing="spray")
    assert panel.oversubscription.disabled
    assert panel.curve["link_gbps"].to_list() == [100, 200, 400, 800, 1600]
    assert panel.curve["jct_s"][0] == pytest.approx(16 * panel.curve["jct_s"][-1])


def test_unexpected_failures_show_in_the_widget_too(panel, monkeypatch):
    monkeypatch.setattr("workbench.widgets.what_if.FlowModel", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        panel.size.value = "1MiB"
    assert "ZeroDivisionError" in panel.error
    assert "wb-busy" not in panel._dom_classes

import threading
from contextlib import suppress

import pytest

import workbench as wb
from tests.plots.fabrics import torus
from tests.support import ROOT
from tests.widgets.driving import assert_agrees, click_row, completions, enter, press
from workbench.display import Stopped, progress_bar
from workbench.studies.limits.slopes import tier_elasticities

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
    assert [line.name for line in panel.figure.data[:2]] == ["now, pin 2", "pin 1"]
    assert_agrees(panel)
    click_row(panel, 0)
    assert (panel.size.value, panel.jct_s) == ("1GiB", pytest.approx(all_to_all_s(1)))


def test_pins_on_one_curve_are_each_marked(panel):
    for ratio in (2, 4):
        panel.oversubscription.value = ratio
        panel.pin()
    panel.oversubscription.value = 8
    _, marks = panel.figure.data
    assert (marks.text, marks.x) == (("now", "pin 1", "pin 2"), (8, 2, 4))
    assert marks.y == pytest.approx([1e3 * all_to_all_s(ratio) for ratio in (8, 2, 4)])


def test_pins_can_be_cleared_during_an_error(panel):
    panel.pin()
    panel.failed_links.value = ["nowhere"]
    press(panel, "Clear pins")
    click_row(panel, 0)
    assert panel.pinned.is_empty()
    assert "no link 'nowhere'" in panel.error


def test_links_are_completed_and_entered_in_any_spelling(panel):
    assert completions(panel.failed_links, "SPINE1 leaf") == [f"leaf{number}--spine1" for number in range(4)]
    enter(panel.failed_links, "Spine1--leaf2")
    enter(panel.failed_links, "leaf3 spine1")
    assert (panel.failed_links.value, panel.error) == (["leaf2--spine1", "leaf3--spine1"], "")


def test_each_point_of_the_curve_is_a_run_of_its_own():
    fabric = wb.clos(8, 2, 2, gpus_per_host=4, nics_per_host=4, rail_optimized=True)
    panel = wb.WhatIf(fabric, wb.all_reduce(32, "64MiB", "auto"), "spray")
    runs = [wb.simulate(wb.set_oversubscription(fabric, ratio), panel.workload, "spray") for ratio in (1, 8)]
    assert runs[0].jct_s < runs[1].jct_s
    assert panel.curve["jct_s"].gather([0, -1]).to_list() == pytest.approx([run.jct_s for run in runs])


def test_a_config_brings_its_workload_and_routing():
    config = ROOT / "data/small.onex.yaml"
    panel = wb.WhatIf(config)
    assert panel.jct_s == wb.run_config(config).jct_s
    assert "widget_input" not in panel.code
    assert_agrees(panel)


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
        assert_agrees(panel)
    panel.algorithm.value = "tree"
    panel.pin()
    assert panel.result.steps["algorithm"].to_list() == ["tree"]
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
    assert [panel.jct_s, panel.result.jct_s] == pytest.approx([2, 2])
    assert_agrees(panel)


def test_a_fabric_without_uplinks_gets_a_curve_over_link_speed():
    panel = wb.WhatIf(torus(3, 3), routing="spray")
    assert panel.oversubscription.disabled
    assert panel.curve["link_gbps"].to_list() == [100, 200, 400, 800, 1600]
    assert panel.curve["jct_s"][0] == pytest.approx(16 * panel.curve["jct_s"][-1])


def test_unexpected_failures_show_in_the_widget_too(panel, monkeypatch):
    monkeypatch.setattr("workbench.widgets.scenarios.Runs.tiers_of", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        panel.size.value = "1MiB"
    assert "ZeroDivisionError" in panel.error
    assert (panel.headline, panel.figure, panel.code) == ({}, None, "")
    assert "wb-busy" not in panel._dom_classes


@pytest.mark.parametrize("routing", ["ecmp", "adaptive"])
def test_a_fat_tree_is_built_again_from_whole_cables(routing):
    def built(ratio):
        return wb.fat_tree(24, 12, gpus_per_host=1, oversubscription=ratio)

    job = wb.all_to_all(24, "1GB")
    panel = wb.WhatIf(built(1), job, routing)
    assert (panel.headline["switches"], panel.headline["cables"]) == ("6", "48")  # Four leaves of 6 + 6 ports.
    panel.oversubscription.value = 2
    assert (panel.headline["switches"], panel.headline["cables"]) == ("4", "36")  # Three leaves of 8 + 4.
    assert set(panel.fabric.links["capacity_gbps"]) == {400}
    separate_s = [wb.simulate(built(ratio), job, routing).jct_s for ratio in panel.curve["oversubscription"]]
    assert panel.curve["jct_s"].to_list() == pytest.approx(separate_s)
    assert len(separate_s) == 7
    assert_agrees(panel)


def test_a_failed_link_that_another_build_lacks_gives_way_to_a_like_one():
    panel = wb.WhatIf(wb.fat_tree(24, 12, gpus_per_host=1))
    enter(panel.failed_links, "leaf3--spine1")
    panel.oversubscription.value = 2  # There are now three leaves.
    assert panel.error == ""
    (failed,) = panel.fabric.links.filter(capacity_gbps=0).rows(named=True)
    assert failed["tier"] == "leaf-spine"
    assert f"no cable leaf3--spine1, so {failed['link']} fails in its place" in panel._warnings.value
    assert_agrees(panel)
    panel.oversubscription.value = 1
    assert panel.fabric.links.filter(capacity_gbps=0)["link"].to_list() == ["leaf3--spine1"]


def test_a_random_placement_is_the_same_on_every_build():
    panel = wb.WhatIf(wb.fat_tree(24, 12, gpus_per_host=2))
    panel.ranks.value, panel.placement.value = 16, "random"
    builds = [wb.fat_tree(24, 12, gpus_per_host=2, oversubscription=ratio) for ratio in (1, 2)]
    assert [wb.place_ranks(build, 16, "random") for build in builds] == [panel.workload.ranks.to_list()] * 2


def test_a_newer_setting_replaces_a_run_in_hand_and_stop_ends_one(panel, monkeypatch):
    began, ended = threading.Semaphore(0), []

    def slow_at_8(model):
        if model.fabric.summary()["oversubscription"].max() == 8:
            with progress_bar(2, "Slopes", "tier") as bar, suppress(Stopped):
                bar.update()
                began.release()
                while True:
                    bar.update(0)
            ended.append(model)
            raise Stopped
        return tier_elasticities(model)

    monkeypatch.setattr("workbench.widgets.scenarios.tier_elasticities", slow_at_8)
    monkeypatch.setattr("workbench.widgets.working.is_from_browser", lambda: True)
    for finish in (lambda: setattr(panel.oversubscription, "value", 4), panel._worker.stop):
        panel.oversubscription.value = 8
        assert began.acquire(timeout=60)
        assert (panel._status.progress, "wb-busy" in panel._dom_classes) == ("Slopes: 50%", True)
        finish()
        panel._worker._thread.submit(int).result()
        assert (panel._status.progress, "wb-busy" in panel._dom_classes) == ("", False)
        if len(ended) == 1:
            assert (panel.error, panel.jct_s) == ("", pytest.approx(all_to_all_s(4)))
    assert (len(ended), panel.jct_s, panel.error[:7]) == (2, None, "Stopped")


def test_a_dragonfly_gets_a_curve_over_the_global_ports_that_can_be_built():
    job = wb.all_to_all(20, "1GB")
    panel = wb.WhatIf(wb.dragonfly(5, 2, 2, 4, switch_ports=11), job, "adaptive")
    # Two switches need two ports each to reach four groups, and have 11 - 2 - 1 to spare.
    assert panel.curve["global_ports"].to_list() == [2, 3, 4, 6, 8]
    panel.global_ports.value, panel.global_gbps.value = 2, 100
    slowed = wb.scale_links(wb.dragonfly(5, 2, 2, 2), 0.25, tier="global")
    assert panel.jct_s == pytest.approx(wb.simulate(slowed, job, "adaptive").jct_s)
    assert_agrees(panel)


def test_an_edited_fabric_keeps_its_edit_along_an_adaptive_curve():
    fabric = wb.scale_links(wb.fat_tree(24, 12, gpus_per_host=1), 0.5, links="leaf0--spine0")
    panel = wb.WhatIf(fabric, wb.all_to_all(24, "1GB"), "adaptive")
    panel.oversubscription.value = 4
    separate = wb.simulate(wb.set_oversubscription(fabric, 4), panel.workload, "adaptive")
    assert panel.curve.filter(oversubscription=4)["jct_s"].item() == pytest.approx(separate.jct_s)
    assert "by the rate of the uplinks" in panel._warnings.value


def test_a_training_step_is_varied_and_placed_anew():
    model = wb.ModelShape(layers=4, hidden=1024, mlp_hidden=4096, sequence=512)
    step = wb.training_step(model, data=8, pipeline=2, microbatches=2)
    panel = wb.WhatIf(FABRIC, step, "adaptive")
    packed_s = panel.jct_s
    panel.oversubscription.value, panel.placement.value = 8, "spread"
    spread = step.placed(wb.place_ranks(FABRIC, 16, "spread"))
    separate_s = wb.simulate(wb.set_oversubscription(FABRIC, 8), spread, "adaptive").jct_s
    assert packed_s < panel.jct_s == pytest.approx(separate_s)
    assert panel.headline["tokens a second"] == f"{8 * 2 * 512 / separate_s:,.0f}"
    assert_agrees(panel)


def test_a_trace_and_a_training_file_are_taken_by_their_paths(tmp_path):
    training, trace = tmp_path / "step.yaml", ROOT / "data/training/two-layers.simai.txt"
    training.write_text("model: {layers: 2, hidden: 256, mlp_hidden: 1024, sequence: 128}\ndata: 16\n")
    for path, workload in [(training, wb.read_training_step(training)), (trace, wb.read_trace(trace).workload())]:
        panel = wb.WhatIf(FABRIC, path)
        assert panel.jct_s == pytest.approx(wb.simulate(FABRIC, workload).jct_s)
        assert_agrees(panel)

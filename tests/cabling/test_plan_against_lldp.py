"""The faults are those that data/generate/ethernet.py plants."""

import polars as pl
import pytest

import workbench as wb
from data.generate.ethernet import write
from tests.support import ROOT

PLAN, LLDP = ROOT / "data/ethernet/plan.csv", ROOT / "data/ethernet/lldp"
PLANTED = [
    ("removed", "leaf12", "Ethernet80", "spine1", None),
    ("removed", "leaf12", "Ethernet88", "spine1", None),
    ("changed", "leaf02", "Ethernet24", "gpu03 rail2", "gpu03 rail3"),
    ("changed", "leaf03", "Ethernet24", "gpu03 rail3", "gpu03 rail2"),
]


@pytest.fixture(scope="module")
def plan():
    return wb.read_fabric(PLAN)


@pytest.fixture(scope="module")
def live(plan):
    return wb.read_fabric(LLDP, details=plan)


def changes(before, after):
    return wb.diff_fabrics(before, after).select("change", "source", "source_interface", "old_target", "new_target")


def test_the_files_are_those_that_the_generator_writes(tmp_path):
    write(tmp_path)
    for path in tmp_path.rglob("*.*"):
        assert path.read_text() == (PLAN.parent / path.relative_to(tmp_path)).read_text()


def test_the_diff_and_lint_find_what_was_planted(plan, live):
    assert plan.warnings == live.warnings == []
    assert changes(plan, live).rows() == PLANTED
    assert wb.lint_fabric(plan).is_empty()
    assert wb.lint_fabric(live).select("check", "node", "lost_share").rows() == [("few_uplinks", "leaf12", 0.25)]
    drawn = wb.overlay_diff(plan, wb.diff_fabrics(plan, live)).links["change"].drop_nulls()
    assert sorted(drawn) == ["recabled, new"] * 2 + ["recabled, old"] * 2 + ["removed"] * 2


def test_domains_and_short_port_names_are_no_change(plan):
    assert changes(plan, wb.read_fabric(LLDP)).height == len(PLANTED)
    short = pl.read_csv(PLAN, skip_rows=1).with_columns(
        pl.all().str.replace("Ethernet", "Et").str.replace("gpu", "GPU")
    )
    assert changes(plan, wb.read_fabric(short)).is_empty()


def test_cables_that_no_switch_was_asked_about_are_not_called_missing(plan):
    with pytest.warns(wb.WorkbenchWarning, match="Did not compare 240 cables"):
        assert changes(plan, wb.read_fabric(LLDP / "leaf12.txt", details=plan)).rows() == PLANTED[:2]


def test_the_lost_uplinks_cost_what_their_share_says(plan, live):
    """Rail 4 of one unit sends to that of the other, over 6 uplinks and not 8."""
    pairs = {"source": [f"gpu{n + 8:02} rail4" for n in range(8)], "target": [f"gpu{n:02} rail4" for n in range(8)]}
    job = wb.flows(pairs | {"bytes": [1e9] * 8})
    before, after = (wb.fill_hosts(one.replace(network="adaptive-ethernet"), "dgx-h100") for one in (plan, live))
    assert before.links.filter(tier="scale-up").height == 128
    impact = wb.cabling_impact(before, after, job, transport="ideal")
    assert impact.after_s / impact.before_s == pytest.approx(8 / 6, rel=1e-3)
    assert "leaf12 port Ethernet80 to spine1" in impact.verdict


def test_the_management_network_is_no_part_of_a_taper_or_of_an_infra_file(plan, tmp_path):
    assert wb.set_oversubscription(plan, 2).summary()["oversubscription"].drop_nulls().to_list() == [2]
    with pytest.raises(wb.WorkbenchError, match="management network"):
        wb.write_fabric(plan, tmp_path / "plan.infra.yaml")


def test_a_diagnosis_joins_the_views_in_a_folder():
    diagnosis = wb.diagnose(PLAN, LLDP, wb.all_to_all(128, "1GiB"))
    assert "leaf12 port Ethernet80" in diagnosis._repr_html_()


def test_the_explorer_takes_an_uploaded_workbook_and_a_folder(plan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = wb.write_fabric(plan, "plan.xlsx").read_bytes()
    explorer = wb.FabricExplorer(LLDP)
    assert (explorer.fabric.links.height, explorer.headline.get("down")) == (270, None)
    explorer.upload.value = ({"name": "plan.xlsx", "size": len(content), "content": content},)
    assert explorer.fabric.links.height == 272

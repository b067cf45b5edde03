import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.infiniband.cases import cabled, guid, guide, hca, sample_fabric, saved, switch, synthetic
from workbench.formats.infiniband.topoconfig import topoconfig_text

WHAT = ["change", "reason", "source", "source_port", "old_target", "new_target"]


def lines(cabling):
    return sorted(topoconfig_text(cabling).splitlines())


def test_the_full_report_loads_despite_its_trailing_comma():
    diff = wb.read_topo_diff(guide("diff-report-full.json"))
    assert diff.select(WHAT).rows() == [
        ("added", None, "r-ufm-sw13", 26, None, "r-ufm64 HCA-1"),
        ("removed", None, "NEMO-LEAF-2", 15, None, None),
        ("removed", None, "NEMO-LEAF-2", 9, "r-ufm-sw13", None),
        ("changed", "replaced_hca", "NEMO-LEAF-2", 11, None, "r-ufm57 mlx5_0"),
    ]
    assert diff.select("old_target_guid", "new_target_guid").row(3) == ("0x0c42a10300092e7a", "0x0c42a103000a2e7a")
    assert diff.schema == wb.diff_fabrics(synthetic("before"), synthetic("before")).schema


def test_the_hca_report_patches_the_guides_topoconfig():
    diff, table = (
        wb.read_topo_diff(guide("diff-report-hca-only.json")),
        wb.read_topoconfig(guide("topoconfig-get.conf")),
    )
    assert diff["reason"].to_list() == ["replaced_hca"] * 4
    assert diff["new_target"].to_list() == ["r-ufm57", "r-ufm142", "r-ufm55", "r-ufm55 mlx5_1"]
    patched = wb.apply_topo_diff(table, diff.to_pandas())
    assert [peer[-6:] for peer in patched["target_guid"]][2:] == ["0a2e7a", "0a2e62", "280040", "280080", "280081"]
    with pytest.warns(UserWarning, match="4 changes that the topoconfig has already"):
        assert wb.apply_topo_diff(patched, diff).equals(patched)


def test_a_diff_made_against_another_topoconfig_is_refused():
    with pytest.raises(wb.WorkbenchError, match=r"row 3: the old cable .* is not listed"):
        wb.apply_topo_diff(
            wb.read_topoconfig(guide("topoconfig-get.conf")), wb.read_topo_diff(guide("diff-report-full.json"))
        )


def test_descriptions_may_hold_brackets_and_the_reports_own_words(tmp_path):
    sentence = "GUID 0x1 (a (to) Port 2) Port 3 to GUID 0x2 (old) Port 9 peer changed to GUID 0x3 (é) Port 9"
    diff = wb.read_topo_diff(saved(tmp_path, {"Changed Links": {"1": {"Changed Link": sentence}}, "Added Links": {}}))
    assert diff.select(WHAT).rows() == [("changed", "recabled", "a (to) Port 2", 3, "old", "é")]
    assert wb.read_topo_diff(saved(tmp_path, {})).is_empty()


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"Added Links": {"1": {"Added Link": "GUID 0x1 Port 1"}}}, "line 4, .*cannot read"),
        ({"Addd Links": {}}, "Did you mean 'Added Links'"),
        ({"1": {"Topoconfig Link": "x"}}, "Current Topology Link"),
        ({"job_id": "2"}, "not a diff report"),
    ],
)
def test_faulty_reports(tmp_path, report, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.read_topo_diff(saved(tmp_path, report))


@pytest.mark.parametrize("form", ["ibnetdiscover.txt", "iblinkinfo.txt"])
def test_the_degraded_sample_has_its_three_changes(form):
    diff = wb.diff_fabrics(sample_fabric(f"ibsim/fattree128.{form}"), sample_fabric("ibsim/degraded.ibnetdiscover.txt"))
    assert diff.select(*WHAT, "new_gbps").rows() == [
        ("removed", None, "leaf0", 17, "spine0", None, None),
        ("changed", "replaced_hca", "leaf0", 6, "node005 mlx5_0", "node005 mlx5_0", 100),
        ("changed", "rate", "leaf7", 16, "node127 mlx5_0", "node127 mlx5_0", 32),
    ]


def test_an_assumed_rate_is_not_a_change():
    diff = wb.diff_fabrics(
        sample_fabric("ibsim/fattree128.topoconfig.conf"), sample_fabric("ibsim/degraded.ibnetdiscover.txt")
    )
    assert diff["reason"].to_list() == [None, "replaced_hca"]


def test_a_moved_cable_is_one_row_from_the_end_that_stayed():
    before = cabled((switch(1), 1, hca(1), 1), (switch(1), 9, switch(2), 1))
    after = cabled((switch(1), 2, hca(1), 1), (switch(1), 8, switch(2), 1))
    assert wb.diff_fabrics(before, after).select("reason", "source", "old_target_port", "new_target_port").rows() == [
        ("recabled", "h1 mlx5_0", 1, 2),
        ("recabled", "s2", 9, 8),
    ]


def test_fabrics_without_guids_or_ports_are_compared_by_name():
    before = wb.clos(hosts=4, hosts_per_leaf=2, spines=2)
    moved = pl.when(source="host0").then(pl.lit("leaf1")).otherwise("target")
    gbps = pl.col("link").replace_strict({"leaf0--spine0": 0.0, "leaf1--spine1": 100.0}, default=400.0)
    after = before.replace(links=before.links.with_columns(target=moved, capacity_gbps=gbps))
    assert wb.diff_fabrics(before, after).select("change", "reason", "old_link").rows() == [
        ("removed", None, "leaf0--spine0"),
        ("changed", "recabled", "host0--leaf0"),
        ("changed", "rate", "leaf1--spine1"),
    ]
    assert wb.diff_fabrics(after, before)["change"][0] == "added"


def test_applying_only_replaced_hcas():
    before = synthetic("before")
    patched = wb.apply_topo_diff(before, wb.diff_fabrics(before, synthetic("after")), hca_only=True)
    assert set(lines(patched)) - set(lines(before)) == {"0x0200000000100000,6,0x0200000000390050,1,Any,Active"}
    assert len(lines(patched)) == len(lines(before))


@st.composite
def cablings(draw):
    ports = draw(st.permutations([(switch(n), port) for n in (1, 2, 3) for port in (1, 2, 3)]))
    hcas = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4, unique=True))
    trunks = [(*ports[2 * n], *ports[2 * n + 1]) for n in range(draw(st.integers(0, 2)))]
    return cabled(*trunks, *((*port, hca(number), 1) for port, number in zip(ports[4:], hcas, strict=False)))


@settings(max_examples=25)
@given(cablings(), cablings())
def test_applying_a_diff_gives_the_later_cabling(before, after):
    assert lines(wb.apply_topo_diff(before, wb.diff_fabrics(before, after))) == lines(after)


@pytest.mark.parametrize("state", ["before", "after"])
def test_the_overlay_shows_every_change_on_either_state(state):
    diff = wb.diff_fabrics(synthetic("before"), synthetic("after"))
    drawn = wb.overlay_diff(synthetic(state), diff)
    assert drawn.nodes["node"].equals(synthetic(state).nodes["node"])
    expected = ["rate changed", *["recabled, new"] * 2, *["recabled, old"] * 2, "removed", "replaced HCA"]
    assert sorted(drawn.links["change"].drop_nulls()) == expected
    assert {trace.name for trace in wb.plot_diff(synthetic(state), diff).data} >= set(expected)


def test_the_overlay_adds_the_nodes_of_a_ufm_report_that_the_fabric_lacks(tmp_path):
    sentence = f"GUID {guid(switch(1)[1])} (other name) Port 2 to GUID 0x9 (<b>new</b> HCA-1) Port 1"
    diff = wb.read_topo_diff(saved(tmp_path, {"Added Links": {"1": {"Added Link": sentence}}}))
    fabric = cabled((switch(1), 1, hca(1), 1))
    assert wb.overlay_diff(fabric, diff).links.select("source", "target", "change").row(1) == (
        "s1",
        "<b>new</b> HCA-1",
        "added",
    )
    figure = wb.plot_diff(fabric, diff)
    assert "added" in {trace.name for trace in figure.data if trace.showlegend}
    assert "<b>new</b>" not in str(figure.to_dict())


def test_a_key_that_a_later_release_adds_to_a_report_is_ignored_with_a_warning(tmp_path):
    entry = {"Added Link": "GUID 0x1 Port 3 to GUID 0x2 Port 1", "Severity": "Info"}
    with pytest.warns(UserWarning, match="'Severity'"):
        assert wb.read_topo_diff(saved(tmp_path, {"Added Links": {"1": entry}})).height == 1


def test_a_diff_without_guids_cannot_be_applied():
    with pytest.raises(wb.WorkbenchError, match="without GUIDs"):
        wb.apply_topo_diff(synthetic("before"), wb.diff_fabrics(wb.clos(hosts=2), wb.clos(hosts=3)))

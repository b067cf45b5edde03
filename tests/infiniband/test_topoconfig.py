import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.infiniband.cases import DATA, guid, guide, sample_fabric, saved, synthetic
from tests.support import sample
from workbench.formats.infiniband.topoconfig import parse_topoconfig, topoconfig_text


def test_the_guides_example_loads_with_a_warning_for_its_typo():
    with pytest.warns(UserWarning, match="'Activ' as 'Active': line 5"):
        table = wb.read_topoconfig(guide("topoconfig-format.conf"))
    assert table["state"].to_list() == ["Active"] * 5
    fabric = wb.read_fabric(guide("topoconfig-format.conf"))
    assert (fabric.links.height, fabric.nodes.height, len(fabric.endpoints)) == (5, 5, 3)
    assert any("'Activ'" in warning for warning in fabric.warnings)
    assert any("assumed 400 Gb/s" in notice for notice in fabric.assumptions)


def test_stray_blanks_and_short_guids():
    table = wb.read_topoconfig(guide("topoconfig-get.conf"))
    assert (table.height, table.filter(target_kind="hca").height) == (7, 5)
    assert table.row(2)[:5] == ("0x98039b0300867bba", 11, "0x0c42a1030002227a", 1, "Active")


def test_a_fabric_is_written_as_the_sample_converter_writes_it(tmp_path):
    written = wb.write_topoconfig(sample_fabric("ibsim/fattree128.ibnetdiscover.txt"), tmp_path / "out.conf")
    expected = sample("infiniband/ibsim/fattree128.topoconfig.conf").read_text().splitlines()
    assert sorted(written.read_text().splitlines()) == sorted(expected)


def test_aggregation_nodes_survive_writing_and_reading():
    fabric = wb.read_fabric(DATA / "topoconfig.conf")
    assert (len(fabric.endpoints), fabric.nodes["sharp"].sum()) == (32, 8)
    assert wb.diff_fabrics(synthetic("before"), fabric).is_empty()


@pytest.mark.parametrize("form", ["ibnetdiscover.txt", "iblinkinfo.txt"])
def test_names_and_rates_come_from_a_second_source(form):
    details = sample(f"infiniband/ibsim/fattree128.{form}")
    fabric = wb.read_fabric(sample("infiniband/ibsim/fattree128.topoconfig.conf"), details=details)
    columns = ["link", "capacity_gbps", "rate_assumed"]
    assert fabric.links[columns].equals(sample_fabric("ibsim/fattree128.ibnetdiscover.txt").links[columns])


def test_a_second_source_of_another_fabric_is_refused():
    with pytest.raises(wb.WorkbenchError, match="shares no GUID"):
        wb.read_fabric(DATA / "topoconfig.conf", details=sample_fabric("ibnetdiscover/ufm-lab-2016.txt"))


def test_boundary_ports_and_unknown_words_are_kept(tmp_path):
    text = f"{guid(1)},1,-,-,Any,Disabled\n{guid(1)},2,,,Any,No-discover\n{guid(1)},3,{guid(2)},1,Quantum,Inactive\n"
    with pytest.warns(UserWarning, match="unknown link state 'Inactive'"):
        table = wb.read_topoconfig(saved(tmp_path, text))
    assert topoconfig_text(table) == text.replace(",,,", ",-,-,")
    assert wb.read_fabric(saved(tmp_path, text)).links["capacity_gbps"].to_list() == [0]


@pytest.mark.parametrize(
    "line",
    [
        "0xaaaaa1,2,0xb2,1,Any",
        "0xaaaaa1,999,0xb2,1,Any,Active",
        "9.8E+15,2,0xb2,1,Any,Active",
        "0xaaaaa1,2,0xb2,-,Any,Active",
    ],
)
def test_a_faulty_line_is_named(tmp_path, line):
    with pytest.raises(wb.WorkbenchError, match="line 2: cannot read"):
        wb.read_topoconfig(saved(tmp_path, f"0xaaaaa1,1,0xb1,1,Any,Active\n{line}\n"))


def test_what_cannot_be_written_leaves_the_old_file(tmp_path):
    path = saved(tmp_path, "old")
    row = {"source_guid": "0x1", "source_port": 1, "target_guid": "0x2", "target_port": 1}
    for cabling, message in [
        (wb.clos(hosts=2), "both GUIDs"),
        ([row | {"target_guid": "leaf"}], "not a GUID"),
        ([row | {"source_guid": 16}], "as text"),
        ([row | {"state": "Active\n0x3"}], "not one word"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.write_topoconfig(cabling, path)
    assert path.read_text() == "old"


@st.composite
def topoconfigs(draw):
    guids = [guid(number) for number in draw(st.lists(st.integers(0, 2**64 - 1), min_size=6, max_size=6, unique=True))]
    rows = []
    for port in range(1, draw(st.integers(1, 8)) + 1):
        peer = draw(st.sampled_from([*guids, None]))
        rows.append(
            {
                "source_guid": draw(st.sampled_from(guids[:3])),
                "source_port": port,
                "target_guid": peer,
                "target_port": peer and port + 100,
                "state": draw(st.sampled_from(["Active", "Disabled", "No-discover"])),
                "device_type": draw(st.sampled_from(["Any", "SW"])),
                "target_kind": peer and ("switch" if peer in guids[:3] else "hca"),
            }
        )
    return pl.DataFrame(rows)


@given(topoconfigs())
def test_write_then_read_is_the_identity(table):
    assert parse_topoconfig(topoconfig_text(table), "written").rows() == table.rows()

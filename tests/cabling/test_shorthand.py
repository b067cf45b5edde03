"""Cable lists and LLDP views as people keep them."""

import json

import pytest

import workbench as wb
from tests.cabling.test_readers import CABLES, HEADER, LINKS

HOST_CABLES = [",".join(cable) for cable in CABLES[:2]]
ROWS = [",".join(cable) for cable in CABLES]


@pytest.fixture
def read(tmp_path):
    def written(*lines):
        (tmp_path / "cables.csv").write_text("\n".join(lines))
        return wb.read_fabric(tmp_path / "cables.csv")

    return written


def links(fabric):
    return fabric.links.select("link", "tier").rows()


def codes(fabric):
    return {notice.code for notice in fabric.warnings}


@pytest.mark.parametrize("cell", ["{}:{}", "{} {}", "{}/{}", "{} - {}", "{} ({})"])
def test_a_device_and_its_port_may_share_a_cell(read, cell):
    rows = [f"{cell.format(*cable[:2])},{cell.format(*cable[2:])},400G" for cable in CABLES]
    assert links(read("From,To,Speed", *rows)) == LINKS


def test_a_name_with_two_peers_is_a_device(read):
    assert read("From,To,Speed", "gpu 1,leaf 1,400G", "gpu 2,leaf 1,400G").endpoints == ["gpu 1", "gpu 2"]


def test_a_count_is_that_many_cables(read):
    fabric = read(
        "From,To,Speed,Qty", "gpu1,leaf1,400G,", "gpu2,leaf2,400G,1", "leaf1,spine1,400G,4", "leaf2,spine1,400G,3"
    )
    assert fabric.links.filter(tier="leaf-spine")["capacity_gbps"].to_list() == [400] * 7
    assert not fabric.warnings
    assert "unread-count" in codes(read(f"{HEADER},Qty", *(f"{row},2" for row in ROWS)))
    with pytest.raises(wb.LimitError):
        read("From,To,Speed,Qty", "gpu1,leaf1,400G,999999999")


def test_ranges_of_ports_are_a_cable_each(read):
    assert links(read(HEADER, *HOST_CABLES, "leaf1,swp49-50,spine1,swp1-2", ROWS[-1])) == LINKS
    with pytest.raises(wb.WorkbenchError, match="line 4: the two ranges"):
        read(HEADER, "leaf1,1-2,spine1,1-2", "leaf2,1-2,spine1,3-4", "leaf3,1-2,spine1,5-7")


@pytest.mark.parametrize("ports", [("e1-4", "e1-5"), ("1-1", "1-4")])
def test_a_slot_and_a_port_are_no_range(read, ports):
    rows = [f"leaf1,{port},spine1,{port}" for port in ports]
    assert read(HEADER, HOST_CABLES[0], *rows).links.height == 3


@pytest.mark.parametrize("headings", ["Speed,Speed", "A Speed,Z Speed", "Source Port Speed,Dest Port Speed"])
def test_the_slower_end_sets_the_rate(read, headings):
    rates = ["400G,100G", "200G,400G", "400G,", ",400G", "400G,400G"]
    fabric = read(f"{HEADER},{headings}", *map(",".join, zip(ROWS, rates, strict=True)))
    assert fabric.links["capacity_gbps"].to_list() == [100, 200, 400, 400, 400]


def test_a_heading_in_bytes_is_doubted(read):
    assert "rate-unit" in codes(read(f"{HEADER},Bandwidth (GB/s)", *(f"{row},50" for row in ROWS)))


def test_ditto_marks_and_comments_are_no_devices(read):
    assert links(read(HEADER, *ROWS[:3], '"""",swp50,ditto,swp2', ROWS[4], "#leaf2,swp50,spine1,swp4")) == LINKS


def test_a_second_table_is_refused(read):
    with pytest.raises(wb.WorkbenchError, match="line 5 starts another table"):
        read(HEADER, *HOST_CABLES, "", "Leaf,Leaf Port,Spine,Spine Port", *ROWS[2:])


@pytest.mark.parametrize("status", ["notconnect", "Not connected", "err-disabled", "Decommissioned", "Link Down"])
def test_words_for_down(read, status):
    fabric = read(f"{HEADER},Status", *(f"{row},{status if 'swp50' in row else 'up'}" for row in ROWS))
    assert fabric.links["capacity_gbps"].to_list() == [400, 400, 400, 0, 400]


def test_a_network_called_management_carries_no_job(read):
    fabric = read(f"{HEADER},Network", *(f"{row},Backend" for row in ROWS), "gpu1,eth9,tor9,swp1,Management")
    assert fabric.endpoints == ["gpu1 eth1", "gpu2 eth1"]


def test_a_cable_sold_as_hdr_does_not_make_ethernet_infiniband(read):
    assert read(f"{HEADER},Cable Type", *(f"{row},HDR DAC" for row in ROWS)).network == "roce"
    assert read(f"{HEADER},Cable Type", "gpu1,1,leaf1,1,HDR DAC", "gpu2,1,leaf1,2,MPO").network == "infiniband"


def test_switches_may_be_named_for_the_gpus(read):
    rows = [row.replace("leaf", "gpu-t0-").replace("spine", "gpu-t1-").replace("swp", "Ethernet1/") for row in ROWS]
    assert read(HEADER, *rows).links["tier"].to_list() == [tier for _, tier in LINKS]


def read_views(folder, name, views):
    for device, heard in views.items():
        ports = [{port: {"chassis": {peer: {}}, "port": {"id": {"value": far}}}} for port, peer, far in heard]
        (folder / name.format(device)).write_text(json.dumps({"lldp": {"interface": ports}}))
    return wb.read_fabric(folder)


VIEWS = {"leaf1": [("swp1", "gpu1", "eth1"), ("swp49", "spine1", "swp1")], "spine1": [("swp1", "leaf1", "swp49")]}


@pytest.mark.parametrize("name", ["{}-2025-03-03.json", "20250303_{}.json", "{}_lldp_20250303-1200.json"])
def test_a_date_is_no_part_of_a_switchs_name(tmp_path, name):
    assert links(read_views(tmp_path, name, VIEWS)) == [LINKS[0], LINKS[2]]


def test_files_that_are_all_misnamed_get_a_warning(tmp_path):
    assert "misnamed-file" in codes(read_views(tmp_path, "{}_after.json", VIEWS))


def test_a_vlan_is_no_second_cable(tmp_path):
    views = {"gpu1": [("eth1", "leaf1", "swp1"), ("eth1.100", "leaf1", "swp1")]}
    assert links(read_views(tmp_path, "{}.json", views)) == LINKS[:1]

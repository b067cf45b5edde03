import json

import polars as pl
import pytest

import workbench as wb
from workbench.formats.documents import parse_document

SMALL = """
version: 1
name: test parts
switches: [{name: big, ports: {400: 64}, rack_units: 2, watts: 1000, price: 83000}]
cables: [{name: any cable, gbps: 400, reach_m: 100, price: 500}]
nics: [{name: free NIC, gbps: 400, price: 0}]
"""


def saved(tmp_path, text, name="catalog.yaml"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def counts(bill):
    return dict(bill.select("part", "count").rows())


def test_a_superpod_of_four_units():
    bill = wb.bill_of_materials(wb.fat_tree(128))
    # Each of the 48 switches has 32 full cages, and each of the 1,024 NICs a module of its own.
    assert counts(bill) == {
        "QM9700": 48,
        "fibre, 400G, 20 m": 1024,
        "fibre, 400G, 50 m": 1024,
        "400G SR4": 1024,
        "twin-port 2 x 400G SR4": 48 * 32,
        "400G NIC": 1024,
    }
    assert bill["price"].sum() == pytest.approx(48 * 38_400 + 1024 * (70 * 0.3 + 659 + 1499) + 1536 * 1399)
    assert bill["watts"].sum() == 48 * 747 + 1024 * 8 + 1536 * 15
    assert bill["rack_units"].sum() == 48
    assert bill.filter(pl.col("watts").is_null())["kind"].to_list() == ["nic"]


def test_deepseeks_two_tier_fabric_costs_its_nine_million(tmp_path):
    bill = wb.bill_of_materials(wb.fat_tree(2048, gpus_per_host=1), saved(tmp_path, SMALL))
    between_switches = bill.filter(~pl.col("part").str.ends_with("20 m"))
    assert between_switches["price"].sum() == pytest.approx(9e6, rel=0.01)


def test_zcubes_dragonfly_has_copper_in_its_groups_and_fibre_between_them():
    catalog = wb.read_catalog()
    one_port_a_cage = [
        switch.model_copy(update={"cages": 64}) for switch in catalog.switches if switch.name == "QM9700"
    ]
    catalog = catalog.model_copy(update={"switches": one_port_a_cage})
    bill = counts(wb.bill_of_materials(wb.dragonfly(33, 8, 4, 4), catalog, lengths_m={"local": 2}))
    assert (bill["passive copper, 400G, 2 m"], bill["fibre, 400G, 100 m"], bill["400G DR4"]) == (1980, 528, 1056)


def test_a_half_used_twin_module_is_a_whole_one():
    bill = counts(wb.bill_of_materials(wb.fat_tree(9, gpus_per_host=1)))
    assert (bill["twin-port 2 x 400G SR4"], bill["400G SR4"]) == (5, 9)


def test_dual_tor_has_one_nic_for_two_cables_and_four_ports_to_a_module():
    bill = counts(wb.bill_of_materials(wb.fat_tree(128, 256, 200, planes=2, uplink_gbps=400)))
    assert (bill["SN5600"], bill["400G NIC"], bill["200G module"]) == (16 + 8, 1024, 2048)
    assert (bill["800G module as 4 x 200G"], bill["twin-port 2 x 400G SR4"]) == (2048 // 4, 2 * 1024 // 2)


def test_a_qm9700_splits_into_128_ports_of_200g():
    bill = wb.bill_of_materials(wb.fat_tree(16, 128, 200, rails="none"))
    assert (counts(bill)["QM9700"], counts(bill)["800G module as 4 x 200G"]) == (1, 32)
    assert bill["price"].sum() == pytest.approx(38_400 + 32 * 1399 + 128 * (20 * 0.3 + 239 + 1079)) == 252_640


@pytest.mark.parametrize(("switch", "gbps", "ports"), [("QM8700", 100, 80), ("SN5600", 200, 256), ("SN5600", 400, 128)])
def test_every_split_of_a_switch_fills_its_cages_with_modules(switch, gbps, ports):
    bill = wb.bill_of_materials(wb.fat_tree(ports, ports, gbps, gpus_per_host=1), switch=switch)
    cages = next(model.cages for model in wb.read_catalog().switches if model.name == switch)
    assert bill.filter(kind="switch")["count"].item() == 1
    assert bill.filter(kind="transceiver")["count"].sum() == ports + cages


@pytest.mark.parametrize(
    ("network", "switch"), [("infiniband", "QM9700"), ("roce", "SN5600"), ("adaptive-ethernet", "SN5600")]
)
def test_ethernet_is_not_billed_with_infiniband_switches(network, switch):
    assert wb.bill_of_materials(wb.fat_tree(32, network=network))["part"][0] == switch


def test_the_bill_of_a_tree_says_that_its_storage_forced_a_tier():
    fabric = wb.fat_tree(32, 8, gpus_per_host=1, storage=1)
    for table in (wb.bill_of_materials, wb.cable_list):
        with pytest.warns(wb.WorkbenchWarning, match="The storage forced a core tier.*To avoid that"):
            table(fabric)


def test_the_bill_shows_its_prices_as_people_write_them():
    # 24 switches of 32 cages, at 1,399 a module.
    assert "<td>1,074,432</td>" in wb.bill_of_materials(wb.fat_tree(64))._repr_html_()


def test_cores_are_reached_by_longer_optics_and_scale_up_is_not_counted():
    bill = wb.bill_of_materials(wb.fat_tree(288, gpus_per_host=4, hosts_per_domain=18))
    assert counts(bill)["QM9700"] == 130
    assert bill.filter(kind="cable").select("length_m", "count").rows() == [(20, 1152), (50, 1152), (100, 1152)]
    assert counts(bill)["twin-port 2 x 400G DR4"] == 1152


def test_trunks_and_dead_links_count_as_the_cables_that_they_are():
    plain = wb.clos(64, 16)
    for fabric in (wb.clos(64, 16, spines=4), wb.fail_links(plain, "leaf0--spine0")):
        assert wb.bill_of_materials(fabric).filter(kind="cable")["count"].to_list() == [64, 64]
        assert wb.cable_list(fabric).height == 128


def test_a_links_own_length_comes_first():
    fabric = wb.fat_tree(8, gpus_per_host=1)
    fabric = fabric.replace(links=fabric.links.with_columns(length_m=pl.Series([1, 4, *[None] * 6]), count=7))
    cables = wb.cable_list(fabric, lengths_m={"HOST-LEAF": 80})
    assert cables["cable"].to_list() == ["passive copper", "active copper", *["fibre"] * 6]
    assert cables["source_module"].to_list() == [None, None, *["400G DR4"] * 6]


def test_no_port_is_listed_twice():
    cables = wb.cable_list(wb.fat_tree(40, 16, 200, 2, planes=2, uplink_gbps=400))
    ends = cables.select("source", "source_port").rows() + cables.select("target", "target_port").rows()
    assert len(set(ends)) == len(ends)


def test_the_bundled_catalog_has_sources_and_is_no_quotation(tmp_path):
    catalog = wb.read_catalog()
    assert "not a quotation" in catalog.note
    assert all(part.source for part in [*catalog.switches, *catalog.cables, *catalog.transceivers, *catalog.nics])
    copy = catalog.write(tmp_path / "mine.yaml")
    edited = wb.read_catalog(saved(tmp_path, copy.read_text().replace("38400", "20000")))
    assert wb.bill_of_materials(wb.fat_tree(32), edited).filter(kind="switch")["price"].item() == 12 * 20_000
    assert wb.read_catalog(edited.write(tmp_path / "again.yaml")) == edited


def test_a_catalog_of_version_1_opens_whole_with_the_stated_defaults(tmp_path):
    old = SMALL.replace("price: 83000}", "price: 83000}, {name: sn5600, ports: {400: 128}, price: 7}")
    catalog, bundled = wb.read_catalog(saved(tmp_path, old)), wb.read_catalog()
    assert catalog.version == 2
    assert [(switch.network, switch.price) for switch in catalog.switches] == [
        ("infiniband", 83_000),
        ("adaptive-ethernet", 7),
    ]
    defaults = {"gpu_price": 38_000, "gpu_watts": 10_200 / 8, "kwh_price": 0.1, "years": 5}
    assert catalog.model_dump(include=set(defaults)) == bundled.model_dump(include=set(defaults)) == defaults
    assert (tmp_path / "catalog.yaml").read_text() == old
    assert wb.read_catalog(catalog.write(tmp_path / "new.yaml")) == catalog
    stated = wb.read_catalog(saved(tmp_path, old.replace("name: sn5600", "name: sn5600, Network: RoCE")))
    assert stated.switches[1].network == "roce"


def test_a_catalog_reads_the_same_as_json_and_in_other_letter_case(tmp_path):
    plain = wb.read_catalog(saved(tmp_path, SMALL))
    assert wb.read_catalog(saved(tmp_path, json.dumps(parse_document(SMALL, "small")), "catalog.json")) == plain
    assert wb.read_catalog(saved(tmp_path, SMALL.replace("price", "Price").replace("nics", "NICs"))) == plain
    assert wb.read_catalog(saved(tmp_path, SMALL.replace("version: 1", "version: 1.0"))) == plain


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version: 1", "version: 3\nracks: []", "reads versions 1 to 2"),
        ("name: big", "name: big, network: ethernet", "line 4.*adaptive-ethernet"),
        ("version: 1", "years: 0", "years"),
        ("price: 83000", "prize: 83000", "Did you mean 'price'"),
        ("price: 500", "price: -1", r"line 5"),
        ("price: 500", "price: $500", r"cables\[0\].price"),
        ("price: 0}", "price: 0}, {name: Free NIC, gbps: 100, price: 1}", "used twice"),
        (SMALL, "", "not a catalog"),
        ("reach_m: 100", "reach_m: 30", "carries 400 Gb/s over 50 m"),
        ("{400: 64}", "{400: 32}", "'leaf0' needs 64 ports of 400 Gb/s"),
        ("gbps: 400, price: 0", "gbps: 200, price: 0", "no NIC for 400"),
    ],
)
def test_a_catalog_that_will_not_do_says_why(tmp_path, old, new, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.bill_of_materials(wb.fat_tree(32), saved(tmp_path, SMALL.replace(old, new)))


def test_cables_that_are_not_made_have_no_price():
    with pytest.raises(wb.WorkbenchError, match=r"355.556 Gb/s.*wb.fat_tree"):
        wb.bill_of_materials(wb.clos(64, oversubscription=3))

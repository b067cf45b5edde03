"""`wb.optimize` within port counts, and priced by a catalog."""

import pytest

import workbench as wb

ALL_TO_ALL = wb.all_to_all(16, "1GB")


def overfull(fabric, switch_ports=None):
    return wb.lint_fabric(fabric, switch_ports).filter(check="too_many_cables").height


@pytest.mark.parametrize(
    "per", ["tier", pytest.param("switch", marks=pytest.mark.slow), pytest.param("link", marks=pytest.mark.slow)]
)
def test_money_buys_no_cable_that_has_no_port(per):
    fabric = wb.clos(16, 4, 2, oversubscription=2, latency_us=0)
    options = {"budget": 1e6, "per": per, "simulations": 10}
    assert overfull(wb.optimize(fabric, ALL_TO_ALL, "adaptive", **options).fabric, 6)
    design = wb.optimize(fabric, ALL_TO_ALL, "adaptive", switch_ports=6, **options)
    assert not overfull(design.fabric, 6)
    # Each host sends 12 of its 16 shares to other leaves, over half an uplink.
    assert design.jct_s == pytest.approx(12 / 16 * 8e9 / 200e9)
    assert not any("run out of ports" in warning for warning in design.warnings)


def test_a_fat_trees_own_ports_count():
    fabric = wb.fat_tree(24, 8, gpus_per_host=1, oversubscription=3)
    design = wb.optimize(fabric, wb.all_to_all(24, "1GB"), "adaptive", budget=1e9, per="tier")
    assert design.cables["cables"].to_list() == [2] * 4


@pytest.mark.parametrize(
    "fabric",
    [
        wb.fat_tree(128, gpus_per_host=1),
        wb.fat_tree(128, 128, 200, 1, planes=2, uplink_gbps=400, hosts_per_leaf=32),
        pytest.param(wb.fat_tree(128, gpus_per_host=1, tiers=3, units_per_pod=2), marks=pytest.mark.slow),
        wb.clos(128, 32, spines=4),
    ],
    ids=["two tiers", "dual ToR", "three tiers", "trunks"],
)
def test_with_a_catalog_a_design_costs_its_bill(fabric):
    job = wb.sequence(wb.compute(0.1), wb.all_to_all(128, "100MB"))
    design = wb.optimize(fabric, job, "adaptive", max_slowdown=1.05, catalog=wb.read_catalog(), per="tier")
    bill = wb.bill_of_materials(design.fabric)
    assert design.cost == pytest.approx(bill["price"].sum())
    assert design.cost < design.given_cost == pytest.approx(wb.bill_of_materials(fabric)["price"].sum())
    assert bill.filter(kind="switch")["count"].sum() <= fabric.nodes.filter(kind="switch").height
    assert design.slowdown <= 1.05
    assert not overfull(design.fabric)
    assert any("not a quotation" in assumption for assumption in design.assumptions)


@pytest.mark.slow
def test_a_catalogs_budget_covers_the_whole_fabric_and_spines_that_are_not_needed_are_not_bought():
    fabric, job = wb.fat_tree(128, gpus_per_host=1), wb.all_to_all(128, "100MB")
    budget = wb.bill_of_materials(wb.fat_tree(128, gpus_per_host=1, oversubscription=2, hosts_per_leaf=32))[
        "price"
    ].sum()
    design = wb.optimize(fabric, job, "adaptive", budget=budget + 1, catalog=wb.read_catalog(), simulations=10)
    assert design.cables["cables"].to_list() == [16] * 4
    assert design.fabric.nodes.filter(tier="spine").height == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"switch_ports": 4}, "'leaf0' has too few ports"),
        ({"catalog": wb.read_catalog(), "prices": wb.Prices(1, 1)}, "not both"),
        ({"prices": "catalog.yaml"}, "as catalog="),
        ({"catalog": wb.read_catalog(), "tier": "host-leaf"}, "between switches"),
        ({"kernel": "quick"}, "Unknown kernel"),
    ],
)
def test_what_cannot_be_sized_says_why(options, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.optimize(wb.clos(16, 4), ALL_TO_ALL, max_slowdown=1.1, **options)

import numpy as np
import polars as pl
import pytest

import workbench as wb

THREE_TIERS = {"hosts": 14, "hosts_per_leaf": 4, "spines": 2, "leaves_per_pod": 2, "cores_per_spine": 2}


def gbps(fabric):
    return fabric.links["capacity_gbps"].to_numpy()


def down(fabric):
    return set(fabric.links.filter(capacity_gbps=0)["link"])


@pytest.mark.parametrize(
    ("tier", "argument"),
    [(None, "oversubscription"), ("leaf", "oversubscription"), ("Spine-Core", "core_oversubscription")],
)
def test_a_set_ratio_equals_a_fabric_built_with_it(tier, argument):
    start = {**THREE_TIERS, "oversubscription": 2, "core_oversubscription": 4}
    original = wb.clos(**start)
    edited = wb.set_oversubscription(original, "3:1", tier)
    np.testing.assert_allclose(gbps(edited), gbps(wb.clos(**{**start, argument: 3})))
    np.testing.assert_array_equal(gbps(original), gbps(wb.clos(**start)))


def test_per_switch_sizes_a_half_empty_leaf_by_its_own_hosts():
    edited = wb.set_oversubscription(wb.clos(6, 4, 1), 2, per_switch=True)
    assert edited.links.filter(tier="leaf-spine")["capacity_gbps"].to_list() == [800, 400]


def test_each_switch_further_up_keeps_its_own_ratio():
    uneven = wb.scale_links(wb.clos(**THREE_TIERS), 0.5, links=["leaf0--spine0", "leaf0--spine1"])
    before, after = (
        fabric.summary().row(-1, named=True)["worst_oversubscription"]
        for fabric in (uneven, wb.set_oversubscription(uneven, 3))
    )
    assert before == pytest.approx(after) == 1


def test_failing_and_resizing_commute():
    fabric, lost = wb.clos(8, 4, 2), ["leaf0--spine0", "host5--leaf1"]
    first = wb.set_oversubscription(wb.fail_links(fabric, lost), 4, per_switch=True)
    np.testing.assert_allclose(gbps(first), gbps(wb.fail_links(wb.clos(8, 4, 2, 4), lost)))


def test_a_ratio_on_hand_built_tables_with_links_written_downwards():
    nodes = {"node": ["a", "b", "tor", "top"], "kind": ["endpoint", "endpoint", "switch", "switch"]}
    links = {"source": ["tor", "tor", "top", "top"], "target": ["a", "b", "tor", "tor"]}
    fabric = wb.Fabric(nodes, {**links, "capacity_gbps": [100, 100, 10, 30]})
    np.testing.assert_allclose(gbps(wb.set_oversubscription(fabric, 2, "leaf")), [100, 100, 25, 75])


def test_scaling_leaves_unlimited_and_other_links_alone():
    fabric = wb.clos(4, 2, 1, gpus_per_host=2, scale_up_gbps=900)
    assert set(gbps(wb.scale_links(fabric, 0.5))) == {200, 400, 450, 1e9}
    assert set(gbps(wb.scale_links(fabric, 2, tier="leaf-spine"))) == {400, 1600, 900, 1e9}
    assert wb.scale_links(fabric, 3, links="leaf1--spine0").links.filter(capacity_gbps=2400).height == 1


def test_a_failed_switch_loses_every_cable():
    fabric = wb.clos(4, 2, 2, gpus_per_host=2, nics_per_host=2, scale_up_gbps=900)
    assert down(wb.fail_switch(fabric, "spine1")) == {"leaf0--spine1", "leaf1--spine1"}
    assert down(wb.fail_switch(fabric, "host0.scale_up")) == {f"host0.gpu{gpu}--host0.scale_up" for gpu in (0, 1)}
    boxed = fabric.replace(nodes=fabric.nodes.with_columns(pl.col("device").replace(["spine0", "spine1"], "box")))
    assert len(down(wb.fail_switch(boxed, "box"))) == 4


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda fabric: wb.set_oversubscription(fabric, 0), "above 0"),
        (lambda fabric: wb.set_oversubscription(fabric, 2, "leaf-spin"), "Did you mean 'leaf-spine'"),
        (lambda fabric: wb.set_oversubscription(wb.clos(4, 4, 0), 2), "no switch with uplinks"),
        (lambda fabric: wb.set_oversubscription(wb.fail_switch(fabric, "spine0"), 2), "live uplinks"),
        (lambda fabric: wb.scale_links(fabric, -1), "above 0"),
        (lambda fabric: wb.scale_links(fabric, 2, tier="leaf-spine", links=[]), "not both"),
        (lambda fabric: wb.fail_links(fabric, "leaf0--spine9"), "has no link"),
        (lambda fabric: wb.fail_links("fabric.yaml", []), "Use wb.read_fabric"),
        (lambda fabric: wb.fail_links(fabric, 3), "not as int"),
        (lambda fabric: wb.fail_switch(fabric, "host0"), "fail its links"),
    ],
)
def test_bad_edits_say_what_to_do(edit, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        edit(wb.clos(4, 2, 1))


def hosts(*numbers):
    return [f"host{number}" for number in numbers]


def test_spread_alternates_pods_then_leaves():
    assert wb.place_ranks(wb.clos(**THREE_TIERS), 6, "spread") == hosts(0, 8, 4, 12, 1, 9)


def test_packed_follows_the_cabling_and_not_the_row_order():
    fabric = wb.clos(4, 2, 1)
    shuffled = fabric.replace(nodes=fabric.nodes[[0, 2, 1, 3, 4, 5, 6]])
    assert wb.place_ranks(shuffled, 4) == hosts(0, 1, 2, 3)


def test_hosts_are_filled_whole_and_rails_count_as_one_leaf():
    fabric = wb.clos(4, 2, 1, gpus_per_host=2, nics_per_host=2, scale_up_gbps=900, rail_optimized=True)
    assert wb.place_ranks(fabric, 4, "spread") == ["host0.gpu0", "host0.gpu1", "host2.gpu0", "host2.gpu1"]
    assert wb.place_ranks(fabric, 4, ["host3", "host1.gpu1", 0]) == [
        *("host3.gpu0", "host3.gpu1", "host1.gpu1", "host0.gpu0")
    ]


def test_random_placement_follows_its_seed():
    fabric = wb.clos(16, 4)
    first, again, other = (wb.place_ranks(fabric, 16, "random", seed) for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(first) == sorted(fabric.endpoints)


@pytest.mark.parametrize(
    ("count", "placement", "message"),
    [(10**9, "packed", "only 4"), (2, "sprad", "'spread'"), (2, [0, "host0"], "more than once"), (1, [9], "lists 9")],
)
def test_bad_placements_say_what_to_do(count, placement, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.place_ranks(wb.clos(4, 2), count, placement)

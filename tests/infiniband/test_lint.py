import workbench as wb
from tests.infiniband.cases import cabled, hca, sample_fabric, saved, switch, synthetic


def findings(fabric):
    return wb.lint_fabric(fabric).select("check", "node", "port").rows()


def test_sound_fabrics_have_no_findings():
    for fabric in (synthetic("before"), wb.clos(hosts=20, hosts_per_leaf=8, gpus_per_host=2, oversubscription=2)):
        assert findings(fabric) == []


def test_the_degraded_sample_has_a_slow_link_and_a_short_leaf():
    assert findings(sample_fabric("ibsim/degraded.ibnetdiscover.txt")) == [
        ("slow_link", "node127 mlx5_0", 1),
        ("few_uplinks", "leaf0", None),
    ]


def test_ends_that_disagree_and_self_loops():
    voltaire = wb.lint_fabric(sample_fabric("ibnetdiscover/voltaire-2007.txt"))
    assert voltaire["problem"].to_list() == ["one end reports 1xSDR and the other 4xSDR"] * 2
    assert wb.lint_fabric(sample_fabric("ibnetdiscover/ufm-lab-2016.txt")).filter(check="self_loop").height == 3


def test_storage_hcas_that_are_all_slower_on_their_leaves_are_not_slow():
    assert wb.lint_fabric(sample_fabric("ibnetdiscover/selene-storage.txt")).filter(check="slow_link").is_empty()


def test_a_port_used_twice():
    fabric = cabled((switch(1), 1, hca(1), 1), (switch(1), 1, hca(2), 1))
    assert findings(fabric) == [("port_used_twice", "s1", 1)] * 2


def test_one_sided_disabled_and_cut_off_in_a_topoconfig(tmp_path):
    lines = ["0xaaaaa1,1,0xaaaaa2,1,Any,Active", "0xaaaaa1,2,0xb1,1,Any,Active", "0xaaaaa2,2,0xb2,1,Any,Active"]
    fabric = wb.read_fabric(saved(tmp_path, "\n".join([*lines, "0xaaaaa2,3,0xb3,1,Any,Disabled"])))
    assert [(check, node[-2:]) for check, node, _ in findings(fabric)] == [
        ("cut_off", "b3"),
        ("one_sided", "a1"),
        ("link_down", "b3"),
    ]

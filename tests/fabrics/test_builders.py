from collections import Counter
from itertools import combinations

import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import workbench as wb

GBPS = 400e9 / 8


def cables_at(fabric):
    """Each switch's ports in use, counted from the table of links alone."""
    switches = set(fabric.nodes.filter(kind="switch")["node"])
    port_gbps = fabric.nodes["port_gbps"].max()
    used = Counter()
    for source, target, gbps in fabric.links.select("source", "target", "capacity_gbps").rows():
        for end in {source, target} & switches:
            used[end] += gbps / port_gbps
    assert set(used) == switches
    return used


def ratio(fabric, tier="leaf-spine"):
    return fabric.summary().filter(tier=tier)["worst_oversubscription"].item()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    hosts=st.integers(1, 200),
    ports=st.sampled_from([4, 7, 8, 12, 16, 18, 34, 40, 64]),
    gpus=st.sampled_from([1, 2, 4, 8]),
    taper=st.sampled_from([0.5, 1, 1, 1.5, 2, 3, 7]),
    core_taper=st.sampled_from([1, 1, 2, 7]),
    rails=st.sampled_from(["optimized", "only", "none"]),
    planes=st.integers(1, 2),
    domain=st.sampled_from([1, 1, 2, 18]),
    width=st.sampled_from([1, 1, 2]),
    storage=st.sampled_from([0, 0, 3, 50]),
    tiers=st.sampled_from([None, None, 3]),
)
def test_no_switch_of_a_fat_tree_exceeds_its_ports(
    hosts, ports, gpus, taper, core_taper, rails, planes, domain, width, storage, tiers
):
    options = {"core_oversubscription": core_taper, "uplink_gbps": 200 * width, "storage": storage, "tiers": tiers}
    try:
        fabric = wb.fat_tree(hosts, ports, 200, gpus, taper, rails, planes, domain, **options)
    except wb.WorkbenchError as error:
        assert "Three tiers of these switches hold" in str(error) or "no room" in str(error)  # noqa: PT017
        assume(False)
    assert max(cables_at(fabric).values()) <= ports
    assert fabric.links["target_port"].max() <= max(ports, planes * gpus)
    assert len(fabric.endpoints) == hosts * gpus
    assert fabric.links.filter(tier="host-leaf").height == hosts * gpus * planes
    assert set(fabric.links.filter(~pl.col("internal"))["capacity_gbps"]) <= {200, 200 * width}
    for tier, worst in fabric.summary().select("tier", "worst_oversubscription").drop_nulls().rows():
        assert worst <= {"leaf-spine": taper, "spine-core": core_taper}[tier] + 1e-9
    assert wb.lint_fabric(fabric).is_empty()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 3), st.integers(1, 4), st.integers(0, 3))
def test_a_dragonfly_joins_all_groups_evenly_within_its_ports(groups, switches, hosts, global_ports, spines):
    ports = (spines or switches) * global_ports
    assume(groups - 1 <= ports)
    fabric = wb.dragonfly(groups, switches, hosts, global_ports, spines_per_group=spines)
    leaf_ports = hosts + (spines or switches - 1 + global_ports)
    for switch, used in cables_at(fabric).items():
        assert used <= (leaf_ports if switch.startswith("leaf") else switches + global_ports)
    group = dict(fabric.nodes.select("node", "pod").rows())
    ends = fabric.links.filter(tier="global").select("source", "target").rows()
    between = Counter(frozenset(group[end] for end in pair) for pair in ends)
    assert set(between) == set(map(frozenset, combinations(set(group.values()), 2)))
    if groups > 1:
        assert len(ends) == groups * ports // 2
        assert max(between.values()) - min(between.values()) <= 1
    assert wb.lint_fabric(fabric).is_empty()


def test_a_taper_takes_cables_away_and_reports_its_ratio():
    fabrics = [wb.fat_tree(96, oversubscription=taper) for taper in (1, 2, 3, 7)]
    assert [fabric.links.filter(tier="leaf-spine").height for fabric in fabrics] == [768, 384, 256, 112]
    assert [ratio(fabric) for fabric in fabrics] == [1, 2, 3, 7]
    inexact = wb.fat_tree(64, oversubscription=3, hosts_per_leaf=32)
    assert ratio(inexact) == pytest.approx(32 / 11)
    assert "Whole cables give 2.91:1 at the fullest leaf, not 3:1: it has 32 down and 11 up." in inexact.assumptions
    assert inexact.nodes.filter(tier="spine").height == 3


def test_rail_only_changes_rail_inside_the_host_and_rail_optimised_at_a_spine():
    def tiers_crossed(rails):
        fabric = wb.fat_tree(16, 8, gpus_per_host=2, rails=rails)
        path = wb.paths(fabric, "host0.gpu0", "host1.gpu1")
        return set(fabric.links.filter(pl.col("link").is_in(path["link"].implode()))["tier"])

    assert tiers_crossed("only") == {"scale-up", "host-leaf"}
    assert tiers_crossed("optimized") == {"host-leaf", "leaf-spine"}


def test_losing_one_of_two_planes_halves_a_gpus_rate():
    fabric = wb.fat_tree(16, 8, gpus_per_host=1, planes=2, latency_us=0, network="ideal")
    flow = wb.flows({"source": ["host0"], "target": ["host15"], "bytes": [GBPS]})
    assert wb.simulate(fabric, flow, "spray").jct_s == pytest.approx(0.5)
    one_plane = wb.fail_switch(fabric, fabric.nodes.filter(plane=1)["node"])
    assert wb.simulate(one_plane, flow, "spray").jct_s == pytest.approx(1)


def test_the_trays_of_a_rack_talk_over_their_scale_up_switch():
    fabric = wb.fat_tree(36, gpus_per_host=4, hosts_per_domain=18, latency_us=0, network="ideal")

    def seconds(target):
        return wb.simulate(fabric, wb.flows({"source": ["host0.gpu0"], "target": [target], "bytes": [GBPS]})).jct_s

    assert seconds("host17.gpu3") == pytest.approx(400 / 7200)
    assert seconds("host18.gpu0") == pytest.approx(1)
    assert "36 hosts, 11 switches" in repr(fabric)


@pytest.mark.parametrize(
    "fabric",
    [
        lambda: wb.fat_tree(24, 8, gpus_per_host=4, oversubscription=2, storage=3),
        lambda: wb.fat_tree(12, 8, gpus_per_host=2, rails="only", planes=2, link_gbps=200, uplink_gbps=400),
        lambda: wb.fat_tree(6, 16, gpus_per_host=4, hosts_per_domain=3),
        lambda: wb.dragonfly(5, 2, 2, 2, storage=2),
        lambda: wb.dragonfly(3, 2, 2, 2, spines_per_group=2, gpus_per_host=2),
    ],
)
def test_every_family_reads_back_from_infra_proto(fabric, tmp_path):
    fabric = fabric()
    read = wb.read_fabric(wb.write_fabric(fabric, tmp_path / "fabric.yaml", "infra"))
    assert repr(read).partition(":")[2] == repr(fabric).partition(":")[2]
    assert Counter(read.nodes["kind"]) == Counter(fabric.nodes["kind"])
    job = wb.all_to_all(len(fabric.endpoints), "10MB")
    assert wb.simulate(read, job, "spray").jct_s == pytest.approx(wb.simulate(fabric, job, "spray").jct_s)


def test_storage_is_never_a_rank():
    fabric = wb.mark_storage(wb.fat_tree(4, gpus_per_host=1, storage=1), "host0")
    assert fabric.storage == ["host0", "storage0"]
    assert sorted(wb.place_ranks(fabric, 3, "random")) == fabric.endpoints == ["host1", "host2", "host3"]
    for ranks in (4, ["host1", "storage0"]):
        with pytest.raises(wb.WorkbenchError):
            wb.simulate(fabric, wb.all_reduce(ranks, "1MB"))
    with pytest.raises(wb.WorkbenchError, match="no endpoint or host 'leaf0'"):
        wb.mark_storage(fabric, "leaf0")


@pytest.mark.parametrize(
    "build",
    [
        lambda text: wb.clos(32, oversubscription=text),
        lambda text: wb.clos(64, leaves_per_pod=2, core_oversubscription=text),
        lambda text: wb.fat_tree(32, oversubscription=text),
        lambda text: wb.set_oversubscription(wb.clos(32), text),
    ],
)
def test_a_ratio_written_backwards_keeps_its_meaning_and_warns(build):
    fabric = build("1:7")
    assert fabric.summary()["worst_oversubscription"].min() == pytest.approx(1 / 7)
    assert any("'1:7'" in warning and "'7:1'" in warning for warning in fabric.warnings)
    assert not any("down:up" in warning for warning in build("7:1").warnings)


def test_islands_warn_until_they_are_joined():
    fabric = wb.clos(32, spines=0)
    assert any("2 islands" in warning for warning in fabric.warnings)
    bridge = pl.DataFrame({"source": ["leaf0"], "target": ["leaf1"], "capacity_gbps": [400.0], "latency_us": [1.0]})
    assert fabric.replace(links=pl.concat([fabric.links, bridge], how="diagonal")).warnings == []
    assert any("2 islands" in text for text in wb.fat_tree(4, gpus_per_host=2, rails="only", scale_up_gbps=0).warnings)


def test_clos_says_when_its_cables_are_not_made():
    assert wb.clos(64, oversubscription=2).assumptions == []
    (assumption,) = wb.clos(64, oversubscription=3).assumptions
    assert "355.556 Gb/s" in assumption


def test_lint_counts_ports():
    fabric = wb.fat_tree(32, 8, gpus_per_host=1)
    doubled = wb.lint_fabric(wb.scale_links(fabric, 2, links="leaf0--spine0")).filter(check="too_many_cables")
    assert doubled.select("node", "severity").rows() == [("leaf0", "error"), ("spine0", "error")]
    assert wb.lint_fabric(wb.clos(64), switch_ports=32).is_empty()
    assert wb.lint_fabric(wb.clos(64), switch_ports=31)["node"].to_list() == ["leaf0", "leaf1", "leaf2", "leaf3"]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: wb.fat_tree(10_000, 16), "Three tiers of these switches hold 128 leaves"),
        (lambda: wb.fat_tree(512, tiers=2), "Two tiers hold 64 leaves"),
        (lambda: wb.fat_tree(512, tiers=1), "One switch has 64 ports"),
        (lambda: wb.fat_tree(64, tiers=4), "1, 2 or 3"),
        (lambda: wb.fat_tree(64, hosts_per_leaf=33), "holds 32 hosts"),
        (lambda: wb.fat_tree(64, uplink_gbps=600), "multiple of link_gbps"),
        (lambda: wb.fat_tree(64, rails=True), "kind of rails"),
        (lambda: wb.fat_tree(10**9), "too large"),
        (lambda: wb.dragonfly(10, 4, 2, 2), "8 global ports, too few"),
        (lambda: wb.dragonfly(9, 4, 2, 2, switch_ports=6), "needs 7 ports"),
        (lambda: wb.dragonfly(9, 4, 2, 2, hosts=73), "hold 72 hosts"),
        (lambda: wb.dragonfly(10**6, 32, 16, 16), "too large"),
    ],
)
def test_what_cannot_be_built_says_why(build, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        build()

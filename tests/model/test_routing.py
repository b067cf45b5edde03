import networkx as nx
import numpy as np
import polars as pl
import pytest

import workbench as wb
from tests.model.builders import BYTES_PER_S, fabric_of, flows_of, random_fabric
from workbench.routing.modes import mix
from workbench.routing.paths import route


def visited(fabric, source, target, routing="spray"):
    return set(wb.paths(fabric, source, target, routing)["target"]) - {target}


@pytest.mark.parametrize("routing", ["ecmp", "ecmp_3_tuple", "spray", {"leaf": "spray"}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_routes_conserve_traffic_and_are_as_short_as_networkx_finds(seed, routing):
    fabric = random_fabric(seed)
    graph, switches = fabric.to_networkx(), fabric.nodes.filter(kind="switch")["node"]
    for source, target in [("h0", "h1"), ("h2", "h7"), ("h9", "h0"), ("h4", "h11")]:
        crossed = wb.paths(fabric, source, target, routing, seed)
        balance = dict.fromkeys(graph, 0.0)
        for _, tail, head, share in crossed.rows():
            balance[tail] -= share
            balance[head] += share
        assert balance == pytest.approx(dict.fromkeys(graph, 0) | {source: -1, target: 1})
        hops = nx.shortest_path_length(graph.subgraph([source, target, *switches]), source, target)
        assert crossed["share"].sum() == pytest.approx(hops)


def test_a_dual_homed_host_is_no_short_cut_and_no_last_resort():
    assert visited(fabric_of("a-A A-x x-B B-b A-C C-D D-B"), "a", "b") == {"A", "B", "C", "D"}
    with pytest.raises(wb.RoutingError, match="from 'a' to 'b'"):
        wb.simulate(fabric_of("a-A A-x x-B B-b"), flows_of("a>b"))


def test_hosts_that_are_cabled_to_each_other_forward():
    assert visited(fabric_of("a-b b-c c-d d-a"), "a", "c") == {"b", "d"}


def test_a_link_that_is_down_is_avoided():
    assert visited(fabric_of("a-A A-B:0 A-C C-B B-b"), "a", "b") == {"A", "B", "C"}


def test_rails_are_crossed_by_the_spine_or_else_inside_the_sender():
    options = {"gpus_per_host": 2, "nics_per_host": 2, "rail_optimized": True}
    assert visited(wb.clos(2, 2, 1, **options), "host0.gpu0", "host1.gpu1") == {"leaf0", "spine0", "leaf1"}
    assert visited(wb.clos(2, 2, 0, **options), "host0.gpu0", "host1.gpu1") == {"host0.scale_up", "host0.gpu1", "leaf1"}
    assert visited(wb.clos(2, 2, 1, **options), "host0.gpu0", "host0.gpu1") == {"host0.scale_up"}


def test_gpus_that_share_a_nic_share_its_rate():
    fabric = wb.clos(2, 2, 0, gpus_per_host=2, latency_us=0)
    result = wb.simulate(fabric, flows_of("host0.gpu0>host1.gpu0 host0.gpu1>host1.gpu1"))
    assert result.jct_s == pytest.approx(2e9 / BYTES_PER_S)


def test_only_the_5_tuple_hash_spreads_flows_of_one_pair():
    fabric, flows = wb.clos(2, 1, 8), flows_of("host0>host1 " * 100)

    def spines_used(routing, seed=0):
        return wb.simulate(fabric, flows, routing, seed=seed).links.filter(pl.col("forward_bytes") > 0, source="leaf0")

    assert (spines_used("ecmp").height, spines_used("ecmp_3_tuple").height) == (8, 1)
    assert spines_used("ecmp").equals(spines_used("ecmp"))
    assert not spines_used("ecmp").equals(spines_used("ecmp", seed=1))


def test_the_hash_is_splitmix64_so_it_is_the_same_on_every_machine():
    assert mix(np.array([0], np.uint64))[0] == 0xE220A8397B1DCDAF  # That generator's first output from seed 0.


def test_tiers_hash_apart_so_every_core_is_used():
    fabric = wb.clos(8, 2, 2, leaves_per_pod=2)
    links = wb.simulate(fabric, flows_of("host0>host7 " * 100)).links
    assert links.filter(pl.col("forward_bytes") > 0, tier="spine-core").height == 4


def test_configured_modes_apply_by_direction():
    cables = "a-A A-S A-T S-B S-B T-B T-B B-b"
    fabric = fabric_of(cables, uplink_mode={"A": "spray"}, downlink_mode={"S": "spray"})
    shares = wb.paths(fabric, "a", "b", "configured").group_by("source").agg(pl.col("share").sort())
    assert dict(shares.rows()) == {"a": [1], "A": [0.5, 0.5], "S": [0.25, 0.25], "T": [0.5], "B": [1]}
    assert "other-routing" in [each.code for each in wb.simulate(fabric, flows_of("a>b")).assumptions]


def test_a_pinned_path_is_followed_and_a_broken_one_is_named():
    fabric = fabric_of("a-A A-B A-C:100 C-B B-b")
    result = wb.simulate(fabric, flows_of("a>b a>b", path=[["a", "A", "C", "B", "b"], None]))
    assert result.flows["fct_s"].to_list() == pytest.approx([8 / 100, 8 / 300])
    with pytest.raises(wb.RoutingError, match="from 'a' to 'C'"):
        wb.simulate(fabric, flows_of("a>b", path=[["a", "C", "B", "b"]]))
    with pytest.raises(wb.RoutingError, match="must start at 'a'"):
        wb.simulate(fabric, flows_of("a>b", path=[["A", "B", "b"]]))


def test_a_negative_port_stripes_over_nics_but_is_hashed_in_the_core():
    fabric = wb.clos(2, 1, 64, nics_per_host=2)
    shares = route(fabric, *fabric.node_rows(["host0", "host1"])[:, None], np.array([-1]), "ecmp", 0).link_loads(
        np.ones(1)
    )
    assert shares[:8].tolist() == [0.5, 0, 0.5, 0, 0, 0.5, 0, 0.5]
    assert 2 < np.count_nonzero(shares[8:]) <= 8


@pytest.mark.parametrize("routing", ["spray", "adaptive", "ecmp"])
def test_two_switches_that_see_only_each_other(routing):
    nodes = {"node": ["a", "b", "left", "right"], "kind": ["endpoint"] * 2 + ["switch"] * 2}
    links = {"source": ["a", "left", "right"], "target": ["left", "right", "b"], "capacity_gbps": [400, 80, 400]}
    assert wb.simulate(wb.Fabric(nodes, links), wb.all_to_all(2, "2GB"), routing).jct_s == pytest.approx(0.1)

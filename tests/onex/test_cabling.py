"""How groups, profiles and ratios become switches and links."""

import pytest

import workbench as wb
from tests.onex.configs import saved, two_racks, warned


def hosts(count, **settings):
    return [{"name": f"h{number}", "address": f"10.0.0.{number}", **settings} for number in range(count)]


def capacities(fabric, tier):
    return fabric.links.filter(tier=tier)["capacity_gbps"].to_list()


def first_generation(**topology):
    pod = {"name": "pod", "pod_switch": {"count": 2}, "rack": {"count": 1, "rack_profile_names": ["rack"]}}
    defaults = {
        "pods": [{"pod_profile_name": ["pod"]}],
        "pod_profiles": [pod],
        "rack_profiles": [{"name": "rack", "tor_to_pod_oversubscription": "2:1"}],
    }
    return {"fabric": {"spine_pod_rack": defaults | topology}}


def test_eight_hosts_at_two_to_one_get_two_uplinks_of_200(tmp_path):
    fabric = wb.read_fabric(saved(tmp_path, {"hosts": hosts(8), **first_generation()}))
    assert capacities(fabric, "tor-pod") == [200, 200]
    assert warned(fabric, "Assumed 100 Gb/s")
    assert warned(fabric, "assumed 1 µs")


def test_options_replace_the_assumed_speed_and_latency(tmp_path):
    fabric = wb.read_fabric(saved(tmp_path, two_racks("4:1")), link_gbps=400, latency_us=0.5)
    assert capacities(fabric, "tor-pod") == [200, 200]
    assert set(fabric.links["latency_us"]) == {0.5}
    assert fabric.warnings == []


def test_pods_and_spines_are_numbered_on_across_groups():
    config = first_generation(
        spines=[{"count": 1, "downlink_ecmp_mode": "random_spray"}, {"count": 2, "downlink_ecmp_mode": "hash_3_tuple"}],
        pods=[{"pod_profile_name": ["pod"]}, {"count": 2, "pod_profile_name": ["pod"]}],
    )
    config["fabric"]["spine_pod_rack"]["pod_profiles"][0]["pod_switch"]["pod_to_spine_oversubscription"] = "5:3"
    fabric = wb.Experiment({"hosts": hosts(3), **config}).fabric
    assert fabric.nodes.filter(tier="tor")["node"].to_list() == [f"ToR Switch {pod}.1" for pod in (1, 2, 3)]
    assert fabric.nodes.filter(tier="spine")["downlink_mode"].to_list() == ["spray", "ecmp_3_tuple", "ecmp_3_tuple"]
    assert capacities(fabric, "pod-spine") == pytest.approx([25 * 3 / 5 / 3] * 18)


def test_profile_names_take_turns_with_a_warning():
    config = first_generation(
        pod_profiles=[{"name": "pod", "rack": {"count": 3, "rack_profile_names": ["thin", "full"]}}],
        rack_profiles=[{"name": "thin", "tor_to_pod_oversubscription": "4:1"}, {"name": "full"}],
    )
    fabric = wb.Experiment(config).fabric
    assert capacities(fabric, "tor-pod") == [25, 100, 25]
    assert warned(fabric, "take turns")


@pytest.mark.parametrize(
    ("oversubscription", "uplinks"),
    [
        ({"ratio": "2:1", "host_capacity": 8}, [400, 400]),
        ({"ratio": "2:1", "host_capacity": 1}, [150, 150]),
        ({"ratio": "2:1", "mode": "use_fabric_host_links", "host_capacity": 8}, [150, 50]),
    ],
)
def test_tor_sizing_modes(oversubscription, uplinks):
    config = two_racks(tor_to_pod_oversubscription=oversubscription)
    config["fabric"]["clos"]["host_links"][2]["tor"]["switch_index"] = 1
    assert capacities(wb.Experiment(config).fabric, "tor-pod") == uplinks


def test_parallel_fabrics_mesh_only_within_a_plane():
    config = two_racks()
    config["fabric"]["clos"] |= {"parallel_fabric_count": 2, "spine": {"count": 2}}
    links = wb.Experiment(config).fabric.links.filter(tier="pod-spine")
    assert links.select("source", "target", "capacity_gbps").rows() == [
        (f"Pod Switch 1.{plane}", f"Spine Switch {spine}", 100) for plane, spine in [(1, 1), (1, 2), (2, 3), (2, 4)]
    ]


def test_ports_count_downlinks_first():
    links = wb.Experiment(two_racks(pod_switches=2)).fabric.links.filter(source="ToR Switch 1.2")
    assert links.select("link", "source_port", "target_port").rows() == [("Link P.1.1/2", 3, 2), ("Link P.1.2/2", 4, 2)]


def test_host_speeds_come_from_layer1_and_nic_profiles():
    config = two_racks()
    config["layer1_profiles"] = [{"name": "fast", "link_speed": "speed_200_gbps"}]
    config["profiles"] = {"dataflow": {"host_management": {"eth_nic_profiles": [{"name": "nic", "nic_speed": 40000}]}}}
    config["dataflow"] = {"host_management": [{"host_name": name, "eth_nic_profile_name": "nic"} for name in "bc"]}
    for host in config["hosts"][:2]:
        host["l1_profile_name"] = "fast"
    fabric = wb.Experiment(config).fabric
    assert capacities(fabric, "host-tor") == [200, 40, 40, 100]
    assert warned(fabric, "of 'b' differ")


def test_hosts_can_hang_from_any_tier():
    config = two_racks()
    config["fabric"]["clos"]["spine"] = {}
    config["fabric"]["clos"]["host_links"][2:] = [{"host_name": "c", "pod": {}}, {"host_name": "d", "spine": 1}]
    fabric = wb.Experiment(config).fabric
    assert fabric.links["target"].to_list()[2:4] == ["Pod Switch 1.1", "Spine Switch 1"]
    assert capacities(fabric, "pod-spine") == [200 + 200 + 100]


def test_a_host_linked_twice_has_two_cables():
    config = two_racks()
    config["fabric"]["clos"]["host_links"].append({"host_name": "a", "tor": {"switch_index": 2}})
    fabric = wb.Experiment(config).fabric
    assert fabric.links.filter(source="a")["target"].to_list() == ["ToR Switch 1.1", "ToR Switch 1.2"]
    assert warned(fabric, "Several host links name 'a'")


def test_a_branch_that_choice_passes_over_is_reported():
    config = two_racks()
    config["fabric"]["clos"]["host_links"][0] |= {"choice": "tor", "spine": 7}
    assert warned(wb.Experiment(config), "fabric.clos.host_links[0].spine")

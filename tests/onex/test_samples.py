"""Each sample gives the facts in its SOURCES.md, or the error that its faults call for."""

import json
from collections import Counter

import pytest

import workbench as wb
from tests.onex.configs import ran, warned
from tests.support import ROOT, sample

GIB = 1 << 30


def old(name):
    return sample(f"onex/v0.0.1/{name}")


def new(name):
    return sample(f"onex/v0.0.48/{name}")


@pytest.mark.parametrize(
    ("name", "tiers", "links"),
    [
        ("v0.0.1/readme-fabric.json", {"spine": 1, "pod": 2, "tor": 4}, 6),
        ("v0.0.1/readme-fabric.yaml", {"spine": 1, "pod": 2, "tor": 4}, 6),
        ("v0.0.1/sdk-system-1-fabric.json", {"spine": 1, "pod": 2, "tor": 4}, 6),
        ("v0.0.1/sdk-system-2-chaos.json", {"spine": 1, "pod": 2, "tor": 4}, 6),
        ("v0.0.1/sdk-qos-ingress-admission.json", {"pod": 1, "tor": 2}, 2),
        ("v0.0.1/sdk-simple-fabric-with-oversubscription.json", {"spine": 1, "pod": 2, "tor": 4, "host": 3}, 9),
        ("v0.0.48/sdk-simple-fabric-with-oversubscription.json", {"spine": 1, "pod": 2, "tor": 4, "host": 3}, 9),
        ("v0.0.48/sdk-nic-parameters.json", {"tor": 1, "host": 1}, 1),
    ],
)
def test_fabric_counts(name, tiers, links):
    fabric = wb.read_fabric(sample(f"onex/{name}"))
    assert Counter(fabric.nodes["tier"]) == tiers
    assert fabric.links.height == links


def test_both_generations_give_one_fabric():
    name = "sdk-simple-fabric-with-oversubscription.json"
    first, last = wb.read_fabric(old(name)), wb.read_fabric(new(name))
    assert first.nodes.equals(last.nodes)
    assert first.links.equals(last.links)
    assert first.links.filter(tier="host-tor")["target"].to_list() == ["ToR Switch 1.1", *["ToR Switch 2.1"] * 2]
    assert first.links.filter(tier="tor-pod")["capacity_gbps"].to_list() == [100] * 4
    assert warned(last, "host_capacity")


def test_the_readmes_misplaced_keys_load_with_a_warning():
    assert warned(wb.read_fabric(old("readme-fabric.yaml")), "'spine_pod_rack' as part of 'fabric'")
    assert warned(wb.Experiment(old("readme-dataflow.json")), "'flow_profiles' as part of 'dataflow'")


@pytest.mark.parametrize(
    "name",
    [
        "v0.0.1/readme-dataflow.yaml",
        "v0.0.1/readme-dataflow.json",
        "v0.0.1/sdk-simple-dataflow.json",
        "v0.0.48/sdk-simple-dataflow.json",
    ],
)
def test_scatter_then_gather(name):
    metrics = ran(sample(f"onex/{name}")).get_metrics()
    assert metrics["jct"] == 343_597
    assert [flow["fct"] for flow in metrics["flow_results"]] == [171_799] * 4


def test_metrics_have_the_founding_shape():
    founding = json.loads(sample("onex/founding-get-metrics-response.json").read_text())
    metrics = ran(old("readme-dataflow.yaml")).get_metrics()
    assert metrics.keys() == founding.keys()
    assert metrics["flow_results"][0].keys() == founding["flow_results"][0].keys()


def test_ml_training_has_62_flows_and_200_s_of_compute():
    metrics = ran(old("sdk-ml-training.json")).get_metrics()
    assert len(metrics["flow_results"]) == 62
    assert metrics["jct"] == round(200e6 + (2 * 10_000 + 10 * (2 * 10_000_000 + 1_000_000)) * 8 / 100e3)
    numbers = [flow["flow_number"] for flow in metrics["flow_results"] if flow["workload_name"] == "Exchange gradients"]
    assert numbers == list(range(40))


def test_all_to_all_then_gather():
    flows = ran(new("sdk-alltoall-workload.json")).get_metrics()["flow_results"]
    assert [flow["workload_name"] for flow in flows] == ["all to all"] * 6 + ["Gather"] * 2
    assert {flow["bytes_tx"] for flow in flows} == {GIB}


def test_the_readmes_system_experiment_arrives_in_three_parts():
    parts = ("sdk-system-1-fabric.json", "sdk-system-2-chaos.json", "sdk-system-3-dataflow.json")
    experiment = ran(*map(old, parts), transport=None)
    assert experiment.background.table.select("source", "target", "rate_gbps").rows() == [
        ("Pod Switch 1.1", "Spine Switch 1", 10)
    ]
    assert warned(experiment, "dealt in turn")
    # One host under each ToR, at 2:1, gets 50 Gb/s; the spine link keeps 90. Frames of 9,038 bytes carry 8,960.
    wire_bytes = (2 * 10_000 + 10 * (2 * 10_000_000 + 1_000_000)) * 9038 / 8960
    assert experiment.result.jct_s - 200 == pytest.approx(wire_bytes * 8 / 50e9, rel=1e-4)


def test_background_samples_on_a_fabric():
    experiment = wb.Experiment(new("sdk-simple-fabric-with-oversubscription.json"))
    experiment.set_config(new("sdk-background-traffic.json"))
    # Port 1 of the spine runs at 200 Gb/s, and each stream spreads over its two downlinks.
    rows = experiment.background.table.select("rate_gbps", "duty").rows()
    assert rows == [(20, 1), (20, 1), (10, 1000 / 1100), (10, 1000 / 1100)]

    config = json.loads(old("sdk-simple-fabric-with-oversubscription.json").read_text())
    config["fabric"]["spine_pod_rack"]["host_links"][0]["front_panel_port"] = 1
    experiment.set_config(config | json.loads(old("sdk-background-traffic.json").read_text()))
    assert experiment.background.table.select("source", "rate_gbps").rows() == [("Data Storage 1", 20)]
    assert warned(experiment, "'Flow 2' has no stream")


def test_drop_frames_sample_on_a_fabric():
    experiment = wb.Experiment(new("sdk-simple-fabric-with-oversubscription.json"))
    experiment.set_config(new("sdk-drop-frames.json"))
    capacity = dict(experiment.fabric.links.select("link", "capacity_gbps").rows())
    assert capacity["Link S.1/1"] == pytest.approx(200 * 0.895)
    assert capacity["Link P.2.1/1"] == 100
    assert warned(experiment, "lit share")
    assert warned(experiment, "min_time")


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("v0.0.1/sdk-background-traffic.json", "no fabric"),
        ("v0.0.1/sdk-dataflow-flowprofile.json", "congestion_algorithm"),
        ("v0.0.48/sdk-background-traffic.json", "no fabric"),
        ("v0.0.48/sdk-drop-frames.json", "no fabric"),
        ("v0.0.48/sdk-flow-profile-network-roce-parameters.json", "verb"),
        ("v0.0.48/sdk-port-mirroring.json", "port_mirroring"),
        ("v0.0.48/sdk-qos-packet-classification.json", "No switch uses"),
        ("v0.0.48/sdk-qos-scheduling-discipline.json", "No switch uses"),
        ("v0.0.48/sdk-qos-pfc.json", "'pfc'"),
        ("v0.0.48/sdk-qos-wred.json", "'wred'"),
    ],
)
def test_parts_of_a_config_are_accepted_but_are_no_fabric(name, warning):
    path = sample(f"onex/{name}")
    experiment = wb.Experiment(path)
    assert experiment.get_config() == json.loads(path.read_text())
    assert warned(experiment, warning)
    with pytest.raises(wb.WorkbenchError, match="no fabric and no hosts"):
        wb.read_fabric(path)


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("founding-set-config-request.json", ["loop.children[0].name: is missing", "the ratio 'string'"]),
        ("founding-get-config-response.json", ["config.dataflow.workload[0].loop.children[0].name: is missing"]),
        ("v0.0.48/sdk-autoneg.json", ["line 18", "unknown pod profile 'Pod Profile 1'"]),
        ("v0.0.48/sdk-flow-profile-network-tcpip-parameters.json", ["ip.dscp", "63", "tcp.delayed_ack"]),
        ("founding-get-metrics-response.json", ["does not describe a fabric"]),
        ("v0.0.1/openapi.yaml", ["does not describe a fabric"]),
        ("v0.0.48/openapi.yaml", ["does not describe a fabric"]),
        ("v0.0.48/openapi-dataflow.yaml", ["does not describe a fabric"]),
        ("v0.0.48/openapi-fabric.yaml", ["does not describe a fabric"]),
    ],
)
def test_faulty_samples(name, faults):
    with pytest.raises(wb.WorkbenchError) as caught:
        wb.read_fabric(sample(f"onex/{name}"))
    assert [fault for fault in faults if fault not in str(caught.value)] == []


def test_our_own_small_config_is_limited_by_its_oversubscribed_tier():
    path = ROOT / "data" / "small.onex.yaml"
    result = wb.simulate(wb.read_fabric(path, latency_us=0), wb.read_workload(path, transport="ideal"), "configured")
    ring_s = 2 * 15 / 16 * (256 << 20) * 8 / 200e9
    all_to_all_s = 4 * 12 * (64 << 20) * 8 / 400e9  # Four hosts send to twelve over their rack's uplinks.
    assert result.jct_s == pytest.approx(3 * (0.02 + ring_s + all_to_all_s))

"""Bad configs: every fault at once, each with its place and a fix."""

import copy
import json
import subprocess
import sys
from functools import reduce
from operator import getitem

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.onex.configs import among, dataflow, saved, send, two_racks

FAULTY = """\
hosts:
- {name: a, adress: 10.0.0.1}
- {name: a, address: 10.0.0.2}
fabric:
  spine_pod_rack:
    pods:
    - cuont: 2
      pod_profile_name: [pdo]
    pod_profiles:
    - name: pod
    host_links:
    - {host_name: a, rack: {pod_index: 3}}
dataflow:
  flow_profiles:
  - {name: data, data_size: 1}
  workload:
  - name: send
    scatter: {sources: [a], destinations: [b], flow_profile_name: date}
"""


def whole_config():
    """Every section, with something in it."""
    config = two_racks("2:1", 2, qos_profile_name="qos")
    config["fabric"]["clos"]["spine"] = {"count": 1}
    config["fabric"]["qos_profiles"] = [
        {
            "name": "qos",
            "scheduler": {"scheduler_mode": "weighted_round_robin", "weight_list": [1, 2]},
            "packet_classification": {"map_dscp_to_traffic_class": {"8": "1"}},
        }
    ]
    stream = {"rate": 10, "burst": {"transmit_duration": 1, "transmit_gap": 1}, "packet": {"dst_address": "10.0.0.3"}}
    older = {"fabric_entry_point": {"switch_reference": {"pod": {}}}, "stateless": [{"rate": 1, "rate_unit": "Gbps"}]}
    config["chaos"] = {
        "background_traffic": {"flows": [{"injection_port": "ToR Switch 1.1 Port 1", "stateless": stream}, older]},
        "drop_frames": [{"name": "dark", "link": "Link P.1.1/1", "percentage": 10}],
    }
    wait = {"name": "wait", "compute": {"simulated": {"duration": 1}}}
    loop = {"name": "loop", "loop": {"iterations": 2, "children": [wait, among("all_reduce", "abc")]}}
    tcp = {"send_buf": 9000, "source_port": {"range": {"start_value": 5}}}
    return config | dataflow(send("a", "cd"), loop, among("all_to_all", "ab"), tcpip={"tcp": tcp}, iterations=2)


def changed(config, path, value):
    config = copy.deepcopy(config)
    reduce(getitem, path[:-1], config)[path[-1]] = value
    return config


def paths_in(tree, path=()):
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    return [found for key, child in children for found in [(*path, key), *paths_in(child, (*path, key))]]


def test_all_faults_come_at_once_with_lines_and_fixes(tmp_path):
    path = tmp_path / "faulty.yaml"
    path.write_text(FAULTY)
    with pytest.raises(wb.ValidationError) as caught:
        wb.read_fabric(path)
    expected = [
        (2, "Did you mean 'address'?"),
        (3, "also the name of hosts[0]"),
        (7, "Did you mean 'count'?"),
        (8, "Did you mean 'pod'?"),
        (12, "no ToR Switch 3.1"),
        (18, "unknown host 'b'"),
        (18, "Did you mean 'data'?"),
    ]
    for fault, (line, words) in zip(caught.value.faults, expected, strict=True):
        assert fault.place.startswith(f"line {line}, ")
        assert words in str(fault)


def test_a_bad_value_does_not_hide_an_unknown_name():
    config = changed(whole_config(), ("fabric", "clos", "pods", 0), {"count": -1, "pod_profile_name": "pdo"})
    with pytest.raises(wb.ValidationError, match=r"(?s)2 faults.*count.*Did you mean 'pod'"):
        wb.Experiment(config)


def test_a_fault_in_a_misplaced_section_names_its_own_line(tmp_path):
    path = tmp_path / "pasted.yaml"
    path.write_text("choice: spine_pod_rack\nspine_pod_rack:\n  spines:\n  - count: many\n")
    with pytest.raises(wb.ValidationError, match=r"line 4, spine_pod_rack.spines\[0\].count"):
        wb.read_fabric(path)


def test_no_misspelt_key_is_dropped():
    config = whole_config()
    for path in paths_in(config):
        if isinstance(path[-1], str):
            misspelt = copy.deepcopy(config)
            holder = reduce(getitem, path[:-1], misspelt)
            holder[path[-1] + "x"] = holder.pop(path[-1])
            with pytest.raises(wb.ValidationError, match=f"{path[-1]}x"):
                wb.Experiment(misspelt)


CLOS, FLOWS, WORKLOAD = ("fabric", "clos"), ("chaos", "background_traffic", "flows"), ("dataflow", "workload")
RATIO = (*CLOS, "tor_profiles", 0, "tor_to_pod_oversubscription")


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (RATIO, yaml.safe_load("2:1"), "an unquoted 2:1"),
        (RATIO, "2:0", "Cannot read the ratio"),
        ((*CLOS, "tor_profiles", 0, "uplink_ecmp_mode"), "random", "Did you mean 'random_spray'"),
        ((*CLOS, "tor_profiles", 0, "tor_qos_profile_name"), "qos", "mean the same"),
        ((*CLOS, "host_links", 0, "tor", "switch_index"), 0, "greater than or equal to 1"),
        (("hosts", 0, "name"), "Spine Switch 1", "name of a switch"),
        ((*WORKLOAD, 0, "choice"), "gather", "only 'scatter' is given"),
        ((*WORKLOAD, 0, "choice"), "scater", "choice: 'scater' is not a choice. Did you mean 'scatter'?"),
        ((*WORKLOAD, 0), {"name": "idle"}, "Add one of 'scatter'"),
        ((*WORKLOAD, 0, "scatter", "destinations"), ["c", "c"], "listed twice"),
        ((*WORKLOAD, 0, "name"), "wait", "also the name"),
        ((*FLOWS, 0, "stateless", "rate"), 101, "not a percentage"),
        ((*FLOWS, 0, "injection_port"), "ToR Switch 1.1 Port 5", "has no port 5. It has 4"),
        ((*FLOWS, 0, "injection_port"), "Spine Switch 1.1 Port 1", "a spine has no pod number"),
        ((*FLOWS, 1, "stateless", 0), {"rate": 1}, "rate_unit: is missing"),
        ((*FLOWS, 1, "stateless", 0, "rate_unit"), "GBps", "bits or bytes"),
        ((*FLOWS, 1, "fabric_entry_point"), {"front_panel_port": {"front_panel_port": 9}}, "no host link uses port 9"),
        (("hosts", 3, "address"), "10.0.0.3", "belongs to 'c', 'd'"),
        (("dataflow", "host_management"), [{"host_name": "a"}] * 2, "'a' has two entries"),
        (("chaos", "drop_frames", 0, "link"), "Link S.2/1", "no Spine Switch 2"),
        (("fabric", "qos_profiles", 0, "scheduler", "weight_list"), [], "needs weights"),
        (("fabric", "qos_profiles", 0, "packet_classification", "map_dscp_to_traffic_class"), {"0": 2}, "no weight"),
    ],
)
def test_fault_messages(path, value, words):
    with pytest.raises(wb.ValidationError) as caught:
        wb.Experiment(changed(whole_config(), path, value))
    assert words in str(caught.value)


ODD_VALUES = [None, True, -1, 0, 3, 10**9, 10**30, 1e-300, 1e308, float("nan"), "", " ", "a", "1:1", [], [[]], {}, [{}]]


@settings(max_examples=300)
@given(st.sampled_from(paths_in(whole_config())), st.sampled_from(ODD_VALUES))
def test_a_damaged_value_is_read_or_refused(path, value):
    try:
        fabric = wb.Experiment(changed(whole_config(), path, value)).fabric
    except wb.WorkbenchError:
        return
    assert fabric.links["capacity_gbps"].is_finite().all()


@given(st.sampled_from([json.dumps, yaml.safe_dump]), st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, dump, data):
    content = dump(whole_config()).encode()
    start = data.draw(st.integers(0, len(content)))
    path = tmp_path_factory.mktemp("damaged") / "config"
    path.write_bytes(
        content[:start] + data.draw(st.binary(max_size=4)) + content[start + data.draw(st.integers(0, 40)) :]
    )
    try:
        fabric = wb.read_fabric(path)
    except wb.WorkbenchError:
        return
    assert fabric.nodes.height


def test_huge_configs_are_refused_under_a_memory_cap(tmp_path):
    deep = send("a", "c")
    for depth in range(200):
        deep = {"name": f"loop {depth}", "loop": {"iterations": 2, "children": [deep]}}
    many = [f"h{number}" for number in range(5000)]
    mesh = changed(two_racks(pod_switches=10**5), (*CLOS, "pod_profiles", 0, "tors", 0, "count"), 10**5)
    cases = [
        (changed(whole_config(), (*CLOS, "pods", 0, "count"), 10**9), "nodes"),
        (changed(whole_config(), (*CLOS, "spine", "count"), 10**9), "nodes"),
        (changed(whole_config(), (*CLOS, "parallel_fabric_count"), 10**9), "nodes"),
        (changed(whole_config(), (*CLOS, "pod_profiles", 0, "tors", 0, "count"), 10**9), "nodes"),
        (mesh, "links"),
        (dataflow(send(many, many)), "flows"),
        (dataflow(deep), "nesting"),
    ]
    paths = []
    for number, (config, _) in enumerate(cases):
        (tmp_path / str(number)).mkdir()
        paths.append(saved(tmp_path / str(number), config))
    script = """if True:
        import resource, sys, workbench as wb
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        for path in sys.argv[1:]:
            try:
                wb.read_fabric(path)
            except wb.LimitError as error:
                print(error)
    """
    refusals = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True).stdout
    for refusal, (_, limit) in zip(refusals.splitlines(), cases, strict=True):
        assert f"{limit} limit" in refusal

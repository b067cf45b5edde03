import gzip
import json
from collections import defaultdict
from itertools import pairwise

import pytest

import workbench as wb
from workbench.simulation import trace_events


def written(fabric, folder, format="ns-3"):
    return wb.write_fabric(fabric, folder / "topology.txt", format).read_text().splitlines()


def test_ns3_has_ranks_first_and_one_live_link_a_pair(tmp_path):
    nodes = {"node": ["top", "port", "b", "a"], "kind": ["switch", "component", "endpoint", "endpoint"]}
    links = [("a", "top", 100, 1), ("top", "a", 100, 1), ("a", "b", 0, 1), ("b", "port", 2.5, 0.02)]
    links += [("port", "top", 1e9, 0), ("top", "top", 100, 1)]
    rows = [dict(zip(("source", "target", "capacity_gbps", "latency_us"), link, strict=True)) for link in links]
    assert written(wb.Fabric(nodes, rows), tmp_path) == [
        "3 1 2",
        "2",
        "0 2 2.5Gbps 0.00002ms 0",
        "1 2 200Gbps 0.001ms 0",
    ]


def test_simai_has_its_nvswitches_first(tmp_path):
    fabric = wb.clos(2, 2, 0, gpus_per_host=2, nics_per_host=2, scale_up_gbps=2400)
    with pytest.warns(wb.WorkbenchWarning) as raised:
        head, switches, *links = written(fabric, tmp_path, "simai")
    assert [one.message.notice.code for one in raised] == ["ns3-rates", "simai-gpu"]
    assert (head, switches) == ("7 2 2 1 8 H100", "4 5 6")
    assert [link[:3] for link in links if "2400" in link] == ["0 4", "1 4", "2 5", "3 5"]


def test_gpus_that_share_a_nic_stay_apart_in_ns3(tmp_path):
    fabric = wb.clos(2, 2, 0, gpus_per_host=2, nics_per_host=1, scale_up_gbps=0)
    with pytest.warns(wb.WorkbenchWarning, match="gave 400 Gb/s to those with no limit"):
        head, _, *links = written(fabric, tmp_path)
    assert (head, [link[:3] for link in links]) == ("7 3 6", ["0 4", "1 4", "2 5", "3 5", "4 6", "5 6"])


@pytest.fixture(scope="module")
def result():
    """1 ms of compute, and then each of 4 hosts sends 1 GB to each of the others, at 50 GB/s in all."""
    step = wb.sequence(wb.compute(0.001).named('"odd"\n</name>'), wb.all_to_all(4, "4GB", "direct"))
    return wb.simulate(wb.clos(4, 4, 0, latency_us=0), wb.repeat(step, 2))


def test_a_timeline_has_every_step_and_flow_in_microseconds(result, tmp_path):
    events = json.loads(gzip.decompress(wb.write_timeline(result, tmp_path / "run.json.gz").read_bytes()))[
        "traceEvents"
    ]
    slices = [event for event in events if event["ph"] == "X"]
    steps = sorted((event["ts"], event["dur"], event["name"]) for event in slices if event["cat"] != "flow")
    assert [step[:2] for step in steps] == [(0, 1000), (1000, 60_000), (61_000, 1000), (62_000, 60_000)]
    assert steps[0][2] == '"odd"\n</name>'
    hosts = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    flows = [event for event in slices if event["cat"] == "flow"]
    assert [hosts[flow["pid"]] for flow in flows] == [f"Flows from host{n // 6}" for n in range(24)]
    tracks = defaultdict(list)
    for event in slices:
        tracks[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert len(tracks) == 2 + 4 * 3
    assert all(first[1] <= second[0] for track in tracks.values() for first, second in pairwise(sorted(track)))


def test_too_many_flows_are_left_out_aloud(result, tmp_path, monkeypatch):
    monkeypatch.setattr(trace_events, "MOST_FLOWS", 23)
    with pytest.warns(wb.WorkbenchWarning, match="24 flows"):
        assert '"flow"' not in wb.write_timeline(result, tmp_path / "run.json").read_text()
    assert '"flow"' in wb.write_timeline(result, tmp_path / "run.json", flows=True).read_text()


def test_a_run_with_no_flows_and_what_is_no_run(tmp_path):
    path = wb.write_timeline(wb.simulate(wb.clos(2, 2), wb.compute(1)), tmp_path / "run.json")
    assert json.loads(path.read_text())["traceEvents"][-1]["dur"] == 1e6
    with pytest.raises(wb.WorkbenchError, match="not Fabric"):
        wb.write_timeline(wb.clos(2, 2), path)

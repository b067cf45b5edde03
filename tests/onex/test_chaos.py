"""Background traffic, QoS and dropped frames, against closed forms. Host a sends a gigabit to c: 10 ms alone."""

import pytest

import workbench as wb
from tests.onex.configs import dataflow, ran, saved, send, two_racks, warned

JOB = dataflow(send("a", "c"), tcpip={"ip": {"dscp": 8}})


def load(percent, dscp=0, **stream):
    """A stream to host c, entering at its ToR."""
    stream |= {"rate": percent, "packet": {"dst_address": "10.0.0.3", "ds_field": {"dscp": dscp}}}
    flow = {"name": "load", "injection_port": "ToR Switch 1.2 Port 2", "stateless": stream}
    return {"chaos": {"background_traffic": {"flows": [flow]}}}


def with_qos(**scheduler):
    """DSCP 8, the job's, goes to queue 1, and DSCP 16 to queue 2."""
    config = two_racks(qos_profile_name="qos")
    maps = {
        "map_dscp_to_traffic_class": [{"dscp": 8, "traffic_class": 5}, {"dscp": 16, "traffic_class": 2}],
        "map_traffic_class_to_queue": [{"traffic_class": 5, "queue": 1}],
    }
    config["fabric"]["qos_profiles"] = [{"name": "qos", "scheduler": scheduler, "packet_classification": maps}]
    return config


def job_gbps(*configs):
    return pytest.approx(1 / ran(*configs).result.jct_s)


def test_a_percentage_of_the_port_is_taken_from_the_job():
    assert job_gbps(two_racks(), JOB, load(60)) == 40


def test_bursts_count_as_their_average():
    burst = {"transmit_duration": 1, "transmit_gap": 3}
    assert job_gbps(two_racks(), JOB, load(80, transmission_mode="burst", burst=burst)) == 80
    assert job_gbps(two_racks(), JOB, load(80, transmission_mode="continuous", burst=burst)) == 20


@pytest.mark.parametrize(
    ("entry", "packet", "left_gbps"),
    [
        ({"switch_reference": {"tor": {"switch_index": 1}}}, {}, 70),
        ({"switch_reference": {"tor": {"switch_index": 2}}}, {}, 100),
        ({"switch_reference": {"pod": {}}}, {}, 85),
        ({"switch_reference": {"pod": {}}}, {"dst_address": "10.0.0.4"}, 70),
        ({"front_panel_port": {"front_panel_port": 2}}, {}, 70),
        ({"front_panel_port": {"front_panel_port": 4}}, {"dst_address": "10.0.0.3"}, 70),
    ],
)
def test_first_generation_entry_points(entry, packet, left_gbps):
    flow = {"fabric_entry_point": entry, "stateless": [{"rate": 30_000, "rate_unit": "Mbps", "packet": packet}]}
    assert job_gbps(two_racks("2:1"), JOB, {"chaos": {"background_traffic": {"flows": [flow]}}}) == left_gbps


@pytest.mark.parametrize(("dscp", "left_gbps"), [(0, 100), (8, 10), (16, 10)])
def test_strict_priority(dscp, left_gbps):
    assert job_gbps(with_qos(scheduler_mode="strict_priority"), JOB, load(90, dscp)) == left_gbps


@pytest.mark.parametrize(("percent", "dscp", "left_gbps"), [(90, 0, 75), (10, 0, 90), (90, 16, 30)])
def test_weighted_round_robin(percent, dscp, left_gbps):
    config = with_qos(scheduler_mode="weighted_round_robin", weight_list=[1, 3, 7])
    assert job_gbps(config, JOB, load(percent, dscp)) == left_gbps


def test_qos_on_only_some_switches_is_reported():
    assert warned(wb.Experiment(with_qos(scheduler_mode="strict_priority")), "All links are scheduled as in")


def test_a_starved_flow_is_an_error():
    with pytest.raises(wb.WorkbenchError, match="from 'a' to 'c' is starved"):
        ran(two_racks(), JOB, load(100))


@pytest.mark.parametrize("link", ["Link P.1.1/1", "link t.1.1/3"])
def test_dropped_frames_scale_a_link_named_from_either_end(link):
    drops = [{"name": name, "link": link, "percentage": 50} for name in ("one", "other")]
    assert job_gbps(two_racks("2:1"), JOB, {"chaos": {"drop_frames": drops}}) == 25


def test_state_stops_and_starts_items_by_name():
    experiment = ran(two_racks(), JOB, load(50))
    for state, expected_us in [("stopped", 10_000), ("started", 20_000)]:
        change = {"chaos": {"background_traffic": [{"flow_names": ["load"], "state": state}], "drop_frames": []}}
        experiment.set_state(change)
        experiment.run_experiment()
        assert experiment.get_metrics()["jct"] == expected_us
        assert experiment.get_state() == change
    with pytest.raises(wb.ValidationError, match="Did you mean 'load'"):
        experiment.set_state({"chaos": {"background_traffic": [{"flow_names": ["laod"], "state": "stopped"}]}})


def test_a_fabric_alone_says_that_it_lacks_the_background(tmp_path):
    assert warned(wb.read_fabric(saved(tmp_path, two_racks() | load(50))), "has background traffic")

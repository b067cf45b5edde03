"""Times of ONEx dataflows against closed forms, and the four calls around them."""

import pytest

import workbench as wb
from tests.onex.configs import GIGABIT_BYTES, among, dataflow, ran, saved, send, two_racks, warned


def jct_us(*configs, **options):
    return ran(*configs, **options).get_metrics()["jct"]


@pytest.mark.parametrize(
    ("item", "expected_us", "flow_count"),
    [
        (send("a", "bcd"), 30_000, 3),
        (send("a", "abcd", kind="broadcast"), 30_000, 3),
        (send("bcd", "a", kind="gather"), 30_000, 3),
        (among("all_to_all", "abcd"), 30_000, 12),
        (among("all_reduce", "abcd"), 15_000, 24),
        (among("all_reduce", "abcd", type="butterfly"), 20_000, 8),
        ({"name": "wait", "compute": {"nodes": ["a", "b"], "simulated": {"duration": 0.25}}}, 250_000, 0),
        ({"name": "thrice", "loop": {"iterations": 3, "children": [send("a", "c")]}}, 30_000, 3),
        ({"name": "never", "loop": {"iterations": 0, "children": [send("a", "c")]}}, 0, 0),
        ({"name": "empty", "loop": {"iterations": 2}}, 0, 0),
        (send("a", "a"), 0, 0),
    ],
)
def test_workload_items(item, expected_us, flow_count):
    config = two_racks("1:2") | dataflow(item)
    metrics = ran(config).get_metrics()
    assert (metrics["jct"], len(metrics["flow_results"])) == (expected_us, flow_count)


def test_a_tree_sends_the_buffer_up_and_down_each_edge():
    flows = ran(two_racks() | dataflow(among("all_reduce", "abc", type="tree"))).get_metrics()["flow_results"]
    edges = sorted((flow["from_host_name"] + flow["to_host_name"], flow["bytes_tx"]) for flow in flows)
    assert edges == [(edge, GIGABIT_BYTES) for edge in ("ab", "ac", "ba", "ca")]


def test_a_rings_steps_follow_each_other():
    flows = ran(two_racks() | dataflow(among("all_reduce", "ac"))).get_metrics()["flow_results"]
    timeline = [(flow["from_host_name"], flow["first_timestamp"], flow["last_timestamp"]) for flow in flows]
    assert timeline == [("a", 0, 5000), ("c", 0, 5000), ("a", 5000, 10_000), ("c", 5000, 10_000)]
    assert {flow["bytes_tx"] for flow in flows} == {GIGABIT_BYTES // 2}


def test_past_the_limit_rings_report_hops_and_then_metrics_are_refused():
    experiment = ran(two_racks() | dataflow(among("all_reduce", "abcd")))
    wb.set_limits(table_rows=230)
    assert [flow["fct"] for flow in experiment.get_metrics()["flow_results"]] == [15_000] * 4
    assert warned(experiment, "Each ring hop is one flow result")
    wb.set_limits(table_rows=30)
    with pytest.raises(wb.LimitError, match="flow results"):
        experiment.get_metrics()


def test_a_billion_iterations_have_a_time_but_no_list_of_flows():
    experiment = ran(
        two_racks() | dataflow({"name": "long", "loop": {"iterations": 10**9, "children": [send("a", "c")]}})
    )
    assert experiment.result.jct_s == pytest.approx(1e7)
    with pytest.raises(wb.LimitError):
        experiment.get_metrics()


def test_split_scatter():
    assert jct_us(two_racks() | dataflow(send("a", "bcd")), split_scatter=True) == 10_000


@pytest.mark.parametrize(
    ("profile", "wire_bytes", "payload_bytes"),
    [
        ({}, 1538, 1460),
        ({"ethernet": {"mtu": 9000}, "l4_protocol_choice": "tcp"}, 9038, 8960),
        ({"udp": {}}, 1538, 1472),
        ({"tcpip": {"choice": "udp"}}, 1538, 1472),
        ({"tcpip": {"tcp": {"mss": 1000}}}, 1078, 1000),
        ({"tcpip": {"tcp": {"enable_timestamp": True}}}, 1538, 1448),
        ({"choice": "rdma"}, 1024 + 82, 1024),
        ({"rdma": {}, "ethernet": {"mtu": 9000}}, 4096 + 82, 4096),
    ],
)
def test_headers(profile, wire_bytes, payload_bytes):
    config = two_racks() | dataflow(send("a", "c"), **profile)
    assert jct_us(config, transport=None) == pytest.approx(10_000 * wire_bytes / payload_bytes, abs=1)


def test_the_smallest_nic_mtu_counts():
    nics = [{"name": "a", "mtu": 9000}, {"name": "c", "mtu": 4000}]
    config = two_racks() | dataflow(send("a", "c"))
    config["profiles"] = {"dataflow": {"host_management": {"eth_nic_profiles": nics}}}
    config["dataflow"]["host_management"] = [{"host_name": name, "eth_nic_profile_name": name} for name in "ac"]
    assert jct_us(config, transport=None) == round(10_000 * 4038 / 3960)


def test_the_smaller_tcp_buffer_caps_the_rate_and_rtt_comes_from_the_path():
    config = two_racks() | dataflow(send("a", "c"), tcp={"sendBuf": 400_000, "receiveBuf": 100_000})
    (flow,) = ran(config, transport=None, latency_us=10).get_metrics("0.0.1")["flow_results"]
    assert flow["tcp_info"] == {"rtt": 80}
    assert flow["fct"] == pytest.approx(GIGABIT_BYTES / 100_000 * 80 + 40, abs=1)


def test_initcwnd_starts_a_short_flow_slowly():
    def fct_us(initcwnd):
        config = two_racks() | dataflow(send("a", "c"), data_size=15 * 1460, tcp={"initcwnd": initcwnd})
        return jct_us(config, transport=None, latency_us=100)

    # Windows of 1, 2, 4 and 8 segments take three more round trips than one window that holds all 15.
    assert fct_us(1) - fct_us(15) == pytest.approx(3 * 800, rel=0.1)


def test_numbers_past_64_bits_are_refused():
    experiment = ran(two_racks() | dataflow(send("a", "c"), data_size=2**62, iterations=4))
    with pytest.raises(wb.WorkbenchError, match="64-bit"):
        experiment.get_metrics()


def test_only_tcp_flows_have_tcp_info():
    (flow,) = ran(two_racks() | dataflow(send("a", "c"), choice="rdma")).get_metrics()["flow_results"]
    assert [key for key in flow if "tcp" in key] == []


@pytest.mark.parametrize(("item", "once_us"), [(send("a", "c"), 10_000), (among("all_reduce", "abcd"), 15_000)])
def test_profile_iterations(item, once_us):
    assert jct_us(two_racks() | dataflow(item, iterations=3)) == 3 * once_us


def test_a_bidirectional_flow_ends_with_its_slower_direction():
    stream = {"rate": 50, "packet": {"dst_address": "10.0.0.1"}}
    load = {"background_traffic": {"flows": [{"injection_port": "ToR Switch 1.1 Port 2", "stateless": stream}]}}
    experiment = ran(two_racks() | dataflow(send("a", "c"), bidirectional=True) | {"chaos": load})
    (flow,) = experiment.get_metrics("0.0.48")["flow_results"]
    assert (flow["fct"], flow["bytes_tx"], flow["bytes_rx"]) == (20_000, GIGABIT_BYTES, GIGABIT_BYTES)
    assert [flow["fct"] for flow in experiment.get_metrics("0.0.1")["flow_results"]] == [10_000, 20_000]


@pytest.mark.parametrize(("kind", "expected_us"), [("all_to_all", 60_000), ("all_reduce", 30_000)])
def test_bidirectional_collectives_double_each_hosts_load(kind, expected_us):
    assert jct_us(two_racks("1:2") | dataflow(among(kind, "abcd"), bidirectional=True)) == expected_us


def test_ports_reach_the_flows():
    tcp = {"sourcePort": {"range": {"start_value": 65534, "increment": 1}}, "destinationPort": {"single_value": {}}}
    table = wb.Experiment(dataflow(send("a", "bcd"), tcp=tcp)).workload.parts[0].table
    assert table.select("source_port", "target_port").rows() == [(65534, 1), (65535, 1), (0, 1)]


def test_each_tier_uses_its_own_ecmp_mode():
    def config(mode):
        return two_racks("2:1", pod_switches=2, uplink_ecmp_mode=mode) | dataflow(send("a", "c"))

    assert jct_us(config("random_spray")) == 10_000
    assert jct_us(config("hash_5_tuple")) == jct_us(config("hash_3_tuple")) == 20_000
    assert jct_us(config("hash_5_tuple"), routing="spray") == 10_000


def test_run_config_and_read_workload_agree(tmp_path):
    path = saved(tmp_path, two_racks() | dataflow(send("a", "cd")))
    expected_s = 0.02 * 1538 / 1460 + 4e-6
    assert wb.run_config(path).jct_s == pytest.approx(expected_s)
    assert wb.simulate(wb.read_fabric(path), wb.read_workload(path)).jct_s == pytest.approx(expected_s)


def test_sections_are_replaced_one_by_one_and_cleared_by_none():
    experiment = wb.Experiment(dataflow(send("a", "c")))
    experiment.set_config(two_racks())
    assert "Kept 'dataflow' from an earlier config." in experiment.assumptions
    assert experiment.get_config() == two_racks() | dataflow(send("a", "c"))
    experiment.set_config({"dataflow": None})
    assert experiment.get_config() == two_racks()


def test_a_refused_config_changes_nothing():
    experiment = ran(two_racks() | dataflow(send("a", "c")))
    with pytest.raises(wb.ValidationError, match="unknown host 'z'"):
        experiment.set_config(dataflow(send("a", "z")))
    experiment.get_config()["hosts"].clear()
    assert experiment.get_config() == two_racks() | dataflow(send("a", "c"))
    assert experiment.get_metrics()["jct"] == 10_000


def test_an_old_section_that_no_longer_fits_stops_the_run_until_it_is_replaced():
    experiment = ran(two_racks() | dataflow(send("a", "c")))
    experiment.set_config({"fabric": None, "hosts": [{"name": name, "address": name} for name in "xy"]})
    with pytest.raises(wb.WorkbenchError, match="Replace 'dataflow'"):
        experiment.run_experiment()
    experiment.set_config(dataflow(send("x", "y")))
    experiment.run_experiment()
    assert experiment.get_metrics()["jct"] == 10_000


def test_calls_out_of_order_say_what_to_do():
    experiment = wb.Experiment()
    with pytest.raises(wb.WorkbenchError, match="Call set_config first"):
        experiment.run_experiment()
    experiment.set_config(two_racks())
    with pytest.raises(wb.WorkbenchError, match="no workload"):
        experiment.run_experiment()
    experiment = ran(two_racks() | dataflow(send("a", "c")))
    experiment.set_config(two_racks("4:1"))
    with pytest.raises(wb.WorkbenchError, match="Call run_experiment first"):
        experiment.get_metrics()


def test_only_plain_data_is_a_config():
    circular = {}
    circular["hosts"] = [circular, circular]
    for config in (circular, {"hosts": {1, 2}}, [], 7):
        with pytest.raises(wb.WorkbenchError, match="The config"):
            wb.Experiment(config)

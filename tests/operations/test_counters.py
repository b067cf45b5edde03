from contextlib import suppress
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.infiniband.cases import DATA, saved, synthetic
from tests.infiniband.ibsim import simulated
from tests.operations.cases import FAULTS, fault
from tests.support import sample

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LEAF0, UPLINK, HOST_CABLE = "0x0200000000100000", "leaf0[21]--spine0[1]", "gpu00 mlx5_0[1]--leaf0[1]"
LEAF0_LID, SPINE0_LID = 1, 11


def perfquery(lid, port, wide=True, **counters):
    lines = [f"# Port {'extended ' * wide}counters: Lid {lid} port {port} (CapMask: 0x5300)", "CounterSelect:...0x0000"]
    return "\n".join([*lines, *(f"{name}:......{value}" for name, value in counters.items())]) + "\n"


def query_errors(cells, checked=400, tail=""):
    listed = f'Errors for {LEAF0} "leaf0"\n   GUID {LEAF0} port 21: {cells}\n' if cells else ""
    return f"{listed}\n## Summary: 48 nodes checked, 1 bad nodes found\n##  {checked} ports checked, 1 ports\n{tail}"


def health(folder, before, after, link=UPLINK, **options):
    table = wb.link_health(synthetic("before"), saved(folder, before, "a"), saved(folder, after, "b"), **options)
    return table.filter(link=link).row(0, named=True)


def test_real_tools_on_the_simulator_land_on_the_right_links(tmp_path):
    def reading(name):
        # OpenSM has left by now, so nothing answers the query for service levels.
        errors = run("ibqueryerrors", "--skip-sl", "--data", "--report-port", check=False)
        errors += run("ibqueryerrors", "--skip-sl", "--counters", check=False)
        ports = [["-a", "-l", lids["leaf0"]], ["-a", "-l", lids["spine2"]], [lids["gpu09 mlx5_0"], 1]]
        queries = "".join(run("perfquery", *wide, *port) for port in ports for wide in ([], ["-x"]))
        return saved(tmp_path, errors, f"{name}.errors"), saved(tmp_path, queries, f"{name}.perfquery")

    with simulated(DATA / "before.ibnetdiscover.txt", tmp_path) as run:
        run("opensm", "-o", "-f", tmp_path / "opensm.log")
        fabric = wb.read_fabric(saved(tmp_path, run("ibnetdiscover")))
        lids = dict(fabric.nodes.select("node", "lid").rows())
        leaf0, spine2, gpu09 = '"S-0200000000100000"', '"S-0200000000200200"', '"H-0200000000300090"'
        run.console(f"PerformanceSet {leaf0}[21] PortCounters.LinkDownedCounter=2")
        before = reading("before")
        run.console(f"PerformanceSet {leaf0}[21] PortCounters.LinkDownedCounter=9")
        run.console(f"PerformanceSet {spine2}[4] PortCounters.SymbolErrorCounter=65535")
        run.console(f"PerformanceSet {gpu09}[1] PortCounters.PortXmitDiscards=500")
        run.console(f"PerformanceSet {leaf0}[21] PortCountersExtended.PortXmitData=250000000000")
        after = reading("after")
    for first, second in zip(before, after, strict=True):
        table = wb.link_health(fabric, first, second, seconds=100)
        found = table.filter(~pl.col("status").is_in(["ok", "unread"]))
        assert found.select("link", "status", "flaps", "discards", "saturated").rows() == [
            ("gpu09 mlx5_0[1]--leaf1[2]", "discards", 0, 500, False),
            (UPLINK, "flapping", 7, 0, False),
            ("leaf1[26]--spine2[4]", "errors", 0, 0, True),
        ]
        assert table.filter(link=UPLINK)["forward_gbps"][0] == pytest.approx(80, rel=1e-4)
        assert ("unread" in table["status"]) == (first.suffix == ".perfquery")


def test_the_perfquery_samples():
    counters = wb.read_counters(*sorted(sample("operations/perfquery").glob("*.out")))
    waits = [(2052, 1, 41864608), (1719, 1, 22730501), (1719, 2, 36510964)]
    assert counters.select("lid", "port", "xmit_wait_ticks").rows() == waits
    assert counters["xmit_bytes"][0] == 4 * 178791657177235


def test_the_telemetry_sample_counts_bytes_under_the_name_of_words():
    with pytest.warns(UserWarning, match="as bytes"):
        counters = wb.read_counters(sample("operations/ufm-telemetry/small_telemetry.json"))
    assert counters["time"][0] == datetime(2024, 3, 5, 15, 25, 47, 161873, tzinfo=UTC)
    assert counters.select("guid", "port", "link_downs").row(2) == ("0x248a070300ef19a0", 23, 3)
    assert counters["xmit_bytes"][0] / counters["xmit_packets"][0] == 288  # One management packet.


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2025-03-04T09:00:00+01:00", "2025-03-04T08:01:40Z"),
        ("Tue Mar  4 09:00:00 CET 2025", "Tue Mar  4 09:01:40 AM CET 2025"),
        ("# 1741078800", "1741078900.0"),
    ],
)
def test_data_counts_words_and_times_come_from_the_files(tmp_path, first, second):
    before = perfquery(LEAF0_LID, 21, PortXmitData=10, PortRcvData=0, PortXmitWait=0, LinkDownedCounter=1)
    after = perfquery(
        LEAF0_LID, 21, PortXmitData=10 + 10**11, PortRcvData=10**10, PortXmitWait=500, LinkDownedCounter=2
    )
    row = health(tmp_path, f"{first}\n{before}", f"{second}\n{after}")
    wanted = ("forward_gbps", "reverse_gbps", "utilization", "wait_per_s", "flaps_per_hour")
    assert [row[column] for column in wanted] == pytest.approx([32, 3.2, 0.16, 5, 36])
    both = wb.link_health(synthetic("before"), saved(tmp_path, f"{first}\n{before}{second}\n{after}"))
    assert both.filter(link=UPLINK).row(0, named=True) == row


def test_without_times_there_are_counts_but_no_rates(tmp_path):
    with pytest.warns(UserWarning, match="rates are null"):
        row = health(tmp_path, perfquery(LEAF0_LID, 21, PortXmitData=0), perfquery(LEAF0_LID, 21, PortXmitData=5))
    assert (row["forward_bytes"], row["forward_gbps"]) == (20, None)


def test_after_a_reset_counts_are_lower_bounds_and_the_peer_gives_the_traffic(tmp_path):
    before = perfquery(LEAF0_LID, 21, PortXmitData=900, PortRcvData=1, LinkDownedCounter=9)
    after = perfquery(LEAF0_LID, 21, PortXmitData=100, PortRcvData=50, LinkDownedCounter=4)
    peer = [perfquery(SPINE0_LID, 1, PortRcvData=words) for words in (900, 1200)]
    row = health(tmp_path, before + peer[0], after + peer[1], seconds=1)
    assert (row["reset"], row["flaps"], row["forward_bytes"], row["reverse_bytes"]) == (True, 4, 1200, None)


def test_saturated_counters_are_not_idle_links(tmp_path):
    stuck = perfquery(LEAF0_LID, 21, wide=False, PortXmitData=2**32 - 1, LinkDownedCounter=255)
    row = health(tmp_path, stuck, stuck, seconds=1)
    assert (row["saturated"], row["forward_gbps"], row["flaps"]) == (True, None, None)
    wide = [perfquery(LEAF0_LID, 21, PortXmitData=2**32 + n, LinkDownedCounter=255 + n) for n in (0, 1)]
    row = health(tmp_path, stuck + wide[0], stuck + wide[1], seconds=1)
    assert (row["saturated"], row["forward_bytes"], row["flaps"]) == (False, 4, 1)


def test_what_ibqueryerrors_leaves_out_is_zero_only_where_it_looked(tmp_path):
    clean, flapped = query_errors(""), query_errors("[LinkDownedCounter == 5 (5.000)]")
    assert (health(tmp_path, clean, flapped)["flaps"], health(tmp_path, clean, flapped, HOST_CABLE)["flaps"]) == (5, 0)
    assert health(tmp_path, flapped, clean)["reset"]
    one_switch = [text.replace("400", "41") for text in (clean, flapped)]
    assert health(tmp_path, *one_switch)["flaps"] == 5
    assert health(tmp_path, *one_switch, HOST_CABLE)["status"] == "unread"
    suppressed = query_errors("[LinkDownedCounter == 5]", tail="## Suppressed: PortXmitWait\n")
    assert health(tmp_path, clean, suppressed)["wait_ticks"] is None


def two_leaves(*readings):
    return wb.link_health(wb.read_fabric(FAULTS / "two-leaves.ibnetdiscover"), *readings)


def unread_hosts(table):
    return sorted(link[:4] for link in table.filter(status="unread")["link"])


def test_a_port_is_cleared_as_a_whole(tmp_path):
    table = two_leaves(FAULTS / "cleared-1.perfquery", FAULTS / "cleared-2.perfquery")
    assert table.filter(pl.col("status") != "unread")["status", "flaps", "errors"].rows() == [("flapping", 4, 150)]
    # One counter can be cleared alone, so one that fell says nothing of the others.
    readings = [perfquery(LEAF0_LID, 21, SymbolErrorCounter=n, LinkDownedCounter=d) for n, d in ((70, 9), (0, 10))]
    assert health(tmp_path, *readings)["flaps"] == 1


@pytest.mark.parametrize("ports", ["5 ports", "50 ports"])
def test_ports_that_were_not_reached_are_unread(tmp_path, ports):
    second = saved(tmp_path, fault("unreached-2.ibqueryerrors").replace("5 ports", ports))
    with pytest.warns(UserWarning, match=f"checked {ports} on 3 nodes, but the fabric has 10 on 6"):
        assert unread_hosts(two_leaves(FAULTS / "unreached-1.ibqueryerrors", second)) == ["gpu2", "gpu3"]


@pytest.mark.parametrize(
    "second",
    [
        query_errors("", tail="## 3 PMA query failures\n"),
        query_errors("").replace("1 ports", "7 ports have errors beyond threshold"),
        query_errors("", tail="## Suppressed: LinkDownedCounter\n"),
        perfquery(LEAF0_LID, 21, PortXmitData=5, PortXmitWait=0),
    ],
    ids=["failed queries", "lines taken out", "suppressed", "only traffic"],
)
def test_what_was_not_read_is_never_ok(tmp_path, second):
    assert health(tmp_path, query_errors(""), query_errors(""))["status"] == "ok"
    assert health(tmp_path, query_errors(""), second)["status"] == "unread"


def test_the_ibcheck_scripts_are_refused_by_name(tmp_path):
    widths = (
        "## Summary: 6 nodes checked, 0 bad nodes found\n##   10 ports checked, 2 ports with 1x width in error found"
    )
    for path in (FAULTS / "ibcheckerrors.txt", saved(tmp_path, widths)):
        with pytest.raises(wb.WorkbenchError, match=r"ibcheckerrors.* not read\. Give the output of ibqueryerrors"):
            wb.read_counters(path)


def test_the_prometheus_samples():
    node, switch, hca = (
        wb.read_counters(sample(f"ethernet/prometheus/{name}.prom"))
        for name in ("node_exporter", "infiniband_exporter-switch", "infiniband_exporter-hca")
    )
    assert (node.height, switch.height, hca.height) == (3, 3, 2)
    row = node.filter(device="mlx4_0", port=1)["xmit_bytes", "rcv_bytes", "saturated"].row(0)
    assert row == (14_933_760, 18_527_668, ["xmit_wait_ticks"])
    row = switch.filter(guid="0x506b4b03005c2740", port=1)["xmit_bytes", "xmit_wait_ticks"].row(0)
    assert row == (715_166_628_708_940, 41_864_608)


def scrape(prefix, labels, stamp="", **values):
    return "".join(f'{prefix}_{name}_total{{{labels},port="1"}} {value}{stamp}\n' for name, value in values.items())


def node_scrape(sent_bytes, downs, labels="", stamp=""):
    counts = {"port_data_transmitted_bytes": sent_bytes, "link_downed": downs, "symbol_error": "NaN"}
    return scrape("node_infiniband", f'{labels}device="mlx5_0"', stamp, **counts)


@pytest.mark.parametrize(
    "written",
    [
        lambda at_s, *counts: f"{at_s}\n{node_scrape(*counts)}",
        lambda at_s, *counts: node_scrape(*counts, 'instance="GPU00.example.org:9100",', f" {at_s}000"),
        lambda at_s, *counts: (
            f'{node_scrape(*counts)}node_time_seconds {at_s}\nnode_uname_info{{nodename="gpu00"}} 1\n'
        ),
        lambda at_s, sent, downs: scrape(
            "infiniband_switch_port", f'guid="{LEAF0}"', f" {at_s}000", receive_data_bytes=sent, link_downed=downs
        ),
        lambda at_s, sent, downs: (
            f'{at_s}\ninfiniband_exporter_build_info{{version="0.9.0"}} 1\n'
            + scrape("infiniband_switch_port", f'guid="{LEAF0}"', receive_data_bytes=float(sent) / 4, link_downed=downs)
        ),
    ],
    ids=["file's name", "federated", "whole scrape", "infiniband_exporter", "in words"],
)
def test_scrapes_land_on_their_link(tmp_path, written):
    path = saved(tmp_path, written(1741078800, "0", 1), "gpu00.1.prom")
    later = saved(tmp_path, written(1741078900, "1.25e+12", 5), "gpu00.2.prom")
    table = wb.link_health(synthetic("before"), path, later).filter(pl.col("status") != "unread")
    assert table["link", "status", "forward_gbps", "flaps"].rows() == [(HOST_CABLE, "flapping", 100, 4)]


def test_a_sharp_engines_port_is_not_its_switchs(tmp_path):
    rows = [f"node_guid,port_num,link_down_counter\n0x0200000000100008,1,{downs}\n{LEAF0},1,0\n" for downs in (0, 9)]
    assert health(tmp_path, *rows, HOST_CABLE)["flaps"] == 0


def test_measured_load_beside_predicted(tmp_path):
    fabric = synthetic("before")
    flow = wb.flows([{"source": "gpu00 mlx5_0", "target": "gpu01 mlx5_0", "bytes": 1e9}])
    run = wb.simulate(fabric, flow, transport="ideal")
    readings = [perfquery(LEAF0_LID, 1, PortRcvData=words, PortXmitData=words) for words in (0, 150 * 10**9 // 32)]
    row = health(tmp_path, *readings, HOST_CABLE, seconds=1, predicted=run)
    assert (row["utilization"], row["predicted_utilization"], row["excess_gbps"]) == pytest.approx(
        (0.75, 1, 150), rel=1e-3
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (perfquery(1, 1, PortXmitData="1e5"), "line 3: cannot read"),
        (perfquery(1, 255, PortXmitData=1), "add -l to -a"),
        (perfquery(999, 1, PortXmitData=1), "no node for the counters of 'LID 999'"),
        (perfquery(1, 1, PortXmitData=1) + query_errors(""), "holds both"),
        (query_errors("[LinkDownedCounter == 5] [Symb"), "line 2: cannot read"),
        ("node_guid,port_num,PortXmitData\n2.0E+17,1,5\n", "line 2: node_guid .* spreadsheet"),
        (f"node_guid,port_num,PortXmitData\n{LEAF0},1,1.79E+14\n", "not a whole count"),
        (f"node_guid,port_num,temperature\n{LEAF0},1,40\n", "needs port_guid or node_guid"),
        (node_scrape("1,5e+07", 0), "line 1: cannot read"),
        (node_scrape(-1, 0), "line 1: this sample is not a whole count"),
        (node_scrape(1, 0) * 2, "lines 4, 5, 6: this sample repeats"),
        (node_scrape(1, 0), "Name a scrape of node_exporter after its host"),
        ("hello", "formats read here are: the output of perfquery"),
    ],
    ids=range(13),
)
def test_bad_readings(tmp_path, text, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.link_health(synthetic("before"), saved(tmp_path, text))


def test_readings_in_the_wrong_order(tmp_path):
    readings = [f"{time}\n{perfquery(1, 1, PortXmitData=1)}" for time in (1741078900, 1741078800)]
    with pytest.raises(wb.WorkbenchError, match="Swap"):
        health(tmp_path, *readings)


TEXTS = [
    node_scrape(5, 1),
    "1741078800\n" + perfquery(1, 21, PortXmitData=5, LinkDownedCounter=1),
    query_errors("[LinkDownedCounter == 5] [PortXmitData == 9 (36.000B)]"),
    f"timestamp,node_guid,port_num,PortXmitData\n1741078800,{LEAF0},21,5\n",
    f'{{"values": [{{"timestamp": 1741078800, "node_guid": "{LEAF0}", "port_num": 21, "PortXmitData": 5}}]}}',
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(TEXTS), st.integers(0, 150), st.integers(0, 20), st.text('9,:."\n[]{}#=é', max_size=25))
def test_damage_raises_only_workbench_errors(tmp_path_factory, text, cut, length, junk):
    path = saved(tmp_path_factory.getbasetemp(), text[:cut] + junk + text[cut + length :])
    with suppress(wb.WorkbenchError):
        assert (wb.read_counters(path)["xmit_bytes"] >= 0).all()

"""The client, over real HTTP against a stand-in."""

import pytest

import workbench as wb
from tests.scheduler.shapes import event
from tests.scheduler.stand_in import CONFIG, serving


@pytest.fixture
def pair(request):
    with serving(getattr(request, "param", "1.9")) as server, wb.YuniKorn(server.url, retries=0) as client:
        yield server, client


every_release = pytest.mark.parametrize("pair", ["0.12", "1.3", "1.9"], indirect=True)
oldest = pytest.mark.parametrize("pair", ["0.12"], indirect=True)


@every_release
def test_reads_give_the_same_tables_in_every_release(pair):
    server, client = pair
    assert client.partitions().select("partition", "memory_bytes").rows() == [("default", 1024 * 10**9)]
    assert client.clusters()["cluster"].to_list() == ["kubernetes"]
    assert client.queues()["queue"].to_list() == ["root", "root.ml", "root.ml.vision"]
    assert client.queue("root.ml")["max_gpus"].to_list() == [12]
    assert client.nodes().select("partition", "node").rows() == [("default", "n1"), ("default", "n2")]
    assert client.node("n2")["available_vcores"].to_list() == [30.5]
    for table in (client.applications(), client.applications(queue="root.ml.vision"), client.application("train")):
        assert table.select("application", "gpus", "nodes").rows() == [("train", 8, 2)]
    assert client.history()["applications"].to_list() == [None, 1]
    assert client.metrics().select("metric", "value", "type").rows() == [("go_goroutines", 82, "gauge")]
    assert client.stacks()["function"].to_list() == ["main.main"]
    assert client.queue_configs()["max_vcores"][1] == (0.01 if server.release == "0.12" else 10)
    assert client.placement_rules().height == (server.release == "1.9")
    snapshot = client.snapshot()
    assert (snapshot.allocations.height, snapshot.health_checks.height, snapshot.warnings) == (2, 1, [])
    assert snapshot.usage["gpus"].to_list() == ([] if server.release == "0.12" else [8])
    assert {method for method, _ in server.requests} == {"GET"}


@every_release
def test_unhealthy_scheduler_gives_failed_checks(pair):
    server, client = pair
    server.healthy = False
    message = "Scheduler is not healthy" if server.release == "1.3" else "1 failed"
    assert client.health_checks().select("succeeded", "message").rows() == [(False, message)]


@oldest
def test_endpoints_of_the_oldest_release(pair):
    _, client = pair
    assert client.utilization()["node_names"].to_list() == [["n1", "n2"]]
    assert client.cluster_utilization().select("total", "used").rows() == [(1024e9, None)]
    assert client.log_level() == "info"
    with pytest.raises(wb.RemoteError, match="release does not have that endpoint"):
        client.events()


def test_names_are_quoted_and_errors_keep_the_servers_text(pair):
    _, client = pair
    assert client.usage(user="a/n?a")["name"].to_list() == ["a/n?a"]
    assert client.utilization()["nodes"].to_list() == [2]
    with pytest.raises(wb.RemoteError, match=r"404.*Partition not found"):
        client.applications("nowhere")
    with pytest.raises(wb.RemoteError, match="no node 'n9'"):
        client.node("n9")


def test_snapshot_without_the_dump(pair):
    server, client = pair
    server.serves_debug = False
    snapshot = client.snapshot()
    assert [snapshot.tables[name].height for name in ("applications", "allocations", "queues", "polls")] == [1, 2, 3, 1]


def test_time_out(pair):
    server, _ = pair
    server.delay_s = 0.5
    with wb.YuniKorn(server.url, timeout_s=0.05, retries=0) as client, pytest.raises(wb.RemoteError, match="timed out"):
        client.partitions()


def test_event_paging_through_a_wrapped_ring(pair):
    server, client = pair
    assert client.events().is_empty()
    server.events, server.lowest = [event(number, 3, f"n{number}") for number in range(30)], 7
    for page_size in (5, 23, 100):
        events = client.events(page_size=page_size)
        assert events.select("event_id", "object").rows() == [(number, f"n{number}") for number in range(7, 30)]
    assert client.events(28)["event_id"].to_list() == [28, 29]
    assert client.events(30).is_empty()


def test_event_stream(pair):
    server, client = pair
    server.events = [event(1, 2, "a", 1, 206)]
    assert [(row["instance"], row["detail"]) for row in client.stream_events(5)] == [("first", "APP_RUNNING")]
    server.events.append({"status_code": 200, "message": "stream closed"})
    assert [row["detail"] for row in client.stream_events()] == ["APP_RUNNING"]
    server.events[-1] = {"status_code": 500, "message": "the ring is gone"}
    with pytest.raises(wb.WorkbenchError, match="the ring is gone"):
        list(client.stream_events())


def test_a_finished_application_is_found_though_its_route_serves_only_active_ones(pair):
    server, client = pair
    server.completed = [{"applicationID": "done", "applicationState": "Completed", "submissionTime": 10**18}]
    assert client.application("done")["state"].to_list() == ["Completed"]
    with pytest.raises(wb.RemoteError, match="no application 'never'"):
        client.application("never")


@oldest
def test_validation_is_a_read_and_writes_are_guarded(pair, tmp_path):
    server, client = pair
    (tmp_path / "queues.yaml").write_text(CONFIG)
    assert client.validate_config(tmp_path / "queues.yaml") == (True, "")
    assert client.validate_config("wrong: 1") == (False, "field wrong not found")
    for write in (
        lambda: client.update_config(CONFIG),
        lambda: client.set_state_dumps(True),
        lambda: client.set_log_level("info"),
    ):
        with pytest.raises(wb.WorkbenchError, match="allow_writes=True"):
            write()
    assert {method for method, _ in server.requests} == {"POST"}


def test_config_update_and_state_dumps():
    with serving("0.12") as server, wb.YuniKorn(server.url, allow_writes=True) as client:
        base = client.config()
        client.update_config(base.replace("vcore: 10", "vcore: 20"))
        assert "vcore: 20" in server.config
        with pytest.raises(wb.RemoteError, match=r"409.*base configuration is changed.*checksum is stale"):
            client.update_config(base)
        with pytest.raises(wb.WorkbenchError, match="no checksum"):
            client.update_config(CONFIG)
        client.update_config(base, checksum=server.checksum)
        assert server.config == CONFIG
        client.set_state_dumps(True, 30)
        assert server.requests[-1] == ("PUT", "/ws/v1/periodicstatedump/enable/30")
        with pytest.raises(wb.RemoteError, match="already running"):
            client.set_state_dumps(True)


def test_config_update_on_a_new_release_points_to_the_config_map():
    with (
        serving("1.9") as server,
        wb.YuniKorn(server.url, allow_writes=True) as client,
        pytest.raises(wb.RemoteError, match="ConfigMap"),
    ):
        client.update_config(client.config())

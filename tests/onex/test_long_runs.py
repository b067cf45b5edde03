"""While a run lasts the server still answers, and the run can be ended."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient

import workbench as wb
from tests.onex.configs import among, dataflow, saved, send, two_racks
from workbench.display import Stopped, progress_bar, stopping_on
from workbench.formats.documents import parse_yaml
from workbench.onex import experiment
from workbench.onex.server.app import create_app

DATAFLOW, FABRIC = "/onex/api/v1/dataflow", "/onex/api/v1/fabric"
GOOD = two_racks() | dataflow(send("a", "c"))
PATIENCE_S = 60


@pytest.fixture
def running(monkeypatch):
    """A client, and the reply that another is waiting for: to a first run that reports progress and does not end."""
    began = threading.Event()

    def endless_at_first(*arguments, **settings):
        if began.is_set():
            return wb.simulate(*arguments, **settings)
        began.set()
        with progress_bar(None, "Simulating", " flows", show=False) as bar:
            for _ in range(PATIENCE_S * 100):
                bar.update(0)
                time.sleep(0.01)
        raise AssertionError("Nothing stopped the run.")

    monkeypatch.setattr(experiment, "simulate", endless_at_first)
    app = create_app(wb.Experiment(GOOD, transport="ideal", latency_us=0), max_body_bytes=4096)
    with TestClient(app) as client, ThreadPoolExecutor() as other_client:
        waiting = other_client.submit(client.post, "/control/experiment")
        assert began.wait(PATIENCE_S)
        yield client, waiting
        client.post("/control/stop")


def test_configs_and_states_are_read_during_a_run(running):
    client, waiting = running
    assert client.get("/config").json() == {"config": GOOD}
    assert client.get(f"{FABRIC}/state").status_code == 200
    assert client.post("/config", json=dataflow(send("x", "y"))).status_code == 400
    assert client.get(f"{DATAFLOW}/control/status").json()["dataflow_status"] == "started"
    assert not waiting.done()


def test_a_stopped_run_says_so_and_the_next_one_works(running):
    client, waiting = running
    assert client.post(f"{DATAFLOW}/control/stop").status_code == 200
    assert waiting.result(PATIENCE_S).json() == {"errors": ["The run was stopped: a client asked for that."]}
    assert client.get(f"{DATAFLOW}/control/status").json()["dataflow_status"] == "error"
    assert "stopped" in client.post("/results/metrics").json()["errors"][0]
    client.post(f"{DATAFLOW}/control/start")
    assert client.post("/results/metrics").json()["jct"] == 10_000


def test_a_new_config_ends_the_run_of_the_old(running):
    client, waiting = running
    assert client.post("/config", json=dataflow(send("ab", "c"))).status_code == 200
    assert "a new config" in waiting.result(PATIENCE_S).json()["errors"][0]
    assert "run_experiment first" in client.post("/results/metrics").json()["errors"][0]
    client.post("/control/experiment")
    assert client.post("/results/metrics").json()["jct"] == 20_000


def test_the_engine_heeds_a_stop():
    stop, job = threading.Event(), wb.all_to_all(8, "1GB")
    stop.set()
    with stopping_on(stop), pytest.raises(Stopped):
        wb.simulate(wb.clos(8, 4), job, progress=False)
    assert wb.simulate(wb.clos(8, 4), job).jct_s > 0


def test_one_ctrl_c_ends_a_server_in_the_middle_of_a_run(server_process, tmp_path):
    """A million hashed flows take far longer than this test waits."""
    config = parse_yaml(wb.write_fabric(wb.clos(1024, 32), tmp_path / "fabric.yaml").read_text(), "fabric.yaml")
    config |= dataflow(among("all_to_all", [host["name"] for host in config["hosts"]]))
    with (
        server_process(saved(tmp_path, config), "--routing", "ecmp") as (process, url),
        httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE_S) as client,
        ThreadPoolExecutor() as other_client,
    ):
        waiting = other_client.submit(client.post, "/control/experiment")
        while client.get(f"{DATAFLOW}/control/status").json().get("dataflow_status") != "started":
            assert not waiting.done()
        process.send_signal(signal.SIGINT)
        assert waiting.result().json() == {"errors": ["The run was stopped: the server is shutting down."]}
        assert process.wait(PATIENCE_S) == -signal.SIGINT

"""The server's own guards and error shapes."""

import socket
import ssl

import httpx
import pytest
import trustme
from fastapi.testclient import TestClient

import workbench as wb
from tests.onex.configs import dataflow, saved, send, two_racks
from workbench.onex.server.app import create_app, run_server

DATAFLOW, FABRIC = "/onex/api/v1/dataflow", "/onex/api/v1/fabric"
GOOD = two_racks() | dataflow(send("a", "c"))


@pytest.fixture
def client():
    app = create_app(wb.Experiment(GOOD, transport="ideal", latency_us=0), max_body_bytes=4096)
    return TestClient(app, raise_server_exceptions=False)


def test_each_fault_is_an_entry_in_its_generations_shape_and_the_good_config_stays(client):
    faulty = dataflow(send("x", "y"))
    old, new = client.post("/config", json=faulty), client.post(f"{DATAFLOW}/config", json=faulty)
    assert (old.status_code, new.status_code) == (400, 400)
    assert [entry["message"] for entry in new.json()["errors"]] == old.json()["errors"]
    assert [(entry["code"], entry["detail"]) for entry in new.json()["errors"]] == [
        (400, "dataflow.workload[0].scatter.sources[0]"),
        (400, "dataflow.workload[0].scatter.destinations[0]"),
    ]
    assert client.get("/config").json() == {"config": GOOD}
    client.post("/control/experiment")
    assert client.post("/results/metrics").json()["jct"] == 10_000


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{"hosts": [', "not valid JSON"),
        (b'{"hosts": [], "hosts": []}', "duplicate key"),
        (b"\xff\xfe", "not UTF-8"),
        (b"[" * 200 + b"]" * 200, "nesting"),
        (b'{"\\ud800": 1}', "half of a character"),
        (b"", "not valid JSON"),
    ],
)
def test_damaged_bodies(client, body, words):
    reply = client.post("/config", content=body)
    assert reply.status_code == 400
    assert words in reply.json()["errors"][0]


def test_a_body_is_never_taken_for_a_path(client, tmp_path):
    assert client.post("/config", json=str(saved(tmp_path, two_racks("4:1")))).status_code == 400
    assert client.get("/config").json() == {"config": GOOD}


@pytest.mark.parametrize("chunked", [False, True])
def test_the_body_limit(client, chunked):
    body = b"{" + b" " * 4095 + b"}"
    reply = client.put(f"{FABRIC}/config", content=iter([body]) if chunked else body)
    assert reply.status_code == 413
    assert "4,096 bytes" in reply.json()["errors"][0]["message"]
    assert client.put(f"{FABRIC}/config", content=body.replace(b" ", b"", 1)).status_code == 200


def test_web_pages_are_refused(client):
    assert client.post("/config", json={"dataflow": None}, headers={"Origin": "null"}).status_code == 403
    assert client.get("/config").json() == {"config": GOOD}


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("POST", f"{DATAFLOW}/results/metrics", 400, "run_experiment first"),
        ("GET", f"{DATAFLOW}/control/status", 400, "Call start first"),
        ("POST", f"{FABRIC}/metrics/operations/query", 400, "no port metrics"),
        ("POST", f"{FABRIC}/metrics/operations/clear", 400, "no port metrics"),
        ("GET", f"{FABRIC}/nothing", 404, "Not Found"),
        ("DELETE", f"{FABRIC}/config", 405, "Not Allowed"),
    ],
)
def test_what_cannot_be_answered_says_so(client, method, path, status, words):
    reply = client.request(method, path)
    assert reply.status_code == status
    assert words in reply.json()["errors"][0]["message"]


def test_a_failed_run_shows_in_the_status(client):
    client.post(f"{DATAFLOW}/config", json={"dataflow": {}})
    assert client.post(f"{DATAFLOW}/control/start").status_code == 200
    assert client.post(f"{DATAFLOW}/results/metrics").status_code == 400  # It waits for the run.
    status = client.get(f"{DATAFLOW}/control/status").json()
    assert status["dataflow_status"] == "error"
    assert "no workload" in status["errors"][0]["message"]


def test_a_port_in_use_and_a_missing_certificate_are_clear_errors(client, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(wb.WorkbenchError, match=f"Cannot listen on 127.0.0.1, port {port}"):
            run_server(client.app, "127.0.0.1", port, None, None)
        with pytest.raises(wb.WorkbenchError, match="Cannot use the certificate"):
            run_server(client.app, "127.0.0.1", port, tmp_path / "absent.pem", None)


def test_it_listens_on_loopback_and_can_serve_https(serving, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    with serving(saved(tmp_path, GOOD), "--certificate", tmp_path / "server.pem") as url:
        assert url.startswith("https://127.0.0.1:")
        assert httpx.get(f"{url}/config", verify=trust, trust_env=False, timeout=60).json() == {"config": GOOD}


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_a_number_that_could_not_be_sent_back_is_refused(client, number):
    reply = client.put(f"{FABRIC}/config", content=f'{{"name": {number}}}')
    assert reply.status_code == 400
    assert reply.json()["errors"][0]["detail"] == "name"
    assert client.get("/config").json() == {"config": GOOD}


@pytest.mark.parametrize("value", ["1e999", "!!float .nan", "!!binary aGk="])
def test_so_is_such_a_value_in_a_file(tmp_path, value):
    (tmp_path / "config.yaml").write_text(f"hosts:\n- {{address: 10.0.0.1, name: {value}}}\n")
    with pytest.raises(wb.ValidationError, match=r"line 2.*JSON cannot hold"):
        wb.Experiment(tmp_path / "config.yaml")


def test_on_loopback_only_this_machines_names_are_answered(serving, tmp_path):
    """Each request goes to the test's own server: only the header differs."""
    with serving(saved(tmp_path, GOOD)) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as own:
        for host in ("localhost", "LocalHost.:8080", "127.0.0.1:9", "[::1]:8080"):
            assert own.get("/config", headers={"Host": host}).json() == {"config": GOOD}
        for host in ("pages.example", "localhost.example:8080", "127.0.0.1.example", "192.0.2.1"):
            reply = own.get("/config", headers={"Host": host})
            assert reply.status_code == 403
            assert list(reply.json()) == ["errors"]

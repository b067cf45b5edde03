import base64
import json
import ssl
import traceback

import pytest
import trustme

import workbench as wb
from tests.infiniband.cases import DATA, guide, synthetic
from tests.infiniband.ufm_stand_in import PASSWORD, TOKEN, USER, printed, serving
from tests.support import sample
from workbench.clients import http
from workbench.clients import ufm as ufm_module


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE_S", 0)
    monkeypatch.setattr(ufm_module, "FIRST_POLL_S", 0.001)


@pytest.fixture
def guide_answers():
    """The server reads the guide's answers on its own thread, from where a skip would not reach the test."""
    sample("infiniband/ufm-guide")


@pytest.fixture
def server():
    with serving() as state:
        yield state


@pytest.fixture
def ufm(server):
    with wb.UFM(server.url, auth=(USER, PASSWORD), allow_writes=True) as client:
        yield client


def test_the_live_fabric(ufm):
    assert wb.diff_fabrics(synthetic("after"), ufm.fabric()).is_empty()
    assert ufm.fabric(latency_us=1).links["capacity_gbps"].equals(synthetic("after").links["capacity_gbps"])


def pages_of_links(server, size):
    links = server.answer("GET", "resources/links", {}, b"")[1]
    return [(200, {"total_resources": len(links), "data": links[at : at + size]}) for at in range(0, len(links), size)]


def test_pages_are_followed(server, ufm):
    server.scripted = pages_of_links(server, 25)
    assert wb.diff_fabrics(synthetic("after"), ufm.fabric()).is_empty()
    asked = [query for _, path, query, _ in server.requests if path == "resources/links"]
    assert asked == [{}, {"page_number": "2", "rpp": "25"}, {"page_number": "3", "rpp": "25"}]


def test_a_server_that_repeats_its_first_page_is_refused(server, ufm):
    server.scripted = pages_of_links(server, 25)[:1] * 2
    with pytest.raises(wb.RemoteError, match="page 2 is not the next"):
        ufm.fabric()


def test_the_fabric_does_without_ports_that_the_account_may_not_read(server, ufm):
    server.scripted = [server.answer("GET", "resources/links", {}, b""), (403, "")]
    assert any("Went without UFM's ports" in warning for warning in ufm.fabric().warnings)


@pytest.mark.usefixtures("guide_answers")
def test_topoconfig_calls(server, ufm):
    assert ufm.topoconfig().equals(wb.read_topoconfig(guide("topoconfig-get.conf")))
    assert ufm.create_topoconfig().endswith("generated_topoconfig.conf")
    assert [path for _, path, *_ in server.requests[-3:]] == ["jobs/1"] * 3
    assert ufm.patch_topoconfig().endswith("topoconfig.conf updated")
    for cabling in (DATA / "topoconfig.conf", synthetic("before")):
        ufm.deploy_topoconfig(cabling)
        assert (DATA / "topoconfig.conf").read_bytes() in server.requests[-1][3]


@pytest.mark.usefixtures("guide_answers")
def test_diff_reports(ufm):
    with pytest.raises(wb.WorkbenchError, match="404 Not Found"):
        ufm.topo_diff(refresh=False)
    assert ufm.topo_diff().equals(wb.read_topo_diff(guide("diff-report-full.json")))
    assert ufm.topo_diff(hca_only=True).height == ufm.topo_diff(refresh=False).height == 4


@pytest.mark.parametrize(
    "path", ["app/sharp/allocate_resources", "app/SHARP/allocate_resources", "resources/sharp/reservations"]
)
@pytest.mark.usefixtures("guide_answers")
def test_reservations_are_found_where_each_release_keeps_them(server, ufm, path):
    server.reservations_path = path
    assert (ufm.sharp_reservations().height, ufm.sharp_reservations("anas1").height) == (4, 2)
    with pytest.raises(wb.WorkbenchError, match="404"):
        ufm.sharp_reservations("absent")


def test_reservation_requests_are_the_guides(server, ufm):
    common = {"pkey": 0x12, "resources_limit": -1}
    calls = {
        "create-hosts": lambda: ufm.create_reservation("99", hosts=["r-ufm51", "r-ufm55"], **common),
        "create-guids": lambda: ufm.create_reservation(
            "99", guids=["0xF452140300383A01", "f452140300383a02"], **common
        ),
        "update-hosts": lambda: ufm.update_reservation("99", hosts="r-ufm51, r-ufm77"),
    }
    for name, call in calls.items():
        assert call().partial is False
        assert json.loads(server.requests[-1][3]) == json.loads(
            printed(f"sharp-{name}.request.json").replace("\u202f", " ")
        )
    ufm.delete_reservation("99")
    assert server.requests[-1][:2] == ("DELETE", "app/sharp/resources/99")


def test_206_is_reported_as_partial(ufm):
    for call in (ufm.create_reservation, ufm.update_reservation):
        with pytest.warns(UserWarning, match="partial"):
            assert call("99", hosts=["r-ufm51", "absent"]).partial
        with pytest.raises(wb.WorkbenchError, match="400 Bad Request: some nodes were not found"):
            call("99", hosts=["absent"], allow_partial=False)


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.usefixtures("guide_answers")
def test_sharp_jobs(ufm, blocking):
    assert ufm.sharp_jobs(blocking=blocking).jobs["job_id"].to_list() == [58, 74]
    assert ufm.sharp_jobs(58, "99", blocking=blocking).jobs["job_id"].to_list() == [58]
    with pytest.raises(wb.WorkbenchError, match="404"):
        ufm.sharp_jobs(58, "98", blocking=blocking)


@pytest.mark.usefixtures("guide_answers")
def test_nothing_that_changes_the_fabric_is_sent_without_allow_writes(server):
    reader = wb.UFM(server.url, token=TOKEN)
    for call in (
        lambda: reader.create_reservation("99", hosts=["r-ufm51"]),
        lambda: reader.update_reservation("99", hosts=["r-ufm51"]),
        lambda: reader.delete_reservation("99"),
        lambda: reader.deploy_topoconfig(synthetic("before")),
        reader.patch_topoconfig,
    ):
        with pytest.raises(wb.WorkbenchError, match="allow_writes=True"):
            call()
    assert server.requests == []
    assert reader.topo_diff().height == 4


def test_bad_arguments_are_refused_before_anything_is_sent(server, ufm):
    for call, message in [
        (lambda: ufm.create_reservation("99"), "list of hosts or a list of guids"),
        (lambda: ufm.create_reservation("99", hosts=["a,b"]), "not a host name"),
        (lambda: ufm.create_reservation("99", hosts=["a"], pkey="0x8000"), "not a partition key"),
        (lambda: ufm.delete_reservation(".."), "only dots"),
        (lambda: ufm.deploy_topoconfig([]), "empty"),
        (lambda: ufm.sharp_jobs(58), "both, or neither"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            call()
    assert server.requests == []


def test_names_stay_one_segment_of_the_address(server, ufm):
    with pytest.raises(wb.WorkbenchError, match="400"):
        ufm.delete_reservation("a/../b?c=é#d")
    assert server.requests[-1][1:3] == ("app/sharp/resources/a%2F..%2Fb%3Fc%3D%C3%A9%23d", {})


@pytest.mark.usefixtures("guide_answers")
def test_jobs_that_fail_warn_or_never_end(server, ufm):
    with pytest.raises(wb.WorkbenchError, match="gave no job"):
        ufm.wait(7)
    for server.final_status in ("Completed With Errors", "Aborted"):
        with pytest.raises(wb.WorkbenchError, match=f"ended as '{server.final_status}'"):
            ufm.topo_diff()
    server.final_status = "Completed With Warnings"
    with pytest.warns(UserWarning, match="With Warnings"):
        assert ufm.topo_diff().height == 4
    server.polls_running, ufm.job_timeout_s = 10**6, 0.05
    with pytest.raises(wb.WorkbenchError, match=r"still 'Running'.*wait\('2'\)"):
        ufm.topo_diff()


@pytest.mark.parametrize("failure", [(503, "busy"), (429, ""), "drop"])
def test_reads_are_retried_a_bounded_number_of_times_and_writes_never(server, ufm, failure):
    server.scripted = [failure] * 2
    assert ufm.version() == "6.20.0-1"
    for call, attempts in ((ufm.version, 3), (lambda: ufm.delete_reservation("99"), 1), (ufm.create_topoconfig, 1)):
        server.scripted, server.requests = [failure] * 5, []
        with pytest.raises(wb.WorkbenchError):
            call()
        assert len(server.requests) == attempts


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((500, "boom"), "500 Internal Server Error: boom"),
        ((302, "", {"Location": "/login"}), "Redirects are not followed"),
        ((200, "<html>Log in</html>"), "not valid JSON"),
        ((200, "[]"), "has no 'ufm_release_version'"),
        ("hang", "timed out"),
    ],
)
def test_faulty_answers(server, answer, message):
    server.scripted = [answer]
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.UFM(server.url, timeout_s=0.2 if answer == "hang" else 30, retries=0).version()


def test_an_error_carries_what_the_server_said(server, ufm):
    server.scripted = [(500, f'{{"user": "{USER}",\n"password": "{PASSWORD}"}}')]
    with pytest.raises(http.StatusError) as caught:
        ufm.version()
    assert (caught.value.status, json.loads(caught.value.body)) == (500, {"user": USER, "password": "***"})


def test_an_answer_past_the_size_limit_is_refused(ufm):
    wb.set_limits(file_bytes=1000)
    with pytest.raises(wb.WorkbenchError, match="file_bytes limit"):
        ufm.fabric()


def test_credentials_never_show(server):
    secret = "wrong" + "-secret"
    encoded = base64.b64encode(f"{USER}:{secret}".encode()).decode()
    for call in (
        lambda: wb.UFM(server.url, auth=(USER, secret)).version(),
        lambda: wb.UFM(server.url, token=secret).version(),
        lambda: wb.UFM(server.url, token=f"{secret}\nX-Other: 1"),
        lambda: wb.UFM(server.url.replace("//", f"//{USER}:{secret}@")),
    ):
        with pytest.raises(wb.WorkbenchError) as caught:
            call()
        shown = "".join(traceback.format_exception(caught.value))
        assert secret not in shown
        assert encoded not in shown
    assert secret not in repr(wb.UFM(server.url, token=secret))
    assert len(server.requests) == 2


def test_the_prefix_may_be_part_of_the_address(server):
    assert wb.UFM(f"{server.url}/ufmRestV3/", token=TOKEN).version() == "6.20.0-1"


def test_tls_is_verified_and_takes_a_private_ca_and_a_client_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_OPTIONAL
    ca_file, certificate = tmp_path / "ca.pem", tmp_path / "client.pem"
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("client.example").private_key_and_cert_chain_pem.write_to_path(certificate)
    with serving(context) as server:
        with pytest.raises(wb.WorkbenchError, match=r"not trusted.*verify="):
            wb.UFM(server.url, token=TOKEN).version()
        assert server.requests == []
        with pytest.raises(wb.WorkbenchError, match="401"):
            wb.UFM(server.url, verify=ca_file).version()
        with pytest.raises(wb.WorkbenchError, match="Cannot load the CA file"):
            wb.UFM(server.url, verify=tmp_path / "absent.pem")
        for options in ({"verify": ca_file, "certificate": certificate}, {"verify": False, "token": TOKEN}):
            assert wb.UFM(server.url, **options).version() == "6.20.0-1"

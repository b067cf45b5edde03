"""A loopback server that answers as UFM's guide says that UFM does. No real UFM was at hand."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.infiniband.cases import guide, synthetic, ufm_resources

USER, PASSWORD, TOKEN = "operator", "made-up-password", "made-up-token"
KNOWN_NODES = {"gpu01", "gpu02", "r-ufm51", "r-ufm55", "r-ufm77", "f452140300383a01", "f452140300383a02"}
TOPOCONFIG, REPORT = "static_topology/sm_topology_file", "static_topology/sm_topo_diff_report"


def printed(name):
    return guide(name).read_text(encoding="utf-8")


class State:
    def __init__(self):
        self.requests = []  # Method, raw path, query, body.
        self.scripted = []  # Answers to give first: (status, body[, headers]), "drop" or "hang".
        self.polls_running, self.final_status = 2, "Completed"
        self.reservations_path = "app/sharp/allocate_resources"
        self.job = self.report = None
        self.released = threading.Event()

    def start(self, job):
        self.job, self.polls_left = json.loads(printed(job).replace("\u00a0", " ")), self.polls_running

    def answer(self, method, path, query, body):
        reservations = self.reservations_path
        match method, path:
            case "GET", "app/ufm_version":
                return 200, {"ufm_release_version": "6.20.0-1"}
            case "GET", _ if path.startswith("resources/") and path[10:] in ("links", "ports", "systems"):
                return 200, ufm_resources(synthetic("after"))[path[10:]]
            case "GET", _ if path == TOPOCONFIG:
                return 200, printed("topoconfig-get.conf")
            case "POST" | "PATCH", _ if path == TOPOCONFIG:
                verb = "create" if method == "POST" else "patch"
                self.start(f"topoconfig-{verb}-job.json")
                return 202, printed(f"topoconfig-{verb}-accepted.json")
            case "POST", "static_topology/master_topoconfig":
                return (200, "") if b'name="file"' in body else (400, "no file")
            case "POST", _ if path == REPORT:
                kind = "hca" if query.get("hca_only") == "true" else "full"
                self.start(f"diff-{kind}-job.json")
                self.report = "diff-report-hca-only.json" if kind == "hca" else "diff-report-full.json"
                return 202, printed(f"diff-{kind}-accepted.json")
            case "GET", _ if path == REPORT and self.report:
                return 200, printed(self.report)
            case "GET", _ if path.startswith("jobs/"):
                if self.job is None:
                    return 200, []
                self.polls_left -= 1
                running = {"Status": "Running", "Progress": 50, "Summary": ""}
                return 200, self.job | (running if self.polls_left >= 0 else {"Status": self.final_status})
            case "GET", _ if path in (reservations, f"{reservations}/anas1"):
                return 200, printed(
                    "sharp-reservations-all.json" if path == reservations else "sharp-reservation-one.json"
                )
            case "GET", _ if found := re.fullmatch(r"app/sharp/resources/jobs(_nb)?(/58)?", path):
                if found[2] and query.get("reservation_id") != "99":
                    return 404, "no such job"
                name = "sharp-job-one.json" if found[2] else "sharp-jobs-all.json"
                if not found[1]:
                    return 200, printed(name)
                self.start("sharp-jobs-nb-all.json")
                self.job["Summary"] = json.loads(printed(name).replace("\u00a0", " "))
                return 200, "", {"Location": "/some/other/prefix/jobs/1"}
            case "POST" | "PUT", _ if path.startswith("app/sharp/resources"):
                request = json.loads(body)
                if set(request.get("port_guids") or request["hosts_names"].split(",")) <= KNOWN_NODES:
                    return 202, ""
                return 400 if query.get("partially_alloc") == "false" else 206, "some nodes were not found"
            case "DELETE", _ if path.startswith("app/sharp/resources/"):
                return (200, "") if path.endswith("/99") else (400, "no such reservation")
        return 404, "not found"


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        state, url = self.server.state, urlsplit(self.path)
        query, body = dict(parse_qsl(url.query)), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        prefix, _, path = url.path[1:].partition("/")
        state.requests.append((self.command, path, query, body))
        given = self.headers.get("Authorization")
        expected = {"ufmRest": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode(), "ufmRestV3": TOKEN}
        certified = hasattr(self.connection, "getpeercert") and self.connection.getpeercert()
        if state.scripted:
            answer = state.scripted.pop(0)
        elif given == f"Basic {expected.get(prefix)}" or certified:
            answer = state.answer(self.command, unquote(path), query, body)
        else:
            answer = 401, f"refused {given}"  # As a careless proxy would.
        if answer == "hang":
            state.released.wait(10)
        if isinstance(answer, str):
            return
        status, content, *headers = answer
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in dict(*headers, **{"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


@contextmanager
def serving(tls=None):
    """Yields the server's `State`, with its `url`."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.state = State()
    server.state.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server.state
    finally:
        server.state.released.set()
        server.shutdown()
        server.server_close()

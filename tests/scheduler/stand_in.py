"""A loopback stand-in for a YuniKorn scheduler of release 0.12, 1.3 or 1.9."""

import gzip
import hashlib
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from tests.scheduler.shapes import cluster, size

CONFIG = (
    "partitions:\n  - name: default\n    queues:\n      - name: ml\n        resources:\n          max: {vcore: 10}\n"
)
CHECK = {"Name": "Failed nodes", "Description": "Looks for failed nodes", "DiagnosisMessage": "1 failed"}
STACK = "goroutine 1 [select, 2 minutes]:\nmain.main()\n\t/src/main.go:52 +0x67a\n"


def error(status, message):
    return status, {"status_code": status, "message": message, "description": message}


class Scheduler:
    def __init__(self, release):
        self.release, self.config, self.requests = release, CONFIG, []
        self.instance, self.events, self.lowest = "first", [], 0
        self.down, self.healthy, self.serves_debug, self.dumping, self.delay_s = False, True, True, False, 0
        self.clock_s, self.completed = 600, []

    @property
    def checksum(self):
        return hashlib.sha256(self.config.encode()).hexdigest().upper()

    def answer(self, method, path, query, body):
        self.requests.append((method, path))
        time.sleep(self.delay_s)
        if self.down:
            return error(500, "the scheduler is starting")
        path = unquote(path.removeprefix("/ws/v1/"))
        if method != "GET":
            return self._write(method, path, body)
        if path.endswith("fullstatedump"):
            self.clock_s += 30 if self.release == "1.9" else 60  # 1.9 is asked twice.
        if path == "events/batch" and self.release == "1.9":
            return 200, self._page(int(query["start"][0]), int(query["count"][0]))
        if path == "scheduler/healthcheck":
            return self._health()
        routes = self._routes()
        if path in routes:
            return 200, routes[path]
        if self.release == "1.9" and path in ("fullstatedump", "stack"):
            return 301, "Moved Permanently"
        if path.startswith("partition/") and not path.startswith("partition/default/"):
            return error(404 if self.release == "1.9" else 400, "Partition not found")
        if self.release == "1.9" and path.startswith("partition/default/application/"):
            return error(404, "Application not found")
        return 404, "404 page not found"

    def _routes(self):
        state = {key.lower(): value for key, value in cluster(self.release == "0.12", self.clock_s).items()}
        nodes, [application], [tree] = state["nodes"][0]["nodesInfo"], state["applications"], state["queues"]
        bands = {"type": "vcore", "utilization": [{"bucketName": "0-10%", "numOfNodes": 2, "nodeNames": ["n2", "n1"]}]}
        tracked = {"queuePath": "root", "resourceUsage": size(8), "runningApplications": ["train"]}
        at = "partition/default"
        routes = {
            "partitions": state["partitions"],
            "clusters": state["clusterinfo"],
            f"{at}/nodes": nodes,
            f"{at}/queue/root.ml.vision/applications": [application],
            "history/apps": state["apphistory"],
            "history/containers": state["containerhistory"],
            "config": f"{self.config}checksum: {self.checksum}\n",
            "metrics": "# TYPE go_goroutines gauge\ngo_goroutines 82\n",
        }
        debug = {"fullstatedump": state, "stack": STACK}
        if self.release == "0.12":
            totals = [{"partition": "default", "utilization": [{"type": "memory", "total": 1024000, "used": -1}]}]
            older = {"apps": [application], "nodes": state["nodes"], "queues": tree, "loglevel": "info"}
            return routes | debug | older | {"nodes/utilization": [bands], "clusters/utilization": totals}
        routes |= {f"{at}/queues": tree, f"{at}/usage/groups": []}
        if self.release == "1.3":
            wrapped = tracked | {"resourceUsage": {"Resources": size(8)}}
            return routes | debug | {f"{at}/usage/users": [{"userName": "ana", "queues": wrapped}]}
        return routes | {
            **{f"/debug/{name}": body for name, body in debug.items() if self.serves_debug},
            f"{at}/applications/completed": self.completed,
            f"{at}/applications/rejected": [],
            f"{at}/applications/active": [application],
            f"{at}/application/train": application,
            f"{at}/node/n2": nodes[1],
            f"{at}/queue/root.ml": tree["children"][0],
            f"{at}/usage/users": [{"userName": "ana", "queues": tracked}],
            f"{at}/usage/user/a/n?a": {"userName": "a/n?a", "queues": tracked},
            f"{at}/placementrules": [{"name": "provided", "parameters": {"create": "false"}}],
            "scheduler/node-utilizations": [{"clusterId": "c", "partition": "default", "utilizations": [bands]}],
            "events/stream": "".join(
                json.dumps(line) + "\n" for line in [{"InstanceUUID": self.instance}, *self.events]
            ),
        }

    def _page(self, start, count):
        highest = max(0, len(self.events) - 1)
        records = self.events[start : start + count] if self.lowest <= start <= highest else []
        if records and self.lowest:  # A full ring can append its newest events.
            records = records + self.events[-2:]
        bounds = {"InstanceUUID": self.instance, "LowestID": self.lowest, "HighestID": highest}
        return bounds | {"EventRecords": records or None}

    def _health(self):
        report = {"Healthy": self.healthy, "HealthChecks": [CHECK | {"Succeeded": self.healthy}]}
        if self.healthy or self.release == "1.9":
            return 200, report
        refusal = json.dumps(error(503, "Scheduler is not healthy")[1]) + "\n"
        return 503, refusal + json.dumps(report) * (self.release == "0.12")

    def _write(self, method, path, body):
        if (method, path) == ("POST", "validate-conf"):
            return 200, {"allowed": "wrong" not in body, "reason": "field wrong not found" * ("wrong" in body)}
        if path == "config" and self.release != "0.12":
            return 405, "Method Not Allowed"
        if path == "config":
            self.config, _, checksum = body.rpartition("checksum: ") if self.checksum in body else (self.config, 0, "")
            return (200, "Configuration updated") if checksum else error(409, "the base configuration is changed")
        if path.startswith("periodicstatedump/") and self.release != "1.9":
            if self.dumping == ("enable" in path):
                return error(500, "state dump already running")
            self.dumping = not self.dumping
            return 200, ""
        return (200, "") if path.startswith("loglevel/") and self.release != "1.9" else (404, "404 page not found")


@contextmanager
def serving(release):
    """Yield the scheduler's state, with its address as `url`."""
    scheduler = Scheduler(release)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = scheduler.answer(self.command, url.path, parse_qs(url.query), sent.decode())
            body = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
            self.send_response(status)
            if release == "1.9" and len(body) >= 1400:
                body = gzip.compress(body)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # Tests hang up on purpose.
        scheduler.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield scheduler
        finally:
            server.shutdown()

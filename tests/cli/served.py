"""Starts a command that serves JupyterLab on loopback. `python -m tests.cli.served COMMAND...` checks one."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

PATIENCE_S = 240


@contextmanager
def served(command, folder, **variables):
    """Run `command` in `folder` with more environment variables, and yield a client of its server."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    options = ["--no-browser", "--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"]
    headers = {"Authorization": f"token {token}"}
    with tempfile.TemporaryDirectory() as private, (Path(private) / "log").open("w+") as log:
        environment = os.environ | {
            "JUPYTER_TOKEN": token,
            "JUPYTER_RUNTIME_DIR": private,
            "JUPYTER_CONFIG_DIR": private,
            **variables,
        }
        server = subprocess.Popen([*command, *options], cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=60
            ) as client:
                deadline = time.monotonic() + PATIENCE_S
                while server.poll() is None and time.monotonic() < deadline:
                    with suppress(httpx.TransportError):
                        client.get("/api/status").raise_for_status()
                        break
                    time.sleep(0.3)
                else:
                    raise AssertionError(f"JupyterLab did not start:\n{Path(log.name).read_text()}")
                yield client
        finally:
            server.terminate()
            server.wait(PATIENCE_S)


def first_page(client):
    """The path of the notebook that a visitor is sent to."""
    return client.get("/", follow_redirects=True).url.path.removeprefix("/lab/tree/")


if __name__ == "__main__":
    with served(sys.argv[1:], Path.cwd()) as lab:
        notebook = first_page(lab)
        assert notebook.startswith("notebooks/01-"), notebook
        assert lab.get(f"/api/contents/{notebook}").json()["type"] == "notebook"
        assert lab.get("/api/contents/data").json()["content"]
        print(f"JupyterLab opens on {notebook}")

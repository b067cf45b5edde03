"""The ONEx server: one `Experiment` behind the routes of both generations."""

import ipaddress
import re
import signal
import socket
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request
from starlette.exceptions import HTTPException

from workbench.errors import WorkbenchError
from workbench.onex.experiment import Experiment
from workbench.onex.server.messages import NEWER_PREFIX, error_reply
from workbench.onex.server.routes import dataflow_api, fabric_api, first_generation
from workbench.onex.server.session import Session

# How long Ctrl-C waits for replies that are still being written.
_SHUTDOWN_S = 2


def create_app(experiment: Experiment, max_body_bytes: int) -> FastAPI:
    """An ASGI application that serves `experiment`."""
    app = FastAPI(title="Fabric Workbench", openapi_url=None, dependencies=[Depends(_refuse_web_pages)])
    app.state.max_body_bytes = max_body_bytes
    app.state.loopback_name = None
    app.state.session = session = Session(experiment)
    app.include_router(first_generation(session))
    app.include_router(dataflow_api(session), prefix=f"{NEWER_PREFIX}/dataflow")
    app.include_router(fabric_api(session, whole_config=False), prefix=f"{NEWER_PREFIX}/fabric")
    app.include_router(fabric_api(session, whole_config=True), prefix=NEWER_PREFIX)
    for kind in (WorkbenchError, HTTPException, Exception):
        app.add_exception_handler(kind, error_reply)
    return app


def run_server(app: FastAPI, host: str, port: int, certificate: Path | None, key: Path | None) -> None:
    """Print the server's URL, then serve until interrupted. Port 0 picks a free one."""
    if key and not certificate:
        raise WorkbenchError("A key needs its certificate. Give --certificate too.")
    config = uvicorn.Config(
        app, ssl_certfile=certificate, ssl_keyfile=key, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_S
    )
    try:
        config.load()
    except OSError as error:
        raise WorkbenchError(f"Cannot use the certificate {certificate}: {error}. Give PEM files.") from None
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise WorkbenchError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another.") from None
    if _is_loopback(listener.getsockname()[0]):
        app.state.loopback_name = host.lower()
    # uvicorn raises Ctrl-C again once it has shut down. Python's own handler would then wait for the simulation.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    address = f"[{host}]" if ":" in host else host
    print(f"Serving ONEx at {'https' if certificate else 'http'}://{address}:{listener.getsockname()[1]}", flush=True)
    _Server(config, app.state.session).run([listener])


class _Server(uvicorn.Server):
    """Stops the run before it shuts down, so that no request is left waiting."""

    def __init__(self, config: uvicorn.Config, session: Session) -> None:
        super().__init__(config)
        self.session = session

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.session.stop("the server is shutting down")
        await super().shutdown(sockets)


async def _refuse_web_pages(request: Request) -> None:
    """Any page open in a browser can reach a loopback port.

    Only browsers send `Origin`. They leave it out of a page's reads from its own site, whose name can be made to
    resolve to this machine; such a request has that name as its `Host`.
    """
    if "origin" in request.headers:
        raise HTTPException(403, "Requests from web pages are refused. Use an ONEx client or a script.")
    own_name = request.app.state.loopback_name
    name = re.sub(r":\d*$", "", request.headers.get("host", "localhost")).strip("[]").lower()
    if own_name and name.removesuffix(".") not in ("localhost", own_name) and not _is_loopback(name):
        raise HTTPException(403, "The Host header names another machine. Use localhost, or start with --host.")


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False

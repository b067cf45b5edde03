"""The ONEx server: one `Experiment` behind the routes of both generations."""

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


def create_app(experiment: Experiment, max_body_bytes: int) -> FastAPI:
    """An ASGI application that serves `experiment`."""
    app = FastAPI(title="Fabric Workbench", openapi_url=None, dependencies=[Depends(_refuse_web_pages)])
    app.state.max_body_bytes = max_body_bytes
    session = Session(experiment)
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
    config = uvicorn.Config(app, ssl_certfile=certificate, ssl_keyfile=key, log_level="warning")
    try:
        config.load()
    except OSError as error:
        raise WorkbenchError(f"Cannot use the certificate {certificate}: {error}. Give PEM files.") from None
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise WorkbenchError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another.") from None
    address = f"[{host}]" if ":" in host else host
    print(f"Serving ONEx at {'https' if certificate else 'http'}://{address}:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(config).run([listener])


async def _refuse_web_pages(request: Request) -> None:
    """Any page open in a browser can post to a loopback port. Only browsers send this header."""
    if "origin" in request.headers:
        raise HTTPException(403, "Requests from web pages are refused. Use an ONEx client or a script.")

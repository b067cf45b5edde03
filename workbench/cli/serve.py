"""`workbench serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from workbench.cli.options import NetworkOption
from workbench.errors import WorkbenchError


def serve(
    config: Annotated[Path | None, Argument(help="An ONEx config to start with.")] = None,
    host: Annotated[str, Option(help="The address to listen on. The server has no login.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free port.")] = 8080,
    network: NetworkOption = None,
    routing: Annotated[str | None, Option(help="Replaces the config's ECMP modes, as in spray.")] = None,
    transport: Annotated[str | None, Option(help="Replaces every flow profile's protocol, as in ideal.")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the ECMP hash.")] = 0,
    link_gbps: Annotated[float | None, Option(help="The speed of hosts that state none; 100 by default.")] = None,
    latency_us: Annotated[float | None, Option(help="The one-way delay of each link; 1 by default.")] = None,
    max_body_bytes: Annotated[int, Option(min=1, help="The largest request body.")] = 64 << 20,
    certificate: Annotated[Path | None, Option(help="A PEM certificate, to serve HTTPS.")] = None,
    key: Annotated[Path | None, Option(help="The certificate's private key, if in a file of its own.")] = None,
) -> None:
    """Answer ONEx clients of both generations from the flow model."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise WorkbenchError("The server needs an extra. Install it with: pip install 'fabric-workbench[server]'")
    from workbench.onex.experiment import Experiment
    from workbench.onex.server.app import create_app, run_server

    experiment = Experiment(
        config,
        routing=routing,
        transport=transport,
        seed=seed,
        network=network,
        link_gbps=link_gbps,
        latency_us=latency_us,
        progress=False,
    )
    run_server(create_app(experiment, max_body_bytes), host, port, certificate, key)

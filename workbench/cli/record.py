"""`workbench record`."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.errors import RemoteError


def record(
    url: Annotated[str, typer.Argument(help="The scheduler, such as http://localhost:9080.")],
    folder: Annotated[Path, typer.Argument(help="A new folder, or an earlier recording to continue.")],
    interval: Annotated[float, typer.Option(help="Seconds between polls.")] = 60,
    polls: Annotated[int | None, typer.Option(help="Stop after this many polls; by default, never.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for an answer.")] = 30,
) -> None:
    """Poll a YuniKorn scheduler into a folder that wb.read_yunikorn opens."""
    from workbench.clients import recorder
    from workbench.clients.yunikorn import YuniKorn

    with YuniKorn(url, timeout_s=timeout) as scheduler:
        if not recorder.record(scheduler, folder, interval_s=interval, polls=polls, say=typer.echo):
            raise RemoteError(f"No poll of {scheduler.url} succeeded. Check the address and the scheduler.")

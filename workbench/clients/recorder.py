"""Polls a scheduler into a recording."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import httpx

from workbench.checks import number, whole_number
from workbench.clients.http import StatusError
from workbench.clients.yunikorn import EventCursor, YuniKorn
from workbench.errors import WorkbenchError
from workbench.files import PathLike, as_path
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.recording import compact, list_parts, read_part, start_recording, write_part
from workbench.notices import with_hint


def record(
    scheduler: YuniKorn,
    folder: PathLike,
    *,
    interval_s: float = 60,
    polls: int | None = None,
    say: Callable[[str], object] = print,
) -> int:
    """Poll every `interval_s`, for `polls` times or for ever, and return how many polls succeeded.

    A poll that fails is stored as such and the next one is tried. `say` hears of each poll once it is on disk.
    """
    interval_s, folder = number(interval_s, "The interval", positive=True), as_path(folder)
    turns = count() if polls is None else range(whole_number(polls, "The number of polls"))
    succeeded, said, due_s = 0, set(), time.monotonic()
    with _locked(folder):
        start_recording(folder)
        cursor = _stored_cursor(folder)
        for _ in turns:
            time.sleep(max(0.0, due_s - time.monotonic()))
            due_s = max(due_s, time.monotonic() - interval_s / 2) + interval_s
            seen, cursor = _poll(scheduler, cursor)
            tables = seen.tables()
            write_part(folder, tables)
            when, error = tables["polls"].row(-1)
            succeeded += error is None
            counts = ", ".join(f"{seen.table(name).height:,} {name}" for name in ("applications", "nodes", "events"))
            say(f"{when:%Y-%m-%d %H:%M:%S} UTC: " + (f"failed. {error}" if error else f"stored {counts}"))
            for warning in seen.warnings:
                if warning not in said:
                    say(f"Warning: {with_hint(warning)}")
            said = set(seen.warnings)
            compact(folder)
    return succeeded


def _poll(scheduler: YuniKorn, cursor: EventCursor) -> tuple[Observations, EventCursor]:
    seen = Observations()
    try:
        scheduler.observe(seen)
    except WorkbenchError as error:
        seen = Observations()
        seen.add("polls", {"time": time.time_ns(), "error": str(error)})
        return seen, cursor
    try:
        cursor = scheduler.observe_events(seen, cursor)
    except WorkbenchError as error:
        # The next poll asks for the same events again. Releases before 1.4 have none.
        if not (isinstance(error, StatusError) and error.status == httpx.codes.NOT_FOUND):
            seen.warn("not-read", f"events were not read. {error}", source=scheduler.url)
    return seen, cursor


def _stored_cursor(folder: Path) -> EventCursor:
    for part in reversed(list_parts(folder)):
        if (events := read_part(part, ("events",)).get("events")) is not None:
            # The newest by time may not have the highest ID; fetching a few again does no harm.
            return events["instance"][-1], events["event_id"][-1] + 1
    return None, 0


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Hold the folder against a second recorder. The system lets go if this process is killed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise WorkbenchError(
            f"Cannot record into {folder}: {error.strerror}. Give a folder that you can write."
        ) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WorkbenchError(f"Another recorder is writing to {folder}. Stop it, or use another folder.") from None
        yield
    finally:
        os.close(descriptor)

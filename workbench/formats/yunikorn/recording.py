"""The Parquet folder that `workbench record` writes.

    recording.json                      the format and its version
    <first ns>-<last ns>-<level>-<n>/   a part: one poll at level 0, or many merged above that
        applications.parquet, ...

A part appears by one rename and never changes. Merging removes duplicates, so parts may overlap, and a process that
is killed while it compacts leaves the history as it was.
"""

import json
import os
import re
import shutil
import uuid
from datetime import datetime
from itertools import count
from pathlib import Path

import polars as pl

from workbench.errors import WorkbenchError
from workbench.files import read_text, write_text
from workbench.formats.documents import parse_json
from workbench.limits import check_limit
from workbench.scheduler.merging import merge
from workbench.scheduler.schemas import TABLES, Tables

MARKER = "recording.json"
FORMAT = {"format": "fabric-workbench scheduler recording", "version": 1}
PARTS_PER_LEVEL = 24
TOP_LEVEL = 2
_PART = re.compile(r"([0-9]{19})-([0-9]{19})-[0-9]-[0-9]+")
_UNFINISHED = ".unfinished-"


def start_recording(folder: Path) -> None:
    """Make `folder` a recording, or check that it is one, and clear away what a killed writer left."""
    if (folder / MARKER).exists():
        _check_format(folder)
    elif any(not path.name.startswith(".") for path in folder.iterdir()):
        raise WorkbenchError(f"{folder} holds other files and is not a recording. Record into a new or empty folder.")
    else:
        write_text(folder / MARKER, json.dumps(FORMAT) + "\n")
    for leftover in folder.glob(f"{_UNFINISHED}*"):
        shutil.rmtree(leftover)


def write_part(folder: Path, tables: Tables, level: int = 0) -> None:
    """Store merged tables, which must include `polls`, all at once or not at all."""
    times = tables["polls"]["time"].dt.epoch("ns")
    names = (folder / f"{times[0]:019d}-{times[-1]:019d}-{level}-{copy}" for copy in count())
    part, unfinished = next(name for name in names if not name.exists()), _unfinished(folder)
    try:
        unfinished.mkdir()
        for name, table in tables.items():
            table.write_parquet(unfinished / f"{name}.parquet")
        for path in (*unfinished.iterdir(), unfinished):
            _flush(path)
        unfinished.rename(part)
        _flush(folder)
    except (OSError, pl.exceptions.PolarsError) as error:
        shutil.rmtree(unfinished, ignore_errors=True)
        raise WorkbenchError(f"Cannot write to {folder}: {error}. Check that it has room.") from None


def compact(folder: Path) -> None:
    """Merge each level's parts into one of the next level, once there are enough of them."""
    for level in range(TOP_LEVEL):
        parts = [part for part in list_parts(folder) if part.name.split("-")[2] == str(level)]
        if len(parts) >= PARTS_PER_LEVEL:
            write_part(folder, merge([read_part(part) for part in parts]), level + 1)
            for part in parts:
                shutil.rmtree(part.rename(_unfinished(folder)))


def list_parts(folder: Path, since: datetime | None = None, until: datetime | None = None) -> list[Path]:
    """The parts that hold polls of a period, oldest first, and the next one, which knows how the period ended."""
    _check_format(folder)
    spans = sorted((int(m[1]) / 1e9, int(m[2]) / 1e9, m[0]) for m in map(_PART.fullmatch, os.listdir(folder)) if m)  # noqa: PTH208
    spans = [span for span in spans if since is None or span[1] >= since.timestamp()]
    within = sum(until is None or first_s < until.timestamp() for first_s, _, _ in spans)
    return [folder / name for _, _, name in spans[: within + 1]]


def read_part(part: Path, names: tuple[str, ...] = tuple(TABLES)) -> Tables:
    """Raises FileNotFoundError if the part has been compacted away since it was listed."""
    tables, stored = {}, {path.name for path in part.iterdir()}
    for name in names:
        if (path := part / f"{name}.parquet").name in stored:
            try:
                content = path.read_bytes()
                check_limit("table_rows", pl.scan_parquet(content).select(pl.len()).collect().item(), str(path))
                tables[name] = TABLES[name].arrange(pl.read_parquet(content)).select(list(TABLES[name].dtypes))
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
                raise WorkbenchError(f"{path} is damaged ({error}). Restore it, or remove its folder.") from None
    return tables


def _check_format(folder: Path) -> None:
    stated = parse_json(read_text(folder / MARKER), str(folder / MARKER))
    if stated != FORMAT:
        raise WorkbenchError(
            f"{folder / MARKER} states {stated!r:.120}, but this release reads version {FORMAT['version']} of "
            f"{FORMAT['format']!r}. If a newer release wrote it, upgrade."
        )


def _unfinished(folder: Path) -> Path:
    return folder / f"{_UNFINISHED}{uuid.uuid4().hex}"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

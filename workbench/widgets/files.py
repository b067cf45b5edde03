"""The files beside a notebook: their names for completion, and a place for uploads."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError
from workbench.files import replacing
from workbench.limits import check_limit
from workbench.widgets.controls import containing

UPLOADS = "uploads"


def complete_path(typed: str) -> pl.DataFrame:
    """The files and folders that a typed path may go on to name. Folders end in a slash."""
    folder, slash, start = typed.rpartition("/")
    names: list[str] = []
    with suppress(OSError, ValueError, RuntimeError):
        entries = Path(folder + slash or ".").expanduser().iterdir()
        names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries)
    shown = [name for name in names if name.isprintable() and not name.startswith(".")]
    return containing(shown, start).with_columns(name=pl.lit(folder + slash) + pl.col("name"))


def open_upload(file: Mapping[str, Any], open_path: Callable[[str], object]) -> str:
    """Save an uploaded file beside the notebook, so that code can name it, and open it. A refused one is not kept.

    No file is replaced: other content under the same name gets a number. Returns the path.
    """
    name, content = Path(file["name"].replace("\\", "/")).name.strip(". ") or "upload", file["content"]
    check_limit("file_bytes", file["size"], name)
    folder = Path(UPLOADS)
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        folder = Path(tempfile.mkdtemp(prefix="workbench-uploads-"))
    stem, dot, suffixes = name.partition(".")
    paths = (folder / (f"{stem}-{number}{dot}{suffixes}" if number > 1 else name) for number in count(1))
    path = next(path for path in paths if not path.exists() or (path.is_file() and path.read_bytes() == content))
    is_new = not path.exists()
    if is_new:
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    try:
        open_path(str(path))
    except WorkbenchError as error:
        if is_new:
            path.unlink()
            with suppress(OSError):
                folder.rmdir()  # Only if it is empty.
        raise WorkbenchError(str(error).replace(str(path), name)) from None
    return str(path)

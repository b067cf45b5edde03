"""What a file format tells the registry about itself."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike, as_text, clean_text, read_bytes
from workbench.formats.documents import parse_document

CATALOG = "catalog"
FABRIC = "fabric"
FOLDER = "folder of saved files"
COUNTERS = "counters"
FORWARDING = "forwarding tables"
HISTORY = "scheduler history"
HOST_TOPOLOGY = "host topology"
JOB_TABLE = "table of jobs"
NCCL_RUNS = "nccl-tests"
REQUEST_TRACE = "requests"
SHARP_JOBS = "SHARP jobs"
SHARP_RESERVATIONS = "SHARP reservations"
STUDY = "study"
TOPOLOGY_DIFF = "topology diff"
TRACE = "trace"
TRAINING = "training file"


@dataclass(frozen=True)
class Content:
    """A file's unpacked bytes, and the name by which messages call it."""

    raw: bytes
    source: str

    @classmethod
    def of(cls, path: PathLike) -> "Content":
        return cls(read_bytes(path), str(path))

    @cached_property
    def text(self) -> str:
        """Refuses what is not UTF-8."""
        return as_text(self.raw, self.source) if "\ufffd" in self.lenient_text else self.lenient_text

    @cached_property
    def lenient_text(self) -> str:
        """With a replacement character for each byte that is not UTF-8."""
        return clean_text(self.raw.decode("utf-8", "replace"))

    @cached_property
    def tree(self) -> Any:
        """The text as JSON or YAML."""
        return parse_document(self.text, self.source)

    @cached_property
    def _series(self) -> pl.Series:
        return pl.Series([self.lenient_text])

    def count(self, pattern: str) -> int:
        """Matches in the whole text, in any letter case. Polars' engine takes linear time, whatever the text."""
        return self._series.str.count_matches(f"(?im){pattern}")[0]


@dataclass(frozen=True)
class Format:
    """One format. Its module lists it in `FORMATS`, and `registry.py` lists the module.

    Attributes:
        name: What users call it.
        role: What it holds, such as `FABRIC`.
        mark: A pattern for text that only this format has. It is sought in binary files too.
        read: For a fabric or counters, a function of a `Content` and the format's options; for other roles, the
            public reader, unless the registry names one for the role.
        accepts: For JSON or YAML, whose keys prove little: whether a parsed document is of this format.
        advice: What to give in place of a format that is not read.
        file_name: A pattern for the name of a file whose content has no mark.
        is_decisive: Whether one match settles it, whatever else the file holds. A format that need not be UTF-8 is.
        joins_files: Whether several files can make one fabric. `read` then takes all their contents, and their name.
        comes_in_parts: Whether several such files are never several fabrics, as LLDP's views are not.
        takes_network: Whether `read` takes `network`, to choose among the cables. It does if it `joins_files`.
    """

    name: str
    role: str
    mark: str = ""
    read: Callable[..., Any] | None = None
    accepts: Callable[[Any], bool] | None = None
    advice: str = ""
    file_name: str = ""
    is_decisive: bool = False
    joins_files: bool = False
    comes_in_parts: bool = False
    takes_network: bool = False

    def matches(self, content: Content) -> int:
        """How often the mark is in a file, or 1 if the file has this format's name."""
        if self.file_name and re.search(self.file_name, content.source, re.IGNORECASE):
            return 1
        return content.count(self.mark) if self.mark else 0

    @property
    def reader(self) -> Callable[..., Any]:
        assert self.read is not None, "identify() refuses the formats that are not read."
        return self.read


def checked_options(parse: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """The options, each of which must be a keyword-only argument of `parse`."""
    known = [name for name, one in inspect.signature(parse).parameters.items() if one.kind == one.KEYWORD_ONLY]
    return {choose(name, known, "option for this format:"): value for name, value in options.items()}


def files_of(*paths: PathLike) -> list[PathLike]:
    """The paths, with each folder replaced by the visible files in and below it."""
    files: list[PathLike] = []
    for path in paths:
        if not is_folder(path):
            files.append(path)
            continue
        folder = Path(path).expanduser()
        below = sorted(file for file in folder.rglob("*") if file.is_file())
        visible = [file for file in below if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
        if not visible:
            raise WorkbenchError(f"The folder {path} holds no files. Check the path.")
        files += visible
    return files


def is_folder(path: Any) -> bool:
    """False for what is no path at all, which `read_text` explains."""
    try:
        return Path(path).expanduser().is_dir()
    except (TypeError, ValueError, OSError, RuntimeError):
        return False

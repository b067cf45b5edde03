"""What a report was made from: its inputs with their hashes, and the versions of the software."""

import hashlib
import os
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import is_path
from workbench.limits import check_limit
from workbench.simulation.job import Job
from workbench.simulation.kept import fingerprint

_PACKAGES = ("fabric-workbench", "jax", "numpy", "polars", "plotly")


@dataclass(frozen=True)
class Input:
    """The page shows `name` and never `path`, which would tell readers about the author's machine."""

    role: str
    name: str
    digest: str
    size_bytes: int | None = None
    path: str | None = None


def describe_input(source: object, role: str) -> Input:
    """A file or folder with its SHA-256, or an object with a fingerprint of its content."""
    if isinstance(source, Job):
        return Input(role, source.fabric.name, fingerprint(source.fabric, source.workload, source.background))
    if not is_path(source):
        name = getattr(source, "name", None)
        return Input(role, name if isinstance(name, str) else type(source).__name__, fingerprint(source))
    path = Path(os.path.abspath(os.path.expanduser(str(source))))  # noqa: PTH100, PTH111  These keep a link's own name.
    try:
        if not path.is_dir():
            return Input(role, path.name, _sha256(path), path.stat().st_size, str(source))
        files = {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}
        listing = "".join(f"{_sha256(files[name])}  ./{name}\n" for name in sorted(files))
        size_bytes = sum(file.stat().st_size for file in files.values())
        return Input(role, path.name, hashlib.sha256(os.fsencode(listing)).hexdigest(), size_bytes, str(source))
    except (OSError, ValueError) as error:
        raise WorkbenchError(f"Cannot read {source}: {getattr(error, 'strerror', error)}. Check the path.") from None


def without_paths(warning: str, inputs: list[Input]) -> str:
    """Readers' warnings start with the path of their file."""
    for entry in inputs:
        if entry.path and Path(entry.path).parent != Path():
            warning = warning.replace(entry.path.rstrip("/"), entry.name)
    return warning


def versions() -> str:
    return ", ".join([*(f"{name} {version(name)}" for name in _PACKAGES), f"Python {platform.python_version()}"])


def _sha256(path: Path) -> str:
    check_limit("file_bytes", path.stat().st_size, str(path))
    if not path.is_file():
        raise WorkbenchError(f"{path} is not a file that can be read twice. Save its content to a file first.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

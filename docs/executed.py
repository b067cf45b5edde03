"""The notebooks with their outputs. Each is run once for a given state of the code, by whoever needs it first."""

import hashlib
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from workbench.cli.lab import copy_examples

ROOT = Path(__file__).parent.parent
KEPT = ROOT / "build" / "notebooks"


def executed(name: str) -> nbformat.NotebookNode:
    """A notebook as it is after running from top to bottom in a copy of the examples."""
    if not _kept_path(name).exists():
        print(f"Running {name}", flush=True)
        notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
        with tempfile.TemporaryDirectory() as folder:
            copy_examples(ROOT, Path(folder))
            NotebookClient(notebook, timeout=1200, resources={"metadata": {"path": f"{folder}/notebooks"}}).execute()
        keep(name, nbformat.writes(notebook))
    return nbformat.read(_kept_path(name), as_version=4)


def keep(name: str, notebook_json: str) -> None:
    """Keep a run of the notebook, in place of any earlier one."""
    KEPT.mkdir(parents=True, exist_ok=True)
    for earlier in KEPT.glob(f"*-{name}"):
        earlier.unlink()
    _kept_path(name).write_text(notebook_json, encoding="utf-8")


def _kept_path(name: str) -> Path:
    inputs = [*(ROOT / "workbench").rglob("*"), *(ROOT / "data").rglob("*"), ROOT / "notebooks" / name]
    files = sorted(path for path in inputs if path.is_file() and "__pycache__" not in path.parts)
    return KEPT / f"{hashlib.sha256(b''.join(path.read_bytes() for path in files)).hexdigest()[:16]}-{name}"

"""Writes a fabric in the format that its file's name asks for."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric, check_fabric
from workbench.files import PathLike, as_path, write_text
from workbench.formats.documents import format_yaml
from workbench.formats.infiniband.topoconfig import write_topoconfig
from workbench.formats.infra.writer import infra_document
from workbench.formats.onex.writer import onex_document
from workbench.notices import raise_warnings, warning

_ONEX_NETWORKS = ("configured", "ideal")  # ONEx's own defaults are hashing and the ideal transport.


def _document(tree_of: Callable[[Fabric], Any]) -> Callable[[Fabric, Path], Path]:
    def write(fabric: Fabric, path: Path) -> Path:
        if _name(path).endswith((".yaml", ".yml")):
            return write_text(path, format_yaml(tree_of(fabric)))
        return write_text(path, json.dumps(tree_of(fabric), indent=2, ensure_ascii=False) + "\n")

    return write


def _onex(fabric: Fabric) -> Any:
    document = onex_document(fabric)
    if fabric.network not in _ONEX_NETWORKS:
        text = f"ONEx has its own routing and transport, so the network {fabric.network!r} reads back as 'configured'."
        raise_warnings([warning("network-lost", text, "Write format='infra' to keep the network.")])
    return document


def _first_that_holds(fabric: Fabric) -> Any:
    try:
        if fabric.network in _ONEX_NETWORKS:
            return onex_document(fabric)
    except WorkbenchError:
        pass
    return infra_document(fabric)


_WRITERS: dict[str, Callable[[Fabric, Path], Path]] = {
    "onex": _document(_onex),
    "infra": _document(infra_document),
    "topoconfig": write_topoconfig,
}
_FORMAT_OF_NAME = {
    r"(?:^|\.)onex\.": "onex",
    r"(?:^|\.)infra\.": "infra",
    r"topoconfig": "topoconfig",
}


def write_fabric(fabric: Fabric, path: PathLike, format: str | None = None) -> Path:
    """Write a fabric in the format that the file's name asks for.

    Args:
        fabric: The fabric to write.
        path: Where to; it is gzipped if this ends in `.gz`.
        format: A format, whatever the name.

    Returns:
        The path.

    >>> wb.read_fabric(wb.write_fabric(wb.fat_tree(4), "design.infra.yaml")).network
    'infiniband'
    """
    check_fabric(fabric, "the first argument, before the path")
    path = as_path(path)
    if format is None:
        format = next((word for name, word in _FORMAT_OF_NAME.items() if re.search(name, _name(path))), None)
    writer = _document(_first_that_holds) if format is None else _WRITERS[choose(format, _WRITERS, "format")]
    return writer(fabric, path)


def _name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")

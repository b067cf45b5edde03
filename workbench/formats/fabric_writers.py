"""Writes a fabric in the format that its file's name asks for."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, choose, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.files import PathLike, as_path, write_text
from workbench.formats.cabling.graphml import write_graphml
from workbench.formats.cabling.graphs import node_link_document
from workbench.formats.cabling.whole_list import write_csv, write_workbook
from workbench.formats.documents import format_yaml
from workbench.formats.infiniband.topoconfig import write_topoconfig
from workbench.formats.infra.writer import infra_document
from workbench.formats.ns3 import write_ns3
from workbench.formats.onex.writer import onex_document
from workbench.formats.slurm.topology_writer import write_slurm_topology
from workbench.notices import raise_warnings, warning

_ONEX_NETWORKS = ("configured", "ideal")  # ONEx's own defaults are hashing and the ideal transport.


def _document(tree_of: Callable[[Fabric], Any]) -> Callable[[Fabric, Path], Path]:
    def write(fabric: Fabric, path: Path) -> Path:
        if _is_yaml(path):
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
    """ONEx, infra.proto, or else NetworkX's node-link data. Only the last keeps the GUIDs and ports of real cabling."""
    labels = fabric.nodes.select(pl.col("^(guid|gpu_model)$").count())
    has_port_names = any(column.count() for column in fabric.links.select("^(source|target)_interface$"))
    documents = [] if labels["guid"].item() or has_port_names else [infra_document]
    if fabric.network in _ONEX_NETWORKS and not any(labels.row(0)) and not has_port_names:
        documents.insert(0, onex_document)
    for document in documents:
        with suppress(WorkbenchError):
            return document(fabric)
    return node_link_document(fabric)


def _slurm(fabric: Fabric, path: Path, as_blocks: bool = False) -> Path:
    return write_slurm_topology(fabric, path, as_yaml=_is_yaml(path), as_blocks=as_blocks)


_WRITERS: dict[str, Callable[[Fabric, Path], Path]] = {
    "onex": _document(_onex),
    "infra": _document(infra_document),
    "topoconfig": write_topoconfig,
    "csv": write_csv,
    "xlsx": write_workbook,
    "graphml": write_graphml,
    "node-link": _document(node_link_document),
    "slurm": _slurm,
    "slurm-blocks": partial(_slurm, as_blocks=True),
    "ns-3": write_ns3,
    "simai": partial(write_ns3, for_simai=True),
}
_FORMAT_OF_NAME = {
    r"\.xlsx$": "xlsx",
    r"\.graphml$": "graphml",
    r"topoconfig": "topoconfig",
    r"\.[ct]sv$": "csv",
    r"(?:^|\.)onex\.": "onex",
    r"(?:^|\.)infra\.": "infra",
    r"topology.*\.conf$|(?:^|\.)topology\.ya?ml$": "slurm",
    r"(?:^|\.)ns-?3(?:\.|$)": "ns-3",
    r"(?:^|\.)simai(?:\.|$)": "simai",
}
_NO_DOCUMENT = r"\.(?:conf|dot|gv|gml|gexf|xml|xls|ods|parquet|html|pdf|png|svg)$"


def write_fabric(fabric: Fabric, path: PathLike, format: str | None = None) -> Path:
    """Write a fabric in the format that the file's name asks for.

    A cable list (`.csv`, `.tsv`, `.xlsx`) and `.graphml` read back as the same fabric. `topology.conf` and
    `topology.yaml` are for Slurm. Any other JSON or YAML file is ONEx, infra.proto or NetworkX's node-link data,
    whichever is the first to hold the fabric, unless its name has `.onex.` or `.infra.`.

    Args:
        fabric: The fabric to write.
        path: Where to; it is gzipped if this ends in `.gz`.
        format: Whatever the name, one of `"csv"`, `"xlsx"`, `"graphml"`, `"node-link"`, `"onex"`, `"infra"`,
            `"topoconfig"`, `"slurm"`, `"slurm-blocks"`, `"ns-3"` (HPCC, ASTRA-sim) and `"simai"`.

    Returns:
        The path.

    >>> wb.read_fabric(wb.write_fabric(wb.fat_tree(4), "design.csv")).network
    'infiniband'
    """
    check_fabric(fabric, "the first argument, before the path")
    path = as_path(path)
    if format is None:
        format = next((word for name, word in _FORMAT_OF_NAME.items() if re.search(name, _name(path))), None)
    if format is None and re.search(_NO_DOCUMENT, _name(path)):
        raise WorkbenchError(
            f"The name {path.name} asks for no format that is written. End it in .csv, .xlsx, .graphml, .json or "
            f".yaml, call it topology.conf, or pass one of {some(_WRITERS, 12)} as format=."
        )
    writer = _document(_first_that_holds) if format is None else _WRITERS[choose(format, _WRITERS, "format")]
    return writer(fabric, path)


def _is_yaml(path: Path) -> bool:
    return _name(path).endswith((".yaml", ".yml"))


def _name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")

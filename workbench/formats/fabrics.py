"""Reads a fabric from any supported file, known by its content, and writes one in a chosen format."""

import json
from pathlib import Path
from typing import Any

from workbench.errors import choose
from workbench.fabric.core import Fabric, check_fabric
from workbench.files import PathLike, write_text
from workbench.formats.documents import format_yaml
from workbench.formats.fabric_documents import ONEX
from workbench.formats.format import FABRIC, Content
from workbench.formats.infiniband.topoconfig import write_topoconfig
from workbench.formats.infra.writer import infra_document
from workbench.formats.onex.writer import onex_document
from workbench.formats.registry import identify


def read_fabric(path: PathLike, *, network: str | None = None, **options: Any) -> Fabric:
    """A fabric from an ONEx, infra.proto or InfraGraph file, InfiniBand cabling or Slurm's topology.

    Args:
        path: The file, gzipped or not. Its format is known by its content, not by its name.
        network: What the fabric is, as in `wb.Fabric`; by default what its format implies.
        options: What the format leaves unsaid. All take `link_gbps` and `latency_us`. InfiniBand cabling takes
            `details`, a fabric or file that gives the names and rates which it lacks, and UFM's links take the saved
            answers `ports` and `systems`. Slurm's topology takes `nics_per_host` and `oversubscription`.

    Returns:
        The fabric. Its `warnings` list what was assumed or skipped.

    >>> wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
    <Fabric 'before.ibnetdiscover.txt' (infiniband): 32 endpoints on 32 hosts, 8 switches, 64 links>
    """
    fabric = parse_fabric(Content.of(path), **options)
    return fabric if network is None else fabric.replace(network=network)


def parse_fabric(content: Content, **options: Any) -> Fabric:
    details = options.get("details")
    if details is not None and not isinstance(details, Fabric):
        options["details"] = read_fabric(details)
    return identify(content, FABRIC).reader(content, **options)


def is_onex_file(path: PathLike) -> bool:
    """Whether a fabric's file is an ONEx config, the one format that can also hold a workload."""
    return identify(Content.of(path), FABRIC) is ONEX


def write_fabric(fabric: Fabric, path: PathLike, format: str = "onex") -> Path:
    """Write a fabric as `"onex"`, `"infra"` (infra.proto) or `"topoconfig"`, so that it reads back the same.

    The first two are YAML if the path ends in `.yaml` or `.yml`, and JSON otherwise. What the format cannot express
    is an error, and a failed write leaves an old file whole.

    Args:
        fabric: The fabric to write.
        path: Where to; it is gzipped if this ends in `.gz`.
        format: One of the three above.

    Returns:
        The path.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     len(wb.read_fabric(wb.write_fabric(wb.clos(hosts=32), f"{folder}/clos.yaml")).endpoints)
    32
    """
    format = choose(format, ("onex", "infra", "topoconfig"), "format")
    check_fabric(fabric, "the first argument, before the path")
    if format == "topoconfig":
        write_topoconfig(fabric, path)
        return Path(path)
    document = onex_document(fabric) if format == "onex" else infra_document(fabric)
    if str(path).lower().removesuffix(".gz").endswith((".yaml", ".yml")):
        return write_text(path, format_yaml(document))
    return write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")

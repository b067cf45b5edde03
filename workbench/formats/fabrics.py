"""Reads a fabric from any supported file, known by its content."""

from typing import Any

from workbench.fabric.core import Fabric
from workbench.files import PathLike
from workbench.formats.fabric_documents import ONEX
from workbench.formats.format import FABRIC, Content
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

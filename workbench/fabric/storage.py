"""Endpoints that serve data, and so are never ranks."""

import polars as pl

from workbench.errors import WorkbenchError, some, suggest
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.edits import Names, as_names
from workbench.fabric.schemas import TERMINALS


def mark_storage(fabric: Fabric, names: Names) -> Fabric:
    """The fabric with some endpoints turned into storage. Flows still reach them, but no collective runs on them.

    Cabling files do not say which hosts are file servers, so without this they are given ranks like any other.

    Args:
        fabric: Any fabric.
        names: Endpoints, or hosts whose endpoints are all meant.

    Returns:
        A new fabric, in which they are in `storage` and not in `endpoints`.

    >>> wb.mark_storage(wb.clos(hosts=4), ["host0", "host3"]).endpoints
    ['host1', 'host2']
    """
    check_fabric(fabric)
    wanted = as_names(names, "names")
    can_be = pl.col("kind").is_in(TERMINALS)
    candidates = fabric.nodes.filter(can_be)
    known = dict.fromkeys([*candidates["node"], *candidates["host"]])
    if missing := [name for name in wanted if name not in known]:
        raise WorkbenchError(f"{fabric.name} has no endpoint or host {some(missing)}. {suggest(missing[0], known)}")
    chosen = can_be & pl.any_horizontal(pl.col("node", "host").is_in(wanted))
    return fabric.replace(
        nodes=fabric.nodes.with_columns(kind=pl.when(chosen).then(pl.lit("storage")).otherwise("kind"))
    )

"""Which server stands behind the NICs of real cabling."""

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.ranks import host_endpoints


def is_bare_cabling(fabric: Fabric) -> bool:
    """Told by the columns that cabling has and that filling adds, since those survive writing and reading."""
    return "rate_assumed" in fabric.links.columns and "gpu" not in fabric.nodes.columns


def guess_server(fabric: Fabric) -> str | None:
    """By the number and rate of its NICs. None if the hosts are filled already, or are like no known server."""
    if not is_bare_cabling(fabric):
        return None
    nics = pl.Series([len(endpoints) for endpoints in host_endpoints(fabric).values()])
    gbps = fabric.oriented_links().filter(lower_level=0)["capacity_gbps"].mode().max()
    return {8: "dgx-a100" if gbps <= 200 else "dgx-h100", 4: "gb200"}.get(nics.filter(nics > 1).mode().max())  # type: ignore[operator, arg-type]

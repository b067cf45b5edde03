"""From pairs of nodes to their routes, whichever way those are chosen."""

from collections.abc import Callable

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.errors import RoutingError
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.networks import NETWORKS
from workbench.routing.modes import Routing
from workbench.routing.routers import router_for
from workbench.routing.routes import Demand, Entries, Pairs, Routes, all_at_once, joined
from workbench.routing.topology import directed_ends
from workbench.tables import Column, Schema

PATHS = Schema(
    "wb.paths()",
    "a link that traffic between the two nodes crosses",
    Column("link", pl.String, "the link's name"),
    Column("source", pl.String, "the end where the traffic enters"),
    Column("target", pl.String, "the end where it leaves"),
    Column("share", pl.Float64, "the part of the traffic that crosses it"),
)


def route(
    fabric: Fabric,
    source: np.ndarray,
    target: np.ndarray,
    port: np.ndarray,
    routing: Routing,
    seed: int,
    pinned: Entries | None = None,
    *,
    gbps: np.ndarray | None = None,
    demand: Callable[[], Demand] | None = None,
) -> Routes:
    """Routes for the fields of `Pairs`. By default the links are free, and all pairs send as much at the same time."""
    seed = whole_number(seed, "seed", least=0)
    source, target, port = np.broadcast_arrays(source, target, port)
    pinned = joined([]) if pinned is None else pinned
    is_free = source != target
    is_free[pinned.row] = False
    gbps = fabric.links["capacity_gbps"].to_numpy().repeat(2)[None] if gbps is None else gbps
    pairs = Pairs(source, target, port, is_free, pinned, gbps, demand or (lambda: all_at_once(np.ones(len(source)))))
    return router_for(routing).routes(fabric, pairs, seed)


def pinned_entries(fabric: Fabric, table: pl.DataFrame) -> Entries:
    """The links along the `path` column of a table of flows. Parallel cables on a path share its traffic evenly."""
    if table["path"].null_count() == table.height:
        return joined([])
    pins = table.select("source", "target", "path").with_row_index("row").filter(pl.col("path").list.len() > 0)
    path = pl.col("path").list
    astray = pins.filter(path.first().ne_missing(pl.col("source")) | path.last().ne_missing(pl.col("target")))
    for row, source, target, nodes in astray.head(1).rows():
        raise RoutingError(f"The path in row {row}, {nodes}, must start at {source!r} and end at {target!r}.")
    visits = pins.select("row", "path").explode("path", empty_as_null=False)
    visits = visits.with_columns(tail=fabric.node_rows(visits["path"]))
    steps = visits.with_columns(head=pl.col("tail").shift(-1).over("row"), to=pl.col("path").shift(-1))
    tail, head = directed_ends(fabric)
    live = pl.DataFrame({"tail": tail, "head": head}).with_row_index("link")
    live = live.filter(np.repeat(fabric.links["capacity_gbps"].to_numpy() > 0, 2))
    crossed = steps.drop_nulls("head").with_row_index("step").join(live, on=["tail", "head"], how="left")
    for row, start, end in crossed.filter(pl.col("link").is_null()).select("row", "path", "to").head(1).rows():
        raise RoutingError(f"The path in row {row} goes from {start!r} to {end!r}, but no live link joins them.")
    crossed = crossed.select(pl.col("row", "link").cast(pl.Int64), share=1 / pl.len().over("step"))
    return Entries(*(column.to_numpy() for column in crossed))


def shown_routing(fabric: Fabric) -> str:
    """The routing whose paths are shown by default."""
    return "spray" if fabric.network == "ideal" else NETWORKS[fabric.network].routing


def paths(fabric: Fabric, source: str, target: str, routing: Routing | None = None, seed: int = 0) -> pl.DataFrame:
    """The links between two nodes, and the share of the traffic on each. Spraying shows every shortest path.

    Args:
        fabric: Any fabric.
        source, target: The names of two nodes.
        routing, seed: As in `simulate`, except that an ideal fabric sprays by default.

    Returns:
        A row per link that the traffic crosses.

    >>> fabric = wb.scale_links(wb.clos(4, 2), 1 / 3, links="leaf0--spine0")
    >>> wb.paths(fabric, "host0", "host2", "adaptive").filter(source="leaf0")["share"].round(6).to_list()
    [0.25, 0.75]
    """
    check_fabric(fabric)
    routing = shown_routing(fabric) if routing is None else routing
    start, end = fabric.node_rows([source, target])[:, None]
    shares = route(fabric, start, end, np.zeros(1, np.int64), routing, seed).link_loads(np.ones(1))
    used = np.flatnonzero(shares)
    tail, head = (fabric.nodes["node"][ends[used]] for ends in directed_ends(fabric))
    table = {"link": fabric.links["link"][used // 2], "source": tail, "target": head, "share": shares[used]}
    return PATHS.arrange(pl.DataFrame(table))

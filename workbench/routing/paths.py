"""From pairs of nodes to their routes, whichever way those are chosen."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from workbench.errors import RoutingError, WorkbenchError
from workbench.fabric.core import Fabric
from workbench.routing.modes import RouteTable, Routing, node_modes
from workbench.routing.routes import Entries, Routes, as_matrix, joined
from workbench.routing.shortest import shortest_routes
from workbench.routing.topology import directed_ends
from workbench.tables import Column, Schema
from workbench.units import whole_number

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
) -> Routes:
    """Routes for pairs of node rows. Pairs with `pinned` entries take those links instead."""
    seed = whole_number(seed, "seed", least=0)
    pinned = joined([]) if pinned is None else pinned
    is_free = source != target
    is_free[pinned.row] = False
    free = np.flatnonzero(is_free)
    if isinstance(routing, str | Mapping):
        modes = node_modes(fabric, routing)
        uses, bundles, bundle_count = shortest_routes(fabric, source[free], target[free], port[free], modes, seed)
    elif isinstance(routing, RouteTable):
        pair, link = routing.walk(fabric, source[free], target[free])
        uses, bundles, bundle_count = Entries(pair, link, np.ones(len(pair))), joined([]), 0
    else:
        raise WorkbenchError(f"routing must be 'ecmp', 'spray', modes by tier or forwarding tables, not {routing!r}.")
    links = 2 * fabric.links.height
    themselves = Entries(np.arange(links), np.arange(links), np.ones(links))
    return Routes(
        as_matrix(joined([uses._replace(row=free[uses.row]), pinned]), len(source), links + bundle_count),
        as_matrix(joined([themselves, bundles._replace(row=bundles.row + links)]), links + bundle_count, links),
    )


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


def paths(fabric: Fabric, source: str, target: str, routing: Routing = "spray", seed: int = 0) -> pl.DataFrame:
    """The links between two nodes, and the share of the traffic on each. Spraying shows every shortest path."""
    start, end = fabric.node_rows([source, target])[:, None]
    shares = route(fabric, start, end, np.zeros(1, np.int64), routing, seed).link_loads(np.ones(1))
    used = np.flatnonzero(shares)
    tail, head = (fabric.nodes["node"][ends[used]] for ends in directed_ends(fabric))
    table = {"link": fabric.links["link"][used // 2], "source": tail, "target": head, "share": shares[used]}
    return PATHS.arrange(pl.DataFrame(table))

"""Checks a fabric's two tables and fills in the columns that follow from the rest."""

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csgraph

from workbench.errors import Fault, ValidationError, some, suggest
from workbench.fabric.components import connected_parts
from workbench.fabric.schemas import KINDS, LINKS, NODES, TERMINALS, UNLIMITED_GBPS
from workbench.limits import check_limit
from workbench.notices import Notice, warning
from workbench.tables import TableLike, row_faults
from workbench.units import parse_guid
from workbench.wording import counted

TIER_NAMES = {0: "host", 1: "leaf", 2: "spine", 3: "core"}


def positions(names: pl.Series, known: pl.Series) -> np.ndarray:
    """The position of each name among the unique `known` names, or -1."""
    numbered = known.to_frame("name").with_row_index("row")
    found = names.to_frame("name").join(numbered, on="name", how="left", maintain_order="left")
    return found["row"].cast(pl.Int64).fill_null(-1).to_numpy()


def complete(
    nodes: TableLike, links: TableLike, name: str
) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray, list[Notice]]:
    """The full node and link tables, the node rows at each link's source and target, and what was assumed."""
    nodes, links = NODES.accept(nodes), LINKS.accept(links)
    check_limit("nodes", nodes.height, name)
    check_limit("links", links.height, name)
    nodes = nodes.with_columns(pl.col("kind").str.strip_chars().str.to_lowercase())
    known = nodes["node"].unique(maintain_order=True)
    ends = np.stack([positions(links[end], known) for end in ("source", "target")], axis=1)
    if faults := _faults(nodes, links, ends):
        raise ValidationError(name, faults)
    nodes = _with_tiers(_with_hosts(nodes), ends)
    if nodes["guid"].str.contains("^0x[0-9a-f]{16}$").not_().any():
        nodes = nodes.with_columns(guid=pl.Series([guid and parse_guid(guid) for guid in nodes["guid"]]))
    return nodes, _completed_links(links, nodes, ends), ends, _assumed(links)


def _assumed(links: pl.DataFrame) -> list[Notice]:
    missing = links["latency_us"].null_count()
    unread = [column for column in LINKS.unknown_columns(links) if column.lower().startswith(("lat", "delay"))]
    if missing and (unread or missing < links.height):
        hint = f" The column {unread[0]!r} is kept but not read." if unread else ""
        return [
            warning(
                "missing-latency",
                f"latency_us is missing for {counted(missing, 'link')}: assumed 0.{hint}",
                "Give every link a latency_us.",
            )
        ]
    return []


def island_warnings(nodes: pl.DataFrame, ends: np.ndarray) -> list[Notice]:
    """A warning if no cables, live or not, join some endpoints to the others."""
    is_terminal = nodes["kind"].is_in(TERMINALS).to_numpy()
    _, first = np.unique(connected_parts(ends, nodes.height)[is_terminal], return_index=True)
    if len(first) < 2:
        return []
    examples = some(nodes["node"].filter(is_terminal)[np.sort(first)])
    return [
        warning(
            "islands",
            f"The endpoints form {len(first):,} islands with no path between them, those of {examples}.",
            "Add the cables that join them, or keep each job on one island.",
        )
    ]


def _faults(nodes: pl.DataFrame, links: pl.DataFrame, ends: np.ndarray) -> list[Fault]:
    capacity, latency = pl.col("capacity_gbps"), pl.col("latency_us")
    repeated_link = ~pl.col("link").is_first_distinct() & pl.col("link").is_not_null()
    faults = [
        *row_faults(nodes, ~pl.col("node").is_first_distinct(), "node", "{} is used twice", "Rename one."),
        *row_faults(nodes, ~pl.col("kind").is_in(KINDS), "kind", "{} is not a kind", f"Use {', '.join(KINDS)}."),
        *row_faults(links, repeated_link, "link", "{} is used twice", "Rename one, or leave it empty."),
        *row_faults(links, capacity.is_nan() | (capacity < 0), "capacity_gbps", "{} is no rate", "Give 0 or more."),
        *row_faults(links, ~latency.is_finite() | (latency < 0), "latency_us", "{} is no delay", "Give 0 or more."),
    ]
    for side, end in enumerate(("source", "target")):
        unknown = pl.Series(ends[:, side] < 0)
        if unknown.any():
            fix = f"Add it to the nodes. {suggest(links[end].filter(unknown)[0], nodes['node'])}"
            faults += row_faults(links, unknown, end, "{} is not a node", fix)
    return faults


def _with_hosts(nodes: pl.DataFrame) -> pl.DataFrame:
    """A device that holds an endpoint is a host, and so all its nodes are in that host."""
    own_host = pl.when(pl.col("kind").is_in(TERMINALS)).then(pl.coalesce("host", "device"))
    return nodes.with_columns(device=pl.coalesce("device", "host", "node")).with_columns(
        host=pl.coalesce("host", own_host.drop_nulls().first().over("device")),
        sharp=pl.col("sharp").fill_null(False),
    )


def _with_tiers(nodes: pl.DataFrame, ends: np.ndarray) -> pl.DataFrame:
    """Where no level is given, it is a numeric tier, or else the number of devices down to the nearest host."""
    nodes = nodes.with_columns(level=pl.coalesce("level", pl.col("tier").cast(pl.Int64, strict=False)))
    if nodes["level"].has_nulls():
        device = nodes["device"].rank("dense").to_numpy().astype(np.int64) - 1
        hosts = np.unique(device[nodes["host"].is_not_null().to_numpy()])
        graph = coo_array((np.ones(len(ends)), tuple(device[ends].T)), shape=(device.max() + 1,) * 2).tocsr()
        hops = csgraph.dijkstra(graph, directed=False, indices=hosts, unweighted=True, min_only=True)[device]
        # A switch with no host below it is taken for a leaf.
        nodes = nodes.with_columns(pl.col("level").fill_null(pl.Series(np.where(np.isinf(hops), 1, hops).astype(int))))
    named = pl.col("level").replace_strict(TIER_NAMES, default=pl.format("tier{}", "level"), return_dtype=pl.String)
    return nodes.with_columns(tier=pl.coalesce("tier", named))


def _completed_links(links: pl.DataFrame, nodes: pl.DataFrame, ends: np.ndarray) -> pl.DataFrame:
    source, target = (nodes.select("device", "tier", "level")[ends[:, side]] for side in (0, 1))
    rising = (source["level"] < target["level"]) | (
        (source["level"] == target["level"]) & (source["tier"] <= target["tier"])
    )
    joined = (source["tier"] + "-" + target["tier"]).zip_with(rising, target["tier"] + "-" + source["tier"])
    links = links.with_columns(
        pl.col("capacity_gbps").clip(upper_bound=UNLIMITED_GBPS),
        pl.col("latency_us").fill_null(0.0),
        pl.col("internal").fill_null(source["device"] == target["device"]),
    ).with_columns(pl.col("tier").fill_null(pl.when("internal").then(pl.lit("internal")).otherwise(joined)))
    if links["link"].has_nulls():
        links = links.with_columns(link=pl.coalesce("link", pl.format("{}--{}", "source", "target")))
        while links["link"].n_unique() < links.height:
            nth = pl.col("link").cum_count().over("link")
            links = links.with_columns(link=pl.when(nth > 1).then(pl.format("{}#{}", "link", nth)).otherwise("link"))
    return links

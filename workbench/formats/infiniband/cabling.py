"""Builds a `Fabric` from what any of the InfiniBand formats says about ports.

A reader gives a row per port as seen from its own node, with the `SIGHTINGS` columns that it knows. A row without a
peer only declares its node. Each cable is usually seen twice, and the two sightings may disagree.
"""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.guids import INFINIBAND_LINKS, INFINIBAND_NODES, cable_ends, canonical_guid, guid_rows
from workbench.fabric.rates import SHARP_GENERATIONS, rate_gbps
from workbench.formats.cabling.assembly import NODE_KINDS, assemble, distinct_cables, mirrored
from workbench.formats.cabling.table import typed
from workbench.formats.format import FABRIC, Content, Format, checked_options
from workbench.formats.infiniband.names import AGGREGATION_NODE, tidy, with_names
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning
from workbench.wording import counted

PORT_GUIDS_ONLY = assumption(
    "port-guids-only", "This format has no node GUIDs: an HCA's guid is its port's, and each port counts as an HCA."
)
GUIDS_ONLY = assumption(
    "guids-only",
    "This format has no names: each HCA is named by GUID, as a host of its own.",
    "Pass details= with a second source.",
)

# `key` tells nodes apart, and is the GUID by default. `kind` is switch, hca or router.
_END = {
    **dict.fromkeys(("key", "guid", "port_guid", "kind", "description"), pl.String),
    **dict.fromkeys(("lid", "port"), pl.Int64),
}
SIGHTINGS = {
    **_END,
    **{f"peer_{name}": dtype for name, dtype in _END.items()},
    "rate": pl.String,
    "possible_rate": pl.String,  # What both ends support, where the link came up slower.
    "down": pl.Boolean,
    "peerless": pl.Boolean,  # The port is up, but what it leads to did not answer.
    "listed_once": pl.Boolean,  # The format does not repeat this cable from its other end.
}
_LINK_COLUMNS = ("link", "source", "target", "capacity_gbps", "latency_us", "source_port", "target_port")


def cabling_format(name: str, mark: str, parse: Callable[[str, str], tuple[pl.DataFrame, list[Notice]]]) -> Format:
    """The format whose `parse` gives sightings and warnings for a text and its source."""

    def read(content: Content, **options: Any) -> Fabric:
        if options.keys() & {"ports", "systems"}:
            raise WorkbenchError(
                f"ports= and systems= go with UFM's links, which {content.source} is not. Use details= instead."
            )
        options = checked_options(build_fabric, options)
        sightings, warnings = parse(content.text, content.source)
        return build_fabric(sightings, content.source, warnings, **options)

    return Format(name, FABRIC, mark, read)


def build_fabric(
    sightings: pl.DataFrame,
    source: str,
    warnings: list[Notice],
    *,
    link_gbps: float | None = None,
    latency_us: float | None = None,
    details: Fabric | None = None,
) -> Fabric:
    """The fabric that the sightings describe.

    Args:
        link_gbps: The rate of cables that have none. By default the commonest known rate, or else 400 Gb/s.
        latency_us: One-way delay of every cable; 0 by default.
        details: Another view of the fabric, which gives the names and rates that the sightings lack.
    """
    check_limit("links", sightings.height / 2, source)
    sightings = _tidied(sightings)
    if details is not None:
        sightings = _with_details(sightings, details)
    nodes, cables = _nodes(sightings), _cables(sightings)
    if cables.is_empty():
        raise WorkbenchError(f"{source} lists no cables. Check that it is the whole output.")
    check_limit("nodes", nodes.height, source)
    nodes, cables = _fold_aggregation_nodes(nodes, cables)
    nodes = with_names(nodes).with_columns(management=False, is_leaf=pl.lit(None, pl.Boolean))
    cables = cables.with_columns(
        label=pl.col("port").cast(pl.String), peer_label=pl.col("peer_port").cast(pl.String), management=False
    )
    has_only_guids = GUIDS_ONLY in warnings
    nodes, links, notices = assemble(nodes, cables, link_gbps, latency_us, has_rates=not has_only_guids)
    if has_only_guids and details is not None:
        warnings = [notice for notice in warnings if notice != GUIDS_ONLY]
    notices = [*warnings, *notices, *_node_warnings(nodes, expects_names=GUIDS_ONLY not in warnings)]
    hcas = nodes.filter(kind="endpoint")["node"].implode()
    links = links.with_columns(
        pl.when(pl.col(end).is_in(hcas)).then(f"{end}_port_guid") for end in ("source", "target")
    )
    nodes = nodes.select(
        "node",
        "kind",
        "host",
        "level",
        "guid",
        *INFINIBAND_NODES.dtypes,
        tier=pl.when(kind="component").then(pl.lit("router")),
        sharp=pl.col("aggregation_port").is_not_null(),
    )
    links = links.select(*_LINK_COLUMNS, *INFINIBAND_LINKS.dtypes)
    return Fabric(nodes, links, name=PurePath(source).name, network="infiniband", warnings=notices)


def _tidied(sightings: pl.DataFrame) -> pl.DataFrame:
    table = typed(sightings, SIGHTINGS)
    for end in ("", "peer_"):
        guid = canonical_guid(pl.col(f"{end}guid"))
        table = table.with_columns(
            guid.alias(f"{end}guid"),
            pl.coalesce(f"{end}key", guid),
            canonical_guid(pl.col(f"{end}port_guid")).alias(f"{end}port_guid"),
            tidy(pl.col(f"{end}description")),
            pl.col(f"{end}lid").replace(0, None),  # No subnet manager has given one yet.
        )
    return table.with_columns(pl.col("down", "listed_once", "peerless").fill_null(False))


def _with_details(sightings: pl.DataFrame, details: Fabric) -> pl.DataFrame:
    """Fill gaps from another view of the fabric: nodes by GUID, and rates by the port at either end."""
    nodes = INFINIBAND_NODES.arrange(details.nodes)
    rates = INFINIBAND_LINKS.arrange(details.links)["rate"]
    ports = cable_ends(details).unique(["row", "port"], keep="first")
    if guid_rows(details, sightings["guid"]).is_null().all():
        raise WorkbenchError(
            f"details ({details.name}) shares no GUID with this cabling. Give a view of the same fabric."
        )
    for end in ("", "peer_"):
        guids = sightings[f"{end}guid"]
        # `details` may know an older HCA only by its port's GUID, which is the node's plus the port number.
        rows, by_port = guid_rows(details, guids), guid_rows(details, guids, plus=sightings[f"{end}port"])
        rows = rows.zip_with(rows.is_not_null() | by_port.is_in(rows.implode()).fill_null(True), by_port)
        known = nodes.select(pl.all().gather(rows))
        port = pl.DataFrame({"row": rows, "port": sightings[f"{end}port"]})
        port = port.join(ports, on=["row", "port"], how="left", maintain_order="left")
        engine = (known["aggregation_guid"] == sightings[f"{end}guid"]).fill_null(False)
        description = pl.when(engine).then(pl.lit("Aggregation Node")).otherwise(known["description"])
        kind = known["kind"].replace({word: kind for kind, word in NODE_KINDS.items()} | {"storage": "hca"})
        sightings = sightings.with_columns(
            pl.coalesce(f"{end}description", description),
            pl.coalesce(f"{end}lid", known["lid"]),
            pl.coalesce(f"{end}port_guid", port["port_guid"]),
            pl.coalesce(kind, f"{end}kind").alias(f"{end}kind"),
            pl.coalesce("rate", rates.gather(port["directed_link"] // 2)),
        )
    return sightings


def _nodes(sightings: pl.DataFrame) -> pl.DataFrame:
    """What a node says of itself comes before what its peers say."""
    ends = pl.concat([sightings, mirrored(sightings)]).drop_nulls("key")
    peerless = pl.col("port").filter("peerless").unique().sort().cast(pl.String).str.join(", ").replace("", None)
    return ends.group_by("key", maintain_order=True).agg(
        pl.col("guid", "kind", "description").drop_nulls().first(),
        pl.col("lid").sort_by("port").drop_nulls().first(),
        peerless_ports=peerless,
    )


def _cables(sightings: pl.DataFrame) -> pl.DataFrame:
    ends = [side + name for side in ("", "peer_") for name in ("key", "port", "port_guid")]
    seen = sightings.drop_nulls("peer_key").select(*ends, "rate", "possible_rate", "down", "listed_once")
    return distinct_cables(seen.with_columns(gbps=rate_gbps(pl.col("rate"))))


def _fold_aggregation_nodes(nodes: pl.DataFrame, cables: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An aggregation node looks like an HCA, but is the SHARP engine of the switch that it hangs from."""
    engines = nodes.filter(pl.col("description").str.contains(AGGREGATION_NODE)).select("key", "guid")
    marks = (
        pl.concat([cables, mirrored(cables)])
        .join(engines, left_on="peer_key", right_on="key")
        .sort("port", "guid")
        .unique("key", keep="last")
        .select(
            "key",
            aggregation_guid="guid",
            aggregation_port="port",
            generation=pl.col("rate").str.extract("x(.+)").replace_strict(SHARP_GENERATIONS, default=None),
        )
    )
    engine = pl.col("key", "peer_key").is_in(engines["key"].implode())
    nodes = nodes.join(engines, on="key", how="anti").join(marks, on="key", how="left")
    return nodes, cables.filter(~pl.any_horizontal(engine))


def _node_warnings(nodes: pl.DataFrame, *, expects_names: bool) -> list[Notice]:
    found = []
    if len(names := nodes.drop_nulls("peerless_ports")["node"]):
        text = f"Left out the live ports without a peer on {counted(len(names), 'node')} ({some(names, 3)})."
        found.append(warning("no-peer", text))
    if expects_names and len(names := nodes.filter("unnamed", kind="endpoint")["node"]):
        text = f"No host name for {counted(len(names), 'HCA')}: each is named by GUID, as a host of its own"
        found.append(warning("unnamed-hca", f"{text} ({some(names, 3)}).", "Set their node descriptions."))
    return found

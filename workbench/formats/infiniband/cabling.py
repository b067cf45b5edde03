"""Builds a `Fabric` from what any of the cabling formats says about ports.

A reader gives a row per port as seen from its own node, with the `SIGHTINGS` columns that it knows. A row without a
peer only declares its node. Each cable is usually seen twice, and the two sightings may disagree.
"""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError, some
from workbench.fabric.completion import positions
from workbench.fabric.core import Fabric
from workbench.fabric.grouping import natural_order
from workbench.fabric.guids import INFINIBAND_LINKS, INFINIBAND_NODES, cable_ends, canonical_guid, guid_rows
from workbench.fabric.rates import SHARP_GENERATIONS, rate_gbps
from workbench.fabric.servers import NO_INNER_LINKS
from workbench.formats.format import FABRIC, Content, Format, checked_options
from workbench.formats.infiniband.levels import infer_levels
from workbench.formats.infiniband.names import AGGREGATION_NODE, tidy, with_names
from workbench.limits import check_limit
from workbench.wording import counted

DEFAULT_LINK_GBPS = 400.0
PORT_GUIDS_ONLY = "This format has no node GUIDs: an HCA's guid is its port's, and each port counts as an HCA."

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
_NODE_KINDS = {"hca": "endpoint", "switch": "switch", "router": "component"}


def cabling_format(name: str, mark: str, parse: Callable[[str, str], tuple[pl.DataFrame, list[str]]]) -> Format:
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
    warnings: list[str],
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
    sightings = _typed(sightings)
    if details is not None:
        sightings = _with_details(sightings, details)
    nodes, cables = _nodes(sightings), _cables(sightings)
    if cables.is_empty():
        raise WorkbenchError(f"{source} lists no cables. Check that it is the whole output.")
    check_limit("nodes", nodes.height, source)
    nodes, cables = _fold_aggregation_nodes(nodes, cables)
    nodes, doubts = _ranked(with_names(nodes), cables)
    links = _links(nodes, cables)
    known_gbps = links["capacity_gbps"].drop_nulls().mode().max()
    assumed_gbps = (known_gbps or DEFAULT_LINK_GBPS) if link_gbps is None else link_gbps
    assumed_gbps = number(assumed_gbps, "link_gbps", positive=True)
    links = links.with_columns(pl.col("rate_assumed") & (link_gbps is None))
    warnings = [*warnings, *doubts, *_warnings(nodes, links, assumed_gbps)]
    if latency_us is None:
        warnings.append("Cabling gives no delays: assumed 0 µs a link. Pass latency_us= to set one.")
    links = links.with_columns(
        capacity_gbps=pl.when("down").then(0.0).otherwise(pl.col("capacity_gbps").fill_null(assumed_gbps)),
        latency_us=pl.lit(number(0 if latency_us is None else latency_us, "latency_us")),
    )
    nodes = nodes.select(
        "node",
        pl.col("kind").replace(_NODE_KINDS),
        "host",
        "level",
        "guid",
        *INFINIBAND_NODES.dtypes,
        tier=pl.when(kind="router").then("kind"),
        sharp=pl.col("aggregation_port").is_not_null(),
    )
    return Fabric(nodes, links.drop("down"), name=PurePath(source).name, network="infiniband", warnings=warnings)


def _typed(sightings: pl.DataFrame) -> pl.DataFrame:
    table = sightings.with_columns(pl.lit(None).alias(name) for name in SIGHTINGS if name not in sightings.columns)
    table = table.select(pl.col(name).cast(dtype) for name, dtype in SIGHTINGS.items())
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
        kind = known["kind"].replace({word: kind for kind, word in _NODE_KINDS.items()} | {"storage": "hca"})
        sightings = sightings.with_columns(
            pl.coalesce(f"{end}description", description),
            pl.coalesce(f"{end}lid", known["lid"]),
            pl.coalesce(f"{end}port_guid", port["port_guid"]),
            pl.coalesce(kind, f"{end}kind").alias(f"{end}kind"),
            pl.coalesce("rate", rates.gather(port["directed_link"] // 2)),
        )
    return sightings


def _mirrored(table: pl.DataFrame) -> pl.DataFrame:
    """The same rows as seen from the peer."""
    swapped = {name: f"peer_{name}" for name in _END if name in table.columns}
    return table.rename(swapped | {peer: name for name, peer in swapped.items()}).select(table.columns)


def _nodes(sightings: pl.DataFrame) -> pl.DataFrame:
    """What a node says of itself comes before what its peers say."""
    ends = pl.concat([sightings, _mirrored(sightings)]).drop_nulls("key")
    peerless = pl.col("port").filter("peerless").unique().sort().cast(pl.String).str.join(", ").replace("", None)
    return ends.group_by("key", maintain_order=True).agg(
        pl.col("guid", "kind", "description").drop_nulls().first(),
        pl.col("lid").sort_by("port").drop_nulls().first(),
        peerless_ports=peerless,
    )


def _cables(sightings: pl.DataFrame) -> pl.DataFrame:
    seen = sightings.drop_nulls("peer_key").with_columns(
        gbps=rate_gbps(pl.col("rate")),
        turned=(pl.col("key") > pl.col("peer_key"))
        | ((pl.col("key") == pl.col("peer_key")) & (pl.col("port") > pl.col("peer_port"))),
    )
    rates = pl.col("rate").drop_nulls()
    return (
        pl.concat([seen.filter(~pl.col("turned")), _mirrored(seen.filter("turned"))])
        .sort("gbps")
        .group_by("key", "port", "peer_key", "peer_port")
        .agg(
            pl.col("port_guid", "peer_port_guid", "possible_rate").drop_nulls().first(),
            pl.col("down").any(),
            rate=rates.first(),
            fastest=rates.last(),
            one_sided=(pl.col("turned").n_unique() == 1) & ~pl.col("listed_once").any(),
        )
    )


def _fold_aggregation_nodes(nodes: pl.DataFrame, cables: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An aggregation node looks like an HCA, but is the SHARP engine of the switch that it hangs from."""
    engines = nodes.filter(pl.col("description").str.contains(AGGREGATION_NODE)).select("key", "guid")
    marks = (
        pl.concat([cables, _mirrored(cables)])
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


def _ends(nodes: pl.DataFrame, cables: pl.DataFrame) -> np.ndarray:
    return np.stack([positions(cables[end], nodes["key"]) for end in ("key", "peer_key")], axis=1)


def _ranked(nodes: pl.DataFrame, cables: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Adds `level`, and sorts by it and by name. Nameless HCAs come last, by switch and port, so neighbours adjoin."""
    levels, doubts = infer_levels(nodes, _ends(nodes, cables))
    attached = pl.concat([cables, _mirrored(cables)]).sort("port", "peer_key", "peer_port").unique("key", keep="first")
    nameless_hca = pl.col("unnamed") & (pl.col("kind") == "hca")
    ranked = (
        nodes.with_columns(level=pl.Series(levels))
        .join(attached.select("key", "peer_key", "peer_port"), on="key", how="left")
        .sort(
            "level",
            "unnamed",
            pl.when(nameless_hca).then("peer_key"),
            pl.when(nameless_hca).then("peer_port"),
            pl.when(~pl.col("unnamed")).then(natural_order("node")),
            "key",
        )
    )
    return ranked, doubts


def _links(nodes: pl.DataFrame, cables: pl.DataFrame) -> pl.DataFrame:
    """A link per cable, from its lower end, in the order of the nodes. The file's own order leaves no trace."""
    falling = pl.Series(np.diff(_ends(nodes, cables)).ravel() < 0)
    # Polars 1.44 cannot format a column that has empty chunks.
    cables = pl.concat([cables.filter(~falling), _mirrored(cables.filter(falling))], rechunk=True)
    lower, upper = _ends(nodes, cables).T
    source, target = nodes[lower], nodes[upper]
    return (
        cables.with_columns(source=source["node"], target=target["node"], lower=lower, upper=upper)
        .select(
            "source",
            "target",
            "down",
            "rate",
            "lower",
            "upper",
            link=pl.format("{}[{}]--{}[{}]", "source", "port", "target", "peer_port"),
            capacity_gbps=rate_gbps(pl.col("rate")),
            source_port="port",
            target_port="peer_port",
            disputed_rate=pl.when(pl.col("fastest") != pl.col("rate")).then("fastest"),
            possible_rate="possible_rate",
            rate_assumed=pl.col("rate").is_null(),
            one_sided="one_sided",
            source_port_guid=pl.when(source["kind"] == "hca").then("port_guid"),
            target_port_guid=pl.when(target["kind"] == "hca").then("peer_port_guid"),
        )
        .sort("lower", "source_port", "upper", "target_port")
        .drop("lower", "upper")
    )


def _warnings(nodes: pl.DataFrame, links: pl.DataFrame, assumed_gbps: float) -> list[str]:
    hcas = nodes.filter(kind="hca")
    ports = pl.concat(
        [links.select(pl.format("{}[{}]", end, f"{end}_port").alias("at")) for end in ("source", "target")]
    )
    found = [
        (
            links.filter("rate_assumed")["link"],
            f"No known rate for {{}}: assumed {assumed_gbps:g} Gb/s. Pass link_gbps=, or details= with a second source",
            "cable",
        ),
        (links.drop_nulls("disputed_rate")["link"], "The ends of {} disagree on the rate: took the slower", "cable"),
        (links.filter("one_sided")["link"], "Kept {} that only one end lists", "cable"),
        (links.filter("down")["link"], "Gave no capacity to {} that the source does not list as active", "cable"),
        (ports.filter(pl.col("at").is_duplicated())["at"].unique().sort(), "Kept every cable of {} used twice", "port"),
        (nodes.drop_nulls("peerless_ports")["node"], "Left out the live ports without a peer on {}", "node"),
        (hcas.filter("unnamed")["node"], "No host name for {}: each is named by GUID, as a host of its own", "HCA"),
    ]
    warnings = [
        f"{text.format(counted(len(names), noun))} ({some(names, 3)})." for names, text, noun in found if len(names)
    ]
    if hcas.is_empty():
        warnings.append("No HCA was found, so the fabric has no endpoints.")
    if hcas["host"].is_duplicated().any():
        warnings.append(NO_INNER_LINKS)
    return warnings

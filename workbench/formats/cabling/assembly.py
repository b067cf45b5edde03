"""From cables as each end sees them to ranked nodes and links, for InfiniBand and Ethernet alike.

A *sighting* is a cable from one end: a node's `key` and `port`, and the same of its peer under `peer_`. Any other
column with such a twin also belongs to an end.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import some
from workbench.fabric.completion import positions
from workbench.fabric.grouping import natural_order
from workbench.fabric.schemas import MANAGEMENT, MANAGEMENT_LEVEL
from workbench.fabric.servers import NO_INNER_LINKS
from workbench.formats.cabling.levels import infer_levels
from workbench.notices import Notice, assumption, warning
from workbench.wording import counted

DEFAULT_LINK_GBPS = 400.0
NODE_KINDS = {"hca": "endpoint", "switch": "switch", "router": "component"}

_ENDS = ("key", "port", "peer_key", "peer_port")
_RATE_HINT = "Pass link_gbps=, or details= with a second source."
_NO_DELAYS = assumption("assumed-latency", "Cabling gives no delays: assumed 0 µs a link.", "Pass latency_us=.")


class Assembly(NamedTuple):
    """A fabric's two tables, with whatever other columns the nodes and cables came with."""

    nodes: pl.DataFrame
    links: pl.DataFrame
    notices: list[Notice]


def mirrored(table: pl.DataFrame) -> pl.DataFrame:
    """The same rows as seen from the peer."""
    swapped = {name: f"peer_{name}" for name in _end_columns(table)}
    return table.rename(swapped | {peer: name for name, peer in swapped.items()}).select(table.columns)


def _end_columns(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if f"peer_{name}" in table.columns]


def distinct_cables(sightings: pl.DataFrame) -> pl.DataFrame:
    """A row per cable. Of two rates the slower holds, and a cable that either end calls `down` is down.

    Sightings have `gbps`, its text as `rate`, and `listed_once` where the other end is not expected to list the cable.
    """
    key, port, peer_key, peer_port = map(pl.col, _ENDS)
    seen = sightings.with_columns(turned=(key > peer_key) | ((key == peer_key) & (port > peer_port)))
    seen = pl.concat([seen.filter(~pl.col("turned")), mirrored(seen.filter("turned"))])
    return (
        seen.sort("gbps", nulls_last=True, maintain_order=True)
        .group_by(_ENDS)
        .agg(
            pl.exclude(*_ENDS, "down", "turned", "listed_once").first(ignore_nulls=True),
            pl.col("down").any(),
            fastest=pl.col("rate").last(ignore_nulls=True),
            one_sided=(pl.col("turned").all() == pl.col("turned").any()) & ~pl.col("listed_once").any(),
        )
    )


def assemble(
    nodes: pl.DataFrame, cables: pl.DataFrame, link_gbps: float | None, latency_us: float | None, *, has_rates: bool
) -> Assembly:
    """Finds the tiers, puts nodes and links in order, and settles the rates.

    Args:
        nodes: With `key`, `node`, `kind` (hca, switch or router), `host`, `description`, `unnamed`, `management`, and
            `is_leaf` where a role says so.
        cables: From `distinct_cables`, with `management`, and each port's `label` in the link's name.
        has_rates: Whether the format can state rates. If not, their absence is no fault of this file.
    """
    nodes, doubts = _ranked(nodes, cables)
    links = _links(nodes, cables)
    known_gbps = links.filter(~pl.col("management"))["gbps"].drop_nulls().mode().max()
    assumed_gbps = (known_gbps or DEFAULT_LINK_GBPS) if link_gbps is None else link_gbps
    assumed_gbps = number(assumed_gbps, "link_gbps", positive=True)
    is_idle = pl.col("down") | pl.col("management")
    links = links.with_columns(
        capacity_gbps=pl.when(is_idle).then(0.0).otherwise(pl.col("gbps").fill_null(assumed_gbps)),
        rate_assumed=pl.col("gbps").is_null() & ~pl.col("management") & (link_gbps is None),
        tier=pl.when("management").then(pl.lit(MANAGEMENT)),
    )
    notices = [*doubts, *_rate_notices(links, assumed_gbps, has_rates), *_warnings(nodes, links)]
    if latency_us is not None:
        links = links.with_columns(latency_us=pl.lit(number(latency_us, "latency_us")))
    elif "latency_us" not in links.columns:
        links = links.with_columns(latency_us=0.0)
        notices.append(_NO_DELAYS)
    nodes = nodes.with_columns(
        pl.col("kind").replace(NODE_KINDS),
        tier=pl.when("management", pl.col("host").is_null()).then(pl.lit(MANAGEMENT)),
    )
    return Assembly(nodes, links.drop("gbps", "down", "management"), notices)


def _ends(nodes: pl.DataFrame, cables: pl.DataFrame) -> np.ndarray:
    return np.stack([positions(cables[end], nodes["key"]) for end in ("key", "peer_key")], axis=1)


def _ranked(nodes: pl.DataFrame, cables: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """Adds `level`, and sorts by it and by name. Nameless HCAs come last, by switch and port, so neighbours adjoin."""
    cables = cables.filter(~pl.col("management")).select(_ENDS)
    in_use = nodes.filter(~pl.col("management"))
    levels, doubts = infer_levels(in_use, _ends(in_use, cables))
    own_level = pl.when(pl.col("host").is_null()).then(MANAGEMENT_LEVEL).otherwise(0).cast(pl.Int64)
    nodes = pl.concat(
        [in_use.with_columns(level=pl.Series(levels)), nodes.filter("management").with_columns(level=own_level)]
    )
    nameless_hcas = nodes.filter("unnamed", kind="hca")
    attached = pl.concat([cables, mirrored(cables)]).join(nameless_hcas, on="key", how="semi")
    attached = attached.sort("port", "peer_key", "peer_port").unique("key", keep="first").drop("port")
    by_name = pl.when(~pl.col("unnamed")).then(natural_order("node"))
    ranked = nodes.join(attached, on="key", how="left").sort(
        "management", "level", "unnamed", "peer_key", "peer_port", by_name, "key"
    )
    return ranked.drop("peer_key", "peer_port"), doubts


def _links(nodes: pl.DataFrame, cables: pl.DataFrame) -> pl.DataFrame:
    """A link per cable, from its lower end, in the order of the nodes. The file's own order leaves no trace."""
    falling = pl.Series(np.diff(_ends(nodes, cables)).ravel() < 0)
    # Polars 1.44 cannot format a column that has empty chunks.
    cables = pl.concat([cables.filter(~falling), mirrored(cables.filter(falling))], rechunk=True)
    lower, upper = _ends(nodes, cables).T
    sides = {"": "source_", "peer_": "target_"}
    renamed = {old + name: new + name for name in _end_columns(cables) for old, new in sides.items()}
    return (
        cables.rename(renamed)
        .with_columns(source=nodes["node"][lower], target=nodes["node"][upper], lower=lower, upper=upper)
        .with_columns(
            link=pl.when(pl.col("source_label").is_not_null() | pl.col("target_label").is_not_null()).then(
                pl.concat_str(_socket("source"), _socket("target"), separator="--")
            ),
            disputed_rate=pl.when(pl.col("fastest") != pl.col("rate")).then("fastest"),
        )
        .sort("lower", "source_port", "upper", "target_port")
        .drop("lower", "upper", "fastest", "source_key", "target_key")
    )


def _socket(end: str) -> pl.Expr:
    """The node and its port, unless the node is a host's port and so has its name."""
    node, label = pl.col(end), pl.col(f"{end}_label")
    is_repeat = node.str.ends_with(" " + label) & label.cast(pl.Int64, strict=False).is_null()
    return pl.when(~is_repeat).then(node + "[" + label + "]").otherwise(node)


def _names(links: pl.DataFrame) -> pl.Series:
    return links.select(pl.coalesce("link", pl.col("source") + "--" + pl.col("target"))).to_series()


def _rate_notices(links: pl.DataFrame, assumed_gbps: float, has_rates: bool) -> list[Notice]:
    unrated = _names(links.filter("rate_assumed"))
    if unrated.is_empty():
        return []
    if has_rates or links["gbps"].count():
        text = (
            f"No known rate for {counted(len(unrated), 'cable')}: assumed {assumed_gbps:g} Gb/s ({some(unrated, 3)})."
        )
        return [warning("missing-rate", text, _RATE_HINT)]
    return [assumption("assumed-rate", f"This format has no rates: assumed {assumed_gbps:g} Gb/s a cable.", _RATE_HINT)]


def _warnings(nodes: pl.DataFrame, links: pl.DataFrame) -> list[Notice]:
    ends = pl.concat(links.select(at=end, label=f"{end}_label", port=f"{end}_port") for end in ("source", "target"))
    twice = ends.drop_nulls("label").group_by("at", "port").agg(pl.first("label"), pl.len()).filter(pl.col("len") > 1)
    found = {
        "disputed-rate": (
            _names(links.drop_nulls("disputed_rate")),
            "The ends of {} disagree on the rate: took the slower",
        ),
        "one-sided-cable": (_names(links.filter("one_sided")), "Kept {} that only one end lists"),
        "cable-down": (_names(links.filter("down")), "Gave no capacity to {} that the source does not list as active"),
        "port-used-twice": ((twice["at"] + "[" + twice["label"] + "]").sort(), "Kept every cable of {} used twice"),
    }
    notices = [
        warning(code, f"{text.format(counted(len(names), 'port' if 'port' in code else 'cable'))} ({some(names, 3)}).")
        for code, (names, text) in found.items()
        if len(names)
    ]
    hosts = nodes.filter(kind="hca")["host"]
    if hosts.is_empty():
        notices.append(warning("no-endpoints", "No host was found, so the fabric has no endpoints."))
    if hosts.is_duplicated().any():
        notices.append(NO_INNER_LINKS)
    return notices

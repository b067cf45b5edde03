"""Finds the cabling faults that cost a job time."""

import polars as pl

from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.domains import joined_by
from workbench.fabric.guids import INFINIBAND_LINKS, INFINIBAND_NODES, cable_ends
from workbench.fabric.interfaces import ETHERNET_LINKS, port_key
from workbench.fabric.ports import port_use
from workbench.fabric.rates import rate_gbps
from workbench.fabric.schemas import MANAGEMENT, TERMINALS
from workbench.tables import Column, Schema

LINT = Schema(
    "wb.lint_fabric()",
    "a finding",
    Column(
        "check",
        pl.String,
        "port_used_twice, too_many_cables, cut_off, one_sided, link_down, no_peer, slow_link, few_uplinks or self_loop",
    ),
    Column("severity", pl.String, "error if the cabling cannot be right or cannot carry traffic, and else warning"),
    Column("node", pl.String, "the node concerned; for a cable, its source"),
    Column("port", pl.Int64, "that node's port, where one is concerned"),
    Column("link", pl.String, "the link concerned, if any"),
    Column("problem", pl.String, "what is wrong, in words"),
    Column("lost_share", pl.Float64, "the share of the usual capacity that is missing, where that is known"),
    Column("interface", pl.String, "the port, where it has a name such as swp1 and no number"),
)
_ERRORS = ("port_used_twice", "too_many_cables", "cut_off")


def lint_fabric(fabric: Fabric, switch_ports: int | None = None) -> pl.DataFrame:
    """A row for each one-sided, slow, down or looped cable, overfull switch, cut-off host and leaf short of uplinks.

    A link is slow if its ends disagree on the rate, if iblinkinfo says that it could be faster, or if it is below the
    commonest rate among the links of its tier at its upper switch. A leaf is short of uplinks if it has fewer than is
    commonest among leaves. A port that is up although its peer does not answer is a finding too.

    Args:
        fabric: Any fabric.
        switch_ports: The ports of every switch, at the usual rate of the hosts' cables; a faster cable takes several.
            By default, each switch's own `ports`, as `fat_tree` and `dragonfly` record them.

    Returns:
        The findings, errors first, and within each check the worst first. A sound fabric has none.

    >>> wb.lint_fabric(wb.clos(hosts=128, hosts_per_leaf=16), switch_ports=24)["problem"][0]
    'its cables need 32 ports, and it has 24'
    """
    check_fabric(fabric)
    cables = ETHERNET_LINKS.arrange(INFINIBAND_LINKS.arrange(fabric.oriented_links())).filter(
        ~pl.col("internal") | (pl.col("source") == pl.col("target")), pl.col("tier") != MANAGEMENT
    )
    checks = {
        "port_used_twice": _ports_used_twice(fabric),
        "too_many_cables": _overfull(fabric, switch_ports),
        "cut_off": cut_off(fabric),
        "one_sided": _at_cables(cables.filter("one_sided"), pl.lit("only one end lists this cable")),
        "link_down": _at_cables(cables.filter(capacity_gbps=0), pl.lit("the cable is down or disabled"), pl.lit(1.0)),
        "no_peer": _without_peers(fabric),
        "slow_link": _slow_links(cables),
        "few_uplinks": _few_uplinks(fabric, cables),
        "self_loop": _at_cables(cables.filter(source=pl.col("target")), pl.lit("the cable joins a node to itself")),
    }
    return pl.concat(
        LINT.arrange(
            found.with_columns(check=pl.lit(check), severity=pl.lit("error" if check in _ERRORS else "warning"))
        ).sort("lost_share", descending=True, nulls_last=True, maintain_order=True)
        for check, found in checks.items()
    )


def _at_cables(cables: pl.DataFrame, problem: pl.Expr, lost_share: pl.Expr | None = None) -> pl.DataFrame:
    found = cables.with_columns(problem=problem, lost_share=lost_share)
    return found.select(
        "link", "problem", "lost_share", node="source", port="source_port", interface="source_interface"
    )


def _commonest(values: pl.Expr) -> pl.Expr:
    """Of equally common values the highest, since faults lower them."""
    return values.mode().max()


def _ports_used_twice(fabric: Fabric) -> pl.DataFrame:
    ends = cable_ends(fabric).with_columns(plain=port_key("port", "interface")).drop_nulls("plain")
    ends = ends.with_columns(cables=pl.len().over("row", "plain"))
    ends = ends.filter(pl.col("cables") > 1).sort("row", "port", "plain", "link")
    problem = pl.format("{} cables claim this port", "cables")
    return ends.select("port", "interface", "link", node=fabric.nodes["node"].gather(ends["row"]), problem=problem)


def _overfull(fabric: Fabric, switch_ports: int | None) -> pl.DataFrame:
    switches = port_use(fabric, switch_ports).filter(pl.col("ports_used") > pl.col("ports"))
    return switches.select(
        node="switch", problem=pl.format("its cables need {} ports, and it has {}", "ports_used", "ports")
    )


def cut_off(fabric: Fabric) -> pl.DataFrame:
    island = joined_by(fabric, fabric.links["capacity_gbps"].to_numpy() > 0)
    endpoints = fabric.nodes.with_columns(island=island).filter(pl.col("kind").is_in(TERMINALS))
    stranded = endpoints.filter(pl.col("island") != pl.col("island").mode().min())
    problem = pl.lit("no live path to the largest group of endpoints")
    return stranded.with_columns(problem=problem, lost_share=1.0).select("node", "problem", "lost_share")


def _without_peers(fabric: Fabric) -> pl.DataFrame:
    ports = INFINIBAND_NODES.arrange(fabric.nodes).drop_nulls("peerless_ports")
    ports = ports.select("node", port=pl.col("peerless_ports").str.split(", ")).explode("port", empty_as_null=False)
    return ports.with_columns(problem=pl.lit("the port is up, but its peer does not answer"))


def _slow_links(cables: pl.DataFrame) -> pl.DataFrame:
    gbps = pl.col("capacity_gbps")
    cables = cables.filter(gbps > 0, ~pl.col("rate_assumed").fill_null(False), pl.col("source") != pl.col("target"))
    cables = cables.with_columns(usual=_commonest(gbps).over("tier", "upper_device"))
    shown = pl.col("capacity_gbps", "usual").round(2).cast(pl.String).str.strip_suffix(".0").name.suffix("_text")
    problem = pl.coalesce(
        pl.format("one end reports {} and the other {}", "rate", "disputed_rate"),
        pl.format("runs at {}, where both ends support {}", "rate", "possible_rate"),
        pl.format("runs at {} Gb/s, where {} is usual on {}", "capacity_gbps_text", "usual_text", "upper_device"),
    )
    expected = pl.coalesce(rate_gbps(pl.col("possible_rate")), "usual")
    slow = cables.filter((gbps < expected) | pl.col("disputed_rate").is_not_null())
    return _at_cables(slow.with_columns(shown), problem, pl.when(gbps < expected).then(1 - gbps / expected))


def _few_uplinks(fabric: Fabric, cables: pl.DataFrame) -> pl.DataFrame:
    rising = cables.filter(pl.col("lower_level") == 1, pl.col("upper_level") > 1, pl.col("capacity_gbps") > 0)
    leaves = fabric.nodes.filter(pl.col("host").is_null(), level=1).select(node="device").unique(maintain_order=True)
    counts = leaves.join(
        rising.group_by(node="lower_device").agg(uplinks=pl.len()), on="node", how="left", maintain_order="left"
    )
    counts = counts.fill_null(0).with_columns(usual=_commonest(pl.col("uplinks")))
    problem = pl.format("live uplinks: {}, where most leaves have {}", "uplinks", "usual")
    return counts.filter(pl.col("uplinks") < pl.col("usual")).select(
        "node", problem=problem, lost_share=1 - pl.col("uplinks") / pl.col("usual")
    )

"""The cables of a fabric, and the switch ports that they take."""

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import BUILT_NODES, MANAGEMENT, SCALE_UP, UNLIMITED_GBPS


def cable_table(fabric: Fabric) -> pl.DataFrame:
    """The links between devices, but for scale-up and management, with their `row` and what is at each end.

    For `source` and `target`, the columns `..._device`, `..._in_host` and `..._row` (of `fabric.nodes`) are added.
    """
    nodes = fabric.nodes
    columns: dict[str, pl.Series] = {}
    for end, rows in zip(("source", "target"), fabric.link_ends.T, strict=True):
        columns |= {
            f"{end}_device": nodes["device"][rows],
            f"{end}_in_host": nodes["host"].is_not_null()[rows],
            f"{end}_row": pl.Series(rows),
        }
    links = fabric.links.with_columns(**columns, row=np.arange(fabric.links.height))
    return links.filter(~pl.col("internal"), ~pl.col("tier").is_in([SCALE_UP, MANAGEMENT]))


def host_cable_gbps(cables: pl.DataFrame) -> float | None:
    """The commonest rate among the live cables of hosts; of equally common ones the highest."""
    gbps = pl.col("capacity_gbps")
    at_hosts = cables.filter(pl.col("source_in_host") | pl.col("target_in_host"), gbps > 0, gbps < UNLIMITED_GBPS)
    return at_hosts.select(gbps.mode().max()).item()


def switch_ends(cables: pl.DataFrame) -> pl.DataFrame:
    """A row for each end of a cable that is in a switch: the cable's columns, and the `switch`."""
    return pl.concat(
        cables.filter(~pl.col(f"{end}_in_host")).with_columns(switch=f"{end}_device") for end in ("source", "target")
    )


def ports_taken(cable_gbps: pl.Expr, port_gbps: pl.Expr) -> pl.Expr:
    """A cable takes a whole port even if it is slow or down, and several if it is faster than one."""
    several = pl.when(cable_gbps < UNLIMITED_GBPS).then((cable_gbps / port_gbps).round(6).ceil())
    return several.fill_null(1).clip(lower_bound=1).cast(pl.Int64, strict=False)


def port_use(fabric: Fabric, switch_ports: int | None = None, cables: pl.DataFrame | None = None) -> pl.DataFrame:
    """A row per cabled `switch`: its `ports` (null if unknown), their `port_gbps`, and `ports_used`.

    `switch_ports` takes the place of the counts that the fabric states, and `cables` that of its `cable_table`.
    """
    cables, nodes = cable_table(fabric) if cables is None else cables, fabric.nodes
    usual_gbps = host_cable_gbps(cables) or cables["capacity_gbps"].mode().max()
    stated = [
        (pl.col(name) if name in nodes.columns else pl.lit(None))
        .cast(BUILT_NODES.dtypes[name], strict=False)
        .alias(name)
        for name in ("ports", "port_gbps")
    ]
    switches = (
        nodes.with_columns(stated).group_by(switch="device", maintain_order=True).agg(pl.max("ports", "port_gbps"))
    )
    switches = switches.with_columns(pl.col("port_gbps").fill_null(pl.lit(usual_gbps, pl.Float64)))
    if switch_ports is not None:
        switches = switches.with_columns(ports=pl.lit(whole_number(switch_ports, "switch_ports"), pl.Int64))
    ends = switches.join(switch_ends(cables).select("switch", "capacity_gbps"), on="switch", maintain_order="left")
    return ends.group_by("switch", maintain_order=True).agg(
        pl.first("ports", "port_gbps"), ports_used=ports_taken(pl.col("capacity_gbps"), pl.col("port_gbps")).sum()
    )

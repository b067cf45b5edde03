"""Fills in what Ethernet cabling lacks from another view of the fabric, as LLDP's from the plan."""

from dataclasses import replace

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.guids import INFINIBAND_LINKS, cable_ends
from workbench.fabric.interfaces import plain_port, same_devices
from workbench.fabric.schemas import MANAGEMENT
from workbench.formats.cabling.table import DEVICES, ENDS, MAC_ADDRESS, Cabling, typed
from workbench.notices import Notice, assumption


def with_details(cabling: Cabling, details: Fabric) -> Cabling:
    """Devices take their spelling, role and rack from `details`, and cables the rate of the port at either end."""
    known = details.nodes["device"].unique()
    spelt = same_devices(pl.concat(cabling.cables[end] for end in ENDS).unique(), known)
    cables = cabling.cables.with_columns(pl.col(ENDS).replace(spelt))
    if not any(cables[end].is_in(known.implode()).any() for end in ENDS):
        raise WorkbenchError(
            f"details ({details.name}) shares no device with this cabling. Give a view of the same fabric."
        )
    ports = _ports(details)
    cables, renamed = _with_planned_host_ports(cables, ports, details.nodes.drop_nulls("host")["device"])
    for end, far in (ENDS, ENDS[::-1]):
        wanted = cables.select(device=end, plain=plain_port(pl.col(f"{end}_port")))
        found = wanted.join(ports, on=["device", "plain"], how="left", maintain_order="left")
        is_unnamed = pl.col(f"{far}_port").str.contains(MAC_ADDRESS) & (pl.col(far) == found["peer"])
        cables = cables.with_columns(
            pl.coalesce(pl.when(is_unnamed).then(found["peer_port"]), f"{far}_port").alias(f"{far}_port"),
            pl.coalesce("gbps", found["gbps"]),
            pl.coalesce("latency_us", found["latency_us"]),
            pl.coalesce("protocol", pl.lit(details.network)),
        )
    # A cable in ports that the other view leaves free is as long as most.
    cables = cables.with_columns(pl.col("latency_us").fill_null(pl.lit(ports["latency_us"].mode().min())))
    devices = pl.concat([_roles(details), cabling.devices.with_columns(pl.col("device").replace(spelt))])
    return replace(cabling, cables=cables, devices=devices, notices=[*cabling.notices, *renamed])


def _with_planned_host_ports(
    cables: pl.DataFrame, ports: pl.DataFrame, hosts: pl.Series
) -> tuple[pl.DataFrame, list[Notice]]:
    """A plan's `rail0` is a host's own `ens1f0`, if each name is only in its own view and most cables pair them."""
    is_at_host = pl.col("peer").is_in(hosts.implode())
    seen = pl.concat(
        cables.select(device=end, plain=plain_port(pl.col(f"{end}_port")), peer=far, own=f"{far}_port")
        for end, far in (ENDS, ENDS[::-1])
    ).filter(is_at_host, ~pl.col("own").str.contains(MAC_ADDRESS))
    planned = ports.filter(is_at_host).drop_nulls("peer_port")
    own, other = plain_port(pl.col("own")), plain_port(pl.col("peer_port"))
    pairs = seen.join(planned, on=["device", "plain", "peer"]).group_by("own", "peer_port").len()
    pairs = pairs.filter(
        pl.col("len") * 2 > pl.col("len").sum().over("own"),
        ~own.is_in(planned.select(other).to_series().implode()),
    )
    pairs = pairs.filter(~other.is_in(seen.select(own).to_series().implode())).sort("own")
    # A host that has two of the names has two ports.
    named = seen.unique(["peer", "own"]).join(pairs, on="own")
    pairs = pairs.join(named.filter(pl.len().over("peer", "peer_port") > 1), on="own", how="anti")
    if pairs.is_empty():
        return cables, []
    names = dict(pairs.select("own", "peer_port").rows())
    for end in ENDS:
        port = pl.col(f"{end}_port")
        is_host = pl.col(end).is_in(hosts.implode())
        cables = cables.with_columns(pl.when(is_host).then(port.replace(names)).otherwise(port))
    text = f"By where they lead, took the hosts' ports {some(names, 4)} for those planned as {some(names.values(), 4)}."
    return cables, [assumption("renamed-ports", text)]


def _ports(fabric: Fabric) -> pl.DataFrame:
    """A row per cabled port, with what its cable leads to and carries."""
    ends, device = cable_ends(fabric), fabric.nodes["device"]
    links = INFINIBAND_LINKS.arrange(fabric.links)[ends["directed_link"] // 2]
    label = ends["interface"].fill_null(ends["port"].cast(pl.String))
    is_known = (links["capacity_gbps"] > 0) & ~links["rate_assumed"].fill_null(False)
    ports = ends.select(
        device=device[ends["row"]],
        plain=plain_port(pl.lit(label)),
        peer=device[ends["peer_row"]],
        peer_port=label[ends["directed_link"] ^ 1],
        gbps=pl.when(is_known).then("capacity_gbps"),
        latency_us=links["latency_us"],
    )
    return ports.unique(["device", "plain"], keep="first")


def _roles(fabric: Fabric) -> pl.DataFrame:
    role = (
        pl.when(pl.col("host").is_not_null())
        .then(pl.lit("host"))
        .when(tier=MANAGEMENT)
        .then(pl.lit(MANAGEMENT))
        .when(level=1)
        .then(pl.lit("leaf"))
        .otherwise(pl.lit("spine"))
    )
    return typed(fabric.nodes.select("device", "rack", role=role), DEVICES)

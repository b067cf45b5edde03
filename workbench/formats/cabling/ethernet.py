"""Builds a `Fabric` from the table of cables. Each port of a host is an endpoint, as each HCA is on InfiniBand."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import translate
from pathlib import PurePath
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, choose, some, suggest
from workbench.fabric.core import Fabric
from workbench.fabric.grouping import natural_order
from workbench.fabric.interfaces import ETHERNET_LINKS, plain_port
from workbench.fabric.schemas import SCALE_UP
from workbench.formats.cabling.assembly import assemble, distinct_cables
from workbench.formats.cabling.details import with_details
from workbench.formats.cabling.kinds import ROLES, classify
from workbench.formats.cabling.table import DEVICES, ENDS, MAC_ADDRESS, Cabling, for_each_value, typed
from workbench.formats.format import Content, checked_options
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning
from workbench.wording import counted

# A name such as host3.gpu1 or "gpu03 mlx5_0" is one NIC of a host, and no host.
_ADAPTER = r"^(.+)[. ](?:gpu|nic|xpu|npu|mlx[0-9]_|HCA-)\.?[0-9]+$"
_NUMBER = r"^(?:0|[1-9][0-9]{0,8})$"
_LINK_COLUMNS = ("link", "source", "target", "capacity_gbps", "latency_us", "tier", "source_port", "target_port")
_RATE_COLUMNS = ("rate", "disputed_rate", "rate_assumed", "one_sided")


def cabling_reader(parse: Callable[[Sequence[Content]], Cabling]) -> Callable[..., Fabric]:
    """The `read` of a format that `joins_files`, and whose `parse` fills the table of cables from them."""

    def read(contents: Sequence[Content], source: str, **options: Any) -> Fabric:
        return build_fabric(parse(contents), source, **checked_options(build_fabric, options))

    return read


def build_fabric(
    cabling: Cabling,
    source: str,
    *,
    link_gbps: float | None = None,
    latency_us: float | None = None,
    details: Fabric | None = None,
    devices: Mapping[str, str] | Cabling | None = None,
    network: str | None = None,
) -> Fabric:
    """The fabric that the cables describe. `wb.read_fabric` explains the options."""
    check_limit("links", cabling.cables.height / 2, source)
    cabling, network = _of_one_network(cabling, network)
    if cabling.cables.is_empty():
        raise WorkbenchError(
            " ".join([f"{source} lists no network cables.", *cabling.notices, "Check that it is whole."])
        )
    if details is not None:
        cabling = with_details(cabling, details)
    ends = _ends(cabling.cables)
    known, notices = _devices(cabling, ends, devices)
    known, management, guesses = classify(known, ends)
    ends = _with_nodes(ends.with_columns(management=management), known)
    nodes = _nodes(ends)
    check_limit("nodes", nodes.height, source)
    cables = distinct_cables(_sightings(cabling.cables, ends))
    nodes, links, found = assemble(nodes, cables, link_gbps, latency_us, has_rates=cabling.has_rates)
    notices = [*cabling.notices, *notices, *guesses, *_remarks(nodes, cables), *found]
    for end in ENDS:
        label = links[f"{end}_label"]
        is_number = for_each_value(label, lambda text: text.str.contains(_NUMBER))
        links = links.with_columns(
            pl.when(is_number).then(label).cast(pl.Int64, strict=False).alias(f"{end}_port"),
            pl.when(~is_number).then(label).alias(f"{end}_interface"),
        )
    return Fabric(
        nodes.select("node", "kind", "host", "tier", "level", "rack", "interface", "polled"),
        links.select(*_LINK_COLUMNS, *ETHERNET_LINKS.dtypes, *_RATE_COLUMNS),
        name=PurePath(source).name or source,
        network=network,
        warnings=notices,
    )


def _of_one_network(cabling: Cabling, network: str | None) -> tuple[Cabling, str]:
    """A list may hold NVLink, InfiniBand and Ethernet side by side. Jobs use the one asked for, or the largest."""
    cables, notices, protocol = cabling.cables, list(cabling.notices), pl.col("protocol")
    if inner := cables.filter(protocol=SCALE_UP).height:
        text = f"Left out {counted(inner, 'scale-up link')}."
        notices.append(warning("scale-up-cables", text, "Add the hosts' insides with wb.fill_hosts."))
        cables = cables.filter(protocol.ne_missing(SCALE_UP))
    usual = cables["protocol"].drop_nulls().mode().min()
    network = network or (str(usual) if usual else "roce")
    is_infiniband = protocol == "infiniband"
    if cables.select(is_infiniband.drop_nulls().n_unique()).item() > 1:
        is_other = (is_infiniband != (network == "infiniband")).fill_null(False)
        text = f"There are InfiniBand and Ethernet cables. Jobs use those of the network {network!r}, and no others."
        notices.append(warning("two-networks", text, "Pass network= to choose."))
        cables = cables.with_columns(management=pl.col("management") | is_other)
    return replace(cabling, cables=cables, notices=notices), network


def _ends(cables: pl.DataFrame) -> pl.DataFrame:
    """All sources, then all targets. `socket` numbers the ports in their natural order, however they are spelt."""
    # Cables without ports can only be counted: the second from a to b is the second from b to a.
    portless = pl.col("source_port").is_null() & pl.col("target_port").is_null()
    cables = cables.with_columns(cable=pl.int_range(pl.len()), nth=pl.lit(1, pl.Int64))
    if cables.select(portless.any()).item():
        cables = cables.with_columns(nth=pl.when(portless).then(portless.cum_sum().over(ENDS)).otherwise("nth"))
    ends = pl.concat(
        cables.select("cable", "nth", pl.col("management").fill_null(False), device=end, port=f"{end}_port", peer=far)
        for end, far in (ENDS, ENDS[::-1])
    ).rechunk()
    ports = ends.select(pl.col("port").drop_nulls().unique()).with_columns(plain=plain_port(pl.col("port")))
    ports = ports.sort(natural_order("plain"), "plain").select("port", socket=pl.col("plain").rle_id().cast(pl.Int64))
    ends = ends.join(ports, on="port", how="left", maintain_order="left")
    return ends.with_columns(socket=pl.coalesce("socket", -pl.col("nth"))).drop("nth")


def _devices(
    cabling: Cabling, ends: pl.DataFrame, given: Mapping[str, str] | Cabling | None
) -> tuple[pl.DataFrame, list[Notice]]:
    """A row per cabled device. What the user says of one comes first."""
    cabled = ends.select("device").unique(maintain_order=True)
    if isinstance(given, Cabling) and given.devices.join(cabled, on="device", how="semi").is_empty():
        raise WorkbenchError(f"devices names none of the cabled devices, such as {some(cabled['device'], 3)}.")
    own = given.devices if isinstance(given, Cabling) else _given_roles(given or {}, cabled["device"].to_list())
    facts = pl.concat([own, cabling.devices]).group_by("device").agg(pl.all().first(ignore_nulls=True))
    numbered = ends.group_by("device").agg(numbered=pl.col("port").str.contains(_NUMBER).all())
    host = pl.when("numbered").then(pl.col("device").str.extract(_ADAPTER))
    known = cabled.join(facts, on="device", how="left", maintain_order="left")
    known = known.join(numbered, on="device", maintain_order="left").with_columns(owner=host)
    known = known.with_columns(role=pl.coalesce("role", pl.when(pl.col("owner").is_not_null()).then(pl.lit("host"))))
    idle = facts.filter("declared").join(cabled, on="device", how="anti")["device"].sort()
    text = f"Left out {counted(len(idle), 'device')} with no cable ({some(idle, 3)})."
    return known, [warning("uncabled-devices", text)] if len(idle) else []


def _given_roles(roles: Mapping[str, str], names: list[str]) -> pl.DataFrame:
    rows = []
    for pattern, role in roles.items():
        role, fits = choose(role, ROLES, "role in devices:"), re.compile(translate(str(pattern)), re.IGNORECASE).match
        matches = [name for name in names if name == pattern or fits(name)]
        if not matches:
            raise WorkbenchError(f"devices has {pattern!r}, which names no cabled device. {suggest(pattern, names)}")
        rows += [{"device": name, "role": role} for name in matches]
    return typed(rows, DEVICES)


def _with_nodes(ends: pl.DataFrame, devices: pl.DataFrame) -> pl.DataFrame:
    """Adds the facts of each end's device, and the `key` of its node."""
    facts = devices.select("device", "is_host", "is_leaf", "owner", "rack", "polled", number=pl.int_range(pl.len()))
    ends = ends.join(facts, on="device", maintain_order="left").with_columns(
        only_manages=pl.col("management").all().over("number")
    )
    is_port = pl.col("is_host") & ~pl.col("only_manages") & pl.col("port").is_not_null() & pl.col("owner").is_null()
    return ends.with_columns(
        is_port=is_port, key=pl.col("number") * 2**32 + pl.when(is_port).then(pl.col("socket") + 1).otherwise(0)
    )


def _nodes(ends: pl.DataFrame) -> pl.DataFrame:
    in_host = pl.col("is_host") & ~pl.col("only_manages")
    nodes = ends.with_columns(pl.col("management").all().over("key")).unique("key", keep="first")
    nodes = nodes.with_columns(interface=pl.when("is_port").then("port"))
    # Where the shape leaves the tiers open, the order decides, so it must not be the file's or a hash's.
    return nodes.sort(natural_order("device"), "device", "socket").select(
        "key",
        "management",
        "rack",
        "interface",
        "polled",
        node=pl.concat_str("device", "interface", separator=" ", ignore_nulls=True),
        kind=pl.when(~pl.col("is_host"))
        .then(pl.lit("switch"))
        .when("management")
        .then(pl.lit("router"))
        .otherwise(pl.lit("hca")),
        host=pl.when(in_host).then(pl.coalesce("owner", "device")),
        is_leaf=pl.when(~pl.col("is_host")).then("is_leaf"),
        description=pl.lit(None, pl.String),
        unnamed=False,
    )


def _sightings(cables: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
    near, far = (
        side.select("key", port="socket", label="port") for side in (ends[: cables.height], ends[cables.height :])
    )
    facts = cables.select(
        "gbps",
        "length_m",
        *(["latency_us"] if cables["latency_us"].count() else []),
        rate=for_each_value(cables["gbps"], lambda gbps: gbps.cast(pl.String).str.strip_suffix(".0") + " Gb/s"),
        down=(pl.col("down") | (pl.col("gbps") == 0)).fill_null(False),
        listed_once=~pl.col("expected_twice").fill_null(False),
        management=ends["management"][: cables.height],
    )
    return facts.hstack(near).hstack(far.select(pl.all().name.prefix("peer_")))


def _remarks(nodes: pl.DataFrame, cables: pl.DataFrame) -> list[Notice]:
    notices = []
    if count := cables["management"].sum():
        devices = nodes.filter("management", pl.col("host").is_null())["node"]
        through = f" ({some(devices, 3)})" if len(devices) else ""
        text = f"Took {counted(int(count), 'cable')} for a management network{through}, which carries no job's traffic."
        notices.append(assumption("management-network", text, "Pass devices={'name': 'leaf'} for a switch that does."))
    leaves = nodes.filter(kind="switch", level=1)["key"].implode()
    between = cables.filter(pl.col("key").is_in(leaves), pl.col("peer_key").is_in(leaves), ~pl.col("management"))
    if (count := between.filter(pl.col("key") != pl.col("peer_key")).height) and (nodes["level"] > 1).any():
        text = f"Traffic between two leaves takes a cable that joins them, such as an MLAG peer link ({count:,} here)."
        notices.append(warning("peer-links", text, "If yours carry none, take them out with wb.fail_links."))
    if len(names := nodes.filter(pl.col("interface").str.contains(MAC_ADDRESS))["node"]):
        text = f"Only a MAC address names {counted(len(names), 'host port')} ({some(names, 3)}), so no plan will match."
        notices.append(warning("unnamed-ports", text, "Pass details= with the plan, or save LLDP's detailed form."))
    return notices

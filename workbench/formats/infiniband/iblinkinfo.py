"""The output of `iblinkinfo`, under headings or with `-l`. Its speeds are per lane.

Switch: 0x0002c90300200000 leaf0:
    2  1[  ] ==( 4X 25.78125 Gbps Active/ LinkUp)==>  1  1[  ] "node0 mlx5_0" ( )
"""

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.guids import GUID_DIGITS
from workbench.fabric.rates import rate_gbps, rate_name
from workbench.formats.infiniband.cabling import PORT_GUIDS_ONLY, cabling_format
from workbench.formats.infiniband.lines import account_for_rest, line_list, matching, numbered_lines, under_headings
from workbench.formats.infiniband.names import MOST_HCA_PORTS
from workbench.notices import Notice, assumption

_HEADING = rf"^(?:Switch:? 0x(?<switch_guid>{GUID_DIGITS})\b|CA:|(?<router>Router:)) (?<heading>.*):$"
_FASTER_SPEED = r"(?i)could\s+be\s+(FDR10|[0-9.]+\s*Gbps)"
_PORT = (
    rf'^(?:0x(?<guid>{GUID_DIGITS})\s (?:"(?<description>.*)")?)? (?<lid>\d{{1,5}})\s (?<port>\d{{1,3}}) \[[^\]]*\]'
    r" ==\( (?:(?<width>\d+)X (?<speed>.*?))? (?<state>[a-z]+) /[^)]*\)[^>]*==>"
    rf' (?:(?<unavailable>"Port not available")|'
    rf"(?:(?:0x(?<peer_guid>{GUID_DIGITS})\s)? (?<peer_lid>\d{{1,5}})\s (?<peer_port>\d{{1,3}}))?"
    r' \[[^\]]*\] "(?<peer_description>.*)"(?<remark>[^"]*))$'
)


def parse_iblinkinfo(text: str, source: str) -> tuple[pl.DataFrame, list[Notice]]:
    """Sightings and warnings."""
    lines = numbered_lines(text, source)
    headings, ports = matching(lines, _HEADING), matching(lines, _PORT)
    warnings = account_for_rest(
        lines,
        [headings, ports],
        source,
        damaged=r"==\(|\)==>|^(?:Switch:|CA:|Router:|0x[0-9a-f]{8})|^\d+\s+\d+\[",
        expected='Switch: 0x<guid> name: or a port, 2 1[ ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 5 1[ ] "peer"',
    )
    if ports["description"].has_nulls():
        ports = under_headings(ports, headings, source, "Switch: or CA:").with_columns(
            guid=pl.coalesce("guid", "switch_guid"),
            description=pl.coalesce("description", "heading"),
            kind=pl.when(pl.col("guid").is_null())
            .then(pl.lit("switch"))
            .when(pl.col("router").is_not_null())
            .then(pl.lit("router"))
            .otherwise(pl.lit("hca")),
        )
        if (orphans := ports.filter(pl.col("guid").is_null())).height:
            raise WorkbenchError(f"{source}, {line_list(orphans)}: a switch's port has no Switch: line above it.")
        ports = _with_peers_by_lid(ports, source)
    else:
        ports = ports.with_columns(kind=_kind("guid", "port"), peer_key=pl.lit(None, pl.String))
    cabled = ports.drop_nulls("peer_lid")
    if all_slower := cabled.height > 2 and cabled["remark"].str.contains(_FASTER_SPEED).all():
        text = "The ports of every link support a higher speed. That is taken for the cables' limit, and no fault."
        warnings.append(assumption("cable-limit", text))
    sightings = ports.with_columns(
        port_guid="guid",
        peer_port_guid="peer_guid",
        peer_kind=_kind(pl.coalesce("peer_guid", "peer_key"), "peer_port"),
        rate=rate_name(pl.col("width"), pl.col("speed")),
        possible_rate=_possible_rate(with_speed=not all_slower),
        peerless=pl.col("peer_lid").is_null() & (pl.col("state").str.to_lowercase() != "down"),
        down=pl.col("state").str.to_lowercase() != "active",
    )
    return sightings, [*warnings, PORT_GUIDS_ONLY]


def _possible_rate(*, with_speed: bool) -> pl.Expr:
    """From a remark such as `(Could be 4X Could be 53.125 Gbps)`, which may name the width, the speed or both."""
    # 8X and 12X take several ports and another cable, so a link that lacks them is not degraded.
    width = pl.col("remark").str.extract(r"(?i)could\s+be\s+([24])X")
    speed = pl.col("remark").str.extract(_FASTER_SPEED) if with_speed else pl.col("speed")
    possible = rate_name(pl.coalesce(width, "width"), pl.coalesce(speed, "speed"))
    return pl.when(rate_gbps(possible) > rate_gbps(rate_name(pl.col("width"), pl.col("speed")))).then(possible)


def _kind(node: pl.Expr | str, port: str) -> pl.Expr:
    """Each port of an HCA has a GUID and a LID of its own, so a node with several ports is a switch."""
    numbers = pl.col(port).cast(pl.Int64)
    switch = (numbers.n_unique() > 1) | (numbers.max() > MOST_HCA_PORTS)
    return pl.when(switch.over(node)).then(pl.lit("switch")).otherwise(pl.lit("hca"))


def _with_peers_by_lid(ports: pl.DataFrame, source: str) -> pl.DataFrame:
    """Without `-l` a peer has only its LID. One that has no lines of its own (`--switches-only`) stays without GUID."""
    owners = ports.drop_nulls("peer_lid").select(peer_lid="lid", owner="guid").unique()
    shared = owners.filter(pl.col("peer_lid").is_duplicated())
    if (unclear := ports.join(shared, on="peer_lid", how="semi")).height:
        raise WorkbenchError(
            f"{source}, {line_list(unclear)}: several nodes have LID {unclear['peer_lid'][0]}, so the peer is unclear. "
            "Save the output of iblinkinfo -l or ibnetdiscover, which give GUIDs."
        )
    peer_guid = pl.coalesce("peer_guid", "owner")
    return ports.join(owners, on="peer_lid", how="left", maintain_order="left").with_columns(
        peer_guid=peer_guid, peer_key=pl.when(peer_guid.is_null()).then("lid" + pl.col("peer_lid"))
    )


FORMATS = (cabling_format("iblinkinfo", r"^[^#\n]*\][ \t]*==\(", parse_iblinkinfo),)

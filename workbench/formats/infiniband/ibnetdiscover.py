"""The output of `ibnetdiscover`, in its usual form and with `-p`.

Switch 36 "S-0002c90300200000"  # "leaf0" base port 0 lid 2 lmc 0
[1] "H-0002c90300100000"[1](2c90300100001)  # "node0 mlx5_0" lid 1 4xEDR

SW 2 1 0x0002c90300200000 4x EDR - CA 1 1 0x0002c90300100001 ( 'leaf0' - 'node0 mlx5_0' )
"""

import polars as pl

from workbench.fabric.guids import GUID_DIGITS
from workbench.fabric.rates import rate_name
from workbench.formats.infiniband.cabling import PORT_GUIDS_ONLY, cabling_format
from workbench.formats.infiniband.lines import account_for_rest, matching, numbered_lines, under_headings
from workbench.notices import Notice

_KINDS = {"s": "switch", "sw": "switch", "h": "hca", "ca": "hca", "r": "router", "rt": "router"}
_NODE = (
    rf'^(?:Switch|Ca|Rt) \d+ "(?<kind>[SHR])-(?<guid>{GUID_DIGITS})"'
    r' (?:# "(?<description>.*)"(?:[^"]*\blid (?<switch_lid>\d{1,5}))?[^"]*)?$'
)
_PORT = (
    rf"^\[(?<port>\d{{1,3}})\] (?:\[ext \d+\])? (?:\((?<port_guid>{GUID_DIGITS})\))?"
    rf' "(?<peer_kind>[SHR])-(?<peer_guid>{GUID_DIGITS})" \[(?<peer_port>\d{{1,3}})\] (?:\[ext \d+\])?'
    rf" (?:\((?<peer_port_guid>{GUID_DIGITS})\))? (?:# (?:lid (?<lid>\d{{1,5}}) lmc \d+)?"
    r' "(?<peer_description>.*)" lid (?<peer_lid>\d{1,5})\b (?<width>[\d?]+)x(?<speed>[^\s"]+)[^"]*)?$'
)
_PORT_ROW = (
    rf"^(?<kind>SW|CA|RT) (?<lid>\d{{1,5}})\s (?<port>\d{{1,3}})\s 0x(?<guid>{GUID_DIGITS})\s (?<width>[\d?]+)x?"
    rf"\s (?<speed>\S+)\s (?:- (?<peer_kind>SW|CA|RT) (?<peer_lid>\d{{1,5}})\s (?<peer_port>\d{{1,3}})"
    rf"\s 0x(?<peer_guid>{GUID_DIGITS}) \( '(?<description>.*)' - '(?<peer_description>.*)' \)|'(?<alone>.*)')$"
)
_KIND_NAMES = pl.col("kind", "peer_kind").str.to_lowercase().replace(_KINDS)
_RATE = rate_name(pl.col("width"), pl.col("speed"))


def parse_ibnetdiscover(text: str, source: str) -> tuple[pl.DataFrame, list[Notice]]:
    """Sightings and warnings from the usual form."""
    lines = numbered_lines(text, source)
    nodes, ports = matching(lines, _NODE), matching(lines, _PORT)
    warnings = account_for_rest(
        lines,
        [nodes, ports],
        source,
        damaged=r'^\[\d{1,3}\]\S*\s*(?:"|$)|"[SHR]-[0-9a-f]|^(?:Switch|Ca|Rt)\s*\d+\s*"',
        expected='a node (Switch 36 "S-<guid>" # "name" ...) or a port ([1] "H-<guid>"[1] # "name" lid 5 4xHDR)',
        known=r"^(?:vendid|devid|\w+guid)=|^(?:Non-)?Chassis\b|^Hostname:|^DR path ",
    )
    sightings = pl.concat([under_headings(ports, nodes, source, "Switch or Ca"), nodes], how="diagonal")
    return sightings.with_columns(_KIND_NAMES, lid=pl.coalesce("switch_lid", "lid"), rate=_RATE), warnings


def parse_port_list(text: str, source: str) -> tuple[pl.DataFrame, list[Notice]]:
    """Sightings and warnings from `ibnetdiscover -p`."""
    lines = numbered_lines(text, source)
    ports = matching(lines, _PORT_ROW)
    warnings = account_for_rest(
        lines,
        [ports],
        source,
        damaged=r"^(?:SW|CA|RT)\s+\d|\b0x[0-9a-f]{16}\s+[\d(]",
        expected="SW <lid> <port> 0x<guid> 4x HDR - CA <lid> <port> 0x<guid> ( 'name' - 'peer' )",
    )
    sightings = ports.with_columns(
        _KIND_NAMES,
        description=pl.coalesce("description", "alone"),
        port_guid="guid",
        peer_port_guid="peer_guid",
        rate=_RATE,
    )
    return sightings, [*warnings, PORT_GUIDS_ONLY]


FORMATS = (
    cabling_format(
        "ibnetdiscover",
        r"^[^#\n]*(?:\b(?:Switch|Ca|Rt)[ \t]*\d+[ \t]*\W[SHR]-[0-9a-f]|\[\d+\]\S*[ \t]*\W[SHR]-[0-9a-f]{4})",
        parse_ibnetdiscover,
    ),
    cabling_format("ibnetdiscover -p", r"^[^#\n]*(?:SW|CA|RT)[ \t]+\d+[ \t]+\d+[ \t]+0x[0-9a-f]", parse_port_list),
)

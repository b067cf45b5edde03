"""OpenSM's `opensm-subnet.lst`: a line per direction of a link. LIDs and port numbers are hexadecimal.

{ SW ... NodeGUID:<guid> PortGUID:<guid> ... {leaf0} LID:0002 PN:01 } { CA ... } PHY=4x LOG=ACT SPD=25
"""

import polars as pl

from workbench.fabric.guids import GUID_DIGITS
from workbench.fabric.rates import rate_name
from workbench.formats.infiniband.cabling import cabling_format
from workbench.formats.infiniband.lines import account_for_rest, matching, numbered_lines
from workbench.notices import Notice

_KINDS = {"sw": "switch", "ca": "hca", "rt": "router"}
_END = (
    rf"\{{ (?<@kind>SW|CA|RT)[^{{]*NodeGUID:(?<@guid>{GUID_DIGITS})\s PortGUID:(?<@port_guid>{GUID_DIGITS})\s[^{{]*"
    r"\{(?<@description>.*)\} LID:(?<@lid>[0-9a-f]{1,4}) PN:(?<@port>[0-9a-f]{1,2}) \}"
)
_LINK = (
    rf"^{_END.replace('@', '')} {_END.replace('@', 'peer_')} PHY=(?<width>\S+)x LOG=(?<state>[a-z?]{{3,}})"
    r"(?:\s SPD=(?<speed>\S+)|$)"  # Early releases print no speed.
)


def parse_subnet_list(text: str, source: str) -> tuple[pl.DataFrame, list[Notice]]:
    """Sightings and warnings."""
    lines = numbered_lines(text, source)
    links = matching(lines, _LINK)
    expected = "{ SW ... } { CA ... } PHY=4x LOG=ACT SPD=25"
    warnings = account_for_rest(lines, [links], source, damaged=r"^\{|GUID:|PHY=", expected=expected)
    sightings = links.with_columns(
        pl.col("kind", "peer_kind").str.to_lowercase().replace(_KINDS),
        pl.col("lid", "peer_lid", "port", "peer_port").str.to_integer(base=16),
        rate=rate_name(pl.col("width"), pl.col("speed")),
        down=pl.col("state").str.to_uppercase() != "ACT",
        listed_once=True,  # ibdiagnet's variant lists one direction.
    )
    return sightings, warnings


FORMATS = (cabling_format("OpenSM's or ibdiagnet's .lst", r"NodeGUID:[0-9a-f]+[ \t]+PortGUID:", parse_subnet_list),)

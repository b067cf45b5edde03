"""ibdiagnet2's `.net_dump`: a heading for each switch, and a row for each of its ports. Its speeds are per lane.

    "leaf0", Mellanox, 0x0002c90300200000, LID 2
      #     : IB# : Sta : PhysSta : MTU : LWA : LSA : FEC mode : Retran : Neighbor Guid      : N# : NLID : Neighbor ...
      1/1/1 : 1   : ACT : LINK UP : 5   : 4x  : 100 : RS-FEC   : NO-RTR : 0x0002c90300100000 : 1  : 5    : "n0 mlx5_0"

A peer's port is given by its label on the panel, which need not be its number.
"""

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.guids import GUID_DIGITS, canonical_guid
from workbench.fabric.rates import rate_name
from workbench.formats.infiniband.cabling import cabling_format
from workbench.formats.infiniband.lines import account_for_rest, line_list, matching, numbered_lines, under_headings
from workbench.notices import Notice

_HEADING = rf'^"(?<description>.*)" ,[^,]*, 0x(?<guid>{GUID_DIGITS}) , LID (?<lid>\d{{1,5}})$'
_PORT = (
    r"^(?<label>[^\s:]+) : (?<port>\d{1,3}) : (?<state>[a-z]+) :[^:]*:[^:]*: (?:(?<width>\d+)x)?[^:]*:"
    r" (?<speed>[^\s:]*)"
    rf'[^:]*(?::[^:"]*)*?: (?:0x(?<peer_guid>{GUID_DIGITS}))? : (?<peer_label>[^\s:]*) : (?<peer_lid>\d{{1,5}})?'
    r' :(?: "(?<peer_description>.*)")?$'
)


def parse_net_dump(text: str, source: str) -> tuple[pl.DataFrame, list[Notice]]:
    """Sightings and warnings."""
    lines = numbered_lines(text, source)
    switches, ports = matching(lines, _HEADING), matching(lines, _PORT)
    warnings = account_for_rest(
        lines,
        [switches, ports],
        source,
        damaged=r'^"|^\S+\s*:\s*\d+\s*:',
        expected='a switch ("name", vendor, 0x<guid>, LID 2) or a port (1/1 : 1 : ACT : LINK UP : 5 : 4x : 100 ...)',
    )
    ports = under_headings(ports, switches, source, "switch").with_columns(
        guid=canonical_guid(pl.col("guid")), peer_guid=canonical_guid(pl.col("peer_guid"))
    )
    numbers = ports.select(peer_guid="guid", peer_label="label", peer_number="port").unique(["peer_guid", "peer_label"])
    to_switch = pl.col("peer_guid").is_in(ports["guid"].unique().implode())
    # An HCA's label ends in its port number.
    peer_port = pl.when(to_switch).then("peer_number").otherwise(pl.col("peer_label").str.extract(r"([0-9]{1,3})$"))
    state = pl.col("state").str.to_uppercase()
    sightings = ports.join(numbers, on=["peer_guid", "peer_label"], how="left", maintain_order="left").with_columns(
        kind=pl.lit("switch"),
        peer_kind=pl.when(to_switch).then(pl.lit("switch")).otherwise(pl.lit("hca")),
        peer_port=peer_port,
        rate=rate_name(pl.col("width"), pl.col("speed")),
        down=state != "ACT",
        peerless=pl.col("peer_guid").is_null() & (state != "DOWN"),
        listed_once=~to_switch,
    )
    if (unclear := sightings.filter(pl.col("peer_guid").is_not_null(), pl.col("peer_port").is_null())).height:
        raise WorkbenchError(
            f"{source}, {line_list(unclear)}: the peer has no port labelled {unclear['peer_label'][0]!r}. "
            "Check that the file is whole, or give ibdiagnet2.lst."
        )
    return sightings, warnings


FORMATS = (cabling_format("ibdiagnet2's net_dump", r'^\s*"[^\n]*",[^,\n]*,\s*0x[0-9a-f]+,\s*LID\s+\d', parse_net_dump),)

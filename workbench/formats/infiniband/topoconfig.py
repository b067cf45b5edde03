"""OpenSM's static topology: source GUID, source port, peer GUID, peer port, device type, link state.

    0x0002c90300200000,1,0x0002c90300100000,1,Any,Active

Sources are switches. A cable between switches is listed from both ends, and one to an HCA once. There are no names,
rates or LIDs.
"""

import difflib
from pathlib import Path

import polars as pl

from workbench.errors import ValidationError, WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.diff import cable_key
from workbench.fabric.guids import INFINIBAND_NODES, accept_with_guids, canonical_guid, guid_number
from workbench.files import PathLike, read_text, write_text
from workbench.formats.infiniband.cabling import GUIDS_ONLY, cabling_format
from workbench.formats.infiniband.lines import account_for_rest, line_list, matching, numbered_lines
from workbench.notices import Notice, assumption, raise_warnings, warning
from workbench.tables import Column, Schema, TableLike, row_faults
from workbench.wording import counted

TOPOCONFIG = Schema(
    "wb.read_topoconfig()",
    "a cable, or a boundary port that has no peer",
    Column("source_guid", pl.String, "GUID of the switch at one end", required=True),
    Column("source_port", pl.Int64, "its port number", required=True),
    Column("target_guid", pl.String, "GUID of the peer; null at a boundary"),
    Column("target_port", pl.Int64, "the peer's port number"),
    Column("state", pl.String, "Active, Disabled or No-discover; Active by default"),
    Column("device_type", pl.String, "the file's own word; Any by default"),
    Column("target_kind", pl.String, "switch or hca; a cable to a switch is written from both ends"),
)
STATES = ("Active", "Disabled", "No-discover")
TOPOCONFIG_ENDS = ("source_guid", "source_port", "target_guid", "target_port")
HIGHEST_PORT = 255

# An aggregation node sits behind a switch's extra last port, with a GUID just above the switch's.
_AGGREGATION_PORTS = (37, 41, 65, 81, 129)
_AGGREGATION_GUID_OFFSETS = (8, 16)
_GUID = r"0x[0-9a-f]{1,16}|[0-9a-f]{8,16}"
_GAP = r"(?:[,;|\t]|\x20)"
_LINE = (
    rf"^(?<source_guid>{_GUID}) {_GAP} (?<source_port>\d{{1,3}})(?:\.0)? {_GAP}"
    rf" (?:(?<target_guid>{_GUID}) {_GAP} (?<target_port>\d{{1,3}})(?:\.0)?|-? {_GAP} -?) {_GAP}"
    rf" (?<device_type>[a-z][\w-]*) {_GAP} (?<state>[a-z][\w-]*)[,;\s]*(?:#.*)?$"
)
_TARGET_KIND = (
    pl.when(pl.col("target_guid").is_in(pl.col("source_guid").implode()))
    .then(pl.lit("switch"))
    .when(pl.col("target_guid").is_not_null())
    .then(pl.lit("hca"))
)


def read_topoconfig(path: PathLike) -> pl.DataFrame:
    """Read the cables that an OpenSM topoconfig file allows. `read_fabric` reads the same file as a `Fabric`.

    What is assumed or skipped comes as a Python warning.

    Args:
        path: The file.

    Returns:
        A row per cable, with the GUID and port at each end.

    Example:
        >>> wb.read_topoconfig("data/infiniband/topoconfig.conf").columns[:4]
        ['source_guid', 'source_port', 'target_guid', 'target_port']
    """
    return parse_topoconfig(read_text(path), str(path))


def parse_topoconfig(text: str, source: str) -> pl.DataFrame:
    lines, notes = _parse_lines(text, source)
    if lines.is_empty() and notes:
        raise WorkbenchError(f"{source} has no topoconfig lines. Expected <guid>,<port>,<guid>,<port>,Any,Active.")
    lines = lines.with_columns(cable=cable_key(*TOPOCONFIG_ENDS))
    one_sided = lines.filter(pl.col("target_kind") == "switch", pl.col("cable").is_unique())
    if one_sided.height:
        text = f"A cable between switches is listed from one end only: {line_list(one_sided)}."
        notes.append(warning("one-sided-cable", text))
    if (disputed := lines.filter(pl.col("state").n_unique().over("cable") > 1)).height:
        text = f"A cable has two states, so it counts as not active: {line_list(disputed)}."
        notes.append(warning("disputed-state", text))
    raise_warnings(warning(note.code, f"{source}: {note}", note.hint) for note in notes)
    state = pl.col("state").sort_by(pl.col("state") == "Active", maintain_order=True).first().over("cable")
    cables = lines.with_columns(state=state).unique("cable", keep="first", maintain_order=True)
    return cables.select(*TOPOCONFIG.dtypes)


def topoconfig_sightings(text: str, source: str) -> tuple[pl.DataFrame, list[Notice]]:
    """Sightings and warnings."""
    lines, notes = _parse_lines(text, source)
    offset = guid_number(pl.col("target_guid")) - guid_number(pl.col("source_guid"))
    engine = (
        pl.col("source_port").is_in(_AGGREGATION_PORTS)
        & pl.any_horizontal(offset == step for step in _AGGREGATION_GUID_OFFSETS)
        & (pl.col("target_kind") == "hca")
    )
    if (engines := lines.filter(engine)).height:
        text = f"Took {counted(engines.height, 'peer')} for aggregation nodes, by port and GUID: {line_list(engines)}."
        notes.append(assumption("aggregation-nodes", text))
    if (boundary := lines.filter(pl.col("target_guid").is_null())).height:
        text = f"Left out {counted(boundary.height, 'boundary port')} without a peer: {line_list(boundary)}."
        notes.append(warning("no-peer", text))
    sightings = lines.select(
        guid="source_guid",
        port="source_port",
        kind=pl.lit("switch"),
        peer_guid="target_guid",
        peer_port="target_port",
        peer_kind="target_kind",
        peer_description=pl.when(engine).then(pl.lit("Aggregation Node")),
        down=pl.col("state") != "Active",
        listed_once=pl.col("target_kind") == "hca",
    )
    return sightings, [*notes, GUIDS_ONLY]


def write_topoconfig(cabling: Fabric | TableLike, path: PathLike) -> Path:
    """Write cabling as an OpenSM topoconfig file. A failed write leaves an old file whole.

    Args:
        cabling: A fabric that has GUIDs and port numbers, or a table as `read_topoconfig` gives.
        path: The file to write.

    Returns:
        That path.

    Example:
        >>> fabric = wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
        >>> len(wb.read_fabric(wb.write_topoconfig(fabric, "cluster.conf")).endpoints)
        32
    """
    return write_text(path, topoconfig_text(cabling))


def topoconfig_text(cabling: Fabric | TableLike) -> str:
    """Each cable between switches is followed by its mirror image."""
    cables = topoconfig_table(cabling).with_row_index("order")
    mirrored = cables.filter(target_kind="switch").with_columns(
        source_guid="target_guid", source_port="target_port", target_guid="source_guid", target_port="source_port"
    )
    fields = pl.col(*TOPOCONFIG_ENDS, "device_type", "state").cast(pl.String).fill_null("-")
    lines = pl.concat([cables, mirrored]).sort("order", maintain_order=True)
    return lines.select(pl.concat_str(fields, separator=",") + "\n").to_series().str.join("").item()


def topoconfig_table(cabling: Fabric | TableLike) -> pl.DataFrame:
    """A fabric or a user's table as a checked `TOPOCONFIG` table with a row per cable."""
    table = accept_with_guids(TOPOCONFIG, _fabric_cables(cabling) if isinstance(cabling, Fabric) else cabling)
    faults = []
    for end in ("source", "target"):
        guid, port = pl.col(f"{end}_guid"), pl.col(f"{end}_port")
        unusable = (guid.is_null() != port.is_null()) | ~port.is_between(0, HIGHEST_PORT)
        faults += row_faults(table, unusable, f"{end}_port", "{} is not a port", "Give each GUID a port, 1 to 255.")
    for column in ("state", "device_type"):
        not_a_word = ~pl.col(column).str.contains(r"^[A-Za-z][\w-]*$")
        faults += row_faults(table, not_a_word, column, "{} is not one word", "Use a word such as Active or Any.")
    if faults:
        raise ValidationError("The topoconfig table", faults)
    table = table.with_columns(
        pl.col("state").fill_null("Active"),
        pl.col("device_type").fill_null("Any"),
    ).with_columns(target_kind=pl.coalesce("target_kind", _TARGET_KIND))
    return table.filter(cable_key(*TOPOCONFIG_ENDS).is_first_distinct()).select(*TOPOCONFIG.dtypes)


def _fabric_cables(fabric: Fabric) -> pl.DataFrame:
    """Aggregation nodes are listed too: OpenSM does not discover what the file leaves out."""
    nodes, links = INFINIBAND_NODES.arrange(fabric.nodes), fabric.links
    source, target = (nodes[fabric.link_ends[:, side]] for side in (0, 1))
    cables = links.select(
        "link",
        "source_port",
        "target_port",
        source_guid=source["guid"],
        target_guid=target["guid"],
        source_switch=source["kind"] == "switch",
        target_switch=target["kind"] == "switch",
        state=pl.when(pl.col("capacity_gbps") > 0).then(pl.lit("Active")).otherwise(pl.lit("Disabled")),
    )
    unfit = pl.any_horizontal(pl.col(*TOPOCONFIG_ENDS).is_null()) | ~(pl.col("source_switch") | pl.col("target_switch"))
    if (unwritable := cables.filter(unfit)).height:
        raise WorkbenchError(
            f"A topoconfig needs a switch, both GUIDs and both port numbers for every cable, which {fabric.name} lacks "
            f"for {some(unwritable['link'], 3)}. Read the fabric from ibnetdiscover, or write another format."
        )
    kept = pl.col("source_switch")
    switch_first = cables.select(
        "state",
        *(
            pl.when(kept).then(f"{end}_{part}").otherwise(f"{other}_{part}").alias(f"{end}_{part}")
            for end, other in (("source", "target"), ("target", "source"))
            for part in ("guid", "port")
        ),
        target_kind=pl.when(kept & pl.col("target_switch")).then(pl.lit("switch")).otherwise(pl.lit("hca")),
    )
    engines = nodes.drop_nulls("aggregation_guid").select(
        source_guid="guid",
        source_port="aggregation_port",
        target_guid="aggregation_guid",
        target_port=pl.lit(1, pl.Int64),
    )
    return pl.concat([switch_first, engines], how="diagonal").sort("source_guid", "source_port")


def _parse_lines(text: str, source: str) -> tuple[pl.DataFrame, list[Notice]]:
    """A row per line of data, and warnings."""
    lines = numbered_lines(text, source).with_columns(pl.col("text").str.replace_all("[\"']", "").str.strip_chars())
    rows = matching(lines, _LINE).with_columns(pl.col("source_port", "target_port").cast(pl.Int64))
    rows = rows.filter(pl.max_horizontal("source_port", "target_port") <= HIGHEST_PORT)
    notes = account_for_rest(
        lines,
        [rows],
        source,
        damaged=r"^0x|0x[0-9a-f]{4}|[0-9a-f]{12}|[,;\t]\s*(?:Any|Active)\b",
        expected="six fields: <guid>,<port>,<peer guid>,<peer port>,Any,Active",
        known=r"^[,;\s]*$|^sep=.$|^\W*source\W?_?guid",
    )
    states = {}
    for word in rows["state"].unique(maintain_order=True):
        close = difflib.get_close_matches(word.capitalize(), STATES, n=1, cutoff=0.9)  # Activ, but not Inactive.
        states[word], where = close[0] if close else word, line_list(rows.filter(state=word))
        if not close:
            text = f"Kept the unknown link state {word!r}, which counts as not active: {where}."
            notes.append(warning("unknown-state", text))
        elif word.capitalize() != close[0]:
            notes.append(warning("misspelt-state", f"Read the link state {word!r} as {close[0]!r}: {where}."))
    rows = rows.with_columns(
        pl.col("state").replace(states),
        pl.col("device_type").str.replace("(?i)^any$", "Any"),
        source_guid=canonical_guid(pl.col("source_guid")),
        target_guid=canonical_guid(pl.col("target_guid")),
    )
    return rows.with_columns(target_kind=_TARGET_KIND), notes


# A GUID and a port, then the peer's GUID or the gap that stands for it.
_MARK = (
    r"""^[ \t"']*(?:0x[0-9a-f]{5,16}|[0-9a-f]{12,16})[ ,;|\t"']+\d{1,3}(?:\.0)?[ ,;|\t"']+(?:0x|[0-9a-f]{8}|-|any)"""
)
FORMATS = (cabling_format("topoconfig", _MARK, topoconfig_sightings),)

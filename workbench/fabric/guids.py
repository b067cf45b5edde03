"""What InfiniBand adds to a fabric's tables, and finding nodes by any of their GUIDs."""

import polars as pl

from workbench.errors import ValidationError, WorkbenchError, suggest
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.interfaces import ETHERNET_LINKS
from workbench.fabric.schemas import TERMINALS
from workbench.tables import Column, Schema, TableLike, as_polars, row_faults

INFINIBAND_NODES = Schema(
    "fabric.nodes (InfiniBand)",
    "a switch or an HCA, with these columns beside the usual ones",
    Column("description", pl.String, "the node description, without padding"),
    Column("lid", pl.Int64, "the LID of a switch, or of an HCA's lowest cabled port"),
    Column("aggregation_guid", pl.String, "GUID of the switch's SHARP aggregation node"),
    Column("aggregation_port", pl.Int64, "the switch port behind which the aggregation node sits"),
    Column("generation", pl.String, "a SHARP switch's generation, such as Quantum-2, from that port's speed"),
    Column("peerless_ports", pl.String, "ports that are up although their peer did not answer, joined by commas"),
)

INFINIBAND_LINKS = Schema(
    "fabric.links (InfiniBand)",
    "a cable, lower end first, with these columns beside the usual ones",
    Column("rate", pl.String, "width and speed, such as 4xHDR; the slower one if its ends disagree"),
    Column("disputed_rate", pl.String, "the faster rate, if its ends disagree"),
    Column("possible_rate", pl.String, "the faster rate that iblinkinfo says both ends support"),
    Column("rate_assumed", pl.Boolean, "whether neither the source nor link_gbps= gave the rate"),
    Column("one_sided", pl.Boolean, "whether only one end lists a cable that both should"),
    Column("source_port_guid", pl.String, "port GUID at the source, if that is an HCA"),
    Column("target_port_guid", pl.String, "port GUID at the target, if that is an HCA"),
)

GUID_DIGITS = r"[0-9a-fA-F]{1,16}"


def canonical_guid(text: pl.Expr) -> pl.Expr:
    """`units.parse_guid` for a column; null where the text is no GUID."""
    digits = text.str.strip_chars().str.to_lowercase().str.extract(rf"^(?:0x|[shr]-)?({GUID_DIGITS})$")
    return "0x" + digits.str.zfill(16)


def guid_number(guid: pl.Expr) -> pl.Expr:
    """A canonical GUID as a number that is wide enough to add to and subtract from."""
    return guid.str.slice(2).str.to_integer(base=16, dtype=pl.Int128, strict=False)


def accept_with_guids(schema: Schema, table: TableLike) -> pl.DataFrame:
    """`schema.accept`, with its GUID columns checked and in the canonical spelling."""
    given = as_polars(table, schema.name)
    columns = [name for name in schema.dtypes if name.endswith("guid")]
    for name in set(columns) & set(given.columns):
        _refuse_numbers(given[name])
    frame, faults = schema.accept(given), []
    for name in columns:
        unreadable = pl.col(name).is_not_null() & canonical_guid(pl.col(name)).is_null()
        faults += row_faults(frame, unreadable, name, "{} is not a GUID", "Give up to 16 hexadecimal digits.")
    if faults:
        raise ValidationError(schema.name, faults)
    return frame.with_columns(canonical_guid(pl.col(name)).alias(name) for name in columns)


def _refuse_numbers(guids: pl.Series) -> None:
    if guids.dtype.is_numeric() and guids.count():
        raise WorkbenchError(f"Column {guids.name!r} holds numbers. Read GUIDs as text, since they are hexadecimal.")


def cable_ends(fabric: Fabric) -> pl.DataFrame:
    """A row per directed link, in that order: `row` (of nodes) and its port where it starts, and `peer_row`.

    A port has a number as `port` or a name as `interface`, and may have a `port_guid`.
    """
    links = ETHERNET_LINKS.arrange(INFINIBAND_LINKS.arrange(fabric.links)).with_row_index("link_row")
    sides = [
        links.select(
            "link",
            "capacity_gbps",
            directed_link=pl.col("link_row").cast(pl.Int64) * 2 + side,
            row=pl.Series(fabric.link_ends[:, side], dtype=pl.Int64),
            port=f"{end}_port",
            interface=f"{end}_interface",
            port_guid=f"{end}_port_guid",
            peer_row=pl.Series(fabric.link_ends[:, 1 - side], dtype=pl.Int64),
        )
        for side, end in enumerate(("source", "target"))
    ]
    return pl.concat(sides).sort("directed_link")


def guid_rows(fabric: Fabric, guids: pl.Series, plus: pl.Series | int = 0) -> pl.Series:
    """The row of `fabric.nodes` for each node, port or aggregation node GUID; null if there is none.

    Where the source gave no port GUIDs, an HCA's port is taken to have the node's GUID plus the port number, as on
    older HCAs. A GUID that the fabric states always comes before such a guess. `plus` is added to each GUID first.
    """
    nodes = INFINIBAND_NODES.arrange(fabric.nodes).with_columns(row=pl.int_range(pl.len()))
    ends = cable_ends(fabric).join(nodes.filter(pl.col("kind").is_in(TERMINALS)).select("row", "guid"), on="row")
    guessed = guid_number(canonical_guid(pl.col("guid"))) + pl.col("port")
    stated = [(nodes, "guid"), (ends, "port_guid"), (nodes, "aggregation_guid")]
    known = pl.concat(
        [table.select("row", number=guid_number(canonical_guid(pl.col(column)))) for table, column in stated]
        + [ends.filter(pl.col("port_guid").is_null()).select("row", number=guessed)]
    ).unique("number", keep="first", maintain_order=True)
    wanted = guids.cast(pl.String).to_frame("guid").select(number=guid_number(canonical_guid(pl.col("guid"))) + plus)
    return wanted.join(known, on="number", how="left", maintain_order="left")["row"]


def locate_guids(table: TableLike, fabric: Fabric, column: str = "guid") -> pl.DataFrame:
    """Which node and host each GUID in a table belongs to.

    Node GUIDs, port GUIDs and aggregation node GUIDs all match, in any spelling.

    Args:
        table: Any table with GUIDs as text.
        fabric: InfiniBand cabling.
        column: The column that holds the GUIDs.

    Returns:
        The table with `node` and `host` added; they are null where the fabric has no such GUID.

    Example:
        >>> fabric = wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
        >>> members = wb.read_sharp_jobs("data/infiniband/sharp-jobs.json").members
        >>> wb.locate_guids(members, fabric).select("guid", "host").row(0)
        ('0x0200000000300060', 'gpu06')
    """
    check_fabric(fabric)
    frame = as_polars(table, "table")
    if column not in frame.columns:
        raise WorkbenchError(f"The table has no column {column!r}. {suggest(column, frame.columns)}")
    _refuse_numbers(frame[column])
    rows, nodes = guid_rows(fabric, frame[column]), fabric.nodes
    return frame.with_columns(nodes["node"].gather(rows), nodes["host"].gather(rows))

"""The table of port counters, and the names that the tools give each counter."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

import polars as pl

from workbench.fabric.guids import canonical_guid
from workbench.tables import UTC_TIME, Column, Schema

BYTES_PER_WORD = 4
ALL_PORTS = 255


class Counter(NamedTuple):
    """`bits` is its width in PortCounters, where it sticks at its highest value. Extended counters have 64."""

    column: str
    bits: int
    meaning: str
    names: tuple[str, ...]


TRAFFIC = (
    Counter("xmit_bytes", 32, "PortXmitData, times 4", ("XmitData", "XmtData", "MBOut")),
    Counter("rcv_bytes", 32, "PortRcvData, times 4", ("RcvData", "MBIn")),
    Counter("xmit_packets", 32, "packets sent", ("XmitPkts", "XmtPkts", "XmitPackets", "PckOut")),
    Counter("rcv_packets", 32, "packets received", ("RcvPkts", "RcvPackets", "PckIn")),
)
EVENTS = (
    Counter("xmit_wait_ticks", 32, "PortXmitWait: ticks with data to send and no credit", ("XmitWait", "XmtWait")),
    Counter("link_downs", 8, "times that the link went down", ("LinkDowned", "LinkDown")),
    Counter("link_recoveries", 8, "times that it retrained without going down", ("LinkErrorRecovery", "LinkRecovers")),
    Counter("symbol_errors", 16, "errors on a lane", ("SymbolError", "SymbolErrors")),
    Counter("rcv_errors", 16, "packets that arrived damaged", ("RcvErrors",)),
    Counter("integrity_errors", 4, "bursts of physical errors", ("LocalLinkIntegrityErrors", "LinkIntegrityErrors")),
    Counter(
        "remote_errors", 16, "packets damaged on an earlier link", ("RcvRemotePhysicalErrors", "RcvRemotePhysErrors")
    ),
    Counter("relay_errors", 16, "packets that could not be forwarded", ("RcvSwitchRelayErrors", "RcvSwRelayErrors")),
    Counter("overrun_errors", 4, "buffer overruns", ("ExcessiveBufferOverrunErrors", "ExcBufOverrunErrors")),
    Counter(
        "xmit_discards",
        16,
        "packets dropped because the port was down or congested",
        ("XmitDiscards", "XmtDiscards", "XmitDiscard"),
    ),
    Counter(
        "xmit_constraint_errors", 8, "packets not sent, by partition", ("XmitConstraintErrors", "XmtConstraintErrors")
    ),
    Counter("rcv_constraint_errors", 8, "packets not accepted, by partition", ("RcvConstraintErrors",)),
    Counter("vl15_dropped", 16, "management packets dropped", ("VL15Dropped",)),
)
COUNTER_COLUMNS = [counter.column for counter in (*TRAFFIC, *EVENTS)]

PORT_COUNTERS = Schema(
    "wb.read_counters()",
    "one reading of a port; or, with no port, of all that ibqueryerrors checked and did not list",
    Column("file", pl.String, "the file that holds it"),
    Column("time", UTC_TIME, "when it was read, if the file says"),
    Column("guid", pl.String, "GUID of the node or of its port; null where the tool gives only a LID"),
    Column("lid", pl.Int64, "the LID, where the tool gives that"),
    Column("host", pl.String, "for node_exporter, the host; if the scrape names none, the file's name up to a dot"),
    Column("device", pl.String, "for node_exporter, the HCA, such as mlx5_0"),
    Column("port", pl.Int64, "the port number"),
    *(Column(counter.column, pl.Float64, counter.meaning) for counter in TRAFFIC),
    *(Column(counter.column, pl.Int64, counter.meaning) for counter in EVENTS),
    Column("saturated", pl.List(pl.String), "the counters that are stuck at their highest value"),
    Column("ports_checked", pl.Int64, "in the row with no port, how many ports ibqueryerrors checked"),
    Column("nodes_checked", pl.Int64, "the same for nodes"),
)

_BY_NAME = {name.lower(): counter for counter in (*TRAFFIC, *EVENTS) for name in counter.names}
_DECORATION = re.compile(r"^infiniband_|_[uf]_.*$|^port_?|_|\s|counter|ext(?:ended)?$")
_DATES = ("%a %b %d %H:%M:%S %Y", "%a %d %b %Y %H:%M:%S", "%a %b %d %I:%M:%S %p %Y", "%a %d %b %Y %I:%M:%S %p")


def counter_named(name: str) -> Counter | None:
    return _BY_NAME.get(_DECORATION.sub("", name.strip().lower()))


def counter_table(ports: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    """`PORT_COUNTERS` from a row per port, with its `record` and the columns that name it, and a row per value.

    A value has its port's `record`, its `name` and `value` as printed, and whether it is known to be `wide`.
    """
    known = {name: counter for name in values["name"].unique() if (counter := counter_named(name))}
    names = pl.DataFrame(
        [(name, counter.column, 2**counter.bits - 1) for name, counter in known.items()],
        {"name": pl.String, "column": pl.String, "highest": pl.Float64},
        orient="row",
    )
    values = values.join(names, on="name").with_columns(pl.col("value").cast(pl.Float64))
    # Where a tool prints a counter in both widths, the wide one is the larger.
    values = values.sort("value", "wide").unique(["record", "column"], keep="last")
    stuck = (pl.col("value") == pl.col("highest")) & ~pl.col("wide")
    columns = {name: pl.col("value").filter(pl.col("column") == name).first() for name in COUNTER_COLUMNS}
    counts = values.group_by("record").agg(**columns, saturated=pl.col("column").filter(stuck).sort())
    table = ports.join(counts, on="record", how="left", maintain_order="left").with_columns(
        pl.col("xmit_bytes", "rcv_bytes") * BYTES_PER_WORD,
        pl.col([counter.column for counter in EVENTS]).clip(upper_bound=2.0**62),
        pl.col("saturated").fill_null([]),
    )
    table = PORT_COUNTERS.arrange(table).select(*PORT_COUNTERS.dtypes)
    return table.with_columns(guid=canonical_guid(pl.col("guid")))


def printed_times(lines: pl.DataFrame) -> pl.DataFrame:
    """`line` and `time` of each line that holds only a date, as `date`, `date -Is` or `date +%s` print it.

    A time that names no offset is taken as UTC. Only differences between readings are used, so that does no harm.
    """
    bare = lines.with_columns(pl.col("text").str.strip_chars("# \t"))
    dated = bare.filter(
        pl.col("text").str.contains(r"^(?:[0-9]{10}(?:\.[0-9]+)?|.{0,24}[0-9]:[0-9]{2}:[0-9]{2}.{0,24})$")
    )
    return dated.select("line", time=moments(dated["text"])).drop_nulls()


def moments(texts: pl.Series) -> pl.Series:
    """The time that each text spells, or null."""
    times = {text: _moment(text) for text in texts.drop_nulls().unique()}
    return texts.replace_strict(times, default=None, return_dtype=UTC_TIME).cast(UTC_TIME)


def _moment(text: str) -> datetime | None:
    """A date and time, or a count since the epoch of seconds, milliseconds, microseconds or nanoseconds."""
    if epoch := re.fullmatch(r"([0-9]{10})((?:[0-9]{3}){0,3})(\.[0-9]+)?", text):
        time = datetime.fromtimestamp(float(f"{epoch[1]}.{epoch[2]}0" if epoch[2] else text), UTC)
        return time if time.year < 2200 else None
    spellings: list[tuple[str, str | None]] = [(text.upper().replace("/", "-").replace(" UTC", "Z"), None)]
    spellings += [(re.sub(r" (?![AP]M)[A-Z]{2,5}\b", "", text), pattern) for pattern in _DATES]
    for spelt, pattern in spellings:
        try:
            time = datetime.strptime(spelt, pattern) if pattern else datetime.fromisoformat(spelt)
        except ValueError:
            continue
        if 1970 < time.year < 2200:
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return None

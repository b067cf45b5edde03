"""UFM's telemetry: the CSV of its endpoint, or the JSON messages of its streaming plugin.

    timestamp,source_id,node_guid,port_guid,port_num,PortXmitDataExtended,LinkDownedCounterExtended
    {"values": [{"timestamp": 1709652347161873, "port_guid": "0x...", "port_num": 1, "Infiniband_MBOut_u_Gb": 4086720}]}

Despite its name, `Infiniband_MBOut` is documented as PortXmitData, in words of 4 bytes. Some streams carry bytes under
that name. Their packet counts give them away, and they are read as bytes with a warning.
"""

import json
import re
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.guids import canonical_guid
from workbench.formats.counters.table import BYTES_PER_WORD, counter_named, counter_table, moments
from workbench.formats.format import COUNTERS, Content, Format
from workbench.formats.infiniband.lines import parse_saved_json
from workbench.formats.text_tables import split_cells
from workbench.limits import check_limit
from workbench.notices import Notice, warning

_HEADER = r"^[^\n{}:]*(?:port|node)_?\s?guid[^\n{}:]*$"
_GUIDS, _PORTS = ("nodeguid", "portguid"), ("portnum", "portnumber")
_MANAGEMENT_PACKET_BYTES, _LARGEST_PACKET_BYTES = 288, 4300
_UNSET = ("", "n/a", "na", "nan", "null", "none", "-1")


def parse_ufm_telemetry(content: Content) -> tuple[pl.DataFrame, list[Notice]]:
    """`PORT_COUNTERS`, and warnings."""
    source = content.source
    is_json = re.search(r'^\s*\[?\s*\{\s*"', content.text, re.MULTILINE)
    table = _json_table(content) if is_json else _csv_table(content)
    table = table.with_columns(pl.exclude("place").str.strip_chars()).with_row_index("record")
    folded = {re.sub(r"[_\s]", "", name.lower()): name for name in table.columns}
    guids, numbers = ([folded[key] for key in keys if key in folded] for keys in (_GUIDS, _PORTS))
    names = [name for name in table.columns if counter_named(name)]
    if not (guids and numbers and names):
        raise WorkbenchError(
            f"{source} has the fields {some(table.columns[2:], 8)}. UFM's telemetry needs port_guid or node_guid, "
            "port_num, and counters such as PortXmitDataExtended."
        )
    stamp = folded.get("timestamp")
    ports = table.select(
        "record",
        guid=pl.coalesce(canonical_guid(pl.col(name)) for name in guids),
        port=pl.col(numbers[0]).str.extract(r"^([0-9]{1,3})(?:\.0)?$").cast(pl.Int64),
        time=moments(table[stamp]) if stamp else None,
    )
    _refuse(table, ports["guid"].is_null(), guids[0], "a GUID; a spreadsheet may have turned it into a number", source)
    _refuse(table, ports["port"].is_null(), numbers[0], "a port number", source)
    if stamp:
        unreadable = ports["time"].is_null() & (table[stamp] != "")
        _refuse(table, unreadable, stamp, "a year-first time or a count since the epoch", source)

    values = []
    for name in names:
        cells = table[name]
        is_set = ~cells.str.to_lowercase().is_in(_UNSET).fill_null(True)
        _refuse(table, is_set & ~cells.str.contains(r"^[0-9]{1,20}(?:\.0*)?$"), name, "a whole count", source)
        wide = re.search("ext(?:ended)?$|^infiniband", name, re.IGNORECASE) is not None
        values.append(
            table.filter(is_set).select("record", name=pl.lit(name), value=pl.col(name).cast(pl.Float64), wide=wide)
        )
    counters = counter_table(ports, pl.concat(values))
    renamed = [name for name in names if re.search("MB(?:Out|In)", name, re.IGNORECASE)]
    if not (renamed and _counts_bytes(counters)):
        return counters, []
    text = f"Read {some(renamed)} as bytes: as words of 4 bytes, they would not fit the packet counts."
    return counters.with_columns(pl.col("xmit_bytes", "rcv_bytes") / BYTES_PER_WORD), [warning("bytes-not-words", text)]


def _counts_bytes(counters: pl.DataFrame) -> bool:
    """Taken for words, bytes give packets past the largest there is, or idle ports four management packets in each."""
    sizes = (
        counters.filter(pl.col("xmit_packets") > 0).select(pl.col("xmit_bytes") / pl.col("xmit_packets")).to_series()
    )
    is_oversized = (sizes > _LARGEST_PACKET_BYTES).sum() > len(sizes) / 4
    return (
        is_oversized
        or (sizes == BYTES_PER_WORD * _MANAGEMENT_PACKET_BYTES).sum() > (sizes == _MANAGEMENT_PACKET_BYTES).sum()
    )


def _refuse(table: pl.DataFrame, bad: pl.Series, column: str, what: str, source: str) -> None:
    if bad.any():
        place, cell = table.filter(bad).select("place", column).row(0)
        raise WorkbenchError(f"{source}, {place}: {column} {cell!r:.40} is not {what}. Give the file as UFM sent it.")


def _csv_table(content: Content) -> pl.DataFrame:
    """Every cell as text, and each row's `place`."""
    text = content.text
    header_line = re.search(_HEADER, text, re.IGNORECASE | re.MULTILINE)
    if not header_line:
        raise WorkbenchError(f"{content.source} is neither JSON nor a CSV file with a column of GUIDs. Fetch it again.")
    check_limit("table_rows", text.count("\n"), f"The number of lines in {content.source}")
    above = text.count("\n", 0, header_line.start())
    header, lines = split_cells(text.split("\n")[above:], content.source)
    rows = {
        line: cells for line, cells in enumerate(lines, above + 2) if any(map(str.strip, cells)) and cells != header
    }
    for line, cells in rows.items():
        if len(cells) < len(header) - (not header[-1]) or any(cells[len(header) :]):
            problem = f"there are {len(cells)} fields, but the header has {len(header)}"
            raise WorkbenchError(f"{content.source}, line {line}: {problem}. Fetch it again.")
    named = {name.strip(): at for at, name in enumerate(header) if name.strip() not in ("", "place", "record")}
    columns = {"place": [f"line {line}" for line in rows]}
    columns |= {name: [cells[at] for cells in rows.values()] for name, at in named.items()}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def _json_table(content: Content) -> pl.DataFrame:
    """One message, a list of them, or one on each line."""
    lines = content.text.strip().split("\n")
    if len(lines) > 1 and all(re.fullmatch(r"\s*(?:\{.*\})?\s*", line) for line in lines):
        trees = [parse_saved_json(line, f"A line of {content.source}") for line in lines if line.strip()]
    else:
        trees = [parse_saved_json(content.text, content.source)]
    records = [record for tree in trees for record in _records(tree)]
    check_limit("table_rows", len(records), content.source)
    names = dict.fromkeys(name for record in records for name in record if name not in ("place", "record"))
    columns = {"place": [f"record {number}" for number in range(1, len(records) + 1)]}
    columns |= {name: [_cell(record.get(name)) for record in records] for name in names}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def _records(tree: Any) -> list[dict[str, Any]]:
    if isinstance(tree, list):
        return [record for item in tree for record in _records(item)]
    if not isinstance(tree, dict):
        return []
    stamp = {"timestamp": tree["timestamp"]} if "timestamp" in tree else {}
    return [stamp | record for record in _records(tree["values"])] if "values" in tree else [tree]


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


_MARK = r'"port_num(?:ber)?"\s*:|^[^\n{}:]*(?:guid[^\n{}:]*port[_ ]?num|port[_ ]?num[^\n{}:]*guid)'
FORMATS = (Format("UFM's telemetry, as CSV or JSON", COUNTERS, _MARK, parse_ufm_telemetry),)

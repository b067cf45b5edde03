"""Cable lists: a row per cable in a CSV file, a workbook or a dataframe. NetBox's import and export are such lists.

A Device,A Port,Z Device,Z Port,Speed
gpu01,eth1,leaf1,swp1,400G
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.networks import NETWORKS
from workbench.fabric.schemas import SCALE_UP
from workbench.files import is_path
from workbench.formats.cabling import quantities
from workbench.formats.cabling.ethernet import build_fabric
from workbench.formats.cabling.headings import (
    Layout,
    checked_columns,
    device_columns,
    find_layout,
    is_heading_of_end,
    no_header,
)
from workbench.formats.cabling.panels import PATCHED, paired, part_of, split_breakouts, through_panels
from workbench.formats.cabling.sheets import (
    WORKBOOK_MARK,
    Sheet,
    frame_sheet,
    head_rows,
    is_table,
    separator_of,
    sheets_of,
)
from workbench.formats.cabling.shorthand import one_per_cable, with_ports_apart
from workbench.formats.cabling.table import CABLES, DEVICES, ENDS, Cabling, combined, for_each_value, typed
from workbench.formats.cabling.whole_list import is_whole_list, read_whole_list
from workbench.formats.format import FABRIC, Content, Format, checked_options
from workbench.notices import Notice, assumption, warning
from workbench.wording import counted

_NO_DEVICE = (
    r"(?i)^(?:site|n/?a|n/?c|tbd|none|null|nan|spare|unused|reserved|empty|not connected|[-:?\u2013\u2014]+|#.*)$"
)
_DITTO = r"""(?i)^(?:["'\u201c\u201d\u3003]+|ditto|same(?: as above)?)$"""
_NO_PORT = r"(?i)^(?:n/?a|none|null|nan|tbd|[-?\u2013\u2014]+)$"
_DATE = r"(?i)^(?:[0-9]{4}-[0-9]{2}-[0-9]{2}\b.*|[0-9]{1,2}-(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*)$"
_DOWN = (
    r"(?i)^(?:(?:(?:admin\w*|link|oper)\W?)?down|(?:err\W?)?disabled|not\W?(?:connect(?:ed)?|present)"
    r"|false|no|0|off|shutdown|failed|faulty|disconnected|unplugged|removed|decommissioned|inactive)$"
)
_MANAGEMENT = r"(?i)^(?:management|mgmt|oob|out.of.band|bmc|ipmi)\b"
_INFINIBAND_WORD = r"(?i)(?:^|[^a-wyz])[qfehnx]dr\b|infiniband"
_UP = r"(?i)^(?:up|enabled|true|yes|1|on|ok|connected|active|installed|done)$"
_NO_NETWORK_PORT = r"(?i)^(?:psu?|pwr|power|outlet|inlet|feed|con(?:sole)?|tty)(?:[^a-z]|$)"
_PANEL = r"(?i)patch|panel|(?:^|[^a-z])(?:pp|odf)(?:[^a-z]|$)"
_PROTOCOLS = {"ib": "infiniband", "ethernet": "roce", "eth": "roce", "nvlink": SCALE_UP} | {
    name: name for name in NETWORKS
}
_RATES = ("rate_gbps", "rate_mbps", "rate_kbps", "rate_bps", "rate")
_UNIT_NAMES = {"gbps": "Gb/s", "mbps": "Mb/s", "kbps": "kb/s", "bps": "b/s"}


class _DelimitedFormat(Format):
    def matches(self, content: Content) -> int:
        """Headers are too varied for a pattern. One with only two ends may as well be that of a table of flows."""
        separator = separator_of(content.lenient_text)
        layout = find_layout(head_rows(content.lenient_text, separator)) if separator else None
        return int(layout is not None and (layout.has_ports or any(rate in layout.position for rate in _RATES)))

    def resembles(self, content: Content) -> bool:
        """Whether it is a table at all, so that a message should list its columns."""
        return separator_of(content.lenient_text) is not None and not re.match(r"\s*[\[{<]", content.lenient_text)


def _read_files(contents: Sequence[Content], source: str, *, columns: Any = None, **options: Any) -> Fabric:
    columns = checked_columns(columns)
    sheets = [sheet for content in contents for sheet in sheets_of(content, columns)]
    return _read_sheets(sheets, source, columns, **options)


def read_table(table: Any, *, columns: Any = None, **options: Any) -> Fabric:
    return _read_sheets([frame_sheet(table, "The table")], "table", checked_columns(columns), **options)


def is_inventory(content: Content) -> bool:
    separator = separator_of(content.lenient_text)
    return separator is not None and device_columns(head_rows(content.lenient_text, separator)) is not None


def read_inventory(devices: Any) -> Cabling:
    """The roles and racks in a file or a dataframe with a row per device."""
    if not is_path(devices) and not is_table(devices):
        raise WorkbenchError(f"devices is a file, a table or a dict such as {{'gpu*': 'host'}}, not {devices!r:.60}.")
    sheets = sheets_of(Content.of(devices), None) if is_path(devices) else [frame_sheet(devices, "devices")]
    found = [inventory for sheet in sheets if (inventory := _inventory(sheet))]
    if not found:
        raise WorkbenchError("devices has no header with a name and a role. Call the two columns device and role.")
    return combined(found)


def _inventory(sheet: Sheet) -> Cabling | None:
    found = device_columns(sheet.head)
    return Cabling(devices=typed(sheet.below(*found).drop_nulls("device"), DEVICES)) if found else None


def _read_sheets(sheets: list[Sheet], source: str, columns: Mapping[str, str] | None, **options: Any) -> Fabric:
    if len(sheets) == 1 and columns is None and (layout := find_layout(sheets[0].head)) and is_whole_list(layout):
        return read_whole_list(sheets[0], layout, **checked_options(read_whole_list, options))
    return build_fabric(_parse_sheets(sheets, columns), source, **checked_options(build_fabric, options))


def _parse_sheets(sheets: Sequence[Sheet], columns: Mapping[str, str] | None) -> Cabling:
    """Each sheet is a list of cables or of devices. Any other is passed over, with a warning."""
    lists, inventories, skipped = [], [], []
    for sheet in sheets:
        if layout := find_layout(sheet.head, columns):
            lists.append(parse_rows(sheet, layout))
        elif inventory := _inventory(sheet):
            inventories.append(inventory)
        else:
            skipped.append(sheet)
    if not lists:
        if not sheets:
            raise WorkbenchError("The workbook is empty. Check that it is the right file.")
        if inventories and not columns:
            raise WorkbenchError(f"{sheets[0].place} lists devices, not cables. Give the cables, and this as devices=.")
        largest = max(skipped or sheets, key=lambda sheet: sheet.cells.height)
        raise no_header(largest.place, largest.head, columns)
    passed = [
        warning("skipped-sheet", f"Skipped {sheet.place}, which has no header of a cable list.") for sheet in skipped
    ]
    cabling = combined(
        [
            Cabling(notices=passed),
            *inventories,
            *(replace(one, cables=one.cables.clear().select(*CABLES)) for one in lists),
        ]
    )
    cables, devices, respelt = _in_one_case(pl.concat([one.cables for one in lists]), cabling.devices)
    cables, notices = through_panels(_with_untyped_panels(cables, devices), {})
    return Cabling(typed(split_breakouts(cables), CABLES), devices, [*cabling.notices, *respelt, *notices], True)


def parse_rows(sheet: Sheet, layout: Layout) -> Cabling:
    """One sheet, as it stands. Its cables are `PATCHED`."""
    notices: list[Notice] = []
    rows = sheet.below(layout.row, layout.position)
    absent = [end + part for end in ENDS for part in ("_port", "_interface", "_slot", "_role", "_part", "_rack")]
    absent += ["status", "protocol", "tier", "cable_type", "length_unit", "count"]
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent if name not in rows.columns)
    if sheet.row_word != "edge":  # A graph's node may well be called NA.
        _refuse_second_table(rows, sheet)
        rows = with_ports_apart(_with_both_ends(rows, sheet, notices))
    rows = one_per_cable(_with_ports(rows, sheet, layout), sheet, notices)
    rows = rows.with_columns(
        gbps=_rates(rows, sheet, layout, notices),
        down=_is_down(rows, sheet, notices),
        protocol=_protocols(rows, layout),
        management=(pl.col("tier") == "management")
        | for_each_value(rows["protocol"], lambda text: text.str.contains(_MANAGEMENT)),
        **_lengths_and_delays(rows, sheet, notices),
    )
    devices = pl.concat(
        rows.select(
            device=end, role=f"{end}_role", rack=f"{end}_rack", hint=pl.lit(_hint(layout, end), pl.String)
        ).unique(maintain_order=True)
        for end in ENDS
    )
    if unread := layout.unread():
        text = f"The columns {some(dict.fromkeys(unread), 12)} are not read."
        notices.append(assumption("unread-columns", text, "Pass columns= if one holds a port, a rate or a role."))
    return Cabling(_with_legs(typed(rows, PATCHED), layout), typed(devices, DEVICES), notices, True)


def _refuse_second_table(rows: pl.DataFrame, sheet: Sheet) -> None:
    """Its header would pass for a cable, and its columns may be in another order."""
    for end in ENDS:
        is_wordy = for_each_value(
            rows[f"{end}_port"], lambda text: text.str.contains(r"(?i)^\D*(?:port|interface)\D*$")
        )
        wordy = rows.filter(is_wordy).select("line", device=end, port=f"{end}_port").drop_nulls()
        for line, device, port in wordy.unique(["device", "port"], maintain_order=True).rows():
            if is_heading_of_end(device, port):
                raise WorkbenchError(
                    f"{sheet.where(rows.filter(line=line))} starts another table, with the headings {device!r} and "
                    f"{port!r}. Put each table in a sheet or a file of its own, and give them together."
                )


def _with_both_ends(rows: pl.DataFrame, sheet: Sheet, notices: list[Notice]) -> pl.DataFrame:
    """An empty device beside a port is a merged cell. A row with one end, as for a spare port, is no cable."""
    for end, far in (ENDS, ENDS[::-1]):
        rows = rows.with_columns(pl.when(~pl.col(end).str.contains(_DITTO)).then(end))
        is_circuit = part_of(pl.coalesce(f"{end}_part", f"{end}_role")) == "other"
        rows = rows.with_columns(pl.coalesce(end, pl.when(is_circuit).then(pl.lit("a circuit"))))
        is_merged = pl.col(end).is_null() & pl.col(f"{end}_port").is_not_null() & pl.col(far).is_not_null()
        if (merged := rows.filter(is_merged)).height:
            text = f"{sheet.where(merged)}: a port has no device, so took that of the row above."
            notices.append(warning("merged-cells", text, "Fill in the devices."))
            rows = rows.with_columns(pl.when(is_merged).then(pl.col(end).forward_fill()).otherwise(end))
    is_cable = pl.Series(rows.select(pl.all_horizontal(pl.col(ENDS).is_not_null())))
    for end in ENDS:
        is_cable &= ~for_each_value(rows[end], lambda name: name.str.contains(_NO_DEVICE)).fill_null(True)
    if (others := rows.filter(~is_cable)).height:
        text = f"Skipped {counted(others.height, 'row')} without a device at both ends: {sheet.where(others)}."
        notices.append(warning("skipped-lines", text))
    return rows.filter(is_cable)


def _with_ports(rows: pl.DataFrame, sheet: Sheet, layout: Layout) -> pl.DataFrame:
    """A port takes its slot's name, and each end gets its `part`."""
    for end in ENDS:
        name = pl.coalesce(f"{end}_port", f"{end}_interface")
        # A fabric's own tables call a host's port "gpu01 eth1", and wb.write_table guards formulas with an apostrophe.
        device = pl.coalesce(pl.col(end).str.strip_suffix(" " + pl.col(f"{end}_interface")), end)
        rows = rows.with_columns(device.str.replace(r"^'([=+@-])", "${1}"), name.alias(f"{end}_port"))
        port, slot = (for_each_value(rows[end + name], _port_text) for name in ("_port", "_slot"))
        if (dates := rows.filter(for_each_value(port, lambda text: text.str.contains(_DATE)))).height:
            raise WorkbenchError(
                f"{sheet.where(dates)}: the port {dates[f'{end}_port'][0]!r} is a date, as a spreadsheet makes of 1/1. "
                "Format the column as text, and enter the ports again."
            )
        if layout.heading(f"{end}_port") == "hcaport":  # NVIDIA counts a host's HCAs from 1.
            port = ("mlx5_" + (port.cast(pl.Int64, strict=False) - 1).cast(pl.String)).fill_null(port)
        kind = rows[f"{end}_part"].fill_null(rows[f"{end}_role"])
        is_untyped_other = kind.is_null() & for_each_value(port, lambda text: text.str.contains(_NO_NETWORK_PORT))
        is_power = for_each_value(rows["cable_type"], lambda text: text.str.contains("(?i)^power"))
        part = pl.coalesce(for_each_value(kind, part_of), pl.when(is_untyped_other | is_power).then(pl.lit("other")))
        # NetBox's side_a_type is the type of the port, and no role.
        is_role = ~for_each_value(rows[f"{end}_role"], lambda text: text.str.contains(r"(?i)^\w+\.\w+$|interface|peer"))
        rows = rows.with_columns(
            (slot + "/" + port).fill_null(port).alias(f"{end}_port"),
            part.alias(f"{end}_part"),
            pl.when(is_role).then(f"{end}_role"),
        )
    return rows


def _port_text(text: pl.Expr) -> pl.Expr:
    """Without the apostrophe that keeps a spreadsheet from reading it as a date, or a number's `.0`."""
    return pl.when(~text.str.contains(_NO_PORT)).then(text.str.strip_prefix("'").str.replace(r"^([0-9]+)\.0$", "${1}"))


def _rates(rows: pl.DataFrame, sheet: Sheet, layout: Layout, notices: list[Notice]) -> pl.Expr:
    """Where each end has its own, the slower."""
    field = next((field for field in _RATES if field in rows.columns), None)
    if field is None:
        return pl.lit(None, pl.Float64)
    fields = [name for name in (field, f"other_{field}") if name in rows.columns]
    return pl.min_horizontal(_column_rates(rows, name, sheet, layout, notices) for name in fields)


def _column_rates(rows: pl.DataFrame, field: str, sheet: Sheet, layout: Layout, notices: list[Notice]) -> pl.Expr:
    heading, unit = layout.headings[layout.position[field]], field.partition("rate")[2].strip("_")
    if unit and re.search(r"[GMK]B(?:/s|ps)", heading):
        text = f"The rates under {heading!r} may be in bytes: took them for {_UNIT_NAMES[unit]}."
        notices.append(warning("rate-unit", text, "If they are bytes, multiply them by 8."))
    if not unit and layout.heading("source") == "startdevice":  # UFM's and sonic-mgmt's lists.
        unit = "mbps"
    bare = for_each_value(rows[field], lambda text: quantities.bare_rate(text, unit))
    if not unit and bare.count():
        unit = quantities.likely_rate_unit(bare.drop_nulls())
        text = f"The rates under {heading!r} have no unit: took them for {_UNIT_NAMES[unit]}."
        hint = f"Pass columns={{'rate_gbps': {heading!r}}}, or 'rate_mbps'."
        is_doubtful = unit in ("gbps", "bps") or (unit == "mbps" and ((bare > 0) & (bare < 1000)).any())
        notices.append((warning if is_doubtful else assumption)("rate-unit", text, hint))
    gbps = for_each_value(rows[field], quantities.rate_with_unit)
    gbps = gbps.fill_null((bare * quantities.GBPS_OF_UNIT[unit or "gbps"]).round(9))
    if (unread := rows.filter(gbps.is_null(), pl.col(field).is_not_null())).height:
        text = f"{sheet.where(unread)}: {some(unread[field].unique(maintain_order=True), 3)} is no rate."
        notices.append(warning("unread-rate", text, "Write one such as 400G."))
    return pl.lit(gbps)


def _is_down(rows: pl.DataFrame, sheet: Sheet, notices: list[Notice]) -> pl.Series:
    is_down = for_each_value(rows["status"], lambda text: text.str.contains(_DOWN))
    is_up = for_each_value(rows["status"], lambda text: text.str.contains(_UP))
    if (others := rows.filter(~is_down & ~is_up)).height:
        words = some(others["status"].unique(maintain_order=True))
        notices.append(
            warning("cable-status", f"Took the cables with the status {words} for live: {sheet.where(others)}.")
        )
    return is_down


def _protocols(rows: pl.DataFrame, layout: Layout) -> pl.Expr:
    """As stated, or InfiniBand where the header is UFM's or NVIDIA's for it, or a rate or cable is named so."""
    stated = for_each_value(
        rows["protocol"], lambda text: text.str.to_lowercase().replace_strict(_PROTOCOLS, default=None)
    )
    is_infiniband = "hcaport" in map(layout.heading, ("source_port", "target_port"))
    is_infiniband |= any(heading.lower().startswith("#fields") for heading in layout.headings)
    for field in {"rate", "cable_type"} & set(rows.columns):
        named = rows.filter(for_each_value(rows[field], lambda text: text.str.contains(_INFINIBAND_WORD)))
        # A cable sold as HDR carries Ethernet too.
        on_ethernet = pl.any_horizontal(pl.col("source_port", "target_port").str.contains("(?i)^(?:swp[0-9]|ethernet)"))
        is_infiniband |= named.filter(~on_ethernet.fill_null(False)).height > 0
    inner = pl.when(pl.col("tier").is_in([SCALE_UP, "internal"])).then(pl.lit(SCALE_UP))
    return pl.coalesce(inner, stated, pl.lit("infiniband" if is_infiniband else None, pl.String))


def _lengths_and_delays(rows: pl.DataFrame, sheet: Sheet, notices: list[Notice]) -> dict[str, pl.Series]:
    found: dict[str, tuple[str, pl.Series]] = {}
    if field := next((field for field in ("length_m", "length_ft", "length") if field in rows.columns), None):
        unit = pl.coalesce("length_unit", pl.lit(field.partition("_")[2] or "m"))
        found["length_m"] = field, rows.select(quantities.metres(pl.col(field), unit)).to_series()
    if "latency_us" in rows.columns:
        found["latency_us"] = "latency_us", for_each_value(rows["latency_us"], quantities.decimal)
    for column, values in found.values():
        if (unread := rows.filter(values.is_null(), pl.col(column).is_not_null())).height:
            text = f"{sheet.where(unread)}: left out the {column.partition('_')[0]} {unread[column][0]!r:.40}."
            notices.append(warning("unread-number", text, "Write a plain number, such as 1200 or 1.2."))
    return {name: values for name, (_, values) in found.items()}


def _hint(layout: Layout, end: str) -> str | None:
    """What the headings call the devices at one end. Both are often a "hostname"."""
    own, other = (layout.heading(side) for side in (ENDS if end == "source" else ENDS[::-1]))
    if re.search("switch|leaf", own):
        return "switch"
    is_host = "server" in own or ("host" in own and "host" not in other) or "hca" in layout.heading(f"{end}_port")
    return "host" if is_host else None


def _with_legs(cables: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """NetBox's export joins the several ends of a cable with commas, and may follow a name with its label."""
    if not layout.heading("source_port").startswith("termination"):
        return cables
    cables = cables.with_columns(pl.col("source_port", "target_port").str.replace_all(r" \([^()]*\)(,|$)", "${1}"))
    is_split = pl.any_horizontal(pl.col("source_port", "target_port").str.contains(",")).fill_null(False)
    legs = []
    for row in cables.filter(is_split).iter_rows(named=True):
        sides = []
        for end in ENDS:
            devices, ports = ([name.strip() for name in (row[key] or "").split(",")] for key in (end, f"{end}_port"))
            if len(set(devices)) > 1 and len(set(ports)) > 1:
                raise WorkbenchError(
                    f"A cable ends at the ports {some(ports)} of {some(devices)}, and NetBox's export does not say "
                    "which is whose. Give the API's list of cables instead."
                )
            sides.append(
                [{end: device, f"{end}_port": port} for device in sorted(set(devices)) for port in sorted(set(ports))]
            )
        legs += [row | first | second | {"breakout": True} for first, second in paired(*sides)]
    return pl.concat([cables.filter(~is_split), typed(legs, PATCHED)])


def _in_one_case(cables: pl.DataFrame, devices: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, list[Notice]]:
    """`Leaf1` and `leaf1` are one device, under the spelling that comes first."""
    names = (
        pl.concat([cables["source"], cables["target"], devices["device"]]).unique(maintain_order=True).to_frame("name")
    )
    names = names.with_columns(first=pl.col("name").first().over(pl.col("name").str.to_lowercase()))
    spelt = dict(names.filter(pl.col("name") != pl.col("first")).rows())
    if not spelt:
        return cables, devices, []
    text = f"Names that differ only in letter case were taken for one device: {some(spelt, 3)}."
    return (
        cables.with_columns(pl.col(ENDS).replace(spelt)),
        devices.with_columns(pl.col("device").replace(spelt)),
        [warning("letter-case", text)],
    )


def _with_untyped_panels(cables: pl.DataFrame, devices: pl.DataFrame) -> pl.DataFrame:
    """Where ends have no type, a panel is known by its name or role, and its ports by being listed once a face."""
    panels = devices.filter(pl.any_horizontal(pl.col("device", "role").str.contains(_PANEL)))["device"].implode()
    ends = pl.concat(cables.select(device=end, port=f"{end}_port", part=f"{end}_part") for end in ENDS)
    if not ends.select((pl.col("device").is_in(panels) & pl.col("part").is_null()).any()).item():
        return cables
    is_again = ~pl.struct("device", "port").is_first_distinct()
    is_panel = pl.col("device").is_in(panels) & (
        is_again.any().over("device") | pl.col("device").str.contains("(?i)panel")
    )
    face = pl.when(is_panel).then(pl.when(is_again).then(pl.lit("rear")).otherwise(pl.lit("front")))
    parts = ends.select(pl.coalesce("part", face)).to_series()
    return cables.with_columns(source_part=parts[: cables.height], target_part=parts[cables.height :])


CABLE_LIST = _DelimitedFormat("a cable list or NetBox's cables, as CSV", FABRIC, read=_read_files, joins_files=True)
FORMATS = (
    CABLE_LIST,
    Format("a cable list, as XLSX", FABRIC, WORKBOOK_MARK, _read_files, is_decisive=True, joins_files=True),
)

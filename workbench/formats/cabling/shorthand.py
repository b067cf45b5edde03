"""What people write to keep a cable list short: a device and its port in one cell, ranges of ports, and counts."""

import polars as pl

from workbench.errors import WorkbenchError
from workbench.formats.cabling.sheets import Sheet
from workbench.formats.cabling.table import ENDS, for_each_value
from workbench.limits import check_limit
from workbench.notices import Notice, warning

_JOINED = (r"^([^:]+?) *: *(.+)$", r"^(.+?) *[\[(](.+)[\])]$", r"^(\S+) +(?:- +)?(.+)$", r"^([^/]+)/(.+)$")
_RANGE = r"^(?<stem>|.*[^0-9])(?<first>[0-9]{1,4}) ?(?:[-\u2013]|\.\.) ?(?<last>[0-9]{1,4})$"
_PORTS = tuple(f"{end}_port" for end in ENDS)


def with_ports_apart(rows: pl.DataFrame) -> pl.DataFrame:
    """`leaf1:swp1` is a port. Such a list shows itself by having no name with two different peers."""
    if any(rows[port].count() for port in _PORTS):
        return rows
    ends = pl.concat(rows.select(name=end, peer=far) for end, far in (ENDS, ENDS[::-1])).unique()
    if ends["name"].is_duplicated().any():
        return rows
    for pattern in _JOINED:
        devices = ends["name"].str.extract(pattern, 1)
        if not devices.has_nulls() and devices.is_duplicated().any():
            return rows.with_columns(
                *(pl.col(end).str.extract(pattern, 1) for end in ENDS),
                *(pl.col(end).str.extract(pattern, 2).alias(f"{end}_port") for end in ENDS),
            )
    return rows


def one_per_cable(rows: pl.DataFrame, sheet: Sheet, notices: list[Notice]) -> pl.DataFrame:
    """A row with a range of ports at each end, or with a count and no ports, becomes a row for each cable."""
    spans = _spans(rows, sheet, notices)
    counts = for_each_value(rows["count"], lambda text: text.str.extract(r"^([0-9]{1,9})(?:\.0+| ?x)?$").cast(pl.Int64))
    has_ports = rows[_PORTS[0]].is_not_null() | rows[_PORTS[1]].is_not_null()
    rows = rows.with_columns(
        is_range=spans.is_not_null(), cables=pl.coalesce(spans, pl.when(~has_ports & (counts > 0)).then(counts), 1)
    )
    if (others := rows.filter(pl.col("count").is_not_null(), pl.col("cables").ne_missing(counts))).height:
        text = f"{sheet.where(others)}: took {others['cables'][0]:,} for the count {others['count'][0]!r:.40}."
        notices.append(warning("unread-count", text, "Give each cable a row, or a count from 1 and no ports."))
    if rows["cables"].sum() > rows.height:
        check_limit("links", int(rows["cables"].sum()), sheet.place)
        rows = rows.with_columns(nth=pl.int_ranges("cables")).explode("nth", empty_as_null=False)
        for port in _PORTS:
            parts = pl.col(port).str.extract_groups(_RANGE).struct
            own = parts["stem"] + (parts["first"].cast(pl.Int64) + pl.col("nth")).cast(pl.String)
            rows = rows.with_columns(pl.when("is_range").then(own).otherwise(port).alias(port))
    return rows


def _spans(rows: pl.DataFrame, sheet: Sheet, notices: list[Notice]) -> pl.Series:
    """The length of each row's ranges. Where a hyphen only joins a slot to a port, as in `1-1`, the ends disagree."""
    near, far = (for_each_value(rows[port], _span) for port in _PORTS)
    is_pair = near.is_not_null() & far.is_not_null()
    agrees = (near == far).fill_null(False)
    if (near < 2).any() or (far < 2).any() or agrees.sum() * 2 <= max(near.count(), far.count()):
        return near.clear(rows.height)
    if (unequal := rows.filter(is_pair & ~agrees)).height:
        raise WorkbenchError(f"{sheet.where(unequal)}: the two ranges of ports differ in length. Correct one.")
    ranges = rows.filter(agrees)
    text = f"{sheet.where(ranges)}: took ports such as {ranges[_PORTS[0]][0]!r} for ranges, with a cable at each port."
    notices.append(warning("port-ranges", text, "If each is one port, write it with a slash."))
    return pl.select(pl.when(agrees).then(near)).to_series()


def _span(port: pl.Expr) -> pl.Expr:
    """Nokia's `e1-4` is one port."""
    parts = port.str.extract_groups(_RANGE).struct
    return pl.when(parts["stem"] != "e").then(parts["last"].cast(pl.Int64) - parts["first"].cast(pl.Int64) + 1)

"""Plain tables as people save them: any usual separator, a title above the header, and their own spellings."""

import csv
import io
import re
from collections.abc import Callable

import polars as pl

from workbench.errors import ValidationError, WorkbenchError
from workbench.tables import row_faults

_TIME_FORMATS = (
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%d",
    "%d.%m.%Y %H:%M:%S",
    "%d.%m.%Y %H:%M",
    "%d %b %Y %H:%M:%S",
)


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def likely_separator(header: str) -> str:
    return max(",;\t|", key=header.count)


def split_cells(lines: list[str], source: str) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of lines that start with a header."""
    separator = likely_separator(lines[0])
    try:
        header, *rows = csv.reader(io.StringIO("\n".join(lines)), delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise WorkbenchError(f"{source} is not a CSV file: {error}. Check its quotes.") from None
    return header, rows


def text_table(text: str, header_pattern: str, source: str, spelt: Callable[[str], str] = str) -> pl.DataFrame:
    """The cells as text, from the first line that matches the pattern on. `spelt` names the column of a heading."""
    lines = text.split("\n")
    first = pl.Series(lines).str.contains(f"(?i){header_pattern}").arg_max() or 0
    header, rows = split_cells(lines[first:], source)
    kept = [at for at, name in enumerate(header) if name.strip()]
    columns = {spelt(header[at]): pl.String for at in kept}
    if len(columns) < len(kept):
        raise WorkbenchError(f"{source}, line {first + 1}: the header names a column twice. Keep one of each.")
    cells = []
    for number, row in enumerate(rows, first + 2):
        if any(map(str.strip, row)) and row != header:
            if len(row) <= kept[-1] or any(map(str.strip, row[len(header) :])):
                raise WorkbenchError(
                    f"{source}, line {number}: {len(row)} cells stand under {len(header)} column names."
                )
            cells.append([row[at].strip() or None for at in kept])
    return pl.DataFrame(cells, columns, orient="row")


def numbers_or_times(cells: pl.Series, source: str, *, may_be_time: bool) -> pl.Series:
    """Text as numbers or times, where every cell is one. The schema names any that is not."""
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if cells.dtype != pl.String:
        return cells
    name = cells.name
    text = cells.str.strip_chars()
    if grouped := text.filter(text.str.contains(r"^[1-9]\d{0,2},\d{3}$")).first():
        raise WorkbenchError(f"{source}: {name} has {grouped!r}, which may be in thousands. Write plain digits.")
    # Whole numbers below 1,000, and three digits after every point: that is how much of Europe writes thousands.
    pointed = text.filter(text.str.contains(".", literal=True))
    if 0 < len(pointed) < text.count() and text.str.contains(r"^(?:0|[1-9]\d{0,2}(?:\.\d{3})*)$").all():
        raise WorkbenchError(
            f"{source}: {name} has {pointed[0]!r}, which may be in thousands. Write plain digits, or give every "
            "number its decimals."
        )
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if numbers.count() == text.count():
        return numbers
    if not may_be_time or 2 * numbers.count() > text.count():
        return text
    plain = text.str.replace(r"^(\d{4})/(\d\d)/", "${1}-${2}-").str.replace("T", " ").str.replace(r" UTC$", "")
    read = [plain.str.to_datetime(each, time_unit="ns", time_zone="UTC", strict=False) for each in _TIME_FORMATS]
    times = pl.select(pl.coalesce(read)).to_series()
    if (unread := times.is_null() & text.is_not_null()).any():
        faults = row_faults(text.to_frame(name), unread, name, "{} is not a time", "Write it as 2025-03-04 14:30:00.")
        raise ValidationError(source, faults)
    return times

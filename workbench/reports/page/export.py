"""Tables as CSV and Parquet."""

import io
import json
from pathlib import Path

import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike, replacing, write_text
from workbench.tables import TableLike, as_polars

PAGE_FORMATS = ("html", "htm", "pdf", "png")
TABLE_FORMATS = ("csv", "parquet")
# What makes a spreadsheet evaluate a cell, also in the full-width forms that East Asian editions accept.
_FORMULA = "^([\t\r\n]|\\s*[=+@\uff1d\uff0b\uff0d\uff20-])"


def write_table(table: TableLike, path: PathLike) -> Path:
    """Write a table as `.csv`, `.csv.gz` or `.parquet`. In CSV, text that a spreadsheet would run gets a leading `'`.

    Parquet keeps every value and type as it is. A failed write leaves an old file whole.

    Args:
        table: A polars or pandas table.
        path: Where to write. Its ending chooses the format.

    Returns:
        The path.

    >>> wb.write_table(wb.clos(8, 4).links, "links.csv").name
    'links.csv'
    """
    frame = as_polars(table, "The table")
    if str(path).lower().endswith(".csv.gz") or format_of(path, TABLE_FORMATS) == "csv":
        return write_text(path, csv_text(frame))
    content = io.BytesIO()  # Given a file, polars reports a full disk as it does a column that Parquet cannot hold.
    try:
        frame.write_parquet(content)
    except pl.exceptions.PolarsError as error:
        raise WorkbenchError(f"Cannot write {path}: {error}. Cast that column to text or numbers.") from None
    with replacing(path) as temporary:
        temporary.write_bytes(content.getbuffer())
    return Path(path)


def format_of(path: PathLike, formats: tuple[str, ...]) -> str:
    """Which of the formats the ending of a path names."""
    return choose(Path(str(path)).suffix.removeprefix("."), formats, f"ending of {path}:")


def csv_text(table: pl.DataFrame) -> str:
    """CSV that is safe to open in a spreadsheet. The byte-order mark tells Excel that it is UTF-8."""
    if not table.width:
        return ""
    header = _neutral(pl.Series("name", table.columns)).to_frame().transpose()
    rows = pl.DataFrame([_neutral(_flat(column)) for column in table])
    return "\ufeff" + "".join(
        part.write_csv(include_header=False, quote_style="non_numeric") for part in (header, rows)
    )


def _flat(column: pl.Series) -> pl.Series:
    """A column in a type that CSV holds."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        cells = [
            cell if cell is None else json.dumps(cell, default=str, ensure_ascii=False) for cell in column.to_list()
        ]
        return pl.Series(column.name, cells, dtype=pl.String)
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _neutral(column: pl.Series) -> pl.Series:
    return column.str.replace(_FORMULA, "'${1}") if column.dtype == pl.String else column

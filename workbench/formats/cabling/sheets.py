"""CSV files, workbooks and dataframes as grids of text."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError
from workbench.formats.cabling.headings import ROWS_SEARCHED, Row, find_layout
from workbench.formats.format import Content
from workbench.formats.infiniband.lines import line_list
from workbench.limits import check_limit
from workbench.tables import as_polars

WORKBOOK_MARK = r"\APK\x03\x04(?s:.)*?xl/workbook\.(?:xml|bin)"

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 1 << 15
_QUOTED_AND_PADDED = re.compile(r'("[^"]*(?:""[^"]*)*") *')


@dataclass(frozen=True)
class Sheet:
    """`cells` has a column of text for each of the grid's, by number, and last each row's `line`."""

    place: str
    cells: pl.DataFrame
    row_word: str = "line"

    @property
    def head(self) -> list[Row]:
        return list(self.cells.head(ROWS_SEARCHED + 1).drop("line").rows())

    def below(self, header_row: int, position: Mapping[str, int]) -> pl.DataFrame:
        """Some columns under a header, without padding, empty rows or repeats of that header."""
        columns = {name: pl.col(str(at)).str.strip_chars().replace("", None) for name, at in position.items()}
        table = self.cells[header_row:].select("line", **columns)
        is_header = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).first()) for name in position)
        return table.filter(~is_header, pl.any_horizontal(pl.col(name).is_not_null() for name in position))

    def where(self, rows: pl.DataFrame) -> str:
        """The place of some rows, for a message."""
        return f"{self.place}, {line_list(rows, self.row_word)}"


def sheets_of(content: Content, columns: Mapping[str, str] | None) -> list[Sheet]:
    if content.raw.startswith(b"PK\x03\x04"):
        return _workbook(content.raw, content.source)
    return [_delimited(content, separator_of(content.text, columns) or ",")]


def is_table(value: Any) -> bool:
    """A dataframe, a dict of columns or a list of rows."""
    is_rows = isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)
    is_frame = isinstance(value, pl.LazyFrame) or hasattr(value, "__arrow_c_stream__") or hasattr(value, "columns")
    return is_rows or is_frame or isinstance(value, Mapping)


def frame_sheet(table: Any, place: str) -> Sheet:
    """Any dataframe, with its column names as the first row. Rows count from 0."""
    is_arrow = hasattr(table, "__arrow_c_stream__") and not type(table).__module__.startswith(("pandas", "polars"))
    frame = pl.DataFrame(table) if is_arrow else as_polars(table, place)
    check_limit("table_rows", frame.height, place)
    plain = [column for column in frame if not column.dtype.is_nested() and column.dtype not in (pl.Object, pl.Binary)]
    texts = [pl.Series([column.name]).append(_as_text(column)).alias(str(at)) for at, column in enumerate(plain)]
    return Sheet(place, pl.DataFrame(texts).with_columns(line=pl.int_range(pl.len()) - 1), "row")


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():  # pandas turns port numbers into floats where one is missing.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.Int64 if column.dtype == pl.Duration else column.dtype).cast(pl.String)


def head_rows(text: str, separator: str) -> list[Row]:
    head = io.StringIO(text[:_HEAD_CHARACTERS])
    return list(islice(csv.reader(head, delimiter=separator, skipinitialspace=True), ROWS_SEARCHED + 1))


def separator_of(text: str, columns: Mapping[str, str] | None = None) -> str | None:
    """The one under which there is a header, or else under which most rows are equally wide. None for no table."""
    heads = {separator: head_rows(text, separator) for separator in _SEPARATORS if separator in text[:_HEAD_CHARACTERS]}
    layouts = {separator: find_layout(rows, columns) for separator, rows in heads.items()}
    if fields := {separator: len(layout.position) for separator, layout in layouts.items() if layout}:
        return max(fields, key=fields.__getitem__)
    best, best_cells = None, 0
    for separator, rows in heads.items():
        widths = Counter(len(row) for row in rows if any(row))
        wide = sum(count for width, count in widths.items() if width > 1)
        width, count = max(widths.items(), key=lambda pair: (pair[0] > 1, pair[1]), default=(0, 0))
        if width > 1 and wide > max(widths.total() / 2, 1) and width * count > best_cells:
            best, best_cells = separator, width * count
    return best


def _delimited(content: Content, separator: str) -> Sheet:
    text = _QUOTED_AND_PADDED.sub(r"\1", content.text) if '" ' in content.text else content.text
    width = max(map(len, head_rows(text, separator)), default=1)
    check_limit("table_rows", text.count("\n") * width / 10, f"A tenth of the cells of {content.source}")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, lines = [], [1]
    try:
        for row in reader:
            rows.append(tuple(row))  # Unlike lists, these cost the garbage collector nothing.
            lines.append(reader.line_num + 1)
    except csv.Error as error:
        raise WorkbenchError(f"{content.source}, line {lines[-1]}: {error}. Check the quotes there.") from None
    columns = {str(at): cells for at, cells in enumerate(islice(zip_longest(*rows), width))}
    cells = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return Sheet(content.source, cells.with_columns(line=pl.Series(lines[:-1], dtype=pl.Int64)))


def _workbook(raw: bytes, source: str) -> list[Sheet]:
    import fastexcel

    try:
        _check_workbook_size(raw, source)
        book = fastexcel.read_excel(raw)
        grids = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in book.sheet_names
        }
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        problem = str(error).partition("\n")[0]
        raise WorkbenchError(
            f"{source} is a damaged workbook ({problem:.200}). Save it again as XLSX or CSV."
        ) from None
    return [
        Sheet(
            f"{source}, sheet {name!r}",
            pl.DataFrame([column.cast(pl.String).alias(str(at)) for at, column in enumerate(grid)]).with_columns(
                line=pl.int_range(1, pl.len() + 1)
            ),
            "row",
        )
        for name, grid in grids.items()
        if grid.height and grid.width
    ]


def _check_workbook_size(raw: bytes, source: str) -> None:
    """A sheet is read as a full rectangle, so one cell in a far corner could take all the memory."""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        check_limit("file_bytes", sum(part.file_size for part in archive.infolist()), f"{source}, unpacked,")
        for name in archive.namelist():
            if re.search(r"worksheets/[^/]*\.xml$", name):
                filled = r' r="[A-Z]{1,3}[0-9]{1,9}"[^>/]*><(?:\w+:)?(?:v|is|f)\b'
                cells = pl.Series([archive.read(name).decode("utf-8", "replace")]).str.extract_all(filled).explode()
                rows = cells.str.extract(r"([0-9]+)").cast(pl.Int64).drop_nulls().to_numpy().max(initial=0)
                columns = cells.str.extract(r"([A-Z]+)").str.to_integer(base=36).drop_nulls()  # Errs on the high side.
                check_limit(
                    "table_rows",
                    rows * columns.to_numpy().max(initial=0) / 100,
                    f"A hundredth of the cells of {source}",
                )

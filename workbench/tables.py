"""Table schemas. Each table is declared once; validation, empty tables and the reference docs follow from that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from workbench.checks import plain_number
from workbench.errors import Fault, ValidationError, WorkbenchError, suggest
from workbench.wording import counted

TableLike = Any
"""A polars or pandas frame, a dict of columns, or a list of row dicts."""

UTC_TIME = pl.Datetime("ns", "UTC")
SCHEMAS: dict[str, "Schema"] = {}


@dataclass(frozen=True)
class Column:
    name: str
    dtype: Any
    meaning: str
    required: bool = False


class Schema:
    """A table's name, what one row is, and its columns in display order."""

    def __init__(self, name: str, row: str, *columns: Column) -> None:
        self.name, self.row, self.columns = name, row, columns
        self.dtypes = {column.name: column.dtype for column in columns}
        SCHEMAS[name] = self

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.dtypes)

    def from_rows(self, rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
        """A table from row dicts; a missing key is null."""
        return pl.DataFrame(list(rows), schema=self.dtypes)

    def arrange(self, table: pl.DataFrame) -> pl.DataFrame:
        """Our own frame with every declared column typed and in order (null if absent), then any others."""
        declared = [
            (pl.col(name) if name in table.columns else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in self.dtypes.items()
        ]
        if not table.width:
            return self.empty()
        # On polars 1.44, pl.format panics on the empty chunks that a concat of filtered frames leaves.
        return table.with_columns(declared).select(*self.dtypes, pl.exclude(*self.dtypes)).rechunk()

    def accept(self, table: TableLike) -> pl.DataFrame:
        """A user's table, checked and arranged. Column names may be in any letter case; empty rows are skipped."""
        frame = as_polars(table, self.name)
        if not frame.width:
            return self.empty()
        spelt = {name: name.strip().lower() for name in frame.columns if name.strip().lower() in self.dtypes}
        if len(set(spelt.values())) < len(spelt):
            raise WorkbenchError(f"{self.name} has columns that differ only in letter case. Keep one of each.")
        frame = frame.rename(spelt)
        filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        faults = [fault for column in self.columns for fault in _column_faults(frame, column, filled)]
        if faults:
            raise ValidationError(self.name, faults)
        return self.arrange(frame.filter(filled))

    def unknown_columns(self, table: pl.DataFrame) -> list[str]:
        return [name for name in table.columns if name not in self.dtypes]


def as_polars(table: TableLike, what: str) -> pl.DataFrame:
    """Any `TableLike` as a polars frame."""
    try:
        if isinstance(table, pl.DataFrame):
            return table
        if isinstance(table, pl.LazyFrame):
            return table.collect()
        if type(table).__module__.startswith("pandas") and hasattr(table, "columns"):
            return pl.from_pandas(table)
        if isinstance(table, dict | list | tuple):
            return pl.DataFrame(_plain(table, 2), strict=False, infer_schema_length=None)
    except (TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError) as error:
        raise WorkbenchError(f"Cannot read {what} as a table: {error}") from None
    raise WorkbenchError(f"{what} must be a polars or pandas table, not {type(table).__name__}.")


def _plain(cells: Any, depth: int) -> Any:
    """Columns or rows with `plain_number` in each cell."""
    if depth and isinstance(cells, dict):
        return {name: _plain(cell, depth - 1) for name, cell in cells.items()}
    if depth and isinstance(cells, list | tuple):
        return [_plain(cell, depth - 1) for cell in cells]
    return plain_number(cells)


def row_faults(table: pl.DataFrame, bad: pl.Expr | pl.Series, column: str, problem: str, fix: str) -> list[Fault]:
    """A fault for each of the first rows where `bad` holds. `{}` in `problem` stands for the cell of `column`."""
    mask = bad if isinstance(bad, pl.Series) else table.select(bad).to_series()
    if not mask.any():
        return []
    rows = table.select(column).with_row_index("_row").filter(mask)
    faults = [
        Fault(f"row {row}, {column}", problem.replace("{}", repr(cell), 1), fix) for row, cell in rows.head(10).rows()
    ]
    if rows.height > len(faults):
        faults.append(Fault(column, f"has the same fault in {counted(rows.height - len(faults), 'more row')}"))
    return faults


def _column_faults(frame: pl.DataFrame, column: Column, filled: pl.Series) -> list[Fault]:
    if column.name not in frame.columns:
        if not column.required:
            return []
        return [Fault(f"column {column.name}", f"is missing ({column.meaning})", suggest(column.name, frame.columns))]
    cells = frame[column.name]
    if cells.dtype == column.dtype and not (column.required and cells.has_nulls()):
        return []
    wrong_type = [Fault(f"column {column.name}", f"holds {cells.dtype}", f"Give {column.dtype}: {column.meaning}.")]
    if column.dtype.is_numeric() and (cells.dtype.is_temporal() or cells.dtype == pl.Boolean):
        return wrong_type  # The cast would give clock ticks, or 0 and 1.
    try:
        unreadable = cells.cast(column.dtype, strict=False).is_null() & cells.is_not_null()
        if cells.dtype.is_float() and column.dtype.is_integer():  # The cast would cut 1.5 to 1.
            unreadable |= (cells != cells.floor()).fill_null(False)
    except pl.exceptions.PolarsError:
        return wrong_type
    faults = row_faults(frame, unreadable, column.name, f"{{}} is not {column.dtype}", f"Give {column.meaning}.")
    if column.required:
        faults += row_faults(frame, cells.is_null() & filled, column.name, "is empty", f"Give {column.meaning}.")
    return faults

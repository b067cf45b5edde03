"""The parts of a report's body, each ready for the page."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from workbench.display import format_cell
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.reports.export import csv_text
from workbench.units import format_bytes, format_gbps, format_seconds
from workbench.wording import ratio_text

MOST_ROWS_EMBEDDED = 20_000

# By the end of a column's name: what takes that ending's place in the header, and how a number is written.
_UNITS: dict[str, tuple[str, Callable[[float], str]]] = {
    "_gbytes_per_s": ("", lambda rate: f"{format_cell(float(rate))} GB/s"),
    "_per_s": (" per s", format_cell),
    "_gbps": ("", lambda rate: "unlimited" if rate == UNLIMITED_GBPS else format_gbps(rate)),
    "_bytes": ("", format_bytes),
    "_us": ("", lambda time_us: format_seconds(time_us / 1e6)),
    "_s": ("", format_seconds),
    "bytes": ("bytes", format_bytes),
    "utilization": ("utilization", "{:.1%}".format),
    "oversubscription": ("oversubscription", ratio_text),
    "_share": ("", "{:.0%}".format),
}
_SPELT = {"gpus": "GPUs", "fct": "FCT", "jct": "JCT", "guid": "GUID", "sharp": "SHARP", "busbw": "bus bandwidth"}


@dataclass(frozen=True)
class Section:
    title: str


@dataclass(frozen=True)
class Text:
    text: str
    code: bool = False

    @property
    def paragraphs(self) -> list[str]:
        return re.split(r"\n\s*\n", self.text.strip())


@dataclass(frozen=True)
class Plot:
    figure: Any
    caption: str


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    title: str
    name: str
    rows: int

    def shown(self) -> list[tuple[str, bool, list[str]]]:
        """The header, whether it holds numbers, and the first cells of each column that has any."""
        head = self.frame.head(self.rows)
        return [_column(column) for column in head if column.null_count() < head.height]

    def download(self) -> str | None:
        """The whole table as a data URL, unless that would make the page heavy."""
        if self.frame.height > MOST_ROWS_EMBEDDED:
            return None
        return "data:text/csv;base64," + base64.b64encode(csv_text(self.frame).encode()).decode()


Block = Section | Text | Plot | Table


def _column(column: pl.Series) -> tuple[str, bool, list[str]]:
    header, numeric, cells = column.name, column.dtype.is_numeric(), column.to_list()
    write: Callable[[Any], str] = format_cell
    if numeric and (ending := next((ending for ending in _UNITS if header.endswith(ending)), None)):
        word, write = _UNITS[ending]
        header, cells = header.removesuffix(ending) + word, column.cast(pl.Float64).to_list()
    elif column.dtype == pl.Boolean:
        write = {True: "yes", False: "no"}.__getitem__
    return (
        " ".join(_SPELT.get(word, word) for word in header.split("_")),
        numeric,
        ["" if cell is None else write(cell) for cell in cells],
    )

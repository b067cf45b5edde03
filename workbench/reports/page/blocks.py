"""The parts of a report's body, each ready for the page."""

import base64
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from html import unescape
from typing import Any

import polars as pl

from workbench.display import format_cell
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.reports.page.export import csv_text
from workbench.units import TIMES, format_bytes, format_gbps, format_ratio
from workbench.wording import change, duration, percent, spoken

MOST_ROWS_EMBEDDED = 20_000

# By the end of a column's name: what takes that ending's place in the header, and how a number is written.
_UNITS: dict[str, tuple[str, Callable[[float], str]]] = {
    "_gbytes_per_s": ("", lambda rate: f"{format_cell(float(rate))} GB/s"),
    "_per_s": (" per s", format_cell),
    "_gbps": ("", lambda rate: "unlimited" if rate == UNLIMITED_GBPS else format_gbps(rate)),
    "_bytes": ("", format_bytes),
    "_us": ("", lambda time_us: duration(time_us / 1e6)),
    "_s": ("", lambda time_s: "cannot run" if time_s == math.inf else duration(time_s)),
    "bytes": ("bytes", format_bytes),
    "utilization": ("utilization", "{:.1%}".format),
    "oversubscription": ("oversubscription", format_ratio),
    "_ratio_before": (" ratio before", format_ratio),
    "_ratio_after": (" ratio after", format_ratio),
    "slowdown": ("slowdown", lambda factor: "cannot run" if factor == math.inf else change(1, factor)),
    "speedup": ("speed-up", lambda factor: f"{factor:.2f}{TIMES}"),
    "_share": ("", percent),
    "goodput": ("goodput", "{:.1%}".format),
}
_SPELT = {
    "gpus": "GPUs",
    "gpu": "GPU",
    "fct": "flow time",
    "jct": "job time",
    "guid": "GUID",
    "id": "ID",
    "sharp": "SHARP",
    "busbw": "bus bandwidth",
    "p95": "95th-percentile",
    "gbps": "(Gb/s)",
    "us": "(µs)",
}
_PLOTLY_TAG = re.compile(r"</?(?:a|b|br|em|i|s|span|strong|sub|sup|u)\b[^>]*>", re.IGNORECASE)
_LONGEST_UNBROKEN = 28
_CHARACTER_PX, _PADDING_PX = 7.6, 20
TABLE_BREAKPOINTS_PX = (340, 440, 560, 700, 840, 1000, 9999)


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

    @property
    def title(self) -> str:
        """The figure's title as text. The page shows it above the figure, where it can wrap."""
        title = self.figure.layout.title
        lines = filter(None, [title.text, title.subtitle.text])
        return unescape(" ".join(_PLOTLY_TAG.sub(" ", ": ".join(lines)).split()))


@dataclass(frozen=True)
class ShownColumn:
    header: str
    numeric: bool
    cells: list[str]

    def may_break(self, row: int) -> bool:
        return not self.numeric and len(self.cells[row]) > _LONGEST_UNBROKEN

    @property
    def least_width_px(self) -> float:
        lengths = [16 if self.may_break(row) else len(cell) for row, cell in enumerate(self.cells)]
        return _PADDING_PX + _CHARACTER_PX * max([*lengths, *map(len, self.header.split())])


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    title: str
    name: str
    rows: int
    headers: dict[str, str]

    @cached_property
    def shown(self) -> list[ShownColumn]:
        """The first cells of each chosen column that has any."""
        head = self.frame.head(self.rows)
        columns = [head[name] for name in self.headers or head.columns]
        return [_shown(column, self.headers.get(column.name)) for column in columns if column.count()]

    @property
    def breakpoint_px(self) -> int:
        """In less room than this, each row is laid out as a card."""
        needed_px = sum(column.least_width_px for column in self.shown)
        return next((px for px in TABLE_BREAKPOINTS_PX if px >= needed_px), TABLE_BREAKPOINTS_PX[-1])

    def download(self) -> str | None:
        """The whole table as a data URL, unless that would make the page heavy."""
        if self.frame.height > MOST_ROWS_EMBEDDED:
            return None
        return "data:text/csv;base64," + base64.b64encode(csv_text(self.frame).encode()).decode()


Block = Section | Text | Plot | Table


def in_words(name: str) -> str:
    """The name of a column or a setting, as a heading."""
    return " ".join(_SPELT.get(word, word) for word in name.split("_"))


def _shown(column: pl.Series, header: str | None) -> ShownColumn:
    name, numeric, cells = column.name, column.dtype.is_numeric(), column.to_list()
    write: Callable[[Any], str] = format_cell
    if numeric and (ending := next((ending for ending in _UNITS if name.endswith(ending)), None)):
        word, write = _UNITS[ending]
        name, cells = name.removesuffix(ending) + word, column.cast(pl.Float64).to_list()
    elif column.dtype == pl.Boolean:
        write = {True: "yes", False: "no"}.__getitem__
    elif column.dtype == pl.String and name in ("name", "step", "dimension", "kind", "algorithm", "routing"):
        write = spoken
    elif column.dtype.is_integer() and not re.search(r"(?:^|_)(?:id|lid|guid|port|seed|year|rank)$", name):
        write = "{:,}".format
    return ShownColumn(header or in_words(name), numeric, ["" if cell is None else write(cell) for cell in cells])

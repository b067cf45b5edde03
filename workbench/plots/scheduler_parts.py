"""What the scheduler figures share."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.plots.style import Figure, plain
from workbench.tables import Schema, TableLike, as_polars

ROWS_DRAWN = 30
LEGEND_ABOVE = {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom", "traceorder": "normal"}
_OPTIONAL = r"held$|oldest_waiting_s|.*_is_lower_bound"
_RESOURCE_UNITS = {"gpus": ("GPUs", 1.0), "vcores": ("cores", 1.0), "memory_bytes": ("memory (GB)", 1e9)}


def accept(table: TableLike, schema: Schema) -> pl.DataFrame:
    """The table that a figure draws, which may have been filtered or been through pandas."""
    frame = as_polars(table, f"The table to plot, from {schema.name},")
    if missing := [name for name in schema.dtypes if name not in frame.columns and not re.match(_OPTIONAL, name)]:
        raise WorkbenchError(f"The table lacks the columns {some(missing)}. Plot the table from {schema.name}.")
    return schema.accept(frame)


def accept_pair(table: TableLike, beside: TableLike, schema: Schema) -> pl.DataFrame:
    """The rows to draw, marked `own`, and those of the figure beside, which share in setting its scales."""
    frames = [accept(table, schema).with_columns(own=True)]
    if beside is not None:
        frames.append(accept(beside, schema).with_columns(own=False))
    return pl.concat(frames, how="diagonal_relaxed")


def shared_range(rows: pl.DataFrame, largest: object, scale: float = 1.0) -> list[float] | None:
    """An axis from 0 to past `largest` if `accept_pair` gave rows of two tables; else plotly chooses."""
    if rows["own"].all() or not isinstance(largest, int | float) or not largest:
        return None
    return [0, 1.06 * largest / scale]


def shared_span(rows: pl.DataFrame, first: str = "time", last: str = "time") -> list[datetime] | None:
    """A time axis from the first own row, as long as the longer of two tables needs."""
    spans = rows.group_by("own").agg(start=pl.min(first), length=pl.max(last) - pl.min(first)).drop_nulls()
    if spans.height < 2 or not spans["length"].max():
        return None
    start = spans.filter("own")["start"][0].replace(tzinfo=None)
    return [start, start + spans["length"].max()]


def group_columns(rows: pl.DataFrame, schema: Schema) -> list[str]:
    """The `by` columns of a table."""
    return [name for name in schema.unknown_columns(rows) if name != "own"]


def category_axis(labels: Sequence[str]) -> dict[str, object]:
    """An axis with these rows from the top down, whether or not each has a bar."""
    return {"type": "category", "categoryarray": list(labels), "range": [len(labels) - 0.5, -0.5]}


def with_label(table: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Add `label`, which names each row by some columns and is safe to show."""
    parts = [pl.col(column).cast(pl.String).fill_null("(unknown)") for column in columns]
    joined = table.with_columns(label=pl.concat_str(parts or [pl.lit("all")], separator=" · "))
    return joined.with_columns(label=pl.Series(map(plain, joined["label"]), dtype=pl.String))


def queue_columns(table: pl.DataFrame) -> list[str]:
    """The columns that tell a table's queues apart."""
    return ["partition", "queue"] if table["partition"].n_unique() > 1 else ["queue"]


def resource_unit(table: pl.DataFrame) -> tuple[str, float]:
    """An axis title for the table's resource, and what to divide amounts by."""
    return _RESOURCE_UNITS.get(table["resource"][0], ("", 1.0)) if table.height else ("", 1.0)


def duration_unit(longest_s: object) -> tuple[str, float]:
    """The unit that suits waits and runs up to `longest_s`, and its length in seconds."""
    seconds = longest_s if isinstance(longest_s, float) else 0
    return ("hours", 3600.0) if seconds > 7200 else ("minutes", 60.0) if seconds > 120 else ("seconds", 1.0)


def broken_at_gaps(series: pl.DataFrame) -> pl.DataFrame:
    """A series over `time` with an empty row wherever samples are missing, so that no line crosses the gap."""
    step = pl.col("time").diff()
    ordered = series.sort("time")
    breaks = ordered.select(pl.col("time") - step / 2, late=step > step.median() * 2).filter("late").drop("late")
    return pl.concat([ordered, breaks], how="diagonal").sort("time")


def rows_height(rows: int, per_row: int = 28) -> int:
    return max(260, 150 + per_row * rows)


def blank(figure: Figure, message: str) -> Figure:
    """Say why there is nothing to draw."""
    figure.update_layout(height=160, xaxis_visible=False, yaxis_visible=False)
    figure.add_annotation(text=message, showarrow=False, x=0, y=0.5, xref="paper", yref="paper", xanchor="left")
    return figure


def lower_bound_marks(is_lower_bound: pl.Series) -> dict[str, Any]:
    """Options that write on each bar whose true length is not known yet."""
    if not is_lower_bound.any():
        return {}
    return {"text": ["at least" if bound else "" for bound in is_lower_bound], "textangle": 0, "constraintext": "none"}

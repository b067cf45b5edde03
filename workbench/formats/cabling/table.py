"""The one table of cables, which every reader of Ethernet cabling fills."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from workbench.notices import Notice

ENDS = ("source", "target")
CABLES = {
    **dict.fromkeys(("source", "source_port", "target", "target_port"), pl.String),
    **dict.fromkeys(("gbps", "latency_us", "length_m"), pl.Float64),
    "protocol": pl.String,  # A name from NETWORKS, or SCALE_UP.
    "down": pl.Boolean,
    "management": pl.Boolean,  # The source says so.
    "expected_twice": pl.Boolean,  # The other end was asked too, and should list it.
}
DEVICES = {
    "device": pl.String,
    "role": pl.String,  # In the source's own words.
    "hint": pl.String,  # host or switch, from weaker evidence than a name.
    "rack": pl.String,
    "polled": pl.Boolean,
    "declared": pl.Boolean,  # It is meant to be cabled, as one in an inventory need not be.
}
_SCALAR = str | int | float
MAC_ADDRESS = r"(?i)^(?:[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5}|[0-9a-f]{4}(?:\.[0-9a-f]{4}){2})$"


@dataclass(frozen=True)
class Cabling:
    """A cable may be listed from both ends, and a device in many rows, of which the first to say a thing holds.

    `has_rates` is whether the format could have stated rates.
    """

    cables: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=CABLES))
    devices: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=DEVICES))
    notices: Sequence[Notice] = ()
    has_rates: bool = False


def typed(table: pl.DataFrame | Iterable[Mapping[str, Any]], dtypes: Mapping[str, Any]) -> pl.DataFrame:
    """A frame or rows with just these columns, null where absent."""
    if not isinstance(table, pl.DataFrame):
        return pl.DataFrame(list(table), schema=dict(dtypes))
    absent = [pl.lit(None).alias(name) for name in dtypes if name not in table.columns]
    return table.with_columns(absent).select(pl.col(name).cast(dtype) for name, dtype in dtypes.items())


def combined(parts: Sequence[Cabling]) -> Cabling:
    return Cabling(
        pl.concat([part.cables for part in parts], rechunk=True),
        pl.concat([part.devices for part in parts], rechunk=True),
        [notice for part in parts for notice in part.notices],
        any(part.has_rates for part in parts),
    )


def for_each_value(values: pl.Series, change: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """`change` of a column with few distinct values, computed once for each."""
    distinct = values.drop_nulls().unique()
    changed = distinct.to_frame("value").select(change(pl.col("value"))).to_series()
    return values.replace_strict(distinct, changed, default=None, return_dtype=changed.dtype)


def dig(tree: Any, *keys: str) -> Any:
    """What lies under these keys of a document, or None if its shape is another."""
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def word(value: Any) -> str | None:
    """A document's text or number as text; None for anything else."""
    return (str(value).strip() or None) if isinstance(value, _SCALAR) else None

"""Tables whose prices show as 1,074,432, without a change to the user's settings of polars."""

from typing import Any

import polars as pl


class PriceTable(pl.DataFrame):
    """A polars table in every way but its display, which `select`, `filter` and `sort` keep."""

    def select(self, *columns: Any, **named: Any) -> "PriceTable":
        return PriceTable(super().select(*columns, **named))

    def filter(self, *predicates: Any, **equal: Any) -> "PriceTable":
        return PriceTable(super().filter(*predicates, **equal))

    def sort(self, *columns: Any, **options: Any) -> "PriceTable":
        return PriceTable(super().sort(*columns, **options))

    def _shown(self, method: str, **options: Any) -> str:
        floats = pl.col(pl.Float64)
        rounded = pl.when(floats.abs() >= 1000).then(floats.round()).otherwise(floats.round_sig_figs(4))
        with pl.Config(thousands_separator=",", fmt_float="full"):
            return getattr(self.lazy().with_columns(rounded).collect(), method)(**options)

    def __str__(self) -> str:
        return self._shown("__str__")

    def _repr_html_(self, **options: Any) -> str:
        return self._shown("_repr_html_", **options)

"""Collects the rows that responses hold."""

from collections import defaultdict
from typing import Any

import polars as pl

from workbench.formats.yunikorn.values import Record, nanoseconds
from workbench.notices import Notice, warning
from workbench.scheduler.completion import complete
from workbench.scheduler.history import SchedulerHistory
from workbench.scheduler.merging import SNAPSHOT_KEYS, merge
from workbench.scheduler.schemas import TABLES, Tables
from workbench.tables import UTC_TIME

_ROWS_HELD = 50_000  # As dicts, rows take many times the memory that they take in a table.
_PARTS_HELD = 32
_YEAR_2262_NS = 9_214_646_400 * 10**9  # Just short of what 64 bits hold.


class Observations:
    """Rows from any number of responses. `source`, `time` and `partition` describe the one being read."""

    def __init__(self, config_version: str | None = None) -> None:
        self.config_version = config_version
        self.source = ""
        self.time: int | None = None
        self.partition: str | None = None
        self.event_instance: str | None = None
        self.owner_of_uuid: dict[str, str | None] = {}
        self._warnings: dict[str, Notice] = {}
        self._rows: defaultdict[str, list[Record]] = defaultdict(list)
        self._parts: list[Tables] = []
        self._merged = False

    @property
    def warnings(self) -> list[Notice]:
        return list(self._warnings.values())

    def warn(self, code: str, text: str, hint: str = "", *, source: str = "") -> None:
        """Note a warning once, under the first source that gave it: by default, the one being read."""
        self._warnings.setdefault(text, warning(code, f"{source or self.source}: {text}", hint))

    def instant(self, value: Any) -> int | None:
        """A time in nanoseconds; None if it is unset or out of range."""
        time = value if type(value) is int else nanoseconds(value)
        if time >= _YEAR_2262_NS:
            self.warn("far-times", "some times are in the year 2262 or later, and were left null.")
        return time if 0 < time < _YEAR_2262_NS else None

    def add(self, table: str, row: Record) -> None:
        self._rows[table].append(row)
        if len(self._rows[table]) >= _ROWS_HELD:
            self.add_tables({table: _frame(table, self._rows.pop(table))})

    def add_snapshot(self, table: str, row: Record) -> None:
        self.add(table, {"time": self.time, "partition": self.partition} | row)

    def add_sighting(self, table: str, row: Record) -> None:
        row["first_seen"] = row["last_seen"] = self.time
        self.add(table, row)

    def add_tables(self, tables: Tables) -> None:
        self._parts.append(tables)
        self._merged = False
        sizes = [sum(table.height for table in part.values()) for part in self._parts]
        # Polls mostly repeat one another. Merging only once the new rows outnumber the old keeps the work linear.
        if len(sizes) > _PARTS_HELD and sum(sizes[1:]) > sizes[0]:
            self._parts = [merge(self._parts)]

    def tables(self) -> Tables:
        """Everything so far, merged."""
        fresh = {name: _frame(name, rows) for name, rows in self._rows.items()}
        for name in fresh.keys() & SNAPSHOT_KEYS.keys():
            untimed = fresh[name].filter(pl.col("time").is_null()).unique()
            if untimed.height and untimed.select("time", *SNAPSHOT_KEYS[name]).is_duplicated().any():
                self.warn(
                    "untimed-responses", f"responses without a time disagree about {name}; the last one read was kept."
                )
        self._rows.clear()
        if fresh or not self._merged:
            self._parts, self._merged = [merge([*self._parts, fresh])], True
        return self._parts[0]

    def table(self, name: str) -> pl.DataFrame:
        return self.tables().get(name, TABLES[name].empty())

    def history(self, name: str) -> SchedulerHistory:
        return complete(self.tables(), name, self.warnings)


def _frame(name: str, rows: list[Record]) -> pl.DataFrame:
    dtypes = TABLES[name].dtypes
    as_read = {column: pl.Int64 if dtype == UTC_TIME else dtype for column, dtype in dtypes.items()}
    return pl.from_dicts(rows, schema=as_read).cast(dtypes)  # type: ignore[arg-type]

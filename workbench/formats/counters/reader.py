"""`wb.read_counters`."""

from pathlib import Path

import polars as pl

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.formats.format import COUNTERS, Content, files_of
from workbench.formats.registry import formats, identify
from workbench.notices import Notice, raise_warnings
from workbench.scheduler.history import Moment, as_time, time_literal


def read_counters(*paths: PathLike, time: Moment | None = None) -> pl.DataFrame:
    """InfiniBand port counters from `perfquery`, `ibqueryerrors`, UFM's telemetry or Prometheus text.

    The last is that of node_exporter or infiniband_exporter. Where a tool prints no time, save the output of
    `date -Is` above its own, or pass `time`. What was skipped comes as a Python warning.

    Args:
        paths: Files, or folders of them. Each one's format is known by its content.
        time: When the counters were read, for files that do not say.

    Returns:
        A row for each reading of a port, for `wb.link_health`. Data is in bytes. A counter that was not read is null.

    >>> counters = wb.read_counters("data/operations/after/counters-1.csv")
    >>> counters.select("guid", "port", "link_downs").row(0)
    ('0x0200000000100000', 1, 0)
    """
    if not paths:
        raise WorkbenchError("Give read_counters the output of perfquery or ibqueryerrors, telemetry, or a scrape.")
    default = time_literal(None if time is None else as_time(time))
    tables = []
    for path in files_of(*paths):
        content = Content.of(path)
        found = identify(content, COUNTERS)
        if others := [one for one in formats() if one.role == COUNTERS and one is not found and one.matches(content)]:
            raise WorkbenchError(
                f"{path} holds both {found.name} and {others[0].name}. Save each in a file of its own."
            )
        table, notes = found.reader(content)
        if table.is_empty():
            raise WorkbenchError(" ".join([f"{path} holds the counters of no port.", *notes]))
        tables.append(table.with_columns(pl.col("time").fill_null(default), file=pl.lit(Path(path).name)))
        raise_warnings(Notice(f"{path}: {note}", note.code, note.hint, note.is_assumption) for note in notes)
    return pl.concat(tables)

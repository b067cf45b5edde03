"""Which of the counters' readings are compared with which."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from workbench.fabric.core import Fabric
from workbench.notices import warning
from workbench.studies.blame.case import Case
from workbench.studies.blame.job_runs import JobRun
from workbench.studies.blame.link_health import health_table

IS_FAULTY = pl.col("status").is_in(["flapping", "errors"])
_HAS_TWO_READINGS = pl.col("time").n_unique().over("guid", "lid", "host", "device", "port").max() > 1


@dataclass(frozen=True)
class Readings:
    """Tables of `link_health`, or None where the readings do not give one.

    Attributes:
        earlier: Between two readings from before.
        traffic: Between two readings from after, or else from before to after.
        events: `traffic`, with any link that went wrong only between the days. `is_recent` marks those of after.
        is_rise: Whether the counts are differences, and not totals since some unknown time.
        span: The times between which `traffic` is a mean, if they are known.
    """

    earlier: pl.DataFrame | None = None
    traffic: pl.DataFrame | None = None
    events: pl.DataFrame | None = None
    is_rise: bool = False
    span: tuple[datetime, datetime] | None = None

    def saw(self, run: JobRun | None) -> bool:
        """Whether there are rates, and the run lasted for at least half of their span, as far as either is known."""
        if self.traffic is None or not self.traffic["utilization"].count():
            return False
        return not (run and self.span) or 2 * run.overlap(*self.span) >= self.span[1] - self.span[0]


def compared_readings(case: Case, seconds: float | None) -> Readings:
    """`seconds` lie between the two days' counters, if those carry no time."""
    before, after = case.before.evidence.counters, case.after.evidence.counters
    if after is None or not case.has_cabling:
        if before is not None or after is not None:
            text = "The counters were not used: that takes the cabling, and a reading from after."
            case.notes.append(warning("unused-files", text))
        return Readings()

    def window(fabric: Fabric, counters: pl.DataFrame | None) -> pl.DataFrame | None:
        if counters is None or not counters.select(_HAS_TWO_READINGS).item():
            return None
        return health_table(fabric, counters, None, None, case.notes)

    earlier, recent = window(case.before.evidence.fabric or case.cabling, before), window(case.cabling, after)
    if recent is None:
        first, last = (after, None) if before is None else (before, after)
        across = health_table(case.cabling, first, last, seconds, case.notes)
        span = None if before is None else _span(before["time"].max(), after["time"].max())
        return Readings(earlier, across, across.with_columns(is_recent=False), before is not None, span)
    events = recent.with_columns(is_recent=True)
    if before is not None:
        across = health_table(case.cabling, before, after, seconds, case.notes).with_columns(is_recent=False)
        between_days = across.filter(IS_FAULTY).join(recent.filter(IS_FAULTY), on="link", how="anti")
        events = pl.concat([events.join(between_days, on="link", how="anti"), between_days])
    return Readings(earlier, recent, events, is_rise=True, span=_span(after["time"].min(), after["time"].max()))


def _span(start: object, end: object) -> tuple[datetime, datetime] | None:
    return (start, end) if isinstance(start, datetime) and isinstance(end, datetime) else None

"""Which of the counters' readings are compared with which."""

from dataclasses import dataclass

import polars as pl

from workbench.fabric.core import Fabric
from workbench.studies.blame.case import Case
from workbench.studies.blame.link_health import health_table


@dataclass(frozen=True)
class Readings:
    """Tables of `link_health`, or None where the readings do not give one.

    Attributes:
        earlier: Between two readings from before.
        traffic: Between two readings from after, or else from before to after.
        events: `traffic`, with any link that went wrong only between the days.
        is_rise: Whether the counts are differences, and not totals since some unknown time.
        is_diluted: Whether `traffic` is a mean over much more time than the job ran, which hides what it met.
    """

    earlier: pl.DataFrame | None = None
    traffic: pl.DataFrame | None = None
    events: pl.DataFrame | None = None
    is_rise: bool = False
    is_diluted: bool = False


def compared_readings(case: Case) -> Readings:
    before, after = case.before.evidence.counters, case.after.evidence.counters
    if after is None or not case.has_cabling:
        if before is not None or after is not None:
            case.notes.append("The counters were not used: that takes the cabling, and a reading from after.")
        return Readings()

    def window(fabric: Fabric, counters: pl.DataFrame | None) -> pl.DataFrame | None:
        if (
            counters is None
            or not counters.select(
                pl.col("time").n_unique().over("guid", "lid", "host", "device", "port").max() > 1
            ).item()
        ):
            return None
        return health_table(fabric, counters, None, None, case.notes)

    earlier, recent = window(case.before.evidence.fabric or case.cabling, before), window(case.cabling, after)
    if before is None:
        only = health_table(case.cabling, after, None, None, case.notes) if recent is None else recent
        return Readings(None, only, only, is_rise=recent is not None)
    across = health_table(case.cabling, before, after, case.counter_seconds, case.notes)
    if recent is None:
        run = case.after.run
        is_diluted = run is not None and bool((across["seconds"] > 2 * (run.end - run.start).total_seconds()).any())
        return Readings(earlier, across, across, is_rise=True, is_diluted=is_diluted)
    is_faulty = pl.col("status").is_in(["flapping", "errors"])
    between_days = across.filter(is_faulty).join(recent.filter(is_faulty), on="link", how="anti")
    events = pl.concat([recent.join(between_days, on="link", how="anti"), between_days])
    return Readings(earlier, recent, events, is_rise=True)

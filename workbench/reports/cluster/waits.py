"""What the scheduler report says of waits. One that is only a lower bound can show a rise, but never a fall."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from workbench.reports.page.report import Report
from workbench.scheduler.history import SchedulerHistory
from workbench.scheduler.waits import wait_times
from workbench.wording import change, counted, duration, listed

# A smaller change in a wait is the noise of who happened to submit what.
_NOISE_S, _NOISE_SHARE = 60.0, 0.1
# With fewer, the 95th percentile is little more than the longest wait.
_ENOUGH_APPLICATIONS = 20

Compared = Mapping[str, Any]
"""A row of `compare_histories`."""


def judged_waits(comparison: pl.DataFrame, by: str) -> pl.DataFrame:
    """Each group's 95th percentiles, with counts and a `trend`: grew, fell, steady or unknown. Most moved first."""
    shift, old_is_bound, new_is_bound = map(pl.col, ("difference", "before_is_lower_bound", "after_is_lower_bound"))
    noise = pl.max_horizontal(pl.col("before") * _NOISE_SHARE, _NOISE_S)
    trend = (
        pl.when((shift > noise) & ~old_is_bound)
        .then(pl.lit("grew"))
        .when((-shift > noise) & ~new_is_bound)
        .then(pl.lit("fell"))
        .when((old_is_bound | new_is_bound) & (pl.max_horizontal("before", "after") > _NOISE_S))
        .then(pl.lit("unknown"))
        .otherwise(pl.lit("steady"))
    )
    counts = comparison.filter(figure="applications").select(by, count_before="before", count_after="after")
    waits = comparison.filter(figure="p95_wait_s").drop_nulls("difference").with_columns(trend=trend)
    waits = waits.join(counts, on=by, how="left", nulls_equal=True, maintain_order="left")
    return waits.sort(shift.abs(), descending=True, maintain_order=True)


def find_waits(report: Report, waits: pl.DataFrame, by: str, cause: str, later: SchedulerHistory) -> None:
    """The worst news comes first. `cause` is a clause on why the first group's waits grew."""
    _find_trend(report, waits, "grew", by, cause)
    unknown = waits.filter(trend="unknown")
    if unknown.height:
        groups = listed(f"{_name(row, by)} ({_from_to(row)})" for row in unknown.iter_rows(named=True))
        report.add_finding(
            f"Too many applications have not started to tell how the 95th-percentile wait moved for {by} {groups}."
        )
    backlog, is_past_all = _backlog(later, waits, by)
    if is_past_all:
        report.add_finding(backlog)
    if waits.is_empty():
        report.add_finding(f"Waits cannot be compared: no {by} has applications with known waits on both sides.")
    elif (waits["trend"] == "steady").all():
        report.add_finding(f"Waits held steady: no {by}'s 95th percentile moved by both a minute and a tenth.")
    _find_trend(report, waits, "fell", by, "")
    if backlog and not is_past_all:
        report.add_finding(backlog)
    if waits.height:
        report.add_term(
            "95th-percentile wait",
            "One application in twenty waited longer than this. Those that have not started count too, with at least "
            "their wait so far (the Kaplan-Meier estimate).",
        )


def add_wait_headline(report: Report, label: str, wait: Compared) -> None:
    if wait["difference"] is not None:
        moved = _change(wait) if abs(wait["difference"]) > _NOISE_S else ""
        report.add_headline(
            label, _wait(wait, "after"), f"{_wait(wait, 'before')} before{moved}, over all applications"
        )


def _find_trend(report: Report, waits: pl.DataFrame, trend: str, by: str, cause: str) -> None:
    if (found := waits.filter(trend=trend)).is_empty():
        return
    first, *others = found.rows(named=True)
    most = " most" if others and others[0]["difference"] != first["difference"] else ""
    finding = (
        f"Waits {trend}{most} for {by} {_name(first, by)}{cause}: the 95th percentile went from "
        f"{_from_to(first)}{_change(first)}."
    )
    earlier, later = int(first["count_before"]), int(first["count_after"])
    if min(earlier, later) < _ENOUGH_APPLICATIONS:
        finding += f" That rests on only {counted(earlier, 'application')} before and {later:,} after."
    report.add_finding(finding)
    if others:
        report.add_finding(f"Waits also {trend} for {listed(f'{_name(row, by)} ({_from_to(row)})' for row in others)}.")


def _backlog(later: SchedulerHistory, waits: pl.DataFrame, by: str) -> tuple[str, bool]:
    """What still waits, in words; and whether most of some group does, with no earlier waits to compare that with."""
    own, everything = wait_times(later, by), wait_times(replace(later, start=None), by)
    if not (count := int(everything["waiting"].sum())):
        return "", False
    text = f"At the end, {counted(count, 'application')} had not started"
    if older := count - int(own["waiting"].sum()):
        text += f", {older:,} of them from before the later period"
    text += "."
    if held := int(everything["held"].sum()):
        text += f" Holds and dependencies account for {held:,}."
    if (queued := everything.drop_nulls("oldest_waiting_s")).height:
        oldest = queued.sort("oldest_waiting_s").row(-1, named=True)
        text += f" The longest wait so far is {duration(oldest['oldest_waiting_s'])}, for {by} {_name(oldest, by)}."
    starved = queued.filter("median_is_lower_bound", pl.col("median_wait_s") > _NOISE_S)
    return text, not starved.join(waits, on=by, how="anti", nulls_equal=True).is_empty()


def _name(row: Mapping[str, Any], by: str) -> str:
    return "(unknown)" if row[by] is None else row[by]


def _wait(wait: Compared, side: str) -> str:
    return "at least " * wait[f"{side}_is_lower_bound"] + duration(wait[side])


def _from_to(wait: Compared) -> str:
    return f"{_wait(wait, 'before')} to {_wait(wait, 'after')}"


def _change(wait: Compared) -> str:
    """In brackets; empty if a lower bound leaves its direction open."""
    smaller, larger = ("before", "after") if wait["difference"] > 0 else ("after", "before")
    if wait[f"{smaller}_is_lower_bound"]:
        return ""
    return f" ({change(wait['before'], wait['after'])}{' or more' * wait[f'{larger}_is_lower_bound']})"

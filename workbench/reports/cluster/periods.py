"""Where one scheduler history is divided into a before and an after."""

from datetime import datetime, timedelta

import polars as pl

from workbench.errors import WorkbenchError
from workbench.scheduler.history import Moment, SchedulerHistory, as_time
from workbench.scheduler.window import recorded_window
from workbench.wording import moment_text

Sides = tuple[SchedulerHistory, SchedulerHistory]

# A side with a smaller share of the applications says little.
_LEAST_SHARE = 0.05


def divide(history: SchedulerHistory, split: Moment | None, changes: pl.DataFrame) -> tuple[Sides, datetime, str]:
    """The two sides, the moment between them, and why: `split`, or where most settings changed, or the middle."""
    window = recorded_window(history)
    if split is None or (window.start and window.end and window.start < as_time(split) < window.end):
        history = window
    start, end = history.start, history.end
    if not start or not end or end - start < timedelta(seconds=2):
        raise WorkbenchError(f"{history.name} covers no period to divide. Give a second history to compare it with.")
    submitted = history.applications["submit_time"].drop_nulls().sort()
    submitted = submitted.filter(submitted >= start)
    middle = (start + (end - start) / 2).replace(microsecond=0)

    def is_fair(moment: datetime) -> bool:
        earlier = (submitted < moment).sum()
        return min(earlier, len(submitted) - earlier) >= _LEAST_SHARE * len(submitted)

    counts = {time: count for time, count in changes.group_by("time").len().rows() if start < time < end}
    if split is not None:
        moment, why = as_time(split), "as asked"
        if not start < moment < end:
            covered = f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"
            raise WorkbenchError(f"split is {split}, but {history.name} covers {covered}. Give a time within that.")
    elif counts:
        moment = max(sorted(counts), key=lambda time: (is_fair(time), counts[time], -abs(time - middle)))
        why = "where the queue settings changed"
    elif is_fair(middle) or submitted[0] == submitted[len(submitted) // 2]:
        moment, why = middle, "in the middle"
    else:
        moment, why = submitted[len(submitted) // 2], "in the middle of the submissions"
    return (history.filter(end=moment), history.filter(start=moment)), moment, why


def period_text(history: SchedulerHistory) -> str | None:
    if not history.start or not history.end:
        return None
    return f"{moment_text(history.start)} to {moment_text(history.end)} UTC"

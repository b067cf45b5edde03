"""The part of a history in which all jobs are on record."""

from dataclasses import replace
from datetime import datetime, timedelta

import polars as pl

from workbench.notices import assumption, merged
from workbench.scheduler.history import SchedulerHistory, seconds_between
from workbench.wording import counted, moment_text

# Before the window, an export has only the jobs that lasted into it, so they come at less than this of the usual rate.
_THIN = 0.25


def recorded_window(history: SchedulerHistory) -> SchedulerHistory:
    """Without the stretches at each end that only long jobs reach. A bound that `filter` set is kept.

    `sacct -S` and `-E` export each job that touches the window, whole, and do not say what the window was.
    """
    jobs, start, end = history.applications, history.start, history.end
    submitted = jobs["submit_time"].drop_nulls().sort()
    if not (start and end) or submitted.n_unique() < 2:
        return history
    last_seen = jobs.select(pl.max_horizontal(pl.col("^(submit|start|end|finish)_time$", "last_seen").max())).item()
    if start == submitted[0]:
        start = _window_start(submitted, jobs["end_time"].min())
    within = submitted.filter(submitted >= start)
    if history.polls.is_empty() and end - last_seen == timedelta(microseconds=1) and within.n_unique() > 1:
        end = min(end, within[-1] + (within[-1] - start) / (within.n_unique() - 1))
    if (start, end) == (history.start, history.end):
        return history
    window = history.filter(start, end)
    if older := len(submitted) - len(within):
        text = (
            f"{history.name} is taken to cover the time from {moment_text(start)} UTC. It also has "
            f"{counted(older, 'older application')} that lasted into it, counted only for what they held from then on."
        )
        window = replace(window, notices=merged(window.notices, [assumption("recorded-window", text)]))
    return window


def _window_start(submitted: pl.Series, first_end: object) -> datetime:
    """No job ends before the window. Back from the first end, it reaches as far as submissions are not thin."""
    if not isinstance(first_end, datetime) or not submitted[0] < first_end < submitted[-1]:
        return submitted[0]
    per_s = (submitted > first_end).sum() / (submitted[-1] - first_end).total_seconds()
    early = submitted.filter(submitted <= first_end).to_frame("time")
    surplus = pl.col("time").cum_count(reverse=True) - _THIN * per_s * seconds_between("time", pl.lit(first_end))
    return early.select(pl.col("time").get(surplus.arg_max())).item()

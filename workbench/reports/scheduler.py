"""The report that compares two periods, clusters or queue configs of a scheduler."""

from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any

import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike
from workbench.plots.scheduler_applications import plot_pending_reasons
from workbench.plots.scheduler_capacity import plot_queue_use
from workbench.plots.scheduler_comparison import plot_history_comparison
from workbench.plots.style import INK
from workbench.reports.inputs import HISTORY, read_history
from workbench.reports.recipe import Recipe, Slot
from workbench.reports.report import Report
from workbench.reports.study_keys import checked
from workbench.scheduler.capacity import queue_use, stranded_gpus
from workbench.scheduler.comparison import compare_histories, compare_queue_configs
from workbench.scheduler.history import Moment, SchedulerHistory, as_time
from workbench.scheduler.pending import pending_reasons
from workbench.units import counted, format_seconds
from workbench.wording import change, listed, percent

Sides = tuple[SchedulerHistory, SchedulerHistory]

_SIDES = ("before", "after")
_CHANGES_IN_WORDS = 3
# A smaller change in a wait is the noise of who happened to submit what.
_WAIT_NOISE_S, _WAIT_NOISE_SHARE = 60.0, 0.1


def report_scheduler(
    before: SchedulerHistory | PathLike,
    after: SchedulerHistory | PathLike | None = None,
    *,
    split: Moment | None = None,
    by: str = "queue",
    timezone: str | None = None,
) -> Report:
    """A report that compares two periods, clusters or queue configs: load, waits, their causes and changed settings.

    Args:
        before, after: Histories, or what `read_yunikorn` or `read_sacct` reads.
        split: With one history, the moment between its two periods; its middle by default.
        by: `"queue"`, `"user"` or `"partition"`.
        timezone: For Slurm's accounting, as in `read_sacct`.
    """
    by = choose(by, ("queue", "user", "partition"), "grouping")
    whole = read_history(before, timezone)
    if after is None:
        sides = _halves(whole, split)
        report = Report(f"Scheduler comparison: {whole.name}").add_input(before, "history")
        report.add_settings(split=f"{sides[1].start:%Y-%m-%d %H:%M:%S} UTC")
    elif split is None:
        sides = (whole, read_history(after, timezone))
        report = Report("Scheduler comparison")
        report.add_input(before, "before").add_input(after, "after")
    else:
        raise WorkbenchError("split divides one history in two. Give either two histories or split.")
    labels = [_label(history, named=after is not None) for history in sides]
    report.subtitle = f"Before: {labels[0]}. After: {labels[1]}."

    slowed: list[str] = []
    if any(history.applications.height for history in sides):
        comparison = compare_histories(*sides, by)
        slowed = _find_waits(report, comparison.filter(figure="p95_wait_s").drop_nulls("difference"), by)
        _find_load(report, sides)
        _add_comparison(report, comparison, by)
        _add_reasons(report, sides)
    if all(history.queues.height or history.queue_configs.height for history in sides):
        _add_config_changes(report, compare_queue_configs(*sides), slowed)
    if not report.findings:
        raise WorkbenchError("There is nothing to compare. Give two histories with applications, or two queue configs.")
    _add_capacity(report, sides, [whole] if after is None else list(sides))
    report.add_settings(by=by, timezone=timezone)
    return report.add_assumptions(warning for history in sides for warning in history.warnings)


def _halves(history: SchedulerHistory, split: Moment | None) -> Sides:
    if not history.start or not history.end or history.end - history.start < timedelta(seconds=2):
        raise WorkbenchError(f"{history.name} covers no period to divide. Give a second history to compare it with.")
    middle = (history.start + (history.end - history.start) / 2).replace(microsecond=0)
    moment = middle if split is None else as_time(split)
    if not history.start < moment < history.end:
        raise WorkbenchError(f"split is {split}, but {history.name} covers {_label(history)}. Give a time within that.")
    return history.filter(end=moment), history.filter(start=moment)


def _label(history: SchedulerHistory, *, named: bool = False) -> str:
    if not history.start:
        return history.name
    return f"{history.name}, " * named + f"{history.start:%Y-%m-%d %H:%M} to {history.end:%Y-%m-%d %H:%M} UTC"


def _find_load(report: Report, sides: Sides) -> None:
    totals = _totals(sides)
    old, new = totals["applications"]
    load = f"{counted(int(old), 'application')} came in before and {new:,.0f} after."
    days = [
        (history.end - history.start) / timedelta(days=1) if history.start and history.end else 0 for history in sides
    ]
    if min(days) > 0.5:
        old, new = old / days[0], new / days[1]
        report.add_headline("Applications a day", f"{new:,.1f}", f"{old:,.1f} before ({change(old, new)})")
        load = f"{load[:-1]}, which is {old:,.1f} and {new:,.1f} a day."
    else:
        report.add_headline("Applications", f"{new:,.0f}", f"{old:,.0f} before")
    if any(totals["mean_gpus"]):
        old, new = totals["mean_gpus"]
        report.add_headline("GPUs in use, mean", f"{new:,.1f}", f"{old:,.1f} before ({change(old, new)})")
        load += f" The mean number of GPUs in use went from {old:,.1f} to {new:,.1f} ({change(old, new)})."
    for label, figure in {"Median wait": "median_wait_s", "95th-percentile wait": "p95_wait_s"}.items():
        if None not in totals[figure]:
            old, new = totals[figure]
            report.add_headline(label, format_seconds(new), f"{format_seconds(old)} before ({change(old, new)})")
    report.add_finding(load)


def _add_comparison(report: Report, comparison: pl.DataFrame, by: str) -> None:
    caption = "Applications and hours are totals, so they also grow with the length of a period."
    wide = comparison.pivot("figure", index=by, values=list(_SIDES))
    shown = {"applications": "", "mean_gpus": "", "median_wait": "_s", "p95_wait": "_s"}
    columns = {f"{name}_{side}{unit}": f"{side}_{name}{unit}" for name, unit in shown.items() for side in _SIDES}
    report.add_section("Load and waits").add_figure(plot_history_comparison(comparison), caption)
    table = wide.select(by, **columns).sort(
        pl.col("applications_before") + pl.col("applications_after"), descending=True, maintain_order=True
    )
    report.add_table(table, f"By {by}")
    report.add_assumptions("Waits are those of applications submitted in a period that were seen to start.")


def _totals(sides: Sides) -> dict[str, tuple[Any, Any]]:
    """Each figure of the whole cluster, before and after."""
    as_one = pl.lit("all").alias("queue")
    merged = [
        replace(
            history,
            applications=history.applications.with_columns(as_one),
            allocations=history.allocations.with_columns(as_one),
        )
        for history in sides
    ]
    return {
        figure: (old, new)
        for figure, old, new in compare_histories(merged[0], merged[1]).select("figure", *_SIDES).rows()
    }


def _find_waits(report: Report, waits: pl.DataFrame, by: str) -> list[str]:
    """Returns the groups whose waits grew."""
    moved = waits.filter(
        pl.col("difference").abs() > pl.max_horizontal(pl.col("before") * _WAIT_NOISE_SHARE, _WAIT_NOISE_S)
    )
    for sign, verb in ((1, "grew"), (-1, "fell")):
        found = moved.filter(pl.col("difference") * sign > 0).sort(
            pl.col("difference").abs(), descending=True, maintain_order=True
        )
        if found.height:
            group, old, new = found.select(by, *_SIDES).row(0)
            others = f" They also {verb} for {listed(found[by][1:])}." if found.height > 1 else ""
            report.add_finding(
                f"Waits {verb} most for {by} {group}: its 95th percentile went from {format_seconds(old)} to "
                f"{format_seconds(new)} ({change(old, new)}).{others}"
            )
    if waits.height and moved.is_empty():
        report.add_finding(f"No {by}'s 95th-percentile wait moved by more than both a minute and a tenth.")
    return moved.filter(pl.col("difference") > 0)[by].to_list()


def _add_reasons(report: Report, sides: Sides) -> None:
    old, new = (pending_reasons(history).filter(pl.col("reason") != "not recorded") for history in sides)
    both = pl.concat(
        table.with_columns(reason=pl.col("reason") + f", {side}")
        for side, table in zip(_SIDES, (old, new), strict=True)
    )
    if both.is_empty():
        return
    reasons = pl.concat([new, old]).group_by("reason", maintain_order=True).len()
    order = [f"{reason}, {side}" for reason in reasons.sort("len", descending=True)["reason"] for side in _SIDES]
    figure = plot_pending_reasons(both).update_yaxes(categoryarray=order)
    report.add_section("Why applications waited").add_figure(figure)
    if new.height:
        reason, count = new.group_by("reason").len().sort("len", "reason", descending=[True, False]).row(0)
        report.add_finding(
            f'The commonest obstacle after was "{reason}". It held up {counted(count, "application")}, '
            f"against {old.filter(reason=reason).height:,} before."
        )


def _add_config_changes(report: Report, changes: pl.DataFrame, slowed: list[str]) -> None:
    """The settings of the `slowed` queues come first, as the likeliest cause."""
    if changes.is_empty():
        report.add_finding("The queue settings are the same on both sides.")
        return
    changes = changes.sort(~pl.col("queue").is_in(slowed), maintain_order=True)
    words = [
        _setting_in_words(*row) for row in changes.select("queue", "setting", *_SIDES).head(_CHANGES_IN_WORDS).rows()
    ]
    more = f"; and {changes.height - len(words):,} more" * (changes.height > len(words))
    report.add_finding(f"{counted(changes.height, 'queue setting')} changed: {'; '.join(words)}{more}.")
    report.add_section("Queue settings").add_table(changes, "Settings that differ", rows=30)


def _setting_in_words(queue: str, setting: str, old: str | None, new: str | None) -> str:
    if setting == "queue":
        return f"{queue} is {'gone' if new is None else 'new' if old is None else f'now a {new}'}"
    what = "is gone" if new is None else f"is now {new}" if old is None else f"went from {old} to {new}"
    return f"{setting} of {queue} {what}"


def _add_capacity(report: Report, sides: Sides, wholes: list[SchedulerHistory]) -> None:
    uses = [(history.name, use) for history in wholes if (use := queue_use(history))["time"].n_unique() > 1]
    if uses:
        report.add_section("Queues over time")
    for name, use in uses:
        figure = plot_queue_use(use)
        if len(wholes) == 1:
            figure.add_vline(sides[1].start, line={"color": INK, "dash": "dot", "width": 1.5})
        report.add_figure(figure, name if len(wholes) > 1 else "The dotted line divides before from after.")
    nodes = [stranded_gpus(history) for history in sides]
    if all(table.height for table in nodes):
        old, new = (float(table["stranded_gpus"].sum()) / float(table["gpus"].sum()) for table in nodes)
        if old or new:
            report.add_finding(
                f"Free GPUs that no pod could use were {percent(old)} of all GPUs before, and {percent(new)} after."
            )
    gaps = pl.concat(history.gaps for history in wholes)
    if gaps.height:
        report.add_finding(
            f"The record has {counted(gaps.height, 'gap')}, counting restarts, so some applications may be missing."
        )
        report.add_section("Gaps in the record").add_table(gaps, "Gaps and restarts", rows=10)


RECIPE = Recipe(
    "scheduler",
    report_scheduler,
    (Slot("before", (HISTORY,)), Slot("after", (HISTORY,), needed=False)),
    "one or two scheduler histories, or two queue configs",
    keys={"split": Annotated[str, checked(as_time)], "by": str},
)

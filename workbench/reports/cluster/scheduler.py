"""The report that compares two periods, clusters or queue configs of a scheduler."""

from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any

import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike
from workbench.formats.format import HISTORY
from workbench.formats.histories import as_history
from workbench.plots.scheduler_applications import plot_pending_reasons
from workbench.plots.scheduler_capacity import plot_queue_use
from workbench.plots.scheduler_comparison import plot_history_comparison
from workbench.plots.scheduler_parts import ROWS_DRAWN, with_label
from workbench.plots.style import INK
from workbench.reports.cluster.periods import Sides, divide, period_text
from workbench.reports.cluster.queue_settings import add_settings_table, change_in_words, worst_first
from workbench.reports.page.report import Report
from workbench.reports.recipe import Recipe, Slot
from workbench.reports.study_keys import checked
from workbench.scheduler.capacity import queue_use, stranded_gpus
from workbench.scheduler.comparison import CONFIG_COMPARISON, compare_histories, compare_queue_configs
from workbench.scheduler.history import Moment, SchedulerHistory, as_time, seconds_between
from workbench.scheduler.pending import pending_reasons
from workbench.tables import UTC_TIME
from workbench.wording import NOTICEABLE, change, counted, differs, duration, listed, moment_text, percent

_SIDES = ("before", "after")
_CHANGES_IN_WORDS = 3
# A smaller change in a wait is the noise of who happened to submit what.
_WAIT_NOISE_S, _WAIT_NOISE_SHARE = 60.0, 0.1
# With fewer, the 95th percentile is little more than the longest wait.
_ENOUGH_APPLICATIONS = 20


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
        split: With one history, the moment between its two periods; by default where its queue settings
            changed, and else its middle.
        by: `"queue"`, `"user"` or `"partition"`.
        timezone: For Slurm's accounting, as in `read_sacct`.

    Returns:
        A `Report`, whose first finding says whose waits moved, and after which change.

    >>> wb.report_scheduler("data/scheduler/week").settings["split"]
    '2025-03-06 00:00:00 UTC'
    """
    by = choose(by, ("queue", "user", "partition"), "grouping")
    if after is not None and split is not None:
        raise WorkbenchError("split divides one history in two. Give either two histories or split.")
    wholes = [as_history(source, timezone) for source in (before, after) if source is not None]
    within = pl.concat(map(_changes_within, wholes))
    if after is None:
        division = divide(wholes[0], split, within)
        sides, changes = division.sides, within
        report = Report(f"Scheduler comparison: {wholes[0].name}").add_input(before, "history")
        report.subtitle = f"Before: {period_text(sides[0])}. After: {period_text(sides[1])}. Divided {division.why}."
        report.add_settings(split=f"{division.moment:%Y-%m-%d %H:%M:%S} UTC")
    else:
        sides = (wholes[0], wholes[1])
        changes = compare_queue_configs(*sides) if all(map(_has_queues, sides)) else within.drop("time").clear()
        labels = [", ".join(filter(None, [history.name, period_text(history)])) for history in sides]
        report = Report("Scheduler comparison", f"Before: {labels[0]}. After: {labels[1]}.")
        report.add_input(before, "before").add_input(after, "after")

    has_applications = any(history.applications.height for history in sides)
    if not has_applications and not all(map(_has_queues, sides)):
        raise WorkbenchError("There is nothing to compare. Give two histories with applications, or two queue configs.")
    comparison = compare_histories(*sides, by)
    counts = comparison.filter(figure="applications").select(by, count_before="before", count_after="after")
    waits = comparison.filter(figure="p95_wait_s").drop_nulls("difference")
    waits = waits.join(counts, on=by, how="left", nulls_equal=True, maintain_order="left")
    grown = _moved(waits, 1)
    slowed = grown["queue"].drop_nulls().to_list() if by == "queue" else []
    changes = worst_first(changes, slowed)
    if has_applications:
        _find_waits(report, waits, by, _cause(changes, slowed, sides[1]))
        _add_comparison(report, comparison, by)
        _add_reasons(report, sides)
    _add_config_changes(report, changes, sides, worst_first(within, slowed) if after is not None else None)
    if has_applications:
        _find_load(report, sides)
    _add_capacity(report, sides, wholes)
    report.add_finding(report.findings[0], lead=True)
    report.add_settings(grouped_by=by, timezone=timezone)
    return report.add_assumptions(notice for history in sides for notice in history.notices)


def _has_queues(history: SchedulerHistory) -> bool:
    return bool(history.queues.height or history.queue_configs.height)


def _was_polled(history: SchedulerHistory) -> bool:
    """A snapshot with no time falls into both periods, and shows nothing about either."""
    return bool(history.queues["time"].count() or history.queue_configs["time"].count())


def _changes_within(history: SchedulerHistory) -> pl.DataFrame:
    if _has_queues(history):
        return compare_queue_configs(history)
    return pl.DataFrame(schema={"time": UTC_TIME, **CONFIG_COMPARISON.dtypes})


def _cause(changes: pl.DataFrame, slowed: list[str], after: SchedulerHistory) -> str:
    """A clause on the cut that bears on the worst queue, if the history has one. It claims order, not proof."""
    cuts = changes.filter(pl.col("explains").is_in(slowed[:1]))
    if "time" in cuts.columns and after.start and after.end:
        # A cut counts only if it came near the division.
        reach = (after.end - after.start) / 2
        cuts = cuts.filter(pl.col("time").is_between(after.start - reach, after.start + reach))
    if cuts.is_empty():
        return ""
    cut = cuts.row(0, named=True)
    when = f" on {moment_text(cut['time'])} UTC" if "time" in cut else ""
    return f", after {change_in_words(cut, its=cut['queue'] == slowed[0])}{when}"


def _find_load(report: Report, sides: Sides) -> None:
    totals = _totals(sides)
    for label, figure in {"95th-percentile wait": "p95_wait_s", "Median wait": "median_wait_s"}.items():
        if None not in totals[figure]:
            old, new = totals[figure]
            moved = f" ({change(old, new)})" if abs(new - old) > _WAIT_NOISE_S else ""
            report.add_headline(label, duration(new), f"{duration(old)} before{moved}, over all applications")
    old, new = totals["applications"]
    load = f"{counted(int(old), 'application')} came in before and {new:,.0f} after."
    days = [
        (history.end - history.start) / timedelta(days=1) if history.start and history.end else 0 for history in sides
    ]
    if min(days) > 0.5 and old + new >= sum(days):
        old, new = old / days[0], new / days[1]
        report.add_headline("Applications a day", f"{new:,.1f}", f"{old:,.1f} before ({change(old, new)})")
        load = f"{load[:-1]}, which is {old:,.1f} and {new:,.1f} a day."
    else:
        report.add_headline("Applications", f"{new:,.0f}", f"{old:,.0f} before")
    if max(totals["mean_gpus"]) >= 0.05:
        old, new = totals["mean_gpus"]
        report.add_headline("GPUs in use, mean", f"{new:,.1f}", f"{old:,.1f} before ({change(old, new)})")
        if differs(old, new):
            load += f" The mean number of GPUs in use went from {old:,.1f} to {new:,.1f}."
    report.add_finding(load)


def _add_comparison(report: Report, comparison: pl.DataFrame, by: str) -> None:
    caption = "Applications and hours are totals, so they also grow with the length of a period."
    wide = comparison.pivot("figure", index=by, values=list(_SIDES))
    shown = {"applications": "", "mean_gpus": "", "median_wait": "_s", "p95_wait": "_s"}
    columns = {f"{name}_{side}{unit}": f"{side}_{name}{unit}" for name, unit in shown.items() for side in _SIDES}
    figure = plot_history_comparison(comparison).update_layout(title=f"Each {by}, before and after")
    growth = pl.col("p95_wait_after_s") - pl.col("p95_wait_before_s")
    table = wide.select(by, **columns).sort(growth, descending=True, nulls_last=True, maintain_order=True)
    if table.height <= ROWS_DRAWN:
        figure.update_yaxes(categoryorder="array", categoryarray=with_label(table, [by])["label"].to_list())
    report.add_section("Load and waits").add_figure(figure, caption)
    names = ("applications", "mean GPUs", "median wait", "95th-percentile wait")
    headers = [f"{by}, worst first", *(f"{name} {side}" for name in names for side in _SIDES)]
    report.add_table(table, f"By {by}", columns=dict(zip(table.columns, headers, strict=True)))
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


def _moved(waits: pl.DataFrame, sign: int) -> pl.DataFrame:
    """The groups whose waits grew, or for a sign of -1 fell, by more than noise; the most first."""
    shift = pl.col("difference") * sign
    moved = waits.filter(shift > pl.max_horizontal(pl.col("before") * _WAIT_NOISE_SHARE, _WAIT_NOISE_S))
    return moved.sort(shift, descending=True, maintain_order=True)


def _find_waits(report: Report, waits: pl.DataFrame, by: str, cause: str) -> None:
    if waits.is_empty():
        report.add_finding(f"Waits cannot be compared: no {by} has applications that were seen to start on both sides.")
    elif _moved(waits, 1).is_empty() and _moved(waits, -1).is_empty():
        report.add_finding(f"Waits held steady: no {by}'s 95th percentile moved by both a minute and a tenth.")
    for sign, verb in ((1, "grew"), (-1, "fell")):
        if (found := _moved(waits, sign)).is_empty():
            continue
        names = found[by].fill_null("(unknown)")
        old, new, shift = found.select(*_SIDES, "difference").row(0)
        alone_in_front = found.filter(difference=shift).height == 1
        most = " most" if found.height > 1 and alone_in_front else ""
        earlier, later = map(int, found.select("count_before", "count_after").row(0))
        few = f" That rests on only {counted(earlier, 'application')} before and {later:,} after."
        report.add_finding(
            f"Waits {verb}{most} for {by} {names[0]}{cause if sign > 0 else ''}: the 95th percentile went from "
            f"{duration(old)} to {duration(new)} ({change(old, new)})."
            + few
            * (min(earlier, later) < _ENOUGH_APPLICATIONS)
        )
        if found.height > 1:
            others = [
                f"{name} ({duration(old)} to {duration(new)})"
                for name, (old, new) in zip(names[1:], found[1:].select(_SIDES).rows(), strict=True)
            ]
            report.add_finding(f"Waits also {verb} for {listed(others)}.")
    if waits.height:
        report.add_term("95th-percentile wait", "One application in twenty waited longer than this before it started.")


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
        tied = new.group_by("reason").len().filter(len=count).height > 1
        report.add_finding(
            f"{'One of the commonest obstacles' if tied else 'The commonest obstacle'} in the later period was "
            f'"{reason}". It held up {counted(count, "application")}, '
            f"against {old.filter(reason=reason).height:,} before."
        )


def _add_config_changes(report: Report, changes: pl.DataFrame, sides: Sides, within: pl.DataFrame | None) -> None:
    """`within` has the changes inside each of two histories, which their last configs do not show."""
    changed_within = within is not None and not within.is_empty()
    if changes.height or changed_within:
        report.add_section("Queue settings")
    if changes.height:
        report.add_finding(f"{counted(changes.height, 'queue setting')} changed{_when(changes)}: {_some(changes)}.")
        add_settings_table(report, changes, "Settings that differ")
    elif all(map(_has_queues, sides)) and (within is not None or all(map(_was_polled, sides))):
        ends = "in the same state" if changed_within else "the same"
        report.add_finding(f"The queue settings {'end' if changed_within else 'are'} {ends} on both sides.")
    if within is not None and changed_within:
        count = counted(within.height, "setting")
        report.add_finding(f"Within the two periods, {count} changed{_when(within)}: {_some(within)}.")
        add_settings_table(report, within, "Settings that changed within a period")


def _when(changes: pl.DataFrame) -> str:
    if "time" not in changes.columns:
        return ""
    times = changes["time"].unique().sort()
    if len(times) == 1:
        return f" on {moment_text(times[0])} UTC"
    return f" at {len(times):,} times from {moment_text(times[0])} to {moment_text(times[-1])} UTC"


def _some(changes: pl.DataFrame) -> str:
    words = [change_in_words(row) for row in changes.head(_CHANGES_IN_WORDS).to_dicts()]
    if changes.height > len(words):
        words.append(f"and {changes.height - len(words):,} more")
    return "; ".join(words)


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
        if max(old, new) >= NOTICEABLE:
            report.add_finding(
                f"Free GPUs that no pod could use were {percent(old)} of all GPUs before, and {percent(new)} after."
            )
    gaps = pl.concat(history.gaps for history in wholes)
    if gaps.height:
        report.add_finding(
            f"The record has {counted(gaps.height, 'gap')}, counting restarts, so some applications may be missing."
        )
        gaps = gaps.with_columns(length_s=seconds_between("start_time", "end_time"))
        gaps = gaps.sort("length_s", descending=True, nulls_last=True, maintain_order=True)
        columns = {"detail": "gap, longest first", "start_time": "from (UTC)", "length_s": "length"}
        report.add_section("Gaps in the record").add_table(gaps, "Gaps and restarts", rows=10, columns=columns)


RECIPE = Recipe(
    "scheduler",
    report_scheduler,
    (Slot("before", (HISTORY,)), Slot("after", (HISTORY,), needed=False)),
    "one or two scheduler histories, or two queue configs",
    keys={"split": Annotated[str, checked(as_time)], "by": str},
)

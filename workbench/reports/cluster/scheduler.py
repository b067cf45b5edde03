"""The report that compares two periods, clusters or queue configs of a scheduler."""

from dataclasses import replace
from datetime import timedelta
from typing import Annotated

import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike
from workbench.formats.format import HISTORY
from workbench.formats.histories import as_history
from workbench.formats.validation import checked
from workbench.plots.scheduler_applications import plot_pending_reasons
from workbench.plots.scheduler_capacity import plot_queue_use
from workbench.plots.scheduler_comparison import plot_history_comparison
from workbench.plots.scheduler_parts import ROWS_DRAWN, with_label
from workbench.plots.style import INK
from workbench.reports.cluster.periods import Sides, divide, period_text
from workbench.reports.cluster.queue_settings import add_settings_table, change_in_words, worst_first
from workbench.reports.cluster.waits import Compared, add_wait_headline, find_waits, judged_waits
from workbench.reports.page.report import Report
from workbench.reports.recipe import Recipe, Slot
from workbench.scheduler.capacity import queue_use, stranded_gpus
from workbench.scheduler.comparison import CONFIG_COMPARISON, compare_histories, compare_queue_configs
from workbench.scheduler.history import Moment, SchedulerHistory, as_time, seconds_between
from workbench.scheduler.pending import pending_reasons
from workbench.scheduler.window import recorded_window
from workbench.tables import UTC_TIME
from workbench.wording import NOTICEABLE, change, counted, differs, moment_text, percent

_SIDES = ("before", "after")
_CHANGES_IN_WORDS = 3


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
        sides, moment, why = divide(wholes[0], split, within)
        changes = within
        report = Report(f"Scheduler comparison: {wholes[0].name}").add_input(before, "history")
        report.subtitle = f"Before: {period_text(sides[0])}. After: {period_text(sides[1])}. Divided {why}."
        report.add_settings(split=f"{moment:%Y-%m-%d %H:%M:%S} UTC")
    else:
        sides = (recorded_window(wholes[0]), recorded_window(wholes[1]))
        changes = compare_queue_configs(*sides) if all(map(_has_queues, sides)) else within.drop("time").clear()
        labels = [", ".join(filter(None, [history.name, period_text(history)])) for history in sides]
        report = Report("Scheduler comparison", f"Before: {labels[0]}. After: {labels[1]}.")
        report.add_input(before, "before").add_input(after, "after")

    has_applications = any(history.applications.height for history in sides)
    if not has_applications and not all(map(_has_queues, sides)):
        raise WorkbenchError("There is nothing to compare. Give two histories with applications, or two queue configs.")
    comparison = compare_histories(*sides, by)
    waits = judged_waits(comparison, by)
    grown = waits.filter(trend="grew")
    slowed = grown["queue"].drop_nulls().to_list() if by == "queue" else []
    changes = worst_first(changes, slowed)
    if has_applications:
        find_waits(report, waits, by, _cause(changes, slowed, sides[1]), sides[1])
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
    return f", after {change_in_words(cut, its=cut['queue'] == slowed[0])}{_when(cuts.head(1))}"


def _find_load(report: Report, sides: Sides) -> None:
    totals = _totals(sides)
    add_wait_headline(report, "95th-percentile wait", totals["p95_wait_s"])
    add_wait_headline(report, "Median wait", totals["median_wait_s"])
    old, new = _both(totals["waiting"])
    if old or new:
        report.add_headline(
            "Still waiting", f"{new:,.0f}", f"submitted in the later period, and {old:,.0f} from the earlier"
        )
    old, new = _both(totals["applications"])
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
    old, new = _both(totals["mean_gpus"])
    if max(old, new) >= 0.05:
        report.add_headline("GPUs in use, mean", f"{new:,.1f}", f"{old:,.1f} before ({change(old, new)})")
        if differs(old, new):
            load += f" The mean number of GPUs in use went from {old:,.1f} to {new:,.1f}."
    report.add_finding(load)


def _add_comparison(report: Report, comparison: pl.DataFrame, by: str) -> None:
    caption = "Applications and hours are totals, so they also grow with the length of a period."
    wide = comparison.pivot("figure", index=by, values=list(_SIDES))
    units = {"applications": "", "waiting": "", "mean_gpus": "", "median_wait": "_s", "p95_wait": "_s"}
    columns = {f"{name}_{side}{unit}": f"{side}_{name}{unit}" for name, unit in units.items() for side in _SIDES}
    figure = plot_history_comparison(comparison).update_layout(title=f"Each {by}, before and after")
    growth = pl.col("p95_wait_after_s") - pl.col("p95_wait_before_s")
    table = wide.select(by, **columns).join(_lower_bounds(comparison, by), on=by, how="left", nulls_equal=True)
    table = table.sort(growth, by, descending=[True, False], nulls_last=True)
    if table.height <= ROWS_DRAWN:
        figure.update_yaxes(categoryorder="array", categoryarray=with_label(table, [by])["label"].to_list())
    report.add_section("Load and waits").add_figure(figure, caption)
    waits = {"median_wait_{}_s": "median wait", "p95_wait_{}_s": "95th-percentile wait"}
    if table["waiting_before"].sum() or table["waiting_after"].sum():
        waits["waiting_{}"] = "still waiting"
    headers = {by: f"{by}, worst first", **_for_both_sides(waits), "lower_bounds": "only lower bounds"}
    report.add_table(table, f"By {by}", columns=headers)
    headers = {by: by, **_for_both_sides({"applications_{}": "applications", "mean_gpus_{}": "mean GPUs"})}
    report.add_table(table.select(*headers), f"Load by {by}", columns=headers)
    report.add_assumptions("Waits are those of the applications submitted in a period, started or not.")


def _for_both_sides(headers: dict[str, str]) -> dict[str, str]:
    return {column.format(side): f"{header} {side}" for column, header in headers.items() for side in _SIDES}


def _lower_bounds(comparison: pl.DataFrame, by: str) -> pl.DataFrame:
    """For each group that has any, the waits that are only known to be at least as long as given."""
    name = pl.col("figure").replace({"median_wait_s": "median", "p95_wait_s": "95th percentile"})
    bounds = pl.concat(
        comparison.filter(f"{side}_is_lower_bound").select(by, lower_bounds=name + f" {side}") for side in _SIDES
    )
    return bounds.group_by(by).agg(pl.col("lower_bounds").str.join(", "))


def _totals(sides: Sides) -> dict[str, Compared]:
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
    return {row["figure"]: row for row in compare_histories(merged[0], merged[1]).iter_rows(named=True)}


def _both(figure: Compared) -> tuple[float, float]:
    return figure["before"], figure["after"]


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
        reason, *tied = new["reason"].mode().sort()
        report.add_finding(
            f"{'One of the commonest obstacles' if tied else 'The commonest obstacle'} in the later period was "
            f'"{reason}". It held up {counted(new.filter(reason=reason).height, "application")}, '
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

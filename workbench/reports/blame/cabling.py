"""The report of a cabling change."""

import math
from typing import Annotated

import polars as pl
import pydantic

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.diff import diff_fabrics, match_nodes
from workbench.fabric.lint import lint_fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.files import PathLike
from workbench.formats.format import FABRIC
from workbench.formats.validation import Integer
from workbench.plots.cabling import plot_cabling_impact
from workbench.reports.blame.cabling_routings import compare_routings, times_by_routing
from workbench.reports.blame.changed_cables import add_cables, changes_in_words, common_device, draw_changes
from workbench.reports.common import add_faults, fabric_size, faults_in_words, faults_of, record_job
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.routing.modes import Routing
from workbench.studies.blame.cabling_impact import COSTLY, CablingImpact, cabling_impact
from workbench.studies.design.sweep import seed_values
from workbench.studies.read_job import MOST_DEFAULT_ALL_TO_ALL_RANKS, WorkloadChoice, as_fabric, read_job
from workbench.transport import Transport
from workbench.units import format_gbps
from workbench.wording import (
    BARELY_NOTICEABLE,
    change,
    counted,
    differs,
    duration,
    listed,
    routing_words,
    spoken,
)


def report_cabling(
    before: Fabric | PathLike,
    after: Fabric | PathLike,
    workload: WorkloadChoice = None,
    routing: Routing | tuple[Routing, Routing] = "spray",
    transport: Transport | str | None = None,
    seed: int = 0,
    *,
    max_changes: int = 20,
    seeds: int = 3,
    link_gbps: float | None = None,
    latency_us: float | None = None,
) -> Report:
    """A report of what changed between two cablings, what that costs a job, and which cable is to blame.

    Args:
        before, after: Fabrics, or any files that `read_fabric` reads.
        workload, link_gbps, latency_us: As for `report_run`. The default collective runs on the endpoints that both
            cablings reach: an all-to-all if there are up to 256, and else a ring all-reduce.
        routing: As for `cabling_impact`. Where the cost is another under adaptive routing, spraying or ECMP, the
            report leads with all of them, and blames cables under adaptive routing too.
        transport, seed, max_changes: As for `cabling_impact`.
        seeds: How many hash seeds that comparison runs for ECMP, counting from `seed`.

    Returns:
        A `Report`, whose first finding gives the cost under each routing that matters, and what to repair.

    >>> before = wb.clos(8, 4, latency_us=0)
    >>> after = wb.scale_links(before, 0.8, tier="host-leaf")
    >>> wb.report_cabling(before, after, max_changes=0).headlines["Job time"][0]
    '+25.0%'
    """
    seed_list = list(seed_values(seeds, seed))
    old, new = (as_fabric(side, link_gbps=link_gbps, latency_us=latency_us) for side in (before, after))
    old_faults, faults = faults_of(old), faults_of(new)
    lost = _lost_endpoints(old, new, faults)
    if lost and len(old.endpoints) - len(lost) < 2:
        raise WorkbenchError(
            f"{new.name} reaches {len(old.endpoints) - len(lost)} of the {counted(len(old.endpoints), 'endpoint')} of "
            f"{old.name}, so no job runs on both. Give two cablings of the same fabric."
        )
    collective = "all_to_all" if len(old.endpoints) <= MOST_DEFAULT_ALL_TO_ALL_RANKS else "all_reduce"
    job = read_job(
        before, workload, transport, collective=collective, without=lost, link_gbps=link_gbps, latency_us=latency_us
    )

    def impact_of(routing: Routing | tuple[Routing, Routing], seed: int, max_changes: int) -> CablingImpact:
        return cabling_impact(
            old, new, job.workload, routing, transport, seed, background=job.background, max_changes=max_changes
        )

    impact = impact_of(routing, seed, max_changes)
    times = second = None
    if impact.changes.height and math.isfinite(impact.after_s):
        times = times_by_routing(impact, impact_of, seed_list)
    if times is not None:
        second = impact_of("spray" if impact.routing == ("adaptive",) * 2 else "adaptive", seed, max_changes)
    impacts = [impact, second] if second else [impact]
    faults = faults.join(old_faults, on=["check", "node", "port"], how="anti", nulls_equal=True, maintain_order="left")

    names = old.name if old.name == new.name else f"From {old.name} to {new.name}"
    report = Report("Cabling change", f"{names}, now {fabric_size(new)}. Workload: {spoken(job.description)}.")
    report.add_input(before, "before").add_input(after, "after")
    record_job(report, job, workload, routing if isinstance(routing, tuple | list) else [routing], transport)
    _add_job_time(report, impact, name_routing=times is not None)
    if times is None or lost:
        _find_cost(report, impact, lost)
    if times is not None:
        compare_routings(report, times, impacts, lead=not lost)
    _find_changes(report, impacts)
    report.add_headline("New faults", f"{faults.height:,}", f"{old_faults.height:,} before the change")
    if faults.height:
        report.add_finding(f"New faults since the change: {faults_in_words(faults)}.")
    tiers = _tiers(old, new)
    _find_capacity(report, tiers)

    _add_body(report, new, impacts)
    figures = ("live links", "capacity", "worst ratio")
    headers = ["tier", *(f"{name} {side}" for name in figures for side in ("before", "after"))]
    report.add_section("The fabric after the change")
    report.add_table(tiers, "Tiers", columns=dict(zip(tiers.columns, headers, strict=True)))
    if faults.height:
        add_faults(report, faults, "New faults")
    report.add_settings(seed=seed, max_changes=max_changes, link_gbps=link_gbps, latency_us=latency_us)
    return report.add_assumptions(warning for one in impacts for warning in one.warnings)


def _add_job_time(report: Report, impact: CablingImpact, *, name_routing: bool) -> None:
    if math.isinf(impact.after_s):
        report.add_headline("Job time", "cannot run", f"{duration(impact.before_s)} before")
    else:
        times = f"{duration(impact.before_s)} before, {duration(impact.after_s)} after"
        if name_routing:
            times += f", with {routing_words(impact.routing[1])}"
        report.add_headline("Job time", change(impact.before_s, impact.after_s, fine=True), times)


def _find_cost(report: Report, impact: CablingImpact, lost: list[str]) -> None:
    cost, *details = impact.sentences
    if lost and math.isfinite(impact.after_s):
        # The job was placed around them, so its time hides the worst of the change.
        report.add_finding(f"The change leaves {_lost_in_words(lost)}.", lead=True)
        report.add_finding(" ".join(["The job was timed on endpoints that remain.", cost, *details]))
        return
    report.add_finding(cost, lead=True)
    if details:
        report.add_finding(" ".join(details))
    if lost:
        report.add_finding(f"The change leaves {_lost_in_words(lost)}.")


def _lost_in_words(lost: list[str]) -> str:
    return f"{counted(len(lost), 'endpoint')} gone or cut off: {listed(lost)}"


def _find_changes(report: Report, impacts: list[CablingImpact]) -> None:
    changes = impacts[0].changes
    report.add_headline("Cables that differ", f"{changes.height:,}")
    if changes.is_empty():
        return
    costly = pl.concat(impact.changes.filter(COSTLY) for impact in impacts).unique("cable", maintain_order=True)
    finding = changes_in_words(changes)
    harmless = changes.drop_nulls("alone_s").height - costly.height
    if costly.height and harmless:
        finding += f" {harmless:,} of them {'costs' if harmless == 1 else 'cost'} this job nothing."
    report.add_finding(finding)
    if common := common_device(costly):
        report.add_finding(f"{common[1]:,} of the cables that cost time meet at {common[0]}.")


def _find_capacity(report: Report, tiers: pl.DataFrame) -> None:
    capacities = tiers.select("tier", old="capacity_before_gbps", new="capacity_after_gbps").drop_nulls()
    for tier, old_gbps, new_gbps in capacities.sort(pl.col("new") / pl.col("old"), maintain_order=True).rows():
        if differs(old_gbps, new_gbps) and max(old_gbps, new_gbps) < UNLIMITED_GBPS:
            report.add_finding(
                f"The {tier} capacity goes from {format_gbps(old_gbps)} to {format_gbps(new_gbps)} "
                f"({change(old_gbps, new_gbps)})."
            )


def _lost_endpoints(old: Fabric, new: Fabric, faults: pl.DataFrame) -> list[str]:
    """Endpoints of `old` that `new` lacks or cannot reach. One whose HCA was replaced is not lost."""
    diff, cut_off = diff_fabrics(old, new), faults.filter(check="cut_off")["node"]
    reached = match_nodes(old, new).filter(~new.nodes["node"].is_in(cut_off.implode())).drop_nulls()
    kept = {*old.nodes["node"].gather(reached), *diff.filter(reason="replaced_hca")["old_target"]}
    kept |= set(lint_fabric(old).filter(check="cut_off")["node"])
    return [endpoint for endpoint in old.endpoints if endpoint not in kept]


def _add_body(report: Report, new: Fabric, impacts: list[CablingImpact]) -> None:
    changes = impacts[0].changes
    if changes.is_empty():
        return
    for nth, impact in enumerate(impacts):
        moved = (impact.changes["alone_slowdown"] - 1).abs().gt(BARELY_NOTICEABLE).any()
        if not (moved or differs(1, impact.slowdown, fine=True)):
            continue
        if len(impacts) == 1:
            report.add_section("What it costs")
        report.add_figure(plot_cabling_impact(impact), "Each cable's bar is its cost if it were the only change.")
        costs = impact.changes.select(
            "cable", time_with_only_this_s="alone_s", time_with_this_undone_s="repaired_s", recovered_share="recovered"
        )
        headers = ("cable, costliest first", "with only this change", "with only this undone", "loss won back")
        title = "Job time by cable" + f", with {routing_words(impact.routing[1])}" * nth
        report.add_table(costs, title, rows=10, columns=dict(zip(costs.columns, headers, strict=True)))
    draw_changes(report.add_section("What changed"), new, changes)
    add_cables(report, changes, rows=20)


def _tiers(old: Fabric, new: Fabric) -> pl.DataFrame:
    sides = [
        fabric.summary().select(
            "tier",
            (pl.col("links") - pl.col("links_down")).alias(f"live_links_{side}"),
            pl.col("capacity_gbps").clip(upper_bound=UNLIMITED_GBPS).alias(f"capacity_{side}_gbps"),
            pl.col("worst_oversubscription").alias(f"worst_ratio_{side}"),
        )
        for side, fabric in (("before", old), ("after", new))
    ]
    tiers = sides[0].join(sides[1], on="tier", how="full", coalesce=True, maintain_order="left_right")
    return tiers.select("tier", "^live_links_.*$", "^capacity_.*$", "^worst_ratio_.*$")


RECIPE = Recipe(
    "cabling",
    report_cabling,
    (Slot("before", (FABRIC,)), Slot("after", (FABRIC,)), WORKLOAD_SLOT),
    "two fabrics, the earlier first, with a training file or a trace if you have one",
    keys={"max_changes": Annotated[Integer, pydantic.Field(ge=0)]},
)

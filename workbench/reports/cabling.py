"""The report of a cabling change."""

import math
from typing import Annotated

import polars as pl
import pydantic

from workbench.fabric.core import Fabric
from workbench.fabric.diff import diff_fabrics, match_nodes
from workbench.fabric.lint import lint_fabric
from workbench.files import PathLike
from workbench.formats.validation import Integer
from workbench.plots.cabling import plot_cabling_impact
from workbench.reports.changed_cables import cable_table, draw_changes, find_changes
from workbench.reports.common import fabric_size, faults_in_words, record_job
from workbench.reports.inputs import FABRIC
from workbench.reports.recipe import Recipe, Slot
from workbench.reports.report import Report
from workbench.routing.modes import Routing
from workbench.studies.cabling_impact import CablingImpact, cabling_impact
from workbench.studies.job import MOST_DEFAULT_ALL_TO_ALL_RANKS, WorkloadChoice, as_fabric, read_job
from workbench.transport import Transport
from workbench.units import counted, format_gbps, format_seconds
from workbench.wording import NOTICEABLE, change, listed


def report_cabling(
    before: Fabric | PathLike,
    after: Fabric | PathLike,
    workload: WorkloadChoice = None,
    routing: Routing | tuple[Routing, Routing] = "spray",
    transport: Transport | str | None = None,
    seed: int = 0,
    *,
    max_changes: int = 20,
    link_gbps: float | None = None,
    latency_us: float | None = None,
) -> Report:
    """A report of what changed between two cablings, what that costs a job, and which cable is to blame.

    Args:
        before, after: Fabrics, or any files that `read_fabric` reads.
        workload, link_gbps, latency_us: As for `report_run`. The default collective runs on the endpoints that both
            cablings reach: an all-to-all if there are up to 256, and else a ring all-reduce.
        routing, max_changes: As for `cabling_impact`. Spraying keeps the luck of the hash out of the comparison.
    """
    old, new = (as_fabric(side, link_gbps=link_gbps, latency_us=latency_us) for side in (before, after))
    old_faults, faults = lint_fabric(old), lint_fabric(new)
    lost = _lost_endpoints(old, new, faults)
    collective = "all_to_all" if len(old.endpoints) <= MOST_DEFAULT_ALL_TO_ALL_RANKS else "all_reduce"
    job = read_job(
        before, workload, transport, collective=collective, without=lost, link_gbps=link_gbps, latency_us=latency_us
    )
    impact = cabling_impact(
        old, new, job.workload, routing, transport, seed, background=job.background, max_changes=max_changes
    )
    faults = faults.join(old_faults, on=["check", "node", "port"], how="anti", nulls_equal=True, maintain_order="left")

    names = old.name if old.name == new.name else f"From {old.name} to {new.name}"
    report = Report("Cabling change", f"{names}, now {fabric_size(new)}. Workload: {job.description}.")
    after_time = "cannot run" if math.isinf(impact.after_s) else format_seconds(impact.after_s)
    verdict = after_time if math.isinf(impact.after_s) else change(impact.before_s, impact.after_s)
    report.add_headline("Job time", verdict, f"{format_seconds(impact.before_s)} before, {after_time} after")
    report.add_finding(impact.verdict)
    find_changes(report, impact.changes)
    report.add_headline("New faults", f"{faults.height:,}", f"{old_faults.height:,} before the change")
    if lost:
        report.add_finding(f"The change leaves {counted(len(lost), 'endpoint')} gone or cut off: {listed(lost)}.")
    if faults.height:
        report.add_finding(f"New faults since the change: {faults_in_words(faults)}.")
    tiers = _tiers(old, new)
    for tier, before_gbps, after_gbps in (
        tiers.select("tier", "capacity_before_gbps", "capacity_after_gbps").drop_nulls().rows()
    ):
        if abs(after_gbps - before_gbps) > NOTICEABLE * before_gbps:
            report.add_finding(
                f"The {tier} capacity goes from {format_gbps(before_gbps)} to {format_gbps(after_gbps)} "
                f"({change(before_gbps, after_gbps)})."
            )

    _add_body(report, new, impact)
    report.add_section("The fabric after the change").add_table(tiers, "Tiers")
    if faults.height:
        report.add_table(faults, "New faults")
    report.add_input(before, "before").add_input(after, "after")
    record_job(report, job, workload, routing if isinstance(routing, tuple | list) else [routing], transport)
    report.add_settings(seed=seed, max_changes=max_changes, link_gbps=link_gbps, latency_us=latency_us)
    if routing == "spray":
        report.add_assumptions(
            "Spraying does not steer around a slow or missing cable further on. Adaptive routing does, and loses less."
        )
    return report.add_assumptions(impact.warnings)


def _lost_endpoints(old: Fabric, new: Fabric, faults: pl.DataFrame) -> list[str]:
    """Endpoints of `old` that `new` lacks or cannot reach. One whose HCA was replaced is not lost."""
    diff, cut_off = diff_fabrics(old, new), faults.filter(check="cut_off")["node"]
    reached = match_nodes(old, new).filter(~new.nodes["node"].is_in(cut_off.implode())).drop_nulls()
    kept = {*old.nodes["node"].gather(reached), *diff.filter(reason="replaced_hca")["old_target"]}
    kept |= set(lint_fabric(old).filter(check="cut_off")["node"])
    return [endpoint for endpoint in old.endpoints if endpoint not in kept]


def _add_body(report: Report, new: Fabric, impact: CablingImpact) -> None:
    if impact.changes.is_empty():
        return
    draw_changes(report.add_section("What changed"), new, impact.changes)
    report.add_table(cable_table(impact.changes), "Changed cables", rows=20)
    if (impact.changes["alone_slowdown"] - 1).abs().gt(NOTICEABLE).any() or abs(impact.slowdown - 1) > NOTICEABLE:
        report.add_section("What it costs").add_figure(plot_cabling_impact(impact))
        costs = impact.changes.select(
            "cable", time_with_only_this_s="alone_s", time_with_this_undone_s="repaired_s", recovered_share="recovered"
        )
        report.add_table(costs, "Job time by cable", rows=10)


def _tiers(old: Fabric, new: Fabric) -> pl.DataFrame:
    sides = [
        fabric.summary().select(
            "tier",
            (pl.col("links") - pl.col("links_down")).alias(f"live_links_{side}"),
            pl.col("capacity_gbps").alias(f"capacity_{side}_gbps"),
            pl.col("worst_oversubscription").alias(f"worst_ratio_{side}"),
        )
        for side, fabric in (("before", old), ("after", new))
    ]
    tiers = sides[0].join(sides[1], on="tier", how="full", coalesce=True, maintain_order="left_right")
    return tiers.select("tier", "^live_links_.*$", "^capacity_.*$", "^worst_ratio_.*$")


RECIPE = Recipe(
    "cabling",
    report_cabling,
    (Slot("before", (FABRIC,)), Slot("after", (FABRIC,))),
    "two fabrics, the earlier first",
    keys={"max_changes": Annotated[Integer, pydantic.Field(ge=0)]},
)

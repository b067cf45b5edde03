"""The report of a cabling change."""

import math
from typing import Annotated, Any

import numpy as np
import polars as pl
import pydantic

from workbench.checks import whole_number
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.diff import diff_fabrics, match_nodes
from workbench.fabric.lint import cut_off
from workbench.fabric.partial_change import PartialChange
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.files import PathLike
from workbench.formats.fabrics import read_with_plan
from workbench.formats.format import FABRIC
from workbench.formats.validation import Integer
from workbench.notices import gathering_warnings
from workbench.plots.cabling import plot_cabling_impact
from workbench.reports.blame.changed_cables import add_cables, changes_in_words, common_device, draw_changes
from workbench.reports.blame.topo_diff import report_changes
from workbench.reports.common import add_faults, explain_routings, fabric_size, faults_in_words, faults_of, record_job
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import SEEDS, Runner
from workbench.simulation.job import Job
from workbench.studies.blame.cabling_impact import COSTLY, CablingImpact, impact_under, routing_pair
from workbench.studies.blame.model import Model
from workbench.studies.blame.moving import job_on
from workbench.studies.read_job import MOST_DEFAULT_ALL_TO_ALL_RANKS, WorkloadChoice, as_fabric, as_source, read_job
from workbench.studies.routings import routings_for
from workbench.transport import Transport
from workbench.units import format_gbps
from workbench.wording import (
    BARELY_NOTICEABLE,
    NOTICEABLE,
    change,
    counted,
    differs,
    duration,
    listed,
    longer,
    routing_words,
    spoken,
)


def report_cabling(
    before: Job | Fabric | PathLike,
    after: Job | Fabric | PathLike,
    workload: WorkloadChoice | Job = None,
    routing: Routing | tuple[Routing, Routing] | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    *,
    max_changes: int = 20,
    seeds: int = SEEDS,
    executor: Any = None,
    link_gbps: float | None = None,
    latency_us: float | None = None,
    network: str | None = None,
) -> Report:
    """A report of what changed between two cablings, what that costs a job, and which cable is to blame.

    Args:
        before, after: Fabrics, or any files that `read_fabric` reads. The first may be a `wb.Job`.
        workload, link_gbps, latency_us, network: As for `report_run`. The default collective runs on the endpoints
            that both cablings reach: an all-to-all if there are up to 256, and else an all-reduce. Without two such
            endpoints, nothing is timed. A `wb.Job` is a workload too.
        routing: As for `cabling_impact`. Where the cost is another under a routing that such a fabric may have, the
            report gives that too, and blames cables under the worst of them.
        transport, seed, seeds, max_changes, executor: As for `cabling_impact`.

    Returns:
        A `Report`, whose first finding gives the cost and the cable to blame.

    >>> before = wb.clos(8, 4, latency_us=0)
    >>> after = wb.scale_links(before, 0.8, tier="host-leaf")
    >>> wb.report_cabling(before, after, routing="adaptive", max_changes=0).headlines["Job time"][0]
    '+25.0%'
    """
    options = {"link_gbps": link_gbps, "latency_us": latency_us, "network": network}
    source = as_source(before, **options)
    old, given = as_fabric(source), workload
    seen = as_fabric(after, **options) if isinstance(after, Job | Fabric) else read_with_plan(after, old, **options)
    if isinstance(workload, Job):
        source, workload = job_on(workload, old), None
    if given is None and len(old.endpoints) - cut_off(old).height < 2:
        return _untimed(old, seen).add_input(before, "before").add_input(after, "after")
    recabling = PartialChange(as_fabric(source), seen)
    # What hangs from a switch whose LLDP view is missing is not gone.
    new = recabling.fabric(np.ones(recabling.diff.height, bool)).replace(name=seen.name) if recabling.unseen else seen
    lost = _lost_endpoints(old, new, recabling.diff)
    if lost and len(old.endpoints) - len(lost) < 2:
        raise WorkbenchError(
            f"{new.name} reaches {len(old.endpoints) - len(lost)} of the {counted(len(old.endpoints), 'endpoint')} of "
            f"{old.name}, so no job runs on both. Give two cablings of the same fabric."
        )
    collective = "all_to_all" if len(old.endpoints) <= MOST_DEFAULT_ALL_TO_ALL_RANKS else "all_reduce"
    job = read_job(source, workload, transport, seed=seed, collective=collective, without=lost)
    model = Model(job, recabling, Runner(executor=executor), whole_number(seeds, "seeds"))
    impact = impact_under(routing, model, max_changes)
    others = []
    if impact.changes.height and math.isfinite(impact.after_s):
        modes = [mode for mode in routings_for(job.fabric) if impact.routing != (mode, mode)]
        others = sorted((impact_under(mode, model, 0) for mode in modes), key=lambda other: -other.slowdown)
    if not any(differs(impact.slowdown, other.slowdown) for other in others):
        others = []
    impacts = [impact]
    if others and others[0].slowdown > max(1, impact.slowdown) * (1 + NOTICEABLE):
        impacts.append(impact_under(others[0].routing[0], model, max_changes))
    old_faults, faults = faults_of(old), faults_of(new)
    faults = faults.join(old_faults, on=["check", "node", "port"], how="anti", nulls_equal=True, maintain_order="left")

    names = old.name if old.name == new.name else f"From {old.name} to {new.name}"
    report = Report("Cabling change", f"{names}, now {fabric_size(new)}. Workload: {spoken(job.description)}.")
    report.add_input(before, "before").add_input(after, "after")
    first, last = (job.routing if one is None else one for one in routing_pair(routing))
    record_job(report, job, given, [first] if first == last else [first, last], transport)
    _add_job_time(report, "Job time", impact)
    _find_cost(report, impact, lost)
    report.add_section("What it costs")
    if others:
        _compare_routings(report, impact, others, impacts[1:])
    _find_changes(report, impacts)
    report.add_headline("New faults", f"{faults.height:,}", f"{old_faults.height:,} before the change")
    if faults.height:
        report.add_finding(f"New faults since the change: {faults_in_words(faults)}.")
    tiers = _tiers(old, new)
    _find_capacity(report, tiers)

    _add_times(report, [impact, *others])
    _add_body(report, seen, impacts)
    figures = ("live links", "capacity", "worst ratio")
    headers = ["tier", *(f"{name} {side}" for name in figures for side in ("before", "after"))]
    report.add_section("The fabric after the change")
    report.add_table(tiers, "Tiers", columns=dict(zip(tiers.columns, headers, strict=True)))
    if faults.height:
        add_faults(report, faults, "New faults")
    report.add_settings(seed=job.seed, seeds=seeds, max_changes=max_changes, **options)
    return report.add_assumptions(notice for one in impacts for notice in one.notices)


def _untimed(old: Fabric, seen: Fabric) -> Report:
    with gathering_warnings() as unseen:
        diff = diff_fabrics(old, seen)
    reason = f"No job was timed, since {old.name} has no two hosts that reach each other."
    return report_changes(diff, seen, f"From {old.name}.").add_assumptions([reason, *unseen])


def _routed(impact: CablingImpact) -> str:
    return ", then ".join(dict.fromkeys(map(routing_words, impact.routing)))


def _add_job_time(report: Report, label: str, impact: CablingImpact) -> None:
    if math.isinf(impact.after_s):
        report.add_headline(label, "cannot run", f"{duration(impact.before_s)} before")
    else:
        routed = "" if _routed(impact) in label else f"with {_routed(impact)}: "
        report.add_headline(label, change(1, impact.slowdown, fine=True), routed + impact.times)


def _compare_routings(
    report: Report, own: CablingImpact, others: list[CablingImpact], blaming: list[CablingImpact]
) -> None:
    """`blaming` has the worst other routing, with its cables simulated, if that is worse than the job's own."""
    for other in others:
        _add_job_time(report, f"With {_routed(other)}", other)
    costs = [f"{longer(1, other.slowdown, fine=True)} with {_routed(other)}" for other in others]
    report.add_finding(f"That holds for {_routed(own)}. Since the change, this job would take {listed(costs)}.")
    for other in blaming:
        report.add_finding(other.verdict)
    explain_routings(report, [other.routing[0] for other in others])


def _add_times(report: Report, impacts: list[CablingImpact]) -> None:
    rows = [
        (
            ", then ".join(dict.fromkeys(one.routing)),
            one.before_s,
            one.after_s,
            one.slowdown,
            *one.slowdown_range,
            one.seeds,
        )
        for one in impacts
    ]
    columns = {"routing": "routing, the job's first", "before_s": "before", "after_s": "after", "slowdown": "change"}
    luck = {"least_slowdown": "luckiest seed", "greatest_slowdown": "unluckiest seed", "seeds": "seeds"}
    table = pl.DataFrame(rows, [*columns, *luck], orient="row")
    is_hashed = any(one.seeds > 1 for one in impacts)
    report.add_table(table, "Job time by routing", columns=columns | luck if is_hashed else columns)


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
        finding += f" {harmless:,} of them {'shows' if harmless == 1 else 'show'} no cost to this job."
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


def _lost_endpoints(old: Fabric, new: Fabric, diff: pl.DataFrame) -> list[str]:
    """Endpoints of `old` that `new` lacks or cannot reach. One whose HCA was replaced is not lost."""
    reached = match_nodes(old, new).filter(~new.nodes["node"].is_in(cut_off(new)["node"].implode())).drop_nulls()
    kept = {*old.nodes["node"].gather(reached), *diff.filter(reason="replaced_hca")["old_target"]}
    kept |= set(cut_off(old)["node"])
    return [endpoint for endpoint in old.endpoints if endpoint not in kept]


def _add_body(report: Report, new: Fabric, impacts: list[CablingImpact]) -> None:
    changes = impacts[0].changes
    if changes.is_empty():
        return
    for nth, impact in enumerate(impacts):
        moved = (impact.changes["alone_slowdown"] - 1).abs().gt(BARELY_NOTICEABLE).any()
        if not (moved or differs(1, impact.slowdown, fine=True)):
            continue
        report.add_figure(plot_cabling_impact(impact), "Each cable's bar is its cost if it were the only change.")
        costs = impact.changes.select(
            "cable",
            lost_share="share",
            time_with_only_this_s="alone_s",
            time_with_this_undone_s="repaired_s",
            recovered_share="recovered",
        )
        headers = (
            "cable, costliest first",
            "share of the loss",
            "with only this change",
            "with only this undone",
            "loss won back",
        )
        title = "Job time by cable" + f", with {routing_words(impact.routing[1])}" * nth
        report.add_table(costs, title, rows=10, columns=dict(zip(costs.columns, headers, strict=True)))
    draw_changes(report.add_section("What changed"), new, changes)
    add_cables(report, impacts[-1].changes, rows=20)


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

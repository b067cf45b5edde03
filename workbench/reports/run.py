"""The report of one run."""

from typing import Any

import polars as pl

from workbench.display import format_cell
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.edits import scale_links
from workbench.fabric.lint import lint_fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.files import PathLike
from workbench.plots.fabric import plot_fabric
from workbench.plots.results import plot_flow_times, plot_links, plot_timeline
from workbench.plots.studies import plot_bottlenecks
from workbench.reports.common import fabric_size, faults_in_words, record_job
from workbench.reports.inputs import FABRIC
from workbench.reports.recipe import Recipe, Slot
from workbench.reports.report import Report
from workbench.routing.modes import Routing
from workbench.simulation.result import Result
from workbench.simulation.simulate import simulate
from workbench.studies.bottlenecks import bottlenecks
from workbench.studies.job import WorkloadChoice, read_job
from workbench.transport import Transport
from workbench.units import TIMES, counted, format_seconds
from workbench.wording import NOTICEABLE, change, percent

_SLOWEST_FLOWS_KEPT = 1000
_UNEVEN = 1.2


def report_run(
    fabric: Fabric | PathLike,
    workload: WorkloadChoice = None,
    routing: Routing = "configured",
    transport: Transport | str | None = None,
    seed: int = 0,
    *,
    link_gbps: float | None = None,
    latency_us: float | None = None,
) -> Report:
    """A report of one run: where the time goes, which tier limits it, and what more capacity or spraying would gain.

    Args:
        fabric: A fabric, or any file that `read_fabric` reads.
        workload: A workload, or a dict with any of `collective`, `size`, `ranks`, `algorithm`, `placement` and
            `compute_s`. By default the config's own, or else a ring all-reduce of 1 GiB on all endpoints.
        link_gbps, latency_us: For a file, as in `read_fabric`.
    """
    if isinstance(routing, list | tuple):
        raise WorkbenchError("A run has one routing. To compare several, choose the oversubscription report.")
    job = read_job(fabric, workload, transport, link_gbps=link_gbps, latency_us=latency_us)
    settings: dict[str, Any] = {"transport": transport, "seed": seed, "background": job.background}
    result = simulate(job.fabric, job.workload, routing, **settings)
    limits = bottlenecks(job.fabric, job.workload, routing, **settings)
    used = result.links.filter(pl.col("bytes") > 0, pl.col("capacity_gbps") < UNLIMITED_GBPS)
    used = used.sort(pl.col("utilization").round(9), descending=True, maintain_order=True)
    faults = lint_fabric(job.fabric)

    report = Report(f"Job time on {job.fabric.name}", f"{fabric_size(job.fabric)}. Workload: {job.description}.")
    report.add_headline("Job time", format_seconds(result.jct_s), "simulated")
    _find_longest_step(report, result, limits)
    if tier := _limiting_tier(limits):
        doubled_s = simulate(scale_links(job.fabric, 2, tier=tier), job.workload, routing, **settings).jct_s
        _find_limit(report, limits.filter(tier=tier), result.jct_s, doubled_s)
    else:
        report.add_finding("No link limits this job, so more capacity would not shorten it.")
    if used.height:
        _find_hot_link(report, used)
    if used.height and routing != "spray":
        sprayed_s = simulate(job.fabric, job.workload, "spray", **settings).jct_s
        if sprayed_s < result.jct_s * (1 - NOTICEABLE):
            report.add_finding(
                f"Uneven routing costs time: with packets sprayed over all shortest paths, the job would take "
                f"{format_seconds(sprayed_s)} ({change(result.jct_s, sprayed_s)})."
            )
    if faults.height:
        report.add_finding(f"The cabling has {faults_in_words(faults)}.")

    _add_body(report, result, limits, used)
    if faults.height:
        report.add_table(faults, "Cabling faults", rows=10)
    if routing == "configured" and job.fabric.nodes["uplink_mode"].is_null().all():
        report.add_assumptions("The fabric names no routing, so each flow is hashed onto one shortest path (ECMP).")
    report.add_input(fabric, "fabric")
    record_job(report, job, workload, [routing], transport)
    return report.add_settings(seed=seed, link_gbps=link_gbps, latency_us=latency_us).add_assumptions(result.warnings)


def _limiting_tier(limits: pl.DataFrame) -> str | None:
    """The tier that sets the most time, over all steps."""
    weight = (pl.col("elasticity") * pl.col("time_s")).sum()
    tiers = limits.drop_nulls("tier").group_by("tier", maintain_order=True).agg(weight=weight)
    return tiers.sort("weight", maintain_order=True)["tier"][0] if tiers.height else None


def _find_longest_step(report: Report, result: Result, limits: pl.DataFrame) -> None:
    steps = result.step_totals.with_columns(label=limits["name"])
    traffic = steps.filter(pl.col("kind") != "compute", pl.col("total_s") > 0)
    finding = f"The job takes {format_seconds(result.jct_s)}."
    if traffic.height:
        step = traffic.sort("total_s", descending=True, maintain_order=True).row(0, named=True)
        if steps.height > 1:
            share = percent(step["total_s"] / result.jct_s)
            finding += f" Its longest network step, {step['label']}, runs for {share} of that time."
        if busbw := step["busbw_gbytes_per_s"]:
            report.add_headline("Bus bandwidth", f"{format_cell(busbw)} GB/s", step["name"])
            finding += (
                f" {'That step' if steps.height > 1 else 'It'} reaches a bus bandwidth of {format_cell(busbw)} GB/s."
            )
    report.add_finding(finding)


def _find_limit(report: Report, limited: pl.DataFrame, jct_s: float, doubled_s: float) -> None:
    step = limited.sort("time_s", descending=True, maintain_order=True).row(0, named=True)
    tier, factor, next_tier = step["tier"], step["useful_upgrade"], step["next_tier"]
    tied = next_tier is not None and factor == 1
    report.add_headline(
        "Limiting tier", tier, f"tied with {next_tier}" if tied else f"doubling it: {change(jct_s, doubled_s)}"
    )
    finding = f"The {tier} links limit it most. With twice their capacity, the job would take "
    finding += f"{format_seconds(doubled_s)} ({change(jct_s, doubled_s)})."
    if tied:
        finding += f" In {step['name']} the {next_tier} links are just as tight, so upgrade both together."
    elif next_tier is not None and factor < float("inf"):
        finding += f" In {step['name']}, the {next_tier} links take over at about {factor:.2g}{TIMES}."
    report.add_finding(finding)


def _find_hot_link(report: Report, used: pl.DataFrame) -> None:
    link, tier, utilization = used.select("link", "tier", "utilization").row(0)
    peers = used.filter(tier=tier)["utilization"].to_numpy()
    report.add_headline("Busiest link", percent(utilization), f"mean utilization, {tier}")
    if utilization > _UNEVEN * peers.mean():
        report.add_finding(
            f"The {tier} load is uneven: {link} averages {percent(utilization)} of its capacity, against "
            f"{percent(peers.mean())} over that tier's {counted(len(peers), 'link')} in use."
        )
    elif len(peers) > 1:
        report.add_finding(
            f"The busiest tier, {tier}, has no hot spot: its {len(peers):,} links in use average "
            f"{percent(peers.mean())} of their capacity, and the busiest {percent(utilization)}."
        )


def _add_body(report: Report, result: Result, limits: pl.DataFrame, used: pl.DataFrame) -> None:
    steps, flows = result.step_totals, result.flows_once
    report.add_section("Where the time goes")
    if steps.height > 1:
        # A timeline needs every run of every step.
        if steps["runs"].sum() <= 100_000:
            report.add_figure(plot_timeline(result))
        report.add_figure(plot_bottlenecks(limits), "The coloured part of a bar would go if that tier were unlimited.")
    columns = ("name", "algorithm", "ranks", "bytes", "runs", "mean_s", "total_s", "busbw_gbytes_per_s")
    report.add_table(steps.select(*columns, limited_by=limits["tier"]), "Steps")
    times_s = flows["fct_s"].to_numpy()
    if flows.height and times_s.max() > times_s.min() * (1 + NOTICEABLE):
        report.add_figure(
            plot_flow_times(result), "A curve with a long tail means that a few flows hold up their step."
        )
        slowest = flows.sort("fct_s", descending=True, maintain_order=True).head(_SLOWEST_FLOWS_KEPT)
        title = (
            f"The slowest {slowest.height:,} of {flows.height:,} flows"
            if slowest.height < flows.height
            else "Flows, slowest first"
        )
        report.add_table(slowest.select("name", "source", "target", "bytes", "start_s", "fct_s"), title, rows=5)

    report.add_section("Load on the fabric")
    report.add_figure(
        plot_fabric(result.fabric, result, title="Utilization of each link"),
        "Mean utilization over the job. A line that stands for several cables shows the busiest.",
    )
    if used.height:
        report.add_figure(plot_links(result))
        report.add_table(
            used.select("link", "tier", "capacity_gbps", "bytes", "utilization"), "Links in use, busiest first", rows=5
        )
    report.add_table(result.fabric.summary(), "Tiers")


RECIPE = Recipe("run", report_run, (Slot("fabric", (FABRIC,)),), "one fabric")

"""The report of an oversubscription study."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.edits import set_oversubscription
from workbench.files import PathLike
from workbench.plots.fabric import plot_fabric
from workbench.plots.sweep import plot_sweep
from workbench.reports.common import fabric_size, record_job
from workbench.reports.inputs import FABRIC
from workbench.reports.recipe import Recipe, Slot
from workbench.reports.report import Report
from workbench.reports.study_keys import checked
from workbench.routing.modes import Routing
from workbench.studies.job import WorkloadChoice, read_job
from workbench.studies.sweep import seed_values, summarize_seeds, sweep
from workbench.transport import Transport
from workbench.units import format_seconds, number, parse_ratio
from workbench.wording import NOTICEABLE, change, listed, percent, ratio_text


def report_oversubscription(
    fabric: Fabric | PathLike,
    workload: WorkloadChoice = None,
    routing: Routing | Sequence[Routing] = ("spray", "ecmp"),
    transport: Transport | str | None = None,
    seed: int = 0,
    *,
    ratios: Iterable[float | str] = (1, 1.5, 2, 3, 4, 6, 8),
    tier: str | None = None,
    seeds: int = 3,
    max_slowdown: float = 1.05,
    link_gbps: float | None = None,
    latency_us: float | None = None,
) -> Report:
    """A report of job time against oversubscription: how far the uplinks can be cut, under each routing.

    Args:
        fabric, workload, link_gbps, latency_us: As for `report_run`, but the default collective is an all-to-all on up
            to 256 endpoints.
        routing: One routing, or a list to compare.
        ratios: Downlink over uplink capacity, as `3` or `"3:1"`.
        tier: The uplinks to resize, as in `set_oversubscription`; the lowest by default.
        seeds: How many hash seeds to run, counting from `seed`.
        max_slowdown: The job time that is acceptable, over the time at the lowest ratio.
    """
    listing = isinstance(ratios, Iterable) and not isinstance(ratios, str)
    values = sorted({parse_ratio(ratio) for ratio in ratios}) if listing else []
    if len(values) < 2:
        raise WorkbenchError("A study needs at least two different ratios. Give a list such as [1, 2, 4].")
    if number(max_slowdown, "max_slowdown") < 1:
        raise WorkbenchError(f"max_slowdown is a factor of at least 1, not {max_slowdown}. For 5%, give 1.05.")
    routings: list[Any] = list(routing) if isinstance(routing, list | tuple) else [routing]
    job = read_job(fabric, workload, transport, collective="all_to_all", link_gbps=link_gbps, latency_us=latency_us)
    fabrics = {ratio: set_oversubscription(job.fabric, ratio, tier) for ratio in values}
    runs = sweep(
        lambda oversubscription: (fabrics[oversubscription], job.workload),
        {"oversubscription": values},
        routings,
        seeds,
        transport=transport,
        seed=seed,
        background=job.background,
    )
    # A ratio that is missing would move the answer without a trace.
    if (errors := runs.drop_nulls("error")).height:
        ratio, error = errors.select("oversubscription", "error").row(0)
        raise WorkbenchError(f"The job cannot run at {ratio_text(ratio)}. {error}")
    points = summarize_seeds(runs)
    if not points["mean_s"].to_numpy().all():
        raise WorkbenchError("The workload takes no time, so it cannot slow down. Give it traffic between endpoints.")
    resized = _resized_tier(fabrics[values[0]], fabrics[values[-1]])
    uplink_gbps = {
        ratio: edited.summary().filter(tier=resized)["capacity_gbps"][0] for ratio, edited in fabrics.items()
    }
    points = points.with_columns(
        slowdown=pl.col("mean_s") / pl.col("mean_s").first().over("routing"),
        uplink_capacity_gbps=pl.col("oversubscription").replace_strict(uplink_gbps, return_dtype=pl.Float64),
    )

    report = Report(
        f"Oversubscription of {job.fabric.name}", f"{fabric_size(job.fabric)}. Workload: {job.description}."
    )
    curves = points.partition_by("routing")
    for curve in curves:
        _find_highest_ratio(report, curve, max_slowdown)
    for curve in curves[1:]:
        _find_routing_gap(report, curves[0], curve)
    _find_seed_spread(report, points)
    if built := job.fabric.summary().filter(tier=resized)["oversubscription"][0]:
        report.add_headline("As built", ratio_text(built), resized)

    figure = plot_sweep(runs, "oversubscription").update_xaxes(ticksuffix=":1")
    report.add_section("Job time at each ratio").add_figure(figure)
    columns = ("uplink_capacity_gbps", "mean_s", "slowdown", "min_s", "max_s")
    table = points.sort(
        pl.col("routing").cast(pl.Enum(points["routing"].unique(maintain_order=True))), maintain_order=True
    )
    report.add_table(table.select("routing", "oversubscription", *columns), "Job time", rows=40)
    report.add_section("The fabric as built").add_figure(
        plot_fabric(job.fabric, title="Switches and cables")
    ).add_table(job.fabric.summary(), "Tiers")
    report.add_input(fabric, "fabric")
    record_job(report, job, workload, routings, transport)
    report.add_settings(seeds=", ".join(map(str, seed_values(seeds, seed))), tier=resized, max_slowdown=max_slowdown)
    report.add_settings(link_gbps=link_gbps, latency_us=latency_us)
    report.add_assumptions(
        f"A ratio is set by changing the rate of the {resized} links, not their number. Higher tiers keep their ratios."
    )
    return report.add_assumptions("\n".join(runs["warnings"].drop_nulls()).splitlines())


def _resized_tier(lowest: Fabric, highest: Fabric) -> str:
    """The lowest tier of links in which two fabrics differ."""
    tiers = lowest.summary()
    return tiers.filter(tiers["capacity_gbps"] != highest.summary()["capacity_gbps"])["tier"][0]


def _find_highest_ratio(report: Report, curve: pl.DataFrame, max_slowdown: float) -> None:
    points = curve.to_dicts()
    first, routing, allowed = points[0], points[0]["routing"], percent(max_slowdown - 1)
    # Only ratios up to the first that is too slow count: a lucky hash beyond it proves nothing.
    past = next((nth for nth, point in enumerate(points) if point["slowdown"] > max_slowdown * (1 + 1e-9)), len(points))
    best, lowest = points[past - 1], ratio_text(first["oversubscription"])
    ratio = ratio_text(best["oversubscription"])
    note = f"within {allowed} of the time at {lowest}"
    if past == 1:
        note = f"{change(1, points[1]['slowdown'])} job time at {ratio_text(points[1]['oversubscription'])}"
    report.add_headline(f"Highest ratio with {routing}", ratio, note)
    finding = f"With {routing}, the job takes {format_seconds(first['mean_s'])} at {lowest}"
    if past > 1:
        saved = percent(1 - best["uplink_capacity_gbps"] / first["uplink_capacity_gbps"])
        finding += f" and stays within {allowed} of that up to {ratio}, which needs {saved} less uplink capacity."
    else:
        finding += f", and the next ratio already slows it by more than {allowed}."
    slower = [points[nth] for nth in sorted({past, len(points) - 1}) if past <= nth < len(points)]
    times = [
        f"{format_seconds(point['mean_s'])} at {ratio_text(point['oversubscription'])} "
        f"({change(first['mean_s'], point['mean_s'])})"
        for point in slower
    ]
    report.add_finding(finding + (f" It takes {listed(times)}." if times else " That is the highest ratio tried."))


def _find_routing_gap(report: Report, one: pl.DataFrame, other: pl.DataFrame) -> None:
    fast, slow = sorted([one, other], key=lambda curve: curve["mean_s"].sum())
    gaps = (slow["mean_s"] / fast["mean_s"]).to_numpy()
    names, widest = (slow["routing"][0], fast["routing"][0]), int(gaps.round(6).argmax())
    if abs(gaps - 1).max() <= NOTICEABLE:
        report.add_finding(f"Routing makes no difference here: {listed(names)} give the same time at every ratio.")
        return
    ratio, gap = ratio_text(slow["oversubscription"][widest]), change(1, gaps[widest])
    report.add_headline(f"{names[0]} against {names[1]}", gap, f"job time at {ratio}, the widest gap")
    report.add_finding(
        f"Routing matters most at {ratio}, where the job takes {format_seconds(fast['mean_s'][widest])} with "
        f"{names[1]} and {format_seconds(slow['mean_s'][widest])} with {names[0]} ({gap})."
    )


def _find_seed_spread(report: Report, points: pl.DataFrame) -> None:
    spread = (pl.col("max_s") / pl.col("min_s")).round(6)
    point = points.sort(spread, descending=True, maintain_order=True).row(0, named=True)
    if point["max_s"] > point["min_s"] * (1 + NOTICEABLE):
        report.add_finding(
            f"The hash seed alone moves the time: with {point['routing']} at {ratio_text(point['oversubscription'])}, "
            f"{point['seeds']} seeds gave {format_seconds(point['min_s'])} to {format_seconds(point['max_s'])}."
        )


RECIPE = Recipe(
    "oversubscription",
    report_oversubscription,
    (Slot("fabric", (FABRIC,)),),
    "one fabric",
    keys={"ratios": list[Annotated[Any, checked(parse_ratio)]], "tier": str},
)

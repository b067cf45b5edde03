"""The report of an oversubscription study."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Any

import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.edits import set_oversubscription
from workbench.files import PathLike
from workbench.formats.format import FABRIC
from workbench.plots.fabric import plot_fabric
from workbench.plots.style import Figure
from workbench.plots.sweep import plot_sweep
from workbench.reports.common import (
    add_faults,
    add_tiers,
    explain_routings,
    faults_in_words,
    faults_of,
    job_subtitle,
    record_job,
)
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.reports.routings import modes_used
from workbench.reports.study_keys import checked
from workbench.routing.modes import Routing
from workbench.simulation.simulate import simulate
from workbench.studies.design.sweep import seed_values, summarize_seeds, sweep
from workbench.studies.read_job import WorkloadChoice, read_job
from workbench.transport import Transport
from workbench.units import format_gbps, format_ratio, parse_ratio, ratio_warnings
from workbench.wording import (
    change,
    differs,
    duration,
    longer,
    percent,
    routing_words,
    spoken,
)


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
        routing: One routing, or a list to compare. The findings always give the answer for adaptive routing too, and
            for ECMP if only adaptive routing was asked for.
        ratios: Downlink over uplink capacity, as `3` or `"3:1"`.
        tier: The uplinks to resize, as in `set_oversubscription`; the lowest by default.
        seeds: How many hash seeds to run, counting from `seed`.
        max_slowdown: The job time that is acceptable, over the same routing's time at the lowest ratio.
        transport, seed: As for `simulate`.

    Returns:
        A `Report`, whose first finding says what to build under the first routing.

    >>> report = wb.report_oversubscription(wb.clos(8, 4), {"compute_s": 1}, "spray", ratios=[1, 4, 8], seeds=1)
    >>> report.headlines["Highest ratio with spray"][0]
    '4:1'
    """
    ratios = list(ratios) if isinstance(ratios, Iterable) and not isinstance(ratios, str) else []
    values = sorted({parse_ratio(ratio) for ratio in ratios})
    if len(values) < 2:
        raise WorkbenchError("A study needs at least two different ratios. Give a list such as [1, 2, 4].")
    if number(max_slowdown, "max_slowdown") < 1:
        raise WorkbenchError(f"max_slowdown is a factor of at least 1, not {max_slowdown}. For 5%, give 1.05.")
    routings: list[Any] = list(routing) if isinstance(routing, list | tuple) else [routing]
    job = read_job(fabric, workload, transport, collective="all_to_all", link_gbps=link_gbps, latency_us=latency_us)
    fabrics = {ratio: set_oversubscription(job.fabric, ratio, tier) for ratio in values}
    # A reader whose fabric routes otherwise still needs an answer.
    used = {mode for one in routings for mode in modes_used(job.fabric, one)}
    unasked = ["adaptive"] if "adaptive" not in used else ["ecmp"] if len(routings) == 1 else []
    runs = sweep(
        lambda oversubscription: (fabrics[oversubscription], job.workload),
        {"oversubscription": values},
        [*routings, *unasked],
        seeds,
        transport=transport,
        seed=seed,
        background=job.background,
    )
    # A ratio that is missing would move the answer without a trace.
    if (errors := runs.drop_nulls("error")).height:
        ratio, error = errors.select("oversubscription", "error").row(0)
        raise WorkbenchError(f"The job cannot run at {format_ratio(ratio)}. {error}")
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

    report = Report(f"Oversubscription of {job.fabric.name}", job_subtitle(job))
    curves = [_Curve.within(curve, max_slowdown) for curve in points.partition_by("routing")]
    as_built = simulate(job.fabric, job.workload, routings[0], transport, seed, background=job.background)
    if as_built.links.filter(tier=resized)["bytes"].sum() or points["mean_s"].round_sig_figs(6).n_unique() > 1:
        _find_decision(report, curves[0], resized)
        for curve in curves[1:]:
            _find_other_routing(report, curves[0], curve)
        for curve in curves:
            _find_bad_luck(report, curve)
    else:
        _add_highest_ratio(report, curves[0])
        report.add_finding(
            f"Any ratio will do for this job as it is placed: none of its traffic crosses the {resized} links, and it "
            f"takes {duration(as_built.jct_s)} with {routing_words(curves[0].routing)}. Before you cut them, try a "
            "larger job, or one that is scattered over the fabric.",
            lead=True,
        )
    if (faults := faults_of(job.fabric)).height:
        report.add_finding(
            f"The cabling has {faults_in_words(faults)}, and every time here includes that. A fault that slows the job "
            "at every ratio can make a higher one look free, so check the answer again after repairs."
        )
    if built := job.fabric.summary().filter(tier=resized)["oversubscription"][0]:
        report.add_headline("As built", format_ratio(built), resized)
        _find_as_built(report, curves[0], built, as_built.jct_s)
    for ratio in ratios:
        for warning in ratio_warnings(ratio):
            report.add_finding(warning)
    if workload is None and "stand-in" in job.description:
        report.add_finding(
            "No workload was given, so this is for an all-to-all with no compute, about the hardest case for uplinks. "
            "A real job usually allows a higher ratio."
        )
    report.add_term(
        "Ratio",
        "A switch's capacity towards its hosts over its capacity upwards. 1:1 is a full fabric, and 2:1 has half the "
        "uplinks.",
    )

    asked = ~pl.col("routing").is_in(unasked)
    runs, points, curves = runs.filter(asked), points.filter(asked), curves[: len(curves) - len(unasked)]
    report.add_section("Job time at each ratio").add_figure(_marked_figure(runs, curves), _caption(curves))
    columns = {
        "routing": "routing",
        "oversubscription": "ratio",
        "uplink_capacity_gbps": "uplink capacity",
        "mean_s": "job time",
        "slowdown": f"against {format_ratio(values[0])}",
    }
    table = pl.concat(points.partition_by("routing")).select(*columns, "min_s", "max_s")
    if (points["max_s"] > points["min_s"]).any():
        columns |= {"min_s": "best seed", "max_s": "worst seed"}
    report.add_table(table, "Job time", rows=40, columns=columns)
    report.add_section("The fabric as built").add_figure(plot_fabric(job.fabric, title="Switches and cables"))
    add_tiers(report, job.fabric)
    if faults.height:
        add_faults(report, faults, "Cabling faults")
    report.add_input(fabric, "fabric")
    record_job(report, job, workload, routings, transport)
    explain_routings(report, unasked)
    report.add_settings(seeds=", ".join(map(str, seed_values(seeds, seed))), tier=resized)
    report.add_settings(allowed_slowdown=percent(max_slowdown - 1))
    report.add_settings(link_gbps=link_gbps, latency_us=latency_us)
    report.add_assumptions(
        f"A ratio is set by changing the rate of the {resized} links, not their number. Higher tiers keep their ratios."
    )
    return report.add_assumptions("\n".join(runs["warnings"].drop_nulls()).splitlines())


def _resized_tier(lowest: Fabric, highest: Fabric) -> str:
    """The lowest tier of links in which two fabrics differ."""
    tiers = lowest.summary()
    return tiers.filter(tiers["capacity_gbps"] != highest.summary()["capacity_gbps"])["tier"][0]


@dataclass(frozen=True)
class _Point:
    ratio: float
    uplink_gbps: float
    mean_s: float
    min_s: float
    max_s: float
    seeds: int

    @property
    def name(self) -> str:
        return format_ratio(self.ratio)


@dataclass(frozen=True)
class _Curve:
    """One routing's times, from the lowest ratio up: the highest ratio within the limit, and the first past it."""

    routing: str
    points: list[_Point]
    max_slowdown: float
    choice: _Point
    too_slow: _Point | None

    @classmethod
    def within(cls, table: pl.DataFrame, max_slowdown: float) -> "_Curve":
        columns = ("oversubscription", "uplink_capacity_gbps", "mean_s", "min_s", "max_s", "seeds")
        points = [_Point(*row) for row in table.select(columns).rows()]
        # Only ratios up to the first that is too slow count: a lucky hash beyond it proves nothing.
        allowed = list(takewhile(lambda point: point.mean_s <= points[0].mean_s * max_slowdown * (1 + 1e-9), points))
        too_slow = points[len(allowed)] if len(allowed) < len(points) else None
        return cls(table["routing"][0], points, max_slowdown, allowed[-1], too_slow)

    @property
    def full(self) -> _Point:
        return self.points[0]

    @property
    def limit_s(self) -> float:
        return self.full.mean_s * self.max_slowdown

    @property
    def allowed(self) -> str:
        return percent(self.max_slowdown - 1)

    def saves(self, point: _Point) -> str:
        return percent(1 - point.uplink_gbps / self.full.uplink_gbps)

    def costs(self, point: _Point) -> str:
        return longer(self.full.mean_s, point.mean_s)

    def against_full(self, point: _Point) -> str:
        cost = self.costs(point)
        return f"would take {cost} {'than' if cost.endswith(('longer', 'less time')) else 'as'} at {self.full.name}"


def _add_highest_ratio(report: Report, curve: _Curve) -> None:
    note = f"within {curve.allowed} of the time at {curve.full.name}"
    if curve.too_slow and curve.choice is curve.full:
        note = f"{change(curve.full.mean_s, curve.too_slow.mean_s)} job time at {curve.too_slow.name}"
    routing = routing_words(curve.routing) if curve.routing == "adaptive" else spoken(curve.routing)
    report.add_headline(f"Highest ratio with {routing}", curve.choice.name, note)


def _find_decision(report: Report, curve: _Curve, tier: str) -> None:
    full, choice, too_slow, routing = curve.full, curve.choice, curve.too_slow, routing_words(curve.routing)
    _add_highest_ratio(report, curve)
    if too_slow and choice is full:
        report.add_finding(
            f"Build {full.name} with {routing}: the next ratio, {too_slow.name}, would save {curve.saves(too_slow)} of "
            f"the {tier} capacity, but the job would take {curve.costs(too_slow)}, past the {curve.allowed} allowed.",
            lead=True,
        )
        report.add_finding(
            f"The job takes {duration(full.mean_s)} at {full.name} and {duration(too_slow.mean_s)} at {too_slow.name}."
        )
        return
    report.add_finding(
        f"Build {choice.name} with {routing}: against {full.name} it saves {curve.saves(choice)} of the {tier} "
        f"capacity, and the job takes {curve.costs(choice)}.",
        lead=True,
    )
    report.add_headline(
        "Uplink capacity saved",
        curve.saves(choice),
        f"{format_gbps(choice.uplink_gbps)} in place of {format_gbps(full.uplink_gbps)}",
    )
    report.add_headline(
        "Job time",
        change(full.mean_s, choice.mean_s),
        f"{duration(choice.mean_s)}, against {duration(full.mean_s)} at {full.name}",
    )
    if too_slow:
        report.add_finding(
            f"The next ratio, {too_slow.name}, is past the {curve.allowed} allowed: "
            f"the job {curve.against_full(too_slow)}."
        )
    else:
        report.add_finding(f"{choice.name} is the highest ratio tried, so a higher one may also do.")


def _find_other_routing(report: Report, first: _Curve, other: _Curve) -> None:
    routing, first_routing = routing_words(other.routing), routing_words(first.routing)
    pairs = list(zip(first.points, other.points, strict=True))
    if other.choice.ratio == first.choice.ratio and not any(differs(one.mean_s, two.mean_s) for one, two in pairs):
        report.add_finding(f"With {routing}, the answer and every time are the same as with {first_routing}.")
        return
    _add_highest_ratio(report, other)
    there = next(two for one, two in pairs if one is first.choice)
    if there is other.choice:
        finding = f"With {routing}, the answer is also {there.name}."
    elif other.choice.ratio > there.ratio:
        finding = (
            f"With {routing}, {other.choice.name} is still within {other.allowed} of its own time at {other.full.name}."
        )
    else:
        finding = (
            f"With {routing}, build {other.choice.name} instead: at {there.name} the job {other.against_full(there)}."
        )
    if differs(first.choice.mean_s, there.mean_s):
        finding += (
            f" At {there.name}, it takes {duration(there.mean_s)} with {routing} and {duration(first.choice.mean_s)} "
            f"with {first_routing}."
        )
    report.add_finding(finding)


def _find_bad_luck(report: Report, curve: _Curve) -> None:
    choice = curve.choice
    if differs(choice.min_s, choice.max_s):
        risk = ", so an unlucky hash is past the limit" if choice.max_s > curve.limit_s else ""
        report.add_finding(
            f"With {routing_words(curve.routing)} at {choice.name}, {choice.seeds} hash seeds gave "
            f"{duration(choice.min_s)} to {duration(choice.max_s)}{risk}."
        )


def _find_as_built(report: Report, curve: _Curve, ratio: float, built_s: float) -> None:
    if format_ratio(ratio) not in (curve.full.name, curve.choice.name) and differs(built_s, curve.choice.mean_s):
        report.add_finding(
            f"As built, at {format_ratio(ratio)}, the job takes {duration(built_s)} with "
            f"{routing_words(curve.routing)}. At {curve.choice.name} it would take "
            f"{longer(built_s, curve.choice.mean_s)}."
        )


def _marked_figure(runs: pl.DataFrame, curves: list[_Curve]) -> Figure:
    curve = curves[0]
    figure = plot_sweep(
        runs,
        "oversubscription",
        title="Job time against oversubscription",
        limit_s=curve.limit_s,
        choice=(curve.choice.ratio, curve.choice.mean_s),
    )
    figure.update_traces(name=f"limit: {curve.allowed} over {curve.full.name}", selector={"name": "limit"})
    figure.update_traces(name=f"build {curve.choice.name}", selector={"name": "choice"})
    figure.for_each_trace(lambda trace: trace.update(name=trace.name and spoken(trace.name)))
    return figure.update_xaxes(ticksuffix=":1", title="ratio")


def _caption(curves: list[_Curve]) -> str:
    sentences = [f"The limit and the choice are those for {routing_words(curves[0].routing)}."]
    if len(curves) > 1:
        sentences.append(f"Each routing is judged against its own time at {curves[0].full.name}.")
    if any(point.max_s > point.min_s for curve in curves for point in curve.points):
        sentences.append(f"A line is the mean of {curves[0].full.seeds} hash seeds, and its band spans them.")
    return " ".join(sentences)


RECIPE = Recipe(
    "oversubscription",
    report_oversubscription,
    (Slot("fabric", (FABRIC,)), WORKLOAD_SLOT),
    "one fabric, with a training file or a trace if you have one",
    keys={"ratios": list[Annotated[Any, checked(parse_ratio)]], "tier": str},
)

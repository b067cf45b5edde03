"""What a cabling change costs under each usual routing, for when the routing decides it."""

from collections.abc import Callable
from statistics import fmean

import polars as pl

from workbench.reports.common import explain_routings
from workbench.reports.page.report import Report
from workbench.reports.routings import COMPARED
from workbench.routing.routers import router_for
from workbench.studies.blame.cabling_impact import CablingImpact
from workbench.wording import change, differs, duration, listed, longer, routing_words

ImpactOf = Callable[[str, int, int], CablingImpact]
"""The same change under a routing and a hash seed, with so many cables simulated one by one."""


def times_by_routing(impact: CablingImpact, impact_of: ImpactOf, seeds: list[int]) -> pl.DataFrame | None:
    """A row for each usual routing, worst first, with its mean times. None if all agree with `impact`."""
    rows = []
    for mode in COMPARED:
        runs = [impact]
        if impact.routing != (mode, mode) or router_for(mode).hashes:
            runs = [impact_of(mode, seed, 0) for seed in (seeds if router_for(mode).hashes else seeds[:1])]
        before_s, after_s = fmean(run.before_s for run in runs), fmean(run.after_s for run in runs)
        slowdowns = [run.slowdown for run in runs]
        rows.append((mode, before_s, after_s, after_s / before_s, min(slowdowns), max(slowdowns), len(runs)))
    columns = ["routing", "before_s", "after_s", "slowdown", "least_slowdown", "greatest_slowdown", "seeds"]
    times = pl.DataFrame(rows, columns, orient="row")
    if not any(differs(impact.slowdown, slowdown) for slowdown in times["slowdown"]):
        return None
    return times.sort(pl.col("slowdown").round(6), descending=True, maintain_order=True)


def compare_routings(report: Report, times: pl.DataFrame, impacts: list[CablingImpact], *, lead: bool) -> None:
    """`impacts` are the report's own, and one under a second routing. Both blame cables."""
    own, second = impacts
    costs: dict[str, list[str]] = {}
    luck = None
    for row in times.to_dicts():
        routing = routing_words(row["routing"])
        cost, words = longer(1, row["slowdown"], fine=True), routing
        note = f"{duration(row['before_s'])} before, {duration(row['after_s'])} after"
        if differs(row["least_slowdown"], row["greatest_slowdown"]):
            ends = " to ".join(change(1, row[f"{end}_slowdown"], fine=True) for end in ("least", "greatest"))
            note = f"mean of {row['seeds']} hash seeds"
            luck = f"With {routing}, the cost also depends on the hash: {row['seeds']} seeds gave {ends}."
            words += " (on average)"
        costs.setdefault(cost, []).append(words)
        if own.routing != (row["routing"],) * 2:
            report.add_headline(f"With {routing}", change(1, row["slowdown"], fine=True), note)
    parts = [f"{cost} with {' or '.join(routings)}" for cost, routings in costs.items()]
    spread = f"Since the change, this job takes {listed(parts)}."
    if lead:
        report.add_finding(" ".join(filter(None, [_first_repair(impacts), spread])), lead=True)
    else:
        report.add_finding(spread)
    if lead and own.costliest.height:
        report.add_finding(own.verdict)
    if second.costliest.height and (differs(own.slowdown, second.slowdown) or _costliest(own) != _costliest(second)):
        report.add_finding(second.verdict)
    if luck:
        report.add_finding(luck)
    explain_routings(report, COMPARED)
    columns = {"routing": "routing, worst first", "before_s": "before", "after_s": "after", "slowdown": "change"}
    report.add_section("What it costs").add_table(times, "Job time by routing", columns=columns)


def _first_repair(impacts: list[CablingImpact]) -> str | None:
    """The cable, or the two that tie, that cost most under every routing that the change slows."""
    worst = [cables for cables in map(_costliest, impacts) if cables]
    cables = sorted(set.intersection(*worst)) if worst else []
    which = {1: "this cable", 2: "these two cables"}.get(len(cables))
    return which and f"Repair {which} first: {'; and '.join(cables)}."


def _costliest(impact: CablingImpact) -> set[str]:
    return set(impact.costliest["cable"])

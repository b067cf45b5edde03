"""The report of one run."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.files import PathLike
from workbench.formats.format import FABRIC
from workbench.notices import gathering_warnings
from workbench.plots.fabric import plot_fabric
from workbench.plots.results import plot_flow_times, plot_links
from workbench.reports.common import (
    add_faults,
    add_tiers,
    explain_routings,
    faults_in_words,
    faults_of,
    job_subtitle,
    record_job,
    worst_fault,
)
from workbench.reports.limits.run_serving import add_latencies, serves
from workbench.reports.limits.run_steps import (
    add_exposed,
    add_steps,
    find_exposed,
    find_longest_step,
    find_training,
    own_times,
)
from workbench.reports.limits.upgrades import (
    Reruns,
    Upgrades,
    free_network,
    loaded_links,
    try_upgrades,
    with_slow_cables_repaired,
)
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.reports.routings import resolved_name
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import SEEDS
from workbench.simulation.job import Job, routing_of
from workbench.simulation.result import Result
from workbench.simulation.simulate import simulate
from workbench.studies.limits.bottlenecks import bottlenecks
from workbench.studies.read_job import WorkloadChoice, read_job
from workbench.studies.routings import routings_for
from workbench.transport import Transport
from workbench.units import TIMES
from workbench.wording import NOTICEABLE, change, counted, differs, duration, listed, percent, routing_words, spoken

_SLOWEST_FLOWS_KEPT = 1000
_MOST_FLOWS_DRAWN = 1_000_000
_UNEVEN = 1.2
_SMALL_SHARE = 0.02


def report_run(
    fabric: Job | Fabric | PathLike,
    workload: WorkloadChoice = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    *,
    seeds: int = SEEDS,
    link_gbps: float | None = None,
    latency_us: float | None = None,
    network: str | None = None,
) -> Report:
    """A report of one run: how long it takes, and whether more capacity or other routing would shorten it.

    Args:
        fabric: A job, a fabric, or any file that `read_fabric` reads.
        workload: A workload; a training file, or a trace's files or folder; or a dict, as for `read_job`. By default
            the config's own, or else an all-reduce of 1 GiB on all endpoints.
        routing, transport, seed: As for `simulate`.
        seeds: Under hashed routing, how many seeds each job time is the mean of, counting from `seed`.
        link_gbps, latency_us, network: For a file, as in `read_fabric`.

    Returns:
        A `Report`, whose first finding is the decision.

    >>> report = wb.report_run(wb.clos(8, 4, oversubscription=4), {"collective": "all_to_all"}, "spray")
    >>> report.headlines["Limiting tier"]
    ('leaf-spine', 'doubling it: -50%')
    """
    if isinstance(routing, list | tuple):
        raise WorkbenchError("A run has one routing. To compare several, choose the oversubscription report.")
    options: dict[str, Any] = {"link_gbps": link_gbps, "latency_us": latency_us, "network": network}
    job = read_job(fabric, workload, transport, routing=routing, seed=seed, **options)
    reruns, result = Reruns(job, whole_number(seeds, "seeds")), simulate(job)
    subject = "Serving" if serves(job.workload) else "Job time"
    report = Report(f"{subject} on {job.fabric.name}", job_subtitle(job))
    record_job(report, job, workload, [job.routing], transport)
    report.add_input(fabric, "fabric").add_settings(seed=job.seed, link_gbps=link_gbps, latency_us=latency_us)
    if serves(job.workload):
        add_latencies(report, result, reruns)
        if not loaded_links(result).is_empty():
            _add_load(report, result)
        add_tiers(report, job.fabric)
        return report
    times_s, exposed = own_times(result, reruns)
    upgrades = try_upgrades(result, times_s, reruns)
    jct_s, faults, name = upgrades.jct_s, faults_of(job.fabric), resolved_name(job.fabric, job.routing)
    assumed = routing is None and job.fabric.network != "configured" and job.routing == routing_of(job.fabric, None)

    report.add_headline("Job time", duration(jct_s), f"{_spread(upgrades) or 'simulated'}, with {routing_words(name)}")
    limits, free_s = None, 0.0
    if upgrades.all_doubled_s.mean() > jct_s * (1 - _SMALL_SHARE):
        free_s = simulate(free_network(job.fabric), job.workload, "ecmp", "ideal").jct_s
    matters = bool(upgrades.doubled_s) and free_s <= jct_s * (1 - _SMALL_SHARE)
    if matters:
        if exposed is None:
            with gathering_warnings():  # The report shows the result's own.
                limits = bottlenecks(job)
        others_s = {mode: reruns.times_s(routing=mode).mean() for mode in routings_for(job.fabric) if mode != name}
        repair = _repair(faults, reruns)
        _find_decision(report, upgrades, limits, name, others_s, repair, assumed=assumed)
        if exposed is None:
            find_longest_step(report, result)
        else:
            find_exposed(report, exposed)
        _find_hot_link(report, loaded_links(result))
    elif result.links["bytes"].sum() and loaded_links(result).is_empty():
        report.add_headline("Job time", f"at least {duration(jct_s)}", "the links in use have no rate")
        report.add_finding(
            f"The network's part in this job cannot be told, because {job.fabric.name} gives no rate for any link "
            "that the job uses. Add their rates to it.",
            lead=True,
        )
    else:
        _find_no_limit(report, jct_s, free_s)
    if upgrades.is_luck and matters:
        report.add_finding(
            f"Job times here are means over {len(upgrades.times_s)} hash seeds. "
            f"{'Steps' if exposed is None else 'Timelines'} and links are shown for seed {job.seed}, "
            f"under which the job takes {duration(result.jct_s)}."
        )
    find_training(report, result, jct_s)
    if faults.height:
        report.add_finding(f"The cabling has {faults_in_words(faults)}. {worst_fault(faults)}")

    if exposed is None:
        add_steps(report, result, limits)
    else:
        add_exposed(report, result, exposed)
    if matters:
        _add_upgrades(report, upgrades)
        if exposed is None:
            _add_flows(report, result)
        _add_load(report, result)
    else:
        report.add_section("The fabric").add_figure(plot_fabric(job.fabric, title="Switches and cables"))
    add_tiers(report, job.fabric)
    if faults.height:
        add_faults(report, faults, "Cabling faults")
    return report.add_assumptions(result.notices)


def _spread(upgrades: Upgrades) -> str:
    if not upgrades.is_luck:
        return ""
    return f"seeds give {duration(upgrades.times_s.min())} to {duration(upgrades.times_s.max())}"


def _find_no_limit(report: Report, jct_s: float, free_s: float) -> None:
    share = 1 - free_s / jct_s if jct_s else 0.0
    amount = percent(share) if share >= 0.001 else "under 0.1%"
    report.add_headline("Time owed to the network", amount, "against one that takes no time")
    if share < _SMALL_SHARE:
        lead = (
            f"The network does not matter to this job. It takes {duration(jct_s)}, and a network that took no time "
            f"at all would save {amount} of that."
        )
    else:
        lead = (
            f"More capacity would not shorten this job. It takes {duration(jct_s)}, and the {amount} of that which is "
            "owed to the network goes to delays and the transport, not to full links."
        )
    report.add_finding(lead, lead=True)


@dataclass(frozen=True)
class _Remedy:
    """A way to shorten the job that needs no more capacity."""

    advice: str
    condition: str
    time_s: float

    def gain(self, jct_s: float) -> str:
        return f"with {self.condition} it would take {duration(self.time_s)} ({change(jct_s, self.time_s)})"


def _repair(faults: pl.DataFrame, reruns: Reruns) -> _Remedy | None:
    slow = faults.filter(check="slow_link").drop_nulls("lost_share")
    if slow.is_empty():
        return None
    cables = "the slow cable" if slow.height == 1 else f"the {slow.height:,} slow cables"
    repaired = with_slow_cables_repaired(reruns.job.fabric, slow)
    return _Remedy(f"Repair {cables}", "repairs", reruns.times_s(fabric=repaired).mean())


def _find_decision(
    report: Report,
    upgrades: Upgrades,
    limits: pl.DataFrame | None,
    routing: str,
    others_s: dict[str, float],
    repair: _Remedy | None,
    *,
    assumed: bool,
) -> None:
    """Lead with whichever gains most: a repair, other routing, or twice the capacity in one tier."""
    jct_s, spread = upgrades.jct_s, _spread(upgrades)
    opening = f"The job takes {duration(jct_s)} with {routing_words(routing)}{f' ({spread})' if spread else ''}."
    capacity = _capacity_in_words(report, upgrades, limits)
    advice = "That routing is assumed, so check it" if assumed else "Change the routing"
    # A hash may win by luck, so it is never the advice.
    rerouted = {mode: _Remedy(advice, routing_words(mode), others_s[mode]) for mode in others_s if mode != "ecmp"}
    remedies = [one for one in (repair, *rerouted.values()) if one and one.time_s < jct_s * (1 - NOTICEABLE)]
    # Of remedies that tie, the first is named.
    best = min(remedies, key=lambda remedy: round(remedy.time_s / jct_s, 3), default=None)
    if best and best.time_s <= upgrades.table()["doubled_s"][0] * (1 + 1e-6):
        report.add_finding(f"{opening} {best.advice} before you add capacity: {best.gain(jct_s)}.", lead=True)
        report.add_headline(f"With {best.condition}", change(jct_s, best.time_s), duration(best.time_s))
        report.add_finding(capacity)
    else:
        best = None
        report.add_finding(f"{opening} {capacity}", lead=True)
    if repair and repair in remedies and repair is not best:
        report.add_finding(f"Slow cables cost this job time: {repair.gain(jct_s)}.")
    if led := [mode for mode, remedy in rerouted.items() if remedy is best]:
        explain_routings(report, led)
        others_s = {mode: time_s for mode, time_s in others_s.items() if mode not in led}
    if others_s and (led or any(differs(jct_s, time_s) for time_s in others_s.values())):
        # Once routing matters, a reader needs the time under their own, even if that is the same.
        times = [
            f"{duration(time_s)} with {routing_words(mode)} ({change(jct_s, time_s)})"
            for mode, time_s in sorted(others_s.items(), key=lambda item: -item[1])
        ]
        how = "Under other routing, it would take" if led else "The time depends on the routing: it would be"
        report.add_finding(f"{how} {listed(times)}.")
        explain_routings(report, others_s)
    if limits is not None:
        _find_next_limit(report, upgrades, limits)


def _capacity_in_words(report: Report, upgrades: Upgrades, limits: pl.DataFrame | None) -> str:
    """Which tier to upgrade. It also goes into the headline."""
    jct_s, votes, tiers = upgrades.jct_s, upgrades.votes, upgrades.best_tiers()
    if len(votes) > 1:
        tally = [
            f"{' or '.join(best) or 'several tiers at once'} under {counted(count, 'seed')}"
            for best, count in votes.most_common()
        ]
        report.add_headline("Limiting tier", "varies", "with the hash seed")
        tier, mean_slowdown = upgrades.table().select("tier", "slowdown").row(0)
        return (
            f"Which tier limits the job depends on the hash: {listed(tally)}. On average, "
            f"doubling the {tier} links gains most ({change(1, mean_slowdown)})."
        )
    if not tiers:
        tied = [] if limits is None else _tied_tiers(limits)
        all_s = upgrades.all_doubled_s.mean()
        together = f"{duration(all_s)} ({change(jct_s, all_s)})"
        report.add_headline("Limiting tier", "several", f"doubling all: {change(jct_s, all_s)}")
        which = f"The {listed(tied)} links are equally tight" if len(tied) > 1 else "Several tiers limit the job"
        return f"{which}, so doubling one tier gains nothing. With every link doubled it would take {together}."
    doubled_s = upgrades.doubled_s[tiers[0]].mean()
    report.add_headline("Limiting tier", " or ".join(tiers), f"doubling it: {change(jct_s, doubled_s)}")
    whose = "their capacity" if len(tiers) == 1 else "the capacity in either"
    return (
        f"The {listed(tiers)} links limit the job most: with twice {whose}, it would take {duration(doubled_s)} "
        f"({change(jct_s, doubled_s)})."
    )


def _tied_tiers(limits: pl.DataFrame) -> list[str]:
    return sorted(limits.filter(useful_upgrade=1).select("tier", "next_tier").unpivot()["value"].drop_nulls().unique())


def _find_next_limit(report: Report, upgrades: Upgrades, limits: pl.DataFrame) -> None:
    """How far the upgrade goes. Under a hash that matters, this would be one seed's luck."""
    tiers = upgrades.best_tiers()
    if upgrades.is_luck or len(tiers) != 1:
        return
    limited = limits.filter(pl.col("useful_upgrade").is_between(1, 100, closed="none"), tier=tiers[0])
    if (limited := limited.drop_nulls("next_tier")).height:
        step = limited.sort("time_s", descending=True, maintain_order=True).row(0, named=True)
        where = f" in {spoken(step['name'])}" if limits.height > 1 else ""
        report.add_finding(
            f"More {tiers[0]} capacity helps{where} up to about {step['useful_upgrade']:.2g}{TIMES} today's. "
            f"Then the {step['next_tier']} links are the limit."
        )


def _find_hot_link(report: Report, used: pl.DataFrame) -> None:
    link, tier, utilization = used.select("link", "tier", "utilization").row(0)
    peers = used.filter(tier=tier)["utilization"].to_numpy()
    report.add_headline("Busiest link", percent(utilization), f"mean utilization, {tier}")
    if utilization > max(_UNEVEN * peers.mean(), peers.mean() + _SMALL_SHARE):
        report.add_finding(
            f"The {tier} load is uneven: {link} averages {percent(utilization)} of its capacity, against "
            f"{percent(peers.mean())} over that tier's {counted(len(peers), 'link')} in use."
        )


def _add_upgrades(report: Report, upgrades: Upgrades) -> None:
    columns = {"tier": "tier, best first", "doubled_s": "job time", "slowdown": "change"}
    report.add_table(upgrades.table(), "With twice the capacity in one tier", columns=columns)


def _add_flows(report: Report, result: Result) -> None:
    if result.stats.solved_transfers > _MOST_FLOWS_DRAWN:
        return
    flows = result.flows_once
    spread = flows.group_by("step").agg(uneven=pl.max("fct_s") > pl.min("fct_s") * (1 + NOTICEABLE))
    if spread["uneven"].any():
        report.add_figure(
            plot_flow_times(result), "A curve with a long tail means that a few flows hold up their step."
        )
        slowest = flows.sort("fct_s", descending=True, maintain_order=True).head(_SLOWEST_FLOWS_KEPT)
        whole = slowest.height == flows.height
        title = "Flows, slowest first" if whole else f"The slowest {slowest.height:,} of {flows.height:,} flows"
        columns = {"name": "step", "source": "from", "target": "to", "bytes": "size", "start_s": "starts at"}
        columns |= {"fct_s": "takes"}
        report.add_table(slowest.select(*columns), title, rows=5, columns=columns)


def _add_load(report: Report, result: Result) -> None:
    report.add_section("Load on the fabric")
    report.add_figure(
        plot_fabric(result.fabric, result, title="Utilization of each link"),
        "Mean utilization over the job. A line that stands for several cables shows the busiest.",
    )
    report.add_figure(plot_links(result), "A flat curve is an even load. A peak at the left is a hot spot.")
    columns = {
        "link": "link",
        "tier": "tier",
        "capacity_gbps": "rate",
        "bytes": "carried",
        "utilization": "utilization",
    }
    report.add_table(loaded_links(result).select(*columns), "Links in use, busiest first", rows=5, columns=columns)


RECIPE = Recipe(
    "run",
    report_run,
    (Slot("fabric", (FABRIC,)), WORKLOAD_SLOT),
    "one fabric, with a training file or a trace if you have one",
)

"""The report on which fabric to buy, for those who approve the purchase."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import polars as pl
import pydantic

from workbench.errors import WorkbenchError
from workbench.fabric.edits import Names
from workbench.fabric.fat_tree import MOST_PORTS, fat_tree
from workbench.fabric.networks import NETWORKS
from workbench.fabric.ranks import host_endpoints
from workbench.files import PathLike, is_path
from workbench.formats.catalog import CatalogLike
from workbench.formats.format import CATALOG
from workbench.formats.validation import Integer, Number, checked
from workbench.plots.candidates import plot_candidates
from workbench.plots.fabric import plot_fabric
from workbench.reports.common import add_tiers, explain_routings, record_given
from workbench.reports.design.verdict import Verdict
from workbench.reports.design.work import CLUSTER_KEYS, HISTORY_SLOT, many_jobs, work_in_words
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.reports.study_keys import LISTED, Count
from workbench.scheduler.history import SchedulerHistory
from workbench.simulation.job import Job
from workbench.studies.cluster.failures import FailureRates
from workbench.studies.cluster.models import Models
from workbench.studies.design.bill import cables_to_pull
from workbench.studies.design.choice import FabricChoice, choose_fabric
from workbench.studies.design.designs import FAMILIES, BuildPlan
from workbench.studies.design.mishaps import SCATTERED, SOUND, mishap_times
from workbench.studies.design.mix import Work, is_mix, weighted
from workbench.studies.design.shortlist import tapers_of
from workbench.studies.read_job import WorkloadChoice, read_job
from workbench.studies.routings import routings_for
from workbench.transport import Transport, as_transport
from workbench.units import format_ratio, parse_ratio
from workbench.wording import change, counted, differs, duration, listed, longer, percent, routing_words
from workbench.workload.types import Workload

MISHAP_SEEDS = 3
RUNNERS_UP = 10
_PART_KINDS = {"switch": "switches", "cable": "cables", "transceiver": "transceivers", "nic": "NICs"}


def report_buying(
    workload: FabricChoice | Job | Work | WorkloadChoice = None,
    hosts: int | None = None,
    max_slowdown: float | None = None,
    catalog: CatalogLike = None,
    *,
    history: SchedulerHistory | PathLike | None = None,
    stream: Mapping[str, Any] | None = None,
    gpu_price: float | None = None,
    kwh_price: float | None = None,
    years: float | None = None,
    placement: str | None = None,
    models: Models | None = None,
    failures: bool | FailureRates | None = None,
    gpu: str | None = None,
    gpus_per_host: int | None = None,
    nics_per_host: int | None = None,
    nic_gbps: float | Iterable[float] | None = None,
    hosts_per_domain: int | None = None,
    scale_up_gbps: float | None = None,
    storage: int | None = None,
    latency_us: float | None = None,
    families: Names | None = None,
    switches: Names | None = None,
    tapers: Iterable[float | str] | None = None,
    shortlist: int | None = None,
    moments: int | None = None,
    routing: str | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    executor: Any = None,
) -> Report:
    """A report for a purchasing committee: which fabric to buy, what would change that, its parts and its risks.

    Args:
        workload: What `choose_fabric` returned. Or what to choose for: anything that it takes, a training file, a
            trace, or a dict as for `report_run`.
        hosts, max_slowdown, catalog: As for `choose_fabric`. Like all below, they apply only if that is yet to be run.
        history, stream: In place of `workload`: a scheduler history or its path, or arguments of `wb.job_stream`.
        gpu_price, kwh_price, years: In place of the catalog's.
        placement, models, failures: How the jobs are placed, what they train, and whether parts fail.
        gpu, gpus_per_host, nics_per_host, nic_gbps, hosts_per_domain, scale_up_gbps, storage, latency_us: The hosts.
        families, switches, tapers, shortlist: What to search.
        moments, routing, transport, seed, seeds, executor: How to simulate.

    Returns:
        A `Report`, whose first finding is the recommendation. Its `tables` hold the parts and the cable list.

    >>> choice = wb.choose_fabric(wb.all_reduce(64, "1GB"), hosts=8, families="fat tree", switches="QM9700")
    >>> wb.report_buying(choice).tables["cable-list"].height
    64
    """
    options = {name: value for name, value in locals().items() if value is not None and name != "workload"}
    if isinstance(workload, FabricChoice):
        if options:
            raise WorkbenchError(f"The choice is already made. Give {listed(options)} to choose_fabric instead.")
        return _report(workload)
    if hosts is None and not isinstance(workload, Job):
        raise WorkbenchError(
            "To choose a fabric, give hosts (--hosts): the number of GPU hosts that it must connect. "
            "To run the job on a fabric that you have, give that fabric's file beside it."
        )
    options = {name: value for name, value in options.items() if name not in ("history", "stream")}
    work = many_jobs(workload, history, stream, hosts or 0, seed or 0)
    report = _report(choose_fabric(_one_job(workload, options) if work is None else work, **options))
    record_given(report, None if isinstance(workload, Workload) else workload, transport)
    for role, path in {"history": history, "catalog": catalog}.items():
        if is_path(path):
            report.add_input(path, role)
    return report


def _one_job(workload: Any, options: dict[str, Any]) -> Job | Workload | None:
    """Files and dicts become a workload on the hosts' GPUs, which have the same names in every design."""
    if isinstance(workload, Job | Workload | None):
        return workload
    if isinstance(workload, dict) and workload.get("placement") not in (None, "packed"):
        raise WorkbenchError(
            "Leave placement out of workload: the scheduler places the jobs. Its rule is a key of its own, "
            "such as placement: random."
        )
    of_hosts = {name: options[name] for name in ("hosts", "gpus_per_host") if name in options}
    hosts = fat_tree(switch_ports=MOST_PORTS, rails="none", scale_up_gbps=0, **of_hosts)
    name = f"a fabric of {counted(options['hosts'], 'host')}"
    return read_job(hosts.replace(name=name), workload, collective="all_to_all").workload


def _report(choice: FabricChoice) -> Report:
    trials, fabric = choice._trials, choice.fabric
    setup, size = trials.setup, counted(len(host_endpoints(fabric)), "host")
    title = f"Which fabric to buy for {counted(len(fabric.endpoints), 'GPU')}"
    report = Report(title, f"{size}. Workload: {work_in_words(setup['work'])}.")
    chosen = trials.leader

    verdict = Verdict(report, trials, trials.anchor, partial(_beside, chosen))
    verdict.add_decision(f"Buy {_in_words(chosen)}")
    _add_tiles(report, choice, chosen)
    verdict.add_changes(rungs := tapers_of(chosen, choice._designs))
    if chosen is rungs[-1] and len(rungs) > 1:
        report.add_finding("No steeper taper of this design was tried, so one may also do.")
    _find_networks(report, choice)
    _add_design(report, choice, chosen)
    _add_parts(report, choice)
    _add_runners_up(report, choice, verdict.columns)
    settings: dict[str, Any] = {name: setup.get(name) for name in ("routing", "transport", "seed", "background")}
    if is_mix(setup["work"]):
        mix = weighted(setup["work"])
        jobs = [Job(fabric, workload, **settings) for workload, _ in mix]
        _add_mishaps(report, jobs, np.array([weight for _, weight in mix]), setup)
        for job in jobs:
            report.add_input(job.workload, "workload")
    _add_cables(report, choice, chosen)

    report.add_term(chosen.family.capitalize(), FAMILIES[chosen.family].meaning)
    report.add_term(
        "Ratio", "A switch's cables towards the hosts over its cables upwards. 1:1 is a full fabric, and 2:1 has half."
    )
    verdict.add_settings()
    network = NETWORKS[fabric.network]
    transport = as_transport(settings["transport"] or network.transport)
    report.add_settings(network=network.words, routing=settings["routing"] or network.routing, transport=transport.name)
    return report.add_assumptions(choice.notices)


def _power(watts: float) -> str:
    return f"{watts / 1e6:.2f} MW" if watts >= 1e6 else f"{watts / 1e3:,.1f} kW"


def _in_words(design: BuildPlan) -> str:
    """`a rail-only fabric of 27 SN5600 switches at 7:1`."""
    kind = design.family + (" fabric" if FAMILIES[design.family].rails not in (None, "none") else "")
    ratio = "" if design.figures["tiers"] == 1 else f" at {format_ratio(max(design.oversubscription, 1))}"
    count, model = design.figures["switches"], design.switch
    return f"a {kind} of {count:,} {model} switches{ratio}" if count > 1 else f"a fabric of one {model} switch"


def _beside(chosen: BuildPlan, design: BuildPlan) -> str:
    """`4:1 (30 switches)`, where that is all that tells it from the choice."""
    if design.kind != chosen.kind or design.figures["tiers"] == 1:
        return _in_words(design)
    return f"{format_ratio(max(design.oversubscription, 1))} ({design.figures['switches']:,} switches)"


def _add_tiles(report: Report, choice: FabricChoice, chosen: BuildPlan) -> None:
    watts, rack_units = chosen.figures["watts"], chosen.figures["rack_units"]
    if watts is not None:
        unknown = _without_watts(choice)
        report.add_headline("Power", _power(watts), f"of the fabric, without {unknown}" if unknown else "of the fabric")
    height = "" if rack_units is None else f", in {counted(math.ceil(rack_units), 'rack unit')}"
    report.add_headline("Switches", f"{chosen.figures['switches']:,}", chosen.switch + height)


def _without_watts(choice: FabricChoice) -> str:
    kinds = choice.bill.filter(pl.col("watts").is_null())["kind"].unique(maintain_order=True)
    return listed(_PART_KINDS[kind] for kind in kinds)


def _find_networks(report: Report, choice: FabricChoice) -> None:
    if choice._trials.setup["routing"] is not None:
        return
    best = choice.candidates.sort("cost_per_work").unique("network", keep="first", maintain_order=True)
    own = NETWORKS[choice.fabric.network].words
    others = [
        f" The best simulated design with {NETWORKS[network].words} has a goodput of {goodput:.1%}, and its work costs "
        f"{abs(cost / choice.cost_per_work - 1):.1%} {'more' if cost >= choice.cost_per_work else 'less'}."
        for network, cost, goodput in best.select("network", "cost_per_work", "goodput").rows()
        if network != choice.fabric.network
    ]
    report.add_finding(f"The design runs as {own}, so order switches and NICs that do.{''.join(others)}")


def _effect(slowdown: float) -> str:
    return "cannot run" if slowdown == math.inf else f"takes {longer(1, slowdown)}"


def _find_mishaps(report: Report, mishaps: pl.DataFrame) -> None:
    own = mishaps.filter(routing=mishaps["routing"][0])
    scattered = _effect(own.filter(case=SCATTERED)["slowdown"].item())
    report.add_finding(f"If the job runs by itself, but on hosts in random order, it {scattered}.")
    worst = own.filter(pl.col("kind").is_in(["uplink", "edge"])).sort("slowdown", descending=True, maintain_order=True)
    cases = worst.unique("kind", keep="first", maintain_order=True).select("case", "slowdown").rows()
    effects = " ".join(f"If {case}, the job {_effect(slowdown)}." for case, slowdown in reversed(cases))
    goes_on = np.isfinite(worst.filter(kind="edge")["slowdown"].to_numpy().max())
    report.add_finding(effects + " That holds only if it can go on without the NICs that are cut off." * bool(goes_on))
    slow = mishaps.filter(kind="slow").group_by("routing", maintain_order=True).agg(pl.max("slowdown"))
    if slow.height and differs(*np.sort(slow["slowdown"])[[0, -1]]):
        luck = " With ECMP that depends on which flows the hash puts on the cable."
        by_routing = (f"{longer(1, slowdown)} with {routing_words(routing)}" for routing, slowdown in slow.rows())
        report.add_finding(
            f"If one cable between switches runs at half rate, the job takes {listed(by_routing)}.{luck}"
        )


def _add_design(report: Report, choice: FabricChoice, chosen: BuildPlan) -> None:
    figure = plot_fabric(choice.fabric, title=choice.design)
    report.add_section("The design").add_figure(figure, FAMILIES[chosen.family].meaning)
    add_tiers(report, choice.fabric)
    report.add_text("This call builds it again:").add_text(chosen.code, code=True)
    if choice.workloads.height > 1:
        columns = {
            "workload": "workload",
            "gpu_time_share": "share of GPU time",
            "jct_s": "job time",
            "slowdown": "against the fastest",
        }
        report.add_table(choice.workloads.rename({"weight": "gpu_time_share"}), "Workloads", columns=columns)


def _add_parts(report: Report, choice: FabricChoice) -> None:
    bill, currency = choice.bill, choice.catalog.currency
    report.add_section("Parts and power")
    by_kind = bill.group_by("kind", maintain_order=True).agg(pl.sum("price"))
    shares = (f"{_PART_KINDS[kind]} {percent(price / (choice.cost or 1))}" for kind, price in by_kind.rows())
    power = (
        f"The parts draw {_power(float(bill['watts'].sum()))}" if bill["watts"].count() else "The power is not known"
    )
    unknown = _without_watts(choice)
    report.add_text(
        f"The total is {currency} {choice.cost:,.0f}: {listed(shares)}. {power}"
        + (f"; the catalog lacks the watts of {unknown}" if unknown else "")
        + f". {choice.catalog.note}"
    )
    columns = {
        "part": "part",
        "count": "count",
        "unit_price": f"each ({currency})",
        "price": f"price ({currency})",
        "watts": "watts",
        "rack_units": "rack units",
    }
    report.add_table(bill, "Bill of materials", rows=bill.height, columns=columns)


def _add_runners_up(report: Report, choice: FabricChoice, figures: dict[str, str]) -> None:
    report.add_section("Runners-up")
    left_out = choice.ruled_out.height
    caption = "Each mark is a design that was priced and simulated. The line joins those that no cheaper one matches."
    if left_out:
        caption += f" Another {left_out:,} were priced and ruled out."
    report.add_figure(plot_candidates(choice), caption)
    columns = {"design": "design", **figures, "switches": "switches"}
    by_merit = choice.candidates.sort(~pl.col("chosen"), "cost_per_work")
    if choice.max_slowdown is not None:
        by_merit = choice.candidates.sort(pl.col("slowdown").clip(lower_bound=choice.max_slowdown * (1 + 1e-9)), "cost")
    best = by_merit.unique("family", keep="first", maintain_order=True)
    report.add_table(best, "The best candidate of each family", columns=columns)
    report.add_table(by_merit, "All candidates, the best first", rows=RUNNERS_UP, columns=columns)
    if left_out:
        columns = {"design": "design", "cost": columns["cost"], "reason": "why"}
        report.add_table(choice.ruled_out, "Designs ruled out", rows=3, columns=columns)


def _add_mishaps(report: Report, jobs: list[Job], weights: np.ndarray, setup: dict[str, Any]) -> None:
    routings = list(dict.fromkeys([str(jobs[0].routing), *routings_for(jobs[0].fabric)]))
    seeds = setup["seeds"][:MISHAP_SEEDS]
    mishaps = mishap_times(jobs, weights, routings, seeds, replace(setup["runner"], progress=True))
    _find_mishaps(report, mishaps)
    explain_routings(report, [routing for routing in routings if routing != "configured"])
    report.add_section("Failures and scattered placement").add_text(
        "Each row is the job by itself on the recommended design. What fails is the busiest cable or switch of its "
        "tier. Traffic goes round a failure at once, over the hosts' own links if need be; a real job often stops when "
        "a NIC loses its link, and restarts from a checkpoint. Scattered hosts are taken in one random order, and ECMP "
        f"with {counted(len(seeds), 'hash seed')}, so a small difference there may be luck."
    )
    table = mishaps.filter(routing=mishaps["routing"][0]).select("case", "part")
    columns = {"case": "if", "part": "part"}
    for (routing,), runs in mishaps.group_by("routing", maintain_order=True):
        sound_s = runs["jct_s"][0]
        cells = [
            "cannot run"
            if time_s == math.inf
            else duration(time_s) + f" ({change(sound_s, time_s)})" * differs(sound_s, time_s)
            for time_s in runs["jct_s"]
        ]
        table = table.with_columns(runs["jct_s"].alias(f"{routing}_s"), pl.Series(routing, cells))
        columns[routing] = f"job time with {routing_words(routing)}"
    order = [pl.col("case") == SOUND, pl.col(f"{mishaps['routing'][0]}_s").round_sig_figs(9)]
    report.add_table(table.sort(order, descending=True, maintain_order=True), "What can go wrong", columns=columns)


def _add_cables(report: Report, choice: FabricChoice, chosen: BuildPlan) -> None:
    cables = cables_to_pull(choice.fabric, choice.catalog, chosen.switch)
    columns = {
        "source": "from",
        "source_port": "port",
        "target": "to",
        "target_port": "port",
        "rate_gbps": "rate",
        "length_m": "metres",
        "cable": "cable",
    }
    report.add_section("Cables").add_table(cables, "Cable list", rows=8, columns=columns)


_Rate = Annotated[Number, pydantic.Field(gt=0)]
RECIPE = Recipe(
    "buying",
    report_buying,
    (Slot("catalog", (CATALOG,), needed=False), WORKLOAD_SLOT, HISTORY_SLOT),
    "the key hosts, and optionally a catalog and a scheduler history, a training file or a trace",
    keys={
        **dict.fromkeys(("hosts", "gpus_per_host", "nics_per_host", "hosts_per_domain", "shortlist"), Count),
        **CLUSTER_KEYS,
        "gpu": str,
        "nic_gbps": Annotated[list[_Rate], LISTED],
        "scale_up_gbps": Annotated[Number, pydantic.Field(ge=0)],
        "storage": Annotated[Integer, pydantic.Field(ge=0)],
        "families": Annotated[list[str], LISTED],
        "switches": Annotated[list[str], LISTED],
        "tapers": Annotated[list[Annotated[Any, checked(parse_ratio)]], LISTED],
    },
)

"""The report of an oversubscription study."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import polars as pl

from workbench.checks import whole_number
from workbench.display import progress_bar
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.files import PathLike, is_path
from workbench.formats.catalog import CatalogLike, as_catalog
from workbench.formats.format import CATALOG, FABRIC
from workbench.formats.validation import checked
from workbench.notices import assumption
from workbench.plots.fabric import plot_fabric
from workbench.reports.common import add_faults, add_tiers, fabric_size, faults_in_words, faults_of, record_job
from workbench.reports.design.verdict import Verdict
from workbench.reports.design.work import CLUSTER_KEYS, HISTORY_SLOT, many_jobs, work_in_words
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.reports.routings import modes_used, resolved_name
from workbench.routing.modes import Routing
from workbench.scheduler.history import SchedulerHistory
from workbench.simulation.evaluate import SEEDS, Runner
from workbench.simulation.job import Job, as_job, routing_of
from workbench.studies.cluster.demand import enough_moments
from workbench.studies.cluster.failures import FailureRates
from workbench.studies.cluster.host_tree import host_tree
from workbench.studies.cluster.models import Models
from workbench.studies.cluster.stream import job_stream
from workbench.studies.design.bill import catalog_notices
from workbench.studies.design.costs import Ownership
from workbench.studies.design.goal import Goal, checked_slowdown
from workbench.studies.design.mix import Work
from workbench.studies.design.sweep import seed_values
from workbench.studies.design.tapers import Taper, TaperTrials, tapers
from workbench.studies.design.trials import MOMENTS
from workbench.studies.read_job import WorkloadChoice, as_fabric, as_source, read_job
from workbench.transport import Transport
from workbench.units import format_ratio, parse_ratio, ratio_warnings
from workbench.wording import differs, routing_words, spoken
from workbench.workload.compose import compute

_STAND_IN = assumption(
    "stand-in-workload",
    "No workload was given, so a synthetic month of training jobs stands in for the real ones.",
    "Give a scheduler history, a wb.job_stream or a training file.",
)


def report_oversubscription(
    fabric: Job | Fabric | PathLike,
    workload: Work | WorkloadChoice = None,
    routing: Routing | Sequence[Routing] | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    *,
    ratios: Iterable[float | str] = (1, 1.5, 2, 3, 4, 6, 8),
    tier: str | None = None,
    seeds: int = SEEDS,
    max_slowdown: float | None = None,
    history: SchedulerHistory | PathLike | None = None,
    stream: Mapping[str, Any] | None = None,
    placement: str = "tree",
    models: Models | None = None,
    failures: bool | FailureRates = True,
    moments: int | None = None,
    catalog: CatalogLike = None,
    gpu_price: float | None = None,
    kwh_price: float | None = None,
    years: float | None = None,
    link_gbps: float | None = None,
    latency_us: float | None = None,
    network: str | None = None,
    executor: Any = None,
) -> Report:
    """A report on how far a shared cluster's uplinks can be cut: the ratio with the least cost per unit of work.

    Args:
        fabric, link_gbps, latency_us, network: As for `report_run`.
        workload: What the cluster runs, as for `choose_fabric` or `report_run`. By default a config's own workload,
            or else a synthetic month of training jobs.
        routing: One routing, or a list to compare; by default the fabric's. The findings always give the answer for
            adaptive routing too, and for ECMP if only adaptive routing was asked for.
        ratios: Downlink over uplink capacity, as `3` or `"3:1"`.
        tier: The uplinks to resize, as in `set_oversubscription`; the lowest by default.
        max_slowdown: If given, the choice is instead the highest ratio within this factor of the lowest one's time.
        history, stream: In place of `workload`: a scheduler history or its path, or arguments of `wb.job_stream`.
        moments: As for `choose_fabric`. By default 16, or as few as 4 if those hold 512 copies of a small job.
        placement, models, failures, seeds, catalog, gpu_price, kwh_price, years, executor: As for `choose_fabric`.
        transport, seed: As for `simulate`.

    Returns:
        A `Report`, whose first finding says what to build under the first routing.

    >>> fabric = wb.clos(8, 4)
    >>> report = wb.report_oversubscription(fabric, {"compute_s": 1}, "spray", ratios=[1, 4, 8], max_slowdown=1.05)
    >>> report.headlines["Highest ratio with spray"][0]
    '4:1'
    """
    ratios = list(ratios) if isinstance(ratios, Iterable) and not isinstance(ratios, str) else []
    values = sorted({parse_ratio(ratio) for ratio in ratios})
    if len(values) < 2:
        raise WorkbenchError("A study needs at least two different ratios. Give a list such as [1, 2, 4].")
    goal = Goal(checked_slowdown(max_slowdown))
    source = as_source(fabric, link_gbps=link_gbps, latency_us=latency_us, network=network)
    job, work = _job_and_work(source, workload, history, stream, transport, seed)
    asked: list[Any] = list(routing) if isinstance(routing, list | tuple) else [routing or job.routing]
    asked = [routing_of(job.fabric, each) for each in asked]
    # A reader whose fabric routes otherwise still needs an answer.
    used = {mode for each in asked for mode in modes_used(job.fabric, each)}
    unasked = ["adaptive"] if "adaptive" not in used else ["ecmp"] if len(asked) == 1 else []

    prices = {"gpu_price": gpu_price, "kwh_price": kwh_price, "years": years}
    ownership = Ownership.of(len(job.fabric.endpoints), as_catalog(catalog), **prices)
    designs, priced = tapers(job.fabric, values, tier, ownership.catalog)
    setup = {
        "work": work,
        "reference": designs[0].fabric,
        "placement": placement,
        "models": models,
        "failures": failures,
        "transport": job._given["transport"],
        "background": job.background,
        "seed": job.seed,
        "seeds": seed_values(seeds, job.seed),
        "runner": Runner(executor=executor, progress=False),
    }
    moments = enough_moments(work, job.fabric, MOMENTS) if moments is None else moments
    moments = whole_number(moments, "moments", least=2)
    with progress_bar(None, "Ratios", "run") as bar:
        studies = [TaperTrials(setup | {"routing": each}, goal, ownership, moments, bar) for each in (*asked, *unasked)]
        for trials in studies[: len(asked)]:
            _check_all_ran(trials.run_in_full(designs))
        for trials in studies[len(asked) :]:
            _check_all_ran(trials.run_all(designs).run_in_full([studies[0].leader]))

    report = Report(
        f"Oversubscription of {job.fabric.name}", f"{fabric_size(job.fabric)}. Workload: {spoken(job.description)}."
    )
    verdicts = [Verdict(report, trials, designs[0], lambda taper: taper.name) for trials in studies]
    first, resized = verdicts[0], _resized_tier(designs[0].fabric, designs[-1].fabric)
    _add_ratio(first)
    first.add_decision(f"Build {first.chosen.name} with {routing_words(_routing(first))}")
    first.add_changes(designs)
    _find_next_ratio(first, designs)
    for other in verdicts[1:]:
        _find_other_routing(first, other)
    _find_as_built(first, job.fabric, resized)
    if (faults := faults_of(job.fabric)).height:
        report.add_finding(
            f"The cabling has {faults_in_words(faults)}, and every figure here includes that. A fault that slows the "
            "jobs at every ratio can make a higher one look free, so check the answer again after repairs."
        )
    report.add_term(
        "Ratio",
        "A switch's capacity towards its hosts over its capacity upwards. 1:1 is a full fabric, and 2:1 has half the "
        "uplinks.",
    )

    _add_table(verdicts[: len(asked)], designs, resized)
    report.add_section("The fabric as built").add_figure(plot_fabric(job.fabric, title="Switches and cables"))
    add_tiers(report, job.fabric)
    if faults.height:
        add_faults(report, faults, "Cabling faults")
    report.add_input(fabric, "fabric")
    for role, path in {"history": history, "catalog": catalog}.items():
        if is_path(path):
            report.add_input(path, role)
    record_job(report, job, workload, [*asked, *unasked], transport)
    first.add_settings()
    report.add_settings(routing=", ".join(map(_routing, verdicts[: len(asked)])), tier=resized)
    report.add_settings(link_gbps=link_gbps, latency_us=latency_us, network=network)
    report.add_assumptions(
        f"A ratio is set by changing the rate of the {resized} links, not their number. Higher tiers keep their ratios."
    )
    report.add_assumptions(notice for ratio in ratios for notice in ratio_warnings(ratio))
    return report.add_assumptions([priced, *catalog_notices(ownership.catalog), *studies[0].notices])


def _job_and_work(
    source: Job | Fabric, workload: Any, history: Any, stream: Any, transport: Transport | str | None, seed: int | None
) -> tuple[Job, Work]:
    """A job with the settings and the description, and what the cluster runs."""
    hosts = len(host_tree(as_fabric(source)).in_order)
    idle = as_job(source, compute(0), None, transport, seed)
    work, notices = many_jobs(workload, history, stream, hosts, idle.seed), []
    if work is None and workload is None and isinstance(source, Fabric):
        work, notices = job_stream(hosts, seed=idle.seed), [_STAND_IN]
    if work is not None:
        return idle.replace(description=work_in_words(work), warnings=notices), work
    job = read_job(source, workload, transport, seed=seed, collective="all_to_all")
    return job, job.workload


def _check_all_ran(trials: TaperTrials) -> None:
    """A ratio that is missing would move the answer without a trace."""
    for taper, error in trials.failed.items():
        raise WorkbenchError(f"The job cannot run at {taper.name}. {error}")


def _resized_tier(lowest: Fabric, highest: Fabric) -> str:
    """The lowest tier of links in which two fabrics differ."""
    tiers = lowest.summary()
    return tiers.filter(tiers["capacity_gbps"] != highest.summary()["capacity_gbps"])["tier"][0]


def _routing(verdict: Verdict) -> str:
    return resolved_name(verdict.trials.setup["reference"], verdict.trials.setup["routing"])


def _add_ratio(verdict: Verdict) -> None:
    routing = _routing(verdict)
    note = "that is worth its saving" if verdict.trials.goal.max_slowdown is None else "within the slowdown allowed"
    label = f"Highest ratio with {routing_words(routing) if routing == 'adaptive' else spoken(routing)}"
    verdict.report.add_headline(label, verdict.chosen.name, note)


def _find_next_ratio(verdict: Verdict, designs: list[Taper]) -> None:
    chosen = verdict.chosen
    steeper = next((taper for taper in designs if taper.oversubscription > chosen.oversubscription), None)
    if steeper is None:
        verdict.report.add_finding(f"{chosen.name} is the highest ratio tried, so a higher one may also do.")
    elif chosen is not verdict.usual:
        verdict.report.add_finding(f"The next ratio, {steeper.name}, {verdict.trade(steeper, chosen, would=True)}.")


def _find_other_routing(first: Verdict, other: Verdict) -> None:
    routing, first_routing = routing_words(_routing(other)), routing_words(_routing(first))
    there, here = other.row(first.chosen)["goodput"], first.row(first.chosen)["goodput"]
    if other.chosen is first.chosen:
        finding = f"With {routing}, the answer is also {first.chosen.name}."
    else:
        _add_ratio(other)
        finding = f"With {routing}, build {other.chosen.name} instead."
    if differs(here, there):
        finding += (
            f" At {first.chosen.name}, goodput is {there:.1%} with {routing} and {here:.1%} with {first_routing}."
        )
    first.report.add_finding(finding)


def _find_as_built(verdict: Verdict, fabric: Fabric, tier: str) -> None:
    if not (ratio := fabric.summary().filter(tier=tier)["oversubscription"][0]):
        return
    name, trials = format_ratio(ratio), verdict.trials
    verdict.report.add_headline("As built", name, tier)
    if name in verdict.table["design"]:
        goodput = verdict.table.filter(design=name)["goodput"].item()
    else:
        goodput = trials.study.goodputs([fabric], moments=trials.most_moments)[0].mean
    if name != verdict.usual.name and differs(goodput, chosen := verdict.row(verdict.chosen)["goodput"]):
        verdict.report.add_finding(
            f"As built, at {name}, goodput is {goodput:.1%}. At {verdict.chosen.name} it would be {chosen:.1%}."
        )


def _add_table(verdicts: list[Verdict], designs: list[Taper], tier: str) -> None:
    uplinks_gbps = {taper.name: taper.fabric.summary().filter(tier=tier)["capacity_gbps"][0] for taper in designs}
    table = pl.concat(
        verdict.table.sort("oversubscription").select(pl.lit(_routing(verdict)).alias("routing"), pl.all())
        for verdict in verdicts
    )
    table = table.with_columns(uplink_capacity_gbps=pl.col("design").replace_strict(uplinks_gbps))
    table = table.drop("design", "on_frontier").rename({"jct_s": "mean_s"})
    columns = {"routing": "routing", "oversubscription": "ratio", "uplink_capacity_gbps": "uplink capacity"}
    columns |= {name.replace("jct_s", "mean_s"): heading for name, heading in verdicts[0].columns.items()}
    title = "Job time" if table["mean_s"].count() else "Each ratio"
    verdicts[0].report.add_section("Cost and goodput at each ratio").add_table(table, title, rows=40, columns=columns)


RECIPE = Recipe(
    "oversubscription",
    report_oversubscription,
    (Slot("fabric", (FABRIC,)), WORKLOAD_SLOT, HISTORY_SLOT, Slot("catalog", (CATALOG,), needed=False)),
    "one fabric, with a scheduler history, a training file or a trace if you have one",
    keys={"ratios": list[Annotated[Any, checked(parse_ratio)]], "tier": str, **CLUSTER_KEYS},
)

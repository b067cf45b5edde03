"""The report on which fabric to buy, for those who approve the purchase."""

import math
from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
import polars as pl
import pydantic

from workbench.errors import WorkbenchError
from workbench.fabric.edits import Names
from workbench.fabric.fat_tree import MOST_PORTS, fat_tree
from workbench.files import is_path
from workbench.formats.catalog import CatalogLike
from workbench.formats.format import CATALOG
from workbench.formats.validation import Integer, Number
from workbench.plots.candidates import plot_candidates
from workbench.plots.fabric import plot_fabric
from workbench.reports.common import add_tiers, explain_routings
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.reports.routings import COMPARED
from workbench.reports.study_keys import LISTED, Count, checked
from workbench.simulation.job import described
from workbench.studies.design.bill import cable_list
from workbench.studies.design.choice import FabricChoice, bench_of, choose_fabric
from workbench.studies.design.designs import FAMILIES
from workbench.studies.design.mishaps import SCATTERED, SOUND, mishap_times, scattered, time_under
from workbench.studies.design.mix import Mix
from workbench.studies.read_job import WorkloadChoice, read_job
from workbench.transport import Transport
from workbench.units import format_ratio, parse_ratio
from workbench.wording import (
    NOTICEABLE,
    change,
    counted,
    differs,
    duration,
    listed,
    longer,
    money,
    percent,
    routing_words,
    spoken,
)
from workbench.workload.types import Workload

RUNNERS_UP = 10
_PART_KINDS = {"switch": "switches", "cable": "cables", "transceiver": "transceivers", "nic": "NICs"}


def report_buying(
    workload: FabricChoice | Mix | WorkloadChoice = None,
    hosts: int | None = None,
    max_slowdown: float | None = None,
    catalog: CatalogLike = None,
    *,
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
    routing: str | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
) -> Report:
    """A report for a purchasing committee: which fabric to buy, its parts and power, the runners-up and the risks.

    Args:
        workload: What `choose_fabric` returned. Or what to choose for: a workload, a mix, a training file, a trace,
            or a dict as for `report_run`.
        hosts, max_slowdown, catalog: As for `choose_fabric`. Like all below, they apply only if that is yet to be run.
        gpus_per_host, nics_per_host, nic_gbps, hosts_per_domain, scale_up_gbps, storage, latency_us: The hosts.
        families, switches, tapers, shortlist: What to search.
        routing, transport, seed, seeds: How to simulate.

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
        return _report(workload, [], given=[job for job, _ in bench_of(workload).mix])
    if hosts is None:
        raise WorkbenchError(
            "To choose a fabric, give hosts (--hosts): the number of GPU hosts that it must connect. "
            "To run the job on a fabric that you have, give that fabric's file beside it."
        )
    mix, warnings = _mix(workload, options)
    choice = choose_fabric(mix, **options)
    files = workload.get("files") if isinstance(workload, dict) else workload
    paths = list(filter(is_path, files if isinstance(files, list | tuple) else [files]))
    report = _report(choice, warnings, given=[job for job, _ in bench_of(choice).mix] if mix is workload else paths)
    return report.add_input(catalog, "catalog") if is_path(catalog) else report


def _mix(workload: Any, options: dict[str, Any]) -> tuple[Mix, list[str]]:
    """Files and dicts become a workload on the hosts' GPUs, which have the same names in every design."""
    first = next(iter(workload), None) if isinstance(workload, dict | list | tuple) else workload
    if isinstance(first, Workload | tuple | list):
        return workload, []
    if isinstance(workload, dict) and workload.get("placement") not in (None, "packed"):
        raise WorkbenchError(
            "Leave placement out: designs are chosen for a packed job, and then tried with a scattered one."
        )
    of_hosts = {name: options[name] for name in ("hosts", "gpus_per_host") if name in options}
    hosts = fat_tree(switch_ports=MOST_PORTS, rails="none", scale_up_gbps=0, **of_hosts)
    job = read_job(
        hosts.replace(name=f"a fabric of {counted(options['hosts'], 'host')}"), workload, collective="all_to_all"
    )
    return job.workload, job.warnings


def _report(choice: FabricChoice, warnings: list[str], given: list) -> Report:
    """`given` has the workloads or their files, as the caller gave them."""
    bench, fabric = bench_of(choice), choice.fabric
    settings, gpus = bench.settings[0], len(fabric.endpoints)
    hosts = fabric.nodes.filter(kind="endpoint")["host"].n_unique()
    work = listed(spoken(described(job)) for job, _ in bench.mix)
    report = Report(f"Which fabric to buy for {counted(gpus, 'GPU')}", f"{counted(hosts, 'host')}. Workload: {work}.")
    routings = list(dict.fromkeys([str(settings.routing), *COMPARED]))
    mishaps = mishap_times(fabric, bench, routings)

    _find_recommendation(report, choice)
    _find_runners_up(report, choice)
    _find_routing(report, choice, mishaps)
    _find_mishaps(report, choice, mishaps)
    _add_design(report, choice)
    _add_parts(report, choice)
    _add_runners_up(report, choice)
    _add_mishaps(report, mishaps, len(bench.settings))
    _add_cables(report, choice)

    family = _chosen(choice)["family"]
    report.add_term(family.capitalize(), FAMILIES[family].meaning)
    report.add_term(
        "Ratio", "A switch's cables towards the hosts over its cables upwards. 1:1 is a full fabric, and 2:1 has half."
    )
    explain_routings(report, [routing for routing in routings if routing != "configured"])
    for source in given:
        report.add_input(source, "workload")
    report.add_settings(
        catalog=choice.catalog.name,
        max_slowdown=f"{choice.max_slowdown:g}",
        routing=settings.routing,
        transport=settings.transport.name,
        seed=settings.seed,
        seeds=len(bench.settings),
    )
    return report.add_assumptions([*choice.warnings, *warnings])


def _chosen(choice: FabricChoice) -> dict[str, Any]:
    return choice.candidates.filter("chosen").row(0, named=True)


def _fastest(choice: FabricChoice) -> dict[str, Any]:
    """The cheapest of the candidates that are as fast as any, to a thousandth of a percent."""
    return choice.candidates.filter(pl.col("slowdown") < 1 + 1e-5).row(0, named=True)


def _usual(choice: FabricChoice) -> dict[str, Any] | None:
    """What would be bought without a study: one switch if it will do, or else a full tree, if possible with rails."""
    ratio, family = pl.col("oversubscription"), pl.col("family")
    full = choice.candidates.filter(family.is_in(["rail-optimised", "fat tree"]), ratio <= 1)
    full = full.sort(pl.col("tiers") > 1, (family != "rail-optimised") | (ratio < 1), maintain_order=True)
    return full.row(0, named=True) if full.height else None


def _money(choice: FabricChoice, amount: float) -> str:
    return money(amount, choice.catalog.currency)


def _power(watts: float) -> str:
    return f"{watts / 1e6:.2f} MW" if watts >= 1e6 else f"{watts / 1e3:,.1f} kW"


def _in_words(design: dict[str, Any]) -> str:
    """`rail-only fabric of 27 SN5600 switches at 7:1`."""
    kind = design["family"] + (" fabric" if FAMILIES[design["family"]].rails not in (None, "none") else "")
    ratio = "" if design["tiers"] == 1 else f" at {format_ratio(max(design['oversubscription'], 1))}"
    count, model = design["switches"], design["switch"]
    return f"{kind} of {count:,} {model} switches{ratio}" if count > 1 else f"fabric of one {model} switch"


def _find_recommendation(report: Report, choice: FabricChoice) -> None:
    chosen, usual = _chosen(choice), _usual(choice)
    allowed = percent(choice.max_slowdown - 1)
    report.add_finding(
        f"Buy a {_in_words(chosen)}, for {_money(choice, choice.cost)}: of "
        f"{counted(choice.candidates.height, 'design')} simulated, it is the cheapest on which the job is within "
        f"{allowed} of its fastest.",
        lead=True,
    )
    per_gpu = _money(choice, choice.cost / len(choice.fabric.endpoints))
    price = money(choice.cost, "").strip()
    report.add_headline(f"Price ({choice.catalog.currency})", price, f"{per_gpu} a GPU, at {choice.catalog.name}")
    against = f"{change(1, choice.slowdown)} against the fastest" if differs(1, choice.slowdown) else "as fast as any"
    report.add_headline("Job time", duration(choice.jct_s), against)
    if chosen["watts"] is not None:
        unknown = _without_watts(choice)
        report.add_headline("Power", _power(chosen["watts"]), f"without {unknown}" if unknown else "")
    height = "" if chosen["rack_units"] is None else f", in {counted(math.ceil(chosen['rack_units']), 'rack unit')}"
    report.add_headline("Switches", f"{chosen['switches']:,}", chosen["switch"] + height)
    if usual and usual["cost"] > choice.cost:
        saved = usual["cost"] - choice.cost
        report.add_finding(
            f"That is {_money(choice, saved)}, or {percent(saved / usual['cost'])}, less than the usual choice, a full "
            f"{_in_words(usual)}. Against that, the job takes {longer(usual['jct_s'], choice.jct_s)}."
        )
    if choice.workloads.height > 1:
        name, slowdown = choice.workloads.sort("slowdown", nulls_last=False).select("workload", "slowdown").row(-1)
        if differs(choice.slowdown, slowdown):
            report.add_finding(
                f"That is a mean over the mix. Worst off is {spoken(name)}: it takes {longer(1, slowdown)}."
            )


def _without_watts(choice: FabricChoice) -> str:
    kinds = choice.bill.filter(pl.col("watts").is_null())["kind"].unique(maintain_order=True)
    return listed(_PART_KINDS[kind] for kind in kinds)


def _find_runners_up(report: Report, choice: FabricChoice) -> None:
    fastest = choice.candidates.filter(pl.col("slowdown") <= 1 + NOTICEABLE).row(0, named=True)
    cheaper = choice.frontier.filter(pl.col("cost") < choice.cost)
    sentences = []
    if differs(fastest["jct_s"], choice.jct_s):
        sentences.append(
            f"For {_money(choice, fastest['cost'] - choice.cost)} more, the job would take "
            f"{longer(choice.jct_s, fastest['jct_s'])}, on a {_in_words(fastest)}."
        )
    if cheaper.height:
        best = cheaper.row(-1, named=True)
        sentences.append(
            f"The best of the cheaper designs is a {_in_words(best)}. It saves "
            f"{_money(choice, choice.cost - best['cost'])}, but the job takes {longer(choice.jct_s, best['jct_s'])}."
        )
    else:
        sentences.append("None of the designs considered is cheaper.")
    report.add_finding(" ".join(sentences))


def _find_routing(report: Report, choice: FabricChoice, mishaps: pl.DataFrame) -> None:
    """Whether the chosen design is still within the limit, beside the fastest one under the same routing."""
    (own, _), *others = mishaps.filter(case=SOUND).select("routing", "jct_s").rows()
    fastest, sentences = _fastest(choice), []
    for routing, time_s in others:
        if differs(choice.jct_s, time_s):
            sentence = f"With {routing_words(routing)} the job takes {longer(choice.jct_s, time_s)}"
            if not fastest["chosen"]:
                rival_s = time_under(choice.build(fastest["design"]), bench_of(choice), routing)
                holds = "still within" if time_s <= rival_s * choice.max_slowdown else "no longer within"
                sentence += (
                    f", and is {holds} {percent(choice.max_slowdown - 1)} of the {duration(rival_s)} that the fastest "
                    "design then takes"
                )
            sentences.append(f"{sentence}.")
    if sentences:
        is_best = all(time_s >= choice.jct_s or not differs(choice.jct_s, time_s) for _, time_s in others)
        advice = ", so ask for that" if is_best else ""
        report.add_finding(f"These times are for {routing_words(own)}{advice}. {' '.join(sentences)}")
    else:
        report.add_finding("While nothing is wrong, the job takes the same time whichever way the switches route.")


def _effect(slowdown: float) -> str:
    return "cannot run" if slowdown == math.inf else f"takes {longer(1, slowdown)}"


def _find_mishaps(report: Report, choice: FabricChoice, mishaps: pl.DataFrame) -> None:
    bench, usual = bench_of(choice), _usual(choice)
    own = mishaps.filter(routing=mishaps["routing"][0])
    slowdown = own.filter(case=SCATTERED)["slowdown"].item()
    finding = f"If its hosts are scattered over the cluster, the job {_effect(slowdown)}"
    if slowdown > choice.max_slowdown and differs(1, slowdown):
        finding += ", so the scheduler must keep them together"
        if usual and not usual["chosen"]:
            full_s = bench.time(scattered(choice.build(usual["design"]), bench.settings[0].seed)).time_s
            effect = f"it {_effect(full_s / usual['jct_s'])}" if differs(usual["jct_s"], full_s) else "it is no slower"
            finding += f". On the full fabric {effect} when scattered"
    report.add_finding(f"{finding}.")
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


def _add_design(report: Report, choice: FabricChoice) -> None:
    report.add_section("The design").add_figure(
        plot_fabric(choice.fabric, title=choice.design), FAMILIES[_chosen(choice)["family"]].meaning
    )
    add_tiers(report, choice.fabric)
    report.add_text("This call builds it again:").add_text(_chosen(choice)["code"], code=True)
    if choice.workloads.height > 1:
        columns = {"workload": "workload", "weight": "weight", "jct_s": "job time", "slowdown": "against the fastest"}
        report.add_table(choice.workloads, "Workloads", columns=columns)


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


def _add_runners_up(report: Report, choice: FabricChoice) -> None:
    report.add_section("Runners-up")
    left_out = choice.ruled_out.height
    caption = "Each mark is a design that was priced and simulated. The line joins those that no cheaper one matches."
    if left_out:
        caption += f" Another {left_out:,} were priced and ruled out."
    report.add_figure(plot_candidates(choice), caption)
    columns = {
        "design": "design",
        "cost": f"price ({choice.catalog.currency})",
        "jct_s": "job time",
        "slowdown": "against the fastest",
        "switches": "switches",
        "watts": "watts",
    }
    limit = choice.max_slowdown * (1 + 1e-9)
    # A family's entry is its cheapest design within the limit, or else its fastest.
    by_merit = choice.candidates.sort(pl.col("slowdown").clip(lower_bound=limit), maintain_order=True)
    best = by_merit.unique("family", keep="first", maintain_order=True)
    report.add_table(best, "The best candidate of each family", columns=columns)
    report.add_table(choice.candidates, "All candidates, the cheapest first", rows=RUNNERS_UP, columns=columns)
    if left_out:
        columns = {"design": "design", "cost": columns["cost"], "reason": "why"}
        report.add_table(choice.ruled_out, "Designs ruled out", rows=3, columns=columns)


def _add_mishaps(report: Report, mishaps: pl.DataFrame, seeds: int) -> None:
    report.add_section("Failures and scattered placement").add_text(
        "Each row is one more simulation of the recommended design. What fails is the busiest cable or switch of its "
        "tier. Traffic goes round a failure at once, over the hosts' own links if need be; a real job often stops when "
        "a NIC loses its link, and restarts from a checkpoint. Scattered hosts are taken in one random order, and ECMP "
        f"with {counted(seeds, 'hash seed')}, so a small difference there may be luck."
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


def _add_cables(report: Report, choice: FabricChoice) -> None:
    cables = cable_list(choice.fabric, choice.catalog, switch=_chosen(choice)["switch"])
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
    (Slot("catalog", (CATALOG,), needed=False), WORKLOAD_SLOT),
    "a training file or a trace, and optionally a catalog, with the key hosts",
    keys={
        **dict.fromkeys(("hosts", "gpus_per_host", "nics_per_host", "hosts_per_domain", "shortlist"), Count),
        "nic_gbps": Annotated[list[_Rate], LISTED],
        "scale_up_gbps": Annotated[Number, pydantic.Field(ge=0)],
        "storage": Annotated[Integer, pydantic.Field(ge=0)],
        "families": Annotated[list[str], LISTED],
        "switches": Annotated[list[str], LISTED],
        "tapers": Annotated[list[Annotated[Any, checked(parse_ratio)]], LISTED],
    },
)

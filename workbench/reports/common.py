"""What several ready-made reports say in the same way."""

from collections.abc import Iterable, Mapping

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.lint import lint_fabric
from workbench.fabric.networks import NETWORKS
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.files import is_path
from workbench.reports.page.report import Report
from workbench.reports.routings import EXPLAINED, modes_used, resolved_name
from workbench.routing.modes import Routing
from workbench.simulation.job import Job
from workbench.transport import Transport
from workbench.wording import counted, listed, spoken
from workbench.workload.types import Workload

# Each is a noun that is counted, and the words after it.
_FAULTS = {
    "cut_off": ("cut-off endpoint", ""),
    "port_used_twice": ("conflicting port claim", ""),
    "too_many_cables": ("switch", " with more cables than ports"),
    "few_uplinks": ("leaf switch", " short of uplinks"),
    "link_down": ("down cable", ""),
    "slow_link": ("slow cable", ""),
    "one_sided": ("one-sided cable", ""),
    "self_loop": ("looped cable", ""),
}


def fabric_size(fabric: Fabric) -> str:
    switches = fabric.nodes.filter(pl.col("host").is_null(), pl.col("tier") != "scale-up")["device"].n_unique()
    return f"{counted(len(fabric.endpoints), 'endpoint')} and {counted(switches, 'switch')}"


def job_subtitle(job: Job) -> str:
    return f"{fabric_size(job.fabric)}. Workload: {spoken(job.description)}."


def record_job(
    report: Report, job: Job, workload: object, routings: Iterable[Routing], transport: Transport | str | None
) -> None:
    """Note the workload, routing and transport, and explain each routing. `workload` is what the caller gave."""
    routings = list(routings)
    record_given(report, workload, transport)
    report.add_settings(
        workload=spoken(job.description),
        network=NETWORKS[job.fabric.network].words,
        routing=", ".join(resolved_name(job.fabric, routing) for routing in routings),
        transport=job.transport_name,
    )
    explain_routings(report, [mode for routing in routings for mode in modes_used(job.fabric, routing)])
    report.add_assumptions(job.notices)


def record_given(report: Report, workload: object, transport: Transport | str | None) -> None:
    """Note the objects and files among the caller's workload and transport."""
    for role, given in {"workload": workload, "transport": transport}.items():
        if isinstance(given, Workload | Transport):
            report.add_input(given, role)
    files = workload.get("files") if isinstance(workload, Mapping) else workload
    for path in filter(is_path, files if isinstance(files, list | tuple) else [files]):
        report.add_input(path, "workload")


def explain_routings(report: Report, modes: Iterable[str]) -> None:
    for mode in modes:
        report.add_term(*EXPLAINED[mode])


def add_tiers(report: Report, fabric: Fabric) -> None:
    tiers = fabric.summary()
    # The rates of unlimited links add up to a number that means nothing.
    tiers = tiers.with_columns(pl.col("capacity_gbps").clip(upper_bound=UNLIMITED_GBPS))
    columns = {"tier": "tier", "links": "links", "capacity_gbps": "capacity", "oversubscription": "ratio"}
    if tiers["links_down"].sum():
        columns["links_down"] = "links down"
    if (tiers["worst_oversubscription"] > tiers["oversubscription"] * 1.001).any():
        columns["worst_oversubscription"] = "ratio at the worst switch"
    report.add_table(tiers, "Tiers", columns=columns)


def faults_of(fabric: Fabric) -> pl.DataFrame:
    """The rows of `lint_fabric`: errors first, and then by the share of capacity that each takes."""
    order = [pl.col("severity") == "error", pl.col("lost_share")]
    return lint_fabric(fabric).sort(order, descending=True, nulls_last=True, maintain_order=True)


def faults_in_words(faults: pl.DataFrame) -> str:
    """The rows of a `lint_fabric` table, counted by kind."""
    kinds = []
    for check, count in faults.group_by("check", maintain_order=True).len().rows():
        noun, after = _FAULTS.get(check, ("fault", f" of the kind '{check.replace('_', ' ')}'"))
        kinds.append(counted(count, noun) + after)
    return listed(kinds)


def worst_fault(faults: pl.DataFrame) -> str:
    """The first row of `faults_of` as a sentence."""
    node, port, problem = faults.select("node", "port", "problem").row(0)
    place = node if port is None else f"{node} port {port}"
    return f"None is worse than {place} ({problem})." if faults.height > 1 else f"It is at {place} ({problem})."


def add_faults(report: Report, faults: pl.DataFrame, title: str) -> None:
    report.add_table(faults, title, rows=10, columns={"node": "at", "port": "port", "problem": "fault, worst first"})

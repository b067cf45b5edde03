"""What several ready-made reports say in the same way."""

from collections.abc import Iterable

import polars as pl

from workbench.fabric.core import Fabric
from workbench.reports.report import Report
from workbench.routing.modes import Routing, routing_name
from workbench.studies.job import Job
from workbench.transport import Transport, as_transport
from workbench.units import counted
from workbench.wording import listed
from workbench.workload.types import Workload

_FAULTS = {
    "port_used_twice": "conflicting port claim",
    "cut_off": "cut-off endpoint",
    "one_sided": "one-sided cable",
    "link_down": "down cable",
    "slow_link": "slow cable",
    "few_uplinks": "leaf switch",
    "self_loop": "looped cable",
}


def fabric_size(fabric: Fabric) -> str:
    switches = fabric.nodes.filter(pl.col("host").is_null())["device"].n_unique()
    return f"{counted(len(fabric.endpoints), 'endpoint')} and {counted(switches, 'switch')}"


def record_job(
    report: Report, job: Job, workload: object, routings: Iterable[Routing], transport: Transport | str | None
) -> None:
    """Note the workload, routing and transport at the end of a report. `workload` is what the caller gave."""
    for role, given in {"workload": workload, "transport": transport}.items():
        if isinstance(given, Workload | Transport):
            report.add_input(given, role)
    report.add_settings(
        workload=job.description,
        routing=", ".join(map(routing_name, routings)),
        transport="as in the workload, or else ideal" if transport is None else as_transport(transport).name,
    )
    report.add_assumptions(job.warnings)


def faults_in_words(faults: pl.DataFrame) -> str:
    """The rows of a `lint_fabric` table, counted by kind."""
    counts = faults.group_by("check", maintain_order=True).len().rows()
    return listed(
        counted(count, _FAULTS[check]) + " short of uplinks" * (check == "few_uplinks") for check, count in counts
    )

"""A job on other cabling or other hosts, or with another algorithm."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import polars as pl

from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.ranks import host_endpoints, rank_endpoints
from workbench.simulation.job import Job
from workbench.workload.types import Collective, Flows, Group, Repeat, Workload


def job_on(job: Job, cabling: Fabric) -> Job:
    """The job on this cabling. It keeps its own network, since it is the whole question."""
    check_fabric(cabling, "before")
    network = job.fabric.network
    return job.replace(fabric=cabling if cabling.network == network else cabling.replace(network=network))


def steps_of(workload: Workload) -> list[Workload]:
    """Each step once, however many times it is used."""
    steps: list[Workload] = []

    def note(step: Workload) -> Workload:
        steps.append(step)
        return step

    with_steps(workload, note)
    return steps


def with_steps(workload: Workload, change: Callable[[Workload], Workload]) -> Workload:
    """The same tree with `change` made to each step. A part that is used many times stays one object."""

    @cache
    def changed(part: Workload) -> Workload:
        if isinstance(part, Group):
            return replace(part, members=tuple(map(changed, part.members)))
        return replace(part, body=changed(part.body)) if isinstance(part, Repeat) else change(part)

    return changed(workload)


def hosts_of(workload: Workload, fabric: Fabric) -> list[str]:
    """The hosts that a workload runs on, in the fabric's order."""
    used = set[str]()
    for step in steps_of(workload):
        if isinstance(step, Collective):
            used.update(_names(step.ranks, fabric))
        elif isinstance(step, Flows):
            used.update(*(_names(step.table[end].unique(), fabric) for end in ("source", "target")))
    return [host for host, endpoints in host_endpoints(fabric).items() if not used.isdisjoint(endpoints)]


def moved(workload: Workload, fabric: Fabric, targets: dict[str, str]) -> Workload:
    """The workload with each host's ranks on its target host. Pinned paths and SHARP trees stay behind."""
    endpoints = host_endpoints(fabric)
    new = {
        node: endpoints[target][position % len(endpoints[target])]
        for host, target in targets.items()
        for position, node in enumerate(endpoints[host])
    }

    def move(step: Workload) -> Workload:
        if isinstance(step, Collective):
            return replace(step, ranks=_names(step.ranks, fabric).replace(new), tree=None)
        if isinstance(step, Flows):
            ends = [_names(step.table[end], fabric).replace(new).alias(end) for end in ("source", "target")]
            return replace(
                step, table=step.table.with_columns(*ends, pl.lit(None, step.table["path"].dtype).alias("path"))
            )
        return step

    return with_steps(workload, move)


def _names(ranks: pl.Series, fabric: Fabric) -> pl.Series:
    if ranks.dtype == pl.String:
        return rank_endpoints(fabric, ranks)
    endpoints = pl.Series(fabric.endpoints)
    # A position past the end is refused, with its own message, when the workload is simulated.
    return endpoints.gather(ranks.clip(0, len(endpoints) - 1))

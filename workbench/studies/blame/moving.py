"""A job on other cabling or other hosts."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import polars as pl

from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.ranks import host_endpoints
from workbench.simulation.job import Job
from workbench.studies.cluster.relocation import endpoints_used, relocated
from workbench.workload.placing import settled
from workbench.workload.types import Collective, Flows, Traffic, Workload


def job_on(job: Job, cabling: Fabric) -> Job:
    """The job on this cabling. It keeps its own network, since it is the whole question."""
    check_fabric(cabling, "before")
    network = job.fabric.network
    return job.replace(fabric=cabling if cabling.network == network else cabling.replace(network=network))


def hosts_of(workload: Workload, fabric: Fabric) -> list[str]:
    """The hosts that a workload runs on, in the fabric's order."""
    names = pl.Series(fabric.endpoints)
    # A position past the end is refused, with its own message, when the workload is simulated.
    used = set(names.gather(endpoints_used(fabric, workload).clip(max=len(names) - 1)))
    return [host for host, endpoints in host_endpoints(fabric).items() if not used.isdisjoint(endpoints)]


def moved(workload: Workload, fabric: Fabric, targets: dict[str, str]) -> Workload:
    """The workload with each host's ranks on its target host. Pinned paths and SHARP trees stay behind."""
    endpoints = host_endpoints(fabric)
    position = {node: nth for nth, node in enumerate(fabric.endpoints)}
    moves = {
        position[node]: position[new_node]
        for host, target in targets.items()
        for node, new_node in zip(endpoints[host], cycle(endpoints[target]))
    }
    workload = settled(workload)._with_traffic(_unpinned)
    old = endpoints_used(fabric, workload)
    return relocated(fabric, workload, old, np.array([moves.get(each, each) for each in old]))


def _unpinned(step: Traffic) -> Traffic:
    if isinstance(step, Flows):
        return replace(step, table=step.table.with_columns(path=pl.lit(None, step.table["path"].dtype)))
    return replace(step, tree=None) if isinstance(step, Collective) else step

"""What every search for causes starts from: the evidence, the model, and where the job ran."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from workbench.errors import RoutingError, WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.diff import diff_fabrics
from workbench.fabric.edits import as_names
from workbench.fabric.lint import lint_fabric
from workbench.fabric.partial_change import PartialChange
from workbench.fabric.ranks import host_endpoints, hosts_named
from workbench.fabric.servers import NO_INNER_LINKS
from workbench.formats.cabling.assembly import DEFAULT_LINK_GBPS
from workbench.formats.hosts import fill_hosts
from workbench.routing.modes import Routing
from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.simulation.settings import Settings
from workbench.studies.blame.evidence import Evidence
from workbench.studies.blame.job_runs import Run, find_runs
from workbench.studies.blame.moving import hosts_of, moved
from workbench.studies.blame.scenario import Effect, Model, sockets
from workbench.studies.read_job import read_job
from workbench.wording import counted
from workbench.workload.compose import check_workload
from workbench.workload.types import Workload


@dataclass(frozen=True)
class Side:
    """The job on one day. `run` is None without a history."""

    evidence: Evidence
    hosts: list[str]
    workload: Workload
    description: str
    run: Run | None


@dataclass
class Case:
    """`cabling` is the latest cabling as it was read, and `diff` what leads to it. `noticed` is what was ruled out."""

    before: Side
    after: Side
    cabling: Fabric
    diff: pl.DataFrame
    model: Model
    counter_seconds: float | None
    has_workload: bool
    notes: list[str]
    noticed: list[tuple[str, str, str]] = field(default_factory=list)

    @property
    def has_cabling(self) -> bool:
        return bool(self.before.evidence.fabric or self.after.evidence.fabric)

    @cached_property
    def sound_run(self) -> Result:
        """The job where it now runs, on the fabric as it was."""
        return self.model.run(self.after.workload)

    @cached_property
    def links(self) -> pl.DataFrame:
        """`cabling.oriented_links()`, with each one's `socket` and the job's bytes on it now."""
        try:
            run = self.model.run(self.after.workload, [Effect(tuple(range(self.diff.height)), new_routes=True)])
        except RoutingError:
            run = self.sound_run
        return with_job_bytes(self.cabling, run)


def with_job_bytes(fabric: Fabric, run: Result) -> pl.DataFrame:
    loads = run.links.select("forward_bytes", "reverse_bytes", socket=sockets(run.fabric)).unique("socket")
    links = (
        fabric.oriented_links()
        .with_columns(sockets(fabric))
        .join(loads, on="socket", how="left", maintain_order="left")
    )
    return links.with_columns(pl.col("forward_bytes", "reverse_bytes").fill_null(0.0)).with_columns(
        used=pl.col("forward_bytes") + pl.col("reverse_bytes") > 0
    )


def open_case(
    before: Evidence,
    after: Evidence,
    workload: Any,
    *,
    job: Any,
    hosts: Any,
    server: Any,
    counter_seconds: float | None,
    settings: Settings,
    notes: list[str],
) -> Case:
    cabling = after.fabric or before.fabric or _one_switch(before, after, notes)
    earlier = before.fabric if before.fabric and after.fabric else _repaired(cabling, notes)
    earlier = _filled(earlier, server or after.host_topology or before.host_topology, notes)
    diff = diff_fabrics(earlier, cabling)
    change = PartialChange(earlier, cabling, diff)
    model = Model(earlier, change, _routings(before, after, settings.routing, change, notes), settings)
    notes += [*earlier.warnings, *(warning for warning in cabling.warnings if warning != NO_INNER_LINKS)]

    if isinstance(workload, Workload) and not (before.fabric or after.fabric):
        workload = _if_it_fits(workload, earlier, notes)
    own_hosts = hosts_of(workload, earlier) if isinstance(workload, Workload) else None
    runs = find_runs((before.history, after.history), job, list(host_endpoints(earlier)), own_hosts, notes)
    placements = _placements(hosts, runs, earlier)
    jobs = [_job_on(placement, workload, own_hosts, earlier, notes) for placement in placements]
    sides = [
        Side(evidence, hosts_of(placed.workload, earlier), placed.workload, placed.description, run)
        for evidence, placed, run in zip((before, after), jobs, runs, strict=True)
    ]
    return Case(sides[0], sides[1], cabling, diff, model, counter_seconds, workload is not None, notes)


def _one_switch(before: Evidence, after: Evidence, notes: list[str]) -> Fabric:
    """Without cabling, every host that the evidence names hangs from one switch."""
    names = [
        side.nccl_runs["host_names"].explode(empty_as_null=False)
        for side in (before, after)
        if side.nccl_runs is not None
    ]
    names += [side.history.allocations["node"] for side in (before, after) if side.history]
    hosts = (
        pl.concat([pl.Series(dtype=pl.String), *names]).drop_nulls().str.extract(r"^([0-9.]+$|[^.]+)").unique().sort()
    )
    if len(hosts) < 2:
        raise WorkbenchError(
            "There is nothing to diagnose from. Give the cabling (ibnetdiscover), which counters, forwarding tables "
            "and SHARP jobs need; or nccl-tests logs or a scheduler's history that name the hosts."
        )
    notes.append(
        f"There is no cabling, so every host is taken to have one {DEFAULT_LINK_GBPS:g} Gb/s link to one switch."
    )
    nodes = [{"node": host, "kind": "endpoint"} for host in hosts] + [{"node": "one switch", "kind": "switch"}]
    links = pl.DataFrame({"source": hosts}).with_columns(target=pl.lit("one switch"), capacity_gbps=DEFAULT_LINK_GBPS)
    return Fabric(nodes, links, name="the hosts")


def _if_it_fits(workload: Workload, fabric: Fabric, notes: list[str]) -> Workload | None:
    try:
        hosts_of(workload, fabric)
    except WorkbenchError:
        notes.append("The workload names endpoints that only the cabling knows, so it is not used.")
        return None
    return workload


def _repaired(cabling: Fabric, notes: list[str]) -> Fabric:
    """With one view of the cabling, the fabric before is taken to be that one without its slow cables."""
    slow = lint_fabric(cabling).filter(check="slow_link").drop_nulls("lost_share")
    if slow.is_empty():
        return cabling
    notes.append(
        f"The cabling is of one day only: assumed that its {counted(slow.height, 'slow cable')} once ran at full rate."
    )
    share_left = np.ones(cabling.links.height)
    share_left[cabling.link_rows(slow["link"])] = 1 - slow["lost_share"].to_numpy()
    return cabling.with_capacity(cabling.links["capacity_gbps"].to_numpy() / share_left)


def _filled(fabric: Fabric, server: Any, notes: list[str]) -> Fabric:
    """Without GPUs behind its NICs a host's traffic to itself crosses the fabric, and every time is far off."""
    if server is not None:
        return fill_hosts(fabric, server)
    if NO_INNER_LINKS not in fabric.notices:
        return fabric
    nics = pl.Series([len(endpoints) for endpoints in host_endpoints(fabric).values()])
    gbps = fabric.oriented_links().filter(lower_level=0)["capacity_gbps"].mode().max()
    server = {8: "dgx-a100" if gbps <= 200 else "dgx-h100", 4: "gb200"}.get(nics.filter(nics > 1).mode().max())  # type: ignore[operator, arg-type]
    if server is None:
        return fabric
    notes.append(f"By their NICs, the hosts were taken for {server}. Name another with server=.")
    return fill_hosts(fabric, server)


def _routings(
    before: Evidence, after: Evidence, routing: Routing, change: PartialChange, notes: list[str]
) -> tuple[Routing, Routing]:
    tables = before.forwarding or after.forwarding
    if tables is None:
        return routing, routing
    notes.append("Traffic is taken to follow the forwarding tables, with no adaptive routing.")
    if before.forwarding and after.forwarding:
        return before.forwarding, after.forwarding
    if not change.rewires.any():
        return tables, tables
    notes[-1] = "Cables moved, and there are forwarding tables of one day only, so the tables were not used."
    return routing, routing


def _placements(hosts: Any, runs: tuple[Run | None, Run | None], fabric: Fabric) -> list[list[str] | None]:
    """The job's hosts before and after, as far as they are known."""
    if hosts is None:
        first, last = runs[0] or runs[1], runs[1] or runs[0]
        return [first.hosts, last.hosts] if first and last else [None, None]
    if isinstance(hosts, Mapping):
        if set(hosts) != {"before", "after"}:
            raise WorkbenchError(f"hosts takes a host list, or a dict with 'before' and 'after', not {some(hosts)}.")
        return [hosts_named(fabric, as_names(hosts[side], "hosts")) for side in ("before", "after")]
    return [hosts_named(fabric, as_names(hosts, "hosts"))] * 2


def _job_on(
    hosts: list[str] | None, workload: Any, own_hosts: list[str] | None, fabric: Fabric, notes: list[str]
) -> Job:
    endpoints = host_endpoints(fabric)
    if isinstance(workload, Workload):
        if hosts is None or own_hosts is None or set(hosts) == set(own_hosts):
            return read_job(fabric, workload)
        if len(hosts) != len(own_hosts):
            raise WorkbenchError(
                f"The workload runs on {counted(len(own_hosts), 'host')}, but the job ran on {len(hosts):,}. "
                "Give a function that takes the ranks and returns the workload."
            )
        return read_job(fabric, moved(workload, fabric, dict(zip(own_hosts, hosts, strict=True))))
    if hosts is None:
        # Storage and management nodes have fewer NICs than the hosts that compute.
        usual = pl.Series([len(own) for own in endpoints.values()]).mode().max()
        hosts = [host for host, own in endpoints.items() if len(own) == usual]
        notes.append(
            "Nothing says where the job ran, so it is taken to have the whole fabric. Give hosts=, or the history."
        )
    ranks = [node for host in hosts for node in endpoints[host]]
    if callable(workload):
        check_workload(made := workload(ranks))
        return read_job(fabric, made)
    if workload is None:
        notes.append("No workload was given, so one all-reduce with no compute stands in for it, and shares are rough.")
    return read_job(fabric, workload, without=set(fabric.endpoints) - set(ranks))

"""What every search for causes starts from: the evidence, the model, and where the job ran."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from workbench.errors import RoutingError, WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.diff import match_nodes
from workbench.fabric.edits import as_names
from workbench.fabric.lint import lint_fabric
from workbench.fabric.partial_change import PartialChange
from workbench.fabric.ranks import host_endpoints, hosts_named
from workbench.fabric.servers import NO_INNER_LINKS
from workbench.formats.cabling.assembly import DEFAULT_LINK_GBPS
from workbench.formats.hosts import fill_hosts, with_likely_gpus
from workbench.notices import assumption, warning
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import Runner
from workbench.simulation.job import Job, as_job
from workbench.simulation.result import Result
from workbench.studies.blame.evidence import Evidence
from workbench.studies.blame.job_runs import JobRun, RunPair, find_runs
from workbench.studies.blame.model import Effect, Model, sockets
from workbench.studies.blame.moving import hosts_of, job_on, moved
from workbench.studies.read_job import read_job
from workbench.wording import counted
from workbench.workload.compose import check_workload, compute
from workbench.workload.types import Workload


@dataclass(frozen=True)
class Side:
    """The job on one day's hosts, modelled on the fabric as it was. `run` is None without a history."""

    evidence: Evidence
    hosts: list[str]
    model: Model
    run: JobRun | None


@dataclass
class Case:
    """All that is known before any cause is looked for.

    Attributes:
        cabling, diff, changes: The latest cabling as it was read, what leads to it, and that as effects.
        has_cabling, has_workload, is_placed: Whether the fabric, the job's traffic and its present hosts were given.
            If not, the model's are guesses, which can neither rule a cause out nor make it strong.
    """

    before: Side
    after: Side
    runs: RunPair
    cabling: Fabric
    diff: pl.DataFrame
    changes: list[Effect]
    has_cabling: bool
    has_workload: bool
    is_placed: bool
    notes: list[str]

    @property
    def has_moved(self) -> bool:
        return self.before.hosts != self.after.hosts

    @property
    def is_resized(self) -> bool:
        return len(self.before.hosts) != len(self.after.hosts)

    @cached_property
    def sound_run(self) -> Result:
        """The job where it now runs, on the fabric as it was."""
        return self.after.model.loads(on_all_paths=not self.has_workload)

    @cached_property
    def sound_links(self) -> pl.DataFrame:
        return self._with_job_bytes(self.sound_run.fabric, self.sound_run, self.after.hosts)

    @cached_property
    def links(self) -> pl.DataFrame:
        """The links of `cabling`, as the job loads them now."""
        try:
            run = self.after.model.loads(self.changes, on_all_paths=not self.has_workload) if self.changes else None
        except RoutingError:
            run = None
        return self._with_job_bytes(self.cabling, run or self.sound_run, self.after.hosts)

    @cached_property
    def earlier_links(self) -> pl.DataFrame:
        """The links of before, as the job loaded them then."""
        run = self.before.model.loads(on_all_paths=not self.has_workload) if self.has_moved else self.sound_run
        return self._with_job_bytes(self.before.evidence.fabric or self.cabling, run, self.before.hosts)

    def _with_job_bytes(self, fabric: Fabric, run: Result, hosts: list[str]) -> pl.DataFrame:
        """`oriented_links()` outside hosts, with each one's `socket`, the job's bytes, and whether it may be `used`."""
        loads = run.links.select("forward_bytes", "reverse_bytes", socket=sockets(run.fabric)).unique("socket")
        links = fabric.oriented_links().with_columns(sockets(fabric)).filter(~pl.col("internal"))
        links = links.join(loads, on="socket", how="left", maintain_order="left")
        links = links.with_columns(pl.col("forward_bytes", "reverse_bytes").fill_null(0.0))
        used = pl.col("forward_bytes") + pl.col("reverse_bytes") > 0
        if not self.has_workload:  # The real job may send from any of its NICs to any other.
            leaves = links.filter(pl.col("lower_device").is_in(hosts))["upper_device"].unique().to_list()
            used |= pl.col("lower_device").is_in([*hosts, *(leaves if len(leaves) > 1 else [])])
        return links.with_columns(used=used | (not self.is_placed))


def open_case(
    before: Evidence,
    after: Evidence,
    workload: Any,
    *,
    job: Any,
    hosts: Any,
    server: Any,
    is_slower: bool,
    settings: dict[str, Any],
    runner: Runner,
    seeds: int,
    notes: list[str],
) -> Case:
    """`settings` are the routing, transport and seed that were given."""
    asked = workload if isinstance(workload, Job) else None
    known = after.fabric or before.fabric or (asked.fabric if asked else None)
    cabling = known or _one_switch(before, after, notes)
    cabling = _spelt_as(before.fabric, cabling) if before.fabric else cabling
    earlier = before.fabric or (_repaired(cabling, notes) if after.fabric else cabling)
    earlier = _filled(earlier, server or after.host_topology or before.host_topology, notes)
    notes += [notice for notice in cabling.notices if notice != NO_INNER_LINKS]
    change = PartialChange(earlier, cabling)
    notes += change.unseen
    base = as_job(job_on(asked, earlier) if asked else Job(earlier, compute(0)), **settings)
    routings = [base.routing] * 2 if settings["routing"] else _routings(before, after, base.routing, change, notes)
    base, workload = base.replace(routing=routings[0]), asked.workload if asked else workload

    if isinstance(workload, Workload) and known is None:
        workload = _if_it_fits(workload, earlier, notes)
    own_hosts = hosts_of(workload, earlier) if isinstance(workload, Workload) else None
    given = _given_hosts(hosts, earlier)
    stated = given[1] if given else own_hosts
    histories = before.history, after.history
    runs = find_runs(histories, job, list(host_endpoints(earlier)), stated, is_slower=is_slower, notes=notes)
    found = [run.hosts for run in (runs.before, runs.after) if run]
    old, new = given or ([found[0], found[-1]] if found else [own_hosts or _compute_hosts(earlier)] * 2)
    is_placed = bool(given or runs.after or (own_hosts and known))
    if not is_placed:
        text = "Nothing says where the job runs now, so no cause is more than possible."
        notes.append(warning("unknown-placement", text, "Give job= with the scheduler's history, or hosts=."))
    if len(old) != len(new) and workload is not None and not callable(workload) and not _is_collective(workload):
        text = "The job changed its size, and the workload fits only one size, so it is not used."
        notes.append(warning("unused-workload", text, "Give a function that takes the ranks and returns the workload."))
        workload = None

    model = Model(_job_at(base, new, workload, own_hosts), change, runner, seeds)
    old_model = model if old == new else Model(_job_at(base, old, workload, own_hosts), change, runner, seeds)
    sides = Side(before, old, old_model, runs.before), Side(after, new, model, runs.after)
    changes = model.cable_effects(routings[1])
    return Case(*sides, runs, cabling, change.diff, changes, known is not None, workload is not None, is_placed, notes)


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
    text = f"There is no cabling, so every host is taken to have one {DEFAULT_LINK_GBPS:g} Gb/s link to one switch."
    notes.append(assumption("no-cabling", text))
    nodes = [{"node": host, "kind": "endpoint"} for host in hosts] + [{"node": "one switch", "kind": "switch"}]
    links = pl.DataFrame({"source": hosts}).with_columns(target=pl.lit("one switch"), capacity_gbps=DEFAULT_LINK_GBPS)
    return Fabric(nodes, links, name="the hosts", network="infiniband")


def _spelt_as(earlier: Fabric, cabling: Fabric) -> Fabric:
    """LLDP may add a domain that the plan lacks. With two names, a host of the job would pass for a stranger."""
    if cabling is earlier or cabling.nodes["guid"].count():
        return cabling
    known = earlier.nodes.select(pl.col("node", "device", "host").gather(match_nodes(earlier, cabling)))
    spellings = pl.concat(pl.DataFrame({"own": cabling.nodes[name], "known": known[name]}) for name in known.columns)
    names = dict(spellings.filter(pl.col("own") != pl.col("known")).rows())
    if not names:
        return cabling
    nodes = cabling.nodes.with_columns(pl.col(known.columns).replace(names))
    return cabling.replace(nodes=nodes, links=cabling.links.with_columns(pl.col("source", "target").replace(names)))


def _if_it_fits(workload: Workload, fabric: Fabric, notes: list[str]) -> Workload | None:
    try:
        hosts_of(workload, fabric)
    except WorkbenchError:
        text = "The workload names endpoints that only the cabling knows, so it is not used."
        notes.append(warning("unused-workload", text, "Give the cabling."))
        return None
    return workload


def _repaired(cabling: Fabric, notes: list[str]) -> Fabric:
    """With one view of the cabling, the fabric before is taken to be that one without its slow cables."""
    slow = lint_fabric(cabling).filter(check="slow_link").drop_nulls("lost_share")
    if slow.is_empty():
        return cabling
    cables = counted(slow.height, "slow cable")
    notes.append(assumption("one-cabling", f"The cabling is of one day only: took its {cables} for once sound."))
    share_left = np.ones(cabling.links.height)
    share_left[cabling.link_rows(slow["link"])] = 1 - slow["lost_share"].to_numpy()
    return cabling.with_capacity(cabling.links["capacity_gbps"].to_numpy() / share_left)


def _filled(fabric: Fabric, server: Any, notes: list[str]) -> Fabric:
    """Without GPUs behind its NICs a host's traffic to itself crosses the fabric, and every time is far off."""
    if server is not None:
        return fill_hosts(fabric, server)
    filled = with_likely_gpus(fabric)
    notes += [notice for notice in filled.notices if notice.code == "guessed-server"]
    return filled


def _routings(
    before: Evidence, after: Evidence, routing: Routing, change: PartialChange, notes: list[str]
) -> list[Routing]:
    tables = [side.forwarding for side in (before, after) if side.forwarding]
    if len(tables) == 1 and change.rewires.any():
        text = "Cables moved, and there are forwarding tables of one day only, so the tables were not used."
        notes.append(warning("unused-files", text))
    elif tables:
        text = "Traffic is taken to follow the forwarding tables, with no adaptive routing."
        notes.append(assumption("forwarding-tables", text, "If it is on, give routing='adaptive'."))
        return [tables[0], tables[-1]]
    return [routing, routing]


def _given_hosts(hosts: Any, fabric: Fabric) -> list[list[str]] | None:
    """The job's hosts before and after, in the fabric's order."""
    if hosts is None:
        return None
    if isinstance(hosts, Mapping) and set(hosts) != {"before", "after"}:
        raise WorkbenchError(f"hosts takes a host list, or a dict with 'before' and 'after', not {some(hosts)}.")
    sides = [hosts["before"], hosts["after"]] if isinstance(hosts, Mapping) else [hosts, hosts]
    named = [set(hosts_named(fabric, as_names(side, "hosts"))) for side in sides]
    return [[host for host in host_endpoints(fabric) if host in own] for own in named]


def _compute_hosts(fabric: Fabric) -> list[str]:
    """Storage and management nodes have fewer NICs than the hosts that compute."""
    endpoints = host_endpoints(fabric)
    usual = pl.Series([len(own) for own in endpoints.values()]).mode().max()
    return [host for host, own in endpoints.items() if len(own) == usual]


def _is_collective(workload: Any) -> bool:
    return isinstance(workload, Mapping) and not {"files", "ranks"} & set(workload)


def _job_at(base: Job, hosts: list[str], workload: Any, own_hosts: list[str] | None) -> Job:
    if isinstance(workload, Workload) and own_hosts:
        if len(hosts) != len(own_hosts):
            raise WorkbenchError(
                f"The workload runs on {counted(len(own_hosts), 'host')}, but the job ran on {len(hosts):,}. "
                "Give a function that takes the ranks and returns the workload."
            )
        targets = dict(zip(own_hosts, hosts, strict=True))
        workload = workload if hosts == own_hosts else moved(workload, base.fabric, targets)
    endpoints = host_endpoints(base.fabric)
    ranks = [node for host in hosts for node in endpoints[host]]
    if callable(workload):
        check_workload(workload := workload(ranks))
    if isinstance(workload, Workload):
        return base if workload is base.workload else base.replace(workload=workload)
    chosen = read_job(base.fabric, workload, without=set(base.fabric.endpoints) - set(ranks))
    # Other jobs' hosts are left out too, and those are not unreachable.
    notices = [notice for notice in chosen.notices if notice.code != "unreachable-endpoints"]
    return base.replace(workload=chosen.workload, description=chosen.description, warnings=notices)

"""One job under any set of suspected causes."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeGuard

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.interfaces import ETHERNET_LINKS, port_key
from workbench.fabric.partial_change import PartialChange
from workbench.routing.modes import RouteTable, Routing
from workbench.simulation.evaluate import Runner, evaluate
from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.simulation.runs import Outcome
from workbench.workload.types import Collective, Traffic

LEAST_SHARE_LEFT = 0.05  # Other traffic backs off before it takes a whole link.


@dataclass(frozen=True, eq=False)
class Effect:
    """What a cause does to the model. Links are known by `sockets`, which outlast a change of cabling.

    Attributes:
        changes: Rows of the diff that are made.
        routing: The routing from then on. Forwarding tables bring the addresses of after with them.
        limit_gbps: Rates that links cannot pass.
        taken_gbps: Rates that other traffic takes.
        without_sharp: Whether SHARP all-reduces fall back to rings.
    """

    changes: tuple[int, ...] = ()
    routing: Routing | None = None
    limit_gbps: dict[str, float] = field(default_factory=dict)
    taken_gbps: dict[str, float] = field(default_factory=dict)
    without_sharp: bool = False


def sockets(fabric: Fabric) -> pl.Series:
    """For each link, the port at its upper end; or its name, where ports are not known."""
    socket = pl.coalesce(pl.format("{}[{}]", "target", port_key("target_port", "target_interface")), "link")
    return ETHERNET_LINKS.arrange(fabric.links).select(socket=socket).to_series()


@dataclass(frozen=True)
class Model:
    """`job` is on the fabric as it was, and `change` leads from there to the fabric now. No case is run twice."""

    job: Job
    change: PartialChange
    runner: Runner
    seeds: int
    _outcomes: dict[frozenset[Effect], Outcome] = field(default_factory=dict, init=False)

    @property
    def uses_sharp(self) -> bool:
        return any(map(_is_on_sharp, self.job.workload._traffic))

    def with_routing(self, routing: Routing) -> "Model":
        return replace(self, job=self.job.replace(routing=routing))

    def outcomes(self, cases: Iterable[Iterable[Effect]]) -> list[Outcome]:
        keys = list(map(frozenset, cases))
        new = [key for key in dict.fromkeys(keys) if key not in self._outcomes]
        jobs = [partial(_job_under, self.job, self.change, key) for key in new]
        self._outcomes.update(zip(new, evaluate(jobs, self.runner, seeds=self.seeds, label="Causes"), strict=True))
        return [self._outcomes[key] for key in keys]

    def times_s(self, cases: Iterable[Iterable[Effect]]) -> list[np.ndarray]:
        """For each case, the job's time under each seed; infinite if it cannot run."""
        outcomes = self.outcomes(cases)
        return [np.array([math.inf] if each.is_unreachable else each.checked().times_s) for each in outcomes]

    def loads(self, effects: Collection[Effect] = (), *, on_all_paths: bool = False) -> Result:
        """A run, for its links. The real hash is not known, so hashed traffic is spread over all that it may take."""
        job = _job_under(self.job, self.change, effects)
        is_spread = job.is_hashed or (on_all_paths and isinstance(job.routing, RouteTable))
        runner = replace(self.runner, executor=None)
        (outcome,) = evaluate([job.replace(routing="spray") if is_spread else job], runner, measure=lambda run: run)
        if not outcome.jct_s:
            raise WorkbenchError("The workload takes no time, so it cannot slow down. Give it traffic between hosts.")
        if not is_spread:
            self._outcomes[frozenset(effects)] = replace(outcome, measured=())
        return outcome.measured[0]

    def cable_effects(self, later_routing: Routing) -> list[Effect]:
        """The diff, in the smallest parts that can be made alone. A change of routing is one of them.

        Cables that traded ports go together. No forwarding tables exist for only some of the moved cables, so with
        tables all of those go with the new routes.
        """
        has_tables = any(isinstance(routing, RouteTable) for routing in (self.job.routing, later_routing))
        with_routes = self.change.rewires & has_tables
        rows = pl.DataFrame({"group": self.change.groups}).with_row_index().filter(~with_routes)
        effects = [Effect(tuple(own)) for own in rows.group_by("group", maintain_order=True).agg("index")["index"]]
        if with_routes.any() or later_routing != self.job.routing:
            effects.append(Effect(tuple(np.flatnonzero(with_routes).tolist()), later_routing))
        return effects

    def reroutes(self, effect: Effect) -> bool:
        return effect.routing is not None or bool(self.change.rewires[list(effect.changes)].any())


def _job_under(job: Job, change: PartialChange, effects: Collection[Effect]) -> Job:
    made = np.zeros(len(change.groups), bool)
    made[[row for effect in effects for row in effect.changes]] = True
    routing = next((effect.routing for effect in effects if effect.routing is not None), None)
    fabric = job.fabric
    if made.any() or isinstance(routing, RouteTable):
        fabric = change.fabric(made, new_addresses=isinstance(routing, RouteTable))
    if any(effect.limit_gbps or effect.taken_gbps for effect in effects):
        fabric = fabric.with_capacity(_capacity_left(fabric, effects))
    if any(effect.without_sharp for effect in effects):
        job = job.replace(workload=job.workload._with_traffic(_as_ring))
    return job.replace(fabric=fabric) if routing is None else job.replace(fabric=fabric, routing=routing)


def _capacity_left(fabric: Fabric, effects: Collection[Effect]) -> np.ndarray:
    keys, gbps = sockets(fabric), fabric.links["capacity_gbps"].to_numpy()

    def per_link(rates: dict[str, float], default: float) -> np.ndarray:
        return keys.replace_strict(rates, default=default, return_dtype=pl.Float64).to_numpy()

    for effect in effects:
        gbps = np.minimum(gbps, per_link(effect.limit_gbps, math.inf)) if effect.limit_gbps else gbps
    taken = sum(per_link(effect.taken_gbps, 0.0) for effect in effects if effect.taken_gbps)
    return np.maximum(gbps - taken, LEAST_SHARE_LEFT * gbps)


def _as_ring(step: Traffic) -> Traffic:
    return replace(step, algorithm="ring", tree=None) if _is_on_sharp(step) else step


def _is_on_sharp(step: Traffic) -> TypeGuard[Collective]:
    return isinstance(step, Collective) and step.algorithm == "sharp"

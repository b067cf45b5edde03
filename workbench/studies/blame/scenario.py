"""The job under any set of suspected causes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypeGuard

import numpy as np
import polars as pl

from workbench.errors import RoutingError
from workbench.fabric.core import Fabric
from workbench.fabric.partial_change import PartialChange
from workbench.routing.modes import Routing
from workbench.simulation.result import Result
from workbench.simulation.settings import Settings
from workbench.simulation.simulate import simulate
from workbench.studies.blame.moving import with_steps
from workbench.workload.types import Collective, Workload

LEAST_SHARE_LEFT = 0.05  # Other traffic backs off before it takes a whole link.


@dataclass(frozen=True)
class Effect:
    """What a cause does to the model. Links are known by `sockets`, which outlast a change of cabling.

    Attributes:
        changes: Rows of the diff that are made.
        new_routes: Whether the routing, and the addresses, are those of after.
        limit_gbps: Rates that links cannot pass.
        taken_gbps: Rates that other traffic takes.
        without_sharp: Whether SHARP all-reduces fall back to rings.
    """

    changes: tuple[int, ...] = ()
    new_routes: bool = False
    limit_gbps: dict[str, float] = field(default_factory=dict)
    taken_gbps: dict[str, float] = field(default_factory=dict)
    without_sharp: bool = False


@dataclass
class Cause:
    """A suspect. Without an `effect` it is not simulated. `devices` are the hosts and switches that it concerns."""

    kind: str
    subject: str
    evidence: list[str]
    action: str
    confidence: str = "strong"
    effect: Effect | None = None
    links: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    alone_slowdown: float | None = None
    loss: float | None = None  # Its part of the extra time, over the time before.
    doubt: str | None = None  # Why the model may miss its cost, so that a small one does not clear it.


def sockets(fabric: Fabric) -> pl.Series:
    """For each link, the port at its upper end; or its name, where ports have no numbers."""
    socket = pl.coalesce(pl.format("{}[{}]", "target", "target_port"), "link")
    return fabric.links.select(socket=socket).to_series()


@dataclass(frozen=True)
class Model:
    """`change` leads from the fabric before to that after. `routings` take the place of that in `settings`."""

    before: Fabric
    change: PartialChange
    routings: tuple[Routing, Routing]
    settings: Settings

    def run(self, workload: Workload, effects: Iterable[Effect] = ()) -> Result:
        effects = list(effects)
        made = np.zeros(len(self.change.groups), bool)
        made[[row for effect in effects for row in effect.changes]] = True
        new_routes = any(effect.new_routes for effect in effects)
        fabric = self.change.fabric(made, new_addresses=new_routes) if made.any() or new_routes else self.before
        if any(effect.limit_gbps or effect.taken_gbps for effect in effects):
            fabric = fabric.with_capacity(_capacity_left(fabric, effects))
        if any(effect.without_sharp for effect in effects):
            workload = with_steps(workload, _as_ring)
        settings = replace(self.settings, routing=self.routings[new_routes])
        return simulate(fabric, workload, **settings.keywords, progress=False)

    def time_s(self, workload: Workload, effects: Iterable[Effect] = ()) -> float:
        """Infinite if the job cannot run."""
        try:
            return self.run(workload, effects).jct_s
        except RoutingError:
            return math.inf


def _capacity_left(fabric: Fabric, effects: list[Effect]) -> np.ndarray:
    keys, gbps = sockets(fabric), fabric.links["capacity_gbps"].to_numpy()

    def per_link(rates: dict[str, float], default: float) -> np.ndarray:
        return keys.replace_strict(rates, default=default, return_dtype=pl.Float64).to_numpy()

    for effect in effects:
        gbps = np.minimum(gbps, per_link(effect.limit_gbps, math.inf)) if effect.limit_gbps else gbps
    taken = sum(per_link(effect.taken_gbps, 0.0) for effect in effects if effect.taken_gbps)
    return np.maximum(gbps - taken, LEAST_SHARE_LEFT * gbps)


def _as_ring(step: Workload) -> Workload:
    return replace(step, algorithm="ring", tree=None) if uses_sharp(step) else step


def uses_sharp(step: Workload) -> TypeGuard[Collective]:
    return isinstance(step, Collective) and step.algorithm == "sharp"

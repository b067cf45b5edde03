"""Decides which designs are worth simulating, from the gradients of those that have been.

Job time is about convex in the time that a byte takes between switches. So the tangent at a simulated design is a
bound on what more capacity could gain: for designs of the same shape, and at its end, with the switches' cables
infinitely fast, for every design with the same NICs. A design is left out if a cheaper one is already that fast.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.compile.lower import stated_parameters
from workbench.compile.program import transfer_graph
from workbench.errors import LimitError, RoutingError
from workbench.fabric.core import Fabric
from workbench.routing.routers import router_for
from workbench.simulation.settings import Settings
from workbench.simulation.solve import solve
from workbench.simulation.timing import jct_s
from workbench.studies.design.designs import FAMILIES, Blueprint
from workbench.studies.design.mix import Weighted
from workbench.wording import NOTICEABLE

# The gradient is a difference over this much of a byte's time. In a long pipeline, a change of a millionth reorders
# events and moves the job time by more than it gains, so the derivative at a point says nothing of the trend.
STEP = 0.25
# A dragonfly's detours tie all its traffic together, so a long job takes tens of times longer to solve on one. Past
# this many transfers, one is simulated only if it could be on the frontier, and not just for comparison.
MOST_TRANSFERS_FOR_COMPARISON = 50_000


class Timed(NamedTuple):
    times_s: np.ndarray  # Of each workload, averaged over the seeds.
    time_s: float
    limited_s: float | None  # The gradient along the taper: the part of the time that scales with it.
    transfers: int
    warnings: list[str]


@dataclass(frozen=True)
class Bench:
    """What runs on every design. There are settings for each hash seed."""

    mix: Weighted
    settings: list[Settings]

    def time(self, fabric: Fabric, *, with_slope: bool = False) -> Timed:
        """The slope in one direction takes one more run on the same routes, and so nothing has to be compiled."""
        between_switches = (fabric.nodes["level"].to_numpy()[fabric.link_ends] > 0).all(axis=1)
        times_s, limited_s = np.zeros((2, len(self.mix), len(self.settings)))
        warnings: list[str] = []
        transfers = 0
        for row, (workload, _) in enumerate(self.mix):
            graph = transfer_graph(fabric, workload, self.settings[0].transport)
            stated = stated_parameters(fabric, graph, self.settings[0].transport)
            for column, settings in enumerate(self.settings):
                program = settings.program(fabric, graph)
                times_s[row, column] = time_s = jct_s(program, solve(program, stated, settings).timing)
                warnings += fabric.warnings
                transfers += len(program.folded.instances.task)
                if with_slope:
                    factor = 1 - STEP * between_switches
                    faster = stated._replace(
                        capacity_gbps=stated.capacity_gbps / factor, latency_us=stated.latency_us * factor
                    )
                    saved_s = time_s - jct_s(program, solve(program, faster, settings).timing)
                    limited_s[row, column] = np.clip(saved_s / STEP, 0, time_s)
        weights = np.array([weight for _, weight in self.mix])
        slope = float(weights @ limited_s.mean(axis=1)) if with_slope else None
        mean_s = times_s.mean(axis=1)
        return Timed(mean_s, float(weights @ mean_s), slope, transfers, list(dict.fromkeys(warnings)))


class Search:
    """`designs` are sorted by cost. `timed` and `failed` are by name."""

    def __init__(self, designs: list[Blueprint], bench: Bench, max_slowdown: float) -> None:
        self.designs, self.bench, self._max_slowdown = designs, bench, max_slowdown
        self.timed: dict[str, Timed] = {}
        self.failed: dict[str, str] = {}

    @property
    def simulated(self) -> list[Blueprint]:
        return [design for design in self.designs if design.name in self.timed]

    @property
    def waiting(self) -> list[Blueprint]:
        return [design for design in self.designs if design.name not in self.timed and design.name not in self.failed]

    @property
    def limit_s(self) -> float:
        """With room for the last digits, which differ only by rounding."""
        fastest_s = min((timed.time_s for timed in self.timed.values()), default=np.inf)
        return fastest_s * self._max_slowdown * (1 + 1e-9)

    @property
    def chosen(self) -> Blueprint:
        limit_s = self.limit_s
        within = [design for design in self.simulated if self.timed[design.name].time_s <= limit_s]
        return min(within, key=lambda design: (round(design.cost, 2), _digits(self.timed[design.name].time_s)))

    def next_design(self, shortlist: int) -> tuple[Blueprint, bool] | None:
        """What to simulate now and whether its slope is of use, or None when done."""
        if not (waiting := self.waiting):
            return None
        if len(self.designs) <= shortlist:
            return waiting[0], False
        is_long = any(timed.transfers > MOST_TRANSFERS_FOR_COMPARISON for timed in self.timed.values())
        quick = [design for design in waiting if not (is_long and design.family == "dragonfly")]
        # The fullest design of each family is what a buyer compares with, and it shows how fast the job can be.
        seen = {(design.family, design.nic_gbps) for design in self.simulated}
        if unseen := [design for design in quick if (design.family, design.nic_gbps) not in seen]:
            fullest = min(
                unseen, key=lambda design: (design.family == "dragonfly", max(design.figures["oversubscription"], 1))
            )
            return fullest, FAMILIES[fullest.family].rails is not None
        if promising := next((design for design in waiting if not self.beaten_by(design)), None):
            return promising, True
        if len(self.timed) < shortlist:
            cost = self.chosen.cost
            return min(quick or waiting, key=lambda design: abs(design.cost - cost)), False
        return None

    def simulate(self, design: Blueprint, with_slope: bool) -> None:
        try:
            self.timed[design.name] = self.bench.time(design.build(), with_slope=with_slope)
        except (RoutingError, LimitError) as error:
            self.failed[design.name] = str(error)

    def beaten_by(self, design: Blueprint) -> Blueprint | None:
        """A simulated design that costs no more, and that this one cannot be noticeably faster than."""
        cheaper = [other for other in self.simulated if round(other.cost, 2) <= round(design.cost, 2)]
        if not cheaper:
            return None
        rival = min(cheaper, key=lambda other: self.timed[other.name].time_s)
        rival_s, bound_s = self.timed[rival.name].time_s, self.bound_s(design)
        could_decide = bound_s <= self.limit_s < rival_s
        return rival if rival_s <= bound_s * (1 + NOTICEABLE) and not could_decide else None

    def bound_s(self, design: Blueprint) -> float:
        """The least time that the tangents allow it."""
        peers = [other for other in self.simulated if _has_floor_of(other, design)]
        fastest_s = min((self.timed[other.name].time_s for other in peers), default=0.0)
        hashes = router_for(self.bench.settings[0].routing).hashes
        bounds_s = [0.0]
        for other in peers:
            time_s, limited_s = self.timed[other.name][1:3]
            if limited_s is None:
                continue
            # A floor that some design has passed came from a stretch that is not convex.
            if (floor_s := time_s - limited_s) <= fastest_s * (1 + 1e-6):
                bounds_s.append(floor_s)
            # Other cables give other hash collisions, which no tangent foresees.
            if other.shape == design.shape and design.tier_gbps and not hashes:
                slower = min(other.tier_gbps[tier] / gbps for tier, gbps in design.tier_gbps.items())
                bounds_s.append(floor_s + limited_s * min(slower, 1))
        return max(bounds_s)


def _has_floor_of(simulated: Blueprint, design: Blueprint) -> bool:
    """Rail-only also loads the hosts' own links, so its floor says nothing of other families."""
    same_nics = (simulated.nic_gbps, FAMILIES[simulated.family].planes) == (
        design.nic_gbps,
        FAMILIES[design.family].planes,
    )
    return same_nics and (simulated.family != "rail-only" or design.family == "rail-only")


def _digits(value: float) -> float:
    return float(f"{value:.9e}")

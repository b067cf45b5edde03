"""A workload on a fabric with its routes chosen: everything about a run that does not depend on rates or sizes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.problem import Order, Quantities
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.limits import check_limit
from workbench.routing.hops import expand
from workbench.routing.modes import Routing
from workbench.routing.paths import route
from workbench.routing.routes import Entries, Routes, joined
from workbench.simulation.assumptions import assumptions
from workbench.simulation.background import BackgroundLoad
from workbench.simulation.collectives import expand_collective
from workbench.simulation.constraints import Constraints, constraints_of
from workbench.simulation.host_links import HostLinks
from workbench.simulation.schedule import Phase, Schedule
from workbench.simulation.stages import IDLE, Expansion, Stage, table_stage
from workbench.transport import Transport, as_transport
from workbench.workload.background import Background
from workbench.workload.compose import check_workload
from workbench.workload.types import Collective, Flows, Traffic, Workload


class Hops(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    transfer: np.ndarray


class Transfers(NamedTuple):
    """The transfers of every step as written."""

    step: np.ndarray
    size_bytes: np.ndarray
    steps: np.ndarray
    delay_s: np.ndarray
    rate_cap_gbps: np.ndarray
    hops: np.ndarray


class Instances(NamedTuple):
    """What the engine sees, phase after phase: a transfer once for each occurrence of its step in the phase."""

    transfer: np.ndarray
    phase: np.ndarray
    occurrence: np.ndarray


class Occurrences(NamedTuple):
    step: np.ndarray
    phase: np.ndarray
    first_instance: np.ndarray


class Problem(NamedTuple):
    """One phase for the engine, and where its instances and constraints lie among those of all phases."""

    weights: csr_array
    order: Order | None
    instances: slice
    constraints: slice

    @property
    def needs_engine(self) -> bool:
        """Transfers that neither share a link nor wait for one another just run at their caps."""
        return self.order is not None or self.weights.shape[1] > 0

    def part_of(self, quantities: Quantities) -> Quantities:
        return Quantities(quantities.capacity[self.constraints], *(values[self.instances] for values in quantities[1:]))


class Limits(NamedTuple):
    """The links behind every constraint and rate cap. A lane is a directed link as one of `Plan.queues` sees it."""

    shared_lane: np.ndarray
    shared_constraint: np.ndarray
    private_lane: np.ndarray
    private_instance: np.ndarray
    private_weight: np.ndarray


class Plan:
    def __init__(
        self,
        fabric: Fabric,
        workload: Workload,
        routing: Routing,
        transport: Transport | str | None,
        seed: int,
        background: Background | None,
    ) -> None:
        check_fabric(fabric)
        check_workload(workload)
        self.fabric, self.workload, self.routing, self.seed = fabric, workload, routing, seed
        self.transport = as_transport(transport)
        self.schedule = Schedule(workload, self._expand)
        self.steps = self.schedule.steps
        self.own_transports = [getattr(step.leaf, "transport", None) for step in self.steps]
        self._route_hops()
        self.host_links = HostLinks(self)
        self.background = BackgroundLoad(fabric, background, routing, seed)
        self._lay_out_phases()
        self.warnings = assumptions(fabric, self.steps, routing, self.transport, background)

    def _expand(self, leaf: Workload) -> Expansion:
        if isinstance(leaf, Collective):
            transport = leaf.transport or self.transport
            if leaf.algorithm == "auto":
                from workbench.simulation.tuning import quickest_algorithm  # It plans each candidate.

                leaf = replace(leaf, algorithm=quickest_algorithm(leaf, self.fabric, transport))
            return expand_collective(leaf, self.fabric, transport)
        if not isinstance(leaf, Flows) or leaf.table.is_empty():
            return Expansion([IDLE])
        stage = table_stage(self.fabric, leaf.table, leaf.table["bytes"].to_numpy())
        cap_gbps = leaf.table["rate_cap_gbps"].fill_null(UNLIMITED_GBPS).clip(upper_bound=UNLIMITED_GBPS)
        return Expansion([replace(stage, delay_s=leaf.table["start_s"].to_numpy(), rate_cap_gbps=cap_gbps.to_numpy())])

    def _route_hops(self) -> None:
        stages = self._stages = [stage for step in self.steps for stage in step.expansion.stages]
        hop_counts, counts = [len(stage.source) for stage in stages], [stage.transfers for stage in stages]
        first_hop, self._first_transfer = np.cumsum([0, *hop_counts]), np.cumsum([0, *counts])
        self._first_stage = np.cumsum([0, *(len(step.expansion.stages) for step in self.steps)])

        def column(name: str, lengths: list[int], dtype: Any = np.float64) -> np.ndarray:
            parts = (np.broadcast_to(getattr(stage, name), n) for stage, n in zip(stages, lengths, strict=True))
            return _joined(parts, dtype)

        transfer = _joined(first + _transfer_of_hops(s) for s, first in zip(stages, self._first_transfer, strict=False))
        source, target, port = (column(name, hop_counts, np.int64) for name in ("source", "target", "port"))
        self.hops = Hops(source, target, column("weight", hop_counts), transfer)
        total = self._first_transfer[-1]
        self.transfers = Transfers(
            np.repeat(np.arange(len(self.steps)), np.diff(self._first_transfer[self._first_stage])),
            hops=np.bincount(transfer, minlength=total),
            **{name: column(name, counts) for name in ("size_bytes", "steps", "delay_s", "rate_cap_gbps")},
        )
        pins = [s.pinned._replace(row=s.pinned.row + first) for s, first in zip(stages, first_hop, strict=False)]
        self.hop_routes = self._route_queue_pairs(port, joined(pins))
        self.routes = self.hop_routes
        if not (np.array_equal(transfer, np.arange(total)) and (self.hops.weight == 1).all()):
            self.routes = self.hop_routes.grouped(self.hops.weight, transfer, total)

    def _route_queue_pairs(self, port: np.ndarray, pinned: Entries) -> Routes:
        """A row per hop. Each of its queue pairs is routed by itself and carries an equal part."""
        source, target = self.hops.source, self.hops.target
        of_steps = np.array([(own or self.transport).queue_pairs for own in self.own_transports])
        if self.routing == "spray" or (of_steps == 1).all():
            return route(self.fabric, source, target, port, self.routing, self.seed, pinned)
        check_limit("flows", float(of_steps.max()) * len(source), "The workload, with all its queue pairs,")
        counts = of_steps[self.transfers.step[self.hops.transfer]]
        counts[pinned.row] = 1
        hop, pair = expand(np.zeros_like(counts), counts)
        pinned = pinned._replace(row=(np.cumsum(counts) - counts)[pinned.row])
        each = route(self.fabric, source[hop], target[hop], port[hop] ^ (pair << 16), self.routing, self.seed, pinned)
        return each.grouped(1 / counts[hop], hop, len(source))

    def trait(self, name: str) -> np.ndarray | float:
        """A field of `Stage` for each transfer, or 0 if no stage sets it."""
        if not any(np.any(getattr(stage, name)) for stage in self._stages):
            return 0.0
        return _joined((np.broadcast_to(getattr(stage, name), stage.transfers) for stage in self._stages), np.float64)

    def routes_of(self, transfers: np.ndarray) -> Routes:
        if np.array_equal(transfers, np.arange(len(self.transfers.step))):
            return self.routes
        return Routes(self.routes.uses[transfers], self.routes.spread)

    def _lay_out_phases(self) -> None:
        self.problems: list[Problem] = []
        self.queues: list[int] = []
        occurrences: list[tuple[int, int, int]] = []
        instances, limits = [], []
        first_instance = first_constraint = 0
        for number, phase in enumerate(self.schedule.phases):
            stage = np.array([self._first_stage[slot.step.number] + slot.stage for slot in phase.slots])
            counts = self._first_transfer[stage + 1] - self._first_transfer[stage]
            slot_of, transfer = expand(self._first_transfer[stage], counts)
            opens = np.array([slot.stage == 0 for slot in phase.slots])
            instances.append(
                (transfer, np.full(len(transfer), number), len(occurrences) + np.cumsum(opens)[slot_of] - 1)
            )
            starts = first_instance + np.cumsum(counts) - counts
            occurrences += [
                (s.step.number, number, at) for s, at in zip(phase.slots, starts, strict=True) if not s.stage
            ]

            found = constraints_of(self.routes_of(transfer))
            limits.append(_shifted(found, self._first_lane(phase), first_constraint, first_instance))
            order = None
            if phase.barriers > 2:
                after, before = np.array([(slot.after, slot.before) for slot in phase.slots])[slot_of].T
                order = Order(after, before, np.zeros(phase.barriers))
            ends = first_instance + len(transfer), first_constraint + found.weights.shape[1]
            self.problems.append(
                Problem(found.weights, order, slice(first_instance, ends[0]), slice(first_constraint, ends[1]))
            )
            first_instance, first_constraint = ends
        self.constraint_count = first_constraint
        self.phase_runs = np.array([phase.runs for phase in self.schedule.phases], np.float64)
        self.instances = Instances(*(_joined(part[column] for part in instances) for column in range(3)))
        self.occurrences = Occurrences(*np.array(occurrences, np.int64).reshape(-1, 3).T)
        self.limits = Limits(
            *(_joined((part[at] for part in limits), float if at == 4 else np.int64) for at in range(5))
        )

    def _first_lane(self, phase: Phase) -> int:
        queues = {slot.step.leaf.queue for slot in phase.slots if isinstance(slot.step.leaf, Traffic)}
        queue = self.background.queue_for(queues)
        if queue not in self.queues:
            self.queues.append(queue)
        return self.queues.index(queue) * 2 * self.fabric.links.height


def _shifted(found: Constraints, first_lane: int, first_constraint: int, first_instance: int) -> Limits:
    return Limits(
        found.shared_link + first_lane,
        found.shared_constraint + first_constraint,
        found.private_link + first_lane,
        found.private_transfer + first_instance,
        found.private_weight,
    )


def _transfer_of_hops(stage: Stage) -> np.ndarray:
    return np.arange(len(stage.source)) if stage.transfer is None else stage.transfer


def _joined(parts: Iterable[np.ndarray], dtype: Any = np.int64) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype, casting="unsafe")

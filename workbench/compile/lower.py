"""The last pass: from a program and its parameters to the kernels' quantities, in gigabits and seconds.

It runs in numpy on numpy arrays, and is differentiable on JAX arrays.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.compile.background import BackgroundLoad
from workbench.compile.route import Routed, transfer_sizes
from workbench.compile.types import Constrained, Folded, Parameters, TransferGraph, Transfers
from workbench.engine.problem import LOSSY, PACING, Array, Piece, Quantities, Times, usable
from workbench.engine.segments import namespace, product, segment_min
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.transport import Transport
from workbench.transport.effects import Effects
from workbench.units import BYTES_PER_S_PER_GBPS
from workbench.workload.types import Compute


@dataclass(frozen=True, eq=False)
class Program:
    """Everything about a run that its `Parameters` do not change."""

    graph: TransferGraph
    routed: Routed
    transfers: Transfers
    folded: Folded
    constrained: Constrained
    background: BackgroundLoad

    def of_graph(self, graph: TransferGraph) -> "Program":
        """This program for another graph with the same `program_key`."""
        return self if graph is self.graph else replace(self, graph=graph)

    @cached_property
    def pieces(self) -> list[Piece]:
        """One for each phase."""
        of_phases = self.constrained.problems, self.constrained.constraints, self.folded.phases
        return [Piece(problem, links, phase.instances) for problem, links, phase in zip(*of_phases, strict=True)]

    @cached_property
    def rounds(self) -> tuple[list[Piece], list[Piece]]:
        """The pieces that need a kernel: those of lone phases, and then those of joint ones."""
        lone, joint = self.pieces[: self.folded.lone_count], self.pieces[self.folded.lone_count :]
        first, second = ([each for each in pieces if each.problem.needs_kernel] for pieces in (lone, joint))
        return first, second

    @cached_property
    def instance_pull(self) -> np.ndarray | float:
        """What the kernels' sizes and rates must be multiplied by to be in gigabits."""
        row_pull = self.constrained.row_pull
        return row_pull[self.constrained.instance_row] if row_pull.max(initial=1) > 1 else 1.0

    @property
    def entries(self) -> int:
        """A measure of its memory."""
        routes = self.routed.routes
        return len(self.folded.instances.task) + routes.uses.nnz + routes.spread.nnz + 1

    @cached_property
    def largest_problem(self) -> int:
        return max((len(piece.problem.route) for pieces in self.rounds for piece in pieces), default=0)


def stated_parameters(fabric: Fabric, graph: TransferGraph, transport: Transport) -> Parameters:
    seconds = np.array([part.seconds if isinstance(part, Compute) else 0.0 for part in graph.parts.objects])
    return Parameters(
        capacity_gbps=fabric.links["capacity_gbps"].to_numpy(),
        latency_us=fabric.links["latency_us"].to_numpy(),
        size_bytes=transfer_sizes(graph),
        compute_s=seconds[graph.tree.part[graph.tree.step_node]],
        transport=transport,
    )


def lower(program: Program, given: Parameters, skew: Array = 0.0, added_us: Array = 0.0) -> Quantities:
    """The quantities of all phases, laid end to end. Waits have no latency yet: it comes from the lone phases.

    `added_us` is 0. Its cotangent is what each hop's latency is worth.
    """
    routed, limits, row = program.routed, program.constrained.limits, program.constrained.instance_row
    hop_us = hop_latency_us(routed, given.latency_us) + added_us
    wire = Effects(routed, given.transport, given.capacity_gbps, hop_us, skew)
    gbps = available_gbps(program, given.capacity_gbps)
    shared_route = limits.constraint_route[limits.shared_constraint]
    private_route = limits.row_route[limits.private_row]
    shared_gbps = _reached_gbps(routed, wire, gbps, limits.shared_link, shared_route)
    private_gbps = _reached_gbps(routed, wire, gbps, limits.private_link, private_route)
    offer_gbps = loss = None
    if wire.is_on("congestion_loss"):
        offer_gbps, loss = wire.offer_gbps, wire.setting("congestion_loss") + np.zeros(routed.count)
        is_lossy = routed.link_role[limits.private_link % len(routed.link_role)] == LOSSY
        offered = offer_gbps[private_route] * (limits.private_weight * is_lossy)
        private_gbps = usable(private_gbps, offered, offered * loss[private_route])
    rows = len(limits.row_route)
    own_gbps = segment_min(private_gbps / limits.private_weight, limits.private_row, rows, UNLIMITED_GBPS, skew)
    cap_gbps = namespace(own_gbps, wire.rate_cap_gbps).minimum(own_gbps, wire.rate_cap_gbps[limits.row_route])

    route, calls = program.transfers.route, program.transfers.calls
    size = wire.wire_bytes(given.size_bytes, route) * (routed.hop_count[route] > 0) / BYTES_PER_S_PER_GBPS
    return Quantities(
        capacity=segment_min(shared_gbps, limits.shared_constraint, len(limits.constraint_route), UNLIMITED_GBPS, skew),
        size=_of_instances(program, size) / program.instance_pull,
        rate_cap=cap_gbps[row] / program.instance_pull,
        delay=instance_delay_s(program),
        latency=_of_instances(program, wire.latency_s(given.size_bytes / calls, route) * calls),
        offer_cap=None if offer_gbps is None else offer_gbps[limits.row_route][row] / program.instance_pull,
        loss=None if loss is None else loss[limits.row_route][row],
    )


def instance_delay_s(program: Program) -> np.ndarray:
    constrained = program.constrained
    return program.routed.trait("delay_s")[constrained.limits.row_route][constrained.instance_row]


def hop_latency_us(routed: Routed, latency_us: Array) -> Array:
    """One way, for each hop; for a sprayed hop, the mean over its paths."""
    return product(routed.hop_routes.uses, product(routed.hop_routes.spread, latency_us.repeat(2)))


def unhindered(program: Program, quantities: Quantities) -> Times:
    """The times of instances that share no link and wait for nothing."""
    # In gigabits, since the derivative squares the rate, and a high class's unit would take that to 0.
    size, rate_cap = quantities.size * program.instance_pull, quantities.rate_cap * program.instance_pull
    return Times(quantities.delay, size / namespace(*quantities).where(size > 0, rate_cap, 1))


def check_not_starved(program: Program, capacity_gbps: np.ndarray, quantities: Quantities) -> None:
    if quantities.capacity.all() and quantities.rate_cap.all():
        return
    limits = program.constrained.limits
    links = np.concatenate([limits.shared_link, limits.private_link])
    starved = links[available_gbps(program, capacity_gbps)[links] <= 0] % (2 * len(capacity_gbps))
    if len(starved):
        source, target = program.routed.ends_crossing(starved[0])
        row = int(starved[0] // 2)
        cause = "background traffic fills" if capacity_gbps[row] else "there is no capacity on"
        raise WorkbenchError(
            f"The flow from {source!r} to {target!r} is starved: {cause} the link "
            f"{program.routed.fabric.links['link'][row]!r}. Leave it some capacity, or fail the link in the fabric so "
            "that routes avoid it."
        )


def available_gbps(program: Program, capacity_gbps: Array) -> Array:
    """What the background traffic leaves of each directed link, queue after queue."""
    each = [program.background.available_gbps(capacity_gbps.repeat(2), queue) for queue in program.constrained.queues]
    return namespace(capacity_gbps).concatenate(each)


def _reached_gbps(routed: Routed, wire: Effects, gbps: Array, link: np.ndarray, route: np.ndarray) -> Array:
    """The part of each link's rate that the transport of each route reaches."""
    if not (wire.is_on("nic_efficiency") or wire.is_on("scale_up_efficiency")):
        return gbps[link]
    role = routed.link_role[link % len(routed.link_role)]
    nic, scale_up = wire.setting("nic_efficiency", route), wire.setting("scale_up_efficiency", route)
    xp = namespace(nic, scale_up)
    return gbps[link] * xp.where(role == LOSSY, 1.0, xp.where(role == PACING, nic, scale_up))


def _of_instances(program: Program, of_transfers: Array) -> Array:
    """0 for a wait."""
    xp = namespace(of_transfers)
    return xp.concatenate([of_transfers, xp.zeros(1, of_transfers.dtype)])[program.folded.instances.transfer]

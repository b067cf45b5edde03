"""What the passes hand to one another.

| Word | Meaning |
|---|---|
| step | A leaf of the workload as written: flows, a collective, or compute. Steps are numbered in reading order |
| node | A step, or a sequence, parallel, graph or loop, at one place in the workload |
| transfer | What has one rate: a flow, or a whole pipelined ring or tree |
| hop | One sender and receiver of a transfer. A flow has one, and a ring has one for each rank |
| stage | Transfers of a step that start together. Most steps have one stage |
| route | A transfer's weight on each directed link. Steps that differ only in size or name share their routes |
| phase | What a kernel solves at once: a step that nothing disturbs, or a parallel or graph whose parts compete |
| task | One run of a node inside a phase |

A comment such as (nodes,) gives an array's shape.
"""

from typing import NamedTuple

import numpy as np

from workbench.collectives.stage import Expansion
from workbench.engine.problem import Array, Order, Problem
from workbench.transport import Transport
from workbench.workload.types import Workload

# The kinds of part. A sequence is a series that runs once, and a loop is one with a single member.
STEP, SERIES, PARALLEL, GRAPH = range(4)
NONE = -1


class Parts(NamedTuple):
    """The distinct objects of a workload. One that is used in many places is here once, after its members."""

    objects: list[Workload]
    kind: np.ndarray  # (parts,), as are the next three.
    times: np.ndarray
    first_member: np.ndarray
    member_count: np.ndarray
    members: np.ndarray  # Each part's members, laid end to end.


class Tree(NamedTuple):
    """The nodes, level by level from the root, so that each one's members are neighbours."""

    part: np.ndarray  # (nodes,), as are the next three.
    parent: np.ndarray
    first_member: np.ndarray
    passes: np.ndarray  # How often it runs in the whole job.
    levels: list[slice]
    step_node: np.ndarray  # (steps,)


class Pattern(NamedTuple):
    """Who sends to whom in a step, and how. Sizes in its stages are multiplied by a load's `scale`."""

    expansion: Expansion
    transport: Transport | None  # Its own, if it has one.
    queue: int
    priority: int = 0


class Loads(NamedTuple):
    """The distinct pairs of a pattern and a size. Steps with the same load take the same time when undisturbed."""

    pattern: np.ndarray  # (loads,), as is the next.
    scale: np.ndarray
    of_step: np.ndarray  # (steps,)
    calls: np.ndarray  # (loads,): as in `Collective`.


class TransferGraph(NamedTuple):
    """From `expand`: the workload as stages of transfers between the nodes of one fabric."""

    parts: Parts
    tree: Tree
    patterns: list[Pattern]  # The first has no traffic.
    part_pattern: np.ndarray  # (parts,)
    loads: Loads


class Hops(NamedTuple):
    source: np.ndarray  # (hops,), as are the rest. A row of `fabric.nodes`.
    target: np.ndarray
    weight: np.ndarray  # Its bytes over its transfer's.
    route: np.ndarray


class Transfers(NamedTuple):
    """The transfers of every load, which have a route of its pattern each."""

    first: np.ndarray  # (loads + 1,)
    route: np.ndarray  # (transfers,), as is the next.
    calls: np.ndarray


class Tasks(NamedTuple):
    """Those of one phase are neighbours."""

    node: np.ndarray  # (tasks,), as are the rest. NONE for a wait between two parts of a graph, and in a lone phase.
    phase: np.ndarray
    is_wait: np.ndarray  # It takes as long as its node does alone, or no time if it has none.
    first_instance: np.ndarray
    instance_count: np.ndarray


class Instances(NamedTuple):
    """What a kernel calls transfers: each transfer of each task, and one without a size for each wait."""

    transfer: np.ndarray  # (instances,), as is the next. NONE for a wait.
    task: np.ndarray


class Phase(NamedTuple):
    instances: slice
    order: Order | None
    pattern: int  # That of a lone phase, which is one undisturbed step. NONE for a joint phase.


class Folded(NamedTuple):
    """From `fold`: the least that has to be solved, and how the job's time follows from it."""

    phases: list[Phase]  # The lone ones come first, since waits in the joint ones last as long as they do.
    lone_count: int
    phase_runs: np.ndarray  # (phases,)
    node_phase: np.ndarray  # (nodes,): the phase that gives its time, or NONE.
    is_unrolled: np.ndarray  # (nodes,): whether a joint phase has taken it apart, or runs it as transfers.
    tasks: Tasks
    instances: Instances


class Limits(NamedTuple):
    """The links behind every constraint and rate cap. A row is a route in one phase's matrix of weights.

    Links here are numbered on through `Constrained.queues`: directed link d as queue q sees it is q * directed + d.
    """

    shared_link: np.ndarray  # (links behind constraints,), as is the next.
    shared_constraint: np.ndarray
    constraint_route: np.ndarray  # (constraints,): the user whose transport its capacity is stated for.
    private_link: np.ndarray  # (links with one user,), as are the next two.
    private_row: np.ndarray
    private_weight: np.ndarray
    row_route: np.ndarray  # (rows,)


class Constrained(NamedTuple):
    """From `constrain`: a kernel's problem for each phase."""

    problems: list[Problem]
    constraints: list[slice]  # Each problem's links, among those of all.
    instance_row: np.ndarray  # (instances,)
    limits: Limits
    row_pull: np.ndarray  # (rows,): the unit of each route's rates and sizes, which is how classes are ranked.
    queues: list[int]
    mixes_transports: bool  # Whether weights hold the ratio of the run's efficiencies to some step's own.


class Parameters(NamedTuple):
    """The numbers that can change while routes stay as they are."""

    capacity_gbps: Array  # (links,), as is the next.
    latency_us: Array
    size_bytes: Array  # (transfers,)
    compute_s: Array  # (steps,)
    transport: Transport

"""From the kernels' times to the answers. All of it runs in numpy on numpy arrays, and is differentiable on JAX's."""

from typing import NamedTuple

import numpy as np

from workbench.compile.lower import Program
from workbench.compile.types import NONE, PARALLEL
from workbench.engine.problem import Array, Quantities, Times
from workbench.engine.segments import namespace, segment_max, segment_sum


class Timing(NamedTuple):
    """A run, solved or on its way. Times count from the start of each instance's phase."""

    quantities: Quantities
    times: Times
    compute_s: Array  # (steps,)
    skew: Array = 0.0  # For `tie_weights`.

    @property
    def fct_s(self) -> Array:
        """(instances,), as is the next."""
        return self.times.busy + self.quantities.latency

    @property
    def end_s(self) -> Array:
        return self.times.start + self.fct_s


def with_waits(program: Program, timing: Timing) -> Timing:
    """Once the lone phases are solved: each wait of the joint ones with the time of the part that it stands for."""
    folded = program.folded
    if folded.lone_count == len(folded.phases):
        return timing
    wait_s = _padded(node_s(program, timing))[folded.tasks.node][folded.instances.task]
    return timing._replace(quantities=timing.quantities._replace(latency=timing.quantities.latency + wait_s))


def phase_s(program: Program, timing: Timing) -> Array:
    folded = program.folded
    return segment_max(timing.end_s, folded.tasks.phase[folded.instances.task], len(folded.phases), timing.skew)


def node_s(program: Program, timing: Timing) -> Array:
    """The time of one run of each node that is not unrolled, found from the deepest level up."""
    tree, parts, folded = program.graph.tree, program.graph.parts, program.folded
    step = np.full(len(tree.part), NONE)
    step[tree.step_node] = np.arange(len(tree.step_node))
    own_s = _padded(timing.compute_s)[step] + _padded(phase_s(program, timing))[folded.node_phase]
    levels_s = [own_s[tree.levels[-1]]]
    for level, below in zip(tree.levels[-2::-1], tree.levels[:0:-1], strict=True):
        part, parent = tree.part[level], tree.parent[below] - level.start
        is_parallel, counts = parts.kind[part] == PARALLEL, ~folded.is_unrolled[level]
        members_s = segment_sum(levels_s[-1], parent, len(part)) * (parts.times[part] * (counts & ~is_parallel))
        if (counts & is_parallel).any():
            members_s += segment_max(levels_s[-1], parent, len(part), timing.skew) * (counts & is_parallel)
        levels_s.append(own_s[level] + members_s)
    return namespace(own_s).concatenate(levels_s[::-1])


def task_span_s(program: Program, timing: Timing) -> tuple[Array, Array]:
    """When each task begins in its phase, and how long it lasts."""
    first, task = program.folded.tasks.first_instance, program.folded.instances.task
    begin_s = timing.times.start[first] - timing.quantities.delay[first]
    return begin_s, segment_max((timing.times.start - begin_s[task]) + timing.fct_s, task, len(first), timing.skew)


def jct_s(program: Program, timing: Timing) -> Array:
    return node_s(program, timing)[0]


def flow_rows(program: Program) -> np.ndarray:
    """For each instance, its rows in `result.flows`."""
    folded, constrained = program.folded, program.constrained
    hops = program.routed.hop_count[constrained.limits.row_route][constrained.instance_row]
    return hops * folded.phase_runs[folded.tasks.phase][folded.instances.task]


def mean_fct_s(program: Program, timing: Timing) -> Array:
    """The mean over the rows of `result.flows`; 0 if there are none."""
    rows = flow_rows(program)
    return (timing.fct_s * (rows / max(rows.sum(), 1))).sum()


def step_s(program: Program, timing: Timing) -> Array:
    """The time in each step as written, over all its runs."""
    tree, folded = program.graph.tree, program.folded
    total_s = node_s(program, timing) * (tree.passes * ~folded.is_unrolled)
    if len(moving := np.flatnonzero((folded.tasks.node != NONE) & ~folded.tasks.is_wait)):
        runs_s = task_span_s(program, timing)[1][moving] * folded.phase_runs[folded.tasks.phase[moving]]
        total_s += segment_sum(runs_s, folded.tasks.node[moving], len(tree.part))
    return total_s[tree.step_node]


def _padded(values: Array) -> Array:
    """With a 0 at the index NONE."""
    xp = namespace(values)
    return xp.concatenate([values, xp.zeros(1, values.dtype)])


ANSWERS = {"jct": jct_s, "mean_fct": mean_fct_s, "steps": step_s, "instances": lambda _, timing: timing.fct_s}

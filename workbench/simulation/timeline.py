"""When each node runs in the job: the reverse of folding. Nothing here is needed for the job time."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.compile.lower import Program
from workbench.compile.types import GRAPH, NONE, PARALLEL, SERIES, STEP
from workbench.limits import check_limit
from workbench.routing.hops import expand as ranges
from workbench.simulation.timing import Timing, node_s, task_span_s


class Runs(NamedTuple):
    """Runs of steps, in order of start."""

    step: np.ndarray  # (runs,), as are the rest.
    start_s: np.ndarray
    duration_s: np.ndarray
    task: np.ndarray  # NONE for a step without traffic.
    phase_start_s: np.ndarray


class Timeline:
    def __init__(self, program: Program, timing: Timing) -> None:
        self._program, self._timing = program, timing
        self._tree, self._parts, self._folded = program.graph.tree, program.graph.parts, program.folded
        self.node_s = node_s(program, timing)

    @cached_property
    def _kind(self) -> np.ndarray:
        return self._parts.kind[self._tree.part]

    @cached_property
    def _task_span_s(self) -> tuple[np.ndarray, np.ndarray]:
        return task_span_s(self._program, self._timing)

    @cached_property
    def _first_task(self) -> np.ndarray:
        """(phases + 1,)"""
        return np.searchsorted(self._folded.tasks.phase, np.arange(len(self._folded.phases) + 1))

    @cached_property
    def _offset_s(self) -> np.ndarray:
        """(nodes,): when it starts in one pass through its parent, if that is not unrolled."""
        table = pl.DataFrame({"parent": self._tree.parent, "time_s": self.node_s})
        earlier_s = table.select(pl.col("time_s").cum_sum().shift(fill_value=0).over("parent")).to_series().to_numpy()
        return np.where(self._kind[self._tree.parent] == SERIES, earlier_s, 0)

    @cached_property
    def _pass_s(self) -> np.ndarray:
        return self.node_s / np.maximum(self._parts.times[self._tree.part], 1)

    def runs(self, *, moving: bool = False, once: bool = False, at_s: float | None = None) -> Runs:
        """Every run of every step, or with `moving`, of those with traffic.

        `once` takes only the first pass of each loop that is not unrolled, and `at_s` the one under way at that time.
        """
        tree, folded, tasks = self._tree, self._folded, self._folded.tasks
        node, start_s, found = np.zeros(1, np.int64), np.zeros(1), []
        is_wanted = self._holds(self._program.graph.part_pattern[tree.part] > 0 if moving else self._kind == STEP)
        while len(node):
            is_on = is_wanted[node]
            if at_s is not None:
                is_on &= (start_s <= at_s) & (at_s < start_s + self.node_s[node])
            node, start_s = node[is_on], start_s[is_on]
            phase, is_step = folded.node_phase[node], self._kind[node] == STEP
            lone_task = np.append(self._first_task[:-1], NONE)[phase[is_step]]
            found.append((node[is_step], start_s[is_step], self.node_s[node[is_step]], lone_task, start_s[is_step]))

            is_joint = ~is_step & (phase != NONE)
            owner, task = ranges(self._first_task[phase[is_joint]], np.diff(self._first_task)[phase[is_joint]])
            owner, task = owner[tasks.node[task] != NONE], task[tasks.node[task] != NONE]
            phase_start_s, waits = start_s[is_joint][owner], tasks.is_wait[task]
            task_start_s, task_s = phase_start_s + self._task_span_s[0][task], self._task_span_s[1][task]
            found.append(tuple(each[~waits] for each in (tasks.node[task], task_start_s, task_s, task, phase_start_s)))

            is_plain = ~is_step & ~is_joint
            member, member_start_s = self._members(node[is_plain], start_s[is_plain], once, at_s)
            node, start_s = np.append(tasks.node[task[waits]], member), np.append(task_start_s[waits], member_start_s)
        step = np.full(len(tree.part), NONE)
        step[tree.step_node] = np.arange(len(tree.step_node))
        node, *others = (np.concatenate(column) for column in zip(*found, strict=True))
        order = np.lexsort((step[node], others[0]))
        return Runs(step[node][order], *(column[order] for column in others))

    def _members(
        self, node: np.ndarray, start_s: np.ndarray, once: bool, at_s: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The members of nodes that are not unrolled, in each pass that is wanted, and when they start."""
        part = self._tree.part[node]
        times, first = self._parts.times[part], np.zeros(len(node), np.int64)
        if at_s is not None:
            elapsed = (at_s - start_s) // np.where(self._pass_s[node] > 0, self._pass_s[node], np.inf)
            first = np.clip(elapsed, 0, np.maximum(times - 1, 0)).astype(np.int64)
        owner, nth = ranges(first, np.minimum(times, 1) if once or at_s is not None else times)
        node, start_s = node[owner], start_s[owner] + nth * self._pass_s[node[owner]]
        owner, member = ranges(self._tree.first_member[node], self._parts.member_count[part[owner]])
        return member, start_s[owner] + self._offset_s[member]

    def _holds(self, is_wanted: np.ndarray) -> np.ndarray:
        """(nodes,): whether a wanted step runs in it. A loop without one may be far too long to go through."""
        has_steps = is_wanted & (self._tree.passes > 0)
        for level in self._tree.levels[:0:-1]:
            has_steps[self._tree.parent[level][has_steps[level]]] = True
        return has_steps

    def jobs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The members of the outermost parallels and graphs, with the first start and the last finish of each."""
        tree, tasks = self._tree, self._folded.tasks
        first_s, last_s = np.zeros((2, len(tree.part)))  # The starts of a node's first and last runs.
        job = np.full(len(tree.part), NONE)
        for level in tree.levels[1:]:
            parent = tree.parent[level]
            is_side_by_side = (self._kind[parent] == PARALLEL) | (self._kind[parent] == GRAPH)
            own = np.where(is_side_by_side, np.arange(level.start, level.stop), NONE)
            job[level] = np.where(job[parent] == NONE, own, job[parent])
            first_s[level] = first_s[parent] + self._offset_s[level]
            last_s[level] = last_s[parent] + self._offset_s[level] + (self.node_s - self._pass_s)[parent]
        jobs = np.flatnonzero((job == np.arange(len(job))) & (tree.passes > 0))
        is_solved = self._folded.is_unrolled[tree.parent]
        begin_s, end_s = np.where(is_solved, np.inf, 0), np.where(is_solved, 0, self.node_s)
        task = np.flatnonzero(tasks.node != NONE)
        task = task[is_solved[job[tasks.node[task]]]]
        task_begin_s, task_s = (column[task] for column in self._task_span_s)
        np.minimum.at(begin_s, job[tasks.node[task]], task_begin_s)
        np.maximum.at(end_s, job[tasks.node[task]], task_begin_s + task_s)
        jobs = jobs[np.lexsort((jobs, first_s[jobs]))]
        return jobs, (first_s + begin_s)[jobs], (last_s + end_s)[jobs]

    def flows(self, runs: Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each flow of these moving runs: its place among `runs`, its instance and its hop."""
        program, tasks = self._program, self._folded.tasks
        check_limit("table_rows", tasks.instance_count[runs.task].sum(), "The table of flows")
        run, instance = ranges(tasks.first_instance[runs.task], tasks.instance_count[runs.task])
        route, counts = program.transfers.route[self._folded.instances.transfer[instance]], program.routed.hop_count
        check_limit("table_rows", counts[route].sum(), "The table of flows")
        row, hop = ranges((counts.cumsum() - counts)[route], counts[route])
        return run[row], instance[row], np.argsort(program.routed.hops.route, kind="stable")[hop]

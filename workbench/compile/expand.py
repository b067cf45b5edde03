"""The first pass: a workload as stages of transfers on one fabric. Each distinct object is looked at once."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from workbench.collectives.call import Call, call_of
from workbench.collectives.stage import IDLE, Expansion, table_ends, table_stage
from workbench.collectives.table import expand_call
from workbench.collectives.tuning import Tuner
from workbench.compile.types import GRAPH, NONE, PARALLEL, SERIES, STEP, Loads, Parts, Pattern, TransferGraph, Tree
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.limits import check_limit
from workbench.routing.hops import expand as ranges
from workbench.transport import Transport
from workbench.workload.types import Collective, Compute, Flows, Graph, Parallel, Repeat, Sequence, Workload

KINDS = {
    Compute: STEP,
    Flows: STEP,
    Collective: STEP,
    Sequence: SERIES,
    Repeat: SERIES,
    Parallel: PARALLEL,
    Graph: GRAPH,
}
NO_TRAFFIC = Pattern(Expansion([IDLE]), None, 0)


def expand(fabric: Fabric, workload: Workload, transport: Transport) -> TransferGraph:
    parts = parts_of(workload)
    patterns = _Patterns(fabric, parts, transport)
    loads: dict[tuple[int, float, int], int] = {(0, 0.0, 1): 0}
    part_load = np.array([loads.setdefault(patterns.load_of(part), len(loads)) for part in parts.objects])
    pattern, scale, calls = (np.array(column) for column in zip(*loads, strict=True))
    tree = tree_of(parts)
    of_step = part_load[tree.part[tree.step_node]]
    return TransferGraph(parts, tree, patterns.found, pattern[part_load], Loads(pattern, scale, of_step, calls))


def with_own_loads(graph: TransferGraph) -> TransferGraph:
    """The graph with a load for each step, so that each step's sizes can change by themselves."""
    pattern, scale, of_step, calls = graph.loads
    return graph._replace(loads=Loads(pattern[of_step], scale[of_step], np.arange(len(of_step)), calls[of_step]))


def parts_of(workload: Workload) -> Parts:
    numbers: dict[int, int] = {}
    objects: list[Workload] = []
    members: list[int] = []
    rows: list[tuple[int, int, int, int]] = []

    def visit(part: Workload) -> int:
        kind = next((KINDS[known] for known in type(part).__mro__ if known in KINDS), None)
        if kind is None:
            raise WorkbenchError(
                f"A {type(part).__name__} is no workload that can run. Build it from wb.flows, wb.compute and the "
                "collectives, with wb.sequence, wb.parallel, wb.repeat and wb.graph."
            )
        own = [numbers[id(member)] if id(member) in numbers else visit(member) for member in part.parts]
        times = part.times if isinstance(part, Repeat) else 1
        check_limit("loop_runs", times, "The number of passes through nested loops")
        rows.append((kind, times, len(members), len(own)))
        members.extend(own)
        objects.append(part)
        numbers[id(part)] = len(objects) - 1
        return len(objects) - 1

    visit(workload)
    kind, times, first_member, member_count = np.array(rows).T
    return Parts(objects, kind, times, first_member, member_count, np.array(members, np.int64))


def tree_of(parts: Parts) -> Tree:
    """Every use of every part."""
    step_counts = (parts.kind == STEP).astype(np.int64)
    for number in np.flatnonzero(parts.member_count):
        first = parts.first_member[number]
        step_counts[number] = step_counts[parts.members[first : first + parts.member_count[number]]].sum()
    steps_before = np.cumsum(step_counts[parts.members]) - step_counts[parts.members]

    part, parent = np.array([len(parts.objects) - 1]), np.array([NONE])
    passes, first_step = np.ones(1), np.zeros(1, int)
    columns, levels = [], [slice(0, 0)]
    while len(part):
        columns.append((part, parent, passes, first_step))
        levels.append(slice(levels[-1].stop, levels[-1].stop + len(part)))
        check_limit("loop_runs", (passes * parts.times[part]).max(), "The number of passes through nested loops")
        first = parts.first_member[part]
        owner, member = ranges(first, parts.member_count[part])
        parent, passes = levels[-1].start + owner, (passes * parts.times[part])[owner]
        part, first_step = parts.members[member], first_step[owner] + steps_before[member] - steps_before[first[owner]]
    part, parent, passes, first_step = (np.concatenate(column) for column in zip(*columns, strict=True))
    counts, steps = parts.member_count[part], np.flatnonzero(parts.kind[part] == STEP)
    step_node = np.empty_like(steps)
    step_node[first_step[steps]] = steps
    return Tree(part, parent, 1 + np.cumsum(counts) - counts, passes, levels[1:], step_node)


class _Patterns:
    """Steps between the same ranks, by the same algorithm and transport, have one pattern whatever their size."""

    def __init__(self, fabric: Fabric, parts: Parts, transport: Transport) -> None:
        self._fabric = fabric
        self._transport = transport
        tables = {id(part.table): part.table for part in parts.objects if isinstance(part, Flows) and part.table.height}
        check_limit("flows", sum(table.height for table in tables.values()), "The workload")
        self._ends = dict(zip(tables, table_ends(fabric, list(tables.values())), strict=True))
        self.found = [NO_TRAFFIC]
        self._numbers: dict[tuple, int] = {}
        self._rank_keys: dict[int, Any] = {}
        self._calls: dict[tuple, Call] = {}
        self._tuners: dict[tuple, Tuner] = {}
        self._hops = 0

    def load_of(self, part: Workload) -> tuple[int, float, int]:
        """A part's pattern, the factor on that pattern's sizes, and the calls that share them."""
        if isinstance(part, Collective):
            return self._collective(part), part.size_bytes if part.sizes is None else 1.0, part.calls
        if isinstance(part, Flows) and not part.table.is_empty():
            key = (id(part.table), part.transport, part.queue, part.priority)
            return self._numbers.get(key) or self._add(key, self._flows(part.table), part), 1.0, 1
        return 0, 0.0, 1

    def _collective(self, step: Collective) -> int:
        if id(step.ranks) not in self._rank_keys:
            is_text = step.ranks.dtype == pl.String
            self._rank_keys[id(step.ranks)] = repr(step.ranks.to_list()) if is_text else _as_bytes(step.ranks)
        ranks = self._rank_keys[id(step.ranks)], step.groups, step.root, step.lockstep
        key: tuple = (*ranks, step.kind, step.algorithm, id(step.tree), id(step.sizes), step.transport, step.queue)
        key = (*key, step.priority, step.spread, step.overheads)
        if key not in self._calls:
            self._calls[key] = call_of(step, self._fabric, step.transport or self._transport)
        call = self._calls[key]
        if step.algorithm != "auto":
            return self._numbers.get(key) or self._add(key, expand_call(call, step.algorithm), step)
        if key not in self._tuners:
            self._tuners[key] = Tuner(call)
        tuner = self._tuners[key]
        choice = tuner.quickest(step.size_bytes / step.calls)
        return self._numbers.get((key, choice)) or self._add((key, choice), tuner.expansion(choice), step)

    def _flows(self, table: pl.DataFrame) -> Expansion:
        stage = table_stage(self._fabric, table, self._ends[id(table)], table["bytes"].to_numpy())
        if table["rate_cap_gbps"].null_count() < table.height:
            cap_gbps = table["rate_cap_gbps"].fill_null(UNLIMITED_GBPS).clip(upper_bound=UNLIMITED_GBPS)
            stage = replace(stage, rate_cap_gbps=cap_gbps.to_numpy())
        return Expansion([replace(stage, delay_s=table["start_s"].to_numpy())])

    def _add(self, key: tuple, expansion: Expansion, step: Flows | Collective) -> int:
        self._hops += sum(len(stage.source) for stage in expansion.stages)
        check_limit("flows", self._hops, "The workload")
        self._numbers[key] = len(self.found)
        self.found.append(Pattern(expansion, step.transport, step.queue, step.priority))
        return self._numbers[key]


def _as_bytes(ranks: pl.Series) -> bytes:
    return ranks.to_numpy().astype(np.int64).tobytes()

"""Which data-parallel replicas of a training step need a timeline of their own.

A step is written with all replicas in lockstep, each send at the pace of the slowest. That is right as long as one
replica is the slowest throughout. Where different ones are held up in different places, it adds up their delays.
Only the routes tell, so this looks at a compiled program. It judges each collective alone, by its busiest links.
"""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from workbench.collectives.stage import rank_rows
from workbench.compile.lower import Program, hop_latency_us
from workbench.compile.route import route_column
from workbench.engine.problem import LOSSY, PACING
from workbench.notices import Notice, assumption
from workbench.routing.routes import Entries, Routes, as_matrix
from workbench.simulation.job import Job
from workbench.simulation.longest_path import LongestPath
from workbench.units import BYTES_PER_S_PER_GBPS, S_PER_US
from workbench.workload.training.step import TrainingStep
from workbench.workload.training.timelines import with_timelines
from workbench.workload.training.traffic import ReplicaTraffic
from workbench.workload.types import Compute, Workload

# The share of a step's time that lockstep may add. It grows with the step's size, as does the cost of a timeline.
TOLERANCE_PER_STEP = 1e-6
MOST_TOLERANCE = 0.005
# Two timelines are always allowed, and more while they have no more steps than this together.
MOST_STEPS = 200_000


def replicas_apart(job: Job, program: Program) -> tuple[Workload | None, list[Notice]]:
    """The job's workload with the timelines that it needs, or None if it needs no more; and what is left over."""
    objects, notices = program.graph.parts.objects, []
    changed: dict[int, Workload] = {}
    steps = [part for part in objects if isinstance(part, TrainingStep) and part.job.data > 1]
    own = [[each for each in step._traffic if isinstance(each, ReplicaTraffic)] for step in steps]
    if not any(len(traffic) > 1 for traffic in own):
        return None, []
    alone = _TimesAlone(job, program, [each for traffic in own for each in traffic])
    for step, traffic in zip(steps, own, strict=True):
        if len(traffic) < 2:
            continue
        timeline_of_replica, excess = _timelines(step, traffic, alone)
        if timeline_of_replica.any():
            changed[id(step)] = with_timelines(step, timeline_of_replica)
        if excess:
            text = (
                "The replicas of a training step are held up in too many different places for each to keep its own "
                f"time. Those that move in lockstep make the step about {excess:.1%} too slow."
            )
            notices.append(assumption("replicas-in-lockstep", text))
    if not changed:
        return None, notices
    return objects[-1]._with_each(lambda part: bool(part._job_gpus), lambda job: changed.get(id(job), job)), notices


class _TimesAlone:
    """What each replica's part of a collective takes, while the other replicas run theirs and nothing else runs."""

    def __init__(self, job: Job, program: Program, traffic: list[ReplicaTraffic]) -> None:
        graph, routed, links = program.graph, program.routed, job.fabric.links
        self._fabric = job.fabric
        self._number = {id(part): number for number, part in enumerate(graph.parts.objects)}
        self._pattern = graph.part_pattern
        self._runs = np.bincount(graph.tree.part, graph.tree.passes, len(self._number))
        hop_pattern = routed.pattern[routed.hops.route]
        hop = np.flatnonzero(np.isin(hop_pattern, self._pattern[self._numbers(traffic)]))
        self._hop_pattern = hop_pattern[hop]
        self._source = routed.hops.source[hop]

        role, transport = routed.link_role, job.transport
        reached = np.select(
            [role == LOSSY, role == PACING], [1, transport.nic_efficiency], transport.scale_up_efficiency
        )
        gbps = reached * program.background.available_gbps(
            links["capacity_gbps"].to_numpy().repeat(2), traffic[0].queue
        )
        hop_bytes = route_column(graph.patterns, "size_bytes")[routed.hops.route[hop]] * routed.hops.weight[hop]
        routes = Routes(routed.hop_routes.uses[hop], routed.hop_routes.spread)
        bytes_per_s = np.maximum(gbps * BYTES_PER_S_PER_GBPS, 1)  # The run itself refuses a starved flow.
        self._s_per_byte = _on_busiest_link(routes, self._hop_pattern, hop_bytes, 1 / bytes_per_s)
        self._latency_s = hop_latency_us(routed, links["latency_us"].to_numpy())[hop] * S_PER_US

    def runs(self, step: TrainingStep, traffic: list[ReplicaTraffic]) -> np.ndarray:
        """How often each of these runs in one pass through the step."""
        return self._runs[self._numbers(traffic)] / max(1, self._runs[self._number[id(step)]])

    def times_s(self, traffic: list[ReplicaTraffic]) -> np.ndarray:
        """(collectives, replicas), for those of one step."""
        distinct = {id(each.ranks): each for each in traffic}.values()
        replica = np.full(self._fabric.nodes.height, -1)
        rows = rank_rows(self._fabric, pl.concat([each.ranks for each in distinct]))
        replica[rows] = np.concatenate([each.replica.repeat(each.group_size) for each in distinct])
        patterns, row = np.unique(self._pattern[self._numbers(traffic)], return_inverse=True)
        hop = np.flatnonzero(np.isin(self._hop_pattern, patterns) & (replica[self._source] >= 0))
        cells = np.searchsorted(patterns, self._hop_pattern[hop]), replica[self._source[hop]]
        s_per_byte, latency_s = np.zeros((2, len(patterns), replica.max() + 1))
        np.maximum.at(s_per_byte, cells, self._s_per_byte[hop])
        np.maximum.at(latency_s, cells, self._latency_s[hop])
        return np.array([[each.size_bytes] for each in traffic]) * s_per_byte[row] + latency_s[row]

    def _numbers(self, traffic: list[ReplicaTraffic]) -> list[int]:
        return [self._number[id(each)] for each in traffic]


def _on_busiest_link(routes: Routes, group: np.ndarray, hop_bytes: np.ndarray, s_per_byte: np.ndarray) -> np.ndarray:
    """For each hop, the longest that any of its links takes to carry the bytes of all hops in its group."""
    members = as_matrix(Entries(group, np.arange(len(group)), hop_bytes), group.max(initial=0) + 1, len(group))
    on_items = members @ routes.uses
    on_links = on_items @ routes.spread
    on_links.data *= s_per_byte[on_links.indices]
    item_group = np.repeat(np.arange(on_items.shape[0]), np.diff(on_items.indptr))
    on_items.data = _greatest(on_links, item_group, routes.spread[on_items.indices])
    return _greatest(on_items, group, routes.uses)


def _greatest(values: csr_array, row: np.ndarray, among: csr_array) -> np.ndarray:
    """For each row of `among`, the greatest in that `row` of `values` over the columns that it holds."""
    counts, greatest = np.diff(among.indptr), np.zeros(len(row))
    if among.nnz:
        values.sum_duplicates()  # Look-ups in sorted rows are binary searches.
        found = values[row.repeat(counts), among.indices]
        greatest[counts > 0] = np.maximum.reduceat(found, among.indptr[:-1][counts > 0])
    return greatest


def _timelines(step: TrainingStep, traffic: list[ReplicaTraffic], alone: _TimesAlone) -> tuple[np.ndarray, float]:
    """Each replica's timeline, with the slowest on 0; and the share that lockstep still adds, if past the tolerance."""
    times_s, tolerance = alone.times_s(traffic), min(MOST_TOLERANCE, TOLERANCE_PER_STEP * step.step_count)
    together = np.zeros(times_s.shape[1], np.int64)
    most_added_s = (alone.runs(step, traffic) @ (times_s.max(axis=1, keepdims=True) - times_s)).min()
    fastest_tflops = step.job.gpu_tflops or max(step.job.hardware.bf16_tflops, step.job.hardware.fp8_tflops)
    if most_added_s <= tolerance * step.model_flops / step.gpus / fastest_tflops / 1e12:
        return together, 0.0

    path = LongestPath(step)
    place = {id(leaf): number for number, leaf in enumerate(path.leaves)}
    rows = [place[id(each)] for each in traffic]
    leaves_s = np.array([[leaf.seconds if isinstance(leaf, Compute) else 0.0] for leaf in path.leaves])

    def step_s(traffic_s: np.ndarray) -> float:
        leaves_s[rows, 0] = traffic_s
        return path.time_s(leaves_s).item()

    kinds_s, kind = np.unique(times_s.T, axis=0, return_inverse=True)
    own_s = np.array([step_s(each) for each in kinds_s])
    right_s, lockstep_s = own_s.max(), step_s(kinds_s.max(axis=0))
    allowed_s = right_s * (1 + tolerance)
    if lockstep_s <= allowed_s:
        return together, 0.0

    # From the slowest on, each kind joins the timeline that it leaves shortest, or opens another if that is too long.
    most = max(2, MOST_STEPS // step.step_count)
    paces_s: list[np.ndarray] = []
    timeline = np.zeros(len(kinds_s), np.int64)
    for each in np.argsort(-own_s, kind="stable"):
        joined_s = [step_s(np.maximum(pace_s, kinds_s[each])) for pace_s in paces_s]
        if len(paces_s) < most and min(joined_s, default=np.inf) > allowed_s:
            timeline[each] = len(paces_s)
            paces_s.append(kinds_s[each])
        else:
            timeline[each] = chosen = int(np.argmin(joined_s))
            paces_s[chosen] = np.maximum(paces_s[chosen], kinds_s[each])
    apart_s = max(map(step_s, paces_s))
    if apart_s <= allowed_s:
        return timeline[kind], 0.0
    if apart_s - right_s > (lockstep_s - right_s) / 2:  # Several times the cost, for less than half of the gain.
        return together, lockstep_s / right_s - 1
    return timeline[kind], apart_s / right_s - 1

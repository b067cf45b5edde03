"""The longest path through a run's graph, which a fit can afford to find thousands of times.

Each collective takes what the flow model gives it alone. That differs from a simulation only where two of them share
a link at the same time. It steers the search; every time that is reported comes from a simulation.
"""

from dataclasses import replace

import numba
import numpy as np

from workbench.simulation.model import FlowModel
from workbench.studies.training.runs import ROUTING, Parameters, Run
from workbench.studies.training.timeline import waits_of
from workbench.units import S_PER_US
from workbench.workload.compose import sequence
from workbench.workload.training.work import Kernels, Work
from workbench.workload.types import Collective, Graph, Parallel, Repeat, Workload

_THROTTLE = 1e-6  # An efficiency so low that links of its kind are the only limit.


class TimesAlone:
    """For a run's collectives: the latency, and the time of their bytes on scale-up links and on NICs at full rate."""

    def __init__(self, run: Run, start: Parameters) -> None:
        self._fabric, self._transport, self._host_gpus = run.fabric(start), run.transport(start), run.gpus_per_host
        self._known_s: dict[tuple, np.ndarray] = {}

    def __call__(self, collectives: list[Collective]) -> np.ndarray:
        keys = [self._key(each) for each in collectives]
        if new := {key: each for key, each in zip(keys, collectives, strict=True) if key not in self._known_s}:
            model = FlowModel(self._fabric, sequence(*new.values()), ROUTING, self._transport)
            ideal = replace(self._transport, startup_us=0.0, scale_up_efficiency=1.0, nic_efficiency=1.0)
            latency_s = model.step_s(transport=ideal, size_bytes=np.zeros_like(model.size_bytes))
            throttled = (replace(ideal, scale_up_efficiency=_THROTTLE), replace(ideal, nic_efficiency=_THROTTLE))
            wire_s = [(model.step_s(transport=each) - latency_s) * _THROTTLE for each in throttled]
            self._known_s.update(zip(new, np.transpose([latency_s, *wire_s]), strict=True))
        return np.array([self._known_s[key] for key in keys]).reshape(-1, 3).T

    def _key(self, step: Collective) -> tuple:
        """All hosts are alike and on one switch, so it does not matter which of them a collective runs on."""
        host, place = np.divmod(step.ranks.to_numpy(), self._host_gpus)
        return (
            step.kind,
            step.size_bytes,
            step.groups,
            np.unique(host, return_inverse=True)[1].tobytes(),
            place.tobytes(),
        )


class CriticalPath:
    """A step as a list of terms. Each is a leaf's time, or a multiple of the sum or maximum of earlier terms."""

    def __init__(self, run: Run, software: str, start: Parameters, times_alone: TimesAlone) -> None:
        self._run, self._start = run, start
        self._term_of: dict[int, int] = {}
        self._leaves: list[tuple[int, Workload]] = []
        self._terms: list[tuple[list[int], bool, float]] = []
        self._add(run.step(software, start))
        operands, is_maximum, factor = zip(*self._terms, strict=True)
        ends = np.cumsum([0, *map(len, operands)])
        flat = np.array([term for each in operands for term in each], np.int64)
        self._program = ends, flat, np.array(is_maximum), np.array(factor, np.float64)
        kernels = {term: leaf.work for term, leaf in self._leaves if isinstance(leaf, Kernels)}
        collectives = {term: leaf for term, leaf in self._leaves if isinstance(leaf, Collective)}
        self._timed = np.array([*kernels, *collectives], np.int64)
        self._work = Work(*np.array(list(kernels.values())).T[:, :, None])
        self._latency_s, self._scale_up_s, self._nic_s = times_alone(list(collectives.values()))[:, :, None]
        del self._terms, self._term_of, self._leaves

    def step_s(self, given: Parameters) -> np.ndarray:
        """Each of `given` is an array, with a value for each candidate."""
        compute_s = self._work.seconds(*given[:4])
        nic_share = given.nic_efficiency
        if not self._run.row["nic_gbps"]:
            nic_share = given.unstated_nic_gbps / self._start.unstated_nic_gbps
        wire_s = np.maximum(self._scale_up_s / given.scale_up_efficiency, self._nic_s / nic_share)
        leaves_s = np.concatenate([compute_s, self._latency_s + given.startup_us * S_PER_US + wire_s])
        return _evaluate(*self._program, self._timed, leaves_s)

    def _add(self, node: Workload) -> int:
        if id(node) not in self._term_of:
            if isinstance(node, Graph):
                term = self._add_graph(node)
            else:
                times = node.times if isinstance(node, Repeat) else 1
                term = self._new([self._add(part) for part in node.parts], isinstance(node, Parallel), times)
            if not node.parts:
                self._leaves.append((term, node))
            self._term_of[id(node)] = term
        return self._term_of[id(node)]

    def _add_graph(self, graph: Graph) -> int:
        finish: dict[int, int] = {}
        waits = waits_of(graph)
        for number in np.argsort(graph.turn).tolist():
            earlier = [finish[each] for each in waits[number]]
            start = [self._new(earlier, True)] if len(earlier) > 1 else earlier
            finish[number] = self._new([*start, self._add(graph.parts[number])], False)
        return self._new(list(finish.values()), True)

    def _new(self, operands: list[int], is_maximum: bool, factor: float = 1) -> int:
        self._terms.append((operands, is_maximum, factor))
        return len(self._terms) - 1


@numba.njit(cache=True)
def _evaluate(
    ends: np.ndarray,
    operands: np.ndarray,
    is_maximum: np.ndarray,
    factor: np.ndarray,
    leaves: np.ndarray,
    leaves_s: np.ndarray,
) -> np.ndarray:
    candidates = leaves_s.shape[1]
    values = np.zeros((len(factor), candidates))
    for number, leaf in enumerate(leaves):
        for candidate in range(candidates):
            values[leaf, candidate] = leaves_s[number, candidate]
    for term in range(len(factor)):
        for place in range(ends[term], ends[term + 1]):
            for candidate in range(candidates):
                so_far, value = values[term, candidate], factor[term] * values[operands[place], candidate]
                values[term, candidate] = max(so_far, value) if is_maximum[term] else so_far + value
    return values[-1].copy()

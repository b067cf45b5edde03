"""The longest path through a run's graph, which a fit can afford to find thousands of times.

Each collective takes what the flow model gives it alone. That differs from a simulation only where two of them share
a link at the same time. It steers the search; every time that is reported comes from a simulation.
"""

from dataclasses import replace

import numba
import numpy as np

from workbench.engine.local.compiling import kept_on_disk
from workbench.simulation.model import FlowModel
from workbench.studies.fit.training_runs import ROUTING, Parameters, Run
from workbench.units import S_PER_US
from workbench.workload.compose import sequence
from workbench.workload.training.work import EFFICIENCIES, Kernels, Work
from workbench.workload.types import Collective, Parallel, Repeat, Workload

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
    """A step's graph, over a list of terms. Each is a leaf's time, or a multiple of a sum or maximum of others."""

    def __init__(self, run: Run, software: str, start: Parameters, times_alone: TimesAlone) -> None:
        self._run, self._start = run, start
        step, terms = run.step(software, start), _Terms()
        part_terms = np.array([terms.add(part) for part in step.parts])
        earlier, later = step.turn[step.edges].T
        order = np.argsort(later)
        first_wait = np.searchsorted(later[order], np.arange(len(part_terms) + 1))
        self._graph = part_terms[np.argsort(step.turn)], first_wait, earlier[order]
        self._terms = terms.arrays()
        kernels = {term: leaf.work for term, leaf in terms.leaves.items() if isinstance(leaf, Kernels)}
        collectives = {term: leaf for term, leaf in terms.leaves.items() if isinstance(leaf, Collective)}
        self._leaves = np.array([*kernels, *collectives])
        self._work = Work(*np.array(list(kernels.values())).T[:, :, None])
        self._latency_s, self._scale_up_s, self._nic_s = times_alone(list(collectives.values()))[:, :, None]

    def step_s(self, given: Parameters) -> np.ndarray:
        """Each of `given` is an array of candidates, so close together that the last one's path serves for all."""
        compute_s = self._work.seconds(*(getattr(given, name) for name in EFFICIENCIES))
        nic_share = given.nic_efficiency
        if not self._run.row["nic_gbps"]:
            nic_share = given.unstated_nic_gbps / self._start.unstated_nic_gbps
        wire_s = np.maximum(self._scale_up_s / given.scale_up_efficiency, self._nic_s / nic_share)
        terms_s = np.zeros((len(self._terms[0]), len(given.startup_us)))
        terms_s[self._leaves] = np.concatenate([compute_s, self._latency_s + given.startup_us * S_PER_US + wire_s])
        _fill_terms(terms_s, *self._terms)
        return _uses_on_longest_path(terms_s[:, -1].copy(), *self._graph) @ terms_s


class _Terms:
    """An object that is used many times is one term."""

    def __init__(self) -> None:
        self.leaves: dict[int, Workload] = {}
        self._term_of: dict[int, int] = {}
        self._rows: list[tuple[float, bool, list[int]]] = []

    def add(self, node: Workload) -> int:
        if id(node) not in self._term_of:
            operands = [self.add(part) for part in node.parts]
            self._term_of[id(node)] = len(self._rows)
            if not operands:
                self.leaves[len(self._rows)] = node
            self._rows.append((node.times if isinstance(node, Repeat) else 1, isinstance(node, Parallel), operands))
        return self._term_of[id(node)]

    def arrays(self) -> tuple[np.ndarray, ...]:
        factor, is_maximum, operands = zip(*self._rows, strict=True)
        flat = np.array([term for each in operands for term in each], np.int64)
        return np.array(factor, np.float64), np.array(is_maximum), np.cumsum([0, *map(len, operands)]), flat


@kept_on_disk
@numba.njit
def _fill_terms(
    terms_s: np.ndarray, factor: np.ndarray, is_maximum: np.ndarray, first: np.ndarray, operands: np.ndarray
) -> None:
    for term in range(len(factor)):
        for operand in operands[first[term] : first[term + 1]]:
            for candidate in range(terms_s.shape[1]):
                so_far, value = terms_s[term, candidate], factor[term] * terms_s[operand, candidate]
                terms_s[term, candidate] = max(so_far, value) if is_maximum[term] else so_far + value


@kept_on_disk
@numba.njit
def _uses_on_longest_path(
    terms_s: np.ndarray, part_terms: np.ndarray, first_wait: np.ndarray, waits: np.ndarray
) -> np.ndarray:
    """How often each term lies on it. Parts are numbered so that each comes after those that it waits for."""
    finish_s, last_awaited = np.empty(len(part_terms)), np.full(len(part_terms), -1)
    for part in range(len(part_terms)):
        start_s = 0.0
        for wait in range(first_wait[part], first_wait[part + 1]):
            if finish_s[waits[wait]] > start_s:
                start_s, last_awaited[part] = finish_s[waits[wait]], waits[wait]
        finish_s[part] = start_s + terms_s[part_terms[part]]
    uses, on_path = np.zeros(len(terms_s)), finish_s.argmax()
    while on_path >= 0:
        uses[part_terms[on_path]] += 1
        on_path = last_awaited[on_path]
    return uses

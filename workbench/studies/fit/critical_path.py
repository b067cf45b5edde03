"""A run's step time as its longest path, with each collective at the time that the flow model gives it alone."""

from dataclasses import replace

import numpy as np

from workbench.simulation.longest_path import LongestPath
from workbench.simulation.model import FlowModel
from workbench.studies.fit.training_runs import ClusterValues, MeasuredRun
from workbench.units import S_PER_US
from workbench.workload.compose import sequence
from workbench.workload.training.work import EFFICIENCIES, Kernels, Work
from workbench.workload.types import Collective

_THROTTLE = 1e-9  # An efficiency so low that links of its kind are the only limit.


class TimesAlone:
    """For a run's collectives: the latency, and the time of their bytes on scale-up links and on NICs at full rate."""

    def __init__(self, run: MeasuredRun, start: ClusterValues) -> None:
        self._fabric = run.fabric(start)
        self._transport = run.transport(start)
        self._host_gpus = run.gpus_per_host
        self._known_s: dict[tuple, np.ndarray] = {}

    def __call__(self, collectives: list[Collective]) -> np.ndarray:
        keys = [self._key(each) for each in collectives]
        if new := {key: each for key, each in zip(keys, collectives, strict=True) if key not in self._known_s}:
            usual = replace(self._transport, startup_us=0.0)
            model = FlowModel(self._fabric, sequence(*new.values()), transport=usual)
            scale_up_s, nic_s = (
                model.step_s(transport=slow) * _THROTTLE
                for slow in (replace(usual, scale_up_efficiency=_THROTTLE), replace(usual, nic_efficiency=_THROTTLE))
            )
            wire_s = np.maximum(scale_up_s / usual.scale_up_efficiency, nic_s / usual.nic_efficiency)
            latency_s = np.maximum(model.step_s() - wire_s, 0)
            self._known_s.update(zip(new, np.transpose([latency_s, scale_up_s, nic_s]), strict=True))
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
    """One run under one kind of software."""

    def __init__(self, run: MeasuredRun, software: str, start: ClusterValues, times_alone: TimesAlone) -> None:
        self._run = run
        self._start = start
        step = run.step(software, start)
        self.is_crowded = step.job.schedule == "dualpipe"  # Its sends share the NICs with exchanges all through a step.
        self._path = LongestPath(step)
        leaves = self._path.leaves
        self._is_compute = np.array([isinstance(leaf, Kernels) for leaf in leaves])
        self._work = Work(*np.array([leaf.work for leaf in leaves if isinstance(leaf, Kernels)]).T[:, :, None])
        collectives = [leaf for leaf in leaves if isinstance(leaf, Collective)]
        self._latency_s, self._scale_up_s, self._nic_s = times_alone(collectives)[:, :, None]

    def step_s(self, given: ClusterValues) -> np.ndarray:
        """Each of `given` is an array of candidates that lie close together."""
        nic_share = given.nic_efficiency
        if not self._run.row["nic_gbps"]:
            nic_share = given.unstated_nic_gbps / self._start.unstated_nic_gbps
        wire_s = np.maximum(self._scale_up_s / given.scale_up_efficiency, self._nic_s / nic_share)
        leaves_s = np.empty((len(self._is_compute), len(given.startup_us)))
        leaves_s[self._is_compute] = self._work.seconds(*(getattr(given, name) for name in EFFICIENCIES))
        leaves_s[~self._is_compute] = self._latency_s + given.startup_us * S_PER_US + wire_s
        return self._path.time_s(leaves_s)

"""The times of measured collectives as a function of a transport."""

from dataclasses import replace

import jax
import numpy as np
import polars as pl

from workbench.collectives.call import call_of
from workbench.collectives.tuning import candidates
from workbench.engine.problem import Array
from workbench.simulation.job import Job
from workbench.simulation.model import FlowModel
from workbench.simulation.numerics import Numerics
from workbench.studies.fit.fitting import BestFit, Unknown, best_fit
from workbench.units import S_PER_US
from workbench.workload.collectives import ALGORITHMS, collective
from workbench.workload.compose import sequence
from workbench.workload.types import Collective

FITTED = {
    "startup_us": (0.1, 1e4, 1.5),
    "step_us": (0.1, 1e3, 1.5),
    "scale_up_step_us": (0.01, 1e2, 1.5),
    "simple_step_us": (0.1, 1e3, 1.5),
    "post_us": (0.1, 1e2, 1.5),
    "nic_efficiency": (0.01, 1.0, 0.5),
    "scale_up_efficiency": (0.01, 1.0, 0.5),
    "low_latency_efficiency": (0.01, 1.0, 1.5),
    "tree_efficiency": (0.1, 1.0, 0.5),
    "nvls_efficiency": (0.1, 1.0, 0.5),
    "sharp_efficiency": (0.1, 1.0, 0.5),
    "step_overlap": (0.01, 1.0, 1.0),
    "chunk_us": (1.0, 1e4, 1.5),
    "full_chunk_bytes": (2.0**16, 2.0**28, 1.5),
}
"""The fields that are fitted, with their bounds and spread, as in `Unknown`."""

# Where algorithms or protocols cross, the error has several valleys. One start is a cluster that is slow at all sizes
# but the largest, as are those without LL128.
_SLOW = {"step_us": 10.0, "simple_step_us": 100.0, "low_latency_efficiency": 0.05, "chunk_us": 250.0}
_STARTS: tuple[dict[str, float], ...] = ({}, {"step_us": 6.0}, {"chunk_us": 250.0}, _SLOW)


def steps_of(runs: pl.DataFrame) -> list[Collective]:
    """What each run ran. Where NCCL chose the algorithm, so does the model."""
    made: dict[tuple, Collective] = {}
    steps = []
    for kind, ranks, forced, size_bytes in runs.select("collective", "ranks", "algorithm", "size_bytes").rows():
        if (kind, ranks, forced) not in made:
            algorithm = forced or ("auto" if "auto" in ALGORITHMS[kind] else "direct")
            made[kind, ranks, forced] = collective(kind, ranks, 0, algorithm)
        steps.append(replace(made[kind, ranks, forced], size_bytes=size_bytes))
    return steps


class Predictor:
    """One model runs each step of a job by every algorithm that it could take, and the quickest counts."""

    def __init__(self, job: Job, steps: list[Collective], numerics: Numerics) -> None:
        self._start = job.transport
        distinct = {id(step.ranks): step for step in steps}
        calls = {key: call_of(step, job.fabric, job.transport) for key, step in distinct.items()}
        names = [
            candidates(calls[id(step.ranks)], step.size_bytes) if step.algorithm == "auto" else [step.algorithm]
            for step in steps
        ]
        tried = [replace(step, algorithm=name) for step, own in zip(steps, names, strict=True) for name in own]
        self._first = np.cumsum([0, *map(len, names)])[:-1]
        self._model = FlowModel(job.replace(workload=sequence(*tried)), **numerics.keywords)
        self._at_points = jax.jit(jax.vmap(self._step_s, in_axes=1, out_axes=1))

    def _step_s(self, values: Array) -> Array:
        return self._model.step_s(transport=replace(self._start, **dict(zip(FITTED, values, strict=True))))

    def _times_us(self, points: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.minimum.reduceat(np.asarray(self._at_points(points)), self._first) / S_PER_US

    def fit(self, rows: np.ndarray, measured_us: np.ndarray) -> BestFit:
        """The values that suit the chosen runs best. No other run has any say, not even in where the descent starts."""
        unknowns = {name: Unknown(getattr(self._start, name), *limits) for name, limits in FITTED.items()}
        found = best_fit(lambda points: self._times_us(points)[rows], measured_us[rows], unknowns, _STARTS)
        return self._with_kept(found, rows)

    def _with_kept(self, found: BestFit, rows: np.ndarray) -> BestFit:
        """A field without a slope may still matter, by ruling an algorithm out. The others go back to their start."""
        values, kept = dict(found.values), []
        for name in found.unseen:
            points = np.tile(np.array(list(values.values()))[:, None], len(FITTED) + 1)
            points[list(FITTED).index(name), 0] = getattr(self._start, name)
            times_us = self._times_us(points)[rows]
            if np.allclose(times_us[:, 0], times_us[:, 1]):
                values[name] = getattr(self._start, name)
                kept.append(name)
        return found._replace(values=values, unseen=tuple(kept))

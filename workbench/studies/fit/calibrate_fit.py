"""The times of measured collectives as a differentiable function of a transport, and the descent on their error."""

from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from scipy.optimize import minimize

from workbench.collectives.call import call_of
from workbench.collectives.tuning import candidates
from workbench.compile.expand import with_own_loads
from workbench.compile.lower import stated_parameters
from workbench.compile.program import transfer_graph
from workbench.engine.problem import Array
from workbench.fabric.core import Fabric
from workbench.simulation.settings import Settings
from workbench.simulation.traced import TracedProgram
from workbench.units import S_PER_US
from workbench.workload.collectives import ALGORITHMS, collective
from workbench.workload.compose import sequence

FITTED = {
    "startup_us": (0.1, 1e4),
    "step_us": (0.1, 1e3),
    "scale_up_step_us": (0.01, 1e2),
    "nic_efficiency": (0.01, 1.0),
    "scale_up_efficiency": (0.01, 1.0),
    "tree_efficiency": (0.1, 1.0),
    "nvls_efficiency": (0.1, 1.0),
    "sharp_efficiency": (0.1, 1.0),
    "step_overlap": (0.01, 1.0),
    "chunk_us": (1.0, 1e4),
    "full_chunk_bytes": (2.0**16, 2.0**28),
}
"""The fields that are fitted, and their bounds. The descent works on their logarithms."""

# Errors count in proportion above this size, so that a few noisy sizes do not pull the fit.
_SMOOTH_BELOW = 0.02
# A slight pull towards the starting values settles what the runs leave open.
_PULL = 2e-4
# Where ring and tree cross, the error has several valleys, so the descent starts from each mix of these factors.
_RESTARTS = {"step_us": (1, 3), "chunk_us": (1, 5)}


class Predictor:
    """One model holds each distinct collective once, at one byte; `jax.vmap` runs it at all the measured sizes."""

    def __init__(self, fabric: Fabric, runs: pl.DataFrame, settings: Settings) -> None:
        start = settings.transport
        self._start, self._measured_us = start, runs["time_us"].to_numpy()
        steps, choices = {}, {}
        for kind, ranks, forced in (
            (keys := runs.select("collective", "ranks", "algorithm")).unique(maintain_order=True).rows()
        ):
            step = collective(kind, ranks, 1, forced or ("auto" if "auto" in ALGORITHMS[kind] else "direct"))
            names = candidates(call_of(step, fabric, start)) if step.algorithm == "auto" else [step.algorithm]
            for name in names:
                steps[kind, ranks, name] = replace(step, algorithm=name)
            choices[kind, ranks, forced] = [list(steps).index((kind, ranks, name)) for name in names]
        graph = with_own_loads(transfer_graph(fabric, sequence(*steps.values()), start))
        program, per_byte = settings.program(fabric, graph), stated_parameters(fabric, graph, start)
        self._traced = TracedProgram(program, per_byte, settings.engine(program, is_traced=True))
        self._algorithms = np.array([graph.patterns[pattern].expansion.algorithm for pattern in graph.loads.pattern])

        # Each run has a row of candidate steps, padded with its first, and a row of its own among each step's sizes.
        width = max(map(len, choices.values()))
        self._step = np.array([(choices[key] + choices[key][:1] * width)[:width] for key in keys.rows()])
        place = pl.col("size_bytes").rank("dense").over("collective", "ranks")
        self._place = runs.select(place).to_series().to_numpy().astype(np.int64)[:, None]
        sizes = np.zeros((self._place.max() + 1, len(steps)))  # The first row stays empty, for the latency alone.
        sizes[self._place, self._step] = runs["size_bytes"].to_numpy()[:, None]
        self._size_bytes = sizes.repeat(np.diff(program.transfers.first), axis=1) * per_byte.size_bytes

        self._bounds = np.log(list(FITTED.values()))
        self._origin = np.log([np.clip(getattr(start, name), *bounds) for name, bounds in FITTED.items()])
        self._loss_and_gradient = jax.jit(jax.value_and_grad(self._loss, has_aux=True))

    def _loss(self, logs: Array, weights: Array, size_bytes: Array) -> tuple[Array, Array]:
        """The mean error of the weighted runs, and the time of each step at each size."""
        transport = replace(self._start, **dict(zip(FITTED, jnp.exp(logs), strict=True)))
        # Not through FlowModel, whose scoped backward pass would repeat the work on links for every size.
        step_s = jax.vmap(lambda sizes: self._traced.inside("steps", {"size_bytes": sizes, "transport": transport}))
        step_us = step_s(size_bytes) / S_PER_US
        errors = jnp.log(step_us[self._place, self._step].min(axis=1) / self._measured_us)
        return jnp.sqrt(errors**2 + _SMOOTH_BELOW**2) @ weights, step_us

    def _evaluate(self, logs: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        with self._traced.engine.scope():
            (loss, step_us), gradient = self._loss_and_gradient(logs, rows / rows.sum(), self._size_bytes)
            return float(loss), np.asarray(gradient, np.float64), np.asarray(step_us, np.float64)

    def _step_us(self, values: dict[str, float]) -> np.ndarray:
        logs = np.log([max(values[name], 1e-300) for name in FITTED])
        return self._evaluate(logs, np.ones(len(self._step)))[2]

    def fit(self, rows: np.ndarray) -> dict[str, float]:
        """The values that suit the chosen runs best. No other run has any say, not even in where the descent starts."""

        def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient, _ = self._evaluate(logs, rows)
            away = logs - self._origin
            return loss + _PULL * away @ away, gradient + 2 * _PULL * away

        descents = []
        for factors in product(*(_RESTARTS.get(name, (1,)) for name in FITTED)):
            begin = np.clip(self._origin + np.log(factors), *self._bounds.T)
            options = {"maxfun": 200, "ftol": 1e-7}
            descents.append(
                minimize(objective, begin, jac=True, method="L-BFGS-B", bounds=self._bounds, options=options)
            )
        return dict(zip(FITTED, np.exp(min(descents, key=lambda descent: descent.fun).x).tolist(), strict=True))

    def predict(self, values: dict[str, float]) -> tuple[np.ndarray, list[str]]:
        """Each run's time in microseconds, and the algorithm that gives it."""
        times_us = self._step_us(values)[self._place, self._step]
        quickest = self._step[np.arange(len(times_us)), times_us.argmin(axis=1)]
        return times_us.min(axis=1), self._algorithms[quickest].tolist()

    def without_effect(self, values: dict[str, float], rows: np.ndarray) -> list[str]:
        """The fields on which none of the chosen runs depends, here or at their starting values."""
        gradient, times_us = self._evaluate(np.log(list(values.values())), rows)[1], self.predict(values)[0][rows]
        return [
            name
            for name, slope in zip(FITTED, gradient, strict=True)
            if slope == 0 and np.allclose(self.predict(values | {name: getattr(self._start, name)})[0][rows], times_us)
        ]

    def hardware_us(self) -> tuple[np.ndarray, np.ndarray]:
        """Each run's time with NICs at their full rate and the rest as at the start, and the same for no bytes.

        Where NCCL chose, this is the ring's time: it can always fall back on that.
        """
        step_us = self._step_us({name: getattr(self._start, name) for name in FITTED} | {"nic_efficiency": 1.0})
        return step_us[self._place[:, 0], self._step[:, 0]], step_us[0, self._step[:, 0]]

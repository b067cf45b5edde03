"""Builds a scenario's points, and solves together those that differ only in rates, latencies, sizes or compute."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import groupby
from typing import Any

import cloudpickle
import numpy as np
import polars as pl

from workbench.errors import RoutingError, WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.limits import set_limits
from workbench.routing.modes import Routing
from workbench.simulation.collectives import expand_collective
from workbench.simulation.model import FlowModel
from workbench.studies.checkpoints import KeptRun, fingerprint
from workbench.transport import Transport, as_transport
from workbench.workload.background import Background
from workbench.workload.types import Collective, Flows, Group, Repeat, Workload

Scenario = Callable[..., tuple[Fabric, Workload]]
Numbers = dict[str, np.ndarray]
"""Values for a `FlowModel`'s parameters, by name."""

# Waiting points are solved once they have taken this long to build, or this much memory.
MOST_BUILD_S = 30.0
MOST_WAITING_BYTES = 1 << 28
# Points in one vectorised call. Fewer run one by one on the same model, which is quicker than compiling for them.
POINTS_PER_CALL = 32


@dataclass(frozen=True)
class Run:
    """Neighbouring runs that share one `arguments` object share one call of the scenario."""

    index: int
    arguments: dict[str, Any]
    routing: Routing
    transport: Transport | str | None
    seed: int


@dataclass(frozen=True)
class Outcome:
    index: int
    jct_s: float | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    unreachable: bool = False
    fingerprint: str | None = None
    """Set on a new result, which is worth keeping."""


@dataclass
class _Batch:
    """Runs with the same routes and transfers."""

    fabric: Fabric
    workload: Workload
    settings: Run
    numbers: list[Numbers] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    def add(self, numbers: Numbers, outcome: Outcome) -> int:
        """Returns the bytes that this point adds: what equals the first point's is stored once."""
        first = self.numbers[0] if self.numbers else {}
        own = {name: values for name, values in numbers.items() if not (first and np.array_equal(values, first[name]))}
        self.numbers.append(first | own)
        self.outcomes.append(outcome)
        return sum(values.nbytes for values in own.values()) + (0 if first else int(self.fabric.links.estimated_size()))


@dataclass(frozen=True)
class Solver:
    """All that a worker needs. `kept` holds the runs that need no simulation, and is None without a folder."""

    scenario: Scenario
    background: Background | None
    kept: Mapping[str, KeptRun] | None
    limits: dict[str, int]

    def __reduce__(self) -> tuple:
        # Plain pickle cannot send a lambda, or a function that was defined in a notebook.
        return _unpack_solver, (cloudpickle.dumps(vars(self)),)

    def task(self, runs: list[Run]) -> list[Outcome]:
        set_limits(**self.limits)
        return [outcome for finished in self.batches(runs) for outcome in finished]

    def batches(self, runs: list[Run]) -> Iterator[list[Outcome]]:
        """The runs' outcomes, as they finish."""
        shared = fingerprint(version("fabric-workbench"), self.background)
        waiting: dict[str, _Batch] = {}
        seen: set[str] = set()
        build_s, waiting_bytes = 0.0, 0
        for _, group in groupby(runs, key=lambda run: (id(run.arguments), run.transport)):
            point, started_s = list(group), time.monotonic()
            try:
                fabric, workload = self._build(point[0].arguments)
                structure, numbers = _split(fabric, workload, as_transport(point[0].transport))
                # Whether background traffic starves a flow depends on the rates, so each gets a model of its own.
                rates = self.background and numbers.get("capacity_gbps")
                keys = [fingerprint(shared, structure, rates, run.routing, _hash_seed(run)) for run in point]
            except Exception as error:  # The scenario is the user's code, and any fault in it becomes a row.
                yield [failed(run.index, error) for run in point]
                continue
            values = None if self.kept is None else fingerprint(numbers, fabric.warnings)
            build_s += time.monotonic() - started_s
            for run, key in zip(point, keys, strict=True):
                name = values and fingerprint(key, values)
                if name and self.kept and name in self.kept:
                    yield [Outcome(run.index, self.kept[name].jct_s, tuple(self.kept[name].warnings))]
                    continue
                outcome = Outcome(run.index, warnings=tuple(fabric.warnings), fingerprint=name)
                waiting_bytes += waiting.setdefault(key, _Batch(fabric, workload, run)).add(numbers, outcome)
                # With a folder, the first of a kind is solved and kept at once, as there may be no second.
                if name and key not in seen:
                    seen.add(key)
                    yield from self._solve(waiting.pop(key))
            if build_s > MOST_BUILD_S or waiting_bytes > MOST_WAITING_BYTES:
                yield from (outcomes for batch in waiting.values() for outcomes in self._solve(batch))
                waiting, build_s, waiting_bytes = {}, 0.0, 0
        yield from (outcomes for batch in waiting.values() for outcomes in self._solve(batch))

    def _build(self, arguments: dict[str, Any]) -> tuple[Fabric, Workload]:
        match self.scenario(**arguments):
            case (Fabric() as fabric, Workload() as workload):
                return fabric, workload
            case other:
                raise WorkbenchError(f"The scenario must return (fabric, workload), not {other!r:.200}.")

    def _solve(self, batch: _Batch) -> Iterator[list[Outcome]]:
        run, done = batch.settings, 0
        try:
            model = FlowModel(
                batch.fabric, batch.workload, run.routing, run.transport, run.seed, background=self.background
            )
            assumed = [warning for warning in model.warnings if warning not in batch.fabric.warnings]
            for answers in _times_s(model, batch.numbers):
                yield [
                    failed(outcome.index, answer)
                    if isinstance(answer, Exception)
                    else replace(outcome, jct_s=float(answer), warnings=(*outcome.warnings, *assumed))
                    for outcome, answer in zip(batch.outcomes[done : done + len(answers)], answers, strict=True)
                ]
                done += len(answers)
        except Exception as error:
            yield [failed(outcome.index, error) for outcome in batch.outcomes[done:]]


def _times_s(model: FlowModel, points: list[Numbers]) -> Iterator[list]:
    """Each point's job time or error, a few points at a time. The model was built from the first point."""
    varied = [name for name, first in points[0].items() if any(point[name] is not first for point in points)]
    if not varied:
        yield [model.jct_s()] * len(points)
        return
    for start in range(0, len(points), POINTS_PER_CALL):
        part = points[start : start + POINTS_PER_CALL]
        if len(part) == POINTS_PER_CALL:
            stacked: dict[str, Any] = {name: np.stack([point[name] for point in part]) for name in varied}
            times_s = model.evaluate(**stacked)
            if np.isfinite(times_s).all():
                yield list(times_s)
                continue
        for point in part:
            try:
                yield [model.jct_s(**point)]
            except WorkbenchError as error:
                yield [error]


def failed(index: int, error: BaseException) -> Outcome:
    message = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
    return Outcome(index, error=message, unreachable=isinstance(error, RoutingError))


def _unpack_solver(packed: bytes) -> Solver:
    return Solver(**cloudpickle.loads(packed))


def _split(fabric: Fabric, workload: Workload, transport: Transport) -> tuple[str, Numbers]:
    """A fingerprint of all that decides routes and transfers, and the numbers that a model can vary without them.

    The numbers are in `FlowModel`'s order, but found without a `Plan`, since routing each point is what a batch saves.
    """
    links, gbps = fabric.links, pl.col("capacity_gbps")
    sizes_bytes, compute_s, tuned = [np.zeros(0)], [], []

    def outline(node: Workload) -> list:
        if isinstance(node, Group | Repeat):
            return [type(node).__name__, node.name, getattr(node, "times", None), *map(outline, node.parts)]
        compute_s.append(getattr(node, "seconds", 0.0))
        if isinstance(node, Flows):
            sizes_bytes.append(node.table["bytes"].to_numpy() if node.table.height else np.zeros(1))
            return [replace(node, table=node.table.drop("bytes"))]
        if not isinstance(node, Collective):
            sizes_bytes.append(np.zeros(1))
            return [node.name]
        if node.algorithm == "auto":  # Every number may decide what runs, so only equal points share a model.
            tuned.append(node)
            return [node]
        # As expanded, since rates can decide a SHARP tree.
        expansion = expand_collective(node, fabric, node.transport or transport)
        sizes_bytes.extend(np.broadcast_to(stage.size_bytes, stage.transfers) for stage in expansion.stages)
        stages = [replace(stage, size_bytes=0.0) for stage in expansion.stages]
        return [replace(node, size_bytes=0.0), replace(expansion, stages=stages)]

    # Routes depend only on whether a link is down, unlimited or free of delay.
    shape = links.with_columns((gbps > 0).cast(pl.Int8) + (gbps >= UNLIMITED_GBPS), pl.col("latency_us") > 0)
    structure = fingerprint(fabric.nodes, shape, transport, outline(workload))
    numbers = {name: links[name].to_numpy() for name in ("capacity_gbps", "latency_us")}
    numbers |= {"size_bytes": np.concatenate(sizes_bytes), "compute_s": np.array(compute_s)}
    return (fingerprint(structure, numbers), {}) if tuned else (structure, numbers)


def _hash_seed(run: Run) -> int | None:
    return None if run.routing == "spray" else run.seed

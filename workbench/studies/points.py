"""Builds and solves a scenario's points. Those that differ only in their numbers are routed once."""

import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import cloudpickle

from workbench.compile.lower import Program, stated_parameters
from workbench.compile.program import transfer_graph
from workbench.compile.reuse import Recent, program_key
from workbench.compile.types import TransferGraph
from workbench.errors import RoutingError, WorkbenchError
from workbench.fabric.core import Fabric
from workbench.limits import set_limits
from workbench.routing.routers import router_for
from workbench.simulation.settings import Settings
from workbench.simulation.solve import solve
from workbench.simulation.timing import jct_s
from workbench.studies.checkpoints import KeptRun, run_name
from workbench.transport import as_transport
from workbench.workload.types import Workload

Scenario = Callable[..., tuple[Fabric, Workload]]

# How many programs are kept for later points, and how many entries their routes may have together.
MOST_PROGRAMS = 32
MOST_ENTRIES = 10_000_000


@dataclass(frozen=True)
class Run:
    """Neighbouring runs that share one `arguments` object share one call of the scenario.

    The transport in `settings` is still as the user gave it, so that a bad one becomes a row.
    """

    index: int
    arguments: dict[str, Any]
    settings: Settings


@dataclass(frozen=True)
class Outcome:
    index: int
    jct_s: float | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    unreachable: bool = False
    fingerprint: str | None = None
    """Set on a new result, which is worth keeping."""


@dataclass(frozen=True)
class Solver:
    """All that a worker needs. `kept` holds the runs that need no simulation, and is None without a folder."""

    scenario: Scenario
    kept: Mapping[str, KeptRun] | None
    limits: dict[str, int]
    programs: Recent[Program] = field(default_factory=lambda: Recent(MOST_PROGRAMS, MOST_ENTRIES))

    def __reduce__(self) -> tuple:
        # Plain pickle cannot send a lambda, or a function that was defined in a notebook.
        return _unpack_solver, (cloudpickle.dumps((self.scenario, self.kept, self.limits)),)

    def task(self, runs: list[Run]) -> tuple[list[Outcome], float]:
        """The outcomes, and the seconds that they took."""
        set_limits(**self.limits)
        started_s = time.perf_counter()
        return list(self.outcomes(runs)), time.perf_counter() - started_s

    def outcomes(self, runs: list[Run]) -> Generator[Outcome, None, None]:
        for _, group in groupby(runs, key=lambda run: (id(run.arguments), run.settings.transport)):
            point = list(group)
            try:
                fabric, workload = self._build(point[0].arguments)
                transport = as_transport(point[0].settings.transport)
                graph = transfer_graph(fabric, workload, transport)
            except Exception as error:  # The scenario is the user's code, and any fault in it becomes a row.
                yield from (failed(run.index, error) for run in point)
                continue
            known: dict[tuple, Outcome] = {}
            for run in point:
                try:
                    settings = replace(run.settings, transport=transport)
                    choice = id(settings.routing), settings.seed if router_for(settings.routing).hashes else None
                    if choice not in known:
                        known[choice] = self._outcome(fabric, graph, settings)
                    yield replace(known[choice], index=run.index)
                except Exception as error:
                    yield failed(run.index, error)

    def _build(self, arguments: dict[str, Any]) -> tuple[Fabric, Workload]:
        match self.scenario(**arguments):
            case (Fabric() as fabric, Workload() as workload):
                return fabric, workload
            case other:
                raise WorkbenchError(f"The scenario must return (fabric, workload), not {other!r:.200}.")

    def _outcome(self, fabric: Fabric, graph: TransferGraph, settings: Settings) -> Outcome:
        key = program_key(fabric, graph, settings.routing, settings.transport, settings.seed, settings.background)
        parameters, name = stated_parameters(fabric, graph, settings.transport), None
        if self.kept is not None:
            # An exact answer does not depend on the kernel or the device.
            is_exact = not settings.tolerance and settings.precision == "float64"
            accuracy = None if is_exact else (settings.tolerance, settings.precision, settings.kernel)
            name = run_name(key, parameters, accuracy, settings.assumptions(fabric, graph))
            if name in self.kept:
                return Outcome(0, self.kept[name].jct_s, tuple(self.kept[name].warnings))
        program = self.programs.get(key, lambda: settings.program(fabric, graph), lambda made: made.entries)
        time_s = float(jct_s(program, solve(program, parameters, settings).timing))
        return Outcome(0, time_s, tuple(settings.warnings(fabric, graph, program)), fingerprint=name)


def failed(index: int, error: BaseException) -> Outcome:
    message = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
    return Outcome(index, error=message, unreachable=isinstance(error, RoutingError))


def _unpack_solver(packed: bytes) -> Solver:
    return Solver(*cloudpickle.loads(packed))

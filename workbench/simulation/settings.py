"""How a run is made, as one record that every study passes on."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.checks import number
from workbench.compile.lower import Program
from workbench.compile.program import program_of
from workbench.compile.types import TransferGraph
from workbench.engine.choice import KERNELS, PRECISIONS, Engine, checked_device, choose_engine
from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.transport import Transport, as_transport
from workbench.workload.background import Background

MOST_TOLERANCE = 0.1


@dataclass(frozen=True)
class Settings:
    """The arguments of `simulate` that are not the fabric or the workload. `settings_of` checks and makes them."""

    routing: Routing
    transport: Transport
    seed: int
    tolerance: float
    background: Background | None
    device: Any
    precision: str
    kernel: str

    @property
    def keywords(self) -> dict[str, Any]:
        """For `simulate` or `FlowModel`."""
        return dict(vars(self))

    def exact(self) -> "Settings":
        """For slopes, which the steps of a tolerance would swamp."""
        return replace(self, tolerance=0.0)

    def program(self, fabric: Fabric, graph: TransferGraph) -> Program:
        return program_of(fabric, graph, self.routing, self.transport, self.seed, self.background)

    def engine(self, program: Program, *, is_traced: bool = False) -> Engine:
        return choose_engine(self.kernel, self.device, self.precision, program.largest_problem, is_traced=is_traced)


def settings_of(
    routing: Routing = "ecmp",
    transport: Transport | str | None = None,
    seed: int = 0,
    tolerance: float = 0.0,
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    kernel: str = "auto",
) -> Settings:
    if number(tolerance, "tolerance") > MOST_TOLERANCE:
        raise WorkbenchError(f"tolerance is a fraction from 0 to {MOST_TOLERANCE}, not {tolerance}. For 1%, give 0.01.")
    kernel, precision = choose(kernel, KERNELS, "kernel"), choose(precision, PRECISIONS, "precision")
    device = checked_device(device, kernel)
    return Settings(routing, as_transport(transport), seed, float(tolerance), background, device, precision, kernel)

"""`wb.simulate`."""

from typing import Any

from workbench.display import progress_bar
from workbench.engine import driver
from workbench.engine.devices import Hardware, hardware
from workbench.engine.problem import Quantities
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.simulation.lowering import Parameters, Timing, check_not_starved, lower, stated_parameters, unhindered_s
from workbench.simulation.plan import Plan
from workbench.simulation.result import Result
from workbench.transport import Transport
from workbench.units import number
from workbench.workload.background import Background
from workbench.workload.types import Workload

MOST_TOLERANCE = 0.1


def simulate(
    fabric: Fabric,
    workload: Workload,
    routing: Routing = "ecmp",
    transport: Transport | str | None = None,
    seed: int = 0,
    tolerance: float = 0.0,
    *,
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    progress: bool = True,
) -> Result:
    """Run a workload on a fabric, with max-min fair rates, and return its times and link loads.

    Args:
        routing: `"ecmp"` (5-tuple hash), `"ecmp_3_tuple"`, `"spray"`, `"configured"` (each switch as its config
            says), modes by node tier such as `{"leaf": "spray"}`, or `wb.read_forwarding(path)`.
        transport: A preset's name or a `Transport`. None is the ideal fluid plus link latency.
        seed: Seeds the ECMP hash.
        tolerance: 0 is exact. 0.01 merges events and rates that lie within a few percent, which is much faster for
            uneven traffic, and keeps nearly all times of independent flows within 2%.
        background: Constant load from `wb.background`.
        device: `"cpu"`, `"gpu"`, `"tpu"` or a `jax.Device`; JAX's default if None.
        precision: `"float64"`, or `"float32"` for a TPU.
        progress: Whether a run that lasts shows a progress bar.
    """
    if number(tolerance, "tolerance") > MOST_TOLERANCE:
        raise WorkbenchError(f"tolerance is a fraction from 0 to {MOST_TOLERANCE}, not {tolerance}. For 1%, give 0.01.")
    machine = hardware(device, precision)
    plan = Plan(fabric, workload, routing, transport, seed, background)
    quantities, timing = run_plan(plan, stated_parameters(plan), machine, tolerance, progress)
    return Result(plan, quantities, timing, tolerance, precision)


def run_plan(
    plan: Plan, parameters: Parameters, machine: Hardware, tolerance: float = 0.0, progress: bool = False
) -> tuple[Quantities, Timing]:
    """Solve every phase from the host, on numpy parameters."""
    quantities = lower(plan, parameters)
    check_not_starved(plan, parameters.capacity_gbps, quantities)
    start, drained = quantities.delay.copy(), unhindered_s(quantities)
    problems = [problem for problem in plan.problems if problem.needs_engine]
    total = sum(problem.weights.shape[0] for problem in problems)
    with machine.scope(), progress_bar(total, "Simulating", " flows", show=progress) as bar:
        for problem in problems:
            start[problem.instances], drained[problem.instances] = driver.run(
                problem.weights, problem.order, problem.part_of(quantities), machine.dtype, tolerance, bar.update
            )
    if not (drained < float("inf")).all():
        raise WorkbenchError(f"Some times overflow {machine.dtype}. Check the sizes and capacities, and their units.")
    return quantities, Timing(start, drained, drained + quantities.latency)

"""`wb.simulate`."""

import time
from typing import Any

from workbench.compile.lower import stated_parameters
from workbench.compile.program import transfer_graph
from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.simulation.result import Result
from workbench.simulation.settings import settings_of
from workbench.simulation.solve import solve
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.types import Workload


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
    kernel: str = "auto",
    progress: bool = True,
) -> Result:
    """Run a workload on a fabric, with max-min fair rates.

    Args:
        fabric: From `wb.clos`, `wb.fat_tree` or `wb.read_fabric`.
        workload: A step such as `wb.all_reduce`, or steps put together by `wb.sequence`, `wb.graph` and the like.
        routing: `"ecmp"` (5-tuple hash), `"ecmp_3_tuple"`, `"spray"`, `"adaptive"`, `"configured"` (each switch as its
            config says), modes by node tier such as `{"leaf": "spray"}`, or `wb.read_forwarding(path)`.
        transport: A preset's name or a `Transport`. None is the ideal fluid plus link latency.
        seed: Seeds the ECMP hash.
        tolerance: 0 is exact. 0.01 lets rates and events be slightly off, which is faster for dense uneven traffic,
            and keeps nearly all times of independent flows within 2%.
        background: Constant load from `wb.background`.
        device: `"cpu"`, `"gpu"`, `"tpu"` or a `jax.Device`. With None it is `jax.default_device` if that is set, and
            else the CPU, unless a GPU is known to be faster.
        precision: `"float64"`, or `"float32"` for a TPU.
        kernel: `"local"` (CPU; each event costs what it changes), `"array"` (JAX; any device), or `"auto"` for the
            quicker. Exact answers do not depend on it.
        progress: Whether a run that lasts shows a progress bar.

    Returns:
        The job time as `jct_s`, and tables of steps, flows and links.

    >>> fabric = wb.clos(hosts=8, hosts_per_leaf=4, oversubscription=4, latency_us=0)
    >>> round(wb.simulate(fabric, wb.all_to_all(8, "8GB"), routing="spray").jct_s, 3)
    0.32
    """
    started_s = time.perf_counter()
    settings = settings_of(routing, transport, seed, tolerance, background, device, precision, kernel)
    graph = transfer_graph(fabric, workload, settings.transport)
    program = settings.program(fabric, graph)
    parameters = stated_parameters(fabric, graph, settings.transport)
    solution = solve(program, parameters, settings, progress=progress)
    return Result(fabric, program, parameters, settings, solution, started_s)

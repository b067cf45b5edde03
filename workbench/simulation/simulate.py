"""`wb.simulate`."""

import time
from typing import Any

from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.simulation.expanded import Expanded
from workbench.simulation.job import Job, as_job
from workbench.simulation.numerics import numerics_of
from workbench.simulation.result import Result
from workbench.simulation.solve import solve
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.types import Workload


def simulate(
    fabric: Fabric | Job,
    workload: Workload | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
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
        fabric: A `wb.Job`, or a fabric.
        workload, routing, transport, seed, background: As in `wb.Job`: the fabric's network sets the routing and the
            transport unless they are given. Whatever is given beside a job wins over the job's own.
        tolerance: 0 is exact. 0.01 lets rates and events be slightly off, which is faster for dense uneven traffic,
            and keeps nearly all times of independent flows within 2%.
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
    numerics = numerics_of(tolerance, device, precision, kernel)
    expanded, program = Expanded.of(as_job(fabric, workload, routing, transport, seed, background)).compiled()
    solution = solve(program, expanded.parameters, numerics, progress=progress)
    return Result(expanded, program, numerics, solution, started_s)

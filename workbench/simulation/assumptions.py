"""What is true of every run of a job's kind."""

from collections.abc import Iterator

from workbench.compile.types import TransferGraph
from workbench.notices import Notice, assumption
from workbench.routing.routers import router_for
from workbench.simulation.job import Job
from workbench.transport import PRESETS
from workbench.workload.types import Traffic


def assumptions(job: Job, graph: TransferGraph) -> Iterator[Notice]:
    yield assumption(
        "flow-model",
        "Flow model: rates are max-min fair and settle at once. Buffers, queueing delay, loss and the transients of "
        "congestion control are not modelled.",
    )
    for used in dict.fromkeys(p.transport or job.transport for p in graph.parts.objects if isinstance(p, Traffic)):
        if used == PRESETS["ideal"]:
            text = "The transport is ideal: no headers, start-up time or window limit."
            yield assumption("ideal-transport", text, 'For a real one, give the fabric network="infiniband" or "roce".')
        elif used == PRESETS.get(used.name):
            text = f"The {used.name!r} preset holds typical values, not this cluster's."
            yield assumption("preset-transport", text, "wb.calibrate fits them.")
    yield from router_for(job.routing).assumptions(job.fabric)
    if job.is_hashed:
        text = f"Routes are hashed, so a time is one draw of many. These draws start at seed {job.seed}."
        yield assumption("hashed-routes", text, "A result's jct_range_s spans several seeds.")
    if job.background is not None and not job.background.table.is_empty():
        text = "Background traffic never backs off, and loads every link of its route even past a full one."
        yield assumption("steady-background", text)
        if (job.background.table["duty"] < 1).any():
            text = "Bursts are averaged over time, which holds for transfers that last many bursts."
            yield assumption("averaged-bursts", text)

"""How much of each link the background traffic leaves to the job."""

import numpy as np

from workbench.collectives.stage import table_ends, table_stage
from workbench.engine.problem import Array
from workbench.engine.segments import namespace
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.routing.paths import route
from workbench.routing.routes import LEAST_BYTES, all_at_once
from workbench.workload.background import Background


class BackgroundLoad:
    def __init__(self, fabric: Fabric, background: Background | None, routing: Routing, seed: int) -> None:
        if not isinstance(background, Background | None):
            raise WorkbenchError("Make the background traffic with wb.background(table).")
        self.given = background
        self.scheduler = background.scheduler if background else "fifo"
        self._weights = background.weights if background else ()
        self._peak_gbps: dict[int, np.ndarray] = {}  # Per queue and directed link, while all streams send.
        if background is None or background.table.is_empty():
            return
        rate_gbps, duty, queue = (background.table[name].to_numpy() for name in ("rate_gbps", "duty", "queue"))
        streams = table_stage(fabric, background.table, table_ends(fabric, [background.table])[0], rate_gbps)
        ends, demand = (streams.source, streams.target), all_at_once(rate_gbps * duty + LEAST_BYTES)
        routes = route(fabric, *ends, np.asarray(streams.port), routing, seed, streams.pinned, demand=lambda: demand)
        self._peak_gbps = {number: routes.link_loads(rate_gbps * (queue == number)) for number in np.unique(queue)}
        peak_gbps = routes.link_loads(rate_gbps)
        self._duty = routes.link_loads(rate_gbps * duty) / np.where(peak_gbps > 0, peak_gbps, 1)

    @property
    def has_load(self) -> bool:
        return bool(self._peak_gbps)

    def queue_for(self, queues: set[int]) -> int:
        """The one queue that the steps of a phase use."""
        if self.scheduler == "fifo" or not queues:
            return 0
        if len(queues) > 1:
            raise WorkbenchError(
                f"Steps that run side by side use the queues {sorted(queues)}. Queues only rank the job against "
                "background traffic: put parallel steps in one queue."
            )
        if self._weights and max(queues) >= len(self._weights):
            raise WorkbenchError(f"A step uses queue {max(queues)}, which has no weight. Give a weight for each queue.")
        return max(queues)

    def available_gbps(self, capacity_gbps: Array, queue: int) -> Array:
        """The mean rate that a job in `queue` can have on each directed link."""
        if not self.has_load:
            return capacity_gbps
        xp = namespace(capacity_gbps)
        if self.scheduler == "weighted_round_robin":
            left = self._weights[queue] * self._round_robin_level(capacity_gbps, queue) - self._peak_gbps.get(queue, 0)
        else:
            ahead = [gbps for other, gbps in self._peak_gbps.items() if self.scheduler == "fifo" or other >= queue]
            left = capacity_gbps - sum(ahead)
        return self._duty * xp.where(left > capacity_gbps * 1e-12, left, 0) + (1 - self._duty) * capacity_gbps

    def _round_robin_level(self, capacity_gbps: Array, queue: int) -> Array:
        """The rate per unit of weight when the job's queue is always busy and the others take no more than they ask."""
        xp = namespace(capacity_gbps)
        others = [(self._weights[other], gbps) for other, gbps in self._peak_gbps.items() if other != queue]
        level = xp.zeros_like(capacity_gbps)
        for _ in range(len(others) + 1):
            content = sum(xp.where(gbps <= weight * level, gbps, 0) for weight, gbps in others)
            hungry = sum(xp.where(gbps <= weight * level, 0, weight) for weight, gbps in others)
            level = (capacity_gbps - content) / (self._weights[queue] + hungry)
        return level

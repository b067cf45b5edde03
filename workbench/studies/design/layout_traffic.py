"""The least time of a training step's parts, whatever the network between the scale-up domains does."""

import numpy as np

from workbench.collectives.hosts import machines_of
from workbench.fabric.domains import scale_up_domains
from workbench.fabric.schemas import SCALE_UP
from workbench.simulation.job import Job
from workbench.units import BYTES_PER_S_PER_GBPS, S_PER_US
from workbench.workload.experts import copies_to_hosts
from workbench.workload.training.traffic import ReplicaTraffic
from workbench.workload.types import Collective, Compute, Parallel, Repeat, TokenSpread, Workload


class LeastTimes:
    """Each collective alone, with only the bytes that any algorithm must move, at the best rates that a GPU has."""

    def __init__(self, job: Job, rows: np.ndarray) -> None:
        """`rows` are those of the ranks in `fabric.nodes`."""
        fabric, transport = job.fabric, job.transport
        machines, domain = machines_of(fabric), scale_up_domains(fabric)
        gbps, ends = fabric.links["capacity_gbps"].to_numpy(), domain[fabric.link_ends]
        payload_rate = BYTES_PER_S_PER_GBPS / (1 + transport.header_bytes / transport.payload_bytes)
        is_cable = (ends[:, 0] != ends[:, 1]) & np.isin(ends, domain[rows]).any(axis=1)
        of_domains = np.bincount(ends[is_cable].ravel(), gbps[is_cable].repeat(2), len(domain))[domain[rows]]
        of_gpu = gbps[is_cable].max(initial=0) * machines.cables[rows].max()
        # A rate of 1 stands for none: such ranks cannot be routed, and the simulation says so.
        self._gpu_rate = max(1, of_gpu * transport.nic_efficiency * payload_rate)
        self._domain_rate = max(1, of_domains.max() * transport.nic_efficiency * payload_rate)
        is_inner = (ends[:, 0] == ends[:, 1]) & (fabric.links["tier"] == SCALE_UP).to_numpy()
        scale_up_gbps = np.bincount(fabric.link_ends[is_inner].ravel(), gbps[is_inner].repeat(2), len(domain))[rows]
        inside_gbps = scale_up_gbps.max() if scale_up_gbps.all() else np.inf
        self._inside_rate = max(self._gpu_rate, inside_gbps * transport.scale_up_efficiency * payload_rate)
        self._reduces_in_switches = bool(fabric.nodes["sharp"].any())
        self.startup_s = transport.startup_us * S_PER_US
        self.domain_of_rank = np.unique(domain[rows], return_inverse=True)[1]

    def on(self, domain_of_rank: np.ndarray, *, startup: bool = True) -> "Timer":
        return Timer(self, domain_of_rank, self.startup_s * startup)

    def s_per_byte(self, step: Collective, domain_of_rank: np.ndarray) -> float:
        domains = np.sort(domain_of_rank[step.ranks.to_numpy()].reshape(step.groups, -1), axis=1)
        if step.kind == "broadcast" and isinstance(step, ReplicaTraffic):  # A replica waits for its slowest send.
            crossing = np.unique(step.replica[domains[:, 0] != domains[:, -1]])
            return 1 / (self._gpu_rate if len(crossing) == len(np.unique(step.replica)) else self._inside_rate)
        count = step.group_size
        opens = np.diff(domains, axis=1, prepend=-1) != 0
        together = int(np.diff(np.flatnonzero(opens), append=opens.size).max())
        if step.kind in ("all_gather", "reduce_scatter"):
            inside, across = 1 - 1 / together, (1 - together / count) / together
        elif step.kind == "all_to_all":
            inside, across = (together - 1) / count, 1 - together / count
        elif step.spread is not None:
            inside, across = _of_exchange(step.spread, count, together)
        elif step.kind == "all_reduce":
            inside = min(2 - 2 / together, 1 + 1 / together)
            across = min(2 - 2 / np.ceil(count / together), 1 if self._reduces_in_switches else 2) / together
        else:
            return 0.0
        nic_rate = min(self._gpu_rate, self._domain_rate / np.bincount(domains.ravel()).max())
        return max(inside / self._inside_rate, across / nic_rate)


def _of_exchange(spread: TokenSpread, ranks: int, together: int) -> tuple[float, float]:
    """The shares of its buffer that a rank sends inside its host and out of it, if a token goes once to a host."""
    width = np.bincount(np.arange(ranks) // together)
    to_host, to_gpu = copies_to_hosts(spread, width, np.zeros_like(width))
    inside = (together - 1) * to_gpu[0] * (ranks // together)
    return inside / spread.experts_per_token, (to_host @ (1 - width / ranks)) / spread.experts_per_token


class Timer:
    """For the parts of one job, whose ranks are positions."""

    def __init__(self, least: LeastTimes, domain_of_rank: np.ndarray, startup_s: float) -> None:
        self._least = least
        self._domain_of_rank = domain_of_rank
        self._startup_s = startup_s
        self._s_per_byte: dict[tuple, tuple[float, Collective]] = {}  # The step is kept, so that its id stays its own.

    def time_s(self, part: Workload) -> float:
        if isinstance(part, Compute):
            return part.seconds
        if isinstance(part, Collective):
            key = id(part.ranks), part.groups, part.kind
            if key not in self._s_per_byte:
                self._s_per_byte[key] = self._least.s_per_byte(part, self._domain_of_rank), part
            return self._startup_s + part.size_bytes * self._s_per_byte[key][0]
        times_s = [self.time_s(each) for each in part.parts]
        if isinstance(part, Parallel):
            return max(times_s, default=0.0)
        return sum(times_s) * (part.times if isinstance(part, Repeat) else 1)

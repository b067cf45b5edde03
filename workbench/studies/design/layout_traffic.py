"""The least time of a training step's parts, from the bytes that must leave each domain, leaf and pod."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from workbench.collectives.hosts import machines_of
from workbench.fabric.core import Fabric
from workbench.fabric.domains import scale_up_domains
from workbench.fabric.placement import islands
from workbench.fabric.schemas import SCALE_UP
from workbench.simulation.job import Job
from workbench.units import BYTES_PER_S_PER_GBPS, S_PER_US
from workbench.workload.experts import copies_to_hosts
from workbench.workload.training.traffic import ReplicaTraffic
from workbench.workload.types import Collective, Compute, Parallel, Repeat, TokenSpread, Workload


class Cut(NamedTuple):
    """A division of the ranks into parts, and the most bytes a second that can enter one."""

    part_of_rank: np.ndarray
    rate: float

    @property
    def most_ranks(self) -> int:
        return int(np.bincount(self.part_of_rank).max())

    @property
    def is_in_order(self) -> bool:
        return np.count_nonzero(np.diff(self.part_of_rank)) == self.part_of_rank.max()

    @property
    def rate_per_rank(self) -> float:
        return self.rate * (self.part_of_rank.max() + 1) / len(self.part_of_rank)

    def packed(self) -> "Cut":
        return self._replace(part_of_rank=np.arange(len(self.part_of_rank)) // self.most_ranks)


class LeastTimes:
    """Each collective alone, with only the bytes that any algorithm must move, at the best rates that a rank has."""

    def __init__(self, job: Job, rows: np.ndarray, *, slowest: bool = False) -> None:
        """`rows` are those of the ranks in `fabric.nodes`, with each scale-up domain's together.

        With `slowest`, all have the worst cable and part instead. Its times are then estimates, and no bounds.
        """
        fabric, transport = job.fabric, job.transport
        gbps, domain = fabric.links["capacity_gbps"].to_numpy(), scale_up_domains(fabric)
        payload_rate = BYTES_PER_S_PER_GBPS / (1 + transport.header_bytes / transport.payload_bytes)
        nic_rate = transport.nic_efficiency * payload_rate
        ends = domain[fabric.link_ends]
        is_cable = (ends[:, 0] != ends[:, 1]) & np.isin(ends, domain[rows]).any(axis=1)
        # A rate of 1 stands for none: such ranks cannot be routed, and the simulation says so.
        live_gbps = gbps[is_cable & (gbps > 0)]
        cable_gbps = live_gbps.min() if slowest and len(live_gbps) else live_gbps.max(initial=0)
        self._gpu_rate = max(1, cable_gbps * machines_of(fabric).cables[rows].max() * nic_rate)
        is_inner = (fabric.links["tier"] == SCALE_UP).to_numpy()
        scale_up_gbps = np.bincount(fabric.link_ends[is_inner].ravel(), gbps[is_inner].repeat(2), len(domain))[rows]
        inside_gbps = scale_up_gbps.max() if scale_up_gbps.all() else np.inf
        self._inside_rate = max(self._gpu_rate, inside_gbps * transport.scale_up_efficiency * payload_rate)
        self._reduces_in_switches = bool(fabric.nodes["sharp"].any())
        self._startup_s = transport.startup_us * S_PER_US

        domains = _cut(fabric, domain, rows, nic_rate, slowest=slowest)
        self.domain_gpus = domains.most_ranks
        upper = (_cut(fabric, parts, rows, payload_rate, slowest=slowest) for parts in _below_each_tier(fabric))
        tapers = [cut for cut in upper if cut.part_of_rank.any() and cut.rate_per_rank < domains.rate_per_rank]
        self._cuts = [domains, *tapers]
        self._packed = [cut.packed() for cut in self._cuts if cut.is_in_order]
        self._narrowest = min((cut for cut in self._cuts if cut.is_in_order), key=lambda cut: cut.rate_per_rank)
        self._packed_narrowest = self._narrowest.packed()

    @property
    def rates_per_rank(self) -> np.ndarray:
        """Out of a GPU, and across the narrowest cut."""
        return np.array([self._gpu_rate, min(cut.rate / cut.most_ranks for cut in self._cuts)])

    def timer(self, *, packed: bool = False, startup: bool = True) -> "Timer":
        """A `packed` one has every part full and in order, which is the best case for the groups of any stage."""
        return Timer(self, self._packed if packed else self._cuts, self._startup_s * startup)

    def s_per_byte(self, step: Collective, cuts: list[Cut]) -> float:
        """The first cut is into scale-up domains."""
        ranks = step.ranks.to_numpy().reshape(step.groups, -1)
        parts = [cut.part_of_rank[ranks] for cut in cuts]
        if step.kind == "broadcast" and isinstance(step, ReplicaTraffic):
            # A replica waits for its slowest send.
            crossing = np.unique(step.replica[parts[0][:, 0] != parts[0][:, 1]])
            rate = self._gpu_rate if len(crossing) == len(np.unique(step.replica)) else self._inside_rate
            return max(1 / rate, *(_most_crossing(ends) / cut.rate for ends, cut in zip(parts, cuts, strict=True)))
        together = [_most_together(each) for each in parts]
        shares = [self._shares(step, each, together[0]) for each in together]
        times = [shares[0][0] / self._inside_rate, shares[0][1] / self._gpu_rate]
        for (_, across), each, cut in zip(shares, parts, cuts, strict=True):
            times.append(across * np.bincount(each.ravel()).max() / cut.rate)
        return max(times)

    def load_s_per_byte(self, step: Collective) -> float:
        """How long it would fill the narrowest cut if all of the job's ranks ran it. Its groups are taken as packed."""
        ranks = step.ranks.to_numpy().reshape(step.groups, -1)
        if step.kind == "broadcast":
            ends = (self._narrowest if step.name == "pipeline" else self._packed_narrowest).part_of_rank[ranks]
            across = float(np.mean(ends[:, 0] != ends[:, 1]))
        else:
            together = (_most_together(cut.part_of_rank[ranks]) for cut in (self._packed_narrowest, self._packed[0]))
            across = self._shares(step, *together)[1]
        return across / self._narrowest.rate_per_rank

    def _shares(self, step: Collective, together: int, in_domain: int) -> tuple[float, float]:
        """Of the buffer, what a rank takes from the others of its part, and its share of what comes from outside."""
        count = step.group_size
        if step.kind in ("all_gather", "reduce_scatter"):
            return 1 - 1 / together, (1 - together / count) / together
        if step.kind == "all_to_all":
            return (together - 1) / count, 1 - together / count
        if step.kind == "all_reduce":
            across = min(2 - 2 / np.ceil(count / together), 1 if self._reduces_in_switches else 2)
            return min(2 - 2 / together, 1 + 1 / together), across / together
        if step.spread is not None:
            return _of_exchange(step.spread, count, together, in_domain)
        return 0.0, 0.0


class Timer:
    """For the parts of one job, whose ranks are positions."""

    def __init__(self, least: LeastTimes, cuts: list[Cut], startup_s: float) -> None:
        self._least = least
        self._cuts = cuts
        self._startup_s = startup_s
        self._known: dict[tuple, tuple[float, Collective]] = {}  # The step is kept, so that its id stays its own.

    def time_s(self, part: Workload) -> float:
        if isinstance(part, Compute):
            return part.seconds
        if isinstance(part, Collective):
            return self._startup_s + part.size_bytes * self._once(self._s_per_byte, part)
        times_s = [self.time_s(each) for each in part.parts]
        if isinstance(part, Parallel):
            return max(times_s, default=0.0)
        return sum(times_s) * (part.times if isinstance(part, Repeat) else 1)

    def load_s(self, part: Workload) -> float:
        """Its bytes' time on the narrowest cut, which nothing that runs beside it can share."""
        if isinstance(part, Collective):
            return part.size_bytes * self._once(self._least.load_s_per_byte, part)
        return sum(map(self.load_s, part.parts)) * (part.times if isinstance(part, Repeat) else 1)

    def _s_per_byte(self, step: Collective) -> float:
        return self._least.s_per_byte(step, self._cuts)

    def _once(self, per_byte: Callable[[Collective], float], step: Collective) -> float:
        key = per_byte.__name__, id(step.ranks), step.groups, step.kind
        if key not in self._known:
            self._known[key] = per_byte(step), step
        return self._known[key][0]


def _below_each_tier(fabric: Fabric) -> Iterator[np.ndarray]:
    """For each node, the part that it is in without the links above a level of switches."""
    upper_level = fabric.oriented_links()["upper_level"].to_numpy()
    for level in np.unique(upper_level[upper_level > 0])[:-1]:
        yield islands(fabric, upper_level <= level)


def _cut(fabric: Fabric, part: np.ndarray, rows: np.ndarray, rate_per_gbps: float, *, slowest: bool) -> Cut:
    ends, gbps = part[fabric.link_ends], fabric.links["capacity_gbps"].to_numpy()
    crosses = ends[:, 0] != ends[:, 1]
    used, part_of_rank, ranks = np.unique(part[rows], return_inverse=True, return_counts=True)
    each_gbps = np.bincount(ends[crosses].ravel(), gbps[crosses].repeat(2), len(part))[used]
    part_gbps = (each_gbps / ranks).min() * ranks.max() if slowest else each_gbps.max()
    return Cut(part_of_rank, max(1, part_gbps * rate_per_gbps))


def _most_together(parts: np.ndarray) -> int:
    """The most ranks that any group, a row, has in one part."""
    opens = np.diff(np.sort(parts, axis=1), axis=1, prepend=-1) != 0
    return int(np.diff(np.flatnonzero(opens), append=opens.size).max())


def _most_crossing(ends: np.ndarray) -> int:
    """The most sends, each a row, that leave one part or enter one."""
    crossing = ends[ends[:, 0] != ends[:, 1]]
    return max(int(np.bincount(side).max(initial=0)) for side in crossing.T)


def _of_exchange(spread: TokenSpread, ranks: int, together: int, in_domain: int) -> tuple[float, float]:
    """As `_shares`, where a token goes once to each domain that holds any of its experts."""
    width = np.bincount(np.arange(ranks) // in_domain)
    to_host, to_gpu = copies_to_hosts(spread, width, np.zeros_like(width))
    inside = (in_domain - 1) * to_gpu[0] * (ranks // in_domain)
    return inside / spread.experts_per_token, to_host.sum() * (1 - together / ranks) / spread.experts_per_token

"""Seeded synthetic incidents with known causes: a random fabric and job, harmless changes, and noise."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import workbench as wb
from data.generate.operations import DAYS, Cluster, Day, World

CAUSES = ("slow cable", "flapping cable", "noisy neighbour", "worse placement", "smaller job", "slow host")
TWO, HARMLESS, HEALTHY = "two at once", "only harmless changes", "nothing"
CASES = (*CAUSES, TWO, HARMLESS, HEALTHY)
FILES = ("cabling", "counters", "nccl-tests", "history")
# Counters name ports by number, so alone they name no host.
SUBSETS = [subset for size in range(1, 5) for subset in combinations(FILES, size) if subset != ("counters",)]
LEAST_EFFECT = 1.05
# The network that the diagnosis is told of, and how the cluster really routes. In the second, adaptive routing is off.
NETWORKS = [("infiniband", "adaptive")] * 3 + [("infiniband", "ecmp"), ("roce", "ecmp")]
_RUN_S = 7200


@dataclass(frozen=True)
class Planted:
    """A finding is this cause if it is of one of the `kinds`, and its subject has all the `words`."""

    kinds: tuple[str, ...]
    words: tuple[str, ...]
    shown_by: tuple[set[str], ...]

    def is_named(self, kind: str, subject: str) -> bool:
        is_nameless_neighbour = subject.startswith("other traffic")
        return kind in self.kinds and (set(self.words) <= set(re.findall(r"[\w-]+", subject)) or is_nameless_neighbour)


@dataclass(frozen=True)
class Trial:
    """One diagnosis. `given` has the kinds of file, and what else it was told."""

    case: str
    seed: int
    given: set[str]
    planted: list[Planted]
    found: Any

    @property
    def can_show(self) -> bool:
        return any(needed <= self.given for cause in self.planted for needed in cause.shown_by)

    @property
    def is_first(self) -> bool:
        return any(map(self._is_planted, self.found.causes.head(1).select("kind", "subject").rows()))

    @property
    def is_ruled_out(self) -> bool:
        cleared = self.found.ruled_out.select("kind", "subject").rows()
        # Traffic that was cleared without a name counts, unless other traffic is blamed.
        if ("noisy neighbour", "other jobs") in cleared and "noisy neighbour" not in self.found.causes["kind"]:
            cleared.append(("noisy neighbour", "other traffic"))
        return any(map(self._is_planted, cleared))

    @property
    def has_strong_innocent(self) -> bool:
        strong = self.found.causes.filter(confidence="strong").select("kind", "subject").rows()
        return not all(map(self._is_planted, strong))

    def _is_planted(self, finding: tuple[str, str]) -> bool:
        return any(cause.is_named(*finding) for cause in self.planted)


def trials(case: str, seed: int, subsets: list[tuple[str, ...]] = SUBSETS) -> Iterator[Trial]:
    """One incident, diagnosed from each subset of its files. What else is told is drawn anew for each."""
    random = np.random.default_rng([seed, CASES.index(case)])
    while not (incident := _incident(case, random)):
        pass
    world, network, days, planted = incident
    with TemporaryDirectory() as folder:
        slowdown = world.write(Path(folder), days, random)
        saved = {name: _read(Path(folder, name), network) for name in DAYS}
    for subset in subsets:
        told = {what for what in ("before", "workload", "place", "slowdown") if random.random() < 0.75}
        given, options = {*subset, *told}, {}
        if {"history", "before"} <= given:
            given |= {"place"}
        elif "slowdown" in told:
            options["slowdown"] = slowdown
        if case == HEALTHY and random.random() < 0.5:
            options["slowdown"] = 1.3
        if "place" in told and "history" in subset:
            options["job"] = "pretrain"
        elif "place" in told:
            hosts = {name: day.job_hosts for name, day in days.items()}
            options["hosts"] = hosts if "before" in told else hosts["after"]
        before, after = ([saved[name][kind] for kind in subset] for name in DAYS)
        step = world.step if "workload" in told else None
        found = wb.diagnose(before if "before" in told else None, after, step, **options, progress=False)
        yield Trial(case, seed, given, planted, found)


def _read(folder: Path, network: str) -> dict[str, Any]:
    return {
        "cabling": wb.read_fabric(folder / "ibnetdiscover.txt", network=network),
        "counters": wb.read_counters(*sorted(folder.glob("counters-*"))),
        "nccl-tests": wb.read_nccl_tests(folder / "nccl-pairs.log"),
        "history": wb.read_sacct(folder / "sacct.txt"),
    }


def _step(exchange_bytes: float, gradient_bytes: float, compute_s: float, ranks: list[str]) -> wb.Workload:
    steps = [wb.all_to_all(ranks, exchange_bytes, "pxn")] if exchange_bytes else []
    steps += [wb.all_reduce(ranks, gradient_bytes, "ring")] if gradient_bytes else []
    return wb.sequence(wb.compute(compute_s), *steps)


def _incident(case: str, random: np.random.Generator) -> tuple[World, str, dict[str, Day], list[Planted]] | None:
    """None if what was planted does not slow the job by `LEAST_EFFECT`."""

    def pick(items: Any) -> Any:
        return items[random.integers(len(items))]

    rails, hosts_per_unit = pick([(1, 4), (1, 8), (2, 6), (4, 4), (8, 4)])
    cluster = Cluster(pick([5, 6]), hosts_per_unit, rails, taper=pick([1, 2, 4]), pods=pick([1, 1, 2]))
    exchange, gradients = pick([(1, 0), (0, 1), (1, 1)]) * random.uniform([0.5e9, 1e9], [2e9, 4e9])
    network, routing = pick(NETWORKS)
    scatter, rounds = pick([(0.01, 1), (0.02, 1), (0.04, 2), (0.06, 5)])
    step = partial(_step, float(exchange), float(gradients), random.uniform(0.005, 0.1))
    world = World(cluster, 1.0, step, routing, network, int(random.integers(1000, 10**6)), scatter, rounds)

    # The job has the first half of two units. Other jobs have the second halves.
    units = [cluster.units[unit] for unit in random.permutation(len(cluster.units))]
    half = hosts_per_unit // 2
    before = Day(sorted(units[0][:half] + units[1][:half]))
    before.neighbours["tune"] = units[2][half:] + units[3][half:], random.uniform(0.2, 0.9)
    after = deepcopy(before)
    for day, name in ((before, "eval"), (after, "render")):
        day.neighbours[name] = units[4][half:], 0.5
        day.flaps = dict.fromkeys(cluster.ports_of([pick(units[4][half:])]), 1)  # A reboot.
    kinds = {TWO: pick(list(combinations(CAUSES, 2))), HARMLESS: (), HEALTHY: ()}.get(case, (case,))
    if {"worse placement", "smaller job"} <= set(kinds):
        return None
    if case != HEALTHY:
        _add_harmless_changes(cluster, units, before, after, pick, random)
    world.work = _RUN_S / world.run(before)[0]

    planted = []
    for kind in sorted(kinds, key=lambda kind: kind not in ("worse placement", "smaller job")):
        sound_s = world.run(after)[0]
        planted.append(_plant(kind, cluster, units, after, pick, random))
        if world.run(after)[0] < LEAST_EFFECT * max(sound_s, _RUN_S):
            return None
    return world, network, {"before": before, "after": after}, planted


def _add_harmless_changes(
    cluster: Cluster, units: list[list[str]], before: Day, after: Day, pick: Callable, random: np.random.Generator
) -> None:
    """New faults away from the job, old ones in it, and one change beside it."""
    away, own, beside = units[4][-1], units[0][0], [units[0][-1], units[1][-1]]
    if random.random() < 0.5:
        after.slow_ports[pick(cluster.ports_of([away]))] = 0.5
    elif random.random() < 0.5:
        after.slow_hosts[away] = 0.6
    if random.random() < 0.3:
        after.flaps[pick(cluster.ports_of([units[3][-1]]))] = 25
    if random.random() < 0.2:
        before.slow_hosts[own] = after.slow_hosts[own] = 0.85
    if random.random() < 0.2:
        port = pick(cluster.ports_of([own]))
        before.flaps[port] = after.flaps[port] = 5
    change = pick(["none", "old neighbour", "quiet neighbour", "move"])
    if change == "old neighbour":
        before.neighbours["embed"] = after.neighbours["embed"] = beside, 0.3
    elif change == "quiet neighbour":
        after.neighbours["notebook"] = beside, 0.0
    elif change == "move":
        after.job_hosts = sorted({*after.job_hosts, units[1][-1]} - {units[1][0]})


def _plant(
    kind: str, cluster: Cluster, units: list[list[str]], day: Day, pick: Callable, random: np.random.Generator
) -> Planted:
    """Changes the day. No fault is put on a host that has one."""
    half = len(units[0]) // 2
    if kind == "worse placement":
        spread = [unit[position] for position in range(half) for unit in units]
        day.job_hosts = sorted(spread[: len(day.job_hosts)])
        return Planted(("placement",), (), ({"cabling", "before", "place"},))
    if kind == "smaller job":
        day.job_hosts = day.job_hosts[::2]
        return Planted(("job size",), (), ({"before", "place"},))
    if kind == "noisy neighbour":
        day.neighbours["shuffle"] = units[0][half:-1] + units[1][half:-1], random.uniform(0.5, 0.95)
        return Planted((kind,), ("shuffle",), ({"cabling", "place", "counters"}, {"cabling", "place", "history"}))
    faulty = {cluster.peer[port][0].split()[0] for port in (*day.slow_ports, *day.flaps)} | set(day.slow_hosts)
    host = pick([host for host in day.job_hosts if host not in faulty] or day.job_hosts)
    if kind == "slow host":
        day.slow_hosts[host] = random.uniform(0.5, 0.8)
        return Planted((kind,), (host,), ({"nccl-tests", "place"},))
    port, is_uplink = pick(cluster.ports_of([host])), random.random() < 0.5
    if is_uplink:
        port = pick([near for near, far in cluster.peer.items() if near[0] == port[0] and far[0].startswith("spine")])
    words = (port[0], cluster.peer[port][0]) if is_uplink else (host,)
    if kind == "flapping cable":
        day.flaps[port] = int(random.integers(10, 40))
        return Planted((kind,), words, ({"cabling", "counters", "place"},))
    day.slow_ports[port] = pick([0.25, 0.5])
    if is_uplink:
        return Planted((kind,), words, ({"cabling", "place"},))
    # nccl-tests alone shows the host, and cannot tell that from its cable.
    return Planted((kind, "slow host"), words, ({"cabling", "place"}, {"nccl-tests", "place"}))

"""Adaptive routing beside the best split that a linear program finds, and its cost beside the ideal network's."""

import time
import tracemalloc
from functools import partial

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array, csgraph, eye_array, hstack, kron

import workbench as wb
from benchmarks.cases import CASES
from workbench.engine.local.driver import compile_kernel

FABRICS = {
    "two tiers": lambda: wb.clos(32, 8, 4, 2, latency_us=0),
    "three tiers": lambda: wb.clos(32, 4, leaves_per_pod=4, latency_us=0),
    "planes": lambda: wb.fat_tree(24, 8, gpus_per_host=1, planes=2, latency_us=0),
    "dragonfly": lambda: wb.dragonfly(5, 4, 2, 1, latency_us=0),
    "dragonfly+": lambda: wb.dragonfly(5, 3, 2, 2, spines_per_group=2, latency_us=0),
}


def damaged(fabric, random):
    """With up to 6 cables between switches slowed, and at most one of those dead."""
    between = np.flatnonzero(~fabric.links["tier"].str.starts_with("host").to_numpy())
    factor, hit = np.ones(fabric.links.height), random.choice(between, random.integers(1, 7), replace=False)
    factor[hit] = random.choice([0.1, 0.25, 0.5], len(hit))
    factor[hit[0]] *= random.integers(2)
    return fabric.with_capacity(fabric.links["capacity_gbps"].to_numpy() * factor)


def random_rows(fabric, random, *, is_even):
    """The source, target and bytes of a shift, a permutation or random pairs."""
    count = len(fabric.endpoints)
    source = np.arange(count)
    pattern = random.integers(3)
    if pattern == 2:
        source = random.integers(count, size=random.integers(4, 3 * count))
    target = (
        np.roll(source, random.integers(1, count)),
        random.permutation(count),
        random.integers(count, size=len(source)),
    )[pattern]
    size_bytes = np.full(len(source), 1e9) if is_even else random.lognormal(20, 1, len(source)).round()
    return [row for row in zip(source.tolist(), target.tolist(), size_bytes.tolist(), strict=True) if row[0] != row[1]]


def flows(fabric, rows):
    hosts = fabric.endpoints
    return wb.flows(
        [{"source": hosts[source], "target": hosts[target], "bytes": size} for source, target, size in rows]
    )


def best_s(fabric, rows):
    """The least time in which any split gets the bytes through, on a tree's shortest paths or a dragonfly's any."""
    tail, head = fabric.link_ends.ravel(), fabric.link_ends[:, ::-1].ravel()
    gbps, nodes, links = fabric.links["capacity_gbps"].to_numpy().repeat(2), fabric.nodes.height, len(tail)
    source, target, size_bytes = (np.array(column) for column in zip(*rows, strict=True))
    source, target = (fabric.node_rows(fabric.endpoints)[ends] for ends in (source, target))
    targets, commodity = np.unique(target, return_inverse=True)
    surplus = np.zeros((len(targets), nodes))
    np.add.at(surplus, (commodity, source), size_bytes * 8e-9)
    np.add.at(surplus, (commodity, target), size_bytes * -8e-9)
    leaving = coo_array((np.repeat([1.0, -1.0], links), (np.append(tail, head), np.tile(np.arange(links), 2))))
    is_shut = fabric.nodes["host"].is_not_null().to_numpy()[head] & (head != targets[:, None])
    if not fabric.name.startswith("dragonfly"):
        for shut, node in zip(is_shut, targets, strict=True):
            live = (gbps > 0) & ~shut
            back = coo_array((gbps[live], (head[live], tail[live])), shape=(nodes, nodes)).tocsr()
            hops = csgraph.shortest_path(back, unweighted=True, indices=node)
            shut |= hops[head] >= hops[tail]
    found = linprog(
        np.append(np.zeros(is_shut.size), 1),
        A_ub=hstack([kron(np.ones((1, len(targets))), eye_array(links)), coo_array(-gbps[:, None] / 1e3)]),
        b_ub=np.zeros(links),
        A_eq=hstack([kron(eye_array(len(targets)), leaving), coo_array((surplus.size, 1))]),
        b_eq=surplus.ravel(),
        bounds=np.column_stack([np.zeros(is_shut.size + 1), np.append(np.where(is_shut, 0, np.inf), np.inf)]),
    )
    return found.fun / 1e3


def nearness(name, count=40):
    """The job's time over the bound and over spray's, for equal flows and for sizes that spread about tenfold."""
    sound = FABRICS[name]()
    for is_even in (True, False):
        ratios = []
        for seed in range(count):
            random = np.random.default_rng([seed, is_even])
            fabric = damaged(sound, random)
            rows = random_rows(fabric, random, is_even=is_even)
            ours, sprayed = (wb.simulate(fabric, flows(fabric, rows), each, "ideal") for each in ("adaptive", "spray"))
            bound_s, busiest_s = best_s(fabric, rows), ours.jct_s * ours.links["utilization"].max()
            ratios.append((ours.jct_s / bound_s, busiest_s / bound_s, ours.jct_s / sprayed.jct_s))
        (middle, _, _), (worst, busiest, by_spray) = np.median(ratios, axis=0), np.max(ratios, axis=0)
        measured = f"median {middle:.3f}, worst {worst:.3f} (its busiest link {busiest:.3f}); {by_spray:.3f} of spray"
        label = f"{name}, {'equal' if is_even else 'uneven'} flows: time over the best split's"
        yield label, measured, "at most 1.01 of spray", by_spray <= 1.01


def _peer(case):
    fabric, table = case()
    return fabric, wb.flows(table)


SPEED_CASES = {name: partial(_peer, case) for name, case in CASES.items()} | {
    "direct all-to-all, 256 GPUs": lambda: (wb.fat_tree(32), wb.all_to_all(256, "1GB", "direct")),
    "direct all-to-all, 512 GPUs": lambda: (wb.fat_tree(64), wb.all_to_all(512, "1GB", "direct")),
    "20,000 arrivals on 8,192 hosts": lambda: (
        wb.fat_tree(8192, gpus_per_host=1),
        wb.arrivals(8192, count=20_000, per_s=1e6, size="10MB"),
    ),
}


def _uneven_all_to_all(hosts=256):
    fabric, random = wb.clos(hosts, 16, oversubscription=4), np.random.default_rng(0)
    pairs = np.transpose(np.nonzero(~np.eye(hosts, dtype=bool))).tolist()
    return fabric, flows(fabric, [(*pair, round(random.lognormal(16, 0.5))) for pair in pairs])


def _damaged_tree():
    fabric = wb.fat_tree(128, 32)
    slow = fabric.links.filter(tier="leaf-spine")["link"].sample(10, seed=0).to_list()
    return wb.scale_links(fabric, 0.5, links=slow), wb.all_to_all(1024, "1GB", "direct")


ADAPTIVE_CASES = {
    "uneven all-to-all of 256 at 4:1": _uneven_all_to_all,
    "all-to-all on 1,024 GPUs with 10 slow cables": _damaged_tree,
    "all-to-all on a dragonfly of 1,056": lambda: (wb.dragonfly(33, 8, 4, 4), wb.all_to_all(1056, "1GB", "direct")),
}


def cost(case, routing, transport):
    """The least CPU seconds of up to five runs, and the peak of the arrays' bytes. No run's fabric has known paths."""

    def run_s(fabric, workload):
        started_s = time.process_time()
        wb.simulate(fabric, workload, routing, transport, progress=False)
        return time.process_time() - started_s

    inputs, times_s = case(), []
    tracemalloc.start()
    run_s(*inputs)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    while len(times_s) < 5 and sum(times_s) < 0.5:
        times_s.append(run_s(*case()))
    return min(times_s), peak_bytes


def speed(name):
    """Both presets have one connection for each flow here, as the ideal transport has."""
    ideal_s, ideal_bytes = cost(SPEED_CASES[name], "ecmp", "ideal")
    for network, routing in (("infiniband", "adaptive"), ("roce", "ecmp")):
        time_s, peak_bytes = cost(SPEED_CASES[name], routing, network)
        slower, larger = time_s / ideal_s, peak_bytes / ideal_bytes
        measured = f"{time_s:.3f} s, {peak_bytes / 1e6:,.0f} MB: {slower:.2f}x and {larger:.2f}x the ideal network's"
        yield f"{name}, {network}", measured, "2x, 2x", max(slower, larger) <= 2


def costs():
    compile_kernel()
    for name in SPEED_CASES:
        yield from speed(name)
    for name, case in ADAPTIVE_CASES.items():
        time_s, peak_bytes = cost(case, "adaptive", "infiniband")
        yield f"{name}, infiniband", f"{time_s:.2f} s, {peak_bytes / 1e6:,.0f} MB", "", True


def measure():
    for name in FABRICS:
        yield from nearness(name)
    yield from costs()

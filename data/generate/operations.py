"""Writes the synthetic incident in data/operations/. Run it as `python data/generate/operations.py`.

The cluster is made up: hosts with eight HDR rails, in units that have a leaf for each rail, and uplinks of half the
hosts' capacity. A training job runs on Monday and again on Wednesday, and each day leaves the files that an operator
would save. `write_incident` plants any of `PLANTED` in between, amid noise that is the same whatever is planted:
timings scatter, hosts reboot, links count a few errors, other jobs come and go, and cables change far from the job.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import workbench as wb
from workbench.fabric.guids import cable_ends
from workbench.fabric.host_lists import compress_hosts
from workbench.formats.format import Content
from workbench.formats.registry import identify

FOLDER = Path(__file__).parent.parent / "operations"
PLANTED = ("half-rate cable", "flapping cable", "slow host", "scattered placement", "noisy neighbour")
HDR_GBPS, MOST_LOAD = 200.0, 0.95
SERVERS = {8: "dgx-a100", 4: "gb200"}
DAYS = {"before": datetime(2025, 3, 3, 8, tzinfo=UTC), "after": datetime(2025, 3, 5, 8, tzinfo=UTC)}
STEPS, WINDOW_S, STALL_S = 20_000, 1800, 10.0

Port = tuple[str, int]


@dataclass
class Day:
    """The truth about one day, which the files show only in part.

    A neighbour has hosts, and the share of its NICs' rate that it sends at. A slow port has the share that is left.
    """

    job_hosts: list[str]
    neighbours: dict[str, tuple[list[str], float]] = field(default_factory=dict)
    slow_ports: dict[Port, float] = field(default_factory=dict)
    flaps: dict[Port, int] = field(default_factory=dict)
    slow_hosts: dict[str, float] = field(default_factory=dict)


class Cluster:
    """With `pods`, each has spines of its own, and cores join those."""

    def __init__(self, units: int, hosts_per_unit: int, rails: int = 8, taper: int = 2, pods: int = 1) -> None:
        self.rails = rails
        self.hosts = [f"gpu{number:0{len(str(units * hosts_per_unit))}}" for number in range(units * hosts_per_unit)]
        self.units = [self.hosts[start : start + hosts_per_unit] for start in range(0, len(self.hosts), hosts_per_unit)]
        leaves = [f"leaf{unit}-{rail}" for unit in range(units) for rail in range(rails)]
        uplinks = max(1, hosts_per_unit // taper)
        spines = [f"spine{number}" for number in range(uplinks * pods)]
        cores = [f"core{number}" for number in range(2 * rails if pods > 1 else 0)]
        hcas = [f"{host} mlx5_{rail}" for host in self.hosts for rail in range(rails)]
        self.switches = [*leaves, *spines, *cores]
        # These GUIDs have the locally administered bit set, so they are no maker's.
        self.guid = {node: 0x0200000000100000 + 0x100 * number for number, node in enumerate([*self.switches, *hcas])}
        self.lid = {node: number for number, node in enumerate(self.guid, 1)}
        self.peer: dict[Port, Port] = {}
        for row, leaf in enumerate(leaves):
            hosts = self.units[row // rails]
            self.peer |= {(leaf, 1 + n): (f"{host} mlx5_{row % rails}", 1) for n, host in enumerate(hosts)}
            own_spines = spines[row // rails % pods * uplinks :][:uplinks]
            self.peer |= {(leaf, 21 + n): (spine, 1 + row) for n, spine in enumerate(own_spines)}
        for row, spine in enumerate(spines):
            self.peer |= {(spine, 61 + n): (core, 1 + row) for n, core in enumerate(cores)}
        self.peer |= {far: near for near, far in self.peer.items()}

    def endpoints(self, hosts: list[str]) -> list[str]:
        return [f"{host} mlx5_{rail}" for host in hosts for rail in range(self.rails)]

    def ports_of(self, hosts: list[str]) -> list[Port]:
        """The switches' ports that these hosts are cabled to."""
        return [self.peer[endpoint, 1] for endpoint in self.endpoints(hosts)]

    def ibnetdiscover(self, slow_ports: dict[Port, float]) -> str:
        lines, current = ["# Synthetic, in the shape of ibnetdiscover's output."], None
        for (node, port), (peer, peer_port) in sorted(
            self.peer.items(), key=lambda item: (self.lid[item[0][0]], item[0])
        ):
            if node != current:
                head = f'{self._id(node)}\t# "{node}"'
                lines += [
                    "",
                    f"Switch\t80 {head} base port 0 lid {self.lid[node]} lmc 0"
                    if node in self.switches
                    else f"Ca\t1 {head}",
                ]
                current = node
            rate = f"{4 * slow_ports.get((node, port), slow_ports.get((peer, peer_port), 1)):g}xHDR"
            own_lid = "" if node in self.switches else f"lid {self.lid[node]} lmc 0 "
            lines.append(f'[{port}]\t{self._id(peer)}[{peer_port}]\t# {own_lid}"{peer}" lid {self.lid[peer]} {rate}')
        return "\n".join(lines) + "\n"

    def _id(self, node: str) -> str:
        return f'"{"S" if node in self.switches else "H"}-{self.guid[node]:016x}"'


def training_step(ranks: list[str]) -> wb.Workload:
    """The job: compute, an exchange between experts, and the gradients' all-reduce."""
    exchange, gradients = wb.all_to_all(ranks, "256MiB", algorithm="pxn"), wb.all_reduce(ranks, "8GiB", "ring")
    return wb.sequence(wb.compute(0.1), exchange, gradients)


@dataclass
class World:
    """What holds on both days. `work` is the job's steps times its hosts, and `scatter` that of nccl-tests."""

    cluster: Cluster
    work: float
    step: Callable[[list[str]], wb.Workload] = training_step
    routing: str = "spray"
    transport: str = "ideal"
    hash_seed: int = 0
    scatter: float = 0.02
    rounds: int = 1
    _fabrics: dict[str, wb.Fabric] = field(default_factory=dict)

    def fabric(self, day: Day) -> wb.Fabric:
        if (cabling := self.cluster.ibnetdiscover(day.slow_ports)) not in self._fabrics:
            content = Content(cabling.encode(), "cabling")
            fabric, server = identify(content).reader(content), SERVERS.get(self.cluster.rails)
            self._fabrics[cabling] = wb.fill_hosts(fabric, server) if server else fabric
        return self._fabrics[cabling]

    def run(self, day: Day) -> tuple[float, np.ndarray]:
        """The job's run time among its neighbours, and the mean rate of all jobs on each directed link."""
        cluster, fabric = self.cluster, self.fabric(day)
        for host, share in day.slow_hosts.items():
            cables = fabric.links.filter(pl.col("source").str.starts_with(f"{host} "), tier="host-leaf")["link"]
            fabric = wb.scale_links(fabric, share, links=cables)
        streams = []
        for hosts, load in day.neighbours.values():
            # A job in two units sends from each to the other.
            shift = len(hosts) // 2
            pairs = zip(cluster.endpoints(hosts), cluster.endpoints(hosts[shift:] + hosts[:shift]), strict=True)
            streams += [{"source": source, "target": target, "rate_gbps": HDR_GBPS * load} for source, target in pairs]
        # A stream backs off from its own slow cable, which holds up no other.
        cable_gbps = dict(fabric.links.filter(tier="host-leaf").select("source", "capacity_gbps").rows())
        most_gbps = MOST_LOAD * pl.min_horizontal(pl.col("source", "target").replace_strict(cable_gbps))
        table = (
            pl.DataFrame(streams).with_columns(pl.col("rate_gbps").clip(0, most_gbps)).filter(pl.col("rate_gbps") > 0)
        )
        simulate = partial(wb.simulate, fabric, routing=self.routing, seed=self.hash_seed, progress=False)
        one_second = table.select("source", "target", bytes=pl.col("rate_gbps") * 1e9 / 8)
        other_gbps = _gbits(simulate(wb.flows(one_second), transport="ideal"))
        # Neighbours that collide slow down, so that they never fill a link.
        pace = min(1.0, MOST_LOAD / (other_gbps / fabric.links["capacity_gbps"].to_numpy().repeat(2)).max())
        background = wb.background(table.with_columns(pl.col("rate_gbps") * pace))
        job = simulate(self.step(cluster.endpoints(day.job_hosts)), transport=self.transport, background=background)
        job_gbps, (ports, links) = _gbits(job) / job.jct_s, _switch_ports(cluster, fabric)
        flaps = sum(day.flaps.get(port, 0) for port, link in zip(ports, links, strict=True) if job_gbps[link] > 0)
        running = 1 - STALL_S * flaps / WINDOW_S
        return self.work / len(day.job_hosts) * job.jct_s / running, job_gbps * running + other_gbps * pace

    def write(self, folder: Path, days: dict[str, Day], random: np.random.Generator) -> float:
        """Write each day's files into a folder of its name. Returns the slowdown that the run times show."""
        run_s, totals = {}, {}
        for name, day in days.items():
            true_s, gbps = self.run(day)
            run_s[name] = true_s * random.normal(1, 0.005)
            files = {
                "ibnetdiscover.txt": self.cluster.ibnetdiscover(day.slow_ports),
                "sacct.txt": _sacct(self.cluster, name, day, run_s[name]),
                "nccl-pairs.log": _pairwise_runs(self, day, random),
                **_telemetry(self.cluster, self.fabric(day), day, DAYS[name], gbps, totals, random),
            }
            (folder / name).mkdir(parents=True, exist_ok=True)
            for file, text in files.items():
                (folder / name / file).write_text(text)
        return run_s["after"] / run_s["before"]


def _gbits(run: wb.Result) -> np.ndarray:
    return run.links.select("forward_bytes", "reverse_bytes").to_numpy().ravel() * 8 / 1e9


def _switch_ports(cluster: Cluster, fabric: wb.Fabric) -> tuple[list[Port], np.ndarray]:
    """Each cabled port of a switch, and the directed link that leaves it."""
    ends = cable_ends(fabric).drop_nulls("port")
    ends = ends.with_columns(node=fabric.nodes["node"].gather(ends["row"]))
    ends = ends.filter(pl.col("node").is_in(cluster.switches))
    return ends.select("node", "port").rows(), ends["directed_link"].to_numpy()


def write_incident(
    folder: Path, planted: tuple[str, ...], seed: int, units: int = 8, hosts_per_unit: int = 16
) -> dict[str, object]:
    """Write `before` and `after` under `folder`. Returns what each planted cause concerns, and the true `slowdown`."""
    cluster, random = Cluster(units, hosts_per_unit), np.random.default_rng(seed)
    days, truth = _days(cluster, planted, random)
    slowdown = World(cluster, STEPS * len(days["before"].job_hosts)).write(folder, days, random)
    return truth | {"slowdown": slowdown, "job_hosts": days["before"].job_hosts}


def _days(cluster: Cluster, planted: tuple[str, ...], random: np.random.Generator) -> tuple[dict[str, Day], dict]:
    """The job has half of each of two units. The other halves stand idle unless a neighbour is planted there.

    On both days another job nearly fills the uplinks of two other units, which is what makes scattering costly.
    """
    units = [cluster.units[unit] for unit in random.permutation(len(cluster.units))]
    half = len(units[0]) // 2
    job, beside = sorted(units[0][:half] + units[1][:half]), units[0][half:] + units[1][half:]
    elsewhere = [host for unit in units[2:] for host in unit]

    def pick(items: list) -> object:
        return items[random.integers(len(items))]

    before, after = Day(job), Day(job)
    for day, small_job in ((before, "eval"), (after, "render")):
        day.neighbours = {
            "tune": (units[2][half:] + units[3][half:], 0.92),
            small_job: (units[2][half - 2 : half], 0.85),
        }
        # A reboot takes each cable of a host down once. A bad cable far from the job is not its problem.
        day.flaps = dict.fromkeys(cluster.ports_of([pick(elsewhere)]), 1)
    bystander = units[-1][-1]
    after.slow_ports = {pick(cluster.ports_of([bystander])): 0.5}
    slow_port, flapping_port, slow_host = pick(cluster.ports_of(job)), pick(cluster.ports_of(job)), pick(job)
    flaps, slow_share = int(random.integers(8, 20)), random.uniform(0.5, 0.75)

    truth: dict[str, object] = {}
    if "half-rate cable" in planted:
        after.slow_ports[slow_port] = 0.5
        truth["half-rate cable"] = cluster.peer[slow_port][0]
    if "flapping cable" in planted:
        after.flaps[flapping_port] = flaps
        truth["flapping cable"] = cluster.peer[flapping_port][0]
    if "slow host" in planted:
        after.slow_hosts[slow_host] = slow_share
        truth["slow host"] = slow_host
    if "scattered placement" in planted:
        # An equal part in every unit, so that most of its traffic crosses the spines, and meets other jobs there.
        spread = [host for unit in units for host in unit[: 2 * half // len(units)]]
        after.job_hosts = sorted(spread)
        truth["scattered placement"] = "pretrain"
    if "noisy neighbour" in planted:
        after.neighbours["shuffle"] = beside, 0.85
        truth["noisy neighbour"] = "shuffle"
    return {"before": before, "after": after}, truth


def _telemetry(
    cluster: Cluster,
    fabric: wb.Fabric,
    day: Day,
    start: datetime,
    gbps: np.ndarray,
    totals: dict,
    random: np.random.Generator,
) -> dict[str, str]:
    """Two readings of every switch port while the job runs. `totals` carries the counters from day to day."""
    ports, link = _switch_ports(cluster, fabric)
    storage_gbps = random.uniform(0, 0.02 * HDR_GBPS, len(gbps))
    full_gbps = fabric.links["capacity_gbps"].to_numpy().repeat(2)
    measured_gbps = np.minimum(gbps * random.normal(1, 0.02, len(gbps)) + storage_gbps, full_gbps)
    words = measured_gbps * 1e9 / 8 * WINDOW_S / 4
    flaps = np.array([day.flaps.get(port, 0) for port in ports])
    rises = np.stack(
        [
            words[link],
            words[link ^ 1],
            words[link] * (gbps[link] / HDR_GBPS) ** 4 * 0.01,
            flaps,
            random.poisson(0.05, len(link)) * random.integers(1, 30, len(link)) + 40 * flaps,
        ],
        axis=1,
    ).astype(np.int64)
    header = "timestamp,node_guid,port_num,PortXmitDataExtended,PortRcvDataExtended,PortXmitWaitExtended,"
    header += "LinkDownedCounterExtended,SymbolErrorCounterExtended"
    files = {}
    for reading in (1, 2):
        stamp = int((start + timedelta(seconds=reading * WINDOW_S)).timestamp()) * 10**6
        lines = []
        for port, rise in zip(ports, rises, strict=True):
            totals[port] = totals.get(port, 0) + rise * (reading == 2)
            lines.append(f"{stamp},0x{cluster.guid[port[0]]:016x},{port[1]}," + ",".join(map(str, totals[port])))
        files[f"counters-{reading}.csv"] = "\n".join([header, *sorted(lines)]) + "\n"
    return files


def _pairwise_runs(world: World, day: Day, random: np.random.Generator) -> str:
    """Each host with the next, and in later rounds with those further on. A ring has its slowest rail's rate."""
    hosts, rails = world.cluster.hosts, world.cluster.rails
    shares = day.slow_hosts | {world.cluster.peer[port][0].split()[0]: left for port, left in day.slow_ports.items()}
    pairs = [(host, hosts[(n + 1 + turn) % len(hosts)]) for turn in range(world.rounds) for n, host in enumerate(hosts)]
    lines = ["# Synthetic, in the shape of nccl-tests' output."]
    for pair in pairs:
        share = min(shares.get(host, 1.0) for host in pair)
        busbw = 0.93 * rails * HDR_GBPS / 8 * share * random.normal(1, world.scatter)
        lines.append("# Collective test starting: all_reduce_perf")
        lines += [
            f"#  Rank {rank:2} Group  0 Pid {900 + rank} on {pair[rank // rails]} device {rank % rails}"
            for rank in range(2 * rails)
        ]
        lines.append("#  size  count  type  redop  root" + "  time  algbw  busbw #wrong" * 2)
        for size in (2**32, 2**33):
            algbw = busbw * random.normal(1, 0.01) / (2 - 1 / rails)
            lines.append(
                f"{size} {size // 4} float sum -1"
                + f"  {size / algbw / 1e3:.0f} {algbw:.2f} {algbw * (2 - 1 / rails):.2f} 0" * 2
            )
    return "\n".join(lines) + "\n"


def _sacct(cluster: Cluster, name: str, day: Day, run_s: float) -> str:
    lines = ["JobID|JobName|User|Partition|State|Submit|Eligible|Start|End|ElapsedRaw|NodeList|AllocTRES"]
    jobs = {"pretrain": day.job_hosts} | {job: hosts for job, (hosts, _) in day.neighbours.items()}
    for number, (job, hosts) in enumerate(jobs.items(), 4100 if name == "before" else 4700):
        start, elapsed = DAYS[name], round(run_s) if job == "pretrain" else 86_400
        times = "|".join(
            f"{time:%Y-%m-%dT%H:%M:%S}Z" for time in (start, start, start, start + timedelta(seconds=elapsed))
        )
        tres = f"gres/gpu={cluster.rails * len(hosts)},node={len(hosts)}"
        lines.append(f"{number}|{job}|synthetic|gpu|COMPLETED|{times}|{elapsed}|{compress_hosts(hosts)}|{tres}")
    return "\n".join(lines) + "\n"


def write(folder: Path = FOLDER) -> dict[str, object]:
    return write_incident(folder, ("flapping cable", "slow host", "noisy neighbour"), seed=1, units=4, hosts_per_unit=8)


if __name__ == "__main__":
    print(write())

"""The model against congested hardware. `benchmarks.validation` prints these tables."""

from functools import cache

import numpy as np
import polars as pl

import workbench as wb
from tests.support import SAMPLES
from workbench.simulation.evaluate import Runner, evaluate
from workbench.units import BYTES_PER_S_PER_GBPS
from workbench.workload.collectives import collective

HASH_SEEDS = 400
NEIGHBOUR_BYTES = 2**21
STRENGTHS = np.append(0, np.geomspace(0.1, 1000, 81))
"""The values that the back-pressure term may be fitted to."""


def table_of(name: str) -> pl.DataFrame:
    return pl.read_csv(SAMPLES / f"congestion/{name}.csv", infer_schema_length=None)


def with_error(runs: pl.DataFrame, measured: str) -> pl.DataFrame:
    return runs.with_columns(error=pl.col("predicted") / pl.col(measured) - 1)


def median_error(runs: pl.DataFrame) -> float:
    return float(np.median(runs["error"].abs()))


@cache
def mccs_rows(seeds: int = HASH_SEEDS, **changes: float) -> pl.DataFrame:
    """The source forced a ring on two channels. A launch is a seed, and its time the median of a job's epochs."""
    fabric = wb.clos(4, 2, 2, 2, 50, gpus_per_host=2, nics_per_host=2, network="roce")
    transport, parts = wb.transport_preset("roce", **{"channels": 2} | changes), []

    def medians_us(result: wb.Result) -> np.ndarray:
        return result.steps.group_by("step").agg(pl.median("duration_s")).sort("step")["duration_s"].to_numpy() * 1e6

    for _, jobs in table_of("mccs-leaf-spine").group_by("setup", maintain_order=True):
        loops = [
            wb.repeat(collective(kind, ranks.split(), size_bytes, "ring"), epochs)
            for kind, ranks, size_bytes, epochs in jobs.select("collective", "ranks", "size_bytes", "epochs").rows()
        ]
        job = wb.Job(fabric, wb.parallel(*loops), transport=transport)
        launches = evaluate([job], Runner(progress=False), seeds=seeds, measure=medians_us)[0].checked().measured
        parts.append(jobs.with_columns(predicted=np.mean(launches, axis=0)))
    return with_error(pl.concat(parts), "mean_time_us")


def leonardo(**hosts: object) -> wb.Fabric:
    return wb.dragonfly(23, 18, 10, 22, spines_per_group=18, link_gbps=100, uplink_gbps=200, **hosts)


def leonardo_hosts(nodes: pl.DataFrame, cell: str) -> pl.Series:
    """Nodes under one leaf take its places in turn."""
    return nodes.select(
        180 * pl.col(cell) + 10 * pl.col("leaf") + pl.int_range(pl.len()).over(cell, "leaf")
    ).to_series()


@cache
def leonardo_rows(**changes: float) -> pl.DataFrame:
    """Every run on its own nodes, with default settings. The model knows nothing of the machine's other users."""
    fabric, nodes, parts = leonardo(gpus_per_host=4, gpu="A100"), table_of("leonardo-nodes"), []
    transport = wb.transport_preset("infiniband", **changes) if changes else None
    for (allocation,), own in table_of("leonardo-nccl").group_by("allocation", maintain_order=True):
        hosts = leonardo_hosts(nodes.filter(allocation=allocation).sort("position"), "cell").to_numpy()
        ranks = (4 * hosts[:, None] + np.arange(4)).ravel()
        steps = [collective(kind, ranks, size, "auto") for kind, size in own.select("collective", "size_bytes").rows()]
        ran = wb.simulate(fabric, wb.sequence(*steps), transport=transport, progress=False).steps
        parts.append(own.with_columns(ran["algorithm"], predicted=ran["duration_s"] * 1e6))
    return with_error(pl.concat(parts), "median_time_us")


@cache
def crab_fabric(system: str) -> wb.Fabric:
    """CRESCO8's cabling was not found: this is a tree with its ratio and rate."""
    if system == "leonardo":
        return leonardo(nics_per_host=2)
    return wb.fat_tree(800, link_gbps=200, gpus_per_host=1, oversubscription=40 / 24)


def crab_ranks(run: dict) -> tuple[list[int], list[int]]:
    """The victim's hosts, and the neighbour's. CRESCO8's are taken to be cabled in the order of their names."""
    nodes = table_of("crab-placements").filter(placement=run["placement"]).sort("role", "rank")
    if run["system"] == "leonardo":
        hosts = leonardo_hosts(nodes.cast({"group": pl.Int64}), "group")
    else:
        hosts = nodes["node"].str.extract(r"(\d+)$").cast(pl.Int64)
    return hosts.filter(nodes["role"] == "victim").to_list(), hosts.filter(nodes["role"] != "victim").to_list()


def crab_jobs(run: dict) -> tuple[wb.Workload, wb.Workload]:
    """MPI's algorithms, as the programs force them."""
    victims, others = crab_ranks(run)
    victim = collective(
        run["victim"], victims, run["size_bytes"], "ring" if run["victim"] == "all_gather" else "direct"
    )
    size_bytes = NEIGHBOUR_BYTES * len(others)
    if run["neighbour"] == "incast":
        return victim, wb.gather(others, size_bytes)
    return victim, wb.all_to_all(others, size_bytes, "direct")


@cache
def crab_rows() -> pl.DataFrame:
    """Leonardo's slowdowns. The neighbour is one long round, which outlasts the victim as its endless loop does."""
    runs = table_of("crab-neighbours").filter(pl.col("neighbour") != "none", system="leonardo")
    fabric, slowdowns, warned = crab_fabric("leonardo"), [], []
    for run in runs.rows(named=True):
        victim, neighbour = crab_jobs(run)
        endless = collective(neighbour.kind, neighbour.ranks, 1e3 * neighbour.size_bytes, "direct")
        together = wb.simulate(fabric, wb.parallel(victim, endless), progress=False)
        slowdowns.append(together.step_totals["total_s"][0] / wb.simulate(fabric, victim, progress=False).jct_s)
        warned.append(any(each.code == "congestion-spreading" for each in together.warnings))
    return with_error(runs.with_columns(predicted=pl.Series(slowdowns), warned=pl.Series(warned)), "slowdown")


def held_back(run: dict) -> np.ndarray:
    """The victim's slowdown for each of `STRENGTHS`, under a back-pressure term that the model does not have.

    A link between switches keeps 1 / (1 + strength x excess / capacity) of its rate, where the excess is what the
    incast's senders offer it beyond what their receiver takes.
    """
    fabric = crab_fabric(run["system"])
    victim, incast = (wb.simulate(fabric, job, progress=False) for job in crab_jobs(run))
    between_switches = ~victim.links["tier"].str.contains("host")
    own_bytes, incast_bytes = (
        result.links.filter(between_switches).select("forward_bytes", "reverse_bytes").to_numpy().ravel()
        for result in (victim, incast)
    )
    capacity_gbps = victim.links.filter(between_switches)["capacity_gbps"].to_numpy().repeat(2)
    senders = run["victim_ranks"] - 1
    excess_gbps = (senders - 1) * incast_bytes / incast.jct_s / BYTES_PER_S_PER_GBPS
    kept_gbps = capacity_gbps / (1 + STRENGTHS[:, None] * excess_gbps / capacity_gbps)
    busy_s = (own_bytes / BYTES_PER_S_PER_GBPS / kept_gbps).max(axis=1)
    return np.maximum(busy_s / victim.jct_s, 1)


@cache
def back_pressure_rows() -> pl.DataFrame:
    """Each size of job on Leonardo takes the strength that suits the other two, and CRESCO8 that of all three."""
    runs = table_of("crab-neighbours").filter(pl.col("system") != "lumi", neighbour="incast")
    slowdowns = np.array([held_back(run) for run in runs.rows(named=True)])
    misses = np.abs(np.log(slowdowns / runs["slowdown"].to_numpy()[:, None]))
    is_leonardo, nodes = (runs["system"] == "leonardo").to_numpy(), runs["nodes"].to_numpy()
    seen = is_leonardo & ~(is_leonardo[:, None] & (nodes[:, None] == nodes))
    fitted = (seen @ misses).argmin(axis=1)
    predicted = slowdowns[np.arange(runs.height), fitted]
    runs = runs.with_columns(strength=STRENGTHS[fitted], predicted=predicted, plain=slowdowns[:, 0])
    return with_error(runs, "slowdown").with_columns(plain_error=pl.col("plain") / pl.col("slowdown") - 1)

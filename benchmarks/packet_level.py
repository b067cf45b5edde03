"""Routing and flow times against packet-level runs of htsim. `benchmarks.validation` prints these tables."""

from functools import cache

import numpy as np
import polars as pl

import workbench as wb
from tests.support import SAMPLES

HOSTS_PER_LEAF = 16
HASH_SEEDS = 20
LOADS = (30, 60, 80)
SIZE_CLASSES = {"under 100 kB": (0, 1e5), "100 kB to 1 MB": (1e5, 1e6), "over 1 MB": (1e6, np.inf)}
CASE = ["pattern", "hosts", "oversubscription", "transport", "queues"]


def fabric_of(hosts: int, ratio: int, uplink_factor: float = 1.0) -> wb.Fabric:
    fabric = wb.clos(hosts, HOSTS_PER_LEAF, HOSTS_PER_LEAF // ratio, ratio, link_gbps=100)
    if uplink_factor == 0:
        return wb.fail_links(fabric, "leaf0--spine0")
    return wb.scale_links(fabric, uplink_factor, links="leaf0--spine0")


def transport_of(queues: str) -> wb.Transport:
    """NDP has no preset, and takes that of EQDS. A lossless run resends nothing, so congestion costs it nothing."""
    return wb.transport_preset("eqds") if queues == "trim" else wb.transport_preset("eqds", congestion_loss=0)


def last_finish_us(run: dict, routing: str, seed: int = 0) -> float:
    fabric = fabric_of(run["hosts"], run["oversubscription"], run["uplink_factor"])
    rank = np.arange(run["hosts"])
    if run["pattern"] == "shift_leaf":
        source, target = rank, np.roll(rank, -HOSTS_PER_LEAF)
    else:
        source, target = np.nonzero(rank[:, None] != rank)
    hosts = np.array(fabric.endpoints)
    flows = pl.DataFrame({"source": hosts[source], "target": hosts[target]}).with_columns(bytes=run["bytes_per_flow"])
    return wb.simulate(fabric, wb.flows(flows), routing, transport_of(run["queues"]), seed, progress=False).jct_s * 1e6


@cache
def spread_rows() -> pl.DataFrame:
    """The runs that spread packets, with the errors of `"adaptive"` and of `"spray"` on each."""
    runs = pl.read_csv(SAMPLES / "packet-level/routing.csv").filter(pl.col("routing") != "ecmp")
    for routing in ("adaptive", "spray"):
        times_us = pl.Series([last_finish_us(run, routing) for run in runs.rows(named=True)])
        runs = runs.with_columns((times_us / pl.col("last_finish_us") - 1).alias(f"{routing}_error"))
    return runs


def hashed_rows() -> pl.DataFrame:
    """No seed of ours matches htsim's, so each case compares the range and the mean over seeds."""
    runs = pl.read_csv(SAMPLES / "packet-level/routing.csv").filter(routing="ecmp")
    cases = runs.group_by(CASE, maintain_order=True).agg(
        pl.first("uplink_factor", "bytes_per_flow"), packet_us="last_finish_us"
    )
    ours = [[last_finish_us(case, "ecmp", seed) for seed in range(HASH_SEEDS)] for case in cases.rows(named=True)]
    cases = cases.with_columns(model_us=pl.Series(ours))
    return cases.with_columns(error=pl.col("model_us").list.mean() / pl.col("packet_us").list.mean() - 1)


def arrival_rows() -> pl.DataFrame:
    """For each load and class of sizes, the errors of the median and the 99th percentile of flow times."""
    fabric, rows = fabric_of(128, 2), []
    hosts = pl.Series(fabric.endpoints)
    for load in LOADS:
        flows = pl.read_csv(SAMPLES / f"packet-level/arrivals-{load}.csv.gz")
        table = flows.select("bytes", start_s=pl.col("start_us") / 1e6).with_columns(
            source=hosts[flows["source"]], target=hosts[flows["target"]]
        )
        result = wb.simulate(fabric, wb.flows(table), "spray", transport_of("trim"), progress=False)
        flows = flows.with_columns(model_us=result.flows["fct_s"] * 1e6)
        for sizes, (least, most) in SIZE_CLASSES.items():
            part = flows.filter(pl.col("bytes").is_between(least, most, closed="left"))
            packet_us, model_us = (np.percentile(part[name], [50, 99]) for name in ("fct_us", "model_us"))
            median, tail = model_us / packet_us - 1
            rows.append((load, sizes, part.height, packet_us[0], median, packet_us[1], tail))
    columns = ["load", "sizes", "flows", "median_us", "median_error", "tail_us", "tail_error"]
    return pl.DataFrame(rows, schema=columns, orient="row")

"""Serving: expert exchanges and cache transfers against measurements, DeepSeek's decode unit, and speed."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
from scipy.optimize import least_squares

import workbench as wb
from tests.support import SAMPLES
from workbench.units import S_PER_US
from workbench.workload.types import Collective, Overheads

NO_OVERHEADS = Overheads(0.0, 0.0)
_SLOW = 1e-3
# Where each kernel's fit starts, and the overheads that its unknowns stand for.
_UNKNOWNS = {
    "low-latency": ([1, 1, 0.99, 0.99], Overheads),
    "normal": ([1, 0.99, 0.01], lambda us, scale_up_share, unhidden: Overheads(us, us, 1.0, scale_up_share, unhidden)),
}


def exchange_rows(kernel: str) -> list[dict]:
    rows = pl.read_csv(SAMPLES / "serving/deepep.csv", infer_schema_length=None)
    return rows.filter(pl.col("nic").ne_missing("EFA"), kernel=kernel).to_dicts()


@cache
def _hosts(ranks: int, gpu: str, has_scale_up: bool) -> wb.Fabric:
    return wb.fat_tree(ranks // 8, gpu=gpu, scale_up_gbps=None if has_scale_up else 0)


def exchange_of(row: dict) -> tuple[wb.Fabric, Collective]:
    """Hosts that a source does not name are taken to be H100s with 400 Gb/s a GPU."""
    step = wb.expert_exchange(
        row["ranks"],
        tokens=row["tokens"],
        hidden=row["hidden"],
        experts_per_token=row["topk"],
        value_bytes=1 if row["dtype"] == "fp8" else 2,
        kernel=row["kernel"],
    )
    return _hosts(row["ranks"], row["gpu"] or "H100", row["note"] != "every copy by RDMA"), step


def measured_s(row: dict) -> float:
    """Where a source gives only a bandwidth, the time follows from the copies that it counts."""
    if row["latency_us"] is not None:
        return row["latency_us"] * S_PER_US
    targets, most = (row["ranks"] // 8, 4) if row["bandwidth_over"] == "rdma" else (8, 8)
    copies = min(most, targets * (1 - (1 - 1 / targets) ** row["topk"]))
    each_bytes = row["hidden"] * (1 + 1 / 32 if row["dtype"] == "fp8" else 2)
    return row["tokens"] * copies * each_bytes / row["bandwidth_gb_s"] / 1e9


def _simulated_s(row: dict, **changes: object) -> float:
    fabric, step = exchange_of(row)
    return wb.simulate(fabric, replace(step, **changes), progress=False).jct_s


def _terms(row: dict) -> tuple[float, float, float, bool]:
    """The transport's latency, the time on the NICs and on the scale-up links, and whether it leaves a host."""
    latency_s = _simulated_s(row, size_bytes=0.0, overheads=NO_OVERHEADS)
    on_nics_s, inside_s = (
        _SLOW * (_simulated_s(row, overheads=NO_OVERHEADS._replace(**{share: _SLOW})) - latency_s)
        for share in ("nic_share", "scale_up_share")
    )
    return latency_s, on_nics_s, inside_s, row["ranks"] > 8 or row["note"] == "every copy by RDMA"


def fitted(kernel: str, terms: np.ndarray, times_s: np.ndarray) -> Overheads:
    """A robust fit, which starts from no overheads: what the rows cannot tell stays there."""
    latency_s, on_nics_s, inside_s, leaves_host = terms.T
    start, overheads_of = _UNKNOWNS[kernel]

    def errors(given: np.ndarray) -> np.ndarray:
        costs = overheads_of(*given)
        quicker_s, slower_s = np.sort([on_nics_s / costs.nic_share, inside_s / costs.scale_up_share], axis=0)
        kernel_s = np.where(leaves_host, costs.across_us, costs.inside_us) * S_PER_US
        return np.log((latency_s + kernel_s + slower_s + costs.unhidden_share * quicker_s) / times_s)

    is_time = np.array(start) >= 1
    bounds, scale = (0, np.where(is_time, np.inf, 1)), np.where(is_time, 50, 1)
    return overheads_of(*least_squares(errors, start, bounds=bounds, loss="cauchy", f_scale=0.1, x_scale=scale).x)


def exchange_errors(kernel: str) -> tuple[pl.DataFrame, Overheads]:
    """Each row's error with constants from the other rank counts, and with the product's; and the fit to all rows."""
    rows = exchange_rows(kernel)
    terms, times_s = np.array([_terms(row) for row in rows]), np.array([measured_s(row) for row in rows])
    ranks = np.array([row["ranks"] for row in rows])
    unseen = {count: fitted(kernel, terms[ranks != count], times_s[ranks != count]) for count in set(ranks)}
    errors = {
        "unseen": np.array([_simulated_s(row, overheads=unseen[row["ranks"]]) for row in rows]) / times_s - 1,
        "seen": np.array([_simulated_s(row) for row in rows]) / times_s - 1,
    }
    return pl.DataFrame({"ranks": ranks, **errors}), fitted(kernel, terms, times_s)

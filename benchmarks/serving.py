"""Serving: expert exchanges and cache transfers against measurements, DeepSeek's decode unit, and speed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
from scipy.optimize import least_squares

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import timed
from tests.support import ROOT, SAMPLES
from workbench.notices import gathering_warnings
from workbench.units import S_PER_US
from workbench.workload.serving.traffic import KV_TRANSFER
from workbench.workload.types import Collective, Overheads

LLAMA3_70B = wb.ModelShape(80, 8192, 28672, sequence=8192, vocabulary=128_256, key_value_share=8 / 64)
QWEN3_8B = wb.ModelShape(36, 4096, 12288, sequence=32768, vocabulary=151_936, key_value_share=8 / 32)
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


def transfer_s(tokens: int, overheads: Overheads = KV_TRANSFER) -> float:
    """Of Qwen3-8B's cache between two H800 hosts, whose eight RoCE NICs have 200 GB/s together."""
    request = {"arrival_s": [0], "prompt_tokens": [tokens], "output_tokens": [1]}
    served = wb.serving(QWEN3_8B, request, gpu="H800", prefill={"tensor": 8}, decode={"tensor": 8})
    served = served._with_traffic(lambda step: replace(step, overheads=step.overheads and overheads))
    fabric = wb.fat_tree(2, link_gbps=200, gpu="H800", network="roce")
    return wb.serving_summary(wb.simulate(fabric, served))["kv_transfer_s"].item()


def transfer_errors() -> np.ndarray:
    """For each row from 100 MB up, with a fixed time and a share of the rate that are fitted to the other rows."""
    rows = pl.read_csv(SAMPLES / "serving/kv-transfer.csv")
    tokens, times_s = rows["tokens"].to_numpy(), rows["transfer_ms"].to_numpy() / 1000
    bare_s, errors = np.array([transfer_s(int(each), NO_OVERHEADS) for each in tokens]), []
    for row in np.flatnonzero(tokens * QWEN3_8B.kv_bytes_per_token() >= 100e6):
        others_s = np.delete(times_s, row)
        slowdown, fixed_s = np.polyfit(np.delete(bare_s, row), others_s, 1, w=1 / others_s)
        unseen = Overheads(0.0, fixed_s / S_PER_US, nic_share=1 / slowdown)
        errors.append(transfer_s(int(tokens[row]), unseen) / times_s[row] - 1)
    return np.array(errors)


def decode_unit_tokens_per_s(batch: int, *, overlap: bool) -> float:
    """A host's output in DeepSeek's unit of 18 hosts, while every GPU has `batch` requests of the mean context."""
    model = wb.read_training_step(ROOT / "data/training/deepseek-v3.yaml").job.model
    # Only decode is scored. Tiny prompts fill its batch at once, and their context has the published mean of 4,989.
    requests = {"arrival_s": np.zeros(144 * batch), "prompt_tokens": 1, "output_tokens": 2 * 4988}
    unit = {"expert": 144, "redundant_experts": 32, "batch": batch, "overlap": overlap}
    roomy = wb.gpu_preset("H800", memory_gb=171)  # Caches that all grow together end at twice their mean.
    served = wb.serving(model, requests, gpu=roomy, precision="fp8", prefill={"expert": 32}, decode=unit)
    with gathering_warnings():  # Requests that all arrive at once are an overload.
        times = wb.serving_summary(wb.simulate(wb.fat_tree(22, gpu="H800"), served, progress=False))
    return 8 * batch / times["tpot_s"].median()


def _serving_s(copies: int) -> float:
    """Azure's conversations, laid end to end, at ten times their rate on 256 GPUs across a 4:1 tier."""
    once = wb.read_requests(SAMPLES / "serving/azure-conv.csv").with_columns(pl.col("arrival_s") / 10)
    span_s = once["arrival_s"].max()
    requests = pl.concat(once.with_columns(pl.col("arrival_s") + copy * span_s) for copy in range(copies))
    fabric, pool = wb.fat_tree(32, hosts_per_leaf=16, oversubscription=4), {"instances": 16, "tensor": 8}

    def run() -> pl.DataFrame:
        served = wb.serving(LLAMA3_70B, requests, prefill=pool, decode=pool)
        return wb.serving_summary(wb.simulate(fabric, served, progress=False))

    return timed(run)[0]


def measure() -> Iterator[Figure]:
    for kernel in _UNKNOWNS:
        errors, constants = exchange_errors(kernel)
        unseen, seen = (errors[name].abs().median() for name in ("unseen", "seen"))
        counts = errors.group_by("ranks").agg(pl.col("unseen").abs().median()).sort("ranks").rows()
        what = f"The {kernel} kernel's median error over {errors.height} rows"
        each = ", ".join(f"{error:.0%} at {ranks} ranks" for ranks, error in counts)
        yield f"{what}, each rank count unseen", f"{unseen:.1%} ({each})", "15%", unseen <= 0.15
        fit = ", ".join(f"{name} {value:.2f}" for name, value in constants._asdict().items())
        yield "The same with the product's constants, which saw them", f"{seen:.1%} ({fit})", "", True
    worst = np.abs(transfer_errors()).max()
    yield "Cache transfers from 100 MB, each row unseen: the worst error", f"{worst:.1%}", "15%", worst <= 0.15
    for overlap in (False, True):
        rate = decode_unit_tokens_per_s(88, overlap=overlap)
        what = f"DeepSeek's decode unit with 88 requests a GPU and overlap={overlap}"
        yield what, f"{rate:,.0f} tokens/s a host", "14,800 within 25%", abs(rate / 14_800 - 1) <= 0.25
    once_s, tenfold_s = _serving_s(1), _serving_s(10)
    yield "2,000 requests on 256 GPUs", f"{once_s:.1f} s", "10 s", once_s <= 10
    yield "20,000 requests", f"{tenfold_s / once_s:.1f} times as long", "15 times", tenfold_s <= 15 * once_s


if __name__ == "__main__":
    print_figures(measure())

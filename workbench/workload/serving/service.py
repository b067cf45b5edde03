"""`wb.serving`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.display import summary_html
from workbench.errors import WorkbenchError, choose
from workbench.files import is_path
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, merged
from workbench.tables import TableLike
from workbench.units import format_seconds
from workbench.wording import counted
from workbench.workload.experts import USUAL_NODES_PER_TOKEN
from workbench.workload.serving.plan import planned
from workbench.workload.serving.pool import checked_pool, placed
from workbench.workload.serving.requests import checked_requests
from workbench.workload.serving.roofline import Roofline
from workbench.workload.serving.traffic import PoolTraffic
from workbench.workload.training.gpus import Gpu, gpu_preset
from workbench.workload.training.shape import ModelShape
from workbench.workload.types import Graph

PACED = assumption(
    "serving-job-time",
    "A trace's job time is mostly the time over which its requests arrive, so it hardly depends on the fabric.",
    "Judge latency by wb.serving_summary. To rank fabrics by job time, give every request an arrival_s of 0.",
)
_MOST_STEPS_OF_A_REQUEST = 9


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Serving(Graph):
    """What `wb.serving` returns. `Plan` explains `requests` and `spells`."""

    prefill: Roofline
    decode: Roofline
    requests: pl.DataFrame
    spells: pl.DataFrame

    @property
    def gpus(self) -> int:
        return self.prefill.pool.gpus + self.decode.pool.gpus

    def describe(self) -> str:
        span_s = float(np.ptp(self.requests["arrival_s"].to_numpy()))
        arriving = f" over {format_seconds(span_s)}" if span_s else ""
        pools = f"{self.prefill.pool.gpus:,} prefill and {self.decode.pool.gpus:,} decode GPUs"
        return f"serving {counted(self.requests.height, 'request')}{arriving} on {pools}"

    def _repr_html_(self) -> str:
        rows = [
            {
                "role": each.pool.role,
                **{name: getattr(each.pool, name) for name in ("instances", "tensor", "expert")},
                "weights_gb": each.held_bytes / 1e9,
                "cache_room_gb": each.room_bytes / 1e9,
            }
            for each in (self.prefill, self.decode)
        ]
        return summary_html("Workload", self.describe(), pl.DataFrame(rows), self.notices)


def serving(
    model: ModelShape,
    requests: TableLike,
    *,
    prefill: Mapping[str, Any],
    decode: Mapping[str, Any],
    gpu: Gpu | str = "H100",
    precision: str = "bf16",
    kv_bytes: float = 2,
    nodes_per_token: int | None = USUAL_NODES_PER_TOKEN,
    name: str = "serving",
) -> Serving:
    """Requests queue for a prefill instance, send their cache to a decode instance, and decode there in batches.

    Args:
        model: A `wb.ModelShape`. Its `sequence` is not used.
        requests: A table with `arrival_s`, `prompt_tokens` and `output_tokens`, as from `wb.read_requests`.
        prefill, decode: Each a dict with any of these keys. `instances`. `tensor`, the GPUs that share a request.
            `expert`, the GPUs that share one set of experts; they are then the instance, with data-parallel attention.
            `redundant_experts`, held twice so that the count divides. `overlap`, for two microbatches that hide each
            other's traffic. `ranks`, the endpoints, instance by instance; by default prefill has the first and decode
            the next, unless decode's instances would then straddle hosts of 8. For decode, `batch`: the most requests
            of a tensor group at once, 256 by default.
        gpu: A name such as `"H100"`, or a `wb.Gpu`.
        precision: Of the weights, and of tokens on their way to experts: `"bf16"`, `"fp16"` or `"fp8"`.
        kv_bytes: The size of one value of the cache.
        nodes_per_token: As for `wb.expert_exchange`, in prefill.
        name: Its name in results.

    Returns:
        A workload, which ends with the last token. `wb.serving_summary` gives each request's times from its result.

    >>> llama = wb.ModelShape(80, 8192, 28672, sequence=8192, key_value_share=8 / 64)
    >>> requests = {"arrival_s": [0, 0.5], "prompt_tokens": 4096, "output_tokens": 100}
    >>> wb.serving(llama, requests, prefill={"tensor": 8}, decode={"instances": 2, "tensor": 4}).describe()
    'serving 2 requests over 500 ms on 8 prefill and 8 decode GPUs'
    """
    if not isinstance(model, ModelShape):
        raise WorkbenchError(
            f"Expected a wb.ModelShape, not {type(model).__name__}. wb.read_model_config reads a config.json."
        )
    if is_path(requests):
        raise WorkbenchError(f"Give the requests as a table. wb.read_requests({str(requests)!r}) reads that file.")
    table = checked_requests(requests).select("arrival_s", "prompt_tokens", "output_tokens")
    check_limit("steps", _MOST_STEPS_OF_A_REQUEST * table.height, f"Serving {table.height:,} requests")
    gpu, precision = gpu_preset(gpu), choose(precision, ("bf16", "fp16", "fp8"), "precision")
    if precision == "fp8" and not gpu.fp8_tflops:
        raise WorkbenchError(f"The {gpu.name} has no FP8. Use precision='bf16', or another GPU.")
    kv_bytes = number(kv_bytes, "kv_bytes", positive=True)
    limit = None if nodes_per_token is None else whole_number(nodes_per_token, "nodes_per_token")
    checked = [checked_pool("prefill", prefill, model), checked_pool("decode", decode, model)]
    pools = [pool for pool, _ in checked]
    given = [ranks for _, ranks in checked]
    ranks, gpus = placed(pools, given), sum(pool.gpus for pool in pools)
    first, second = (Roofline(model, gpu, pool, precision, kv_bytes) for pool in pools)
    first.check_memory(table.select(pl.max("prompt_tokens")).item())
    second.check_memory(table.select((pl.col("prompt_tokens") + pl.col("output_tokens")).max()).item())
    plan = planned(table, PoolTraffic(first, ranks[0], limit), PoolTraffic(second, ranks[1], limit), pl.concat(ranks))
    return Serving(
        name=name,
        members=tuple(plan.parts.values()),
        keys=tuple(plan.parts),
        edges=np.array(plan.edges, np.int64),
        turn=np.arange(len(plan.parts)),
        notices=merged(
            plan.notices, model.notices, _assumptions(first, second), [PACED] * (table["arrival_s"].n_unique() > 1)
        ),
        prefill=first,
        decode=second,
        requests=plan.requests,
        spells=plan.spells,
        _job_gpus=gpus,
        _movable_ranks=range(gpus if all(each is None for each in given) else 0),
    )


def _assumptions(prefill: Roofline, decode: Roofline) -> Iterator[Notice]:
    gpu = prefill.gpu
    yield assumption(
        "roofline",
        f"Serving computes at a roofline: {gpu.matrix_efficiency:.0%} of the {gpu.name}'s BF16 peak, "
        f"{gpu.fp8_efficiency:.0%} of its FP8 peak and {gpu.memory_efficiency:.0%} of its HBM rate, with no time for "
        "the scheduler, sampling or kernel launches.",
        "wb.gpu_preset changes these shares.",
    )
    yield assumption(
        "serving-scheduler",
        "Each tensor group prefills one whole prompt at a time, with no prefix cache, and sends its cache afterwards. "
        "Decode instances take requests in turn, and batch them as far as their memory allows.",
    )
    if prefill.pool.tensor > 1 or decode.pool.tensor > 1:
        text = "Tensor sums run as NCCL's do. A server's own kernel for small sums makes a decode step quicker."
        yield assumption("nccl-sums", text)
    if prefill.pool.expert > 1 or decode.pool.expert > 1:
        yield assumption(
            "expert-balance",
            "Tokens go to the experts evenly. A prefill takes the compute that it would with its whole instance busy.",
        )

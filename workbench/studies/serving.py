"""`wb.serving_summary`: what each request waited for."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.notices import Notice, raise_warnings
from workbench.simulation.job import Job
from workbench.simulation.part_times import PartTimes, part_times
from workbench.simulation.result import Result
from workbench.studies.limits.training_timeline import as_result
from workbench.tables import Column, Schema
from workbench.workload.serving.batching import StepTraffic, decoded
from workbench.workload.serving.overload import overloads
from workbench.workload.serving.requests import REQUESTS
from workbench.workload.serving.service import Serving

_JOB = Column("job", pl.String, "the name of its serving workload")
_TIMES = (
    Column("ttft_s", pl.Float64, "the time to first token: from arrival until decode takes it", required=True),
    Column("ttft_network_s", pl.Float64, "the network's part: its prefill's exposed traffic, and kv_transfer_s"),
    Column("tpot_s", pl.Float64, "the mean time of each later token; null if there is none"),
    Column("tpot_network_s", pl.Float64, "the network's part: the exposed tensor and expert traffic of a step"),
    Column("queue_s", pl.Float64, "the wait for a prefill instance"),
    Column("prefill_s", pl.Float64, "its prefill, with that one's traffic"),
    Column("kv_transfer_s", pl.Float64, "its cache's transfer, from the first byte to the last"),
    Column("decode_queue_s", pl.Float64, "the wait for the running step to end, and for room in the batch"),
)
SERVED = Schema(
    "wb.serving_summary()",
    "a request, in the order given",
    _JOB,
    Column("request", pl.Int64, "its row in the table of requests"),
    *(Column(each.name, each.dtype, each.meaning) for each in REQUESTS.columns),
    *_TIMES,
    Column("finish_s", pl.Float64, "when its last token is made"),
    Column("prefill_instance", pl.Int64, "where it was prefilled"),
    Column("decode_instance", pl.Int64, "where it was decoded"),
)
PERCENTILES = Schema(
    "wb.serving_summary(percentiles=)",
    "a percentile of each column by itself, so the parts need not add up",
    _JOB,
    Column("percentile", pl.Float64, "from 0 to 100"),
    *_TIMES,
)


def serving_summary(result: Result | Job, percentiles: Iterable[float] | float | None = None) -> pl.DataFrame:
    """Each request's time to first token and per token, or percentiles such as p99, and the network's part in both.

    A load that the instances or the links cannot carry raises a `wb.WorkbenchWarning` with the code `"overloaded"`.

    Args:
        result: From `wb.simulate`, of a workload that holds a `wb.serving`. Or such a `wb.Job`, to run.
        percentiles: Such as `(50, 99)`, for a row for each of those instead.

    Returns:
        A row for each request, or for each percentile.

    >>> llama = wb.ModelShape(80, 8192, 28672, sequence=8192, key_value_share=8 / 64)
    >>> request = {"arrival_s": [0], "prompt_tokens": [4096], "output_tokens": [100]}
    >>> served = wb.serving(llama, request, prefill={"tensor": 8}, decode={"tensor": 8})
    >>> times = wb.serving_summary(wb.simulate(wb.fat_tree(2, network="ideal", latency_us=0), served))
    >>> round(times["kv_transfer_s"][0], 5)  # 1.34 GB over eight NICs of 50 GB/s
    0.00336
    """
    table, notices = served_requests(as_result(result))
    raise_warnings(notices)
    return table if percentiles is None else percentiles_of(table, percentiles)


def served_requests(result: Result) -> tuple[pl.DataFrame, list[Notice]]:
    """The table of `serving_summary`, and its warnings."""
    found, seen = [], Counter[str | None]()
    for name, served, times in part_times(result, Serving):
        seen[name] += 1  # Percentiles go by name, and must not mix two services.
        found.append(_requests(name if seen[name] == 1 else f"{name} ({seen[name]})", served, times))
    if not found:
        raise WorkbenchError("This result holds no serving workload. Simulate what wb.serving returns.")
    return pl.concat(table for table, _ in found), [notice for _, notices in found for notice in notices]


def percentiles_of(table: pl.DataFrame, percentiles: Iterable[float] | float) -> pl.DataFrame:
    listed = percentiles if isinstance(percentiles, Iterable) else [percentiles]
    wanted = [number(each, "A percentile") for each in listed]
    if not wanted or max(wanted) > 100:
        raise WorkbenchError(f"Give percentiles from 0 to 100, such as (50, 99), not {percentiles!r}.")
    times, jobs = pl.col(each.name for each in _TIMES), table.group_by("job", maintain_order=True)
    rows = [jobs.agg(times.quantile(each / 100, "linear"), percentile=pl.lit(each)) for each in wanted]
    return PERCENTILES.arrange(pl.concat(rows).sort("job", maintain_order=True))


def _requests(name: str | None, served: Serving, times: PartTimes) -> tuple[pl.DataFrame, list[Notice]]:
    """Prefills and transfers are as simulated. Batches form anew, from when caches arrived and what steps cost."""
    requests, origin_s = served.requests, times.start_s[0]
    arrival, prompt, steps = (requests[column].to_numpy() for column in ("part", "prompt_tokens", "steps"))
    arrival_s, begin_s = origin_s + requests["arrival_s"].to_numpy(), times.start_s[arrival + 1]
    prefilled_s, ready_s = times.finish_s[arrival + 1], times.finish_s[arrival + 2]
    joined_s, finish_s, network_s = np.zeros((3, requests.height))
    for instance in requests["decode_instance"].unique():
        own = np.flatnonzero(requests["decode_instance"] == instance)
        traffic = _step_traffic(served.spells.filter(instance=instance), times)
        joined_s[own], finish_s[own], network_s[own], _ = decoded(
            served.decode, ready_s[own], prompt[own], steps[own], traffic
        )
    queue_s, prefill_s, transfer_s = (begin_s - arrival_s).clip(0), prefilled_s - begin_s, ready_s - prefilled_s
    later_tokens = pl.when(pl.col("steps") > 0).then("steps")
    table = requests.with_columns(
        job=pl.lit(name, pl.String),
        arrival_s=arrival_s,
        ttft_s=joined_s - arrival_s,
        ttft_network_s=(prefill_s - requests["compute_s"].to_numpy()).clip(0) + transfer_s,
        tpot_s=pl.lit(pl.Series(finish_s - joined_s)) / later_tokens,
        tpot_network_s=pl.lit(pl.Series(network_s)) / later_tokens,
        queue_s=queue_s,
        prefill_s=prefill_s,
        kv_transfer_s=transfer_s,
        decode_queue_s=joined_s - ready_s,
        finish_s=finish_s,
    )
    notices = overloads(arrival_s, prefill_s, prefill=queue_s, transfer=transfer_s, decode=joined_s - ready_s)
    return SERVED.arrange(table.select(*SERVED.dtypes).sort("request")), list(notices)


def _step_traffic(spells: pl.DataFrame, times: PartTimes) -> StepTraffic:
    if spells.is_empty():
        return StepTraffic([0.0], [0.0], [0.0])
    part, steps, tokens = (spells[column].to_numpy() for column in ("part", "steps", "tokens"))
    start_s, latency_s = times.start_s[part], times.latency_s[part]
    sending_s = (times.finish_s[part] - start_s - latency_s).clip(0)
    return StepTraffic(start_s.tolist(), (latency_s / steps).tolist(), (sending_s / tokens).tolist())

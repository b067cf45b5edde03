"""The report of a run that serves requests. Its job time is mostly its trace's, so latencies take that one's place."""

import polars as pl

from workbench.plots.serving import plot_serving
from workbench.reports.limits.upgrades import Reruns
from workbench.reports.page.report import Report
from workbench.simulation.evaluate import evaluate
from workbench.simulation.result import Result
from workbench.studies.serving import percentiles_of, served_requests
from workbench.wording import duration, percent
from workbench.workload.serving.overload import OVERLOADED
from workbench.workload.serving.service import Serving
from workbench.workload.types import Workload

_PERCENTILES = (50, 99)
_TIMES = {"ttft": "Time to first token", "tpot": "Time per token"}
_HEADERS = {
    "percentile": "percentile",
    "ttft_s": "first token",
    "ttft_network_s": "network's part in it",
    "tpot_s": "each later token",
    "tpot_network_s": "network's part in that",
    "queue_s": "wait for prefill",
    "kv_transfer_s": "cache transfer",
    "decode_queue_s": "wait for decode",
}


def serves(workload: Workload) -> bool:
    return isinstance(workload, Serving) or any(map(serves, set(workload.parts)))


def add_latencies(report: Report, result: Result, reruns: Reruns) -> None:
    requests, overloads = served_requests(result)
    if result.job.is_hashed:
        (outcome,) = evaluate([reruns.job], reruns.runner, seeds=reruns.seeds, measure=_percentiles_of_run)
        every = pl.concat(outcome.checked().measured)
    else:
        every = _percentiles(requests)
    means = every.group_by("percentile", maintain_order=True).agg(pl.exclude("job").mean())
    said: list[str] = [*overloads[:1]]
    for time, words in _TIMES.items():
        median_s, tail_s = means[f"{time}_s"]
        if median_s is None:
            continue
        tails_s = every.filter(percentile=99)[f"{time}_s"].sort()
        least, most = duration(tails_s[0]), duration(tails_s[-1])
        luck = f" ({least} to {most} by hash seed)" if least != most else ""
        share = percent(requests.select(pl.sum(f"{time}_network_s") / pl.sum(f"{time}_s")).item())
        report.add_headline(f"{words}, p99", duration(tail_s), f"median {duration(median_s)}")
        said.append(
            f"{words} is {duration(median_s)} at the median and {duration(tail_s)} at p99{luck}, and the network takes "
            f"{share} of it on average."
        )
    report.add_headline("Job time", duration(result.jct_s), "from the start to the end of all its work")
    report.add_finding(" ".join(said), lead=True)
    report.add_section("Latency")
    report.add_figure(plot_serving(requests), "The network's part includes tensor sums on the links inside hosts.")
    report.add_table(means.select(*_HEADERS), "Serving", columns=_HEADERS)
    report.add_assumptions([*overloads, *(each for each in result.notices if each.code != OVERLOADED)])


def _percentiles_of_run(result: Result) -> pl.DataFrame:
    return _percentiles(served_requests(result)[0])


def _percentiles(requests: pl.DataFrame) -> pl.DataFrame:
    """Over the requests of all its services."""
    return percentiles_of(requests.with_columns(job=pl.lit("")), _PERCENTILES)

"""`wb.job_stream`: synthetic submissions. docs/cluster.md says where the figures come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError, choose
from workbench.formats.job_table import after_origin
from workbench.limits import check_limit
from workbench.notices import assumption
from workbench.scheduler.history import SchedulerHistory
from workbench.wording import counted

DAY_S = 86_400.0
SIZES = {
    "pretraining": {1: 0.006, 4: 0.013, 8: 0.013, 16: 0.005, 32: 0.212, 64: 0.393, 128: 0.358},
    "research": {1: 0.10, 2: 0.06, 4: 0.08, 8: 0.10, 16: 0.10, 32: 0.24, 64: 0.18, 128: 0.14},
}
"""The share of GPU time for each number of hosts."""
MEAN_HOURS = {1: 0.8, 4: 4.0, 32: 5.1, 128: 2.5}
DURATION_SIGMA = 1.2  # Of its logarithm.
GAP_VARIATION = 1.7  # The standard deviation of the gaps between submissions, over their mean.
MOST_LOAD = 10


class JobClass(NamedTuple):
    name: str
    hosts: int
    share: float  # Of the GPU time.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JobStream(SchedulerHistory):
    """A history whose jobs ask for whole hosts, however many GPUs those have."""


def job_stream(
    hosts: int,
    days: float = 30,
    load: float = 0.9,
    sizes: str | Mapping[int, float] = "pretraining",
    seed: int = 0,
    *,
    gpus_per_host: int = 8,
) -> SchedulerHistory:
    """Synthetic jobs for a cluster, for `wb.schedule` to place. They come in bursts, and a few last very long.

    Args:
        hosts: The size of the cluster.
        days: How long jobs go on arriving.
        load: The GPU time that they ask for, over what the cluster has in those days.
        sizes: `{hosts: share of the GPU time}`, or a preset: `"pretraining"` spends 96% in jobs of 32 to 128 hosts,
            and `"research"` 56%. A preset's jobs shrink to at most half of the cluster.
        seed: Seeds the arrivals and the durations.
        gpus_per_host: For the stream's own tables. On a fabric, a job gets whole hosts of whatever size.

    Returns:
        A history in which each job runs from its submission, on no named node.

    >>> stream = wb.job_stream(64, days=10, load=0.5, sizes={1: 0.2, 16: 0.8})
    >>> round(wb.gpu_hours(stream)["gpu_hours"].sum() / (64 * 8 * 240), 3)
    0.5
    """
    hosts = whole_number(hosts, "hosts")
    classes = [JobClass(counted(size, "host"), size, share) for size, share in _shares(sizes, hosts).items()]
    return stream_of(hosts, classes, days, load, seed, gpus_per_host)


def stream_of(
    hosts: int, classes: list[JobClass], days: float, load: float, seed: int, gpus_per_host: int
) -> SchedulerHistory:
    """Each class gets exactly its share of the GPU time. A job's `name` is that of its class."""
    days, load = number(days, "days", positive=True), number(load, "load", positive=True)
    if load > MOST_LOAD:
        raise WorkbenchError(f"load is a share of the cluster's GPU time, not {load:g}. For 90%, give 0.9.")
    if days > 3650:
        raise WorkbenchError(f"days is {days:,g}, which is over ten years. A month is usually enough.")
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    size, share = np.array([each.hosts for each in classes]), np.array([each.share for each in classes])
    total_s = share / share.sum() * load * hosts * days * DAY_S / size
    mean_s = 3600 * np.interp(np.log(size), np.log(list(MEAN_HOURS)), list(MEAN_HOURS.values()))
    counts = np.maximum(1, np.round(total_s / mean_s))
    check_limit("table_rows", counts.sum(), "The stream of jobs")
    kind = rng.permutation(np.arange(len(classes)).repeat(counts.astype(np.int64)))
    run_s = rng.lognormal(0, DURATION_SIGMA, len(kind))
    run_s *= (total_s / np.bincount(kind, run_s))[kind]
    gaps = rng.gamma(GAP_VARIATION**-2, size=len(kind))
    submit_s = (gaps.cumsum() - gaps) / gaps.sum() * days * DAY_S

    names = pl.Series([each.name for each in classes])[kind]
    jobs = pl.DataFrame({"name": names, "nodes": size[kind], "run_s": run_s}).with_columns(
        application=pl.int_range(1, pl.len() + 1).cast(pl.String),
        partition=pl.lit("default"),
        queue="name",
        user=pl.lit("synthetic"),
        state=pl.lit("Completed"),
        submit_time=after_origin(pl.lit(submit_s)),
        start_time=after_origin(pl.lit(submit_s)),
        end_time=after_origin(pl.lit(submit_s + run_s)),
        allocations=0,
        gpus=pl.col("nodes") * whole_number(gpus_per_host, "gpus_per_host"),
    )
    made_up = assumption(
        "synthetic-jobs",
        f"The jobs are synthetic: {len(kind):,} of them ask for {load:.0%} of {counted(hosts, 'host')} over "
        f"{days:g} days.",
        "wb.schedule also takes your own history.",
    )
    return JobStream.from_tables({"applications": jobs}, "synthetic jobs", [made_up])


def _shares(sizes: str | Mapping[int, float], hosts: int) -> dict[int, float]:
    shares: dict[int, float] = {}
    if not isinstance(sizes, Mapping):
        largest = 2 ** max(0, hosts.bit_length() - 2)
        for size, share in SIZES[choose(sizes, SIZES, "preset of sizes")].items():
            shares[min(size, largest)] = shares.get(min(size, largest), 0) + share
        return shares
    for size, share in sizes.items():
        if whole_number(size, "A job's number of hosts") > hosts:
            raise WorkbenchError(f"A job of {size:,} hosts is larger than the cluster of {hosts:,}. Sizes count hosts.")
        if number(share, f"The share of jobs of {counted(size, 'host')}"):
            shares[int(size)] = float(share)
    if not shares:
        raise WorkbenchError(
            "sizes has no share above 0. Give {hosts: share of the GPU time}, as in {8: 0.3, 64: 0.7}."
        )
    return shares

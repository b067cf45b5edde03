"""One moment of a cluster as a `Job`, and what is taken from its result."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP, UNLIMITED_GBPS
from workbench.simulation.job import Job
from workbench.simulation.repeating import Repeats, member_bytes, repeated
from workbench.simulation.result import Result
from workbench.studies.cluster.senders import Step
from workbench.workload.graph import graph

# A job's loss is charged to the links whose load is at least this share of that of its busiest.
_NEARLY_BUSIEST = 0.9


class Measured(NamedTuple):
    passes: Repeats
    blame: csr_array | None = None  # (jobs, links): each link's share of a job's loss.
    shared_links: np.ndarray | None = None  # (jobs,): how many it shares with another.


def moment_job(settings: Job, steps: dict[str, Step], seed: int) -> Job:
    return settings.replace(workload=graph({name: step.on(settings.fabric) for name, step in steps.items()}), seed=seed)


def damaged(settings: Job, links_down: np.ndarray) -> Job:
    gbps = settings.fabric.links["capacity_gbps"].to_numpy().copy()
    gbps[links_down] = 0
    return settings.replace(fabric=settings.fabric.with_capacity(gbps))


def damaged_job(settings: Job, links_down: np.ndarray, steps: dict[str, Step], seed: int) -> Job:
    """The fabric is made where the job runs, and goes with it: its routing tables are large."""
    return moment_job(damaged(settings, links_down), steps, seed)


def lone_job(settings: Job, step: Step) -> Job:
    return settings.replace(workload=step.on(settings.fabric))


def measured(result: Result, passes: int, with_links: bool) -> Measured:
    found = repeated(result, passes)
    if not with_links:
        return Measured(found)
    sent = member_bytes(result)
    uses = links_used(sent)
    return Measured(found, _blame(result.fabric, sent, found.together_s), uses @ (uses.sum(0) > 1))


def links_used(sent: csr_array) -> csr_array:
    """(jobs, links), from the bytes on each directed link."""
    return (sent[:, 0::2] + sent[:, 1::2] > 0).astype(np.int64)


def without_limits(fabric: Fabric) -> Fabric:
    """With unlimited links between its switches, and no other link slower than is usual in its tier."""
    gbps = pl.col("capacity_gbps")
    mended = fabric.links.select(pl.max_horizontal(gbps, gbps.quantile(0.5, "higher").over("tier"))).to_series()
    return fabric.with_capacity(np.where(_is_between_switches(fabric), UNLIMITED_GBPS, mended))


def _is_between_switches(fabric: Fabric) -> np.ndarray:
    in_host = fabric.nodes["host"].is_not_null().to_numpy()[fabric.link_ends]
    return ~in_host.any(1) & (fabric.links["tier"] != SCALE_UP).to_numpy()


def _blame(fabric: Fabric, sent: csr_array, step_s: np.ndarray) -> csr_array:
    """Only a link that is slower here than in `without_limits` can cost anything."""
    gbps, best_gbps = (each.links["capacity_gbps"].to_numpy().repeat(2) for each in (fabric, without_limits(fabric)))
    entries = sent.tocoo()
    is_short = (gbps < best_gbps)[entries.col] & (entries.data > 0)
    job, link, sent_bytes = entries.row[is_short], entries.col[is_short], entries.data[is_short]
    load = np.bincount(link, sent_bytes / step_s[job] / gbps[link], len(gbps))[link]
    busiest = np.zeros(len(step_s))
    np.maximum.at(busiest, job, load)
    job, link = (each[load >= _NEARLY_BUSIEST * busiest[job]] for each in (job, link))
    return csr_array((1 / np.bincount(job)[job], (job, link // 2)), shape=(len(step_s), len(gbps) // 2))

"""What would shorten a run, found by running it again: more capacity, other routing, or repairs."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.edits import scale_links
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.simulation.evaluate import Runner, evaluate
from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.wording import NOTICEABLE


@dataclass(frozen=True)
class Reruns:
    job: Job
    seeds: int
    runner: Runner = field(default_factory=Runner)

    def times_s(self, **changes: Any) -> np.ndarray:
        """The job time under each hash seed, with some parts of the job changed."""
        (outcome,) = evaluate([self.job.replace(**changes)], self.runner, seeds=self.seeds, label="Trying a change")
        return np.array(outcome.checked().times_s)


@dataclass(frozen=True)
class Upgrades:
    """Job times by hash seed: as the fabric is, with every link doubled, and with each loaded tier doubled."""

    times_s: np.ndarray
    all_doubled_s: np.ndarray
    doubled_s: dict[str, np.ndarray]

    @property
    def jct_s(self) -> float:
        return float(self.times_s.mean())

    @property
    def is_luck(self) -> bool:
        return bool(np.ptp(self.times_s) > 1e-9 * self.jct_s)

    def best_tiers(self, seeds: slice = slice(None)) -> tuple[str, ...]:
        """The tier whose doubling gains most under these seeds, or several that tie; none if no one tier gains."""
        means_s = {tier: times_s[seeds].mean() for tier, times_s in self.doubled_s.items()}
        best_s = min(means_s.values(), default=np.inf)
        if best_s >= self.times_s[seeds].mean() * (1 - NOTICEABLE):
            return ()
        return tuple(tier for tier, mean_s in means_s.items() if mean_s <= best_s * (1 + 1e-6))

    @property
    def votes(self) -> Counter[tuple[str, ...]]:
        return Counter(self.best_tiers(slice(nth, nth + 1)) for nth in range(len(self.times_s)))

    def table(self) -> pl.DataFrame:
        """A row for each tier, the best upgrade first."""
        means_s = [times_s.mean() for times_s in self.doubled_s.values()]
        table = pl.DataFrame({"tier": list(self.doubled_s), "doubled_s": means_s})
        table = table.with_columns(slowdown=pl.col("doubled_s") / self.jct_s)
        return table.sort(pl.col("slowdown").round(6), maintain_order=True)


def try_upgrades(result: Result, times_s: np.ndarray, reruns: Reruns) -> Upgrades:
    """No tier is tried if doubling them all gains nothing."""
    fabric = result.fabric
    all_doubled_s = reruns.times_s(fabric=scale_links(fabric, 2))
    helps = all_doubled_s.mean() < times_s.mean() * (1 - NOTICEABLE)
    tiers = loaded_links(result)["tier"].unique().sort().to_list() if helps else []
    doubled_s = {tier: reruns.times_s(fabric=scale_links(fabric, 2, tier=tier)) for tier in tiers}
    return Upgrades(times_s, all_doubled_s, doubled_s)


def loaded_links(result: Result) -> pl.DataFrame:
    """The links that have a rate and carry traffic, busiest first."""
    used = result.links.filter(pl.col("bytes") > 0, pl.col("capacity_gbps") < UNLIMITED_GBPS)
    return used.sort(pl.col("utilization").round(9), descending=True, maintain_order=True)


def with_slow_cables_repaired(fabric: Fabric, slow: pl.DataFrame) -> Fabric:
    """`slow` has a `link` and the `lost_share` of its usual rate."""
    lost = pl.col("link").replace_strict(slow["link"], slow["lost_share"], default=0.0, return_dtype=pl.Float64)
    return fabric.with_capacity(fabric.links.select(pl.col("capacity_gbps") / (1 - lost)).to_series().to_numpy())


def free_network(fabric: Fabric) -> Fabric:
    """The same cabling, with no limit on any live link and no delay."""
    unlimited = pl.when(pl.col("capacity_gbps") > 0).then(UNLIMITED_GBPS).otherwise(0.0)
    return fabric.replace(links=fabric.links.with_columns(capacity_gbps=unlimited, latency_us=0.0))

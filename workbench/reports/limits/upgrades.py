"""What would shorten a run, found by running it again: other hash seeds, more capacity, other routing."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.edits import scale_links
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.simulation.result import Result
from workbench.wording import NOTICEABLE

Rerun = Callable[[Fabric, int], float]
"""The job time on a fabric, under a hash seed."""


@dataclass(frozen=True)
class Upgrades:
    """Job times by hash seed, the report's own first: as the fabric is, and with each loaded tier doubled."""

    seeds: list[int]
    times_s: np.ndarray
    doubled_s: dict[str, np.ndarray]
    all_doubled_s: float

    @property
    def best_doubled_s(self) -> float:
        return min(times_s[0] for times_s in self.doubled_s.values())

    @property
    def capacity_matters(self) -> bool:
        return bool(self.all_doubled_s < self.times_s[0] * (1 - NOTICEABLE))

    def best_tiers(self, nth: int) -> tuple[str, ...]:
        """The tier whose doubling gains most under the nth seed, or several that tie; none if no one tier gains."""
        best_s = min((times_s[nth] for times_s in self.doubled_s.values()), default=np.inf)
        if best_s >= self.times_s[nth] * (1 - NOTICEABLE):
            return ()
        return tuple(tier for tier, times_s in self.doubled_s.items() if times_s[nth] <= best_s * (1 + 1e-6))

    @property
    def votes(self) -> Counter[tuple[str, ...]]:
        return Counter(self.best_tiers(nth) for nth in range(len(self.seeds)))

    def table(self) -> pl.DataFrame:
        """A row for each tier, the best upgrade first."""
        rows = [
            (tier, times_s[0], times_s[0] / self.times_s[0], (times_s / self.times_s).mean())
            for tier, times_s in self.doubled_s.items()
        ]
        table = pl.DataFrame(rows, ["tier", "doubled_s", "slowdown", "mean_slowdown"], orient="row")
        return table.sort(pl.col("mean_slowdown").round(6), maintain_order=True)


def try_upgrades(result: Result, rerun: Rerun, seeds: list[int]) -> Upgrades:
    """`result` is the run under the first seed. The others are dropped if none of them changes the time."""
    fabric = result.fabric
    all_doubled_s = rerun(scale_links(fabric, 2), seeds[0])
    if all_doubled_s >= result.jct_s * (1 - NOTICEABLE):
        return Upgrades(seeds[:1], np.array([result.jct_s]), {}, all_doubled_s)
    times_s = np.array([result.jct_s, *(rerun(fabric, seed) for seed in seeds[1:])])
    if np.ptp(times_s) <= 1e-9 * result.jct_s:
        seeds, times_s = seeds[:1], times_s[:1]
    doubled = {tier: scale_links(fabric, 2, tier=tier) for tier in loaded_links(result)["tier"].unique().sort()}
    doubled_s = {tier: np.array([rerun(upgraded, seed) for seed in seeds]) for tier, upgraded in doubled.items()}
    return Upgrades(seeds, times_s, doubled_s, all_doubled_s)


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

"""How times follow the capacity of whole tiers, from real steps. A minute one would measure only a run's jaggedness.

Between the points where the limit changes hands, a time is linear in 1 / capacity. So slopes are taken in that, and a
step of any size gives them exactly.
"""

import numpy as np
import polars as pl

from workbench.display import progress_bar
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.simulation.model import FlowModel

STEP = 0.1
FASTER, SLOWER = 1 + STEP, 1 - STEP
# An elasticity below this may be rounding, in float32.
NEGLIGIBLE = 1e-4


class Slopes:
    """Of one of `FlowModel.evaluate`'s answers, at the stated capacities or at others."""

    def __init__(self, model: FlowModel, of: str, capacity_gbps: np.ndarray | None = None) -> None:
        self._model, self._of = model, of
        self.capacity_gbps = gbps = model.capacity_gbps if capacity_gbps is None else capacity_gbps
        tier, is_limited = model.fabric.links["tier"], (gbps > 0) & (gbps < UNLIMITED_GBPS)
        self.tiers = tier.filter(is_limited).unique(maintain_order=True)
        self.members = np.array([(tier == name).to_numpy() & is_limited for name in self.tiers]).reshape(-1, len(gbps))
        self.time_s = self._time_s(gbps)

    def of_tiers(self, factor: float) -> np.ndarray:
        """A row of elasticities for each tier, when it alone is scaled by the factor."""
        rows = []
        with progress_bar(len(self.tiers), "Slopes", "tier") as bar:
            for links in self.members:
                rows.append(self.of_links(links, factor))
                bar.update()
        return np.reshape(rows, (-1, *self.time_s.shape))

    def of_links(self, links: np.ndarray, factor: float) -> np.ndarray:
        change_s = self._time_s(self.capacity_gbps * np.where(links, factor, 1)) - self.time_s
        return (change_s / np.where(self.time_s > 0, self.time_s, np.inf) / (1 - 1 / factor)).round(9) + 0.0

    def _time_s(self, capacity_gbps: np.ndarray) -> np.ndarray:
        return np.asarray(self._model.evaluate([capacity_gbps], self._of)[0])


def tier_elasticities(model: FlowModel, of: str = "jct") -> pl.DataFrame:
    """The columns of `wb.sensitivity(by="tier")` that take runs."""
    slopes = Slopes(model, of)
    up, down = slopes.of_tiers(FASTER), slopes.of_tiers(SLOWER)
    is_tied = np.abs(up - down) > np.maximum(np.abs(up), np.abs(down)) / 2 + 0.01
    # Tiers that limit a job together share out what slowing them all would cost.
    part = 0.5
    if is_tied.sum() > 1 and (gap := (down - up).sum()):
        whole = np.mean([slopes.of_links(slopes.members.sum(axis=0), factor) for factor in (FASTER, SLOWER)])
        part = np.clip((whole - up.sum()) / gap, 0, 1)
    return slopes.tiers.to_frame().with_columns(
        elasticity=up + (down - up) * part, tied=is_tied, upgrade_elasticity=up, downgrade_elasticity=down
    )

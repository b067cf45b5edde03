"""Which tier or links limit each step, and how far an upgrade helps."""

from typing import Any

import jax
import numpy as np
import polars as pl

from workbench.errors import choose
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.notices import raise_warnings
from workbench.routing.modes import Routing
from workbench.simulation.job import Job, as_job
from workbench.simulation.model import FlowModel
from workbench.simulation.numerics import numerics_of
from workbench.simulation.simulate import simulate
from workbench.studies.limits.compare import step_labels
from workbench.studies.limits.slopes import NEGLIGIBLE, SLOWER, Slopes
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.types import Workload

_STEP = (
    Column("step", pl.Int64, "the step's position in the workload, as in result.step_totals"),
    Column("name", pl.String, "its group and its name or kind, numbered if that repeats", required=True),
    Column("time_s", pl.Float64, "its time over all its runs", required=True),
)

BY_TIER = Schema(
    "wb.bottlenecks()",
    "a step as written",
    *_STEP,
    Column("tier", pl.String, "the tier whose loss of capacity would slow it most; null if none would"),
    Column("elasticity", pl.Float64, "d ln time / d ln capacity with that tier 10% slower; -1 if it alone counts"),
    Column("useful_upgrade", pl.Float64, "the factor on the tier at which today's rate of gain reaches floor_s"),
    Column("floor_s", pl.Float64, "its time if that tier were unlimited"),
    Column("next_tier", pl.String, "the tier that limits it then; null if only latency or rate caps do"),
)

BY_LINK = Schema(
    'wb.bottlenecks(by="link")',
    "a step and a link whose capacity affects it, strongest first",
    *_STEP,
    Column("link", pl.String, "the link"),
    Column("tier", pl.String, "its tier"),
    Column("capacity_gbps", pl.Float64, "its capacity"),
    Column("elasticity", pl.Float64, "d ln time / d ln capacity, shared evenly among links that are tied"),
)


def bottlenecks(
    fabric: Fabric | Job,
    workload: Workload | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    *,
    by: str = "tier",
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
) -> pl.DataFrame:
    """The tier that limits each step, how far upgrading it helps, and what takes over; or with `by="link"`, the links.

    A `useful_upgrade` of 1 means that `next_tier` is tied with `tier`, so that only upgrading both helps.

    Args:
        by: `"tier"` or `"link"`.
        fabric, workload, routing, transport, seed, background, device, precision, tolerance, kernel: As in `simulate`.
            Slopes need exact runs, so a tolerance saves nothing here.

    Returns:
        A row per step, or per step and link that affects it.

    >>> fabric = wb.clos(hosts=8, hosts_per_leaf=4, oversubscription=4, latency_us=0)
    >>> wb.bottlenecks(fabric, wb.all_to_all(8, "1GB"), "spray").select("tier", "next_tier").row(0)
    ('leaf-spine', 'host-leaf')
    """
    by = choose(by, ("tier", "link"), "by")
    job = as_job(fabric, workload, routing, transport, seed, background)
    numerics = numerics_of(tolerance, device, precision, kernel).exact()
    totals = simulate(job, **numerics.keywords, progress=False).step_totals
    steps = totals.select("step", name=step_labels(totals), time_s="total_s")
    model = FlowModel(job, **numerics.keywords)
    raise_warnings(model.notices)
    return _by_tier(model, steps) if by == "tier" else _by_link(job.fabric, model, steps)


def _by_tier(model: FlowModel, steps: pl.DataFrame) -> pl.DataFrame:
    now = Slopes(model, "steps")
    if now.tiers.is_empty() or steps.is_empty():
        return BY_TIER.arrange(steps)
    limits = _tightest(now)
    found = [pl.DataFrame(schema={"step": pl.Int64, "floor_s": pl.Float64, "next_tier": pl.String})]
    for tier, links in zip(now.tiers, now.members, strict=True):
        if tier in limits["tier"]:
            freed = Slopes(model, "steps", np.where(links, UNLIMITED_GBPS, now.capacity_gbps))
            after = steps.select("step", floor_s=freed.time_s, next_tier=_tightest(freed)["tier"])
            found.append(after.filter(limits["tier"] == tier))
    table = steps.hstack(limits).join(pl.concat(found), on="step", how="left", maintain_order="left")
    # At today's rate of gain, a factor f saves the share -elasticity * (1 - 1 / f).
    left = 1 + (1 - pl.col("floor_s") / pl.col("time_s")) / pl.col("elasticity")
    useful = pl.when(left > NEGLIGIBLE).then((1 / left).clip(1)).when(left.is_not_null()).then(np.inf)
    return BY_TIER.arrange(table.with_columns(useful_upgrade=useful.round_sig_figs(6)))


def _tightest(slopes: Slopes) -> pl.DataFrame:
    """For each step, the `tier` whose loss of capacity would slow it most, and its `elasticity`; or nulls."""
    elasticities = np.vstack([np.full(len(slopes.time_s), -NEGLIGIBLE), slopes.of_tiers(SLOWER)])
    row = elasticities.round(4).argmin(axis=0)
    table = pl.DataFrame(
        {
            "tier": pl.Series([None, *slopes.tiers], dtype=pl.String)[row],
            "elasticity": elasticities[row, np.arange(len(row))],
        }
    )
    return table.with_columns(pl.when(pl.col("tier").is_not_null()).then("elasticity"))


def _by_link(fabric: Fabric, model: FlowModel, steps: pl.DataFrame) -> pl.DataFrame:
    links, found = fabric.links.select("link", "tier", "capacity_gbps"), [BY_LINK.empty()]
    gbps = links["capacity_gbps"].to_numpy()
    with jax.enable_x64(True):
        times_s, pull_back = jax.vjp(model.step_s, gbps)
        for step in np.flatnonzero(times_s):
            (slope,) = pull_back((np.arange(steps.height) == step) / times_s[step])
            elasticity = np.asarray(slope) * gbps
            rows = links.with_columns(elasticity=elasticity).filter(np.abs(elasticity) > 1e-9)
            ranked = rows.sort(pl.col("elasticity").round(9), maintain_order=True)
            found.append(steps[int(step)].join(ranked, how="cross", maintain_order="right"))
    return BY_LINK.arrange(pl.concat(found, how="vertical_relaxed"))

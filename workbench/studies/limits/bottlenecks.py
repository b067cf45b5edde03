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
    Column("elasticity", pl.Float64, "d ln time / d ln capacity as that tier is slowed; -1 if nothing else counts"),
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

# Time is piecewise linear in 1 / capacity, so a small step in that gives a one-sided slope almost exactly.
# For each precision: that step, and the slope below which rounding could be the cause.
NUDGES = {"float64": (1e-5, 1e-5), "float32": (1e-2, 1e-3)}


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
    fabric = job.fabric
    numerics = numerics_of(tolerance, device, precision, kernel).exact()
    totals = simulate(job, **numerics.keywords, progress=False).step_totals
    steps = totals.select("step", name=step_labels(totals), time_s="total_s")
    model = FlowModel(job, **numerics.keywords)
    raise_warnings(model.notices)
    return (
        _by_tier(fabric, model, steps, *NUDGES[numerics.precision]) if by == "tier" else _by_link(fabric, model, steps)
    )


def _by_tier(fabric: Fabric, model: FlowModel, steps: pl.DataFrame, nudge: float, negligible: float) -> pl.DataFrame:
    gbps = fabric.links["capacity_gbps"].to_numpy()
    limited = (gbps > 0) & (gbps < UNLIMITED_GBPS)
    tiers = fabric.links["tier"].filter(limited).unique(maintain_order=True)
    if tiers.is_empty() or steps.is_empty():
        return BY_TIER.arrange(steps)
    member = np.array([(fabric.links["tier"] == tier).to_numpy() & limited for tier in tiers])
    slower, faster = np.where(member, 1 / (1 + nudge), 1), np.where(member, 1 / (1 - nudge), 1)
    # Row 0 is the fabric, and row 1 + t has tier t unlimited. Each runs as it is, then with each tier slower.
    bases = np.vstack([gbps, np.where(member, UNLIMITED_GBPS, gbps)])
    points = bases[:, None] * np.vstack([np.ones_like(gbps), slower])
    times_s = model.evaluate(np.vstack([gbps * faster, points.reshape(-1, len(gbps))]), of="steps")
    faster_s, times_s = times_s[: len(tiers)], times_s[len(tiers) :].reshape(*points.shape[:2], -1)
    now_s, step = times_s[0, 0], np.arange(steps.height)
    loss = (times_s[:, 1:] - times_s[:, :1]) / nudge / np.where(now_s > 0, now_s, np.inf)

    tier = loss[0].round(4).argmax(axis=0)
    next_loss = np.where(np.arange(len(tiers)) == tier[:, None], 0, loss[1 + tier, :, step])
    time, floor = pl.col("now_s"), pl.col("floor_s")
    table = steps.with_columns(
        tier=tiers[tier],
        elasticity=-loss[0, tier, step],
        floor_s=times_s[1 + tier, 0, step],
        next_tier=pl.when(pl.Series(next_loss.max(axis=1) > negligible)).then(tiers[next_loss.argmax(axis=1)]),
        now_s=now_s,
        slope_s=(now_s - faster_s[tier, step]) / nudge,
    )
    # Near today's capacity, a factor f saves slope_s * (1 - 1 / f).
    left = 1 - (time - floor) / pl.col("slope_s")
    useful = pl.when(pl.col("slope_s") <= negligible * time).then(1.0).when(left > negligible).then(1 / left)
    found = pl.col("tier", "elasticity", "useful_upgrade", "floor_s", "next_tier")
    table = table.with_columns(useful_upgrade=useful.otherwise(np.inf).round_sig_figs(6))
    table = table.with_columns(pl.when(pl.col("elasticity") < -negligible).then(found))
    return BY_TIER.arrange(table.drop("now_s", "slope_s"))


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

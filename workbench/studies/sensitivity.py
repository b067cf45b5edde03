"""Which links or tiers limit a job."""

from typing import Any

import numpy as np
import polars as pl

from workbench.errors import choose
from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.simulation.model import FlowModel
from workbench.simulation.settings import settings_of
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.types import Workload

BY_LINK = Schema(
    'wb.sensitivity(by="link")',
    "a row of fabric.links, in the same order",
    Column("link", pl.String, "the link's name"),
    Column("source", pl.String, "the node at one end"),
    Column("target", pl.String, "the node at the other end"),
    Column("tier", pl.String, "the link's tier"),
    Column("capacity_gbps", pl.Float64, "its rate in each direction"),
    Column(
        "elasticity", pl.Float64, "d ln time / d ln capacity: -1 if the link alone sets the time, 0 if it has no say"
    ),
    Column("tied", pl.Boolean, "whether it shares its elasticity with links that must be upgraded together with it"),
)
BY_TIER = Schema(
    'wb.sensitivity(by="tier")',
    "a tier of links, the most limiting first",
    Column("tier", pl.String, "the tier"),
    Column("links", pl.Int64, "the number of links in it"),
    Column("elasticity", pl.Float64, "the sum over its links"),
    Column("tied", pl.Boolean, "whether upgrade and downgrade differ, as when two tiers limit the job together"),
    Column("upgrade_elasticity", pl.Float64, "the elasticity when the whole tier gets slightly faster"),
    Column("downgrade_elasticity", pl.Float64, "the elasticity when it gets slightly slower"),
)

# The relative change in capacity that gives a one-sided slope, well above the rounding of each precision.
NUDGES = {"float64": 1e-6, "float32": 1e-2}


def sensitivity(
    fabric: Fabric,
    workload: Workload,
    of: str = "jct",
    by: str = "link",
    routing: Routing = "ecmp",
    transport: Transport | str | None = None,
    seed: int = 0,
    *,
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
) -> pl.DataFrame:
    """How the job time (`of="jct"`) or mean flow time (`"mean_fct"`) responds to each link's or tier's capacity.

    An elasticity of -0.5 means that 1% more capacity takes 0.5% off the time. Links that tie share theirs evenly.

    Args:
        of: `"jct"` or `"mean_fct"`.
        by: `"link"` or `"tier"`.
        fabric, workload, routing, transport, seed, background, device, precision, tolerance, kernel: As in `simulate`.
            Slopes need exact runs, so a tolerance saves nothing here.

    Returns:
        A row per link, or per tier with the most limiting first, with its `elasticity`.

    >>> fabric = wb.clos(hosts=8, hosts_per_leaf=4, oversubscription=4, latency_us=0)
    >>> wb.sensitivity(fabric, wb.all_to_all(8, "1GB"), by="tier", routing="spray")["tier"][0]
    'leaf-spine'
    """
    of, by = choose(of, ("jct", "mean_fct"), "quantity"), choose(by, ("link", "tier"), "grouping")
    settings = settings_of(routing, transport, seed, tolerance, background, device, precision, kernel)
    model = FlowModel(fabric, workload, **settings.exact().keywords)
    time_s, gradient = model.value_and_gradient(of=of)
    links = fabric.links.select("link", "source", "target", "tier", "capacity_gbps").with_columns(
        elasticity=gradient * model.capacity_gbps / (time_s or 1) + 0.0
    )
    if by == "link":
        return BY_LINK.arrange(links.with_columns(tied=model.tied(of=of, gradient=gradient)))
    tiers = links.group_by("tier", maintain_order=True).agg(links=pl.len(), elasticity=pl.col("elasticity").sum())
    tiers = tiers.join(tier_elasticities(model, of, NUDGES[settings.precision]), on="tier", maintain_order="left")
    least_gap = max(1e-4, NUDGES[settings.precision])
    tiers = tiers.with_columns(tied=(pl.col("upgrade_elasticity") - pl.col("downgrade_elasticity")).abs() > least_gap)
    return BY_TIER.arrange(tiers.sort("elasticity", maintain_order=True))


def tier_elasticities(model: FlowModel, of: str = "jct", nudge: float = NUDGES["float64"]) -> pl.DataFrame:
    """Each tier's `upgrade_elasticity` and `downgrade_elasticity`, from plain runs, so with no gradient to compile."""
    answer_s, tier_of_links = model.jct_s if of == "jct" else model.mean_fct_s, model.fabric.links["tier"]
    time_s, tiers = answer_s(), tier_of_links.unique(maintain_order=True)

    # Short flows late in a job keep fewer digits, so they need a larger nudge.
    size = float(np.clip(1e-10 * model.jct_s() / time_s, nudge, 1e-2)) if of != "jct" and time_s else nudge

    def one_sided(tier: str, change: float) -> float:
        nudged_s = answer_s(model.capacity_gbps * np.exp(change * (tier_of_links == tier).to_numpy()))
        return round(float(np.log(nudged_s / time_s)) / change, 5) + 0.0 if time_s else 0.0

    upgrade, downgrade = (np.array([one_sided(tier, change) for tier in tiers]) for change in (size, -size))
    return tiers.to_frame().with_columns(upgrade_elasticity=upgrade, downgrade_elasticity=downgrade)

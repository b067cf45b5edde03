"""Which links or tiers limit a job."""

from typing import Any

import polars as pl

from workbench.errors import choose
from workbench.fabric.core import Fabric
from workbench.notices import raise_warnings
from workbench.routing.modes import Routing
from workbench.simulation.job import Job, as_job
from workbench.simulation.model import FlowModel
from workbench.simulation.numerics import numerics_of
from workbench.studies.limits.slopes import tier_elasticities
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
    Column("method", pl.String, "exact, or critical-chain where the run is too jagged for that"),
)
BY_TIER = Schema(
    'wb.sensitivity(by="tier")',
    "a tier of links, the most limiting first",
    Column("tier", pl.String, "the tier"),
    Column("links", pl.Int64, "the number of links in it"),
    Column("elasticity", pl.Float64, "d ln time / d ln capacity, from runs with the tier 10% faster and slower"),
    Column(
        "tied",
        pl.Boolean,
        "whether upgrade and downgrade differ by over half, as when two tiers limit it together",
    ),
    Column("upgrade_elasticity", pl.Float64, "the elasticity when the whole tier gets 10% faster"),
    Column("downgrade_elasticity", pl.Float64, "the elasticity when it gets 10% slower"),
    Column("method", pl.String, "steps: these are real runs, and no gradient"),
)


def sensitivity(
    fabric: Fabric | Job,
    workload: Workload | None = None,
    of: str = "jct",
    by: str = "link",
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    *,
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    gradient: str = "auto",
) -> pl.DataFrame:
    """How the job time (`of="jct"`) or mean flow time (`"mean_fct"`) responds to each link's or tier's capacity.

    An elasticity of -0.5 means that 1% more capacity takes 0.5% off the time. Links that tie share theirs evenly.
    Links get theirs from the gradient, and tiers from real runs at 10% more and less capacity.

    Args:
        of: `"jct"` or `"mean_fct"`.
        by: `"link"` or `"tier"`.
        gradient: As in `FlowModel`.
        fabric, workload, routing, transport, seed, background, device, precision, tolerance, kernel: As in `simulate`.
            Slopes need exact runs, so a tolerance saves nothing here.

    Returns:
        A row per link, or per tier with the most limiting first, with its `elasticity` and that one's `method`.

    >>> fabric = wb.clos(hosts=8, hosts_per_leaf=4, oversubscription=4, latency_us=0)
    >>> wb.sensitivity(fabric, wb.all_to_all(8, "1GB"), by="tier", routing="spray")["tier"][0]
    'leaf-spine'
    """
    of, by = choose(of, ("jct", "mean_fct"), "quantity"), choose(by, ("link", "tier"), "grouping")
    job = as_job(fabric, workload, routing, transport, seed, background)
    model = FlowModel(job, **numerics_of(tolerance, device, precision, kernel).exact().keywords, gradient=gradient)
    raise_warnings(model.notices)
    links = job.fabric.links.select("link", "source", "target", "tier", "capacity_gbps")
    if by == "tier":
        tiers = links.group_by("tier", maintain_order=True).agg(links=pl.len())
        tiers = tiers.join(tier_elasticities(model, of), on="tier", how="left", maintain_order="left")
        tiers = tiers.fill_null(0).with_columns(pl.col("tied").fill_null(False), method=pl.lit("steps"))
        return BY_TIER.arrange(tiers.sort("elasticity", maintain_order=True))
    time_s, slopes, method = model._value_and_gradient(None, of, skew=0.0)
    links = links.with_columns(
        elasticity=slopes * model.capacity_gbps / (time_s or 1) + 0.0,
        tied=model.tied(of=of, gradient=slopes),
        method=pl.lit(method),
    )
    return BY_LINK.arrange(links)

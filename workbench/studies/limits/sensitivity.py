"""Which links or tiers limit a job."""

import warnings
from typing import Any

import numpy as np
import polars as pl

from workbench.errors import choose
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP
from workbench.notices import raise_warnings
from workbench.routing.modes import Routing
from workbench.routing.routers import router_for
from workbench.simulation.job import Job, as_job
from workbench.simulation.model import FlowModel
from workbench.simulation.numerics import numerics_of
from workbench.simulation.simulate import simulate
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
LEAST_GAP = 1e-4
MOST_SETS_MEASURED = 200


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
) -> pl.DataFrame:
    """How the job time (`of="jct"`) or mean flow time (`"mean_fct"`) responds to each link's or tier's capacity.

    An elasticity of -0.5 means that 1% more capacity takes 0.5% off the time. Links that tie share theirs evenly.
    Adaptive routes follow the capacities, so there each tier, or each set of alike links, takes runs of its own.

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
    job = as_job(fabric, workload, routing, transport, seed, background)
    fabric = job.fabric
    numerics = numerics_of(tolerance, device, precision, kernel).exact()
    model = FlowModel(job, **numerics.keywords)
    raise_warnings(model.notices)
    time_s, gradient = model.value_and_gradient(of=of)
    links = fabric.links.select("link", "source", "target", "tier", "capacity_gbps").with_columns(
        elasticity=gradient * model.capacity_gbps / (time_s or 1) + 0.0
    )
    nudge, adapts = NUDGES[numerics.precision], router_for(job.routing).adapts
    if by == "link":
        links = links.with_columns(tied=model.tied(of=of, gradient=gradient))
        if adapts and time_s:
            carried = simulate(job, **numerics.keywords, progress=False).links
            links = _with_moving_routes(links, carried, _Slopes(model, of, nudge))
        return BY_LINK.arrange(links)
    tiers = links.group_by("tier", maintain_order=True).agg(links=pl.len(), elasticity=pl.col("elasticity").sum())
    tiers = tiers.join(tier_elasticities(model, of, nudge), on="tier", maintain_order="left")
    up, down = pl.col("upgrade_elasticity"), pl.col("downgrade_elasticity")
    tiers = tiers.with_columns(tied=(up - down).abs() > max(LEAST_GAP, nudge))
    if adapts:
        tiers = tiers.with_columns(elasticity=_between(up, down, pl.sum("elasticity")))
    return BY_TIER.arrange(tiers.sort("elasticity", maintain_order=True))


def tier_elasticities(model: FlowModel, of: str = "jct", nudge: float = NUDGES["float64"]) -> pl.DataFrame:
    """Each tier's `upgrade_elasticity` and `downgrade_elasticity`, from plain runs, so with no gradient to compile."""
    slopes, tier_of_links = _Slopes(model, of, nudge), model.fabric.links["tier"]
    tiers = tier_of_links.unique(maintain_order=True)
    upgrade, downgrade = (
        np.array([round(slopes.of((tier_of_links == tier).to_numpy(), side), 5) + 0.0 for tier in tiers])
        for side in (1, -1)
    )
    return tiers.to_frame().with_columns(upgrade_elasticity=upgrade, downgrade_elasticity=downgrade)


class _Slopes:
    """One-sided elasticities, each from one run."""

    def __init__(self, model: FlowModel, of: str, nudge: float) -> None:
        self.model, self._answer_s = model, model.jct_s if of == "jct" else model.mean_fct_s
        self._time_s, self.nudge = self._answer_s(), nudge
        if of != "jct" and self._time_s:  # Short flows late in a job keep fewer digits, so they need a larger nudge.
            self.nudge = float(np.clip(1e-10 * model.jct_s() / self._time_s, nudge, 1e-2))

    def of(self, links: np.ndarray, side: int) -> float:
        """When the links of a mask get slightly faster (`side` 1) or slower (-1) together."""
        if not self._time_s:
            return 0.0
        nudged_s = self._answer_s(self.model.capacity_gbps * np.exp(side * self.nudge * links))
        return float(np.log(nudged_s / self._time_s)) / (side * self.nudge)


def _between(up: pl.Expr, down: pl.Expr, total: pl.Expr) -> pl.Expr:
    """Elasticities that share out each tie, so that they add up to that of all links together."""
    part = (total - up.sum()) / (down - up).sum()
    return up + (down - up) * part.fill_nan(0).clip(0, 1)


def _with_moving_routes(links: pl.DataFrame, carried: pl.DataFrame, slopes: _Slopes) -> pl.DataFrame:
    """The gradient holds routes fixed, so links whose rates move routes are measured, in sets that look alike."""
    fabric, ways = slopes.model.fabric, ("forward_bytes", "reverse_bytes")
    is_cable = ~fabric.links["internal"].to_numpy() & (fabric.links["tier"] != SCALE_UP).to_numpy()
    cables_at_node = np.bincount(fabric.link_ends[is_cable].ravel(), minlength=fabric.nodes.height)
    has_alternative = is_cable & (cables_at_node[fabric.link_ends] > 1).all(axis=1)
    looks = [pl.max_horizontal(ways).alias("most"), pl.min_horizontal(ways).alias("least"), pl.col("elasticity")]
    sets = (
        links.hstack(carried.select(ways))
        .with_row_index("row")
        .filter(has_alternative, pl.max_horizontal(ways) > 0)
        .group_by("tier", "capacity_gbps", *(look.round_sig_figs(6) for look in looks), maintain_order=True)
        .agg("row", fixed=pl.sum("elasticity"))
        .sort("fixed", pl.col("most") / -pl.col("capacity_gbps"), maintain_order=True)
    )
    if sets.height > MOST_SETS_MEASURED:
        warnings.warn(
            f"The cables fall into {sets.height:,} sets that carry different loads. The {MOST_SETS_MEASURED} that "
            "matter most were measured with the routes following their rates, and the others with routes held fixed.",
            stacklevel=3,
        )
    sets, row = sets.head(MOST_SETS_MEASURED), np.arange(links.height)
    measured = []
    for rows in sets["row"].to_list():
        up, down = (slopes.of(np.isin(row, rows), side) for side in (1, -1))
        # Alike links may tie with one another, and then one of them gains nothing by itself.
        alone = slopes.of(row == rows[0], 1) * len(rows) if len(rows) > 1 and up else up
        measured.append((up, down, max(abs(up - down), abs(up - alone)) > max(LEAST_GAP, slopes.nudge)))
    found = pl.DataFrame(measured, {"up": pl.Float64, "down": pl.Float64, "tied": pl.Boolean}, orient="row")
    shared = _between(pl.col("up"), pl.col("down"), pl.sum("fixed")) / pl.col("row").list.len()
    each = (
        sets.hstack(found).select("row", "tied", elasticity=shared.round(8) + 0.0).explode("row", empty_as_null=False)
    )
    return links.with_row_index("row").update(each, on="row").drop("row")

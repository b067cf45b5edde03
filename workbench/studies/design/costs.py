"""What a fabric and each of its cables cost, at flat `Prices` or by a catalog, and the cluster around it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError, choose, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.edits import Names, in_tiers
from workbench.fabric.schemas import SCALE_UP, UNLIMITED_GBPS
from workbench.formats.catalog import Catalog
from workbench.notices import Notice, assumption, warning
from workbench.studies.design.bill import catalog_notices, priced_parts
from workbench.studies.design.parts import pick_parts
from workbench.studies.design.price_table import PriceTable
from workbench.tables import Column, Schema
from workbench.units import YEAR_S

COST = Schema(
    "wb.fabric_cost()",
    "a tier of links",
    Column("tier", pl.String, "the links' tier"),
    Column("cables", pl.Int64, "whole cables that carry each lower switch's live capacity, added up"),
    Column("cable_gbps", pl.Float64, "the rate of one cable"),
    Column("cost", pl.Float64, "the price of those cables and their ports"),
    Column("prices", pl.String, "the name of the prices used"),
)

HOURS_PER_YEAR = YEAR_S / 3600

ByTier = float | Mapping[str, float]


@dataclass(frozen=True)
class Prices:
    """The price of a switch port and of a cable, in any one currency. Each number may be a dict by tier of links.

    Attributes:
        port: One port; a cable takes two. Put its share of the switch, and its optics, in here.
        cable: One cable.
        cable_gbps: The rate of the cable that these prices buy. By default, the usual rate of the hosts' cables.
        name: Shown beside every cost.

    >>> wb.fabric_cost(wb.clos(8, 4), wb.Prices(port=400, cable=100))["cost"].item()
    7200.0
    """

    port: ByTier
    cable: ByTier
    cable_gbps: ByTier | None = None
    name: str = "your prices"

    def __post_init__(self) -> None:
        for what in ("port", "cable", "cable_gbps")[: 2 if self.cable_gbps is None else 3]:
            given = getattr(self, what)
            for value in given.values() if isinstance(given, Mapping) else [given]:
                number(value, what, positive=what == "cable_gbps")


EXAMPLE_PRICES = Prices(port=1000, cable=200, name="made-up example prices")
_MADE_UP = warning("example-prices", "Costs use made-up example prices.", "Give prices=wb.Prices(port=..., cable=...).")
_ONLY_CABLES = assumption("cables-only", "Only ports and cables of the sized tiers are priced.")


def fabric_cost(fabric: Fabric, prices: Prices = EXAMPLE_PRICES, *, tier: Names | None = None) -> pl.DataFrame:
    """Cables and their cost for each tier between switches, or for the named tiers.

    For switches, optics and NICs from a catalog, use `bill_of_materials`.

    Args:
        fabric: Any fabric. A link faster than one cable counts as several.
        prices: The default prices are made up, as an example: 1,000 a port and 200 a cable.
        tier: The tiers of links to price.

    Returns:
        A row per tier.

    >>> wb.fabric_cost(wb.clos(8, 4)).select("tier", "cables", "cost").row(0)
    ('leaf-spine', 8, 17600.0)
    """
    return PriceTable(CostModel(fabric, checked_prices(prices), tier).by_tier())


def checked_prices(prices: Prices) -> Prices:
    if not isinstance(prices, Prices):
        raise WorkbenchError(
            f"prices must be wb.Prices(port=..., cable=...), not {type(prices).__name__}. Pass a catalog as catalog=."
        )
    return prices


class CostModel:
    """The cost of a fabric, and of other counts of cables on the links of some tiers.

    Attributes:
        fabric: The given one. With a catalog, each switch has the `ports` and `port_gbps` of its model.
        links: The live links of the tiers, with their `row`, `cable_gbps`, `cable_price` and size in `cables`. With a
            catalog, a cable's price includes a share of the module and the switch at each end.
        given: The fabric's own cost: that of `links`, or with a catalog, its whole bill.
    """

    def __init__(self, fabric: Fabric, prices: Prices | Catalog, tier: Names | None) -> None:
        self.prices = prices
        links = _links_to_buy(fabric, tier)
        if isinstance(prices, Catalog):
            self.fabric, links = _by_catalog(fabric, links, prices)
            self.notices = catalog_notices(prices)
        else:
            self.fabric, links = fabric, _at_flat_prices(fabric, links, prices)
            self.notices = [_ONLY_CABLES, *[_MADE_UP] * (prices is EXAMPLE_PRICES)]
        self.links = links.with_columns(cables=pl.col("capacity_gbps") / pl.col("cable_gbps"))
        self.given = self._bill(fabric) if isinstance(prices, Catalog) else float(self.by_tier()["cost"].sum())

    def by_tier(self) -> pl.DataFrame:
        switches = self.links.group_by("tier", "lower_device", maintain_order=True)
        counts = switches.agg(pl.first("cable_gbps", "cable_price"), cables=whole_cables(pl.sum("cables")))
        tiers = counts.group_by("tier", maintain_order=True).agg(
            pl.sum("cables"), pl.first("cable_gbps"), cost=(pl.col("cables") * pl.col("cable_price")).sum()
        )
        return COST.arrange(tiers.with_columns(prices=pl.lit(self.prices.name)))

    def of(self, cables: np.ndarray, build: Callable[[], Fabric]) -> float:
        """The cost with these counts on `links`. Whole switches and modules can only be counted on what is built."""
        if isinstance(self.prices, Catalog):
            return self._bill(build())
        return float(cables @ self.links["cable_price"].to_numpy())

    def _bill(self, fabric: Fabric) -> float:
        assert isinstance(self.prices, Catalog)
        return float(priced_parts(fabric, self.prices)["price"].sum())


@dataclass(frozen=True)
class Ownership:
    """What a cluster costs over its years of use. The catalog has the prices."""

    gpus: int
    catalog: Catalog
    has_default_gpu_price: bool

    @classmethod
    def of(cls, gpus: int, catalog: Catalog, **prices: float | None) -> "Ownership":
        """Prices that are not None take the place of the catalog's."""
        given = {name: number(n, name, positive=name == "years") for name, n in prices.items() if n is not None}
        is_default = "gpu_price" not in given and catalog.gpu_price == Catalog.model_fields["gpu_price"].default
        return cls(gpus, catalog.model_copy(update=given), is_default)

    @property
    def gpu_hours(self) -> float:
        return self.gpus * self.catalog.years * HOURS_PER_YEAR

    def total(self, fabric_cost: float, fabric_watts: float) -> float:
        catalog = self.catalog
        kwh = (fabric_watts + self.gpus * catalog.gpu_watts) / 1000 * catalog.years * HOURS_PER_YEAR
        return fabric_cost + self.gpus * catalog.gpu_price + kwh * catalog.kwh_price

    @property
    def notices(self) -> list[Notice]:
        catalog, hint = self.catalog, "Give gpu_price=, kwh_price= and years=, or put them in the catalog."
        stated = assumption(
            "ownership",
            f"A GPU with its share of the host costs {catalog.currency} {catalog.gpu_price:,.0f} and draws "
            f"{catalog.gpu_watts:,.0f} W. A kWh costs {catalog.kwh_price:g}, and the cluster is busy for "
            f"{catalog.years:g} years. Parts whose watts the catalog lacks draw nothing.",
            hint,
        )
        if catalog.currency.upper() in ("USD", "$") or {"gpu_price", "kwh_price"} <= catalog.model_fields_set:
            return [stated]
        text = f"The catalog is in {catalog.currency}, but the default prices of a GPU and a kWh are in US dollars."
        return [stated, warning("mixed-currencies", text, hint)]


def whole_cables(cables: pl.Expr) -> pl.Expr:
    return cables.round(6).ceil().cast(pl.Int64)


def _links_to_buy(fabric: Fabric, tier: Names | None) -> pl.DataFrame:
    """The live cables of the tiers, or else those between switches, with their `row` and the hosts' `usual_gbps`."""
    check_fabric(fabric)
    at_host = fabric.nodes["host"].is_not_null().to_numpy()[fabric.link_ends].any(axis=1)
    cables = fabric.oriented_links().with_row_index("row").with_columns(at_host=at_host, named=in_tiers(fabric, tier))
    cables = cables.filter(~pl.col("internal"), pl.col("capacity_gbps").is_between(0, UNLIMITED_GBPS, closed="none"))
    cables = cables.filter((pl.col("tier") != SCALE_UP) | (pl.col("named") & (tier is not None)))
    cables = cables.with_columns(usual_gbps=pl.col("capacity_gbps").filter("at_host").mode().max())
    links = cables.filter(~pl.col("at_host") if tier is None else "named")
    if links.is_empty():
        raise WorkbenchError(f"{fabric.name} has no cables to price there. Name a tier of cables with tier=.")
    return links


def _by_catalog(fabric: Fabric, links: pl.DataFrame, catalog: Catalog) -> tuple[Fabric, pl.DataFrame]:
    if links["at_host"].any():
        raise WorkbenchError("With a catalog, only cables between switches are sized. Name such tiers, or none.")
    parts = pick_parts(fabric, catalog)
    stated = parts.switches.select("ports", "port_gbps", device="switch")
    nodes = fabric.nodes.drop("ports", "port_gbps", strict=False).join(
        stated, on="device", how="left", maintain_order="left"
    )
    each = parts.cables.group_by("row").agg(cable_gbps=pl.first("gbps"), cable_price=pl.first("price_with_ports"))
    return fabric.replace(nodes=nodes), links.join(each, on="row", maintain_order="left")


def _at_flat_prices(fabric: Fabric, links: pl.DataFrame, prices: Prices) -> pl.DataFrame:
    usual_gbps = links["usual_gbps"][0]
    if prices.cable_gbps is None and usual_gbps is None:
        raise WorkbenchError(f"{fabric.name} has no host cables to take a rate from. Give wb.Prices(cable_gbps=...).")

    def by_tier(what: str, given: object) -> pl.Expr:
        if not isinstance(given, Mapping):
            return pl.lit(given, pl.Float64)
        known = {choose(name, fabric.links["tier"].unique(), "tier"): float(value) for name, value in given.items()}
        if missing := sorted(set(links["tier"]) - set(known)):
            raise WorkbenchError(f"The prices give no {what} for {some(missing)}. Add that tier.")
        return pl.col("tier").replace_strict(known, return_dtype=pl.Float64)

    return links.with_columns(
        cable_gbps=by_tier("cable_gbps", usual_gbps if prices.cable_gbps is None else prices.cable_gbps),
        cable_price=2 * by_tier("port", prices.port) + by_tier("cable", prices.cable),
    )

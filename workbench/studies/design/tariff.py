"""The bill of a fabric as a quick function of the cables on some of its links, for `optimize` to search by."""

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.edits import Names
from workbench.fabric.ports import ports_taken
from workbench.formats.catalog import Catalog
from workbench.studies.design.bill import bill_of_materials
from workbench.studies.design.parts import ENDS, pick_parts
from workbench.studies.design.prices import links_to_buy


class Tariff:
    """Switches keep the models that the given fabric needs, and cables their lengths.

    Attributes:
        fabric: The given one, with each switch's `ports` and `port_gbps` as its model has them.
        links: As from `priced_links`. A `cable_price` includes a share of each end's module and switch.
    """

    def __init__(self, fabric: Fabric, catalog: Catalog, tier: Names | None) -> None:
        parts = pick_parts(fabric, catalog)
        switches = parts.switches.with_columns(
            price=pl.col("model").replace_strict({model.name: model.price for model in catalog.switches})
        )
        stated = switches.select("ports", "port_gbps", device="switch")
        nodes = fabric.nodes.drop("ports", "port_gbps", strict=False)
        self.fabric = fabric.replace(nodes=nodes.join(stated, on="device", how="left", maintain_order="left"))

        links = links_to_buy(fabric, tier)
        if links["at_host"].any():
            raise WorkbenchError("With a catalog, only cables between switches are sized. Name such tiers, or none.")
        kinds = pl.DataFrame([cable.model_dump() for cable in catalog.cables]).select(
            "price", "price_per_m", cable="name"
        )
        cables = parts.cables.join(kinds, on="cable").group_by("row").agg(pl.all().first(), given=pl.len())
        cables = cables.with_columns(bare=pl.col("price") + pl.col("price_per_m") * pl.col("length_m")).sort("row")
        self._given, self._bare_price = cables["given"].to_numpy(), cables["bare"].to_numpy()
        self._sized = np.searchsorted(cables["row"], links["row"])

        ends = _ends(cables, switches, catalog)
        self._link_of_end = ends["position"].to_numpy()
        self._module_of_end, self._modules = _numbered(ends, ["device", "module"], "module_price", "per_module")
        self._switch_of_end, self._switches = _numbered(ends, ["device"], "switch_price")
        self._rest = float(bill_of_materials(fabric, catalog)["price"].sum()) - self._varying_cost(self._given)

        of_switch = pl.col("switch_price") * ports_taken(pl.col("gbps"), pl.col("port_gbps")) / pl.col("ports")
        shares = ends.select(pl.col("module_price") / pl.col("per_module") + of_switch.fill_null(0)).to_series()
        price = self._bare_price + np.bincount(self._link_of_end, shares.to_numpy())
        self.links = links.with_columns(
            cable_gbps=cables["gbps"][self._sized], cable_price=price[self._sized]
        ).with_columns(cables=pl.col("capacity_gbps") / pl.col("cable_gbps"))

    def cost(self, cables: np.ndarray) -> float:
        """The whole bill, with these counts on `links`. A switch with no cable left is not bought."""
        counts = self._given.copy()
        counts[self._sized] = cables
        return self._rest + self._varying_cost(counts)

    def _varying_cost(self, counts: np.ndarray) -> float:
        at_ends = counts[self._link_of_end]
        modules = np.ceil(np.bincount(self._module_of_end, at_ends) / self._modules["per_module"].to_numpy())
        is_cabled = np.bincount(self._switch_of_end, at_ends) > 0
        return float(
            counts @ self._bare_price
            + modules @ self._modules["module_price"].to_numpy()
            + is_cabled @ self._switches["switch_price"].to_numpy()
        )


def _ends(cables: pl.DataFrame, switches: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """A row per end of a link, with the prices of its module and its switch; 0 where it has none."""
    ends = pl.concat(
        cables.with_row_index("position").select(
            "position", "gbps", **{name: f"{end}_{name}" for name in ("device", "module", "per_module")}
        )
        for end in ENDS
    )
    prices = {module.name: module.price for module in catalog.transceivers}
    ends = ends.join(switches, left_on="device", right_on="switch", how="left", maintain_order="left")
    return ends.with_columns(
        module_price=pl.col("module").replace_strict(prices, default=0.0, return_dtype=pl.Float64),
        switch_price=pl.col("price").fill_null(0),
    )


def _numbered(ends: pl.DataFrame, keys: list[str], *columns: str) -> tuple[np.ndarray, pl.DataFrame]:
    """The number of each end's kind by `keys`, and a row per kind."""
    kinds = ends.unique(keys, keep="first", maintain_order=True).select(*keys, *columns).with_row_index("number")
    numbers = ends.select(keys).join(kinds, on=keys, nulls_equal=True, maintain_order="left")["number"]
    return numbers.to_numpy(), kinds

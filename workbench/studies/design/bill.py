"""The bill of materials, and the list of cables to pull."""

from collections.abc import Mapping, Sequence

import polars as pl

from workbench.fabric.core import Fabric
from workbench.formats.catalog import Catalog, CatalogLike, Part, as_catalog
from workbench.notices import Notice, assumption, raise_warnings
from workbench.studies.design.parts import ENDS, pick_parts
from workbench.studies.design.price_table import PriceTable
from workbench.tables import Column, Schema

BILL = Schema(
    "wb.bill_of_materials()",
    "a part; for cables, one of each rate and length",
    Column("kind", pl.String, "switch, cable, transceiver or nic"),
    Column("part", pl.String, "its name in the catalog; a cable's also has its rate and length"),
    Column("count", pl.Int64, "how many"),
    Column("price", pl.Float64, "of all of them"),
    Column("watts", pl.Float64, "what all of them draw; null if the catalog does not say"),
    Column("rack_units", pl.Float64, "the height of all of them, for switches"),
    Column("unit_price", pl.Float64, "of one"),
    Column("unit_watts", pl.Float64, "what one draws"),
    Column("length_m", pl.Float64, "the length of one, for cables"),
    Column("currency", pl.String, "of the prices"),
    Column("catalog", pl.String, "the catalog's name"),
    Column("source", pl.String, "where the catalog has the part's figures from"),
)

CABLE_LIST = Schema(
    "wb.cable_list()",
    "a cable to pull",
    Column("link", pl.String, "the link that it is, or is one cable of"),
    Column("tier", pl.String, "the link's tier"),
    Column("source", pl.String, "the node at one end"),
    Column("source_port", pl.Int64, "the port there, where known"),
    Column("target", pl.String, "the node at the other end"),
    Column("target_port", pl.Int64, "the port there, where known"),
    Column("rate_gbps", pl.Float64, "its rate"),
    Column("length_m", pl.Float64, "its length, given or assumed"),
    Column("cable", pl.String, "its name in the catalog"),
    Column("source_module", pl.String, "the transceiver at the source; null for copper"),
    Column("target_module", pl.String, "the transceiver at the target; null for copper"),
    Column("network", pl.String, "the fabric's, which wb.read_fabric takes from this list"),
)


def bill_of_materials(
    fabric: Fabric,
    catalog: CatalogLike = None,
    *,
    switch: str | None = None,
    lengths_m: Mapping[str, float] | None = None,
) -> pl.DataFrame:
    """The switches, cables, transceivers and NICs of a fabric, with their price, watts and rack units.

    Hosts and scale-up links are not counted, nor are spares. A link that is down still counts as a cable. The
    fabric's warnings, such as that storage forced another tier, are raised as `wb.WorkbenchWarning`.

    Args:
        fabric: Any fabric whose cables have rates that the catalog has parts for.
        catalog: A catalog or its path. By default the bundled one, whose prices are public figures and no quotation.
        switch: The model of every switch. By default the one with the ports that the fabric states, or else the
            cheapest that has enough.
        lengths_m: Cable lengths by tier, such as `{"host-leaf": 3}`, in place of the catalog's. A `length_m` column of
            the links comes before both.

    Returns:
        A row per part. `price`, `watts` and `rack_units` are for the row's whole count, so they add up.

    >>> bill = wb.bill_of_materials(wb.fat_tree(hosts=128, switch_ports=64))
    >>> bill.filter(kind="switch").select("part", "count", "rack_units").row(0)
    ('QM9700', 48, 48.0)
    """
    bill = priced_parts(fabric, as_catalog(catalog), switch, lengths_m)
    raise_warnings(fabric.notices)
    return bill


def priced_parts(
    fabric: Fabric, catalog: Catalog, switch: str | None = None, lengths_m: Mapping[str, float] | None = None
) -> pl.DataFrame:
    parts = pick_parts(fabric, catalog, switch, lengths_m)
    modules = pl.concat(
        parts.cables.select(device=f"{end}_device", name=f"{end}_module", shared_by=f"{end}_per_module") for end in ENDS
    )
    # A module with one of its two ports in use is still a whole module.
    in_devices = modules.drop_nulls("name").group_by("device", "name")
    modules = in_devices.agg(count=(pl.len() / pl.first("shared_by")).ceil())
    cables = _priced("cable", parts.cables.rename({"cable": "name"}), catalog.cables, "gbps", "length_m")
    rate, length = (pl.col(name).round(2).cast(pl.String).str.strip_suffix(".0") for name in ("gbps", "length_m"))
    rows = [
        _priced("switch", parts.switches.rename({"model": "name"}), catalog.switches),
        cables.with_columns(
            part=pl.format("{}, {}G, {} m", "part", rate, length),
            unit_price=pl.col("unit_price") + pl.col("price_per_m") * pl.col("length_m"),
        ),
        _priced("transceiver", modules, catalog.transceivers),
        _priced("nic", parts.nics.rename({"nic": "name"}), catalog.nics),
    ]
    count = pl.col("count")
    bill = pl.concat(rows, how="diagonal").with_columns(
        price=count * pl.col("unit_price"),
        watts=count * pl.col("unit_watts"),
        rack_units=count * pl.col("rack_units"),
        currency=pl.lit(catalog.currency),
        catalog=pl.lit(catalog.name),
    )
    return PriceTable(BILL.arrange(bill)).select(*BILL.dtypes)


def cable_list(
    fabric: Fabric,
    catalog: CatalogLike = None,
    *,
    switch: str | None = None,
    lengths_m: Mapping[str, float] | None = None,
) -> pl.DataFrame:
    """Every cable of a fabric with its two ports, its length and its parts, for those who install it.

    Args:
        fabric, catalog, switch, lengths_m: As for `bill_of_materials`, whose cables these are.

    Returns:
        A row per cable, in the order of `fabric.links`.

    >>> wb.cable_list(wb.fat_tree(hosts=32)).select("source", "target", "target_port", "cable").row(9)
    ('host1.gpu1', 'leaf1', 2, 'fibre')
    """
    cables = cables_to_pull(fabric, as_catalog(catalog), switch, lengths_m)
    raise_warnings(fabric.notices)
    return cables


def cables_to_pull(
    fabric: Fabric, catalog: Catalog, switch: str | None = None, lengths_m: Mapping[str, float] | None = None
) -> pl.DataFrame:
    cables = pick_parts(fabric, catalog, switch, lengths_m).cables
    # Only the first cable of a trunk is known to be in the link's ports.
    ports = pl.when(pl.col("link").is_first_distinct()).then(pl.col("source_port", "target_port"))
    return CABLE_LIST.arrange(cables.with_columns(ports, rate_gbps="gbps", network=pl.lit(fabric.network))).select(
        *CABLE_LIST.dtypes
    )


def catalog_notices(catalog: Catalog) -> list[Notice]:
    """What any cost from a catalog has to say about itself."""
    covered = assumption(
        "parts-priced",
        "A fabric's price covers switches, cables, transceivers and NICs, with cable lengths from the catalog. It "
        "leaves out scale-up links, spares, racks, installation, software and support.",
    )
    return [assumption("catalog-note", catalog.note), covered] if catalog.note else [covered]


def _priced(kind: str, uses: pl.DataFrame, parts: Sequence[Part], *keys: str) -> pl.DataFrame:
    """The uses counted by `name` and `keys`, with the catalog's figures. A row is one use unless it has a `count`."""
    count = pl.sum("count") if "count" in uses.columns else pl.len()
    counts = uses.group_by("name", *keys).agg(count=count.cast(pl.Int64)).sort("name", *keys)
    figures = dict.fromkeys(("price", "watts", "rack_units", "price_per_m"), pl.Float64)
    known = pl.DataFrame([part.model_dump() for part in parts], {"name": pl.String, "source": pl.String, **figures})
    found = known.join(counts, on="name", maintain_order="left_right").with_columns(kind=pl.lit(kind))
    return found.rename({"name": "part", "price": "unit_price", "watts": "unit_watts"})

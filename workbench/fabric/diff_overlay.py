"""Lays a diff over a fabric, for drawing."""

import polars as pl

from workbench.fabric.completion import positions
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.diff import accept_diff, cable_key
from workbench.fabric.guids import guid_rows
from workbench.fabric.interfaces import ETHERNET_LINKS, port_key
from workbench.tables import TableLike

_STATED = ("change", "old_gbps", "new_gbps")


def overlay_diff(fabric: Fabric, diff: TableLike) -> Fabric:
    """A fabric to draw a diff on: its links gain a `change` column, and the diff's other cables are added to them.

    Args:
        fabric: The state before or after.
        diff: From `diff_fabrics` or `read_topo_diff`.

    Returns:
        A new fabric. Its links' `change` is `added`, `removed`, `replaced HCA`, `rate changed`, `recabled, old` or
        `recabled, new`, and null for a cable that the diff does not name. A changed cable also has the diff's
        `old_gbps` and `new_gbps`.

    Example:
        >>> before = wb.clos(8, 4)
        >>> diff = wb.diff_fabrics(before, wb.fail_switch(before, "spine0"))
        >>> wb.overlay_diff(before, diff).links["change"].drop_nulls().to_list()
        ['removed', 'removed']
    """
    check_fabric(fabric)
    changes = accept_diff(diff).with_row_index("row")
    cables = pl.concat(_side(fabric, changes, side) for side in ("old", "new"))
    ports = [port_key(f"{end}_port", f"{end}_interface") for end in ("source", "target")]
    key = cable_key("source", ports[0], "target", ports[1]).alias("cable")
    cables, links = (
        cables.with_columns(key),
        fabric.links.with_columns(ETHERNET_LINKS.arrange(fabric.links).select(key)),
    )
    # Parallel cables without port numbers differ only in their names.
    by_name = cables.join(links, on=["cable", "link"], how="semi")
    by_port = cables.join(by_name, on=["row", "side"], how="anti").filter(ports[0].is_not_null()).drop("link")
    found = pl.concat([by_name, by_port.join(links.select("cable", "link"), on="cable").select(cables.columns)])
    missing = cables.join(found, on=["row", "side"], how="anti")
    # Both sides of such a change lie in the same place, so one line shows it.
    in_place = pl.col("change").is_in(["replaced HCA", "rate changed"])
    missing = missing.filter(~(in_place & (pl.col("row").is_in(found["row"].implode()) | (pl.col("side") == "old"))))
    links = links.drop("cable", *_STATED, strict=False).join(
        found.select("link", *_STATED).unique("link", keep="last"), on="link", how="left", maintain_order="left"
    )
    drawn = missing.select(
        "source", "target", "source_port", "target_port", *_STATED, capacity_gbps=pl.col("gbps").fill_null(0.0)
    )
    named = missing.select("source_interface", "target_interface")
    drawn = drawn.with_columns(column for column in named if column.count())
    return fabric.replace(
        nodes=pl.concat([fabric.nodes, _missing_nodes(fabric, missing)], how="diagonal"),
        links=pl.concat([links, drawn], how="diagonal", rechunk=True),
    )


def _side(fabric: Fabric, changes: pl.DataFrame, side: str) -> pl.DataFrame:
    """The old or the new cable of each change, with its ends named as the fabric names them."""
    rows = changes.filter(pl.col("change") != ("added" if side == "old" else "removed"))
    names = fabric.nodes["node"]

    def named(role: str) -> pl.Expr:
        return pl.coalesce(names.gather(guid_rows(fabric, rows[f"{role}_guid"])), role, f"{role}_guid")

    labels = {"replaced_hca": "replaced HCA", "rate": "rate changed", "recabled": f"recabled, {side}"}
    return rows.select(
        "row",
        "source_port",
        "source_interface",
        "old_gbps",
        "new_gbps",
        side=pl.lit(side),
        source=named("source"),
        target=named(f"{side}_target"),
        target_port=f"{side}_target_port",
        target_interface=f"{side}_target_interface",
        target_kind="new_target_kind" if side == "new" else pl.lit(None, pl.String),
        link=f"{side}_link",
        gbps=f"{side}_gbps",
        change=pl.col("reason").replace_strict(labels, default=pl.col("change"), return_dtype=pl.String),
    )


def _missing_nodes(fabric: Fabric, cables: pl.DataFrame) -> pl.DataFrame:
    """A node that the fabric lacks is drawn as a switch if it has several cables or starts one, and else as a host."""
    ends = pl.concat(
        [
            cables.select(node="source", switch=True),
            cables.select(node="target", switch=(pl.col("target_kind") == "switch") | pl.col("target").is_duplicated()),
        ]
    )
    ends = ends.filter(positions(ends["node"], fabric.nodes["node"]) < 0)
    kind = pl.when(pl.col("switch").any()).then(pl.lit("switch")).otherwise(pl.lit("endpoint"))
    return ends.group_by("node", maintain_order=True).agg(kind=kind)

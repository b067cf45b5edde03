"""The cable list that `write_fabric` writes, which holds a whole fabric.

A row is a row of `fabric.links`, followed by the columns of the node at each end as `source.kind`, `target.kind` and
so on. `source.row` is the node's place in `fabric.nodes`, and so sets the ranks. A node with no link has a row with no
target. The first row also has the fabric's `network` and its name as `fabric`.
"""

import io
from pathlib import Path, PurePath
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.guids import INFINIBAND_LINKS, INFINIBAND_NODES
from workbench.fabric.interfaces import ETHERNET_LINKS, ETHERNET_NODES
from workbench.fabric.schemas import BUILT_NODES, LINKS, NODES
from workbench.fabric.servers import FILLED_LINKS, FILLED_NODES
from workbench.files import clean_text, replacing, write_text
from workbench.formats.cabling.headings import Layout
from workbench.formats.cabling.quantities import decimal
from workbench.formats.cabling.sheets import Sheet
from workbench.formats.cabling.table import ENDS, for_each_value

NODE_TYPES = NODES.dtypes | BUILT_NODES.dtypes | INFINIBAND_NODES.dtypes | ETHERNET_NODES.dtypes | FILLED_NODES.dtypes
LINK_TYPES = LINKS.dtypes | INFINIBAND_LINKS.dtypes | ETHERNET_LINKS.dtypes | FILLED_LINKS.dtypes

_FIRST = ("source", "source_port", "source_interface", "target", "target_port", "target_interface", "capacity_gbps")
_RESERVED = ("network", "fabric", "line")
# A spreadsheet runs a cell that starts so as a formula. An apostrophe before it keeps it text.
_NEEDS_APOSTROPHE = "^[=+@'\uff1d\uff0b\uff0d\uff20-]"
_TRUTHS = {"true": True, "false": False}
_SHEET_ROWS = 1_048_575


def is_whole_list(layout: Layout) -> bool:
    return "source.kind" in map(str.lower, layout.headings)


def read_whole_list(
    sheet: Sheet,
    layout: Layout,
    *,
    link_gbps: float | None = None,
    latency_us: float | None = None,
    network: str | None = None,
) -> Fabric:
    """`link_gbps` and `latency_us` fill empty cells."""
    declared = {*LINK_TYPES, *_RESERVED, *(f"{end}.{name}" for end in ENDS for name in (*NODE_TYPES, "row"))}
    headings = {heading.removeprefix("'"): at for at, heading in enumerate(layout.headings) if heading}
    rows = sheet.below(
        layout.row,
        {name.lower() if name.lower() in declared else name: at for name, at in headings.items() if name != "line"},
    )
    rows = rows.with_columns(pl.exclude("line").str.strip_prefix("'"))
    if missing := [name for name in (*ENDS, "capacity_gbps") if name not in rows.columns]:
        raise WorkbenchError(f"{sheet.place} has no column {some(missing)}. Keep the headings that write_fabric wrote.")
    if rows.is_empty():
        raise WorkbenchError(f"{sheet.place} has a header and no rows. Check that it is whole.")
    stated = {name: rows.get_column(name, default=pl.Series()).drop_nulls().first() for name in ("network", "fabric")}
    links = rows.drop_nulls("target").drop("network", "fabric", r"^(source|target)\..*$", strict=False)
    links = _with_types(links, LINK_TYPES, sheet)
    for name, value in (("capacity_gbps", link_gbps), ("latency_us", latency_us)):
        if value is not None and name in links.columns:
            links = links.with_columns(pl.col(name).fill_null(value))
    return Fabric(
        _nodes(rows, sheet),
        links.drop("line"),
        name=str(stated["fabric"] or PurePath(sheet.place).name),
        network=network or str(stated["network"] or "roce"),
    )


def _nodes(rows: pl.DataFrame, sheet: Sheet) -> pl.DataFrame:
    """A node's columns need filling in only one of its rows, but must not differ between them."""
    sides = [
        rows.select("line", pl.col(rf"^{end}\..*$").name.map(lambda name: name.partition(".")[2]), node=end)
        for end in ENDS
    ]
    ends = pl.concat(sides, how="diagonal").drop_nulls("node")
    ends = _with_types(
        ends.unique(pl.exclude("line"), keep="first", maintain_order=True), NODE_TYPES | {"row": pl.Int64}, sheet
    )
    ends = ends.with_columns(pl.col("kind").str.to_lowercase())
    again = ends.filter(pl.col("node").is_duplicated())
    for name in again.drop("line", "node").columns:
        if (torn := again.filter(pl.col(name).drop_nulls().n_unique().over("node") > 1)).height:
            torn = torn.filter(node=torn["node"][0])
            raise WorkbenchError(
                f"{sheet.where(torn)}: the {name} of {torn['node'][0]!r} differs: "
                f"{some(torn[name].unique(maintain_order=True))}. Give it one, or leave the others empty."
            )
    nodes = ends.group_by("node", maintain_order=True).agg(pl.all().first(ignore_nulls=True))
    if (unknown := nodes.filter(pl.col("kind").is_null())).height:
        raise WorkbenchError(
            f"{sheet.where(unknown)}: nothing says what {some(unknown['node'])} is. Fill in its source.kind or "
            "target.kind with endpoint or switch."
        )
    if "row" in nodes.columns:
        nodes = nodes.sort("row", nulls_last=True, maintain_order=True).drop("row")
    return nodes.drop("line")


def _with_types(table: pl.DataFrame, dtypes: dict[str, Any], sheet: Sheet) -> pl.DataFrame:
    """Declared columns take their type. The user's own take the first that loses nothing."""
    columns = []
    for cells in table.drop("line"):
        if cells.name not in dtypes:
            casts = (_cast(cells, dtype) for dtype in (pl.Boolean, pl.Int64, pl.Float64))
            columns.append(next((cast for cast in casts if cast.cast(pl.String).equals(cells)), cells))
            continue
        columns.append(_cast(cells, dtypes[cells.name]))
        if (unread := table.filter(columns[-1].is_null() & cells.is_not_null())).height:
            wanted = "true or false" if dtypes[cells.name] == pl.Boolean else "a plain number"
            raise WorkbenchError(
                f"{sheet.where(unread)}: {cells.name} is {unread[cells.name][0]!r:.40}. Write {wanted}."
            )
    return table.with_columns(columns)


def _cast(cells: pl.Series, dtype: Any) -> pl.Series:
    if dtype == pl.String:
        return cells
    if dtype == pl.Boolean:
        return for_each_value(cells, lambda text: text.str.to_lowercase().replace_strict(_TRUTHS, default=None))
    numbers = for_each_value(cells, decimal)
    return numbers if dtype == pl.Float64 else numbers.set(numbers != numbers.floor(), None).cast(dtype, strict=False)


def check_plain_cells(fabric: Fabric, what: str) -> None:
    """Refuse what would read back changed: text that readers tidy, and cells that are neither text nor numbers."""
    for cells in (*fabric.nodes, *fabric.links, pl.Series("name", [fabric.name])):
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Boolean, pl.Null)):
            raise WorkbenchError(
                f"{what} cannot hold the column {cells.name!r} of {cells.dtype}. Drop it, or cast it to text."
            )
        if cells.dtype == pl.String:
            odd = cells.filter(cells.str.contains(r"[^!-~](?:$|\z)|^[^!-~]|[^ -~]|^$")).unique(maintain_order=True)
            if unfit := [
                text
                for text in odd
                if not text or text != clean_text(text).strip() or not text.replace("\n", "").isprintable()
            ]:
                raise WorkbenchError(
                    f"{what} cannot hold the {cells.name} {some(unfit)}: it is empty, padded or unprintable. Rename it."
                )


def write_csv(fabric: Fabric, path: Path) -> Path:
    table = _whole_list(fabric)
    table = table.with_columns(pl.col(pl.String).str.replace(_NEEDS_APOSTROPHE, "'${0}"))
    table.columns = pl.Series(table.columns).str.replace(_NEEDS_APOSTROPHE, "'${0}").to_list()
    text = table.write_csv(separator="\t" if ".tsv" in map(str.lower, path.suffixes) else ",")
    return write_text(path, text if text.isascii() else "\ufeff" + text)  # The mark tells Excel that it is UTF-8.


def write_workbook(fabric: Fabric, path: Path) -> Path:
    import xlsxwriter

    table = _whole_list(fabric)
    if table.height > _SHEET_ROWS or path.suffix.lower() == ".gz":
        raise WorkbenchError(
            f"A workbook holds {_SHEET_ROWS:,} rows, and is not gzipped. Write {path.stem}.csv instead."
        )
    # A reader sees a number to nine places, so a column with longer ones is text.
    long = [cells.name for cells in table if cells.dtype.is_float() and (cells != cells.round(6)).any()]
    table = table.with_columns(pl.col(long).cast(pl.String)).with_columns(pl.col(pl.String).str.replace("^'", "''"))
    packed = io.BytesIO()
    with xlsxwriter.Workbook(packed, {"strings_to_formulas": False, "strings_to_urls": False}) as book:
        sheet = book.add_worksheet("Links")
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # Even "{=A1}" is text.
        sheet.freeze_panes(1, 0)
        for at, cells in enumerate(table):
            sheet.write_column(0, at, [cells.name, *cells])
    with replacing(path) as temporary:
        temporary.write_bytes(packed.getvalue())
    return path


def _whole_list(fabric: Fabric) -> pl.DataFrame:
    check_plain_cells(fabric, "A cable list")
    links, nodes = fabric.links, fabric.nodes
    taken = [name for name in links.columns if name in _RESERVED or name.startswith(("source.", "target."))]
    if taken := taken + [name for name in nodes.columns if name in ("row", "line")]:
        raise WorkbenchError(f"A cable list has its own use for the columns {some(taken)}. Rename them.")
    nodes = nodes.with_columns(row=pl.int_range(pl.len()))
    sides = {end: nodes.select(pl.exclude("node").name.prefix(f"{end}.")) for end in ENDS}
    linked = links.hstack(sides["source"][fabric.link_ends[:, 0]]).hstack(sides["target"][fabric.link_ends[:, 1]])
    alone = (
        sides["source"]
        .with_columns(source=nodes["node"])
        .filter(~nodes["row"].is_in(pl.Series(fabric.link_ends.ravel()).implode()))
    )
    is_first = pl.int_range(pl.len()) == 0
    table = pl.concat([linked, alone], how="diagonal").with_columns(
        network=pl.when(is_first).then(pl.lit(fabric.network)), fabric=pl.when(is_first).then(pl.lit(fabric.name))
    )
    if table.is_empty():
        raise WorkbenchError(f"{fabric.name} has no nodes, so there is nothing to write.")
    kept = [cells.name for cells in table if cells.count() or cells.name in ("target", "capacity_gbps")]
    return table.select(*(name for name in _FIRST if name in kept), *(name for name in kept if name not in _FIRST))

"""The picture of a fabric."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.fabric.server_guess import is_bare_cabling
from workbench.plots.fabric_boxes import BOX_HEIGHT, SMALLEST_FONT_PX, band_layout, box_traces, pod_bands, span
from workbench.plots.fabric_links import bundle_links, link_traces
from workbench.plots.fabric_view import Focus, View, fabric_view
from workbench.plots.results import check_result
from workbench.plots.style import Figure, new_figure, plain
from workbench.simulation.result import Result
from workbench.tables import TableLike, as_polars

ROW_PX = 120
TIERS_NAMED = 3


class Picture(NamedTuple):
    """What `plot_fabric` draws: the boxes, a row per line, and each link's value in the column `color`."""

    view: View
    lines: pl.DataFrame
    color: str | None
    values: pl.Series | None

    def links_on_line(self, link: str) -> np.ndarray:
        """The rows of `fabric.links` that are drawn as one line with this link."""
        (row,) = self.view.fabric.link_rows([link])
        line = self.lines.filter(pl.col("link_rows").list.contains(int(row)))
        return line["link_rows"][0].to_numpy() if line.height else np.array([row])


def plot_fabric(
    fabric: Fabric,
    result: Result | None = None,
    *,
    color: str | None = None,
    link_values: TableLike = None,
    highlight: Iterable[str] | None = None,
    focus: Focus = None,
    title: str | None = None,
    width_px: int | None = None,
) -> Figure:
    """Draw a fabric: tiers in rows, grouped by pod and rack, with parallel cables merged into one line.

    A row with too many devices to label is drawn by rack or pod, and a merged line shows the largest value among its
    links. Planes, and rails that no switch joins, stand side by side.

    Args:
        fabric: The fabric to draw.
        result: A run on this fabric. Links are coloured by its utilisation.
        color: The column that colours the links, from `link_values`, `result.links` or `fabric.links`.
        link_values: A table with `link` and a numeric or text column. Links that it leaves out or null are grey.
        highlight: Nodes, devices or links to mark.
        focus: A plane, pod, rack, switch or host, or a list, to draw with its neighbours. A host shows its insides.
        title: By default the fabric's name and the focus.
        width_px: The least width at which every box must bear its label; 560 by default. A narrower picture merges
            more devices, and a wider one has longer labels. The figure still fills whatever space it is shown in.

    Returns:
        The figure.

    >>> sorted(wb.plot_fabric(wb.clos(4, 2, 1), focus="leaf1").data[-1].text)
    ['host2', 'host3', 'leaf1', 'spine0']
    """
    if link_values is None and result is not None:
        link_values, color = check_result(result).links, color or "utilization"
    picture = fabric_picture(fabric, color=color, link_values=link_values, focus=focus, width_px=width_px)
    return _draw(picture, [highlight] if isinstance(highlight, str) else highlight, title)


def fabric_picture(
    fabric: Fabric,
    *,
    color: str | None = None,
    link_values: TableLike = None,
    focus: Focus = None,
    width_px: int | None = None,
) -> Picture:
    """The boxes and lines of `plot_fabric` with the same arguments."""
    view = fabric_view(fabric, focus, width_px)
    color, values = link_colors(fabric, link_values, color)
    return Picture(view, bundle_links(view, values), color, values)


def link_colors(fabric: Fabric, link_values: TableLike, color: str | None) -> tuple[str | None, pl.Series | None]:
    """The column to colour by, and its value for each row of `fabric.links`: floats, or texts as an enum."""
    links = fabric.links
    table = links.select("link") if link_values is None else as_polars(link_values, "link_values")
    if "link" not in table.columns:
        raise WorkbenchError("link_values needs a column 'link', with names from fabric.links.")
    own = [name for name in table.columns if name not in links.columns]
    if color is None and not own:
        return None, None
    if color is None and len(own) > 1 and "elasticity" not in own:
        raise WorkbenchError(f"Say which column of link_values colours the links, as in color={own[-1]!r}.")
    color = choose(color or ("elasticity" if "elasticity" in own else own[0]), [*own, *links.columns], "color")
    table = (table if color in table.columns else links).drop_nulls("link")
    if is_bare_cabling(fabric):  # A run on it has also the links of the servers that were guessed.
        table = table.filter(~pl.col("link").cast(pl.String).str.ends_with(".scale_up"))
    if table[color].dtype.is_nested():
        raise WorkbenchError(f"The column {color!r} holds {table[color].dtype}. Colour by numbers or text.")
    value = pl.col(color).cast(pl.Float64 if table[color].dtype.is_numeric() else pl.String)
    if table[color].dtype.is_numeric():
        value = pl.when(value < UNLIMITED_GBPS if color == "capacity_gbps" else value.is_finite()).then(value)
    given = table.select(row=fabric.link_rows(table["link"].cast(pl.String)), value=value)
    if given["row"].n_unique() < given.height:
        numeric = given["value"].dtype.is_numeric()
        joined = pl.col("value").drop_nulls().unique().sort().str.join(", ").replace("", None)
        given = given.group_by("row").agg(pl.col("value").max() if numeric else joined)
    values = given["value"].clear(links.height).scatter(given["row"], given["value"])
    if values.dtype.is_numeric():
        return color, values
    # Texts are numbered over the whole fabric, after any that an enum lists, so that each keeps its colour.
    stated = table[color].dtype
    texts = values.drop_nulls().unique().sort()
    if isinstance(stated, pl.Enum):
        texts = pl.concat([stated.categories, texts]).unique(maintain_order=True)
    return color, values.cast(pl.Enum(texts))


def _draw(picture: Picture, highlight: Iterable[str] | None, title: str | None) -> Figure:
    """The traces "boxes" and "links" have a point for each row of `view.boxes` and of `picture.lines`."""
    view, boxes = picture.view, picture.view.boxes
    marked_nodes, marked_links = _marked(view.fabric, highlight)
    names = [plain(span(names)) for names in boxes["names"].to_list()]
    rows = _row_labels(boxes)
    bottom, top = boxes.select(bottom=pl.col("row").min(), top=pl.col("row").max()).row(0)
    place = f"{view.fabric.name}: {span(view.focus)}" if view.focus else view.fabric.name
    lines = link_traces(view, picture.lines, names, picture.color, marked_links)
    bands = pod_bands(view)
    room_below, room_above = (0.32 if named.any() else 0.1 for named in (~bands["above"], bands["above"]))
    floor = bottom - BOX_HEIGHT / 2 - room_below
    ceiling = max([top + BOX_HEIGHT / 2 + room_above, *(float(np.nanmax(trace.y)) + 0.05 for trace in lines)])
    has_color_bar = picture.values is not None and picture.values.dtype.is_numeric()
    key_px = 70 if picture.color else 30
    figure = new_figure(plain(title or place), height=min(round(50 + key_px + ROW_PX * (ceiling - floor)), 900))
    figure.add_traces([*lines, *box_traces(view, names, marked_nodes)])
    return figure.update_layout(
        xaxis={"visible": False, "range": [-0.005, 1.005]},
        yaxis={
            "showgrid": False,
            "range": [floor, ceiling],
            "tickvals": list(rows),
            "ticktext": list(rows.values()),
        },
        barmode="overlay",
        uniformtext={"mode": "hide", "minsize": SMALLEST_FONT_PX},
        legend={"orientation": "v" if has_color_bar else "h", "x": 0, "y": 0, "yanchor": "top"},
        legend_itemsizing="constant",
        margin={"l": 20, "r": 16, "b": 20},
        hovermode="closest",
        hoverdistance=6,
        **band_layout(bands),
    )


def _row_labels(boxes: pl.DataFrame) -> dict[int, str]:
    """Each row's largest tiers, with how many units each has."""
    tiers = boxes.filter(~pl.col("in_grid")).group_by("row", "tier").agg(pl.col("units").list.len().sum())
    tiers = tiers.sort("row", "units", "tier", descending=[False, True, False])
    return {
        row: "<br>".join(f"<b>{plain(tier)}</b><br>{count:,}" for _, tier, count in named.head(TIERS_NAMED).rows())
        for (row,), named in tiers.group_by("row", maintain_order=True)
    }


def _marked(fabric: Fabric, highlight: Iterable[str] | None) -> tuple[pl.Series, np.ndarray]:
    """The names of nodes and devices among those to highlight, and the rows of the links."""
    wanted = pl.Series([] if highlight is None else list(highlight), dtype=pl.String)
    is_link = wanted.is_in(fabric.links["link"].implode())
    names, devices = wanted.filter(~is_link), pl.concat([fabric.nodes["device"], fabric.nodes["host"]])
    fabric.node_rows(names.filter(~names.is_in(devices.implode())))  # It refuses unknown names.
    return names, fabric.link_rows(wanted.filter(is_link))

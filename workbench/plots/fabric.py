"""The picture of a fabric."""

import re
from collections.abc import Iterable
from string import digits
from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.plots.fabric_links import BOX_HEIGHT, bundle_links, link_traces
from workbench.plots.fabric_view import Focus, View, fabric_view
from workbench.plots.results import check_result
from workbench.plots.style import Figure, new_figure, plain
from workbench.simulation.result import Result
from workbench.tables import TableLike, as_polars
from workbench.units import TIMES

FILLS = {"host": "#5C7C99", "endpoint": "#5C7C99", "switch": "#3F5368", "component": "#757B85"}
OUTSIDE_FILL, HIGHLIGHT_FILL = "#8D949E", "#B4508A"
LONGEST_LABEL = 9
CHARACTERS_ACROSS = 130


def plot_fabric(
    fabric: Fabric,
    result: Result | None = None,
    *,
    color: str | None = None,
    link_values: TableLike = None,
    highlight: Iterable[str] | None = None,
    focus: Focus = None,
    title: str | None = None,
) -> Figure:
    """Draw a fabric: tiers in rows, grouped by pod and rack, with parallel cables merged into one line.

    A row of more than 40 devices is drawn by rack or pod, and a merged line shows the largest value among its links.

    Args:
        result: A run on this fabric. Links are coloured by its utilisation.
        color: The column that colours the links, from `link_values`, `result.links` or `fabric.links`.
        link_values: A table with `link` and a numeric or text column. Links that it leaves out are grey.
        highlight: Nodes or devices to mark.
        focus: A pod, rack, switch or host, or a list of them, to draw with its neighbours. A host shows its insides.
    """
    view = fabric_view(fabric, focus)
    if link_values is None and result is not None:
        link_values, color = check_result(result).links, color or "utilization"
    color, values = link_colors(fabric, link_values, color)
    return draw_view(view, bundle_links(view, values), color, highlight, title)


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
    # Texts are numbered over the whole fabric, so that each keeps its colour in every focus.
    return color, values if values.dtype.is_numeric() else values.cast(pl.Enum(values.drop_nulls().unique().sort()))


def draw_view(
    view: View, bundles: pl.DataFrame, color: str | None, highlight: Iterable[str] | None, title: str | None
) -> Figure:
    """The figure of a view. Its traces "boxes" and "links" carry rows of `view.boxes` and `bundles` as custom data."""
    boxes = view.boxes
    names = [plain(span(names)) for names in boxes["names"].to_list()]
    rows = boxes.filter(~pl.col("in_grid")).group_by("row").agg(pl.col("units").list.len().sum(), "tier")
    bottom, top = boxes.select(bottom=pl.col("row").min(), top=pl.col("row").max()).row(0)
    place = f"{view.fabric.name}: {span(view.focus)}" if view.focus else view.fabric.name
    lines = link_traces(view, bundles, names, color)
    ceiling = max([top + 0.3, *(float(np.nanmax(trace.y)) + 0.05 for trace in lines)])
    figure = new_figure(plain(title or place), height=min(round(175 + 115 * (ceiling - bottom)), 720))
    figure.add_traces([*lines, _box_trace(view, names, highlight)])
    bands, band_names = _pod_bands(boxes)
    return figure.update_layout(
        xaxis={"visible": False, "range": [-0.005, 1.005]},
        yaxis={
            "showgrid": False,
            "range": [bottom - (0.6 if bands else 0.35), ceiling],
            "tickvals": rows["row"].to_list(),
            "ticktext": [f"<b>{plain(tiers[0])}</b><br>{count:,}" for _, count, tiers in rows.rows()],
        },
        shapes=bands,
        annotations=band_names,
        uniformtext={"mode": "hide", "minsize": 8},
        legend={"orientation": "h", "x": 0, "y": 0, "yanchor": "top", "itemsizing": "constant"},
        margin={"l": 20, "b": 20},
        hovermode="closest",
        hoverdistance=6,
    )


def span(names: list[str]) -> str:
    """A few names in full, or the first and last of many."""
    return ", ".join(names) if len(names) < 3 else f"{names[0]} … {names[-1]}"


def _box_trace(view: View, names: list[str], highlight: Iterable[str] | None) -> go.Bar:
    """Boxes are bars, because plotly turns a bar's label to fit, and hides it until there is room."""
    boxes, nodes = view.boxes, view.fabric.nodes
    fills = np.where(boxes["outside"], OUTSIDE_FILL, boxes["kind"].replace_strict(FILLS))
    if highlight is not None:
        wanted = pl.Series([highlight] if isinstance(highlight, str) else list(highlight), dtype=pl.String)
        view.fabric.node_rows(wanted.filter(~wanted.is_in(pl.concat([nodes["device"], nodes["host"]]).implode())))
        marked = nodes.select(pl.any_horizontal(pl.col("node", "device", "host").is_in(wanted.implode())))
        marked_boxes = view.box_of_node[marked.to_series().fill_null(False).to_numpy()]
        fills[marked_boxes[marked_boxes >= 0]] = HIGHLIGHT_FILL
    guids = nodes.select("guid", box=view.box_of_node).drop_nulls().unique("box", keep="none")
    guid_of_box = dict(guids.select("box", "guid").rows())
    hovers, labels = [], []
    host = f"{view.devices['device'][0]}." * (view.devices.height == 1)
    for number, box in enumerate(boxes.iter_rows(named=True)):
        count = len(box["units"])
        what = box["tier"] if count == 1 else f"{count:,} {TIMES} {box['tier']}"
        facts = [what, box["pod"], box["rack"], guid_of_box.get(number)]
        hovers.append(f"<b>{names[number]}</b><br>" + "<br>".join(plain(fact) for fact in facts if fact))
        labels.append(_label(box, host))
    return go.Bar(
        x=boxes["x"].to_numpy(),
        width=boxes["width"].to_numpy(),
        base=boxes["row"].to_numpy() - BOX_HEIGHT / 2,
        y=np.full(boxes.height, BOX_HEIGHT),
        marker={"color": fills.tolist(), "cornerradius": 3, "line": {"width": 0}},
        text=labels,
        textposition="inside",
        insidetextanchor="middle",
        textfont={"color": "white", "size": 12},
        name="boxes",
        customdata=np.arange(boxes.height),
        hovertext=hovers,
        hoverinfo="text",
        showlegend=False,
        zorder=1,
    )


def _label(box: dict[str, Any], host: str) -> str:
    """What to write in a box: as much of the end of its name as fits, and how many units it holds."""
    count = len(box["units"])
    names = box["names"] if count > 1 else box["units"]
    first, last = (name.removeprefix(host) or name for name in (names[0], names[-1]))
    stem = first.rstrip(digits)
    onward = "" if first == last else "…" + last.removeprefix(stem) * (stem == last.rstrip(digits))
    across = box["width"] * CHARACTERS_ACROSS * (0.8 if first.isupper() else 1)
    room = max(LONGEST_LABEL - first.isupper(), int(across)) - len(onward)
    tails = [first, *(first[mark.end() :] for mark in re.finditer(r"[-_./:; ](?=.*\D)", first))]
    fitting = [tail for tail in (*tails, first[len(stem) :] * bool(onward)) if 0 < len(tail) <= room]
    label = plain((fitting[0] if fitting else "…" + first[-max(room - 1, 3) :]) + onward)
    return f"{label}<br>{TIMES}{count:,}" if count > 1 and box["width"] > 0.04 else label


def _pod_bands(boxes: pl.DataFrame) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """A tinted band behind each pod, and its name."""
    pods = (
        boxes.drop_nulls("pod")
        .group_by("pod", maintain_order=True)
        .agg(
            x0=(pl.col("x") - pl.col("width") / 2).min() - 0.003,
            x1=(pl.col("x") + pl.col("width") / 2).max() + 0.003,
            y0=pl.col("row").min() - 0.3,
            y1=pl.col("row").max() + 0.3,
        )
    )
    if not 1 < pods.height <= 16:
        return [], []
    look = {"type": "rect", "layer": "below", "fillcolor": "rgba(128,140,160,0.11)", "line": {"width": 0}}
    names = [
        {"text": plain(pod), "x": (x0 + x1) / 2, "y": y0, "yanchor": "top", "showarrow": False, "captureevents": True}
        for pod, x0, x1, y0, _ in pods.rows()
    ]
    return [band | look for band in pods.drop("pod").to_dicts()], names

"""Merges the cables between two boxes into one line, and colours it."""

from functools import lru_cache

import numpy as np
import plotly.graph_objects as go
import polars as pl
from plotly.colors import sample_colorscale

from workbench.display import format_cell
from workbench.fabric.schemas import IS_DOWN, UNLIMITED_GBPS
from workbench.plots.fabric_boxes import BOX_HEIGHT, HIGHLIGHT_FILL
from workbench.plots.fabric_view import View
from workbench.plots.style import COLORS, SEQUENTIAL, column_title, plain
from workbench.units import format_gbps
from workbench.wording import counted

SHADES = 9
SHARES = ("utilization", "predicted_utilization", "share")
NEUTRAL, FAINT, DOWN = "#7C93A8", "rgba(128,128,128,0.3)", "#D55E00"
_SHADE_COLORS = sample_colorscale(list(SEQUENTIAL), SHADES)
_TEXT_COLORS = COLORS[:-1]  # Grey means no value.
_NAMED_COLORS = {
    "added": COLORS[2],
    "removed": COLORS[5],
    "replaced HCA": COLORS[0],
    "rate changed": COLORS[1],
    "recabled, old": COLORS[3],
    "recabled, new": COLORS[4],
    "flapping": COLORS[5],
    "errors": COLORS[1],
    "discards": COLORS[3],
    "ok": _SHADE_COLORS[0],
    "unread": FAINT,
}


def bundle_links(view: View, values: pl.Series | None) -> pl.DataFrame:
    """A row per line to draw. It takes the largest of its links' numbers; each text, and down links, get their own."""
    ends = np.sort(view.box_of_node[view.fabric.link_ends[view.link_rows]], axis=1)
    rates = pl.col("^(capacity|old|new)_gbps$")  # The overlay of a diff has all three.
    links = view.fabric.links.select("link", "tier", rates)[view.link_rows].with_columns(
        link_row=view.link_rows,
        first=ends[:, 0],
        second=ends[:, 1],
        value=pl.lit(None, pl.Enum([])) if values is None else values[view.link_rows],
    )
    value = pl.col("value")
    numeric = links["value"].dtype.is_numeric()
    # A text, such as "removed", says more than that the link is down.
    links = links.with_columns(down=IS_DOWN & (value.is_null() | numeric))
    return (
        links.group_by("first", "second", "down", *["value"] * (not numeric), maintain_order=True)
        .agg(
            pl.col("link").first(),
            rates.sum(),
            *[pl.when(value.max() >= -value.min()).then(value.max()).otherwise(value.min())] * numeric,
            link_rows="link_row",
        )
        .sort("down", value.is_not_null(), maintain_order=True)
        .with_columns(nth=pl.int_range(pl.len()).over("first", "second", value.is_not_null() | pl.col("down")))
    )


def link_traces(
    view: View, bundles: pl.DataFrame, box_names: list[str], color: str | None, marked_rows: np.ndarray
) -> list[go.Scatter]:
    """A trace of lines per colour and width, then one of unseen points that carry the hover text and the colour bar.

    The `meta` of a trace of lines lists their rows of `bundles`, by which a widget finds the line under the pointer.
    """
    if bundles.is_empty():
        return []
    curves = _curves(view.boxes, bundles)
    values, marker = bundles["value"], {"opacity": 0, "size": 9}
    strokes: list[tuple[str | None, str]]
    if not isinstance(values.dtype, pl.Enum):
        shade, scale = _shades(values, color or "")
        strokes = [(None if color == "share" else "no data", FAINT), *((None, tint) for tint in _SHADE_COLORS)]
        marker |= scale
    else:
        texts = values.dtype.categories
        shade = (values.to_physical().cast(pl.Int64) + 1).fill_null(0).to_numpy()
        strokes = [(None, FAINT if color else NEUTRAL)]
        strokes += [
            (plain(text), _NAMED_COLORS.get(text, _TEXT_COLORS[n % len(_TEXT_COLORS)])) for n, text in enumerate(texts)
        ]
    strokes.append(("down", DOWN))
    # Lines thin out where many share the space between two rows, but a rare colour stays bold.
    crowd = pl.len().over("gap", pl.col("shade") if not values.dtype.is_numeric() else pl.col("shade") > SHADES // 2)
    lines = pl.DataFrame({"shade": np.where(bundles["down"], len(strokes) - 1, shade), "gap": curves[:, 0, 1]})
    lines = lines.with_row_index("bundle").with_columns(width=(3.2 - crowd.log(4).round() * 0.55).clip(0.4, 2.4))
    lines = lines.with_columns(pl.when(pl.col("shade") == 0).then(pl.col("width").clip(0, 1.4)).otherwise("width"))
    traces, in_legend = [], set()
    groups = lines.group_by("shade", "width").agg("bundle").sort("shade", "width")
    if not values.dtype.is_numeric():
        # Rare texts are drawn last, so that none is hidden.
        lines_of_shade = pl.col("bundle").list.len().sum().over("shade")
        groups = groups.sort(pl.col("shade") == 0, lines_of_shade, descending=True, maintain_order=True)
    marked = bundles["link_rows"].list.eval(pl.element().is_in(marked_rows.tolist())).list.any().to_numpy()
    if marked.any():
        halo = {"color": HIGHLIGHT_FILL, "width": 9}
        traces.append(go.Scatter(**_polyline(curves[marked]), line=halo, opacity=0.45, name="marked", showlegend=False))
    for number, width, members in groups.rows():
        name, tint = strokes[number]
        traces.append(
            go.Scatter(
                **_polyline(curves[members]),
                meta={"lines": members},
                line={"color": tint, "width": width, "dash": "dot" if number == len(strokes) - 1 else "solid"},
                opacity=min(0.35 + width / 2.5, 1),
                name=name,
                legendgroup=str(number),
                legendrank=number + 1,
                showlegend=name is not None and number not in in_legend,
            )
        )
        in_legend.add(number)
    # Off-centre, because the lines of a symmetric fabric cross in the middle.
    spot = 0.29 * (curves.shape[1] - 1)
    anchors = curves[:, int(spot)] * (1 - spot % 1) + curves[:, int(spot) + 1] * (spot % 1)
    hover = go.Scatter(
        x=anchors[:, 0],
        y=anchors[:, 1],
        mode="markers",
        marker=marker,
        name="links",
        customdata=np.arange(bundles.height),
        hovertext=_hovers(bundles, box_names, color),
        hoverinfo="text",
        hoverlabel={"bgcolor": "#3F5368"},
        showlegend=False,
    )
    return [*traces, hover]


def _polyline(curves: np.ndarray) -> dict[str, object]:
    points = np.pad(curves, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
    return {"x": points[:, 0], "y": points[:, 1], "mode": "lines", "hoverinfo": "skip"}


def _shades(values: pl.Series, color: str) -> tuple[np.ndarray, dict]:
    """Each line's shade from 1 up, or 0 without a value, and the colour bar. Falling values darken as they fall."""
    numbers = values.to_numpy()
    low, high = np.nanmin(np.append(numbers, 0)), np.nanmax(np.append(numbers, 0))
    falling = bool(-low > high)
    high = max(high, 1) if color.endswith("utilization") or low == high else high
    share = (numbers - low) / (high - low)
    shade = np.nan_to_num(1 + np.round((1 - share if falling else share) * (SHADES - 1))).astype(int)
    bar = {
        "title": {"text": column_title(color), "side": "bottom", "font": {"size": 13}},
        "orientation": "h",
        "x": 1,
        "xanchor": "right",
        "y": 0,
        "yanchor": "top",
        "len": 0.55,
        "nticks": 4,
        "tickangle": 0,
        "ypad": 4,
        "thickness": 10,
        "outlinewidth": 0,
        "tickformat": ".0%" if color in SHARES else ".3~s" if high >= 1000 else ".3~g",
    }
    scale = {"cmin": low, "cmax": high, "colorscale": SEQUENTIAL, "reversescale": falling, "colorbar": bar}
    return shade, {"color": numbers, **scale}


def _curves(boxes: pl.DataFrame, bundles: pl.DataFrame) -> np.ndarray:
    """Points along each line. It bows where it would hide behind other boxes, or behind another line."""
    centres = boxes.select("x", "row").to_numpy()
    start, end = centres[bundles["first"].to_numpy()], centres[bundles["second"].to_numpy()]
    across, rise = (end - start).T
    in_grid = boxes["in_grid"].to_numpy()
    neighbours = in_grid[bundles["first"]] & (np.abs(across) < 1.01 / 0.6 * boxes["width"].to_numpy()[bundles["first"]])
    arched = (rise == 0) & ~neighbours
    start[:, 1] += BOX_HEIGHT / 2 * (np.sign(rise) + arched)
    end[:, 1] += BOX_HEIGHT / 2 * (arched - np.sign(rise))
    nth = bundles["nth"].to_numpy()
    sideways = (
        np.where(start[:, 0] > 0.5, -1, 1)
        * (rise != 0)
        * (0.012 * nth + 0.03 * ((np.abs(rise) > 1) & (np.abs(across) < 0.02)))
    )
    upward = (rise == 0) * (
        0.08 * nth + arched * (0.1 + np.where(start[:, 1] > centres[:, 1].max(), 1.3, 0.4) * np.abs(across))
    )
    bow = np.stack([sideways, upward], axis=1)
    along = np.linspace(0, 1, 13 if bow.any() else 2)[None, :, None]
    return (start[:, None] + along * (end - start)[:, None] + 4 * along * (1 - along) * bow[:, None]).astype("float32")


def _hovers(bundles: pl.DataFrame, box_names: list[str], color: str | None) -> list[str]:
    title, numeric, hovers = column_title(color or ""), bundles["value"].dtype.is_numeric(), []
    for line in bundles.with_columns(pl.col("link_rows").list.len()).iter_rows(named=True):
        count, value = line["link_rows"], line["value"]
        rate = format_rate(line["capacity_gbps"])
        if line.get("old_gbps") and line.get("new_gbps") and line["old_gbps"] != line["new_gbps"]:
            rate = f"now {format_rate(line['new_gbps'])}, was {format_rate(line['old_gbps'])}"
        hover = f"<b>{box_names[line['first']]} to {box_names[line['second']]}</b><br>{counted(count, 'link')}, {rate}"
        if numeric and value is not None:
            shown = f"{value:.1%}" if color in SHARES else format_cell(value)
            hover += f"<br>{title}: {shown}{' (the largest)' if count > 1 else ''}"
        elif value is not None:
            hover += f"<br>{title}: {plain(value)}"
        elif numeric and color != "share":
            hover += f"<br>{title}: no data"
        hovers.append(hover)
    return hovers


@lru_cache(maxsize=256)
def format_rate(gbps: float) -> str:
    """A link's rate in words, which may be "down" or "unlimited"."""
    return "unlimited" if gbps >= UNLIMITED_GBPS else format_gbps(gbps) if gbps else "down"

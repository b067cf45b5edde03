"""The boxes of a fabric's picture, their labels, and the bands behind its pods."""

import re
from string import digits
from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl

from workbench.plots.fabric_view import View
from workbench.plots.style import plain
from workbench.units import TIMES

BOX_HEIGHT = 0.5
FILLS = {"host": "#5C7C99", "endpoint": "#5C7C99", "storage": "#4F8578", "switch": "#3F5368", "component": "#757B85"}
OUTSIDE_FILL, HIGHLIGHT_FILL = "#8D949E", "#B4508A"
SMALLEST_FONT_PX = 8
# Plotly wants this much width for one and for two upright lines in the smallest font, its padding included.
ONE_LINE_PX, TWO_LINES_PX = 18, 30
LONGEST_UPRIGHT_LABEL = 9
LABEL_CHARACTER_PX, NAME_CHARACTER_PX = 7, 8
MOST_BANDS = 16
_NUMBERS = r"\d+(…|$)"


def span(names: list[str]) -> str:
    """A few names in full, or the first and last of many."""
    return ", ".join(names) if len(names) < 3 else f"{names[0]} … {names[-1]}"


def box_traces(view: View, names: list[str], highlight: pl.Series) -> list[go.Bar]:
    """Boxes are bars, because plotly turns a bar's label to fit, and hides it until there is room."""
    boxes = view.boxes
    host = view.devices["device"][0] if view.devices.height == 1 else ""
    labels = np.array(_labels(boxes, host, view.plot_px), dtype=object)
    x, base = boxes["x"].to_numpy(), boxes["row"].to_numpy() - BOX_HEIGHT / 2
    narrow = boxes["width"].to_numpy() * view.plot_px < ONE_LINE_PX
    lettering = {"insidetextanchor": "middle", "textfont": {"color": "white", "size": 12}, "showlegend": False}
    # Plotly's padding would hide the label of a narrow box, so an unseen wider bar carries it.
    carriers = go.Bar(
        x=x[narrow],
        width=ONE_LINE_PX / view.plot_px,
        base=base[narrow],
        y=np.full(narrow.sum(), BOX_HEIGHT),
        marker={"color": "rgba(0,0,0,0)", "line": {"width": 0}},
        text=labels[narrow].tolist(),
        textposition="inside",
        textangle=90,
        name="labels",
        hoverinfo="skip",
        zorder=2,
        **lettering,
    )
    filled = go.Bar(
        x=x,
        width=boxes["width"].to_numpy(),
        base=base,
        y=np.full(boxes.height, BOX_HEIGHT),
        marker={"color": _fills(view, highlight), "cornerradius": 3, "line": {"width": 0}},
        text=labels.tolist(),
        textposition=np.where(narrow, "none", "inside").tolist(),
        name="boxes",
        customdata=np.arange(boxes.height),
        hovertext=_hovers(view, names),
        hoverinfo="text",
        zorder=1,
        **lettering,
    )
    return [carriers, filled] if narrow.any() else [filled]


def _fills(view: View, highlight: pl.Series) -> list[str]:
    fills = np.where(view.boxes["outside"], OUTSIDE_FILL, view.boxes["kind"].replace_strict(FILLS))
    marked = view.fabric.nodes.select(pl.any_horizontal(pl.col("node", "device", "host").is_in(highlight.implode())))
    marked_boxes = view.box_of_node[marked.to_series().fill_null(False).to_numpy()]
    fills[marked_boxes[marked_boxes >= 0]] = HIGHLIGHT_FILL
    return fills.tolist()


def _hovers(view: View, names: list[str]) -> list[str]:
    guids = view.fabric.nodes.select("guid", box=view.box_of_node).drop_nulls().unique("box", keep="none")
    guid_of_box = dict(guids.select("box", "guid").rows())
    hovers = []
    for number, box in enumerate(view.boxes.iter_rows(named=True)):
        count = len(box["units"])
        what = box["tier"] if count == 1 else f"{count:,} {TIMES} {box['tier']}"
        facts = [what, box["pod"], box["rack"], guid_of_box.get(number)]
        hovers.append(f"<b>{names[number]}</b><br>" + "<br>".join(plain(fact) for fact in facts if fact))
    return hovers


def _labels(boxes: pl.DataFrame, host: str, plot_px: float) -> list[str]:
    """If one box of a tier has room only for its numbers, as in 96…103, so have the others."""
    labelled = [(box, _label(box, host, plot_px)) for box in boxes.iter_rows(named=True)]
    bare = {box["tier"] for box, label in labelled if re.match(_NUMBERS, label)}
    return [re.sub(f"^[a-z_]+(?={_NUMBERS})", "", label) if box["tier"] in bare else label for box, label in labelled]


def _label(box: dict[str, Any], host: str, plot_px: float) -> str:
    """What to write in a box: as much of the end of its name as fits, and how many units it holds."""
    count, width_px = len(box["units"]), box["width"] * plot_px
    names = box["names"] if count > 1 else box["units"]
    first, last = (re.sub(rf"^{re.escape(host)}[. ](?=.)", "", name) for name in (names[0], names[-1]))
    stem = first.rstrip(digits)
    onward = ""
    if first != last:
        onward = "…" + (last.removeprefix(stem) if stem == last.rstrip(digits) else "")
    room = max(LONGEST_UPRIGHT_LABEL, int(width_px / LABEL_CHARACTER_PX))
    room -= len(onward) + first.isupper()
    tails = [first, *(first[mark.end() :] for mark in re.finditer(r"[-_./:; ](?=.*\D)", first))]
    if stem.replace("_", "-") == box["tier"]:
        tails = [first, first[len(stem) :]]  # The row's own label has the stem.
    elif onward:
        tails.append(first[len(stem) :])
    fitting = [tail for tail in tails if 0 < len(tail) <= room]
    label = plain((fitting[0] if fitting else "…" + first[-max(room - 1, 3) :]) + onward)
    return f"{label}<br>{TIMES}{count:,}" if count > 1 and width_px >= TWO_LINES_PX else label


def pod_bands(view: View) -> pl.DataFrame:
    """The corners of a band behind each pod, whether it is wide enough to be `named`, and whether `above`."""
    pods = (
        view.boxes.drop_nulls("pod")
        .group_by("pod", maintain_order=True)
        .agg(
            x0=(pl.col("x") - pl.col("width") / 2).min() - 0.003,
            x1=(pl.col("x") + pl.col("width") / 2).max() + 0.003,
            y0=pl.col("row").min() - BOX_HEIGHT / 2 - 0.08,
            y1=pl.col("row").max() + BOX_HEIGHT / 2 + 0.08,
        )
    )
    width_px = (pl.col("x1") - pl.col("x0")) * view.plot_px
    lowest, highest = view.boxes.select(lowest=pl.min("row"), highest=pl.max("row")).row(0)
    pods = pods.with_columns(
        named=width_px >= pl.col("pod").str.len_chars() * NAME_CHARACTER_PX,
        above=((pl.col("y0") > lowest) & (pl.col("y1") > highest)).all(),  # Planes have the hosts' cables below them.
    )
    return pods if 1 < pods.height <= MOST_BANDS else pods.clear()


def band_layout(bands: pl.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """The shapes and annotations that draw `pod_bands`."""
    look = {"type": "rect", "layer": "below", "fillcolor": "rgba(128,140,160,0.11)", "line": {"width": 0}}
    above = bands["above"].any()
    place = {"yanchor": "bottom" if above else "top", "showarrow": False, "captureevents": True, "font": {"size": 12}}
    named = bands.filter("named").select("pod", "x0", "x1", "y1" if above else "y0").rows()
    return {
        "shapes": [band | look for band in bands.drop("pod", "named", "above").to_dicts()],
        "annotations": [{"text": plain(pod), "x": (x0 + x1) / 2, "y": y, **place} for pod, x0, x1, y in named],
    }

"""The candidates of `choose_fabric`, which `plot_frontier` draws with this."""

import numpy as np
import polars as pl

from workbench.plots.style import COLORS, INK, Figure, new_figure, plain
from workbench.studies.design.choice import FabricChoice
from workbench.studies.design.designs import FAMILIES
from workbench.wording import percent

_SYMBOLS = ("circle", "diamond", "square", "x", "triangle-up", "triangle-down")


def plot_candidates(choice: FabricChoice, title: str | None = None) -> Figure:
    """Goodput against price. Above the dotted line, a design would be the better buy."""
    candidates = choice.candidates
    goodputs = candidates["goodput"].to_numpy()
    # Designs that are many times slower would flatten the part where the choice is made, so they stand at the foot.
    foot = max(goodputs.min(), 0.75 * choice.goodput)
    scale, word = (1e6, " million") if choice.cost >= 1e6 else (1e3, " thousand") if choice.cost >= 1e4 else (1, "")
    currency = plain(choice.catalog.currency)
    points = candidates.with_columns(
        x=pl.col("cost") / scale,
        y=pl.col("goodput").clip(lower_bound=foot),
        label=pl.Series([plain(name) for name in candidates["design"]]),
    )
    figure = new_figure(plain(title or "Price against goodput"), f"price ({currency}{word})", "goodput", height=480)
    frontier = points.filter("on_frontier")
    _add_guide(figure, "frontier", [*frontier["x"], points["x"][-1]], [*frontier["y"], frontier["y"][-1]], shape="hv")
    ends = candidates["cost"].to_numpy()[[0, -1]]
    if choice.max_slowdown is None:
        name, limit = "same cost for its work", choice.goodput * (1 + (ends - choice.cost) / choice.total_cost)
    else:
        name = f"limit: +{percent(choice.max_slowdown - 1)} time"
        limit = np.full(2, choice.goodput * choice.slowdown / choice.max_slowdown)
    _add_guide(figure, name, ends / scale, limit, dash="dot")
    for family, color, symbol in zip(FAMILIES, COLORS, _SYMBOLS, strict=False):
        if (designs := points.filter(family=family)).height:
            figure.add_scatter(
                x=designs["x"].to_numpy(),
                y=designs["y"].to_numpy(),
                name=family,
                mode="markers",
                marker={"color": color, "size": 9, "symbol": symbol},
                customdata=designs.select("label", "cost", "goodput", "cost_per_work").rows(),
                hovertemplate=(
                    f"%{{customdata[0]}}<br>{currency} %{{customdata[1]:,.0f}}<br>"
                    f"goodput %{{customdata[2]:.1%}}, {currency} %{{customdata[3]:.4g}} a useful GPU-hour"
                    "<extra></extra>"
                ),
            )
    figure.add_scatter(
        x=[choice.cost / scale],
        y=[choice.goodput],
        name="chosen",
        mode="markers",
        marker={"color": COLORS[5], "size": 22, "symbol": "circle-open", "line": {"width": 2.5}},
        hoverinfo="skip",
    )
    if foot > goodputs.min():
        note = "bottom row: slower still"
        figure.add_annotation(text=note, x=1, xref="paper", y=foot, yshift=-16, showarrow=False)
    margin = 0.1 * (goodputs.max() - foot) + 0.002
    return figure.update_yaxes(range=[foot - margin, goodputs.max() + margin], tickformat=".1%")


def _add_guide(figure: Figure, name: str, x: object, y: object, **line: str) -> None:
    figure.add_scatter(x=x, y=y, name=name, mode="lines", line={"color": INK, "width": 1.5, **line}, hoverinfo="skip")

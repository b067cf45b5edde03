"""The candidates of `choose_fabric`, which `plot_frontier` draws with this."""

import polars as pl

from workbench.plots.style import COLORS, INK, Figure, new_figure, plain, time_unit
from workbench.studies.design.choice import FabricChoice
from workbench.studies.design.designs import FAMILIES
from workbench.units import TIMES
from workbench.wording import percent

_SYMBOLS = ("circle", "diamond", "square", "x", "triangle-up", "triangle-down")


def plot_candidates(choice: FabricChoice, title: str | None = None) -> Figure:
    candidates = choice.candidates
    fastest_s = choice.jct_s / choice.slowdown
    limit_s = fastest_s * choice.max_slowdown
    # Designs that are many times slower would flatten the part where the choice is made, so they stand at the top.
    top_s = max(min(candidates["jct_s"].to_numpy().max(), limit_s * 1.4), limit_s)
    unit, per_s = time_unit(top_s)
    scale, word = (1e6, " million") if choice.cost >= 1e6 else (1e3, " thousand") if choice.cost >= 1e4 else (1, "")
    currency = plain(choice.catalog.currency)
    points = candidates.with_columns(
        x=pl.col("cost") / scale,
        y=pl.col("jct_s").clip(upper_bound=top_s) * per_s,
        is_above=pl.col("jct_s") > top_s,
        label=pl.Series([plain(name) for name in candidates["design"]]),
        time=pl.col("jct_s") * per_s,
    )
    figure = new_figure(
        plain(title or "Price against job time"), f"price ({currency}{word})", f"job time ({unit})", height=480
    )
    frontier = points.filter("on_frontier")
    figure.add_scatter(
        x=[*frontier["x"], points["x"][-1]],
        y=[*frontier["y"], frontier["y"][-1]],
        name="frontier",
        mode="lines",
        line={"color": INK, "shape": "hv", "width": 1.5},
        hoverinfo="skip",
    )
    figure.add_scatter(
        x=[points["x"][0], points["x"][-1]],
        y=[limit_s * per_s] * 2,
        name=f"limit: +{percent(choice.max_slowdown - 1)}",
        mode="lines",
        line={"color": INK, "dash": "dot", "width": 1.5},
        hoverinfo="skip",
    )
    for family, color, symbol in zip(FAMILIES, COLORS, _SYMBOLS, strict=False):
        if (designs := points.filter(family=family)).height:
            figure.add_scatter(
                x=designs["x"].to_numpy(),
                y=designs["y"].to_numpy(),
                name=family,
                mode="markers",
                marker={"color": color, "size": 9, "symbol": symbol},
                customdata=designs.select("label", "cost", "time", "slowdown").rows(),
                hovertemplate=(
                    f"%{{customdata[0]}}<br>{currency} %{{customdata[1]:,.0f}}<br>"
                    f"%{{customdata[2]:.4g}} {unit}, %{{customdata[3]:.3f}}{TIMES} the fastest<extra></extra>"
                ),
            )
    figure.add_scatter(
        x=[choice.cost / scale],
        y=[choice.jct_s * per_s],
        name="chosen",
        mode="markers",
        marker={"color": COLORS[5], "size": 22, "symbol": "circle-open", "line": {"width": 2.5}},
        hoverinfo="skip",
    )
    if points["is_above"].any():
        note = "top row: slower still"
        figure.add_annotation(text=note, x=0, xref="paper", y=top_s * per_s, yshift=16, showarrow=False)
    margin_s = 0.1 * (top_s - fastest_s) + 0.002 * top_s
    return figure.update_yaxes(range=[(fastest_s - margin_s) * per_s, (top_s + margin_s) * per_s])

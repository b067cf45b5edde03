"""What the what-if panel makes of its runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP
from workbench.plots.sensitivity import plot_sensitivity
from workbench.plots.style import COLORS, Figure, new_figure, time_unit
from workbench.studies.limits.slopes import SLOWER, STEP
from workbench.units import format_seconds
from workbench.widgets.answers.headline import Headline

FIGURE_HEIGHT = 300
AXES = {
    "oversubscription": ("oversubscription", ":1"),
    "link_gbps": ("link speed (Gb/s)", ""),
    "global_ports": ("global ports on a switch", ""),
    "global_gbps": ("global link speed (Gb/s)", ""),
}


def limiting_tier(tiers: pl.DataFrame) -> str:
    """The tiers whose loss of capacity would cost most, from `tier_elasticities`."""
    loss = pl.col("downgrade_elasticity")
    return ", ".join(tiers.filter(loss <= 0.999 * loss.min(), loss <= -1e-3)["tier"]) or "none"


def what_if_headline(
    jct_s: float,
    tiers: pl.DataFrame | None = None,
    *,
    pin_1_s: float | None = None,
    tokens: int | None = None,
    build: Fabric | None = None,
) -> Headline:
    facts: dict[str, object] = {
        "job time": format_seconds(jct_s),
        "tokens a second": round(tokens / jct_s) if tokens and jct_s else None,
        "against pin 1": f"{jct_s / pin_1_s - 1:+z.1%}" if pin_1_s else None,
    }
    if tiers is not None:
        facts["limiting tier"] = limiting_tier(tiers)
        if facts["limiting tier"] != "none":
            longer = tiers["downgrade_elasticity"].to_numpy().min() * (1 - 1 / SLOWER)
            facts[f"if it were {STEP:.0%} slower"] = f"{longer:+.1%}"
    return Headline(facts if build is None else facts | _parts(build))


def _parts(build: Fabric) -> dict[str, object]:
    ratios = build.summary().filter(pl.col("tier") != SCALE_UP)["oversubscription"].drop_nulls()
    return {
        "switches": build.nodes.filter(kind="switch").height,
        "cables": build.links.filter(~pl.col("internal")).height,
        "ratio reached": f"{ratios[0]:.3g}:1" if len(ratios) else None,
    }


def pinned_table(pins: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    table = pl.DataFrame(pins).with_columns(pin=pl.int_range(1, pl.len() + 1))
    first_s = pl.col("jct_s").first()
    table = table.with_columns(against_pin_1=pl.when(first_s > 0).then(pl.col("jct_s") / first_s))
    leading = ("pin", "jct_s", "against_pin_1", "limiting_tier")
    return table.select(*leading, pl.exclude(leading))


def curve_table(axis: str, times_s: Mapping[float, float]) -> pl.DataFrame:
    return pl.DataFrame({axis: list(map(float, times_s)), "jct_s": list(times_s.values())})


def plot_curves(points: Mapping[str, tuple[pl.DataFrame, float]]) -> Figure:
    """Each scenario as a labelled point on its curve. Those that differ only along the axis share one line."""
    axis = next(iter(points.values()))[0].columns[0]
    unit, per_s = time_unit(max(curve["jct_s"].to_numpy().max() for curve, _ in points.values()))
    words, suffix = AXES[axis]
    figure = new_figure(f"Job time by {words}", words, f"job time ({unit})", FIGURE_HEIGHT)
    sharing: dict[tuple, dict[float, list[str]]] = {}
    for name, (curve, place) in points.items():
        sharing.setdefault(tuple(curve.rows()), {}).setdefault(place, []).append(name)
    hover = f"%{{x:.3~g}}{suffix}: %{{y:.4~g}} {unit}"
    marks = []
    axis_stops = sorted({place for rows in sharing for place, _ in rows})
    for number, (rows, names_at) in enumerate(sharing.items()):
        color, times = COLORS[number % len(COLORS)], {place: time_s * per_s for place, time_s in rows}
        name = ", ".join(name for names in names_at.values() for name in names)
        figure.add_scatter(x=list(times), y=list(times.values()), name=name, line_color=color, hovertemplate=hover)
        marks += [(place, times[place], names, color) for place, names in names_at.items()]
    places, heights, names, colors = zip(*marks, strict=True)
    figure.add_scatter(
        x=places,
        y=heights,
        mode="markers+text",
        text=[", ".join(together) for together in names],
        textposition=[
            "top left" if place == axis_stops[-1] else "top right" if place == axis_stops[0] else "top center"
            for place in places
        ],
        marker={
            "symbol": ["circle-open" if "now" in together else "diamond" for together in names],
            "color": colors,
            "size": [16 if "now" in together else 12 for together in names],
            "line": {"width": [3 if "now" in together else 0 for together in names]},
        },
        name="scenarios",
        cliponaxis=False,
        hoverinfo="skip",
        showlegend=False,
    )
    if axis == "oversubscription":
        figure.update_xaxes(tickvals=[ratio for ratio in axis_stops if ratio % 1 == 0], ticksuffix=suffix, tickangle=0)
    else:
        figure.update_xaxes(type="log", tickvals=axis_stops, tickformat=",.0f", tickangle=0)
    return figure.update_layout(showlegend=len(sharing) > 1, yaxis_rangemode="tozero")


def plot_limits(tiers: pl.DataFrame) -> Figure:
    figure = plot_sensitivity(tiers)
    return figure.update_layout(height=max(FIGURE_HEIGHT, figure.layout.height))

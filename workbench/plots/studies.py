"""Pictures of bottlenecks, failures, comparisons and the cost-time frontier."""

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.plots.candidates import plot_candidates
from workbench.plots.rows import row_axis, shown_of
from workbench.plots.style import COLORS, INK, REFERENCE_LINE, Figure, new_figure, plain, time_unit
from workbench.studies.design.choice import FabricChoice
from workbench.studies.design.optimize import FRONTIER, Design
from workbench.studies.limits.bottlenecks import BY_TIER
from workbench.studies.limits.compare import COMPARISON
from workbench.studies.limits.failures import FAILURES
from workbench.tables import TableLike
from workbench.units import TIMES
from workbench.wording import counted, spoken


def plot_bottlenecks(table: TableLike, *, top: int = 15, title: str | None = None) -> Figure:
    """The longest steps of a `wb.bottlenecks` table. Each bar's solid part is what upgrading its tier could save.

    Of a table by link, it shows the links that limit a step most.

    Args:
        table: What `bottlenecks` returns.
        top: How many rows to draw.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> fabric, job = wb.clos(8, 4, oversubscription=4), wb.all_to_all(8, "1GB")
    >>> wb.plot_bottlenecks(wb.bottlenecks(fabric, job), title="Limits").layout.title.text
    'Limits'
    """
    steps, top = BY_TIER.accept(table), whole_number(top, "top")
    if "link" in steps.columns:
        return _link_bottlenecks(steps, top, title)
    shown = steps.sort("time_s", descending=True, maintain_order=True).head(top).with_row_index("place")
    shown = shown.with_columns(floor=pl.coalesce("floor_s", "time_s"))
    unit, per_s = time_unit(shown["time_s"].to_numpy().max(initial=0))
    heading = plain(title or "What limits each step") + shown_of(shown.height, steps.height, "the longest")
    figure = _bar_figure(heading, f"time ({unit})", shown["name"])
    _add_bars(figure, shown, shown["floor"] * per_s, "left after the upgrade", marker_color="rgba(128,128,128,0.3)")
    for color, bars in zip(COLORS * top, shown.drop_nulls("tier").partition_by("tier"), strict=False):
        advice = [_advice(*row) for row in bars.select("useful_upgrade", "next_tier").rows()]
        saved = (bars["time_s"] - bars["floor"]) * per_s
        _add_bars(figure, bars, saved, f"saved by upgrading {plain(bars['tier'][0])}", advice, marker_color=color)
    longest = shown["time_s"].to_numpy().max(initial=1e-9) * per_s
    figure.update_traces(width=0.7)
    return figure.update_layout(barmode="stack", xaxis_range=[0, 1.5 * longest], legend_traceorder="normal")


def plot_failures(table: TableLike, *, top: int = 15, title: str | None = None) -> Figure:
    """A `wb.failure_impact` table: the worst single failures, or the slowdown in each trial by number of failures.

    Single failures of one tier with the same effect share a bar.

    Args:
        table: What `failure_impact` returns.
        top: How many rows to draw.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> fabric, job = wb.clos(8, 4, oversubscription=4), wb.all_to_all(8, "1GB")
    >>> wb.plot_failures(wb.failure_impact(fabric, job, kind="switch"), title="Failures").layout.title.text
    'Failures'
    """
    failures = FAILURES.accept(table)
    if failures["trial"].is_not_null().any():
        return _failure_trials(failures, title)
    alike = failures.group_by("kind", "tier", "partitioned", pl.col("slowdown").round(6), maintain_order=True)
    groups = alike.agg(pl.first("failed"), count=pl.len()).sort("slowdown", descending=True, maintain_order=True)
    shown = groups.head(whole_number(top, "top")).with_row_index("place")
    labels = [name + f" and {count - 1:,} alike" * (count > 1) for name, count in shown["failed", "count"].rows()]
    part = shown_of(int(shown["count"].sum()), failures.height, "the worst")
    heading = plain(title or "Slowdown after a single failure") + part
    figure = _bar_figure(heading, "job time over the intact fabric's", labels)
    timed = pl.col("slowdown").is_finite().fill_null(False)
    edge = 1.15 * shown.filter(timed)["slowdown"].to_numpy().max(initial=1)
    for color, bars in zip(COLORS * top, shown.filter(timed).partition_by("kind", "tier"), strict=False):
        texts = [f"{slowdown:.3f}{TIMES}" for slowdown in bars["slowdown"]]
        name = plain(f"{bars['tier'][0]} {bars['kind'][0]}")
        _add_bars(figure, bars, bars["slowdown"], name, texts, marker_color=color)
    for bars in shown.filter(~timed).partition_by("partitioned"):
        name = "partitioned" if bars["partitioned"][0] else "error"
        style = {"color": COLORS[5], "pattern_shape": "/", "opacity": 0.6}
        _add_bars(figure, bars, pl.Series([edge] * bars.height), name, [name] * bars.height, marker=style)
    figure.add_vline(1, line=REFERENCE_LINE)
    return figure.update_traces(width=0.7).update_layout(barmode="overlay", xaxis_range=[0, 1.15 * edge])


def plot_comparison(table: TableLike, *, top: int = 12, title: str | None = None) -> Figure:
    """A `wb.compare` table as bars side by side: the whole job and its longest steps.

    Args:
        table: What `compare` returns.
        top: How many rows to draw.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> result = wb.simulate(wb.clos(8, 4), wb.all_to_all(8, "1GB"))
    >>> wb.plot_comparison(wb.compare({"today": result}), title="Steps").layout.title.text
    'Steps'
    """
    times = COMPARISON.accept(table)
    steps = times.group_by("step", maintain_order=True).agg(longest=pl.max("time_s")).with_row_index("order")
    kept = steps.top_k(whole_number(top, "top"), by="longest").sort("order").select("step").with_row_index("place")
    longest_s = times["time_s"].fill_null(0).to_numpy().max(initial=1e-9)
    unit, per_s = time_unit(longest_s)
    results = times.join(kept, on="step", maintain_order="left").partition_by("result")
    heading = plain(title or "Time of each step") + shown_of(kept.height, steps.height, "the longest")
    figure = _bar_figure(heading, f"time ({unit})", kept["step"], 12 + 18 * len(results))
    for bars in results:
        texts = ["" if ratio is None or abs(ratio - 1) < 5e-4 else f"{ratio - 1:+.1%}" for ratio in bars["slowdown"]]
        _add_bars(figure, bars, bars["time_s"] * per_s, plain(bars["result"][0]), texts)
    return figure.update_layout(barmode="group", xaxis_range=[0, 1.15 * longest_s * per_s])


def plot_frontier(design: Design | FabricChoice | TableLike, *, title: str | None = None) -> Figure:
    """The Pareto frontier: cost against job time for `wb.optimize`, or against goodput for `wb.choose_fabric`.

    Args:
        design: What either returns, or the `frontier` of an optimised design.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> fabric, job = wb.clos(8, 4, oversubscription=4), wb.all_to_all(8, "1GB")
    >>> design = wb.optimize(fabric, job, "spray", max_slowdown=1.1, per="tier")
    >>> wb.plot_frontier(design, title="Designs").layout.title.text
    'Designs'
    """
    if isinstance(design, FabricChoice):
        return plot_candidates(design, title)
    points = FRONTIER.accept(design.frontier if isinstance(design, Design) else design)
    unit, per_s = time_unit(points["jct_s"].to_numpy().max(initial=0))
    prices = f" ({plain(points['prices'][0])})" if points["prices"].is_not_null().any() else ""
    figure = new_figure(plain(title or "Cost against job time"), f"cost{prices}", f"job time ({unit})")
    styles = {
        "uniform": {"name": "uniform taper", "line": {"color": COLORS[1], "shape": "hv", "dash": "dash"}},
        "best": {"name": "best found", "line": {"color": COLORS[0], "shape": "hv"}},
        "given": {"name": "given fabric", "marker": {"color": INK, "size": 13, "symbol": "diamond"}},
        "chosen": {"name": "chosen design", "marker": {"color": COLORS[2], "size": 17, "symbol": "star"}},
    }
    for series, style in styles.items():
        designs = points.filter(series=series)
        figure.add_scatter(
            x=designs["cost"].to_numpy(),
            y=designs["jct_s"].to_numpy() * per_s,
            mode="lines+markers" if "line" in style else "markers",
            customdata=designs["cables", "slowdown"].to_numpy(),
            hovertemplate=f"%{{customdata[0]:,}} cables, %{{x:,.0f}}: %{{y:.4g}} {unit}, %{{customdata[1]:.3f}}{TIMES}",
            **style,
        )
    # The cheapest designs are many times slower, and would flatten the part where the choice is made.
    marked_s = points.filter(pl.col("series").is_in(["given", "chosen"]))["jct_s"].to_numpy().max(initial=0)
    times_s = points["jct_s"].to_numpy()
    top_s = min(times_s.max(initial=0), 2.5 * marked_s or np.inf)
    bottom_s = times_s.min(initial=top_s)
    margin_s = 0.08 * (top_s - bottom_s) + 0.005 * top_s
    return figure.update_layout(
        xaxis_rangemode="tozero", yaxis_range=[(bottom_s - margin_s) * per_s, (top_s + margin_s) * per_s]
    )


def _link_bottlenecks(links: pl.DataFrame, top: int, title: str | None) -> Figure:
    saved = links.with_columns(saved_s=-pl.col("elasticity") * pl.col("time_s") / 100)
    shown = saved.sort(pl.col("saved_s").round_sig_figs(9), descending=True, maintain_order=True).head(top)
    shown = shown.with_row_index("place")
    unit, per_s = time_unit(shown["saved_s"].to_numpy().max(initial=0))
    labels = [f"{step}: {link}" for step, link in shown["name", "link"].rows()]
    heading = plain(title or "Links that limit a step") + shown_of(shown.height, links.height, "the first")
    figure = _bar_figure(heading, f"time saved by 1% more capacity, shared among ties ({unit})", labels)
    for bars in shown.partition_by("tier"):
        _add_bars(figure, bars, bars["saved_s"] * per_s, plain(bars["tier"][0]))
    return figure.update_traces(width=0.7).update_layout(barmode="overlay")


def _failure_trials(trials: pl.DataFrame, title: str | None) -> Figure:
    figure = new_figure(
        plain(title or "Slowdown in random trials"), "failures at once", "job time over the intact fabric's"
    )
    ticks = []
    for place, draws in enumerate(trials.sort("failures").partition_by("failures")):
        timed = draws.filter(pl.col("slowdown").is_finite())
        cut, errors = draws["partitioned"].sum(), draws["slowdown"].null_count()
        ticks.append(
            f"{draws['failures'][0]}<br>{cut} of {draws.height} partitioned"
            + f", {counted(errors, 'error')}" * bool(errors)
        )
        figure.add_box(
            x=[place] * timed.height,
            y=timed["slowdown"].to_numpy(),
            hovertext=[plain(names) for names in timed["failed"]],
            hovertemplate="%{hovertext}: %{y:.3f}<extra></extra>",
            boxpoints="all",
            pointpos=0,
            jitter=0.6,
            marker_color=COLORS[0],
            fillcolor="rgba(128,128,128,0.15)",
            line_width=1,
        )
    figure.add_hline(1, line=REFERENCE_LINE)
    x_axis = {"tickvals": list(range(len(ticks))), "ticktext": ticks, "range": [-0.5, len(ticks) - 0.5]}
    return figure.update_layout(showlegend=False, xaxis=x_axis | {"showgrid": False})


def _advice(factor: float, next_tier: str | None) -> str:
    if next_tier is None:
        return "helps without limit" if factor == np.inf else f"helps to {factor:.3g}{TIMES}"
    return f"tied with {plain(next_tier)}" if factor == 1 else f"helps to {factor:.3g}{TIMES}, then {plain(next_tier)}"


def _bar_figure(title: str, x_title: str, labels: pl.Series | list[str], row_height: int = 28) -> Figure:
    figure = new_figure(title, x_title, height=max(240, 150 + row_height * len(labels)))
    return figure.update_layout(showlegend=True, yaxis=row_axis(map(spoken, labels)))


def _add_bars(
    figure: Figure, bars: pl.DataFrame, lengths: pl.Series, name: str, texts: list[str] | None = None, **style: object
) -> None:
    figure.add_bar(
        orientation="h",
        y=bars["place"].to_numpy(),
        x=lengths.to_numpy(),
        name=name,
        text=texts,
        textposition="outside",
        cliponaxis=False,
        hovertemplate="%{x:.4g}",
        marker_line_width=0,
        **style,
    )

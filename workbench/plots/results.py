"""Pictures of one run: when its steps ran, how long its flows took, and how busy its links were."""

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.plots.rows import row_axis
from workbench.plots.style import COLORS, Figure, new_figure, plain, time_unit
from workbench.simulation.result import Result
from workbench.units import format_seconds
from workbench.wording import counted, duration, spoken

MOST_BARS = 2000
MOST_LANES = 24
POINTS_PER_CURVE = 400


def plot_timeline(result: Result, *, title: str | None = None) -> Figure:
    """When each step ran: a lane per step name, coloured by kind. Of a very long run, the first 2,000 steps.

    Args:
        result: What `simulate` returns.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> result = wb.simulate(wb.clos(8, 4), wb.all_to_all(8, "1GB"))
    >>> wb.plot_timeline(result, title="One step").layout.title.text
    'One step'
    """
    every_step = check_result(result).steps
    steps = every_step.sort("start_s", maintain_order=True).head(MOST_BARS)
    lane = next((name for name in ("name", "group") if steps[name].n_unique() <= MOST_LANES), "kind")
    steps = steps.with_columns(lane=pl.coalesce(lane, "kind"))
    lanes = steps["lane"].unique(maintain_order=True).to_list()
    unit, per_s = time_unit(steps["finish_s"].to_numpy().max(initial=0))
    part = f" (first {steps.height:,} of {every_step.height:,} steps)" if steps.height < every_step.height else ""
    heading = plain(title or f"The job takes {duration(result.jct_s)}") + part
    figure = new_figure(heading, f"time ({unit})", height=max(220, 130 + 32 * len(lanes)))
    for (kind,), bars in steps.partition_by("kind", as_dict=True).items():
        facts = bars.select("name", "algorithm", "iteration", "duration_s").rows()
        figure.add_bar(
            orientation="h",
            y=[lanes.index(name) for name in bars["lane"]],
            base=bars["start_s"].to_numpy() * per_s,
            x=bars["duration_s"].to_numpy() * per_s,
            width=0.7,
            name=plain(spoken(kind)),
            # The outline keeps a very short step visible.
            marker={"color": (color := COLORS[len(figure.data) % len(COLORS)]), "line": {"color": color, "width": 0.5}},
            hovertext=[
                f"<b>{plain(name)}</b> {plain(algorithm or '')}<br>iteration {iteration}: {format_seconds(duration_s)}"
                for name, algorithm, iteration, duration_s in facts
            ],
            hoverinfo="text",
        )
    return figure.update_layout(barmode="overlay", xaxis_showgrid=True, yaxis=row_axis(map(spoken, lanes)))


def plot_flow_times(result: Result, *, title: str | None = None) -> Figure:
    """The share of flows done within each completion time, for each step name. A long tail means stragglers.

    Args:
        result: What `simulate` returns.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> result = wb.simulate(wb.clos(8, 4), wb.all_to_all(8, "1GB"))
    >>> wb.plot_flow_times(result, title="Flows").layout.title.text
    'Flows'
    """
    flows = check_result(result).flows_once.select("name", "fct_s")
    if flows["name"].n_unique() > len(COLORS):
        flows = flows.with_columns(name=pl.lit("all steps"))
    times_s = flows["fct_s"].to_numpy()
    unit, per_s = time_unit(times_s.max(initial=0))
    title = plain(title or f"Completion times of {counted(flows.height, 'flow')}")
    figure = new_figure(title, f"flow completion time ({unit})", "flows finished", height=360)
    for (name,), step in flows.partition_by("name", as_dict=True).items():
        ranks = _spread(step.height)
        ordered = step["fct_s"].sort().to_numpy()[ranks] * per_s
        figure.add_scatter(
            x=np.append(ordered[0], ordered),
            y=np.append(0, (ranks + 1) / step.height),
            mode="lines",
            line={"shape": "hv", "width": 2.5},
            name=plain(spoken(name)),
            hovertemplate=f"%{{y:.1%}} within %{{x:.4g}} {unit}",
        )
    wide = flows.height and 0 < 100 * times_s.min() < times_s.max()
    x_axis = {"type": "log", "dtick": 1} if wide else {"range": [0, 1.05 * per_s * times_s.max(initial=1e-9)]}
    return figure.update_layout(xaxis=x_axis, yaxis={"tickformat": ".0%", "range": [0, 1.03]}, showlegend=True)


def plot_links(result: Result, *, title: str | None = None) -> Figure:
    """Each tier's links from busiest to idlest. A flat curve is an even load; a peak at the left is a hot spot.

    Args:
        result: What `simulate` returns.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> result = wb.simulate(wb.clos(8, 4), wb.all_to_all(8, "1GB"))
    >>> wb.plot_links(result, title="Load").layout.title.text
    'Load'
    """
    links = check_result(result).links.filter(pl.col("capacity_gbps").is_between(0, UNLIMITED_GBPS, closed="none"))
    figure = new_figure(
        plain(title or "Load on each tier's links"), "links, busiest first", "mean utilization", height=360
    )
    for (tier,), members in links.partition_by("tier", as_dict=True).items():
        ranks = _spread(members.height)
        shown = members.sort("utilization", descending=True, maintain_order=True)[np.append(ranks, ranks[-1])]
        figure.add_scatter(
            x=np.append(ranks / members.height, 1),
            y=shown["utilization"].to_numpy(),
            mode="lines",
            line={"shape": "hv", "width": 2.5},
            name=f"{plain(tier)} ({members.height:,})",
            hovertext=[plain(link) for link in shown["link"]],
            hovertemplate="%{hovertext}: %{y:.1%}",
        )
    return figure.update_layout(
        xaxis={"tickformat": ".0%"}, yaxis={"tickformat": ".3~%", "rangemode": "tozero"}, showlegend=True
    )


def _spread(count: int) -> np.ndarray:
    """Enough of `count` positions to draw a curve through, closest at the ends, where the stragglers are."""
    if count <= POINTS_PER_CURVE:
        return np.arange(count)
    return np.unique(np.round((1 - np.cos(np.linspace(0, np.pi, POINTS_PER_CURVE))) / 2 * (count - 1)).astype(int))


def check_result(result: Result) -> Result:
    if not isinstance(result, Result):
        raise WorkbenchError(f"Expected the result of wb.simulate, not {type(result).__name__}.")
    return result

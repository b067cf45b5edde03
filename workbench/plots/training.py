"""Where the time of a training step goes."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.plots.rows import row_axis
from workbench.plots.style import COLORS, GRID, Figure, new_figure, plain, time_unit
from workbench.routing.modes import routing_name
from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.studies.limits.exposed import EXPOSED
from workbench.studies.limits.training_timeline import as_result, pipeline_timeline
from workbench.tables import TableLike, as_polars
from workbench.units import format_seconds
from workbench.wording import counted, spoken
from workbench.workload.training.schedules import BACKWARD, FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT
from workbench.workload.training.wiring import GATHER, OPTIMIZER, PAIRED, REDUCE, SEND

_DIMENSIONS = (
    "tensor",
    "expert",
    "pipeline",
    "data",
    "context",
    "embedding",
)  # These keep their colours from figure to figure.
_HUES = COLORS[:-1]  # The last is a grey, which here means compute.
_GREYS = ("rgba(128,128,128,0.55)", "rgba(128,128,128,0.25)", "rgba(128,128,128,0.85)")
_PASS_COLORS = {FORWARD: 0, BACKWARD: 2, PAIRED: 4, INPUT_GRADIENT: 3, WEIGHT_GRADIENT: 1, OPTIMIZER: 6}
_DATA_COLORS = {GATHER: "#8F7BB8", REDUCE: COLORS[5]}
MOST_BARS = 12_000


def plot_exposed_communication(tables: TableLike | Mapping[str, TableLike], *, title: str | None = None) -> Figure:
    """A stacked bar of compute and exposed communication.

    Args:
        tables: A table from `wb.exposed_communication`, or a dict of those by label for a bar each.
        title: The figure's title.

    Returns:
        A plotly figure.

    >>> result = wb.simulate(wb.clos(4), wb.training_step(wb.ModelShape(8, 1024, 4096, 2048), data=4))
    >>> [bar.name for bar in wb.plot_exposed_communication(wb.exposed_communication(result)).data]
    ['compute', 'data']
    """
    labelled = tables if isinstance(tables, Mapping) and "exposed_s" not in tables else {"": tables}
    if not labelled:
        raise WorkbenchError("Give plot_exposed_communication at least one table from wb.exposed_communication.")
    table = pl.concat(
        EXPOSED.accept(part).select(*EXPOSED.dtypes, bar=pl.lit(number))
        for number, part in enumerate(labelled.values())
    )
    totals_s = dict(table.group_by("bar").agg(pl.col("exposed_s").sum()).rows())
    unit, per_s = time_unit(max(totals_s.values(), default=0))
    heading = plain(title or "Compute and exposed communication")
    figure = new_figure(heading, f"time ({unit})", height=170 + 34 * len(labelled))
    colors = list(dict.fromkeys([*_DIMENSIONS, *table.filter(~pl.col("is_compute"))["dimension"]]))
    place = pl.when(~pl.col("is_compute")).then(
        pl.col("dimension").replace_strict(colors, range(len(colors)), default=0)
    )
    parts = table.sort(place, maintain_order=True).group_by("dimension", "is_compute", maintain_order=True)
    for number, ((name, is_compute), part) in enumerate(parts):
        figure.add_bar(
            x=part["exposed_s"] * per_s,
            y=part["bar"],
            orientation="h",
            name=plain(spoken(name)),
            marker_color=_GREYS[number % len(_GREYS)] if is_compute else _HUES[colors.index(name) % len(_HUES)],
            customdata=part["share"],
            hovertemplate=f"%{{x:.4g}} {unit}, %{{customdata:.1%}} of the time",
        )
    for bar, total_s in totals_s.items():
        figure.add_annotation(x=total_s * per_s, y=bar, text=format_seconds(total_s), showarrow=False, xanchor="left")
    figure.update_yaxes(row_axis(labelled), ticklabelstandoff=6)
    figure.update_xaxes(range=[0, 1.12 * per_s * max(totals_s.values(), default=1)])
    return figure.update_layout(barmode="stack", legend_traceorder="normal")


def plot_pipeline(result: Result | Job, *, title: str | None = None) -> Figure:
    """Each pipeline stage's passes over time, with the traffic between data ranks as a thin bar below them.

    Gaps are the bubble and the waits for sends. Odd microbatches are paler. A very long one shows only some stages.
    Where replicas keep different times, it shows the slowest.

    Args:
        result: A result or a `wb.Job`, as for `wb.training_summary`.
        title: The figure's title.

    Returns:
        A plotly figure of `wb.pipeline_timeline(result)`.

    >>> step = wb.training_step(wb.ModelShape(8, 1024, 4096, 2048), pipeline=4, microbatches=8)
    >>> [bars.name for bars in wb.plot_pipeline(wb.simulate(wb.clos(4), step)).data]
    ['forward', 'backward']
    """
    result = as_result(result)
    table = pipeline_timeline(result).filter(pl.col("phase") != SEND, timeline=0)
    stages = table.select("job", "stage").unique().sort("job", "stage")
    shown = min(stages.height, max(2, stages.height * MOST_BARS // table.height))
    rows = stages[np.linspace(0, stages.height - 1, shown).round().astype(int)].with_row_index("row")
    table = table.join(rows, on=["job", "stage"], maintain_order="left")
    unit, per_s = time_unit(result.jct_s)
    heading = title or f"Pipeline timeline: {format_seconds(result.jct_s)} with {routing_name(result.routing)} routing"
    y_title = "stage" if shown == stages.height else f"stage ({shown} of {stages.height} shown)"
    figure = new_figure(plain(heading), f"time ({unit})", y_title, height=190 + min(40 * shown, max(26 * shown, 200)))
    for phase, color in ({name: COLORS[place] for name, place in _PASS_COLORS.items()} | _DATA_COLORS).items():
        bars = table.filter(phase=phase)
        if bars.is_empty():
            continue
        is_thin, is_odd = phase in _DATA_COLORS, bars["microbatch"].fill_null(0) % 2
        figure.add_bar(
            name=phase,
            base=bars["start_s"] * per_s,
            x=(bars["finish_s"] - bars["start_s"]) * per_s,
            y=bars["row"],
            orientation="h",
            offset=0.24 if is_thin else -0.42,
            width=0.2 if is_thin else 0.64,
            marker={"color": color, "line_width": 0, "opacity": 1 - 0.3 * is_odd},
            hovertext=bars["part"],
            hovertemplate=f"%{{hovertext}}<br>from %{{base:.4g}} to %{{x:.4g}} {unit}<extra></extra>",
        )
    is_one_job = stages["job"].n_unique() == 1
    labels = [stage if is_one_job else f"{job}, {stage}" for _, job, stage in rows.rows()]
    return figure.update_layout(barmode="overlay", yaxis=row_axis(labels))


def plot_training_errors(predictions: TableLike, *, title: str | None = None) -> Figure:
    """The error of each predicted training run against its measured step time.

    Args:
        predictions: From a training fit's `cross_validate` or `predict`.
        title: The figure's title.

    Returns:
        A plotly figure, with a band at 10%.

    >>> wb.plot_training_errors({"step_s": [2.0, 10.0], "predicted_s": [2.2, 9.0]}).layout.title.text
    'Mean error 10.0% over 2 runs'
    """
    table = as_polars(predictions, "predictions")
    if not {"step_s", "predicted_s"} <= set(table.columns) or table.drop_nulls(["step_s", "predicted_s"]).is_empty():
        raise WorkbenchError("Give runs that have step_s and predicted_s, as from a training fit's cross_validate().")
    table = table.drop_nulls(["step_s", "predicted_s"])
    percent = 100 * (table["predicted_s"] / table["step_s"] - 1).to_numpy()
    heading = title or f"Mean error {np.abs(percent).mean():.1f}% over {counted(table.height, 'run')}"
    figure = new_figure(plain(heading), "measured step time (s)", "error of the prediction (band: 10%)")
    names = [plain(name or "") for name in table["run_id"]] if "run_id" in table.columns else None
    hover = "%{x:.4g} s, %{y:+.1f}%<extra>%{hovertext}</extra>" if names else "%{x:.4g} s, %{y:+.1f}%<extra></extra>"
    figure.add_scatter(x=table["step_s"], y=percent, mode="markers", hovertext=names, hovertemplate=hover)
    figure.add_hrect(-10, 10, fillcolor=GRID, opacity=0.5, line_width=0, layer="below")
    figure.update_yaxes(ticksuffix="%", autorangeoptions_include=[-15, 15])
    return figure.update_xaxes(type="log", minorloglabels="complete", tickformat="~g")

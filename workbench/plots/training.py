"""Where the time of a training step goes."""

from collections.abc import Mapping

import plotly.graph_objects as go
import polars as pl

from workbench.errors import WorkbenchError
from workbench.plots.style import COLORS, Figure, new_figure, plain, time_unit
from workbench.studies.exposed import EXPOSED
from workbench.tables import TableLike
from workbench.units import format_seconds

_DIMENSIONS = ("tensor", "expert", "pipeline", "data")  # These keep their colours from figure to figure.
_GREYS = ("rgba(128,128,128,0.55)", "rgba(128,128,128,0.25)")


def plot_exposed_communication(tables: TableLike | Mapping[str, TableLike], *, title: str | None = None) -> Figure:
    """A stacked bar of compute and exposed communication: from `wb.exposed_communication`, or a dict of those."""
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
        figure.add_trace(
            go.Bar(
                x=part["exposed_s"] * per_s,
                y=part["bar"],
                orientation="h",
                name=plain(name),
                marker_color=_GREYS[number % 2] if is_compute else COLORS[colors.index(name) % len(COLORS)],
                customdata=part["share"],
                hovertemplate=f"%{{x:.4g}} {unit}, %{{customdata:.1%}} of the time",
            )
        )
    for bar, total_s in totals_s.items():
        figure.add_annotation(x=total_s * per_s, y=bar, text=format_seconds(total_s), showarrow=False, xanchor="left")
    ticks = {"tickvals": list(range(len(labelled))), "ticktext": list(map(plain, labelled))}
    figure.update_yaxes(autorange="reversed", showgrid=False, ticklabelstandoff=6, **ticks)
    figure.update_xaxes(range=[0, 1.12 * per_s * max(totals_s.values(), default=1)])
    return figure.update_layout(barmode="stack", legend_traceorder="normal")

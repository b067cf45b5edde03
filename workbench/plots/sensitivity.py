"""The picture of a sensitivity table."""

import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError
from workbench.plots.rows import row_axis
from workbench.plots.style import Figure, new_figure, plain
from workbench.tables import TableLike, as_polars

ONE_SIDED = {"upgrade_elasticity": "upgrade", "downgrade_elasticity": "downgrade"}


def plot_sensitivity(table: TableLike, *, top: int = 15, title: str | None = None) -> Figure:
    """The links or tiers of a `wb.sensitivity` table whose capacity matters most.

    Hatched bars are tied with others: upgrading one of them alone gains less than its bar, or nothing.

    Args:
        table: What `sensitivity` returns.
        top: How many bars to draw.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> fabric, job = wb.clos(8, 4, oversubscription=4), wb.all_to_all(8, "1GB")
    >>> wb.plot_sensitivity(wb.sensitivity(fabric, job, by="tier"), title="Tiers").layout.title.text
    'Tiers'
    """
    frame = as_polars(table, "The sensitivity table")
    if not {"tier", "elasticity", "tied"} <= set(frame.columns):
        raise WorkbenchError("Expected the table of wb.sensitivity, with the columns tier, elasticity and tied.")
    by = "link" if "link" in frame.columns else "tier"
    shown = frame.sort(pl.col("elasticity").abs(), descending=True, maintain_order=True).head(whole_number(top, "top"))
    shown = shown.with_row_index("place")
    if by == "link":
        series = [(plain(bars["tier"][0]), bars, "elasticity") for bars in shown.partition_by("tier")]
    elif shown["tied"].any() and ONE_SIDED.keys() <= set(shown.columns):
        series = [(name, shown, column) for column, name in ONE_SIDED.items()]
    else:
        series = [("elasticity", shown, "elasticity")]
    part = f": top {shown.height} of {frame.height:,} {by}s" if shown.height < frame.height else ""
    figure = new_figure(
        plain(title or "Where capacity matters") + part,
        f"% of time {'saved ' * (len(series) == 1 or by == 'link')}per 1% of capacity",
        height=max(220, 130 + (24 if by == "link" else 44) * shown.height),
    )
    for name, bars, column in series:
        figure.add_bar(
            orientation="h",
            y=bars["place"].to_numpy(),
            x=0.0 - bars[column].to_numpy(),
            name=name,
            marker_pattern_shape=["/" * bool(tied and column == "elasticity") for tied in bars["tied"]],
            marker_line_width=0,
            texttemplate="%{x:.3~g}",
            textposition="outside",
            cliponaxis=False,
            hovertext=[plain(label) + " (tied)" * bool(tied) for label, tied in bars.select(by, "tied").rows()],
            hoverinfo="text",
        )
    has_legend = by == "link" or len(series) > 1
    return figure.update_layout(
        barmode="overlay" if by == "link" else "group",
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        margin={"t": 75 if has_legend else 50, "r": 45},
        showlegend=has_legend,
        xaxis={"showgrid": True, "rangemode": "tozero"},
        yaxis=row_axis(shown[by]),
    )

"""Pictures of a change of cabling."""

import plotly.graph_objects as go
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.diff_overlay import overlay_diff
from workbench.plots.fabric import plot_fabric
from workbench.plots.fabric_view import Focus
from workbench.plots.style import COLORS, INK, Figure, new_figure, plain
from workbench.studies.cabling_impact import CablingImpact
from workbench.tables import TableLike

CHANGES_SHOWN = 15


def plot_diff(fabric: Fabric, diff: TableLike, *, focus: Focus = None, title: str | None = None) -> Figure:
    """Draw a diff on the fabric before or after it, with each cable coloured by its change."""
    drawn = overlay_diff(fabric, diff)
    changed = drawn.links.select("link", "change").drop_nulls()
    title = title or f"Cabling changes on {fabric.name}" + ": none" * changed.is_empty()
    return plot_fabric(drawn, color="change", link_values=changed, focus=focus, title=title)


def plot_cabling_impact(impact: CablingImpact, *, title: str | None = None) -> Figure:
    """How much longer a job takes with each changed cable alone, against all the changes together."""
    if not isinstance(impact, CablingImpact):
        raise WorkbenchError(f"Expected the answer of wb.cabling_impact, not {type(impact).__name__}.")
    singles = impact.changes.drop_nulls("alone_slowdown").head(CHANGES_SHOWN).select("cable", slowdown="alone_slowdown")
    bars = pl.concat([pl.DataFrame({"cable": ["All changes together"], "slowdown": [impact.slowdown]}), singles])
    extra = bars["slowdown"] - 1
    figure = new_figure(
        plain(title or "What each changed cable costs"), "Extra job time", height=150 + 34 * bars.height
    )
    figure.add_trace(
        go.Bar(
            x=extra.replace(float("inf"), 0).to_list(),
            y=list(range(bars.height)),
            orientation="h",
            marker_color=[COLORS[5], *[COLORS[0]] * singles.height],
            text=["cannot run" if share == float("inf") else f"{round(share, 4) + 0:+.1%}" for share in extra],
            textposition="outside",
            textfont_color=INK,
            cliponaxis=False,
            hoverinfo="skip",
        )
    )
    figure.update_xaxes(tickformat=".0%", rangemode="tozero")
    labels = [plain(cable) for cable in bars["cable"]]
    figure.update_yaxes(tickvals=list(range(bars.height)), ticktext=labels, autorange="reversed", showgrid=False)
    return figure.update_layout(margin_r=70)

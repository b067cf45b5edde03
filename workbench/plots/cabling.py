"""Pictures of a change of cabling."""

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.diff_overlay import overlay_diff
from workbench.plots.fabric import plot_fabric
from workbench.plots.fabric_view import Focus
from workbench.plots.rows import LabelledBar, add_labelled_bars
from workbench.plots.style import COLORS, Figure, new_figure, plain
from workbench.studies.blame.cabling_impact import CablingImpact
from workbench.tables import TableLike
from workbench.wording import change, routing_words

CHANGES_SHOWN = 15


def plot_diff(fabric: Fabric, diff: TableLike, *, focus: Focus = None, title: str | None = None) -> Figure:
    """Draw a diff on the fabric before or after it, with each cable coloured by its change.

    Args:
        fabric: The cabling before or after the change.
        diff: From `diff_fabrics` or `read_topo_diff`.
        focus: As for `plot_fabric`.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> before = wb.clos(8, 4)
    >>> after = wb.scale_links(before, 0.5, links=before.links["link"][0])
    >>> wb.plot_diff(before, wb.diff_fabrics(before, after), title="Changes").layout.title.text
    'Changes'
    """
    drawn = overlay_diff(fabric, diff)
    changed = drawn.links.select("link", "change").drop_nulls()
    title = title or f"Cabling changes on {fabric.name}" + (": none" if changed.is_empty() else "")
    return plot_fabric(drawn, color="change", link_values=changed, focus=focus, title=title)


def plot_cabling_impact(impact: CablingImpact, *, title: str | None = None) -> Figure:
    """How much longer a job takes with each changed cable alone, against all the changes together.

    Args:
        impact: What `cabling_impact` returns.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> before = wb.clos(8, 4)
    >>> after = wb.scale_links(before, 0.5, links=before.links["link"][0])
    >>> impact = wb.cabling_impact(before, after, wb.all_reduce(8, "1GB"))
    >>> wb.plot_cabling_impact(impact, title="Costs").layout.title.text
    'Costs'
    """
    if not isinstance(impact, CablingImpact):
        raise WorkbenchError(f"Expected the answer of wb.cabling_impact, not {type(impact).__name__}.")
    singles = impact.changes.drop_nulls("alone_slowdown").head(CHANGES_SHOWN)
    bars = [_cost_bar("All changes together", impact.slowdown, COLORS[5])]
    bars += [_cost_bar(cable, slowdown, COLORS[0]) for cable, slowdown in singles["cable", "alone_slowdown"].rows()]
    heading = title or f"What each changed cable costs, with {routing_words(impact.routing[1])}"
    figure = new_figure(plain(heading), "Extra job time", height=150 + 34 * len(bars))
    add_labelled_bars(figure, bars)
    return figure.update_xaxes(tickformat=".3~%", rangemode="tozero").update_layout(margin_r=70)


def _cost_bar(label: str, slowdown: float, color: str) -> LabelledBar:
    if slowdown == float("inf"):
        return LabelledBar(label, 0, "cannot run", color)
    return LabelledBar(label, slowdown - 1, change(1, slowdown, fine=True).replace("unchanged", "+0.0%"), color)

"""SHARP trees on the fabric."""

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.plots.fabric import plot_fabric
from workbench.plots.fabric_view import Focus
from workbench.plots.style import Figure
from workbench.sharp.jobs import SharpJobs
from workbench.sharp.links import overlay_sharp, sharp_tree_links


def plot_sharp_trees(fabric: Fabric, jobs: SharpJobs, *, focus: Focus = None, title: str | None = None) -> Figure:
    """Draw the trees of SHARP jobs on the fabric, a colour per job, with their roots marked."""
    steps = sharp_tree_links(fabric, jobs)
    undrawn = steps["link"].null_count()
    if undrawn == steps.height > 0:
        raise WorkbenchError(f"No tree of these jobs lies on {fabric.name}. Read cabling that has their GUIDs.")
    roots = jobs.on(fabric).aggregation_nodes.filter(depth=0)["node"].drop_nulls().unique()
    title = title or f"SHARP trees on {fabric.name}"
    title += f" ({undrawn:,} of {steps.height:,} steps have no live cable)" * bool(undrawn)
    return plot_fabric(
        fabric, color="job", link_values=overlay_sharp(fabric, jobs), highlight=roots, focus=focus, title=title
    )

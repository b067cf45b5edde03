"""SHARP trees on the fabric."""

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.plots.fabric import plot_fabric
from workbench.plots.fabric_view import Focus
from workbench.plots.style import Figure
from workbench.sharp.jobs import SharpJobs
from workbench.sharp.links import sharp_tree_links

SHARED = "shared"


def plot_sharp_trees(
    fabric: Fabric,
    jobs: SharpJobs,
    *,
    job: str | None = None,
    focus: Focus = None,
    title: str | None = None,
    width_px: int | None = None,
) -> Figure:
    """Draw the trees of SHARP jobs on the fabric, a colour per job, with their roots marked.

    Args:
        fabric: Cabling that has the jobs' GUIDs.
        jobs: From `wb.read_sharp_jobs`.
        job: One job to draw alone, in the colour and on the cables that it has among all.
        focus, title, width_px: As for `plot_fabric`.

    Returns:
        The figure.

    >>> fabric = wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
    >>> jobs = wb.read_sharp_jobs("data/infiniband/sharp-jobs.json")
    >>> [line.name for line in wb.plot_sharp_trees(fabric, jobs, job="synthetic-b:2").data if line.showlegend]
    ['synthetic-b:2']
    """
    shown = jobs if job is None else jobs.select(job)
    steps = shown_steps(fabric, jobs, shown)
    undrawn = steps["link"].null_count()
    if undrawn == steps.height > 0:
        raise WorkbenchError(f"No tree of these jobs lies on {fabric.name}. Read cabling that has their GUIDs.")
    title = title or f"SHARP trees on {fabric.name}"
    if undrawn:
        title += f" ({undrawn:,} of {steps.height:,} steps have no live cable)"
    return plot_fabric(
        fabric,
        color="job",
        link_values=job_of_links(steps, jobs),
        highlight=tree_roots(fabric, shown),
        focus=focus,
        title=title,
        width_px=width_px,
    )


def shown_steps(fabric: Fabric, jobs: SharpJobs, shown: SharpJobs) -> pl.DataFrame:
    """The steps of some trees. Jobs take turns over parallel cables, so all are laid before some are picked."""
    return sharp_tree_links(fabric, jobs).join(shown.trees, on=["job", "tree_id"], how="semi", maintain_order="left")


def job_of_links(steps: pl.DataFrame, jobs: SharpJobs) -> pl.DataFrame:
    """The job on each link of `steps`, as an enum of all `jobs`, which fixes each one's colour."""
    job = pl.when(pl.col("job").n_unique() > 1).then(pl.lit(SHARED)).otherwise(pl.col("job").first())
    names = pl.Enum([*jobs.jobs["job"].unique().sort(), SHARED])
    return steps.drop_nulls("link").group_by("link", maintain_order=True).agg(job=job).cast({"job": names})


def tree_roots(fabric: Fabric, jobs: SharpJobs) -> list[str]:
    """The switches at the roots of the jobs' trees."""
    return jobs.on(fabric).aggregation_nodes.filter(depth=0)["node"].drop_nulls().unique().sort().to_list()

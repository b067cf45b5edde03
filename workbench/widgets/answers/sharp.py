"""What the SHARP browser lists."""

import polars as pl

from workbench.plots.fabric import Picture
from workbench.sharp.jobs import SharpJobs
from workbench.widgets.answers.headline import Headline


def list_members(jobs: SharpJobs) -> pl.DataFrame:
    """A row per job and HCA, however many of the job's trees hold it. The columns of a tree are those of the first."""
    trees = pl.format("{} ({})", "tree_id", "type").unique(maintain_order=True).str.join(", ")
    members = jobs.members.group_by("job", "guid", maintain_order=True).agg(pl.all().first(), trees=trees)
    return members.select(*jobs.members.columns, "trees")


def trees_on_line(trees: pl.DataFrame, steps: pl.DataFrame, picture: Picture, link: str) -> pl.DataFrame:
    """The trees with a step on a link that is drawn as one line with `link`."""
    links = picture.view.fabric.links["link"][picture.links_on_line(link)]
    crossing = steps.filter(pl.col("link").is_in(links.implode()))
    return trees.join(crossing, on=["job", "tree_id"], how="semi", maintain_order="left")


def sharp_headline(jobs: SharpJobs, contention: pl.DataFrame) -> Headline:
    hcas, members = jobs.members["guid"].n_unique(), list_members(jobs).height
    return Headline(
        {
            "jobs": jobs.jobs.height,
            "trees": jobs.trees.height,
            "aggregation nodes": jobs.aggregation_nodes["guid"].n_unique(),
            "members": members,
            "different HCAs among them": hcas if hcas < members else None,
            "jobs that contend": contention["job"].n_unique(),
        }
    )

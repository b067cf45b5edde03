"""Which cables the trees of SHARP jobs run over."""

import polars as pl

from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.guids import cable_ends, guid_rows
from workbench.sharp.jobs import MEMBERS, TREE_KEY, SharpJobs, check_jobs
from workbench.tables import Column, Schema

TREE_LINKS = Schema(
    "wb.sharp_tree_links()",
    "a step of a tree, from an HCA or a switch up to its parent",
    *MEMBERS.columns[: len(TREE_KEY)],
    Column("guid", pl.String, "GUID of the child"),
    Column("parent_guid", pl.String, "GUID of the parent"),
    Column("node", pl.String, "the child in the fabric; null if the fabric lacks it"),
    Column("parent", pl.String, "the parent in the fabric; null if the fabric lacks it"),
    Column("link", pl.String, "the cable taken; null if no live cable joins them"),
    Column("cables", pl.Int64, "live cables that join them"),
)
OVERLAY = Schema(
    "wb.overlay_sharp()",
    "a link that a tree runs over",
    Column("link", pl.String, "the link"),
    Column("job", pl.String, "the job that uses it, or 'shared'"),
    Column("jobs", pl.String, "every job that uses it"),
)


def sharp_tree_links(fabric: Fabric, jobs: SharpJobs) -> pl.DataFrame:
    """The cable under each step of each job's trees.

    UFM does not say which of several parallel cables a tree takes. Jobs, and the trees of one type within a job, take
    turns over the fastest of them.

    Args:
        fabric: Cabling of the same date as the jobs.
        jobs: From `read_sharp_jobs` or `UFM.sharp_jobs`.

    Returns:
        A row per step of a tree, with its `job`, `tree_id` and `link`.

    Example:
        >>> fabric = wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
        >>> wb.sharp_tree_links(fabric, wb.read_sharp_jobs("data/infiniband/sharp-jobs.json"))["link"].null_count()
        0
    """
    return located_steps(fabric, jobs).select(*TREE_LINKS.dtypes)


def overlay_sharp(fabric: Fabric, jobs: SharpJobs) -> pl.DataFrame:
    """Which links SHARP trees use: the `link_values` that `plot_sharp_trees` draws.

    Args:
        fabric: Cabling of the same date as the jobs.
        jobs: From `read_sharp_jobs` or `UFM.sharp_jobs`.

    Returns:
        A row per link in use, with its `job`, which is `"shared"` if several use it, and all of them as `jobs`.

    Example:
        >>> fabric = wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
        >>> wb.overlay_sharp(fabric, wb.read_sharp_jobs("data/infiniband/sharp-jobs.json")).columns
        ['link', 'job', 'jobs']
    """
    users = pl.col("job").unique(maintain_order=True)
    return OVERLAY.arrange(
        sharp_tree_links(fabric, jobs)
        .drop_nulls("link")
        .group_by("link", maintain_order=True)
        .agg(job=pl.when(users.len() > 1).then(pl.lit("shared")).otherwise(users.first()), jobs=users.str.join(", "))
    )


def tree_steps(jobs: SharpJobs) -> pl.DataFrame:
    """Every child and its parent, members first."""
    check_jobs(jobs)
    tables = (jobs.members, jobs.aggregation_nodes)
    return pl.concat(table.select(*TREE_KEY, "guid", "parent_guid") for table in tables).drop_nulls("parent_guid")


def located_steps(fabric: Fabric, jobs: SharpJobs) -> pl.DataFrame:
    """`TREE_LINKS`, with the `row` and `peer_row` of child and parent and the `directed_link` between them."""
    check_fabric(fabric)
    steps, names, pair = tree_steps(jobs), fabric.nodes["node"], ["row", "peer_row"]
    child, parent = guid_rows(fabric, steps["guid"]), guid_rows(fabric, steps["parent_guid"])
    steps = steps.with_columns(row=child, peer_row=parent, node=names.gather(child), parent=names.gather(parent))
    gbps = pl.col("capacity_gbps")
    fastest = pl.col("directed_link").filter(gbps == gbps.max())
    choices = cable_ends(fabric).filter(gbps > 0).group_by(pair).agg(fastest=fastest, cables=pl.len().cast(pl.Int64))
    steps = steps.join(choices, on=pair, how="left", maintain_order="left")
    turn = pl.col("job").rank("dense").over(pair) - 1 + pl.int_range(pl.len()).over(*pair, "job", "type")
    steps = steps.with_columns(turn=turn).with_columns(
        directed_link=pl.col("fastest").list.get(pl.col("turn") % pl.col("fastest").list.len(), null_on_oob=True)
    )
    link = fabric.links["link"].gather(steps["directed_link"] // 2)
    return steps.drop("fastest", "turn").with_columns(pl.col("cables").fill_null(0), link=link)

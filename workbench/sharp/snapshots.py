"""What changed between two snapshots of SHARP jobs or reservations."""

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.guids import accept_with_guids
from workbench.sharp.jobs import RESERVATIONS, SharpJobs
from workbench.tables import Column, Schema, TableLike

SHARP_DIFF = Schema(
    "wb.diff_sharp()",
    "something that differs",
    Column("change", pl.String, "added, removed or changed"),
    Column("item", pl.String, "job, tree, aggregation_node or member; or reservation or port"),
    Column("owner", pl.String, "the job's key, or the reservation's app_id"),
    Column("tree_id", pl.Int64, "the tree, for it and its parts"),
    Column("guid", pl.String, "the aggregation node, member or reserved port"),
    Column("old", pl.String, "before: a tree's type, a node's or member's parent, or a reservation's pkey"),
    Column("new", pl.String, "the same, after"),
)
_KEY = ["owner", "tree_id", "guid"]


def diff_sharp(before: SharpJobs | TableLike, after: SharpJobs | TableLike) -> pl.DataFrame:
    """What was added, removed or changed between two snapshots of SHARP jobs, or two tables of reservations.

    A job, tree or reservation that came or went as a whole is one row; its parts are not listed.

    Args:
        before, after: Both from `read_sharp_jobs`, or both from `read_sharp_reservations`.

    Returns:
        A row per difference, with its `change` and its `item`.

    Example:
        >>> jobs = wb.read_sharp_jobs("data/infiniband/sharp-jobs.json")
        >>> wb.diff_sharp(jobs, jobs.select(jobs.jobs["job"][0])).select("change", "item").unique().rows()
        [('removed', 'job')]
    """
    if isinstance(before, SharpJobs) != isinstance(after, SharpJobs):
        raise WorkbenchError("Compare jobs with jobs, or reservations with reservations.")
    old_items, new_items = _items(before), _items(after)
    found = SHARP_DIFF.empty()
    for item in old_items:
        old, new = (
            SHARP_DIFF.arrange(items[item].rename({"value": side})).select(
                *_KEY, side, pl.lit(True).alias(f"in_{side}")
            )
            for items, side in ((old_items, "old"), (new_items, "new"))
        )
        change = (
            pl.when(pl.col("in_old").is_null()).then(pl.lit("added"))
            .when(pl.col("in_new").is_null()).then(pl.lit("removed"))
            .when(pl.col("old").ne_missing(pl.col("new"))).then(pl.lit("changed"))
        )  # fmt: skip
        rows = old.join(new, on=_KEY, how="full", coalesce=True, nulls_equal=True)
        rows = rows.with_columns(change=change, item=pl.lit(item)).drop_nulls("change")
        whole = found.filter(pl.col("change") != "changed", pl.col("guid").is_null())
        rows = rows.join(whole.filter(pl.col("tree_id").is_null()), on="owner", how="anti")
        rows = rows.join(whole, on=["owner", "tree_id"], how="anti")
        found = pl.concat([found, rows.sort(_KEY).select(found.columns)])
    return found.sort("owner", maintain_order=True)


def _items(snapshot: SharpJobs | TableLike) -> dict[str, pl.DataFrame]:
    """A table for each kind of item, wholes before their parts."""
    if isinstance(snapshot, SharpJobs):
        return {
            "job": snapshot.jobs.select(owner="job").with_columns(value=None),
            "tree": snapshot.trees.select("tree_id", owner="job", value="type"),
            "aggregation_node": snapshot.aggregation_nodes.select("tree_id", "guid", owner="job", value="parent_guid"),
            "member": snapshot.members.select("tree_id", "guid", owner="job", value="parent_guid"),
        }
    table = accept_with_guids(RESERVATIONS, snapshot)
    ports = table.select("guid", owner="app_id").drop_nulls()
    return {
        "reservation": table.select(owner="app_id", value="pkey").unique("owner", keep="first"),
        "port": ports.unique().with_columns(value=None),
    }

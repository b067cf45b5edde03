"""A snapshot of SHARP jobs: their trees, aggregation nodes and members."""

from dataclasses import dataclass, replace

import polars as pl

from workbench.display import summary_html
from workbench.errors import WorkbenchError, some, suggest
from workbench.fabric.core import Fabric
from workbench.fabric.guids import locate_guids
from workbench.notices import Noted, Notice, merged, warning
from workbench.tables import Column, Schema
from workbench.wording import counted

_JOB = (
    Column("job", pl.String, "UFM's key for the job: '<reservation_key>:<job_id>'"),
    Column("reservation_key", pl.String, "the reservation that the job runs in; its app_id"),
    Column("job_id", pl.Int64, "SHARP's number for the job, within its reservation"),
)
_TREE = (
    *_JOB,
    Column("tree_id", pl.Int64, "SHARP's number for the tree; jobs in separate parts of a fabric may share one"),
    Column("type", pl.String, "LLT (low latency, small messages) or SAT (streaming, large messages)"),
)
TREE_KEY = [column.name for column in _TREE]

RESERVATIONS = Schema(
    "wb.read_sharp_reservations()",
    "a reserved port",
    Column("app_id", pl.String, "the reservation's name", required=True),
    Column("pkey", pl.String, "its partition key, in hexadecimal"),
    Column("guid", pl.String, "port GUID of an HCA; null for a reservation that has none"),
)
JOBS = Schema(
    "sharp_jobs.jobs",
    "an active job",
    *_JOB,
    Column("num_guids", pl.Int64, "UFM's own count of GUIDs, which may differ from the members listed"),
    Column("num_rails", pl.Int64, "rails in use"),
)
TREES = Schema(
    "sharp_jobs.trees",
    "a tree of a job",
    *_TREE,
    Column("aggregation_nodes", pl.Int64, "switches in the tree"),
    Column("members", pl.Int64, "HCAs in the tree"),
    Column("levels", pl.Int64, "levels of switches"),
)
AGGREGATION_NODES = Schema(
    "sharp_jobs.aggregation_nodes",
    "a switch in a tree",
    *_TREE,
    Column("guid", pl.String, "GUID of the aggregation node, or of its switch"),
    Column("description", pl.String, "its description"),
    Column("lid", pl.Int64, "its LID"),
    Column("rank", pl.Int64, "UFM's own rank"),
    Column("parent_guid", pl.String, "the next aggregation node up; null at the root"),
    Column("depth", pl.Int64, "steps below the root"),
)
MEMBERS = Schema(
    "sharp_jobs.members",
    "an HCA in a tree",
    *_TREE,
    Column("guid", pl.String, "GUID of the HCA's port"),
    Column("parent_guid", pl.String, "the aggregation node that it sends to"),
)
_TABLES = ("jobs", "trees", "aggregation_nodes", "members")


@dataclass(frozen=True, eq=False, repr=False)
class SharpJobs(Noted):
    """Active SHARP jobs as four tables. One job of them, from `select`, is a `tree` for `all_reduce`.

    Attributes:
        jobs: A row per job.
        trees: A row per tree of each job.
        aggregation_nodes: A row per switch of each tree, with its parent.
        members: A row per HCA of each tree.
        notices: Its `assumptions` and `warnings` together.

    Example:
        >>> jobs = wb.read_sharp_jobs("data/infiniband/sharp-jobs.json")
        >>> fabric = wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
        >>> first = jobs.select(jobs.jobs["job"][0])
        >>> len(first.ranks(fabric)) == first.on(fabric).members["node"].n_unique()
        True
    """

    jobs: pl.DataFrame
    trees: pl.DataFrame
    aggregation_nodes: pl.DataFrame
    members: pl.DataFrame
    notices: tuple[Notice, ...] = ()

    def select(self, job: str | int, tree_id: int | None = None) -> "SharpJobs":
        """One job, or one of its trees.

        Args:
            job: Its key, such as `"99:58"`, or a `job_id` that only one job has.
            tree_id: Keep only this tree.

        Returns:
            The same four tables, with only those rows.
        """
        found = self.jobs.filter((pl.col("job") == str(job)) | (pl.col("job_id").cast(pl.String) == str(job)))["job"]
        if len(found) != 1:
            fix = f"Give one of {some(found)}." if len(found) else suggest(job, self.jobs["job"])
            raise WorkbenchError(f"{len(found)} SHARP jobs match {job!r}. {fix}")
        tables = {name: getattr(self, name).filter(job=found[0]) for name in _TABLES}
        if tree_id is not None:
            known = tables["trees"]["tree_id"].to_list()
            if tree_id not in known:
                raise WorkbenchError(f"SHARP job {found[0]!r} has no tree {tree_id!r}. It has {some(known) or 'none'}.")
            tables |= {name: tables[name].filter(tree_id=tree_id) for name in _TABLES[1:]}
        return replace(self, **tables)

    def on(self, fabric: Fabric) -> "SharpJobs":
        """These jobs with names beside their GUIDs.

        Args:
            fabric: Cabling of the same date.

        Returns:
            The jobs, with `node` for each aggregation node, and `node` and `host` for each member.
        """
        switches, members = locate_guids(self.aggregation_nodes, fabric), locate_guids(self.members, fabric)
        absent = (
            pl.concat(table.filter(pl.col("node").is_null())["guid"] for table in (switches, members)).unique().sort()
        )
        text = f"{fabric.name} lacks {len(absent):,} of the GUIDs: {some(absent)}."
        warnings = [warning("unknown-guids", text, "Read cabling of the same date.")] if len(absent) else []
        notices = merged(self.notices, warnings)
        return replace(self, aggregation_nodes=switches.drop("host"), members=members, notices=notices)

    def ranks(self, fabric: Fabric) -> list[str]:
        """The endpoints that are members, to pass to a collective.

        Args:
            fabric: Cabling of the same date.

        Returns:
            Their names, in the fabric's rank order.
        """
        members = locate_guids(self.members, fabric)
        if (absent := members.filter(pl.col("node").is_null())["guid"]).len():
            raise WorkbenchError(
                f"{fabric.name} has no HCA {some(absent.unique().sort())}. Read cabling of the same date."
            )
        return fabric.nodes.join(members, on="node", how="semi", maintain_order="left")["node"].to_list()

    def _facts(self) -> str:
        switches, hcas = (table["guid"].n_unique() for table in (self.aggregation_nodes, self.members))
        counts = {"job": self.jobs.height, "tree": self.trees.height, "aggregation node": switches, "HCA": hcas}
        return ", ".join(counted(count, noun) for noun, count in counts.items())

    def __repr__(self) -> str:
        return f"<SharpJobs: {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html("SHARP jobs", self._facts(), self.trees.drop("reservation_key", "job_id"), self.notices)


def check_jobs(jobs: object, what: str = "jobs") -> None:
    if not isinstance(jobs, SharpJobs):
        raise WorkbenchError(
            f"{what} must be SHARP jobs, not {type(jobs).__name__}. Read them with wb.read_sharp_jobs."
        )

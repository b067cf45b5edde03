"""Which SHARP jobs cannot stream at the same time.

Quantum runs one streaming (SAT) tree at a time on each switch, and Quantum-2 one on each port. Equal tree ids prove
nothing, since jobs in separate parts of a fabric may share one.
"""

import polars as pl

from workbench.errors import choose
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.guids import INFINIBAND_NODES, guid_rows
from workbench.sharp.jobs import SharpJobs
from workbench.sharp.links import located_steps, tree_steps
from workbench.tables import Column, Schema

GENERATIONS = ("Quantum", "Quantum-2")

CONTENTION = Schema(
    "wb.sharp_contention()",
    "a job, at a switch or port where streaming trees outnumber the limit",
    Column("generation", pl.String, "whose limit is passed: Quantum's, per switch, or Quantum-2's, per port"),
    Column("job", pl.String, "the job"),
    Column("rivals", pl.String, "the other jobs with a streaming tree there"),
    Column("switch", pl.String, "the switch: its name in the fabric, or else UFM's description"),
    Column("peer", pl.String, "for a limit per port, the HCA or switch below that port; its GUID if it has no name"),
    Column("trees", pl.Int64, "streaming trees there"),
    Column("limit", pl.Int64, "how many can be active: 1, or the number of parallel cables to the peer"),
    Column("guid", pl.String, "GUID of the aggregation node"),
)


def sharp_contention(jobs: SharpJobs, fabric: Fabric | None = None, *, generation: str | None = None) -> pl.DataFrame:
    """The jobs that contend for a streaming tree, under the limit of each switch's generation.

    Args:
        jobs: From `read_sharp_jobs` or `UFM.sharp_jobs`.
        fabric: The cabling. Without it, two switches are taken to have one cable between them.
        generation: `"Quantum"` or `"Quantum-2"`, for every switch. Otherwise it comes from the fabric, and a switch
            whose generation is unknown, or has no published limit, is checked under both.

    Returns:
        A row per job at each switch or port that is past its limit; none if no jobs contend.

    Example:
        >>> jobs = wb.read_sharp_jobs("data/infiniband/sharp-jobs.json")
        >>> wb.sharp_contention(jobs, generation="Quantum")["job"].n_unique()
        2
    """
    steps = tree_steps(jobs).with_columns(node=pl.lit(None, pl.String), cables=pl.lit(1, pl.Int64))
    switches = jobs.aggregation_nodes.with_columns(switch="description", known=pl.lit(None, pl.String))
    if fabric is not None:
        check_fabric(fabric)
        steps = located_steps(fabric, jobs)
        nodes = INFINIBAND_NODES.arrange(fabric.nodes).select(pl.all().gather(guid_rows(fabric, switches["guid"])))
        switches = switches.with_columns(switch=pl.coalesce(nodes["node"], "switch"), known=nodes["generation"])
    if generation is not None:
        switches = switches.with_columns(known=pl.lit(choose(generation, GENERATIONS, "switch generation")))
    switches = switches.filter(type="SAT").select("job", "tree_id", "guid", "switch", "known")
    names = switches.select("guid", child="switch").unique("guid", keep="first")
    ports = (
        steps.filter(type="SAT")
        .join(names, on="guid", how="left")
        .select(
            "job",
            "tree_id",
            below="guid",
            guid="parent_guid",
            peer=pl.coalesce("node", "child", "guid"),
            limit=pl.col("cables").clip(1),
        )
        .join(switches, on=["job", "tree_id", "guid"])
    )
    found = [
        _past_limit(switches.with_columns(limit=1), "Quantum", ["guid"]),
        _past_limit(ports, "Quantum-2", ["guid", "below"]),
    ]
    return pl.concat(found).sort("generation", "switch", "guid", "peer", "job")


def _past_limit(uses: pl.DataFrame, generation: str, place: list[str]) -> pl.DataFrame:
    others = [name for name in GENERATIONS if name != generation]
    uses = uses.filter(~pl.col("known").is_in(others).fill_null(False)).with_columns(trees=pl.len().over(place))
    uses = uses.filter(pl.col("trees") > pl.col("limit")).unique([*place, "job"])
    rivals = (
        uses.select(*place, "job")
        .join(uses.select(*place, rival="job"), on=place)
        .filter(pl.col("job") != pl.col("rival"))
        .group_by(*place, "job")
        .agg(rivals=pl.col("rival").sort().str.join(", "))
    )
    found = uses.join(rivals, on=[*place, "job"]).with_columns(generation=pl.lit(generation))
    return CONTENTION.arrange(found).select(*CONTENTION.dtypes)

"""The links of a SHARP all-reduce: a job's own tree, or one built for the ranks."""

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csgraph, csr_array

from workbench.errors import RoutingError, WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.guids import cable_ends
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.limits import check_limit
from workbench.sharp.jobs import SharpJobs, check_jobs
from workbench.sharp.links import located_steps


def sharp_tree_edges(fabric: Fabric, rank_rows: np.ndarray, tree: SharpJobs | None = None) -> tuple[np.ndarray, int]:
    """Each link of the tree once, directed from child to parent, and the most cables between a rank and the root.

    `rank_rows` are rows of `fabric.nodes`. `tree` is one SHARP job: its tree that holds all these ranks is used, the
    streaming one if there are two, without the branches of other members. Otherwise the tree is the lowest one over
    switches that can reduce. Equal choices rotate with the first rank's row, so that a host's rails spread out.
    """
    ranks = np.asarray(rank_rows, dtype=np.int64)
    upward = _built_tree(fabric, ranks) if tree is None else _job_tree(fabric, ranks, tree)
    heads = fabric.link_ends[:, ::-1].ravel()
    is_cable = np.repeat(fabric.links["capacity_gbps"].to_numpy() < UNLIMITED_GBPS, 2)
    used, at, cables = [], ranks, np.zeros(len(ranks), np.int64)
    while (climbing := upward[at] >= 0).any():
        links = upward[at[climbing]]
        used.append(links)
        cables[climbing] += is_cable[links]
        at = np.where(climbing, heads[upward[at]], at)
    return np.unique(np.concatenate(used)), int(cables.max())


def _job_tree(fabric: Fabric, ranks: np.ndarray, job: SharpJobs) -> np.ndarray:
    """For each node, the directed link to its parent, or -1."""
    check_jobs(job, "tree")
    if job.jobs.height != 1:
        raise WorkbenchError(f"tree must be one SHARP job, not {job.jobs.height}. Pick one with jobs.select(job).")
    name, steps = job.jobs["job"][0], located_steps(fabric, job)
    held = steps.group_by("tree_id", "type").agg(
        rows=pl.col("row").filter(pl.col("row").is_in(ranks.tolist())).unique()
    )
    best = held.sort(-pl.col("rows").list.len().cast(pl.Int64), pl.col("type") != "SAT", "tree_id").head(1)
    if len(outside := np.setdiff1d(ranks, best["rows"][0] if best.height else [])):
        lacking = some(fabric.nodes["node"][outside])
        raise WorkbenchError(
            f"No tree of SHARP job {name!r} holds all these ranks: the closest lacks {lacking}. "
            "Take the ranks of one tree from job.select(job, tree_id).ranks(fabric), or leave tree out to build one."
        )
    tree_id = best["tree_id"][0]
    steps = steps.filter(tree_id=tree_id)
    needed, level = [], steps.filter(pl.col("row").is_in(ranks.tolist()))
    for _ in range(job.trees.filter(tree_id=tree_id)["levels"][0]):
        needed.append(level)
        level = steps.filter(pl.col("guid").is_in(level["parent_guid"].implode()))
    steps = pl.concat(needed).unique("guid")
    if (broken := steps.filter(pl.col("link").is_null()).sort("guid")).height:
        child, parent = broken.select(pl.coalesce("node", "guid"), pl.coalesce("parent", "parent_guid")).row(0)
        raise RoutingError(
            f"Tree {tree_id} of SHARP job {name!r} runs from {child!r} to {parent!r}, but no live cable "
            f"of {fabric.name} joins them. Read cabling of the same date, or leave tree out to build one."
        )
    roots = steps.filter(~pl.col("peer_row").is_in(steps["row"].implode()))["peer_row"].n_unique()
    if roots != 1 or steps["row"].is_duplicated().any():
        raise WorkbenchError(f"Tree {tree_id} of SHARP job {name!r} is not one tree on {fabric.name}. Read it again.")
    upward = np.full(fabric.nodes.height, -1)
    upward[steps["row"].to_numpy()] = steps["directed_link"].to_numpy()
    return upward


def _built_tree(fabric: Fabric, ranks: np.ndarray) -> np.ndarray:
    """For each node, the directed link to its parent, or -1."""
    nodes, turn = fabric.nodes, int(ranks.min())
    in_host = nodes["host"].is_not_null().to_numpy()
    reduces = nodes.select(pl.col("sharp").any().over("device")).to_series().to_numpy() & ~in_host
    if not reduces.any():
        raise WorkbenchError(
            f"algorithm='sharp' needs switches that can reduce, and {fabric.name} has none. "
            "Build it with sharp=True, or set the sharp column of its nodes."
        )
    links = cable_ends(fabric).filter(pl.col("capacity_gbps") > 0)
    tail, head = links["row"].to_numpy(), links["peer_row"].to_numpy()
    device = nodes["device"].rank("dense").to_numpy()

    # First out of the host, by the nearest cable to such a switch.
    leaving = links.filter(in_host[tail] & (reduces[head] | (device[tail] == device[head])))
    hops = csgraph.dijkstra(
        _graph(leaving, nodes.height).T, indices=np.flatnonzero(reduces), unweighted=True, min_only=True
    )
    if (stranded := ranks[np.isinf(hops[ranks])]).size:
        raise RoutingError(
            f"No live cable joins {some(nodes['node'][stranded])} to a switch that can reduce. Use 'ring'."
        )
    upward, leaves = _towards(leaving, hops, 0), ranks
    while in_host[leaves].any():
        leaves = np.unique(np.where(in_host[leaves], fabric.link_ends[:, ::-1].ravel()[upward[leaves]], leaves))

    # Then to the switch that is nearest to the farthest of those leaves.
    between = links.filter(reduces[tail] & reduces[head])
    switches = np.flatnonzero(reduces)
    graph = _graph(between, nodes.height)
    check_limit("route_entries", len(leaves) * len(switches), "The search for the root of a SHARP tree")
    distance = csgraph.dijkstra(
        graph[switches][:, switches], indices=np.searchsorted(switches, leaves), unweighted=True
    )
    farthest, total = distance.max(axis=0), distance.sum(axis=0)
    if np.isinf(farthest.min()):
        apart = nodes["node"][leaves[[0, np.isinf(distance[:, np.searchsorted(switches, leaves[0])]).argmax()]]]
        raise RoutingError(
            f"No path over switches that can reduce joins {some(apart)}, so no SHARP tree spans the ranks."
        )
    total[farthest > farthest.min()] = np.inf
    roots = switches[total == total.min()]
    hops = csgraph.dijkstra(graph, indices=roots[turn % len(roots)], unweighted=True)
    return np.where(in_host, upward, _towards(between, hops, turn // len(roots)))


def _graph(links: pl.DataFrame, size: int) -> csr_array:
    return coo_array(
        (np.ones(links.height), (links["row"].to_numpy(), links["peer_row"].to_numpy())), shape=(size, size)
    ).tocsr()


def _towards(links: pl.DataFrame, hops: np.ndarray, turn: int) -> np.ndarray:
    """For each node, one of its fastest links to a node with fewer hops, or -1."""
    closer = links.filter(hops[links["peer_row"].to_numpy()] < hops[links["row"].to_numpy()])
    gbps = pl.col("capacity_gbps")
    chosen = closer.filter(gbps == gbps.max().over("row")).sort("peer_row", "directed_link")
    chosen = chosen.filter((pl.int_range(pl.len()) == turn % pl.len()).over("row"))
    upward = np.full(len(hops), -1)
    upward[chosen["row"].to_numpy()] = chosen["directed_link"].to_numpy()
    return upward

"""Collectives as stages of transfers on one fabric."""

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.limits import check_limit
from workbench.simulation import pipelines
from workbench.simulation.layout import Layout
from workbench.simulation.stages import IDLE, Expansion, Stage
from workbench.transport import Transport
from workbench.workload.types import Collective


def rank_rows(fabric: Fabric, ranks: pl.Series) -> np.ndarray:
    """The row of `fabric.nodes` for each rank."""
    is_endpoint = (fabric.nodes["kind"] == "endpoint").to_numpy()
    if ranks.dtype == pl.String:
        rows = fabric.node_rows(ranks)
        if not is_endpoint[rows].all():
            raise WorkbenchError(f"Ranks must be in fabric.endpoints; {some(ranks.filter(~is_endpoint[rows]))} is not.")
        return rows
    endpoints, positions = np.flatnonzero(is_endpoint), ranks.to_numpy()
    if positions.min() < 0 or positions.max() >= len(endpoints):
        raise WorkbenchError(
            f"The ranks run from {positions.min()} to {positions.max()}, but {fabric.name} has {len(endpoints):,} "
            "endpoints, counted from 0. Use fewer ranks or a larger fabric."
        )
    return endpoints[positions]


def candidates(step: Collective, fabric: Fabric, transport: Transport) -> list[str]:
    """The algorithms that `"auto"` chooses from."""
    layout = Layout(_grouped_rows(step, fabric), fabric, keep_order=False)
    if step.kind == "all_to_all":
        return [_without_needless_levels("pxn", layout, transport)]
    if step.kind != "all_reduce":
        return ["ring"]
    nvls = ["nvls_tree" if layout.spans_hosts else "nvls"] * (transport.nvls and layout.has_scale_up)
    return ["ring", "tree", *nvls, *["sharp"] * (layout.spans_hosts and fabric.nodes["sharp"].any())]


def expand_collective(step: Collective, fabric: Fabric, transport: Transport) -> Expansion:
    """`step.algorithm` is not `"auto"`."""
    ranks, size = _grouped_rows(step, fabric), step.size_bytes
    if step.group_size == 1:
        return Expansion([IDLE], step.algorithm)
    if step.algorithm in ("direct", "binary_tree", "butterfly") or (step.kind, step.algorithm) == ("broadcast", "tree"):
        return Expansion(_rank_by_rank(step, ranks), step.algorithm)
    layout = Layout(ranks, fabric, keep_order=step.algorithm == "ring")
    algorithm = _without_needless_levels(step.algorithm, layout, transport)
    match algorithm:
        case "ring" if step.kind == "broadcast":
            stages = [pipelines.chain(layout, size)]
        case "ring":
            stages = [pipelines.ring(layout, size, laps=2 if step.kind == "all_reduce" else 1)]
        case "tree":
            stages = [pipelines.tree(layout, size)]
        case "hierarchical":
            stages = pipelines.hierarchical(layout, size)
        case "nvls" | "nvls_tree":
            stages = [pipelines.nvls_tree(layout, size)]
        case "sharp":
            stages = [pipelines.sharp(layout, size, fabric, step.tree, nvls=transport.nvls)]
        case "pxn":
            stages = [pipelines.pxn(layout, size)]
        case _:
            stages = _rank_by_rank(step, ranks)
    return Expansion(stages, algorithm, tuple(_assumed(step, algorithm, layout, fabric, transport)))


def _grouped_rows(step: Collective, fabric: Fabric) -> np.ndarray:
    """A row per group, starting at its root."""
    return np.roll(rank_rows(fabric, step.ranks).reshape(step.groups, -1), -step.root, axis=1)


def _without_needless_levels(algorithm: str, layout: Layout, transport: Transport) -> str:
    """What an algorithm with two levels comes down to where the ranks have only one."""
    if algorithm.startswith("nvls") and not layout.has_scale_up:
        raise WorkbenchError(f"algorithm={algorithm!r} needs ranks that scale-up links join. Use 'tree' or 'ring'.")
    if algorithm == "nvls" and layout.spans_hosts:
        raise WorkbenchError("algorithm='nvls' works inside one host. Use 'nvls_tree' or 'sharp' across hosts.")
    if not layout.spans_hosts:
        algorithm = {"nvls_tree": "nvls", "sharp": "nvls" if transport.nvls else "ring"}.get(algorithm, algorithm)
    if not (layout.spans_hosts and layout.has_scale_up):
        algorithm = {"hierarchical": "ring", "pxn": "direct"}.get(algorithm, algorithm)
    return algorithm


def _assumed(step: Collective, algorithm: str, layout: Layout, fabric: Fabric, transport: Transport) -> list[str]:
    notes = []
    if algorithm != step.algorithm:
        where = "share no host" if layout.spans_hosts else "are all in one host"
        notes.append(f"algorithm={step.algorithm!r} ran as {algorithm!r} where its ranks {where}.")
    if algorithm.startswith("nvls") and not transport.nvls:
        notes.append("NVLS assumes that each host's scale-up switch can reduce.")
    machines = fabric.nodes["host"][layout.rows[layout.first_rank[: layout.hosts[0]]]].drop_nulls()
    if machines.is_duplicated().any():
        notes.append(
            "Ranks of one host that no link inside it joins, or that a ring does not list together, talk as if they "
            "were in separate hosts."
        )
    if (layout.channels < layout.widest)[layout.hosts > 1].any():
        notes.append("Hosts hold unequal numbers of ranks: rings and trees have as many channels as the smallest has.")
    return notes


def _rank_by_rank(step: Collective, ranks: np.ndarray) -> list[Stage]:
    """The algorithms that know nothing of hosts."""
    count, size = step.group_size, step.size_bytes

    def sends(source: np.ndarray, target: np.ndarray, size_bytes: float = size) -> Stage:
        return Stage(ranks[:, source].ravel(), ranks[:, target].ravel(), size_bytes)

    others = np.arange(1, count)
    root, parent, depth = np.zeros_like(others), (others - 1) // 2, np.log2(others + 1).astype(int)
    match step.kind, step.algorithm:
        case "broadcast", "tree":
            down, transfer = sends(parent, others), np.repeat(np.arange(step.groups), count - 1)
            return [Stage(down.source, down.target, size, transfer=transfer, steps=depth.max(), fills=True)]
        case "broadcast", _:
            return [sends(root, others)]
        case "scatter", _:
            return [sends(root, others, size / count)]
        case "gather", _:
            return [sends(others, root, size / count)]
        case "all_to_all", _:
            check_limit("flows", ranks.size * (count - 1), f"An all-to-all of {count:,} ranks")
            source, offset = np.divmod(np.arange(count * (count - 1)), count - 1)
            return [sends(source, offset + (offset >= source), size / count)]
        case _, "binary_tree":
            levels = [(others[depth == level], parent[depth == level]) for level in np.unique(depth)]
            return [sends(*ends) for ends in reversed(levels)] + [sends(*reversed(ends)) for ends in levels]
    # A butterfly: pairwise exchanges of the whole buffer. Ranks past a power of two fold in before and out after.
    rounds = count.bit_length() - 1
    core, surplus = np.arange(1 << rounds), np.arange(1 << rounds, count)
    exchanges = [sends(core, core ^ (1 << bit)) for bit in range(rounds)]
    partners = core[: len(surplus)]
    return [sends(surplus, partners), *exchanges, sends(partners, surplus)] if len(surplus) else exchanges

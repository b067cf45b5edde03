"""Collectives. `size` is always the whole buffer, as nccl-tests counts it: bytes, or text such as `"1GiB"`."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, choose, some
from workbench.limits import check_limit
from workbench.units import parse_size, whole_number
from workbench.workload.types import Collective

Ranks = int | Iterable[str] | Iterable[int]
"""Endpoint names, positions in `fabric.endpoints`, or a count of the first endpoints."""

ALGORITHMS = {
    "all_reduce": ("ring", "tree", "binary_tree", "butterfly", "sharp"),
    "all_gather": ("ring",),
    "reduce_scatter": ("ring",),
    "all_to_all": ("direct",),
    "broadcast": ("ring", "tree", "direct"),
    "scatter": ("direct",),
    "gather": ("direct",),
}


def all_reduce(
    ranks: Ranks, size: float | str, algorithm: str = "ring", *, tree: Any = None, name: str | None = None
) -> Collective:
    """Every rank ends with the sum of all ranks' buffers. `tree` is a SHARP job's own tree, for `"sharp"`."""
    return _collective("all_reduce", ranks, size, algorithm, name, tree=tree)


def all_gather(ranks: Ranks, size: float | str, algorithm: str = "ring", *, name: str | None = None) -> Collective:
    """Every rank gives `size / N` and ends with all of `size`."""
    return _collective("all_gather", ranks, size, algorithm, name)


def reduce_scatter(ranks: Ranks, size: float | str, algorithm: str = "ring", *, name: str | None = None) -> Collective:
    """Every rank gives `size` and ends with `size / N` of the sum."""
    return _collective("reduce_scatter", ranks, size, algorithm, name)


def all_to_all(ranks: Ranks, size: float | str, algorithm: str = "direct", *, name: str | None = None) -> Collective:
    """Every rank sends `size / N` to each of the others."""
    return _collective("all_to_all", ranks, size, algorithm, name)


def broadcast(
    ranks: Ranks, size: float | str, algorithm: str = "ring", *, root: int | str = 0, name: str | None = None
) -> Collective:
    """The root's `size` reaches every rank: along a pipelined chain (`"ring"`), a binary tree, or direct flows."""
    return _collective("broadcast", ranks, size, algorithm, name, root)


def scatter(ranks: Ranks, size: float | str, *, root: int | str = 0, name: str | None = None) -> Collective:
    """The root sends `size / N` to each of the others."""
    return _collective("scatter", ranks, size, "direct", name, root)


def gather(ranks: Ranks, size: float | str, *, root: int | str = 0, name: str | None = None) -> Collective:
    """Each of the others sends `size / N` to the root."""
    return _collective("gather", ranks, size, "direct", name, root)


def _collective(
    kind: str, ranks: Ranks, size: float | str, algorithm: str, name: str | None, root: int | str = 0, tree: Any = None
) -> Collective:
    members = _members(ranks)
    if isinstance(root, str):
        root = members.cast(pl.String).to_list().index(choose(root, members.cast(pl.String), "root"))
    if whole_number(root, "root", least=0) >= len(members):
        raise WorkbenchError(f"root is {root}, but there are only {len(members)} ranks. Count from 0.")
    algorithm = choose(algorithm, ALGORITHMS[kind], f"{kind} algorithm")
    if tree is not None and algorithm != "sharp":
        raise WorkbenchError(f"A tree is only used by algorithm='sharp', not by {algorithm!r}.")
    return Collective(
        kind=kind, ranks=members, size_bytes=parse_size(size), algorithm=algorithm, root=root, tree=tree, name=name
    )


def _members(ranks: Ranks) -> pl.Series:
    if isinstance(ranks, Integral):
        ranks = range(whole_number(ranks, "ranks"))
    if isinstance(ranks, range):
        check_limit("nodes", (ranks.stop - ranks.start) // ranks.step, "The number of ranks")
    expected = "ranks must be a count, a list of endpoint names, or a list of positions in fabric.endpoints"
    if isinstance(ranks, str) or not isinstance(ranks, Iterable):
        raise WorkbenchError(f"{expected}, not {ranks!r}.")
    try:
        members = pl.Series("rank", list(ranks))
    except (TypeError, OverflowError):
        raise WorkbenchError(f"{expected}, not a mixture.") from None
    if members.is_empty():
        raise WorkbenchError("A collective needs at least one rank.")
    if members.has_nulls() or not (members.dtype == pl.String or members.dtype.is_integer()):
        raise WorkbenchError(f"{expected}, not {some(members)}.")
    if members.n_unique() < len(members):
        twice = members.filter(members.is_duplicated()).unique(maintain_order=True)
        raise WorkbenchError(f"The ranks list {some(twice)} more than once. List each endpoint once.")
    return members

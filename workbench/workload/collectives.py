"""Collectives. `size` is always the whole buffer, as nccl-tests counts it: bytes, or text such as `"1GiB"`."""

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError, choose, some
from workbench.limits import check_limit
from workbench.units import parse_size
from workbench.workload.types import Collective

Ranks = int | str | Iterable[str] | Iterable[int] | Iterable[Iterable[str]] | Iterable[Iterable[int]]
"""Endpoint names, positions in `fabric.endpoints`, or a count of the first endpoints; or equal groups of them.

A host's name, or a Slurm host list such as `"gpu[01-32]"`, stands for all its endpoints.
"""

ALGORITHMS = {
    "all_reduce": ("ring", "tree", "hierarchical", "nvls", "nvls_tree", "sharp", "binary_tree", "butterfly", "auto"),
    "all_gather": ("ring", "pat", "auto"),
    "reduce_scatter": ("ring", "pat", "auto"),
    "all_to_all": ("direct", "pxn", "auto"),
    "broadcast": ("ring", "tree", "direct", "auto"),
    "scatter": ("direct",),
    "gather": ("direct",),
}


def all_reduce(
    ranks: Ranks, size: float | str, algorithm: str = "auto", *, tree: Any = None, name: str | None = None
) -> Collective:
    """Every rank ends with the sum of all ranks' buffers.

    Args:
        ranks: A count of the first endpoints, their names or their positions, or hosts as in `"gpu[01-32]"`. A list
            of equally long lists runs the collective in each of those groups at once.
        size: The whole buffer, as nccl-tests counts it, in bytes or as text such as `"1GiB"`.
        algorithm: `"ring"`, `"tree"`, `"hierarchical"`, `"nvls"`, `"nvls_tree"`, `"sharp"`, `"binary_tree"`,
            or `"butterfly"`. By default each group takes the quickest that NCCL could use at this size.
        tree: A SHARP job's own tree, for `"sharp"`.
        name: The step's name in results.

    Returns:
        A step, to run with `wb.simulate` or to combine with others.

    >>> fabric = wb.clos(hosts=4, hosts_per_leaf=4, spines=0, latency_us=0)  # 50 GB/s a host
    >>> round(wb.simulate(fabric, wb.all_reduce(4, "1GB")).jct_s, 3)
    0.03
    """
    return collective("all_reduce", ranks, size, algorithm, name, tree=tree)


def all_gather(ranks: Ranks, size: float | str, algorithm: str = "auto", *, name: str | None = None) -> Collective:
    """Every rank gives `size / N` and ends with all of `size`.

    Args:
        ranks: A count of the first endpoints, their names or their positions, or hosts as in `"gpu[01-32]"`. A list
            of equally long lists runs the collective in each of those groups at once.
        size: The whole buffer, as nccl-tests counts it, in bytes or as text such as `"1GiB"`.
        algorithm: `"ring"`, in the order of the ranks, or `"pat"` for one rank a host. By default each group takes
            the quicker, and a ring goes host by host, as in NCCL.
        name: The step's name in results.

    Returns:
        A step, to run with `wb.simulate` or to combine with others.

    >>> fabric = wb.clos(hosts=4, hosts_per_leaf=4, spines=0, latency_us=0)  # 50 GB/s a host
    >>> round(wb.simulate(fabric, wb.all_gather(4, "1GB")).jct_s, 3)
    0.015
    """
    return collective("all_gather", ranks, size, algorithm, name)


def reduce_scatter(ranks: Ranks, size: float | str, algorithm: str = "auto", *, name: str | None = None) -> Collective:
    """Every rank gives `size` and ends with `size / N` of the sum.

    Args:
        ranks: A count of the first endpoints, their names or their positions, or hosts as in `"gpu[01-32]"`. A list
            of equally long lists runs the collective in each of those groups at once.
        size: The whole buffer, as nccl-tests counts it, in bytes or as text such as `"1GiB"`.
        algorithm: `"ring"`, in the order of the ranks, or `"pat"` for one rank a host. By default each group takes
            the quicker, and a ring goes host by host, as in NCCL.
        name: The step's name in results.

    Returns:
        A step, to run with `wb.simulate` or to combine with others.

    >>> fabric = wb.clos(hosts=4, hosts_per_leaf=4, spines=0, latency_us=0)  # 50 GB/s a host
    >>> round(wb.simulate(fabric, wb.reduce_scatter(4, "1GB")).jct_s, 3)
    0.015
    """
    return collective("reduce_scatter", ranks, size, algorithm, name)


def all_to_all(ranks: Ranks, size: float | str, algorithm: str = "auto", *, name: str | None = None) -> Collective:
    """Every rank sends `size / N` to each of the others.

    Args:
        ranks: A count of the first endpoints, their names or their positions, or hosts as in `"gpu[01-32]"`. A list
            of equally long lists runs the collective in each of those groups at once.
        size: The whole buffer, as nccl-tests counts it, in bytes or as text such as `"1GiB"`.
        algorithm: `"direct"`, or `"pxn"`, which changes rail inside the sending host. By default PXN where the hosts
            allow it, as in NCCL.
        name: The step's name in results.

    Returns:
        A step, to run with `wb.simulate` or to combine with others.

    >>> fabric = wb.clos(hosts=4, hosts_per_leaf=4, spines=0, latency_us=0)  # 50 GB/s a host
    >>> round(wb.simulate(fabric, wb.all_to_all(4, "1GB")).jct_s, 3)
    0.015
    """
    return collective("all_to_all", ranks, size, algorithm, name)


def all_to_all_v(ranks: Ranks, sizes: Any, *, name: str | None = None) -> Collective:
    """Every rank sends an amount of its own to each of the others, as direct flows.

    Args:
        ranks: As for `all_reduce`. Groups all use the same `sizes`.
        sizes: A square table, in which `sizes[i][j]` is the bytes from rank i to rank j, as a number or as text such
            as `"1MiB"`. What a rank keeps for itself uses no link, and a size of 0 makes no flow.
        name: The step's name in results.

    Returns:
        A step.

    >>> uneven = wb.all_to_all_v(3, [[0, 1e9, 4e9], [0, 0, 0], [1e9, 0, 0]])
    >>> wb.simulate(wb.clos(3, 3, 0, latency_us=0), uneven).flows["fct_s"].round(3).to_list()
    [0.04, 0.1, 0.02]
    """
    members, groups = members_of(ranks)
    count = len(members) // groups
    check_limit("flows", groups * count * (count - 1), f"An all-to-all of {count:,} ranks")
    table = bytes_array(sizes, "sizes")
    if table.shape != (count, count):
        raise WorkbenchError(f"sizes has shape {table.shape}. Give {count:,} rows of {count:,} sizes, one per rank.")
    most_bytes = float(table.sum(axis=1).max())
    return Collective(
        kind="all_to_all_v",
        ranks=members,
        size_bytes=most_bytes,
        algorithm="direct",
        name=name,
        groups=groups,
        sizes=table,
        is_placed=not isinstance(ranks, Integral),
    )


def bytes_array(sizes: Any, name: str) -> np.ndarray:
    """A new array of sizes, from numbers or from text such as `"1GiB"`."""
    try:
        given = np.asarray(sizes)
    except ValueError:
        raise WorkbenchError(f"The rows of {name} differ in length. Give them all the same.") from None
    if given.dtype.kind not in "iuf":
        return np.vectorize(parse_size, otypes=[float])(np.asarray(sizes, object))
    if len(bad := np.argwhere(~(np.isfinite(given) & (given >= 0)))):
        place = "".join(f"[{index}]" for index in bad[0])
        raise WorkbenchError(f"{name}{place} is {given[tuple(bad[0])]}. Give a finite number of bytes, at least 0.")
    return given.astype(np.float64)


def broadcast(
    ranks: Ranks, size: float | str, algorithm: str = "auto", *, root: int | str = 0, name: str | None = None
) -> Collective:
    """The root's `size` reaches every rank.

    Args:
        ranks: A count of the first endpoints, their names or their positions, or hosts as in `"gpu[01-32]"`. A list
            of equally long lists runs the collective in each of those groups at once.
        size: The whole buffer, as nccl-tests counts it, in bytes or as text such as `"1GiB"`.
        algorithm: `"ring"` or `"auto"` for a pipelined chain, `"tree"` for a binary tree, or `"direct"` for flows.
        root: The root's position among the ranks, or its name.
        name: The step's name in results.

    Returns:
        A step, to run with `wb.simulate` or to combine with others.

    >>> fabric = wb.clos(hosts=4, hosts_per_leaf=4, spines=0, latency_us=0)  # 50 GB/s a host
    >>> round(wb.simulate(fabric, wb.broadcast(4, "1GB")).jct_s, 3)
    0.02
    """
    return collective("broadcast", ranks, size, algorithm, name, root)


def scatter(ranks: Ranks, size: float | str, *, root: int | str = 0, name: str | None = None) -> Collective:
    """The root sends `size / N` to each of the others.

    Args:
        ranks: A count of the first endpoints, their names or their positions, or hosts as in `"gpu[01-32]"`. A list
            of equally long lists runs the collective in each of those groups at once.
        size: The whole buffer, as nccl-tests counts it, in bytes or as text such as `"1GiB"`.
        root: The root's position among the ranks, or its name.
        name: The step's name in results.

    Returns:
        A step, to run with `wb.simulate` or to combine with others.

    >>> fabric = wb.clos(hosts=4, hosts_per_leaf=4, spines=0, latency_us=0)  # 50 GB/s a host
    >>> round(wb.simulate(fabric, wb.scatter(4, "1GB")).jct_s, 3)
    0.015
    """
    return collective("scatter", ranks, size, "direct", name, root)


def gather(ranks: Ranks, size: float | str, *, root: int | str = 0, name: str | None = None) -> Collective:
    """Each of the others sends `size / N` to the root.

    Args:
        ranks: A count of the first endpoints, their names or their positions, or hosts as in `"gpu[01-32]"`. A list
            of equally long lists runs the collective in each of those groups at once.
        size: The whole buffer, as nccl-tests counts it, in bytes or as text such as `"1GiB"`.
        root: The root's position among the ranks, or its name.
        name: The step's name in results.

    Returns:
        A step, to run with `wb.simulate` or to combine with others.

    >>> fabric = wb.clos(hosts=4, hosts_per_leaf=4, spines=0, latency_us=0)  # 50 GB/s a host
    >>> round(wb.simulate(fabric, wb.gather(4, "1GB")).jct_s, 3)
    0.015
    """
    return collective("gather", ranks, size, "direct", name, root)


def bus_factor(kind: str, ranks: int) -> float:
    """Bus over algorithm bandwidth, as nccl-tests defines it."""
    others = (ranks - 1) / ranks
    return {"all_reduce": 2 * others, "broadcast": 1.0, "reduce": 1.0, "sendrecv": 1.0}.get(kind, others)


def collective(
    kind: str,
    ranks: Ranks,
    size: float | str,
    algorithm: str,
    name: str | None = None,
    root: int | str = 0,
    tree: Any = None,
) -> Collective:
    members, groups = members_of(ranks)
    count = len(members) // groups
    if isinstance(root, str):
        root = members.cast(pl.String).to_list().index(choose(root, members.cast(pl.String), "root")) % count
    if (root := whole_number(root, "root", least=0)) >= count:
        raise WorkbenchError(f"root is {root}, but there are only {count} ranks. Count from 0.")
    algorithm = choose(algorithm, ALGORITHMS[kind], f"{kind} algorithm")
    if tree is not None and algorithm != "sharp":
        raise WorkbenchError(f"A tree is only used by algorithm='sharp', not by {algorithm!r}.")
    return Collective(
        kind=kind,
        ranks=members,
        size_bytes=parse_size(size),
        algorithm=algorithm,
        root=root,
        tree=tree,
        name=name,
        groups=groups,
        is_placed=not isinstance(ranks, Integral),
    )


def members_of(ranks: Any) -> tuple[pl.Series, int]:
    """All the ranks, and the number of groups that they form."""
    ranks = ranks.tolist() if isinstance(ranks, np.ndarray) else ranks
    if isinstance(ranks, str):
        ranks = [ranks]
    if isinstance(ranks, Integral):
        ranks = range(whole_number(ranks, "ranks"))
    if isinstance(ranks, range):
        check_limit("nodes", (ranks.stop - ranks.start) // ranks.step, "The number of ranks")
    expected = "ranks must be a count, endpoint or host names, or a list of positions in fabric.endpoints"
    if not isinstance(ranks, Iterable):
        raise WorkbenchError(f"{expected}, not {ranks!r}.")
    ranks, groups = list(ranks), 1
    if ranks and all(isinstance(group, Collection) and not isinstance(group, str) for group in ranks):
        if len(sizes := sorted({len(group) for group in ranks})) > 1:
            raise WorkbenchError(f"Groups of ranks must be equally long, not {some(sizes)}. Put others in wb.parallel.")
        check_limit("nodes", sizes[0] * len(ranks), "The number of ranks")
        ranks, groups = [rank for group in ranks for rank in group], len(ranks)
    try:
        members = pl.Series("rank", ranks)
    except (TypeError, OverflowError):
        raise WorkbenchError(f"{expected}, not a mixture.") from None
    if members.is_empty():
        raise WorkbenchError("A collective needs at least one rank.")
    if members.has_nulls() or not (members.dtype == pl.String or members.dtype.is_integer()):
        raise WorkbenchError(f"{expected}, not {some(members)}.")
    if members.n_unique() < len(members):
        twice = members.filter(members.is_duplicated()).unique(maintain_order=True)
        raise WorkbenchError(f"The ranks list {some(twice)} more than once. List each endpoint once.")
    return members, groups

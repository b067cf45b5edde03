"""Which endpoints a job's ranks run on."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError, choose, some
from workbench.fabric.components import connected_parts
from workbench.fabric.core import Fabric, check_fabric
from workbench.wording import counted

PLACEMENTS = ("packed", "spread", "random")


def place_ranks(
    fabric: Fabric, count: int, placement: str | Iterable[str] | Iterable[int] = "packed", seed: int = 0
) -> list[str]:
    """Endpoint names for `count` ranks, to pass to a collective. Each host is filled before the next, as Slurm does.

    Every call starts from an empty fabric. For several jobs, place all their ranks at once and slice the list.

    Args:
        fabric: The fabric to place them on.
        count: How many ranks.
        placement: `"packed"` fills leaf after leaf and pod after pod. `"spread"` takes a host from each pod and leaf
            in turn. `"random"` shuffles the hosts. A list gives the order yourself: endpoints, hosts, or positions in
            `fabric.endpoints`.
        seed: Seeds the shuffle.

    Returns:
        An endpoint's name for each rank.

    Example:
        >>> wb.place_ranks(wb.clos(8, 4), 4, "spread")
        ['host0', 'host4', 'host1', 'host5']
    """
    check_fabric(fabric)
    count, seed = whole_number(count, "count"), whole_number(seed, "seed", least=0)
    endpoints = fabric.nodes.with_row_index("row").filter(kind="endpoint")
    if not isinstance(placement, str) and isinstance(placement, Iterable):
        order, holder = _given(endpoints, list(placement)), "the placement"
    else:
        order, holder = _arranged(fabric, endpoints, choose(placement, PLACEMENTS, "placement"), seed), fabric.name
    if count > len(order):
        raise WorkbenchError(f"Cannot place {count:,} ranks: {holder} has only {counted(len(order), 'endpoint')}.")
    return order[:count].to_list()


def islands(fabric: Fabric, kept: np.ndarray) -> np.ndarray:
    """For each node, the number of the part of the fabric that it is in when only the `kept` links join devices."""
    device = fabric.nodes["device"].rank("dense").to_numpy().astype(np.int64) - 1
    return connected_parts(device[fabric.link_ends[kept]], len(device))[device]


def _arranged(fabric: Fabric, endpoints: pl.DataFrame, placement: str, seed: int) -> pl.Series:
    # Hosts that meet at or below a level are one group there, so the rails of a rack count as one leaf.
    upper_level = fabric.oriented_links()["upper_level"].to_numpy()
    groups = {"group_host": endpoints["host"]} | {
        f"group_{level}": islands(fabric, upper_level <= level)[endpoints["row"].to_numpy()]
        for level in np.unique(upper_level[upper_level > 0])
    }
    names = list(groups)
    table = endpoints.select("node", "row", **groups).with_columns(
        pl.col("row").min().over(name).alias(name) for name in names
    )
    if placement == "packed":
        return table.sort(*reversed(names), "row")["node"]
    if placement == "spread":
        turns = [pl.col(inner).rank("dense").over(outer) for inner, outer in pairwise(names)]
        return table.sort(*turns, names[-1], "row")["node"]
    # The lots depend on the hosts alone, so that two builds for the same hosts get the same placement.
    hosts, host = np.unique(table["group_host"].to_numpy(), return_inverse=True)
    lots = np.random.default_rng(seed).permutation(len(hosts))[host]
    return table.with_columns(lot=lots).sort("lot", "row")["node"]


def _given(endpoints: pl.DataFrame, places: list) -> pl.Series:
    known: dict[object, list[str]] = dict(endpoints.group_by("host").agg("node").rows())
    for position, node in enumerate(endpoints["node"]):
        known[position] = known[node] = [node]
    if unknown := [place for place in places if not isinstance(place, str | int | np.integer) or place not in known]:
        raise WorkbenchError(f"The placement lists {some(unknown)}. Give endpoints, hosts or positions in the fabric.")
    order = pl.Series([node for place in places for node in known[place]], dtype=pl.String)
    if order.is_duplicated().any():
        twice = order.filter(order.is_duplicated()).unique(maintain_order=True)
        raise WorkbenchError(f"The placement lists {some(twice)} more than once. List each endpoint once.")
    return order

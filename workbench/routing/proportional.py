"""Shortest paths between switches, with traffic split in proportion to the capacity that each next hop leads to."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from workbench.limits import check_limit
from workbench.routing.hops import HopGraph, expand
from workbench.routing.routes import Entries, as_matrix, joined


class Bundles(NamedTuple):
    """The routes between pairs of switches."""

    shares: csr_array  # (pairs, directed links)
    reach_gbps: np.ndarray  # What each pair's paths carry together; infinite from a switch to itself.


class _Hop(NamedTuple):
    """The links that pairs may take as their n-th. A stop is a switch on one pair's way; they are sorted by pair."""

    pair: np.ndarray  # Per link, as are the next four.
    link: np.ndarray
    gbps: np.ndarray
    tail: np.ndarray  # The stop before it.
    head: np.ndarray  # The stop after it, which the next hop's `tail` numbers alike.
    pair_of_head: np.ndarray  # Per stop after.


def proportional_bundles(graph: HopGraph, gbps: np.ndarray, start: np.ndarray, column: np.ndarray) -> Bundles:
    """Routes from rows of `graph` to its columns. `gbps` has the rate of each directed link.

    Going back from the target, each link offers its rate, or its part of what the switch beyond can pass on if that
    is less. Going forward, each switch splits its traffic in proportion to the offers. On two tiers that is a
    maximum flow: a slow or dead cable at either end of a path takes from it just what it lacks.
    """
    length = graph.distance(start, column)
    hops = _hops(graph, gbps, start, column, length)
    offers = _offers(hops, _fair_parts(hops, length), length)
    entries: list[Entries] = []
    present: np.ndarray = np.ones(len(start))
    reach_gbps = np.full(len(start), np.inf)
    for hop, offer in zip(hops, offers, strict=True):
        offered = np.bincount(hop.tail, offer, len(present))
        if not entries:
            reach_gbps = np.where(length > 0, offered, np.inf)
        share = present[hop.tail] * (offer / offered[hop.tail])
        entries.append(Entries(hop.pair, hop.link, share))
        present = np.bincount(hop.head, share)
    return Bundles(as_matrix(joined(entries), len(start), len(gbps)), reach_gbps)


def _hops(graph: HopGraph, gbps: np.ndarray, start: np.ndarray, column: np.ndarray, length: np.ndarray) -> list[_Hop]:
    hops: list[_Hop] = []
    pair, row, entries = np.arange(len(start)), start, 0
    while len(going := np.flatnonzero(length[pair] > len(hops))):
        first, count = graph.choices(row[going], column[pair[going]])
        entries += int(count.sum())
        check_limit("route_entries", entries, "Routing this traffic adaptively")
        owner, choice = expand(first, count)
        link, reached = graph.follow(choice)
        pair_of_link = pair[going[owner]]
        stops, head = np.unique(pair_of_link << 32 | reached, return_inverse=True)
        pair, row = stops >> 32, stops & 0xFFFFFFFF
        hops.append(_Hop(pair_of_link, link, gbps[link], going[owner], head, pair))
    return hops


def _fair_parts(hops: list[_Hop], length: np.ndarray) -> list[np.ndarray]:
    """Each link's rate as one pair can count on it.

    The middle hops of a path serve many leaves, so they are far wider than its ends, and would hide their faults
    from a lone pair. They are scaled down to the width of the ends.
    """
    if len(hops) < 3:
        return [hop.gbps for hop in hops]
    widths = np.stack([_usual_width(hop, hop.tail if nth else hop.head, len(length)) for nth, hop in enumerate(hops)])
    ends = np.maximum(widths[0], widths[length - 1, np.arange(len(length))])
    return [hop.gbps * np.minimum(1, ends[hop.pair] / width[hop.pair]) for hop, width in zip(hops, widths, strict=True)]


def _usual_width(hop: _Hop, stop: np.ndarray, pairs: int) -> np.ndarray:
    """Each pair's capacity in one hop, were none of its switches short of the usual."""
    gbps, pair = np.bincount(stop, hop.gbps), np.zeros(stop.max() + 1, np.int64)
    pair[stop] = hop.pair
    usual = pl.col("gbps").quantile(0.5, "higher") * pl.len()
    table = pl.DataFrame({"pair": pair, "gbps": gbps}).filter(pl.col("gbps") > 0)
    found = table.group_by("pair").agg(width=pl.max_horizontal(usual, pl.sum("gbps")))
    width = np.zeros(pairs)
    width[found["pair"].to_numpy()] = found["width"].to_numpy()
    return width


def _offers(hops: list[_Hop], rates: list[np.ndarray], length: np.ndarray) -> list[np.ndarray]:
    offers: list[np.ndarray] = []
    for nth in reversed(range(len(hops))):
        hop = hops[nth]
        onward = np.where(length[hop.pair_of_head] == nth + 1, np.inf, 0.0)
        if offers:
            onward += np.bincount(hops[nth + 1].tail, offers[0], len(onward))
        passed_on = np.minimum(1, onward / np.bincount(hop.head, rates[nth]))
        offers.insert(0, rates[nth] * passed_on[hop.head])
    return offers

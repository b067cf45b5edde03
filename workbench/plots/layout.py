"""Where boxes go: tiers in rows, the insides of a host, and grids for switchless fabrics. `x` runs from 0 to 1."""

from itertools import pairwise

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csgraph

WIDEST_BOX = 0.11
MOST_IN_GRID = 1024


def place_in_rows(boxes: pl.DataFrame) -> pl.DataFrame:
    """`boxes` with `x` and `width`. A pod's boxes stand above one another, and within it a rack's."""
    x, width = np.zeros(boxes.height), np.zeros(boxes.height)

    def place(part: list[dict], keys: tuple[str, ...], left: float, right: float) -> None:
        rows = _partition(part, "row")
        grouped = {row for row, members in rows.items() if keys and any(box[keys[0]] for box in members)}
        for row in rows.keys() - grouped:
            numbers = [box["box"] for box in rows[row]]
            cell = (right - left) / len(numbers)
            x[numbers] = left + cell * (np.arange(len(numbers)) + 0.5)
            width[numbers] = min(0.86 * cell, WIDEST_BOX)
        if grouped:
            groups = list(_partition([box for box in part if box["row"] in grouped], keys[0]).values())
            sizes = np.array([max(map(len, _partition(group, "row").values())) for group in groups])
            gap = 0.4 * (sizes.max() > 1 and len(groups) > 1)
            unit = (right - left) / (sizes + gap).sum()
            for group, size, end in zip(groups, sizes, left + unit * ((sizes + gap).cumsum() - gap / 2), strict=True):
                place(group, keys[1:], end - unit * size, end)

    place(boxes.select("row", "pod", "rack").with_row_index("box").to_dicts(), ("pod", "rack"), 0, 1)
    return boxes.with_columns(x=x, width=width)


def _partition(boxes: list[dict], key: str) -> dict[object, list[dict]]:
    parts: dict[object, list[dict]] = {}
    for box in boxes:
        parts.setdefault(box[key], []).append(box)
    return parts


def rows_inside(ends: np.ndarray, is_endpoint: np.ndarray, is_outside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row of each part of a host, and a key that orders each row.

    Endpoints are row 0. Scale-up switches hang below them, the way out rises above, and outside devices are on top.
    """
    count = len(is_endpoint)
    graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(count, count)).tocsr()
    graph = graph + graph.T
    hops = csgraph.dijkstra(graph, indices=np.flatnonzero(is_endpoint), unweighted=True, min_only=True)
    row = np.where(np.isinf(hops), 1, hops).astype(int)
    joined = (graph > 0).astype(int) @ is_endpoint
    row[(row == 1) & (graph @ is_outside == 0) & (joined == is_endpoint.sum()) & (joined > 1)] = -1
    row[is_outside] = row[~is_outside].max() + 1
    order = np.cumsum(is_endpoint).astype(float)
    for height in np.unique(row[row > 0]):
        below = (row >= 0) & (row < height)
        order = np.where(row == height, graph @ (order * below) / np.maximum(graph @ below, 1), order)
    return row, order


def grid_cells(ends: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The column and row of each of `count` directly cabled units. A torus's planes stand side by side.

    A dimension shows as a difference in rank that at least half of the units are cabled across. Past `MOST_IN_GRID`
    units, the first dimensions fold into one cell.
    """
    pairs = np.unique(np.sort(ends, axis=1), axis=0)
    steps, cables = np.unique(pairs[:, 1] - pairs[:, 0], return_counts=True)
    strides = [1]
    for step in steps[(2 * cables >= count) & (steps > 1)]:
        if step % strides[-1] == 0 and count % step == 0:
            strides.append(int(step))
    if len(strides) == 1:
        strides = [-(-count // MOST_IN_GRID)]
        strides.append(strides[0] * int(np.ceil(np.sqrt(count / strides[0]))))
    while count > MOST_IN_GRID * strides[0] and len(strides) > 1:
        strides.pop(0)
    rank, cell, extent = np.arange(count), np.zeros((2, count), int), [0, 0]
    for dimension, (stride, following) in enumerate(pairwise([*strides, count])):
        axis = dimension % 2
        cell[axis] += rank % following // stride * (extent[axis] + 1)
        extent[axis] = cell[axis].max() + 1
    return cell[0], cell[1].max() - cell[1]

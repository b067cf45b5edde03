"""Reduces a fabric, or the part of it in focus, to few enough boxes to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError, some, suggest
from workbench.fabric.completion import positions
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.grouping import DEVICE_OF_NODE, group_devices, natural_order
from workbench.fabric.schemas import SCALE_UP
from workbench.plots.layout import WIDEST_BOX, grid_cells, place_in_rows, rows_inside
from workbench.plots.planes import planes_of

Focus = str | Sequence[str] | None
"""Names of planes, pods, racks, hosts, switches or nodes; None is the whole fabric."""

MOST_IN_ROW = 40
FEWEST_IN_ROW = 5
PIECES = 16
MOST_UNGRIDDED = 8
USUAL_WIDTH_PX = 560
MARGINS_PX = 110
LEAST_PITCH_PX = 13.5


@dataclass(frozen=True, eq=False)
class View:
    """What to draw.

    Attributes:
        devices: The rows of `group_devices` that are in focus.
        boxes: A row per box: `row`, `x`, `width`, `kind`, `tier`, `pod`, `rack`, `outside` (of the focus), `in_grid`,
            `units` (the devices or parts in it) and `names` (the fewest names that focus on it).
        box_of_node: The box of each row of `fabric.nodes`, or -1.
        link_rows: The rows of `fabric.links` that run between boxes.
        focus_link_rows: Those, and the ones that a merged box hides. They do not depend on the width.
        plot_px: The width that the boxes have to fit in.
    """

    fabric: Fabric
    focus: list[str]
    devices: pl.DataFrame
    boxes: pl.DataFrame
    box_of_node: np.ndarray
    link_rows: np.ndarray
    focus_link_rows: np.ndarray
    plot_px: float


def fabric_view(fabric: Fabric, focus: Focus = None, width_px: int | None = None) -> View:
    """The devices in focus with their neighbours. A lone host is opened up to show its parts."""
    check_fabric(fabric)
    if fabric.nodes.is_empty():
        raise WorkbenchError(f"{fabric.name} has no nodes, so there is nothing to draw.")
    names = [] if focus is None else [focus] if isinstance(focus, str) else list(focus)
    width_px = USUAL_WIDTH_PX if width_px is None else whole_number(width_px, "width_px", least=200)
    return _view(fabric, tuple(names), width_px - MARGINS_PX)


def group_names(fabric: Fabric) -> pl.Series:
    """The planes, pods and racks that can be in focus."""
    groups = [planes_of(fabric), *group_devices(fabric).select("pod", "rack")]
    return pl.concat(groups).drop_nulls().unique(maintain_order=True)


@lru_cache(maxsize=4)
def _view(fabric: Fabric, focus: tuple[str, ...], plot_px: float) -> View:
    names = list(focus)
    devices = group_devices(fabric)
    device_of_node = positions(fabric.nodes.select(DEVICE_OF_NODE).to_series(), devices["device"])
    chosen = _chosen(fabric, devices, device_of_node, names)
    link_rows = np.flatnonzero(chosen[device_of_node[fabric.link_ends]].any(axis=1))
    shown = chosen.copy()
    shown[device_of_node[fabric.link_ends[link_rows]]] = True
    units, unit_of_node = _units(fabric, chosen, shown), np.where(shown, shown.cumsum() - 1, -1)[device_of_node]
    opened = chosen[device_of_node]
    if chosen.sum() == 1 and opened.sum() > 1 and (fabric.nodes["kind"].filter(opened) == "endpoint").any():
        units, unit_of_node = _with_parts(fabric, units, unit_of_node, opened, link_rows)
    ends = unit_of_node[fabric.link_ends[link_rows]]
    most_in_row = min(int(plot_px / LEAST_PITCH_PX), MOST_IN_ROW)
    boxes, box_of_unit = _boxes(units.with_row_index("unit"), ends, most_in_row)
    box_of_node = np.append(box_of_unit, -1)[unit_of_node]
    source, target = box_of_node[fabric.link_ends[link_rows]].T
    drawn, between_units = link_rows[source != target], link_rows[ends[:, 0] != ends[:, 1]]
    return View(fabric, names, devices.filter(chosen), boxes, box_of_node, drawn, between_units, plot_px)


def _units(fabric: Fabric, chosen: np.ndarray, shown: np.ndarray) -> pl.DataFrame:
    """The devices to draw. Switches of several planes stand by plane, which takes the place of their pod and rack."""
    devices = group_devices(fabric).with_columns(planes_of(fabric), outside=~chosen).with_row_index("order")
    devices = devices.filter(shown)
    if devices["plane"].drop_nulls().n_unique() > 1:
        devices = devices.with_columns(pod="plane", rack=pl.when(pl.col("plane").is_null()).then("rack"))
    storage = fabric.nodes.filter(kind="storage").select(DEVICE_OF_NODE).to_series()
    host_kind = pl.when(pl.col("device").is_in(storage.implode())).then(pl.lit("storage")).otherwise(pl.lit("host"))
    kind = pl.when("is_host").then(host_kind).otherwise(pl.lit("switch"))
    # A rack's scale-up switch hangs below its trays, as a host's does below its GPUs.
    row = pl.when((pl.col("tier") == SCALE_UP) & ~pl.col("is_host")).then(-1).otherwise("level")
    return devices.select("order", "tier", "pod", "rack", "outside", name="device", row=row, kind=kind)


def _chosen(fabric: Fabric, devices: pl.DataFrame, device_of_node: np.ndarray, names: list[str]) -> np.ndarray:
    if not names:
        return np.ones(devices.height, bool)
    wanted, nodes = pl.Series(names, dtype=pl.String, strict=False), fabric.nodes["node"]
    known = pl.concat([group_names(fabric), devices["device"], nodes])
    if missing := wanted.filter(~wanted.is_in(known.implode())).to_list():
        raise WorkbenchError(f"{fabric.name} has no pod, rack or device {some(missing)}. {suggest(missing[0], known)}")
    named = pl.any_horizontal(pl.col("plane", "pod", "rack", "device").is_in(wanted.implode()).fill_null(False))
    chosen = devices.with_columns(planes_of(fabric)).select(named).to_series().to_numpy(writable=True)
    chosen[device_of_node[nodes.is_in(wanted.implode()).to_numpy()]] = True
    return chosen


def _with_parts(
    fabric: Fabric, units: pl.DataFrame, unit_of_node: np.ndarray, opened: np.ndarray, link_rows: np.ndarray
) -> tuple[pl.DataFrame, np.ndarray]:
    """The host's unit gives way to one for each of its nodes."""
    parts = fabric.nodes.filter(opened).select("kind", name="node", tier="kind", outside=False)
    renumbered = np.append(parts.height + units["outside"].to_numpy().cumsum() - 1, -1)
    unit_of_node = np.where(opened, opened.cumsum() - 1, renumbered[unit_of_node])
    units = pl.concat([parts, units.filter("outside")], how="diagonal")
    is_endpoint = (units["kind"] == "endpoint").to_numpy()
    row, order = rows_inside(unit_of_node[fabric.link_ends[link_rows]], is_endpoint, units["outside"].to_numpy())
    nothing = pl.lit(None, pl.String)
    return units.with_columns(row=row, order=order, pod=nothing, rack=nothing), unit_of_node


def _boxes(units: pl.DataFrame, ends: np.ndarray, most_in_row: int) -> tuple[pl.DataFrame, np.ndarray]:
    """Placed boxes, and the box of each unit."""
    in_grid = units["kind"].is_in(["host", "endpoint"]).to_numpy()
    direct = ends[in_grid[ends].all(axis=1) & (ends[:, 0] != ends[:, 1])]
    in_grid = in_grid & (MOST_UNGRIDDED < in_grid.sum() <= len(direct) + 1)
    units = units.with_columns(pl.col("row").rank("dense").cast(pl.Int64) - 1, in_grid=in_grid)
    ordered = units.filter(~in_grid).sort(natural_order("pod"), natural_order("rack"), "order", nulls_last=True)
    # Those that share a row, such as hosts and storage, share its room by their numbers.
    ordered = ordered.with_columns(share=1 / pl.len().over("row"))
    kinds = ordered.partition_by("row", "tier", "outside", maintain_order=True)
    rows = [_with_box_keys(part, max(round(most_in_row * part["share"].sum()), 1)) for part in kinds]
    parts = []
    if rows:
        merged = _merged(pl.concat(rows), "row", "tier", "outside", "key", "piece")
        parts.append(place_in_rows(merged.sort(natural_order("pod"), nulls_last=True, maintain_order=True)))
    if in_grid.any():
        column, row = grid_cells((in_grid.cumsum() - 1)[direct], in_grid.sum())
        cell = 1 / (column.max() + 1)
        grid = units.filter(in_grid).with_columns(row=row - row.max() - 1, x=(column + 0.5) * cell, label="name")
        parts.append(_merged(grid, "row", "x").with_columns(width=min(0.6 * cell, WIDEST_BOX)))
    boxes = pl.concat(parts, how="diagonal")
    members = boxes.select("unit").with_row_index("box").explode("unit", empty_as_null=False).sort("unit")
    return boxes.drop("unit"), members["box"].cast(pl.Int64).to_numpy()


def _with_box_keys(row: pl.DataFrame, most_in_row: int) -> pl.DataFrame:
    """One row's units, keyed by the finest of device, rack and pod that fits. Too few boxes are cut into pieces."""
    grains = [
        row["name"],
        row["rack"].fill_null(row["pod"]),
        row["pod"],
        pl.Series([None] * row.height, dtype=pl.String),
    ]
    fitting = next(number for number, grain in enumerate(grains) if grain.n_unique() <= most_in_row)
    key = grains[fitting]
    if fitting and key.n_unique() < FEWEST_IN_ROW:
        pieces = min(PIECES, most_in_row) // key.n_unique()
        row = row.with_columns(key=key, label=grains[fitting - 1].fill_null(row["name"]))
        position = pl.col("label").is_first_distinct().cum_sum().cast(pl.Int64) - 1
        per_piece = (pl.col("label").n_unique() + pieces - 1) // pieces
        return row.with_columns(piece=(position // per_piece).over("key"))
    return row.with_columns(key=key, label=key.fill_null(row["name"]), piece=pl.lit(0, pl.Int64))


def _merged(units: pl.DataFrame, *keys: str) -> pl.DataFrame:
    shared = [pl.when(pl.col(name).n_unique() == 1).then(pl.col(name).first()) for name in ("pod", "rack")]
    firsts = [name for name in ("kind", "tier", "outside", "in_grid") if name not in keys]
    return units.group_by(keys, maintain_order=True).agg(
        "unit", *shared, pl.col(firsts).first(), units="name", names=pl.col("label").unique(maintain_order=True)
    )

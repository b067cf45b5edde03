"""The diff viewer."""

import os
from functools import partial
from typing import Any

import ipywidgets as ui
import numpy as np
import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.diff import CHANGES, diff_fabrics
from workbench.fabric.diff_overlay import accept_diff, overlay_diff
from workbench.fabric.grouping import DEVICE_OF_NODE
from workbench.fabric.guids import guid_rows
from workbench.files import PathLike
from workbench.formats.fabrics import read_fabric
from workbench.plots.fabric_view import Focus
from workbench.tables import TableLike
from workbench.widgets.fabric_panel import FabricPanel
from workbench.widgets.panel import call, facts_html, reveal, row
from workbench.widgets.parts import Table

ALL = "all"
LISTED = "^(change|reason|(source|old_target|new_target)(_port)?|(old|new)_gbps)$"


class DiffViewer(FabricPanel):
    """A widget that lists the cables that changed beside their picture. A click on either finds them in the other.

    Args:
        before: A fabric, or the path of one.
        after: The later fabric or its path; or else a diff table, such as `wb.read_topo_diff` gives.

    Attributes:
        diff: Every change.
        table: The changes that are listed.
        change: The control that chooses a kind of change.
    """

    def __init__(self, before: Fabric | PathLike, after: Fabric | PathLike | TableLike) -> None:
        super().__init__()
        self.diff = self.table = pl.DataFrame()
        self._picked: int | None = None
        self._on_line: list[int] | None = None
        self.change = ui.ToggleButtons(options=[ALL, *CHANGES], style={"button_width": "90px"})
        self._watch(self.change, then=partial(self._go_to, None))
        self._facts, self._table = ui.HTML(), Table(partial(self._change, self._row_clicked))
        self._arrange([row(self.change)], [self._facts, self._map, self._table])
        self._change(self._open, before, after)
        reveal(self.change, not self.error)

    def _open(self, before: Any, after: Any) -> None:
        self._origin = []
        sides = {"before": before, "after": after}
        for name, side in sides.items():
            is_path = isinstance(side, str | os.PathLike)
            sides[name] = read_fabric(side) if is_path else side
            self._origin.append(f"{name} = wb.read_fabric({str(side)!r})" if is_path else f"# {name}: as given")
        before, after = sides.values()
        computed = isinstance(after, Fabric)
        diff = diff_fabrics(before, after) if computed else accept_diff(after)
        self._origin.append(f"diff = {'wb.diff_fabrics(before, after)' if computed else 'after'}")
        self._overlays = {ALL: overlay_diff(before, diff)}
        self.fabric, self.diff = before, diff
        self._warnings_given = list(dict.fromkeys([*before.warnings, *(after.warnings if computed else ())]))
        # UFM's reports may name a node otherwise than the fabric does, or only by its GUID.
        self._numbered = diff.with_row_index("row").with_columns(
            pl.coalesce(before.nodes["node"].gather(guid_rows(before, diff[f"{end}_guid"])), end, f"{end}_guid").alias(
                end
            )
            for end in ("source", "old_target", "new_target")
        )

    def _go_to(self, focus: Focus) -> None:
        super()._go_to(focus)
        self._picked = self._on_line = None

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        self._picked, self.focus = cells["row"], [cells["source"]]

    def _pick_links(self, link_rows: np.ndarray) -> None:
        links = self._view.fabric.links[link_rows].drop_nulls("change")
        ends = pl.concat(links.select(source=end, source_port=f"{end}_port") for end in ("source", "target"))
        hits = self._numbered.join(ends, on=["source", "source_port"], how="semi", nulls_equal=True)
        self._on_line = hits["row"].to_list() or None
        self._picked = hits["row"][0] if hits.height else None

    def _refresh(self) -> None:
        kind = self.change.value
        shown = self._numbered if kind == ALL else self._numbered.filter(change=kind)
        if kind not in self._overlays:
            self._overlays[kind] = overlay_diff(self.fabric, self.diff.filter(change=kind))
        drawn, names = self._overlays[kind], pl.col("source", "old_target", "new_target")
        ends = [
            name for cells in shown.filter(pl.col("row").is_in([self._picked])).select(names).rows() for name in cells
        ]
        marked = drawn.nodes.filter(pl.col("node").is_in(ends))["node"].to_list()
        self._draw(drawn, None, "change", marked, "" if shown.height else "No cable differs in this way")
        if self._on_line is not None:
            shown = shown.filter(pl.col("row").is_in(self._on_line))
        elif self.focus and self._picked is None:
            in_focus = drawn.nodes.filter(DEVICE_OF_NODE.is_in(self._view.devices["device"].implode()))["node"]
            shown = shown.filter(pl.any_horizontal(names.is_in(in_focus.implode())))
        self.table = self.diff[shown["row"]]
        self._table.show(shown.select("row", LISTED), "Changes", pl.col("row").is_in([self._picked]))
        counts = {change: f"{(self.diff['change'] == change).sum():,}" for change in CHANGES}
        self._facts.value = facts_html({f"cables {change}": count for change, count in counts.items()})
        narrowed = f"diff = diff.filter(change={kind!r})" * (kind != ALL)
        figure = f"figure = {call('plot_diff', 'before', 'diff', focus=self.focus or None)}"
        self._explain([*self._origin, narrowed, figure], self._warnings_given)

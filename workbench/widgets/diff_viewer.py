"""The diff viewer."""

from functools import partial
from typing import Any

import ipywidgets as ui
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.diff import CHANGES, accept_diff, diff_fabrics
from workbench.fabric.diff_overlay import overlay_diff
from workbench.files import PathLike
from workbench.formats.fabrics import read_fabric
from workbench.formats.infiniband.topo_diff import read_topo_diff
from workbench.plots.fabric_view import Focus
from workbench.routing.modes import Routing, routing_name
from workbench.simulation.job import Job
from workbench.studies.blame.cabling_impact import cabling_impact
from workbench.tables import TableLike
from workbench.transport import Transport
from workbench.widgets.answers.changes import ENDS, changes_headline, changes_on_line, changes_within, named_changes
from workbench.widgets.fabric_panel import FabricPanel
from workbench.widgets.inputs import fabric_and_job, given, given_or_read
from workbench.widgets.panel import Description, reveal, row
from workbench.widgets.terms import Term, call
from workbench.widgets.workloads import workload_term
from workbench.workload.types import Workload

ALL = "all"
LISTED = (
    *("change", "reason", "alone_slowdown", "recovered", "source", "source_port", "source_interface"),
    *("old_target", "old_target_port", "old_target_interface", "new_target", "new_target_port", "new_target_interface"),
    *("old_gbps", "new_gbps"),
)


class DiffViewer(FabricPanel):
    """A widget that lists the cables that changed beside their picture. A click on either finds them in the other.

    Args:
        before: A job, a fabric, or the path of one. A job, or an ONEx config, brings its workload.
        after: The later fabric; or else a diff table, such as `wb.read_topo_diff` gives; or the path of either.
        workload: A job on `before`, or its path. Each change is then listed with what it costs that job, costliest
            first, as by `wb.cabling_impact`.
        routing, transport, seed: As for `wb.simulate`, to run the workload.

    Attributes:
        diff: Every change.
        table: The changes that are listed.
        change: The control that chooses a kind of change.

    >>> before = wb.clos(8, 4, 2, latency_us=0)
    >>> after = wb.scale_links(before, 0.5, links="host0--leaf0")
    >>> wb.DiffViewer(before, after, wb.all_to_all(8, "1GB"), routing="spray").headline["after all changes"]
    '35 ms (+100.0%)'
    """

    def __init__(
        self,
        before: Job | Fabric | PathLike,
        after: Fabric | PathLike | TableLike,
        workload: Workload | PathLike | None = None,
        routing: Routing | None = None,
        transport: Transport | str | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.diff = pl.DataFrame()
        self._changes: Term | None = None
        self._impact: Term | None = None
        self._picked: dict[str, Any] | None = None
        self._line: str | None = None
        self._within: list[str] = []
        self._mismatch = ""
        self.change = ui.ToggleButtons(options=[ALL, *CHANGES], style={"button_width": "auto"})
        self._watch(self.change, then=partial(self._go_to, None))
        self._arrange([row(self.change)], [self._facts, self._map, self._table])
        self._change(self._open, before, after, workload, {"routing": routing, "transport": transport, "seed": seed})

    def _open(self, before: Any, after: Any, workload: Any, settings: dict[str, Any]) -> None:
        memo = self._memo
        self._before, job = fabric_and_job(memo, before, "before")
        self.fabric = memo.value(self._before)
        later = given_or_read(memo, "after", after, read_fabric, read_topo_diff)
        is_fabric = isinstance(memo.value(later), Fabric)
        self._notes = [*self.fabric.notices, *(memo.value(later).notices if is_fabric else ())]
        diff = call(diff_fabrics, self._before, later) if is_fabric else call(accept_diff, later)
        self.diff = memo.value(diff)
        self._changes = call(named_changes, self._before, diff.named("diff")).named("changes")
        ends = pl.concat(memo.value(self._changes).select(ENDS))
        if ends.count() and not is_fabric and not ends.is_in(self.fabric.nodes["node"].implode()).any():
            self._mismatch = f"No device of this diff is in {self.fabric.name}"
        if workload is None and (job is None or not is_fabric):
            return
        # The changes are shown even if their cost cannot be.
        if not is_fabric:
            raise WorkbenchError("A diff table has no rates to run a workload on. Give the later fabric as `after`.")
        options = {name: given(name, value) for name, value in settings.items() if value is not None}
        traffic = [] if workload is None else [workload_term(memo, workload)]
        impact = call(cabling_impact, job or self._before, later, *traffic, **options)
        self._notes += memo.value(impact).notices
        self._impact, self._routing = impact.named("impact"), routing_name(memo.value(impact).routing[-1])
        self._changes = call(named_changes, self._before, self._impact.get("changes")).named("changes")

    def _go_to(self, focus: Focus) -> None:
        super()._go_to(focus)
        self._picked = self._line = None
        self._within = self.focus

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        """The picture moves to the cable, and the table stays as it is."""
        if self._line is None:
            self.focus = [cells["source"]]
        self._picked = {name: cells[name] for name in (*ENDS, "source_port", "old_link", "new_link")}

    def _pick_line(self, link: str) -> None:
        links = self._picture.view.fabric.links.filter(link=link)
        self._line, self._picked = link if links["change"][0] is not None else None, None

    def _describe(self) -> Description | None:
        if self._changes is None:
            return None
        kind, caption = self.change.value, "Changes"
        shown = self._changes if kind == ALL else self._changes.call("filter", change=kind).named("of_kind")
        overlay = call(overlay_diff, self._before, shown).named("overlay")
        ends = [self._picked[end] for end in ENDS] if self._picked else []
        marked = self._memo.value(overlay).nodes.filter(pl.col("node").is_in(ends))["node"].to_list()
        title = self._mismatch
        if self._memo.value(shown).is_empty():
            title = "The cabling is the same" if kind == ALL else f"No cable was {kind}"
        picture, figure = self._draw(overlay, "change", None, [*marked, self._line] if self._line else marked, title)
        if self._line is not None:
            shown, caption = call(changes_on_line, shown, picture, self._line), "Changes on the chosen line"
        elif self._within:
            shown, caption = call(changes_within, shown, overlay, self._within), "Changes in the part that was opened"
        if self._impact is not None:
            caption += f", with what each costs under {self._routing}"
        shown = shown if shown.name else shown.named("listed")
        every = self._memo.value(self._changes)
        columns = [name for name in LISTED if name in every.columns and (every[name].count() or name == "change")]
        headline = call(changes_headline, shown, self._changes, impact=self._impact)
        return Description(headline, [figure], shown, caption, columns, self._picked, self._notes)

    def _show_controls(self, described: bool) -> None:
        super()._show_controls(described)
        reveal(self.change, self._changes)

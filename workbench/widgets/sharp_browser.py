"""The SHARP browser."""

from typing import Any

import ipywidgets as ui
import polars as pl

from workbench.fabric.core import Fabric, check_fabric
from workbench.files import PathLike
from workbench.formats.fabrics import read_fabric
from workbench.formats.infiniband.sharp import read_sharp_jobs
from workbench.plots.fabric_view import Focus
from workbench.plots.sharp import job_of_links, shown_steps, tree_roots
from workbench.sharp.contention import sharp_contention
from workbench.sharp.jobs import SharpJobs, check_jobs
from workbench.widgets.answers.sharp import list_members, sharp_headline, trees_on_line
from workbench.widgets.controls import Choice
from workbench.widgets.fabric_panel import FabricPanel
from workbench.widgets.inputs import given_or_read
from workbench.widgets.panel import Description, row
from workbench.widgets.terms import call

CAPTIONS = {
    "trees": "Trees",
    "aggregation_nodes": "Aggregation nodes, once for each of their trees",
    "members": "Members",
    "contention": "Places where a job contends for a streaming tree",
}
_UNLISTED = ("reservation_key", "job_id")
_OF_ONE_TREE = ("tree_id", "type", "parent_guid")


class SharpBrowser(FabricPanel):
    """A widget that lists SHARP jobs and draws their trees on the fabric. A click on either finds them in the other.

    Args:
        fabric: Cabling that has the jobs' GUIDs, or its path.
        jobs: From `wb.read_sharp_jobs`, or the path of that file.

    Attributes:
        jobs: The jobs, or the one job or tree, on show.
        table: The table that is listed.
        job, tree, view: The controls.

    >>> browser = wb.SharpBrowser("data/infiniband/before.ibnetdiscover.txt", "data/infiniband/sharp-jobs.json")
    >>> browser.job.value, browser.view.value = "synthetic-b:2", "members"
    >>> browser.table.height
    12
    """

    def __init__(self, fabric: Fabric | PathLike, jobs: SharpJobs | PathLike) -> None:
        super().__init__()
        self._fabric = given_or_read(self._memo, "fabric", fabric, read_fabric)
        self._all = given_or_read(self._memo, "jobs", jobs, read_sharp_jobs)
        self.fabric, self.jobs = self._memo.value(self._fabric), self._memo.value(self._all)
        check_jobs(self.jobs)
        check_fabric(self.fabric)
        self._line: str | None = None
        self._marked: dict[str, Any] | None = None
        self._node: str | None = None
        self.job = Choice("Job", [("all", None), *((job, job) for job in self.jobs.jobs["job"])])
        self.tree = Choice("Tree", [("all", None)])
        views = [(name.replace("_", " "), name) for name in CAPTIONS]
        self.view = ui.ToggleButtons(options=views, style={"button_width": "auto"})
        self._watch(self.job, then=self._job_chosen)
        self._watch(self.tree, self.view, then=self._unmark)
        self._arrange([row(self.job, self.tree)], [self._facts, self._map, row(self.view), self._table])
        self._change()

    def _unmark(self) -> None:
        self._line = self._marked = self._node = None

    def _job_chosen(self) -> None:
        trees = self._memo.value(self._all).trees.filter(pl.col("job").is_in([self.job.value]))
        numbered = trees.select("tree_id", "type").rows()
        self.tree.options = [("all", None), *((f"{number} ({kind})", number) for number, kind in numbered)]
        self.tree.index = 0
        self._unmark()

    def _go_to(self, focus: Focus) -> None:
        super()._go_to(focus)
        self._unmark()

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        if self.view.value in ("trees", "contention"):
            self.job.value = cells["job"]
            self._job_chosen()
        if self.view.value == "trees":
            self.tree.value = cells["tree_id"]
        node = cells.get("node") or cells.get("switch")
        self._marked, self._node = cells, node if node in self.fabric.nodes["node"] else None
        if self._node and self._picture.view.box_of_node[self.fabric.node_rows([self._node])[0]] < 0:
            self.focus = []

    def _pick_line(self, link: str) -> None:
        self._unmark()
        if self._picture.lines.filter(link=link)["value"].count():
            self._line, self.view.value = link, "trees"

    def _describe(self) -> Description:
        job, view, fabric = self.job.value, self.view.value, self._fabric
        chosen = self._all if job is None else self._all.call("select", job, tree_id=self.tree.value)
        shown = chosen.call("on", fabric).named("shown")
        self.jobs = self._memo.value(shown)
        steps = call(shown_steps, fabric, self._all, shown).named("steps")
        values = call(job_of_links, steps, self._all).named("link_values")
        if self._node or self._line:
            title = f"{self._node} is marked" if self._node else "The chosen line is marked"
            picture, figure = self._draw(fabric, "job", values, [self._node or str(self._line)], title)
        else:
            title = "SHARP trees, with their roots marked"
            if self._memo.value(values).is_empty():
                title = f"No tree of these jobs lies on {self.fabric.name}"
            picture, figure = self._draw(fabric, "job", values, call(tree_roots, fabric, shown), title)

        contention = call(sharp_contention, self._all, fabric)
        contention = (contention if job is None else contention.call("filter", job=job)).named("contention")
        tables = {"contention": contention, "members": call(list_members, shown)}
        table, caption = tables.get(view) or shown.get(view), CAPTIONS[view]
        if self._line is not None:
            table, caption = call(trees_on_line, table, steps, picture, self._line), "Trees on the chosen line"
        unlisted = (*_UNLISTED, *_OF_ONE_TREE) if view == "members" else _UNLISTED
        columns = [name for name in self._memo.value(table).columns if name not in unlisted]
        headline = call(sharp_headline, shown, contention)
        return Description(headline, [figure], table, caption, columns, self._marked, self.jobs.notices)

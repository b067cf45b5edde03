"""The SHARP browser."""

from functools import partial
from typing import Any

import ipywidgets as ui
import numpy as np
import polars as pl

from workbench.fabric.core import Fabric, check_fabric
from workbench.sharp.contention import sharp_contention
from workbench.sharp.jobs import SharpJobs, check_jobs
from workbench.sharp.links import overlay_sharp, sharp_tree_links
from workbench.widgets.fabric_panel import FabricPanel
from workbench.widgets.panel import call, facts_html, row
from workbench.widgets.parts import Table

TABLES = ("trees", "aggregation_nodes", "members", "contention")


class SharpBrowser(FabricPanel):
    """A widget that lists SHARP jobs and draws their trees on the fabric. A click on either finds them in the other.

    Attributes:
        jobs: The jobs, or the one job or tree, on show.
        table: The table that is listed.
        job, tree, view: The controls.
    """

    def __init__(self, fabric: Fabric, jobs: SharpJobs) -> None:
        super().__init__()
        check_jobs(jobs)
        check_fabric(fabric)
        self.fabric, self.jobs, self.table = fabric, jobs, pl.DataFrame()
        self._all = jobs.on(fabric)
        self._contention = sharp_contention(jobs, fabric)
        self._on_line: pl.DataFrame | None = None
        self._marked: str | None = None
        every_job = [("all", None), *((job, job) for job in jobs.jobs["job"])]
        self.job = ui.Dropdown(description="Job", options=every_job, index=0, layout={"width": "auto"})
        self.tree = ui.Dropdown(description="Tree", options=[("all", None)], index=0, layout={"width": "auto"})
        views = [(name.replace("_", " "), name) for name in TABLES]
        self.view = ui.ToggleButtons(options=views, style={"button_width": "auto"})
        self._watch(self.job, then=self._job_chosen)
        self._watch(self.tree, self.view, then=partial(setattr, self, "_on_line", None))
        self._facts, self._table = ui.HTML(), Table(partial(self._change, self._row_clicked))
        self._arrange([row(self.job, self.tree)], [self._facts, self._map, row(self.view), self._table])
        self._change()

    def _job_chosen(self) -> None:
        trees = self._all.trees.filter(pl.col("job").is_in([self.job.value])).select("tree_id", "type").rows()
        self.tree.options = [("all", None), *((f"{number} ({kind})", number) for number, kind in trees)]
        self.tree.index, self._on_line, self._marked = 0, None, None

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        if self.view.value in ("trees", "contention"):
            self.job.value = cells["job"]
            self._job_chosen()
        if self.view.value == "trees":
            self.tree.value = cells["tree_id"]
        node = cells.get("node") or cells.get("switch")
        self._marked = node if node in self.fabric.nodes["node"] else None
        if self._marked and self._view.box_of_node[self.fabric.node_rows([self._marked])[0]] < 0:
            self.focus = []

    def _pick_links(self, link_rows: np.ndarray) -> None:
        steps = sharp_tree_links(self.fabric, self.jobs)
        crossing = steps.filter(pl.col("link").is_in(self.fabric.links["link"][link_rows].implode()))
        self._on_line, self.view.value = crossing if crossing.height else None, "trees"

    def _refresh(self) -> None:
        job, tree, view = self.job.value, self.tree.value, self.view.value
        self.jobs = self._all if job is None else self._all.select(job, tree)
        roots = self.jobs.aggregation_nodes.filter(depth=0)["node"].drop_nulls().unique().to_list()
        title = f"{self._marked} is marked" if self._marked else "SHARP trees, with their roots marked"
        values = overlay_sharp(self.fabric, self.jobs)
        self._draw(self.fabric, values, "job", [self._marked] if self._marked else roots, title)
        contention = self._contention if job is None else self._contention.filter(job=job)
        self.table = contention if view == "contention" else getattr(self.jobs, view)
        if self._on_line is not None:
            self.table = self.table.join(self._on_line, on=["job", "tree_id"], how="semi", maintain_order="left")
        caption = view.replace("_", " ").capitalize() + " on the chosen line" * (self._on_line is not None)
        marked = pl.any_horizontal(pl.lit(False), pl.col("^(node|switch)$") == (self._marked or ""))
        self._table.show(self.table.drop("reservation_key", "job_id", strict=False), caption, marked)
        counts = {
            "jobs": self.jobs.jobs.height,
            "trees": self.jobs.trees.height,
            "aggregation nodes": self.jobs.aggregation_nodes["guid"].n_unique(),
            "HCAs": self.jobs.members["guid"].n_unique(),
            "jobs that contend": contention["job"].n_unique(),
        }
        self._facts.value = facts_html({name: f"{count:,}" for name, count in counts.items()})
        contended = "wb.sharp_contention(jobs, fabric)" + f".filter(job={job!r})" * (job is not None)
        lines = [
            "# jobs, fabric: as given to the browser",
            "shown = jobs" + f".select({job!r}, {tree})" * (job is not None),
            f"table = {contended if view == 'contention' else f'shown.on(fabric).{view}'}",
            f"figure = {call('plot_sharp_trees', 'fabric', 'shown', focus=self.focus or None)}",
        ]
        self._explain(lines, self._all.warnings)

"""The fabric explorer."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import ipywidgets as ui
import numpy as np
import polars as pl

from workbench.display import format_cell
from workbench.errors import WorkbenchError, suggest
from workbench.fabric.core import Fabric
from workbench.fabric.diff_overlay import overlay_diff
from workbench.fabric.grouping import DEVICE_OF_NODE, find_nodes, group_devices
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.files import PathLike, read_text, replacing
from workbench.formats.fabrics import read_fabric
from workbench.onex.experiment import Experiment
from workbench.plots.fabric_view import Focus
from workbench.plots.results import check_result
from workbench.plots.style import time_unit
from workbench.routing.modes import MODES
from workbench.routing.paths import paths
from workbench.sharp.jobs import SharpJobs
from workbench.sharp.links import overlay_sharp
from workbench.simulation.result import Result
from workbench.studies.sensitivity import sensitivity
from workbench.tables import TableLike
from workbench.units import format_gbps, format_seconds
from workbench.widgets.fabric_panel import FabricPanel
from workbench.widgets.panel import call, facts_html, reveal, row
from workbench.widgets.parts import Table

AT_A_TIME, PATH, DIFF = "utilization at a time", "path", "diff"
LINK_COLUMNS = ("link", "source", "target", "tier", "capacity_gbps", "latency_us", "source_port", "target_port")


class Overlay(NamedTuple):
    """A way to colour links: a column of a table, the code that makes the table, and any other fabric to draw on."""

    column: str
    table: Callable[[], pl.DataFrame | None] = lambda: None
    code: str = ""
    fabric: Fabric | None = None


class FabricExplorer(FabricPanel):
    """A widget to open a fabric, drill from pods to a host's insides, search it, trace paths and replay a run.

    Args:
        fabric: A fabric or the path of a file. Without one, the widget asks for a file.
        result: A run on that fabric, for colouring by utilisation and sensitivity.
        diff: A diff table, for colouring by change.
        sharp: SHARP jobs, for colouring by their trees.

    Attributes:
        fabric: The fabric on show.
        table: The links or search hits that are listed.
        selected: The devices or nodes that are marked.
        search, color, time, source, target, routing: The controls.
    """

    def __init__(
        self,
        fabric: Fabric | PathLike | None = None,
        result: Result | None = None,
        *,
        diff: TableLike = None,
        sharp: SharpJobs | None = None,
    ) -> None:
        super().__init__()
        self.fabric: Fabric | None = None
        self.result: Result | None = None
        self.table = pl.DataFrame()
        self.selected: list[str] = []
        self._link_rows: np.ndarray | None = None
        self._experiment: Experiment | None = None
        self._chosen_link: str | None = None
        self._overlays: dict[str, Overlay] = {}

        def text(placeholder: str, width: str, description: str = "") -> ui.Text:
            return ui.Text(
                description=description, placeholder=placeholder, continuous_update=False, layout={"width": width}
            )

        self.path = text("path of a config or cabling file", "300px", "Open")
        self.upload = ui.FileUpload(tooltip="Up to 10 MB; gzip a larger file, or open it by its path")
        self.search = text("name or GUID", "210px", "Find")
        self.color = ui.Dropdown(description="Colour by", layout={"width": "240px"})
        self.source, self.target = text("endpoint", "200px", "Path from"), text("endpoint", "150px", "to")
        self.routing = ui.Dropdown(options=MODES, value="spray", layout={"width": "110px"})
        self.time = ui.FloatSlider(readout_format=".4g", layout={"width": "98%"})
        self._facts, self._table = ui.HTML(), Table(partial(self._change, self._row_clicked))
        self._run_button = self._button("Run its workload", self._run, icon="play")
        self._actions = row(
            self._button("Open it", lambda: self._go_to(self.selected), icon="search-plus"),
            self._button("Path from here", partial(self._end_path, self.source)),
            self._button("Path to here", partial(self._end_path, self.target)),
        )
        self._tools = row(self.color, self.source, self.target, self.routing)
        self._watch(self.path, then=lambda: self.path.value.strip() and self._open(self.path.value.strip()))
        self._watch(self.upload, then=self._uploaded)
        self._watch(self.search, then=self._searched)
        self._watch(self.source, self.target, self.routing, then=self._path_changed)
        self._watch(self.time, then=lambda: setattr(self.color, "value", AT_A_TIME))
        self._watch(self.color, then=self._recolored)
        self._arrange(
            [row(self.path, self.upload, self._run_button, self.search), self._tools],
            [self._map, row(self.time), self._facts, self._actions, self._table],
        )
        if fabric is None and result is not None:
            fabric = check_result(result).fabric
        self._change(None if fabric is None else self._start, fabric, result, diff, sharp)

    def _start(self, given: Fabric | PathLike, result: Result | None, diff: TableLike, sharp: SharpJobs | None) -> None:
        fabric = self._open(given, result)
        if sharp is not None:
            trees = overlay_sharp(fabric, sharp)
            self._overlays["SHARP trees"] = Overlay("job", lambda: trees, "wb.overlay_sharp(fabric, sharp)")
        if diff is not None:
            self._overlays[DIFF] = Overlay("change", fabric=overlay_diff(fabric, diff))
        self._offer("utilization" if result else list(self._overlays)[-1 if len(self._overlays) > 2 else 0])

    def _open(self, fabric: Fabric | PathLike, result: Result | None = None, name: str = "") -> Fabric:
        if isinstance(fabric, Fabric):
            self._experiment = None
            self._origin = [f"# fabric{', result' * (result is not None)}: as given to the explorer"]
        else:
            path = fabric
            fabric = read_fabric(path)
            self._experiment = _runnable(path)
            self._source = name or str(path)
            self._origin = [f"fabric = wb.read_fabric({self._source!r})", "# result: as given" * (result is not None)]
        if result is not None and not check_result(result).fabric.links["link"].equals(fabric.links["link"]):
            raise WorkbenchError(f"The result is of another fabric than {fabric.name}. Give result.fabric.")
        self.fabric, self.result, self.focus, self.selected, self._link_rows = fabric, None, [], [], None
        self.search.value = self.source.value = self.target.value = ""
        self._overlays = {"tier": Overlay("tier"), "capacity": Overlay("capacity_gbps")}
        self._offer("tier")
        if result is not None:
            self._add_run(result)
        return fabric

    def _offer(self, color: str) -> None:
        self.color.options = list(self._overlays)
        self.color.value = color if color in self._overlays else "tier"

    def _recolored(self) -> None:
        """A diff draws cables and nodes that the fabric lacks; they cannot stay chosen once it is gone."""
        if self.fabric and self._view.fabric is not self.fabric:
            self.selected, self._link_rows = [], None
            if self._view.fabric.nodes.height > self.fabric.nodes.height:
                self.focus = []

    def _run(self) -> None:
        if self._experiment is not None:
            self._experiment.run_experiment()
            self._origin.append(f"result = wb.run_config({self._source!r})")
            self._add_run(self._experiment.result)

    def _add_run(self, result: Result) -> None:
        self.result = result
        unit, self._per_s = time_unit(result.jct_s)
        self.time.description, self.time.max = f"Time ({unit})", result.jct_s * self._per_s
        self.time.step = self.time.max / 1000
        settings = {name: getattr(result, name) for name in ("routing", "transport", "seed", "background")}
        arguments = ", ".join(f"{name}=result.{name}" for name in settings)
        self._overlays |= {
            "utilization": Overlay("utilization", lambda: result.links, "result.links"),
            AT_A_TIME: Overlay("utilization", lambda: result.links_at(self._time_s), "result.links_at({time_s!r})"),
            "sensitivity": Overlay(
                "elasticity",
                cache(partial(sensitivity, result.fabric, result.workload, **settings)),
                call("sensitivity", "result.fabric", "result.workload", arguments),
            ),
        }
        self._offer("utilization")

    @property
    def _time_s(self) -> float:
        return self.time.value / self._per_s if self.result else 0.0

    def _uploaded(self) -> None:
        for file in self.upload.value:
            with TemporaryDirectory() as folder:
                path = Path(folder, Path(file["name"]).name)
                try:
                    with replacing(path) as temporary:
                        temporary.write_bytes(file["content"])
                    self._open(path, name=path.name)
                except WorkbenchError as error:
                    raise WorkbenchError(str(error).replace(folder + os.sep, "")) from None
            self.path.value = ""

    def _searched(self) -> None:
        self.selected, self._link_rows = [], None
        text, fabric = self.search.value.strip(), self._view.fabric
        groups = group_devices(fabric).select(pl.concat([pl.col("pod"), pl.col("rack")])).to_series()
        if text in groups:
            self.focus = [text]
        elif text:
            found = find_nodes(fabric, text)
            if found.is_empty():
                raise WorkbenchError(f"No name or GUID holds {text!r}. {suggest(text, fabric.nodes['node'])}")
            self.selected = found.select(DEVICE_OF_NODE).to_series().unique(maintain_order=True).to_list()
            self.focus = self._surroundings(self.selected[0]) if len(self.selected) == 1 else []

    def _surroundings(self, device: str) -> list[str]:
        rack = group_devices(self._view.fabric).filter(device=device)["rack"][0]
        return [rack or device]

    def _end_path(self, end: ui.Text) -> None:
        nodes = self._selected_nodes()
        end.value = nodes.sort(pl.col("kind") != "endpoint", maintain_order=True)["node"][0]
        self._path_changed()

    def _path_changed(self) -> None:
        ends, color = [self.source.value.strip(), self.target.value.strip()], self.color.value
        if self.fabric and all(ends):
            found = paths(self.fabric, ends[0], ends[1], routing=self.routing.value)
            code = call("paths", "fabric", *map(repr, ends), routing=self.routing.value)
            self._overlays[PATH] = Overlay("share", lambda: found, code)
            self.focus, self.selected, color = [], ends, PATH
            self._link_rows = self._view.fabric.link_rows(found["link"])
        elif self._overlays.pop(PATH, None):
            self.selected, self._link_rows = [], None
        self._offer(color)

    def _go_to(self, focus: Focus) -> None:
        super()._go_to(focus)
        self._link_rows = None
        if self.color.value != PATH and self.focus != self.selected:
            self.selected = []

    def _pick_unit(self, name: str) -> None:
        if self.selected == [name]:
            self._go_to(name)
        self.selected, self._link_rows = [name], None

    def _pick_links(self, link_rows: np.ndarray) -> None:
        self.selected, self._link_rows = [], link_rows

    def _row_clicked(self, cells: dict) -> None:
        if "link" in cells:
            self.selected = [cells["source"], cells["target"]]
            self._link_rows = self._view.fabric.link_rows(self.table["link"])
        else:
            self.selected, self.focus = [cells["device"]], self._surroundings(cells["device"])
        self._chosen_link = cells.get("link")

    def _is_selected(self) -> pl.Expr:
        return pl.col("node").is_in(self.selected) | DEVICE_OF_NODE.is_in(self.selected)

    def _selected_nodes(self) -> pl.DataFrame:
        return self._view.fabric.nodes.filter(self._is_selected())

    def _refresh(self) -> None:
        for part in (self.search, self._tools, self._table, self._show_code):
            reveal(part, self.fabric)
        reveal(self.time, self.result)
        reveal(self._run_button, self._experiment and not self.result)
        reveal(self._actions, len(self.selected) == 1)
        if self.fabric is None:
            self._facts.value = (
                "Open or upload an ONEx, infra.proto or InfraGraph config, or an InfiniBand cabling file."
            )
            return
        overlay = self._overlays[self.color.value]
        values = overlay.table()
        drawn = overlay.fabric or self.fabric
        self._draw(drawn, values, overlay.column, self.selected, self._title())
        self._list(drawn, drawn.links if overlay.fabric else values, overlay.column)
        fabric_code = "wb.overlay_diff(fabric, diff)" if overlay.fabric else "fabric"
        options = {"color": overlay.column, "highlight": self.selected or None, "focus": self.focus or None}
        code = overlay.code.format(time_s=self._time_s) if self.color.value == AT_A_TIME else overlay.code
        self._explain(
            [
                *self._origin,
                code and f"link_values = {code}",
                f"figure = {call('plot_fabric', fabric_code, *['link_values=link_values'] * bool(code), **options)}",
            ],
            [*self.fabric.warnings, *(self.result.warnings if self.result else ())],
        )

    def _title(self) -> str:
        if self.color.value == PATH:
            return f"From {self.source.value} to {self.target.value}"
        if self.color.value != AT_A_TIME or self.result is None:
            return ""
        running = self.result.steps.filter(pl.col("start_s") <= self._time_s, pl.col("finish_s") > self._time_s)
        return f"At {format_seconds(self._time_s)}: {format_cell(running['name'].to_list()) or 'nothing runs'}"

    def _list(self, fabric: Fabric, values: pl.DataFrame | None, column: str) -> None:
        """Fill the facts and the table: of a line, one device, several search hits, or else all that is in view."""
        if self._link_rows is None and len(self.selected) > 1 and self.color.value != PATH:
            self.table = group_devices(fabric).filter(pl.col("device").is_in(self.selected)).drop("is_host")
            self._facts.value = facts_html({"matches": f"{self.table.height:,}"})
            self._table.show(self.table, "Devices found")
            return
        link_rows, facts = self._view.link_rows, self._view_facts()
        if self._link_rows is not None:
            link_rows, facts = self._link_rows, {}
        elif len(self.selected) == 1:
            inside = fabric.nodes.select(self._is_selected()).to_series().to_numpy()[fabric.link_ends]
            leaving = inside[:, 0] != inside[:, 1]
            link_rows, facts = np.flatnonzero(leaving if leaving.any() else inside[:, 0]), self._device_facts(fabric)
        links = fabric.links.select(LINK_COLUMNS)[link_rows]
        links = links.select(cells for cells in links if not cells.is_null().all() or cells.name == "link")
        if values is not None:
            links = links.join(values.select("link", column), on="link", how="left", maintain_order="left")
            weight = pl.col(column).abs() if links[column].dtype.is_numeric() else pl.col(column).is_not_null()
            links = links.sort(weight, descending=True, nulls_last=True, maintain_order=True)
        gbps = fabric.links["capacity_gbps"][link_rows]
        facts |= {
            "links": f"{links.height:,}",
            "down": (gbps == 0).sum() or None,
            "their capacity": format_gbps(float(gbps.filter(gbps < UNLIMITED_GBPS).sum())),
        }
        self.table, self._facts.value = links, facts_html(facts)
        self._table.show(links, "Links", pl.col("link").eq_missing(pl.lit(self._chosen_link, pl.String)))

    def _view_facts(self) -> dict[str, object]:
        hosts = self._view.devices["is_host"]
        job_time = self.result and format_seconds(self.result.jct_s)
        return {"job time": job_time, "hosts": f"{hosts.sum():,}", "switches": f"{(~hosts).sum():,}"}

    def _device_facts(self, fabric: Fabric) -> dict[str, object]:
        nodes = self._selected_nodes()
        device = group_devices(fabric).filter(device=nodes.select(DEVICE_OF_NODE)[0, 0]).row(0, named=True)
        endpoints = int((nodes["kind"] == "endpoint").sum())
        return {
            device["tier"]: self.selected[0],
            "pod": device["pod"],
            "rack": device["rack"],
            "GUID": nodes["guid"][0] if nodes["guid"].n_unique() == 1 else None,
            "SHARP": "yes" if nodes["sharp"].any() else None,
            "endpoints": endpoints or None,
        }


def _runnable(path: PathLike) -> Experiment | None:
    """The experiment of an ONEx config that has a workload. Other files hold only a fabric."""
    with suppress(WorkbenchError):
        if "dataflow" in read_text(path) and (experiment := Experiment(path)).workload:
            return experiment
    return None

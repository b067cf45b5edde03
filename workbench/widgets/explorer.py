"""The fabric explorer."""

from functools import partial
from typing import Any

import ipywidgets as ui
import polars as pl

from workbench.errors import WorkbenchError, suggest
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.grouping import find_node, group_devices
from workbench.files import PathLike
from workbench.formats.fabrics import read_fabric
from workbench.notices import Notice, warning
from workbench.onex.experiment import run_config
from workbench.plots.fabric_boxes import span
from workbench.plots.fabric_view import Focus, group_names
from workbench.plots.results import check_result
from workbench.plots.style import time_unit
from workbench.routing.paths import paths, shown_routing
from workbench.sharp.jobs import SharpJobs
from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.simulation.simulate import simulate
from workbench.tables import TableLike
from workbench.widgets import colorings
from workbench.widgets.answers import links as answers
from workbench.widgets.colorings import AT_A_TIME, Coloring
from workbench.widgets.controls import OFFERED_ROUTINGS, Choice, Entry, Upload, containing
from workbench.widgets.fabric_panel import FabricPanel
from workbench.widgets.files import complete_path, open_upload
from workbench.widgets.finding import find_cables
from workbench.widgets.inputs import fabric_and_job, given, given_or_read
from workbench.widgets.panel import Description, reveal, row
from workbench.widgets.terms import Memo, Term, call

PATH = "path"
INVITATION = "Open or upload an ONEx, infra.proto or InfraGraph config, or a file of Ethernet or InfiniBand cabling."


class FabricExplorer(FabricPanel):
    """A widget to open a fabric, drill from pods to a host's insides, search it, trace paths and replay a run.

    Args:
        fabric: A fabric, a file's path, or a job, which a button then runs. Without one, the widget asks for a file.
        result: A run on that fabric, or a job or a config's path to run, for colouring by utilisation and sensitivity.
        diff: A diff table, a later fabric, or the path of either, for colouring by change.
        sharp: SHARP jobs or their path, for colouring by their trees.
        link_values: A table with a `link` column, such as `wb.link_health` gives, or its CSV or Parquet file. Each of
            its other columns is offered as a colouring. A measured `utilization` can be set beside the table's
            `predicted_utilization`, or else beside that of `result`.

    Attributes:
        fabric, result: The fabric on show, and its run if there is one.
        table: The links or search hits that are listed.
        selected: The devices or nodes that are marked.
        path, upload, search, color, time, source, target, routing: The controls.

    >>> explorer = wb.FabricExplorer(wb.clos(8, 4, 2))
    >>> explorer.source.value, explorer.target.value = "host0", "HOST7"
    >>> explorer.headline["hops"], explorer.headline["bottleneck"]
    ('4', '400 Gb/s')
    """

    def __init__(
        self,
        fabric: Job | Fabric | PathLike | None = None,
        result: Result | Job | PathLike | None = None,
        *,
        diff: TableLike | Fabric | PathLike = None,
        sharp: SharpJobs | PathLike | None = None,
        link_values: TableLike | PathLike = None,
    ) -> None:
        super().__init__(canvases=2)
        self.fabric: Fabric | None = None
        self.result: Result | None = None
        self._fabric: Term | None = None
        self._result: Term | None = None
        self._job: Term | None = None
        self._notes: list[Notice] = []
        self._colorings: dict[str, Coloring] = {}
        self._ends: list[str] = []
        self._select([])

        self.path = Entry("Open", "path of a config or cabling file", complete_path, 220)
        self.upload = Upload()
        self.search = Entry("Find", "name, GUID or cable", self._complete_name, 180)
        self.color = Choice("Colour by", [])
        self.source = Entry("Path from", "host or endpoint", self._complete_node, 200)
        self.target = Entry("to", "host or endpoint", self._complete_node, 150)
        self.routing = ui.Dropdown(options=OFFERED_ROUTINGS, layout={"width": "auto"})
        self.time = ui.FloatSlider(readout_format=".4g").add_class("wb-time")
        self._run_button = self._button("Run its workload", self._run, icon="play")
        self._actions = row(
            self._button("Open it", lambda: self._go_to(self.selected), icon="search-plus"),
            self._button("Path from here", partial(self._end_path, self.source)),
            self._button("Path to here", partial(self._end_path, self.target)),
        )
        self._tools = ui.VBox([row(self.search, self.color), row(self.source, self.target, self.routing)])
        self._invitation = ui.HTML(INVITATION).add_class("wb-roomy")
        self._watch(self.path, then=self._path_entered)
        self._watch(self.upload, then=self._uploaded)
        self._watch(self.search, then=self._searched)
        self._watch(self.source, self.target, self.routing, then=self._trace_path)
        self._watch(self.time, then=lambda: self._offer(AT_A_TIME))
        self._watch(self.color)
        self._arrange(
            [row(self.path, self.upload, self._run_button), self._tools],
            [self._invitation, self._map, row(self.time), self._facts, self._actions, self._table],
        )
        self._change(self._start, fabric, result, sharp, diff, link_values)

    def _start(self, fabric: Any, result: Any, sharp: Any, diff: Any, link_values: Any) -> None:
        if fabric is None and result is None:
            if any(extra is not None for extra in (sharp, diff, link_values)):
                raise WorkbenchError("Give the fabric too, as the first argument, to colour its links.")
            return
        opened = self._open(fabric, result)
        for make, extra in ((colorings.by_sharp, sharp), (colorings.by_diff, diff)):
            if extra is not None:
                first = self._add_colorings(make(self._memo, opened, extra))
                self._offer("utilization" if self.result else first)
        if link_values is not None:
            self._offer(self._add_colorings(colorings.by_columns(self._memo, opened, link_values, self._result)))

    def _add_colorings(self, ways: dict[str, Coloring]) -> str:
        """Returns the name of the first. A column of the user's may be named as one of the explorer's colourings."""
        taken = {*self._colorings, PATH, AT_A_TIME}
        added = {f"{name} (given)" if name in taken else name: way for name, way in ways.items()}
        self._colorings |= added
        return next(iter(added))

    def _open(self, source: Any, result: Any = None) -> Term:
        """Nothing changes unless all of it can be read. A new memo makes sure that the files are read again."""
        memo, job, notes = Memo(), None, []
        run = None if result is None else given_or_read(memo, "result", result, run_config)
        if isinstance(result, Job):
            run = call(simulate, given("job", result)).named("result")
        if source is None and run is not None:
            check_result(memo.value(run))
            fabric = run.get("fabric").named("fabric")
        else:
            try:
                fabric, job = fabric_and_job(memo, source)
            except WorkbenchError as error:  # A config's fabric may be sound though its workload is not.
                fabric = given_or_read(memo, "fabric", source, read_fabric)
                check_fabric(memo.value(fabric))
                notes.append(warning("bad-workload", f"Its workload cannot be run: {error}"))
        of_run = {} if run is None else colorings.by_run(memo, fabric, run)

        self._memo, self._fabric, self._job, self._notes = memo, fabric, job, notes
        self.fabric, self.result, self._result, self._drawn = memo.value(fabric), None, None, None
        self._colorings = dict(colorings.PLAIN)
        routing = shown_routing(memo.value(fabric))
        self.routing.options, self.routing.value = list(dict.fromkeys([*OFFERED_ROUTINGS, routing])), routing
        self._reset()
        self._offer("tier")
        if run is not None:
            self._add_run(run, of_run)
        return fabric

    def _inputs(self) -> list[Term | None]:
        of_colorings = (term for way in self._colorings.values() for term in (way.values, way.fabric))
        return [self._fabric, self._job, self._result, *of_colorings]

    def _path_entered(self) -> None:
        if path := self.path.value.strip().strip("\"'"):
            self._open_instead(path)

    def _open_instead(self, path: str) -> None:
        try:
            self._open(path)
        except WorkbenchError as error:
            if self.fabric is None:
                raise
            raise WorkbenchError(f"{error}\nBelow is still {self.fabric.name}, which was open before.") from None

    def _uploaded(self) -> None:
        files, self.upload.value = self.upload.value, ()  # So that the same file can come again.
        for file in files:
            self.path.value = open_upload(file, self._open_instead)

    def _run(self) -> None:
        if self._fabric is not None and self._job is not None:
            run = call(simulate, self._job).named("result")
            self._add_run(run, colorings.by_run(self._memo, self._fabric, run))

    def _add_run(self, run: Term, of_run: dict[str, Coloring]) -> None:
        self._result, self.result = run, self._memo.value(run)
        jct_s = self._memo.value(run).jct_s
        unit, self._per_s = time_unit(jct_s)
        self.time.value, self.time.description, self.time.max = 0, f"Time ({unit})", jct_s * self._per_s
        self.time.step = self.time.max / 1000 or 1
        self._colorings |= of_run
        self._offer("utilization")

    def _offer(self, color: str) -> None:
        if self.color.options != tuple(self._colorings):
            self.color.options = tuple(self._colorings)
        if self._colorings:
            usual = "utilization" if self.result else "tier"
            self.color.value = color if color in self._colorings else usual

    def _complete_name(self, typed: str) -> pl.DataFrame:
        if self._drawn is None:
            return containing([], typed)
        fabric = self._drawn.view.fabric
        return containing(pl.concat([group_names(fabric), group_devices(fabric)["device"]]), typed)

    def _complete_node(self, typed: str) -> pl.DataFrame:
        if self.fabric is None:
            return containing([], typed)
        nodes = self.fabric.nodes.sort(pl.col("kind") != "endpoint", maintain_order=True)
        return containing(nodes["node"], typed)

    def _select(self, names: list[str], *, line: str | None = None, hits: str | None = None) -> None:
        """List a line's links, the hits of a search, or the links of one device; or else the path or all in view."""
        self.selected: list[str] = names
        self._line, self._hits = line, hits
        self._device = names[0] if len(names) == 1 else None
        self._link: str | None = None

    def _reset(self) -> None:
        self.focus = []
        self.search.value = self.source.value = self.target.value = ""
        self._select([])
        self._drop_path()

    def _searched(self) -> None:
        text, fabric = self.search.value.strip(), self._picture.view.fabric
        self._select([])
        if not text:
            return
        groups = group_names(fabric)
        if len(named := groups.filter(groups.str.to_lowercase() == text.lower())):
            self.focus = [named[0]]
            return
        devices = answers.find_devices(fabric, text)["device"].to_list()
        if len(devices) == 1:
            self._show_device(devices[0])
        elif devices:
            self.focus = []
            self._select(devices, hits=text)
        elif len(links := find_cables(fabric, text)):
            self.focus = []
            self._select([], line=links[0])
            self._link = links[0]
        else:
            raise WorkbenchError(f"No name, GUID or cable holds {text!r}. {suggest(text, fabric.nodes['node'])}")

    def _show_device(self, device: str) -> None:
        rack = group_devices(self._picture.view.fabric).filter(device=device)["rack"][0]
        self.focus = [rack or device]
        self._select([device])

    def _end_path(self, end: Entry) -> None:
        if self._device is not None:
            end.value = self._device
            self._trace_path()

    def _drop_path(self) -> None:
        if self._ends:
            self._select([])
        self._ends = []
        self._colorings.pop(PATH, None)
        self._offer(self.color.value)

    def _trace_path(self) -> None:
        self._drop_path()  # If the new one is refused, the old one must not stand for it.
        if self.fabric is None or self._fabric is None:
            return
        ends = [find_node(self.fabric, end.value) for end in (self.source, self.target) if end.value.strip()]
        if len(ends) < 2:
            return
        if ends[0] == ends[1]:
            raise WorkbenchError(f"Both ends of the path are {ends[0]}. Give two different ones.")
        path = call(paths, self._fabric, *ends, routing=self.routing.value).named("path")
        self._memo.value(path)
        self._colorings[PATH], self._ends, self.focus = Coloring("share", path), ends, []
        self._select(ends)
        self._offer(PATH)

    def _go_to(self, focus: Focus) -> None:
        super()._go_to(focus)
        if not self.focus:
            self._reset()
        elif self.focus != self.selected:
            self._select([])

    def _pick_unit(self, name: str) -> None:
        if self._device == name:
            self._go_to(name)
        self._select([name])

    def _pick_line(self, link: str) -> None:
        self._select([], line=link)

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        if "link" in cells:
            self.selected, self._link = [cells["source"], cells["target"]], cells["link"]
        else:
            self._show_device(cells["device"])

    def _forget_what_is_gone(self, drawn: Fabric) -> None:
        """A diff draws cables and nodes that the fabric lacks, and a path is marked only in its own colours."""
        if self.color.value != PATH and self.selected == self._ends and self._link is None:
            self.selected = []
        if self._drawn is not None and self._drawn.view.fabric is not drawn:
            self._select([])
            if self._drawn.view.fabric.nodes.height != drawn.nodes.height:
                self.focus = []

    def _describe(self) -> Description | None:
        if self._fabric is None or self.fabric is None:
            return None
        column, values, overlay, beside = self._colorings[self.color.value]
        fabric, title, on_path = overlay or self._fabric, self._title(), self.color.value == PATH
        self._forget_what_is_gone(self._memo.value(fabric))
        if self.color.value == AT_A_TIME and self._result is not None:
            values = self._result.call("links_at", self._time_s)
        if values is not None and not values.name:
            values = values.named("link_values")
        link = self._link or self._line
        marked = self.selected or (self._ends if on_path else [])

        hits = None if self._hits is None else call(answers.find_devices, fabric, self._hits).named("devices")
        highlight = hits.call("get_column", "device") if hits else [*marked, link] if link else marked
        picture, figure = self._draw(fabric, column, values, highlight, "Measured" if beside else title)
        other, figures = None, [figure]
        if beside:
            other, figure = self._draw(fabric, beside, values, highlight, "Predicted", beside=True)
            figures.append(figure)

        if hits:
            table, caption, headline = hits, "Devices found", call(answers.matches_headline, hits)
        else:
            table = call(answers.list_links, picture, line=self._line, device=self._device, beside=other).named("links")
            if self._line is not None:
                headline, caption = call(answers.links_headline, table), "Links on the chosen line"
            elif self._device is not None:
                headline = call(answers.device_headline, fabric, self._device, table)
                caption = f"Links of {self._device}"
            elif on_path:
                table = call(answers.list_path, fabric, values, *self._ends).named("links")
                headline, caption = call(answers.path_headline, table), "Links of the path, hop by hop"
            else:
                headline, caption = call(answers.view_headline, picture, table, result=self._result), "Links in view"
        notices = [*self._notes, *self.fabric.notices, *(self.result.notices if self.result else ())]
        return Description(headline, figures, table, caption, marked={"link": self._link}, notices=notices)

    @property
    def _time_s(self) -> float:
        return float(self.time.value / self._per_s)

    def _title(self) -> str | Term:
        if self.color.value == PATH:
            place = f", within {span(self.focus)}" if self.focus else ""
            return f"From {self._ends[0]} to {self._ends[1]} ({self.routing.value}){place}"
        if self.color.value == AT_A_TIME:
            return call(answers.moment_title, self._result, self._time_s)
        return ""

    def _show_controls(self, described: bool) -> None:
        super()._show_controls(described)
        reveal(self._invitation, self.fabric is None)
        reveal(self._tools, self.fabric)
        reveal(self.time, self.result)
        reveal(self._run_button, self._job and not self.result)
        reveal(self._actions, self._device and described)

"""The parts of a widget that answer in the browser: a clickable figure, a clickable table, and a sign of waiting."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from html import unescape
from pathlib import Path
from typing import Any, NamedTuple

import anywidget
import ipywidgets as ui
import polars as pl
import traitlets
from plotly.offline import get_plotlyjs

from workbench.display import format_cell
from workbench.plots.fabric_links import SHARES, format_rate
from workbench.plots.style import CONFIG, Figure, column_title
from workbench.units import format_seconds

ROWS_SENT = 200
_HEADERS = {"alone_slowdown": "job time with this alone", "jct_s": "job time", "recovered": "loss won back if undone"}


def shipped(*names: str) -> str:
    """Scripts or styles of this package, joined: a widget's module cannot import its neighbours."""
    return "\n".join((Path(__file__).parent / "browser" / name).read_text(encoding="utf-8") for name in names)


class Click(NamedTuple):
    """The name of a trace, or "annotations"; the number of a point in it; the texts that it bears; and its figure."""

    trace: str
    point: int
    labels: Sequence[str]
    figure_number: int


class Library(anywidget.AnyWidget):
    """plotly.js, sent once and unasked, since a kernel that is busy with later cells would not hear a request."""

    _esm = "export default {};"
    source = traitlets.Bytes().tag(sync=True)


@cache
def _library() -> Library:
    return Library(source=get_plotlyjs().encode())


class Canvas(anywidget.AnyWidget):
    """Shows one figure after another without flicker. plotly's own widget would send 5 MB of script with each.

    Attributes:
        scene: Changes when the points of the figure come to mean other things. A click on an earlier scene is dropped.
        width: In pixels, as the browser last reported it; 0 until it has.
    """

    _esm = shipped("ask.js", "fitting.js", "picture.js", "canvas.js")
    spec = traitlets.Unicode('{"data": [], "layout": {}}').tag(sync=True)
    options = traitlets.Dict({**CONFIG, "responsive": False}).tag(sync=True)
    library = traitlets.Unicode().tag(sync=True)
    scene = traitlets.Int(0).tag(sync=True)
    width = traitlets.Int(0)

    def __init__(self, on_click: Callable[[Click], None], number: int) -> None:
        if _library().comm is None:  # As after `Widget.close_all`.
            _library.cache_clear()
        super().__init__(layout={"display": "none"}, library=_library().model_id)
        self.figure: Figure | None = None
        self._marks: object = None
        self._on_click, self._number = on_click, number
        self.on_msg(self._receive)

    def show(self, figure: Figure | None) -> None:
        if figure is self.figure:
            return
        self.figure = figure
        self.layout.display = "none" if figure is None else "block"
        traces = () if figure is None else figure.data
        marks = [list(trace.hovertext) for trace in traces if trace.name == "boxes"] or figure
        with self.hold_sync():
            if not isinstance(marks, list) or marks != self._marks:
                self.scene += 1
            self._marks = marks
            if figure is not None:
                self.spec = figure.to_json()

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        if "width" in message:
            self.width = message["width"]
        elif self.figure is not None and message.get("scene", self.scene) == self.scene:
            self._on_click(Click(message["trace"], message["point"], message.get("labels", ()), self._number))


class Table(anywidget.AnyWidget):
    """The first rows of a table. A click on a row that has since been replaced is dropped."""

    _esm = shipped("ask.js", "table.js")
    content = traitlets.Dict().tag(sync=True)
    selected = traitlets.Int(-1).tag(sync=True)

    def __init__(self, on_row: Callable[[dict[str, Any]], None], on_header: Callable[[str], None]) -> None:
        super().__init__()
        self._on_row, self._on_header = on_row, on_header
        self.show(pl.DataFrame(), "")
        self.on_msg(self._receive)

    def show(
        self,
        table: pl.DataFrame,
        what: str,
        columns: Sequence[str] = (),
        marked: Mapping[str, object] | None = None,
        sorted_by: tuple[str, bool] | None = None,
    ) -> None:
        """`what` names the rows in the caption. The first row that has the `marked` cells is marked."""
        self._rows, self._columns = table.head(ROWS_SENT).to_dicts(), list(columns or table.columns)
        arrows = {sorted_by[0]: " ▼" if sorted_by[1] else " ▲"} if sorted_by else {}
        count = f"first {ROWS_SENT} of {table.height:,}" if table.height > ROWS_SENT else f"{table.height:,}"
        content = {
            "header": [header_text(name) + arrows.get(name, "") for name in self._columns],
            "numeric": [table[name].dtype.is_numeric() for name in self._columns],
            "rows": [[cell_text(name, cells[name]) for name in self._columns] for cells in self._rows],
            "caption": what and f"{what}: {count}",
        }
        revision = self.content.get("revision", 0)
        changed = content | {"revision": revision} != self.content
        hits = (row for row, cells in enumerate(self._rows) if marked and marked.items() <= cells.items())
        with self.hold_sync():
            self.content = content | {"revision": revision + changed}
            self.selected = next(hits, -1)

    def _receive(self, _: object, message: dict[str, int], buffers: object) -> None:
        if message.get("revision", self.content["revision"]) != self.content["revision"]:
            return
        if "column" in message:
            self._on_header(self._columns[message["column"]])
        elif message["row"] < len(self._rows):
            self._on_row(self._rows[message["row"]])


def _unit_of(column: str) -> str:
    """The suffix of a column whose cells are written with their own units."""
    return next((unit for unit in ("_gbps", "_s") if column.endswith(unit) and not column.endswith("_per_s")), "")


def header_text(column: str) -> str:
    if column in _HEADERS:
        return _HEADERS[column]
    if column in ("old_gbps", "new_gbps", "link_gbps", "global_gbps", "forward_gbps", "reverse_gbps", "excess_gbps"):
        return column.replace("_gbps", " rate")
    words = column.removesuffix(_unit_of(column))
    return unescape(column_title(words)).replace("gpu", "GPU").replace("guid", "GUID")


def cell_text(column: str, cell: object) -> str:
    if column in ("figure", "reason") and isinstance(cell, str):  # Names such as median_wait_s and replaced_hca.
        return unescape(column_title(cell)).replace("gpu", "GPU").replace("hca", "HCA")
    if not isinstance(cell, float):
        return format_cell(cell)
    if column in (*SHARES, "recovered"):
        return f"{cell:z.1%}"
    if column == "oversubscription":
        return f"{cell:.3g}:1"
    if column in ("alone_slowdown", "against_pin_1"):
        return "cannot run" if cell == float("inf") else f"{cell - 1:+z.1%}"
    if _unit_of(column) == "_s":
        return "cannot run" if cell == float("inf") else format_seconds(cell)
    if _unit_of(column) == "_gbps":
        return "-" * (cell < 0) + format_rate(abs(cell)) if cell or column == "capacity_gbps" else "0 Gb/s"
    return format_cell(cell)


class Status(anywidget.AnyWidget):
    """Dims a widget and says why, from the moment that a control is moved until the kernel has answered it.

    The browser decides this, since a kernel that is busy or gone cannot. It compares each control with the state that
    the view was made from, and follows each click with a question that the kernel answers in its turn.
    """

    _esm = shipped("ask.js", "status.js")
    _css = shipped("widgets.css")
    answered = traitlets.Dict().tag(sync=True)
    progress = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_stop: Callable[[], None]) -> None:
        super().__init__()
        self._controls: list[ui.Widget] = []
        self.on_msg(lambda _, question, buffers: on_stop() if "stop" in question else self.send(question))

    def show_progress(self, label: str, share: float) -> None:
        self.progress = f"{label}: {share:.0%}" if share else f"{label}…"

    def watch(self, control: ui.Widget) -> None:
        if not isinstance(control, anywidget.AnyWidget):
            self._controls.append(control)

    def note_answered(self) -> None:
        traits = ((control, "index" if control.has_trait("index") else "value") for control in self._controls)
        self.progress = ""
        self.answered = {control.model_id: [trait, getattr(control, trait)] for control, trait in traits}

"""The two parts that run in the browser: a clickable figure and a clickable table."""

from collections.abc import Callable, Sequence
from html import unescape
from pathlib import Path
from typing import Any, NamedTuple

import anywidget
import polars as pl
import traitlets
from plotly.offline import get_plotlyjs

from workbench.display import format_cell
from workbench.plots.style import CONFIG, Figure, column_title

ROWS_SENT = 200


def _shipped(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class Click(NamedTuple):
    """The name of a trace, or "annotations"; the number of a point in it; and the texts that the point bears."""

    trace: str
    point: int
    labels: Sequence[str] = ()


class Canvas(anywidget.AnyWidget):
    """Shows one figure after another without flicker. plotly's own widget would send 5 MB of script with each."""

    _esm = _shipped("canvas.js")
    _css = _shipped("widgets.css")
    spec = traitlets.Unicode('{"data": [], "layout": {}}').tag(sync=True)
    options = traitlets.Dict({**CONFIG, "responsive": False}).tag(sync=True)

    def __init__(self, on_click: Callable[[Click], None] | None = None) -> None:
        super().__init__(layout={"display": "none"})
        self.figure: Figure | None = None
        self._on_click = on_click
        self.on_msg(self._receive)

    def show(self, figure: Figure | None) -> None:
        self.figure = figure
        self.layout.display = "none" if figure is None else "block"
        if figure is not None:
            self.spec = figure.to_json()

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        if "wants" in message:
            self.send({}, [get_plotlyjs().encode()])
        elif self._on_click:
            self._on_click(Click(**message))


class Table(anywidget.AnyWidget):
    """The first rows of a table. A click on a header sorts all of it; a click on a row goes to `on_click`."""

    _esm = _shipped("table.js")
    content = traitlets.Dict().tag(sync=True)
    selected = traitlets.Int(-1).tag(sync=True)

    def __init__(self, on_click: Callable[[dict[str, Any]], None] | None = None) -> None:
        super().__init__()
        self._on_click = on_click
        self._sorted_by: tuple[str, bool] | None = None
        self.show(pl.DataFrame(), "")
        self.on_msg(self._receive)

    def show(self, table: pl.DataFrame, what: str, chosen: pl.Expr | pl.Series | None = None) -> None:
        """`what` names the rows in the caption. The first row where `chosen` holds is marked."""
        self._given = table, what, chosen
        table = table.with_columns(_chosen=False if chosen is None else chosen) if table.width else table
        column, descending = self._sorted_by or (None, False)
        if column in table.columns:
            table = table.sort(column, descending=descending, nulls_last=True, maintain_order=True)
        marked = table["_chosen"].head(ROWS_SENT).arg_true().to_list() if table.width else []
        self._table = table = table.drop("_chosen", strict=False)
        count = f"first {ROWS_SENT} of {table.height:,}" if table.height > ROWS_SENT else f"{table.height:,}"
        with self.hold_sync():
            self.content = {
                "header": [
                    unescape(column_title(name)) + (" ▼" if descending else " ▲") * (name == column)
                    for name in table.columns
                ],
                "numeric": [dtype.is_numeric() for dtype in table.dtypes],
                "rows": [[format_cell(cell) for cell in row] for row in table.head(ROWS_SENT).rows()],
                "caption": what and f"{what}: {count}",
            }
            self.selected = marked[0] if len(marked) else -1

    def _receive(self, _: object, message: dict[str, int], buffers: object) -> None:
        if "column" in message:
            column = self._table.columns[message["column"]]
            self._sorted_by = (column, self._sorted_by != (column, True))
            self.show(*self._given)
        elif self._on_click and message["row"] < self._table.height:
            self._on_click(self._table.row(message["row"], named=True))

"""What every widget shares: one description gives its headline, figures, table and code, all at once or not at all."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from html import escape
from typing import Any, NamedTuple

import ipywidgets as ui
import polars as pl
from IPython.display import display

from workbench.display import Stopped, notices_html, stopping_on
from workbench.errors import WorkbenchError
from workbench.notices import gathering_warnings, merged
from workbench.plots.style import Figure
from workbench.widgets.answers.headline import Headline
from workbench.widgets.parts import Canvas, Click, Status, Table
from workbench.widgets.terms import Memo, Term, code_of
from workbench.widgets.working import Worker

# Shown after each widget. In JupyterLab, a live widget hides it, and it hides the error of one that is gone.
STAND_IN = """<style>
.jp-OutputArea-child:has(.wb-panel) + .jp-OutputArea-child:has(.wb-stand-in),
.jp-OutputArea-child:not(:has(.wb-panel)):has(+ .jp-OutputArea-child .wb-stand-in) {{ display: none; }}
</style><p class="wb-stand-in">To use the {name} panel, run the notebook up to this cell (in JupyterLab: Run, Run All
Cells). A saved notebook cannot keep a panel.</p>"""


class Description(NamedTuple):
    """A view.

    Attributes:
        caption: What the table's rows are.
        columns: Those of the table to list; all by default.
        marked: The cells by which to know the row to mark.
    """

    headline: Term
    figures: Sequence[Term]
    table: Term | None = None
    caption: str = ""
    columns: Sequence[str] = ()
    marked: Mapping[str, object] | None = None
    notices: Sequence[str] = ()


class Panel(ui.VBox):
    """Base of the widgets. Setting a control's `value` from Python does what moving it does.

    Attributes:
        headline: The figures above the picture, by their labels.
        table: All the rows of the table.
        code: Python that prints that headline and displays the same figures and table.
        error: The message on show, or "" if the last change went well.
    """

    def __init__(self, canvases: int = 1) -> None:
        super().__init__()
        self.add_class("wb-panel")
        self.code = self.error = ""
        self.headline, self.table = Headline({}), pl.DataFrame()
        self._memo = Memo()
        self._sorted_by: tuple[str, bool] | None = None
        self._status, self._facts = Status(lambda: self._worker.stop()), ui.HTML()
        self._worker: Worker = Worker(self._status.show_progress, self._answered)
        self._canvases = [Canvas(partial(self._change, self._clicked), number) for number in range(canvases)]
        self._table = Table(partial(self._change, self._row_clicked), partial(self._change, self._sort))
        self._message, self._warnings, self._listing = (ui.HTML(layout={"display": "none"}) for _ in range(3))
        self._show_code = ui.Checkbox(description="Show the code", indent=False)
        self._show_code.observe(lambda change: reveal(self._listing, change.new and self.code), "value")

    @property
    def figure(self) -> Figure | None:
        """The figure on show; of two, the first."""
        return self._canvases[0].figure

    def _arrange(self, controls: Sequence[ui.Widget], body: Sequence[ui.Widget]) -> None:
        self.children = [self._status, *controls, self._message, *body, self._warnings, self._show_code, self._listing]

    def _describe(self) -> Description | None:
        """What the controls and the selection now ask for."""
        raise NotImplementedError

    def _show_controls(self, described: bool) -> None:
        """Show the controls that apply, now that a view is up or could not be made."""

    def _clicked(self, click: Click) -> None:
        """A click on a figure."""

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        """A click on a row of the table."""

    def _sort(self, column: str) -> None:
        self._sorted_by = (column, self._sorted_by != (column, True))

    def _change(
        self,
        action: Callable[..., object] | None = None,
        *arguments: Any,
        keep_error: bool = False,
        replaces: bool = False,
    ) -> None:
        """Do `action`, then show what is described, even if the action was refused.

        Controls that either of them sets start no second change. One that `replaces` others ends their runs.
        """

        def change(outdated: threading.Event) -> None:
            self.error = self.error if keep_error else ""
            try:
                if action:
                    self._attempt(partial(action, *arguments))
            finally:
                self._attempt(partial(self._refresh, outdated))

        if not self._worker.is_inside:
            self.add_class("wb-busy").remove_class("wb-early")
            self._worker.make(change, replaces=replaces)

    def _answered(self) -> None:
        self._message.value = f'<div class="wb-error" role="alert">{escape(self.error)}</div>'
        reveal(self._message, self.error)
        self._status.note_answered()
        self.remove_class("wb-busy").remove_class("wb-early")

    def _attempt(self, step: Callable[[], object]) -> None:
        try:
            step()
        except WorkbenchError as error:
            self.error = self.error or str(error)
        except KeyboardInterrupt:
            self.error = "Stopped, so the last change has not been answered. Move a control to go on."
        except Exception as error:
            self.error = f"The workbench failed ({type(error).__name__}: {error}). The kernel's log has the details."
            self.log.exception(self.error)
            raise

    def _refresh(self, outdated: threading.Event) -> None:
        shown = False
        try:
            with stopping_on(outdated), gathering_warnings() as raised:
                if description := self._describe():
                    self._show(description, raised)
                    shown = True
        except Stopped:
            if not outdated.is_set():
                raise
        finally:
            if not outdated.is_set():  # Else the old answer stays, dimmed, until the newer one comes.
                if not shown:
                    self._clear()  # The last answer must not pass for this one.
                self._show_controls(shown)
                reveal(self._show_code, shown)
                reveal(self._listing, shown and self._show_code.value)

    def _show(self, description: Description, raised: Sequence[str]) -> None:
        value = self._memo.value
        headline, table = description.headline.named("headline"), description.table
        figures = [figure if figure.name else figure.named("figure") for figure in description.figures]
        listed = table
        if table is not None:
            if self._sorted_by and self._sorted_by[0] in (description.columns or value(table).columns):
                column, descending = self._sorted_by
                table = table.call("sort", column, descending=descending, nulls_last=True, maintain_order=True)
            else:
                self._sorted_by = None
            listed = (table.call("select", description.columns) if description.columns else table).named("table")
        displayed = figures if listed is None else [*figures, listed]
        for term in (headline, *displayed):
            value(term)

        self.headline, self.table = value(headline), pl.DataFrame() if table is None else value(table)
        self._facts.value = self.headline.as_html()
        for number, canvas in enumerate(self._canvases):
            canvas.show(value(figures[number]) if number < len(figures) else None)
        self._table.show(self.table, description.caption, description.columns, description.marked, self._sorted_by)
        name = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", type(self).__name__)
        self._explain(code_of(f"{name}_view", headline, displayed), merged(description.notices, raised))
        self._memo.keep_view([headline, *displayed, *filter(None, self._inputs())])

    def _inputs(self) -> list[Term | None]:
        """Terms whose values must outlast any view, such as files that may since have changed."""
        return []

    def _show_early(self, headline: Headline) -> None:
        """A first answer, while the figures are still dimmed."""
        self._facts.value = headline.as_html()
        self.add_class("wb-early")

    def _clear(self) -> None:
        self.headline, self.table, self._facts.value = Headline({}), pl.DataFrame(), ""
        for canvas in self._canvases:
            canvas.show(None)
        self._table.show(self.table, "")
        self._explain("", ())

    def _explain(self, code: str, notices: Sequence[str]) -> None:
        self.code, self._listing.value = code, f"<pre>{escape(code)}</pre>"
        self._warnings.value = notices_html(notices)
        reveal(self._warnings, notices)

    def _watch(self, *controls: ui.Widget, then: Callable[[], object] | None = None) -> None:
        for control in controls:
            control.observe(lambda _: self._change(then, replaces=True), "value")
            self._status.watch(control)

    def _button(self, label: str, action: Callable[[], object], **options: Any) -> ui.Button:
        button = ui.Button(description=label, **options)
        button.on_click(lambda _: self._change(action))
        return button

    def _ipython_display_(self) -> None:
        display(self._repr_mimebundle_(), raw=True)
        display({"text/html": STAND_IN.format(name=type(self).__name__), "text/plain": ""}, raw=True)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: run this cell in JupyterLab to use it>"


def reveal(widget: ui.Widget, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def row(*controls: ui.Widget) -> ui.HBox:
    """Controls side by side, wrapping in a narrow window."""
    return ui.HBox(controls).add_class("wb-row")


def split(*halves: ui.Widget) -> ui.HBox:
    """Equal columns, stacking in a narrow window."""
    return ui.HBox(halves).add_class("wb-split")

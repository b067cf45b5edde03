"""What every widget shares: errors shown in place, a busy sign, warnings, and the code behind the view."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

import ipywidgets as ui

from workbench.display import warnings_html
from workbench.errors import WorkbenchError


class Panel(ui.VBox):
    """Base of the widgets. Setting a control's `value` from Python does what moving it does.

    Attributes:
        code: Python that reproduces what is shown.
        error: The message on show, or "" if the last change went well.
    """

    def __init__(self) -> None:
        super().__init__()
        self.add_class("wb-panel")
        self.code = self.error = ""
        self._working = False
        self._message, self._warnings, self._listing = (ui.HTML(layout={"display": "none"}) for _ in range(3))
        self._show_code = ui.Checkbox(description="Show the code", indent=False)
        self._show_code.observe(lambda change: reveal(self._listing, change.new), "value")

    def _arrange(self, controls: Sequence[ui.Widget], body: Sequence[ui.Widget]) -> None:
        self.children = [*controls, self._message, *body, self._warnings, self._show_code, self._listing]

    def _refresh(self) -> None:
        """Bring the figure, the table and the code up to date with the controls."""

    def _change(self, action: Callable[..., object] | None = None, *arguments: Any) -> None:
        """Do `action`, then refresh, under the busy sign. Controls that either of them sets start no second refresh."""
        if self._working:
            return
        self._working, self.error = True, ""
        self.add_class("wb-busy")
        try:
            if action:
                action(*arguments)
            self._refresh()
        except WorkbenchError as error:
            self.error = str(error)
        except KeyboardInterrupt:
            self.error = "Interrupted, so the last change has not been answered."
        except Exception as error:
            self.error = f"The workbench failed ({type(error).__name__}: {error}). The log console has the details."
            raise
        finally:
            self._working = False
            self.remove_class("wb-busy")
            self._message.value = f'<div class="wb-error" role="alert">{escape(self.error)}</div>'
            reveal(self._message, self.error)

    def _watch(self, *controls: ui.Widget, then: Callable[[], object] | None = None) -> None:
        for control in controls:
            control.observe(lambda _: self._change(then), "value")

    def _button(self, label: str, action: Callable[[], object], **options: Any) -> ui.Button:
        button = ui.Button(description=label, **options)
        button.on_click(lambda _: self._change(action))
        return button

    def _explain(self, lines: Sequence[str], warnings: Sequence[str] = ()) -> None:
        self.code = "\n".join(["import workbench as wb", *filter(None, lines)])
        self._listing.value = f"<pre>{escape(self.code)}</pre>"
        self._warnings.value = warnings_html(warnings)
        reveal(self._warnings, warnings)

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


def facts_html(facts: Mapping[str, object]) -> str:
    """Labelled values in a strip, without those that are None."""
    items = (
        f"<div><small>{escape(label)}</small><b>{escape(str(value))}</b></div>"
        for label, value in facts.items()
        if value is not None
    )
    return f'<div class="wb-facts">{"".join(items)}</div>'


def call(function: str, *arguments: str, **options: object) -> str:
    """The text of a call. `arguments` are code; `options` are values, left out if None."""
    return f"wb.{function}({arguments_text(*arguments, **options)})"


def arguments_text(*arguments: str, **options: object) -> str:
    return ", ".join([*arguments, *(f"{name}={value!r}" for name, value in options.items() if value is not None)])

"""Controls that ipywidgets lacks: text with completions, a list of names, a choice of "all", and large uploads."""

from collections.abc import Callable, Iterable
from typing import Any

import anywidget
import ipywidgets as ui
import polars as pl
import traitlets
from traitlets.utils.bunch import Bunch

from workbench.limits import LIMITS
from workbench.routing.routers import ROUTERS
from workbench.widgets.parts import shipped

COMPLETIONS_SENT = 60
OFFERED_ROUTINGS = [name for name in sorted(ROUTERS) if name != "configured"]
Completer = Callable[[str], pl.DataFrame]
"""Gives each `name` that a typed text may go on to be, with a `note` on it."""


def containing(names: Iterable[str] | pl.Series, text: str, notes: pl.Series | None = None) -> pl.DataFrame:
    """The names that, with their notes, hold each word of a text in any letter case. Those that start so are first."""
    offers = pl.DataFrame({"name": pl.Series(names, dtype=pl.String)})
    offers = offers.with_columns(note=pl.lit("") if notes is None else notes.fill_null(""))
    wanted, name = text.strip().lower(), pl.col("name").str.to_lowercase()
    both = pl.concat_str("name", "note", separator=" ").str.to_lowercase()
    found = offers.filter(True, *(both.str.contains(word, literal=True) for word in wanted.split()))
    return found.sort(name != wanted, ~name.str.starts_with(wanted), maintain_order=True)


class _Completing(anywidget.AnyWidget):
    _esm = shipped("ask.js", "entry.js")
    description = traitlets.Unicode().tag(sync=True)
    placeholder = traitlets.Unicode().tag(sync=True)

    def __init__(self, description: str, placeholder: str, complete: Completer, width_px: int) -> None:
        super().__init__(description=description, placeholder=placeholder, layout={"flex": f"1 1 {width_px}px"})
        self._complete = complete
        self.on_msg(self._receive)

    def _receive(self, _: object, message: dict[str, str], buffers: object) -> None:
        if "typed" in message:
            found = self._complete(message["typed"])
            self.send({**message, "offers": found.head(COMPLETIONS_SENT).rows(), "count": len(found)})
        else:
            self._take(message)

    def _take(self, message: dict[str, str]) -> None:
        raise NotImplementedError


class _Repeatable(traitlets.Unicode):
    """Tells its observers of every assignment, as Enter on the same text asks for the same thing again."""

    def set(self, obj: traitlets.HasTraits, value: Any) -> None:
        repeated = obj.trait_has_value("value") and self.get(obj) == value
        super().set(obj, value)
        if repeated:
            obj.notify_change(Bunch(name="value", old=value, new=value, owner=obj, type="change"))


class Entry(_Completing):
    """A line of text that is taken on Enter, or on leaving it changed."""

    value = _Repeatable().tag(sync=True)

    def _take(self, message: dict[str, str]) -> None:
        self.value = message["entered"]


class NameList(_Completing):
    """Several names. Enter adds what was typed, as `spell` writes it."""

    value = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(
        self, description: str, placeholder: str, complete: Completer, spell: Callable[[str], str], width_px: int
    ) -> None:
        super().__init__(description, placeholder, complete, width_px)
        self._spell = spell

    def _take(self, message: dict[str, str]) -> None:
        if "removed" in message:
            self.value = [name for name in self.value if name != message["removed"]]
        elif text := message["entered"].strip():
            self.value = list(dict.fromkeys([*self.value, self._spell(text)]))


class Choice(ui.Dropdown):
    """A dropdown whose first option may have the value None, which ipywidgets would show as a blank."""

    def __init__(self, description: str, options: Iterable[Any]) -> None:
        super().__init__(description=description, options=list(options), layout={"width": "auto"})

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, 0 if name == "index" and value is None and self.options else value)


class Upload(anywidget.AnyWidget):
    """A button that sends a file in pieces, since Jupyter drops the connection on a message of over 10 MB.

    `value` holds the last file as in `ipywidgets.FileUpload`. One past the limit on files comes with no content.
    """

    _esm = shipped("ask.js", "upload.js")
    value = traitlets.Tuple()

    def __init__(self) -> None:
        super().__init__()
        self._content = bytearray()
        self.on_msg(self._receive)

    def _receive(self, _: object, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if message["offset"] == 0:
            self._content = bytearray()
        too_large = message["size"] > LIMITS.file_bytes
        if buffers and not too_large:
            self._content += buffers[0]
        done = too_large or len(self._content) >= message["size"]
        self.send({"offset": None if done else len(self._content)})
        if done:
            self.value = ({"name": message["name"], "size": message["size"], "content": memoryview(self._content)},)

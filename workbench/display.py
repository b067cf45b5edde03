"""Short notebook displays, and progress bars."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from html import escape
from typing import Any

import polars as pl
from tqdm import tqdm

from workbench.notices import Notice, merged, with_hint
from workbench.wording import counted

ROWS_SHOWN = 12
NOTICES_SHOWN = 12
ITEMS_SHOWN = 4

Watcher = Callable[[str, float], None]
"""Gets the label of the work in hand, and the share of it that is done."""

_WATCHING: ContextVar[tuple[tuple[threading.Event, ...], Watcher | None]] = ContextVar("watching", default=((), None))
_OUTER_BAR: ContextVar["_Bar | None"] = ContextVar("outer bar", default=None)


def summary_html(title: str, facts: str, table: pl.DataFrame | None = None, notices: Sequence[str] = ()) -> str:
    """A title, one line of facts, the head of a table and the notices. All text is escaped."""
    parts = [f"<p><b>{escape(title)}</b>: {escape(facts)}</p>"]
    if table is not None and table.height:
        header = "".join(f"<th>{escape(name)}</th>" for name in table.columns)
        rows = (
            "".join(f"<td>{escape(format_cell(cell))}</td>" for cell in row) for row in table.head(ROWS_SHOWN).rows()
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        parts.append(f'<table style="margin-left:0"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>')
        if table.height > ROWS_SHOWN:
            parts.append(f"<p>and {counted(table.height - ROWS_SHOWN, 'more row')}</p>")
    return "".join(parts) + notices_html(notices)


def notices_html(notices: Sequence[str]) -> str:
    """The warnings, in view, and the assumptions, folded. All text is escaped."""
    warnings = [notice for notice in merged(notices) if not notice.is_assumption]
    assumptions = [notice for notice in merged(notices) if notice.is_assumption]
    return _list_html(warnings, "warning", "<details open>") + _list_html(assumptions, "assumption", "<details>")


def _list_html(notices: list[Notice], noun: str, opening: str) -> str:
    if not notices:
        return ""
    items = "".join(f"<li>{escape(with_hint(notice))}</li>" for notice in notices[:NOTICES_SHOWN])
    more = f"<li>and more, in <code>.{noun}s</code></li>" if len(notices) > NOTICES_SHOWN else ""
    return f"{opening}<summary>{counted(len(notices), noun)}</summary><ul>{items}{more}</ul></details>"


def format_cell(cell: object) -> str:
    """A table's cell as people read it. This is text, not markup."""
    if isinstance(cell, datetime):
        return f"{cell:%Y-%m-%d %H:%M:%S}"
    if isinstance(cell, list):
        return ", ".join(map(format_cell, cell[:ITEMS_SHOWN])) + ", …" * (len(cell) > ITEMS_SHOWN)
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    return "" if cell is None else str(cell)


def progress_bar(total: int | None, label: str, unit: str, *, show: bool = True) -> Any:
    """A tqdm bar that appears only once the work has lasted a second. It is text, which a saved notebook can keep."""
    return _Bar(total, label, unit, show)


@contextmanager
def stopping_on(stop: threading.Event, watcher: Watcher | None = None) -> Iterator[None]:
    """Once `stop` is set, work in the block ends at its next report of progress: Ctrl-C for a thread.

    A `watcher` gets those reports in place of the bars.
    """
    stops, outer_watcher = _WATCHING.get()
    token = _WATCHING.set(((*stops, stop), watcher or outer_watcher))
    try:
        yield
    finally:
        _WATCHING.reset(token)


def check_not_stopped() -> None:
    if any(stop.is_set() for stop in _WATCHING.get()[0]):
        raise Stopped


class Stopped(KeyboardInterrupt):
    """No error of the input's, so nothing that turns errors into rows may catch it."""


class _Bar(tqdm):
    """Only the outermost is shown. Those inside it keep its clock going."""

    def __init__(self, total: int | None, label: str, unit: str, show: bool) -> None:
        self._label, self._done, self._outer, self._watcher = label, 0.0, _OUTER_BAR.get(), _WATCHING.get()[1]
        self._leads = show and self._outer is None
        is_printed = self._leads and self._watcher is None
        super().__init__(total=total, desc=label, unit=unit, delay=1, miniters=0, leave=False, disable=not is_printed)

    def __enter__(self) -> "_Bar":
        self.update(0)
        if self._leads:
            _OUTER_BAR.set(self)
        return self

    def __exit__(self, *failure: Any) -> None:
        if self._leads:
            _OUTER_BAR.set(None)
        self.close()

    def update(self, n: float = 1) -> bool | None:
        check_not_stopped()
        self._done += n
        if self._outer is not None:
            self._outer.update(0)
        if self._leads and self._watcher is not None:
            self._watcher(self._label, self._done / self.total if self.total else 0.0)
        return super().update(n)

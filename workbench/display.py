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

Watcher = Callable[[str | None, float], None]
"""Gets the label of work that is starting, or else None, and the share of it that is done."""

_WATCHING: ContextVar[tuple[threading.Event | None, Watcher | None]] = ContextVar("watching", default=(None, None))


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
    token = _WATCHING.set((stop, watcher))
    try:
        yield
    finally:
        _WATCHING.reset(token)


def check_not_stopped() -> None:
    stop, _ = _WATCHING.get()
    if stop is not None and stop.is_set():
        raise Stopped


class Stopped(KeyboardInterrupt):
    """No error of the input's, so nothing that turns errors into rows may catch it."""


class _Bar(tqdm):
    def __init__(self, total: int | None, label: str, unit: str, show: bool) -> None:
        self._watcher = _WATCHING.get()[1]
        self._done = 0.0
        super().__init__(
            total=total, desc=label, unit=unit, delay=1, leave=False, disable=not show or bool(self._watcher)
        )
        self._report(label)

    def update(self, n: float = 1) -> bool | None:
        self._done += n
        self._report(None)
        return super().update(n)

    def _report(self, starting: str | None) -> None:
        check_not_stopped()
        if self._watcher is not None:
            self._watcher(starting, self._done / self.total if self.total else 0.0)

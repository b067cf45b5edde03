"""Short notebook displays, and progress bars."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from html import escape
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError
from workbench.notices import Notice, merged, with_hint
from workbench.wording import counted

ROWS_SHOWN = 12
NOTICES_SHOWN = 12
ITEMS_SHOWN = 4

_STOP: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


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
    """A tqdm bar that appears only once the work has lasted a few seconds."""
    return _bar_class()(total=total, desc=label, unit=unit, delay=3, leave=False, disable=not show)


@contextmanager
def stopping_on(stop: threading.Event) -> Iterator[None]:
    """Once `stop` is set, work in the block ends at its next report of progress: Ctrl-C for a thread."""
    token = _STOP.set(stop)
    try:
        yield
    finally:
        _STOP.reset(token)


@cache
def _bar_class() -> type:
    from tqdm.auto import tqdm  # Slow to import: it probes for a notebook.

    class Bar(tqdm):
        def update(self, n: float = 1) -> bool | None:
            if (stop := _STOP.get()) and stop.is_set():
                raise WorkbenchError("The work was stopped.")
            return super().update(n)

    return Bar

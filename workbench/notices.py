"""What an answer assumed, and what about its input is worth acting on."""

import inspect
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Self


class Notice(str):
    """One item of `assumptions` or `warnings`: a sentence, which also has a code and a hint.

    Args:
        text: What was assumed or found.
        code: Its kind, such as `"shared-gpus"`. The wording may change between releases, but the code does not.
        hint: What to pass or do about it; empty if nothing can be done.
        is_assumption: True if it holds for every run of its kind, and False for a warning about this input.

    >>> result = wb.simulate(wb.clos(4, 4), wb.all_reduce(4, "1GB"))
    >>> result.warnings, result.assumptions[0].code
    ([], 'flow-model')
    """

    code: str
    hint: str
    is_assumption: bool

    def __new__(cls, text: str, code: str = "note", hint: str = "", is_assumption: bool = False) -> Self:
        notice = super().__new__(cls, text)
        notice.code = code
        notice.hint = hint
        notice.is_assumption = is_assumption
        return notice


class WorkbenchWarning(UserWarning):
    """The category of the Python warnings that a function raises if it returns a bare table.

    Args:
        notice: The warning, which stays at hand as `notice`, with its `code` and `hint`.

    >>> str(wb.WorkbenchWarning(wb.Notice("Two jobs share GPUs.", "shared-gpus", "Give each its ranks.")))
    'Two jobs share GPUs. Give each its ranks.'
    """

    def __init__(self, notice: Notice) -> None:
        super().__init__(notice)
        self.notice = notice

    def __str__(self) -> str:
        return with_hint(self.notice)


class Noted:
    """Sorts an object's `notices` into its two public lists."""

    notices: tuple[Notice, ...]

    @property
    def assumptions(self) -> list[Notice]:
        """What is always true of such an answer. Each is text, with a `code` and a `hint`."""
        return [notice for notice in merged(self.notices) if notice.is_assumption]

    @property
    def warnings(self) -> list[Notice]:
        """What is wrong or doubtful in this input, and worth acting on. Each is text, with a `code` and a `hint`."""
        return [notice for notice in merged(self.notices) if not notice.is_assumption]


def assumption(code: str, text: str, hint: str = "") -> Notice:
    return Notice(text, code, hint, is_assumption=True)


def warning(code: str, text: str, hint: str = "") -> Notice:
    return Notice(text, code, hint)


def merged(*groups: Iterable[str]) -> tuple[Notice, ...]:
    """Each notice once, in order. Plain text, as a user may give, becomes a warning."""
    return tuple(dict.fromkeys(as_notice(text) for group in groups for text in group))


def as_notice(text: str) -> Notice:
    return text if isinstance(text, Notice) else Notice(text)


def with_hint(notice: Notice) -> str:
    return f"{notice} {notice.hint}".strip()


_GATHERED: ContextVar[list[Notice] | None] = ContextVar("gathered", default=None)


@contextmanager
def gathering_warnings() -> Iterator[list[Notice]]:
    """For a report or a widget, which shows them itself. Unlike Python's filters, this leaves other threads alone."""
    gathered: list[Notice] = []
    token = _GATHERED.set(gathered)
    try:
        yield gathered
    finally:
        _GATHERED.reset(token)


def raise_warnings(notices: Iterable[str]) -> None:
    """For a function whose answer has no `warnings`. They point at the user's line, however deep this call is."""
    to_raise = [notice for notice in merged(notices) if not notice.is_assumption]
    if (gathered := _GATHERED.get()) is not None:
        gathered += to_raise
        return
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    ours = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("workbench."), frames)
    level = 1 + len(list(ours))
    for notice in to_raise:
        warnings.warn(WorkbenchWarning(notice), stacklevel=level)

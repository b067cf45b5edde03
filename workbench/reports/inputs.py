"""Knows what an input of a report is by its content."""

import os
import re
from pathlib import Path

from workbench.errors import LimitError, WorkbenchError
from workbench.files import PathLike, read_text
from workbench.formats.fabrics import is_onex_file
from workbench.formats.sacct import read_sacct
from workbench.formats.yunikorn.reader import read_yunikorn
from workbench.scheduler.history import SchedulerHistory, check_history

# Keys that only one kind of file has.
_MARKS = {
    "study": r"^[ \t{]{0,9}[\"']?study[\"']? *:",
    "topology diff": r"(?:(?:added|removed|changed) links|topoconfig link|current topology link)\W\s*:",
    "SHARP jobs": r"\W(?:ANs|num_rails|num_guids)\W\s*:",
    "SHARP reservations": r"\Wguids\W\s*:",
}
_SACCT_HEADER = r'(?:^|[|,;\t])[ "]*job[_ ]?id(?:raw)?[ "]*[|,;\t]'


def role_of(path: PathLike) -> str:
    """One of the keys of `_MARKS`, `"fabric"` or `"scheduler history"`."""
    if Path(path).expanduser().is_dir():
        return "scheduler history"
    text = read_text(path)
    if text.strip() in ("", "{}", "[]"):
        raise WorkbenchError(f"{path} is empty, so there is nothing to report. Check how it was saved.")
    if role := next((role for role, mark in _MARKS.items() if _shows(mark, text)), None):
        return role
    try:
        is_onex_file(path)  # It raises unless the file is a fabric of some format.
        return "fabric"
    except LimitError:
        raise
    except WorkbenchError as as_fabric:
        try:
            read_history(path)
            return "scheduler history"
        except WorkbenchError as as_history:
            raise WorkbenchError(
                f"{path} is nothing that a report is made from. A study file starts with 'study: 1'.\n"
                f"As a fabric: {as_fabric}\nAs a scheduler history: {as_history}"
            ) from None


def read_history(source: SchedulerHistory | PathLike, timezone: str | None = None) -> SchedulerHistory:
    """A history from Slurm's accounting or from YuniKorn's files."""
    if not isinstance(source, str | os.PathLike):
        check_history(source)
        return source
    if not Path(source).expanduser().is_dir() and _shows(_SACCT_HEADER, read_text(source)[:10_000]):
        return read_sacct(source, timezone=timezone)
    return read_yunikorn(source)


def _shows(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE) is not None

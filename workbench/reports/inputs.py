"""The kinds of input that several reports take."""

import os
from pathlib import Path

from workbench.files import PathLike
from workbench.formats.fabrics import is_onex_file
from workbench.formats.sacct import read_sacct
from workbench.formats.yunikorn.reader import read_yunikorn
from workbench.reports.recipe import Candidate, Role, marked
from workbench.scheduler.history import SchedulerHistory, check_history

_SACCT_HEADER = r'\A[\s\S]{0,10000}?(?:^|[|,;\t])[ "]*job[_ ]?id(?:raw)?[ "]*[|,;\t]'


def read_history(source: SchedulerHistory | PathLike, timezone: str | None = None) -> SchedulerHistory:
    """A history from Slurm's accounting or from YuniKorn's files."""
    if not isinstance(source, str | os.PathLike):
        check_history(source)
        return source
    if Candidate(Path(source).expanduser()).shows(_SACCT_HEADER):
        return read_sacct(source, timezone=timezone)
    return read_yunikorn(source)


def _is_fabric(candidate: Candidate) -> bool:
    is_onex_file(candidate.path)  # It raises unless the file is a fabric of some format.
    return True


def _is_history(candidate: Candidate) -> bool:
    return candidate.path.is_dir() or read_history(candidate.path) is not None


FABRIC = Role("fabric", _is_fabric, unmarked=True)
HISTORY = Role("scheduler history", _is_history, unmarked=True)
SHARP_JOBS = marked("SHARP jobs", r"\W(?:ANs|num_rails|num_guids)\W\s*:")

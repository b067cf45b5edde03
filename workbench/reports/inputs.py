"""The kinds of input that several reports take."""

import os

from workbench.files import PathLike
from workbench.formats import format as formats
from workbench.formats import histories
from workbench.formats.format import Content, is_folder
from workbench.formats.registry import identify
from workbench.formats.workloads import is_workload_file
from workbench.reports.recipe import Role, Slot
from workbench.scheduler.history import SchedulerHistory, check_history

FABRIC = Role(formats.FABRIC)
HISTORY = Role(formats.HISTORY)
SHARP_JOBS = Role(formats.SHARP_JOBS)
WORKLOAD = Role("workload", lambda candidate: is_workload_file(candidate.path))
WORKLOAD_SLOT = Slot("workload", (WORKLOAD,), needed=False, many=True)
"""A training file, or a trace's files. The report's function gets them as `read_job` takes them."""


def read_history(source: SchedulerHistory | PathLike, timezone: str | None = None) -> SchedulerHistory:
    """A history from Slurm's accounting or from YuniKorn's files."""
    if not isinstance(source, str | os.PathLike):
        check_history(source)
        return source
    if not is_folder(source):
        identify(Content.of(source), HISTORY.name)  # It says what a file of another kind is.
    return histories.read_history(source, timezone=timezone)

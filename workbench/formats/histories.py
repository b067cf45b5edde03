"""A scheduler's history from files of either scheduler."""

import os

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.formats.format import HISTORY, Content, is_folder
from workbench.formats.registry import formats_in, identify
from workbench.formats.sacct import read_sacct
from workbench.formats.yunikorn.reader import read_yunikorn
from workbench.scheduler.history import SchedulerHistory, check_history


def as_history(source: SchedulerHistory | PathLike, timezone: str | None = None) -> SchedulerHistory:
    if isinstance(source, str | os.PathLike):
        return read_history(source, timezone=timezone)
    check_history(source)
    return source


def read_history(*paths: PathLike, timezone: str | None = None) -> SchedulerHistory:
    """`read_sacct` or `read_yunikorn`, whichever the files and folders are for. `timezone` is that of sacct's times."""
    exports = [_sacct_exports(path) for path in paths]
    if not any(exports):
        return read_yunikorn(*paths)
    if not all(exports):
        raise WorkbenchError(f"{next(filter(None, exports))[0]} is Slurm's and others are not. Give one scheduler's.")
    return read_sacct(*(file for files in exports for file in files), timezone=timezone)


def _sacct_exports(path: PathLike) -> list[PathLike]:
    """The file, or a folder's exports in order of name. A folder is YuniKorn's if its first history is."""
    exports: list[PathLike] = []
    for file, found in formats_in(path, HISTORY) if is_folder(path) else [(path, identify(Content.of(path), HISTORY))]:
        if found and found.read is read_sacct:
            exports.append(file)
        elif found and found.role == HISTORY and not exports:
            break
    return exports

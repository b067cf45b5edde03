"""A scheduler's history from files of either scheduler."""

from pathlib import Path

from workbench.errors import LimitError, WorkbenchError
from workbench.files import PathLike
from workbench.formats.format import HISTORY, Content, Format, files_of, is_folder
from workbench.formats.registry import find_format
from workbench.formats.sacct import read_sacct
from workbench.formats.yunikorn.reader import read_yunikorn
from workbench.formats.yunikorn.recording import MARKER
from workbench.scheduler.history import SchedulerHistory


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
    if is_folder(path) and any(Path(path).expanduser().rglob(MARKER)):
        return []
    exports: list[PathLike] = []
    for file in files_of(path):
        found = _format_of(file)
        if found and found.read is read_sacct:
            exports.append(file)
        elif found and found.role == HISTORY and not exports:
            break
    return exports


def _format_of(file: PathLike) -> Format | None:
    """None for a file that cannot be read, which the scheduler's own reader explains."""
    try:
        return find_format(Content.of(file), HISTORY)
    except LimitError:
        raise
    except WorkbenchError:
        return None

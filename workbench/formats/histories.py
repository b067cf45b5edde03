"""A scheduler's history from files of either scheduler."""

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.formats.format import HISTORY, Content, is_folder
from workbench.formats.registry import find_format
from workbench.formats.sacct import read_sacct
from workbench.formats.yunikorn.reader import read_yunikorn
from workbench.scheduler.history import SchedulerHistory


def read_history(*paths: PathLike, timezone: str | None = None) -> SchedulerHistory:
    """`read_sacct` or `read_yunikorn`, whichever the files are for. `timezone` is that of sacct's times."""
    from_slurm = [_is_sacct(path) for path in paths]
    if any(from_slurm) and not all(from_slurm):
        raise WorkbenchError(f"{paths[from_slurm.index(True)]} is Slurm's and the rest are not. Give one scheduler's.")
    return read_sacct(*paths, timezone=timezone) if any(from_slurm) else read_yunikorn(*paths)


def _is_sacct(path: PathLike) -> bool:
    found = None if is_folder(path) else find_format(Content.of(path), HISTORY)
    return found is not None and found.read is read_sacct

"""Reads files, folders and recordings into one history."""

import re
from datetime import datetime
from pathlib import Path

from workbench.errors import LimitError, WorkbenchError
from workbench.files import PathLike, as_path, is_path, read_text
from workbench.formats.format import HISTORY, Format, is_folder
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.recording import MARKER, list_parts, read_part
from workbench.formats.yunikorn.responses import read_response
from workbench.scheduler.history import Moment, SchedulerHistory, as_time

Period = tuple[datetime | None, datetime | None]


def read_yunikorn(
    *paths: PathLike, start: Moment | None = None, end: Moment | None = None, config_version: str | None = None
) -> SchedulerHistory:
    """Read one YuniKorn scheduler's responses, state dumps, queue configs or recordings, from 0.12 to 1.9.

    Args:
        paths: Files, gzipped or not, and folders. A file in a folder that cannot be read is a warning.
        start, end: Keep one period, as `history.filter` does. Only that part of a recording is loaded.
        config_version: The release that queue configs were written for, such as `"0.12"` or `"1.9"`. A bare
            `vcore: 10` is 10 millicores in 0.12 and 10 cores since; by default the sizes decide, with a warning.

    Returns:
        The history, as tables of applications, allocations, queues, nodes and more.

    Example:
        >>> wb.read_yunikorn("data/scheduler/week", end="2025-03-04")
        <SchedulerHistory 'week': 56 applications, 6 queues, 32 nodes, 2025-03-03 00:00 to 2025-03-04 00:00 UTC>
    """
    if not paths or not all(map(is_path, paths)):
        raise WorkbenchError("Give the paths of files or folders, as in wb.read_yunikorn('dumps') or (*paths).")
    if config_version is not None and not re.match(r"[0-9]+\.[0-9]+", str(config_version)):
        raise WorkbenchError(f"config_version must be a release such as '0.12' or '1.9', not {config_version!r}.")
    seen = Observations(None if config_version is None else str(config_version))
    period = (None if start is None else as_time(start), None if end is None else as_time(end))
    for path in map(as_path, paths):
        if not is_folder(path):
            read_response(seen, read_text(path), str(path))
        elif not _read_folder(seen, path, period):
            reason = f" {seen.warnings[-1]}" if seen.warnings else ""
            raise WorkbenchError(f"{path} holds no YuniKorn response or recording. Check the path.{reason}")
    history = seen.history(Path(paths[0]).name + (f" and {len(paths) - 1} more" if len(paths) > 1 else ""))
    return history.filter(*period) if any(period) else history


def _read_folder(seen: Observations, folder: Path, period: Period) -> bool:
    """Says whether anything was read."""
    if (folder / MARKER).exists():
        _read_recording(seen, folder, period)
        return True
    found = False
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir() and not path.is_symlink():
            found |= _read_folder(seen, path, period)
            continue
        try:
            read_response(seen, read_text(path), str(path))
            found = True
        except LimitError:
            raise
        except WorkbenchError as error:
            seen.warn("skipped-file", f"a file was not read to its end. {error}", source=str(folder))
    return found


def _read_recording(seen: Observations, folder: Path, period: Period) -> None:
    """A running recorder may compact parts as they are read, so list them again until none is new."""
    tried: set[Path] = set()
    while parts := [part for part in list_parts(folder, *period) if part not in tried]:
        tried.update(parts)
        for part in parts:
            try:
                seen.add_tables(read_part(part))
            except OSError as error:
                if part.exists():
                    raise WorkbenchError(f"Cannot read {part}: {error}. Check its files.") from None


_MARK = (
    r'"(?:applicationID|nodeID|queuename|clusterName|totalApplications|totalContainers|timestampNano|InstanceUUID'
    r'|HealthChecks|partitionName|lastStateTransitionTime|userName|groupName)"\s*:'
    r'|"partitions"\s*:\s*(?:\[\s*[^"\s]|[^\[\s])'  # Other tools list plain names under this key.
    r"|^\s*partitions:|queues\.yaml(?:\.gz)?\W?:|^(?:# TYPE )?yunikorn_\w|^goroutine \d+ \["
)
YUNIKORN = Format("YuniKorn's responses, state dumps and queue configs", HISTORY, _MARK, read_yunikorn)
FORMATS = (YUNIKORN,)

"""Every file format, and how a file's format is told from its content. A new format is a module and a line here."""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

from workbench.errors import LimitError, WorkbenchError, some
from workbench.files import PathLike, as_path
from workbench.formats import format as roles
from workbench.formats.format import Content, Format, files_of, is_folder
from workbench.formats.yunikorn.reader import YUNIKORN
from workbench.formats.yunikorn.recording import MARKER

_MODULES = (
    "fabric_documents",
    "infiniband.ibnetdiscover",
    "infiniband.iblinkinfo",
    "infiniband.subnet_list",
    "infiniband.net_dump",
    "infiniband.topoconfig",
    "infiniband.ufm_resources",
    "slurm.topology",
    "cabling.lldp",
    "cabling.netbox",
    "cabling.labs",
    "cabling.dot",
    "cabling.graphml",
    "cabling.graphs",
    "cabling.cable_list",
    "infiniband.forwarding_dump",
    "infiniband.topo_diff",
    "infiniband.sharp",
    "counters.perfquery",
    "counters.ibqueryerrors",
    "counters.ufm_telemetry",
    "counters.prometheus",
    "nccl",
    "nccl_topology",
    "sacct",
    "job_table",
    "yunikorn.reader",
    "requests",
    "workloads",
    "unread",
)
_READERS = {
    roles.FABRIC: "read_fabric",
    roles.COUNTERS: "read_counters",
    roles.HOST_TOPOLOGY: "fill_hosts",
    roles.JOB_TABLE: "schedule",
    roles.TRACE: "read_trace",
    roles.TRAINING: "read_training_step",
    roles.CATALOG: "read_catalog",
    roles.STUDY: "make_report",
}
_OPENS_AS_JSON = r'\s*(?:\[\s*[{"]|\{\s*["\u201c])'


@cache
def formats() -> tuple[Format, ...]:
    return tuple(one for module in _MODULES for one in import_module(f"workbench.formats.{module}").FORMATS)


def role_of(path: PathLike) -> str:
    """What a file holds. A folder is a trace, one fabric's parts, or a scheduler's history if it holds no more."""
    if not is_folder(path):
        return identify(Content.of(path)).role
    found_formats = set()
    for file, found in formats_in(path):
        if found and found.role == roles.TRACE and file.parent == as_path(path):
            return roles.TRACE
        if found and not found.advice:
            found_formats.add(found)
    if len(found_formats) == 1 and next(iter(found_formats)).comes_in_parts:
        return roles.FABRIC
    found_roles = {one.role for one in found_formats}
    return roles.FOLDER if found_roles - {roles.HISTORY, roles.TRAINING, roles.CATALOG, roles.STUDY} else roles.HISTORY


def workload_role(path: PathLike) -> str | None:
    """`TRACE` or `TRAINING` for such a file or folder, and None for any other."""
    if is_folder(path):
        return roles.TRACE if role_of(path) == roles.TRACE else None
    found = find_format(Content.of(path), roles.TRAINING)
    return found.role if found and found.role in (roles.TRACE, roles.TRAINING) else None


def formats_in(folder: PathLike, role: str | None = None) -> Iterator[tuple[Path, Format | None]]:
    """Each recording in and below a folder, then each other file, with its format; None if unknown or damaged."""
    recordings = sorted(marker.parent for marker in as_path(folder).rglob(MARKER))
    yield from ((recording, YUNIKORN) for recording in recordings)
    found = None
    for file in map(Path, files_of(folder)):
        if not any(recording in file.parents for recording in recordings):
            try:
                found = find_format(Content.of(file), role, found)
            except LimitError:
                raise
            except WorkbenchError:
                found = None
            yield file, found


def identify(content: Content, role: str | None = None) -> Format:
    """The format of a text, which must be one that is read, and of `role` if that is given."""
    source = content.source
    found = find_format(content, role)
    if found is None and content.text.strip() in ("", "{}", "[]"):
        raise WorkbenchError(f"{source} is empty. {_formats_read(role)}")
    if found is None:
        problem = "does not describe a fabric" if role == roles.FABRIC else "cannot be read"
        raise WorkbenchError(f"{source} {problem}{_top_level_keys(content)}. {_formats_read(role)}")
    if found.advice:
        raise WorkbenchError(f"{source} is {found.name}, which is not read. {found.advice}")
    if role not in (None, found.role):
        reader = _READERS.get(found.role) or found.reader.__name__
        raise WorkbenchError(f"{source} is {found.name}: read it with wb.{reader}. {_formats_read(role)}")
    return found


def find_format(content: Content, role: str | None = None, last: Format | None = None) -> Format | None:
    """The format with the most marks in the whole text, and by preference one of `role`.

    A text that is plainly meant as JSON or YAML of some format, but is damaged, raises its syntax error. `last` is the
    format of the file before: trying that first saves most of the time on a folder of a thousand parts.
    """
    if last is not None and last.comes_in_parts and last.matches(content):
        return last
    if decided := next((one for one in formats() if one.is_decisive and one.matches(content)), None):
        return decided
    marks = {one: one.matches(content) for one in formats() if not one.is_decisive}

    def preference(one: Format) -> tuple[bool, bool, bool, int]:
        return not marks[one], role not in (None, one.role), one.accepts is not None, -marks[one]

    damage = None
    for one in sorted(marks, key=preference):
        if one.accepts is None:
            if marks[one]:
                return one
        elif damage is None:
            try:
                if one.accepts(content.tree):
                    return one
            except LimitError:
                raise
            except WorkbenchError as error:
                damage = error
    if damage and (any(marks.values()) or re.match(_OPENS_AS_JSON, content.text)):
        raise damage
    return None


def _formats_read(role: str | None) -> str:
    names = [one.name for one in formats() if not one.advice and role in (None, one.role)]
    return f"The formats read{' here' if role else ''} are: {'; '.join(names)}."


def _top_level_keys(content: Content) -> str:
    try:
        tree = content.tree
    except WorkbenchError:
        return ": its format is unknown"
    if not isinstance(tree, dict) or not tree:
        return ": its format is unknown"
    return f": its top-level keys are {some(f'{key!s:.40}' for key in tree)}"

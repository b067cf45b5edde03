"""Every file format, and how a file's format is told from its content. A new format is a module and a line here."""

import re
from functools import cache
from importlib import import_module

from workbench.errors import LimitError, WorkbenchError, some
from workbench.files import PathLike
from workbench.formats.format import COUNTERS, FABRIC, HOST_TOPOLOGY, Content, Format

_MODULES = (
    "fabric_documents",
    "infiniband.ibnetdiscover",
    "infiniband.iblinkinfo",
    "infiniband.subnet_list",
    "infiniband.net_dump",
    "infiniband.topoconfig",
    "infiniband.ufm_resources",
    "slurm.topology",
    "infiniband.forwarding_dump",
    "infiniband.topo_diff",
    "infiniband.sharp",
    "counters.perfquery",
    "counters.ibqueryerrors",
    "counters.ufm_telemetry",
    "nccl",
    "nccl_topology",
    "sacct",
    "yunikorn.reader",
    "unread",
)
_READERS = {FABRIC: "read_fabric", COUNTERS: "read_counters", HOST_TOPOLOGY: "fill_hosts"}
_OPENS_AS_JSON = r'\s*(?:\[\s*[{"]|\{\s*["\u201c])'


@cache
def formats() -> tuple[Format, ...]:
    return tuple(one for module in _MODULES for one in import_module(f"workbench.formats.{module}").FORMATS)


def identify_file(path: PathLike) -> Format:
    """`identify` for a file of any role."""
    return identify(Content.of(path))


def identify(content: Content, role: str | None = None) -> Format:
    """The format of a text, which must be one that is read, and of `role` if that is given."""
    source = content.source
    if not content.text.strip():
        raise WorkbenchError(f"{source} is empty. {_formats_read(role)}")
    found = find_format(content, role)
    if found is None:
        problem = "does not describe a fabric" if role == FABRIC else "cannot be read"
        raise WorkbenchError(f"{source} {problem}{_top_level_keys(content)}. {_formats_read(role)}")
    if found.read is None:
        raise WorkbenchError(f"{source} is {found.name}, which is not read. {found.advice}")
    if role not in (None, found.role):
        reader = _READERS.get(found.role, found.read.__name__)
        raise WorkbenchError(f"{source} is {found.name}: read it with wb.{reader}. {_formats_read(role)}")
    return found


def find_format(content: Content, role: str | None = None) -> Format | None:
    """The format with the most marks in the whole text, and by preference one of `role`.

    A text that is plainly meant as JSON or YAML of some format, but is damaged, raises its syntax error.
    """
    marks = {one: content.count(one.mark) for one in formats()}

    def preference(one: Format) -> tuple[bool, bool, bool, int]:
        return not marks[one], role not in (None, one.role), one.accepts is not None, -marks[one]

    damage = None
    for one in sorted(formats(), key=preference):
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
    names = [one.name for one in formats() if one.read and role in (None, one.role)]
    return f"The formats read{' here' if role else ''} are: {'; '.join(names)}."


def _top_level_keys(content: Content) -> str:
    try:
        tree = content.tree
    except WorkbenchError:
        return ": its format is unknown"
    if not isinstance(tree, dict) or not tree:
        return ": its format is unknown"
    return f": its top-level keys are {some(f'{key!s:.40}' for key in tree)}"

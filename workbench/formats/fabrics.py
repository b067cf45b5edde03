"""Reads a fabric from any supported files, known by their content, or from a table or a graph."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, choose, some
from workbench.fabric.core import Fabric
from workbench.fabric.networks import NETWORKS
from workbench.files import PathLike, is_path
from workbench.formats.cabling.cable_list import CABLE_LIST, is_inventory, read_inventory, read_table
from workbench.formats.cabling.graphs import read_networkx
from workbench.formats.cabling.lldp import LLDP
from workbench.formats.cabling.sheets import WORKBOOK_MARK, is_table
from workbench.formats.documents import collector_paused
from workbench.formats.fabric_documents import ONEX
from workbench.formats.format import FABRIC, Content, Format, files_of, is_folder
from workbench.formats.registry import find_format, identify
from workbench.notices import warning


def read_fabric(path: Any, *, network: str | None = None, **options: Any) -> Fabric:
    """A fabric from a config, Ethernet or InfiniBand cabling, Slurm's topology, a table of cables or a graph.

    Args:
        path: A file, gzipped or not, whose format is known by its content; a folder or list of the files that make one
            fabric, such as each switch's LLDP view; a dataframe with a row per cable; or a NetworkX graph.
        network: What the fabric is, as in `wb.Fabric`; by default what its format implies.
        options: What the format leaves unsaid. All take `link_gbps` and `latency_us`. Cabling takes `details`, a
            fabric or file that gives the names and rates which it lacks. Ethernet cabling takes `devices`, a table of
            roles or a dict such as `{"gpu*": "host"}`, and lists and graphs take `columns`, such as
            `{"source": "From"}`. UFM's links take the saved answers `ports` and `systems`. Slurm's topology takes
            `nics_per_host` and `oversubscription`.

    Returns:
        The fabric. Its `assumptions` and `warnings` list what was assumed or skipped.

    >>> wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
    <Fabric 'before.ibnetdiscover.txt' (infiniband): 32 endpoints on 32 hosts, 8 switches, 64 links>
    >>> wb.read_fabric({"host": ["a", "b"], "switch": ["leaf", "leaf"], "speed": ["400G", "400G"]})
    <Fabric 'table' (roce): 2 endpoints on 2 hosts, 1 switch, 2 links>
    """
    network = None if network is None else choose(network, NETWORKS, "network")
    options = {name: value for name, value in options.items() if value is not None}
    if not isinstance(options.get("details"), Fabric | None):
        options["details"] = read_fabric(options["details"])
    if "devices" in options and not _is_roles(options["devices"]):
        options["devices"] = read_inventory(options["devices"])
    if hasattr(path, "adj") and hasattr(path, "is_directed"):
        return read_networkx(path, network=network, **options)
    if is_table(path):
        return read_table(path, network=network, **options)
    given = list(path) if isinstance(path, list | tuple) else [path]
    if not given or not all(map(is_path, given)):
        raise WorkbenchError(f"Expected the path of a file, a table of cables or a graph, not {path!r:.60}.")
    with collector_paused():
        return _read_files(given, network, options)


def read_with_plan(path: Any, plan: Fabric | None, **options: Any) -> Fabric:
    """LLDP has no rates, and its own names for hosts' ports, so its views take those of the plan, if it fits."""
    if plan is not None and not plan.nodes["guid"].count() and _is_lldp(path):
        with suppress(WorkbenchError):  # The two share no device. Any other fault comes again below.
            return read_fabric(path, details=plan, **options)
    return read_fabric(path, **options)


def _is_lldp(path: Any) -> bool:
    """Whether a file, a folder or a list of them holds a view of LLDP's."""
    paths = filter(is_path, path if isinstance(path, list | tuple) else [path])
    return any(LLDP.matches(Content.of(file)) for file in files_of(*paths))


def _read_files(given: list[PathLike], network: str | None, options: dict[str, Any]) -> Fabric:
    found, contents, skipped = _one_view(given, has_columns="columns" in options)
    source = contents[0].source if len(contents) == 1 else str(Path(contents[0].source).absolute().parent)
    if found.joins_files:
        fabric = found.reader(contents, source, network=network, **options)
    elif found.takes_network:
        fabric = found.reader(contents[0], network=network, **options)
    else:
        fabric = found.reader(contents[0], **options)
    text = f"Skipped files that are unreadable or hold no cabling: {some(skipped, 8)}."
    notices = [warning("skipped-files", text)] if skipped else []
    return fabric.replace(network=network, warnings=notices) if notices or network else fabric


def _is_roles(devices: Any) -> bool:
    return isinstance(devices, Mapping) and all(isinstance(role, str) for role in devices.values())


def _one_view(given: list[PathLike], has_columns: bool) -> tuple[Format, list[Content], list[str]]:
    """The format and the content of the files that make the fabric, and the names of a folder's other files."""
    by_format, inventories, skipped = defaultdict[Format, list[Content]](list), [], []
    found = None
    for path in given:
        for content in map(Content.of, files_of(path)):
            is_foreign = is_folder(path) and "\0" in content.lenient_text and not content.count(WORKBOOK_MARK)
            found = None if is_foreign else find_format(content, FABRIC, found)
            if not found and not is_foreign and (len(given) > 1 or is_folder(path)) and is_inventory(content):
                inventories.append(content)
            elif is_folder(path) and (found is None or found.role != FABRIC or found.advice):
                skipped.append(content)
            elif found and found.role == FABRIC and not found.advice:
                by_format[found].append(content)
            else:
                is_list = found is None and (has_columns or CABLE_LIST.resembles(content))
                by_format[CABLE_LIST if is_list else identify(content, FABRIC)].append(content)
    if not by_format and has_columns:
        by_format[CABLE_LIST], skipped = skipped, []
    if not by_format:
        raise WorkbenchError(f"{some(map(str, given))} holds no file that describes a fabric. Give the file itself.")
    (found, contents), *others = by_format.items()
    if any(other.reader != found.reader for other, _ in others) or (len(contents) > 1 and not found.joins_files):
        names = [Path(content.source).name for own in by_format.values() for content in own[: 1 if others else 3]]
        raise WorkbenchError(f"{some(names)} are different views of a fabric. Give one, and another as details=.")
    contents += [content for _, own in others for content in own]
    if found.reader == CABLE_LIST.reader:
        contents, inventories = contents + inventories, []
    return found, contents, [Path(content.source).name for content in skipped + inventories]


def views_among(paths: Sequence[PathLike]) -> list[list[PathLike]]:
    """Files of fabrics, in groups that each make one: LLDP's views go together, and so do NetBox's pages."""
    groups = defaultdict[Any, list[PathLike]](list)
    found = None
    for place, path in enumerate(paths):
        found = None if is_folder(path) else find_format(Content.of(path), FABRIC, found)
        groups[found if found and found.comes_in_parts else place].append(path)
    return list(groups.values())


def read_views(paths: Sequence[PathLike], earlier: Fabric | None = None) -> list[Fabric]:
    """Each fabric among some files. A plan beside LLDP's views is not what runs, so it only gives them its rates.

    With no plan there, the `earlier` fabric does.
    """
    groups = views_among(paths)
    live = [group for group in groups if not is_folder(group[0]) and identify(Content.of(group[0])) is LLDP]
    others = [read_fabric(group) for group in groups if group not in live]
    plans = [fabric for fabric in others if fabric.nodes["guid"].is_null().all()]
    if live and len(plans) == 1:
        with suppress(WorkbenchError):  # As in `read_with_plan`.
            return [read_fabric(live[0], details=plans[0]), *(one for one in others if one is not plans[0])]
    return [*(read_with_plan(group, earlier) for group in live), *others]


def is_onex_file(path: PathLike) -> bool:
    """Whether a fabric's file is an ONEx config, the one format that can also hold a workload."""
    return not is_folder(path) and find_format(Content.of(path), FABRIC) is ONEX

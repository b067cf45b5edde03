"""The report of why a job got slower, from files that are given one by one and must be sorted into two days."""

from collections import defaultdict
from functools import wraps
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.formats.fabrics import read_fabric, views_among
from workbench.formats.format import FABRIC, FORWARDING
from workbench.formats.registry import role_of
from workbench.reports.blame.diagnosis import KEYS, report_diagnosis
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe, Slot
from workbench.studies.blame.evidence import USED_ROLES


@wraps(report_diagnosis)
def _from_files(files: list[Any], **options: Any) -> Report:
    return report_diagnosis(*_sides(files), **options)


def _sides(files: list[Any]) -> tuple[list[Any], list[Any]]:
    """Files that lie in two folders are divided so. Otherwise, of just two of one kind the first is from before."""
    by_role, by_folder = defaultdict[str, list[Any]](list), defaultdict[Any, list[Any]](list)
    for file in files:
        role = FABRIC if not isinstance(file, Path) else role_of(file)
        by_role[role].append(file)
        by_folder[getattr(file, "parent", None)].append(file)
    is_paired = any(len({getattr(file, "parent", None) for file in own}) == 2 for own in by_role.values())
    if len(by_folder) == 2 and is_paired:
        before, after = by_folder.values()
        return before, after
    # LLDP has a file for each switch, and all of those are one view.
    for first, *rest in views_among([file for file in by_role[FABRIC] if isinstance(file, Path)]):
        if rest:
            view = read_fabric([first, *rest])
            by_role[FABRIC] = [view if file == first else file for file in by_role[FABRIC] if file not in rest]
    if len(by_role[FABRIC]) > 2:
        raise WorkbenchError(
            f"No report is made from {len(by_role[FABRIC])} inputs of kind 'fabric'. Give two, the earlier first."
        )
    if len(by_role[FORWARDING]) > 2 and len(by_role[FABRIC]) == 2:
        raise WorkbenchError("Which forwarding tables are of which day is not clear. Put each day's files in a folder.")
    before = [own[0] for own in by_role.values() if len(own) == 2]
    return before, [file for own in by_role.values() for file in own[len(own) == 2 :]]


RECIPE = Recipe(
    "diagnosis",
    _from_files,
    (Slot("files", USED_ROLES, many=True), WORKLOAD_SLOT),
    "such files one by one, the earlier of two of a kind first",
    keys=KEYS,
)

"""Picks the report that suits some files, and runs study files."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, some
from workbench.fabric.clos import clos
from workbench.files import PathLike
from workbench.formats.validation import FaultReport
from workbench.reports.cabling import report_cabling, report_topo_diff
from workbench.reports.inputs import role_of
from workbench.reports.oversubscription import report_oversubscription
from workbench.reports.provenance import is_path
from workbench.reports.report import Report
from workbench.reports.run import report_run
from workbench.reports.scheduler import report_scheduler
from workbench.reports.sharp import report_sharp
from workbench.reports.study import VERSION, Study, checked_study, read_study
from workbench.reports.wording import listed
from workbench.units import counted

# Each report's kind, its function, and the role of each input that it takes, of which the first so many are needed.
_REPORTS: list[tuple[str, Callable[..., Report], tuple[str, ...], int]] = [
    ("run", report_run, ("fabric",), 1),
    ("oversubscription", report_oversubscription, ("fabric",), 1),
    ("cabling", report_cabling, ("fabric", "fabric"), 2),
    ("cabling", report_topo_diff, ("topology diff", "fabric"), 1),
    ("sharp", report_sharp, ("SHARP jobs", "fabric", "SHARP reservations"), 1),
    ("scheduler", report_scheduler, ("scheduler history", "scheduler history"), 1),
]
_EXPECTED = (
    "Give one fabric (run or oversubscription); two fabrics, or a topology diff (cabling); SHARP jobs, with their "
    "fabric and reservations if you have them (sharp); one or two scheduler histories (scheduler); or one study file."
)


def make_report(*inputs: PathLike, **options: Any) -> Report:
    """The ready-made report that suits some files, known by their content; or the report that a study file describes.

    `options` are the keys of a study file, and take the place of its own. The report ends with a study file that
    makes it again.
    """
    if not all(map(is_path, inputs)):
        raise WorkbenchError("make_report takes paths. For objects, call wb.report_run or another wb.report_ function.")
    tree: dict[str, Any] = {"study": VERSION}
    paths = [Path(path).expanduser() for path in inputs]
    roles = [role_of(path) for path in paths]
    study_file = paths[0] if roles == ["study"] else None
    if study_file:
        tree = read_study(study_file).model_dump(exclude_defaults=True)
        paths = [study_file.parent / Path(name).expanduser() for name in tree.get("inputs", [])]
        roles = [role_of(path) for path in paths]
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("workload"), dict):
        given["workload"] = tree.get("workload", {}) | given["workload"]
    study = checked_study(tree | given | {"inputs": _short_names(paths)}, FaultReport("The choice of options"))
    sources: list[tuple[str, Any]] = list(zip(roles, paths, strict=True))
    if study.clos is not None:
        sources.append(("fabric", clos(**study.clos)))
    report = _build(study, sources)
    return report.add_input(study_file, "study file") if study_file else report


def _build(study: Study, sources: list[tuple[str, Any]]) -> Report:
    options = study.model_dump(exclude_defaults=True, exclude={"study", "report", "inputs", "clos", "title"})
    if len(options.get("routing", ())) == 1:
        options["routing"] = options["routing"][0]
    fitting = [
        (kind, build, arguments)
        for kind, build, roles, needed in _REPORTS
        if study.report in (kind, None) and (arguments := _arranged(sources, roles, needed))
    ]
    if not fitting:
        roles = [role for role, _ in sources]
        found = listed(f"{roles.count(role)} of kind '{role}'" for role in dict.fromkeys(roles))
        wanted = f"{study.report} report" if study.report else "report"
        raise WorkbenchError(
            f"No {wanted} is made from {counted(len(roles), 'input')}{f', {found}' * bool(roles)}. {_EXPECTED}"
        )
    # One fabric fits two reports, and the options tell which is meant.
    kind, build, arguments = min(fitting, key=lambda fit: len(_foreign(options, fit[1])))
    if foreign := _foreign(options, build):
        raise WorkbenchError(f"{some(foreign)} does not apply to the {kind} report on these inputs. Leave it out.")
    if kind == "run" and isinstance(options.get("routing"), list):
        raise WorkbenchError("A run has one routing. To compare several, choose the oversubscription report.")
    report = build(*arguments, **options)
    report.title = study.title or report.title
    report.study = study.model_copy(update={"report": kind}).to_yaml()
    return report


def _arranged(sources: list[tuple[str, Any]], roles: tuple[str, ...], needed: int) -> list[Any]:
    """The sources in the order of `roles`, with None for those absent; empty if they do not fit."""
    left, arguments = list(sources), []
    for role in roles:
        position = next((position for position, source in enumerate(left) if source[0] == role), None)
        arguments.append(None if position is None else left.pop(position)[1])
    return [] if left or None in arguments[:needed] else arguments


def _foreign(options: dict[str, Any], build: Callable[..., Report]) -> list[str]:
    return [name for name in options if name not in inspect.signature(build).parameters]


def _short_names(paths: list[Path]) -> list[str]:
    """Only as much of each path as tells it from the others, since a report is sent on."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100  A link keeps its own name.
    for length in range(1, max((len(path.parts) for path in whole), default=0)):
        names = ["/".join(path.parts[1:][-length:]) for path in whole]
        if len(set(names)) == len(set(whole)):
            return names
    return [path.as_posix() for path in whole]

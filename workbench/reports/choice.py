"""Picks the report that suits some files, and runs study files."""

import inspect
import os
from pathlib import Path
from typing import Any

from workbench.errors import LimitError, WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.files import PathLike, as_path, is_path
from workbench.formats.format import FABRIC, STUDY
from workbench.formats.registry import role_of
from workbench.formats.validation import FaultReport
from workbench.reports.page.report import Report
from workbench.reports.recipe import WORKLOAD_SLOT, Recipe
from workbench.reports.registry import RECIPES
from workbench.reports.study import VERSION, StudyHead, checked_study, own_options, read_study
from workbench.simulation.job import Job
from workbench.wording import counted, listed


def make_report(*inputs: Job | Fabric | PathLike, **options: Any) -> Report:
    """The ready-made report that suits some files, known by their content; or the report that a study file describes.

    Args:
        inputs: Files or folders: fabrics, a training file or a trace, UFM's answers, scheduler histories; or one
            study file. A `wb.Job` or a fabric may stand for a fabric's file.
        options: Keys of a study file, such as `ratios=[1, 2, 4]` or `network="roce"`. They take the place of the
            file's own.

    Returns:
        A `Report`. Its `study` is the text of a study file that makes it again, if all inputs are files.

    >>> wb.make_report("data/small.onex.yaml").title
    'Job time on small'
    >>> wb.make_report("data/small.onex.yaml", ratios=[1, 2], seeds=1).title
    'Oversubscription of small'
    """
    tree: dict[str, Any] = {"study": VERSION}
    sources: list[tuple[str, Any]] = [
        (_role(each), each if isinstance(each, Job | Fabric) else as_path(each)) for each in inputs
    ]
    study_file = sources[0][1] if [role for role, _ in sources] == [STUDY] else None
    if study_file:
        tree = read_study(study_file).model_dump(exclude_defaults=True)
        named = [study_file.parent / as_path(name) for name in tree.get("inputs", [])]
        sources = [(_role(path), path) for path in named]
    paths = [source for _, source in sources if is_path(source)]
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("workload"), dict):
        given["workload"] = tree.get("workload", {}) | given["workload"]
    study = checked_study(tree | given | {"inputs": _short_names(paths)}, FaultReport("The choice of options"))
    report = _build(study, sources + [(FABRIC, fabric) for fabric in study.built_fabrics()])
    if len(paths) < len(sources):  # A study file cannot name an object.
        report.study = None
    return report.add_input(study_file, "study file") if study_file else report


def _role(source: Job | Fabric | PathLike) -> str:
    if isinstance(source, Job | Fabric):
        return FABRIC
    if not is_path(source):
        raise WorkbenchError("make_report takes paths, fabrics and jobs. For others, call a wb.report_ function.")
    try:
        return role_of(source)
    except LimitError:
        raise
    except WorkbenchError as error:
        hint = " A study file starts with 'study: 1'." if Path(source).exists() else ""
        raise WorkbenchError(f"{error}{hint}") from None


def _build(study: StudyHead, sources: list[tuple[str, Any]]) -> Report:
    options = study.options()
    fitting = [
        (recipe, arguments)
        for recipe in RECIPES
        if recipe.is_meant(study.report, options) and (arguments := recipe.arguments(sources)) is not None
    ]
    if not fitting:
        raise WorkbenchError(_nothing_fits(study.report, [role for role, _ in sources]))
    if files := [path for role, path in sources if role in WORKLOAD_SLOT.roles]:
        # The files say what runs, and the options where.
        workload = options.pop("workload", {}) | {"files": files}
        fitting = [(recipe, arguments | {"workload": workload}) for recipe, arguments in fitting]
    # One fabric fits several reports, and the options tell which is meant.
    recipe, arguments = min(fitting, key=lambda fit: len(_foreign(options, *fit)))
    if foreign := _foreign(options, recipe, arguments):
        raise WorkbenchError(
            f"{some(foreign)} does not apply to the {recipe.kind} report on these inputs. Leave it out."
        )
    report = recipe.build(**arguments, **own_options(recipe, options))
    report.title = study.title or report.title
    report.study = study.model_copy(update={"report": recipe.kind}).to_yaml()
    return report


def _nothing_fits(kind: str | None, roles: list[str]) -> str:
    wanted = f"{kind} report" if kind else "report"
    found = counted(len(roles), "input")
    if roles:
        found += ", " + listed(f"{roles.count(role)} of kind '{role}'" for role in dict.fromkeys(roles))
    choices = "".join(f"\n- {recipe.kind}: {recipe.wants}" for recipe in RECIPES if kind in (recipe.kind, None))
    return f"No {wanted} is made from {found}. Give one study file, or for{choices}"


def _foreign(options: dict[str, Any], recipe: Recipe, arguments: dict[str, Any]) -> list[str]:
    """The options that the recipe's function does not take, or that an input has filled."""
    taken = inspect.signature(recipe.build).parameters
    return [name for name in options if name not in taken or name in arguments]


def _short_names(paths: list[Path]) -> list[str]:
    """Only as much of each path as tells it from the others, since a report is sent on."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100  A link keeps its own name.
    for length in range(1, max((len(path.parts) for path in whole), default=0)):
        names = ["/".join(path.parts[1:][-length:]) for path in whole]
        if len(set(names)) == len(set(whole)):
            return names
    return [path.as_posix() for path in whole]

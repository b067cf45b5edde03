"""Picks the report that suits some files, and runs study files."""

import inspect
import os
from pathlib import Path
from typing import Any

from workbench.errors import LimitError, WorkbenchError, some
from workbench.files import PathLike, is_path, read_text
from workbench.formats.registry import identify_file
from workbench.formats.validation import FaultReport
from workbench.reports.inputs import FABRIC, HISTORY, WORKLOAD
from workbench.reports.page.report import Report
from workbench.reports.recipe import Candidate, Recipe, marked
from workbench.reports.registry import RECIPES, ROLES
from workbench.reports.study import VERSION, StudyHead, checked_study, own_options, read_study
from workbench.wording import counted, listed

_STUDY = marked("study", r"^[ \t{]{0,9}[\"']?study[\"']? *:")


def make_report(*inputs: PathLike, **options: Any) -> Report:
    """The ready-made report that suits some files, known by their content; or the report that a study file describes.

    Args:
        inputs: Files or folders: fabrics, a training file or a trace, UFM's answers, scheduler histories; or one
            study file.
        options: Keys of a study file, such as `ratios=[1, 2, 4]` or `routing="adaptive"`. They take the place of the
            file's own.

    Returns:
        A `Report`. Its `study` is the text of a study file that makes it again.

    >>> wb.make_report("data/small.onex.yaml").title
    'Job time on small'
    >>> wb.make_report("data/small.onex.yaml", ratios=[1, 2], seeds=1).title
    'Oversubscription of small'
    """
    if not all(map(is_path, inputs)):
        raise WorkbenchError("make_report takes paths. For objects, call wb.report_run or another wb.report_ function.")
    tree: dict[str, Any] = {"study": VERSION}
    paths = [Path(path).expanduser() for path in inputs]
    roles = [role_of(path) for path in paths]
    study_file = paths[0] if roles == [_STUDY.name] else None
    if study_file:
        tree = read_study(study_file).model_dump(exclude_defaults=True)
        paths = [study_file.parent / Path(name).expanduser() for name in tree.get("inputs", [])]
        roles = [role_of(path) for path in paths]
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("workload"), dict):
        given["workload"] = tree.get("workload", {}) | given["workload"]
    study = checked_study(tree | given | {"inputs": _short_names(paths)}, FaultReport("The choice of options"))
    sources: list[tuple[str, Any]] = list(zip(roles, paths, strict=True))
    sources += [(FABRIC.name, fabric) for fabric in study.built_fabrics()]
    report = _build(study, sources)
    return report.add_input(study_file, "study file") if study_file else report


def role_of(path: PathLike) -> str:
    """The name of the first role that recognises a file or folder."""
    candidate = Candidate(Path(path).expanduser())
    if not candidate.path.exists():
        read_text(path)  # It raises, and says what is wrong with the path.
    if candidate.path.is_file() and (not candidate.path.stat().st_size or candidate.text.strip() in ("{}", "[]")):
        raise WorkbenchError(f"{path} is empty, so there is nothing to report. Check how it was saved.")
    for role in (_STUDY, *ROLES.values()):
        if role.recognises and role.recognises(candidate):
            return role.name
    if candidate.path.is_dir():
        return HISTORY.name
    try:
        return identify_file(path).role
    except LimitError:
        raise
    except WorkbenchError as error:
        raise WorkbenchError(f"{error} A study file starts with 'study: 1'.") from None


def _build(study: StudyHead, sources: list[tuple[str, Any]]) -> Report:
    options = study.options()
    fitting = [
        (recipe, arguments)
        for recipe in RECIPES
        if recipe.is_meant(study.report, options) and (arguments := recipe.arguments(sources)) is not None
    ]
    if not fitting:
        raise WorkbenchError(_nothing_fits(study.report, [role for role, _ in sources]))
    if files := [path for role, path in sources if role == WORKLOAD.name]:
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

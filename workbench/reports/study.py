"""Study files: the inputs and options of a report, as YAML.

study: 1
inputs: [cluster.onex.yaml]
workload: {collective: all_to_all, size: 1GiB}
ratios: [1:1, 2:1, 4:1]
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import pydantic

from workbench.errors import WorkbenchError
from workbench.fabric.clos import clos
from workbench.fabric.core import Fabric
from workbench.fabric.dragonfly import dragonfly
from workbench.fabric.fat_tree import fat_tree
from workbench.files import PathLike, read_text
from workbench.formats.documents import format_yaml, parse_document
from workbench.formats.validation import AnyCaseModel, FaultReport, checked
from workbench.reports.recipe import Recipe
from workbench.reports.registry import KINDS, RECIPES
from workbench.reports.study_keys import LISTED, SHARED, one_of

VERSION = 1
BUILDERS: dict[str, Callable[..., Fabric]] = {"clos": clos, "fat_tree": fat_tree, "dragonfly": dragonfly}
"""The keys that describe a fabric with no file, by the arguments of its builder."""


def _version(version: object) -> int:
    if str(version) != str(VERSION):
        raise WorkbenchError(
            f"This release reads study files of version {VERSION}, not {version!r}. Correct it, or upgrade."
        )
    return VERSION


class StudyHead(AnyCaseModel):
    """The keys that are not arguments of a report's function."""

    study: Annotated[int, checked(_version, keep=False)]
    report: Annotated[str, one_of(KINDS, "report")] | None = None
    inputs: Annotated[list[Annotated[str, pydantic.Field(min_length=1)]], LISTED] = pydantic.Field([])
    title: str | None = None

    def to_yaml(self) -> str:
        return format_yaml(self.model_dump(exclude_defaults=True))

    def built_fabrics(self) -> list[Fabric]:
        return [build(**given) for key, build in BUILDERS.items() if (given := getattr(self, key)) is not None]

    def options(self) -> dict[str, Any]:
        """The keywords for the report's function."""
        options = self.model_dump(exclude_defaults=True, exclude={*StudyHead.model_fields, *BUILDERS})
        if len(options.get("routing", ())) == 1:
            options["routing"] = options["routing"][0]
        return options


def _optional_keys() -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for name, build in BUILDERS.items():
        argument: Any = Annotated[str, one_of(inspect.signature(build).parameters, f"{name} key")]
        keys[name] = dict[argument, Any]
    keys |= SHARED
    for recipe in RECIPES:
        # A key that reports read differently is checked once the report is known.
        keys |= {name: kind if keys.get(name, kind) == kind else Any for name, kind in recipe.keys.items()}
    return {name: (kind | None, None) for name, kind in keys.items()}


Study = pydantic.create_model("Study", __base__=StudyHead, **_optional_keys())


def read_study(path: PathLike) -> StudyHead:
    text = read_text(path)
    return checked_study(parse_document(text, str(path)), FaultReport(str(path), text))


def own_options(recipe: Recipe, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the recipe's own keys read as it declares them."""
    own: dict[str, Any] = {name: (kind, ...) for name, kind in recipe.keys.items() if name in options}
    faults = FaultReport(f"The {recipe.kind} report's choice of options")
    read = faults.require(
        pydantic.create_model("Own", __base__=AnyCaseModel, **own), {name: options[name] for name in own}
    )
    faults.raise_any()
    return options | read.model_dump()


def checked_study(tree: Any, faults: FaultReport) -> StudyHead:
    study = faults.require(Study, tree)
    faults.raise_any()
    return study

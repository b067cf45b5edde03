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

from workbench.errors import WorkbenchError, choose
from workbench.fabric.clos import clos
from workbench.fabric.placement import PLACEMENTS
from workbench.files import PathLike, read_text
from workbench.formats.documents import format_yaml, parse_document
from workbench.formats.validation import FaultReport, Integer, Number, StrictModel
from workbench.routing.modes import MODES
from workbench.scheduler.history import as_time
from workbench.transport import as_transport
from workbench.units import parse_ratio, parse_size
from workbench.workload.collectives import ALGORITHMS

VERSION = 1
KINDS = ("run", "oversubscription", "cabling", "sharp", "scheduler")


def _checked(check: Callable[[Any], object], *, keep: bool = True) -> pydantic.BeforeValidator:
    """Checks a value with the parser that will read it, so that a fault gets its line. `keep` keeps it as written."""

    def validate(value: Any) -> Any:
        try:
            parsed = check(value)
        except WorkbenchError as error:
            raise ValueError(str(error)) from None
        return value if keep else parsed

    return pydantic.BeforeValidator(validate)


def _one_of(words: Any, what: str) -> pydantic.BeforeValidator:
    return _checked(
        lambda word: choose(word.replace("-", "_") if isinstance(word, str) else word, words, what), keep=False
    )


def _version(version: object) -> int:
    if str(version) != str(VERSION):
        raise WorkbenchError(
            f"This release reads study files of version {VERSION}, not {version!r}. Correct it, or upgrade."
        )
    return VERSION


_LISTED = pydantic.BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Count = Annotated[Integer, pydantic.Field(ge=1)]
_Size = Annotated[Any, _checked(parse_size)]
_Ratio = Annotated[Any, _checked(parse_ratio)]
_CLOS_KEYS = inspect.signature(clos).parameters
_Routing = Annotated[str, _one_of((*MODES, "configured"), "routing")]


class _Section(StrictModel):
    """Keys match in any letter case."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _lower_keys(cls, tree: Any) -> Any:
        if not isinstance(tree, dict):
            return tree
        known = {key: key.lower() for key in tree if isinstance(key, str) and key.lower() in cls.model_fields}
        if len(set(known.values())) < len(known):
            raise ValueError("has keys that differ only in letter case. Keep one of each")
        return {known.get(key, key): value for key, value in tree.items()}


class _Workload(_Section):
    collective: Annotated[str, _one_of(ALGORITHMS, "collective")] | None = None
    size: _Size = None
    ranks: _Count | None = None
    algorithm: str | None = None
    placement: Annotated[str, _one_of(PLACEMENTS, "placement")] | None = None
    compute_s: Annotated[Number, pydantic.Field(ge=0)] | None = None


class Study(_Section):
    """Past `title`, each key is the argument of that name to the report's function."""

    study: Annotated[int, _checked(_version, keep=False)]
    report: Annotated[str, _one_of(KINDS, "report")] | None = None
    inputs: Annotated[list[Annotated[str, pydantic.Field(min_length=1)]], _LISTED] = pydantic.Field([])
    clos: dict[Annotated[str, _one_of(_CLOS_KEYS, "clos key")], Any] | None = None
    title: str | None = None
    workload: _Workload | None = None
    routing: Annotated[list[_Routing], pydantic.Field(min_length=1), _LISTED] | None = None
    transport: Annotated[str, _checked(as_transport)] | None = None
    seed: Annotated[Integer, pydantic.Field(ge=0)] | None = None
    link_gbps: Annotated[Number, pydantic.Field(gt=0)] | None = None
    latency_us: Annotated[Number, pydantic.Field(ge=0)] | None = None
    ratios: list[_Ratio] | None = None
    tier: str | None = None
    seeds: _Count | None = None
    max_slowdown: Annotated[Number, pydantic.Field(ge=1)] | None = None
    max_changes: Annotated[Integer, pydantic.Field(ge=0)] | None = None
    generation: str | None = None
    size: _Size = None
    split: Annotated[str, _checked(as_time)] | None = None
    by: str | None = None
    timezone: str | None = None

    def to_yaml(self) -> str:
        return format_yaml(self.model_dump(exclude_defaults=True))


def read_study(path: PathLike) -> Study:
    text = read_text(path)
    return checked_study(parse_document(text, str(path)), FaultReport(str(path), text))


def checked_study(tree: Any, faults: FaultReport) -> Study:
    study = faults.validate(Study, tree)
    if study is None or faults:
        raise faults.error()
    return study

"""The types of a study file's keys, and the keys that several reports share."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import pydantic

from workbench.errors import WorkbenchError, choose
from workbench.fabric.networks import NETWORKS
from workbench.fabric.placement import PLACEMENTS
from workbench.formats.validation import Integer, Number, StrictModel
from workbench.routing.routers import ROUTERS
from workbench.transport import as_transport
from workbench.units import parse_size
from workbench.workload.collectives import ALGORITHMS


def checked(check: Callable[[Any], object], *, keep: bool = True) -> pydantic.BeforeValidator:
    """Checks a value with the parser that will read it, so that a fault gets its line. `keep` keeps it as written."""

    def validate(value: Any) -> Any:
        try:
            parsed = check(value)
        except WorkbenchError as error:
            raise ValueError(str(error)) from None
        return value if keep else parsed

    return pydantic.BeforeValidator(validate)


def one_of(words: Iterable[str], what: str) -> pydantic.BeforeValidator:
    return checked(
        lambda word: choose(word.replace("-", "_") if isinstance(word, str) else word, words, what), keep=False
    )


LISTED = pydantic.BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Count = Annotated[Integer, pydantic.Field(ge=1)]
Size = Annotated[Any, checked(parse_size)]
_Routing = Annotated[str, one_of(ROUTERS, "routing")]


class Section(StrictModel):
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


class _Workload(Section):
    collective: Annotated[str, one_of(ALGORITHMS, "collective")] | None = None
    size: Size = None
    ranks: Count | None = None
    algorithm: str | None = None
    placement: Annotated[str, one_of(PLACEMENTS, "placement")] | None = None
    compute_s: Annotated[Number, pydantic.Field(ge=0)] | None = None


SHARED: dict[str, Any] = {
    "workload": _Workload,
    "routing": Annotated[list[_Routing], pydantic.Field(min_length=1), LISTED],
    "network": Annotated[str, checked(lambda name: choose(name, NETWORKS, "network"), keep=False)],
    "transport": Annotated[str, checked(as_transport)],
    "seed": Annotated[Integer, pydantic.Field(ge=0)],
    "seeds": Count,
    "max_slowdown": Annotated[Number, pydantic.Field(ge=1)],
    "link_gbps": Annotated[Number, pydantic.Field(gt=0)],
    "latency_us": Annotated[Number, pydantic.Field(ge=0)],
    "timezone": str,
}
"""A report takes those that its function has an argument for."""

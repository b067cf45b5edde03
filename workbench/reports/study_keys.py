"""The types of a study file's keys, and the keys that several reports share."""

from collections.abc import Iterable
from typing import Annotated, Any

import pydantic

from workbench.errors import choose
from workbench.fabric.networks import NETWORKS
from workbench.fabric.placement import PLACEMENTS
from workbench.formats.validation import AnyCaseModel, Integer, Number, checked
from workbench.routing.routers import ROUTERS
from workbench.transport import as_transport
from workbench.units import parse_size
from workbench.workload.collectives import ALGORITHMS


def one_of(words: Iterable[str], what: str) -> pydantic.BeforeValidator:
    return checked(
        lambda word: choose(word.replace("-", "_") if isinstance(word, str) else word, words, what), keep=False
    )


LISTED = pydantic.BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Count = Annotated[Integer, pydantic.Field(ge=1)]
Size = Annotated[Any, checked(parse_size)]
_Routing = Annotated[str, one_of(ROUTERS, "routing")]


class _Workload(AnyCaseModel):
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

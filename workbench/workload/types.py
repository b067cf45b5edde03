"""The immutable tree of a workload: steps at the leaves; sequences, parallels and loops above them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from workbench.display import ROWS_SHOWN, summary_html
from workbench.transport import Transport, as_transport
from workbench.units import counted, format_bytes, format_seconds, whole_number


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Workload:
    """Base of all workloads. `name` labels a step in results; on a group, it is the `group` of the steps inside.

    `warnings` is what its maker assumed or inferred. Every result of running it repeats them.
    """

    name: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def parts(self) -> tuple["Workload", ...]:
        return ()

    @cached_property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self.parts), default=0)

    @cached_property
    def step_count(self) -> int:
        """Steps as written: a loop's body counts once."""
        return sum(part.step_count for part in self.parts) if self.parts else 1

    def named(self, name: str) -> Self:
        return replace(self, name=name)

    def describe(self) -> str:
        """What this node of the tree does, in a few words."""
        return type(self).__name__.lower()

    def outline(self, indent: str = "") -> Iterator[str]:
        """A line per node of the tree."""
        yield f"{indent}{self.name}: {self.describe()}" if self.name else indent + self.describe()
        for part in self.parts:
            yield from part.outline(indent + "· ")

    def __repr__(self) -> str:
        return f"<Workload {next(self.outline())}>"

    def _repr_html_(self) -> str:
        lines = [line for _, line in zip(range(ROWS_SHOWN), self.outline(), strict=False)]
        table = pl.DataFrame({"outline": lines}) if self.parts else None
        return summary_html("Workload", counted(self.step_count, "step") if self.parts else lines[0], table)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Traffic(Workload):
    """A step that moves bytes. Its own `transport`, if any, takes the place of the simulation's."""

    transport: Transport | None = None
    queue: int = 0

    def using(self, transport: Transport | str | None = None, *, queue: int | None = None) -> Self:
        """This step with its own transport, or in another QoS queue."""
        return replace(
            self,
            transport=self.transport if transport is None else as_transport(transport),
            queue=self.queue if queue is None else whole_number(queue, "queue", least=0),
        )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Flows(Traffic):
    table: pl.DataFrame

    def describe(self) -> str:
        return f"{counted(self.table.height, 'flow')}, {format_bytes(float(self.table['bytes'].sum()))} in all"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Collective(Traffic):
    """`ranks` holds endpoint names, or positions in `fabric.endpoints`. They form `groups` equal groups, one after
    another, which each run the collective at the same time. `root` is a position in a group.
    """

    kind: str
    ranks: pl.Series
    size_bytes: float
    algorithm: str
    root: int = 0
    tree: Any = None
    groups: int = 1

    @property
    def group_size(self) -> int:
        return len(self.ranks) // self.groups

    def describe(self) -> str:
        ranks = f"{self.groups:,} groups of " * (self.groups > 1) + counted(self.group_size, "rank")
        return f"{self.kind} ({self.algorithm}) of {format_bytes(self.size_bytes)} on {ranks}"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Compute(Workload):
    seconds: float

    def describe(self) -> str:
        return f"compute for {format_seconds(self.seconds)}"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Group(Workload):
    members: tuple[Workload, ...]

    @property
    def parts(self) -> tuple[Workload, ...]:
        return self.members


class Sequence(Group):
    """Each member starts when the one before it has finished."""


class Parallel(Group):
    """All members start together."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Repeat(Workload):
    body: Workload
    times: int

    @property
    def parts(self) -> tuple[Workload, ...]:
        return (self.body,)

    def describe(self) -> str:
        return f"repeat {counted(self.times, 'time')}"

"""The immutable tree of a workload: steps at the leaves; sequences, parallels, graphs and loops above them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.display import ROWS_SHOWN, summary_html
from workbench.errors import WorkbenchError
from workbench.notices import Noted, Notice
from workbench.transport import Transport, as_transport
from workbench.units import format_bytes, format_seconds
from workbench.wording import counted

MOST_PRIORITY = 7


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Workload(Noted):
    """What `wb.simulate` runs: a step, or steps put together. Functions such as `wb.all_reduce` make one.

    Attributes:
        name: Labels a step in results. On a group, it is the `group` of the steps inside.
        assumptions, warnings, notices: What its maker assumed, found doubtful, and both. Every result repeats them.

    >>> job = wb.repeat(wb.compute(0.5).named("think"), 3)
    >>> job.describe(), list(job.outline())
    ('repeat 3 times', ['repeat 3 times', '· think: compute for 500 ms'])
    """

    name: str | None = None
    notices: tuple[Notice, ...] = ()
    _job_gpus: int = 0  # Its size, if it is a whole job: a training step, a service or a trace.
    _movable_ranks: range = range(0)  # Where that job now is, if it names no ranks.

    @property
    def parts(self) -> tuple["Workload", ...]:
        """The workloads directly inside it; none for a step."""
        return ()

    @cached_property
    def depth(self) -> int:
        """The levels of nesting; 1 for a step."""
        return 1 + max((part.depth for part in self.parts), default=0)

    @cached_property
    def step_count(self) -> int:
        """Steps as written: a loop's body counts once."""
        return sum(part.step_count for part in self.parts) if self.parts else 1

    def named(self, name: str) -> Self:
        """This workload under another name.

        Args:
            name: The name in results.

        Returns:
            A copy.

        >>> wb.compute(1).named("think").name
        'think'
        """
        return replace(self, name=name)

    def using(self, transport: Transport | str | None = None, *, queue: int | None = None) -> Self:
        """This workload with a transport or a QoS queue of its own, for every step in it that moves bytes.

        Args:
            transport: A preset's name or a `Transport`. It takes the place of the simulation's, and of any that a step
                had. None leaves that as it is.
            queue: The queue that ranks the steps against background traffic. None leaves that as it is.

        Returns:
            A workload of the same shape.

        >>> job = wb.sequence(wb.compute(1), wb.all_reduce(4, "1GB")).using("tcp")
        >>> job.parts[1].transport.name
        'tcp'
        """
        changes: dict[str, Any] = {}
        if transport is not None:
            changes = {"transport": as_transport(transport), "is_from_profile": False}
        if queue is not None:
            changes["queue"] = whole_number(queue, "queue", least=0)
        return self._with_traffic(lambda step: replace(step, **changes))

    def prioritized(self, priority: int) -> Self:
        """This workload in a class of its own. A higher class takes what it can of a link, and a lower one the rest.

        Args:
            priority: The class of every step in it that moves bytes, from -7 to 7. All others are in class 0.

        Returns:
            A workload of the same shape.

        >>> fabric, send = wb.clos(2, 2, 0, latency_us=0), wb.flows([{"source": 0, "target": 1, "bytes": 5e9}])
        >>> both = wb.parallel(send.prioritized(1).named("urgent"), send.named("bulk"))
        >>> wb.simulate(fabric, both).jobs["finish_s"].round(9).to_list()
        [0.1, 0.2]
        """
        if (priority := whole_number(priority, "priority", least=-MOST_PRIORITY)) > MOST_PRIORITY:
            raise WorkbenchError(f"priority runs from -{MOST_PRIORITY} to {MOST_PRIORITY}, so it cannot be {priority}.")
        return self._with_traffic(lambda step: replace(step, priority=priority))

    def _with_traffic(self, change: Callable[["Traffic"], "Traffic"]) -> Self:
        """This workload with every step that moves bytes changed."""
        return self._with_each(lambda part: isinstance(part, Traffic), change)

    def _with_each(self, is_wanted: Callable[["Workload"], bool], change: Callable[[Any], "Workload"]) -> Self:
        """This workload with every wanted part changed. A part that is used many times stays one object."""
        changed: dict[int, Any] = {}

        def visit(part: Workload) -> Any:
            if id(part) not in changed:
                changed[id(part)] = change(part) if is_wanted(part) else part._with_parts(visit)
            return changed[id(part)]

        return visit(self)

    @cached_property
    def _traffic(self) -> list[Any]:
        """The distinct steps in it that move bytes."""
        if isinstance(self, Traffic):
            return [self]
        return list({id(step): step for part in dict.fromkeys(self.parts) for step in part._traffic}.values())

    @cached_property
    def _without_profiles(self) -> Self:
        """For a job with a given or a real transport, which wins over those of an ONEx config's flow profiles."""
        if not any(step.is_from_profile for step in self._traffic):
            return self
        return self._with_traffic(lambda step: replace(step, transport=None) if step.is_from_profile else step)

    @cached_property
    def _jobs(self) -> list["Workload"]:
        """The distinct whole jobs in it."""
        return [self] if self._job_gpus else list(dict.fromkeys(job for part in self.parts for job in part._jobs))

    def _with_parts(self, change: Callable[["Workload"], "Workload"]) -> Self:
        return self

    def describe(self) -> str:
        """What this workload does, without its parts.

        Returns:
            A few words.
        """
        return type(self).__name__.lower()

    @property
    def part_names(self) -> tuple[str | None, ...]:
        """The name of each of `parts`, or None."""
        return tuple(part.name for part in self.parts)

    def outline(self, indent: str = "", name: str | None = None) -> Iterator[str]:
        """The workload and all its parts, as text.

        Args:
            indent: What each line starts with.
            name: A name to show in place of its own.

        Yields:
            A line for it, and then for each part.

        >>> list(wb.compute(1).outline(name="think"))
        ['think: compute for 1 s']
        """
        name = name or self.name
        yield f"{indent}{name}: {self.describe()}" if name else indent + self.describe()
        for part, part_name in zip(self.parts, self.part_names, strict=True):
            yield from part.outline(indent + "· ", part_name)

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
    priority: int = 0
    is_from_profile: bool = False  # Whether an ONEx flow profile, not the user, chose that transport.
    is_placed: bool = True  # False if its ranks were given as a count, or are those of a step that names none.


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Flows(Traffic):
    """The table's `source` and `target` hold node names, or positions in `fabric.endpoints`."""

    table: pl.DataFrame

    def describe(self) -> str:
        return f"{counted(self.table.height, 'flow')}, {format_bytes(float(self.table['bytes'].sum()))} in all"


class Overheads(NamedTuple):
    """What a library other than NCCL costs beyond its transport. A transport with no start-up time has none of it."""

    inside_us: float  # For a call that stays in one host.
    across_us: float
    nic_share: float = 1.0  # Of the rate that the transport reaches, as is the next.
    scale_up_share: float = 1.0
    unhidden_share: float = 0.0  # Of the quicker of the two legs of a relay, the part that the slower does not hide.


class TokenSpread(NamedTuple):
    """Where the tokens of an expert exchange come from and go. `wb.expert_exchange` explains the first three."""

    experts_per_token: int
    experts: int | None
    nodes_per_token: int | None
    senders: range | None = None  # The places in a group that have tokens, if not all.
    returns: bool = False  # Whether the copies come back to them, as in a combine.


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Checkpoint(Flows):
    """Flows from a training step's GPUs, which it shares with that step by design."""

    follows: object = None  # That step's `job`.


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Collective(Traffic):
    """`ranks` holds endpoint names, or positions in `fabric.endpoints`. They form `groups` equal groups, one after
    another, which each run the collective at the same time. `root` is a position in a group. `sizes` holds the
    bytes between each two ranks of an `all_to_all_v`, whose `size_bytes` is the most that one rank has to send.
    With `lockstep`, messages of one size that would be separate flows are one transfer, at the pace of the slowest.
    With `calls`, that many equal calls in a row share `size_bytes`: they are one transfer, with the latency of all.
    """

    kind: str
    ranks: pl.Series
    size_bytes: float
    algorithm: str
    root: int = 0
    tree: Any = None
    groups: int = 1
    sizes: np.ndarray | None = None
    lockstep: bool = False
    calls: int = 1
    spread: TokenSpread | None = None
    overheads: Overheads | None = None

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

    def _with_parts(self, change: Callable[[Workload], Workload]) -> Self:
        return replace(self, members=tuple(map(change, self.members)))


class Sequence(Group):
    """Each member starts when the one before it has finished."""


class Parallel(Group):
    """All members start together."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Graph(Group):
    """Each member starts when those that it waits for have finished. `keys` name the members.

    `edges` has a row for each wait, with the positions of the earlier and the later member. `turn` is each member's
    place in an order in which all edges point forwards.
    """

    keys: tuple[str, ...]
    edges: np.ndarray
    turn: np.ndarray

    @property
    def part_names(self) -> tuple[str | None, ...]:
        return self.keys

    def describe(self) -> str:
        return f"graph of {counted(len(self.members), 'part')} and {counted(len(self.edges), 'wait')}"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Repeat(Workload):
    body: Workload
    times: int

    @property
    def parts(self) -> tuple[Workload, ...]:
        return (self.body,)

    def _with_parts(self, change: Callable[[Workload], Workload]) -> Self:
        return replace(self, body=change(self.body))

    def describe(self) -> str:
        return f"repeat {counted(self.times, 'time')}"

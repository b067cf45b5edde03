"""`wb.Trace`: the calls of a traced job, and its replay."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from workbench.display import summary_html
from workbench.errors import WorkbenchError
from workbench.notices import Noted, Notice, merged
from workbench.tables import Column, Schema
from workbench.wording import counted
from workbench.workload.collectives import Ranks, members_of
from workbench.workload.types import Workload

CALLS = Schema(
    "trace.calls",
    "one call of one recorded rank; a SimAI file describes all ranks alike, and has rows for rank 0",
    Column("rank", pl.Int64, "the rank in the job"),
    Column("call", pl.Int64, "the call's position among that rank's, from 0"),
    Column("kind", pl.String, "the collective, such as all_reduce, or send or recv"),
    Column("size_bytes", pl.Float64, "the whole buffer, as nccl-tests counts it"),
    Column("group", pl.String, "the process group's name"),
    Column("group_size", pl.Int64, "the ranks that take part"),
    Column("peer", pl.Int64, "the other rank of a send or a receive"),
    Column("operation", pl.Int64, "a number that the matching calls of all ranks share"),
    Column("step", pl.String, "the profiler step in which it was launched"),
    Column("recorded_s", pl.Float64, "how long its kernel ran, which is mostly waiting for other ranks"),
    Column("transfer_s", pl.Float64, "the shortest such time among the operation's recorded ranks"),
)
STEPS = Schema(
    "trace.steps",
    "one profiler step of one rank",
    Column("rank", pl.Int64, "the rank in the job"),
    Column("step", pl.String, "the step's name"),
    Column("recorded_s", pl.Float64, "how long it took"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Noted):
    """What `wb.read_trace` returns.

    Attributes:
        format: `"Chakra"`, `"PyTorch profiler"` or `"SimAI"`.
        ranks: The size of the job, or None if the files do not say.
        calls: A row for each recorded rank and call.
        steps: The recorded time of each profiler step.
        compute_s: The time outside calls on each recorded rank, summed.
        notices: What had to be inferred, which `assumptions` and `warnings` sort. The workload repeats them.

    >>> trace = wb.read_trace("data/training/two-layers.simai.txt")
    >>> trace.describe()
    'SimAI trace of 16 ranks, with 14 operations'
    >>> wb.simulate(wb.clos(16), trace.workload()).jct_s > trace.compute_s[0]
    True
    """

    format: str
    ranks: int | None
    calls: pl.DataFrame
    steps: pl.DataFrame
    compute_s: dict[int, float]
    notices: tuple[Notice, ...]
    _replay: Callable[[np.ndarray], Workload] = field(kw_only=True)

    def workload(self, ranks: Ranks | None = None) -> Workload:
        """The whole trace, to run on any fabric. A collective starts once all its ranks are ready for it.

        Args:
            ranks: The endpoints in rank order, as from `wb.place_ranks`. By default it takes the first ones, or
                in `wb.parallel` the first that are free.

        Returns:
            A workload whose steps are named `compute`, or for their kind of call.
        """
        if self.ranks is None:
            raise WorkbenchError(
                "The trace does not say how many ranks its job had. Give that size: wb.read_trace(path, ranks=8), or "
                "--ranks on the command line."
            )
        members, _ = members_of(self.ranks if ranks is None else ranks)
        if len(members) != self.ranks:
            raise WorkbenchError(f"The trace has {counted(self.ranks, 'rank')}, but {len(members):,} are given.")
        workload = self._replay(members.to_numpy())
        notices = merged(self.notices, workload.notices)
        movable = range(self.ranks if ranks is None else 0)
        return replace(workload, notices=notices, _job_gpus=self.ranks, _movable_ranks=movable)

    def describe(self) -> str:
        """The trace in a few words.

        Returns:
            Its format, its ranks and the number of its operations.
        """
        ranks = counted(self.ranks, "rank") if self.ranks else "a job of unknown size"
        return f"{self.format} trace of {ranks}, with {counted(self.calls['operation'].n_unique(), 'operation')}"

    def __repr__(self) -> str:
        return f"<Trace: {self.describe()}>"

    def _repr_html_(self) -> str:
        kinds = self.calls.group_by("kind", maintain_order=True).agg(pl.sum("size_bytes"), calls=pl.len())
        return summary_html("Trace", self.describe(), kinds, self.notices)

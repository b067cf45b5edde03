"""The files of a job's ranks as one graph, in which each matched operation is a single node."""

from dataclasses import replace

import numpy as np

from workbench.errors import WorkbenchError
from workbench.formats.traces.matching import Operation
from workbench.formats.traces.records import RECEIVE, RankFile, RecordedCall
from workbench.notices import Notice, assumption, merged, warning
from workbench.workload.collectives import ALGORITHMS, all_to_all_v, collective
from workbench.workload.compose import compute, sequence
from workbench.workload.graph import graph
from workbench.workload.types import Collective, Workload

_STAND_INS = {
    "reduce": ("broadcast", "A reduce replays as a broadcast, which moves the same bytes the other way."),
    "barrier": ("all_reduce", "A barrier replays as an all-reduce of no bytes."),
}


class Collectives:
    """Builds collectives among ranks of a job. Those on the same ranks share their routes."""

    def __init__(self, endpoints: np.ndarray) -> None:
        self.notices: list[Notice] = []
        self._endpoints = endpoints
        self._templates: dict[tuple, Collective] = {}

    def among(self, groups: np.ndarray, kind: str, size_bytes: float, name: str | None = None) -> Collective:
        """`groups` has a row of ranks for each group. A `"send"` goes from the first of two ranks to the second."""
        name = name or kind
        if kind in ("broadcast", "reduce", "gather", "scatter"):
            text = "Traces do not name the root of a collective, so it is taken to be the first rank."
            self.notices.append(assumption("first-rank-root", text))
        if kind in _STAND_INS:
            kind, text = _STAND_INS[kind]
            self.notices.append(assumption("stand-in-collective", text))
        algorithm = "auto" if "auto" in ALGORITHMS.get(kind, ()) else "direct"
        key = (groups.shape, groups.tobytes())
        if key not in self._templates:
            self._templates[key] = collective("all_reduce", self._endpoints[groups], 0, "auto")
        kind = "broadcast" if kind == "send" else kind
        return replace(self._templates[key], kind=kind, size_bytes=size_bytes, algorithm=algorithm, name=name)


def replay(files: list[RankFile], operations: list[Operation], endpoints: np.ndarray) -> Workload:
    builder = _Traffic(endpoints, [file.rank for file in files])
    parts: dict[str, Workload] = {}
    after: dict[str, list[str]] = {}
    key_of: dict[tuple[int, int], str] = {}
    for number, operation in enumerate(operations):
        key = f"operation {number}: {operation.title}"
        parts[key], after[key] = sequence(builder.step(operation)), []
        key_of |= dict.fromkeys(operation.places.items(), key)
    for file in files:
        for place, node in enumerate(file.nodes):
            earlier = [key_of[file.rank, each] for each in node.after]
            if isinstance(node.work, RecordedCall) and not _receives_from(node.work, builder.recorded):
                after[key_of[file.rank, place]] += earlier
                continue
            # A send does not wait for its receive, which then ends when both its rank and the bytes are there.
            arrival = [key_of[file.rank, place]] if isinstance(node.work, RecordedCall) else []
            key = key_of[file.rank, place] = f"rank {file.rank}, node {place}"
            parts[key] = sequence(compute(0 if isinstance(node.work, RecordedCall) else node.work))
            after[key] = [*earlier, *arrival]
    try:
        whole = graph(parts, after, name="trace")
    except WorkbenchError as error:
        raise type(error)(f"The trace cannot be replayed. {error}") from None
    return replace(whole, notices=merged(builder.collectives.notices))


def _receives_from(call: RecordedCall, ranks: set[int]) -> bool:
    return call.kind == RECEIVE and call.peer in ranks


class _Traffic:
    def __init__(self, endpoints: np.ndarray, recorded: list[int]) -> None:
        self.collectives, self.recorded = Collectives(endpoints), set(recorded)
        self._endpoints, self._warn = endpoints, self.collectives.notices.append

    def step(self, operation: Operation) -> Workload:
        call, members = operation.first, np.array(operation.members)
        if operation.is_send:
            if call.peer is None:
                self._warn(warning("no-peer", "Sends and receives that name no peer are left out of the replay."))
            return self.collectives.among(members[None], "send", call.size_bytes)
        is_even = all(len(set(each.split_bytes)) < 2 for each in operation.calls.values())
        if call.kind == "all_to_all" and not (
            is_even and len({each.size_bytes for each in operation.calls.values()}) == 1
        ):
            return self._uneven(operation, members)
        return self.collectives.among(self._with_unrecorded_twins(members), call.kind, call.size_bytes)

    def _uneven(self, operation: Operation, members: np.ndarray) -> Workload:
        count, rows = len(members), []
        mean_bytes = np.mean([call.size_bytes for call in operation.calls.values()])
        for rank in members:
            call = operation.calls.get(rank)
            if call and len(call.split_bytes) == count:
                rows.append(np.array(call.split_bytes))
            else:
                text = "Where an uneven all-to-all gives no splits, a rank's bytes are shared evenly among its peers."
                self._warn(assumption("even-splits", text))
                rows.append(np.full(count, (call.size_bytes if call else mean_bytes) / count))
        return all_to_all_v(self._endpoints[members], np.array(rows), name="all_to_all")

    def _with_unrecorded_twins(self, members: np.ndarray) -> np.ndarray:
        """The lowest recorded rank's group, and the groups of the same stride that have no recorded rank."""
        size, count = len(self._endpoints), len(members)
        stride = int(members[1] - members[0]) if count > 1 else 0
        if len(self.recorded) == size or min(self.recorded) not in members or stride <= 0 or size % (stride * count):
            return members[None]
        tiles = np.arange(size).reshape(-1, count, stride).swapaxes(1, 2).reshape(-1, count)
        if not (tiles == members).all(axis=1).any():
            return members[None]
        return np.concatenate([members[None], tiles[~np.isin(tiles, list(self.recorded)).any(axis=1)]])

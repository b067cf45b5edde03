"""What each communicating kernel of a profiler trace was asked to do. Its name does not tell.

Newer files describe a kernel in its `args`, and older ones in an operator around its launch. A batch, as from
`batch_isend_irecv`, is one kernel for all the calls that were described since the previous one.
"""

import json
import math
import re
import statistics
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import Any

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.formats.traces.records import RECEIVE, SEND, RankFile, RecordedCall
from workbench.limits import check_limit
from workbench.notices import warning
from workbench.units import S_PER_US

Event = dict[str, Any]
Batch = tuple[list[Event], list[RecordedCall]]
"""Kernels, and the calls that they run side by side."""

# Names come in many spellings, such as _allgather_base and all_to_allv. The first that a name holds counts.
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    **{kind: kind for kind in ("broadcast", "barrier", "gather", "scatter", "reduce", SEND, RECEIVE)},
}
_TYPES_BY_BYTES = {
    1: "bool|byte|char|(un)?signedchar|q?u?int8|float8.*|float4e2m1fnx2",
    2: "half|bfloat16|float16|short(int)?|u?int16",
    4: "float|float32|int|u?int32|complexhalf",
    8: "double|float64|long(long)?(int)?|u?int64|complexfloat",
    16: "complexdouble",
}


class Intervals:
    """Events that do not overlap each other, in order of time."""

    def __init__(self, events: list[Event]) -> None:
        self.events = events

    def around(self, time_us: float) -> Event | None:
        place = bisect_right(self.events, time_us, key=_start_us) - 1
        return self.events[place] if place >= 0 and time_us <= end_us(self.events[place]) else None

    def between(self, after_us: float, before_us: float) -> list[Event]:
        first, last = (
            bisect_right(self.events, after_us, key=_start_us),
            bisect_left(self.events, before_us, key=_start_us),
        )
        return self.events[first:last]


class Describer:
    """Finds the calls of one rank's kernels. `on_cpu` is in order of time."""

    def __init__(self, file: RankFile, groups: list[Event], on_cpu: list[Event], steps: Intervals) -> None:
        self._file, self._steps = file, steps
        self._groups = {str(group["pg_name"]): group["ranks"] for group in groups if group.get("ranks")}
        # For each thread, the operators that describe a call in full, and the annotations that give its shapes.
        self._full: dict[Any, Intervals] = defaultdict(lambda: Intervals([]))
        self._brief: dict[Any, Intervals] = defaultdict(lambda: Intervals([]))
        self._operators: dict[Any, Intervals] = defaultdict(lambda: Intervals([]))
        for event in on_cpu:
            if "Collective name" in event["args"] and _kind(event):
                self._full[event.get("tid")].events.append(event)
            elif event["name"].startswith("nccl:") and _kind(event):
                self._brief[event.get("tid")].events.append(event)
            elif event["name"].startswith("c10d::"):
                self._operators[event.get("tid")].events.append(event)

    def around(self, event: Event) -> Event | None:
        """The description, or else the operator, of the call during which the CPU did something."""
        kinds = (self._full, self._brief, self._operators)
        return next(filter(None, (kind[event.get("tid")].around(event["ts"]) for kind in kinds)), None)

    def batches(self, kernels: list[tuple[Event, Event | None]]) -> tuple[list[Batch], list[Event]]:
        """From kernels and their launches: the batches, and the kernels that nothing describes."""
        batches: dict[int, Batch] = {}
        undescribed, used = [], set()
        previous_us: dict[Any, float] = defaultdict(lambda: -math.inf)
        for kernel, launch in sorted(kernels, key=lambda pair: (pair[1] or pair[0])["ts"]):
            outer = self.around(launch) if launch else None
            outer = outer if outer and not outer["name"].startswith("c10d::") else None
            if outer and id(outer) in batches:  # A call may take several kernels.
                batches[id(outer)][0].append(kernel)
                continue
            described = [outer] if outer else []
            if "Collective name" in kernel["args"] and _kind(kernel):
                described = [kernel | {"args": (outer["args"] if outer else {}) | kernel["args"]}]
            elif launch and not outer and "ccl" in kernel["name"]:
                described = self._since(previous_us[launch.get("tid")], launch)
            if not described:
                undescribed.append(kernel)
                continue
            if launch:
                previous_us[launch.get("tid")] = launch["ts"]
            used |= {id(outer), *map(id, described)}
            step = self._steps.around((launch or kernel)["ts"])
            calls = [self._call(each)._replace(step=step["name"] if step else None) for each in described]
            batches[id(outer or kernel)] = ([kernel], calls)
        if all(launch for _, launch in kernels):
            self._warn_of_calls_without_kernels(used)
        return [_with_time(*batch) for batch in batches.values()], undescribed

    def _since(self, after_us: float, launch: Event) -> list[Event]:
        full, brief = (kind[launch.get("tid")].between(after_us, launch["ts"]) for kind in (self._full, self._brief))
        return [each for each in full or brief if each["args"].get("Group size") != 1]

    def _warn_of_calls_without_kernels(self, used: set[int]) -> None:
        unused = [each for thread in self._full.values() for each in thread.events if id(each) not in used]
        kinds = {_kind(each) for each in unused if each["args"].get("Group size") != 1} - {"barrier"}
        if kinds:
            text = f"Some calls ({', '.join(sorted(kinds))}) have no kernel in the trace, and are left out."
            self._file.notices.append(warning("calls-without-kernels", text, "Synchronize before the profiler stops."))

    def _call(self, described: Event) -> RecordedCall:
        call, details = RecordedCall(_kind(described), 0.0), described["args"]
        if call.kind != "barrier":
            call = self._from_counts(call, details) if "In msg nelems" in details else self._from_shapes(call, details)
        group = str(details["Process Group Name"]) if "Process Group Name" in details else None
        members = tuple(map(int, self._groups.get(group or "") or _members(details)))
        peer = details.get("Dst Rank" if call.kind == SEND else "Src Rank") if call.kind in (SEND, RECEIVE) else None
        if peer is not None and members and peer not in members:
            raise ValueError(f"rank {peer}, the peer of a {call.kind}, is not in its group {list(members)!s:.80}")
        return call._replace(group=group, members=members or None, peer=None if peer is None else int(peer))

    def _from_counts(self, call: RecordedCall, details: Event) -> RecordedCall:
        value_bytes = self._value_bytes(details["dtype"])
        given, taken = (number(details.get(f"{side} msg nelems", 0), self._file.path) for side in ("In", "Out"))
        is_share = call.kind in ("all_gather", "gather") or (call.kind == "scatter" and taken > 0)
        values = (taken or given) if call.kind in (RECEIVE, "scatter") else given
        splits = self._splits(details)
        # Splits count rows of the tensor, so only their proportions are used.
        total = sum(splits)
        split_bytes = tuple(value_bytes * values * rows / total for rows in splits) if total else ()
        return call._replace(size_bytes=value_bytes * values, is_share=is_share, split_bytes=split_bytes)

    def _splits(self, details: Event) -> list[float]:
        first, last = _listed(details.get("In split size"))
        if last is None:
            return first
        text = (
            "Of more than 30 splits of an all-to-all, PyTorch records only the first 29 and the last. "
            "Each of the others is taken to be the median of those."
        )
        self._file.notices.append(warning("shortened-splits", text))
        missing = _group_size(details) - len(first) - len(last)
        return first + [statistics.median(first + last)] * missing + last

    def _from_shapes(self, call: RecordedCall, details: Event) -> RecordedCall:
        if "Input Dims" not in details:
            raise WorkbenchError(
                f"{self._file.path} does not give the size of a call to {call.kind}. Profile with record_shapes=True."
            )
        inputs = zip(details["Input Dims"], details["Input type"], strict=True)
        size_bytes = sum(math.prod(map(int, shape)) * self._value_bytes(name) for shape, name in inputs if name)
        is_share = call.kind in ("all_gather", "gather")
        return call._replace(size_bytes=number(size_bytes, self._file.path), is_share=is_share)

    def _value_bytes(self, name: str) -> int:
        spelt = re.sub("[ _]", "", name.lower().removeprefix("c10::").removeprefix("torch."))
        for size, pattern in _TYPES_BY_BYTES.items():
            if re.fullmatch(pattern, spelt):
                return size
        raise WorkbenchError(f"{self._file.path} has a collective of the type {name!r}, whose size is not known.")


def _kind(event: Event) -> str:
    """Empty for what is no call, such as a wait or the end of a batch."""
    name = re.sub("[^a-z]", "", event["args"].get("Collective name", event["name"]).lower())
    return next((kind for spelling, kind in _KINDS.items() if spelling in name), "")


def _with_time(kernels: list[Event], calls: list[RecordedCall]) -> Batch:
    recorded_s = sum(kernel["dur"] for kernel in kernels) * S_PER_US or None
    return kernels, [call._replace(recorded_s=recorded_s) for call in calls]


def _members(details: Event) -> list[int] | range:
    first, last = _listed(details.get("Process Group Ranks"))
    if first and last is None:
        return first
    if details.get("Global rank stride", 0) > 0:
        start, stride = details["Global rank start"], details["Global rank stride"]
        return range(start, start + stride * _group_size(details), stride)
    if len(first) < 2 or first[1] <= first[0]:
        return []
    even = range(first[0], first[0] + (first[1] - first[0]) * _group_size(details), first[1] - first[0])
    return even if list(even[: len(first)]) == first and last in ([], list(even[-1:])) else []


def _group_size(details: Event) -> int:
    check_limit("nodes", details.get("Group size", 0), "The size of a group")
    return details.get("Group size", 0)


def _listed(value: Any) -> tuple[list, list | None]:
    """A list that the profiler wrote as text: what comes before any `...`, and what after it."""
    if not isinstance(value, str):
        return value or [], None
    first, dots, last = (part.strip("[], ") for part in value.partition("..."))
    return json.loads(f"[{first}]"), json.loads(f"[{last}]") if dots else None


def _start_us(event: Event) -> float:
    return event["ts"]


def end_us(event: Event) -> float:
    return event["ts"] + event["dur"]

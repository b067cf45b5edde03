"""One rank's JSON from the PyTorch profiler (Kineto): its NCCL kernels, and what each of them was asked to do."""

import json
import math
import re
from bisect import bisect_right
from collections import defaultdict
from typing import Any

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError
from workbench.formats.documents import parse_json
from workbench.formats.traces.kineto_lane import Span, add_lane
from workbench.formats.traces.records import RECEIVE, SEND, Call, RankFile
from workbench.units import S_PER_US

Event = dict[str, Any]

_GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "runtime")
_NCCL_KERNEL = re.compile(r"(?:void )?[nr]ccl(?:Dev)?Kernel")
_CUSTOM_EXCHANGE = re.compile(r"deep_?ep|internode|intranode|nvshmem|all_?to_?all|all_?reduce", re.IGNORECASE)
# Names come in many spellings, such as _allgather_base and all_to_allv. The first that a name holds counts.
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    **{kind: kind for kind in ("broadcast", "barrier", "gather", "scatter", "reduce", SEND, RECEIVE)},
}
_TYPES_BY_BYTES = {
    1: "bool|byte|char|(un)?signedchar|u?int8|float8.*",
    2: "half|bfloat16|float16|short(int)?|u?int16",
    4: "float|float32|int|u?int32",
    8: "double|float64|long(long)?(int)?|u?int64|complexfloat",
}


def read_kineto(text: str, path: str, rank_in_name: int | None) -> RankFile:
    document = parse_json(text, path)
    if not isinstance(document, dict) or not isinstance(document.get("traceEvents"), list):
        raise WorkbenchError(
            f"{path} has no list of traceEvents. Give what torch.profiler's export_chrome_trace writes."
        )
    try:
        return _Reader(document, path, rank_in_name).file
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        problem = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise WorkbenchError(f"{path} is not as the PyTorch profiler writes it: {problem}. Export it again.") from None


class _Intervals:
    """Events that do not overlap each other."""

    def __init__(self, events: list[Event]) -> None:
        self._events = sorted(events, key=lambda event: event["ts"])

    def around(self, time_us: float) -> Event | None:
        place = bisect_right(self._events, time_us, key=lambda event: event["ts"]) - 1
        return self._events[place] if place >= 0 and time_us <= _end_us(self._events[place]) else None


class _Reader:
    def __init__(self, document: dict[str, Any], path: str, rank_in_name: int | None) -> None:
        info = document.get("distributedInfo") or {}
        size = whole_number(info["world_size"], f"{path}: world_size") if "world_size" in info else None
        self.file = RankFile(path, whole_number(info.get("rank", rank_in_name or 0), f"{path}: rank", least=0), size)
        self._groups = {
            str(group["pg_name"]): group["ranks"] for group in info.get("pg_config") or [] if group.get("ranks")
        }
        by_category: dict[str, list[Event]] = defaultdict(list)
        for event in document["traceEvents"]:
            if event.get("ph") == "X":
                event["ts"], event["dur"], event["args"] = (
                    float(event["ts"]),
                    float(event["dur"]),
                    event.get("args", {}),
                )
                by_category[str(event.get("cat")).lower()].append(event)
        launches = [event for category in _LAUNCHES for event in by_category[category]]
        self._launches = {each["args"]["correlation"]: each for each in launches if "correlation" in each["args"]}
        on_cpu = [*by_category["user_annotation"], *by_category["cpu_op"], *by_category["operator"]]
        steps = sorted(
            (each for each in on_cpu if each["name"].startswith("ProfilerStep#")), key=lambda each: each["ts"]
        )
        self.file.steps_s = {step["name"]: step["dur"] * S_PER_US for step in steps}
        self._steps, self._descriptions = _Intervals(steps), _descriptions(on_cpu)
        on_gpu = [event for category in _GPU_WORK for event in by_category[category]]
        if not on_gpu:
            raise WorkbenchError(
                f"{path} holds no GPU kernels. Profile with ProfilerActivity.CUDA among the activities."
            )
        waits = [self._span(event) for event in launches if re.search("Synchronize|Memcpy", event["name"])]
        self._add_nodes(on_gpu, waits, [self._span(step) for step in steps])

    def _add_nodes(self, on_gpu: list[Event], waits: list[Span], steps: list[Span]) -> None:
        compute, calls, unknown = [], [], False
        for event in on_gpu:
            is_nccl = _NCCL_KERNEL.match(event["name"])
            if is_nccl and (call := self._call(event)):
                calls.append((self._span(event), call))
            else:
                compute.append(self._span(event))
                unknown |= bool(is_nccl or _CUSTOM_EXCHANGE.search(event["name"]))
        if unknown:
            self.file.warnings.append(
                "Some kernels seem to communicate, but the trace does not say what they send. They replay as compute, "
                "with their recorded times."
            )
        add_lane(self.file, compute, calls, waits, steps)

    def _span(self, event: Event) -> Span:
        launch = self._launches.get(event["args"].get("correlation"))
        if not math.isfinite(_end_us(event)) or event["dur"] < 0:
            raise ValueError(f"{event['name']!r:.80} has ts {event['ts']} and dur {event['dur']}")
        return Span(event["ts"], _end_us(event), launch["ts"] if launch else None, event["args"].get("stream"))

    def _call(self, kernel: Event) -> Call | None:
        """A kernel's name does not tell. Newer files describe it in its `args`, and older ones around its launch."""
        launch = self._launches.get(kernel["args"].get("correlation"))
        described = [kernel] if "Collective name" in kernel["args"] else []
        if launch:
            nearby = (events.around(launch["ts"]) for events in self._descriptions.get(launch.get("tid"), ()))
            described += filter(None, nearby)
        if not described:
            return None
        details = described[0]["args"]
        name = re.sub("[^a-z]", "", details.get("Collective name", described[0]["name"]).lower())
        kind = next((kind for spelling, kind in _KINDS.items() if spelling in name), None)
        if kind is None:
            return None
        step = self._steps.around((launch or kernel)["ts"])
        call = Call(kind, 0.0, step=step["name"] if step else None, recorded_s=kernel["dur"] * S_PER_US)
        if kind == "barrier":
            return self._in_group(call, details)
        sized = self._from_counts(call, details) if "In msg nelems" in details else self._from_shapes(call, details)
        return self._in_group(sized, details)

    def _from_counts(self, call: Call, details: Event) -> Call:
        value_bytes = self._value_bytes(details["dtype"])
        given, taken = (number(details.get(f"{side} msg nelems", 0), self.file.path) for side in ("In", "Out"))
        is_share = call.kind in ("all_gather", "gather") or (call.kind == "scatter" and taken > 0)
        values = (taken or given) if call.kind in (RECEIVE, "scatter") else given
        splits = _listed(details.get("In split size"))
        # Splits count rows of the tensor, so only their proportions are used.
        split_bytes = tuple(value_bytes * values * rows / sum(splits) for rows in splits) if sum(splits) else ()
        return call._replace(size_bytes=value_bytes * values, is_share=is_share, split_bytes=split_bytes)

    def _from_shapes(self, call: Call, details: Event) -> Call:
        if "Input Dims" not in details:
            raise WorkbenchError(
                f"{self.file.path} does not give the size of a call to {call.kind}. Profile with record_shapes=True."
            )
        inputs = zip(details["Input Dims"], details["Input type"], strict=True)
        size_bytes = sum(math.prod(map(int, shape)) * self._value_bytes(name) for shape, name in inputs if name)
        return call._replace(
            size_bytes=number(size_bytes, self.file.path), is_share=call.kind in ("all_gather", "gather")
        )

    def _in_group(self, call: Call, details: Event) -> Call:
        group = str(details["Process Group Name"]) if "Process Group Name" in details else None
        members = self._groups.get(group or "") or _listed(details.get("Process Group Ranks"))
        if not members and details.get("Global rank stride", 0) > 0:
            first, stride = details["Global rank start"], details["Global rank stride"]
            members = range(first, first + stride * details["Group size"], stride)
        peer = details.get("Dst Rank" if call.kind == SEND else "Src Rank") if call.kind in (SEND, RECEIVE) else None
        if peer is not None:
            peer = int(members[peer] if members else peer)  # PyTorch counts a peer within its group.
        return call._replace(group=group, members=tuple(map(int, members)) or None, peer=peer)

    def _value_bytes(self, name: str) -> int:
        spelt = name.lower().removeprefix("c10::").removeprefix("torch.").replace(" ", "")
        for size, pattern in _TYPES_BY_BYTES.items():
            if re.fullmatch(pattern, spelt):
                return size
        raise WorkbenchError(f"{self.file.path} has a collective of the type {name!r}, whose size is not known.")


def _descriptions(on_cpu: list[Event]) -> dict[Any, list[_Intervals]]:
    """For each thread, the operators that describe a call in full, and then the annotations that give its shapes."""
    full, brief = defaultdict(list), defaultdict(list)
    for event in on_cpu:
        if event["args"].get("Collective name", "wait") != "wait":
            full[event.get("tid")].append(event)
        elif event["name"].startswith("nccl:"):
            brief[event.get("tid")].append(event)
    return {thread: [_Intervals(full[thread]), _Intervals(brief[thread])] for thread in {*full, *brief}}


def _listed(value: Any) -> list:
    """A list that the profiler wrote as text. It shortens long ones, which are then of no use."""
    if isinstance(value, str):
        return [] if "..." in value or not value else json.loads(value)
    return value or []


def _end_us(event: Event) -> float:
    return event["ts"] + event["dur"]

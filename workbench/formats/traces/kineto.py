"""One rank's JSON from the PyTorch profiler (Kineto): which kernels compute, which communicate, and what waits."""

import json
import math
import re
from collections import defaultdict
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any

from workbench.checks import whole_number
from workbench.errors import WorkbenchError
from workbench.formats.documents import parse_json
from workbench.formats.traces.kineto_calls import Describer, Event, Intervals, end_us
from workbench.formats.traces.kineto_lane import Span, StreamWait, add_lane
from workbench.formats.traces.records import RankFile, looks_like_communication, undescribed_communication
from workbench.notices import warning
from workbench.units import S_PER_US

_GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_RUNTIME = ("cuda_runtime", "cuda_driver", "runtime")
_OPERATORS = ("user_annotation", "cpu_op", "operator")
_BLOCKS_CPU = re.compile(r"Synchronize|Memcpy|Free$")
_POLLS = re.compile(r"(?:Event|Stream)Query")
# The profiler does not escape these names, which are not used.
_FRAME_NAME = re.compile(r'("cat":\s*"python_function",\s*"name":\s*").{0,4000}?(",\s*"pid":)', re.DOTALL)
_MOST_CLOCK_SKEW_US = 1e7


def read_kineto(text: str, path: str, rank_in_name: int | None) -> RankFile:
    document = _parsed(text, path)
    if not isinstance(document, dict) or not isinstance(document.get("traceEvents"), list):
        raise WorkbenchError(
            f"{path} has no list of traceEvents. Give what torch.profiler's export_chrome_trace writes."
        )
    try:
        return _Reader(document, path, rank_in_name).file
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        problem = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise WorkbenchError(f"{path} is not as the PyTorch profiler writes it: {problem}. Export it again.") from None


def _parsed(text: str, path: str) -> Any:
    """The profiler leaves control characters in text, and may repeat a key."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    text = _FRAME_NAME.sub(lambda found: found[1] + found[2] + "\n" * found[0].count("\n"), text)
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    try:
        return parse_json(text, path)
    except WorkbenchError as error:
        cause = "The profiler leaves quotes and backslashes in names unescaped, above all under with_stack=True."
        raise type(error)(f"{error} {cause}") from None


class _Reader:
    def __init__(self, document: dict[str, Any], path: str, rank_in_name: int | None) -> None:
        info = document.get("distributedInfo") or {}
        size = whole_number(info["world_size"], f"{path}: world_size") if "world_size" in info else None
        self.file = RankFile(path, whole_number(info.get("rank", rank_in_name or 0), f"{path}: rank", least=0), size)
        self._by_category: dict[str, list[Event]] = defaultdict(list)
        for event in document["traceEvents"]:
            if event.get("ph") == "X":
                event |= {"ts": float(event["ts"]), "dur": float(event["dur"]), "args": event.get("args", {})}
                self._by_category[str(event.get("cat")).lower()].append(event)
        runtime, on_cpu = self._events(*_RUNTIME), self._events(*_OPERATORS)
        self._launches = {each["args"]["correlation"]: each for each in runtime if "correlation" in each["args"]}
        if not (on_gpu := self._timed(self._events(*_GPU_WORK))):
            raise WorkbenchError(
                f"{path} holds no GPU kernels. Profile with ProfilerActivity.CUDA among the activities."
            )
        if len({each["args"].get("device") for each in self._by_category["kernel"]} - {None}) > 1:
            text = f"{path} has kernels of several GPUs, which replay as those of one."
            self.file.notices.append(warning("several-gpus", text, "Profile a job with one process for each GPU."))
        steps = [each for each in on_cpu if each["name"].startswith("ProfilerStep#")]
        self.file.steps_s = {step["name"]: step["dur"] * S_PER_US for step in steps}
        describer = Describer(self.file, info.get("pg_config") or [], on_cpu, Intervals(steps))
        communicating = [each for each in on_gpu if _may_communicate(each)]
        batches, undescribed = describer.batches([(each, self._launch(each)) for each in communicating])
        if undescribed:
            self.file.notices.append(undescribed_communication(each["name"] for each in undescribed))
        add_lane(
            self.file,
            compute=[self._span(each) for each in on_gpu if not _may_communicate(each)]
            + [self._span(each) for each in undescribed],
            batches=[(self._span(*kernels), calls) for kernels, calls in batches],
            cpu_waits=[self._span(each) for each in runtime if _BLOCKS_CPU.search(each["name"])] + self._polls(on_gpu),
            stream_waits=self._stream_waits(runtime, describer),
            steps=[self._span(step) for step in steps],
        )

    def _events(self, *categories: str) -> list[Event]:
        return sorted((each for name in categories for each in self._by_category[name]), key=lambda each: each["ts"])

    def _launch(self, event: Event) -> Event | None:
        return self._launches.get(event["args"].get("correlation"))

    def _timed(self, on_gpu: list[Event]) -> list[Event]:
        """CUPTI gives a kernel that it could not time the start 0. A call's kernel is kept, at its launch."""
        kept, untimed = [], False
        for event in on_gpu:
            launch = self._launch(event)
            if event["ts"] == event["dur"] == 0 or (launch and event["ts"] < launch["ts"] - _MOST_CLOCK_SKEW_US):
                untimed = True
                kept += [event | {"ts": launch["ts"], "dur": 0.0}] if launch and _may_communicate(event) else []
            else:
                kept.append(event)
        if untimed:
            text = "The profiler did not time some kernels, whose ts is 0. They take no time in the replay."
            self.file.notices.append(warning("untimed-kernels", text, "Profile fewer steps."))
        return kept

    def _span(self, first: Event, *others: Event) -> Span:
        for event in (first, *others):
            if not math.isfinite(end_us(event)) or event["dur"] < 0:
                raise ValueError(f"{event['name']!r:.80} has ts {event['ts']} and dur {event['dur']}")
        launch = self._launch(first)
        last_us = max(map(end_us, (first, *others)))
        return Span(first["ts"], last_us, launch["ts"] if launch else None, first["args"].get("stream"))

    def _polls(self, on_gpu: list[Event]) -> list[Span]:
        """A thread that does nothing but query an event waits. So does NCCL's watchdog, but it launches nothing."""
        by_thread: dict[Any, list[Event]] = {
            launch.get("tid"): [] for launch in filter(None, map(self._launch, on_gpu))
        }
        for event in self._events(*_RUNTIME, *_OPERATORS):
            if "GetLastError" not in event["name"]:  # PyTorch calls it after each query that finds work unfinished.
                by_thread.get(event.get("tid"), []).append(event)
        spans = []
        for events in by_thread.values():
            runs = [list(run) for _, run in groupby(events, key=lambda each: bool(_POLLS.search(each["name"])))]
            for run, following in pairwise([*runs, [{"ts": math.inf}]]):
                if _POLLS.search(run[0]["name"]):
                    period_us = max((late["ts"] - early["ts"] for early, late in pairwise(run)), default=0)
                    spans.append(Span(run[0]["ts"], min(end_us(run[-1]) + period_us, following[0]["ts"]), None, None))
        return spans

    def _stream_waits(self, runtime: list[Event], describer: Describer) -> list[StreamWait]:
        """The runtime's calls name no stream, but `cuda_sync` events do, where they were recorded."""
        named = {each["args"].get("correlation"): each["args"] for each in self._by_category["cuda_sync"]}
        waits = []
        for event in runtime:
            details = named.get(event["args"].get("correlation"), {})
            if re.search("(?:Device|Ctx)Synchronize", event["name"]):
                waits.append(StreamWait(event["ts"], is_for_all=True))
            elif "StreamWaitEvent" not in event["name"]:
                continue
            elif details.get("wait_on_stream", -1) >= 0:
                record = self._launches.get(details.get("wait_on_cuda_event_record_corr_id"), event)
                waits.append(StreamWait(event["ts"], details.get("stream"), details["wait_on_stream"], record["ts"]))
            elif not describer.around(event):  # Within a call, it is the call that waits for its input.
                waits.append(StreamWait(event["ts"]))
        return waits


def _may_communicate(kernel: Event) -> bool:
    return "Collective name" in kernel["args"] or looks_like_communication(kernel["name"])

"""What waits for what in a profiler trace. The profiler does not record it, so it is inferred from the timing.

All of a rank's time outside its calls is one lane: kernels, and the gaps in which the GPU waits for the CPU. A call
leaves the lane where its input was ready, and joins it again where the GPU stood idle until the call had ended, or
before the first kernel that a stream was told to hold back for it.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.formats.traces.records import RankFile, RecordedCall
from workbench.notices import assumption
from workbench.units import S_PER_US


class Span(NamedTuple):
    start_us: float
    end_us: float
    launch_us: float | None
    stream: Any


class StreamWait(NamedTuple):
    """From `time_us`, later launches wait for earlier work. Most traces do not say on which streams, or for what."""

    time_us: float
    stream: Any = None
    awaited_stream: Any = None
    awaited_until_us: float = np.inf
    is_for_all: bool = False


def add_lane(
    file: RankFile,
    compute: list[Span],
    batches: list[tuple[Span, list[RecordedCall]]],
    cpu_waits: list[Span],
    stream_waits: list[StreamWait],
    steps: list[Span],
) -> None:
    """Fill `file.nodes`. A batch is the calls that one kernel runs side by side."""
    kernels, batches = _Kernels(compute), sorted(batches, key=lambda pair: _launched_us(pair[0]))
    calls = [span for span, _ in batches]
    spans = [*steps, *compute, *calls]
    first_us, last_us = min(span.start_us for span in spans), max(span.end_us for span in spans)
    wait_start_us, wait_end_us = _starts_and_ends(cpu_waits)
    needed_us = _needed_us(calls, kernels, stream_waits)
    ready_us, idle, marks = first_us, [], []
    for number, span in enumerate(calls):
        ready_us = max(ready_us, min(span.start_us, kernels.done_after_launch_us(span)))
        marks.append((ready_us, number, False))
        joins_us, idle_since_us = needed_us[number], kernels.idle_since_us(span.end_us)
        if idle_since_us <= span.end_us:
            # Something waited if the next kernel had been launched already, or the CPU was blocked or polling.
            next_start_us, next_launch_us = kernels.next_after(span.end_us)
            blocking = wait_start_us[(wait_start_us < span.end_us) & (wait_end_us >= span.end_us)]
            held_since_us = max(idle_since_us, span.start_us, blocking.min(initial=next_launch_us))
            if held_since_us < span.end_us:
                idle.append(span._replace(start_us=held_since_us))
            joins_us = span.end_us if held_since_us < span.end_us else min(next_start_us, last_us)
        if joins_us < np.inf:
            marks.append((max(ready_us, joins_us), number, True))
    _add_nodes(file, batches, sorted(marks), _without(idle, first_us, last_us), last_us)
    if calls:
        text = (
            "What waits for a call is inferred, from the GPU's idle times and the CPU's calls that wait. A call's "
            "recorded waiting is dropped, and gaps in which the GPU waited for the CPU replay as compute."
        )
        file.notices.append(assumption("inferred-waits", text))


def _needed_us(calls: list[Span], kernels: "_Kernels", waits: list[StreamWait]) -> np.ndarray:
    """For each call, the start of the first kernel that is seen to wait for it; infinite if none is.

    A wait that names no stream is for one call that had ended when the next kernel began: one at whose end the GPU
    was idle, or else the oldest that nothing has waited for.
    """
    launch_us, end_us = np.array([_launched_us(call) for call in calls]), _starts_and_ends(calls)[1]
    streams = np.array([call.stream for call in calls], object)
    ended_idle = kernels.idle_since_us(end_us) <= end_us
    needed_us = np.full(len(calls), np.inf)
    for wait in waits:
        start_us = kernels.first_launched_after_us(wait.time_us, wait.stream)
        possible = (launch_us < min(wait.time_us, wait.awaited_until_us)) & (end_us <= start_us) & np.isinf(needed_us)
        if wait.awaited_stream is not None:
            needed_us[possible & (streams == wait.awaited_stream)] = start_us
        elif wait.is_for_all:
            needed_us[possible] = start_us
        elif possible.any():
            is_evident = possible & ended_idle & (end_us >= kernels.idle_since_us(start_us))
            needed_us[np.argmax(is_evident if is_evident.any() else possible)] = start_us
    # A call on a stream that also computes holds up that stream's next kernel.
    in_turn_us = [kernels.first_launched_after_us(_launched_us(call), call.stream) for call in calls]
    return np.minimum(needed_us, np.where(end_us <= in_turn_us, in_turn_us, np.inf))


def _add_nodes(
    file: RankFile,
    batches: list[tuple[Span, list[RecordedCall]]],
    marks: list[tuple[float, int, bool]],
    lane_us: Callable[[float], float],
    last_us: float,
) -> None:
    """A mark is a time, a batch's number, and whether the batch joins the lane there or leaves it."""
    front: list[int] = []
    nodes_of: dict[int, list[int]] = {}
    on_stream: dict[Any, list[int]] = {}
    reached_us = 0.0
    for time_us, number, joins in marks:
        if (until_us := lane_us(time_us)) > reached_us:
            front, reached_us = [file.add((until_us - reached_us) * S_PER_US, front)], until_us
        span, calls = batches[number]
        if joins:
            front += nodes_of[number]
        else:
            after = [*front, *on_stream.get(span.stream, [])]
            nodes_of[number] = on_stream[span.stream] = [file.add(call, after) for call in calls]
    file.add((lane_us(last_us) - reached_us) * S_PER_US, front)


class _Kernels:
    """A rank's compute kernels, on all its streams."""

    def __init__(self, spans: list[Span]) -> None:
        self._by_start = sorted(spans, key=lambda span: span.start_us)
        self._start_us, end_us = _starts_and_ends(self._by_start)
        self._busy_until_us = np.maximum.accumulate(np.append(-np.inf, end_us))
        launch_us = np.array([_launched_us(span) for span in self._by_start])
        order = np.argsort(launch_us)
        self._launch_us, self._queue_done_us = (
            launch_us[order],
            np.maximum.accumulate(np.append(-np.inf, end_us[order])),
        )
        self._queues: dict[Any, list[Span]] = defaultdict(list)  # In order of launch. None stands for all streams.
        for span in sorted(spans, key=_launched_us):
            for stream in {None, span.stream}:
                self._queues[stream].append(span)

    def first_launched_after_us(self, time_us: float, stream: Any) -> float:
        """The start of the next kernel to be launched; infinite if there is none."""
        queue = self._queues[stream]
        place = bisect_left(queue, time_us, key=_launched_us)
        return queue[place].start_us if place < len(queue) else np.inf

    def done_after_launch_us(self, call: Span) -> float:
        """When a call had been launched, and all kernels launched before it had ended."""
        launch_us = _launched_us(call)
        return max(launch_us, self._queue_done_us[np.searchsorted(self._launch_us, launch_us)])

    def idle_since_us(self, time_us: Any) -> Any:
        """The end of the kernels that started before a time. It is later than that time if one is still running."""
        return self._busy_until_us[np.searchsorted(self._start_us, time_us)]

    def next_after(self, time_us: float) -> tuple[float, float]:
        """The start and the launch of the next kernel. One whose launch is not known counts as launched long ago."""
        place = np.searchsorted(self._start_us, time_us)
        if place == len(self._by_start):
            return np.inf, -np.inf
        kernel = self._by_start[place]
        return kernel.start_us, -np.inf if kernel.launch_us is None else kernel.launch_us


def _without(dropped: list[Span], first_us: float, last_us: float) -> Callable[[float], float]:
    """From a recorded time to the time since `first_us` that lies in none of the dropped spans."""
    start_us, end_us = (np.sort(times) for times in _starts_and_ends(dropped))
    edges_us = np.unique([first_us, last_us, *start_us, *end_us])
    is_kept = np.searchsorted(start_us, edges_us[:-1], "right") == np.searchsorted(end_us, edges_us[:-1], "right")
    kept_us = np.append(0, np.cumsum(np.diff(edges_us) * is_kept))
    return lambda time_us: float(np.interp(time_us, edges_us, kept_us))


def _starts_and_ends(spans: list[Span]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([span.start_us for span in spans]), np.array([span.end_us for span in spans])


def _launched_us(span: Span) -> float:
    return span.start_us if span.launch_us is None else span.launch_us

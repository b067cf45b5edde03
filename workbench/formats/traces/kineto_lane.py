"""What waits for what in a profiler trace. The profiler does not record it, so it is inferred from the timing.

All of a rank's time outside its calls is one lane: kernels, and the gaps in which the GPU waits for the CPU. A call
leaves the lane where its input was ready, and joins it again where the GPU stood idle until the call had ended.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.formats.traces.records import Call, RankFile
from workbench.units import S_PER_US


class Span(NamedTuple):
    start_us: float
    end_us: float
    launch_us: float | None
    stream: Any


def add_lane(
    file: RankFile, compute: list[Span], calls: list[tuple[Span, Call]], cpu_waits: list[Span], steps: list[Span]
) -> None:
    """Fill `file.nodes`."""
    kernels, calls = _Kernels(compute), sorted(calls, key=lambda pair: _launched_us(pair[0]))
    spans = [*steps, *compute, *(span for span, _ in calls)]
    first_us, last_us = min(span.start_us for span in spans), max(span.end_us for span in spans)
    wait_start_us, wait_end_us = _starts_and_ends(cpu_waits)
    ready_us, idle, marks = first_us, [], []
    for number, (span, _) in enumerate(calls):
        ready_us = max(ready_us, min(span.start_us, kernels.done_after_launch_us(span)))
        marks.append((ready_us, number, False))
        idle_since_us = kernels.idle_since_us(span.end_us)
        if idle_since_us > span.end_us:
            continue
        # Something waited if the next kernel had been launched already, or the CPU was in a blocking call.
        next_start_us, next_launch_us = kernels.next_after(span.end_us)
        blocking = wait_start_us[(wait_start_us < span.end_us) & (wait_end_us >= span.end_us)]
        held_since_us = max(idle_since_us, span.start_us, blocking.min(initial=next_launch_us))
        if held_since_us < span.end_us:
            idle.append(span._replace(start_us=held_since_us))
        joins_us = span.end_us if held_since_us < span.end_us else min(next_start_us, last_us)
        marks.append((max(ready_us, joins_us), number, True))
    _add_nodes(file, calls, sorted(marks), _without(idle, first_us, last_us), last_us)
    if calls:
        file.warnings.append(
            "The profiler does not record what waits for a call, so that is inferred. A call at whose end the GPU was "
            "idle holds up the next kernel, and its recorded waiting is dropped. One that ended during compute holds "
            "up only its stream. Gaps in which the GPU waited for the CPU replay as compute."
        )


def _add_nodes(
    file: RankFile,
    calls: list[tuple[Span, Call]],
    marks: list[tuple[float, int, bool]],
    lane_us: Callable[[float], float],
    last_us: float,
) -> None:
    """A mark is a time, a call's number, and whether the call joins the lane there or leaves it."""
    front: list[int] = []
    node_of: dict[int, int] = {}
    on_stream: dict[Any, list[int]] = {}
    reached_us = 0.0
    for time_us, number, joins in marks:
        if (until_us := lane_us(time_us)) > reached_us:
            front, reached_us = [file.add((until_us - reached_us) * S_PER_US, front)], until_us
        span, call = calls[number]
        if joins:
            front.append(node_of[number])
        else:
            node_of[number] = file.add(call, [*front, *on_stream.get(span.stream, [])])
            on_stream[span.stream] = [node_of[number]]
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

    def done_after_launch_us(self, call: Span) -> float:
        """When a call had been launched, and all kernels launched before it had ended."""
        launch_us = _launched_us(call)
        return max(launch_us, self._queue_done_us[np.searchsorted(self._launch_us, launch_us)])

    def idle_since_us(self, time_us: float) -> float:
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

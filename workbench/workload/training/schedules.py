"""The order in which each pipeline stage runs its passes.

The model is cut into chunks, numbered from its input. A stage holds one chunk, or several.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

FORWARD, BACKWARD = "forward", "backward"
INPUT_GRADIENT, WEIGHT_GRADIENT = "input gradient", "weight gradient"  # A backward pass in two halves.


class Pass(NamedTuple):
    kind: str
    chunk: int
    microbatch: int


Turn = tuple[Pass, ...]
"""What a stage does next: one pass, or a forward and a backward pass that hide each other's expert traffic."""


def one_forward_one_backward(stage: int, stages: int, microbatches: int, interleave: int) -> list[Turn]:
    """Some forward passes, then one of each in turn, then the remaining backward passes."""
    forward = [Pass(FORWARD, stage, microbatch) for microbatch in range(microbatches)]
    backward = [Pass(BACKWARD, stage, microbatch) for microbatch in range(microbatches)]
    return _alternate(forward, backward, stages - stage - 1)


def interleaved(stage: int, stages: int, microbatches: int, interleave: int) -> list[Turn]:
    """The same over several chunks, each of which takes a round of microbatches before the next has its turn.

    A round has one microbatch for each stage. Where that leaves some over, the rounds grow to take them.
    """
    count = max(1, microbatches // stages)
    rounds = [range(-(-microbatches * i // count), -(-microbatches * (i + 1) // count)) for i in range(count)]
    chunks = range(stage, stages * interleave, stages)
    forward = [Pass(FORWARD, chunk, each) for members in rounds for chunk in chunks for each in members]
    backward = [Pass(BACKWARD, chunk, each) for members in rounds for chunk in chunks[::-1] for each in members]
    return _alternate(forward, backward, 2 * (stages - stage - 1) + (interleave - 1) * len(rounds[0]))


def _alternate(forward: list[Pass], backward: list[Pass], warm_up: int) -> list[Turn]:
    steady = [each for pair in zip(forward[warm_up:], backward, strict=False) for each in pair]
    return [(each,) for each in (*forward[:warm_up], *steady, *backward[len(steady) // 2 :])]


def dualpipe(stage: int, stages: int, microbatches: int, interleave: int) -> list[Turn]:
    """Half of the microbatches enter at each end, so a stage holds its own chunk and that of its mirror image."""
    half = microbatches // 2
    down, up = _Direction(stage, 0), _Direction(stages - 1 - stage, half)
    near, far = (down, up) if down.chunk < up.chunk else (up, down)
    from_end, from_middle = near.chunk + 1, stages // 2 - near.chunk - 1
    turns: list[Turn] = []
    postponed: deque[Pass] = deque()

    def alone(*passes: Pass) -> None:
        turns.extend((each,) for each in passes)

    def input_gradient(direction: _Direction) -> Pass:
        whole = direction.backward()
        postponed.append(whole._replace(kind=WEIGHT_GRADIENT))
        return whole._replace(kind=INPUT_GRADIENT)

    for _ in range(2 * from_middle):
        alone(near.forward())
    for _ in range(from_end):
        alone(near.forward(), far.forward())
    for _ in range(from_middle):
        alone(input_gradient(far), postponed.popleft(), far.forward())
    for number in range(half - stages + from_end):
        if number == 0 and from_middle == 0:  # Its neighbours are waiting for this forward pass.
            alone(near.forward(), far.backward())
        else:
            turns.append((near.forward(), far.backward()))
        turns.append((far.forward(), near.backward()))
    for _ in range(from_middle):
        alone(far.backward())
        turns.append((far.forward(), near.backward()))
    for number, direction in enumerate([far, near] * from_end):
        alone(direction.backward() if number < from_end else input_gradient(direction))
    for _ in range(from_middle):
        alone(postponed.popleft(), input_gradient(near))
    alone(*postponed)
    return turns


class _Direction:
    """Hands out the passes of one chunk, microbatch after microbatch."""

    def __init__(self, chunk: int, first_microbatch: int) -> None:
        self.chunk = chunk
        self._last_forward = self._last_backward = first_microbatch - 1

    def forward(self) -> Pass:
        self._last_forward += 1
        return Pass(FORWARD, self.chunk, self._last_forward)

    def backward(self) -> Pass:
        self._last_backward += 1
        return Pass(BACKWARD, self.chunk, self._last_backward)


SCHEDULES: dict[str, Callable[[int, int, int, int], list[Turn]]] = {
    "1f1b": one_forward_one_backward,
    "interleaved": interleaved,
    "dualpipe": dualpipe,
}

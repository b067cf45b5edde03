"""`algorithm="auto"`: the quickest algorithm that NCCL could use for one collective."""

from collections.abc import Callable
from contextlib import suppress

from workbench.collectives.call import Call
from workbench.collectives.stage import Expansion
from workbench.collectives.table import expand_call, without_needless_levels
from workbench.errors import RoutingError

Timer = Callable[[float], float]
"""A collective's time in seconds, from its buffer in bytes."""

SHARP_IS_OFF = (
    "The switches can reduce, but algorithm='auto' left SHARP out, as NCCL does unless it is enabled. If the job "
    "enables it, use a transport with sharp=True."
)


def candidates(call: Call) -> list[str]:
    """The algorithms that `"auto"` chooses from."""
    if call.step.kind == "all_to_all":
        return [without_needless_levels("pxn", call.layout, call.transport)]
    if call.step.kind != "all_reduce":
        return ["ring"]
    names = ["ring", "tree"]
    if call.transport.nvls and call.layout.has_scale_up:
        names.append("nvls_tree" if call.layout.spans_hosts else "nvls")
    if _could_use_sharp(call) and not leaves_sharp_off(call):
        names.append("sharp")
    return names


def leaves_sharp_off(call: Call) -> bool:
    """A fabric built with `sharp=True` asks for it. Cabling, known by its GUIDs, only shows that it is there."""
    nodes = call.fabric.nodes
    if call.transport.sharp or not _could_use_sharp(call):
        return False
    return not nodes["guid"].filter(nodes["sharp"]).is_null().all()


def _could_use_sharp(call: Call) -> bool:
    return call.step.kind == "all_reduce" and call.fabric.nodes["sharp"].any() and call.layout.spans_hosts


class Tuner:
    """Like NCCL's tuner, this judges one group alone, and knows nothing of hash collisions or other traffic."""

    def __init__(self, call: Call, timer_for: Callable[[Call, Expansion], Timer]) -> None:
        self._names, self._timers = candidates(call), {}
        if len(self._names) == 1:
            return
        alone = call.first_group()
        for name in self._names:
            # No SHARP tree may span the ranks. If no ring does either, the run itself says so.
            with suppress(RoutingError):
                self._timers[name] = timer_for(alone, expand_call(alone, name))

    def quickest(self, size_bytes: float) -> str:
        return min(self._timers, key=lambda name: self._timers[name](size_bytes), default=self._names[0])

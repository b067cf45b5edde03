"""`algorithm="auto"`: for each group, the quickest algorithm that NCCL could use."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.estimate import Estimate
from workbench.collectives.stage import Expansion, side_by_side
from workbench.collectives.table import expand_call, without_needless_levels
from workbench.collectives.tree_limit import most_tree_bytes
from workbench.errors import RoutingError
from workbench.notices import assumption, merged

SHARP_IS_OFF = assumption(
    "sharp-off",
    "The switches can reduce, but the collectives leave SHARP out, as NCCL does unless it is enabled.",
    "If the job enables it, use a transport with sharp=True.",
)
_TIE = 1e-9  # So that rounding does not decide between equals: the first wins.


def candidates(call: Call, size_bytes: float = 0.0) -> list[str]:
    """The algorithms that `"auto"` chooses from, for groups that all have the same."""
    kind, layout = call.step.kind, call.layout
    if kind == "all_to_all":
        return [without_needless_levels("pxn", call)]
    if kind in ("all_gather", "reduce_scatter") and not layout.has_scale_up and call.count > 2:
        return ["ring", "pat"]
    if kind != "all_reduce" or call.count == 1:
        return ["ring"]
    names = ["ring"] if size_bytes and (size_bytes > most_tree_bytes(call)).all() else ["ring", "tree"]
    if call.has_nvls.all() and layout.has_scale_up:
        names.append("nvls_tree" if layout.spans_hosts else "nvls")
    if _could_use_sharp(call) and not _leaves_sharp_off(call):
        names.append("sharp")
    return names


def _leaves_sharp_off(call: Call) -> bool:
    """A fabric built with `sharp=True` asks for it. Cabling, known by its GUIDs, only shows that it is there."""
    nodes = call.fabric.nodes
    if call.transport.sharp or not _could_use_sharp(call):
        return False
    return not nodes["guid"].filter(nodes["sharp"]).is_null().all()


def _could_use_sharp(call: Call) -> bool:
    return call.step.kind == "all_reduce" and call.fabric.nodes["sharp"].any() and call.layout.spans_hosts


class _Contest(NamedTuple):
    """Among the algorithms of some groups. With only one there is no estimate."""

    groups: np.ndarray
    expansions: list[Expansion]
    estimate: Estimate | None
    most_bytes: np.ndarray  # (algorithms, groups): up to which each is allowed.


class Tuner:
    """Like NCCL's, it judges each group by its own hosts, and knows nothing of tapers, collisions or other traffic."""

    def __init__(self, call: Call) -> None:
        self._call = call
        layout = call.layout
        kind = (layout.hosts > 1) + 2 * (layout.widest > 1) + 4 * call.has_nvls
        self._contests = [self._contest(np.flatnonzero(kind == each)) for each in np.unique(kind)]

    def _contest(self, groups: np.ndarray) -> _Contest:
        call, expansions = self._call.of_groups(groups), []
        for name in candidates(call):
            with suppress(RoutingError):  # No SHARP tree may span the ranks.
                expansions.append(expand_call(call, name))
        unlimited = np.full(len(groups), np.inf)
        most_bytes = np.array([most_tree_bytes(call) if each.algorithm == "tree" else unlimited for each in expansions])
        stage = side_by_side([each.stages[0] for each in expansions])
        return _Contest(groups, expansions, Estimate(call, stage) if len(expansions) > 1 else None, most_bytes)

    def quickest(self, size_bytes: float) -> tuple[int, ...]:
        """Each group's choice, for `expansion`."""
        choice = np.zeros(len(self._call.ranks), np.int64)
        for groups, expansions, estimate, most_bytes in self._contests:
            if estimate is not None:
                times_s = estimate.times_s(size_bytes).reshape(most_bytes.shape)
                times_s[size_bytes > most_bytes] = np.inf
                choice[groups] = (times_s.T * (1 + _TIE * np.arange(len(expansions)))).argmin(axis=1)
        return tuple(choice.tolist())

    def expansion(self, choice: tuple[int, ...]) -> Expansion:
        parts = []
        for groups, expansions, *_ in self._contests:
            chosen = np.array(choice)[groups]
            for number in np.unique(chosen):
                whole, call = expansions[number], self._call.of_groups(groups[chosen == number])
                parts.append(whole if (chosen == number).all() else expand_call(call, str(whole.algorithm)))
        stage = side_by_side([stage for part in parts for stage in part.stages])
        algorithm = " and ".join(sorted({str(part.algorithm) for part in parts}))
        notices = merged(*(part.notices for part in parts), [SHARP_IS_OFF] * _leaves_sharp_off(self._call))
        return Expansion([stage], algorithm, self._call.count, notices)

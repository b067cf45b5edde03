"""SimAI's workload text, as AICB writes it: one file that describes every rank.

HYBRID_TRANSFORMER model_parallel_NPU_group: 8 ep: 1 pp: 1 all_gpus: 16
1
layer -1  556000 ALLREDUCE 16777216  1 NONE 0  1 ALLREDUCE 4096  100
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workbench.errors import WorkbenchError, suggest
from workbench.formats.traces.replay import Collectives
from workbench.notices import Notice, assumption, merged, warning
from workbench.wording import counted
from workbench.workload.compose import compute, parallel, repeat, sequence
from workbench.workload.graph import graph
from workbench.workload.types import Workload

_KINDS = {
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "REDUCESCATTER": "reduce_scatter",
    "ALLTOALL": "all_to_all",
    "BROADCAST": "broadcast",
}
_GROUPS = {"": None, "_EP": "expert", "_DP_EP": "expert copies"}
_CALLS = {word + suffix: (kind, group) for word, kind in _KINDS.items() for suffix, group in _GROUPS.items()}
_ALL_ALIKE = assumption(
    "simai-ranks",
    "A SimAI file describes all ranks alike. Tensor ranks are taken to be neighbours, the calls of weight gradients "
    "overlap the rest of the backward pass, and the column of update times is left out.",
)
_FIELDS = 12
_S_PER_CYCLE = 1e-9


class Phase(NamedTuple):
    """Compute, then a call if `kind` is set. Only the weight gradients' calls run beside what follows."""

    compute_s: float
    kind: str | None
    group: str
    size_bytes: float
    blocks: bool


@dataclass(frozen=True)
class SimaiFile:
    """`phases` are in the order in which they run."""

    path: str
    job_size: int | None
    tensor: int
    expert: int
    pipeline: int
    microbatches: int
    send_bytes: float
    phases: list[Phase]
    notices: list[Notice]

    def groups(self, job_size: int) -> dict[str, np.ndarray]:
        """For each kind of group, a row of ranks for each. Tensor ranks are neighbours, and stages lie outermost."""
        replica = self.tensor * self.expert * self.pipeline
        if job_size % replica:
            raise WorkbenchError(f"{self.path}: tp * ep * pp is {replica:,}, which does not divide {job_size:,} ranks.")
        grid = np.arange(job_size).reshape(self.pipeline, -1, self.expert, self.tensor)
        return {
            "tensor": grid.reshape(-1, self.tensor),
            "expert": np.moveaxis(grid, 2, -1).reshape(-1, self.expert),
            "expert copies": np.moveaxis(grid, 1, -1).reshape(-1, grid.shape[1]),
            "data": np.moveaxis(grid, 3, 0).reshape(-1, grid.shape[1] * self.expert),
        }


def read_simai(text: str, path: str) -> SimaiFile:
    lines = [(number, line.split()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    settings = {
        key.lower(): value for key, value in re.findall(r"([A-Za-z_]+) ?:? ?(-?[\d.]\S*)", " ".join(lines[0][1]))
    }

    def setting(key: str, default: int, least: int = 1) -> int:
        value = _amount(settings.get(key, str(default)), f"{path}, line {lines[0][0]}, {key}")
        if value < least or value % 1:
            raise WorkbenchError(f"{path}, line {lines[0][0]}: {key} must be a whole number of at least {least}.")
        return int(value)

    if "model_parallel_npu_group" not in settings:
        raise WorkbenchError(f"{path}, line {lines[0][0]}: the header must give model_parallel_NPU_group and a number.")
    if len(lines) < 3 or lines[1][1] != [str(len(lines) - 2)]:
        raise WorkbenchError(
            f"{path}: its second line must count the lines after it, of which there are {max(0, len(lines) - 2)}. "
            "Check that the file is whole."
        )
    layers = [_phases(fields, f"{path}, line {number}") for number, fields in lines[2:]]
    backward = [phase for _, *gradients in layers[::-1] for phase in gradients]
    notices = [_ALL_ALIKE]
    if setting("pp", 1) > 1 and (vpp := setting("vpp", 1, least=0)) > 1:
        text = (
            f"vpp is {vpp:,}, which is taken for the layers of a stage, as AICB writes it, and not for interleaved "
            f"chunks. SimAI divides the pipeline's bubble by vpp, and so gives a shorter step."
        )
        notices.append(warning("simai-vpp", text, "For an interleaved schedule, use wb.training_step."))
    if setting("checkpoints", 0, least=0):
        text = "The header lists checkpoints, but the forward passes that they repeat are not replayed."
        notices.append(warning("simai-checkpoints", text))
    return SimaiFile(
        path,
        job_size=setting("all_gpus", 0, least=0) or None,
        tensor=setting("model_parallel_npu_group", 1),
        expert=setting("ep", 1),
        pipeline=setting("pp", 1),
        microbatches=setting("ga", 1),
        send_bytes=_amount(settings.get("pp_comm", "0"), f"{path}, line {lines[0][0]}, pp_comm"),
        phases=[*(layer[0] for layer in layers), *backward],
        notices=notices,
    )


def _phases(fields: list[str], place: str) -> list[Phase]:
    """Forward, input gradient and weight gradient."""
    if len(fields) != _FIELDS:
        raise WorkbenchError(f"{place} has {counted(len(fields), 'field')}, not {_FIELDS}. Check that it is whole.")
    phases = []
    for first, usual_group in ((2, "tensor"), (5, "tensor"), (8, "data")):
        cycles, word, size = fields[first : first + 3]
        if word.upper() not in ("NONE", *_CALLS):
            raise WorkbenchError(f"{place}: unknown collective {word!r}. {suggest(word, ['NONE', *_CALLS])}")
        kind, group = _CALLS.get(word.upper(), (None, None))
        seconds = _amount(cycles, place) * _S_PER_CYCLE
        phases.append(Phase(seconds, kind, group or usual_group, _amount(size, place), blocks=usual_group == "tensor"))
    return phases


def _amount(text: str, place: str) -> float:
    if not re.fullmatch(r"\d{1,30}(\.\d*)?(e\+?\d{1,2})?", text, re.IGNORECASE):
        raise WorkbenchError(f"{place}: {text!r:.40} is not a number of at least 0.")
    return float(text)


def replay_simai(file: SimaiFile, endpoints: np.ndarray) -> Workload:
    """All ranks keep in step, so what lies between two overlapped calls is summed, and equal calls become a loop."""
    groups, collectives = file.groups(len(endpoints)), Collectives(endpoints)
    parts: dict[str, Workload] = {}
    after: dict[str, list[str]] = {}
    latest: dict[str, list[str]] = {"passes": [], "gradients": []}

    def add(stream: str, steps: list[Workload]) -> None:
        key = f"{stream} {len(parts)}"
        parts[key], after[key] = sequence(*steps), list({*latest["passes"], *latest[stream]})
        latest[stream] = [key]

    def call(kind: str, group: str, size_bytes: float) -> Workload:
        return collectives.among(groups[group], kind, size_bytes, name=group)

    def add_passes(phases: list[Phase]) -> None:
        blocking = Counter((each.kind, each.group, each.size_bytes) for each in phases if each.kind and each.blocks)
        loops = [repeat(call(*what), times) for what, times in blocking.items()]
        add("passes", [compute(sum(phase.compute_s for phase in phases)), *loops])

    if file.pipeline > 1:
        add("passes", _pipeline(file, collectives, np.arange(len(endpoints)).reshape(file.pipeline, -1)))
    pending: list[Phase] = []
    for phase in file.phases:
        pending.append(phase)
        if phase.kind and not phase.blocks:
            add_passes(pending)
            add("gradients", [call(phase.kind, phase.group, phase.size_bytes)])
            pending = []
    add_passes(pending)
    return replace(graph(parts, after, name="trace"), notices=merged(collectives.notices))


def _pipeline(file: SimaiFile, collectives: Collectives, stages: np.ndarray) -> list[Workload]:
    text = (
        "The file has no lines for its pipeline. All stages run side by side, each microbatch adds a send of pp_comm "
        "bytes each way, and the bubble is taken as (pp - 1) / ga of the compute."
    )
    collectives.notices.append(assumption("simai-pipeline", text))
    bubble_s = sum(phase.compute_s for phase in file.phases) * (file.pipeline - 1) / file.microbatches
    # A rank is in one group of a step at most, so even and odd stages send as two steps, side by side.
    pairs = [np.stack([stages[first:-1:2].ravel(), stages[first + 1 :: 2].ravel()], 1) for first in (0, 1)]
    sends = [
        parallel(
            *(collectives.among(each[:, ends], "send", file.send_bytes, "pipeline") for each in pairs if len(each))
        )
        for ends in ([0, 1], [1, 0])
    ]
    return [compute(bubble_s, name="pipeline bubble"), repeat(sequence(*sends), file.microbatches)]

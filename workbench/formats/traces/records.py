"""What the readers of one rank's file give."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.errors import some
from workbench.notices import Notice, warning

SEND, RECEIVE = "send", "recv"
_COMMUNICATION = re.compile(
    r"[nrh]ccl|msccl|oneccl|(?:nv|roc)shmem|deep_?ep|hybrid_?ep|internode|"
    r"intranode|pplx|userbuffers|multimem|symm_?mem|cross_device|send_?recv|all_?to_?all|all2all|all_?reduce|"
    r"all_?gather|reduce_?scatter|memcpy ptop",
    re.IGNORECASE,
)


class RecordedCall(NamedTuple):
    """One rank's part in a collective, a send or a receive.

    Attributes:
        size_bytes: The whole buffer, or this rank's share of it if `is_share`.
        group, members: The process group's name and its ranks in the job; None where the file does not say.
        peer, tag: The other rank of a send or a receive, and what tells their messages apart.
        split_bytes: What an uneven all-to-all sends to each member.
    """

    kind: str
    size_bytes: float
    is_share: bool = False
    group: str | None = None
    members: tuple[int, ...] | None = None
    peer: int | None = None
    tag: int = 0
    split_bytes: tuple[float, ...] = ()
    step: str | None = None
    recorded_s: float | None = None


class Node(NamedTuple):
    """Compute for so many seconds, or a call. `after` holds the positions of earlier nodes."""

    work: float | RecordedCall
    after: tuple[int, ...]


@dataclass
class RankFile:
    """`nodes` are in an order in which they can run, with the calls in the order of their issue."""

    path: str
    rank: int
    job_size: int | None = None
    nodes: list[Node] = field(default_factory=list)
    steps_s: dict[str, float] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)

    def add(self, work: float | RecordedCall, after: list[int]) -> int:
        self.nodes.append(Node(work, tuple(sorted(set(after)))))
        return len(self.nodes) - 1


def looks_like_communication(kernel_name: str) -> bool:
    return _COMMUNICATION.search(kernel_name) is not None


def undescribed_communication(kernel_names: Iterable[str]) -> Notice:
    names = sorted(
        {re.split(r"[<(]", name.removeprefix("void "))[0].strip()[:60] or name[:60] for name in kernel_names}
    )
    text = (
        f"Some kernels seem to communicate, but the trace does not say what they send: {some(names, 3)}. They replay "
        "as compute, with their recorded times, so a slower fabric does not slow them."
    )
    return warning("undescribed-communication", text, "For NCCL's kernels, profile with record_shapes=True.")

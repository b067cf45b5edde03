"""What the readers of one rank's file give."""

from dataclasses import dataclass, field
from typing import NamedTuple

SEND, RECEIVE = "send", "recv"


class Call(NamedTuple):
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

    work: float | Call
    after: tuple[int, ...]


@dataclass
class RankFile:
    """`nodes` are in an order in which they can run, with the calls in the order of their issue."""

    path: str
    rank: int
    job_size: int | None = None
    nodes: list[Node] = field(default_factory=list)
    steps_s: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, work: float | Call, after: list[int]) -> int:
        self.nodes.append(Node(work, tuple(sorted(set(after)))))
        return len(self.nodes) - 1

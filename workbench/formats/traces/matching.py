"""Finds the calls of different ranks that are one operation. The nth call on a group is the same on all its members."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from workbench.errors import WorkbenchError
from workbench.formats.traces.records import RECEIVE, SEND, RankFile, RecordedCall
from workbench.notices import Notice, assumption
from workbench.wording import counted

_MEMBERS_BY_USE = assumption(
    "members-by-use", "The trace does not list its groups' members, so each is taken to be the ranks that use it."
)
_ALL_RANKS = assumption(
    "all-ranks", "The trace does not say which ranks take part in some collectives, so all are taken to."
)


@dataclass
class Operation:
    """`members` is None if the job's size is unknown. For a send they are its two ends, or its one known end.

    `calls` has each recorded rank's call, and `places` where that is in its `nodes`.
    """

    title: str
    members: tuple[int, ...] | None
    calls: dict[int, RecordedCall] = field(default_factory=dict)
    places: dict[int, int] = field(default_factory=dict)

    @property
    def first(self) -> RecordedCall:
        return next(iter(self.calls.values()))

    @property
    def is_send(self) -> bool:
        return self.first.kind in (SEND, RECEIVE)


def match_calls(files: list[RankFile], job_size: int | None, notices: list[Notice]) -> list[Operation]:
    """Sizes become those of the whole buffer. Ranks that disagree are an error."""
    by_rank = {file.rank: file for file in files}
    everyone = tuple(range(job_size)) if job_size else None
    users: dict[str | None, set[int]] = defaultdict(set)
    calls = [
        (file, place, node.work)
        for file in files
        for place, node in enumerate(file.nodes)
        if isinstance(node.work, RecordedCall)
    ]
    for file, _, call in calls:
        users[call.group].add(file.rank)
    operations: dict[tuple, Operation] = {}
    issued: Counter[tuple] = Counter()
    for file, place, call in calls:
        if call.kind in (SEND, RECEIVE):
            members: tuple[int, ...] | None = _ends(call, file.rank)
        elif call.members is not None:
            members = call.members or everyone
        elif call.group is not None and len(files) == job_size:
            members = tuple(sorted(users[call.group]))
            notices.append(_MEMBERS_BY_USE)
        else:
            members = everyone
            notices.append(_ALL_RANKS)
        channel = (call.group, members, call.tag if call.kind in (SEND, RECEIVE) else None)
        number = issued[file.rank, channel] = issued[file.rank, channel] + 1
        if (channel, number) not in operations:
            _check_members(members, file, job_size)
            operations[channel, number] = Operation(_title(call, members, number), members)
        operation = operations[channel, number]
        operation.calls[file.rank], operation.places[file.rank] = _whole(call, members, file), place
    for operation in operations.values():
        _check_agreement(operation, by_rank)
    return list(operations.values())


def _ends(call: RecordedCall, rank: int) -> tuple[int, ...]:
    if call.peer is None or call.peer == rank:
        return (rank,)
    return (rank, call.peer) if call.kind == SEND else (call.peer, rank)


def _title(call: RecordedCall, members: tuple[int, ...] | None, number: int) -> str:
    group = "" if call.group is None else f" of group {call.group!r}"
    if call.kind in (SEND, RECEIVE) and members and len(members) == 2:
        return f"send {number}{group} from rank {members[0]} to rank {members[1]}"
    return f"call {number}{group}"


def _whole(call: RecordedCall, members: tuple[int, ...] | None, file: RankFile) -> RecordedCall:
    if not call.is_share:
        return call
    if members is None:
        raise WorkbenchError(
            f"{file.path} gives one rank's share of a call to {call.kind}, but not how many ranks there are. "
            "Give the job's size as ranks."
        )
    return call._replace(size_bytes=call.size_bytes * len(members), is_share=False)


def _check_members(members: tuple[int, ...] | None, file: RankFile, job_size: int | None) -> None:
    if members is None:
        return
    if file.rank not in members or len(set(members)) < len(members) or min(members) < 0:
        raise WorkbenchError(
            f"{file.path} is read as rank {file.rank}, which does not suit its group of ranks {list(members)!s:.80}. "
            "Check the rank in the file's name."
        )
    if job_size and max(members) >= job_size:
        raise WorkbenchError(
            f"{file.path} talks to rank {max(members)}, but the job has {counted(job_size, 'rank')}. Give every rank's "
            "file, or the job's size as ranks."
        )


def _check_agreement(operation: Operation, files: dict[int, RankFile]) -> None:
    (rank, first), *others = operation.calls.items()
    problem = f"The ranks disagree on {operation.title}: it is {_described(first)} on rank {rank} ({files[rank].path})"
    advice = "Give whole traces of the same steps of one job."
    for other, call in others:
        same_kind = call.kind == first.kind or operation.is_send
        if not same_kind or (call.size_bytes != first.size_bytes and call.kind != "all_to_all"):
            raise WorkbenchError(f"{problem}, but {_described(call)} on rank {other} ({files[other].path}). {advice}")
    for other in operation.members or files:
        if other in files and other not in operation.calls:
            raise WorkbenchError(f"{problem}, but rank {other} ({files[other].path}) never makes it. {advice}")


def _described(call: RecordedCall) -> str:
    return f"{call.kind} of {call.size_bytes:,.0f} bytes"

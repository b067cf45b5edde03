"""The lines that nccl-tests printed, without what launchers and NCCL's debug output add to them."""

import re
from collections import defaultdict
from collections.abc import Iterator

Line = tuple[int, str]

RANK = re.compile(
    r"#?\s*rank\s+(?P<rank>\d{1,9})\s+(?:group\s+(?P<group>\d{1,9})\s+)?.*?\bpid\s+\d+\s+on\s+(?P<host>\S+)",
    re.IGNORECASE,
)
ROW = re.compile(r"\s*\d+\s+\d+\s+(?:u?int\d*|b?float\d*|half|double|char|f8\w+|fp8\w+)\b", re.IGNORECASE)

_LONGEST_LINE = 1000  # Far past any row; it bounds the time that the patterns take on other text.
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# What launchers put before each line: a time, `srun -l`, `mpirun --tag-output`, torchrun and `kubectl logs --prefix`.
_PREFIX = re.compile(r"(?:\s*(?:\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?\s|\d+:(?!\d)|\[[^\]]*\](?:<std\w+>)?:?))*")
# pdsh, clush and docker compose name the host that printed the line.
_LABEL = re.compile(r"(?!\d+:)(\w[\w.-]{0,99})(?::|\s+\|)(?:\s|$)")
# NCCL's debug lines start with host:pid:thread. They land in the middle of rows, which go on in the next line.
_DEBUG = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN|TRACE)|[NR]CCL version ", re.IGNORECASE)
_DEBUG_TIME = re.compile(r"\[\d{4}-\d\d-\d\d [\d:.]+\] ?$")


def lines_by_printer(text: str) -> list[list[Line]]:
    """Numbered lines. Hosts that ran their own tests under pdsh print in turns, so each gets a list of its own."""
    printers = defaultdict[str, list[Line]](list)
    for number, raw in enumerate(_COLOURS.sub("", text).split("\n"), 1):
        line = _PREFIX.sub("", raw[:_LONGEST_LINE], count=1).lstrip()
        label = _LABEL.match(line)
        rest = _PREFIX.sub("", line[label.end() :], count=1) if label else line
        printers[label[1] if label else ""].append((number, rest))
    return [list(_without_debug(lines)) for lines in printers.values()]


def _without_debug(lines: list[Line]) -> Iterator[Line]:
    hosts, cells, begun = set[str](), 0, None
    for number, raw in lines:
        debug = _DEBUG.search(raw)
        line = (_before_debug(raw, debug, hosts) if debug else raw).strip()
        if rank := RANK.match(line):
            hosts.add(rank["host"].partition(".")[0])
        if (words := line.removeprefix("#").split())[:1] in (["size"], ["SIZE"]):
            cells = len(words)
        if begun and line:
            if ROW.match(line) or not line[0].isdigit():  # The rest of the row never came.
                yield begun
            else:
                number, line = begun[0], f"{begun[1]} {line}"
            begun = None
        if debug and ROW.match(line) and len(line.split()) < cells:
            begun = number, line
        elif line:
            yield number, line
    if begun:
        yield begun


def _before_debug(line: str, debug: re.Match[str], hosts: set[str]) -> str:
    """A host's name may start with digits, so only the list of ranks shows where the cell before it ends."""
    before = line[: debug.start()]
    if not debug[0].startswith(":"):
        return before
    kept, _, glued = before.rpartition(" ")
    known = next((start for start in range(len(glued)) if glued[start:].partition(".")[0] in hosts), None)
    if known is None:
        letter = re.search(r"[a-z]", glued, re.IGNORECASE)
        known = letter.start() if letter and kept.strip() else 0
    return _DEBUG_TIME.sub("", f"{kept} {glued[:known]}")

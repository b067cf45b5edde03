"""The errors that bad input can raise."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

FAULTS_SHOWN = 25


class WorkbenchError(Exception):
    """Base of every error that bad input can raise. The message says where the fault is and what to do."""


@dataclass(frozen=True)
class Fault:
    """One thing wrong with an input: where it is, what it is, and a likely fix."""

    place: str
    problem: str
    fix: str = ""

    def __str__(self) -> str:
        stop = "" if self.problem.endswith((".", "?")) else "."
        return f"{self.place}: {self.problem}{stop} {self.fix}".strip()


class ValidationError(WorkbenchError):
    """Every fault found in one input; `faults` holds them all, the message the first few."""

    def __init__(self, source: str, faults: Sequence[Fault]) -> None:
        super().__init__(source, tuple(faults))
        self.source = source
        self.faults = tuple(faults)

    def __str__(self) -> str:
        count = len(self.faults)
        lines = [f"{self.source} has {count} fault{'s' * (count != 1)}:"]
        lines += [f"- {fault}" for fault in self.faults[:FAULTS_SHOWN]]
        if count > FAULTS_SHOWN:
            lines.append(f"- and {count - FAULTS_SHOWN} more, in this error's `faults`")
        return "\n".join(lines)


class LimitError(WorkbenchError):
    """An input is past one of `workbench.limits`."""


class RoutingError(WorkbenchError):
    """Traffic cannot get from its source to its target."""


class RemoteError(WorkbenchError):
    """A server refused a request or could not be reached."""


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the closest of the known words, or lists them if none is close."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(str(word).casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {some(by_folded.values(), 12)}." if by_folded else ""


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, quoted, for a message."""
    first = [repr(name) for name in islice(names, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def choose(word: object, known: Iterable[str], what: str) -> str:
    """The known word that `word` spells, in any letter case."""
    by_folded = {name.casefold(): name for name in known}
    if not isinstance(word, str) or word.strip().casefold() not in by_folded:
        raise WorkbenchError(f"Unknown {what} {word!r}. {suggest(word, by_folded.values())}")
    return by_folded[word.strip().casefold()]

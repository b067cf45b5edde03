"""The errors that bad input can raise."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

FAULTS_SHOWN = 25


class WorkbenchError(Exception):
    """Base of every error that bad input can raise. The message says where the fault is and what to do.

    Example:
        >>> try:
        ...     wb.clos(hosts=-1)
        ... except wb.WorkbenchError as error:
        ...     print(error)
        hosts must be a whole number of at least 1, not -1.
    """


@dataclass(frozen=True)
class Fault:
    """One thing wrong with an input. A `ValidationError` has a list of them.

    Args:
        place: Where it is: a line, a path of keys, or a row and column.
        problem: What is wrong there.
        fix: What would probably mend it.

    Example:
        >>> print(wb.Fault("line 3", "the rate is missing", "Add one."))
        line 3: the rate is missing. Add one.
    """

    place: str
    problem: str
    fix: str = ""

    def __str__(self) -> str:
        stop = "" if self.problem.endswith((".", "?")) else "."
        return f"{self.place}: {self.problem}{stop} {self.fix}".strip()


class ValidationError(WorkbenchError):
    """Every fault found in one input. The message shows the first few.

    Attributes:
        source: The file or table.
        faults: All of them, each with its `place`, its `problem` and a likely `fix`.

    Example:
        >>> try:
        ...     wb.Experiment({"hostz": []})
        ... except wb.ValidationError as error:
        ...     print(error.faults[0].fix)
        Did you mean 'hosts'?
    """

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
    """An input is past a limit on size or nesting. `wb.set_limits` raises the limits.

    Example:
        >>> wb.clos(hosts=10**9)
        Traceback (most recent call last):
        workbench.errors.LimitError: clos is too large: ... is past the nodes limit of 2,000,000. ...
    """


class RoutingError(WorkbenchError):
    """Traffic cannot get from its source to its target.

    Example:
        >>> try:
        ...     wb.simulate(wb.fail_switch(wb.clos(8, 4), "leaf0"), wb.all_reduce(8, "1GB"))
        ... except wb.RoutingError:
        ...     print("A leaf's hosts are cut off.")
        A leaf's hosts are cut off.
    """


class RemoteError(WorkbenchError):
    """A UFM or YuniKorn server refused a request or could not be reached. The message never holds a credential.

    Example:
        >>> issubclass(wb.RemoteError, wb.WorkbenchError)
        True
    """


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

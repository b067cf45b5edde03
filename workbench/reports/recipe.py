"""How a ready-made report says what it is made from, so that `make_report` can pick it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.errors import LimitError, WorkbenchError
from workbench.files import read_text
from workbench.reports.page.report import Report


@dataclass(frozen=True)
class Candidate:
    """A file or folder whose role is not known yet. Its text is read once, however many roles look at it."""

    path: Path

    @cached_property
    def text(self) -> str:
        """Empty for a folder, and for a file that is not text."""
        try:
            return "" if self.path.is_dir() else read_text(self.path)
        except LimitError:
            raise
        except WorkbenchError:
            return ""

    def shows(self, pattern: str) -> bool:
        return re.search(pattern, self.text, re.IGNORECASE | re.MULTILINE) is not None


@dataclass(frozen=True)
class Role:
    """A kind of input, known by its content.

    Most are the roles of `formats.registry`, and need only their name. Any other has a test of its own, which is
    tried first. A folder that no such test claims is a scheduler history.
    """

    name: str
    recognises: Callable[[Candidate], bool] | None = None


@dataclass(frozen=True)
class Slot:
    """An argument of a report's function. It takes the next input of one of its roles, or if `many`, a list of all."""

    argument: str
    roles: tuple[Role, ...]
    needed: bool = True
    many: bool = False


@dataclass(frozen=True)
class Recipe:
    """One way to make a report from files.

    Attributes:
        kind: What `--report` and a study file call it.
        build: Takes each filled slot, and each key of the study file, as a keyword.
        slots: Every input must find one, or the recipe does not fit.
        wants: The inputs in words, for the message when nothing fits.
        keys: The study file's keys that this recipe adds to `study_keys.SHARED`, with their pydantic types.
    """

    kind: str
    build: Callable[..., Report]
    slots: tuple[Slot, ...]
    wants: str
    keys: Mapping[str, Any] = field(default_factory=dict)

    def is_meant(self, kind: str | None, options: Mapping[str, Any]) -> bool:
        """A report that needs no input would fit anything, so it must be asked for, by name or by one of its keys."""
        if kind is not None:
            return kind == self.kind
        return any(slot.needed for slot in self.slots) or any(key in options for key in self.keys)

    def arguments(self, sources: list[tuple[str, Any]]) -> dict[str, Any] | None:
        """The slots filled from inputs and the names of their roles, or None if those do not fit."""
        left, filled = list(sources), {}
        for slot in self.slots:
            names = {role.name for role in slot.roles}
            fitting = [position for position, (role, _) in enumerate(left) if role in names]
            if not fitting:
                if slot.needed:
                    return None
                continue
            taken = fitting if slot.many else fitting[:1]
            filled[slot.argument] = [left[position][1] for position in taken] if slot.many else left[taken[0]][1]
            left = [source for position, source in enumerate(left) if position not in taken]
        return None if left else filled


def marked(name: str, pattern: str) -> Role:
    """The role of text files in which a regular expression matches, in any letter case."""
    return Role(name, lambda candidate: candidate.shows(pattern))

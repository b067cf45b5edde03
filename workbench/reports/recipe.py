"""How a ready-made report says what it is made from, so that `make_report` can pick it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.formats.format import TRACE, TRAINING
from workbench.reports.page.report import Report


@dataclass(frozen=True)
class Slot:
    """An argument of a report's function. It takes the next input of one of its roles, or if `many`, a list of all."""

    argument: str
    roles: tuple[str, ...]
    needed: bool = True
    many: bool = False


WORKLOAD_SLOT = Slot("workload", (TRAINING, TRACE), needed=False, many=True)
"""A training file, or a trace's files. The report's function gets them as `read_job` takes them."""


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
        """The slots filled from inputs and their roles, or None if those do not fit."""
        left, filled = list(sources), {}
        for slot in self.slots:
            fitting = [position for position, (role, _) in enumerate(left) if role in slot.roles]
            if not fitting:
                if slot.needed:
                    return None
                continue
            taken = fitting if slot.many else fitting[:1]
            filled[slot.argument] = [left[position][1] for position in taken] if slot.many else left[taken[0]][1]
            left = [source for position, source in enumerate(left) if position not in taken]
        return None if left else filled

"""The faults and warnings found while one ONEx config is read."""

from collections import defaultdict

from workbench.errors import some
from workbench.formats.validation import FaultReport, KeyPath
from workbench.notices import Notice, assumption, warning

_SUBJECTS_SHOWN = 12


class Findings(FaultReport):
    """A fault report that also keeps warnings, and knows which top-level sections are at fault."""

    def __init__(self, source: str, text: str | None = None) -> None:
        super().__init__(source, text)
        self.faulty_sections: set[str | int] = set()
        self.written_at: dict[KeyPath, KeyPath] = {}  # Where the file has each part that was read as if elsewhere.
        self._subjects: dict[Notice, dict[object, None]] = defaultdict(dict)

    def add(self, path: KeyPath, problem: str, fix: str = "") -> None:
        self.faulty_sections.add(path[0] if path else "")
        moved = next((part for part in self.written_at if path[: len(part)] == part), None)
        super().add(path if moved is None else (*self.written_at[moved], *path[len(moved) :]), problem, fix)

    def warn(self, code: str, sentence: str, *subjects: object, hint: str = "") -> None:
        """Add a warning. The subjects of all calls with one sentence are listed where it has `{}`."""
        self._subjects[warning(code, sentence, hint)].update(dict.fromkeys(subjects))

    def assume(self, code: str, sentence: str, *subjects: object, hint: str = "") -> None:
        """Add an assumption, likewise."""
        self._subjects[assumption(code, sentence, hint)].update(dict.fromkeys(subjects))

    @property
    def notices(self) -> tuple[Notice, ...]:
        return tuple(
            Notice(each.replace("{}", some(names, _SUBJECTS_SHOWN)), each.code, each.hint, each.is_assumption)
            for each, names in self._subjects.items()
        )

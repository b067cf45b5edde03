"""sacct escapes nothing, so a separator or a line end in free text breaks its row. This puts such rows together."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

FREE_TEXT = (
    *("jobname", "name", "submitline", "comment", "admincomment", "systemcomment", "extra", "workdir"),
    *("constraints", "stdin", "stdout", "stderr", "container"),
)
_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}"
_JOB_ID = re.compile(r"[0-9]+(?:[_+.]\S*)?")
# Loose patterns, which only have to notice that cells have moved.
_LOOKS = {
    "id": _JOB_ID,
    "state": re.compile(r"[A-Z_]+\+?(?: by \w+)?|"),
    **dict.fromkeys(("held", "asked"), re.compile(r"\S+=\S+|")),
    **dict.fromkeys(("elapsed_s", "nodes", "vcores"), re.compile(r"[0-9][\w:.-]*|INVALID|")),
    **{f"{name}_time": re.compile(r"[0-9].{7,}|Unknown|None|") for name in ("submit", "eligible", "start", "end")},
}

Row = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class Layout:
    """`free` holds the positions of the columns of free text, and `fields` those of the columns that are read."""

    width: int
    separator: str
    free: list[int]
    fields: dict[str, int]

    def repaired(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Each job's first line and its cells. A row that can be read in no way, or in two, stays as it is."""
        for line, cells in self._joined(rows):
            yield line, self._without_surplus(cells) if len(cells) > self.width else cells

    def _joined(self, rows: Iterable[Row]) -> Iterator[Row]:
        held: Row | None = None
        for line, cells in rows:
            if held and self._continues(held[1], cells):
                held[1][-1:] = [f"{held[1][-1]}\n{cells[0]}", *cells[1:]]
                continue
            if held:
                yield held
            held = line, cells
        if held:
            yield held

    def _continues(self, above: list[str], cells: list[str]) -> bool:
        if not self.free or (len(cells) >= self.width and self._fits(self._without_surplus(cells))):
            return False
        if len(above) < self.width:
            return len(above) > self.free[0]
        opens_a_job = len(cells) > max(1, self.fields["id"]) and _JOB_ID.fullmatch(cells[self.fields["id"]])
        return self.free[-1] == self.width - 1 and not opens_a_job

    def _without_surplus(self, cells: list[str]) -> list[str]:
        count, readings = len(cells) - self.width + 1, {}
        for first in self.free:
            text = cells[first : first + count]
            merged = [*cells[:first], self.separator.join(text), *cells[first + count :]]
            # A time among them is that of another job, whose line end was lost.
            if self._fits(merged) and not any(re.fullmatch(_TIME, cell) for cell in text[1:]):
                readings[tuple(merged[position] for position in self.fields.values())] = merged
        return next(iter(readings.values())) if len(readings) == 1 else cells

    def _fits(self, cells: list[str]) -> bool:
        known = ((_LOOKS[field], cells[position]) for field, position in self.fields.items() if field in _LOOKS)
        return all(pattern.fullmatch(cell.strip()) for pattern, cell in known)

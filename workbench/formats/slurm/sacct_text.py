"""The lines of `sacct`: with separators or in fixed columns, and with or without a header.

JobID|User|Partition|State|Submit|Start|End|NodeList|AllocTRES
17|ana|gpu|COMPLETED|2025-03-04T09:00:00|2025-03-04T09:05:00|2025-03-04T11:05:00|n[01-02]|cpu=16,gres/gpu=8,node=2
"""

import csv
import io
import re
from collections.abc import Iterator

from workbench.errors import WorkbenchError, some

Record = tuple[str, dict[str, str]]
"""Where a job or step stands in its file, and the text of each of its fields."""

EXPORT = (
    "sacct -a -D -P -S now-7days "
    "-o JobID,JobName,User,Account,Partition,State,Reason,Submit,Eligible,Start,End,Elapsed,NodeList,AllocTRES,ReqTRES"
)
# Each field's headers in order of preference. Case and underscores do not count. The last are from cleaned tables.
HEADERS = {
    "id": ("JobID", "JobIDRaw"),
    "name": ("JobName", "Name"),
    "user": ("User", "UID"),
    "groups": ("Account",),
    "partition": ("Partition",),
    "state": ("State",),
    "reason": ("Reason",),
    "submit_time": ("Submit", "SubmitTime"),
    "eligible_time": ("Eligible", "EligibleTime"),
    "start_time": ("Start", "StartTime"),
    "end_time": ("End", "EndTime"),
    "elapsed_s": ("ElapsedRaw", "Elapsed", "RunTime"),
    "hosts": ("NodeList",),
    "held": ("AllocTRES",),
    "asked": ("ReqTRES",),
    "nodes": ("AllocNodes", "NNodes", "NodesReq"),
    "vcores": ("AllocCPUS", "NCPUS", "ProcessorsReq"),
    "gpus": ("GpusReq",),
}
SEPARATED_HEADER = r'^(?:.*[|,;\t])?[ "]*job[_ ]?id(?:raw)?[ "]*(?:[|,;\t].*)?$'
FIXED_HEADER = r"^(.*\bjobid(?:raw)?\b.*)\n+([ -]*--- +-[ -]*)$"
# Without a header, a line opens with a job's ID and holds a state or a time.
_JOB_LINE = (
    r"^ *[0-9]+(?:[_+.][^\s|]*)?"
    r"(?:[| ].*\b(?-i:COMPLETED|RUNNING|PENDING|CANCELLED|TIMEOUT)\b"
    r"|\|(?:.*\|)?(?:(?-i:FAILED)|[0-9-]{10}T[0-9:]{8})\b)"
)
MARK = f"{SEPARATED_HEADER}|{FIXED_HEADER}|{_JOB_LINE}"
_SEPARATORS = "|,;\t"
_STILL_USEFUL_WHEN_CUT = ("name", "user", "groups", "partition", "state", "reason")


def text_records(text: str, source: str, columns: list[str] | None, warnings: list[str]) -> Iterator[Record]:
    flags = re.IGNORECASE | re.MULTILINE
    fixed = re.search(FIXED_HEADER, text, flags) if "--- " in text else None
    header_line = fixed or re.search(SEPARATED_HEADER, text, flags)
    if not header_line and not columns:
        raise WorkbenchError(
            f"{source}, line 1: found no header with JobID. For the output of sacct -n, pass the fields that followed "
            f"-o as columns= to wb.read_sacct. Or export with: {EXPORT}"
        )
    start = header_line.start() if header_line else 0
    lines_above = text.count("\n", 0, start)
    if text[:start].strip():
        warnings.append(f"{source}: the text above the header on line {lines_above + 1} was skipped.")
    lines = _fixed_cells(text[start:], fixed[2]) if fixed else _separated_cells(text[start:])
    line, cut_short = 0, set()
    try:
        header = next(lines)[1] if header_line else list(columns or ())
        positions = _positions(header, source, warnings)
        for line, cells in lines:
            if not any(cells) or cells == header:
                continue
            _check_width(cells, header, has_header=bool(header_line))
            record = {field: cells[position] for field, position in positions.items()}
            if fixed:
                cut = {field for field, cell in record.items() if cell.endswith("+") and field != "state"}
                cut_short |= {header[positions[field]] for field in cut}
                record |= dict.fromkeys(cut - {"id", *_STILL_USEFUL_WHEN_CUT}, "")
            yield f"{source}, line {lines_above + line}", record
    except (ValueError, csv.Error) as error:
        raise WorkbenchError(f"{source}, line {lines_above + line}: {error}.") from None
    if cut_short:
        warnings.append(
            f"{source}: sacct cut cells of {some(sorted(cut_short))} short. Names are kept as they are, and the other "
            "cells are left empty. Export with -P."
        )


def _separated_cells(text: str) -> Iterator[tuple[int, list[str]]]:
    first_line = text.lstrip("\n").partition("\n")[0]
    separator = "|" if "|" in first_line else max(_SEPARATORS, key=first_line.count)
    # sacct quotes nothing, so a quote in a job's name is just a character.
    is_quoted = separator != "|" or first_line.startswith('"')
    lines = csv.reader(
        io.StringIO(text), delimiter=separator, quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    )
    for cells in lines:
        yield lines.line_num, [cell.strip() for cell in cells]


def _fixed_cells(text: str, dashes: str) -> Iterator[tuple[int, list[str]]]:
    """The dashes under the header show where each column lies."""
    spans = [match.span() for match in re.finditer("-+", dashes)]
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip(" -"):
            is_aligned = not any(line[end : end + 1].strip() for _, end in spans)
            yield number, [line[start:end].strip() for start, end in spans] if is_aligned else [line]


def _check_width(cells: list[str], header: list[str], *, has_header: bool) -> None:
    # sacct -p ends every line with a separator.
    most = len(header) + (not has_header and not cells[-1])
    if not len(header) - (not header[-1]) <= len(cells) <= most:
        raise ValueError(
            f"there are {len(cells)} fields, but {'the header' if has_header else 'columns='} has {len(header)}. "
            "Export with -P; if a job's name holds the separator, add --delimiter with another of | ; or a tab"
        )


def _positions(header: list[str], source: str, warnings: list[str]) -> dict[str, int]:
    folded = [re.sub(r"[_ ]|%.*", "", name.lower()) for name in header]
    known = {name.lower() for names in HEADERS.values() for name in names}
    if unused := [name for name, key in zip(header, folded, strict=True) if name and key not in known]:
        warnings.append(f"{source}: the columns {some(unused, 12)} are not read.")
    present = {
        field: [folded.index(name.lower()) for name in names if name.lower() in folded]
        for field, names in HEADERS.items()
    }
    if not present["id"]:
        raise WorkbenchError(f"{source}, line 1: no column is JobID. Export with: {EXPORT}")
    if not present["submit_time"] or not present["start_time"]:
        warnings.append(f"{source} lacks Submit or Start, so waits are unknown. Export with: {EXPORT}")
    elif not present["eligible_time"]:
        warnings.append(f"{source} lacks Eligible, so time spent held or behind a dependency counts as waiting.")
    return {field: found[0] for field, found in present.items() if found}

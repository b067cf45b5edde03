"""The lines of `sacct`: with separators or in fixed columns, and with or without a header.

JobID|User|Partition|State|Submit|Start|End|NodeList|AllocTRES
17|ana|gpu|COMPLETED|2025-03-04T09:00:00|2025-03-04T09:05:00|2025-03-04T11:05:00|n[01-02]|cpu=16,gres/gpu=8,node=2
"""

import csv
import re

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.formats.infiniband.lines import line_list
from workbench.formats.slurm.sacct_repair import FREE_TEXT, Layout
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning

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
_SEPARATED_HEADER = r'^(?:.*[|,;\t])?[ "]*job[_ ]?id(?:raw)?[ "]*(?:[|,;\t].*)?$'
_OTHER_NAME = r'[^\s"]*(?:jobname|user|state|submit|start|partition)[^\s"]*'
_DELIMITED_HEADER = rf'^(?:[^\s"]*jobid{_OTHER_NAME}|{_OTHER_NAME}jobid[^\s"]*)$'
_FIXED_NAMES, _DASHES = r"\bjobid(?:raw)?\b", r"^[ -]*--- +-[ -]*$"
# Without a header, a line opens with a job's ID and holds a state or a time.
_JOB_LINE = (
    r"^ *[0-9]+(?:[_+.][^\s|]*)?"
    r"(?:[| ].*\b(?-i:COMPLETED|RUNNING|PENDING|CANCELLED|TIMEOUT)\b"
    r"|\|(?:.*\|)?(?:(?-i:FAILED)|[0-9-]{10}T[0-9:]{8})\b)"
)
MARK = rf"{_SEPARATED_HEADER}|{_DELIMITED_HEADER}|{_FIXED_NAMES}.*\n+{_DASHES}|{_JOB_LINE}"
_SEPARATORS = "|,;\t"
_STILL_USEFUL_WHEN_CUT = ("id", "name", "user", "groups", "partition", "reason")
_CELLS = pl.col("cells")


def text_fields(text: str, source: str, columns: list[str] | None, notices: list[Notice]) -> pl.DataFrame:
    """A row for each job or step: its `place` in the file, and the text of each field that the file has."""
    check_limit("table_rows", text.count("\n"), f"The number of lines in {source}")
    lines = pl.Series("text", text.split("\n")).to_frame().with_row_index("line", 1)
    lines = lines.filter(pl.col("text").str.contains(r"\S"))
    is_fixed = pl.col("text").str.contains(f"(?i){_FIXED_NAMES}") & pl.col("text").shift(-1).str.contains(_DASHES)
    is_separated = pl.col("text").str.contains(f"(?i){_SEPARATED_HEADER}|{_DELIMITED_HEADER}")
    fixed = _first_row(lines, is_fixed) if "--- " in text else None
    first = _first_row(lines, is_separated) if fixed is None else fixed
    if first is None and not columns:
        raise WorkbenchError(
            f"{source}, line 1: found no header with JobID. For the output of sacct -n, pass the fields that followed "
            f"-o as columns= to wb.read_sacct. Or export with: {EXPORT}"
        )
    if first:
        above = f"{source}: the text above the header on line {lines['line'][first]} was skipped."
        notices.append(assumption("text-above-header", above))
    lines = lines[first or 0 :]
    separator = _separator("".join(lines["text"][:1])) if fixed is None else ""
    rows = _separated_cells(lines, separator, source) if separator else _fixed_cells(lines)
    header = list(columns or ()) if first is None else [name.strip() for name in rows["cells"][0]]
    rows = rows if first is None else rows[1:]
    # sacct -p ends every line with a separator.
    has_empty_end = _CELLS.list.last().str.strip_chars() == ""
    if not header[-1] or (
        first is None and rows.select((has_empty_end & (_CELLS.list.len() > len(header))).any()).item()
    ):
        header = header if header[-1] else header[:-1]
        rows = rows.with_columns(_CELLS.list.head(_CELLS.list.len() - has_empty_end))
    positions = _positions(header, source, notices)
    free = [position for position, name in enumerate(header) if _folded(name) in FREE_TEXT and separator]
    rows = _of_full_width(rows, Layout(len(header), separator, free, positions), source, notices, first is not None)
    table = rows.select(
        place=pl.format("line {}", "line"),
        **{field: _CELLS.list.get(position).str.strip_chars() for field, position in positions.items()},
    ).filter(pl.col("id") != header[positions["id"]])
    return table if separator else _without_cut_cells(table, source, notices)


def _first_row(lines: pl.DataFrame, matches: pl.Expr) -> int | None:
    """A header is nearly always near the top, which spares the search of the rest."""
    found = (part.select(matches.arg_true().min()).item() for part in (lines.head(100), lines))
    return next((row for row in found if row is not None), None)


def _separator(first_line: str) -> str:
    """`--delimiter` takes any text. Such a one is the shortest that stands between two known names."""
    if not re.search(_SEPARATED_HEADER, first_line, re.IGNORECASE):
        names = "|".join(sorted((name for names in HEADERS.values() for name in names), key=len, reverse=True))
        gaps = re.findall(rf"(?>{names})([^ ]{{1,16}}?)(?={names})", first_line[:10_000], re.IGNORECASE)
        if gaps and pl.Series([first_line]).str.contains(f"(?i){_DELIMITED_HEADER}")[0]:
            return min(gaps, key=len)
    return "|" if "|" in first_line else max(_SEPARATORS, key=first_line.count)


def _separated_cells(lines: pl.DataFrame, separator: str, source: str) -> pl.DataFrame:
    """`line` and `cells` of each row that is not empty."""
    lines = lines.filter(pl.col("text").str.contains(rf'[^\s"{pl.escape_regex(separator)}]') | (len(separator) > 1))
    has_quotes = lines["text"].str.contains('"', literal=True)
    # sacct quotes nothing, so under its own separators a quote in a job's name is just a character.
    if len(separator) > 1 or not has_quotes.any() or (separator == "|" and not lines["text"][0].startswith('"')):
        return lines.select("line", cells=pl.col("text").str.split(separator))
    reader = csv.reader(lines["text"] + "\n", delimiter=separator)
    try:
        ends, cells = zip(*((reader.line_num - 1, row) for row in reader), strict=True)
    except csv.Error as error:
        raise WorkbenchError(f"{source}, line {lines['line'][reader.line_num - 1]}: {error}.") from None
    return pl.DataFrame({"line": lines["line"].gather(list(ends)), "cells": list(cells)})


def _fixed_cells(lines: pl.DataFrame) -> pl.DataFrame:
    """The dashes under the header show where each column lies. A line that strays from them is one cell."""
    text, spans = pl.col("text"), [match.span() for match in re.finditer("-+", lines["text"][1])]
    is_aligned = pl.all_horizontal(text.str.slice(end, 1).str.strip_chars() == "" for _, end in spans)
    cells = pl.concat_list([text.str.slice(start, end - start) for start, end in spans])
    lines = lines.filter(text.str.contains("[^ -]"))
    return lines.select("line", cells=pl.when(is_aligned).then(cells).otherwise(pl.concat_list(text)))


def _of_full_width(
    rows: pl.DataFrame, layout: Layout, source: str, notices: list[Notice], has_header: bool
) -> pl.DataFrame:
    is_odd = rows["cells"].list.len() != layout.width
    if not is_odd.any():
        return rows
    is_near = is_odd | is_odd.shift(1, fill_value=False) | is_odd.shift(-1, fill_value=False)
    repaired = list(layout.repaired(rows.filter(is_near).iter_rows()))
    for line, cells in repaired:
        if len(cells) != layout.width:
            raise WorkbenchError(
                f"{source}, line {line}: there are {len(cells)} fields, but "
                f"{'the header' if has_header else 'columns='} has {layout.width}. Check that the line is whole. "
                "Export with -P; if free text holds the separator, add --delimiter with another, such as '^|^'."
            )
    text = f"{source}: separators and line ends were taken as part of free text in {line_list(rows.filter(is_odd))}."
    notices.append(assumption("separator-in-text", text))
    return pl.concat([rows.filter(~is_near), pl.DataFrame(repaired, rows.schema, orient="row")]).sort("line")


def _without_cut_cells(table: pl.DataFrame, source: str, notices: list[Notice]) -> pl.DataFrame:
    cut = [field for field in table.columns if field != "state" and table[field].str.ends_with("+").any()]
    if cut:
        text = (
            f"{source}: sacct cut cells of {some(sorted(HEADERS[field][0] for field in cut))} short. Names are kept as "
            "they are, and the other cells are left empty."
        )
        notices.append(warning("cut-cells", text, "Export with -P."))
    lost = pl.col([field for field in cut if field not in _STILL_USEFUL_WHEN_CUT])
    return table.with_columns(lost.str.replace(r"^.*\+$", ""))


def _folded(name: str) -> str:
    return re.sub(r"[_ ]|%.*", "", name.lower())


def _positions(header: list[str], source: str, notices: list[Notice]) -> dict[str, int]:
    folded = list(map(_folded, header))
    known = {name.lower() for names in HEADERS.values() for name in names}
    if unused := [name for name, key in zip(header, folded, strict=True) if name and key not in known]:
        notices.append(assumption("unread-columns", f"{source}: the columns {some(unused, 12)} are not read."))
    present = {
        field: [folded.index(name.lower()) for name in names if name.lower() in folded]
        for field, names in HEADERS.items()
    }
    if not present["id"]:
        raise WorkbenchError(f"{source}, line 1: no column is JobID. Export with: {EXPORT}")
    if not present["submit_time"] or not present["start_time"]:
        text = f"{source} lacks Submit or Start, so waits are unknown."
        notices.append(warning("no-waits", text, f"Export with: {EXPORT}"))
    elif not present["eligible_time"]:
        text = f"{source} lacks Eligible, so time spent held or behind a dependency counts as waiting."
        notices.append(warning("no-eligible", text, "Add Eligible to sacct's -o."))
    return {field: found[0] for field, found in present.items() if found}

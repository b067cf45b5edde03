"""Saved terminal output as a table of numbered lines, and an account of the lines that no pattern took."""

import re
from typing import Any

import polars as pl

from workbench.errors import Fault, ValidationError, some
from workbench.formats.documents import parse_json
from workbench.limits import check_limit
from workbench.notices import Notice, warning
from workbench.wording import counted

FAULTS_KEPT = 100
TEXT_SHOWN = 90

COLOUR_CODES = r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]*\x07"
_WEB_PUNCTUATION = {"\u2013": "-", "\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'"}


def numbered_lines(text: str, source: str, *, comments: bool = False) -> pl.DataFrame:
    """`line` and `text` for each line that is not blank, without padding or colour codes, and by default comments."""
    check_limit("table_rows", text.count("\n"), f"The number of lines in {source}")
    cleaned = pl.col("text").str.replace_all(COLOUR_CODES, "").str.replace_many(_WEB_PUNCTUATION).str.strip_chars()
    return (
        pl.DataFrame({"text": text.split("\n")})
        .select(line=pl.int_range(1, pl.len() + 1), text=cleaned)
        .filter(pl.col("text") != "", ~pl.col("text").str.starts_with("#") | comments)
    )


def parse_saved_json(text: str, source: str) -> Any:
    """JSON as curl leaves it in a terminal: the command above it and the next prompt below are passed over."""
    opening = re.search(r'^[ \t]*(?:\{\s*["\u201c}]|\[\s*[{\]])', text, re.MULTILINE)
    if opening and not re.search(r'^[ \t]*["{]', text[: opening.start()], re.MULTILINE):
        text = "\n" * text.count("\n", 0, opening.start()) + text[opening.start() :]
    body, _, last_line = text.rstrip().rpartition("\n")
    return parse_json(body if last_line.endswith(("$", "#")) and body else text, source)


def matching(lines: pl.DataFrame, pattern: str) -> pl.DataFrame:
    """The lines that match in any letter case, with a column for each named group. A blank stands for any blanks."""
    pattern = "(?i)" + pattern.replace(" ", r"[\t\x20]*").replace(r"\d", "[0-9]")
    found = lines.filter(pl.col("text").str.contains(pattern))
    return found.select("line", pl.col("text").str.extract_groups(pattern).alias("groups")).unnest("groups")


def under_headings(rows: pl.DataFrame, headings: pl.DataFrame, source: str, heading: str) -> pl.DataFrame:
    """Each row with the columns of the nearest heading above it."""
    first = headings["line"].min() or float("inf")
    if rows.height and rows["line"][0] < first:
        problem = f"comes before any {heading} line"
        raise ValidationError(source, [Fault(f"line {rows['line'][0]}", problem, "Save the output from its start.")])
    return rows.join_asof(headings, on="line")


def account_for_rest(
    lines: pl.DataFrame, taken: list[pl.DataFrame], source: str, *, damaged: str, expected: str, known: str = "^$"
) -> list[Notice]:
    """Refuse untaken lines that look like `damaged` data; give a warning for the others, unless they are `known`."""
    rest = lines.join(pl.concat([table.select("line") for table in taken]), on="line", how="anti").sort("line")
    rest = rest.filter(~pl.col("text").str.contains(f"(?i){known}"))
    broken = rest.filter(pl.col("text").str.contains(f"(?i){damaged}"))
    if broken.height:
        fix = f"Expected {expected}. Check that the line is not cut off or wrapped."
        rows = broken.head(FAULTS_KEPT).rows()
        faults = [Fault(f"line {line}", f"cannot read {_shown(text)}", fix) for line, text in rows]
        if broken.height > FAULTS_KEPT:
            faults.append(Fault(line_list(broken[FAULTS_KEPT:]), f"{broken.height - FAULTS_KEPT:,} more such lines"))
        raise ValidationError(source, faults)
    if rest.is_empty():
        return []
    # A prompt may hold a command with a password in it, so the text is not repeated.
    text = f"Skipped {counted(rest.height, 'line')} without data, such as prompts or messages: {line_list(rest)}."
    return [warning("skipped-lines", text)]


def line_list(rows: pl.DataFrame, word: str = "line") -> str:
    """The first few values of `line`, for a message."""
    numbers = rows["line"].unique().sort()
    return f"{word}{'s' * (len(numbers) > 1)} {some(numbers)}"


def _shown(text: str) -> str:
    return repr(text[:TEXT_SHOWN] + "..." * (len(text) > TEXT_SHOWN))

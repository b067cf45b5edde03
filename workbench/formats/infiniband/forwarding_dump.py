"""Unicast forwarding tables from `opensm-lfts.dump`, `dump_fts`, `ibroute` or `opensm.fdbs`.

    Unicast lids [0-140] of switch Lid 2 guid 0x0002c90300200000 ('leaf0'):
    0x0001 017 # Channel Adapter portguid 0x0002c90300100001: 'node0 mlx5_0'

LIDs are hexadecimal, and ports are decimal despite their leading zeros.
"""

from pathlib import Path

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.guids import GUID_DIGITS, canonical_guid
from workbench.files import PathLike
from workbench.formats.format import FORWARDING, Content, Format, files_of
from workbench.formats.infiniband.lines import account_for_rest, line_list, matching, numbered_lines, under_headings
from workbench.notices import Notice, warning
from workbench.routing.forwarding import DESTINATIONS, ENTRIES, NO_PORT, Forwarding

_HEADING = rf"^(?:Unicast lids [^(]*\bguid|dump_ucast_routes: Switch) 0x(?<switch_guid>{GUID_DIGITS})\b"
_MARK = r"Unicast lids \[|dump_ucast_routes:"
_NO_TABLE = "has no unicast forwarding table. Give opensm-lfts.dump, or what dump_fts or ibroute prints."
_ENTRY = (
    r"^0x(?<lid>[0-9a-f]{4})(?:\s|:) :? (?:(?<port>[01]\d\d|2[0-4]\d|25[0-5])\b|UNREACHABLE)"
    r"(?:[^']*portguid 0x(?<guid>[0-9a-f]{16})\b)?"
)


def read_forwarding(path: PathLike, *more_paths: PathLike) -> Forwarding:
    """A subnet manager's forwarding tables, from OpenSM's dumps, `dump_fts` or `ibroute`.

    Args:
        path: One dump, or a folder with the output of `ibroute` for each switch.
        more_paths: The files of further switches.

    Returns:
        The tables, to pass as `routing`.

    >>> import tempfile
    >>> with tempfile.NamedTemporaryFile("w") as dump:
    ...     print("Unicast lids [0-1] of switch Lid 2 guid 0x10 ('leaf0'):\\n0x0001 017", file=dump, flush=True)
    ...     wb.read_forwarding(dump.name).entries.rows()
    [('0x0000000000000010', 1, 17)]
    """
    tables, warnings = [], []
    files = files_of(path, *more_paths)
    for file in files:
        content = Content.of(file)
        if file not in (path, *more_paths) and not content.count(_MARK):
            warnings.append(warning("skipped-file", f"Skipped {Path(file).name}, which has no forwarding table."))
            continue
        rows, notes = _rows(content.text, content.source)
        tables.append(rows.with_columns(source=pl.lit(content.source)))
        warnings += notes if len(files) == 1 else [warning(note.code, f"{Path(file).name}: {note}") for note in notes]
    if not tables:
        raise WorkbenchError(f"{path} {_NO_TABLE}")
    rows = pl.concat(tables)
    entries = rows.filter(pl.col("port") != NO_PORT).unique(list(ENTRIES.dtypes), keep="first", maintain_order=True)
    owners = (
        rows.drop_nulls("guid").unique(["lid", "guid"], keep="first").with_columns(guid=canonical_guid(pl.col("guid")))
    )
    _refuse_repeats(entries, ["switch_guid", "lid"], "two ports on one switch")
    _refuse_repeats(owners, ["lid"], "two owners")
    return Forwarding(
        entries.select(*ENTRIES.dtypes),
        owners.select(*DESTINATIONS.dtypes).sort("lid"),
        Path(path).name,
        tuple(warnings),
    )


def _rows(text: str, source: str) -> tuple[pl.DataFrame, list[Notice]]:
    """A row per entry, and warnings."""
    lines = numbered_lines(text, source)
    headings, rows = matching(lines, _HEADING), matching(lines, _ENTRY)
    if headings.is_empty() or rows.is_empty():
        raise WorkbenchError(f"{source} {_NO_TABLE}")
    warnings = account_for_rest(
        lines,
        [headings, rows],
        source,
        damaged=r"^0x|portguid|of switch|cast lids|cast_routes",
        expected="a heading (Unicast lids [...] of switch ... guid 0x<guid> (name):) or an entry (0x0001 017 ...)",
        known=r"^Lid\s+(?:Out|:)|^Port\s+Info|^\d+ (?:valid )?lids dumped",
    )
    headings = headings.with_columns(switch_guid=canonical_guid(pl.col("switch_guid")))
    rows = under_headings(rows, headings, source, "Unicast lids")
    return rows.with_columns(pl.col("lid").str.to_integer(base=16), pl.col("port").cast(pl.Int64)), warnings


def _refuse_repeats(table: pl.DataFrame, key: list[str], what: str) -> None:
    if (twice := table.filter(pl.len().over(key) > 1)).height:
        first = twice.filter(lid=twice["lid"].min())
        files = first.partition_by("source", maintain_order=True)
        places = " and ".join(f"{rows['source'][0]}, {line_list(rows)}" for rows in files[:2])
        raise WorkbenchError(f"{places}: LID {first['lid'][0]} has {what}. Keep one dump in a file or folder.")


FORMATS = (Format("forwarding tables", FORWARDING, _MARK, read_forwarding),)

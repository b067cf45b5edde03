"""The output of nccl-tests and rccl-tests, as text or as the JSON of `-J`.

    # Collective test starting: all_reduce_perf
    #  Rank  0 Group  0 Pid 4711 on node001 device  0 [0x01] ...
    #   size    count   type  redop  root    time  algbw  busbw #wrong    time  algbw  busbw #wrong
     1048576   262144  float    sum    -1   592.7   1.77   3.32      0   846.4   1.24   2.32      0

A log says neither which algorithm ran nor what the network was. Older ones do not name the collective.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError, choose, some
from workbench.files import PathLike
from workbench.formats.format import NCCL_RUNS, Content, Format, files_of
from workbench.formats.nccl_lines import RANK, ROW, Line, lines_by_printer
from workbench.notices import Notice, raise_warnings, warning
from workbench.tables import Column, Schema
from workbench.workload.collectives import bus_factor

NCCL_TESTS = Schema(
    "wb.read_nccl_tests()",
    "one message size of one sweep",
    Column("run", pl.String, "the sweep: its file's name, with '#2' and so on for later sweeps of that name"),
    Column("collective", pl.String, "all_reduce, all_gather, all_to_all and so on"),
    Column("ranks", pl.Int64, "the number of ranks; in a run that is split into groups, of one group"),
    Column("hosts", pl.Int64, "the number of hosts that hold them"),
    Column("size_bytes", pl.Float64, "the whole buffer"),
    Column("time_us", pl.Float64, "the time out of place, or in place if only that was measured"),
    Column("algbw_gbytes_per_s", pl.Float64, "its algorithm bandwidth, as printed"),
    Column("busbw_gbytes_per_s", pl.Float64, "its bus bandwidth, as printed"),
    Column("in_place_time_us", pl.Float64, "the time in place"),
    Column("wrong", pl.Int64, "elements that failed the data check; null if it was off or is not counted"),
    Column("line", pl.Int64, "the line in the file; null for JSON"),
    Column("groups", pl.Int64, "the groups that ran side by side under NCCL_TESTS_SPLIT, or 1"),
    Column("host_names", pl.List(pl.String), "the hosts of all groups, in rank order; null if the log lacks some"),
)

_COLLECTIVES = (
    *("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"),
    *("reduce", "scatter", "gather", "sendrecv", "hypercube"),
)
_SPELT = {name.replace("_", ""): name for name in _COLLECTIVES}
_NAMED = re.compile("|".join("[-_ ]?".join(name.split("_")) for name in _COLLECTIVES), re.IGNORECASE)
_BANNER = re.compile(r"#\s*collective test starting:\s*(\w+)", re.IGNORECASE)
_FOOTER = re.compile(r"#?\s*(?:avg bus bandwidth|out of bounds values|collective test concluded)", re.IGNORECASE)
_MARK = r'\balgbw\s+busbw\b|"bus_bw"\s*:'
_JSON_HEADER = ["size", "count", "type", "redop", "root", *("time", "algbw", "busbw", "#wrong") * 2]


@dataclass
class _Sweep:
    collective: str | None = None
    hosts: dict[int, str] = field(default_factory=dict)
    groups: dict[int, str | None] = field(default_factory=dict)
    header: list[str] = field(default_factory=list)
    lines: list[tuple[int | None, list[str]]] = field(default_factory=list)
    ended: bool = False
    rows: list[dict] = field(default_factory=list)


def read_nccl_tests(*paths: PathLike, collective: str | None = None, ranks: int | None = None) -> pl.DataFrame:
    """Logs of nccl-tests as a table of runs, ready for `wb.calibrate` and `wb.slow_hosts`.

    A file may hold several sweeps, launcher prefixes and NCCL's debug output. A run that hung or was cut off gives
    its whole rows and a Python warning.

    Args:
        paths: Logs, or folders of them.
        collective: What ran, for sweeps that do not say. Otherwise it is told from the columns or the file's name.
        ranks: The number of ranks, for sweeps whose list of devices was cut off.

    Returns:
        A row for each message size of each sweep.

    >>> wb.read_nccl_tests("data/nccl/all_reduce-faulty.log")["collective"].unique().to_list()
    ['all_reduce']
    """
    if not paths:
        raise WorkbenchError("Give read_nccl_tests at least one log.")
    collective = None if collective is None else collective_named(collective)
    ranks = None if ranks is None else whole_number(ranks, "ranks")
    rows, seen, notes, files = list[dict](), Counter[str](), list[Notice](), files_of(*paths)
    for path in files:
        sweeps = _read_sweeps(Content.of(path), notes)
        if not sweeps:
            problem = f"{path} has no rows of nccl-tests results."
            if path in paths or (path == files[-1] and not rows):
                raise WorkbenchError(f"{problem} Give the output of all_reduce_perf or so, from a run that finished.")
            notes.append(warning("empty-log", f"{problem} It was skipped; if its run hung, suspect its hosts."))
        name = Path(path).name.removesuffix(".gz")
        for sweep in sweeps:
            where = _place(path, sweep.rows[0]["line"])
            facts = _who_ran(sweep, ranks, where)
            kind = sweep.collective or collective or _told_apart(sweep, facts["ranks"], name, where)
            _check_bus_factor(sweep, kind, facts["ranks"], where)
            seen[name] += 1
            facts |= {"run": name if seen[name] == 1 else f"{name} #{seen[name]}", "collective": kind}
            rows += [row | facts for row in sweep.rows]
    raise_warnings(notes)
    return NCCL_TESTS.from_rows(rows)


def collective_named(word: object) -> str:
    """A collective from any of its spellings, such as `AllReduce` or `alltoall_perf`."""
    bare = re.sub(r"[-_ ]|perf.*", "", str(word).lower())
    return _SPELT.get(bare) or choose(word, _COLLECTIVES, "collective")


def _place(source: PathLike, line: int | None) -> str:
    return str(source) if line is None else f"{source}, line {line}"


def _read_sweeps(content: Content, notes: list[Notice]) -> list[_Sweep]:
    """The sweeps that have rows."""
    if re.match(r'\s*\{\s*"', content.text):
        sweeps = [_json_sweep(content)]
    else:
        sweeps = [sweep for lines in lines_by_printer(content.text) for sweep in _text_sweeps(lines)]
    for sweep in sweeps:
        for position, (line, words) in enumerate(sweep.lines, 1):
            cells = _cells(words, sweep.header, _place(content.source, line))
            if len(cells) == len(sweep.header):
                sweep.rows.append(_row(cells, sweep.header, _place(content.source, line)) | {"line": line})
            elif position == len(sweep.lines) and not sweep.ended:
                text = (
                    f"{_place(content.source, line)}: the log is cut off in the row of {words[0]:.20} bytes, which "
                    "was left out. A run that hangs or fails ends like this."
                )
                notes.append(warning("cut-off-log", text))
            else:
                raise WorkbenchError(
                    f"{_place(content.source, line)}: this row has {len(cells)} cells, but its header has "
                    f"{len(sweep.header)}. If other output ran into it, delete the line."
                )
    return [sweep for sweep in sweeps if sweep.rows]


def _text_sweeps(lines: list[Line]) -> list[_Sweep]:
    sweeps = [_Sweep()]
    for number, line in lines:
        banner, rank, words = _BANNER.match(line), RANK.match(line), line.lower().removeprefix("#").split()
        is_header = words[:2] == ["size", "count"]
        begun = sweeps[-1].header or sweeps[-1].lines
        if (banner and sweeps[-1] != _Sweep()) or (rank and begun) or (is_header and sweeps[-1].lines):
            sweeps.append(_Sweep())
        sweep = sweeps[-1]
        if banner:
            sweep.collective = _program_collective(banner[1])
        elif rank:
            sweep.hosts[int(rank["rank"])], sweep.groups[int(rank["rank"])] = rank["host"], rank["group"]
        elif is_header:
            sweep.header = words
        elif _FOOTER.match(line):
            sweep.ended = True
        elif ROW.match(line) or _is_numbers(words, sweep):
            sweep.lines.append((number, words))
    return sweeps


def _json_sweep(content: Content) -> _Sweep:
    """Only the devices and results are read: the file also holds the whole environment, with any secrets in it."""
    sweep = _Sweep(header=_JSON_HEADER, ended=True)
    try:
        tree = content.tree
        program = Path(tree["args"][0]).name if tree.get("args") else ""
        sweep.collective = _program_collective(program) if "_perf" in program else None
        for device in tree.get("config", {}).get("devices", []):
            rank = int(device["rank"])
            sweep.hosts[rank], sweep.groups[rank] = str(device["hostname"]), str(device.get("group"))
        for result in tree.get("results", []):
            if timed := [result[key] for key in ("out_of_place", "in_place") if result.get(key)]:
                cells = [result["size"], result["count"], result["type"], result["redop"] or "none", result["root"]]
                for one in (timed[0], timed[-1]):
                    cells += [one.get("time", one.get("cpu_time")), one["alg_bw"], one["bus_bw"], one.get("nwrong")]
                sweep.lines.append((None, ["n/a" if cell is None else str(cell).strip().lower() for cell in cells]))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise WorkbenchError(
            f"{content.source} is not the JSON of nccl-tests ({type(error).__name__}: {error!s:.80}). "
            "Give the file that -J wrote."
        ) from None
    return sweep


def _program_collective(program: str) -> str:
    return _SPELT.get(re.sub("_|perf.*", "", program.lower()), program.lower())


def _is_numbers(words: list[str], sweep: _Sweep) -> bool:
    """Whether a line inside a sweep is mostly numbers: a damaged row, then, and no launcher's remark."""
    numbers = sum(bool(re.fullmatch(r"[\d.,]*\d", word)) for word in words)
    return bool(sweep.header) and not sweep.ended and numbers > max(5, len(words) / 2)


def _cells(words: list[str], header: list[str], where: str) -> list[str]:
    """A row's words, one for each column of its header if the row is whole."""
    if not {"algbw", "busbw"} <= set(header) or not {"time", "cputime"} & set(header):
        raise WorkbenchError(
            f"{where}: no '# size count type ...' header is above this row. "
            "Give the whole log, from a release of 2019 or later."
        )
    if "redop" in header and re.match(r"-?\d", "".join(words[header.index("redop") :][:1])):  # Its cell may be blank.
        words = [*words[: header.index("redop")], "none", *words[header.index("redop") :]]
    has_date_and_time = header[-1] == "timestamp" and len(words) > len(header)
    return words[: len(header)] if has_date_and_time else words


def _row(words: list[str], header: list[str], where: str) -> dict[str, Any]:
    def numbers(*names: str) -> list[float]:
        cells = [word for name, word in zip(header, words, strict=True) if name in names and word != "n/a"]
        if not all(re.fullmatch(r"\d{1,18}(\.\d*)?(e[+-]?\d\d?)?", cell) for cell in cells):
            raise WorkbenchError(f"{where}: cannot read {names[0]} from {some(cells)}. Give the log as it was printed.")
        return [float(cell) for cell in cells]

    size, times, wrong = numbers("size"), numbers("time", "cputime"), numbers("#wrong")
    if not size or not times:
        raise WorkbenchError(f"{where}: this row lacks a size or a time. Delete the line.")
    cells = dict(zip(header, words, strict=True))
    return {
        "size_bytes": size[0],
        "time_us": times[0],
        "in_place_time_us": times[-1],
        **{f"{name}_gbytes_per_s": next(iter(numbers(name)), 0.0) for name in ("algbw", "busbw")},
        "wrong": int(min(sum(wrong), 1e18)) if wrong else None,
        "reduces": cells.get("redop", "none") != "none",
        "is_rooted": cells.get("root", "-1") != "-1",
    }


def _who_ran(sweep: _Sweep, given_ranks: int | None, where: str) -> dict[str, Any]:
    """The columns on ranks and hosts. Of a split run, rank 0 prints the bandwidths of its own group's size."""
    if sweep.hosts and len(sweep.hosts) == max(sweep.hosts) + 1:
        own = [host for rank, host in sweep.hosts.items() if sweep.groups[rank] == sweep.groups[0]]
        names = list(dict.fromkeys(host for _, host in sorted(sweep.hosts.items())))
        return {
            "ranks": len(own),
            "hosts": len(set(own)),
            "groups": len(set(sweep.groups.values())),
            "host_names": names,
        }
    if given_ranks is None:
        raise WorkbenchError(f"{where}: the '# Rank' lines above this sweep are missing or have gaps. Give ranks=.")
    return {"ranks": given_ranks, "groups": 1}


def _fits(sweep: _Sweep, collective: str, ranks: int) -> bool:
    """Whether the printed bandwidths are in the ratio that this collective has, to their rounding."""
    row = max(sweep.rows, key=lambda row: row["algbw_gbytes_per_s"])
    factors = [bus_factor(collective, ranks)]
    if collective in ("all_gather", "reduce_scatter") and "error" in sweep.header:
        factors.append(1.0)  # Until mid-2020, their algbw left out a rank's own part.
    return any(
        math.isclose(row["busbw_gbytes_per_s"], row["algbw_gbytes_per_s"] * factor, rel_tol=1e-3, abs_tol=0.016)
        for factor in factors
    )


def _check_bus_factor(sweep: _Sweep, collective: str, ranks: int, where: str) -> None:
    if collective in _COLLECTIVES[:5] and not _fits(sweep, collective, ranks):
        raise WorkbenchError(
            f"{where}: busbw and algbw do not fit {collective} on {ranks:,} ranks. Check collective= and the '# Rank' "
            "lines."
        )


def _told_apart(sweep: _Sweep, ranks: int, file_name: str, where: str) -> str:
    possible = {
        (True, False): ["all_reduce", "reduce_scatter", "sendrecv"],
        (True, True): ["reduce"],
        (False, True): ["broadcast", "scatter", "gather"],
        (False, False): ["all_gather", "all_to_all", "hypercube"],
    }[sweep.rows[0]["reduces"], sweep.rows[0]["is_rooted"]]
    possible = [name for name in possible if _fits(sweep, name, ranks)] or possible
    hinted = [name for name in map(collective_named, _NAMED.findall(file_name)) if name in possible]
    if possible == ["all_reduce", "sendrecv"]:  # On two ranks they print the same; all_reduce is the usual test.
        return (hinted or possible)[0]
    if len(possible) > 1 and len(set(hinted)) != 1:
        raise WorkbenchError(f"{where}: this sweep could be any of {some(possible)}. Say which with collective=.")
    return (hinted or possible)[0]


FORMATS = (Format("the output of nccl-tests", NCCL_RUNS, _MARK, read_nccl_tests),)

"""The output of nccl-tests.

    # Collective test starting: all_reduce_perf
    #  Rank  0 Group  0 Pid 4711 on node001 device  0 [0x01] ...
    #   size    count   type  redop  root    time  algbw  busbw #wrong    time  algbw  busbw #wrong
     1048576   262144  float    sum    -1   592.7   1.77   3.32      0   846.4   1.24   2.32      0

A log says neither which algorithm ran nor what the network was. Older ones do not name the collective.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from workbench.errors import WorkbenchError, choose, some
from workbench.files import PathLike, read_text
from workbench.tables import Column, Schema
from workbench.units import whole_number
from workbench.workload.collectives import bus_factor

NCCL_TESTS = Schema(
    "wb.read_nccl_tests()",
    "one message size of one sweep",
    Column("run", pl.String, "the sweep: its file's name, with '#2' and so on for later sweeps of that name"),
    Column("collective", pl.String, "all_reduce, all_gather, all_to_all and so on"),
    Column("ranks", pl.Int64, "the number of ranks"),
    Column("hosts", pl.Int64, "the number of hosts that hold them"),
    Column("size_bytes", pl.Float64, "the whole buffer"),
    Column("time_us", pl.Float64, "the time out of place"),
    Column("algbw_gbytes_per_s", pl.Float64, "its algorithm bandwidth, as printed"),
    Column("busbw_gbytes_per_s", pl.Float64, "its bus bandwidth, as printed"),
    Column("in_place_time_us", pl.Float64, "the time in place"),
    Column("wrong", pl.Int64, "elements that failed the data check; null if it was off or is not counted"),
    Column("line", pl.Int64, "the line in the file"),
)

_COLLECTIVES = (
    *("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"),
    *("reduce", "scatter", "gather", "sendrecv", "hypercube"),
)
_SPELT = {name.replace("_", ""): name for name in _COLLECTIVES}
_NAMED = re.compile("|".join("[-_ ]?".join(name.split("_")) for name in _COLLECTIVES), re.IGNORECASE)
_LONGEST_LINE = 1000  # Far past any row; it bounds the time that the patterns take on other text.
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# What launchers put before each line: a time, `srun -l`, `mpirun --tag-output`, torchrun and `kubectl logs --prefix`.
_PREFIX = re.compile(r"(?:\s*(?:\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?\s|\d+:(?!\d)|\[[^\]]*\](?:<std\w+>)?:?))*")
# NCCL's debug lines land in the middle of rows, which go on in the next line.
_DEBUG = re.compile(r"(?:[a-z][\w.-]{0,99}:\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN)|NCCL version ).*", re.IGNORECASE)
_RANK = re.compile(r"#?\s*rank\s+(\d{1,9})\s.*?\bpid\s+\d+\s+on\s+(\S+)", re.IGNORECASE)
_BANNER = re.compile(r"#\s*collective test starting:\s*(\w+)", re.IGNORECASE)
_ROW = re.compile(r"\s*\d+\s+\d+\s+(?:u?int\d*|b?float\d*|half|double|char|f8\w+|fp8\w+)\b", re.IGNORECASE)


@dataclass
class _Sweep:
    collective: str | None = None
    hosts: dict[int, str] = field(default_factory=dict)
    header: list[str] = field(default_factory=list)
    rows: list[dict] = field(default_factory=list)


def read_nccl_tests(*paths: PathLike, collective: str | None = None, ranks: int | None = None) -> pl.DataFrame:
    """Logs of nccl-tests as a table of runs, ready for `wb.calibrate`.

    A file may hold several sweeps, launcher prefixes and NCCL's debug output.

    Args:
        collective: What ran, for sweeps that do not say. Otherwise it is told from the columns or the file's name.
        ranks: The number of ranks, for sweeps whose list of devices was cut off.
    """
    if not paths:
        raise WorkbenchError("Give read_nccl_tests at least one log.")
    collective = None if collective is None else collective_named(collective)
    ranks = None if ranks is None else whole_number(ranks, "ranks")
    rows, seen = [], Counter[str]()
    for path in paths:
        sweeps = [sweep for sweep in _sweeps(read_text(path), str(path)) if sweep.rows]
        if not sweeps:
            raise WorkbenchError(f"{path} has no rows of nccl-tests results. Give the output of all_reduce_perf or so.")
        name = Path(path).name.removesuffix(".gz")
        for sweep in sweeps:
            where = f"{path}, line {sweep.rows[0]['line']}"
            count = _rank_count(sweep, ranks, where)
            kind = sweep.collective or collective or _told_apart(sweep, count, name, where)
            _check_bus_factor(sweep, kind, count, where)
            seen[name] += 1
            facts = {
                "run": name if seen[name] == 1 else f"{name} #{seen[name]}",
                "collective": kind,
                "ranks": count,
                "hosts": len(set(sweep.hosts.values())) if len(sweep.hosts) == count else None,
            }
            rows += [row | facts for row in sweep.rows]
    return NCCL_TESTS.from_rows(rows)


def collective_named(word: object) -> str:
    """A collective from any of its spellings, such as `AllReduce` or `alltoall_perf`."""
    bare = re.sub(r"[-_ ]|perf.*", "", str(word).lower())
    return _SPELT.get(bare) or choose(word, _COLLECTIVES, "collective")


def _sweeps(text: str, source: str) -> list[_Sweep]:
    sweeps = [_Sweep()]
    for number, line in _lines(text):
        banner, rank, words = _BANNER.match(line), _RANK.match(line), line.lower().removeprefix("#").split()
        is_header = words[:2] == ["size", "count"]
        if (banner and sweeps[-1] != _Sweep()) or ((rank or is_header) and sweeps[-1].rows):
            sweeps.append(_Sweep())
        sweep = sweeps[-1]
        if banner:
            sweep.collective = _SPELT.get(re.sub("_|perf.*", "", banner[1].lower()), banner[1].lower())
        elif rank:
            sweep.hosts[int(rank[1])] = rank[2]
        elif is_header:
            sweep.header = words
        elif _ROW.match(line) or _is_numbers(words, sweep):
            sweep.rows.append(_row(words, sweep.header, f"{source}, line {number}") | {"line": number})
    return sweeps


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines without prefixes and debug output, and with rows that were split joined again."""
    begun = None
    for number, raw in enumerate(_COLOURS.sub("", text).split("\n"), 1):
        line, interrupted = _DEBUG.subn("", _PREFIX.sub("", raw[:_LONGEST_LINE], count=1))
        line = line.strip()
        if begun and line:
            number, line, begun = begun[0], f"{begun[1]} {line}", None
        if interrupted and _ROW.match(line) and len(line.split()) < 10:
            begun = number, line
        elif line:
            yield number, line
    if begun:
        yield begun


def _is_numbers(words: list[str], sweep: _Sweep) -> bool:
    """Whether a line under a header is mostly numbers: a damaged row, then, and no launcher's remark."""
    return bool(sweep.header) and sum(bool(re.fullmatch(r"[\d.,]+", word)) for word in words) > max(5, len(words) / 2)


def _row(words: list[str], header: list[str], where: str) -> dict:
    if header.count("time") + header.count("cputime") != 2 or not {"algbw", "busbw"} <= set(header):
        raise WorkbenchError(f"{where}: no '# size count type ...' header is above this row. Give the whole log.")
    if header[-1] == "timestamp":  # A date and a time.
        header, words = header[:-1], words[: len(header) - 1]
    if len(words) != len(header):
        raise WorkbenchError(
            f"{where}: this row has {len(words)} cells, but its header has {len(header)}. "
            "If the run was cut off or other output ran into it, delete the line."
        )

    def numbers(*names: str) -> list[float]:
        cells = [word for name, word in zip(header, words, strict=True) if name in names and word != "n/a"]
        if not all(re.fullmatch(r"\d{1,18}(\.\d*)?(e[+-]?\d\d?)?", cell) for cell in cells):
            raise WorkbenchError(f"{where}: cannot read {names[0]} from {some(cells)}. Give the log as it was printed.")
        return [float(cell) for cell in cells]

    size, times, wrong = numbers("size"), numbers("time", "cputime"), numbers("#wrong")
    if not size or len(times) != 2:
        raise WorkbenchError(f"{where}: this row lacks a size or a time. Delete the line.")
    cells = dict(zip(header, words, strict=True))
    return {
        "size_bytes": size[0],
        "time_us": times[0],
        "in_place_time_us": times[1],
        **{f"{name}_gbytes_per_s": next(iter(numbers(name)), 0.0) for name in ("algbw", "busbw")},
        "wrong": int(min(sum(wrong), 1e18)) if wrong else None,
        "reduces": cells.get("redop", "none") != "none",
        "is_rooted": cells.get("root", "-1") != "-1",
    }


def _rank_count(sweep: _Sweep, given: int | None, where: str) -> int:
    if sweep.hosts and len(sweep.hosts) == max(sweep.hosts) + 1:
        return len(sweep.hosts)
    if given is None:
        raise WorkbenchError(f"{where}: the '# Rank' lines above this sweep are missing or have gaps. Give ranks=.")
    return given


def _fits(sweep: _Sweep, collective: str, ranks: int) -> bool:
    """Whether the printed bandwidths are in the ratio that this collective has, to their rounding."""
    row = max(sweep.rows, key=lambda row: row["algbw_gbytes_per_s"])
    expected = row["algbw_gbytes_per_s"] * bus_factor(collective, ranks)
    return math.isclose(row["busbw_gbytes_per_s"], expected, rel_tol=1e-3, abs_tol=0.016)


def _check_bus_factor(sweep: _Sweep, collective: str, ranks: int, where: str) -> None:
    if collective in _COLLECTIVES[:5] and not _fits(sweep, collective, ranks):
        raise WorkbenchError(
            f"{where}: busbw and algbw do not fit {collective} on {ranks:,} ranks. Check collective= and the '# Rank' "
            "lines; runs split into groups by NCCL_TESTS_SPLIT cannot be read."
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

"""`wb.slow_hosts`: what the slow runs of nccl-tests have in common."""

import os
import warnings
from collections import defaultdict
from typing import Any

import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.ranks import host_endpoints, match_hosts
from workbench.formats.nccl import NCCL_TESTS, read_nccl_tests
from workbench.tables import Column, Schema
from workbench.wording import counted, listed, percent

SLOW_HOSTS = Schema(
    "wb.slow_hosts()",
    "a suspect; those that explain the most runs come first",
    Column("suspect", pl.String, "a host or switch, or for the last three kinds, words"),
    Column("kind", pl.String, "host, switch, uplinks (of that switch), spines, everything, or run if nothing fits it"),
    Column("finding", pl.Int64, "a number shared by the suspects that the runs cannot tell apart, from 1"),
    Column("certain", pl.Boolean, "whether it is the only suspect of its finding"),
    Column("relative_bandwidth", pl.Float64, "the median bandwidth of its runs over that of sound runs"),
    Column("runs", pl.Int64, "runs that it took part in"),
    Column("slow_runs", pl.Int64, "of those, the slow ones"),
    Column("verdict", pl.String, "the finding in words, with the run that would settle a doubt"),
    Column("slow_run_names", pl.List(pl.String), "the slow runs"),
)
THRESHOLD = 0.1

Suspect = tuple[str, str]
"""A kind and a name."""
_KINDS = ("host", "switch", "uplinks", "spines", "everything")
_ALIKE = ("collective", "ranks", "hosts", "groups")
_LARGE_SIZES = 8  # Sizes within this factor of the largest show bandwidth; smaller ones show latency.
_FAST_RUNS_ALLOWED = 0.1


def slow_hosts(
    nccl_runs: Any, fabric: Fabric | None = None, *, baseline: Any = None, threshold: float = THRESHOLD
) -> pl.DataFrame:
    """The host or switch that slow pairwise or group runs of nccl-tests have in common.

    A run is as slow as its slowest member, so a suspect must be slow in all its runs, and one fast run clears it. The
    fewest suspects that explain the slow runs are named. Runs that cannot be judged come as a Python warning.

    Args:
        nccl_runs: A table from `wb.read_nccl_tests`, or the paths of logs or of a folder of them.
        fabric: The cabling. With it, leaves, their uplinks and the spines are suspects too.
        baseline: Runs from when all was well, to compare with. By default, runs of the same collective and shape are
            compared with the faster ones among them.
        threshold: The loss of bandwidth from which a run is slow. It rises if the sound runs scatter widely.

    Returns:
        A row for each suspect, and none if no run is slow. Suspects that the runs cannot tell apart share a `finding`.

    >>> wb.slow_hosts("data/operations/after/nccl-pairs.log").select("suspect", "certain").rows()
    [('gpu02', True), ('gpu31', True)]
    """
    if fabric is not None:
        check_fabric(fabric)
    if not 0 < number(threshold, "threshold") < 1:
        raise WorkbenchError(
            f"threshold is a share of the bandwidth, between 0 and 1, not {threshold}. For 10%, give 0.1."
        )
    notes: list[str] = []
    runs = judged_runs(_table(nccl_runs), None if baseline is None else _table(baseline), threshold, notes)
    if runs.is_empty():
        raise WorkbenchError(f"{notes[0]} Give more runs of the same size, or baseline=.")
    table = suspects(runs, fabric, notes)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return table


def _table(given: Any) -> pl.DataFrame:
    paths = given if isinstance(given, list | tuple) else [given]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return read_nccl_tests(*paths)
    table = NCCL_TESTS.accept(given)
    if any(table[column].is_null().all() for column in ("run", "host_names", "size_bytes", "time_us")):
        raise WorkbenchError(
            "The runs need run, host_names, size_bytes and time_us. Read whole logs with wb.read_nccl_tests."
        )
    return table


def judged_runs(runs: pl.DataFrame, baseline: pl.DataFrame | None, threshold: float, notes: list[str]) -> pl.DataFrame:
    """A row per run that has others like it: `run`, `host_names`, `relative` bandwidth, and a sound run's `limit`."""
    tables = [runs.with_columns(earlier=False)] + ([] if baseline is None else [baseline.with_columns(earlier=True)])
    rows = pl.concat(tables, how="diagonal_relaxed").filter(pl.col("time_us") > 0).drop_nulls("host_names")
    # Tables that were read apart may use one name for runs on different hosts.
    run = ("earlier", "run", "members", *_ALIKE)
    size = pl.col("size_bytes")
    rows = rows.with_columns(
        members=pl.col("host_names").list.join(","), hosts=pl.coalesce("hosts", pl.col("host_names").list.len())
    )
    rows = rows.with_columns(largest=size.max().over(run)).filter(
        size * _LARGE_SIZES >= pl.col("largest").median().over(_ALIKE), pl.len().over(*_ALIKE, size) > 1
    )
    speeds = (
        rows.with_columns(speed=pl.col("time_us").median().over(*_ALIKE, size) / pl.col("time_us"))
        .group_by(run, maintain_order=True)
        .agg(pl.col("host_names").first(), pl.median("speed"))
    )
    sets_standard = pl.col("earlier") | ~pl.col("earlier").any()
    standard = pl.col("speed").filter(sets_standard)
    high = standard.quantile(0.9, "nearest")
    sound = standard.filter(standard >= high * (1 - 1.5 * threshold)).median()
    # The slow runs would widen any spread that they were part of, so it is taken from the faster half.
    scatter = pl.when(standard.len() >= 10).then((high / sound - 1) / 1.28).otherwise(0.0)
    judged = speeds.with_columns(
        relative=pl.col("speed") / sound.over(_ALIKE),
        limit=1 - pl.max_horizontal(4 * scatter.over(_ALIKE), threshold),
    ).filter(~pl.col("earlier"))
    if (unjudged := runs.join(judged, on="run", how="anti")["run"].unique(maintain_order=True)).len():
        notes.append(
            f"Could not judge {counted(len(unjudged), 'run')} without host names, large sizes, or another run of the "
            f"same collective and shape: {some(unjudged, 3)}."
        )
    return judged.select("run", "host_names", "relative", "limit")


def suspects(runs: pl.DataFrame, fabric: Fabric | None, notes: list[str]) -> pl.DataFrame:
    """`SLOW_HOSTS` for judged runs. With a fabric, hosts have its names."""
    relative, limit = runs["relative"].to_numpy(), runs["limit"].to_numpy()
    slow = set((relative < limit).nonzero()[0].tolist())
    fast = set((relative > (1 + limit) / 2).nonzero()[0].tolist())
    taken = _runs_of_each(runs["host_names"].to_list(), fabric, notes)
    possible = {
        suspect: own & slow
        for suspect, own in sorted(taken.items(), key=lambda item: (_KINDS.index(item[0][0]), item[0][1]))
        if len(own & fast) <= _FAST_RUNS_ALLOWED * len(own) and 2 * len(own & slow) >= len(own)
    }
    rows: list[dict[str, Any]] = []
    for finding, group in enumerate(_findings(possible), 1):
        for suspect in group:
            own = sorted(taken[suspect])
            facts = {"relative_bandwidth": runs["relative"][own].median(), "runs": len(own)}
            rows.append(
                facts
                | {"suspect": suspect[1], "kind": suspect[0], "finding": finding, "certain": len(group) == 1}
                | {
                    "slow_runs": len(possible[suspect]),
                    "slow_run_names": runs["run"][sorted(possible[suspect])].to_list(),
                }
            )
            rows[-1]["verdict"] = _verdict(rows[-1], [other for other in group if other != suspect])
    last_finding = rows[-1]["finding"] if rows else 0
    for finding, position in enumerate(sorted(slow.difference(*possible.values())), last_finding + 1):
        name, hosts = runs["run"][position], runs["host_names"][position]
        verdict = (
            f"The run on {listed(hosts)} reached {percent(relative[position])} of the usual bandwidth, but each of its "
            "hosts did well in another. Run it again: it may have met other traffic, or a path that only it takes."
        )
        facts = {"relative_bandwidth": relative[position], "runs": 1, "slow_runs": 1, "slow_run_names": [name]}
        rows.append(facts | {"suspect": name, "kind": "run", "finding": finding, "certain": False, "verdict": verdict})
    return SLOW_HOSTS.from_rows(rows)


def _runs_of_each(members: list[list[str]], fabric: Fabric | None, notes: list[str]) -> dict[Suspect, set[int]]:
    """The runs whose traffic depends on each host and on each part of the fabric."""
    names = list(dict.fromkeys(host for hosts in members for host in hosts))
    known, leaves = {}, dict[str, set[str]]()
    if fabric is not None:
        known = match_hosts(names, host_endpoints(fabric))
        cables = fabric.oriented_links().filter(~pl.col("internal"), lower_level=0, upper_level=1)
        leaves = {host: set(own) for host, own in cables.group_by("lower_device").agg("upper_device").rows()}
        if unknown := [name for name in names if name not in known]:
            notes.append(f"{fabric.name} has no host {some(unknown)}, so the switches of those runs are not known.")
    taken = defaultdict[Suspect, set[int]](set)
    for run, spelt in enumerate(members):
        hosts = [known.get(name, name) for name in spelt]
        found = [("everything", "what all runs share"), *(("host", host) for host in hosts)]
        if len(hosts) > 1 and all(host in leaves for host in hosts):
            used = set.union(*(leaves[host] for host in hosts))
            left = used - set.intersection(*(leaves[host] for host in hosts))
            found += [("switch", leaf) for leaf in used] + [("uplinks", leaf) for leaf in left]
            found += [("spines", "the spine tier")] if left else []
        for suspect in found:
            taken[suspect].add(run)
    return taken


def _findings(possible: dict[Suspect, set[int]]) -> list[list[Suspect]]:
    """A small set of suspects that explains the slow runs, each with those that could stand in for it."""
    chosen, left = list[Suspect](), set[int]().union(*possible.values())
    while left:
        chosen.append(max(possible, key=lambda suspect: len(possible[suspect] & left)))
        left -= possible[chosen[-1]]

    def only_explained_by(suspect: Suspect) -> set[int]:
        return possible[suspect].difference(*(possible[other] for other in chosen if other != suspect))

    for suspect in list(chosen):
        if not only_explained_by(suspect):
            chosen.remove(suspect)
    return [[other for other in possible if needed <= possible[other]] for needed in map(only_explained_by, chosen)]


def suspect_in_words(kind: str, name: str) -> str:
    return f"the uplinks of {name}" if kind == "uplinks" else name


def _verdict(row: dict[str, Any], others: list[Suspect]) -> str:
    share = percent(row["relative_bandwidth"])
    subject = suspect_in_words(row["kind"], row["suspect"])
    slow = f"{row['slow_runs']:,} of {counted(row['runs'], 'run')}"
    verdict = f"Runs with {subject} reach {share} of the usual bandwidth ({slow} slow)."
    if row["kind"] == "everything":
        verdict = f"All hosts are slow, at {share} of the baseline: look for a change of software or settings."
    if not others:
        return verdict
    has_switches = any(kind != "host" for kind in (row["kind"], *(kind for kind, _ in others)))
    partner = "a sound host" + (", on the same leaf and on another" if has_switches else "")
    rivals = listed(suspect_in_words(*other) for other in others)
    return f"{verdict} These runs cannot tell it from {rivals}: run each of their hosts with {partner}."

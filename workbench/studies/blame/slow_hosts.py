"""`wb.slow_hosts`: what the slow runs of nccl-tests have in common."""

import math
from collections import defaultdict
from statistics import median
from typing import Any

import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.ranks import host_endpoints, match_hosts
from workbench.files import is_path
from workbench.formats.nccl import NCCL_TESTS, read_nccl_tests
from workbench.notices import raise_warnings, warning
from workbench.studies.blame.run_fit import RunFit, Suspect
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
    Column("baseline_bandwidth", pl.Float64, "the same in the baseline, if it has runs there"),
    Column("is_new", pl.Boolean, "whether it is slower than in the baseline; null if the runs cannot tell"),
    Column("runs", pl.Int64, "runs that it took part in"),
    Column("slow_runs", pl.Int64, "of those, the slow ones"),
    Column("verdict", pl.String, "the finding in words, with the run that would settle a doubt"),
    Column("slow_run_names", pl.List(pl.String), "the slow runs"),
    Column("hosts", pl.List(pl.String), "for the kind run, its hosts"),
)
THRESHOLD = 0.1

_KINDS = ("host", "switch", "uplinks", "spines", "everything")
_ALIKE = ("collective", "ranks", "hosts", "groups")
_LARGE_SIZES = 8  # Sizes within this factor of the largest show bandwidth; smaller ones show latency.


def slow_hosts(
    nccl_runs: Any, fabric: Fabric | None = None, *, baseline: Any = None, threshold: float = THRESHOLD
) -> pl.DataFrame:
    """The host or switch that slow pairwise or group runs of nccl-tests have in common.

    A run is as slow as its slowest member, so a suspect's runs must be slow on average, by more than their scatter
    explains, and clearly fast runs clear it. The fewest suspects that explain the slow runs are named. A Python warning
    tells of runs that cannot be judged, or are too few for their scatter.

    Args:
        nccl_runs: A table from `wb.read_nccl_tests`, or the paths of logs or of a folder of them.
        fabric: The cabling. With it, leaves, their uplinks and the spines are suspects too.
        baseline: Runs from when all was well, to compare with. By default, runs of the same collective and shape are
            compared with the faster ones among them.
        threshold: The loss of bandwidth from which a host or a run is slow.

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
    if runs["earlier"].all():
        raise WorkbenchError(f"{notes[0]} Give more runs of the same size, or baseline=.")
    table = suspects(runs, fabric, threshold, notes)
    raise_warnings(notes)
    return table


def _table(given: Any) -> pl.DataFrame:
    paths = given if isinstance(given, list | tuple) else [given]
    if paths and all(map(is_path, paths)):
        return read_nccl_tests(*paths)
    table = NCCL_TESTS.accept(given)
    if any(table[column].is_null().all() for column in ("run", "host_names", "size_bytes", "time_us")):
        raise WorkbenchError(
            "The runs need run, host_names, size_bytes and time_us. Read whole logs with wb.read_nccl_tests."
        )
    return table


def judged_runs(runs: pl.DataFrame, baseline: pl.DataFrame | None, threshold: float, notes: list[str]) -> pl.DataFrame:
    """A row per run that has others like it: `run`, `host_names`, `relative` bandwidth, and if it is `earlier`."""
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
    standard = pl.col("speed").filter(pl.col("earlier") | ~pl.col("earlier").any())
    sound = standard.filter(standard >= standard.quantile(0.9, "nearest") * (1 - 1.5 * threshold)).median()
    judged = speeds.with_columns(relative=pl.col("speed") / sound.over(_ALIKE))
    unjudged = runs.join(judged.filter(~pl.col("earlier")), on="run", how="anti")["run"].unique(maintain_order=True)
    if len(unjudged):
        text = (
            f"Could not judge {counted(len(unjudged), 'run')} without host names, large sizes, or another run of the "
            f"same collective and shape: {some(unjudged, 3)}."
        )
        notes.append(warning("unjudged-runs", text))
    return judged.select("run", "host_names", "relative", "earlier")


def suspects(
    runs: pl.DataFrame, fabric: Fabric | None, threshold: float, notes: list[str], *, has_switches: bool = True
) -> pl.DataFrame:
    """`SLOW_HOSTS` for judged runs. With a fabric, hosts have its names."""
    earlier, runs = runs.filter("earlier"), runs.filter(~pl.col("earlier"))
    if runs.is_empty():
        return SLOW_HOSTS.empty()
    taken, members = _runs_of_each(runs["host_names"].to_list(), fabric, has_switches, notes)
    past = None
    if earlier.height:
        past_taken, _ = _runs_of_each(earlier["host_names"].to_list(), fabric, has_switches, [])
        past = RunFit.of(earlier["relative"].to_numpy(), past_taken, threshold)
    fit = RunFit.of(runs["relative"].to_numpy(), taken, threshold, past)

    rows: list[dict[str, Any]] = []
    for finding, (group, own) in enumerate(fit.findings(), 1):
        for suspect in group:
            slow = [run for run in sorted(taken[suspect]) if fit.loss[run] >= threshold]
            row = {"suspect": suspect[1], "kind": suspect[0], "finding": finding, "certain": len(group) == 1}
            row |= {"relative_bandwidth": 1 - fit.level(own), "runs": len(taken[suspect]), "slow_runs": len(slow)}
            row |= {"slow_run_names": runs["run"][slow].to_list()}
            if past and (old := past.runs_without_others(suspect)):
                row |= {"baseline_bandwidth": 1 - past.level(old), "is_new": fit.has_worsened(own, past, old)}
            rows.append(row | {"verdict": _verdict(row, [other for other in group if other != suspect])})
    for finding, run in enumerate(fit.lone_slow_runs(), len(fit.chosen) + 1):
        name, share = runs["run"][run], 1 - fit.loss[run]
        verdict = (
            f"The run on {listed(members[run])} reached {percent(share)} of the usual bandwidth, but its hosts' other "
            "runs were not slow. Run it again: it may have met other traffic, or a path that only it takes."
        )
        row = {"suspect": name, "kind": "run", "finding": finding, "certain": False, "relative_bandwidth": share}
        rows.append(
            row | {"runs": 1, "slow_runs": 1, "slow_run_names": [name], "hosts": members[run], "verdict": verdict}
        )
    usual_runs = median(len(own) for (kind, _), own in taken.items() if kind == "host")
    if (least := fit.least_shown(usual_runs)) > 2 * threshold:
        text = (
            f"The runs scatter by {percent(fit.scatter)}, so with {usual_runs:g} to a host, a host shows as slow only "
            f"if it lost {percent(min(least, 1))}. Smaller losses are not ruled out."
        )
        hint = f"Run each host {math.ceil(usual_runs * (least / threshold) ** 2)} times, with different partners."
        notes.append(warning("too-few-runs", text, hint))
    return SLOW_HOSTS.from_rows(rows)


def _runs_of_each(
    members: list[list[str]], fabric: Fabric | None, has_switches: bool, notes: list[str]
) -> tuple[dict[Suspect, set[int]], list[list[str]]]:
    """The runs whose traffic depends on each host and on each part of the fabric, and each run's hosts."""
    names = list(dict.fromkeys(host for hosts in members for host in hosts))
    known, leaves = {}, dict[str, set[str]]()
    if fabric is not None:
        known = match_hosts(names, host_endpoints(fabric))
    if fabric is not None and has_switches:
        cables = fabric.oriented_links().filter(~pl.col("internal"), lower_level=0, upper_level=1)
        leaves = {host: set(own) for host, own in cables.group_by("lower_device").agg("upper_device").rows()}
        if unknown := [name for name in names if name not in known]:
            text = f"{fabric.name} has no host {some(unknown)}, so the switches of those runs are not known."
            notes.append(warning("unknown-hosts", text))
    taken = defaultdict[Suspect, set[int]](set)
    members = [[known.get(name, name) for name in spelt] for spelt in members]
    for run, hosts in enumerate(members):
        found = [("everything", "what all runs share"), *(("host", host) for host in hosts)]
        if len(hosts) > 1 and all(host in leaves for host in hosts):
            used = set.union(*(leaves[host] for host in hosts))
            left = used - set.intersection(*(leaves[host] for host in hosts))
            found += [("switch", leaf) for leaf in used] + [("uplinks", leaf) for leaf in left]
            found += [("spines", "the spine tier")] if left else []
        for suspect in found:
            taken[suspect].add(run)
    return dict(sorted(taken.items(), key=lambda item: (_KINDS.index(item[0][0]), item[0][1]))), members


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

"""`wb.read_trace`."""

import re
from functools import partial
from pathlib import Path

import polars as pl

from workbench.checks import whole_number
from workbench.errors import WorkbenchError
from workbench.files import PathLike, as_path
from workbench.formats.format import Content, Format, is_folder
from workbench.formats.traces import simai
from workbench.formats.traces.chakra import read_chakra
from workbench.formats.traces.kineto import read_kineto
from workbench.formats.traces.matching import Operation, match_calls
from workbench.formats.traces.records import RankFile, RecordedCall
from workbench.formats.traces.replay import replay
from workbench.formats.traces.trace import CALLS, STEPS, Trace
from workbench.formats.workloads import CHAKRA, KINETO, SIMAI
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, merged, warning
from workbench.wording import counted

_NAMES = {CHAKRA: "Chakra", KINETO: "PyTorch profiler", SIMAI: "SimAI"}


def read_trace(*paths: PathLike, ranks: int | None = None) -> Trace:
    """A training job's trace: Chakra execution traces, PyTorch profiler JSON or SimAI workload text, gzipped or not.

    Args:
        paths: The files of one job, or the folder that holds them. Chakra and the profiler write one for each rank.
        ranks: The size of the job, where the files omit it.

    Returns:
        A `wb.Trace`. Its `calls` is a table, and its `workload()` replays on any fabric.

    >>> trace = wb.read_trace("data/training/two-layers.simai.txt")
    >>> trace.ranks, trace.calls["kind"].unique().sort().to_list()
    (16, ['all_gather', 'all_reduce', 'reduce_scatter'])
    """
    ranks = None if ranks is None else whole_number(ranks, "ranks")
    notices: list[Notice] = []
    read: dict[str, list] = {}
    listed = [path for given in paths for path in (given if isinstance(given, list | tuple) else [given])]
    for path, is_named in _files(listed):
        content = Content.of(path)
        if found := next((one for one in _NAMES if one.matches(content)), None):
            read.setdefault(_NAMES[found], []).append(_read(found, content))
        elif is_named:
            raise WorkbenchError(
                f"{path} is not a trace. Give Chakra files (NAME.RANK.et), PyTorch profiler JSON with traceEvents, "
                "or a SimAI workload."
            )
        else:
            notices.append(warning("skipped-file", f"{path.name} is not a trace, and was skipped."))
    if len(read) != 1:
        what = f"{' and '.join(read)} files" if read else "no trace"
        raise WorkbenchError(
            f"Found {what} in {', '.join(map(str, listed)) or 'no path'}. Give the files of one trace."
        )
    ((kind, files),) = read.items()
    return _simai_trace(files, ranks, notices) if kind == _NAMES[SIMAI] else _ranks_trace(kind, files, ranks, notices)


def _files(paths: list[PathLike]) -> list[tuple[Path, bool]]:
    """Each file, and whether it was named and not just found in a folder."""
    files = []
    for path in map(as_path, paths):
        if is_folder(path):
            files += [(each, False) for each in sorted(path.glob("[!.]*")) if each.is_file()]
        else:
            files.append((path, True))
    return files


def _read(found: Format, content: Content) -> RankFile | simai.SimaiFile:
    name = Path(content.source).name
    if found is SIMAI:
        return simai.read_simai(content.text, content.source)
    if found is KINETO:
        named = re.search(r"(?i)(?:rank|worker)[-_]?(\d+)", name)
        return read_kineto(content.lenient_text, content.source, int(named[1]) if named else None)
    named = re.search(r"(?i)(\d+)\.et(\.gz)?$", name)
    return read_chakra(content.raw, content.source, int(named[1]) if named else None)


def _job_size(stated: dict[int | None, str], ranks: int | None) -> int | None:
    """`stated` has a file for each size that one states."""
    sizes = {size: source for size, source in (stated | {ranks: "ranks"}).items() if size}
    if len(sizes) > 1:
        claims = " and ".join(f"{size:,} by {source}" for size, source in sizes.items())
        raise WorkbenchError(
            f"The job's size is given as {claims}. Give one job's files, and ranks only if they omit it."
        )
    size = next(iter(sizes), None)
    check_limit("nodes", size or 0, "The number of ranks")
    return size


def _ranks_trace(kind: str, files: list[RankFile], ranks: int | None, notices: list[Notice]) -> Trace:
    by_rank: dict[int, RankFile] = {}
    for file in files:
        if (other := by_rank.setdefault(file.rank, file)) is not file:
            raise WorkbenchError(
                f"{other.path} and {file.path} are both rank {file.rank}. Give the files of one trace."
            )
    files = [by_rank[rank] for rank in sorted(by_rank)]
    size = _job_size({file.job_size: file.path for file in files}, ranks)
    calls = [node.work for file in files for node in file.nodes if isinstance(node.work, RecordedCall)]
    if size is None and (len(files) > 1 or not calls or any(call.members for call in calls)):
        size = 1 + max([*by_rank, *(max(call.members or [call.peer or 0]) for call in calls)])
        check_limit("nodes", size, "The number of ranks")
        text = f"The files do not give the job's size. It is taken as {size:,}, from the highest rank in them."
        notices.append(assumption("job-size", text, "Give it as ranks=."))
    if size and files[-1].rank >= size:
        raise WorkbenchError(f"{files[-1].path} is rank {files[-1].rank}, but the job has {counted(size, 'rank')}.")
    if size and len(files) < size:
        text = (
            f"Only {len(files):,} of {size:,} ranks are recorded. The others are assumed to copy them in step, "
            "which is wrong for pipelines and uneven all-to-alls. Waiting for them outside calls stays in the replay."
        )
        notices.append(warning("unrecorded-ranks", text, "Give every rank's file."))
    notices += [notice for file in files for notice in file.notices]
    operations = match_calls(files, size, notices)
    steps = [{"rank": file.rank, "step": name, "recorded_s": s} for file in files for name, s in file.steps_s.items()]
    compute_s = {
        file.rank: sum(node.work for node in file.nodes if not isinstance(node.work, RecordedCall)) for file in files
    }
    tables = _calls_table(operations), STEPS.from_rows(steps)
    return Trace(kind, size, *tables, compute_s, merged(notices), _replay=partial(replay, files, operations))


def _calls_table(operations: list[Operation]) -> pl.DataFrame:
    rows = (
        {name: getattr(call, name) for name in ("kind", "size_bytes", "group", "peer", "step", "recorded_s")}
        | {"rank": rank, "call": operation.places[rank], "operation": number}
        | {"group_size": len(operation.members) if operation.members else None}
        for number, operation in enumerate(operations)
        for rank, call in operation.calls.items()
    )
    table = CALLS.from_rows(rows).sort("rank", "call")
    return table.with_columns(
        call=pl.int_range(pl.len()).over("rank"), transfer_s=pl.min("recorded_s").over("operation")
    )


def _simai_trace(files: list[simai.SimaiFile], ranks: int | None, notices: list[Notice]) -> Trace:
    file, *others = files
    if others:
        raise WorkbenchError(f"{file.path} and {others[0].path} are each a whole SimAI workload. Give one of them.")
    size = _job_size({file.job_size: file.path}, ranks)
    sizes = {name: groups.shape[1] for name, groups in file.groups(size).items()} if size else {"tensor": file.tensor}
    rows = (
        {"rank": 0, "call": number, "operation": number, "group_size": sizes.get(phase.group)}
        | {"kind": phase.kind, "size_bytes": phase.size_bytes, "group": phase.group}
        for number, phase in enumerate(phase for phase in file.phases if phase.kind)
    )
    compute_s = {0: sum(phase.compute_s for phase in file.phases)}
    tables = CALLS.from_rows(rows), STEPS.empty()
    return Trace(
        _NAMES[SIMAI],
        size,
        *tables,
        compute_s,
        merged(notices, file.notices),
        _replay=partial(simai.replay_simai, file),
    )

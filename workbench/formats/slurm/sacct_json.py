"""`sacct --json`, as the fields that `sacct -P` prints.

Up to Slurm 22.05 numbers and states are plain. Later, most numbers are `{"set": true, "number": 5}` and states
are lists.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError
from workbench.formats.infiniband.lines import parse_saved_json
from workbench.formats.slurm.sacct_text import HEADERS
from workbench.notices import Notice, warning

_NO_VALUE = 0xFFFF_FFFE  # Slurm's own mark; the next number stands for "infinite".


def json_fields(text: str, source: str, notices: list[Notice]) -> pl.DataFrame:
    """As `sacct_text.text_fields`."""
    rows = [{"place": place} | fields for place, fields in _records(text, source, notices)]
    return pl.DataFrame(rows, dict.fromkeys(["place", *HEADERS], pl.String))


def _records(text: str, source: str, notices: list[Notice]) -> Iterator[tuple[str, dict[str, str]]]:
    tree = parse_saved_json(text, source)
    jobs = _at(tree, "jobs")
    for error in _listed(_at(tree, "errors")):
        reported = _at(error, "description") or _at(error, "error")
        notices.append(warning("scheduler-error", f"{source}: sacct reported an error: {reported!s:.200}."))
    if not isinstance(jobs, list):
        raise WorkbenchError(f"{source} has no list of jobs. Give the output of sacct -a -D -S now-7days --json.")
    for position, job in enumerate(jobs):
        place = f"at jobs/{position}"
        if not isinstance(_at(job, "time"), dict):
            raise WorkbenchError(
                f"{source}, {place}: this job has no 'time'. Give the output of sacct --json, not squeue's."
            )
        job_id = _job_id(job)
        fields = {
            "id": job_id,
            "name": _text(job, "name"),
            "user": _text(job, "user") or _text(job, "association", "user"),
            "groups": _text(job, "account"),
            "partition": _text(job, "partition"),
            "state": _text(job, "state", "current"),
            "reason": _text(job, "state", "reason"),
            "submit_time": _time(job, "submission"),
            "eligible_time": _time(job, "eligible"),
            "hosts": _text(job, "nodes"),
            "asked": _tres(job, "requested"),
        }
        yield place, fields | _run(job)
        for number, step in enumerate(_listed(_at(job, "steps"))):
            step_id = _text(step, "step", "id", "step_id") or _text(step, "step", "id").rpartition(".")[2]
            fields = {
                "id": f"{job_id}.{step_id or number}",
                "name": _text(step, "step", "name"),
                "state": _text(step, "state"),
                "hosts": _text(step, "nodes", "range"),
            }
            yield f"{place}/steps/{number}", fields | _run(step)


def _run(record: Any) -> dict[str, str]:
    """What jobs and steps have in common."""
    return {
        "start_time": _time(record, "start"),
        "end_time": _time(record, "end"),
        "elapsed_s": _text(record, "time", "elapsed"),
        "held": _tres(record, "allocated"),
    }


def _job_id(job: Any) -> str:
    """As sacct's JobID column spells it, so that exports of both kinds can overlap."""
    array, het = _text(job, "array", "job_id"), _text(job, "het", "job_id")
    if array not in ("", "0"):
        if tasks := _text(job, "array", "task"):
            return f"{array}_[{_task_list(tasks)}]"
        if task := _text(job, "array", "task_id"):
            return f"{array}_{task}"
    if het not in ("", "0"):
        return f"{het}+{_text(job, 'het', 'job_offset') or 0}"
    return _text(job, "job_id")


def _task_list(tasks: str) -> str:
    """Some releases give the tasks that have not started as a hexadecimal mask."""
    try:
        bits = f"{int(tasks, 16):b}" if tasks.startswith("0x") else None
    except ValueError:
        bits = None
    return ",".join(str(task) for task, bit in enumerate(reversed(bits)) if bit == "1") if bits else tasks


def _tres(record: Any, which: str) -> str:
    return ",".join(
        f"{'/'.join(filter(None, [_text(entry, 'type'), _text(entry, 'name')]))}={count}"
        for entry in _listed(_at(record, "tres", which))
        if (count := _text(entry, "count")) and not count.startswith("-") and _text(entry, "type") != "energy"
    )


def _time(record: Any, which: str) -> str:
    seconds = _text(record, "time", which)
    return "" if seconds == "0" else seconds


def _text(tree: Any, *path: str) -> str:
    value = _at(tree, *path)
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    if isinstance(value, list):  # A state, then its flags.
        value = value[0] if value else None
    return "" if value is None or value in (_NO_VALUE, _NO_VALUE + 1) else str(value)


def _at(tree: Any, *path: str) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

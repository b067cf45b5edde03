"""Slurm's notations for resources, times and durations. Each raises ValueError for anything else."""

import json
import math
import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any

from workbench.limits import check_limit

_UNSET = ("", "unknown", "none", "none assigned", "n/a", "(null)", "invalid")
_LARGEST = 2**62
_MIG_SLICE = re.compile(r"[0-9]g\.[0-9]+gb")


def is_unset(cell: str) -> bool:
    return cell.lower() in _UNSET


def parse_amount(cell: str, bare_unit: str = "") -> float:
    """A number with an optional binary K, M, G, T or P."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]*)?)([KMGTP]?)", cell.upper())
    amount = float(match[1]) * 1024 ** ("KMGTP".find(match[2] or bare_unit or " ") + 1) if match else math.inf
    if amount > _LARGEST:
        raise ValueError("is not an amount such as 4 or 1.5G")
    return amount


@lru_cache(maxsize=4096)
def parse_tres(tres: str) -> dict[str, Any]:
    """The resource columns, and `nodes`, of a list such as `cpu=8,gres/gpu=2,mem=64G,node=1`.

    `gpus` counts whole GPUs, and is None if the list names none. MIG slices are among the other resources.
    """
    try:
        pairs = dict(pair.strip().lower().split("=") for pair in tres.split(","))
        amounts = {name: parse_amount(amount, "M" if name == "mem" else "") for name, amount in pairs.items()}
    except ValueError:
        raise ValueError("is not a TRES list such as cpu=8,mem=64G") from None
    # A typed count, such as gres/gpu:a100, repeats part of the plain one.
    typed = {name: amount for name, amount in amounts.items() if name.startswith("gres/gpu:")}
    slices = sum(amount for name, amount in typed.items() if _MIG_SLICE.search(name))
    names_gpus = bool(typed) or "gres/gpu" in amounts
    return {
        "memory_bytes": round(amounts.pop("mem")) if "mem" in amounts else None,
        "vcores": amounts.pop("cpu", None),
        "gpus": max(0.0, amounts.pop("gres/gpu", sum(typed.values())) - slices) if names_gpus else None,
        "nodes": round(amounts.pop("node")) if "node" in amounts else None,
        "other_resources": json.dumps(amounts, sort_keys=True, ensure_ascii=False) if amounts else None,
    }


def parse_time(cell: str, zone: tzinfo) -> datetime:
    """A year-first time, in `zone` unless it names its own, or seconds since the epoch."""
    if re.fullmatch(r"[0-9]{9,10}", cell):
        time = datetime.fromtimestamp(int(cell), UTC)
    else:
        try:
            time = datetime.fromisoformat(cell.upper().replace("/", "-").replace(" UTC", "Z"))
        except ValueError:
            raise ValueError("is not a year-first time such as 2025-03-04T14:30:00") from None
    if not 1970 <= time.year < 2200:
        raise ValueError("is outside the years 1970 to 2199")
    return (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)


def parse_duration_s(cell: str) -> float:
    """Seconds from `[days-][hours:]minutes:seconds`, or from plain seconds."""
    match = re.fullmatch(r"(?:([0-9]{1,4})-)?((?:[0-9]{1,4}:){0,2})([0-9]{1,8}(?:\.[0-9]*)?)", cell)
    if not match:
        raise ValueError("is not a duration such as 1-02:30:00")
    if re.fullmatch(r"[1-9][0-9]{0,2}\.(?!000)[0-9]{3}", cell):
        raise ValueError("may have a point between thousands, since sacct prints whole seconds")
    hours, minutes = ["0", "0", *match[2].split(":")[:-1]][-2:]
    return ((int(match[1] or 0) * 24 + int(hours)) * 60 + int(minutes)) * 60 + float(match[3])


def array_tasks(job_id: str) -> list[str] | None:
    """The tasks of a range such as `70_[1-9:2,12%4]`; None for any other ID."""
    span = r"[0-9]{1,9}(?:-[0-9]{1,9}(?::[1-9][0-9]{0,8})?)?"
    match = re.fullmatch(rf"([0-9]+)_\[({span}(?:,{span})*)(?:%[0-9]+)?\]", job_id) if "[" in job_id else None
    if not match:
        return None
    spans = [
        range(int(first), int(last or first) + 1, int(step or 1))
        for first, last, step in re.findall(r"([0-9]+)(?:-([0-9]+))?(?::([0-9]+))?", match[2])
    ]
    check_limit("nodes", sum(map(len, spans)), f"The job array {job_id:.60}")
    return [f"{match[1]}_{task}" for tasks in spans for task in tasks] or None

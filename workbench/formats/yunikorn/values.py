"""Single JSON values in the units of the tables. Each function raises ValueError for a value of the wrong kind."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import Any

Record = dict[str, Any]

_INT64_END = 1 << 63
BYTES_PER_MB = 1_000_000
MILLICORES_PER_CORE = 1000

_GPU = re.compile(r"(?:.+/)?gpu|gpu\.intel\.com/(?:i915|xe)")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:\.(\d{1,9}))? ?(Z|[-+]\d\d:?\d\d)(?: .*)?")
_RESOURCE_TEXT = re.compile(r"(?:map)?\[\s*(?:[^\s:]+:-?\d+(?:\s+|(?=\])))*\]|0|<nil>|nil resource|")


class ShapeError(ValueError):
    """A faulty value, and the keys and list positions that lead to it."""

    def __init__(self, problem: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(problem)
        self.path = path


@contextmanager
def inside(*path: str | int) -> Iterator[None]:
    """Note where in the tree a fault in the block lies."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ShapeError(str(error), path + getattr(error, "path", ())) from None


def _unexpected(wanted: str, value: Any) -> ValueError:
    return ValueError(f"expected {wanted}, but found {value!r:.60}")


def text(value: Any) -> str | None:
    """Text, with the empty string as None."""
    if isinstance(value, str):
        return (value if value.isascii() else value.encode().decode()) or None  # Encoding refuses lone surrogates.
    if value is None or type(value) is int:
        return None if value is None else str(value)
    raise _unexpected("text", value)


def name(record: Record, key: str) -> str:
    """Text that must be there."""
    if (value := text(record.get(key))) is None:
        raise ValueError(f"{key} is missing or empty")
    return value


def integer(value: Any) -> int | None:
    """A whole number, also when quoted."""
    if type(value) is int and -_INT64_END <= value < _INT64_END:
        return value
    if value is None or value in ("", "<nil>", "N/A"):
        return None
    quoted = isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,19}\s*", value)
    whole = quoted or type(value) is int or (type(value) is float and value.is_integer())
    if not whole or not -_INT64_END <= int(value) < _INT64_END:
        raise _unexpected("a whole number that fits 64 bits", value)
    return int(value)


def count(value: Any) -> int | None:
    """A count; a negative one marks a failed reading."""
    number = integer(value)
    return None if number is None or number < 0 else number


def flag(value: Any) -> bool:
    """True or false, also when quoted. From 1.4, false is left out."""
    spelt = str(value).lower()
    if spelt not in ("true", "false", "none"):
        raise _unexpected("true or false", value)
    return spelt == "true"


def nanoseconds(value: Any) -> int:
    """Since the epoch, from a number, RFC 3339 or Go's time text; 0 if absent. The result may not fit 64 bits."""
    if isinstance(value, str) and (match := _TIME.fullmatch(value.strip())):
        whole_s = int(datetime.fromisoformat(match[1] + match[3]).timestamp())
        return whole_s * 10**9 + int((match[2] or "").ljust(9, "0"))
    return value if type(value) is int else integer(value) or 0


def record(value: Any) -> Record:
    if value is not None and not isinstance(value, dict):
        raise _unexpected("an object", value)
    return value or {}


def folded(value: Any) -> Record:
    """An object with lower-case keys, whose case varies between releases."""
    return {str(key).lower(): item for key, item in record(value).items()}


def items(value: Any) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise _unexpected("a list", value)
    return value or []


def json_text(value: Any) -> str | None:
    """A nested value for one cell; None if it is empty."""
    return text(json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)) if value else None


def partition_name(value: Any) -> str | None:
    """Without the `[cluster]` that 0.11 and some internal names put first."""
    spelt = text(value)
    return spelt.partition("]")[2] or None if spelt and spelt[0] == "[" else spelt


def resources(value: Any, prefix: str = "", absent: int | None = 0) -> Record:
    """The four resource columns, from 0.12's text or a later object. A resource that is not named is `absent`."""
    if isinstance(value, str):
        return _columns(_amounts_in_text(value), prefix, absent)
    amounts = record(value)
    try:
        return _columns(tuple(record(amounts.get("Resources", amounts)).items()), prefix, absent)
    except TypeError:
        raise _unexpected("a number for each resource", value) from None


def _amounts_in_text(value: str) -> tuple[tuple[str, int], ...]:
    value = value.strip()
    pairs = [pair.rpartition(":") for pair in value.removeprefix("map").strip("[]").split() if ":" in pair]
    if not _RESOURCE_TEXT.fullmatch(value):
        raise _unexpected("resources such as '[memory:1 vcore:1]'", value)
    return tuple((key, int(amount) * (BYTES_PER_MB if key == "memory" else 1)) for key, _, amount in pairs)


@lru_cache(maxsize=4096)  # A cluster's pods come in few sizes.
def _columns(amounts: tuple[tuple[str, Any], ...], prefix: str, absent: int | None) -> Record:
    others = {str(key): integer(amount) or 0 for key, amount in amounts}
    gpus = [others.pop(key) for key in list(others) if _GPU.fullmatch(key)]
    memory, millicores = others.pop("memory", absent), others.pop("vcore", absent)
    return {
        f"{prefix}memory_bytes": memory,
        f"{prefix}vcores": None if millicores is None else millicores / MILLICORES_PER_CORE,
        f"{prefix}gpus": float(sum(gpus)) if gpus or absent is not None else None,
        f"{prefix}other_resources": json_text({key: n for key, n in others.items() if n or absent is None}),
    }

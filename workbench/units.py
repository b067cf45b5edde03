"""Numbers, sizes, ratios and GUIDs as people write and read them."""

import math
import re
from numbers import Integral, Real
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError

BYTES_PER_S_PER_GBPS = 1e9 / 8
S_PER_US = 1e-6
TIMES = "\N{MULTIPLICATION SIGN}"

_SIZE = re.compile(r"(\d+(?:\.\d*)?(?:e\+?\d+)?|\.\d+)\s*(?:([kmgtp])(i?)(b?)|b|bytes?)?", re.IGNORECASE)


def plain_number(value: Any) -> Any:
    """A numpy scalar as Python's own; polars would cut the floats in a list that starts with a numpy integer."""
    return value.item() if isinstance(value, Real) and hasattr(value, "item") else value


def float_array(values: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise WorkbenchError(f"{what} must be one array of numbers, with rows of equal length.") from None


def number(value: Any, what: str, *, positive: bool = False) -> float:
    """`value` as a finite float that is at least zero, or above zero if `positive`."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not real or not 0 <= plain_number(value) < 1e300 or (positive and value == 0):
        raise WorkbenchError(
            f"{what} must be a finite number {'above' if positive else 'of at least'} 0, not {value!r}."
        )
    return float(value)


def whole_number(value: Any, what: str, *, least: int = 1) -> int:
    """`value` as an int of at least `least`."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not real or not least <= value < math.inf or value != int(value):
        raise WorkbenchError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def parse_size(size: float | str) -> float:
    """Bytes from a number or from text. `"1GB"` is decimal; `"1GiB"` and nccl-tests' `"1G"` are binary."""
    if not isinstance(size, str):
        return number(size, "A size in bytes")
    match = _SIZE.fullmatch(size.strip())
    if not match:
        raise WorkbenchError(f"Cannot read the size {size!r}. Write bytes, or a number and a unit: '10MB', '1GiB'.")
    digits, prefix, binary, byte = match.groups()
    if prefix and prefix.isupper() and byte == "b":
        raise WorkbenchError(f"The size {size!r} could be bits or bytes. Sizes are bytes: write {size.strip()[:-1]}B.")
    base = 1000 if byte and not binary else 1024
    return number(float(digits) * base ** ("kmgtp".index(prefix.lower()) + 1 if prefix else 0), "A size in bytes")


def parse_ratio(ratio: float | str) -> float:
    """Downlink over uplink capacity from `3`, `"3"` or `"3:1"`."""
    if not isinstance(ratio, str):
        return number(ratio, "An oversubscription ratio", positive=True)
    down, colon, up = ratio.partition(":")
    try:
        return number(float(down) / number(float(up if colon else 1), "up", positive=True), "ratio", positive=True)
    except (ValueError, WorkbenchError):
        raise WorkbenchError(
            f"Cannot read the ratio {ratio!r}. Write down:up with both above 0, as in '3:1'."
        ) from None


def ratio_warnings(ratio: object) -> list[str]:
    """A warning for text such as `"1:7"`, which some operators write for 7:1."""
    if not isinstance(ratio, str) or ":" not in ratio or parse_ratio(ratio) >= 1:
        return []
    down, _, up = (part.strip() for part in ratio.partition(":"))
    return [
        f"The ratio '{down}:{up}' is read as down:up, so the uplinks get {1 / parse_ratio(ratio):.3g} times the "
        f"capacity of the downlinks. Some operators, Meta among them, write '{down}:{up}' for the opposite, a taper. "
        f"For that, write '{up}:{down}'."
    ]


def parse_guid(guid: str | int) -> str:
    """The canonical spelling, `0x` and 16 lower-case digits. Text is always read as hexadecimal."""
    text = f"{guid:x}" if isinstance(guid, Integral) and not isinstance(guid, bool) else str(guid).strip()
    if re.fullmatch(r"\w{4}(:\w{4}){3}", text):  # As ibv_devinfo prints it.
        text = text.replace(":", "")
    match = re.fullmatch(r"(?:0x|[shr]-)?([0-9a-f]{1,16})", text.lower())
    if not match:
        raise WorkbenchError(f"{guid!r} is not a GUID. Write up to 16 hexadecimal digits, as in 0x0002c90300a1b2c3.")
    return f"0x{match[1]:0>16}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as `1 host`, `2 entries` or `1,024 switches`."""
    plural = re.sub(r"(?<![aeiou])y$", "ie", noun) + ("es" if noun.endswith("ch") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def _scaled(value: float, units: dict[str, float]) -> str:
    unit = next((name for name, scale in units.items() if abs(value) >= scale * 0.9995), list(units)[-1])
    return f"{float(f'{value / units[unit]:.4g}'):g} {unit}"


def format_seconds(seconds: float) -> str:
    """A duration to four digits, such as `12.35 ms`."""
    return _scaled(seconds, {"h": 3600, "min": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}) if seconds else "0 s"


def format_bytes(size_bytes: float) -> str:
    """A size to four digits in decimal units, such as `1.074 GB`."""
    return _scaled(size_bytes, {"PB": 1e15, "TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def format_ratio(ratio: float) -> str:
    """Downlink over uplink capacity to three digits, such as `2.91:1`."""
    return f"{float(f'{ratio:.3g}'):g}:1"


def format_gbps(rate_gbps: float) -> str:
    """A rate to four digits, such as `12.8 Tb/s`."""
    return _scaled(rate_gbps, {"Pb/s": 1e6, "Tb/s": 1e3, "Gb/s": 1})

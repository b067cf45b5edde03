"""Numbers, sizes, ratios and GUIDs as people write and read them."""

import re
from numbers import Integral

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.notices import Notice, warning

BYTES_PER_S_PER_GBPS = 1e9 / 8
S_PER_US = 1e-6
YEAR_S = 365.25 * 86_400
TIMES = "\N{MULTIPLICATION SIGN}"

_SIZE = re.compile(r"(\d+(?:\.\d*)?(?:e\+?\d+)?|\.\d+)\s*(?:([kmgtp])(i?)(b?)|b|bytes?)?", re.IGNORECASE)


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


def ratio_warnings(ratio: object) -> list[Notice]:
    """A warning for text such as `"1:7"`, which some operators write for 7:1."""
    if not isinstance(ratio, str) or ":" not in ratio or parse_ratio(ratio) >= 1:
        return []
    down, _, up = (part.strip() for part in ratio.partition(":"))
    text = (
        f"The ratio '{down}:{up}' is read as down:up, so the uplinks get {1 / parse_ratio(ratio):.3g} times the "
        f"capacity of the downlinks. Some operators, Meta among them, write '{down}:{up}' for the opposite, a taper. "
        f"For that, write '{up}:{down}'."
    )
    return [warning("inverted-ratio", text)]


def parse_guid(guid: str | int) -> str:
    """The canonical spelling, `0x` and 16 lower-case digits. Text is always read as hexadecimal."""
    text = f"{guid:x}" if isinstance(guid, Integral) and not isinstance(guid, bool) else str(guid).strip()
    if re.fullmatch(r"\w{4}(:\w{4}){3}", text):  # As ibv_devinfo prints it.
        text = text.replace(":", "")
    match = re.fullmatch(r"(?:0x|[shr]-)?([0-9a-f]{1,16})", text.lower())
    if not match:
        raise WorkbenchError(f"{guid!r} is not a GUID. Write up to 16 hexadecimal digits, as in 0x0002c90300a1b2c3.")
    return f"0x{match[1]:0>16}"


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

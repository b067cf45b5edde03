"""Rates and lengths as people type them into a cable list."""

import polars as pl

from workbench.fabric.rates import rate_gbps, rate_name

GBPS_OF_UNIT = {"tbps": 1e3, "gbps": 1.0, "mbps": 1e-3, "kbps": 1e-6, "bps": 1e-9}
METRES_OF_UNIT = {"km": 1e3, "m": 1.0, "cm": 0.01, "mi": 1609.344, "ft": 0.3048, "in": 0.0254}

_NUMBER = r"^\+?([0-9][0-9.,' ]*(?:[eE][-+]?[0-9]+)?|\.[0-9]+) *"
_GROUPED = r"^[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+(?:\.[0-9]+)?$"
_GROUPED_BY_DOTS = r"^[1-9][0-9]{0,2}(?:(?:\.[0-9]{3}){2,}|(?:[. ][0-9]{3})+,[0-9]+)$"
_FASTEST_GBPS = (1600, 3200)  # Any other number of four digits is in Mb/s.
_LENGTH_WORDS = {"meter": "m", "metre": "m", "feet": "ft", "foot": "ft", "'": "ft", "inche": "in", "inch": "in"}


def decimal(text: pl.Expr, *, thousands: bool = False) -> pl.Expr:
    """A number with a decimal point or comma. `1,600` is null, unless the caller expects `thousands`."""
    is_ambiguous = text.str.contains(r"^[1-9][0-9]{0,2},[0-9]{3}$") & (not thousands)
    plain = (
        pl.when(text.str.contains(_GROUPED))
        .then(text.str.replace_all(r"[,' ]", ""))
        .when(text.str.contains(_GROUPED_BY_DOTS))
        .then(text.str.replace_all(r"[. ]", "").str.replace(",", "."))
        .otherwise(text.str.replace(",", "."))
    )
    number = plain.cast(pl.Float64, strict=False)
    return pl.when(~is_ambiguous & number.is_finite()).then(number)


def bare_rate(text: pl.Expr, unit: str) -> pl.Expr:
    """The number of a rate whose `unit` is its column's, or unknown. `1.600` and `2,500` are what a cable can be."""
    number = text.str.normalize("NFKC").str.extract(_NUMBER + "$").str.strip_chars()
    is_ambiguous = number.str.contains(r"^[1-9][0-9]{0,2}[.,][0-9]{3}$")
    thousands = number.str.replace("[.,]", "").cast(pl.Float64, strict=False)
    is_grouped = thousands.is_in([float(gbps) for gbps in _FASTEST_GBPS]) | (unit not in ("", "gbps", "tbps"))
    is_grouped |= number.str.contains(",") & (not unit)
    fraction = number.str.replace(",", ".").cast(pl.Float64, strict=False)
    return pl.when(~is_ambiguous).then(decimal(number)).when(is_grouped).then(thousands).otherwise(fraction)


def rate_with_unit(text: pl.Expr) -> pl.Expr:
    """Gb/s from `400G`, `100 Mb/s`, `25GbE`, `400gbase-x-osfp`, `NDR` or `2xHDR`. `GB/s` could be bytes, so is null."""
    parts = text.str.extract_groups(
        _NUMBER + r"(?i:([tgmk])(?:b|bps|b/s|bits?|bit/s|be|e|ig|ige|base.*)?)(?:[ (-].*)?$"
    )
    unit = (parts.struct[1].str.to_lowercase() + "bps").replace_strict(GBPS_OF_UNIT, default=None)
    ethernet = decimal(parts.struct[0].str.strip_chars(), thousands=True) * unit
    lanes = text.str.extract_groups(r"(?i)^(?:([0-9]{1,2}) ?x ?)?([SDQFEHNX]DR)$")
    infiniband = rate_gbps(rate_name(lanes.struct[0].fill_null("4"), lanes.struct[1]))
    return pl.when(~text.str.contains(r"[TGMK]B/s")).then(pl.coalesce(ethernet.round(9), infiniband))


def likely_rate_unit(numbers: pl.Series) -> str:
    """The unit in which a column of bare numbers are rates that cables have."""
    largest = numbers.filter(~numbers.is_in([float(gbps) for gbps in _FASTEST_GBPS])).to_numpy().max(initial=0)
    return "gbps" if largest < 1e3 else "mbps" if largest < 5e6 else "kbps" if largest < 1e9 else "bps"


def metres(text: pl.Expr, unit: pl.Expr) -> pl.Expr:
    """From `0.5m` or `10 Feet`, or a number in `unit`. `1.200` and `1,200` could be either, so are null."""
    own = text.str.extract(r"([A-Za-z']+)\.?$")
    word = pl.coalesce(own, unit).str.to_lowercase().str.strip_suffix("s").replace(_LENGTH_WORDS)
    number = decimal(text.str.extract(r"^([0-9., ]*[0-9.,]) *[A-Za-z']*\.?$"))
    length_m = number * word.replace_strict(METRES_OF_UNIT, default=None)
    may_be_thousands = text.str.contains(r"^[1-9][0-9]{0,2}\.[0-9]{2}0(?:[^0-9.,]|$)")
    return pl.when(length_m > 0, ~may_be_thousands).then(length_m)

"""Numbers, names and warnings as a reader of findings should meet them."""

import re
from collections.abc import Iterable
from datetime import datetime

from workbench.units import TIMES, format_seconds

NOTICEABLE = 0.005
"""A relative difference below this is called no difference."""
BARELY_NOTICEABLE = 0.0005
"""The same, where one cable's cost is told from another's."""
_NAMED = 3
_SPOKEN = {
    "all_reduce": "all-reduce",
    "all_gather": "all-gather",
    "all_to_all": "all-to-all",
    "all_to_all_v": "uneven all-to-all",
    "expert_exchange": "expert exchange",
    "kv_transfer": "KV transfer",
    "reduce_scatter": "reduce-scatter",
    "send_recv": "send and receive",
    "halving_doubling": "halving and doubling",
    "ecmp": "ECMP",
    "ecmp_3_tuple": "3-tuple ECMP",
}
_IDENTIFIER = re.compile(rf"(?<![\w.-])(?:{'|'.join(_SPOKEN)})(?![\w-]|\.\w)")


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as `1 host`, `2 entries` or `1,024 switches`."""
    plural = re.sub(r"(?<![aeiou])y$", "ie", noun) + ("es" if noun.endswith("ch") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: Iterable[object]) -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    words = [str(name) for name in names]
    if len(words) > _NAMED + 1:
        words[_NAMED:] = [f"{len(words) - _NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def percent(share: float) -> str:
    """Whole percent, with a decimal near 0 and near 100."""
    return f"{share:.0%}" if 0.0995 <= abs(share) < 0.995 else f"{share:,.1%}".replace(".0%", "%")


def differs(before: float, after: float, *, fine: bool = False) -> bool:
    return abs(after - before) > (BARELY_NOTICEABLE if fine else NOTICEABLE) * before


def change(before: float, after: float, *, fine: bool = False) -> str:
    """`+12%`, `-3.5%`, or from twice as much, a factor. If `fine`, to a tenth of a percent."""
    if not differs(before, after, fine=fine):
        return "unchanged"
    if not before:
        return "up from 0"
    ratio = float(after / before)
    if ratio >= 1.9995:
        return f"{ratio:,.1f}{TIMES}"
    share = min(abs(ratio - 1), 0.999) if after else 1.0  # Only nothing at all is 100% less.
    size = f"{share:.1%}" if fine else percent(share)
    return f"+{size}" if ratio > 1 else f"-{size}"


def longer(before_s: float, after_s: float, *, fine: bool = False) -> str:
    """What follows "takes", with the figure that `change` gives: `12% longer`, `38% less time`, `the same time`."""
    figure = change(before_s, after_s, fine=fine)
    if figure == "unchanged":
        return "the same time"
    if figure.endswith(TIMES):
        return f"{figure} as long"
    return f"{figure[1:]} longer" if after_s > before_s else f"{figure[1:]} less time"


def duration(seconds: float) -> str:
    """`12.35 ms`, or from a minute up, two whole units such as `2 h 32 min`."""
    if not 60 <= seconds < 1e12:
        return format_seconds(seconds)
    for small, small_s, large, per_large, below in (("s", 1, "min", 60, 3600), ("min", 60, "h", 60, 48 * 60)):
        if (count := round(seconds / small_s)) < below:
            return f"{count // per_large} {large} {count % per_large} {small}".removesuffix(f" 0 {small}")
    days, hours = divmod(round(seconds / 3600), 24)
    return f"{days:,} days {hours} h".removesuffix(" 0 h")


def money(amount: float, currency: str) -> str:
    """`USD 9.30 million`, or below a million, `USD 48,200`."""
    return f"{currency} {amount / 1e6:,.2f} million" if abs(amount) >= 999_500 else f"{currency} {amount:,.0f}"


def moment_text(moment: datetime) -> str:
    """`Thu 6 Mar 2025, 14:30`."""
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M}"


def routing_words(name: str) -> str:
    """A routing's name as it follows "with"."""
    known = {"spray": "spraying", "adaptive": "adaptive routing", "configured": "the config's own routing"}
    return known.get(name) or _SPOKEN.get(name) or f"the routes of '{name}'"


def spoken(text: str) -> str:
    """Text with collectives and routings as people write them: `all_reduce` is `all-reduce`."""
    return _IDENTIFIER.sub(lambda match: _SPOKEN[match[0]], text)

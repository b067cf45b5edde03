"""Slurm's notation for lists of hosts, such as `gpu[01-03,07],login1`."""

import math
import re
from collections.abc import Iterable
from itertools import groupby, product

from workbench.limits import check_limit

_HOST = r"(?:[^\s,\[\]]|\[[0-9]{1,18}(?:-[0-9]{1,18})?(?:,[0-9]{1,18}(?:-[0-9]{1,18})?)*\])+"


def expand_hosts(host_list: str) -> list[str]:
    """The names in a list such as `gpu[01-03,07],login1`. Anything else raises ValueError."""
    if re.fullmatch(r"[^\s,\[\]]+", host_list):
        return [host_list]
    if not re.fullmatch(rf"{_HOST}(?:, ?{_HOST})*", host_list):
        raise ValueError("is not a host list such as node[01-04,07]")
    patterns = [re.split(r"\[(.*?)\]", host) for host in re.findall(_HOST, host_list)]
    bounds = {
        group: [(span.split("-")[0], span.split("-")[-1]) for span in group.split(",")]
        for pattern in patterns
        for group in pattern[1::2]
    }
    if any(int(low) > int(high) for spans in bounds.values() for low, high in spans):
        raise ValueError("has a range that runs backwards")
    sizes = {group: sum(int(high) - int(low) + 1 for low, high in spans) for group, spans in bounds.items()}
    total = sum(math.prod(sizes[group] for group in pattern[1::2]) for pattern in patterns)
    check_limit("nodes", total, f"The host list {host_list:.60}")
    numbers = {
        group: [str(n).zfill(len(low)) for low, high in spans for n in range(int(low), int(high) + 1)]
        for group, spans in bounds.items()
    }
    choices = ([numbers[part] if index % 2 else [part] for index, part in enumerate(pattern)] for pattern in patterns)
    return list(dict.fromkeys("".join(parts) for choice in choices for parts in product(*choice)))


def compress_hosts(hosts: Iterable[str]) -> str:
    """The list that `expand_hosts` turns into these names, with ranges in their last numbers."""
    families: dict[tuple[str, int, str], list[int]] = {}
    for host in sorted(set(hosts)):
        if match := re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9]*)", host):
            families.setdefault((match[1], len(match[2]), match[3]), []).append(int(match[2]))
        else:
            families[host, 0, ""] = []
    parts = []
    for (prefix, digits, suffix), numbers in families.items():
        spans = []
        for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
            spelt = [str(number).zfill(digits) for _, number in run]
            spans.append(spelt[0] if len(spelt) == 1 else f"{spelt[0]}-{spelt[-1]}")
        middle = ",".join(spans)
        parts.append(f"{prefix}[{middle}]{suffix}" if len(numbers) > 1 else f"{prefix}{middle}{suffix}")
    return ",".join(parts)

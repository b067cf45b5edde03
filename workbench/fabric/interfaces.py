"""What Ethernet adds to a fabric's tables, and telling when two files mean the same device or port."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import polars as pl

from workbench.tables import Column, Schema

ETHERNET_NODES = Schema(
    "fabric.nodes (Ethernet)",
    "a switch, or a port of a host, with these columns beside the usual ones",
    Column("interface", pl.String, "the host's port that this node is"),
    Column("polled", pl.Boolean, "whether the device's own LLDP view was read; null for other sources"),
)
ETHERNET_LINKS = Schema(
    "fabric.links (Ethernet)",
    "a cable, lower end first, with these columns and InfiniBand's rate, disputed_rate, rate_assumed and one_sided",
    Column("source_interface", pl.String, "the port at the source, such as swp1s0, unless it is a plain number"),
    Column("target_interface", pl.String, "the same at the target"),
    Column("length_m", pl.Float64, "the cable's length, where the source states one"),
)

_LONG_FORM = r"^(?:(et)(?:hernet|h)|(gi)g\w*?|(te)ngig\w*?|(fo)rtygig\w*?|(hu)ndredgig\w*?|port)([0-9])"


def plain_port(port: pl.Expr) -> pl.Expr:
    """The same text for `Ethernet1/1`, `Eth1/1` and `et 1/1`. SONiC's `eth0` is not its `Ethernet0`."""
    lower = port.str.to_lowercase().str.replace_all(" ", "", literal=True)
    short = lower.str.replace(_LONG_FORM, "${1}${2}${3}${4}${5}${6}").str.replace(r"^0+([0-9]+)$", "${1}")
    return pl.when(lower == "eth0").then(lower).otherwise(short)


def port_key(port: str, interface: str) -> pl.Expr:
    """What tells the ports of one node apart, whether they have numbers or names."""
    return pl.coalesce(plain_port(pl.col(interface)), pl.col(port).cast(pl.String))


def port_label(end: str) -> pl.Expr:
    """The name of the port at `source`, `old_target` or the like, or else its number."""
    return pl.coalesce(f"{end}_interface", pl.col(f"{end}_port").cast(pl.String))


def other_spellings(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For each name that is a known one but for its letter case or a domain, that known name."""
    known = set(known)
    whole = {name.casefold(): name for name in sorted(known)}
    longer = defaultdict(list)
    for name in known:
        for short in _without_domains(name):
            longer[short].append(name)
    found = {}
    for name in set(names) - known:
        matches = [whole[short] for short in (name.casefold(), *_without_domains(name)) if short in whole]
        if matches or len(longer[name.casefold()]) == 1:
            found[name] = (matches or longer[name.casefold()])[0]
    return found


def same_devices(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """`other_spellings` between two fabrics, where no two devices may become one."""
    names = set(names)
    found = other_spellings(names, set(known))
    uses = Counter(found.values())
    return {name: match for name, match in found.items() if uses[match] == 1 and match not in names}


def _without_domains(name: str) -> list[str]:
    """`a.b` and `a` for `a.b.c`. A domain starts with a letter, unlike the rest of an address."""
    folded = name.casefold()[:255]
    return [folded[:at] for at in range(len(folded) - 2, 0, -1) if folded[at] == "." and folded[at + 1].isalpha()]

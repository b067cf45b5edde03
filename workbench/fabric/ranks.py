"""Ranks that are given as hosts, and hosts as other tools spell them."""

from collections import Counter
from collections.abc import Collection, Iterable

import polars as pl

from workbench.errors import WorkbenchError, some, suggest
from workbench.fabric.core import Fabric
from workbench.fabric.grouping import DEVICE_OF_NODE
from workbench.fabric.host_lists import expand_hosts


def host_endpoints(fabric: Fabric) -> dict[str, list[str]]:
    """Each host's endpoints, with both in rank order."""
    return dict(fabric.nodes.filter(kind="endpoint").group_by(DEVICE_OF_NODE, maintain_order=True).agg("node").rows())


def match_hosts(names: Iterable[str], hosts: Collection[str]) -> dict[str, str]:
    """The host that each name spells, but for letter case, a domain or a port. Unclear names are left out."""
    names = list(dict.fromkeys(names))
    uses = Counter(map(_short, hosts)) + Counter(map(_short, names))
    by_short = {_short(host): host for host in hosts if uses[_short(host)] == 2}  # One host and one name.
    found = {name: name if name in hosts else by_short.get(_short(name)) for name in names}
    return {name: host for name, host in found.items() if host}


def hosts_named(fabric: Fabric, names: str | Iterable[str]) -> list[str]:
    """The fabric's hosts for host names and Slurm host lists, in the order given."""
    hosts = host_endpoints(fabric)
    listed = [host for name in ([names] if isinstance(names, str) else names) for host in _expanded(name, hosts)]
    matched = _all_matched(fabric, listed, hosts, "host")
    return [matched[name] for name in listed]


def rank_endpoints(fabric: Fabric, ranks: pl.Series) -> pl.Series:
    """Ranks with each host name or Slurm host list replaced by the endpoints of its hosts.

    Positions, and names of nodes, stay as they are. If nothing is replaced, `ranks` itself comes back.
    """
    if ranks.dtype != pl.String:
        return ranks
    others = ranks.filter(~ranks.is_in(fabric.nodes["node"].implode())).unique(maintain_order=True).to_list()
    if not others:
        return ranks
    hosts = host_endpoints(fabric)
    lists = {name: _expanded(name, hosts) for name in others}
    matched = _all_matched(fabric, [host for listed in lists.values() for host in listed], hosts, "node or host")
    endpoints = {name: [node for host in listed for node in hosts[matched[host]]] for name, listed in lists.items()}
    return pl.Series(ranks.name, [node for name in ranks for node in endpoints.get(name, [name])], pl.String)


def _expanded(name: str, hosts: Collection[str]) -> list[str]:
    if not isinstance(name, str):
        raise WorkbenchError(f"Give hosts as names or as a Slurm host list, not as {type(name).__name__}.")
    if name in hosts or not ("[" in name or "," in name):
        return [name]
    try:
        return expand_hosts(name.strip())
    except ValueError as error:
        raise WorkbenchError(f"{name!r:.80} {error}. Check its brackets and commas.") from None


def _all_matched(fabric: Fabric, names: list[str], hosts: dict[str, list[str]], what: str) -> dict[str, str]:
    # An endpoint such as host3.gpu9 is mistyped, and is not host3 in the domain gpu9.
    domains = {node.partition(".")[2].rstrip("0123456789") for nodes in hosts.values() for node in nodes} - {""}
    plausible = [name for name in names if name in hosts or name.partition(".")[2].rstrip("0123456789") not in domains]
    matched = match_hosts(plausible, hosts)
    if unknown := [name for name in dict.fromkeys(names) if name not in matched]:
        known = [*hosts, *(fabric.endpoints if what != "host" else [])]
        raise WorkbenchError(f"{fabric.name} has no {what} {some(unknown)}. {suggest(unknown[0], known)}")
    return matched


def _short(name: str) -> str:
    """Without a domain or a port; an IPv4 address is kept whole."""
    name = name.strip().partition(":")[0].casefold()
    return name if name.replace(".", "").isdecimal() else name.partition(".")[0]

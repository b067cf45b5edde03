"""Writes a fabric as Slurm's `topology.conf` or `topology.yaml`.

Slurm wants a tree, in which a host is under one leaf. So switches that serve the same hosts, as the leaves of all the
rails or the spines of a pod do, are written as one.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.completion import positions
from workbench.fabric.components import connected_parts
from workbench.fabric.core import Fabric
from workbench.fabric.domains import scale_up_domains
from workbench.fabric.grouping import DEVICE_OF_NODE, group_devices, shared_uplinks
from workbench.fabric.host_lists import compress_hosts
from workbench.fabric.schemas import MANAGEMENT, SCALE_UP
from workbench.files import write_text
from workbench.formats.documents import format_yaml
from workbench.notices import raise_warnings, warning
from workbench.wording import counted

_UNSAFE = r"[^A-Za-z0-9_.-]"
_LONGEST_STEM = 48  # Slurm allows 64 characters, and a name may gain an ending.


class _Switch(NamedTuple):
    """`row` is that of a device in or below it."""

    name: str
    hosts: list[str]
    children: list[str]
    row: int


def write_slurm_topology(fabric: Fabric, path: Path, *, as_yaml: bool, as_blocks: bool = False) -> Path:
    hosts = _checked_hosts(fabric)
    switches = _tree(fabric, hosts) if not as_blocks else []
    domains = _domains(fabric)
    if as_blocks and not domains:
        domains = [switch.hosts for switch in _tree(fabric, hosts) if switch.hosts]
    topologies = [_tree_entry(switches)] if switches else []
    if domains and (as_blocks or as_yaml):
        topologies.append(_block_entry(domains))
    note = f"# network={fabric.network}\n"
    if not as_yaml:
        return write_text(path, note + _conf(topologies[0]))
    # Slurm needs `topology` to be the first key.
    listed = [{"topology": next(iter(one)), "cluster_default": one is topologies[0], **one} for one in topologies]
    return write_text(path, note + format_yaml(listed))


def _checked_hosts(fabric: Fabric) -> pl.Series:
    hosts = fabric.nodes.filter(kind="endpoint")["host"].unique(maintain_order=True)
    if hosts.is_empty():
        raise WorkbenchError(f"{fabric.name} has no hosts, so there is nothing to tell Slurm.")
    if len(unfit := hosts.filter(hosts.str.contains(f"{_UNSAFE}|^$|^ALL$"))):
        raise WorkbenchError(
            f"Slurm cannot name the hosts {some(unfit)}. Give the nodes' host column the names in slurm.conf, which "
            "have only letters, digits, '_', '-' and '.'."
        )
    return hosts


def _tree(fabric: Fabric, hosts: pl.Series) -> list[_Switch]:
    """Children come before their parents. A cable that is down still says what is close."""
    devices = group_devices(fabric)
    names, level, is_host = devices["device"], devices["level"].to_numpy(), devices["is_host"].to_numpy()
    is_cable = ~fabric.links["tier"].is_in([SCALE_UP, MANAGEMENT]).to_numpy()
    ends = positions(fabric.nodes.select(DEVICE_OF_NODE).to_series(), names)[fabric.link_ends[is_cable]]
    lower, upper = np.concatenate([ends, ends[:, ::-1]]).T
    is_compute = names.is_in(hosts.implode()).to_numpy()
    tree, own = _Tree(hosts), np.arange(devices.height)

    rising = is_compute[lower] & ~is_host[upper]
    label = shared_uplinks(lower[rising], upper[rising], own)
    if len(lost := names.filter(is_compute & (label < 0))) == len(hosts):
        raise WorkbenchError(f"No host of {fabric.name} is cabled to a switch, so it has no tree for Slurm.")
    if len(lost):
        text = f"Left out {counted(len(lost), 'host')} with no cable to a switch ({some(lost, 3)})."
        raise_warnings([warning("uncabled-hosts", text, "Slurm will not place them with others.")])
    labelled = devices.with_columns(label=label, row=own, is_compute=is_compute).filter(pl.col("label") >= 0)
    groups = labelled.group_by("label", maintain_order=True).agg(
        below=pl.col("device").filter("is_compute"), rows=pl.col("row").filter(~pl.col("is_host"))
    )
    # The switches that each root of the growing tree stands for.
    roots = {
        tree.add(names[rows or [key]].to_list(), rows[0] if rows else key, hosts=below): rows or [key]
        for key, below, rows in groups.rows()
        if below
    }
    for height in range(1, level.max()):
        voter = own.copy()
        for rows in roots.values():
            voter[rows] = rows[0]
        is_member = np.isin(own, np.concatenate(list(roots.values())))
        rising = is_member[lower] & (level[lower] == height) & (level[upper] == height + 1)
        label = shared_uplinks(lower[rising], upper[rising], voter)
        for key, children in _by(roots, [label[rows[0]] for rows in roots.values()]).items():
            if key >= 0:
                rows = np.flatnonzero((label == key) & (level == height + 1)).tolist() or [int(key)]
                parent = tree.join(names[rows].to_list(), children)
                roots = {name: theirs for name, theirs in roots.items() if name not in children} | {parent: rows}

    # What only cables within a tier join, as in a dragonfly, goes by its pod and then under one top.
    island, tops = connected_parts(ends, devices.height), list(roots)
    places = [(island[tree.row(top)], devices["pod"][tree.row(top)]) for top in tops]
    pods = _by(tops, places)
    tops = [tree.join([pod or "top"], children) for (_, pod), children in pods.items()]
    for children in _by(tops, [island[tree.row(top)] for top in tops]).values():
        tree.join(["top"], children)
    return list(tree.switches.values())


class _Tree:
    def __init__(self, hosts: pl.Series) -> None:
        self.switches: dict[str, _Switch] = {}
        self._uses = Counter(hosts.str.to_lowercase())

    def row(self, name: str) -> int:
        return self.switches[name].row

    def add(self, members: list[str], row: int, hosts: list[str], children: tuple[str, ...] = ()) -> str:
        """A switch named after the first of those that it stands for."""
        name = stem = re.sub(_UNSAFE, "_", members[0])[:_LONGEST_STEM] + "_group" * (len(members) > 1)
        while self._uses[name.lower()]:
            self._uses[stem.lower()] += 1
            name = f"{stem}_{self._uses[stem.lower()]}"
        self._uses[name.lower()] += 1
        self.switches[name] = _Switch(name, hosts, list(children), row)
        return name

    def join(self, members: list[str], children: list[str]) -> str:
        """A switch above one child would tell Slurm nothing."""
        return children[0] if len(children) == 1 else self.add(members, self.row(children[0]), [], tuple(children))


def _by(items: Any, keys: list[Any]) -> dict[Any, list[str]]:
    groups: dict[Any, list[str]] = {}
    for item, key in zip(items, keys, strict=True):
        groups.setdefault(key, []).append(item)
    return groups


def _domains(fabric: Fabric) -> list[list[str]]:
    """The hosts of each scale-up domain, if any joins several."""
    nodes = fabric.nodes.with_columns(domain=scale_up_domains(fabric)).filter(kind="endpoint")
    hosts = nodes.unique("host", keep="first", maintain_order=True)
    domains = hosts.group_by("domain", maintain_order=True).agg("host")["host"].to_list()
    return domains if len(domains) < hosts.height else []


def _host_list(names: list[str]) -> str:
    """Older releases take a range only at the end of a name."""
    numbered = [name for name in names if name[-1].isdigit()]
    return ",".join(filter(None, [compress_hosts(numbered), *(name for name in names if not name[-1].isdigit())]))


def _tree_entry(switches: list[_Switch]) -> dict[str, Any]:
    entries = [
        {"switch": one.name, "nodes" if one.hosts else "children": _host_list(one.hosts or one.children)}
        for one in switches
    ]
    return {"tree": {"switches": entries}}


def _block_entry(domains: list[list[str]]) -> dict[str, Any]:
    """A base block is as large as most domains are, and blocks pair up to the whole fabric."""
    size = Counter(map(len, domains)).most_common(1)[0][0]
    sizes = [size << doublings for doublings in range(len(domains).bit_length())]
    blocks = [{"block": f"block{number}", "nodes": _host_list(hosts)} for number, hosts in enumerate(domains)]
    return {"block": {"block_sizes": sizes, "blocks": blocks}}


def _conf(topology: dict[str, Any]) -> str:
    keys = {"switch": "SwitchName", "block": "BlockName", "nodes": "Nodes", "children": "Switches"}
    entries = topology["tree"]["switches"] if "tree" in topology else topology["block"]["blocks"]
    lines = [" ".join(f"{keys[key]}={value}" for key, value in entry.items()) for entry in entries]
    if "block" in topology:
        lines.append("BlockSizes=" + ",".join(map(str, topology["block"]["block_sizes"])))
    return "\n".join([*lines, ""])

"""Slurm's `topology.conf`, `topology.yaml` and `scontrol show topology`, for the tree and the block plugin.

    SwitchName=leaf1 Nodes=gpu[01-16]        BlockName=rack1 Nodes=gpu[01-18]
    SwitchName=spine Switches=leaf[1-4]      BlockSizes=18,36

They say which hosts are close, and nothing of ports, cables or rates: `LinkSpeed` has no unit and Slurm ignores it.
"""

import re
from collections import Counter
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePath
from typing import Any

import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError, some, suggest
from workbench.fabric.core import Fabric
from workbench.fabric.host_lists import expand_hosts
from workbench.fabric.networks import NETWORKS
from workbench.formats.cabling.assembly import DEFAULT_LINK_GBPS
from workbench.formats.format import FABRIC, Content, Format, checked_options
from workbench.formats.infiniband.lines import numbered_lines
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning
from workbench.units import parse_ratio
from workbench.wording import counted, listed

_KEYS = ("switchname", "blockname", "nodes", "switches", "linkspeed", "level", "blockindex", "blocksize", "blocksizes")
_PAIR = r'\b(\w+)\s*=\s*("[^"]*"|(?:,\s+(?!\w+\s*=)|[^\s=])*(?![^\s]))'
_ABOVE_BLOCKS = "all blocks"
_SWITCHLESS_PLUGINS = {"ringname": "ring", "torusname": "torus3d"}
_SWITCHLESS = "which names no switch and no cable, and is not read. Give the cabling itself, such as a cable list."


@dataclass
class _Switch:
    """A switch or a block, with what lies directly below it."""

    name: str
    place: str
    hosts: list[str]
    children: list[str]
    is_block: bool = False


def _read_conf(content: Content, **options: Any) -> Fabric:
    switches, skipped, seen = [], [], 0
    # A backslash continues a line. The line ends that it hides come after it, so that later lines keep their numbers.
    text = re.sub(r"(?m)^(?:.*\\\n)+.*", lambda m: m[0].replace("\\\n", "") + "\n" * m[0].count("\n"), content.text)
    for line, statement in numbered_lines(text, content.source).rows():
        place, statement = f"{content.source}, line {line}", statement.partition("#")[0]
        if re.match(r"include\s", statement, re.IGNORECASE):
            raise WorkbenchError(f"{place}: Include is not followed. Give the output of scontrol show topology.")
        pairs = {key.lower(): value.strip('"') for key, value in re.findall(_PAIR, statement)}
        if "aggregatedblock" in pairs:  # scontrol's unions of the blocks above.
            continue
        for key in pairs.keys() & _SWITCHLESS_PLUGINS:
            raise WorkbenchError(f"{place} is for Slurm's {_SWITCHLESS_PLUGINS[key]} plugin, {_SWITCHLESS}")
        if not pairs.keys() & set(_KEYS):
            skipped.append(line)
            continue
        if (unknown := next((key for key in pairs if key not in _KEYS), None)) is not None:
            raise WorkbenchError(f"{place}: unknown key {unknown!r}. {suggest(unknown, _KEYS)}")
        if rest := re.sub(_PAIR, "", statement).strip():
            raise WorkbenchError(f"{place}: cannot read {rest!r:.60}. Write Key=value, with commas between names.")
        name = pairs.get("switchname") or pairs.get("blockname")
        if name:
            switches.append(_switch(name, place, pairs.get("nodes"), pairs.get("switches"), "blockname" in pairs))
            seen += len(switches[-1].hosts) + len(switches[-1].children)
            check_limit("links", seen, content.source)
        elif pairs.keys() != {"blocksizes"}:
            raise WorkbenchError(f"{place}: SwitchName or BlockName is missing. Check that the line is not wrapped.")
    text = f"Skipped {counted(len(skipped), 'line')} without data: {some(skipped)}."
    return _fabric(
        switches, content, [warning("skipped-lines", text)] if skipped else [], **checked_options(_fabric, options)
    )


def _is_topology_yaml(tree: Any) -> bool:
    return isinstance(tree, list) and bool(tree) and all(isinstance(one, dict) and "topology" in one for one in tree)


def _read_yaml(content: Content, **options: Any) -> Fabric:
    shaped = [one for one in content.tree if one.keys() & {"tree", "block"}]
    if not shaped and (plugins := {key for one in content.tree for key in one} - {"topology", "cluster_default"}):
        raise WorkbenchError(
            f"{content.source} is for Slurm's {listed(sorted(map(str, plugins)))} plugin, {_SWITCHLESS}"
        )
    chosen: dict[str, Any] = next(
        (one for one in shaped if one.get("cluster_default") is True), shaped[0] if shaped else {}
    )
    plugin, plural, key = ("tree", "switches", "switch") if "tree" in chosen else ("block", "blocks", "block")
    entries = chosen[plugin].get(plural) if isinstance(chosen.get(plugin), dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) and entry.get(key) for entry in entries):
        raise WorkbenchError(f"{content.source} has no tree with named switches and no block topology with blocks.")
    switches = [
        _switch(
            str(one[key]), f"{content.source}, {key} {one[key]}", one.get("nodes"), one.get("children"), key == "block"
        )
        for one in entries
    ]
    others = [one["topology"] for one in content.tree if one is not chosen]
    text = f"Read the topology {chosen['topology']!r}, and not {some(others)}."
    return _fabric(
        switches, content, [warning("other-topologies", text)] if others else [], **checked_options(_fabric, options)
    )


def _switch(name: str, place: str, hosts: Any, children: Any, is_block: bool) -> _Switch:
    def names(text: Any) -> list[str]:
        try:
            return [] if text in (None, "", "(null)") else expand_hosts(re.sub(r",\s+", ",", str(text)))
        except ValueError as error:
            raise WorkbenchError(f"{place}: {text!r:.60} {error}. Check that the line is whole.") from None

    # scontrol repeats, for every switch, all the hosts below it.
    below = names(children)
    return _Switch(name, place, [] if below else names(hosts), below, is_block)


def _fabric(
    switches: list[_Switch],
    content: Content,
    warnings: list[Notice],
    *,
    link_gbps: float | None = None,
    latency_us: float = 0.0,
    nics_per_host: int = 1,
    oversubscription: float | str = 1,
) -> Fabric:
    """Each switch's links to its parents together carry what its own downlinks do; a leaf's, that over the ratio."""
    source = content.source
    nic_gbps = number(DEFAULT_LINK_GBPS if link_gbps is None else link_gbps, "link_gbps", positive=True)
    nics, ratio = whole_number(nics_per_host, "nics_per_host"), parse_ratio(oversubscription)
    blocks = [switch.name for switch in switches if switch.is_block]
    if len(blocks) > 1:
        switches = [*switches, _Switch(_ABOVE_BLOCKS, source, [], blocks)]
        text = "Blocks name no switches: each is taken for one leaf, and one switch joins them all."
        warnings.append(assumption("blocks-as-leaves", text))
    by_name = _checked(switches, source)
    leaves_of = Counter(host for switch in switches for host in switch.hosts)
    parents_of = Counter(child for switch in switches for child in switch.children)
    check_limit("links", leaves_of.total() * nics, source)

    levels, uplink_gbps = dict[str, int](), dict[str, float]()
    for name in _children_first(by_name, source):
        switch = by_name[name]
        levels[name] = 1 + max((levels[child] for child in switch.children), default=0)
        from_hosts = sum(nics * nic_gbps / leaves_of[host] for host in switch.hosts) / ratio
        uplink_gbps[name] = (from_hosts + sum(uplink_gbps[child] for child in switch.children)) / (
            parents_of[name] or 1
        )

    endpoint = pl.format("{} nic{}", "host", "nic") if nics > 1 else pl.col("host")
    cables = (
        pl.DataFrame([(host, one.name) for one in switches for host in one.hosts], ["host", "target"], orient="row")
        .join(pl.DataFrame({"nic": range(nics)}), how="cross", maintain_order="left_right")
        .with_columns(source=endpoint, capacity_gbps=nic_gbps / pl.len().over("host", "nic"))
    )
    trunks = [(child, switch.name, uplink_gbps[child]) for switch in switches for child in switch.children]
    columns = {"source": pl.String, "target": pl.String, "capacity_gbps": pl.Float64}
    links = pl.concat([cables.select(*columns), pl.DataFrame(trunks, columns, orient="row")])
    rack = pl.when(pl.col("target").is_in(blocks)).then("target")
    nodes = [
        cables.unique("source", keep="first", maintain_order=True).select(
            "host", node="source", kind=pl.lit("endpoint"), level=pl.lit(0, pl.Int64), rack=rack
        ),
        pl.DataFrame({"node": list(by_name), "level": [levels[name] for name in by_name]}).with_columns(
            kind=pl.lit("switch"), rack=pl.when(pl.col("node").is_in(blocks)).then("node")
        ),
    ]
    text = (
        f"Slurm's topology has no rates: assumed {counted(nics, 'NIC')} of {nic_gbps:g} Gb/s a host, {ratio:g}:1 at "
        "the leaves and 1:1 above them, with one link for all the cables between two switches."
    )
    warnings.append(assumption("assumed-rate", text, "Pass link_gbps=, nics_per_host= and oversubscription=."))
    if shared := [host for host, leaves in leaves_of.items() if leaves > 1]:
        text = f"The rate of a host under several leaves is split evenly over them: {some(shared)}."
        warnings.append(assumption("split-rate", text))
    links = links.with_columns(latency_us=number(latency_us or 0, "latency_us"), rate_assumed=link_gbps is None)
    noted = re.search(rf"(?m)^# network=({'|'.join(NETWORKS)})\s*$", content.text)
    network = noted[1] if noted else "infiniband"
    nodes_table = pl.concat(nodes, how="diagonal")
    return Fabric(nodes_table, links, name=PurePath(source).name, network=network, warnings=warnings)


def _checked(switches: list[_Switch], source: str) -> dict[str, _Switch]:
    by_name: dict[str, _Switch] = {}
    for switch in switches:
        if by_name.setdefault(switch.name, switch) is not switch:
            raise WorkbenchError(f"{switch.place}: {switch.name!r} is defined twice. Keep one of them.")
    for switch in switches:
        if unknown := [child for child in switch.children if child not in by_name]:
            raise WorkbenchError(
                f"{switch.place}: {some(unknown)} has no line of its own. {suggest(unknown[0], by_name)}"
            )
    if not any(switch.hosts for switch in switches):
        raise WorkbenchError(f"{source} puts no host under a switch or in a block. Check that it is whole.")
    return by_name


def _children_first(switches: dict[str, _Switch], source: str) -> list[str]:
    try:
        return list(TopologicalSorter({name: switch.children for name, switch in switches.items()}).static_order())
    except CycleError as error:
        raise WorkbenchError(
            f"{source}: the switches {some(error.args[1])} lie below themselves. Break the loop."
        ) from None


_CONF_MARK = r"^[^#\n]*\b(?:Switch|Block|Ring|Torus)Name\s*="
FORMATS = (
    Format("Slurm's topology.conf or scontrol show topology", FABRIC, _CONF_MARK, _read_conf),
    Format("Slurm's topology.yaml", FABRIC, r"^\s*-\s+topology\s*:", _read_yaml, _is_topology_yaml),
)

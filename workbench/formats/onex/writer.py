"""Writes a fabric as an ONEx 0.0.48 config.

ONEx describes a regular Clos by counts and ratios. The writer derives those, reads its own answer back, and refuses
the fabric if any link differs. Hosts keep their names and order; switches and links take ONEx's names.
"""

import ipaddress
import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import groupby
from typing import Any, NoReturn

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.domains import joined_by
from workbench.formats.onex.cabling import DEFAULT_LATENCY_US, DEFAULT_LINK_GBPS
from workbench.formats.onex.fabric import parse_onex_fabric
from workbench.formats.onex.schema_fabric import GBPS_OF_LINK_SPEED, ROUTING_OF_ECMP_MODE
from workbench.formats.onex.switches import LEVEL_OF_TIER, switch_name

_FIRST_ADDRESS = ipaddress.IPv4Address("10.0.0.1")
_TIER_OF_LEVEL = {level: tier for tier, level in LEVEL_OF_TIER.items()}
_ECMP_MODE_OF_ROUTING = {routing: mode for mode, routing in ROUTING_OF_ECMP_MODE.items()}
_LINK_SPEED_OF_GBPS = {gbps: speed for speed, gbps in GBPS_OF_LINK_SPEED.items()}

Document = dict[str, Any]


def onex_document(fabric: Fabric) -> Document:
    """A config that reads back as `fabric`, with made-up host addresses. What ONEx cannot express is an error."""
    _check_parts(fabric)
    level, ends = fabric.nodes["level"].to_numpy(), fabric.link_ends
    lower, upper = np.where(level[ends[:, 0]] > level[ends[:, 1]], ends.T[::-1], ends.T)
    nodes = _placed(fabric, lower, upper)
    cables = fabric.links.select("link", "capacity_gbps", source=nodes["name"][lower], target=nodes["name"][upper])
    host_cables = cables.filter(level[lower] == 0).with_columns(
        nodes[upper[level[lower] == 0]]["level", "pod", "index"]
    )

    document: Document = {"name": fabric.name}
    latency_us = fabric.links["latency_us"].first()
    if latency_us not in (None, DEFAULT_LATENCY_US):
        document["annotations"] = f"latency_us={latency_us!r}"
    document |= _hosts(fabric.endpoints, dict(host_cables["source", "capacity_gbps"].rows()))
    host_links = [_host_link(*row) for row in host_cables["source", "level", "pod", "index"].rows()]
    document["fabric"] = {"choice": "clos", "clos": {**_switches(nodes), "host_links": host_links}}
    _check_reads_back(document, nodes, cables, latency_us)
    return document


def _refuse(what: str) -> NoReturn:
    raise WorkbenchError(f"ONEx cannot express {what}. Write this fabric with format='infra' instead.")


def _check_parts(fabric: Fabric) -> None:
    kind, level = pl.col("kind"), pl.col("level")
    nodes = fabric.nodes
    for what, odd in {
        "hosts or switches with several parts, such as": (kind == "component") | pl.col("device").is_duplicated(),
        "storage, such as": kind == "storage",
        "more than three tiers of switches, or hosts above a switch:": ((kind == "switch") != (level > 0))
        | ~level.is_between(0, 3),
        "SHARP, which is set on": pl.col("sharp"),
    }.items():
        if (found := nodes.filter(odd)).height:
            _refuse(f"{what} {some(found['node'], 3)}")
    links = fabric.oriented_links()
    for what, odd in {
        "links that are down, such as": pl.col("capacity_gbps") == 0,
        "links within one tier, such as": pl.col("lower_level") == pl.col("upper_level"),
        "links with different latencies, such as": pl.col("latency_us") != pl.col("latency_us").first(),
        "parallel cables between switches, such as": pl.struct("lower_device", "upper_device").is_duplicated()
        & (pl.col("lower_level") > 0),
    }.items():
        if (found := links.filter(odd)).height:
            _refuse(f"{what} {some(found['link'], 3)}")


def _placed(fabric: Fabric, lower: np.ndarray, upper: np.ndarray) -> pl.DataFrame:
    """The nodes with ONEx's `pod`, `plane`, `index` and `name` for each, and their `down` and `up` capacity."""
    nodes, gbps = fabric.nodes, fabric.links["capacity_gbps"].to_numpy()
    level = nodes["level"].to_numpy()

    in_pod = pl.col("level").is_in([1, 2])
    planes = joined_by(fabric, level[lower] == 2) * (level >= 2) * (level == 3).any()
    placed = (
        nodes.select("node", "level", "uplink_mode", "downlink_mode")
        .with_columns(
            pod=pl.Series(joined_by(fabric, level[lower] == 1)),
            plane=pl.Series(planes),
            down=pl.Series(np.bincount(upper, gbps, nodes.height)),
            up=pl.Series(np.bincount(lower, gbps, nodes.height)),
        )
        .with_columns(pod=pl.when(in_pod).then("pod").rank("dense").fill_null(0))
        .with_columns(index=pl.col("plane").rank("ordinal").over("level", "pod"))
    )
    names = [
        switch_name(_TIER_OF_LEVEL[level], pod, index) if level else node
        for node, level, pod, index in placed["node", "level", "pod", "index"].rows()
    ]
    return placed.with_columns(name=pl.Series(names, dtype=pl.String))


def _hosts(names: list[str], gbps_of_host: dict[str, float]) -> Document:
    """The hosts and their speeds. ONEx names four link speeds; any other is written as the NIC's."""
    hosts = [{"name": name, "address": str(_FIRST_ADDRESS + rank)} for rank, name in enumerate(names)]
    layer1: dict[str, Document] = {}
    nics: dict[str, Document] = {}
    management = []
    for host in hosts:
        gbps = gbps_of_host.get(host["name"], DEFAULT_LINK_GBPS)
        name = f"{gbps:.12g}G"
        if gbps in _LINK_SPEED_OF_GBPS:
            layer1[name] = {"name": name, "link_speed": _LINK_SPEED_OF_GBPS[int(gbps)]}
            host["l1_profile_name"] = name
        else:
            nics[name] = {"name": name, "nic_speed": max(round(gbps * 1000), 1)}
            management.append({"host_name": host["name"], "eth_nic_profile_name": name})
    document: Document = {"hosts": hosts}
    if layer1:
        document["layer1_profiles"] = list(layer1.values())
    if nics:
        document["profiles"] = {"dataflow": {"host_management": {"eth_nic_profiles": list(nics.values())}}}
        document["dataflow"] = {"host_management": management}
    return document


def _host_link(host: str, level: int, pod: int, index: int) -> Document:
    tier = _TIER_OF_LEVEL[level]
    place = index if tier == "spine" else {"pod_index": pod, "switch_index": index}
    return {"host_name": host, "choice": tier, tier: place}


def _switches(nodes: pl.DataFrame) -> Document:
    spines = nodes.filter(level=3)
    planes = max(spines["plane"].n_unique(), 1)
    tor_profiles: dict[str, Document] = {}
    pod_profiles: dict[str, Document] = {}
    pod_names = []
    for pod in nodes.filter(pl.col("pod") > 0).sort("pod", "index").partition_by("pod"):
        tor_names = [
            _declared(_tor_profile(tor), "ToR Profile", tor_profiles) for tor in pod.filter(level=1).rows(named=True)
        ]
        switches = pod.filter(level=2)
        profile: Document = {"pod_switch": {"count": switches.height // planes}}
        profile["tors"] = _runs(tor_names, "tor_profile_name")
        if switches.height:
            first = switches.row(0, named=True)
            profile["pod_switch"] |= _modes(first, "uplink", "downlink")
            profile["pod_to_spine_oversubscription"] = _ratio(first)
        pod_names.append(_declared(profile, "Pod Profile", pod_profiles))
    clos: Document = {"parallel_fabric_count": planes}
    if spines.height:
        clos["spine"] = {"count": spines.height // planes, **_modes(spines.row(0, named=True), "downlink")}
    return clos | {
        "pods": _runs(pod_names, "pod_profile_name"),
        "pod_profiles": list(pod_profiles.values()),
        "tor_profiles": list(tor_profiles.values()),
    }


def _tor_profile(tor: Document) -> Document:
    # An empty ToR is sized by the hosts of its profile, so it must not share one with a ToR that has hosts.
    oversubscription = {"ratio": _ratio(tor), "mode": "use_fabric_host_links" if tor["down"] else "use_host_capacity"}
    return {**_modes(tor, "uplink"), "tor_to_pod_oversubscription": oversubscription}


def _declared(profile: Document, label: str, profiles: dict[str, Document]) -> str:
    """The name of `profile`, which is added to `profiles` unless an equal one is there."""
    return profiles.setdefault(repr(profile), {"name": f"{label} {len(profiles) + 1}", **profile})["name"]


def _runs(names: Iterable[str], key: str) -> list[Document]:
    return [{"count": len(list(run)), key: name} for name, run in groupby(names)]


def _modes(switch: Document, *sides: str) -> Document:
    modes = {side: _ECMP_MODE_OF_ROUTING.get(switch[f"{side}_mode"]) for side in sides}
    return {f"{side}_ecmp_mode": mode for side, mode in modes.items() if mode}


def _ratio(switch: Document) -> str:
    """Down to up, in small whole numbers where those are exact."""
    ratio = (switch["down"] or DEFAULT_LINK_GBPS) / switch["up"] if switch["up"] else 1.0
    simple = Fraction(ratio).limit_denominator(1000)
    return f"{simple.numerator}:{simple.denominator}" if math.isclose(simple, ratio, rel_tol=1e-12) else f"{ratio!r}:1"


def _check_reads_back(document: Document, nodes: pl.DataFrame, cables: pl.DataFrame, latency_us: Any) -> None:
    irregular = "a fabric that is not a regular Clos"
    try:
        read = parse_onex_fabric(document, "the config for it")
    except WorkbenchError as error:
        _refuse(f"{irregular}, since {' '.join(str(error).split()).rstrip('.')}")
    if renamed := set(nodes["name"]) - set(read.nodes["node"]):
        _refuse(f"{irregular}, or names with outer spaces: {some(nodes.filter(pl.col('name').is_in(renamed))['node'])}")
    own_name = dict(nodes["name", "node"].rows())
    pairs = ["source", "target"]
    compared = (
        cables.join(read.links.select(*pairs, read_gbps="capacity_gbps"), on=pairs, how="full", coalesce=True)
        .with_columns(pl.col("capacity_gbps", "read_gbps").fill_null(0.0))
        .filter((pl.col("capacity_gbps") - pl.col("read_gbps")).abs() > 1e-9 * pl.col("capacity_gbps"))
        .sort(pairs)
    )
    for row in compared.head(1).rows(named=True):
        source, target = (own_name.get(row[end], row[end]) for end in pairs)
        _refuse(
            f"{irregular} with equal uplinks: {source!r} to {target!r} has {row['capacity_gbps']:g} Gb/s, "
            f"but would read back with {row['read_gbps']:g}"
        )
    if read.links.height and read.links["latency_us"][0] != latency_us:
        _refuse(f"a latency of {latency_us:g} µs")
    modes = nodes.join(read.nodes.select(name="node", up_read="uplink_mode", down_read="downlink_mode"), on="name")
    # A mode matters only where a switch can choose, which a ToR going down and a spine going up cannot.
    changed = modes.filter(
        (
            pl.col("level").is_in([1, 2])
            & (pl.col("uplink_mode").fill_null("ecmp") != pl.col("up_read").fill_null("ecmp"))
        )
        | ((pl.col("level") > 1) & (pl.col("downlink_mode").fill_null("ecmp") != pl.col("down_read").fill_null("ecmp")))
    )
    if changed.height:
        _refuse(f"ECMP modes that differ among the spines or within a pod, as on {some(changed['node'], 3)}")

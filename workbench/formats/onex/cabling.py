"""Cables an ONEx config's hosts and switches, and sizes the uplinks from their ratios."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from workbench.fabric.core import Fabric
from workbench.formats.onex.findings import Findings
from workbench.formats.onex.schema import Config
from workbench.formats.onex.schema_fabric import (
    GBPS_OF_LINK_SPEED,
    PodProfile,
    Pods,
    PodSwitches,
    SwitchReference,
    Topology,
    Tors,
)
from workbench.formats.onex.switches import switch_name, switch_table
from workbench.formats.validation import KeyPath
from workbench.limits import check_limit

DEFAULT_LINK_GBPS = 100.0
DEFAULT_LATENCY_US = 1.0

_CABLES = pl.Schema({"source": pl.String(), "target": pl.String(), "capacity_gbps": pl.Float64()})


@dataclass
class Cabling:
    """A config's `switches`, as `switch_table` gives them, and its `links`, each from its lower end to its upper."""

    hosts: list[str]
    switches: pl.DataFrame
    links: pl.DataFrame

    def fabric(self, name: str, latency_us: float, warnings: Iterable[str]) -> Fabric:
        switches = self.switches.select(
            "node",
            "tier",
            "level",
            "uplink_mode",
            "downlink_mode",
            kind=pl.lit("switch"),
            pod=pl.when(pl.col("tier") != "spine").then(pl.format("Pod {}", "pod_number")),
            rack=pl.when(pl.col("tier") == "tor").then(pl.format("Rack {}.{}", "pod_number", "index")),
        )
        first_cables = self.links.unique("source", keep="first", maintain_order=True).select(node="source", up="target")
        hosts = (
            pl.DataFrame({"node": self.hosts}, schema={"node": pl.String})
            .join(first_cables, on="node", how="left", maintain_order="left")
            .join(switches.select("pod", "rack", up="node"), on="up", how="left", maintain_order="left")
            .select("node", "pod", "rack", kind=pl.lit("endpoint"), tier=pl.lit("host"), level=pl.lit(0, pl.Int64))
        )
        links = self.links.with_columns(latency_us=pl.lit(latency_us, pl.Float64))
        return Fabric(
            pl.concat([hosts, switches], how="diagonal"), links, name=name, network="configured", warnings=warnings
        )


def referenced_switch(tier: str, reference: Any, known: set[str], path: KeyPath, findings: Findings) -> str | None:
    """The switch that a spine's number, or a pod and switch index, stands for."""
    reference = reference or SwitchReference()
    index = reference if isinstance(reference, int) else reference.switch_index
    name = switch_name(tier, getattr(reference, "pod_index", 0), index)
    if name in known:
        return name
    findings.add(path, f"the fabric has no {name}", "Pods and switches count from 1, and switches anew in each pod.")
    return None


def cable(config: Config, link_gbps: float | None, findings: Findings) -> Cabling:
    """Wire the config's topology, or one switch if it has none. `link_gbps` is for hosts with no stated speed."""
    topology = config.fabric.chosen or Topology()
    switches = switch_table(topology, config.fabric.choice == "spine_pod_rack", findings)
    if switches.is_empty() and not topology.host_links:
        findings.assume("one-switch", "The config has no switches, so its hosts share one non-blocking switch.")
        pod = PodProfile(name="pod", pod_switch=PodSwitches(count=0), tors=[Tors()])
        switches = switch_table(Topology(pods=[Pods(pod_profile_name="pod")], pod_profiles=[pod]), False, findings)
    if topology.parallel_fabric_count > 1:
        findings.assume(
            "parallel-fabrics", "The counts of spines and pod switches are read as counts in each parallel fabric."
        )
    check_limit("nodes", len(config.host_names) + switches.height, f"The fabric of {findings.source}")

    host_cables = _host_cables(config, topology, switches, link_gbps, findings)
    tors, pod_switches, spines = (switches.filter(tier=tier) for tier in ("tor", "pod", "spine"))
    tors = _with_tor_downlink(tors, host_cables, link_gbps or DEFAULT_LINK_GBPS, findings)
    tor_cables = _uplinks(tors, pod_switches, "pod_number")
    downlinks = pl.concat([host_cables, tor_cables]).group_by(node="target").agg(down=pl.col("capacity_gbps").sum())
    pod_switches = pod_switches.join(downlinks, on="node", how="left", maintain_order="left").with_columns(
        pl.col("down").fill_null(link_gbps or DEFAULT_LINK_GBPS)
    )
    if spines.is_empty() and switches["pod_number"].n_unique() > 1:
        findings.warn("no-spine", "The fabric has no spine, so its pods cannot reach each other.")
    cables = pl.concat([host_cables, tor_cables, _uplinks(pod_switches, spines, "plane")])
    return Cabling(config.host_names, switches, _with_ports(cables, switches))


def _host_cables(
    config: Config, topology: Topology, switches: pl.DataFrame, link_gbps: float | None, findings: Findings
) -> pl.DataFrame:
    known = set(switches["node"])
    ends = []
    for position, link in enumerate(topology.host_links):
        path = ("fabric", str(config.fabric.choice), "host_links", position, str(link.choice))
        tier = "tor" if link.choice == "rack" else str(link.choice)
        ends.append((link.host_name, referenced_switch(tier, link.chosen, known, path, findings)))

    linked = Counter(host for host, _ in ends)
    if several := [host for host, count in linked.items() if count > 1]:
        findings.assume(
            "several-cables",
            "Several host links name {}, so each link is a cable of its own at the host's speed.",
            *several,
        )
    unlinked = [host for host in config.host_names if host not in linked]
    lowest = switches.filter(pl.col("level") == pl.col("level").min())["node"]
    if unlinked and len(lowest):
        ends += zip(unlinked, lowest[np.arange(len(unlinked)) % len(lowest)], strict=True)
        if config.fabric.chosen:
            findings.assume(
                "dealt-hosts", "No host link names {}, so they are dealt in turn over the lowest switches.", *unlinked
            )

    for position, host in enumerate(config.hosts):
        if host.name in known:
            findings.add(("hosts", position, "name"), f"{host.name!r} is the name of a switch", "Rename the host.")
    speeds = _stated_speeds(config, findings)
    if link_gbps is None and (speeds.keys() < set(config.host_names) or not speeds):
        findings.warn(
            "assumed-rate",
            f"Assumed {DEFAULT_LINK_GBPS:g} Gb/s for hosts with no stated speed.",
            hint="Set it with link_gbps.",
        )
    rows = [(host, switch, speeds.get(host, link_gbps or DEFAULT_LINK_GBPS)) for host, switch in ends if switch]
    return pl.DataFrame(rows, schema=_CABLES, orient="row")


def _stated_speeds(config: Config, findings: Findings) -> dict[str, float]:
    profiles = {profile.name: profile for profile in config.layer1_profiles if profile.name}
    speeds: dict[str, float] = {
        host.name: GBPS_OF_LINK_SPEED[profiles[host.l1_profile_name].link_speed]
        for host in config.hosts
        if host.l1_profile_name in profiles
    }
    for host, nic in config.nic_profiles().items():
        if nic.nic_speed:
            nic_gbps = nic.nic_speed / 1000
            if speeds.setdefault(host, nic_gbps) != nic_gbps:
                findings.warn(
                    "mixed-speeds", "The link_speed and nic_speed of {} differ, so the lower one counts.", host
                )
                speeds[host] = min(speeds[host], nic_gbps)
    return speeds


def _with_tor_downlink(
    tors: pl.DataFrame, host_cables: pl.DataFrame, spare_gbps: float, findings: Findings
) -> pl.DataFrame:
    """Adds `down`, the downlink capacity that a ToR's ratio applies to. Empty ports count as its profile's fastest."""
    gbps = pl.col("capacity_gbps")
    racks = host_cables.group_by(node="target").agg(hosts=pl.len().cast(pl.Int64), linked=gbps.sum(), top=gbps.max())
    tors = tors.join(racks, on="node", how="left", maintain_order="left").with_columns(
        pl.col("hosts", "linked").fill_null(0), pl.col("top").max().over("tor_profile").fill_null(spare_gbps)
    )
    overfull = tors.filter(pl.col("sizing") == "use_host_capacity", pl.col("hosts") > pl.col("host_capacity"))
    if overfull.height:
        sentence = "Racks of {} hold more hosts than its host_capacity, so its uplinks are sized for the fullest."
        findings.warn("overfull-rack", sentence, *overfull["tor_profile"].unique(maintain_order=True))
    own = pl.col("sizing").eq_missing("use_fabric_host_links")
    ports = pl.when(own).then(1).otherwise(pl.col("host_capacity").clip(lower_bound=1))
    return tors.with_columns(
        down=pl.col("linked") + (ports - pl.col("hosts")).clip(lower_bound=0) * pl.col("top")
    ).with_columns(down=pl.when(own).then("down").otherwise(pl.col("down").max().over("tor_profile")))


def _uplinks(lower: pl.DataFrame, upper: pl.DataFrame, shared: str) -> pl.DataFrame:
    """A full mesh within each pod or plane. Each lower switch splits its uplink capacity equally."""
    mesh = lower.join(upper.select(shared, target="node"), on=shared, maintain_order="left_right")
    share = pl.col("down") / pl.col("ratio") / pl.len().over("node")
    return mesh.select(source="node", target="target", capacity_gbps=share)


def _with_ports(cables: pl.DataFrame, switches: pl.DataFrame) -> pl.DataFrame:
    """Ports count from 1, downlinks first, and a link is named for the port at its upper end."""
    downlinks = cables.group_by(source="target").agg(downlinks=pl.len())
    return (
        cables.join(switches.select("link_prefix", target="node"), on="target", maintain_order="left")
        .join(downlinks, on="source", how="left", maintain_order="left")
        .with_columns(
            source_port=pl.col("downlinks").fill_null(0) + pl.col("target").cum_count().over("source"),
            target_port=pl.col("source").cum_count().over("target"),
        )
        .with_columns(link=pl.format("{}{}", "link_prefix", "target_port"))
        .drop("link_prefix", "downlinks")
    )

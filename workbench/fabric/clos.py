"""Builds idealised two- and three-tier Clos fabrics, whose uplinks have whatever rate gives the ratio."""

import math

import numpy as np
import polars as pl

from workbench.checks import flag, number, whole_number
from workbench.errors import WorkbenchError
from workbench.fabric.building import CABLE_RATES_GBPS, Hosts, cables, grid, names, switches
from workbench.fabric.core import Fabric
from workbench.limits import check_limit
from workbench.notices import Notice, assumption
from workbench.units import parse_ratio, ratio_warnings
from workbench.workload.training.gpus import Gpu


def clos(
    hosts: int = 128,
    hosts_per_leaf: int = 16,
    spines: int | None = None,
    oversubscription: float | str = 1,
    link_gbps: float = 400,
    latency_us: float = 1,
    *,
    gpus_per_host: int = 1,
    nics_per_host: int = 1,
    gpu: Gpu | str | None = None,
    scale_up_gbps: float | None = None,
    rail_optimized: bool = False,
    sharp: bool = False,
    leaves_per_pod: int | None = None,
    cores_per_spine: int | None = None,
    core_oversubscription: float | str = 1,
    network: str = "ideal",
) -> Fabric:
    """An idealised leaf-spine fabric, with a core tier if `leaves_per_pod` is given.

    It reaches any ratio exactly, by setting the uplinks' rate, and ignores port counts. For a fabric that can be
    bought, use `fat_tree`.

    Args:
        hosts: How many hosts.
        hosts_per_leaf: Whole hosts under a leaf. With rails, such a group has one leaf per NIC.
        spines: Spines in each pod; every leaf has one cable to each. By default, as many as make those cables about
            as fast as `link_gbps`. 0 builds no spine tier: one leaf, or a rail-only fabric.
        oversubscription: A full leaf's downlink over its uplink capacity, as `3` or `"3:1"`. It sets the uplinks' rate.
        link_gbps: The rate of each NIC.
        latency_us: One-way delay of each cable and scale-up link.
        gpus_per_host: GPUs in a host; each is an endpoint.
        nics_per_host: Cables from a host.
        gpu: As in `wb.fat_tree`. Without one, the scale-up switches cannot reduce.
        scale_up_gbps: Each GPU's scale-up rate, each way, in place of that of `gpu`. 0 builds no such links.
        rail_optimized: Cable NIC k of every host in a group to that group's leaf k.
        sharp: Whether the switches can reduce in the network.
        leaves_per_pod: Leaves under the same spines.
        cores_per_spine: Cores in each plane; spine k of every pod is cabled to all of plane k. By default, as many as
            make those cables about as fast as the spine's downlinks.
        core_oversubscription: A full pod's spine downlink over its uplink capacity.
        network: What it is, which sets the default routing and transport: see `wb.Fabric`.

    Returns:
        The fabric. Its assumptions name any tier whose cables are not made.

    >>> wb.clos(hosts=64, hosts_per_leaf=16, oversubscription="2:1")
    <Fabric 'clos' (ideal): 64 endpoints on 64 hosts, 12 switches, 96 links>
    """
    machines = Hosts.checked(hosts, gpus_per_host, nics_per_host, scale_up_gbps, 1, gpu)
    hosts, nics, hosts_per_leaf = machines.count, machines.nics, whole_number(hosts_per_leaf, "hosts_per_leaf")
    ratio, core_ratio = parse_ratio(oversubscription), parse_ratio(core_oversubscription)
    link_gbps, latency_us = number(link_gbps, "link_gbps", positive=True), number(latency_us, "latency_us")
    sharp, rails = flag(sharp, "sharp"), nics if flag(rail_optimized, "rail_optimized") else 1
    leaves = -(-hosts // hosts_per_leaf) * rails
    leaf_ports = hosts_per_leaf * nics // rails
    spines = math.ceil(leaf_ports / ratio) if spines is None else whole_number(spines, "spines", least=0)
    pod_leaves = leaves if leaves_per_pod is None else whole_number(leaves_per_pod, "leaves_per_pod")
    pods = -(-leaves // pod_leaves)
    cores = 0
    if leaves_per_pod is not None:
        cores = math.ceil(pod_leaves / core_ratio) if cores_per_spine is None else cores_per_spine
        cores = whole_number(cores, "cores_per_spine")
    elif cores_per_spine is not None or core_ratio != 1:
        raise WorkbenchError("There is no core tier to size. Give leaves_per_pod to add one.")
    check_limit("nodes", machines.most_nodes + leaves + spines * (pods + cores), "clos")
    check_limit("links", hosts * nics + machines.most_inner_links + spines * (leaves + pods * cores), "clos")

    host_nodes, inner_links, nic_node = machines.build(latency_us)
    rates_gbps = {}
    host, nic = grid(hosts, nics)
    links = [cables(nic_node, names("leaf", host // hosts_per_leaf * rails + nic % rails), link_gbps, latency_us)]
    if spines:
        uplink_gbps = rates_gbps["leaf-spine"] = leaf_ports * link_gbps / ratio / spines
        leaf, plane = grid(leaves, spines)
        spine = names("spine", leaf // pod_leaves * spines + plane)
        links.append(cables(names("leaf", leaf), spine, uplink_gbps, latency_us))
        if cores:
            lower, core = grid(pods * spines, cores)
            core_gbps = rates_gbps["spine-core"] = pod_leaves * uplink_gbps / core_ratio / cores
            links.append(
                cables(names("spine", lower), names("core", lower % spines * cores + core), core_gbps, latency_us)
            )

    rack = host_nodes["host_number"].to_numpy() // hosts_per_leaf
    leaf, spine_number = np.arange(leaves), np.arange(pods * spines)
    nodes = [
        host_nodes.drop("host_number").with_columns(
            rack=names("rack", rack), pod=names("pod", rack * rails // pod_leaves)
        ),
        switches("leaf", 1, leaves, sharp).with_columns(
            rack=names("rack", leaf // rails), pod=names("pod", leaf // pod_leaves)
        ),
        switches("spine", 2, pods * spines, sharp).with_columns(pod=names("pod", spine_number // max(spines, 1))),
        switches("core", 3, spines * cores, sharp),
    ]
    return Fabric(
        pl.concat(nodes, how="diagonal"),
        pl.concat([*links, *inner_links], how="diagonal"),
        name="clos",
        network=network,
        warnings=[
            *machines.notices,
            *ratio_warnings(oversubscription),
            *ratio_warnings(core_oversubscription),
            *_unbuyable(rates_gbps, link_gbps),
        ],
    )


def _unbuyable(rates_gbps: dict[str, float], link_gbps: float) -> list[Notice]:
    """A notice for each tier whose rate, which follows from the ratio, is not one that cables are made in."""
    return [
        assumption(
            "unmade-rate",
            f"The {tier} links run at {gbps:.6g} Gb/s, and no such cable is made: clos sets rates to reach its ratio.",
            "wb.fat_tree builds from whole cables and real port counts.",
        )
        for tier, gbps in rates_gbps.items()
        if round(gbps, 6) not in (round(link_gbps, 6), *CABLE_RATES_GBPS)
    ]

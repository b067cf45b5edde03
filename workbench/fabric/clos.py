"""Builds two- and three-tier Clos fabrics."""

import math

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP, UNLIMITED_GBPS
from workbench.limits import check_limit
from workbench.units import number, parse_ratio, whole_number

DEFAULT_SCALE_UP_GBPS = 3600.0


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
    scale_up_gbps: float | None = None,
    rail_optimized: bool = False,
    sharp: bool = False,
    leaves_per_pod: int | None = None,
    cores_per_spine: int | None = None,
    core_oversubscription: float | str = 1,
) -> Fabric:
    """A leaf-spine fabric, with a core tier if `leaves_per_pod` is given.

    Args:
        hosts_per_leaf: Whole hosts under a leaf. With rails, such a group has one leaf per NIC.
        spines: Spines in each pod; every leaf has one cable to each. By default, as many as make those cables about
            as fast as `link_gbps`. 0 builds no spine tier: one leaf, or a rail-only fabric.
        oversubscription: A full leaf's downlink over its uplink capacity, as `3` or `"3:1"`. It sets the uplinks' rate.
        link_gbps: The rate of each NIC.
        latency_us: One-way delay of each cable and scale-up link.
        scale_up_gbps: Rate between each GPU and its host's scale-up switch, each way. 0 builds none.
        rail_optimized: Cable NIC k of every host in a group to that group's leaf k.
        sharp: Whether the switches can reduce in the network.
        cores_per_spine: Cores in each plane; spine k of every pod is cabled to all of plane k. By default, as many as
            make those cables about as fast as the spine's downlinks.
        core_oversubscription: A full pod's spine downlink over its uplink capacity.
    """
    hosts, hosts_per_leaf = whole_number(hosts, "hosts"), whole_number(hosts_per_leaf, "hosts_per_leaf")
    gpus, nics = whole_number(gpus_per_host, "gpus_per_host"), whole_number(nics_per_host, "nics_per_host")
    if max(gpus, nics) % min(gpus, nics):
        raise WorkbenchError(f"{gpus} GPUs cannot share {nics} NICs evenly. Make one count a multiple of the other.")
    ratio, core_ratio = parse_ratio(oversubscription), parse_ratio(core_oversubscription)
    link_gbps, latency_us = number(link_gbps, "link_gbps", positive=True), number(latency_us, "latency_us")
    if sharp not in (True, False) or rail_optimized not in (True, False):
        raise WorkbenchError(f"sharp and rail_optimized are True or False, not {sharp!r} and {rail_optimized!r}.")
    rails = nics if rail_optimized else 1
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
    check_limit("nodes", hosts * (gpus + (nics < gpus) * nics + (gpus > 1)) + leaves + spines * (pods + cores), "clos")
    check_limit("links", hosts * (nics + 2 * gpus * (gpus > 1)) + spines * (leaves + pods * cores), "clos")

    warnings = []
    if scale_up_gbps is None and gpus > 1:
        warnings.append(f"No scale_up_gbps was given: assumed {DEFAULT_SCALE_UP_GBPS:g} Gb/s per GPU, each way.")
    scale_up_gbps = number(DEFAULT_SCALE_UP_GBPS if scale_up_gbps is None else scale_up_gbps, "scale_up_gbps")
    host_nodes, inner_links, nic_node = _hosts(hosts, gpus, nics, scale_up_gbps, latency_us)
    host, nic = _grid(hosts, nics)
    links = [_cables(nic_node, _names("leaf", host // hosts_per_leaf * rails + nic % rails), link_gbps, latency_us)]
    if spines:
        uplink_gbps = leaf_ports * link_gbps / ratio / spines
        leaf, plane = _grid(leaves, spines)
        spine = _names("spine", leaf // pod_leaves * spines + plane)
        links.append(_cables(_names("leaf", leaf), spine, uplink_gbps, latency_us))
        if cores:
            lower, core = _grid(pods * spines, cores)
            core_gbps = pod_leaves * uplink_gbps / core_ratio / cores
            links.append(
                _cables(_names("spine", lower), _names("core", lower % spines * cores + core), core_gbps, latency_us)
            )

    rack = host_nodes["host_number"].to_numpy() // hosts_per_leaf
    leaf, spine_number = np.arange(leaves), np.arange(pods * spines)
    nodes = [
        host_nodes.drop("host_number").with_columns(
            rack=_names("rack", rack), pod=_names("pod", rack * rails // pod_leaves)
        ),
        _switches("leaf", 1, leaves, sharp).with_columns(
            rack=_names("rack", leaf // rails), pod=_names("pod", leaf // pod_leaves)
        ),
        _switches("spine", 2, pods * spines, sharp).with_columns(pod=_names("pod", spine_number // max(spines, 1))),
        _switches("core", 3, spines * cores, sharp),
    ]
    return Fabric(
        pl.concat(nodes, how="diagonal"),
        pl.concat([*links, *inner_links], how="diagonal"),
        name="clos",
        warnings=warnings,
    )


def _hosts(
    hosts: int, gpus: int, nics: int, scale_up_gbps: float, latency_us: float
) -> tuple[pl.DataFrame, list[pl.DataFrame], pl.Series]:
    """The nodes and inner links of all hosts, and the node behind each NIC's cable.

    A NIC is a node of its own only where GPUs share it; otherwise the cable starts at the GPU.
    """

    def parts(host: np.ndarray, names: pl.Series, kind: str) -> pl.DataFrame:
        table = pl.DataFrame({"node": names, "host": _names("host", host), "host_number": host})
        return table.with_columns(kind=pl.lit(kind), tier=pl.lit("host"), level=pl.lit(0, pl.Int64))

    host, gpu = _grid(hosts, gpus)
    gpu_node = _names("host", host) + _names(".gpu", gpu) if gpus > 1 else _names("host", host)
    nodes, links = [parts(host, gpu_node, "endpoint")], []
    nic_host, nic = _grid(hosts, nics)
    if nics < gpus:
        nic_node = _names("host", nic_host) + _names(".nic", nic)
        nodes.append(parts(nic_host, nic_node, "component"))
        links.append(_cables(gpu_node, nic_node[host * nics + gpu * nics // gpus], UNLIMITED_GBPS, 0.0))
    else:
        nic_node = gpu_node[nic_host * gpus + nic * gpus // nics]
    if gpus > 1 and scale_up_gbps:
        switch = _names("host", np.arange(hosts)) + ".scale_up"
        nodes.append(parts(np.arange(hosts), switch, "component"))
        links.append(_cables(gpu_node, switch[host], scale_up_gbps, latency_us).with_columns(tier=pl.lit(SCALE_UP)))
    return pl.concat(nodes), links, nic_node


def _grid(outer: int, inner: int) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.arange(outer * inner), inner)


def _names(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String)


def _switches(tier: str, level: int, count: int, sharp: bool) -> pl.DataFrame:
    return pl.DataFrame({"node": _names(tier, np.arange(count))}).with_columns(
        kind=pl.lit("switch"), tier=pl.lit(tier), level=pl.lit(level, pl.Int64), sharp=pl.lit(bool(sharp))
    )


def _cables(source: pl.Series, target: pl.Series, capacity_gbps: float, latency_us: float) -> pl.DataFrame:
    return pl.DataFrame({"source": source, "target": target}).with_columns(
        capacity_gbps=pl.lit(capacity_gbps, pl.Float64), latency_us=pl.lit(latency_us, pl.Float64)
    )

"""Builds dragonfly and dragonfly+ fabrics."""

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError
from workbench.fabric import building
from workbench.fabric.building import Hosts, grid, names
from workbench.fabric.core import Fabric
from workbench.fabric.recipes import keeps_recipe
from workbench.limits import check_limit
from workbench.wording import counted
from workbench.workload.training.gpus import Gpu


@keeps_recipe
def dragonfly(
    groups: int = 9,
    switches_per_group: int = 4,
    hosts_per_switch: int = 2,
    global_ports: int = 2,
    *,
    spines_per_group: int = 0,
    links_per_pair: int | None = None,
    hosts: int | None = None,
    switch_ports: int | None = None,
    link_gbps: float = 400,
    uplink_gbps: float | None = None,
    gpus_per_host: int = 1,
    nics_per_host: int | None = None,
    storage: int = 0,
    gpu: Gpu | str | None = None,
    scale_up_gbps: float | None = None,
    latency_us: float = 1,
    network: str = "infiniband",
) -> Fabric:
    """Groups of switches, with cables between every two groups.

    A dragonfly's group is a full mesh. With `spines_per_group` it is a dragonfly+: each leaf of a group is cabled to
    each of its spines, and the spines have the global ports.

    Args:
        groups: How many groups.
        switches_per_group: The switches of a group that have hosts.
        hosts_per_switch: Hosts on each of those, with all their NICs.
        global_ports: Ports to other groups on each switch, or in a dragonfly+ on each spine.
        spines_per_group: The spines of each group of a dragonfly+; 0 for a dragonfly.
        links_per_pair: Cables between each two groups. By default all global ports are cabled, as evenly as can be.
        hosts: Fewer hosts than there is room for; they fill the first switches.
        switch_ports: The ports of each switch, at `link_gbps`. By default, as many as the fullest one needs.
        link_gbps: The rate of each host cable.
        uplink_gbps: The rate between switches, if it is a multiple of `link_gbps`. Such a cable takes several ports.
        gpus_per_host: GPUs in a host.
        nics_per_host: NICs in a host. One for each GPU by default.
        storage: Storage servers, dealt over the groups and their switches. They are never ranks.
        gpu: As in `wb.fat_tree`. By default an H100, if a host has several GPUs.
        scale_up_gbps: Each GPU's scale-up rate, each way, in place of that of `gpu`. 0 builds no such links.
        latency_us: The one-way delay of each cable and scale-up link.
        network: What it is, which sets the default routing and transport: see `wb.Fabric`.

    Returns:
        The fabric. Each group is a `pod`, and the links between switches have the tiers `local` and `global`.

    >>> wb.dragonfly(groups=33, switches_per_group=8, hosts_per_switch=4, global_ports=4)
    <Fabric 'dragonfly' (infiniband): 1,056 endpoints on 1,056 hosts, 264 switches, 2,508 links>
    """
    groups, leaves = whole_number(groups, "groups"), whole_number(switches_per_group, "switches_per_group")
    spines, storage = (
        whole_number(spines_per_group, "spines_per_group", least=0),
        whole_number(storage, "storage", least=0),
    )
    per_switch = whole_number(hosts_per_switch, "hosts_per_switch")
    global_ports = whole_number(global_ports, "global_ports", least=0)
    link_gbps, latency_us = number(link_gbps, "link_gbps", positive=True), number(latency_us, "latency_us")
    uplink_gbps, _ = building.uplink_rate(link_gbps, uplink_gbps)
    room = groups * leaves * per_switch
    hosts = room if hosts is None else hosts
    machines = Hosts.checked(hosts, gpus_per_host, nics_per_host, scale_up_gbps, 1, gpu, assumes_gpu=gpus_per_host != 1)
    if machines.count > room:
        raise WorkbenchError(f"These switches hold {counted(room, 'host')}, not {machines.count:,}. Add groups.")
    gateways = spines or leaves
    local_links = leaves * spines if spines else leaves * (leaves - 1) // 2
    check_limit("nodes", machines.most_nodes + storage + groups * (leaves + spines), "This dragonfly")
    host_links = machines.count * machines.nics + machines.most_inner_links + storage
    check_limit("links", host_links + groups * (local_links + gateways * global_ports // 2), "This dragonfly")

    parts = machines.build(latency_us)
    nic_leaf = np.arange(len(parts.nic_node)) // machines.nics // per_switch
    turn, storage_group = np.divmod(np.arange(storage), groups)
    storage_leaf = storage_group * leaves + turn % leaves
    servers = building.storage_servers(storage)
    far_tier = "spine" if spines else "leaf"
    near, far = _global_cables(groups, gateways, global_ports, links_per_pair)
    links = [
        building.cables(parts.nic_node, names("leaf", nic_leaf), link_gbps, latency_us),
        building.cables(servers["node"], names("leaf", storage_leaf), link_gbps, latency_us),
        building.cables(*_local_cables(groups, leaves, spines), uplink_gbps, latency_us).with_columns(
            tier=pl.lit("local")
        ),
        building.cables(names(far_tier, near), names(far_tier, far), uplink_gbps, latency_us).with_columns(
            tier=pl.lit("global")
        ),
    ]
    cables = building.plugged_in(pl.concat(links, how="diagonal"), link_gbps)

    def under(nodes: pl.DataFrame, leaf: np.ndarray) -> pl.DataFrame:
        return nodes.with_columns(rack=names("rack", leaf), pod=names("group", leaf // leaves))

    leaf_nodes = under(building.switches("leaf", 1, groups * leaves, False), np.arange(groups * leaves))
    spine_nodes = building.switches("spine", 2, groups * spines, False).with_columns(
        pod=names("group", grid(groups, spines)[0])
    )
    switches = pl.concat([leaf_nodes, spine_nodes], how="diagonal")
    nodes = [
        under(parts.nodes.drop("host_number"), parts.nodes["host_number"].to_numpy() // per_switch),
        under(servers, storage_leaf),
        switches.with_columns(
            ports=pl.lit(_ports(cables, switches["node"], link_gbps, switch_ports), pl.Int64), port_gbps=link_gbps
        ),
    ]
    return Fabric(
        pl.concat(nodes, how="diagonal"),
        pl.concat([cables, *parts.links], how="diagonal"),
        name="dragonfly+" if spines else "dragonfly",
        network=network,
        warnings=[*machines.notices, *building.unmade_rate_warnings(link_gbps, uplink_gbps)],
    )


def _local_cables(groups: int, leaves: int, spines: int) -> tuple[pl.Series, pl.Series]:
    near, far = grid(leaves, spines) if spines else np.triu_indices(leaves, 1)
    group, cable = grid(groups, len(near))
    far_names = names("spine" if spines else "leaf", group * (spines or leaves) + far[cable])
    return names("leaf", group * leaves + near[cable]), far_names


def _global_cables(
    groups: int, gateways: int, global_ports: int, links_per_pair: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The switches at the two ends of each cable between groups. A group has `gateways` that take them in turn."""
    if groups == 1:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    ports = gateways * global_ports
    each, spare = divmod(ports, groups - 1)
    wanted = 1 if links_per_pair is None else whole_number(links_per_pair, "links_per_pair")
    if each < wanted:
        raise WorkbenchError(
            f"A group has {counted(ports, 'global port')}, too few for {counted(wanted, 'cable')} to each of "
            f"{counted(groups - 1, 'other group')}. Give fewer groups, or more global_ports."
        )
    if links_per_pair is not None:
        each, spare = wanted, 0
    first, second = np.triu_indices(groups, 1)
    apart = np.minimum(second - first, groups - (second - first))
    # Spare ports go to the nearest groups on either side, and an odd one to the group opposite.
    opposite = (spare % 2 == 1) & (second - first == groups // 2) & (first < groups // 2)
    count = each + (apart <= spare // 2) + opposite
    group = np.concatenate([first.repeat(count), second.repeat(count)])
    peer = np.roll(group, len(group) // 2)
    ends = pl.DataFrame({"group": group, "ahead": (peer - group) % groups}).with_row_index("end")
    turn = ends.select(pl.int_range(pl.len()).over("group", order_by=["ahead", "end"])).to_series().to_numpy()
    near, far = np.split(group * gateways + turn % gateways, 2)
    return near, far


def _ports(cables: pl.DataFrame, switches: pl.Series, port_gbps: float, switch_ports: int | None) -> int:
    """The port count of the switches, checked against what the fullest one needs."""
    ends = pl.concat(cables.select("capacity_gbps", node=end) for end in ("source", "target"))
    totals = ends.filter(pl.col("node").is_in(switches.implode())).group_by("node").agg(pl.sum("capacity_gbps"))
    needed = round(totals["capacity_gbps"].to_numpy().max() / port_gbps)
    if switch_ports is None:
        return needed
    if needed > whole_number(switch_ports, "switch_ports"):
        raise WorkbenchError(
            f"The fullest switch needs {needed} ports, and switch_ports is {switch_ports}. "
            "Give fewer hosts, switches in a group, or global ports."
        )
    return int(switch_ports)

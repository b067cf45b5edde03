"""Builds fat trees from a switch's port count, in whole cables."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from workbench.checks import flag, number, whole_number
from workbench.errors import WorkbenchError, choose
from workbench.fabric import building
from workbench.fabric.building import Hosts, grid, names
from workbench.fabric.core import Fabric
from workbench.fabric.recipes import keeps_recipe
from workbench.fabric.tiers import UpperTiers, most_downlinks, three_tiers, two_tiers, uplinks_for
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning
from workbench.units import format_ratio, parse_ratio, ratio_warnings
from workbench.wording import counted
from workbench.workload.training.gpus import Gpu

RAILS = ("optimized", "only", "none")
RACKS_PER_POD = 8  # NVIDIA's scalable unit of NVL72 racks.
MOST_PORTS = 4096


@keeps_recipe
def fat_tree(
    hosts: int = 128,
    switch_ports: int = 64,
    link_gbps: float = 400,
    gpus_per_host: int = 8,
    oversubscription: float | str = 1,
    rails: str = "optimized",
    planes: int = 1,
    hosts_per_domain: int = 1,
    *,
    tiers: int | None = None,
    core_oversubscription: float | str = 1,
    uplink_gbps: float | None = None,
    hosts_per_leaf: int | None = None,
    units_per_pod: int | None = None,
    nics_per_host: int | None = None,
    storage: int = 0,
    gpu: Gpu | str | None = None,
    scale_up_gbps: float | None = None,
    latency_us: float = 1,
    sharp: bool = False,
    network: str = "infiniband",
) -> Fabric:
    """A fat tree of one model of switch, in whole cables. No switch has more cables than its radix.

    Args:
        hosts: GPU hosts, or the compute trays of racks.
        switch_ports: The ports of each switch, at `link_gbps`: 128 for an SN5600 at 400 Gb/s.
        link_gbps: The rate of each host cable.
        gpus_per_host: GPUs in a host.
        oversubscription: The most that a leaf's downlink capacity may be over its uplinks', as `3` or `"3:1"`.
            It takes uplinks away and gives their ports to hosts. `fabric.summary()` has the ratio reached.
        rails: `"optimized"` cables NIC k of every host in a unit to that unit's leaf k. `"only"` also leaves the
            rails unjoined, as DeepSeek's planes are, so traffic changes rail inside a host. `"none"` puts whole hosts
            under a leaf.
        planes: Separate copies of the network. Each NIC has a cable of `link_gbps` into each; 2 is dual ToR.
        hosts_per_domain: Hosts that share a scale-up switch. 18 with 4 GPUs a host is an NVL72.
        tiers: 1, 2 or 3. By default the fewest that fit, but three for more than eight racks with leaves of their own.
        core_oversubscription: The same ratio at the spines, if there are three tiers.
        uplink_gbps: The rate between switches, if it is a multiple of `link_gbps`. Such a cable takes several ports.
        hosts_per_leaf: Hosts under a leaf, or in a unit of rails. By default, what the ports allow.
        units_per_pod: With three tiers, the leaves under one group of spines. By default, what the ports allow.
        nics_per_host: NICs in a host, and so rails. One for each GPU by default.
        storage: Storage servers, each with a cable into every separate network. They are never ranks.
        gpu: A name of `wb.gpu_preset`, or a `wb.Gpu`. It sets the scale-up links, and whether they can reduce (NVLS).
            By default an H100, or a GB200 where several hosts share a domain.
        scale_up_gbps: Each GPU's scale-up rate, each way, in place of that of `gpu`. 0 builds no such links.
        latency_us: The one-way delay of each cable and scale-up link.
        sharp: Whether the switches can reduce in the network.
        network: What it is, which sets the default routing and transport: see `wb.Fabric`.

    Returns:
        The fabric. Its nodes also have `gpu_model`, `ports`, `port_gbps`, `plane` and `rail`. Cables have port numbers.

    >>> wb.fat_tree(hosts=128, switch_ports=64)
    <Fabric 'rail-optimised fat tree' (infiniband): 1,024 endpoints on 128 hosts, 48 switches, 3,072 links>
    >>> wb.fat_tree(hosts=96, oversubscription="3:1").summary()["oversubscription"].drop_nulls().to_list()
    [3.0]
    """
    machines = Hosts.checked(
        hosts, gpus_per_host, nics_per_host, scale_up_gbps, hosts_per_domain, gpu, assumes_gpu=True
    )
    link_gbps, latency_us = number(link_gbps, "link_gbps", positive=True), number(latency_us, "latency_us")
    uplink_gbps, width = building.uplink_rate(link_gbps, uplink_gbps)
    spec = _Spec(
        machines,
        ports=whole_number(switch_ports, "switch_ports", least=2),
        width=width,
        ratio=parse_ratio(oversubscription),
        core_ratio=parse_ratio(core_oversubscription),
        rails=choose("optimized" if str(rails).lower() == "optimised" else rails, RAILS, "kind of rails"),
        planes=whole_number(planes, "planes"),
        storage=whole_number(storage, "storage", least=0),
        tiers=None if tiers is None else whole_number(tiers, "tiers"),
        hosts_per_leaf=None if hosts_per_leaf is None else whole_number(hosts_per_leaf, "hosts_per_leaf"),
        units_per_pod=None if units_per_pod is None else whole_number(units_per_pod, "units_per_pod"),
    )
    spec.check()
    leaves = _leaves(spec)
    upper = _upper_tiers(spec, leaves)
    between_switches = int(upper.leaf_spine.cables.sum() + upper.spine_core.cables.sum())
    check_limit("links", spec.host_side_links + spec.networks * between_switches, "This fat tree")

    switch_nodes, numbers = _switches(spec, leaves, upper, flag(sharp, "sharp"))
    parts = machines.build(latency_us)
    links = [building.cables(*ends, link_gbps, latency_us) for ends in _downlinks(spec, leaves, parts, numbers["leaf"])]
    for lower, above, bundles in (("leaf", "spine", upper.leaf_spine), ("spine", "core", upper.spine_core)):
        sources = names(lower, numbers[lower][:, bundles.lower.repeat(bundles.cables)].ravel())
        targets = names(above, numbers[above][:, bundles.upper.repeat(bundles.cables)].ravel())
        links.append(building.cables(sources, targets, uplink_gbps, latency_us))
    nodes = [
        _placed(parts.nodes, "host_number", leaves.host_leaf, leaves, upper),
        _placed(building.storage_servers(spec.storage).with_row_index(), "index", leaves.storage_leaf, leaves, upper),
        switch_nodes.with_columns(ports=pl.lit(spec.ports, pl.Int64), port_gbps=link_gbps),
    ]
    warnings = [
        *machines.notices,
        *building.unmade_rate_warnings(link_gbps, uplink_gbps),
        *ratio_warnings(oversubscription),
        *ratio_warnings(core_oversubscription),
        *_ratio_notes(spec, leaves, upper),
        *_forced_tier(spec, leaves, upper),
    ]
    all_links = pl.concat([building.plugged_in(pl.concat(links), link_gbps), *parts.links], how="diagonal")
    return Fabric(pl.concat(nodes, how="diagonal"), all_links, name=spec.name, network=network, warnings=warnings)


@dataclass(frozen=True)
class _Spec:
    """The checked arguments. A network is a plane, or with rails only, one rail of a plane."""

    hosts: Hosts
    ports: int
    width: int  # The ports that a cable between switches takes.
    ratio: float
    core_ratio: float
    rails: str
    planes: int
    storage: int
    tiers: int | None
    hosts_per_leaf: int | None
    units_per_pod: int | None

    @property
    def networks(self) -> int:
        return self.planes * (self.hosts.nics if self.rails == "only" else 1)

    @property
    def leaves_per_unit(self) -> int:
        return self.hosts.nics if self.rails == "optimized" else 1

    @property
    def cables_per_host(self) -> int:
        """From one host to one leaf."""
        return self.hosts.nics if self.rails == "none" else 1

    @property
    def host_side_links(self) -> int:
        cables = self.hosts.count * self.hosts.nics * self.planes + self.storage * self.networks
        return cables + self.hosts.most_inner_links

    @property
    def name(self) -> str:
        kinds = {"optimized": "rail-optimised fat tree", "only": "rail-only fat tree", "none": "fat tree"}
        kind = kinds[self.rails if self.hosts.nics > 1 else "none"]
        return kind if self.planes == 1 else f"{self.planes}-plane {kind}"

    def check(self) -> None:
        if self.ports > MOST_PORTS:
            raise WorkbenchError(
                f"switch_ports is {self.ports:,}, more than any switch has. Give at most {MOST_PORTS}."
            )
        if self.tiers not in (None, 1, 2, 3):
            raise WorkbenchError(f"tiers is 1, 2 or 3, not {self.tiers}.")
        check_limit("nodes", self.hosts.most_nodes + self.storage, "This fat tree")
        check_limit("links", self.host_side_links, "This fat tree")


@dataclass(frozen=True)
class _Leaves:
    """The leaves of one network, unit by unit. Those of the storage come last."""

    down: int  # The downlinks that a full one has.
    uplinks: int
    unit: np.ndarray
    rail: np.ndarray
    host_leaf: np.ndarray  # Per host: the leaf of its first NIC.
    storage_leaf: np.ndarray
    fullest: int  # The most downlinks that any has.


def _leaves(spec: _Spec) -> _Leaves:
    hosts, per_unit = spec.hosts.count, spec.leaves_per_unit
    cables = hosts * spec.cables_per_host
    needed = cables * per_unit + spec.storage
    left_open = spec.tiers is None and per_unit == 1 and (spec.hosts_per_leaf or hosts) >= hosts
    if spec.tiers == 1 or (left_open and needed <= spec.ports):
        if needed > spec.ports:
            raise WorkbenchError(f"One switch has {spec.ports} ports, not the {needed:,} needed. Leave tiers out.")
        alone = np.zeros(1, np.int64)
        return _Leaves(needed, 0, alone, alone, alone.repeat(hosts), alone.repeat(spec.storage), needed)
    down = _downlinks_of_leaf(spec, cables)
    compute_leaves = -(-cables // down) * per_unit
    unit, rail = np.divmod(np.arange(compute_leaves + -(-spec.storage // down)), per_unit)
    host_leaf = np.arange(hosts) * spec.cables_per_host // down * per_unit
    storage_leaf = compute_leaves + np.arange(spec.storage) // down
    fullest = min(down, max(cables, spec.storage))
    return _Leaves(down, uplinks_for(down, spec.ratio, spec.width), unit, rail, host_leaf, storage_leaf, fullest)


def _downlinks_of_leaf(spec: _Spec, cables: int) -> int:
    """Whole scale-up domains if one fits, or else whole hosts. A taper then spreads them, to need fewer uplinks."""
    most = most_downlinks(spec.ports, spec.ratio, spec.width)
    if not most:
        raise WorkbenchError(
            f"{spec.ports} ports leave no room for a host and its uplinks at {format_ratio(spec.ratio)}. "
            "Give more switch_ports, or more oversubscription."
        )
    if spec.hosts_per_leaf is not None:
        if spec.hosts_per_leaf * spec.cables_per_host > most:
            raise WorkbenchError(
                f"A leaf of {spec.ports} ports holds {counted(most // spec.cables_per_host, 'host')} at "
                f"{format_ratio(spec.ratio)}, not {spec.hosts_per_leaf}. Lower hosts_per_leaf, or leave it out."
            )
        return spec.hosts_per_leaf * spec.cables_per_host
    step = next(s for s in (spec.cables_per_host * spec.hosts.per_domain, spec.cables_per_host, 1) if s <= most)
    sizes = range(step, most + 1, step)
    if spec.ratio <= 1:
        return sizes[-1]
    units = -(-cables // sizes[-1])
    roomy = [size for size in sizes if size * units >= cables]
    return min(roomy, key=lambda size: (uplinks_for(size, spec.ratio, spec.width), -size))


def _upper_tiers(spec: _Spec, leaves: _Leaves) -> UpperTiers:
    count, ports = len(leaves.rail), spec.ports // spec.width
    if not leaves.uplinks:
        return UpperTiers(np.zeros(1, np.int64))
    units_per_pod = spec.units_per_pod
    # Racks that each have their own leaves follow NVIDIA's design, while a core can reach all its groups of spines.
    by_racks = spec.hosts.per_domain > 1 and spec.rails == "optimized" and leaves.down == spec.hosts.per_domain
    fits = most_downlinks(ports, spec.core_ratio) >= RACKS_PER_POD and count <= RACKS_PER_POD * ports
    if units_per_pod is None and by_racks and fits and spec.tiers != 2:
        units_per_pod = RACKS_PER_POD
    several_pods = units_per_pod is not None and leaves.unit[leaves.host_leaf[-1]] >= units_per_pod
    if spec.tiers == 3 or (spec.tiers is None and (count > ports or several_pods)):
        return three_tiers(leaves.rail, leaves.uplinks, ports, spec.core_ratio, units_per_pod, equal=spec.ratio <= 1)
    if count > ports:
        raise WorkbenchError(f"Two tiers hold {ports} leaves, and this fabric needs {count:,}. Leave tiers out.")
    return two_tiers(count, leaves.uplinks, ports, equal=spec.ratio <= 1)


def _switches(
    spec: _Spec, leaves: _Leaves, upper: UpperTiers, sharp: bool
) -> tuple[pl.DataFrame, dict[str, np.ndarray]]:
    """The switches of all networks, numbered so that those of a unit or a pod are together.

    Each tier's numbers have a row per network and a column per switch of that network.
    """
    leaf_rail = leaves.rail.copy() if spec.rails == "optimized" and leaves.uplinks else np.full(len(leaves.rail), -1)
    leaf_rail[leaves.storage_leaf] = -1
    spine_rail = upper.spine_rail if spec.rails == "optimized" else np.full(len(upper.spine_rail), -1)
    tables, numbers = [], {}
    for level, tier, block, pod, rail in (
        (1, "leaf", leaves.unit, upper.leaf_pod, leaf_rail),
        (2, "spine", upper.spine_pod, upper.spine_pod, spine_rail),
        (3, "core", np.zeros(upper.cores, np.int64), None, np.full(upper.cores, -1)),
    ):
        network, switch = grid(spec.networks, len(block))
        order = np.argsort(block[switch], kind="stable")
        numbers[tier] = np.argsort(order).reshape(spec.networks, -1)
        network, switch = network[order], switch[order]
        plane, own_rail = np.divmod(network, spec.networks // spec.planes)
        table = building.switches(tier, level, len(order), sharp).with_columns(
            plane=plane, rail=pl.Series(own_rail if spec.rails == "only" else rail[switch]).replace(-1, None)
        )
        if pod is not None:
            table = table.with_columns(pod=names("pod", pod[switch]))
        tables.append(table.with_columns(rack=names("rack", block[switch])) if level == 1 else table)
    return pl.concat(tables, how="diagonal"), numbers


def _downlinks(
    spec: _Spec, leaves: _Leaves, parts: building.HostParts, leaf_number: np.ndarray
) -> list[tuple[pl.Series, pl.Series]]:
    """The two ends of the hosts' cables, and of the storage servers'."""
    port, plane = grid(len(parts.nic_node), spec.planes)
    host, nic = np.divmod(port, spec.hosts.nics)
    network = plane * spec.hosts.nics + nic if spec.rails == "only" else plane
    if spec.rails == "none":
        leaf = port // leaves.down
    elif spec.rails == "optimized" and leaves.uplinks:
        leaf = leaves.host_leaf[host] + nic
    else:
        leaf = leaves.host_leaf[host]
    server, server_network = grid(spec.storage, spec.networks)
    return [
        (parts.nic_node[port], names("leaf", leaf_number[network, leaf])),
        (names("storage", server), names("leaf", leaf_number[server_network, leaves.storage_leaf[server]])),
    ]


def _placed(nodes: pl.DataFrame, index: str, leaf_of: np.ndarray, leaves: _Leaves, upper: UpperTiers) -> pl.DataFrame:
    """Nodes with the rack and pod of their machine's leaf."""
    leaf = leaf_of[nodes[index].to_numpy()]
    return nodes.drop(index).with_columns(rack=names("rack", leaves.unit[leaf]), pod=names("pod", upper.leaf_pod[leaf]))


def _ratio_notes(spec: _Spec, leaves: _Leaves, upper: UpperTiers) -> list[Notice]:
    """Where whole cables give another ratio than the one asked for."""
    notes = []
    if spec.ratio != 1 and not leaves.uplinks:
        notes.append(assumption("idle-ratio", "One switch holds each network, so oversubscription has no effect."))
    elif spec.ratio != 1:
        reached = leaves.fullest / leaves.uplinks / spec.width
        if format_ratio(reached) != format_ratio(spec.ratio):
            text = (
                f"Whole cables give {format_ratio(reached)} at the fullest leaf, not {format_ratio(spec.ratio)}: "
                f"it has {leaves.fullest} down and {leaves.uplinks} up."
            )
            notes.append(assumption("whole-cables", text))
    if spec.core_ratio != 1 and not upper.cores:
        text = "There is no core tier, so core_oversubscription has no effect."
        notes.append(warning("idle-core-ratio", text, "Give tiers=3 to add one."))
    elif spec.core_ratio != 1:
        down = np.bincount(upper.leaf_spine.upper, upper.leaf_spine.cables)
        at_spine = format_ratio((down / np.bincount(upper.spine_core.lower, upper.spine_core.cables)).max())
        if at_spine != format_ratio(spec.core_ratio):
            text = f"Whole cables give {at_spine} at the fullest spine, not {format_ratio(spec.core_ratio)}."
            notes.append(assumption("whole-cables", text))
    return notes


def _forced_tier(spec: _Spec, leaves: _Leaves, upper: UpperTiers) -> list[Notice]:
    """A warning if the hosts alone would need fewer tiers."""
    if not spec.storage:
        return []
    bare = replace(spec, storage=0)
    bare_leaves = _leaves(bare)
    tiers, switches = _size(leaves, upper)
    bare_tiers, bare_switches = _size(bare_leaves, _upper_tiers(bare, bare_leaves))
    if tiers == bare_tiers:
        return []
    if upper.cores:
        units = (spec.ports // spec.width - len(np.unique(leaves.storage_leaf))) // spec.leaves_per_unit
        most_hosts = units * leaves.down // spec.cables_per_host
    else:
        most_hosts = (spec.ports - spec.storage) // spec.cables_per_host
    fewer = f"build at most {counted(most_hosts, 'host')}, " if most_hosts > 0 else ""
    text = (
        f"The storage forced a {'core' if upper.cores else 'spine'} tier: the fabric has "
        f"{counted(spec.networks * switches, 'switch')}, and would have {spec.networks * bare_switches:,} without its "
        f"{counted(spec.storage, 'storage server')}. To avoid that, {fewer}use switches with more ports, or give the "
        "storage a network of its own."
    )
    return [warning("storage-forced-tier", text, "storage=0 leaves it out.")]


def _size(leaves: _Leaves, upper: UpperTiers) -> tuple[int, int]:
    """The tiers and the switches of one network."""
    counts = len(leaves.unit), len(upper.spine_pod), upper.cores
    return sum(count > 0 for count in counts), sum(counts)

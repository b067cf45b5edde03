"""The designs that `choose_fabric` considers: each family, from each of a catalog's switches, at each taper."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.dragonfly import dragonfly
from workbench.fabric.fat_tree import RACKS_PER_POD, fat_tree
from workbench.formats.catalog import Catalog, Switch
from workbench.notices import Notice, warning
from workbench.studies.design.bill import priced_parts
from workbench.studies.design.trials import Option
from workbench.units import format_ratio
from workbench.workload.training.gpus import Gpu


class Family(NamedTuple):
    rails: str | None  # As `fat_tree` takes it; None for a dragonfly.
    planes: int
    meaning: str


FAMILIES = {
    "rail-optimised": Family(
        "optimized", 1, "A fat tree in which GPU k of every host in a unit is cabled to the same leaf switch."
    ),
    "rail-only": Family(
        "only", 1, "A separate network for GPU k of all hosts. Traffic changes network over the hosts' own links."
    ),
    "fat tree": Family("none", 1, "Whole hosts stand under a leaf switch, and spine switches join the leaves."),
    "dual-plane": Family(
        "optimized", 2, "Two separate rail-optimised networks. Each NIC has a cable of half its rate into each."
    ),
    "dragonfly": Family(None, 1, "Groups of switches that are cabled to one another, with cables between all groups."),
    "dragonfly+": Family(None, 1, "Groups of leaf and spine switches, whose spines are cabled to the other groups."),
}


@dataclass(frozen=True)
class Need:
    """What every design must connect."""

    hosts: int
    gpus_per_host: int
    nics_per_host: int
    hosts_per_domain: int
    scale_up_gbps: float | None
    storage: int
    latency_us: float
    gpu: Gpu | str | None

    def suits(self, family: str) -> bool:
        """One NIC makes no rails, and only trees are built of racks that share a scale-up switch."""
        if FAMILIES[family].rails is None:
            return self.hosts_per_domain == 1
        return self.nics_per_host > 1 or not family.startswith("rail")

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that differ from the builders' defaults."""
        usual = {"nics_per_host": self.gpus_per_host, "hosts_per_domain": 1, "storage": 0, "latency_us": 1}
        return {name: value for name, value in vars(self).items() if value != usual.get(name)}


@dataclass(frozen=True, eq=False)
class BuildPlan(Option):
    """A design that can be built and bought. It holds no fabric, since a hundred large ones would fill the memory."""

    family: str
    switch: str
    nic_gbps: float
    builder: Callable[..., Fabric]
    arguments: dict[str, Any]
    figures: dict[str, Any]  # Its columns of `choice.candidates`.
    leaf_cables: int  # From the hosts to the fullest leaf.

    @property
    def network(self) -> str:
        return self.arguments["network"]

    @property
    def planes(self) -> int:
        return FAMILIES[self.family].planes

    @property
    def kind(self) -> tuple[str, str, float]:
        return self.family, self.switch, self.nic_gbps

    @property
    def tapered_by(self) -> set[str]:
        """Tells more hosts to a leaf from empty ports, and both from a thinner core."""
        return {"hosts_per_leaf", "core_oversubscription"} & set(self.arguments)

    @property
    def shape(self) -> tuple:
        """Designs of one shape differ only in how many cables one tier has."""
        return self.kind, self.leaf_cables, self.figures["tiers"], *self.tapered_by

    def outdoes(self, other: "BuildPlan") -> bool:
        """Whether it is a full one of the same kind, or has the same shape and no fewer cables."""
        if self.shape == other.shape:
            return self.oversubscription <= other.oversubscription
        return self.kind == other.kind and self.oversubscription <= 1

    @property
    def code(self) -> str:
        arguments = (
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={'wb.' * isinstance(value, Gpu)}{value!r}"
            for name, value in self.arguments.items()
        )
        return f"wb.{self.builder.__name__}({', '.join(arguments)})"

    def build(self) -> Fabric:
        return self.builder(**self.arguments)


def blueprints(
    need: Need,
    catalog: Catalog,
    kinds: list[tuple[float, str, Switch]],
    tapers: list[float],
    bar: Any,
) -> tuple[list[BuildPlan], list[Notice]]:
    """The distinct designs, cheapest first; and a warning for each family and switch that gives none.

    A kind is a NIC's rate, a family and a switch. `bar` counts them.
    """
    has_several_rates = len({gbps for gbps, _, _ in kinds}) > 1
    found: list[BuildPlan] = []
    refusals: list[Notice] = []
    seen: set[tuple] = set()
    for nic_gbps, family, switch in kinds:
        bar.update()
        label = f"{family}, {switch.name}" + (f", {nic_gbps:g}G" if has_several_rates else "")
        builder: Callable[..., Fabric] = fat_tree if FAMILIES[family].rails else dragonfly
        variants, errors = _variants(need, family, switch, nic_gbps, tapers), []
        for arguments in variants:
            try:
                fabric = builder(**arguments)
                cabling = (switch.name, nic_gbps, fabric.links["source", "target"].hash_rows().sum())
                if cabling in seen:
                    continue
                bill = priced_parts(fabric, catalog, switch.name)
            except WorkbenchError as error:
                errors.append(error)
                continue
            seen.add(cabling)
            taper, figures, down = _measured(fabric, bill)
            option = (f"{label}, {taper}", figures["cost"], float(bill["watts"].sum()), figures["oversubscription"])
            found.append(BuildPlan(*option, family, switch.name, nic_gbps, builder, arguments, figures, down))
        if errors and len(errors) == len(variants):
            refusals.append(warning("no-such-design", f"No design is {label}: {errors[0]}"))
    by_name: dict[str, BuildPlan] = {}
    for design in sorted(found, key=lambda design: round(design.cost, 2)):
        by_name.setdefault(design.name, design)
    return list(by_name.values()), refusals


def _ports_at(switch: Switch, link_gbps: float, *, may_run_slower: bool) -> int:
    """0 if it has no such ports. Halving a NIC gains nothing where each half takes a whole faster port."""
    rates = [gbps for gbps in switch.ports if gbps == link_gbps or (may_run_slower and gbps > link_gbps)]
    return switch.ports[min(rates)] if rates else 0


def _variants(need: Need, family: str, switch: Switch, nic_gbps: float, tapers: list[float]) -> list[dict[str, Any]]:
    """The builder's arguments for each design of one family and switch."""
    rails, planes, _ = FAMILIES[family]
    if not (ports := _ports_at(switch, nic_gbps / planes, may_run_slower=planes == 1)):
        return []
    if rails is None:
        shapes = _dragonflies(need, ports, tapers, has_spines=family == "dragonfly+")
    else:
        shapes = _trees(need, ports, tapers, rails, planes)
    of_switch = {"switch_ports": ports, "link_gbps": nic_gbps / planes, "network": switch.network}
    return [need.arguments | of_switch | shape for shape in shapes]


def _trees(need: Need, ports: int, tapers: list[float], rails: str, planes: int) -> Iterator[dict[str, Any]]:
    kind: dict[str, Any] = {"rails": rails} | ({"planes": planes} if planes > 1 else {})
    hosts_per_leaf = ports // 2 // (need.nics_per_host if rails == "none" else 1)
    if hosts_per_leaf >= need.hosts_per_domain:
        hosts_per_leaf -= hosts_per_leaf % need.hosts_per_domain
    for ratio in tapers:
        yield kind | {"oversubscription": ratio}
        if ratio > 1:
            # Leaves that keep the hosts of a full fabric leave ports empty, but jobs line up with them.
            yield kind | {"oversubscription": ratio, "hosts_per_leaf": hosts_per_leaf}
            if _needs_cores(need, ports, rails):
                yield kind | {"core_oversubscription": ratio, "tiers": 3}


def _needs_cores(need: Need, ports: int, rails: str) -> bool:
    cables = need.hosts * (1 if rails == "only" else need.nics_per_host) + need.storage
    has_pods_of_racks = need.hosts_per_domain > 1 and need.hosts > RACKS_PER_POD * need.hosts_per_domain
    return has_pods_of_racks or cables > ports * (ports // 2)


def _dragonflies(need: Need, ports: int, tapers: list[float], *, has_spines: bool) -> Iterator[dict[str, Any]]:
    """The balanced form, in the fewest groups: hosts take a quarter of a switch's ports, or half of a leaf's."""
    hosts_per_switch = ports // (2 if has_spines else 4) // need.nics_per_host
    if not hosts_per_switch or (switches := math.ceil(need.hosts / hosts_per_switch)) < 4:
        return
    groups = max(2, math.ceil(switches / (ports // 2)))
    in_group, down = math.ceil(switches / groups), hosts_per_switch * need.nics_per_host
    spines = min(down, ports - down - math.ceil(need.storage / switches)) if has_spines else 0
    shape = {"groups": groups, "switches_per_group": in_group, "hosts_per_switch": hosts_per_switch}
    for ratio in tapers:
        global_ports = math.ceil((in_group if has_spines else down) / ratio)
        yield shape | {"global_ports": global_ports} | ({"spines_per_group": spines} if has_spines else {})


def _measured(fabric: Fabric, bill: pl.DataFrame) -> tuple[str, dict[str, Any], int]:
    """The taper in words, the design's figures, and the host cables of the fullest leaf."""
    cables = fabric.links.filter(~pl.col("internal"))
    at_hosts = cables.filter(tier="host-leaf")
    down = at_hosts.group_by("target").len()["len"].to_numpy().max()
    upper = cables.filter(pl.col("tier").is_in(["leaf-spine", "spine-core", "local", "global"]))
    tier_gbps = dict(upper.group_by("tier", maintain_order=True).agg(pl.sum("capacity_gbps")).rows())
    tiers: int | None = 1
    ratio, taper = 1.0, "no uplinks"
    if "global" in tier_gbps:
        tiers, ratio = None, at_hosts["capacity_gbps"].sum() / (2 * tier_gbps["global"])
        taper = f"{format_ratio(ratio)} between groups"
    elif tier_gbps:
        up = upper.filter(source=at_hosts["target"][0]).height
        tiers, ratio = len(tier_gbps) + 1, down / up
        taper = f"{format_ratio(ratio)} ({down} down, {up} up)"
        if (core_ratio := tier_gbps["leaf-spine"] / tier_gbps.get("spine-core", math.inf)) > 1:
            ratio, taper = ratio * core_ratio, f"{taper}, {format_ratio(core_ratio)} at the core"
    switches = bill.filter(kind="switch")
    figures = {
        "tiers": tiers,
        "oversubscription": float(ratio),
        "switches": switches["count"].sum(),
        "cables": bill.filter(kind="cable")["count"].sum(),
        "rack_units": switches["rack_units"].sum() if switches["rack_units"].count() else None,
        "watts": bill["watts"].sum() if switches["watts"].count() else None,
        "cost": bill["price"].sum(),
    }
    return taper, figures, int(down)

"""Expands an ONEx topology's groups and profiles into a row per switch."""

import numpy as np
import polars as pl

from workbench.formats.documents import as_list
from workbench.formats.onex.findings import Findings
from workbench.formats.onex.schema_fabric import (
    ROUTING_OF_ECMP_MODE,
    Oversubscription,
    PodProfile,
    Topology,
    TorProfile,
    Tors,
)
from workbench.limits import check_limit

LEVEL_OF_TIER = {"host": 0, "tor": 1, "pod": 2, "spine": 3}

# A kind is a group of switches with the same settings. `sizing` says which hosts a ToR's uplinks are sized for.
_KINDS = pl.Schema(
    {
        "tier": pl.String(),
        "uplink_mode": pl.String(),
        "downlink_mode": pl.String(),
        "qos_profile": pl.String(),
        "ratio": pl.Float64(),
        "sizing": pl.String(),
        "host_capacity": pl.Int64(),
        "tor_profile": pl.String(),
    }
)


def switch_name(tier: str, pod: int, index: int) -> str:
    """ONEx's name for a switch. Pods and switches count from 1."""
    if tier == "spine":
        return f"Spine Switch {index}"
    return f"{'Pod' if tier == 'pod' else 'ToR'} Switch {pod}.{index}"


def switch_table(topology: Topology, rack_by_default: bool, findings: Findings) -> pl.DataFrame:
    """ToRs, pod switches and spines: `node`, `pod_number`, `index` (in its pod or tier), `plane` and its settings."""
    profiles: dict[str | None, PodProfile] = {profile.name: profile for profile in topology.pod_profiles}
    profiles[None] = PodProfile()
    tor_profiles = {profile.name: profile for profile in (*topology.rack_profiles, *topology.tor_profiles)}
    tor_profiles[None] = TorProfile()
    tor_groups = {name: _tor_groups(profile, rack_by_default) for name, profile in profiles.items()}
    planes = topology.parallel_fabric_count
    spines = [*as_list(topology.spine), *topology.spines]

    # An unknown profile is a fault already; the default stands in for it so that other faults can be found.
    pod_groups = [
        (pods.count, [name if name in profiles else None for name in as_list(pods.pod_profile_name)] or [None])
        for pods in topology.pods
    ]
    _check_size(pod_groups, profiles, tor_groups, planes, sum(group.count for group in spines), findings.source)
    numbers = {name: number for number, name in enumerate(profiles)}
    pod_profile = _dealt([(count, [numbers[name] for name in names]) for count, names in pod_groups], findings)
    pods = pl.DataFrame({"profile": pod_profile}).with_row_index("pod_number", 1)

    kinds = [_tor_kind(profile) for profile in tor_profiles.values()]
    tor_kind = {name: number for number, name in enumerate(tor_profiles)}
    members = []
    for name, profile in profiles.items():
        if numbers[name] not in pod_profile:
            continue
        groups = [
            (group.count, [tor_kind.get(name, tor_kind[None]) for name in group.profile_names] or [tor_kind[None]])
            for group in tor_groups[name]
        ]
        kinds.append(_pod_switch_kind(profile))
        pod_switches = np.full(profile.pod_switch.count, len(kinds) - 1)
        for members_of_tier in (_members(_dealt(groups, findings), 1), _members(pod_switches, planes)):
            members.append(members_of_tier.with_columns(profile=pl.lit(numbers[name], pl.Int64)))

    spine_kinds = _dealt([(group.count, [len(kinds) + number]) for number, group in enumerate(spines)], findings)
    kinds += [
        {"tier": "spine", "downlink_mode": group.downlink_ecmp_mode, "qos_profile": group.qos_profile_name}
        for group in spines
    ]
    tiers = [_members(spine_kinds, planes).with_columns(pod_number=pl.lit(0, pl.UInt32))]
    if members:
        tiers.append(pods.join(pl.concat(members), on="profile").drop("profile"))
    return _named(pl.concat(tiers, how="diagonal"), pl.DataFrame(kinds, schema=_KINDS))


def _tor_groups(profile: PodProfile, rack_by_default: bool) -> list[Tors]:
    return [*as_list(profile.rack), *profile.racks, *profile.tors] or ([Tors()] if rack_by_default else [])


def _check_size(
    pod_groups: list[tuple[int, list[str | None]]],
    profiles: dict[str | None, PodProfile],
    tor_groups: dict[str | None, list[Tors]],
    planes: int,
    spines_per_plane: int,
    source: str,
) -> None:
    nodes, links = spines_per_plane * planes, 0
    tors = {name: sum(group.count for group in groups) for name, groups in tor_groups.items()}
    for count, names in pod_groups:
        for turn, name in enumerate(names):
            pods = len(range(turn, count, len(names)))
            pod_switches = profiles[name].pod_switch.count * planes
            nodes += pods * max(tors[name] + pod_switches, 1)
            links += pods * pod_switches * (tors[name] + spines_per_plane)
    check_limit("nodes", nodes, f"The fabric of {source}")
    check_limit("links", links, f"The fabric of {source}")


def _dealt(groups: list[tuple[int, list[int]]], findings: Findings) -> np.ndarray:
    """A profile for each member of each group, given the group's count and the profiles that it names."""
    if any(len(profiles) not in (1, count) for count, profiles in groups):
        findings.warn(
            "profile-turns",
            "A list of profile names is neither one name nor a name per member, so its names take turns.",
        )
    dealt = [np.array(profiles)[np.arange(count) % len(profiles)] for count, profiles in groups]
    return np.concatenate([np.zeros(0, np.int64), *dealt])


def _members(kinds: np.ndarray, planes: int) -> pl.DataFrame:
    """One switch of each of `kinds` in every plane, numbered on across planes."""
    plane, position = np.divmod(np.arange(len(kinds) * planes), max(len(kinds), 1))
    return pl.DataFrame({"kind": kinds[position], "plane": plane}).with_row_index("index", 1)


def _tor_kind(profile: TorProfile) -> dict[str, object]:
    written = profile.tor_to_pod_oversubscription
    sizing: dict[str, object] = {"ratio": written, "host_capacity": 1}
    if isinstance(written, Oversubscription):
        sizing = {"ratio": written.ratio, "sizing": written.mode, "host_capacity": written.host_capacity}
    return {
        "tier": "tor",
        "uplink_mode": profile.uplink_ecmp_mode or profile.tor_uplink_ecmp_mode,
        "downlink_mode": profile.tor_downlink_ecmp_mode,
        "qos_profile": profile.qos_profile_name or profile.tor_qos_profile_name,
        "tor_profile": profile.name,
        **sizing,
    }


def _pod_switch_kind(profile: PodProfile) -> dict[str, object]:
    switch = profile.pod_switch
    return {
        "tier": "pod",
        "uplink_mode": switch.uplink_ecmp_mode,
        "downlink_mode": switch.downlink_ecmp_mode,
        "qos_profile": switch.qos_profile_name,
        "ratio": profile.pod_to_spine_oversubscription or switch.pod_to_spine_oversubscription or 1.0,
    }


def _named(switches: pl.DataFrame, kinds: pl.DataFrame) -> pl.DataFrame:
    spine = pl.col("tier") == "spine"
    number = pl.when(spine).then(pl.format("{}", "index")).otherwise(pl.format("{}.{}", "pod_number", "index"))
    word = pl.col("tier").replace({"tor": "ToR", "pod": "Pod", "spine": "Spine"})
    return (
        switches.hstack(kinds[switches["kind"]])
        .with_columns(
            pl.col("uplink_mode", "downlink_mode").replace(ROUTING_OF_ECMP_MODE),
            node=word + " Switch " + number,
            link_prefix="Link " + word.str.head(1) + "." + number + "/",
            level=pl.col("tier").replace_strict(LEVEL_OF_TIER, return_dtype=pl.Int64),
        )
        .drop("kind")
        .sort("level", "pod_number", "index")
    )

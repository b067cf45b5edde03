"""Checks an ONEx document's shape, and that each name it uses is declared once."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.formats.documents import as_list
from workbench.formats.onex.findings import Findings
from workbench.formats.onex.schema import Config
from workbench.formats.onex.schema_base import Choice, Section
from workbench.formats.onex.schema_fabric import FabricSection
from workbench.formats.onex.schema_traffic import Dataflow
from workbench.formats.validation import KeyPath, format_path

# The makers' README writes these keys at the top level, and people paste from it.
_HOME_OF_KEY = dict.fromkeys(FabricSection.model_fields, "fabric") | dict.fromkeys(Dataflow.model_fields, "dataflow")
TOP_LEVEL_KEYS = (*Config.model_fields, *_HOME_OF_KEY)

_DECLARED_BY = {
    "hosts": "host",
    "pod_profiles": "pod profile",
    "tor_profiles": "ToR profile",
    "rack_profiles": "ToR profile",
    "qos_profiles": "QoS profile",
    "layer1_profiles": "layer 1 profile",
    "eth_nic_profiles": "NIC profile",
    "flow_profiles": "flow profile",
    "workload": "workload item",
    "children": "workload item",
    "drop_frames": "drop_frames entry",
}
_USED_BY = {
    **dict.fromkeys(("host_name", "sources", "destinations", "nodes"), "host"),
    **dict.fromkeys(("tor_profile_name", "rack_profile_name", "rack_profile_names"), "ToR profile"),
    **dict.fromkeys(("qos_profile_name", "tor_qos_profile_name"), "QoS profile"),
    "pod_profile_name": "pod profile",
    "l1_profile_name": "layer 1 profile",
    "eth_nic_profile_name": "NIC profile",
    "flow_profile_name": "flow profile",
}
_UNIQUE_KEY_OF_LIST = {
    "host_management": "host_name",
    "map_dscp_to_traffic_class": "dscp",
    "map_traffic_class_to_queue": "traffic_class",
}
# These are declared in sections of their own, which may come in a later request or from another client.
_DECLARED_APART = ("host", "layer 1 profile", "NIC profile")


def sections_of(tree: Any, findings: Findings) -> dict[str, Any]:
    """The top-level sections of a config, or of a `get_config` reply, with misplaced keys moved into theirs."""
    wrapper: KeyPath = ()
    if isinstance(tree, dict) and list(tree) == ["config"]:
        tree, wrapper = tree["config"], ("config",)
    if not isinstance(tree, dict):
        raise WorkbenchError(f"{findings.source} is not an ONEx config. Give a mapping of hosts, fabric and dataflow.")
    sections = dict(tree)
    for key, home in _HOME_OF_KEY.items():
        siblings = sections.get(home) or {}
        if key in tree and isinstance(siblings, dict) and key not in siblings:
            sections[home] = {**siblings, key: sections.pop(key)}
            findings.written_at[home, key] = (*wrapper, key)
            findings.warn(
                "misplaced-key",
                f"Read the top-level {{}} as part of {home!r}. The makers' SDK would drop it there.",
                key,
            )
    findings.written_at[()] = wrapper
    return sections


def parse_config(sections: dict[str, Any], findings: Findings) -> Config:
    """The sections as a `Config`. Faults go to `findings`, and are raised here only if the shape is too broken."""
    given = {key: value for key, value in sections.items() if value is not None or key not in Config.model_fields}
    config = findings.validate(Config, given)
    entries = list(_entries(config or given))
    _check_names(entries, findings, sound=config is not None)
    if config is None:
        raise findings.error()
    for path, section in entries:
        if isinstance(section, Section):
            _warn_of_unused_keys(path, section, findings)
        elif isinstance(section, list) and (key := _UNIQUE_KEY_OF_LIST.get(str(path[-1]))):
            _check_unique([getattr(entry, key) for entry in section], path, key, findings)
    return config


def _entries(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every value that is written in a plain tree or a parsed one, with its path. Lists of names stay whole."""
    yield path, value
    if isinstance(value, list):
        for position, member in enumerate(value):
            if isinstance(member, dict | Section):
                yield from _entries(member, (*path, position))
    elif isinstance(value, dict | Section):
        for key, member in (value if isinstance(value, dict) else vars(value)).items():
            if member is not None:
                yield from _entries(member, (*path, key))


def _check_names(entries: list[tuple[KeyPath, Any]], findings: Findings, sound: bool) -> None:
    """In a tree that is not `sound`, a kind with no names at all is taken to be hidden by another fault."""
    declared: dict[str, dict[str, KeyPath]] = defaultdict(dict)
    for path, name in entries:
        if len(path) > 2 and path[-1] == "name" and (kind := _DECLARED_BY.get(str(path[-3]))):
            first = declared[kind].setdefault(str(name).strip(), path)
            if first != path:
                findings.add(path, f"{name!r} is also the name of {format_path(first[:-1])}", "Rename one.")
    for path, value in entries:
        if not path or not (kind := _USED_BY.get(str(path[-1]))):
            continue
        seen = set()
        for position, name in enumerate(as_list(value)):
            if not isinstance(name, str):
                continue
            place = (*path, position) if isinstance(value, list) else path
            if kind == "host" and name in seen:
                findings.add(place, f"{name!r} is listed twice", "List each host once.")
            elif declared[kind] or (sound and kind not in _DECLARED_APART):
                if name.strip() not in declared[kind]:
                    findings.add_unknown(place, kind, name, declared[kind])
            elif kind != "host":
                findings.assume(
                    "default-profiles", f"The config declares no {kind}s, so defaults stand in for {{}}.", name
                )
            seen.add(name)


def _check_unique(values: list[object], path: KeyPath, key: str, findings: Findings) -> None:
    first_of_value: dict[object, int] = {}
    for position, value in enumerate(values):
        if first_of_value.setdefault(value, position) != position:
            findings.add((*path, position, key), f"{value!r} has two entries", "Keep one.")


def _warn_of_unused_keys(path: KeyPath, section: Section, findings: Findings) -> None:
    if unmodelled := [key for key in section.unmodelled if key in section.model_fields_set]:
        findings.assume(
            "unmodelled-keys", "A flow model has no use for these keys, so they change nothing: {}.", *unmodelled
        )
    if isinstance(section, Choice):
        for branch in section.given_branches:
            if branch != section.choice:
                findings.warn(
                    "unchosen-key", "Left out {}, since 'choice' names another key there.", format_path((*path, branch))
                )

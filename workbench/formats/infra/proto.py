"""infra.proto 1.x, as protobuf's JSON mapping or the same tree in YAML.

    inventory:
      devices: {HOST: {name: HOST, components: {...}, links: {...}, connections: [npu.0.pcie.nic.0]}}
      links: {eth: {name: eth, bandwidth: {gbps: 100}}}
    deviceInstances: {host: {name: host, device: HOST, count: 4}}
    connections: [host.0.nic.0.eth.leaf.0.port.0]

The format has no latency. A link's description may state one, and the network: `latency_us=1.5 network=roce`.
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AliasChoices, Field, model_validator

from workbench.formats.infra.blueprint import Blueprint, Device, DevicePart, Edge, LinkType, check_name
from workbench.formats.validation import FaultReport, Integer, KeyPath, StrictModel

_LATENCY = re.compile(r"\blatency_us=(\d{1,30}(?:\.\d+)?(?:e(?:-\d{1,3}|\+?\d{1,2}))?)")
_ROLES = {"npu": "xpu", "cpu": "cpu", "custom": "custom", "nic": "nic", "switch": "switch"}
_Rate = Annotated[Integer, Field(ge=0, lt=2**32)]
_Count = Annotated[Integer, Field(ge=1)]
_Entries = dict[str, Any] | None


class _Empty(StrictModel):
    pass


class _Processor(StrictModel):
    memory: Literal["MEM_UNSPECIFIED", "MEM_RAM", "MEM_HBM", "MEM_CXL", 0, 1, 2, 3] | None = None


class _Nic(StrictModel):
    ethernet: _Empty | None = None
    infinband: _Empty | None = Field(None, validation_alias=AliasChoices("infinband", "infiniband"))


class _Switch(StrictModel):
    pcie: _Empty | None = None
    nvswitch: _Empty | None = None
    custom: _Empty | None = None


class _Named(StrictModel):
    name: str
    description: str | None = None


class _Component(_Named):
    count: _Count
    npu: _Processor | None = None
    cpu: _Processor | None = None
    custom: _Processor | None = None
    nic: _Nic | None = None
    switch: _Switch | None = None


class _Bandwidth(StrictModel):
    gbps: _Rate | None = None
    gigabytes_per_s: _Rate | None = Field(None, validation_alias="gBs")
    gts: _Rate | None = None

    @model_validator(mode="after")
    def _has_one_unit(self) -> Self:
        if [self.gbps, self.gigabytes_per_s, self.gts].count(None) < 2:
            raise ValueError("gives more than one rate. Keep one of gbps, gBs and gts")
        return self


class _Link(_Named):
    bandwidth: _Bandwidth | None = None


class _Device(_Named):
    components: dict[str, Any]
    links: _Entries = None
    connections: list[Any] | None = None


class _Instance(_Named):
    device: str
    count: _Count


class _Inventory(StrictModel):
    devices: dict[str, Any]
    links: _Entries = None


class _Infrastructure(StrictModel):
    inventory: _Inventory
    instances: _Entries = Field(None, validation_alias=AliasChoices("deviceInstances", "device_instances"))
    connections: list[Any] | None = None


_Entry = TypeVar("_Entry", bound=_Named)


def proto_blueprint(tree: dict[str, Any], name: str, report: FaultReport) -> Blueprint:
    """The blueprint in a document. Faults go to `report`, and are raised if its outline is broken."""
    document = report.require(_Infrastructure, tree)
    devices = {
        key: _device(key, device, at, report) if device else None
        for key, device, at in _entries(_Device, document.inventory.devices, ("inventory", "devices"), report)
    }
    cluster = Device(name, links=_link_types(document.inventory.links, ("inventory", "links"), report))
    instances_at = ("device_instances" if "device_instances" in tree else "deviceInstances",)
    if not document.instances:
        report.add(
            instances_at, "places no device", "The inventory only holds templates: add a name, device and count."
        )
    for key, instance, at in _entries(_Instance, document.instances, instances_at, report):
        check_name(key, at, report)
        cluster.parts[key] = (
            DevicePart(instance.count, "device", (*at, "device"), instance.device) if instance else None
        )
    cluster.edges = _edges(document.connections, "instance.0.component.0", ("connections",), report)
    return Blueprint(cluster, devices, keeps_repeats=True)


def _entries(
    model: type[_Entry], entries: _Entries, at: KeyPath, report: FaultReport
) -> Iterator[tuple[str, _Entry | None, KeyPath]]:
    """Each entry of a map is checked alone, so that a broken one hides no fault of the others."""
    for key, tree in (entries or {}).items():
        entry = report.validate(model, tree, (*at, key))
        if entry and entry.name != key:
            report.add((*at, key, "name"), f"{entry.name!r} differs from its key", f"Write {key!r} in both places.")
        yield key, entry, (*at, key)


def _device(name: str, entry: _Device, at: KeyPath, report: FaultReport) -> Device:
    device = Device(name, links=_link_types(entry.links, (*at, "links"), report))
    if not entry.components:
        report.add((*at, "components"), "is empty", "Give the device at least one component.")
    for key, component, place in _entries(_Component, entry.components, (*at, "components"), report):
        check_name(key, place, report)
        kinds = [kind for kind in _ROLES if component and kind in component.model_fields_set]
        if len(kinds) > 1:
            report.add(place, f"is both {kinds[0]} and {kinds[1]}", "Keep one kind.")
        device.parts[key] = (
            DevicePart(component.count, _ROLES[kinds[0]] if kinds else "custom", place) if component else None
        )
    device.edges = _edges(entry.connections, "component.0", (*at, "connections"), report)
    return device


def _link_types(entries: _Entries, at: KeyPath, report: FaultReport) -> dict[str, LinkType | None]:
    return {key: _link_type(key, link) if link else None for key, link, _ in _entries(_Link, entries, at, report)}


def _link_type(name: str, link: _Link) -> LinkType:
    rate = link.bandwidth or _Bandwidth.model_validate({})
    latency = _LATENCY.search(link.description or "")
    gbps = rate.gbps if rate.gigabytes_per_s is None else 8 * rate.gigabytes_per_s
    return LinkType(name, gbps, rate.gts, float(latency[1]) if latency else None, link.description or "")


def _edges(connections: list[Any] | None, end: str, at: KeyPath, report: FaultReport) -> list[Edge]:
    """Connections of the form `end.link.end`."""
    step = r"([^.]*)\.\s*([0-9]{1,18})\s*"
    steps = end.count(".0")
    pattern = re.compile(r"\.".join([step] * steps + [r"([^.]*)"] + [step] * steps))
    edges = []
    for position, text in enumerate(connections or []):
        match = pattern.fullmatch(text) if isinstance(text, str) else None
        if not match:
            fix = f"Write {4 * steps + 1} parts, {end}.link.{end}, with whole numbers from 0 and no ranges."
            report.add((*at, position), f"{text!r:.100} is not a connection", fix)
            continue
        words = list(match.groups())
        link = words.pop(2 * steps).strip()
        both = tuple(zip(map(str.strip, words[::2]), map(int, words[1::2]), strict=True))
        edges.append(Edge(both[:steps], both[steps:], link, "one2one", (*at, position)))
    return edges

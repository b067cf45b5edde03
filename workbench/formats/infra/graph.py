"""InfraGraph, as JSON or YAML.

devices: [{name: server, components: [{name: xpu, count: 8, choice: xpu}, ...], links: [...], edges: [...]}]
links: [{name: eth, physical: {bandwidth: {gigabits_per_second: 400}, latency: {us: 1}}}]
instances: [{name: host, device: server, count: 4}]
edges: [{ep1: {instance: "host[0:2]", component: nic}, ep2: {instance: "leaf[0]", component: port}, link: eth}]
"""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import Field, model_validator

from workbench.formats.infra.blueprint import (
    Blueprint,
    Device,
    DevicePart,
    Edge,
    LinkType,
    check_name,
    parse_reference,
)
from workbench.formats.validation import FaultReport, Integer, KeyPath, Number, StrictModel

REFERENCE_FIX = "Write a name with an index or a Python slice, as in nic[0], nic[0:4] or nic[::2]."

_Role = Literal["xpu", "npu", "cpu", "nic", "port", "switch", "memory", "custom", "device"]
_Amount = Annotated[Number, Field(ge=0, lt=1e30)] | None
_Count = Annotated[Integer, Field(ge=1)]
_Entries = list[Any] | None


class _Empty(StrictModel):
    pass


class _Custom(StrictModel):
    type: str | None = None


class _Quantity(StrictModel):
    """A value in one of several units. Exports write an unset one as a `choice` with no value."""

    choice: str | None = None

    @model_validator(mode="after")
    def _has_one_unit(self) -> Self:
        given = [unit for unit, value in self if unit != "choice" and value is not None]
        if len(given) > 1:
            raise ValueError(f"gives both {given[0]} and {given[1]}. Keep one")
        if given and self.choice not in (None, given[0]):
            raise ValueError(f"chooses {self.choice} but gives {given[0]}. Use one unit for both")
        return self


class _Bandwidth(_Quantity):
    choice: Literal["gigabits_per_second", "gigabytes_per_second", "gigatransfers_per_second"] | None = None
    gigabits_per_second: _Amount = None
    gigabytes_per_second: _Amount = None
    gigatransfers_per_second: _Amount = None


class _Latency(_Quantity):
    choice: Literal["ms", "us", "ns"] | None = None
    ms: _Amount = None
    us: _Amount = None
    ns: _Amount = None


class _Physical(StrictModel):
    bandwidth: _Bandwidth | None = None
    latency: _Latency | None = None


class _Named(StrictModel):
    name: str
    description: str | None = None


class _Link(_Named):
    physical: _Physical | None = None


class _Component(_Named):
    count: _Count
    choice: _Role | None = None
    xpu: _Empty | None = None
    npu: _Empty | None = None
    cpu: _Empty | None = None
    nic: _Empty | None = None
    port: _Empty | None = None
    switch: _Empty | None = None
    memory: _Empty | None = None
    device: _Empty | None = None
    custom: _Custom | None = None


class _Device(_Named):
    components: list[Any] = Field(min_length=1)
    links: _Entries = None
    edges: _Entries = None


class _Instance(_Named):
    device: str
    count: _Count


class _InnerEnd(StrictModel):
    within: str | None = Field(None, validation_alias="device")
    component: str


class _OuterEnd(_InnerEnd):
    within: str = Field(validation_alias="instance")


class _InnerEdge(StrictModel):
    ep1: _InnerEnd
    ep2: _InnerEnd
    link: str
    scheme: Literal["one2one", "many2many", "ring"] | None = None


class _OuterEdge(_InnerEdge):
    ep1: _OuterEnd
    ep2: _OuterEnd


class _Infrastructure(StrictModel):
    name: str | None = None
    description: str | None = None
    devices: list[Any]
    links: _Entries = None
    instances: _Entries = None
    edges: _Entries = None


_Entry = TypeVar("_Entry", bound=_Named)


def graph_blueprint(tree: Any, at: KeyPath, name: str, report: FaultReport) -> Blueprint:
    """The blueprint that lies `at` a path. Faults go to `report`, and are raised if its outline is broken."""
    document = report.require(_Infrastructure, tree, at)
    devices = {
        key: _device(device, place, report) if device else None
        for key, device, place in _entries(_Device, document.devices, (*at, "devices"), report)
    }
    cluster = Device(document.name or name, links=_link_types(document.links, (*at, "links"), report))
    if not document.instances:
        report.add((*at, "instances"), "places no device", "Devices are only templates: add a name, device and count.")
    for key, instance, place in _entries(_Instance, document.instances, (*at, "instances"), report):
        check_name(key, place, report)
        cluster.parts[key] = (
            DevicePart(instance.count, "device", (*place, "device"), instance.device) if instance else None
        )
    cluster.edges = _edges(_OuterEdge, document.edges, (*at, "edges"), report)
    return Blueprint(cluster, devices, keeps_repeats=False)


def _entries(
    model: type[_Entry], entries: _Entries, at: KeyPath, report: FaultReport
) -> Iterator[tuple[str, _Entry | None, KeyPath]]:
    """Each entry of a list is checked alone, so that a broken one hides no fault of the others."""
    seen = set()
    for position, tree in enumerate(entries or []):
        entry = report.validate(model, tree, (*at, position))
        if entry is None and not (isinstance(tree, dict) and tree.get("name")):
            continue
        name = entry.name if entry else str(tree["name"])
        if name in seen:
            report.add((*at, position, "name"), f"{name!r} is used twice", "Rename or remove one.")
        seen.add(name)
        yield name, entry, (*at, position)


def _device(entry: _Device, at: KeyPath, report: FaultReport) -> Device:
    device = Device(entry.name, links=_link_types(entry.links, (*at, "links"), report))
    for name, component, place in _entries(_Component, entry.components, (*at, "components"), report):
        check_name(name, place, report)
        device.parts[name] = _part(component, place, report) if component else None
    device.edges = _edges(_InnerEdge, entry.edges, (*at, "edges"), report)
    return device


def _part(component: _Component, at: KeyPath, report: FaultReport) -> DevicePart | None:
    stated = {component.choice, *component.model_fields_set} & set(get_args(_Role))
    roles = sorted({"xpu" if role == "npu" else str(role) for role in stated})
    if len(roles) != 1:
        problem = f"is both {roles[0]} and {roles[1]}" if roles else "has no choice"
        report.add(at, problem, "Give it one choice, such as xpu, cpu, nic, port or switch.")
        return None
    return DevicePart(component.count, roles[0], (*at, "name"), component.name if roles == ["device"] else None)


def _link_types(entries: _Entries, at: KeyPath, report: FaultReport) -> dict[str, LinkType | None]:
    return {name: _link_type(link) if link else None for name, link, _ in _entries(_Link, entries, at, report)}


def _link_type(link: _Link) -> LinkType:
    physical = link.physical or _Physical()
    rate, delay = physical.bandwidth or _Bandwidth(), physical.latency or _Latency()
    return LinkType(
        link.name,
        gbps=_converted((rate.gigabits_per_second, 1), (rate.gigabytes_per_second, 8)),
        gigatransfers_per_s=rate.gigatransfers_per_second,
        latency_us=_converted((delay.ms, 1e3), (delay.us, 1), (delay.ns, 1e-3)),
        description=link.description or "",
    )


def _converted(*values_and_scales: tuple[float | None, float]) -> float | None:
    return next((value * scale for value, scale in values_and_scales if value is not None), None)


def _edges(model: type[_InnerEdge], entries: _Entries, at: KeyPath, report: FaultReport) -> list[Edge]:
    parsed = cache(parse_reference)  # Large files name the same few thousand parts again and again.
    edges = []
    for position, tree in enumerate(entries or []):
        if not (entry := report.validate(model, tree, (*at, position))):
            continue
        ends = []
        for key, end in (("ep1", entry.ep1), ("ep2", entry.ep2)):
            outer, inner = parsed(end.within) if end.within else (), parsed(end.component)
            if outer is None or inner is None:
                text = end.within if outer is None else end.component
                report.add((*at, position, key), f"cannot read {text!r:.100}", REFERENCE_FIX)
            else:
                ends.append(outer + inner)
        if len(ends) == 2:
            edges.append(Edge(ends[0], ends[1], entry.link, entry.scheme or "one2one", (*at, position)))
    return edges

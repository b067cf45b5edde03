"""Writes a fabric as infra.proto 1.x.

It reads back with the same devices, nodes, links, rates, latencies, rank order, network and GPU model. Names take
the format's shape (`host3.gpu1` becomes `host.3.gpu.1`), and labels such as pods, racks and GUIDs are left out.
Devices that are alike share one template.
"""

from collections import Counter
from copy import deepcopy
from itertools import groupby
from typing import Any
from urllib.parse import quote

import polars as pl

from workbench.errors import Fault, ValidationError, some
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import BUILT_NODES, MANAGEMENT, SCALE_UP, TERMINALS, UNLIMITED_GBPS
from workbench.formats.infra.meaning import RACK_SCALE_UP_LINK, STORAGE_COMPONENT

_ROUNDING = 1e-12  # A rate this close to a whole number is that number, but for floating-point error.
_KIND_DETAILS = {"switch": "custom", "nic": "ethernet"}


def infra_document(fabric: Fabric) -> dict[str, Any]:
    """The tree of an infra.proto file. What the format cannot express is an error."""
    nodes = fabric.nodes.select(
        "node", "kind", "host", "sharp", "uplink_mode", "downlink_mode", box=pl.coalesce("host", "device")
    )
    source, target = fabric.link_ends.T
    links = (
        fabric.links.select("link", "source", "target", "capacity_gbps", "latency_us", "tier")
        .with_columns(
            gpu_model=_gpu_model_of_links(fabric),
            box=nodes["box"][source],
            other_box=nodes["box"][target],
            in_host=nodes["host"][source].is_not_null(),
        )
        .with_columns(inner=pl.col("box") == pl.col("other_box"))
    )
    if faults := _faults(nodes, links):
        raise ValidationError(f"{fabric.name}, as infra.proto,", faults)
    links, link_entries = _with_link_types(links, fabric.network)
    nodes = _with_components(nodes, links)
    links = links.with_columns(source=nodes["place"][source], target=nodes["place"][target])
    devices, instances, copy_names = _templates(nodes, links.filter("inner"), link_entries)
    cables = links.filter(~pl.col("inner")).with_columns(pl.col("box", "other_box").replace(copy_names))
    connections = cables.select(pl.concat_str("box", "source", "type", "other_box", "target", separator="."))
    return {
        "inventory": {"devices": devices, "links": _entries_used(cables["type"].to_list(), link_entries)},
        "deviceInstances": instances,
        "connections": connections.to_series().to_list(),
    }


def _gpu_model_of_links(fabric: Fabric) -> pl.Series:
    """The model of the endpoints that a link ends at, if they have one and the same."""
    nodes = BUILT_NODES.arrange(fabric.nodes)
    models = nodes.select(pl.when(kind="endpoint").then(pl.col("gpu_model").fill_null(""))).to_series()
    first, second = (models[rows] for rows in fabric.link_ends.T)
    return pl.select(pl.when((first == second).fill_null(True)).then(first.fill_null(second))).to_series().fill_null("")


def _faults(nodes: pl.DataFrame, links: pl.DataFrame) -> list[Fault]:
    gbps, is_endpoint, box = pl.col("capacity_gbps"), pl.col("kind") == "endpoint", pl.col("box")
    endpoints = nodes.filter(is_endpoint)
    wired = box.is_in(links.filter("inner")["box"].implode())
    checks = [
        (
            links.filter((gbps - gbps.round()).abs() > _ROUNDING * gbps)["link"],
            "a rate must be a whole number of Gb/s",
            "Round capacity_gbps, or build the fabric from whole cables with wb.fat_tree.",
        ),
        (links.filter(pl.col("source") == pl.col("target"))["link"], "a link cannot end where it starts", "Remove it."),
        (
            endpoints.filter(box != box.shift(1), ~box.is_first_distinct())["node"],
            "the ranks of a host must follow one another",
            "Sort the endpoints by host, and give collectives the order as their ranks.",
        ),
        (
            nodes.filter(pl.col("host").is_not_null(), ~pl.col("kind").is_in(TERMINALS).any().over(box))["box"],
            "a host with no endpoint would read back as a switch",
            "Give it an endpoint, or remove it.",
        ),
        (
            nodes.filter(pl.col("host").is_null(), ~wired, pl.len().over(box) > 1)["box"],
            "a device whose nodes are not joined would read back with a crossbar",
            "Link its nodes, or make each a device of its own.",
        ),
        (
            links.filter(tier=MANAGEMENT)["link"],
            "nothing can mark a management network",
            "Remove the links and nodes of the tier 'management'.",
        ),
        (nodes.filter("sharp")["node"], "nothing can mark a SHARP switch", "Drop the nodes' sharp column."),
        (
            nodes.filter(pl.any_horizontal(pl.col("uplink_mode", "downlink_mode") != "ecmp"))["node"],
            "nothing can set a switch's load balancing",
            "Drop the nodes' uplink_mode and downlink_mode columns, and give simulate a routing.",
        ),
    ]
    faults = [
        Fault(some(names.unique(maintain_order=True)), problem, fix) for names, problem, fix in checks if len(names)
    ]
    return faults if nodes.height else [Fault("nodes", "there must be at least one", "Add a node.")]


def _with_link_types(links: pl.DataFrame, network: str) -> tuple[pl.DataFrame, dict[str, dict[str, Any]]]:
    """A type for each rate and latency. Readers tell scale-up links from a host's others by the name `pcie`."""
    family = (
        pl.when(~pl.col("inner"), pl.col("tier") == SCALE_UP)
        .then(pl.lit(RACK_SCALE_UP_LINK))
        .when(~pl.col("inner"))
        .then(pl.lit("cable"))
        .when(~pl.col("in_host"))
        .then(pl.lit("inner"))
        .when(pl.col("tier") == SCALE_UP)
        .then(pl.lit("scale_up"))
        .otherwise(pl.lit("pcie"))
    )
    links = links.with_columns(family=family, gbps=pl.col("capacity_gbps").round().cast(pl.Int64))
    types = links.select("family", "gbps", "latency_us", "gpu_model").unique(maintain_order=True)
    entries: dict[str, dict[str, Any]] = {}
    for family_name, gbps, latency_us, gpu_model in types.rows():
        between_devices = family_name in ("cable", RACK_SCALE_UP_LINK)
        rated = gbps < UNLIMITED_GBPS or between_devices
        name = _unused(f"{family_name}_{gbps}_gbps" if rated else family_name, entries)
        entries[name] = {"name": name}
        notes = [f"latency_us={latency_us!r}"] if latency_us or between_devices else []
        if network != "ideal":
            notes.append(f"network={network}")
        if gpu_model:
            notes.append(f"gpu_model={quote(gpu_model, safe='')}")
        if notes:
            entries[name]["description"] = " ".join(notes)
        if rated:
            entries[name]["bandwidth"] = {"gbps": gbps}
    named = types.with_columns(type=pl.Series(list(entries), dtype=pl.String))
    return links.join(named, on=types.columns, maintain_order="left"), entries


def _with_components(nodes: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """Each node's component, that component's kind, and the node's `place` in its device, such as `gpu.1`."""

    def ends_a_link(family: str) -> pl.Expr:
        chosen = links.filter(family=family)
        ends = pl.concat([chosen["source"], chosen["target"]])
        return pl.col("node").is_in(ends.implode()).any().over("box", "stem", "kind")

    is_endpoint = pl.col("kind") == "endpoint"
    default = pl.col("kind").replace({"endpoint": "npu", "switch": "asic"})
    is_storage = pl.col("kind") == "storage"
    stem = _stem(pl.col("node").str.strip_prefix(pl.col("box")), default)
    nodes = nodes.with_columns(stem=pl.when(is_storage).then(pl.lit(STORAGE_COMPONENT)).otherwise(stem))
    # A host's endpoints are all one component, which keeps them in rank order.
    nodes = nodes.with_columns(
        stem=pl.when(is_endpoint).then(pl.col("stem").first().over("box", "kind")).otherwise("stem")
    )
    nodes = nodes.with_columns(
        component=pl.when(pl.col("kind").n_unique().over("box", "stem") > 1)
        .then(pl.format("{}#{}", "stem", "kind"))
        .otherwise("stem"),
        component_kind=pl.when(is_endpoint)
        .then(pl.lit("npu"))
        .when(is_storage)
        .then(pl.lit("custom"))
        .when((pl.col("kind") == "switch") | ends_a_link("scale_up") | ends_a_link(RACK_SCALE_UP_LINK))
        .then(pl.lit("switch"))
        .when(ends_a_link("cable") | (pl.col("stem") == "port"))
        .then(pl.lit("nic"))
        .otherwise(pl.lit("custom")),
    )
    index = pl.int_range(pl.len()).over("box", "component")
    return nodes.with_columns(place=pl.format("{}.{}", "component", index))


def _templates(
    nodes: pl.DataFrame, inner_links: pl.DataFrame, link_entries: dict[str, dict[str, Any]]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
    """The devices, the instances, and each box's name among them. Hosts come first, in rank order."""
    wiring = inner_links.group_by("box").agg(wiring=pl.concat_str("source", "type", "target", separator="."))
    boxes = (
        nodes.sort(pl.col("kind") != "endpoint", maintain_order=True)
        .group_by("box", maintain_order=True)
        .agg(contents=pl.concat_str("component", "component_kind", separator="."))
        .join(wiring, on="box", how="left", maintain_order="left")
        .with_columns(stem=_stem(pl.col("box"), pl.lit("device")))
    )
    devices: dict[tuple[Any, ...], dict[str, Any]] = {}
    instances: dict[str, Any] = {}
    copy_names: dict[str, str] = {}
    for (stem, contents, connections), alike in groupby(boxes.rows(), lambda row: (row[3], row[1], row[2] or [])):
        name, template = _unused(stem, instances), (stem, tuple(contents), tuple(connections))
        if template not in devices:
            devices[template] = _device_entry(name, contents, connections, link_entries)
        copies = {row[0]: f"{name}.{index}" for index, row in enumerate(alike)}
        instances[name] = {"name": name, "device": devices[template]["name"], "count": len(copies)}
        copy_names |= copies
    return {device["name"]: device for device in devices.values()}, instances, copy_names


def _device_entry(
    name: str, contents: list[str], connections: list[str], link_entries: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    components = {}
    for content, count in Counter(contents).items():
        component, kind = content.split(".")
        details: dict[str, Any] = {_KIND_DETAILS[kind]: {}} if kind in _KIND_DETAILS else {}
        components[component] = {"name": component, "count": count, kind: details}
    links = _entries_used([connection.split(".")[2] for connection in connections], link_entries)
    return {"name": name, "components": components, "links": links, "connections": connections}


def _entries_used(names: list[str], entries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {name: deepcopy(entries[name]) for name in dict.fromkeys(names)}  # Shared ones would be YAML aliases.


def _stem(name: pl.Expr, default: pl.Expr) -> pl.Expr:
    """A name without its closing number, and with nothing in it that the format forbids."""
    stem = name.str.replace(r"[0-9]+$", "").str.replace_all(r"[^\w-]+", "_").str.strip_chars("_-")
    return pl.when(stem != "").then(stem).otherwise(default)


def _unused(name: str, taken: dict[str, Any]) -> str:
    return name if name not in taken else f"{name}#{len(taken)}"

"""Turns an infra.proto or InfraGraph document into a fabric."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError, choose, some
from workbench.fabric.core import Fabric
from workbench.fabric.networks import NETWORKS
from workbench.formats.infra import meaning
from workbench.formats.infra.annotations import Annotations
from workbench.formats.infra.blueprint import Blueprint
from workbench.formats.infra.expansion import InfraExpansion
from workbench.formats.infra.graph import graph_blueprint
from workbench.formats.infra.proto import proto_blueprint
from workbench.formats.validation import FaultReport, StrictModel
from workbench.notices import warning
from workbench.wording import counted

_SUPERSEDED_KEYS = {"customfabric", "closfabric"}
_PROTO_KEYS = {"inventory", "deviceinstances", "connections"}
_GRAPH_KEYS = {"infrastructure", "instances", "devices"}
_EDGE_WARNINGS_SHOWN = 10


class _Annotated(StrictModel):
    """The wrapper that an annotated export puts around a cluster."""

    infrastructure: Any
    annotations: Any = None


def is_infra(tree: Any) -> bool:
    """Whether a document is infra.proto, of any version, or InfraGraph."""
    return bool(_keys(tree) & (_SUPERSEDED_KEYS | _PROTO_KEYS | _GRAPH_KEYS))


def parse_infra(
    tree: Any,
    source: str,
    text: str | None = None,
    *,
    link_gbps: float | None = None,
    gbps_by_link: Mapping[str, float] | None = None,
    latency_us: float | None = None,
    lanes: int = 16,
    endpoints: Mapping[str, str] | None = None,
) -> Fabric:
    """The fabric in a document. `source` names it in errors, and its `text` gives them line numbers.

    Args:
        link_gbps: The rate of cables between devices that state none; 100 by default.
        gbps_by_link: Rates by link name, such as `{"nvlink": 900}`. They take the place of the file's own.
        latency_us: The one-way delay of cables between devices that state none; 0 by default.
        lanes: The width of links whose rate is in gigatransfers per second.
        endpoints: For devices whose endpoints are not accelerators, the component to use: `{"server": "cpu"}`.
    """
    report = FaultReport(source, text)
    blueprint, annotation_tree = _blueprint(tree, report)
    expansion = InfraExpansion(blueprint, report)
    annotations = Annotations(annotation_tree, expansion, blueprint.link_names(), report)
    report.raise_any()
    assumed = meaning.Assumptions(
        link_gbps=None if link_gbps is None else number(link_gbps, "link_gbps", positive=True),
        gbps_by_link={
            choose(name, blueprint.link_names(), "link in gbps_by_link:"): number(gbps, f"gbps_by_link[{name!r}]")
            for name, gbps in _mapping(gbps_by_link, "gbps_by_link", "{'nvlink': 900}").items()
        },
        latency_us=None if latency_us is None else number(latency_us, "latency_us"),
        lanes=whole_number(lanes, "lanes"),
    )

    nodes, links = expansion.tables()
    nodes = meaning.with_kinds(nodes, blueprint, _mapping(endpoints, "endpoints", "{'server': 'cpu'}"))
    links, repeats = (links, []) if blueprint.keeps_repeats else meaning.without_repeats(links, expansion.edges)
    links, rates = meaning.with_rates(nodes, links, expansion.edges, assumed)
    nodes, links, annotated = annotations.applied(nodes, links)
    report.raise_any()
    nodes, links, crossbars = meaning.with_crossbars(nodes, links)
    nodes = meaning.with_rack_switches(nodes, links)

    nodes = _with_gpu_models(nodes, links, expansion)

    warnings = [*meaning.cabling_warnings(nodes, links), *expansion.warnings[:_EDGE_WARNINGS_SHOWN]]
    if (unshown := len(expansion.warnings) - _EDGE_WARNINGS_SHOWN) > 0:
        warnings.append(warning("short-edge", f"Edges or slices are cut short in {counted(unshown, 'more place')}."))
    links = links.with_columns(source=nodes["node"][links["source"]], target=nodes["node"][links["target"]])
    return Fabric(
        _in_rank_order(nodes).drop("in_host", "template"),
        links,
        name=annotations.graph_name or blueprint.cluster.name,
        network=_network(expansion, source),
        warnings=[*warnings, *repeats, *rates, *crossbars, *annotated],
    )


def _network(expansion: InfraExpansion, source: str) -> str:
    noted = {link.noted("network") for _, link, _ in expansion.edges} - {None}
    if len(noted) > 1:
        raise WorkbenchError(f"{source}: the links name the networks {some(sorted(map(str, noted)))}. Keep one.")
    return choose(noted.pop() if noted else "ideal", NETWORKS, f"network in {source}:")


def _with_gpu_models(nodes: pl.DataFrame, links: pl.DataFrame, expansion: InfraExpansion) -> pl.DataFrame:
    """A link's description may name the model of the endpoints that it ends at."""
    types = {link for _, link, _ in expansion.edges}
    noted = {link.name: model for link in types if (model := link.noted("gpu_model"))}
    if not noted:
        return nodes
    stated = pl.col("link_type").replace_strict(noted, default=None)
    ends = pl.concat(links.select(row=end, gpu_model=stated) for end in ("source", "target")).drop_nulls()
    models = pl.Series(dtype=pl.String).clear(nodes.height).scatter(ends["row"], ends["gpu_model"])
    return nodes.with_columns(gpu_model=pl.when(kind="endpoint").then(models))


def _keys(tree: Any) -> set[str]:
    """The top-level keys in one spelling. ONEx has `annotations` too, but as text."""
    if not isinstance(tree, dict):
        return set()
    keys = {str(key).casefold().replace("_", "") for key in tree}
    return keys | {"infrastructure"} if isinstance(tree.get("annotations"), dict) else keys


def _blueprint(tree: Any, report: FaultReport) -> tuple[Blueprint, Any]:
    """The cluster in any of the forms, and its annotations."""
    keys, name = _keys(tree), PurePath(report.source).name.partition(".")[0] or "fabric"
    if keys & _SUPERSEDED_KEYS:
        raise WorkbenchError(
            f"{report.source} is in the superseded infra.proto 0.x form (hosts with customFabric or closFabric). "
            "Write it again as infra.proto 1.x (inventory, deviceInstances, connections) or as InfraGraph."
        )
    if keys & {"inventory", "deviceinstances"} or not keys & _GRAPH_KEYS:
        return proto_blueprint(tree, name, report), None
    if keys & {"devices", "instances"}:
        return graph_blueprint(tree, (), name, report), None
    wrapper = report.require(_Annotated, tree)
    return graph_blueprint(wrapper.infrastructure, ("infrastructure",), name, report), wrapper.annotations


def _mapping(value: Any, what: str, example: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise WorkbenchError(f"{what} must be a dict such as {example}, not {value!r}.")
    return value or {}


def _in_rank_order(nodes: pl.DataFrame) -> pl.DataFrame:
    """Endpoints swap rows until they are in the order of their ranks, those with none last."""
    order, rows = np.arange(nodes.height), (nodes["kind"] == "endpoint").arg_true().to_numpy()
    order[rows] = rows[np.argsort(nodes["rank"].to_numpy()[rows], kind="stable")]
    return nodes[order].drop("rank")

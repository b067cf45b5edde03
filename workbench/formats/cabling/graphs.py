"""NetworkX graphs, and their node-link form as JSON or YAML.

A graph whose nodes all have a `kind` and whose edges all have a `capacity_gbps`, as from `Fabric.to_networkx`, is a
whole fabric. The edges of any other are a cable list, with their attributes as its columns.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.networks import NETWORKS
from workbench.fabric.schemas import KINDS
from workbench.formats.cabling.cable_list import parse_rows
from workbench.formats.cabling.ethernet import build_fabric
from workbench.formats.cabling.headings import checked_columns, layout_of, no_header
from workbench.formats.cabling.sheets import frame_sheet
from workbench.formats.cabling.table import CABLES, DEVICES, Cabling, dig, typed, word
from workbench.formats.cabling.whole_list import check_plain_cells
from workbench.formats.documents import as_list
from workbench.formats.format import FABRIC, Content, Format, checked_options
from workbench.limits import check_limit
from workbench.notices import warning
from workbench.tables import as_polars

Attributes = dict[str, Any]

_ROLE_KEYS = ("role", "function", "device_type", "node_type", "type", "kind", "tier", "layer")
_NAME_KEYS = ("label", "name", "hostname")


@dataclass(frozen=True)
class CableGraph:
    """Nodes by name, and edges in the order and direction that their source gave."""

    nodes: dict[str, Attributes]
    edges: list[tuple[str, str, Attributes]]
    attributes: Attributes
    is_directed: bool = False
    has_rates: bool = True


def read_networkx(graph: Any, **options: Any) -> Fabric:
    nodes = {str(node): attributes for node, attributes in graph.nodes(data=True)}
    if len(nodes) < len(graph):
        raise WorkbenchError("Two nodes of the graph have the same name as text. Relabel them.")
    edges = [(str(source), str(target), attributes) for source, target, attributes in graph.edges(data=True)]
    fabric = read_graph(
        CableGraph(nodes, edges, graph.graph, graph.is_directed()), str(graph.name or "graph"), **options
    )
    has_ports = fabric.links.select(pl.any_horizontal(pl.col("^source_(port|interface)$").count() > 0)).item()
    if has_ports and not graph.is_directed() and not all("from_node" in facts for _, _, facts in edges):
        text = "An undirected graph does not keep which end of an edge is its source, so its two ports may be swapped."
        return fabric.replace(warnings=[warning("edge-direction", text, "Give a DiGraph, or each edge a from_node.")])
    return fabric


def read_graph(graph: CableGraph, source: str, *, columns: Any = None, **options: Any) -> Fabric:
    check_limit("links", len(graph.edges), source)
    edges = [
        (second, first, facts) if word(facts.get("from_node")) == second else (first, second, facts)
        for first, second, facts in graph.edges
    ]
    graph = replace(graph, edges=edges)
    if options.get("network") is None and word(graph.attributes.get("network")) in NETWORKS:
        options["network"] = graph.attributes["network"]
    has_kinds = bool(graph.nodes) and all(
        str(facts.get("kind")).strip().lower() in KINDS for facts in graph.nodes.values()
    )
    if has_kinds and columns is None and all(facts.get("capacity_gbps") is not None for _, _, facts in edges):
        return _whole(graph, source, **checked_options(_whole, options))
    cabling = _cabling(graph, source, checked_columns(columns))
    return build_fabric(cabling, source, **checked_options(build_fabric, options))


def _whole(
    graph: CableGraph,
    source: str,
    *,
    link_gbps: float | None = None,
    latency_us: float | None = None,
    network: str | None = None,
) -> Fabric:
    """Every link has its rate, so `link_gbps` has nothing to fill."""
    nodes = as_polars([_stated(facts) | {"node": name} for name, facts in graph.nodes.items()], source)
    default = {} if latency_us is None else {"latency_us": latency_us}
    rows = [default | _stated(facts) | {"source": first, "target": second} for first, second, facts in graph.edges]
    links = as_polars(rows, source)
    if "link_row" in links.columns:
        links = links.sort("link_row", nulls_last=True, maintain_order=True)
    name = word(graph.attributes.get("name")) or PurePath(source).name
    return Fabric(nodes, links.drop("link_row", "from_node", strict=False), name=name, network=network or "roce")


def _stated(facts: Attributes) -> Attributes:
    return {str(name): value for name, value in facts.items() if value is not None}


def _cabling(graph: CableGraph, source: str, columns: Mapping[str, str] | None) -> Cabling:
    keys = [key for key in dict.fromkeys(key for _, _, facts in graph.edges for key in facts) if key != "from_node"]
    check_limit("table_rows", len(keys) * len(graph.edges) / 10, f"A tenth of the edge attributes of {source}")
    cells = {str(key): [word(facts.get(key)) for _, _, facts in graph.edges] for key in keys}
    cells |= {"source": [edge[0] for edge in graph.edges], "target": [edge[1] for edge in graph.edges]}
    sheet = replace(frame_sheet(pl.DataFrame(cells, dict.fromkeys(cells, pl.String)), source), row_word="edge")
    layout = layout_of(0, list(cells), {"source": "source", "target": "target", **(columns or {})})
    if layout is None:
        raise no_header(source, sheet.head, columns)
    cabling = parse_rows(sheet, layout)
    cables = typed(cabling.cables, CABLES)
    if not graph.is_directed:  # Then a to b and b to a are two cables, and not one from both ends.
        portless = pl.when(pl.col("source_port").is_null(), pl.col("target_port").is_null())
        cables = cables.with_columns(
            source=portless.then(pl.min_horizontal("source", "target")).otherwise("source"),
            target=portless.then(pl.max_horizontal("source", "target")).otherwise("target"),
        )
    devices = [
        {"device": name, "role": _first_of(facts, _ROLE_KEYS), "rack": _first_of(facts, ("rack",)), "declared": True}
        for name, facts in graph.nodes.items()
    ]
    return Cabling(cables, pl.concat([typed(devices, DEVICES), cabling.devices]), cabling.notices, graph.has_rates)


def _first_of(facts: Attributes, keys: tuple[str, ...]) -> str | None:
    folded = {str(key).lower(): word(value) for key, value in facts.items()}
    return next((folded[key] for key in keys if folded.get(key)), None)


def with_labels(graph: CableGraph) -> CableGraph:
    """Where a file's ids are mere numbers, as yEd's are, nodes take their labels. A repeated one keeps its id too."""
    if not all(re.fullmatch(r"(?:n?[0-9]+:*)+", node[:24]) for node in graph.nodes):
        return graph
    labels = {node: _first_of(facts, _NAME_KEYS) or node for node, facts in graph.nodes.items()}
    uses = Counter(labels.values())
    names = {node: label if uses[label] == 1 else f"{label} ({node})" for node, label in labels.items()}
    return replace(
        graph,
        nodes={names[node]: facts for node, facts in graph.nodes.items()},
        edges=[(names.get(first, first), names.get(second, second), facts) for first, second, facts in graph.edges],
    )


def without_nulls(fabric: Fabric, what: str) -> Any:
    """`fabric.to_networkx()` with only the attributes that have a value, as files hold it."""
    check_plain_cells(fabric, what)
    if taken := {"id", "key"} & {*fabric.nodes.columns, *fabric.links.columns}:
        raise WorkbenchError(f"{what} has its own use for the columns {some(sorted(taken))}. Rename them.")
    graph = fabric.to_networkx()
    for *_, facts in (*graph.nodes(data=True), *graph.edges(data=True)):
        for name in [name for name, value in facts.items() if value is None]:
            del facts[name]
    return graph


def node_link_document(fabric: Fabric) -> dict[str, Any]:
    import networkx as nx

    return nx.node_link_data(without_nulls(fabric, "A node-link file"), edges="edges")


def _is_node_link(tree: Any) -> bool:
    return (
        isinstance(dig(tree, "nodes"), list)
        and isinstance(dig(tree, "edges") or dig(tree, "links") or [], list)
        and "multigraph" in tree
    )


def _read_node_link(content: Content, **options: Any) -> Fabric:
    tree = content.tree
    nodes, edges = tree["nodes"], as_list(tree.get("edges") or tree.get("links"))
    for items, keys in ((nodes, ("id",)), (edges, ("source", "target"))):
        if (
            odd := next((at for at, item in enumerate(items) if any(dig(item, key) is None for key in keys)), None)
        ) is not None:
            raise WorkbenchError(
                f"{content.source}: item {odd} lacks {some(keys)}. Save it with networkx.node_link_data."
            )
    graph = CableGraph(
        {str(node["id"]): _without(node, "id") for node in nodes},
        [(str(edge["source"]), str(edge["target"]), _without(edge, "source", "target", "key")) for edge in edges],
        tree["graph"] if isinstance(tree.get("graph"), dict) else {},
        tree.get("directed") is True,
    )
    return read_graph(graph, content.source, **options)


def _without(facts: Attributes, *keys: str) -> Attributes:
    return {key: value for key, value in facts.items() if key not in keys}


_MARK = r"""^\W*multigraph\W?\s*:|"multigraph"\s*:"""
FORMATS = (
    Format(
        "NetworkX's node-link data, as JSON or YAML", FABRIC, _MARK, _read_node_link, _is_node_link, takes_network=True
    ),
)

"""InfraGraph's annotations. `rank` orders the endpoints, and every attribute becomes a column `annotation_<name>`."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from workbench.errors import some
from workbench.formats.infra.blueprint import parse_reference
from workbench.formats.infra.expansion import InfraExpansion
from workbench.formats.infra.graph import REFERENCE_FIX
from workbench.formats.validation import FaultReport, KeyPath, StrictModel
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning

_NODES, _EDGES = ("annotations", "nodes"), ("annotations", "edges")


class _Attribute(StrictModel):
    attribute: str
    value: str | bool


class _OnName(StrictModel):
    name: str
    attributes: list[_Attribute] | None = None


class _OnEdge(StrictModel):
    ep1: str
    ep2: str
    attributes: list[_Attribute] | None = None


class _Lists(StrictModel):
    nodes: list[_OnName] | None = None
    edges: list[_OnEdge] | None = None
    links: list[_OnName] | None = None
    graph: list[_Attribute] | None = None


class Annotations:
    """A document's annotations, with their names resolved. Faults go to `report`."""

    def __init__(self, tree: Any, expansion: InfraExpansion, link_names: list[str], report: FaultReport) -> None:
        lists = report.validate(_Lists, tree or {}, ("annotations",)) or _Lists()
        self._expansion, self._report = expansion, report
        self._on_nodes = [
            (self._rows(node.name, (*_NODES, position, "name")), node.attributes or [])
            for position, node in enumerate(lists.nodes or [])
        ]
        self._on_edges = [
            (self._rows(edge.ep1, (*_EDGES, position, "ep1")), self._rows(edge.ep2, (*_EDGES, position, "ep2")), edge)
            for position, edge in enumerate(lists.edges or [])
        ]
        self._on_links = lists.links or []
        for position, link in enumerate(self._on_links):
            if link.name not in link_names:
                report.add_unknown(("annotations", "links", position, "name"), "link", link.name, link_names)
        self._on_graph = {item.attribute: str(item.value) for item in lists.graph or []}
        self.graph_name = self._on_graph.get("name")

    def applied(self, nodes: pl.DataFrame, links: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, list[Notice]]:
        """Both tables with their attributes, the nodes also with a `rank`, and warnings."""
        by_type = [
            ((links["link_type"] == link.name).arg_true().to_numpy(), link.attributes or []) for link in self._on_links
        ]
        on_nodes = self._columns(nodes.height, self._on_nodes)
        on_links = self._columns(links.height, by_type + self._edge_rows(links))
        is_endpoint = (nodes["kind"] == "endpoint").to_numpy()
        ranks = self._ranks(is_endpoint)

        warnings = []
        if 0 < len(ranks) < is_endpoint.sum():
            text = f"Only {len(ranks)} of {is_endpoint.sum()} endpoints have a rank; the others come last."
            warnings.append(warning("missing-ranks", text))
        if ranks and max(ranks.values()) >= len(ranks):
            text = "The ranks have gaps. Endpoints keep their order, but are counted from 0 without gaps."
            warnings.append(warning("rank-gaps", text))
        if kept := sorted(name for name in on_nodes | on_links if name.casefold() != "annotation_rank"):
            text = f"Annotations are kept as the columns {some(kept)}, and change no rate or route."
            warnings.append(assumption("annotations", text))
        if unused := [name for name in self._on_graph if name not in ("name", "description")]:
            warnings.append(assumption("annotations", f"The graph annotations {some(unused)} are not used."))
        rank = np.full(nodes.height, np.iinfo(np.int64).max)
        rank[list(ranks)] = list(ranks.values())
        return nodes.with_columns(**on_nodes, rank=pl.Series(rank)), links.with_columns(**on_links), warnings

    def _rows(self, name: str, at: KeyPath) -> list[int]:
        if reference := parse_reference(name):
            return self._expansion.select(reference, at)
        self._report.add(at, f"cannot read {name!r:.100}", REFERENCE_FIX)
        return []

    def _edge_rows(self, links: pl.DataFrame) -> list[tuple[Any, list[_Attribute]]]:
        neighbours = defaultdict(list)
        for row, (source, target) in enumerate(links.select("source", "target").rows() if self._on_edges else []):
            neighbours[source].append((target, row))
            neighbours[target].append((source, row))
        found = []
        for position, (first, second, edge) in enumerate(self._on_edges):
            others = set(second)
            rows = [row for end in first for other, row in neighbours[end] if other in others]
            if not rows:
                problem = f"no edge joins {edge.ep1!r} and {edge.ep2!r}"
                self._report.add((*_EDGES, position), problem, "Name the two ends of an edge.")
            found.append((rows, edge.attributes or []))
        return found

    def _columns(self, height: int, annotated: list[tuple[Any, list[_Attribute]]]) -> dict[str, pl.Series]:
        names = dict.fromkeys(item.attribute for _, attributes in annotated for item in attributes)
        check_limit("table_rows", len(names) * height, f"The number of annotation values in {self._report.source}")
        columns = {name: np.full(height, None) for name in names}
        for rows, attributes in annotated:
            for item in attributes:
                columns[item.attribute][rows] = str(item.value)
        return {f"annotation_{name}": pl.Series(cells.tolist(), dtype=pl.String) for name, cells in columns.items()}

    def _ranks(self, is_endpoint: np.ndarray) -> dict[int, int]:
        """The rank of each row that has one."""
        ranks: dict[int, int] = {}
        holders: dict[int, int] = {}
        for position, (rows, attributes) in enumerate(self._on_nodes):
            for text in [str(item.value) for item in attributes if item.attribute.casefold() == "rank"]:
                at, endpoints = (*_NODES, position), [row for row in rows if is_endpoint[row]]
                if not re.fullmatch(r"[0-9]{1,18}", text):
                    self._report.add(at, f"the rank {text!r:.100} is not a whole number", "Count ranks from 0.")
                elif len(endpoints) != 1:
                    problem = f"gives rank {text} to {len(endpoints)} endpoints"
                    self._report.add(at, problem, "Name one xpu, as in host.0.xpu.0.")
                elif holders.setdefault(int(text), endpoints[0]) != endpoints[0]:
                    self._report.add(at, f"rank {text} is given twice", "Give each endpoint a rank of its own.")
                elif ranks.setdefault(endpoints[0], int(text)) != int(text):
                    self._report.add(at, f"this endpoint has rank {ranks[endpoints[0]]} already", "Keep one rank.")
        return ranks

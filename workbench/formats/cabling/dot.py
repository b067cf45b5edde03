"""Graphviz's dot, as in the `topology.dot` of Cumulus PTM and NVIDIA Air.

graph G { "leaf01" [function="leaf"]  "leaf01":"swp51" -- "spine01":"swp1" }
"""

import re
import warnings
from collections.abc import Mapping
from itertools import accumulate, product
from typing import Any

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.formats.cabling.graphs import Attributes, CableGraph, read_graph
from workbench.formats.format import FABRIC, Content, Format
from workbench.limits import check_limit

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_NAME = rf'{_QUOTED}|[^:"]+'
_MOST_NESTING = 4  # The parser's time grows severalfold with each level.

_End = tuple[str, str | None]
"""A node and its port."""


def _read(content: Content, **options: Any) -> Fabric:
    parsed = _parsed(content)
    graph = CableGraph({}, [], {}, parsed["type"] == "digraph", has_rates=False)
    _add(graph, parsed, {}, {}, content.source)
    return read_graph(graph, content.source, **options)


def _parsed(content: Content) -> Mapping[str, Any]:
    import pyparsing

    with warnings.catch_warnings(action="ignore"):  # pydot builds its parser with names that pyparsing has replaced.
        from pydot.dot_parser import GraphParser

    braces = re.findall(r"[{}]", re.sub(_QUOTED, "", content.text))
    if max(accumulate(1 if brace == "{" else -1 for brace in braces), default=0) > _MOST_NESTING:
        raise WorkbenchError(f"{content.source} nests subgraphs more than {_MOST_NESTING - 1} deep. Flatten them.")
    try:
        # pydot's own functions print a syntax error, and do not raise it.
        graphs = GraphParser.parser.parse_string(content.text, parse_all=True)
    except pyparsing.ParseBaseException as error:
        place = f"{content.source}, line {error.lineno}"
        raise WorkbenchError(
            f"{place}: not valid dot, at {error.line.strip()!r:.80}. Check the quotes and braces."
        ) from None
    if len(graphs) != 1:
        raise WorkbenchError(f"{content.source} holds {len(graphs)} graphs. Give a file with one.")
    return graphs[0].obj_dict


def _add(
    graph: CableGraph, scope: Mapping[str, Any], node_default: Attributes, edge_default: Attributes, source: str
) -> list[_End]:
    """The statements of a graph or subgraph, in their order, since defaults hold from there on. Gives its nodes."""
    statements = [one for kind in ("nodes", "edges", "subgraphs") for same in scope[kind].values() for one in same]
    members: list[_End] = []
    added: dict[int, list[_End]] = {}  # A subgraph in the middle of a chain is an end of two edges.

    def ends_of(point: Any) -> list[_End]:
        if isinstance(point, Mapping):
            if id(point) not in added:
                added[id(point)] = _add(graph, point, node_default, edge_default, source)
            ends = added[id(point)]
        else:
            node, port, *_ = [*map(_text, re.findall(_NAME, str(point))), "", ""]
            graph.nodes.setdefault(node, node_default)
            ends = [(node, port or None)]
        members.extend(ends)
        return ends

    for statement in sorted(statements, key=lambda one: one["sequence"]):
        facts = {_text(name): _text(value) for name, value in statement["attributes"].items() if value is not None}
        if statement["type"] == "edge":
            firsts, seconds = map(ends_of, statement["points"])
            check_limit("links", len(graph.edges) + len(firsts) * len(seconds), source)
            graph.edges.extend(_edge(*ends, edge_default | facts) for ends in product(firsts, seconds))
        elif statement["type"] != "node":
            ends_of(statement)
        elif statement["name"] == "node":
            node_default = node_default | facts
        elif statement["name"] == "edge":
            edge_default = edge_default | facts
        elif statement["name"] != "graph":
            ((name, _),) = ends_of(statement["name"])
            graph.nodes[name] = graph.nodes[name] | facts
    return [(node, None) for node in dict(members)]


def _edge(first: _End, second: _End, facts: Attributes) -> tuple[str, str, Attributes]:
    if port := first[1] or facts.pop("tailport", None):
        facts["source_port"] = port
    if port := second[1] or facts.pop("headport", None):
        facts["target_port"] = port
    return first[0], second[0], facts


def _text(value: Any) -> str:
    text = str(value)
    return text[1:-1].replace('\\"', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text


_MARK = r'^\s*(?:strict\s+)?(?:di)?graph\b\s*(?:"[^"\n]*"|\w*)\s*\{'
FORMATS = (Format("Graphviz's dot, such as topology.dot", FABRIC, _MARK, _read, takes_network=True),)

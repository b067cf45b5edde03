"""Graphviz's dot, as in the `topology.dot` of Cumulus PTM and NVIDIA Air.

graph G { "leaf01" [function="leaf"]  "leaf01":"swp51" -- "spine01":"swp1" }
"""

import re
import warnings
from collections.abc import Iterator, Mapping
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
) -> None:
    """The statements of a graph or subgraph, in their order, since defaults hold from where they stand."""
    statements = [one for kind in ("nodes", "edges", "subgraphs") for same in scope[kind].values() for one in same]
    for statement in sorted(statements, key=lambda one: one["sequence"]):
        facts = {_text(name): _text(value) for name, value in statement["attributes"].items() if value is not None}
        if statement["type"] == "edge":
            firsts, seconds = (list(_ends(point)) for point in statement["points"])
            check_limit("links", len(graph.edges) + len(firsts) * len(seconds), source)
            for (first, first_port), (second, second_port) in product(firsts, seconds):
                own = edge_default | facts
                ports = {
                    "source_port": first_port or own.pop("tailport", None),
                    "target_port": second_port or own.pop("headport", None),
                }
                graph.edges.append((first, second, own | {name: port for name, port in ports.items() if port}))
                for node in (first, second):
                    graph.nodes.setdefault(node, node_default)
        elif statement["type"] != "node":
            _add(graph, statement, node_default, edge_default, source)
        elif statement["name"] == "node":
            node_default = node_default | facts
        elif statement["name"] == "edge":
            edge_default = edge_default | facts
        elif statement["name"] != "graph":
            name = next(_ends(statement["name"]))[0]
            graph.nodes[name] = graph.nodes.get(name, node_default) | facts


def _ends(point: Any) -> Iterator[tuple[str, str | None]]:
    """A node and its port, or each node of a subgraph."""
    if isinstance(point, Mapping):
        for name in point["nodes"]:
            yield from _ends(name)
    else:
        node, port, *_ = [*map(_text, re.findall(_NAME, str(point))), "", ""]
        yield node, port or None


def _text(value: Any) -> str:
    text = str(value)
    return text[1:-1].replace('\\"', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text


_MARK = r'^\s*(?:strict\s+)?(?:di)?graph\b\s*(?:"[^"\n]*"|\w*)\s*\{'
FORMATS = (Format("Graphviz's dot, such as topology.dot", FABRIC, _MARK, _read),)

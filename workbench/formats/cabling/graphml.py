"""GraphML, as NetworkX, yEd and Gephi write it."""

import re
import warnings
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.files import write_text
from workbench.formats.cabling.graphs import Attributes, CableGraph, read_graph, with_labels, without_nulls
from workbench.formats.format import FABRIC, Content, Format

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"


def _read(content: Content, **options: Any) -> Fabric:
    return read_graph(with_labels(_parsed(content)), content.source, **options)


def _parsed(content: Content) -> CableGraph:
    import networkx as nx

    edges: list[tuple[str, str, Attributes]] = []

    class Reader(nx.GraphMLReader):
        def add_edge(self, _: Any, element: Element, keys: Any) -> None:
            """A graph would forget each edge's direction and ports, and merge parallel edges that share a key."""
            ports = {
                f"{end}_port": element.get(f"{end}port") for end in ("source", "target") if element.get(f"{end}port")
            }
            facts = ports | self.decode_data_elements(keys, element)
            edges.append((element.attrib["source"], element.attrib["target"], facts))

    if "<!ENTITY" in content.text:
        raise WorkbenchError(
            f"{content.source} defines XML entities, which are not expanded. Write their text in place."
        )
    text = re.sub(r"<graphml\b(?![^>]*\bxmlns=)", f'<graphml xmlns="{_NAMESPACE}"', content.text.lstrip(), count=1)
    try:
        with warnings.catch_warnings(action="ignore"):  # About ports, and keys with no type.
            graphs = list(Reader()(string=text))
    except ParseError as error:
        raise WorkbenchError(f"{content.source} is not valid XML ({error}). Check that it is whole.") from None
    except (nx.NetworkXError, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        raise WorkbenchError(
            f"{content.source} is not valid GraphML ({error!s:.200}). Check its keys and values."
        ) from None
    if len(graphs) != 1:
        raise WorkbenchError(f"{content.source} holds {len(graphs)} graphs. Give a file with one.")
    (graph,) = graphs
    node_default, edge_default = (graph.graph.get(f"{part}_default", {}) for part in ("node", "edge"))
    return CableGraph(
        {node: node_default | facts for node, facts in graph.nodes(data=True)},
        [(first, second, edge_default | facts) for first, second, facts in edges],
        graph.graph,
        graph.is_directed(),
    )


def write_graphml(fabric: Fabric, path: Path) -> Path:
    import networkx as nx

    lines = nx.generate_graphml(without_nulls(fabric, "GraphML"), named_key_ids=False)
    return write_text(path, "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *lines, ""]))


FORMATS = (Format("GraphML", FABRIC, r"<graphml[\s>]", _read, is_decisive=True, takes_network=True),)

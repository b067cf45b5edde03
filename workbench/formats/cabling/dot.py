"""Graphviz's dot, as in the `topology.dot` of Cumulus PTM and NVIDIA Air.

graph G { "leaf01" [function="leaf"]  "leaf01":"swp51" -- "spine01":"swp1" }
"""

import re
from functools import cache, lru_cache
from itertools import pairwise, product
from typing import Any

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.formats.cabling.graphs import Attributes, CableGraph, read_graph
from workbench.formats.format import FABRIC, Content, Format
from workbench.limits import check_limit

_QUOTED = r'"(?:[^"\\]++|\\[\s\S])*+"'
_HTML = r"<(?:[^<>]++|<[^<>]*+>)*+>"
_NAME = rf"(?:{_QUOTED}(?:\s*+\+\s*+{_QUOTED})*+|[\w.]++|(?<!\w)-[0-9.]++|{_HTML})"
_END = rf"({_NAME})(?:\s*+:\s*+({_NAME}))?(?:\s*+:\s*+{_NAME})?"  # A node, its port, and a compass point.
_ATTRIBUTE = rf"({_NAME})(?:\s*+=\s*+({_NAME}))?"
# Text is matched too, even if its quote never closes, so that no comment is sought inside it.
_COMMENT = rf"{_QUOTED}?|{_HTML}|(//.*|#.*|/\*[\s\S]*?(?:\*/|\Z))"
# The parser's time goes by tokens, so a chain of nodes is one, with the space after it, and so is a list of attributes.
_GRAMMAR = rf"""
start: (HEAD "{{" block "}}")*
block: (statement | defaults | _SETTING | ";")*
defaults: KEYWORD ATTRIBUTES+
statement: _operand (_ARROW _operand)* ATTRIBUTES*
_operand: CHAIN | _SUBGRAPH? "{{" block "}}"
HEAD: /(?:strict\s+)?(?:di)?graph\b\s*{_NAME}?/i
KEYWORD.2: /(?:node|edge|graph)(?![\w.])/i
_SUBGRAPH.2: /subgraph\b\s*{_NAME}?/i
_SETTING.2: /{_NAME}\s*=\s*{_NAME}/
_ARROW.2: /-[->]/
CHAIN: /{_END}(?:\s*+-[->]\s*+(?!(?i:subgraph)\b){_END})*\s*/
ATTRIBUTES: /\[(?:[\s,;]++|{_ATTRIBUTE})*+\]\s*/
%ignore /\s+/
"""
_ENDS_OF_CHAIN = re.compile(rf"(?:-[->]\s*)?{_END}").findall

_End = tuple[str, str]
"""A node and its port, which may be empty."""


def _read(content: Content, **options: Any) -> Fabric:
    head, block = _parsed(content)
    graph = CableGraph({}, [], {}, bool(re.match(r"(?i)(?:strict\s+)?digraph", head)), has_rates=False)
    _add_block(graph, block, {"node": {}, "edge": {}, "graph": {}}, 1, content.source)
    return read_graph(graph, content.source, **options)


@cache
def _parser() -> Any:
    import lark

    return lark.Lark(_GRAMMAR, parser="lalr")


def _parsed(content: Content) -> list[Any]:
    """The graph's head and its block."""
    import lark

    text = content.text
    if content.count(r"/[/*]|#"):  # The search for comments stops at every name, so a file with none is spared it.
        text = re.sub(_COMMENT, lambda found: " " + "\n" * found[1].count("\n") if found[1] else found[0], text)
    try:
        parts = _parser().parse(text).children
    except lark.UnexpectedInput as error:
        line = text.split("\n")[error.line - 1].strip()
        raise WorkbenchError(
            f"{content.source}, line {error.line}: not valid dot, at {line!r:.80}. Check the quotes and braces."
        ) from None
    if len(parts) != 2:
        raise WorkbenchError(f"{content.source} holds {len(parts) // 2} graphs. Give a file with one.")
    return parts


def _add_block(graph: CableGraph, block: Any, defaults: dict[str, Attributes], depth: int, source: str) -> list[_End]:
    """The statements of a graph or subgraph, in their order, since defaults hold from there on. Gives its nodes."""
    check_limit("nesting", depth, f"The nesting of {source}")
    members: dict[str, None] = {}
    for statement in block.children:
        groups: list[list[_End]] = []
        facts: Attributes = {}
        for part in statement.children:
            if not isinstance(part, str):
                groups.append(_add_block(graph, part, defaults, depth + 1, source))
            elif part.startswith("["):
                facts |= _attributes(str(part))
            elif statement.data == "statement":
                groups += [[(_text(node), _text(port))] for node, port in _ENDS_OF_CHAIN(part)]
        if statement.data == "defaults":
            kind = statement.children[0].lower()
            defaults = defaults | {kind: defaults[kind] | facts}
        for ends in groups:
            for node, _ in ends:
                members[node] = None
                graph.nodes.setdefault(node, defaults["node"])
        if len(groups) == 1:
            graph.nodes.update((node, graph.nodes[node] | facts) for node, _ in groups[0])
        for firsts, seconds in pairwise(groups):
            check_limit("links", len(graph.edges) + len(firsts) * len(seconds), source)
            graph.edges.extend(_edge(*ends, defaults["edge"] | facts) for ends in product(firsts, seconds))
    return [(node, "") for node in members]


@lru_cache(maxsize=256)
def _attributes(listed: str) -> Attributes:
    return {_text(name): _text(value) for name, value in re.findall(_ATTRIBUTE, listed) if value}


def _edge(first: _End, second: _End, facts: Attributes) -> tuple[str, str, Attributes]:
    if port := first[1] or facts.pop("tailport", None):
        facts["source_port"] = port
    if port := second[1] or facts.pop("headport", None):
        facts["target_port"] = port
    return first[0], second[0], facts


def _text(name: str) -> str:
    """Quoted text may be in several pieces, joined by `+` or by a backslash at the end of a line."""
    if not name.startswith('"'):
        return name
    if "+" in name or "\\" in name:
        return "".join(piece[1:-1] for piece in re.findall(_QUOTED, name)).replace('\\"', '"').replace("\\\n", "")
    return name[1:-1]


_MARK = r'^\s*(?:strict\s+)?(?:di)?graph\b\s*(?:"[^"\n]*"|\w*)\s*\{'
FORMATS = (Format("Graphviz's dot, such as topology.dot", FABRIC, _MARK, _read, takes_network=True),)

"""Finds the cables behind a name as reports print it, such as "leaf3 port 8 to gpu31 mlx5_6"."""

import re

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.grouping import find_nodes

_BETWEEN_ENDS = re.compile(r"(?i)\s+(?:leads\s+)?to\s+|--")
_PORT = re.compile(r"(?i)(.+?)\s+port\s+(\S+)")


def find_cables(fabric: Fabric, text: str) -> pl.Series:
    """The links that a text names: by their own name, by both ends in either order, or by one end and its port."""
    links = fabric.links
    if len(named := links["link"].filter(links["link"].str.to_lowercase() == text.lower())):
        return named
    ends = _BETWEEN_ENDS.split(text)
    if len(ends) > 2 or (len(ends) == 1 and not _PORT.fullmatch(text)):
        return named
    ways = (zip(ends, sides, strict=False) for sides in (("source", "target"), ("target", "source")))
    return links.filter(pl.any_horizontal(pl.all_horizontal(_is_end(fabric, *end) for end in way) for way in ways))[
        "link"
    ]


def _is_end(fabric: Fabric, text: str, side: str) -> pl.Expr:
    match = _PORT.fullmatch(text)
    is_node = pl.col(side).is_in(find_nodes(fabric, match[1] if match else text)["node"].implode())
    if match is None:
        return is_node
    port = pl.col(f"^{side}_(port|interface)$").cast(pl.String).str.to_lowercase()
    return is_node & pl.any_horizontal(port == match[2].lower())
